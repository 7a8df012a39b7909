"""The steps that another library's circuit is read into, and the `Circuit` that they make.

A measurement midway is deferred (Nielsen and Chuang, section 4.4): a qubit holds its result, and controls the gates
that the result switches. That is the measured qubit itself if it stays as it is, and otherwise a copy on an ancilla.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from quanvex.circuits.angles import Angle
from quanvex.circuits.base import AMPLITUDES
from quanvex.circuits.controlled import MAX_CONTROLS
from quanvex.circuits.observables import Probability, parse_observable
from quanvex.circuits.qubit import Circuit
from quanvex.errors import QuanvexError

MEASURE = "measure"
RESET = "reset"
PHASE = "phase"  # the factor exp(i angle), on no qubit, which matters only under a control

Outcome = Mapping[Hashable, int]  # a bit for the results of some measurements

_NOT_GATES = {MEASURE: "A measurement", RESET: "A reset", AMPLITUDES: "An amplitude embedding"}
_INVERSE_PHASES = {"s": -math.pi / 2, "t": -math.pi / 4}


@dataclass(frozen=True)
class Step:
    """A gate of `Circuit`, or one of `MEASURE`, `RESET` and `PHASE`.

    Attributes:
        on: The bit that each controlling qubit must have for the gate to act.
        when: The bit that each earlier result must have for the gate to act.
        result: The name by which later steps know a measurement's result.
    """

    name: str
    angles: Sequence[Angle] = ()
    wires: Sequence[int] = ()
    on: Mapping[int, int] = field(default_factory=dict)
    when: Outcome = field(default_factory=dict)
    result: Hashable = None


def inverted(steps: Sequence[Step]) -> list[Step]:
    """Return the steps that undo these."""
    _require_gates(steps, "inverted")
    inverses = []
    for step in reversed(steps):
        if step.name in _INVERSE_PHASES:
            inverses.append(replace(step, name="p", angles=[Angle.of(_INVERSE_PHASES[step.name])]))
        else:  # U3(theta, phi, lam) is undone by U3(-theta, -lam, -phi), and a gate without angles by itself.
            inverses.append(replace(step, angles=[-angle for angle in (*step.angles[:1], *step.angles[:0:-1])]))
    return inverses


def controlled(steps: Sequence[Step], on: Mapping[int, int]) -> list[Step]:
    """Return the steps, acting only where these qubits have these bits."""
    _require_gates(steps, "controlled")
    return [replace(step, on={**on, **step.on}) for step in steps]


def switched(steps: Sequence[Step], results: Sequence[Hashable], holds: Callable[[Outcome], Any]) -> list[Step]:
    """Return the steps, acting only if `holds` is true of the bits that these measurements gave."""
    _require_gates(steps, "switched by a measurement")
    if len(results) > MAX_CONTROLS:
        raise QuanvexError(f"A condition reads at most {MAX_CONTROLS} measurements, but got {len(results)}.")
    return [
        replace(step, when=when)
        for outcome in _true_outcomes(results, holds, {})
        for step in steps
        if (when := _merged([*outcome.items(), *step.when.items()])) is not None
    ]


def without_final_measurements(steps: Sequence[Step]) -> list[Step]:
    """Leave out the measurements that switch nothing, and after which nothing acts on their qubit.

    Qiskit's `remove_final_measurements` would also take those that switch gates on other qubits.
    """
    read = {result for step in steps for result in step.when}
    last_change = _last_changes(steps)
    return [
        step
        for place, step in enumerate(steps)
        if step.name != MEASURE or step.result in read or last_change.get(step.wires[0], -1) > place
    ]


def _last_changes(steps: Sequence[Step]) -> dict[int, int]:
    """Return for each qubit the place of the last gate or reset that involves it."""
    changes = [(place, step) for place, step in enumerate(steps) if step.name != MEASURE]
    return {qubit: place for place, step in changes for qubit in (*step.wires, *step.on)}


def _require_gates(steps: Sequence[Step], treatment: str) -> None:
    for step in steps:
        if step.name in _NOT_GATES:
            raise QuanvexError(f"{_NOT_GATES[step.name]} that is {treatment} is not supported.")


def _true_outcomes(results: Sequence[Hashable], holds: Callable[[Outcome], Any], known: Outcome) -> list[Outcome]:
    """List disjoint outcomes that cover where a condition holds. Each leaves out the results that do not matter."""
    if not results:
        return [{}] if holds(known) else []
    first, *others = results
    by_bit = [_true_outcomes(others, holds, {**known, first: bit}) for bit in (0, 1)]
    if by_bit[0] == by_bit[1]:
        return by_bit[0]
    return [{first: bit, **outcome} for bit in (0, 1) for outcome in by_bit[bit]]


def _merged(demands: Iterable[tuple[Any, int]]) -> dict[Any, int] | None:
    """Return the (key, bit) pairs as a dictionary, or None if they ask for both bits of one key."""
    bits: dict[Any, int] = {}
    for key, bit in demands:
        if bits.setdefault(key, bit) != bit:
            return None
    return bits


def assemble(qubits: int, symbols: Iterable[Angle], steps: Sequence[Step], observables: Sequence[str]) -> Circuit:
    """Return the circuit of these steps. Any ancillas that its measurements need follow the `qubits`."""
    gates, width = _deferred(steps, qubits, _read_outside_z(observables))
    circuit = Circuit(width)
    circuit.declare(symbols)
    for gate in gates:
        if gate.name == PHASE:
            _append_phase(circuit, gate)
        elif gate.on:
            circuit.controlled(gate.name, gate.angles, gate.wires, on=dict(gate.on))
        else:
            circuit.add(gate.name, gate.angles, gate.wires)
    return circuit.expect(*observables)


def _read_outside_z(observables: Sequence[str]) -> set[int]:
    """Return the qubits on which some observable has X or Y."""
    parsed = [parse_observable(text, Circuit.LETTERS) for text in observables]
    terms = [term for observable in parsed if not isinstance(observable, Probability) for term in observable.terms]
    return {qubit for term in terms for qubit, letter in term.factors if letter != "Z"}


def _deferred(steps: Sequence[Step], qubits: int, read_outside_z: set[int]) -> tuple[list[Step], int]:
    """Return gates that do what the steps do without measuring, and the number of qubits that they need."""
    last_change = _last_changes(steps)
    gates: list[Step] = []
    holder_of_result: dict[Hashable, int] = {}
    holder_of_qubit: dict[int, int] = {}  # for the qubits that nothing has changed since they were measured
    used: set[int] = set()  # the qubits that may have left |0>
    for place, step in enumerate(steps):
        if step.name not in (MEASURE, RESET):
            on = _merged([*step.on.items(), *((holder_of_result[name], bit) for name, bit in step.when.items())])
            if on is not None:
                gates.append(Step(step.name, step.angles, step.wires, on))
                used.update(step.wires)
                for qubit in step.wires:
                    holder_of_qubit.pop(qubit, None)
            continue
        (qubit,) = step.wires
        if step.name == RESET and qubit not in used:
            continue
        if qubit not in holder_of_qubit:
            holder_of_qubit[qubit] = qubit
            if last_change.get(qubit, -1) >= place or qubit in read_outside_z:
                holder_of_qubit[qubit], qubits = qubits, qubits + 1
                gates.append(Step("cx", wires=[qubit, holder_of_qubit[qubit]]))
        if step.name == MEASURE:
            holder_of_result[step.result] = holder_of_qubit[qubit]
        else:  # A reset is a measurement, and then a flip if it gave 1.
            gates.append(Step("cx", wires=[holder_of_qubit.pop(qubit), qubit]))
            used.remove(qubit)
    return gates, qubits


def _append_phase(circuit: Circuit, phase: Step) -> None:
    """Append a global phase. Under controls it is a phase gate on one of them, and without any it is nothing."""
    if not phase.on or not phase.angles[0].terms:
        return
    *others, (qubit, bit) = phase.on.items()
    if not bit:
        circuit.x(qubit)
    circuit.controlled("p", phase.angles, [qubit], on=dict(others))
    if not bit:
        circuit.x(qubit)
