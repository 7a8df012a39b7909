"""The plain form of the Fock engine, in PyTorch operations.

The state is held as subsystems: modes keep separate states until a beam splitter joins them. All arithmetic is
real, with the two parts of an amplitude on a last axis, so that ONNX can hold it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from quanvex.engines.fock_gates import affine_matrices, block_order, splitter_blocks
from quanvex.engines.optics import DIAGONAL, NORM, PhotonicStep

_AFFINE = ("displace", "squeeze")
_SPLITTER = ("beamsplit",)


def plain_moments(
    steps: Sequence[PhotonicStep], moments: Sequence[tuple[int, str]], cutoff: int, angles: Tensor
) -> Tensor:
    """Return the (batch, moments) value of each (mode, letter) on its own subsystem, at (batch, steps) angles.

    `moments` must have the letter NORM once for each subsystem. A doubled letter, such as NN, is the operator's square.
    """
    photon_numbers = torch.arange(cutoff, device=angles.device, dtype=angles.dtype)
    vacuum = torch.stack([(photon_numbers == 0).to(angles.dtype), torch.zeros_like(photon_numbers)], 1)
    vacuum = vacuum[:, None].expand(cutoff, angles.shape[0], 2)
    modes = {mode for mode, _ in moments}.union(*(step.wires for step in steps))
    subsystem_of = {mode: Subsystem([mode], vacuum) for mode in modes}
    for step, matrix in zip(steps, _step_matrices(steps, angles, photon_numbers), strict=True):
        subsystem = subsystem_of[step.wires[0]]
        if step.name == "beamsplit":
            subsystem.beamsplit(subsystem_of[step.wires[1]], step.wires, matrix)
            subsystem_of |= dict.fromkeys(subsystem.modes, subsystem)
        elif step.name in DIAGONAL:
            subsystem.turn(step.wires[0], matrix)
        else:
            subsystem.multiply(step.wires[0], matrix)

    values: dict[tuple[int, str], Tensor] = {}
    for subsystem in (subsystem_of[mode] for mode, letter in moments if letter == NORM):
        local_moments = [(mode, letter) for mode, letter in moments if mode in subsystem.modes]
        values |= subsystem.expectations(local_moments, photon_numbers)
    zero = 0 * angles.sum(1, keepdim=True)  # keeps a constant output in the graph
    return torch.stack([values[moment] for moment in moments], 1) + zero


def _step_matrices(steps: Sequence[PhotonicStep], angles: Tensor, photon_numbers: Tensor) -> list[Tensor]:
    """Return each step's phases, matrix or blocks, with a first axis for the batch unless the angle is shared."""
    columns_by_kind = defaultdict(list)  # the matrices of one kind are computed in one call
    for column, step in enumerate(steps):
        names = next(names for names in (DIAGONAL, _AFFINE, _SPLITTER) if step.name in names)
        columns_by_kind[names, step.is_shared].append(column)
    matrices: dict[int, Tensor] = {}
    for (names, is_shared), columns in columns_by_kind.items():
        samples = angles[:1] if is_shared else angles
        has_name = angles.new_tensor([[steps[column].name == name for column in columns] for name in names])
        angles_by_name = has_name[:, :, None] * samples[:, columns].T
        of_steps = _matrices(names, angles_by_name[:, :, 0] if is_shared else angles_by_name, photon_numbers)
        matrices |= zip(columns, of_steps.unbind(), strict=True)
    return [matrices[column] for column in range(len(steps))]


def _matrices(names: tuple[str, ...], angles: Tensor, photon_numbers: Tensor) -> Tensor:
    """Return the phases, matrices or blocks of some steps, given their angles for each of `names`."""
    cutoff = len(photon_numbers)
    if names == DIAGONAL:
        phi, kappa = angles
        return (phi[..., None] + kappa[..., None] * photon_numbers) * photon_numbers
    if names == _AFFINE:
        displacement, squeezing = angles
        return affine_matrices(displacement, squeezing, cutoff)
    (theta,) = angles
    return splitter_blocks(theta, cutoff)


