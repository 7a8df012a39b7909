"""Cache blocking: the order in which the state-vector kernel works through a large state.

The state is cut into *chunks* of consecutive entries. An operation of a `Program`, a step or a readout term, mixes each
chunk with one other at most: the one whose number differs by the high bits of `flip`. So the flips of a few operations
split the chunks into *groups* that exchange nothing, the cosets of their span. A *sweep* runs all those operations on
one group, which stays in cache, before it reads the next.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from quanvex.engines.kernels.arithmetic import Array
from quanvex.engines.ordering import Masks, blockers, set_bits
from quanvex.engines.program import Program

_LEAST_CHUNK_ROWS = 128  # shorter loops would not repay the cost of starting them
_MOST_CHUNKS = 512  # in larger states the chunks grow, and the table of visits does not
_MOST_GROUP_CHUNKS = 16  # 256 kB in float32, so that a group and its adjoint fit the second-level cache


def plan_visits(program: Program, lane_bits: int) -> Array:
    """Return the argument `visits` of `kernels.rotations.run`."""
    rows = 1 << (program.bits - lane_bits)
    schedule, masks = np.array(program.schedule), program.masks
    chunk_rows = max(min(rows, _LEAST_CHUNK_ROWS), rows // _MOST_CHUNKS)
    rows_in_use = max(1, 1 << program.loaded_bits >> lane_bits)  # the rest of the state is still zero
    tables = [np.empty((0, 3), np.int64)]
    for sweep, span in _sweeps([masks[operation] for operation in schedule], chunk_rows << lane_bits):
        first_rows = _groups(span, rows // chunk_rows) * chunk_rows
        operations = schedule[sweep]
        flips = np.array([masks[operation][0] >> lane_bits for operation in operations])
        in_use = np.maximum.accumulate([max(rows_in_use, 1 << int(flip).bit_length()) for flip in flips])
        rows_in_use = in_use[-1]
        pairs = np.minimum(chunk_rows, in_use)
        pairs[(flips > 0) & (flips < chunk_rows)] //= 2  # these find both rows of a pair in one chunk

        # The axes are (group, operation, chunk). One visit to the lower of two partner chunks serves both.
        first_rows = first_rows[:, None, :]
        is_needed = (first_rows < in_use[:, None]) & (first_rows <= first_rows ^ flips[:, None])
        visits = np.stack(np.broadcast_arrays(operations[:, None], first_rows, pairs[:, None]), -1)
        tables.append(visits[is_needed])
    return np.concatenate(tables)


def _sweeps(masks: Sequence[Masks], chunk_entries: int) -> Iterator[tuple[list[int], set[int]]]:
    """Yield each sweep as its positions in `masks`, and the span of their flips of the chunk's number.

    An operation joins if the groups stay small enough, and if it commutes with all the waiting ones that it overtakes.
    """
    blocked_by = blockers(masks)
    waiting = (1 << len(masks)) - 1
    while waiting:
        sweep, span = [], {0}
        for position in set_bits(waiting):
            chunk_flip = masks[position][0] // chunk_entries
            if not blocked_by[position] & waiting and (chunk_flip in span or len(span) < _MOST_GROUP_CHUNKS):
                sweep.append(position)
                waiting ^= 1 << position
                span |= {chunk ^ chunk_flip for chunk in span}
        yield sweep, span


def _groups(span: set[int], n_chunks: int) -> Array:
    """Return the numbers of the chunks as (groups, chunks in a group), where a group is a coset of `span`."""
    cosets = np.arange(n_chunks)[:, None] ^ np.array(sorted(span))
    return cosets[cosets[:, 0] == cosets.min(1)]
