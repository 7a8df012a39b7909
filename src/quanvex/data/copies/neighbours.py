"""Pairs of images that are the same at a glance, in a data set where few others look like them.

Neighbouring slices differ in their fine detail, so the index may miss them. Photographs through one aperture are also
the same at a glance, but then so are many at once.
"""

import numpy as np
from scipy.fft import dctn

from quanvex.data.cache import shards
from quanvex.data.thumbnails import SIDE

_FREQUENCIES = 16  # each way, of the cosine transform that stands for an image
_ALIKE, _SAME = 0.97, 0.98  # correlations
_CROWD = 8  # An image that so many others are like tells nothing by being like one.
_TILE = 2048


def lone_pairs(thumbnails: np.ndarray, rows: np.ndarray, *, asking: np.ndarray) -> np.ndarray:
    """Return (pairs, 2) of `rows`, each with the lower row first. One of each pair is a row where `asking` is true."""
    vectors = np.concatenate([_low_frequencies(thumbnails["pixels"][rows[part]]) for part in shards(len(rows))])
    looked_for, most = np.flatnonzero(asking), np.clip(len(rows) // 10, 2, _CROWD)
    crowds, pairs = np.zeros(len(rows), int), [np.empty((0, 2), int)]
    for top in range(0, len(looked_for), _TILE):
        queries = looked_for[top : top + _TILE]
        for left in range(0, len(rows), _TILE):
            correlations = vectors[queries] @ vectors[left : left + _TILE].T
            query, other = np.divmod(np.flatnonzero(correlations >= _ALIKE), correlations.shape[1])
            crowds[queries] += np.bincount(query, minlength=len(queries))
            same = (correlations[query, other] >= _SAME) & (crowds[queries[query]] <= most)
            pairs.append(np.column_stack([queries[query[same]], left + other[same]]))
            queries = queries[crowds[queries] <= most]
    found = np.concatenate(pairs)
    lone = (found[:, 0] != found[:, 1]) & (crowds[found] <= most).all(1)
    return rows[np.unique(np.sort(found[lone], axis=1), axis=0)]


def _low_frequencies(pixels: np.ndarray) -> np.ndarray:
    """Return unit vectors whose dot products are the correlations of the blurred thumbnails."""
    halved = sum(pixels[:, down::2, across::2].astype(np.float32) for down in (0, 1) for across in (0, 1))
    spectra = dctn(np.reshape(halved, (-1, SIDE // 2, SIDE // 2)), axes=(1, 2), norm="ortho")
    vectors = spectra[:, :_FREQUENCIES, :_FREQUENCIES].reshape(len(pixels), -1)[:, 1:]
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)
