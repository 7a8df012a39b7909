"""Simplify a photonic circuit, and split its gates into the one-parameter steps that both engines run."""

from typing import NamedTuple

from quanvex.circuits import Angle, PhotonicCircuit

DIAGONAL = ("rotate", "kerr")


class Step(NamedTuple):
    """A gate with its phase at zero."""

    name: str
    wires: tuple[int, ...]
    angle: Angle


def effective(circuit: PhotonicCircuit) -> PhotonicCircuit:
    """Without gates that provably cannot affect the readout. Not for a given cutoff, where any gate may lose norm."""
    lit: set[int] = set()
    acting = []
    for gate in circuit.gates:
        if gate.angles[0].terms and (gate.name in ("displace", "squeeze") or lit.intersection(gate.wires)):
            acting.append(gate)
            lit.update(gate.wires)

    read = {factor for observable in circuit.observables for term in observable.terms for factor in term.factors}
    watched, phase_watched = {mode for mode, _ in read}, {mode for mode, letter in read if letter != "N"}
    kept = []
    for gate in reversed(acting):
        if (phase_watched if gate.name in DIAGONAL else watched).intersection(gate.wires):
            kept.append(gate)
            watched.update(gate.wires)
            phase_watched.update(gate.wires)
    return circuit.rebuilt(reversed(kept))


def is_gaussian(circuit: PhotonicCircuit) -> bool:
    return all(gate.name != "kerr" for gate in circuit.gates)


def widest_state(circuit: PhotonicCircuit) -> int:
    """The most modes that beam splitters join."""
    joined = {mode: {mode} for mode in range(circuit.modes)}
    for gate in circuit.gates:
        union = set().union(*(joined[mode] for mode in gate.wires))
        joined |= dict.fromkeys(union, union)
    return max(map(len, joined.values()))


def steps(circuit: PhotonicCircuit) -> list[Step]:
    """A phase is a rotation before the gate and one after it. Rotations are diagonal, so that holds under a cutoff too.

    Neighbouring rotations are fused. Diagonal steps are dropped on the vacuum, and at the end of a mode whose phase is
    not read.
    """
    made: list[Step] = []
    waiting: dict[int, dict[str, Angle]] = {}  # for each mode that has left the vacuum

    def hold(mode: int, name: str, angle: Angle) -> None:
        if mode in waiting:
            waiting[mode][name] = waiting[mode].get(name, Angle()) + angle

    def release(mode: int) -> None:
        made.extend(Step(name, (mode,), angle) for name, angle in waiting.get(mode, {}).items() if angle.terms)
        waiting[mode] = {}

    for name, angles, wires in circuit.gates:
        if name in DIAGONAL:
            hold(wires[0], name, angles[0])
            continue
        phase = angles[1] / 2 if name == "squeeze" else angles[1]
        hold(wires[-1], "rotate", -phase)
        for mode in wires:
            release(mode)
        made.append(Step(name, wires, angles[0]))
        hold(wires[-1], "rotate", phase)
    read = {factor for observable in circuit.observables for term in observable.terms for factor in term.factors}
    for mode in sorted({mode for mode, letter in read if letter != "N"}):
        release(mode)
    return made
