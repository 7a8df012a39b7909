"""The fused state-vector kernel: a `Program` forwards, and its adjoint backwards.

A state is a (rows, LANES) array. With `inner` = 0, each lane is one sample and the row is the index of the entry. With
`inner` = LANE_BITS, the lanes are the low bits of that index and the array holds one sample, which keeps a large state
in cache. Steps and terms are rows of (flip, sign, bits or output).
"""

import math
from typing import Any

import numba
import numpy as np

from quanvex.engines.kernels.arithmetic import Array, clear, cos_sin, evaluate, pull_back, scratch
from quanvex.engines.kernels.simd import LANES, exchange, inlined, kernel, load, parity, splat, store
from quanvex.engines.kernels.threads import threaded

# Row m holds (-1)^popcount(m & lane), and row LANES + m its negative.
SIGNS = np.array([[s * (-1) ** (m & lane).bit_count() for lane in range(LANES)] for s in (1, -1) for m in range(LANES)])


@inlined
def _split(mask: int, inner: int) -> tuple[int, int]:
    """A mask's part among the rows and its part among the lanes."""
    return mask >> inner, mask & ((1 << inner) - 1)


@inlined
def _pair(count: int, flip: int) -> int:
    """The first row of the count-th pair of rows that differ by `flip`."""
    return count + (count & -(flip & -flip))


@inlined
def _rotate(state: Array, steps: Array, step: int, inner: int, signs: Array, angles: Array) -> None:
    flip, lane_flip = _split(steps[step, 0], inner)
    sign, lane_sign = _split(steps[step, 1], inner)
    rows = 1 << max(steps[step, 2] - inner, 0)
    cosine, sine = cos_sin(angles, step)
    if flip == 0:
        for row in range(rows):
            a = load(state, row)
            moved, _ = exchange(a, a, lane_flip)
            store(state, row, cosine * a + sine * load(signs, lane_sign + LANES * parity(row & sign)) * moved)
        return
    for count in range(rows >> 1):
        row = _pair(count, flip)
        a, b = load(state, row), load(state, row ^ flip)
        moved_a, moved_b = exchange(a, b, lane_flip)
        store(state, row, cosine * a + sine * load(signs, lane_sign + LANES * parity(row & sign)) * moved_b)
        other = load(signs, lane_sign + LANES * parity((row ^ flip) & sign))
        store(state, row ^ flip, cosine * b + sine * other * moved_a)


@inlined
def _undo(
    state: Array, adjoint: Array, steps: Array, step: int, inner: int, signs: Array, angles: Array, d_angles: Array
) -> None:
    """Take the step's gradient, adjoint . M state, and rotate both vectors back to before it."""
    flip, lane_flip = _split(steps[step, 0], inner)
    sign, lane_sign = _split(steps[step, 1], inner)
    rows = 1 << max(steps[step, 2] - inner, 0)
    cosine, sine = cos_sin(angles, step)
    total = splat(state, 0)
    for count in range(rows >> 1 if flip else rows):
        row = _pair(count, flip)
        here = load(signs, lane_sign + LANES * parity(row & sign))
        there = load(signs, lane_sign + LANES * parity((row ^ flip) & sign))
        a, b = load(state, row), load(state, row ^ flip)
        moved_a, moved_b = exchange(a, b, lane_flip)
        to_a, to_b = here * moved_b, there * moved_a
        store(state, row, cosine * a - sine * to_a)
        store(state, row ^ flip, cosine * b - sine * to_b)
        a, b = load(adjoint, row), load(adjoint, row ^ flip)
        total += a * to_a + b * to_b
        moved_a, moved_b = exchange(a, b, lane_flip)
        store(adjoint, row, cosine * a - sine * here * moved_b)
        store(adjoint, row ^ flip, cosine * b - sine * there * moved_a)
    # Without a partner row, each row was paired with itself and counted twice. The half-angle is in turns.
    store(d_angles, step, total * (math.tau if flip else math.pi))


@inlined
def _moved(state: Array, terms: Array, term: int, inner: int, signs: Array, row: int) -> Any:
    """One row of M state."""
    flip, lane_flip = _split(terms[term, 0], inner)
    sign, lane_sign = _split(terms[term, 1], inner)
    partner = load(state, row ^ flip)
    moved, _ = exchange(partner, partner, lane_flip)
    return moved * load(signs, lane_sign + LANES * parity(row & sign))


