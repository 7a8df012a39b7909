"""What qubit and photonic circuits share: gates, wires and angles, with nothing simulated."""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Iterable, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from quanvex.circuits.angles import Angle, inputs, parse_angle, weights
from quanvex.circuits.observables import Observable, parse_observable
from quanvex.errors import QuanvexError, unknown

MAX_WIRES = 1024


class Gate(NamedTuple):
    name: str
    angles: tuple[Angle, ...]
    wires: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.angles + self.wires))})"


class BaseCircuit:
    WIRE: ClassVar[str]  # "qubit" or "mode"
    GATES: ClassVar[dict[str, tuple[int, int]]]
    LETTERS: ClassVar[str]  # of its observables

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
        return len(self.observables)

    def add(self, name: str, angles: Sequence[Angle | float], wires: Sequence[int]) -> Self:
        """Append the gate called `name`."""
        if name not in self.GATES:
            raise unknown("gate", name, self.GATES)
        if (len(angles), len(wires)) != self.GATES[name]:
            wanted = "{} angle(s) and {} wire(s)".format(*self.GATES[name])
            raise QuanvexError(f"{name} takes {wanted}, but got {len(angles)} and {len(wires)}.")
        for wire in wires:
            if not isinstance(wire, Integral) or not 0 <= wire < self.wires:
                raise QuanvexError(
                    f"{name} needs a {self.WIRE} from 0 to {self.wires - 1}, but got {wire!r}. Angles come first."
                )
        if len(set(wires)) < len(wires):
            raise QuanvexError(f"{name} needs different {self.WIRE}s, but got {list(wires)}.")
        gate = Gate(name, tuple(map(Angle.of, angles)), tuple(map(int, wires)))
        self.declare(gate.angles)
        self.gates += (gate,)
        return self

    def expect(self, *observables: str) -> Self:
        """Add one output for each observable: its expectation value after the last gate."""
        parsed = tuple(parse_observable(text, self.LETTERS) for text in observables)
        for observable in parsed:
            if max(observable.wires) >= self.wires:
                raise QuanvexError(f"The observable '{observable}' needs {self.WIRE}s from 0 to {self.wires - 1}.")
        self.observables += parsed
        return self

    def declare(self, angles: Iterable[Angle]) -> None:
        """Take the numbers of inputs and weights from these angles, whether or not a gate uses them."""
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
        """A circuit with the same wires, inputs and weights, but other gates and perhaps other observables."""
        other = copy.copy(self)
        other.gates = tuple(gates)
        other.observables = self.observables if observables is None else tuple(observables)
        return other

    def to_dict(self) -> dict[str, Any]:
        return {
            f"{self.WIRE}s": self.wires,
            "inputs": self.n_inputs,
            "weights": self.n_weights,
            "gates": [[gate.name, *(angle.exact() for angle in gate.angles), *gate.wires] for gate in self.gates],
            "expect": [str(observable) for observable in self.observables],
        }

    @classmethod
    def from_dict(cls, data: Any) -> Self:
        match data:
            case {"gates": list(gates), "expect": list(observables)} if f"{cls.WIRE}s" in data:
                circuit = cls(data[f"{cls.WIRE}s"])
            case _:
                raise QuanvexError('A circuit needs a number "qubits" or "modes", and the lists "gates" and "expect".')
        if strange := sorted(data.keys() - circuit.to_dict().keys()):
            raise unknown("key", strange[0], circuit.to_dict())
        symbols = inputs(data.get("inputs", 0)) + weights(data.get("weights", 0))
        circuit.declare(symbols)
        names = {str(symbol): symbol for symbol in symbols}
        for gate in gates:
            match gate:
                case [str(name), *arguments]:
                    split = cls.GATES.get(name.lower(), (0, 0))[0]
                    angles = [parse_angle(str(text), names) for text in arguments[:split]]
                    circuit.add(name.lower(), angles, arguments[split:])
                case _:
                    raise QuanvexError(f'A gate is a list such as ["ry", "pi*x0", 0], but got {gate!r}.')
        return circuit.expect(*observables)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the circuit as JSON, one gate a line. `qx.load_circuit` reads it."""
        Path(path).write_text(self.to_json(), encoding="utf-8")

    def to_json(self) -> str:
        """Return the text that `save` writes."""
        data = self.to_dict()
        values = {key: json.dumps(value) for key, value in data.items()}
        values["gates"] = "[" + ",".join(f"\n    {json.dumps(gate)}" for gate in data["gates"]) + "\n  ]"
        lines = ",\n".join(f'  "{key}": {value}' for key, value in values.items())
        return f"{{\n{lines}\n}}\n"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BaseCircuit) and self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.WIRE}s={self.wires}, gates={len(self.gates)}, inputs={self.n_inputs}, "
            f"weights={self.n_weights}, outputs={self.n_outputs})"
        )
