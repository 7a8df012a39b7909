"""The plain form of the Fock engine, in PyTorch operations.

The state is held as subsystems: modes keep separate states until a beam splitter joins them.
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
    vacuum = (photon_numbers == 0).to(angles.dtype.to_complex())[:, None].expand(cutoff, len(angles))
    modes = {mode for mode, _ in moments}.union(*(step.wires for step in steps))
    subsystem_of = {mode: Subsystem([mode], vacuum, {}) for mode in modes}
    for step, matrix in zip(steps, _step_matrices(steps, angles, photon_numbers), strict=True):
        subsystem = subsystem_of[step.wires[0]]
        if step.name == "beamsplit":
            subsystem.beamsplit(subsystem_of[step.wires[1]], step.wires, matrix)
            subsystem_of |= dict.fromkeys(subsystem.modes, subsystem)
        else:
            subsystem.add_gate(step.wires[0], matrix)

    values: dict[tuple[int, str], Tensor] = {}
    for subsystem in (subsystem_of[mode] for mode, letter in moments if letter == NORM):
        local_moments = [(mode, letter) for mode, letter in moments if mode in subsystem.modes]
        values |= subsystem.expectations(local_moments, photon_numbers)
    zero = 0 * angles.sum(1, keepdim=True)  # keeps a constant output in the graph
    return torch.stack([values[moment] for moment in moments], 1) + zero


def _step_matrices(steps: Sequence[PhotonicStep], angles: Tensor, photon_numbers: Tensor) -> list[Tensor]:
    """Return each step's (batch, ...) diagonal, matrix or blocks. The batch is 1 if all samples share the angle."""
    columns_by_kind = defaultdict(list)  # the matrices of one kind are computed in one call
    for column, step in enumerate(steps):
        names = next(names for names in (DIAGONAL, _AFFINE, _SPLITTER) if step.name in names)
        columns_by_kind[names, step.is_shared].append(column)
    matrices: dict[int, Tensor] = {}
    for (names, is_shared), columns in columns_by_kind.items():
        samples = angles[:1] if is_shared else angles
        has_name = angles.new_tensor([[steps[column].name == name for column in columns] for name in names])
        angles_by_name = has_name[:, :, None] * samples[:, columns].T
        matrices |= zip(columns, _matrices(names, angles_by_name, photon_numbers), strict=True)
    return [matrices[column] for column in range(len(steps))]


def _matrices(names: tuple[str, ...], angles: Tensor, photon_numbers: Tensor) -> Tensor:
    """Return (steps, batch, ...) diagonals, matrices or blocks, given (steps, batch) angles for each of `names`."""
    cutoff = len(photon_numbers)
    if names == DIAGONAL:
        phi, kappa = angles
        phase = (phi[..., None] + kappa[..., None] * photon_numbers) * photon_numbers
        return torch.complex(phase.cos(), phase.sin())
    if names == _AFFINE:
        displacement, squeezing = angles
        return affine_matrices(displacement, squeezing, cutoff).to(photon_numbers.dtype.to_complex())
    (theta,) = angles
    return splitter_blocks(theta, cutoff)


