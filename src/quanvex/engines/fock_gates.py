"""Exact gate matrices on the photon numbers below a cutoff, for many angles at once and without a matrix exponential.

Both formulas are sums of bounded terms, so they stay accurate at high cutoffs and have finite gradients at zero.
"""

import functools
import math

import numpy as np
import torch
from torch import Tensor


def affine_matrices(shift: Tensor, log_stretch: Tensor, cutoff: int) -> Tensor:
    """Return (..., cutoff, cutoff) matrices of a real displacement by `shift`, or a real squeezing by `log_stretch`.

    On wave functions, the two are psi(x) -> sqrt(s) psi(s (x - sqrt(2) shift)), with s = exp(log_stretch). A matrix
    element is thus the overlap of two Hermite functions: a polynomial times a Gaussian, which Gauss-Hermite quadrature
    on `cutoff` nodes integrates exactly.
    """
    nodes, node_weights = (shift.new_tensor(values) for values in _hermite_rule(cutoff))
    stretch = log_stretch.exp()[..., None]
    offset = math.sqrt(2) * shift[..., None]
    # With u = x - offset, the two Gaussians multiply to one about u = -share * offset, which sets where the nodes go.
    share = torch.sigmoid(-2 * log_stretch)[..., None]  # 1 / (1 + s^2)
    width = (2 * share).sqrt()
    u = width * nodes - share * offset
    points = torch.stack([u + offset, stretch * u])
    # The Hermite functions at both sets of points: h_n = sqrt(2 / n) x h_(n-1) - sqrt(1 - 1 / n) h_(n-2).
    hermite = [torch.exp(-0.5 * points * points)]
    hermite.append(math.sqrt(2) * points * hermite[0])
    for n in range(2, cutoff):
        hermite.append(torch.addcmul(-math.sqrt(1 - 1 / n) * hermite[-2], points, hermite[-1], value=math.sqrt(2 / n)))
    bras, kets = torch.stack(hermite[:cutoff], -2).unbind()
    return (bras * (width * stretch.sqrt() * node_weights)[..., None, :]) @ kets.transpose(-1, -2)


@functools.cache
def _hermite_rule(cutoff: int) -> tuple[np.ndarray, np.ndarray]:
    """Return Gauss-Hermite nodes and their weights, for integrands that bring their own Gaussian.

    The weights also hold the 1 / sqrt(pi) that normalises a product of two Hermite functions.
    """
    nodes, node_weights = np.polynomial.hermite.hermgauss(cutoff)
    return nodes, node_weights * np.exp(nodes**2) / math.sqrt(math.pi)


def splitter_blocks(theta: Tensor, cutoff: int) -> Tensor:
    """Return the (..., cutoff, cutoff, cutoff) blocks of a real beam splitter, as V exp(-i theta f) V'.

    A beam splitter keeps the total photon number, so its matrix is block diagonal. Block s acts on the pairs of photon
    numbers (i, (s - i) mod cutoff), in the order of i. It holds the totals s and s + cutoff side by side.
    """
    frequencies, vectors = _splitter_spectrum(cutoff)
    real, imaginary = theta.new_tensor(vectors.real), theta.new_tensor(vectors.imag)
    phases = theta[..., None, None, None] * theta.new_tensor(frequencies)
    cos, sin = phases.cos(), phases.sin()
    return (real * cos + imaginary * sin) @ real.mT + (imaginary * cos - real * sin) @ imaginary.mT


@functools.lru_cache(maxsize=16)
def _splitter_spectrum(cutoff: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues f and eigenvectors V of the beam splitter's generator, by block.

    The generator is diagonalised on each total photon number without a cutoff, and only the vectors are cut, so that
    the matrix elements are exact. The shapes are (cutoff, 1, 3 cutoff) and (cutoff, cutoff, 3 cutoff).
    """
    frequencies = np.zeros((cutoff, 1, 3 * cutoff))
    vectors = np.zeros((cutoff, cutoff, 3 * cutoff), np.complex128)
    for total in range(2 * cutoff - 1):
        photons = np.arange(1, total + 1)  # in the first mode, which numbers the states of this total
        lowering = np.diag(np.sqrt(photons * (total - photons + 1.0)), 1)  # a1 a2'
        eigenvalues, eigenvectors = np.linalg.eigh(1j * (lowering - lowering.T))
        kept = np.arange(max(0, total - cutoff + 1), min(total, cutoff - 1) + 1)  # both modes are below the cutoff
        block = total % cutoff
        start = 0 if total < cutoff else cutoff  # the block's second total goes after its first
        columns = slice(start, start + total + 1)
        frequencies[block, 0, columns] = eigenvalues.round()  # they are whole numbers
        vectors[block, kept, columns] = eigenvectors[kept]
    return frequencies, vectors


@functools.cache
def block_order(cutoff: int) -> tuple[list[int], list[int]]:
    """Return the flat index of each pair of photon numbers in the order of `splitter_blocks`, and its inverse."""
    order = [i * cutoff + (block - i) % cutoff for block in range(cutoff) for i in range(cutoff)]
    return order, np.argsort(order).tolist()