@inlined
def _read(state: Array, terms: Array, scales: Array, inner: int, signs: Array, outputs: Array) -> None:
    clear(outputs, 0, len(outputs))
    for term in range(len(terms)):
        for start in range(0, len(state), 256):  # summed in two levels, or float32 would lose digits on large states
            total = splat(state, 0)
            for row in range(start, min(start + 256, len(state))):
                total += load(state, row) * _moved(state, terms, term, inner, signs, row)
            store(outputs, terms[term, 2], load(outputs, terms[term, 2]) + scales[term] * total)


@inlined
def _start_adjoint(
    state: Array, terms: Array, scales: Array, inner: int, signs: Array, d_outputs: Array, adjoint: Array
) -> None:
    clear(adjoint, 0, len(adjoint))
    for term in range(len(terms)):
        weight = 2 * scales[term] * load(d_outputs, terms[term, 2])
        for row in range(len(state)):
            store(adjoint, row, load(adjoint, row) + weight * _moved(state, terms, term, inner, signs, row))


@inlined
def _spread(samples: Array, first: int, inner: int, lanes: Array) -> None:
    """Copy the samples from `first` on into their lanes. Lanes past the last sample get zeros."""
    for lane in range(LANES):
        sample = first + (lane >> inner)
        for column in range(samples.shape[1]):
            lanes[column, lane] = samples[sample, column] if sample < len(samples) else 0


@inlined
def _collect(lanes: Array, first: int, inner: int, samples: Array) -> None:
    for lane in range(min(LANES, (len(samples) - first) << inner)):
        for column in range(samples.shape[1]):
            samples[first + (lane >> inner), column] += lanes[column, lane]


@kernel
def run(
    task: int,
    tasks: int,
    backward: bool,
    bits: int,
    inner: int,
    steps: Array,
    terms: Array,
    scales: Array,
    code: Array,
    coefficients: Array,
    signs: Array,
    x: Array,
    w: Array,
    y: Array,
    d_x: Array,
    d_w: Array,
) -> None:
    """Add this task's share of the outputs to `y`; or, if `backward`, read their gradient from `y` and add to `d_x`
    (samples, inputs) and `d_w` (tasks, weights). The state is run again for that, so nothing is kept per gate.
    """
    n_inputs, rows, per_block = x.shape[1], 1 << max(bits - inner, 0), LANES >> inner
    symbols, d_symbols = scratch(x, n_inputs + len(w)), scratch(x, n_inputs + len(w))
    angles, d_angles = scratch(x, len(steps)), scratch(x, len(steps))
    state, adjoint = scratch(x, rows), scratch(x, rows if backward else 0)
    outputs = scratch(x, y.shape[1])
    for k in range(len(w)):
        store(symbols, n_inputs + k, w[k])
    blocks = (len(x) + per_block - 1) // per_block
    for block in range(blocks * task // tasks, blocks * (task + 1) // tasks):
        first = block * per_block
        _spread(x, first, inner, symbols)
        evaluate(code, coefficients, symbols, angles)
        clear(state, 0, rows)
        for sample in range(per_block):
            state[0, sample << inner] = 1
        for step in range(len(steps)):
            _rotate(state, steps, step, inner, signs, angles)
        if not backward:
            _read(state, terms, scales, inner, signs, outputs)
            _collect(outputs, first, inner, y)
            continue
        _spread(y, first, inner, outputs)
        _start_adjoint(state, terms, scales, inner, signs, outputs, adjoint)
        for step in range(len(steps) - 1, -1, -1):
            _undo(state, adjoint, steps, step, inner, signs, angles, d_angles)
        clear(d_symbols, 0, n_inputs)
        pull_back(code, coefficients, symbols, d_angles, d_symbols)
        _collect(d_symbols, first, inner, d_x)
    if backward:
        for k in range(len(w)):
            for lane in range(LANES):
                d_w[task, k] += d_symbols[n_inputs + k, lane]


@threaded
def run_threaded(tasks: int, arguments: tuple[Any, ...]) -> None:
    for task in numba.prange(tasks):
        run(np.int64(task), tasks, *arguments)
