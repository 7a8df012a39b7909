"""What qubit and photonic circuits share: gates, wires and angles, with nothing simulated."""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Iterable, Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from quanvex.circuits.angles import Angle, inputs, parse_angle, weights
from quanvex.circuits.observables import Observable, Probability, parse_observable
from quanvex.errors import QuanvexError, unknown

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_WIRES = 1024
AMPLITUDES = "amplitudes"  # the gate that loads a state, with any numbers of values and of wires


class Gate(NamedTuple):
    """One gate of a circuit, as `circuit.gates` lists it.

    Args:
        name: The name of the circuit's method that adds it, such as "ry" or "displace".
        angles: Its parameters, in the order of that method's arguments.
        wires: The qubits or modes that it acts on, controls before targets.

    Examples:
        >>> import quanvex as qx
        >>> gate = qx.Circuit(2).crx(0.5, 1, 0).gates[0]
        >>> gate.name, gate.angles, gate.wires
        ('crx', (0.5,), (1, 0))
        >>> print(gate)
        crx(0.5, 1, 0)
    """

    name: str
    angles: tuple[Angle, ...]
    wires: tuple[int, ...]

    def __str__(self) -> str:
        if self.name == AMPLITUDES:
            return f"{self.name}({self.values_in_brief}; {', '.join(map(str, self.wires))})"
        return f"{self.name}({', '.join(map(str, self.angles + self.wires))})"

    @property
    def values_in_brief(self) -> str:
        """The angles, or the first and the last of many."""
        shown = [self.angles[0], "…", self.angles[-1]] if len(self.angles) > 3 else self.angles
        return ", ".join(map(str, shown))

    @property
    def entangles(self) -> bool:
        """Whether it is a gate that can entangle its wires. Loading amplitudes counts as encoding."""
        return len(self.wires) > 1 and self.name not in ("swap", AMPLITUDES)


