"""The fused Gaussian kernel. A row of `moves` is (kind, i, j, step); see `gaussian.py` for the method."""

import math

import numpy as np

from quanvex.engines.kernels.arithmetic import Array
from quanvex.engines.kernels.simd import kernel

TURN, STRETCH, SHIFT = range(3)


@kernel
def run(backward: bool, moves: Array, starts: Array, size: int, angles: Array, moments: Array, d_angles: Array) -> None:
    """Write (samples, starts, 2) `moments`: each quadrature's mean and variance. Or, if `backward`, read their gradient
    there and add to `d_angles`. Moves can be undone, so nothing is kept per gate.
    """
    row, adjoint, factors = np.empty(size), np.empty(size), np.empty((len(moves), 2))
    for sample in range(len(angles)):
        for move in range(len(moves)):
            kind, angle = moves[move, 0], np.float64(angles[sample, moves[move, 3]])
            if kind == TURN:
                factors[move, 0], factors[move, 1] = math.cos(angle), math.sin(angle)
            elif kind == STRETCH:
                factors[move, 0], factors[move, 1] = math.exp(-angle), math.exp(angle)
            else:
                factors[move, 0] = 2 * angle
        for at in range(len(starts)):
            row[:], mean = 0, 0.0
            row[starts[at]] = 1
            for move in range(len(moves)):
                kind, i, j, a, b = moves[move, 0], moves[move, 1], moves[move, 2], factors[move, 0], factors[move, 1]
                if kind == TURN:
                    row[i], row[j] = a * row[i] + b * row[j], a * row[j] - b * row[i]
                elif kind == STRETCH:
                    row[i], row[j] = a * row[i], b * row[j]
                else:
                    mean += a * row[i]
            if not backward:
                variance = 0.0
                for value in row:
                    variance += value * value
                moments[sample, at, 0], moments[sample, at, 1] = mean, variance
                continue
            d_mean = moments[sample, at, 0]
            for k in range(size):
                adjoint[k] = 2 * moments[sample, at, 1] * row[k]
            for move in range(len(moves) - 1, -1, -1):
                kind, i, j, a, b = moves[move, 0], moves[move, 1], moves[move, 2], factors[move, 0], factors[move, 1]
                if kind == TURN:
                    gradient = adjoint[i] * row[j] - adjoint[j] * row[i]
                    row[i], row[j] = a * row[i] - b * row[j], a * row[j] + b * row[i]
                    adjoint[i], adjoint[j] = a * adjoint[i] - b * adjoint[j], a * adjoint[j] + b * adjoint[i]
                elif kind == STRETCH:
                    gradient = adjoint[j] * row[j] - adjoint[i] * row[i]
                    row[i], row[j] = b * row[i], a * row[j]
                    adjoint[i], adjoint[j] = a * adjoint[i], b * adjoint[j]
                else:
                    gradient = 2 * d_mean * row[i]
                    adjoint[i] += a * d_mean
                d_angles[sample, moves[move, 3]] += gradient
