"""Compile a circuit to plane rotations of one real vector: the form that the exact qubit engines run.

The choice between the real and the imaginary part of an amplitude is treated as one more index bit. A Pauli string,
times -i or not, is then a signed permutation

    (M v)[j] = +-(-1)^popcount(j & sign) v[j ^ flip]

and a rotation is v <- cos(a/2) v + sin(a/2) M v. The index bits are chosen so that each new direction in which the
state can move is the next bit. So the vector starts with one entry and doubles only when it must: idle qubits take no
room, nor does the imaginary part of a real circuit, and preparing a product state costs two passes in all.
`ordering.py` puts off each doubling for as long as it can.
"""

from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple

from quanvex.circuits import Angle, Circuit
from quanvex.engines.ordering import Masks, blockers, small_states_first
from quanvex.engines.pauli import Pauli, loaded_qubits, pauli_form

_MINUS_I = Pauli(phase=3)


class Step(NamedTuple):
    """The rotation v <- cos(angle / 2) v + sin(angle / 2) M v, where the masks `flip` and `sign` define M."""

    flip: int
    sign: int
    bits: int  # after this step, only the first 2^bits entries can be other than zero
    angle: Angle


class ReadoutTerm(NamedTuple):
    """A term that adds coefficient * (v . M v) to an output, where the masks `flip` and `sign` define M."""

    flip: int
    sign: int
    output: int
    coefficient: float


@dataclass(frozen=True)
class Program:
    """A compiled qubit circuit: start from v = (1) or from loaded amplitudes, apply the steps, and add up the terms."""

    steps: tuple[Step, ...]
    terms: tuple[ReadoutTerm, ...]
    n_inputs: int
    n_weights: int
    n_outputs: int
    loaded_bits: int = 0  # The amplitudes fill the first 2^loaded_bits entries.
    imaginary: Masks | None = None  # If the whole state is wanted and can be complex, these masks multiply it by ±i.

    @property
    def bits(self) -> int:
        """The number of index bits of the final vector, which has 2^bits entries."""
        return self.steps[-1].bits if self.steps else self.loaded_bits

    @property
    def cost(self) -> int:
        """The number of entries that one run updates or reads."""
        total, bits = 0, self.loaded_bits
        for operation in self.schedule:
            if operation < len(self.steps):
                bits = self.steps[operation].bits
            total += 1 << bits
        return total

    @property
    def masks(self) -> list[Masks]:
        """The (flip, sign) of each *operation*: the steps, and then the terms."""
        return [(step.flip, step.sign) for step in self.steps] + [(term.flip, term.sign) for term in self.terms]

    @property
    def schedule(self) -> list[int]:
        """The operations' numbers in the order of running, with each term read as soon as its value is final.

        That is when the vector is long enough for its flip, and all the later steps commute with it.
        """
        n_steps = len(self.steps)
        bits_after = [self.loaded_bits, *(step.bits for step in self.steps)]
        steps_before = list(range(1, n_steps + 1))  # counting the operation itself, if it is a step
        for term, blocked_by in zip(self.terms, blockers(self.masks)[n_steps:], strict=True):
            blocking_steps = blocked_by % (1 << n_steps)
            steps_before.append(max(blocking_steps.bit_length(), bisect_left(bits_after, term.flip.bit_length())))
        return sorted(range(len(steps_before)), key=steps_before.__getitem__)


def compile_circuit(circuit: Circuit, *, whole_state: bool = False) -> Program:
    """Compile a qubit circuit whose angles are polynomials, leaving out whatever cannot affect its outputs.

    With `whole_state` it has no outputs, and its final vectors have the overlaps of the circuit's states.
    """
    rotations, pauli_terms = pauli_form(circuit, whole_state=whole_state)
    basis = _XorBasis()
    for qubit in reversed(loaded_qubits(circuit)):
        basis.extend(2 << qubit)
    loaded_bits = len(basis.vectors)
    steps = []
    real_forms = [_real_form(rotation.axis.times(_MINUS_I)) for rotation in rotations]
    for position in small_states_first([(flip, sign) for flip, sign, _ in real_forms], sum(basis.vectors)):
        (flip, sign, overall_sign), angle = real_forms[position], rotations[position].angle
        basis.extend(flip)
        _, coordinates = basis.reduce(flip)
        steps.append(Step(coordinates, basis.parities(sign), len(basis.vectors), overall_sign * angle))
    terms = []
    for output, coefficient, pauli in pauli_terms:
        flip, sign, overall_sign = _real_form(pauli)
        outside, coordinates = basis.reduce(flip)
        if not outside:  # otherwise it moves the state to where it has no amplitude, and reads 0
            terms.append(ReadoutTerm(coordinates, basis.parities(sign), output, overall_sign * coefficient))
    flip, sign, _ = _real_form(_MINUS_I)
    outside, coordinates = basis.reduce(flip)
    imaginary = (coordinates, basis.parities(sign)) if whole_state and not outside else None
    sizes = circuit.n_inputs, circuit.n_weights, circuit.n_outputs
    return Program(tuple(steps), tuple(terms), *sizes, loaded_bits, imaginary)


def _real_form(pauli: Pauli) -> tuple[int, int, int]:
    """Return the operator's flip mask, sign mask and overall sign. Bit 0 of the index chooses the imaginary part."""
    phase = (pauli.phase + 2 * (pauli.x & pauli.z).bit_count()) % 4
    imaginary = phase % 2  # a factor of i exchanges the two parts, and negates one of them
    flip = pauli.x << 1 | imaginary
    sign = pauli.z << 1 | imaginary
    overall_sign = -1 if phase in (1, 2) else 1
    return flip, sign, overall_sign


class _XorBasis:
    """A growing basis of bit masks under exclusive or. Vector k of the basis is bit k of the state's index."""

    def __init__(self) -> None:
        self.vectors: list[int] = []
        # The same span in row echelon form: by its highest bit, each row and its coordinates in `vectors`.
        self._echelon: dict[int, tuple[int, int]] = {}

    def reduce(self, mask: int) -> tuple[int, int]:
        """Return what is left of `mask` outside the span, and the coordinates of the rest as a bit mask."""
        coordinates = 0
        while mask.bit_length() in self._echelon:
            row, combination = self._echelon[mask.bit_length()]
            mask ^= row
            coordinates ^= combination
        return mask, coordinates

    def extend(self, mask: int) -> None:
        """Add `mask` to the basis, unless it is in the span already."""
        rest, coordinates = self.reduce(mask)
        if rest:
            self._echelon[rest.bit_length()] = rest, coordinates | 1 << len(self.vectors)
            self.vectors.append(mask)

    def parities(self, mask: int) -> int:
        """Return a sign mask in the new index bits: bit k is the parity of `mask` & vector k."""
        return sum(((mask & vector).bit_count() % 2) << bit for bit, vector in enumerate(self.vectors))
