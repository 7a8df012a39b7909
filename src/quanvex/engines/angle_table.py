"""Angle expressions, packed for evaluation on a batch by PyTorch and by the kernels."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from quanvex.circuits import Angle
from quanvex.circuits.angles import Symbol
from quanvex.engines.kernels.arithmetic import product_table


class AngleTable:
    """A list of polynomial angles, each held as a sum of products of symbols.

    The symbols are numbered with the `n_inputs` inputs first and the weights after them. Calling the table evaluates
    it with PyTorch. The kernels evaluate it from `code` and `coefficients`, which `product_table` describes.
    """

    def __init__(self, angles: Sequence[Angle], n_inputs: int) -> None:
        first_symbol = {"x": 0, "w": n_inputs}
        sums = []
        for angle in angles:
            terms = []
            for monomial, coefficient in angle.terms:
                terms.append(
                    (coefficient, [first_symbol[kind] + number for kind, number in cast(list[Symbol], monomial)])
                )
            sums.append(terms)
        self.code, self.coefficients = product_table(sums)

        self._n_angles = len(sums)
        self._angle_of_term = torch.tensor([angle for angle, terms in enumerate(sums) for _ in terms], dtype=torch.long)
        # `__call__` puts a column of ones before the symbols, and short products are filled up with that column.
        term_columns = [[symbol + 1 for symbol in factors] for terms in sums for _, factors in terms]
        degree = max([1, *map(len, term_columns)])
        filled = [columns + [0] * (degree - len(columns)) for columns in term_columns]
        self._factor_columns = torch.tensor(filled, dtype=torch.long).reshape(-1, degree).T  # (degree, terms)

    def __call__(self, x: Tensor, w: Tensor | None = None) -> Tensor:
        """Return the (batch, angles) values at inputs (batch, n_inputs) and weights (n_weights,)."""
        symbols = x if w is None else torch.cat([x, w.expand(x.shape[0], -1)], 1)
        padded = torch.nn.functional.pad(symbols, (1, 0), value=1.0)
        products = symbols.new_tensor(self.coefficients)
        for columns in self._factor_columns.to(symbols.device):
            products = products * padded.index_select(1, columns)
        zeros = symbols.new_zeros(symbols.shape[0], self._n_angles)
        return zeros.index_add(1, self._angle_of_term.to(symbols.device), products)
