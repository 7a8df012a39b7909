"""What the kernels share: scratch rows, sine and cosine, and sums of products given as a table."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from quanvex.engines.kernels.simd import LANES, inlined, kernel, load, magnitude, nearest, splat, store

Array = np.ndarray[Any, Any]

# Taylor coefficients of sin(2 pi r) / r and cos(2 pi r) in r^2. For |r| <= 1/4, seven reach the precision of float32.
_SINE = tuple((-1) ** k * math.tau ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(12))
_COSINE = tuple((-1) ** k * math.tau ** (2 * k) / math.factorial(2 * k) for k in range(12))


@kernel
def scratch(like: Array, rows: int) -> Array:
    """Zeros of shape (rows, LANES) and the precision of `like`, aligned so that no load straddles a cache line."""
    raw = np.zeros((rows + 1) * LANES, like.dtype)
    skip = (-np.int64(raw.ctypes.data) & 63) // raw.itemsize
    return raw[skip : skip + rows * LANES].reshape(rows, LANES)


@inlined
def cos_sin(array: Array, row: int) -> tuple[Any, Any]:
    """Cosine and sine of a row of angles. They are in whole turns, where taking off a period is exact."""
    turns = load(array, row)
    half = 0.5 * nearest(turns + turns)
    sign = 1.0 - 4.0 * magnitude(half - nearest(half))
    rest = turns - half
    square = rest * rest
    last = 6 if array.itemsize == 4 else 11
    cosine, sine = splat(array, _COSINE[last]), splat(array, _SINE[last])
    for k in range(last - 1, -1, -1):
        cosine = cosine * square + _COSINE[k]
        sine = sine * square + _SINE[k]
    return cosine * sign, sine * (rest * sign)


def product_table(sums: Sequence[Sequence[tuple[float, Sequence[int]]]]) -> tuple[Array, Array]:
    """Pack sums of (coefficient, rows to multiply) for `evaluate`.

    The code lists, for each sum, its number of terms and then, for each term, its number of factors and their rows.
    """
    code = [len(sums)]
    for terms in sums:
        code.append(len(terms))
        for _, factors in terms:
            code += [len(factors), *factors]
    return np.array(code, np.int64), np.array([c for terms in sums for c, _ in terms], np.float64)


@inlined
def evaluate(code: Array, coefficients: Array, source: Array, target: Array) -> None:
    """Write each sum of the table, over the rows of `source`, to its row of `target`."""
    at, term = 1, 0
    for row in range(code[0]):
        total = splat(source, 0)
        terms = code[at]
        at += 1
        for _ in range(terms):
            product = splat(source, coefficients[np.uint64(term)])
            factors = code[np.uint64(at)]
            for k in range(at + 1, at + 1 + factors):
                product *= load(source, code[np.uint64(k)])
            total += product
            at += 1 + factors
            term += 1
        store(target, row, total)


@inlined
def pull_back(code: Array, coefficients: Array, source: Array, d_target: Array, d_source: Array) -> None:
    """Add to `d_source` the gradient that `d_target` sends back through `evaluate`."""
    at, term = 1, 0
    for row in range(code[0]):
        terms = code[at]
        at += 1
        for _ in range(terms):
            first, stop = at + 1, at + 1 + code[at]
            for k in range(first, stop):
                product = coefficients[term] * load(d_target, row)
                for other in range(first, stop):
                    if other != k:
                        product *= load(source, code[other])
                store(d_source, code[k], load(d_source, code[k]) + product)
            at = stop
            term += 1


@inlined
def clear(array: Array, start: int, stop: int) -> None:
    for row in range(start, stop):
        store(array, row, 0)