@dataclass
class Subsystem:
    """The joint state of some modes, and the one-mode gates that wait to be applied to it.

    A gate is (batch, cutoff) if it is diagonal, and otherwise (batch, cutoff, cutoff). Its batch is 1 if all samples
    share it, and applying it is then one large matrix product. The gates that wait on one mode are multiplied
    together before they touch the state, which is much larger than they are.
    """

    modes: list[int]
    state: Tensor  # (cutoff, ..., cutoff, batch), with one axis for each of `modes`, in that order
    waiting: dict[int, Tensor]  # by mode

    def add_gate(self, mode: int, gate: Tensor) -> None:
        """Apply a one-mode gate, now or when the state is next needed."""
        if mode in self.waiting:
            gate = _compose(gate, self.waiting[mode])
        self.waiting[mode] = gate
        if len(self.modes) == 1 and not _is_diagonal(gate):  # the state of one mode is smaller than a matrix
            self._apply_waiting()

    def _apply_waiting(self) -> None:
        for mode in sorted(self.waiting, key=self.modes.index):
            gate = self.waiting.pop(mode)
            self._move_to_front(mode)
            shape = self.state.shape
            if _is_diagonal(gate):
                self.state = self.state * gate.T.reshape(shape[0], *[1] * (len(shape) - 2), len(gate))
            elif len(gate) == 1:
                self.state = (gate[0] @ self.state.flatten(1)).reshape(shape)
            else:
                self.state = torch.einsum("bmn,n...b->m...b", gate, self.state)

    def _move_to_front(self, *modes: int) -> None:
        order = [*modes, *(mode for mode in self.modes if mode not in modes)]
        if order != self.modes:
            self.state = self.state.permute(*(self.modes.index(mode) for mode in order), -1)
            self.modes = order

    def beamsplit(self, other: Subsystem, wires: tuple[int, ...], blocks: Tensor) -> None:
        """Apply a beam splitter's (batch, cutoff, cutoff, cutoff) blocks to the two modes in `wires`.

        `other` is the subsystem of the second mode. If it is a separate one, this one absorbs it.
        """
        self._apply_waiting()
        cutoff, batch = len(self.state), self.state.shape[-1]
        if other is not self:
            other._apply_waiting()
            other._move_to_front(wires[1])
            self.modes = self.modes + other.modes
            product = self.state.flatten(0, -2)[:, None] * other.state.flatten(0, -2)
            self.state = product.reshape(*[cutoff] * len(self.modes), batch)
        self._move_to_front(*wires)
        order, inverse = (torch.tensor(indices, device=blocks.device) for indices in block_order(cutoff))
        # The blocks are real, so they act on real and imaginary parts alike.
        pairs = torch.view_as_real(self.state.flatten(0, 1).contiguous()).index_select(0, order)
        by_block = pairs.unflatten(0, (cutoff, cutoff))
        if len(blocks) == 1:
            mixed = blocks[0] @ by_block.flatten(2)
        else:
            mixed = torch.einsum("bsmn,sn...bc->sm...bc", blocks, by_block)
        mixed = mixed.reshape(pairs.shape).index_select(0, inverse)
        self.state = torch.view_as_complex(mixed).reshape(self.state.shape)

    def expectations(self, operators: list[tuple[int, str]], photon_numbers: Tensor) -> dict[tuple[int, str], Tensor]:
        """Return the (batch,) expectation value of each (mode, letter).

        `photon_numbers` is 0, 1, ..., cutoff - 1. The quadratures are X = 2 Re <a> and P = 2 Im <a>.
        """
        self._apply_waiting()
        squares = torch.view_as_real(self.state).square()

        def distribution(axis: int) -> Tensor:
            """Return the (cutoff, batch) probability of each photon number in the mode on this axis."""
            other_axes = [other for other in range(len(self.modes)) if other != axis]
            marginal = squares.sum(other_axes) if other_axes else squares
            return marginal.sum(-1)

        def lowered(mode: int, times: int) -> Tensor:
            """Return the (batch,) expectation value of the mode's annihilation operator a, or of a^2."""
            state = self.state.movedim(self.modes.index(mode), -2)
            factors = photon_numbers[1:] if times == 1 else photon_numbers[2:] * photon_numbers[1:-1]
            terms = state[..., :-times, :].conj() * state[..., times:, :] * factors[:, None].sqrt()
            return terms.flatten(0, -2).sum(0)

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
                mean_field = lowered(mode, 1)
                values[mode, letter] = 2 * (mean_field.real if letter == "X" else mean_field.imag)
            else:  # X^2 is 2n + 1 + 2 Re a^2, and P^2 has the other sign.
                sign = 1 if letter == "XX" else -1
                values[mode, letter] = (2 * photon_numbers + 1) @ distributions[mode] + 2 * sign * lowered(mode, 2).real
        return values


def _is_diagonal(gate: Tensor) -> bool:
    return gate.ndim == 2


def _compose(later: Tensor, earlier: Tensor) -> Tensor:
    """Return the one gate that does `earlier` and then `later`. It is diagonal if both are."""
    if _is_diagonal(later) and _is_diagonal(earlier):
        return later * earlier
    if _is_diagonal(later):
        return later[:, :, None] * earlier
    if _is_diagonal(earlier):
        return later * earlier[:, None]
    return later @ earlier
