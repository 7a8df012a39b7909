"""The fused state-vector kernel: a `Program` forwards, and the adjoint method backwards.

`program.py` defines the signed permutation M by its masks `flip` and `sign`. A block's state is a (rows, LANES) array.
The lowest `lane_bits` bits of an entry's index choose its lane and the others its row, so the array holds
LANES >> lane_bits samples side by side: many small states, or one large one.

M sends row r to row r ^ flip, so rows are handled in pairs, called a and b. If it flips lanes alone, each row is paired
with itself. A step's M is antisymmetric and a readout term's is symmetric, so the signs of row a serve both rows.

An *operation* is a step or a term, and a *visit* applies one to a run of pairs. `blocking.py` puts the visits in order.
"""

import math
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from quanvex.engines.kernels.arithmetic import Array, aligned_rows, clear, cos_sin, evaluate, pull_back, scratch
from quanvex.engines.kernels.simd import LANES, exchange, inlined, kernel, load, parity, splat, store
from quanvex.engines.kernels.threads import threaded

# Entry m holds two rows: (-1)^popcount(m & lane), and its negative.
_LANE_SIGNS = np.array([[(-1) ** (mask & lane).bit_count() for lane in range(LANES)] for mask in range(LANES)])
SIGNS = np.stack([_LANE_SIGNS, -_LANE_SIGNS], 1)

# The columns of a table of operations: the parts of the masks that act on the row, the highest bit of that flip, and
# the parts that act on the lane.
_FLIP, _SIGN, _TOP_BIT, _LANE_FLIP, _LANE_SIGN = range(5)


