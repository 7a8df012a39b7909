"""Rewrite a circuit as rotations about Pauli strings, acting on |0...0>.

Every gate is a product of rotations exp(-i a P / 2). Those by a multiple of pi/2 are Clifford gates, which map Pauli
strings to Pauli strings: they are moved past the end of the circuit and into the observables, and cost nothing to run.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from quanvex.circuits import Angle, Circuit, Gate


class Pauli(NamedTuple):
    """The operator i^phase X^x Z^z, where bit q of `x` and `z` stands for qubit q."""

    x: int = 0
    z: int = 0
    phase: int = 0

    def times(self, other: Pauli) -> Pauli:
        swaps = (self.z & other.x).bit_count()
        return Pauli(self.x ^ other.x, self.z ^ other.z, (self.phase + other.phase + 2 * swaps) % 4)

    def commutes(self, other: Pauli) -> bool:
        return ((self.x & other.z) ^ (self.z & other.x)).bit_count() % 2 == 0


class Rotation(NamedTuple):
    axis: Pauli
    angle: Angle


class Reading(NamedTuple):
    """One term of an observable."""

    output: int
    coefficient: float
    pauli: Pauli


_I = Pauli(phase=1)
_RIGHT = math.pi / 2
_TOFFOLI = [(axis, _RIGHT / 2 * (-1) ** axis.count("I")) for axis in ["ZII", "IZI", "IIX", "ZZI", "ZIX", "IZX", "ZZX"]]
_CX_BACKWARDS = [("IIZ", _RIGHT), ("IXI", _RIGHT), ("IXZ", -_RIGHT)]

# In time order, up to a global phase. The n-th letter of an axis acts on the gate's n-th wire.
_FIXED: dict[str, list[tuple[str, float]]] = {
    "h": [("Z", math.pi), ("Y", _RIGHT)],
    "x": [("X", math.pi)],
    "y": [("Y", math.pi)],
    "z": [("Z", math.pi)],
    "s": [("Z", _RIGHT)],
    "t": [("Z", _RIGHT / 2)],
    "cx": [("ZI", _RIGHT), ("IX", _RIGHT), ("ZX", -_RIGHT)],
    "cz": [("ZI", _RIGHT), ("IZ", _RIGHT), ("ZZ", -_RIGHT)],
    "swap": [("XX", _RIGHT), ("YY", _RIGHT), ("ZZ", _RIGHT)],
    "cswap": _CX_BACKWARDS + _TOFFOLI + _CX_BACKWARDS,
}


def rotations_of(gate: Gate) -> list[tuple[str, Angle]]:
    """Each rotation's axis and angle, in the form of `_FIXED`."""
    if gate.name in _FIXED:
        return [(axis, Angle.of(angle)) for axis, angle in _FIXED[gate.name]]
    if gate.name == "u":
        theta, phi, lam = gate.angles
        return [("Z", lam), ("Y", theta), ("Z", phi)]
    (angle,) = gate.angles
    letter = "Z" if gate.name == "p" else gate.name[-1].upper()
    return [(letter, angle)] if len(gate.wires) == 1 else [(f"I{letter}", angle / 2), (f"Z{letter}", -angle / 2)]


class _Frame:
    """What X and Z of each qubit have become, seen from before the Clifford gates so far."""

    def __init__(self, qubits: int) -> None:
        self._images = [{"X": Pauli(x=1 << q), "Z": Pauli(z=1 << q)} for q in range(qubits)]

    def image(self, factors: Iterable[tuple[int, str]]) -> Pauli:
        product = Pauli()
        for qubit, letter in factors:
            images = self._images[qubit]
            product = product.times(_I.times(images["X"]).times(images["Z"]) if letter == "Y" else images[letter])
        return product

    def turn(self, factors: list[tuple[int, str]]) -> None:
        """Take in a rotation by pi/2 about P, which sends each G that anticommutes with P to iPG."""
        generator = _I.times(self.image(factors))
        for qubit, letter in factors:
            for name in {"X", "Z"} - {letter}:
                self._images[qubit][name] = generator.times(self._images[qubit][name])


def pauli_form(circuit: Circuit) -> tuple[list[Rotation], list[Reading]]:
    """The rotations that can affect the readout, in time order, and the terms to read after them."""
    frame = _Frame(circuit.qubits)
    rotations: list[Rotation] = []
    for gate in circuit.gates:
        for letters, angle in rotations_of(gate):
            factors = [(wire, letter) for wire, letter in zip(gate.wires, letters, strict=True) if letter != "I"]
            turns = angle.constant / _RIGHT
            if angle.symbols or abs(turns - round(turns)) > 1e-14:
                _append(rotations, Rotation(frame.image(factors), angle))
            else:
                for _ in range(round(turns) % 4):
                    frame.turn(factors)
    readings = [
        Reading(output, term.coefficient, frame.image(term.factors))
        for output, observable in enumerate(circuit.observables)
        for term in observable.terms
    ]
    return _light_cone(rotations, readings), readings


def _append(rotations: list[Rotation], new: Rotation) -> None:
    """Fuse `new` with an earlier rotation about the same axis, if all in between commute with it."""
    for position in reversed(range(len(rotations))):
        axis, angle = rotations[position]
        if axis[:2] == new.axis[:2]:
            rotations[position] = Rotation(axis, angle + (new.angle if axis == new.axis else -new.angle))
            return
        if not axis.commutes(new.axis):
            break
    else:
        if not new.axis.x:  # it commutes back to the start, where it is a global phase
            return
    rotations.append(new)


def _light_cone(rotations: list[Rotation], readings: list[Reading]) -> list[Rotation]:
    kept: list[Rotation] = []
    later = [reading.pauli for reading in readings]
    for rotation in reversed(rotations):
        if rotation.angle.terms and not all(rotation.axis.commutes(other) for other in reversed(later)):
            kept.append(rotation)
            later.append(rotation.axis)
    return kept[::-1]
