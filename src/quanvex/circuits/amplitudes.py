"""Real amplitudes as RY and CX gates, for noise, devices and OpenQASM.

PyTorch and SciPy are imported where they are used, so that building a circuit loads neither.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from quanvex.circuits.angles import Angle
from quanvex.circuits.base import Gate
from quanvex.errors import QuanvexError

if TYPE_CHECKING:
    from torch import Tensor

MAX_QUBITS_AS_GATES = 12


def require_loadable(loads: Iterable[Gate]) -> None:
    """Raise if any of these amplitude gates has too many qubits to become RY and CX gates."""
    if any(len(gate.wires) > MAX_QUBITS_AS_GATES for gate in loads):
        raise QuanvexError(
            f"Amplitudes become gates, as noise, devices and OpenQASM need, on up to {MAX_QUBITS_AS_GATES} qubits."
        )


def loading_gates(qubits: Sequence[int], angles: Sequence[Angle]) -> list[Gate]:
    """Return the gates of Möttönen et al., "Transformation of quantum states using uniformly controlled rotations".

    Qubit k turns by an angle that depends on the k before it: 2^k RY gates, with CX between them in Gray code.
    """
    gates, unused = [], iter(angles)
    for level, target in enumerate(qubits):
        for step in range(2**level):
            gates.append(Gate("ry", (next(unused),), (target,)))
            if level:
                changed_bit = (_gray(step) ^ _gray((step + 1) % 2**level)).bit_length()
                gates.append(Gate("cx", (), (qubits[level - changed_bit], target)))
    return gates


def loading_angles(states: Tensor) -> Tensor:
    """Return the (batch, entries - 1) angles of the `loading_gates` for real states of (batch, entries)."""
    import torch

    levels: list[Tensor] = []
    while states.shape[1] > 1:
        low, high = states[:, ::2], states[:, 1::2]
        is_empty = (low == 0) & (high == 0)  # Its angle does not matter, and must not spoil the gradient.
        low = torch.where(is_empty, 1, low)
        levels.insert(0, 2 * torch.atan2(high, low) @ states.new_tensor(_to_gate_angles(low.shape[1])))
        states = torch.where(is_empty, 0, (low * low + high * high).sqrt())
    return torch.cat(levels, 1)


@functools.cache
def _to_gate_angles(count: int) -> np.ndarray:
    from scipy.linalg import hadamard

    return hadamard(count)[:, [_gray(step) for step in range(count)]] / count


def _gray(number: int) -> int:
    return number ^ number >> 1