def operation_table(masks: Sequence[tuple[int, int]], lane_bits: int) -> Array:
    """Return the argument `operations` of `run`, given the (flip, sign) of each step and then of each term."""
    table = []
    for flip, sign in masks:
        row_flip, lane_flip = divmod(flip, 1 << lane_bits)
        row_sign, lane_sign = divmod(sign, 1 << lane_bits)
        table.append((row_flip, row_sign, (1 << row_flip.bit_length()) // 2, lane_flip, lane_sign))
    return np.array(table, np.int64).reshape(-1, 5)


@inlined
def _unpack(operations: Array, visit: Array) -> tuple[tuple[int, int, int, int], int, int]:
    """Return the `walk` that `_pair` takes, the visit's number of pairs, and its flip of the lanes.

    A loop reads these once, since the compiler cannot tell that a store to the state leaves the tables alone.
    """
    masks = operations[visit[0]]
    return (visit[1], masks[_FLIP], masks[_SIGN], masks[_TOP_BIT]), visit[2], masks[_LANE_FLIP]


@inlined
def _pair(walk: tuple[int, int, int, int], pair: int) -> tuple[int, int, int]:
    """Return rows a and b of a visit's pair number `pair`, and 1 if M negates row a and otherwise 0.

    Row a counts up from the visit's first row, and leaves out the rows in which the flip's top bit is set.
    """
    first_row, flip, sign, top_bit = walk
    row = first_row + pair + (pair & -top_bit)
    return row, row ^ flip, parity(row & sign)


@inlined
def _store_signed(factor: Any, signs: Array, signed: Array) -> None:
    """Write `factor` times the two rows of `signs` to `signed`, so that a loop need only choose between them."""
    store(signed, 0, factor * load(signs, 0))
    store(signed, 1, factor * load(signs, 1))


@inlined
def _rotate(state: Array, operations: Array, visit: Array, cosine: Any, sines: Array) -> None:
    """Apply a step in place: state <- cos * state + sin * M state."""
    walk, pairs, lane_flip = _unpack(operations, visit)
    for pair in range(pairs):
        row_a, row_b, negated = _pair(walk, pair)
        a, b, sine = load(state, row_a), load(state, row_b), load(sines, negated)
        from_a, from_b = exchange(sine * a, b, lane_flip)
        store(state, row_a, cosine * a + sine * from_b)
        store(state, row_b, cosine * b - from_a)


@inlined
def _undo(
    state: Array, adjoint: Array, operations: Array, visit: Array, cosine: Any, sines: Array, signs: Array
) -> Any:
    """Rotate both vectors back to before a step, and return the gradient of its half-angle, adjoint . M state."""
    walk, pairs, lane_flip = _unpack(operations, visit)
    total = splat(state, 0)
    for pair in range(pairs):
        row_a, row_b, negated = _pair(walk, pair)
        a, b, sine = load(state, row_a), load(state, row_b), load(sines, negated)
        d_a, d_b = load(adjoint, row_a), load(adjoint, row_b)
        from_a, from_b, from_d_a, from_d_b = exchange(sine * a, b, sine * d_a, d_b, lane_flip)
        total += load(signs, negated) * (d_a * from_b - a * from_d_b)
        store(state, row_a, cosine * a - sine * from_b)
        store(state, row_b, cosine * b + from_a)
        store(adjoint, row_a, cosine * d_a - sine * from_d_b)
        store(adjoint, row_b, cosine * d_b + from_d_a)
    # A row that is paired with itself was counted twice.
    return total if operations[visit[0], _FLIP] else 0.5 * total


@inlined
def _read(state: Array, operations: Array, visit: Array, signs: Array) -> Any:
    """Return a readout term's expectation value, state . M state."""
    walk, pairs, lane_flip = _unpack(operations, visit)
    total = splat(state, 0)
    for pair in range(pairs):
        row_a, row_b, negated = _pair(walk, pair)
        (from_b,) = exchange(load(state, row_b), lane_flip)
        total += load(signs, negated) * load(state, row_a) * from_b
    # Row b adds as much as row a, unless they are one row.
    return 2.0 * total if operations[visit[0], _FLIP] else total


@inlined
def _pull_back_term(state: Array, adjoint: Array, operations: Array, visit: Array, scales: Array) -> None:
    """Add a readout term's share of the state's gradient, scale * M state, to `adjoint`."""
    walk, pairs, lane_flip = _unpack(operations, visit)
    for pair in range(pairs):
        row_a, row_b, negated = _pair(walk, pair)
        d_a, d_b, scale = load(adjoint, row_a), load(adjoint, row_b), load(scales, negated)
        from_a, from_b = exchange(scale * load(state, row_a), load(state, row_b), lane_flip)
        store(adjoint, row_a, d_a + scale * from_b)
        store(adjoint, row_b, d_b + from_a)


@inlined
def _visit_forwards(
    state: Array, operations: Array, visits: Array, signs: Array, waves: Array, signed: Array, terms: Array
) -> None:
    """Apply every step to `state`, and add each readout term's value to its row of `terms`, unless that is empty."""
    n_steps = len(waves) // 2
    for position in range(len(visits)):
        visit, operation = visits[position], visits[position, 0]
        lane_signs = signs[operations[operation, _LANE_SIGN]]
        if operation < n_steps:
            _store_signed(load(waves, 2 * operation + 1), lane_signs, signed)
            _rotate(state, operations, visit, load(waves, 2 * operation), signed)
        elif len(terms):
            term = operation - n_steps
            store(terms, term, load(terms, term) + _read(state, operations, visit, lane_signs))


@inlined
def _visit_backwards(
    state: Array,
    adjoint: Array,
    operations: Array,
    visits: Array,
    signs: Array,
    waves: Array,
    signed: Array,
    d_terms: Array,
    d_angles: Array,
) -> None:
    """Walk back from the final state, and add the gradient of each step's half-angle, in turns, to `d_angles`."""
    n_steps = len(d_angles)
    for position in range(len(visits) - 1, -1, -1):
        visit, operation = visits[position], visits[position, 0]
        lane_signs = signs[operations[operation, _LANE_SIGN]]
        if operation >= n_steps:
            _store_signed(2.0 * load(d_terms, operation - n_steps), lane_signs, signed)
            _pull_back_term(state, adjoint, operations, visit, signed)
        else:
            _store_signed(load(waves, 2 * operation + 1), lane_signs, signed)
            d_angle = _undo(state, adjoint, operations, visit, load(waves, 2 * operation), signed, lane_signs)
            store(d_angles, operation, load(d_angles, operation) + math.tau * d_angle)


@inlined
def _copy(source: Array, target: Array) -> None:
    for row in range(len(source)):
        store(target, row, load(source, row))


@inlined
def _spread(samples: Array, first: int, lane_bits: int, lanes: Array) -> None:
    """Copy the samples from `first` on into their lanes. Lanes past the last sample get zeros."""
    for lane in range(LANES):
        sample = first + (lane >> lane_bits)
        for column in range(samples.shape[1]):
            lanes[column, lane] = samples[sample, column] if sample < len(samples) else 0


@inlined
def _collect(lanes: Array, first: int, lane_bits: int, samples: Array) -> None:
    """Add each lane to its sample, from `first` on. If one sample fills the lanes, they are thus summed."""
    for lane in range(min(LANES, (len(samples) - first) << lane_bits)):
        for column in range(samples.shape[1]):
            samples[first + (lane >> lane_bits), column] += lanes[column, lane]


@inlined
def _load_amplitudes(amplitudes: Array, first: int, lane_bits: int, state: Array) -> None:
    """Write the amplitudes of the samples from `first` on into the first entries of their states."""
    for place in range(min(LANES >> lane_bits, len(amplitudes) - first)):
        for entry in range(amplitudes.shape[1]):
            lane = (place << lane_bits) + (entry & ((1 << lane_bits) - 1))
            state[entry >> lane_bits, lane] = amplitudes[first + place, entry]


@inlined
def _read_amplitudes(state: Array, first: int, lane_bits: int, amplitudes: Array) -> None:
    """Do the reverse of `_load_amplitudes`."""
    for place in range(min(LANES >> lane_bits, len(amplitudes) - first)):
        for entry in range(amplitudes.shape[1]):
            lane = (place << lane_bits) + (entry & ((1 << lane_bits) - 1))
            amplitudes[first + place, entry] = state[entry >> lane_bits, lane]


@kernel
def run(
    task: int,
    tasks: int,
    backward: bool,
    lane_bits: int,
    operations: Array,
    visits: Array,
    term_outputs: Array,
    scales: Array,
    code: Array,
    coefficients: Array,
    signs: Array,
    x: Array,
    w: Array,
    start: Array,
    room: Array,
    final_states: Array,
    y: Array,
    d_x: Array,
    d_w: Array,
    d_start: Array,
) -> None:
    """Compute share number `task` of `tasks` of the outputs or, if `backward`, of the gradients.

    The backward pass starts from the final state and undoes the steps, so nothing is kept for each gate.

    Args:
        lane_bits: From 0 to LANE_BITS, which chooses the layout of a block's state.
        operations: The `operation_table` of the steps and the readout terms.
        visits: One row (operation, first row, number of pairs) for each visit.
        term_outputs, scales: The output that each term adds to, and its coefficient.
        code, coefficients: The `product_table` from inputs and weights to each step's half-angle, in turns.
        signs: `SIGNS`, in the precision of `x`.
        x, w: The (samples, inputs) inputs and the (weights,) weights.
        start: The (samples, entries) first entries of the states. With no entry, they start from (1).
        room: Memory for each task's state and adjoint, as (tasks, 2, (rows + 1) * LANES).
        final_states: The (blocks, rows, LANES) final states, which are written; or, if `backward`, read. If the array
            is empty, the backward pass computes them again.
        y: The (samples, outputs) outputs, which are added to; or, if `backward`, their gradient, which is read.
        d_x, d_w: The (samples, inputs) and (tasks, weights) gradients, which are added to if `backward`.
        d_start: The gradient of `start`, which is written if `backward`.
    """
    n_inputs, n_steps, per_block = x.shape[1], code[0], LANES >> lane_bits
    symbols, d_symbols = scratch(x, n_inputs + len(w)), scratch(x, n_inputs + len(w))
    angles, waves = scratch(x, n_steps), scratch(x, 2 * n_steps)  # the waves are each step's cosine and sine
    state, adjoint = aligned_rows(room[task, 0]), aligned_rows(room[task, 1])
    terms, outputs = scratch(x, len(scales)), scratch(x, y.shape[1])
    signed = scratch(x, np.int64(2))  # np.int64 hides the constant from Numba, which would compile `scratch` again
    wanted_terms = terms[:0] if backward else terms
    for k in range(len(w)):
        store(symbols, n_inputs + k, w[k])
    blocks = (len(x) + per_block - 1) // per_block
    for block in range(blocks * task // tasks, blocks * (task + 1) // tasks):
        first = block * per_block
        _spread(x, first, lane_bits, symbols)
        evaluate(code, coefficients, symbols, angles)
        for step in range(n_steps):
            cosine, sine = cos_sin(angles, step)
            store(waves, 2 * step, cosine)
            store(waves, 2 * step + 1, sine)

        if backward and len(final_states):
            _copy(final_states[block], state)
        else:
            clear(state, 0, len(state))
            for sample in range(per_block):
                state[0, sample << lane_bits] = 1
            _load_amplitudes(start, first, lane_bits, state)
            clear(terms, 0, len(terms))
            _visit_forwards(state, operations, visits, signs, waves, signed, wanted_terms)
        if not backward:
            clear(outputs, 0, len(outputs))
            for term, output in enumerate(term_outputs):
                store(outputs, output, load(outputs, output) + scales[term] * load(terms, term))
            _collect(outputs, first, lane_bits, y)
            if len(final_states):
                _copy(state, final_states[block])
            continue

        # From here on, `outputs`, `terms` and `angles` hold the gradients of what they held.
        _spread(y, first, lane_bits, outputs)
        for term, output in enumerate(term_outputs):
            store(terms, term, scales[term] * load(outputs, output))
        clear(adjoint, 0, len(adjoint))
        clear(angles, 0, n_steps)
        _visit_backwards(state, adjoint, operations, visits, signs, waves, signed, terms, angles)
        _read_amplitudes(adjoint, first, lane_bits, d_start)
        clear(d_symbols, 0, n_inputs)
        pull_back(code, coefficients, symbols, angles, d_symbols)
        _collect(d_symbols, first, lane_bits, d_x)
    if backward:
        for k in range(len(w)):
            for lane in range(LANES):
                d_w[task, k] += d_symbols[n_inputs + k, lane]


@threaded
def run_threaded(tasks: int, arguments: tuple[Any, ...]) -> None:
    """Call `run` for every task in parallel."""
    for task in numba.prange(tasks):
        run(np.int64(task), tasks, *arguments)
