"""The state vector in plain PyTorch and real arithmetic: the reference, the GPU path, and what export traces."""

import torch
from torch import Tensor

from quanvex.engines.program import Program, Step


def expectations(program: Program, angles: Tensor, start: Tensor) -> Tensor:
    """Return the (batch, outputs) expectation values, given the (batch, steps) angles in radians.

    `start` holds each state's first entries. If it has no column, the states start from (1).
    """
    state = final_state(program, angles, start)
    outputs = [(angles.sum(1) + start.sum(1)) * 0] * program.n_outputs  # keeps an output that is always 0 in the graph
    for flip, sign, output, coefficient in program.terms:
        expectation = (state * signed_permutation(state, flip, sign)).sum(1)
        outputs[output] = outputs[output] + coefficient * expectation
    return torch.stack(outputs, 1)


def adjoint_gradients(program: Program, angles: Tensor, start: Tensor, d_outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gradients of the angles and of `start`, given the (batch, outputs) gradient of the outputs.

    This is the adjoint method. It walks back through the steps with two vectors, so memory does not grow with depth.
    """
    state = final_state(program, angles, start)
    adjoint = torch.zeros_like(state)
    for flip, sign, output, coefficient in program.terms:
        adjoint += coefficient * d_outputs[:, output, None] * signed_permutation(state, flip, sign)
    both = torch.stack([state, adjoint])  # each step is undone on the two at once
    gradients = torch.empty_like(angles)
    for position, step in reversed(list(enumerate(program.steps))):
        both = both[..., : 1 << step.bits]
        permuted = signed_permutation(both, step.flip, step.sign)
        gradients[:, position] = (both[1] * permuted[0]).sum(1)
        half_angle = angles[:, position, None] / 2
        both = half_angle.cos() * both - half_angle.sin() * permuted
    return gradients, 2 * both[1, :, : start.shape[1]]


def final_state(program: Program, angles: Tensor, start: Tensor) -> Tensor:
    state = start if program.loaded_bits else angles.new_ones(angles.shape[0], 1)
    for position, step in enumerate(program.steps):
        state = _rotated(state, step, angles[:, position, None] / 2)
    return state


def _rotated(state: Tensor, step: Step, half_angle: Tensor) -> Tensor:
    """Apply one step to (batch, entries) states, which double in length first if the step needs one more bit."""
    if state.shape[1] < 1 << step.bits:
        state = torch.cat([state, torch.zeros_like(state)], 1)
    return half_angle.cos() * state + half_angle.sin() * signed_permutation(state, step.flip, step.sign)


def signed_permutation(state: Tensor, flip: int, sign: int) -> Tensor:
    """Return (M v)[j] = (-1)^popcount(j & sign) v[j ^ flip] along the last axis, as `program.py` defines it."""
    size = state.shape[-1]
    index = torch.arange(size, device=state.device)
    # Fold the bits of index & sign onto the lowest one, since PyTorch has no popcount.
    parity = index & sign
    shift = 1
    while 1 << shift < size:
        parity = parity ^ (parity >> shift)
        shift *= 2
    return state.index_select(-1, index ^ flip) * (1 - 2 * (parity & 1)).to(state.dtype)
