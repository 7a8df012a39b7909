"""Short hashes that recognise a copy of an image, for when the image itself may not be kept.

A hash is the side of 256 fixed random planes on which a thumbnail's fine detail lies. Copies agree on nearly all, and
unrelated images on about half. They find flips and quarter turns, and not what registration finds.
"""

import functools

import numpy as np
from scipy.fft import dctn

from quanvex.data.cache import shards
from quanvex.data.thumbnails import halved, is_blank

# For whoever has to go by hashes.
MISSED = "which miss copies that were cropped, shifted or turned by other than a right angle"

_SIDE = 32
_BITS = 256
BYTES = _BITS // 8
_MOST_DIFFERENT = 28  # bits: a correlation of about 0.94 in the detail
_ALWAYS_ALLOWED = 2  # bits, which rounding may flip
_LEAST_CROWD = 7


@functools.cache
def _planes() -> np.ndarray:
    frequency = np.hypot(*np.indices((_SIDE, _SIDE))).reshape(-1, 1)
    # RandomState's numbers never change between releases, and stored hashes depend on them.
    return (np.random.RandomState(0).normal(size=(_SIDE**2, _BITS)) * frequency).astype(np.float32)


def _sides(planes: np.ndarray) -> np.ndarray:
    return dctn(planes, axes=(1, 2), norm="ortho").reshape(-1, _SIDE**2) @ _planes() > 0


def signatures(thumbnails: np.ndarray) -> np.ndarray:
    """(images, 32) bytes, sorted so that their order says nothing. Blank images get none."""
    marked = np.flatnonzero(~is_blank(thumbnails))
    hashes = [np.packbits(_sides(halved(thumbnails[marked[rows]])), axis=1) for rows in shards(len(marked))]
    return np.unique(np.concatenate([np.empty((0, BYTES), np.uint8), *hashes]), axis=0)


def recognised(thumbnails: np.ndarray, known: np.ndarray, *, mind_crowds: bool = True) -> np.ndarray:
    """For each thumbnail, whether it or one of its flips and turns has a hash among `known`.

    A common outline brings all hashes close. With `mind_crowds`, a copy's must therefore also be three times as close
    as a twentieth of the others are.
    """
    stored = np.unpackbits(known, axis=1).astype(np.float32) * 2 - 1
    crowd = max(len(known) // 20, _LEAST_CROWD)
    found = np.zeros(len(thumbnails), bool)
    if not len(known):
        return found
    for rows in shards(len(thumbnails)):
        planes = halved(thumbnails[rows])
        views = (np.rot90(view, turns, (1, 2)) for view in (planes, planes.mT) for turns in range(4))
        agreements = functools.reduce(np.maximum, ((_sides(view) * np.float32(2) - 1) @ stored.T for view in views))
        differences = (_BITS - agreements) / 2
        allowed = np.full(len(planes), _MOST_DIFFERENT)
        if mind_crowds and len(known) > crowd:
            allowed = np.clip(np.partition(differences, crowd)[:, crowd] / 3, _ALWAYS_ALLOWED, allowed)
        found[rows] = differences.min(1) <= allowed
    return found & ~is_blank(thumbnails)
