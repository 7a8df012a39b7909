"""The fused quanvolution kernel: a trigonometric polynomial applied to every patch in one pass, forwards or backwards.

A block is LANES patches. Its pixels give angles, those give the waves (cosines and sines of their multiples), products
of waves give monomials, and each output is a sum over groups of  left monomial * sum(coefficient * right monomial).
A row of `groups` is (output, left monomial, end of its terms). Nothing of a block leaves the first-level cache.
"""

import math
from typing import Any

import numba
import numpy as np

from quanvex.engines.kernels.arithmetic import Array, clear, cos_sin, evaluate, pull_back, scratch
from quanvex.engines.kernels.simd import LANES, inlined, interleaved, kernel, load, splat, store
from quanvex.engines.kernels.threads import threaded

_U = np.uint64  # an unsigned index needs no check for wrapping around, which would stop vectorisation


@inlined
def _waves(angles: Array, degrees: Array, waves: Array) -> None:
    at = 0
    for variable in range(len(degrees)):
        first_cosine, first_sine = cos_sin(angles, variable)
        cosine, sine = first_cosine, first_sine
        for _ in range(degrees[variable]):
            store(waves, at, cosine)
            store(waves, at + 1, sine)
            cosine, sine = cosine * first_cosine - sine * first_sine, sine * first_cosine + cosine * first_sine
            at += 2


@inlined
def _pull_back_waves(waves: Array, d_waves: Array, degrees: Array, d_angles: Array) -> None:
    at = 0
    for variable in range(len(degrees)):
        total = splat(waves, 0)
        for multiple in range(1, degrees[variable] + 1):
            total += multiple * (load(d_waves, at + 1) * load(waves, at) - load(d_waves, at) * load(waves, at + 1))
            at += 2
        store(d_angles, variable, math.tau * total)


@inlined
def _inner_sum(monomials: Array, rights: Array, coefficients: Array, start: int, stop: int) -> Any:
    total = splat(monomials, 0)
    for term in range(start, stop):
        total += coefficients[_U(term)] * load(monomials, rights[_U(term)])
    return total


@inlined
def _sum(monomials: Array, groups: Array, rights: Array, coefficients: Array, outputs: Array) -> None:
    clear(outputs, 0, len(outputs))
    start = 0
    for group in range(len(groups)):
        output, left, stop = groups[group, 0], groups[group, 1], groups[group, 2]
        inner = _inner_sum(monomials, rights, coefficients, start, stop)
        store(outputs, output, load(outputs, output) + load(monomials, left) * inner)
        start = stop


@inlined
def _pull_back_coefficients(monomials: Array, groups: Array, rights: Array, d_outputs: Array, d_terms: Array) -> None:
    start = 0
    for group in range(len(groups)):
        weight = load(d_outputs, groups[group, 0]) * load(monomials, groups[group, 1])
        for term in range(start, groups[group, 2]):
            store(d_terms, term, load(d_terms, term) + weight * load(monomials, rights[_U(term)]))
        start = groups[group, 2]


@inlined
def _pull_back_monomials(
    monomials: Array, groups: Array, rights: Array, coefficients: Array, d_outputs: Array, d_monomials: Array
) -> None:
    clear(d_monomials, 0, len(d_monomials))
    start = 0
    for group in range(len(groups)):
        d_output, left, stop = load(d_outputs, groups[group, 0]), groups[group, 1], groups[group, 2]
        inner = _inner_sum(monomials, rights, coefficients, start, stop)
        store(d_monomials, left, load(d_monomials, left) + d_output * inner)
        weight = d_output * load(monomials, left)
        for term in range(start, stop):
            right = rights[_U(term)]
            store(d_monomials, right, load(d_monomials, right) + coefficients[_U(term)] * weight)
        start = stop


@inlined
def _gather(flat: Array, runs: Array, count: int, side: int, offsets: Array, stride: int, lanes: Array) -> None:
    """Fill each row of `lanes` from `flat`, at that row's offset from where the runs start in column `side`."""
    for run in range(count):
        lane, length, start = runs[run, 0], runs[run, 1], runs[run, side]
        for row in range(len(offsets)):
            at = start + offsets[row]
            if length == LANES and stride == 1:
                store(lanes, row, load(flat, at))
            elif length == LANES and stride == 2:
                store(lanes, row, interleaved(load(flat, at), load(flat, at + LANES - 1)))
            else:
                for i in range(length):
                    lanes[row, _U(lane + i)] = flat[_U(at + stride * i)]


