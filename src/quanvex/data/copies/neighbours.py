"""Pairs of images that are the same at a glance, in a data set where few others look like them.

Neighbouring slices differ in their fine detail, so the index may miss them. Photographs through one aperture are also
the same at a glance, but then so are many at once.
"""

import numpy as np
from scipy.fft import dctn

from quanvex.data.cache import shards
from quanvex.data.copies.cells import Cells
from quanvex.data.thumbnails import halved

_FREQUENCIES = 16  # each way, of the cosine transform that stands for an image
_ALIKE, _SAME = 0.97, 0.98  # correlations
_CROWD = 8  # An image that so many others are like tells nothing by being like one.
_COMPARED = 4096  # images; those this alike lie in the nearest few cells


def lone_pairs(thumbnails: np.ndarray, rows: np.ndarray, *, asking: np.ndarray) -> np.ndarray:
    """Return (pairs, 2) of `rows`, each with the lower row first. One of each pair is a row where `asking` is true."""
    vectors = np.concatenate([_low_frequencies(thumbnails[rows[part]]) for part in shards(len(rows))])
    crowd, everyone = int(np.clip(len(rows) // 10, 2, _CROWD)), np.arange(len(rows))
    nearest, correlations = Cells(vectors, compared=_COMPARED, depth=_CROWD).nearest(everyone, everyone, crowd)
    lone = correlations[:, -1] < _ALIKE
    first, rank = np.nonzero((correlations >= _SAME) & (lone & asking)[:, None] & lone[nearest])
    return rows[np.unique(np.sort(np.column_stack([first, nearest[first, rank]]), axis=1), axis=0)]


def _low_frequencies(thumbnails: np.ndarray) -> np.ndarray:
    """Return unit vectors whose dot products are the correlations of the blurred thumbnails."""
    spectra = dctn(halved(thumbnails), axes=(1, 2), norm="ortho")
    vectors = spectra[:, :_FREQUENCIES, :_FREQUENCIES].reshape(len(thumbnails), -1)[:, 1:]
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)
