"""Quantum kernels between two sets of inputs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

from quanvex.circuits import BaseCircuit, Circuit
from quanvex.circuits.library import bloch_readout
from quanvex.errors import QuanvexError, size_text
from quanvex.nn.base import CircuitLayer
from quanvex.nn.dense import QuantumLayer
from quanvex.nn.machines import StateLayer, kernel_matrix, rbf, squared_overlaps

_MOST_HELD = 1 << 26  # numbers of one side's states


def kernel(circuit: Circuit, a: Any, b: Any = None, *, weights: Any = None) -> Any:
    """Compute the fidelity kernel |<state(a_i)|state(b_j)>|^2 of a qubit circuit, whose observables are ignored.

    Each state is simulated once, and the matrix is made in blocks, so little memory is needed beside it.

    Args:
        circuit: The feature map.
        a: An array or a tensor of (rows, n_inputs). In float32 the result is too, and otherwise it is in float64.
        b: Another such. By default it is `a`.
        weights: The values of the circuit's weights, if it has any.

    Returns:
        The (len(a), len(b)) matrix: an array, or for a tensor a tensor, with gradients for the inputs and weights.

    Examples:
        >>> import quanvex as qx
        >>> circuit = qx.Circuit(1).ry(qx.inputs(1)[0], 0)
        >>> qx.kernel(circuit, [[0.0], [1.0]], [[0.0]]).round(4)  # cos(1 / 2)^2
        array([[1.    ],
               [0.7702]])
    """
    layer = StateLayer(circuit)
    return _matrix(layer, layer.width, squared_overlaps, a, b, weights)


def projected_kernel(circuit: Circuit, a: Any, b: Any = None, *, gamma: float = 1.0, weights: Any = None) -> Any:
    """Compute the projected kernel of Huang et al., "Power of data in quantum machine learning".

    It is exp(-gamma |r(a_i) - r(b_j)|^2), where r holds the expectation values of X, Y and Z on each qubit.

    Args:
        circuit: As for `kernel`, and so are `a`, `b` and `weights`.
        gamma: The factor on the squared distance.

    Returns:
        The (len(a), len(b)) matrix, as for `kernel`.

    Examples:
        >>> import math
        >>> import quanvex as qx
        >>> circuit = qx.Circuit(1).ry(qx.inputs(1)[0], 0)
        >>> qx.projected_kernel(circuit, [[0.0]], [[math.pi]], gamma=0.25).round(4)  # exp(-1)
        array([[0.3679]])
    """
    if not 0 < gamma < np.inf:
        raise QuanvexError(f"gamma is a finite number above 0, but got {gamma!r}.")
    layer = QuantumLayer(bloch_readout(circuit))

    def scaled_rbf(features: Tensor, others: Tensor) -> Tensor:
        return rbf(gamma**0.5 * features, gamma**0.5 * others)

    return _matrix(layer, layer.circuit.n_outputs, scaled_rbf, a, b, weights)


def _matrix(
    layer: CircuitLayer, width: int, compare: Callable[[Tensor, Tensor], Tensor], a: Any, b: Any, weights: Any
) -> Any:
    """Run the layer on both sets, a part at a time if its outputs are large, and compare every pair."""
    rows = _as_rows(a, "a", layer.circuit)
    columns = rows if b is None or b is a else _as_rows(b, "b", layer.circuit).to(rows)
    w = _as_weights(weights, layer.circuit).to(rows)
    needed = len(rows) * len(columns) * rows.element_size()
    if rows.is_cpu and needed > psutil.virtual_memory().available:
        raise QuanvexError(f"This kernel matrix takes {size_text(needed)}, which is more than the free memory.")
    matrix, part = rows.new_empty(len(rows), len(columns)), max(1, _MOST_HELD // width)
    for top in range(0, len(rows), part):
        features = layer.at_weights(rows[top : top + part], w)
        for left in range(0, len(columns), part):
            is_diagonal = columns is rows and left == top
            others = features if is_diagonal else layer.at_weights(columns[left : left + part], w)
            kernel_matrix(compare, features, others, matrix[top : top + part, left : left + part])
    return matrix if any(isinstance(given, Tensor) for given in (a, b, weights)) else matrix.numpy()


def _as_tensor(values: Any, name: str) -> Tensor:
    try:
        tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    except (TypeError, ValueError):
        raise QuanvexError(f"{name} must be an array of numbers.") from None
    if tensor.is_complex() or not tensor.isfinite().all():
        raise QuanvexError(f"{name} must hold finite, real numbers.")
    return tensor if tensor.dtype == torch.float32 else tensor.double()


def _as_rows(values: Any, name: str, circuit: BaseCircuit) -> Tensor:
    rows = _as_tensor(values, name)
    if rows.ndim != 2 or rows.shape[1] != circuit.n_inputs:
        raise QuanvexError(f"{name} must have the shape (rows, {circuit.n_inputs}), but has {tuple(rows.shape)}.")
    return rows


def _as_weights(values: Any, circuit: BaseCircuit) -> Tensor:
    weights = _as_tensor([] if values is None else values, "weights").flatten()
    if len(weights) != circuit.n_weights:
        raise QuanvexError(f"The circuit has {circuit.n_weights} weights, but `weights` gives {len(weights)} values.")
    return weights
