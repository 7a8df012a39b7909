"""Observables: weighted sums of Pauli strings, written like `X2 Z3` or `0.5 Z0 + 0.5 Z1`."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from quanvex.errors import QuanvexError

_FACTOR = r"([XYZ])(\d+)"
_TERM = re.compile(rf"\s*([+-]?)\s*(\d*\.?\d+(?:E[+-]?\d\d?)?)?\s*\*?((?:\s*{_FACTOR})+)\s*")


class PauliTerm(NamedTuple):
    coefficient: float
    factors: tuple[tuple[int, str], ...]  # (qubit, letter), by qubit


@dataclass(frozen=True)
class Observable:
    terms: tuple[PauliTerm, ...]

    @property
    def qubits(self) -> set[int]:
        return {qubit for term in self.terms for qubit, _ in term.factors}

    def __str__(self) -> str:
        text = ""
        for coefficient, factors in self.terms:
            scale = [] if abs(coefficient) == 1 else [repr(abs(coefficient))]
            text += " ".join([" -" if coefficient < 0 else " +", *scale, *(f"{p}{q}" for q, p in factors)])
        return text.removeprefix(" + ").strip()


def parse_observable(text: str) -> Observable:
    malformed = QuanvexError(
        f"Cannot read the observable {text!r}. Write a Pauli letter and a qubit for each factor, "
        "like 'Z0', 'X2 Z3' or '0.5 Z0 + 0.5 Z1', and give each observable as its own argument."
    )
    if not isinstance(text, str):
        raise malformed
    terms: list[PauliTerm] = []
    position = 0
    while position < len(text) or not terms:
        match = _TERM.match(text.upper(), position)
        if not match or (terms and not match[1]):
            raise malformed
        factors = sorted((int(qubit), letter) for letter, qubit in re.findall(_FACTOR, match[3]))
        if len(dict(factors)) < len(factors):
            raise QuanvexError(f"The observable {text!r} names one qubit twice in a product.")
        terms.append(PauliTerm(float(match[1] + (match[2] or "1")), tuple(factors)))
        position = match.end()
    return Observable(tuple(terms))
