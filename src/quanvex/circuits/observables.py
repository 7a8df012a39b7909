"""Observables: weighted sums, written like `X2 Z3`, `N0` or `0.5 Z0 + 0.5 Z1`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from quanvex.errors import QuanvexError

_FACTOR = r"([XYZNP])(\d+)"
_TERM = re.compile(rf"\s*([+-]?)\s*(\d*\.?\d+(?:E[+-]?\d\d?)?)?\s*\*?((?:\s*{_FACTOR})+)\s*")


class Product(NamedTuple):
    coefficient: float
    factors: tuple[tuple[int, str], ...]  # (wire, letter), by wire


@dataclass(frozen=True)
class Observable:
    terms: tuple[Product, ...]

    @property
    def wires(self) -> set[int]:
        return {wire for term in self.terms for wire, _ in term.factors}

    def __str__(self) -> str:
        text = ""
        for coefficient, factors in self.terms:
            scale = [] if abs(coefficient) == 1 else [repr(abs(coefficient))]
            text += " ".join([" -" if coefficient < 0 else " +", *scale, *(f"{p}{q}" for q, p in factors)])
        return text.removeprefix(" + ").strip()


def written_sum(terms: Iterable[tuple[Any, Iterable[tuple[int, str]]]]) -> str:
    """Another library's (coefficient, factors) as text for `expect`."""
    products = [(complex(coefficient), tuple(sorted(factors))) for coefficient, factors in terms]
    if any(abs(c.imag) > 1e-12 or not factors for c, factors in products):
        raise QuanvexError("An observable is a sum of Pauli products with real coefficients, and no identity term.")
    return str(Observable(tuple(Product(c.real, factors) for c, factors in products)))


def parse_observable(text: str, letters: str) -> Observable:
    """`letters` is "XYZ" for qubits, whose terms may be products, and "NXP" for modes, whose terms may not."""
    examples = "'Z0', 'X2 Z3' or '0.5 Z0 + 0.5 Z1'" if letters == "XYZ" else "'N0', 'X1', 'P1' or '0.5 N0 + 0.5 N1'"
    malformed = QuanvexError(
        f"Cannot read the observable {text!r}. Write it like {examples}, and give each as its own argument."
    )
    if not isinstance(text, str):
        raise malformed
    terms: list[Product] = []
    position = 0
    while position < len(text) or not terms:
        match = _TERM.match(text.upper(), position)
        if not match or (terms and not match[1]):
            raise malformed
        factors = sorted((int(wire), letter) for letter, wire in re.findall(_FACTOR, match[3]))
        if any(letter not in letters for _, letter in factors) or (letters != "XYZ" and len(factors) > 1):
            raise malformed
        if len(dict(factors)) < len(factors):
            raise QuanvexError(f"The observable {text!r} names one qubit twice in a product.")
        terms.append(Product(float(match[1] + (match[2] or "1")), tuple(factors)))
        position = match.end()
    return Observable(tuple(terms))
