"""Compile a circuit to plane rotations of one real vector: the form that the exact qubit engines run.

The choice between the real and the imaginary part of an amplitude is treated as one more index bit. A Pauli string,
times -i or not, is then a signed permutation

    (M v)[j] = +-(-1)^popcount(j & sign) v[j ^ flip]

and a rotation is v <- cos(a/2) v + sin(a/2) M v. The index bits are chosen so that each new direction in which the
state can move is the next bit. So the vector starts with one entry and doubles only when it must: idle qubits take no
room, nor does the imaginary part of a real circuit, and preparing a product state costs two passes in all.
"""

from dataclasses import dataclass
from typing import NamedTuple

from quanvex.circuits import Angle, Circuit
from quanvex.engines.pauli import Pauli, pauli_form


class Step(NamedTuple):
    flip: int
    sign: int
    bits: int  # after this step, only the first 2^bits entries can be other than zero
    angle: Angle


class Term(NamedTuple):
    """Adds coefficient * v . M v to an output."""

    flip: int
    sign: int
    output: int
    coefficient: float


@dataclass(frozen=True)
class Program:
    steps: tuple[Step, ...]
    terms: tuple[Term, ...]
    n_inputs: int
    n_weights: int
    n_outputs: int

    @property
    def bits(self) -> int:
        return self.steps[-1].bits if self.steps else 0

    @property
    def cost(self) -> int:
        """Entries updated or read in one run."""
        return sum(1 << step.bits for step in self.steps) + (len(self.terms) << self.bits)


def compile_circuit(circuit: Circuit) -> Program:
    rotations, readings = pauli_form(circuit)
    basis = _Basis()
    steps = []
    for axis, angle in rotations:
        flip, sign, factor = _real_form(axis.times(Pauli(phase=3)))
        basis.extend(flip)
        steps.append(Step(basis.reduce(flip)[1], basis.parities(sign), len(basis.vectors), factor * angle))
    terms = []
    for output, coefficient, pauli in readings:
        flip, sign, factor = _real_form(pauli)
        outside, coordinates = basis.reduce(flip)
        if not outside:  # otherwise it moves the state to where it has no amplitude, and reads 0
            terms.append(Term(coordinates, basis.parities(sign), output, factor * coefficient))
    return Program(tuple(steps), tuple(terms), circuit.n_inputs, circuit.n_weights, circuit.n_outputs)


def _real_form(pauli: Pauli) -> tuple[int, int, int]:
    """The operator's flip mask, sign mask and overall sign, with bit 0 of the index choosing the imaginary part."""
    phase = (pauli.phase + 2 * (pauli.x & pauli.z).bit_count()) % 4
    imaginary = phase % 2
    return pauli.x << 1 | imaginary, pauli.z << 1 | imaginary, -1 if phase in (1, 2) else 1


class _Basis:
    """A growing basis of bit masks under exclusive or."""

    def __init__(self) -> None:
        self.vectors: list[int] = []
        self._echelon: dict[int, tuple[int, int]] = {}

    def reduce(self, mask: int) -> tuple[int, int]:
        """What is left of `mask` outside the span, and the coordinates of the rest."""
        coordinates = 0
        while mask.bit_length() in self._echelon:
            row, combination = self._echelon[mask.bit_length()]
            mask ^= row
            coordinates ^= combination
        return mask, coordinates

    def extend(self, mask: int) -> None:
        rest, coordinates = self.reduce(mask)
        if rest:
            self._echelon[rest.bit_length()] = rest, coordinates | 1 << len(self.vectors)
            self.vectors.append(mask)

    def parities(self, mask: int) -> int:
        return sum(((mask & vector).bit_count() % 2) << k for k, vector in enumerate(self.vectors))