@inlined
def _put(lanes: Array, runs: Array, count: int, offsets: Array, flat: Array) -> None:
    for run in range(count):
        lane, length, start = runs[run, 0], runs[run, 1], runs[run, 3]
        for row in range(len(offsets)):
            at = start + offsets[row]
            if length == LANES:
                store(flat, at, load(lanes, row))
            else:
                for i in range(length):
                    flat[_U(at + i)] = lanes[row, _U(lane + i)]


@inlined
def _scatter_add(lanes: Array, runs: Array, count: int, offsets: Array, stride: int, flat: Array) -> None:
    for run in range(count):
        for row in range(len(offsets)):
            at = runs[run, 2] + offsets[row]
            for i in range(runs[run, 1]):
                flat[_U(at + stride * i)] += lanes[row, _U(runs[run, 0] + i)]


@kernel
def run(
    task: int,
    tasks: int,
    backward: bool,
    geometry: Array,
    taps: Array,
    angle_code: Array,
    angle_scales: Array,
    degrees: Array,
    monomial_code: Array,
    monomial_scales: Array,
    groups: Array,
    rights: Array,
    coefficients: Array,
    x: Array,
    y: Array,
    d_x: Array,
    d_coefficients: Array,
) -> None:
    """Write this task's share of the flat output `y`; or, if `backward`, read its gradient from `y` and add to
    `d_x` (flat) and `d_coefficients` (tasks, terms), each unless it is empty.

    `geometry` is (planes, outputs, output height, output width, and the steps in `x` to the next plane, row of patches
    and patch). `taps` holds the offset in `x` of each of a patch's pixels.
    """
    planes, n_outputs, height, width = geometry[0], geometry[1], geometry[2], geometry[3]
    plane_step, row_step, stride = geometry[4], geometry[5], geometry[6]
    pixels, d_pixels = scratch(x, len(taps)), scratch(x, len(taps))
    angles, outputs = scratch(x, len(degrees)), scratch(x, n_outputs)
    n_waves = 0
    for degree in degrees:
        n_waves += 2 * degree
    waves, d_waves = scratch(x, n_waves), scratch(x, n_waves)
    monomials, d_monomials = scratch(x, monomial_code[0]), scratch(x, monomial_code[0])
    d_terms = scratch(x, d_coefficients.shape[1])
    channels = np.empty(n_outputs, np.int64)
    for output in range(n_outputs):
        channels[output] = output * height * width
    runs = np.empty((LANES, 4), np.int64)  # a block's stretches within one row: lane, length, start in x, start in y

    unit = height if len(d_x) else 1  # patches overlap, so only one task may add to a plane's gradient
    line, stop = planes * height // unit * task // tasks * unit, planes * height // unit * (task + 1) // tasks * unit
    plane, row, column = line // height, line % height, 0
    while line < stop:
        filled, count = 0, 0
        while filled < LANES and line < stop:
            length = min(LANES - filled, width - column)
            runs[count, 0], runs[count, 1] = filled, length
            runs[count, 2] = plane * plane_step + row * row_step + column * stride
            runs[count, 3] = (plane * n_outputs * height + row) * width + column
            filled, count, column = filled + length, count + 1, column + length
            if column == width:
                line, row, column = line + 1, row + 1, 0
                if row == height:
                    plane, row = plane + 1, 0
        _gather(x, runs, count, np.int64(2), taps, stride, pixels)
        evaluate(angle_code, angle_scales, pixels, angles)
        _waves(angles, degrees, waves)
        evaluate(monomial_code, monomial_scales, waves, monomials)
        if not backward:
            _sum(monomials, groups, rights, coefficients, outputs)
            _put(outputs, runs, count, channels, y)
            continue
        if filled < LANES:
            clear(outputs, 0, n_outputs)
        _gather(y, runs, count, np.int64(3), channels, np.int64(1), outputs)
        if len(d_terms):
            _pull_back_coefficients(monomials, groups, rights, outputs, d_terms)
        if len(d_x):
            _pull_back_monomials(monomials, groups, rights, coefficients, outputs, d_monomials)
            clear(d_waves, 0, n_waves)
            pull_back(monomial_code, monomial_scales, waves, d_monomials, d_waves)
            _pull_back_waves(waves, d_waves, degrees, angles)
            clear(d_pixels, 0, len(taps))
            pull_back(angle_code, angle_scales, pixels, angles, d_pixels)
            _scatter_add(d_pixels, runs, count, taps, stride, d_x)
    for term in range(len(d_terms)):
        for lane in range(LANES):
            d_coefficients[task, term] += d_terms[term, lane]


@threaded
def run_threaded(tasks: int, arguments: tuple[Any, ...]) -> None:
    for task in numba.prange(tasks):
        run(np.int64(task), tasks, *arguments)
