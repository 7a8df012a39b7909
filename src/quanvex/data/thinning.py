"""An even sample of some rows, for work that needs no more than a few of them."""

from typing import Any, TypeVar

import numpy as np

Rows = TypeVar("Rows", np.ndarray, list[Any])


def thinned(rows: Rows, limit: int) -> Rows:
    """Return all the rows if they are fewer than `limit`, and else at most so many, evenly spaced from the first."""
    return rows[:: 1 + len(rows) // limit]
