"""Compile with Numba, and keep the machine code wherever that can be written."""

from collections.abc import Callable
from typing import Any

import numba


def cached_jit(**options: Any) -> Callable[[Any], Any]:
    """Return `numba.njit` with its cache, or without if neither the installation nor the home folder is writable."""

    def decorate(function: Any) -> Any:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # Numba found no folder for its cache.
            return numba.njit(**options)(function)

    return decorate
