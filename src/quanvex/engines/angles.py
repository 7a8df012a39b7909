"""Angle expressions, packed for evaluation on a batch by PyTorch and by the kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from quanvex.circuits import Angle
from quanvex.engines.kernels.arithmetic import product_table


class AngleTable:
    """Expressions over `n_inputs` inputs, followed by the weights."""

    def __init__(self, angles: Sequence[Angle], n_inputs: int) -> None:
        self._sums = [
            [(c, [s.number + (n_inputs if s.kind == "w" else 0) for s in monomial]) for monomial, c in angle.terms]
            for angle in angles
        ]
        self.code, self.coefficients = product_table(self._sums)
        terms = [(row, factors) for row, terms in enumerate(self._sums) for _, factors in terms]
        degree = max([1, *(len(factors) for _, factors in terms)])
        self._rows = torch.tensor([row for row, _ in terms], dtype=torch.long)
        # Short products are filled up with column 0, which holds ones.
        columns = [[factor + 1 for factor in factors] + [0] * (degree - len(factors)) for _, factors in terms]
        self._columns = torch.tensor(columns, dtype=torch.long).reshape(-1, degree).T

    def __call__(self, x: Tensor, w: Tensor | None = None) -> Tensor:
        """(batch, inputs) and (weights,) to (batch, angles)."""
        symbols = x if w is None else torch.cat([x, w.expand(x.shape[0], -1)], 1)
        padded = torch.nn.functional.pad(symbols, (1, 0), value=1.0)
        products = symbols.new_tensor(self.coefficients)
        for columns in self._columns.to(symbols.device):
            products = products * padded.index_select(1, columns)
        return symbols.new_zeros(symbols.shape[0], len(self._sums)).index_add(
            1, self._rows.to(symbols.device), products
        )
