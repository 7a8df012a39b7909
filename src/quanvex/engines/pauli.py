"""Rewrite a circuit as rotations about Pauli strings, acting on |0...0> or on loaded amplitudes.

Every gate is a product of rotations exp(-i a P / 2). Those by a multiple of pi/2 are Clifford gates, which map Pauli
strings to Pauli strings: they are moved past the end of the circuit and into the observables, and cost nothing to run.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from quanvex.circuits import Angle, Circuit, Gate
from quanvex.circuits.base import AMPLITUDES


class Pauli(NamedTuple):
    """The operator i^phase X^x Z^z, where bit q of `x` and `z` stands for qubit q."""

    x: int = 0
    z: int = 0
    phase: int = 0

    def times(self, other: Pauli) -> Pauli:
        """Return the operator product, with `other` on the right."""
        swaps = (self.z & other.x).bit_count()  # moving an X to the left of a Z on the same qubit gives -1
        return Pauli(self.x ^ other.x, self.z ^ other.z, (self.phase + other.phase + 2 * swaps) % 4)

    def commutes(self, other: Pauli) -> bool:
        return ((self.x & other.z) ^ (self.z & other.x)).bit_count() % 2 == 0


class Rotation(NamedTuple):
    """The gate exp(-i angle axis / 2)."""

    axis: Pauli
    angle: Angle


class PauliTerm(NamedTuple):
    """One term of an observable, which adds coefficient * <pauli> to that output."""

    output: int
    coefficient: float
    pauli: Pauli


_IMAGINARY_UNIT = Pauli(phase=1)
_RIGHT_ANGLE = math.pi / 2

# Gates as lists of (axis, angle) rotations, in time order and up to a global phase. The n-th letter of an axis acts on
# the gate's n-th wire. CSWAP is a Toffoli gate between two CX from its third wire to its second.
_TOFFOLI = [
    (axis, _RIGHT_ANGLE / 2 * (-1) ** axis.count("I")) for axis in ["ZII", "IZI", "IIX", "ZZI", "ZIX", "IZX", "ZZX"]
]
_CX_BACKWARDS = [("IIZ", _RIGHT_ANGLE), ("IXI", _RIGHT_ANGLE), ("IXZ", -_RIGHT_ANGLE)]
_CZ = [("ZI", _RIGHT_ANGLE), ("IZ", _RIGHT_ANGLE), ("ZZ", -_RIGHT_ANGLE)]
_FIXED_GATES: dict[str, list[tuple[str, float]]] = {
    "h": [("Z", math.pi), ("Y", _RIGHT_ANGLE)],
    "x": [("X", math.pi)],
    "y": [("Y", math.pi)],
    "z": [("Z", math.pi)],
    "s": [("Z", _RIGHT_ANGLE)],
    "t": [("Z", _RIGHT_ANGLE / 2)],
    "cx": [("ZI", _RIGHT_ANGLE), ("IX", _RIGHT_ANGLE), ("ZX", -_RIGHT_ANGLE)],
    "cz": _CZ,
    "cy": [("ZI", _RIGHT_ANGLE), ("IY", _RIGHT_ANGLE), ("ZY", -_RIGHT_ANGLE)],
    "ch": [("IY", -_RIGHT_ANGLE / 2), *_CZ, ("IY", _RIGHT_ANGLE / 2)],
    "swap": [("XX", _RIGHT_ANGLE), ("YY", _RIGHT_ANGLE), ("ZZ", _RIGHT_ANGLE)],
    "cswap": _CX_BACKWARDS + _TOFFOLI + _CX_BACKWARDS,
}


def rotations_of(gate: Gate) -> list[tuple[str, Angle]]:
    """Return the gate as (axis, angle) rotations in time order. An axis such as "ZX" has a letter for each wire."""
    if gate.name in _FIXED_GATES:
        return [(axis, Angle.of(angle)) for axis, angle in _FIXED_GATES[gate.name]]
    if gate.name == "u":
        theta, phi, lam = gate.angles
        return [("Z", lam), ("Y", theta), ("Z", phi)]
    if gate.name == "cu":
        theta, phi, lam = gate.angles
        parts = [("cp", lam), ("cry", theta), ("cp", phi)]
        return [rotation for name, angle in parts for rotation in rotations_of(Gate(name, (angle,), gate.wires))]
    (angle,) = gate.angles
    if gate.name == "cp":
        return [("ZI", angle / 2), ("IZ", angle / 2), ("ZZ", -angle / 2)]
    letter = "Z" if gate.name == "p" else gate.name[-1].upper()
    if len(gate.wires) == 1:
        return [(letter, angle)]
    # The two halves cancel where the control is |0>, and add up where it is |1>.
    return [(f"I{letter}", angle / 2), (f"Z{letter}", -angle / 2)]


class _CliffordFrame:
    """The Clifford gates C so far, held as the Pauli string C' P C for P = X and P = Z on each qubit (a tableau)."""

    def __init__(self, qubits: int) -> None:
        self._tableau = [{"X": Pauli(x=1 << qubit), "Z": Pauli(z=1 << qubit)} for qubit in range(qubits)]

    def conjugate(self, factors: Iterable[tuple[int, str]]) -> Pauli:
        """Return C' P C, where P is the product of these (qubit, letter) factors."""
        product = Pauli()
        for qubit, letter in factors:
            row = self._tableau[qubit]
            if letter == "Y":  # Y = i X Z
                product = product.times(_IMAGINARY_UNIT).times(row["X"]).times(row["Z"])
            else:
                product = product.times(row[letter])
        return product

    def absorb_right_angle(self, factors: list[tuple[int, str]]) -> None:
        """Add to C a rotation by pi/2 about the product P, which sends each G that anticommutes with P to iPG."""
        generator = _IMAGINARY_UNIT.times(self.conjugate(factors))
        for qubit, letter in factors:
            row = self._tableau[qubit]
            for anticommuting in {"X", "Z"} - {letter}:
                row[anticommuting] = generator.times(row[anticommuting])


