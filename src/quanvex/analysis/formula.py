"""A small fixed circuit's outputs, written out."""

import torch

from quanvex.circuits import Angle, Circuit
from quanvex.engines.expansions import exact_expansion
from quanvex.engines.preparing import needs_preparing
from quanvex.engines.program import compile_circuit
from quanvex.engines.series import Series

_MOST_TERMS = 81


def formulas(circuit: Circuit) -> list[str] | None:
    """Return each output as a Python expression of the inputs, such as `cos(pi*x0)`.

    Return None if the circuit has weights or no series, or if an output has too many terms to read.
    """
    if circuit.n_weights or needs_preparing(circuit):
        return None
    expansion = exact_expansion(compile_circuit(circuit))
    if expansion is None:
        return None
    coefficients = expansion.coefficients(torch.zeros(0, dtype=torch.float64)).flatten(1)
    if coefficients.count_nonzero(1).max() > _MOST_TERMS:
        return None
    return [_formula(expansion.series, row) for row in coefficients.tolist()]


def _formula(series: Series, coefficients: list[float]) -> str:
    """Write one output as a sum, with its largest terms first."""
    monomials = series.monomials(range(len(series.variables)))
    terms = [term for term in zip(coefficients, monomials, strict=True) if term[0]]
    text = ""
    for coefficient, monomial in sorted(terms, key=lambda term: -round(abs(term[0]), 9)):
        factors = [_wave_text(wave, angle) for wave, angle in zip(monomial, series.variables, strict=True) if wave]
        magnitude = f"{abs(coefficient):.6g}"
        if magnitude != "1" or not factors:
            factors.insert(0, magnitude)
        text += " - " if coefficient < 0 else " + "
        text += "*".join(factors)
    return text.removeprefix(" + ").strip() or "0"


def _wave_text(wave: int, variable: Angle) -> str:
    """Write wave 2m - 1 of a variable a as cos(m a), and wave 2m as sin(m a)."""
    function = "cos" if wave % 2 else "sin"
    multiple = (wave + 1) // 2
    return f"{function}({multiple * variable})"
