"""Observables: weighted sums like `X2 Z3`, `N0` or `0.5 + 0.5 Z1`, and probabilities like `P(q0=1, q4=0)`."""

import functools
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from quanvex.errors import QuanvexError

MAX_PROBABILITY_QUBITS = 10
MAX_MATRIX_QUBITS = 5

PAULI_MATRICES = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])  # I, X, Y, Z

_FACTOR = r"([XYZNP])(\d+)"
_PROBABILITY = re.compile(r"\s*P\(\s*Q\d+\s*=\s*[01]\s*(,\s*Q\d+\s*=\s*[01]\s*)*\)\s*")
_TERM = re.compile(
    r"\s*(?P<sign>[+-]?)"
    r"\s*(?P<number>\d*\.?\d+(?:E[+-]?\d\d?)?)?"
    r"\s*\*?"
    rf"(?P<factors>(?:\s*(?:{_FACTOR}|I\d*))*)\s*"
)


class Product(NamedTuple):
    """One term of an observable: a number times operators on different wires, such as `0.5 X2 Z3`."""

    coefficient: float
    factors: tuple[tuple[int, str], ...]  # (wire, letter) pairs, sorted by wire; none for the identity


@dataclass(frozen=True)
class Observable:
    """A sum of products, whose expectation value is one output of a circuit."""

    terms: tuple[Product, ...]

    @property
    def wires(self) -> set[int]:
        return {wire for term in self.terms for wire, _ in term.factors}

    def __str__(self) -> str:
        text = ""
        for coefficient, factors in self.terms:
            text += " -" if coefficient < 0 else " +"
            if abs(coefficient) != 1 or not factors:
                text += f" {abs(coefficient)!r}"
            for wire, letter in factors:
                text += f" {letter}{wire}"
        return text.removeprefix(" + ").strip()


class Probability(Observable):
    """The probability that some qubits are read as these bits. Its terms, one for each subset, are made when asked."""

    qubits: tuple[int, ...]
    bits: tuple[int, ...]

    def __init__(self, qubits: Sequence[int], bits: Sequence[int]) -> None:
        if not 1 <= len(set(qubits)) == len(qubits) <= MAX_PROBABILITY_QUBITS:
            raise QuanvexError(
                f"Probabilities are of 1 to {MAX_PROBABILITY_QUBITS} different qubits, but got {list(qubits)}."
            )
        vars(self).update(qubits=tuple(qubits), bits=tuple(bits))

    @functools.cached_property
    def terms(self) -> tuple[Product, ...]:
        terms = [Product(0.5 ** len(self.qubits), ())]
        for qubit, bit in sorted(zip(self.qubits, self.bits, strict=True)):  # Each gives a factor (1 ± Z) / 2.
            terms += [Product((-1) ** bit * coefficient, (*factors, (qubit, "Z"))) for coefficient, factors in terms]
        return tuple(terms)

    @property
    def wires(self) -> set[int]:
        return set(self.qubits)

    def __str__(self) -> str:
        return f"P({', '.join(f'q{qubit}={bit}' for qubit, bit in zip(self.qubits, self.bits, strict=True))})"


def pauli_sum_of_matrix(matrix: Any, qubits: Sequence[int]) -> Observable:
    """Write a Hermitian matrix as a sum of Pauli products. The first qubit is the highest bit of its index."""
    if not 1 <= len(set(qubits)) == len(qubits) <= MAX_MATRIX_QUBITS:
        raise QuanvexError(f"A matrix is read on 1 to {MAX_MATRIX_QUBITS} different qubits, but got {list(qubits)}.")
    size = 2 ** len(qubits)
    try:
        entries = np.array(matrix, complex)
    except (TypeError, ValueError, RuntimeError):
        raise QuanvexError("An observable's matrix holds fixed numbers, and no input or weight.") from None
    if entries.shape != (size, size):
        raise QuanvexError(f"On {len(qubits)} qubit(s), a matrix is {size}x{size}, but got {entries.shape}.")
    if not np.isfinite(entries).all() or not np.allclose(entries, entries.conj().T, atol=1e-7):
        raise QuanvexError("An observable's matrix must be finite and Hermitian: equal to its conjugate transpose.")
    terms = []
    for string in itertools.product(range(4), repeat=len(qubits)):
        coefficient = float(np.vdot(functools.reduce(np.kron, PAULI_MATRICES[list(string)]), entries).real) / size
        if abs(coefficient) > 1e-15 * np.abs(entries).max():
            factors = ((int(qubit), "IXYZ"[letter]) for qubit, letter in zip(qubits, string, strict=True) if letter)
            terms.append(Product(coefficient, tuple(sorted(factors))))
    return Observable(tuple(terms) or (Product(0.0, ()),))


def format_pauli_sum(terms: Iterable[tuple[Any, Iterable[tuple[int, str]]]]) -> str:
    """Write another library's (coefficient, [(qubit, letter), ...]) terms as text for `expect`."""
    products = []
    for coefficient, factors in terms:
        number = complex(coefficient)
        product = Product(number.real, tuple(sorted(factors)))
        if abs(number.imag) > 1e-12:
            raise QuanvexError("An observable is a sum of Pauli products with real coefficients.")
        products.append(product)
    return str(Observable(tuple(products))) or "0"


def parse_observable(text: str, letters: str) -> Observable:
    """Read text such as `0.5 Z0 + 0.5 Z1`, in upper or lower case.

    `letters` is "XYZ" for qubits, whose terms may be products or plain numbers. It is "NXP" for modes, whose terms
    may not.
    """
    on_qubits = letters == "XYZ"
    examples = "'Z0', 'X2 Z3' or '0.5 + 0.5 Z1'" if on_qubits else "'N0', 'X1', 'P1' or '0.5 N0 + 0.5 N1'"
    malformed = QuanvexError(
        f"Cannot read the observable {text!r}. Write it like {examples}, and give each as its own argument."
    )
    if not isinstance(text, str):
        raise malformed
    if on_qubits and _PROBABILITY.fullmatch(text.upper()):
        numbers = [int(number) for number in re.findall(r"\d+", text)]
        return Probability(numbers[::2], numbers[1::2])
    terms: list[Product] = []
    position = 0
    while position < len(text) or not terms:
        match = _TERM.match(text.upper(), position)
        if not match or not (match["number"] or match["factors"]):
            raise malformed
        if terms and not match["sign"]:  # only the first term may go without a sign
            raise malformed
        factors = sorted((int(wire), letter) for letter, wire in re.findall(_FACTOR, match["factors"]))
        if any(letter not in letters for _, letter in factors) or (not on_qubits and len(factors) != 1):
            raise malformed
        if len({wire for wire, _ in factors}) < len(factors):
            raise QuanvexError(f"The observable {text!r} names one qubit twice in a product.")
        coefficient = float(match["sign"] + (match["number"] or "1"))
        terms.append(Product(coefficient, tuple(factors)))
        position = match.end()
    return Observable(tuple(terms))