@dataclass
class Subsystem:
    """The joint state of some modes. A gate that all samples share is applied as one large matrix product."""

    modes: list[int]
    state: Tensor  # (cutoff, ..., cutoff, batch, 2), with one axis for each of `modes`, in that order

    def turn(self, mode: int, phases: Tensor) -> None:
        """Give each photon number of a mode a phase, from (batch, cutoff) or (cutoff,)."""
        self._move_to_front(mode)
        by_number = phases.T if phases.ndim == 2 else phases[:, None]
        aligned = by_number[:, *[None] * (len(self.modes) - 1)]
        self.state = _product(self.state, torch.stack([aligned.cos(), aligned.sin()], -1))

    def multiply(self, mode: int, matrix: Tensor) -> None:
        """Apply a real matrix, (batch, cutoff, cutoff) or (cutoff, cutoff), to a mode."""
        self._move_to_front(mode)
        if matrix.ndim == 2:
            self.state = (matrix @ self.state.flatten(1)).reshape(self.state.shape)
        else:
            self.state = torch.einsum("bmn,nkbc->mkbc", matrix, _in_groups(self.state, 1)).reshape(self.state.shape)

    def _move_to_front(self, *modes: int) -> None:
        order = [*modes, *(mode for mode in self.modes if mode not in modes)]
        if order != self.modes:
            self.state = self.state.permute(*(self.modes.index(mode) for mode in order), -2, -1)
            self.modes = order

    def beamsplit(self, other: Subsystem, wires: tuple[int, ...], blocks: Tensor) -> None:
        """Apply a beam splitter's (cutoff, cutoff, cutoff) blocks, or each sample's, to the two modes in `wires`.

        `other` is the subsystem of the second mode. If it is a separate one, this one absorbs it.
        """
        cutoff = len(self.state)
        if other is not self:
            other._move_to_front(wires[1])
            self.state = _product(self.state[..., *[None] * len(other.modes), :, :], other.state)
            self.modes = self.modes + other.modes
        self._move_to_front(*wires)
        order, inverse = (torch.tensor(indices, device=blocks.device) for indices in block_order(cutoff))
        by_block = self.state.flatten(0, 1).index_select(0, order).unflatten(0, (cutoff, cutoff))
        if blocks.ndim == 3:
            mixed = blocks @ by_block.flatten(2)
        else:
            mixed = torch.einsum("bsmn,snkbc->smkbc", blocks, _in_groups(by_block, 2))
        self.state = mixed.flatten(0, 1).index_select(0, inverse).reshape(self.state.shape)

    def expectations(self, operators: list[tuple[int, str]], photon_numbers: Tensor) -> dict[tuple[int, str], Tensor]:
        """Return the (batch,) expectation value of each (mode, letter).

        `photon_numbers` is 0, 1, ..., cutoff - 1. The quadratures are X = 2 Re <a> and P = 2 Im <a>.
        """
        squares = self.state.square()

        def distribution(axis: int) -> Tensor:
            """Return the (cutoff, batch) probability of each photon number in the mode on this axis."""
            other_axes = [other for other in range(len(self.modes)) if other != axis]
            marginal = squares.sum(other_axes) if other_axes else squares
            return marginal.sum(-1)

        def lowered(mode: int, times: int) -> Tensor:
            """Return the (batch, 2) expectation value of the mode's annihilation operator a, or of a^2."""
            state = self.state.movedim(self.modes.index(mode), -3)
            factors = photon_numbers[1:] if times == 1 else photon_numbers[2:] * photon_numbers[1:-1]
            conjugate = state[..., :-times, :, :] * state.new_tensor([1, -1])
            terms = _product(conjugate, state[..., times:, :, :]) * factors[:, None, None].sqrt()
            return terms.flatten(0, -3).sum(0)

        counted = {mode for mode, letter in operators if letter not in ("X", "P", NORM)}
        distributions = {mode: distribution(self.modes.index(mode)) for mode in sorted(counted)}
        values = {}
        for mode, letter in operators:
            if letter == NORM:
                # Every mode's distribution sums to the squared norm, so one that is at hand will do.
                any_distribution = next(iter(distributions.values())) if distributions else distribution(0)
                values[mode, letter] = any_distribution.sum(0)
            elif letter == "N":
                values[mode, letter] = photon_numbers @ distributions[mode]
            elif letter == "NN":
                values[mode, letter] = photon_numbers.square() @ distributions[mode]
            elif letter in ("X", "P"):
                values[mode, letter] = 2 * lowered(mode, 1)[:, "XP".index(letter)]
            else:  # X^2 is 2n + 1 + 2 Re a^2, and P^2 has the other sign.
                sign = 1 if letter == "XX" else -1
                values[mode, letter] = (2 * photon_numbers + 1) @ distributions[mode] + 2 * sign * lowered(mode, 2)[
                    :, 0
                ]
        return values


def _product(first: Tensor, second: Tensor) -> Tensor:
    """Multiply complex numbers whose two parts are on the last axis."""
    (a, b), (c, d) = first.unbind(-1), second.unbind(-1)
    return torch.stack([a * c - b * d, a * d + b * c], -1)


def _in_groups(state: Tensor, kept: int) -> Tensor:
    """Join into one axis those between the first so many and the batch, of which there may be none."""
    return state.unsqueeze(kept).flatten(kept, -3)