def loaded_qubits(circuit: Circuit) -> list[int]:
    """Return the qubits that start from amplitudes, with the highest bit of their joint index first."""
    return [qubit for gate in circuit.gates if gate.name == AMPLITUDES for qubit in gate.wires]


def pauli_form(circuit: Circuit, *, whole_state: bool = False) -> tuple[list[Rotation], list[PauliTerm]]:
    """Return the rotations that can affect the readout, in time order, and the terms to read after them.

    With `whole_state`, every rotation is kept and nothing is read.
    """
    loaded = sum(1 << qubit for qubit in loaded_qubits(circuit))
    frame = _CliffordFrame(circuit.qubits)
    rotations: list[Rotation] = []
    for gate in circuit.gates:
        if gate.name == AMPLITUDES:
            continue
        for letters, angle in rotations_of(gate):
            factors = [(wire, letter) for wire, letter in zip(gate.wires, letters, strict=True) if letter != "I"]
            right_angles = angle.constant / _RIGHT_ANGLE
            if angle.symbols or abs(right_angles - round(right_angles)) > 1e-14:
                _append_or_fuse(rotations, Rotation(frame.conjugate(factors), angle), loaded)
            else:
                for _ in range(round(right_angles) % 4):
                    frame.absorb_right_angle(factors)
    if whole_state:
        return [rotation for rotation in rotations if rotation.angle.terms], []
    terms = [
        PauliTerm(output, term.coefficient, frame.conjugate(term.factors))
        for output, observable in enumerate(circuit.observables)
        for term in observable.terms
    ]
    return _light_cone(rotations, terms), terms


def _append_or_fuse(rotations: list[Rotation], new: Rotation, loaded: int) -> None:
    """Append a rotation, or add its angle to an earlier one about the same axis if all in between commute with it.

    The qubits in the mask `loaded` do not start in |0>.
    """
    for position in reversed(range(len(rotations))):
        axis, angle = rotations[position]
        if (axis.x, axis.z) == (new.axis.x, new.axis.z):  # the same string, perhaps with the opposite sign
            rotations[position] = Rotation(axis, angle + (new.angle if axis == new.axis else -new.angle))
            return
        if not axis.commutes(new.axis):
            break
    else:
        if not (new.axis.x or new.axis.z & loaded):  # Zs that commute back to |0...0> are a global phase.
            return
    rotations.append(new)


def _light_cone(rotations: list[Rotation], terms: list[PauliTerm]) -> list[Rotation]:
    """Drop the rotations by zero, and those that commute with every term and every later rotation that is kept."""
    kept: list[Rotation] = []
    later = [term.pauli for term in terms]
    for rotation in reversed(rotations):
        if rotation.angle.terms and not all(rotation.axis.commutes(other) for other in reversed(later)):
            kept.append(rotation)
            later.append(rotation.axis)
    return kept[::-1]
