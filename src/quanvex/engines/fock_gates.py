"""Exact gate matrices on the photon numbers below a cutoff, for many angles at once and without a matrix exponential.

Both formulas are sums of bounded terms, so they stay accurate at high cutoffs and have finite gradients at zero.
"""

import functools
import math

import numpy as np
import torch
from torch import Tensor


def affine_matrices(shift: Tensor, log_stretch: Tensor, cutoff: int) -> Tensor:
    """(..., cutoff, cutoff) matrices of psi(x) -> sqrt(s) psi(s (x - sqrt(2) shift)), with s = exp(log_stretch).

    That is a real displacement, or a real squeezing. An element is the overlap of two Hermite functions: a polynomial
    times a Gaussian, which Gauss-Hermite quadrature on `cutoff` nodes integrates exactly.
    """
    nodes, weights = (shift.new_tensor(values) for values in _hermite_rule(cutoff))
    stretch, offset = log_stretch.exp()[..., None], math.sqrt(2) * shift[..., None]
    share = torch.sigmoid(-2 * log_stretch)[..., None]  # 1 / (1 + s^2)
    width = (2 * share).sqrt()
    before = width * nodes - share * offset
    points = torch.stack([before + offset, stretch * before])
    functions = [torch.exp(-0.5 * points * points)]
    functions.append(math.sqrt(2) * points * functions[0])
    for n in range(2, cutoff):
        functions.append(
            torch.addcmul(-math.sqrt(1 - 1 / n) * functions[-2], points, functions[-1], value=math.sqrt(2 / n))
        )
    after, earlier = torch.stack(functions[:cutoff], -2)
    return (after * (width * stretch.sqrt() * weights)[..., None, :]) @ earlier.transpose(-1, -2)


@functools.cache
def _hermite_rule(cutoff: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.hermite.hermgauss(cutoff)
    return nodes, weights * np.exp(nodes**2) / math.sqrt(math.pi)


def splitter_blocks(theta: Tensor, cutoff: int) -> Tensor:
    """(..., cutoff, cutoff, cutoff) blocks of a real beam splitter.

    It keeps the total photon number. Block s acts on the pairs (i, (s - i) mod cutoff), by i, which holds the totals
    s and s + cutoff side by side.
    """
    frequencies, vectors = _splitter_modes(cutoff)
    complex_vectors = torch.from_numpy(vectors).to(theta.device, theta.dtype.to_complex())
    phases = torch.exp(-1j * (theta[..., None, None, None] * theta.new_tensor(frequencies)))
    return ((complex_vectors * phases) @ complex_vectors.mH).real


@functools.lru_cache(maxsize=16)
def _splitter_modes(cutoff: int) -> tuple[np.ndarray, np.ndarray]:
    """The spectrum of the generator on every total photon number, whole, with its vectors then cut to the cutoff."""
    frequencies = np.zeros((cutoff, 1, 3 * cutoff))
    vectors = np.zeros((cutoff, cutoff, 3 * cutoff), np.complex128)
    for total in range(2 * cutoff - 1):
        first = np.arange(1, total + 1)
        lowering = np.diag(np.sqrt(first * (total - first + 1.0)), 1)  # a1 a2', on states by the first mode's number
        values, own = np.linalg.eigh(1j * (lowering - lowering.T))
        kept = np.arange(max(0, total - cutoff + 1), min(total, cutoff - 1) + 1)
        columns = slice(start := cutoff * (total >= cutoff), start + total + 1)
        frequencies[total % cutoff, 0, columns], vectors[total % cutoff, kept, columns] = values.round(), own[kept]
    return frequencies, vectors


@functools.cache
def block_order(cutoff: int) -> tuple[list[int], list[int]]:
    """The flat index of each pair of photon numbers in the order of `splitter_blocks`, and the way back."""
    order = [i * cutoff + (block - i) % cutoff for block in range(cutoff) for i in range(cutoff)]
    return order, np.argsort(order).tolist()