class BaseCircuit:
    """The base class of `qx.Circuit` and `qx.PhotonicCircuit`, for type annotations and `isinstance`.

    A circuit is data, and simulates nothing. Methods that add to it change it in place and return it, so calls can
    be chained. Two circuits are equal if their `to_dict()` is.

    Args:
        wires: The number of qubits or modes, from 1 to 1,024.

    Attributes:
        gates: The gates, in time order.
        observables: What is read after the last gate, one for each output.
        n_inputs: The number of inputs that `qx.inputs` declared, whether or not a gate uses each.
        n_weights: The number of weights that `qx.weights` declared, likewise.

    Examples:
        >>> import quanvex as qx
        >>> circuit = qx.load_circuit("photonic")
        >>> isinstance(circuit, qx.circuits.BaseCircuit)
        True
        >>> circuit.wires, circuit.n_inputs, circuit.n_weights, circuit.n_outputs
        (4, 16, 18, 1)
    """

    WIRE: ClassVar[str]  # what a wire is called: "qubit" or "mode"
    GATES: ClassVar[dict[str, tuple[int, int]]]  # by name, each gate's number of angles and of wires
    LETTERS: ClassVar[str]  # the letters that observables are written in
    TAKES_FUNCTIONS: ClassVar[bool] = False  # in its angles

    wires: int
    n_inputs: int
    n_weights: int

    def __init__(self, wires: int) -> None:
        if not isinstance(wires, Integral) or not 1 <= wires <= MAX_WIRES:
            raise QuanvexError(f"A circuit has from 1 to {MAX_WIRES:,} {self.WIRE}s, not {wires!r}.")
        self.wires = int(wires)
        self.gates: tuple[Gate, ...] = ()
        self.observables: tuple[Observable, ...] = ()
        self.n_inputs = 0
        self.n_weights = 0
        self._weight_tokens: frozenset[str] = frozenset()

    @property
    def n_outputs(self) -> int:
        """The number of outputs, which is one for each observable."""
        return len(self.observables)

    @property
    def reads_probabilities(self) -> bool:
        """Whether every output is the probability of an outcome, as those of `probs` are."""
        return bool(self.observables) and all(isinstance(observable, Probability) for observable in self.observables)

    def add(self, name: str, angles: Sequence[Angle | float], wires: Sequence[int]) -> Self:
        """Append the gate called `name`, so that `add("ry", [angle], [0])` does what `ry(angle, 0)` does."""
        self._check_sizes(name, len(angles), wires)
        for wire in wires:
            if not isinstance(wire, Integral) or not 0 <= wire < self.wires:
                raise QuanvexError(
                    f"{name} needs a {self.WIRE} from 0 to {self.wires - 1}, but got {wire!r}. Angles come first."
                )
        if len(set(wires)) < len(wires):
            raise QuanvexError(f"{name} needs different {self.WIRE}s, but got {list(wires)}.")
        gate = Gate(name, tuple(map(Angle.of, angles)), tuple(map(int, wires)))
        if not self.TAKES_FUNCTIONS and any(angle.calls for angle in gate.angles):
            raise QuanvexError(
                f"A photonic gate takes sums and products, but got {gate}. Apply other functions before the layer."
            )
        self.declare(gate.angles)
        self.gates += (gate,)
        return self

    def _check_sizes(self, name: str, angles: int, wires: Sequence[int]) -> None:
        if name not in self.GATES:
            raise unknown("gate", name, self.GATES)
        n_angles, n_wires = self.GATES[name]
        if angles != n_angles or len(wires) != n_wires:
            raise QuanvexError(
                f"{name} takes {n_angles} angle(s) and {n_wires} wire(s), but got {angles} and {len(wires)}."
            )

    def expect(self, *observables: str) -> Self:
        """Add one output for each observable: its expectation value after the last gate.

        Args:
            *observables: For qubits, Pauli products such as "Z0" or "X2 Z3". For modes, a photon number "N0" or a
                quadrature "X0" or "P0". Each may also be a weighted sum, such as "0.5 Z0 + 0.5 Z1".
                For qubits, a term may be a plain number, and "P(q0=1, q4=0)" is the probability of those bits.

        Returns:
            This circuit.
        """
        return self._read([parse_observable(text, self.LETTERS) for text in observables])

    def _read(self, observables: Sequence[Observable]) -> Self:
        for observable in observables:
            if not observable.wires <= set(range(self.wires)):
                raise QuanvexError(f"The observable '{observable}' needs {self.WIRE}s from 0 to {self.wires - 1}.")
        self.observables += tuple(observables)
        return self

    def declare(self, angles: Iterable[Angle]) -> None:
        """Take the numbers of inputs and weights from these angles, whether or not a gate uses them."""
        declarations = [declaration for angle in angles for declaration in angle.declarations]
        of_inputs = [declaration for declaration in declarations if declaration.kind == "x"]
        of_weights = [declaration for declaration in declarations if declaration.kind == "w"]
        tokens = self._weight_tokens | {declaration.token for declaration in of_weights}
        if len(tokens) > 1:
            raise QuanvexError(
                "This circuit mixes weights from two calls of qx.weights, which would share their values. "
                "Call it once with the total, and slice the result."
            )
        self._weight_tokens = tokens
        self.n_inputs = max([self.n_inputs, *(declaration.size for declaration in of_inputs)])
        self.n_weights = max([self.n_weights, *(declaration.size for declaration in of_weights)])

    def rebuilt(self, gates: Iterable[Gate], observables: Iterable[Observable] | None = None) -> Self:
        """Return a copy with these gates, and with these observables if any are given. Nothing is checked."""
        other = copy.copy(self)
        other.gates = tuple(gates)
        other.observables = self.observables if observables is None else tuple(observables)
        return other

    def to_dict(self) -> dict[str, Any]:
        """Return the circuit as numbers, text and lists, which `from_dict` reads back exactly."""
        return {
            f"{self.WIRE}s": self.wires,
            "inputs": self.n_inputs,
            "weights": self.n_weights,
            "gates": [[gate.name, *(angle.exact() for angle in gate.angles), *gate.wires] for gate in self.gates],
            "expect": [str(observable) for observable in self.observables],
        }

    @classmethod
    def from_dict(cls, data: Any) -> Self:
        """Build a circuit from what `to_dict` returns. The keys "inputs" and "weights" default to 0."""
        match data:
            case {"gates": list(gates), "expect": list(observables)} if f"{cls.WIRE}s" in data:
                circuit = cls(data[f"{cls.WIRE}s"])
            case _:
                raise QuanvexError('A circuit needs a number "qubits" or "modes", and the lists "gates" and "expect".')
        known_keys = circuit.to_dict().keys()
        unknown_keys = sorted(data.keys() - known_keys)
        if unknown_keys:
            raise unknown("key", unknown_keys[0], known_keys)
        symbols = inputs(data.get("inputs", 0)) + weights(data.get("weights", 0))
        circuit.declare(symbols)
        names = {str(symbol): symbol for symbol in symbols}
        for gate in gates:
            match gate:
                case [str(name), *arguments]:
                    n_angles, _ = cls.GATES.get(name.lower(), (0, 0))  # `add` reports an unknown name
                    if name.lower() == AMPLITUDES:  # Its values are text, and its wires whole numbers.
                        n_angles = sum(1 for argument in arguments if not isinstance(argument, int))
                    angles = [parse_angle(str(text), names) for text in arguments[:n_angles]]
                    circuit.add(name.lower(), angles, arguments[n_angles:])
                case _:
                    raise QuanvexError(f'A gate is a list such as ["ry", "pi*x0", 0], but got {gate!r}.')
        return circuit.expect(*observables)

    def draw(self) -> Figure:
        """Draw the circuit. For a drawing in text, print `qx.analyse(circuit).drawing`.

        Returns:
            A Matplotlib figure that fits a page. A notebook shows it, and `savefig` writes it.

        Examples:
            >>> import quanvex as qx
            >>> qx.circuits.ring().draw().savefig("ring.svg")
        """
        from quanvex.circuits.figure import circuit_figure  # Only a drawing pays for the import of Matplotlib.

        return circuit_figure(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the circuit as JSON, one gate a line. `qx.load_circuit` reads it."""
        Path(path).write_text(self.to_json(), encoding="utf-8")

    def to_json(self) -> str:
        """Return the text that `save` writes."""
        data = self.to_dict()
        values = {key: json.dumps(value) for key, value in data.items()}
        gate_lines = ",".join(f"\n    {json.dumps(gate)}" for gate in data["gates"])
        values["gates"] = f"[{gate_lines}\n  ]"
        lines = ",\n".join(f'  "{key}": {value}' for key, value in values.items())
        return f"{{\n{lines}\n}}\n"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BaseCircuit) and self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.WIRE}s={self.wires}, gates={len(self.gates)}, inputs={self.n_inputs}, "
            f"weights={self.n_weights}, outputs={self.n_outputs})"
        )
