"""Simplify a photonic circuit, and split its gates into the one-parameter steps that both engines run."""

import math
from typing import NamedTuple

from torch import Tensor

from quanvex.circuits import Angle, PhotonicCircuit
from quanvex.engines.angle_table import AngleTable

DIAGONAL = ("rotate", "kerr")  # these gates change phases, and no photon number
NORM = "I"  # the letter of the identity, whose expectation value is the squared norm


class PhotonicStep(NamedTuple):
    """A photonic gate whose phase is zero, so that one real parameter is left."""

    name: str
    wires: tuple[int, ...]
    angle: Angle

    @property
    def is_shared(self) -> bool:
        """Whether no input occurs in the angle, so that one matrix serves a whole batch."""
        return all(symbol.kind == "w" for symbol in self.angle.symbols)


class StepAngles:
    """The angles of some steps, with each squeezing cut off at the largest size that the device has."""

    def __init__(self, steps: list[PhotonicStep], n_inputs: int, largest_squeezing: float) -> None:
        self._table = AngleTable([step.angle for step in steps], n_inputs)
        self._limits = [largest_squeezing if step.name == "squeeze" else math.inf for step in steps]
        self._is_limited = any(map(math.isfinite, self._limits))

    def __call__(self, x: Tensor, w: Tensor) -> Tensor:
        """Return (batch, steps) at inputs (batch, n_inputs) and weights (n_weights,)."""
        angles = self._table(x, w)
        if not self._is_limited:
            return angles
        limits = angles.new_tensor(self._limits)
        return angles.clamp(-limits, limits)


def prune_gates(circuit: PhotonicCircuit) -> PhotonicCircuit:
    """Return the circuit without the gates that provably cannot affect the readout.

    Do not use it with a given cutoff, where any gate may lose norm and so change the readout.
    """
    # Forwards: drop gates of size zero, and passive gates on modes that are still in the vacuum.
    occupied: set[int] = set()
    acting = []
    for gate in circuit.gates:
        if not gate.angles[0].terms:
            continue
        if gate.name in ("displace", "squeeze") or occupied.intersection(gate.wires):
            acting.append(gate)
            occupied.update(gate.wires)

    # Backwards: drop gates outside the readout's light cone, and diagonal gates after which no phase matters.
    light_cone = {mode for mode, _ in read_operators(circuit)}
    phase_matters = _quadrature_modes(circuit)
    kept = []
    for gate in reversed(acting):
        sensitive = phase_matters if gate.name in DIAGONAL else light_cone
        if sensitive.intersection(gate.wires):
            kept.append(gate)
            light_cone.update(gate.wires)
            phase_matters.update(gate.wires)
    return circuit.rebuilt(reversed(kept))


def read_operators(circuit: PhotonicCircuit) -> set[tuple[int, str]]:
    """Return every (mode, letter) that occurs in an observable."""
    return {factor for observable in circuit.observables for term in observable.terms for factor in term.factors}


def _quadrature_modes(circuit: PhotonicCircuit) -> set[int]:
    """Return the modes whose X or P is read. Unlike a photon number, those depend on the phase."""
    return {mode for mode, letter in read_operators(circuit) if letter != "N"}


def is_gaussian(circuit: PhotonicCircuit) -> bool:
    """Say whether the circuit keeps states Gaussian, which every gate but the Kerr gate does."""
    return all(gate.name != "kerr" for gate in circuit.gates)


def joined_modes(circuit: PhotonicCircuit) -> list[list[int]]:
    """Return the sets of modes that beam splitters join into one state, each sorted, in the order of their first."""
    joined = {mode: frozenset([mode]) for mode in range(circuit.modes)}
    for gate in circuit.gates:
        union = joined[gate.wires[0]] | joined[gate.wires[-1]]
        joined |= dict.fromkeys(union, union)
    return sorted(map(sorted, set(joined.values())))


def widest_state(circuit: PhotonicCircuit) -> int:
    """Return the size of the largest set of modes that beam splitters join into one state."""
    return max(map(len, joined_modes(circuit)))


def photonic_steps(circuit: PhotonicCircuit) -> list[PhotonicStep]:
    """Split the gates into one-parameter steps, in time order.

    A gate with phase phi is a rotation by -phi, the gate at phase zero, and a rotation by phi (phi / 2 for squeezing).
    Rotations are diagonal, so that holds under a cutoff too.

    Diagonal steps wait until another gate needs their mode, so neighbouring ones are fused. They are dropped on the
    vacuum, and at the end of a mode whose phase is not read.
    """
    steps: list[PhotonicStep] = []
    waiting: dict[int, dict[str, Angle]] = {}  # by mode and name; a mode in the vacuum has no entry

    def hold(mode: int, name: str, angle: Angle) -> None:
        if mode in waiting:
            waiting[mode][name] = waiting[mode].get(name, Angle()) + angle

    def release(mode: int) -> None:
        for name, angle in waiting.get(mode, {}).items():
            if angle.terms:
                steps.append(PhotonicStep(name, (mode,), angle))
        waiting[mode] = {}

    for name, angles, wires in circuit.gates:
        if name in DIAGONAL:
            hold(wires[0], name, angles[0])
            continue
        phase = angles[1] / 2 if name == "squeeze" else angles[1]
        hold(wires[-1], "rotate", -phase)
        for mode in wires:
            release(mode)
        steps.append(PhotonicStep(name, wires, angles[0]))
        hold(wires[-1], "rotate", phase)
    for mode in sorted(_quadrature_modes(circuit)):
        release(mode)
    return steps
