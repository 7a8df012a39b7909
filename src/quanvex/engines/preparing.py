"""What PyTorch computes for each row before an engine runs: functions of the inputs, and amplitudes.

Engines take polynomial angles. So each call, such as arctan(x0), becomes a further input. Amplitudes are normalised,
and go to the state vector as they are. For noise and for devices they become gates, whose angles are further inputs.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from quanvex.circuits import Angle, BaseCircuit, Circuit, inputs
from quanvex.circuits.amplitudes import loading_angles, loading_gates, require_loadable
from quanvex.circuits.angles import Call, Symbol
from quanvex.circuits.base import AMPLITUDES
from quanvex.engines.angle_table import AngleTable
from quanvex.engines.dispatch import is_traced
from quanvex.errors import QuanvexError

# The slope of these is endless where their argument is at the edge of its range, as a black or a white pixel is.
_EDGES = {"sqrt": 0.0, "arcsin": 1.0, "arccos": 1.0}
_ROUNDING_STEPS = 64

_is_probing = ContextVar("is_probing", default=False)


@contextmanager
def probing() -> Iterator[None]:
    """Run circuits on made-up inputs. A function that is undefined there gives 0, since real ones may all be fine."""
    token = _is_probing.set(True)
    try:
        yield
    finally:
        _is_probing.reset(token)


def needs_preparing(circuit: BaseCircuit) -> bool:
    return any(gate.name == AMPLITUDES or any(angle.calls for angle in gate.angles) for gate in circuit.gates)


class Preparation:
    """A circuit that engines and devices can run, and the way from the original's inputs to its own.

    Attributes:
        circuit: The circuit with polynomial angles. Its inputs are those of the original that they read, then the
            calls, and last the angles of any gates that load amplitudes.
    """

    def __init__(self, circuit: Circuit, *, as_gates: bool) -> None:
        """With `as_gates`, amplitudes are loaded by RY and CX gates."""
        self._loads = [gate for gate in circuit.gates if gate.name == AMPLITUDES]
        self._as_gates, others = as_gates, [gate for gate in circuit.gates if gate.name != AMPLITUDES]
        if as_gates:
            require_loadable(self._loads)
        factors = [
            factor for gate in others for angle in gate.angles for monomial, _ in angle.terms for factor in monomial
        ]
        inputs_and_calls = {factor for factor in factors if factor.kind != "w"}
        columns = sorted(inputs_and_calls, key=lambda factor: (factor.kind != "x", factor))
        self._columns = _Values([Angle((((factor,), 1.0),)) for factor in columns], circuit.n_inputs)
        self._amplitudes = [_Values(gate.angles, circuit.n_inputs) for gate in self._loads]

        n_loading_angles = sum(2 ** len(gate.wires) - 1 for gate in self._loads) if as_gates else 0
        symbols = inputs(len(columns) + n_loading_angles)
        renamed, unused = dict(zip(columns, symbols, strict=False)), iter(symbols[len(columns) :])
        gates = []
        for gate in self._loads:
            if as_gates:
                gates += loading_gates(gate.wires, [next(unused) for _ in range(2 ** len(gate.wires) - 1)])
            else:
                gates.append(gate._replace(angles=()))
        gates += [gate._replace(angles=tuple(angle.replaced(renamed) for angle in gate.angles)) for gate in others]
        self.circuit = circuit.rebuilt(gates)
        self.circuit.n_inputs = len(symbols)

    def inputs(self, x: Tensor, w: Tensor) -> Tensor:
        """Return the (batch, inputs) of `circuit`, given those of the original."""
        columns = [self._columns(x, w)]
        if self._as_gates:
            columns += [loading_angles(state) for state in self._states(x, w)]
        return torch.cat(columns, 1) if len(columns) > 1 else columns[0]

    def start(self, x: Tensor, w: Tensor) -> Tensor | None:
        """Return the (batch, entries) joint state of the qubits that are loaded directly, if there are any."""
        if self._as_gates or not self._loads:
            return None
        return functools.reduce(lambda high, low: (high[:, :, None] * low[:, None]).flatten(1), self._states(x, w))

    def _states(self, x: Tensor, w: Tensor) -> list[Tensor]:
        pairs = zip(self._amplitudes, self._loads, strict=True)
        return [_normalised(values(x, w), 2 ** len(gate.wires)) for values, gate in pairs]


class _Values:
    """Some angles, with any calls in them, for evaluation on a batch. Calls of one function are made together."""

    def __init__(self, angles: Sequence[Angle], n_inputs: int) -> None:
        by_function: dict[tuple[str, float], list[Call]] = defaultdict(list)
        for call in dict.fromkeys(call for angle in angles for call in angle.calls):
            by_function[call.function, call.exponent].append(call)
        self._calls = [
            (calls[0], _Values([call.argument for call in calls], n_inputs)) for calls in by_function.values()
        ]
        in_order = [call for calls in by_function.values() for call in calls]
        renamed = {call: _input(n_inputs + place) for place, call in enumerate(in_order)}
        polynomials = [angle.replaced(renamed) if angle.calls else angle for angle in angles]
        # Most often the angles are neighbouring inputs, or calls, as they are.
        first = min((symbol.number for angle in polynomials[:1] for symbol in angle.symbols), default=0)
        is_slice = all(angle == _input(first + place) for place, angle in enumerate(polynomials))
        self._slice = slice(first, first + len(angles))
        self._table = None if is_slice else AngleTable(polynomials, n_inputs + len(in_order))

    def __call__(self, x: Tensor, w: Tensor) -> Tensor:
        if self._calls:
            x = torch.cat([x, *(_applied(call, arguments(x, w)) for call, arguments in self._calls)], 1)
        return x[:, self._slice] if self._table is None else self._table(x, w)


def _input(number: int) -> Angle:
    return Angle((((Symbol("x", number),), 1.0),))


def _applied(call: Call, arguments: Tensor) -> Tensor:
    """Apply a call's function. At the edge of its range it has no gradient, and beyond that it is an error."""
    edge = 0.0 if call.function == "pow" and 0 < call.exponent < 1 else _EDGES.get(call.function)
    if edge is None:
        values = call.apply(arguments)
    else:  # Rounding can take an argument just past the edge, as it does a sum of squares that is multiplied out.
        beyond = arguments.abs() - 1 if edge else -arguments
        at_edge = (beyond >= 0) & (beyond <= _ROUNDING_STEPS * torch.finfo(arguments.dtype).eps)
        on_edge = call.apply(edge * arguments.detach().sign())
        values = torch.where(at_edge, on_edge, call.apply(torch.where(at_edge, 0.5, arguments)))
    if is_traced() or values.is_meta or values.isfinite().all():
        return values
    undefined = arguments.isfinite() & ~values.isfinite()
    if not undefined.any():
        return values
    if _is_probing.get():
        return torch.where(undefined, 0, _applied(call, torch.where(undefined, 0.5, arguments)))
    name = f"the power {call.exponent:g}" if call.function == "pow" else call.function
    raise QuanvexError(
        f"The circuit takes {name} of {arguments[undefined][0]:.4g}, which has no finite value. Keep the argument "
        "within the function's range."
    )


def _normalised(values: Tensor, size: int) -> Tensor:
    """Pad rows to this size, and give them the norm 1. A row of zeros becomes (1, 0, ...)."""
    largest = values.detach().abs().amax(1, keepdim=True)  # Dividing by it keeps the squares within the floats' range.
    is_blank = largest == 0
    scaled = values / largest.masked_fill(is_blank, 1)
    if values.shape[1] < size:
        scaled = torch.nn.functional.pad(scaled, (0, size - values.shape[1]))
    if is_traced() or not values.is_cpu or is_blank.any():
        scaled = torch.where(is_blank, torch.eye(1, size, dtype=values.dtype, device=values.device), scaled)
    return scaled / torch.linalg.vector_norm(scaled, dim=1, keepdim=True)
