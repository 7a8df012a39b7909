"""The qubit circuit: gates, wires and angles, with nothing simulated."""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Iterable, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, Self

from quanvex.circuits.angles import Angle, inputs, parse_angle, weights
from quanvex.circuits.observables import Observable, parse_observable
from quanvex.errors import QuanvexError, unknown

MAX_QUBITS = 1024

# Each gate's number of angles and of wires.
GATES = {
    **dict.fromkeys(["h", "x", "y", "z", "s", "t"], (0, 1)),
    **dict.fromkeys(["rx", "ry", "rz", "p"], (1, 1)),
    "u": (3, 1),
    **dict.fromkeys(["cx", "cz", "swap"], (0, 2)),
    **dict.fromkeys(["crx", "cry", "crz"], (1, 2)),
    "cswap": (0, 3),
}


class Gate(NamedTuple):
    name: str
    angles: tuple[Angle, ...]
    wires: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.angles + self.wires))})"


class Circuit:
    """Gates on `qubits` qubits that start in |0>, and the observables to read.

    Gates take angles first, then wires, controls before targets. A rotation is RX(a) = exp(-i a X / 2), and so on.
    """

    qubits: int
    n_inputs: int
    n_weights: int

    def __init__(self, qubits: int) -> None:
        if not isinstance(qubits, Integral) or not 1 <= qubits <= MAX_QUBITS:
            raise QuanvexError(f"A circuit has from 1 to {MAX_QUBITS:,} qubits, not {qubits!r}.")
        self.qubits = int(qubits)
        self.gates: tuple[Gate, ...] = ()
        self.observables: tuple[Observable, ...] = ()
        self.n_inputs = 0
        self.n_weights = 0
        self._weight_tokens: frozenset[str] = frozenset()

    @property
    def n_outputs(self) -> int:
        return len(self.observables)

    def h(self, qubit: int) -> Self:
        return self.add("h", [], [qubit])

    def x(self, qubit: int) -> Self:
        return self.add("x", [], [qubit])

    def y(self, qubit: int) -> Self:
        return self.add("y", [], [qubit])

    def z(self, qubit: int) -> Self:
        return self.add("z", [], [qubit])

    def s(self, qubit: int) -> Self:
        return self.add("s", [], [qubit])

    def t(self, qubit: int) -> Self:
        return self.add("t", [], [qubit])

    def rx(self, angle: Angle | float, qubit: int) -> Self:
        return self.add("rx", [angle], [qubit])

    def ry(self, angle: Angle | float, qubit: int) -> Self:
        return self.add("ry", [angle], [qubit])

    def rz(self, angle: Angle | float, qubit: int) -> Self:
        return self.add("rz", [angle], [qubit])

    def p(self, angle: Angle | float, qubit: int) -> Self:
        """The phase gate diag(1, exp(i angle))."""
        return self.add("p", [angle], [qubit])

    def u(self, theta: Angle | float, phi: Angle | float, lam: Angle | float, qubit: int) -> Self:
        """RZ(lam), then RY(theta), then RZ(phi), up to a global phase."""
        return self.add("u", [theta, phi, lam], [qubit])

    def cx(self, control: int, target: int) -> Self:
        return self.add("cx", [], [control, target])

    def cz(self, control: int, target: int) -> Self:
        return self.add("cz", [], [control, target])

    def swap(self, first: int, second: int) -> Self:
        return self.add("swap", [], [first, second])

    def crx(self, angle: Angle | float, control: int, target: int) -> Self:
        return self.add("crx", [angle], [control, target])

    def cry(self, angle: Angle | float, control: int, target: int) -> Self:
        return self.add("cry", [angle], [control, target])

    def crz(self, angle: Angle | float, control: int, target: int) -> Self:
        return self.add("crz", [angle], [control, target])

    def cswap(self, control: int, first: int, second: int) -> Self:
        return self.add("cswap", [], [control, first, second])

    def add(self, name: str, angles: Sequence[Angle | float], wires: Sequence[int]) -> Self:
        """Append the gate called `name`."""
        if name not in GATES:
            raise unknown("gate", name, GATES)
        if (len(angles), len(wires)) != GATES[name]:
            wanted = "{} angle(s) and {} wire(s)".format(*GATES[name])
            raise QuanvexError(f"{name} takes {wanted}, but got {len(angles)} and {len(wires)}.")
        for wire in wires:
            if not isinstance(wire, Integral) or not 0 <= wire < self.qubits:
                raise QuanvexError(
                    f"{name} needs a qubit from 0 to {self.qubits - 1}, but got {wire!r}. Angles come before wires."
                )
        if len(set(wires)) < len(wires):
            raise QuanvexError(f"{name} needs different qubits, but got {list(wires)}.")
        gate = Gate(name, tuple(map(Angle.of, angles)), tuple(map(int, wires)))
        self._declare(gate.angles)
        self.gates += (gate,)
        return self

    def expect(self, *observables: str) -> Self:
        """Add one output for each observable: its expectation value after the last gate."""
        parsed = tuple(map(parse_observable, observables))
        for observable in parsed:
            if max(observable.qubits) >= self.qubits:
                raise QuanvexError(f"The observable '{observable}' needs qubits from 0 to {self.qubits - 1}.")
        self.observables += parsed
        return self

    def _declare(self, angles: Iterable[Angle]) -> None:
        declarations = [declaration for angle in angles for declaration in angle.declarations]
        tokens = self._weight_tokens | {d.token for d in declarations if d.kind == "w"}
        if len(tokens) > 1:
            raise QuanvexError(
                "This circuit mixes weights from two calls of qx.weights, which would share their values. "
                "Call it once with the total, and slice the result."
            )
        self._weight_tokens = tokens
        self.n_inputs = max([self.n_inputs, *(d.size for d in declarations if d.kind == "x")])
        self.n_weights = max([self.n_weights, *(d.size for d in declarations if d.kind == "w")])

    def rebuilt(self, gates: Iterable[Gate], observables: Iterable[Observable] | None = None) -> Self:
        """A circuit with the same qubits, inputs and weights, but other gates and perhaps other observables."""
        other = copy.copy(self)
        other.gates = tuple(gates)
        other.observables = self.observables if observables is None else tuple(observables)
        return other

    def to_dict(self) -> dict[str, Any]:
        return {
            "qubits": self.qubits,
            "inputs": self.n_inputs,
            "weights": self.n_weights,
            "gates": [[gate.name, *(angle.exact() for angle in gate.angles), *gate.wires] for gate in self.gates],
            "expect": [str(observable) for observable in self.observables],
        }

    @classmethod
    def from_dict(cls, data: Any) -> Self:
        match data:
            case {"qubits": qubits, "gates": list(gates), "expect": list(observables)}:
                circuit = cls(qubits)
            case _:
                raise QuanvexError('A circuit needs a number "qubits" and the lists "gates" and "expect".')
        if strange := sorted(data.keys() - circuit.to_dict().keys()):
            raise unknown("key", strange[0], circuit.to_dict())
        symbols = inputs(data.get("inputs", 0)) + weights(data.get("weights", 0))
        circuit._declare(symbols)
        names = {str(symbol): symbol for symbol in symbols}
        for gate in gates:
            match gate:
                case [str(name), *arguments]:
                    split = GATES.get(name.lower(), (0, 0))[0]
                    angles = [parse_angle(str(text), names) for text in arguments[:split]]
                    circuit.add(name.lower(), angles, arguments[split:])
                case _:
                    raise QuanvexError(f'A gate is a list such as ["ry", "pi*x0", 0], but got {gate!r}.')
        return circuit.expect(*observables)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the circuit as JSON, one gate a line. `qx.load_circuit` reads it."""
        data = self.to_dict()
        values = {key: json.dumps(value) for key, value in data.items()}
        values["gates"] = "[" + ",".join(f"\n    {json.dumps(gate)}" for gate in data["gates"]) + "\n  ]"
        lines = ",\n".join(f'  "{key}": {value}' for key, value in values.items())
        Path(path).write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Circuit) and self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        return (
            f"Circuit(qubits={self.qubits}, gates={len(self.gates)}, inputs={self.n_inputs}, "
            f"weights={self.n_weights}, outputs={self.n_outputs})"
        )
