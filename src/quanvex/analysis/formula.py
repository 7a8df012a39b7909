"""A small fixed circuit's outputs, written out."""

import torch

from quanvex.circuits import Circuit
from quanvex.engines.expansions import exact_expansion
from quanvex.engines.program import compile_circuit

_MOST_TERMS = 81


def formulas(circuit: Circuit) -> list[str] | None:
    """One expression per output, valid as Python. None if the circuit has weights or an output is too long."""
    expansion = None if circuit.n_weights else exact_expansion(compile_circuit(circuit))
    if expansion is None:
        return None
    series, coefficients = expansion.series, expansion.coefficients(torch.zeros(0, dtype=torch.float64)).flatten(1)
    if (coefficients != 0).sum(1).max() > _MOST_TERMS:
        return None
    monomials = series.monomials(range(len(series.variables)))
    written = []
    for row in coefficients.tolist():
        text = ""
        for coefficient, monomial in sorted(zip(row, monomials, strict=True), key=lambda term: -abs(term[0])):
            if coefficient:
                factors = [
                    f"{'cos' if wave % 2 else 'sin'}({(wave + 1) // 2 * variable})"
                    for wave, variable in zip(monomial, series.variables, strict=True)
                    if wave
                ]
                size = f"{abs(coefficient):.6g}"
                text += (" - " if coefficient < 0 else " + ") + "*".join(
                    [size] * (size != "1" or not factors) + factors
                )
        written.append(text.removeprefix(" + ").strip() or "0")
    return written
