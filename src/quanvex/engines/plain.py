"""The state vector in plain PyTorch and real arithmetic: the reference, the GPU path, and what export traces."""

import torch
from torch import Tensor

from quanvex.engines.program import Program, Step


def expectations(program: Program, angles: Tensor) -> Tensor:
    """(batch, steps) angles in radians to (batch, outputs)."""
    state = _final_state(program, angles)
    outputs = [angles.sum(1) * 0] * program.n_outputs  # keeps an output that is always 0 in the graph
    for flip, sign, output, coefficient in program.terms:
        outputs[output] = outputs[output] + coefficient * (state * _moved(state, flip, sign)).sum(1)
    return torch.stack(outputs, 1)


def angle_gradients(program: Program, angles: Tensor, d_outputs: Tensor) -> Tensor:
    """The adjoint method: walk back through the steps with two vectors, so memory does not grow with depth."""
    state = _final_state(program, angles)
    adjoint = torch.zeros_like(state)
    for flip, sign, output, coefficient in program.terms:
        adjoint += coefficient * d_outputs[:, output, None] * _moved(state, flip, sign)
    both = torch.stack([state, adjoint])
    gradients = torch.empty_like(angles)
    for position, step in reversed(list(enumerate(program.steps))):
        both = both[..., : 1 << step.bits]
        moved = _moved(both, step.flip, step.sign)
        gradients[:, position] = (both[1] * moved[0]).sum(1)
        half = angles[:, position, None] / 2
        both = half.cos() * both - half.sin() * moved
    return gradients


def _final_state(program: Program, angles: Tensor) -> Tensor:
    state = angles.new_ones(angles.shape[0], 1)
    for position, step in enumerate(program.steps):
        state = _rotated(state, step, angles[:, position, None] / 2)
    return state


def _rotated(state: Tensor, step: Step, half: Tensor) -> Tensor:
    if state.shape[1] < 1 << step.bits:
        state = torch.cat([state, torch.zeros_like(state)], 1)
    return half.cos() * state + half.sin() * _moved(state, step.flip, step.sign)


def _moved(state: Tensor, flip: int, sign: int) -> Tensor:
    """M state, along the last axis."""
    size = state.shape[-1]
    index = torch.arange(size, device=state.device)
    odd, shift = index & sign, 1
    while 1 << shift < size:
        odd, shift = odd ^ (odd >> shift), 2 * shift
    return state.index_select(-1, index ^ flip) * (1 - 2 * (odd & 1)).to(state.dtype)
