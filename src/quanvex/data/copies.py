"""Find copies and near-identical slices: thumbnails that correlate, at the best of the eight flips and turns.

Thumbnails are compared by their cosine transforms. A flip only changes the signs of odd frequencies, and a quarter-turn
also transposes, so all eight correlations come from two dot products. Magnitudes, sorted across the diagonal, are the
same for all eight and bound the correlation from above. Reduced to the data's main axes, they rule out nearly every
pair in one small matrix product, and no pair above the threshold is missed.
"""

import numba
import numpy as np
from scipy.fft import dctn

CORRELATION = 0.98
# Two patients can look alike at a glance, most of all when registered to a template. Only a true copy also shares the
# fine detail, so that is asked of images known to come from different patients.
DETAIL_CORRELATION = 0.985

_AXES = 127  # of the bound
_TILE = 2048
_NORMAL, _SPARSE, _BLANK = range(3)


def find_copies(thumbnails: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """For each (32, 32) thumbnail, the lowest index among those that it is joined to by a chain of copies.

    `patients` holds a number for each patient, and -1 where unknown.
    """
    count, size = len(thumbnails), thumbnails.shape[1]
    spectra = np.empty((count, 2, 2, size // 2, size // 2), np.float32)
    bounds = np.empty((count, _AXES + 1), np.float32)
    axes = _main_axes(_magnitudes(_spectra(thumbnails[:: 1 + count // _TILE])))
    kinds = np.empty(count, np.int64)
    for start in range(0, count, _TILE):
        part = slice(start, start + _TILE)
        kinds[part], spectrum = _kinds(thumbnails[part].astype(np.float32)), _spectra(thumbnails[part])
        spectra[part], main = _by_parity(spectrum), _magnitudes(spectrum) @ axes
        # Whatever lies outside the main axes is taken to agree fully, so the product remains an upper bound.
        bounds[part] = np.column_stack([main, np.sqrt(np.maximum(1 - np.square(main).sum(1), 0))])
    # A nearly empty slice says nothing about whose it is: it may join other images, but never two patients.
    bounds[(kinds == _BLANK) | ((kinds == _SPARSE) & (patients >= 0))] = 0

    emphasis = _by_parity(np.add.outer(*[np.arange(size, dtype=np.float32) ** 2] * 2)[None])[0]
    parents = np.arange(count)
    for top in range(0, count, _TILE):
        for left in range(top, count, _TILE):
            ceilings = bounds[top : top + _TILE] @ bounds[left : left + _TILE].T
            _join_tile(ceilings, top, left, spectra, emphasis, patients, kinds, parents)
    while (parents != parents[parents]).any():
        parents = parents[parents]
    return parents


def is_blank(thumbnails: np.ndarray) -> np.ndarray:
    return np.ptp(thumbnails, axis=(1, 2)) < 2e-3


def _kinds(pixels: np.ndarray) -> np.ndarray:
    flat = pixels.reshape(len(pixels), -1)
    marked = np.abs(flat - np.median(flat, axis=1, keepdims=True)) > 0.05 * np.ptp(flat, axis=1, keepdims=True)
    return np.where(is_blank(pixels), _BLANK, np.where(marked.mean(1) < 0.08, _SPARSE, _NORMAL))


def _by_parity(spectrum: np.ndarray) -> np.ndarray:
    """(n, u, v) to (n, u % 2, v % 2, u // 2, v // 2)."""
    half = spectrum.shape[1] // 2
    return np.ascontiguousarray(spectrum.reshape(-1, half, 2, half, 2).transpose(0, 2, 4, 1, 3))


def _spectra(thumbnails: np.ndarray) -> np.ndarray:
    """Without the mean and of length 1, so that a dot product is a correlation."""
    spectrum = dctn(thumbnails.astype(np.float32), axes=(1, 2), norm="ortho")
    spectrum[:, 0, 0] = 0
    return spectrum / np.maximum(np.linalg.norm(spectrum, axis=(1, 2), keepdims=True), 1e-12)


def _magnitudes(spectrum: np.ndarray) -> np.ndarray:
    sizes = np.abs(spectrum)
    upper = np.triu(np.ones(sizes.shape[1:], bool))
    return np.where(upper, np.maximum(sizes, sizes.mT), np.minimum(sizes, sizes.mT)).reshape(len(sizes), upper.size)


def _main_axes(sample: np.ndarray) -> np.ndarray:
    """Orthonormal directions that hold most of the sample. Any would be right; good ones make the bound tight."""
    axes = np.random.default_rng(0).normal(size=(sample.shape[1], _AXES))
    for _ in range(2):
        axes = np.linalg.qr(sample.T @ (sample @ axes))[0]
    return axes.astype(np.float32)


@numba.njit(cache=True, fastmath=True)
def _best_flip(a: np.ndarray, b: np.ndarray) -> float:
    """The largest dot product of two (4, n) spectra over the four ways to flip one."""
    even = across = down = both = np.float32(0)
    for k in range(a.shape[1]):
        even += a[0, k] * b[0, k]
        across += a[1, k] * b[1, k]
        down += a[2, k] * b[2, k]
        both += a[3, k] * b[3, k]
    return float(even + max(both + abs(across + down), -both + abs(across - down)))


@numba.njit(cache=True, fastmath=True)
def _energy(spectrum: np.ndarray, emphasis: np.ndarray) -> float:
    total = np.float32(0)
    for part in range(4):
        for k in range(spectrum.shape[1]):
            total += spectrum[part, k] ** 2 * emphasis[part, k]
    return float(total)


@numba.njit(cache=True)
def _root(parents: np.ndarray, index: int) -> int:
    while parents[index] != index:
        parents[index] = parents[parents[index]]
        index = parents[index]
    return index


@numba.njit(cache=True)
def _join_tile(
    ceilings: np.ndarray,
    top: int,
    left: int,
    spectra: np.ndarray,
    emphasis: np.ndarray,
    patients: np.ndarray,
    kinds: np.ndarray,
    parents: np.ndarray,
) -> None:
    flat, weights = spectra.reshape(len(spectra), 4, -1), emphasis.reshape(4, -1)
    views = np.empty((4, *flat.shape[1:]), np.float32)  # as it is and transposed, then both with detail emphasised
    for row in range(len(ceilings)):
        i, prepared = top + row, False
        for column in range(max(i + 1 - left, 0), ceilings.shape[1]):
            if ceilings[row, column] < CORRELATION - 1e-4:
                continue
            j = left + column
            first, second = _root(parents, i), _root(parents, j)
            if first == second:
                continue
            if not prepared:
                _prepare(spectra[i], emphasis, views.reshape(4, *spectra.shape[1:]))
                prepared = True
            if max(_best_flip(views[0], flat[j]), _best_flip(views[1], flat[j])) < CORRELATION:
                continue
            strangers = patients[i] != patients[j] and min(patients[i], patients[j]) >= 0
            if strangers or kinds[i] == _SPARSE or kinds[j] == _SPARSE:
                detail = max(_best_flip(views[2], flat[j]), _best_flip(views[3], flat[j]))
                if detail < DETAIL_CORRELATION * np.sqrt(_energy(flat[i], weights) * _energy(flat[j], weights)):
                    continue
            parents[max(first, second)] = min(first, second)


@numba.njit(cache=True)
def _prepare(spectrum: np.ndarray, emphasis: np.ndarray, views: np.ndarray) -> None:
    for p, q, u, v in np.ndindex(spectrum.shape):
        views[0, p, q, u, v], views[1, p, q, u, v] = spectrum[p, q, u, v], spectrum[q, p, v, u]
        views[2, p, q, u, v] = spectrum[p, q, u, v] * emphasis[p, q, u, v]
        views[3, p, q, u, v] = spectrum[q, p, v, u] * emphasis[p, q, u, v]
