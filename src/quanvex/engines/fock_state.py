"""A Fock state, held as factors: modes keep separate states until a beam splitter joins them."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from quanvex.engines.fock_gates import block_order


@dataclass
class Factor:
    """The state of some modes, with one axis for each of `modes` and the batch last, and the gates not yet applied.

    A gate is (batch, cutoff) if diagonal, else (batch, cutoff, cutoff). Its batch is 1 if all samples share it, and
    applying it is then one large matrix product. Held gates are multiplied together before they touch the state.
    """

    modes: list[int]
    state: Tensor
    held: dict[int, Tensor]

    def hold(self, mode: int, gate: Tensor) -> None:
        if (earlier := self.held.get(mode)) is None:
            self.held[mode] = gate
        elif gate.ndim == 2:
            self.held[mode] = gate * earlier if earlier.ndim == 2 else gate[:, :, None] * earlier
        else:
            self.held[mode] = gate * earlier[:, None] if earlier.ndim == 2 else gate @ earlier
        if len(self.modes) == 1 and self.held[mode].ndim == 3:
            self._release()

    def _release(self) -> None:
        for mode in sorted(self.held, key=self.modes.index):
            gate = self.held.pop(mode)
            self._lead(mode)
            shape = self.state.shape
            if gate.ndim == 2:
                self.state = self.state * gate.T.reshape(shape[0], *[1] * (len(shape) - 2), len(gate))
            elif len(gate) == 1:
                self.state = (gate[0] @ self.state.flatten(1)).reshape(shape)
            else:
                self.state = torch.einsum("bmn,n...b->m...b", gate, self.state)

    def _lead(self, *modes: int) -> None:
        order = [*modes, *(mode for mode in self.modes if mode not in modes)]
        if order != self.modes:
            self.state = self.state.permute(*(self.modes.index(mode) for mode in order), -1)
            self.modes = order

    def split(self, other: Factor, wires: tuple[int, ...], blocks: Tensor) -> None:
        """Apply a beam splitter's (batch, cutoff, cutoff, cutoff) blocks, taking in the factor of its second mode."""
        self._release()
        cutoff, batch = len(self.state), self.state.shape[-1]
        if other is not self:
            other._release()
            other._lead(wires[1])
            self.modes = self.modes + other.modes
            product = self.state.flatten(0, -2)[:, None] * other.state.flatten(0, -2)
            self.state = product.reshape(*[cutoff] * len(self.modes), batch)
        self._lead(*wires)
        order, back = (torch.tensor(indices, device=blocks.device) for indices in block_order(cutoff))
        # The blocks are real, so they act on real and imaginary parts alike.
        pairs = torch.view_as_real(self.state.flatten(0, 1).contiguous()).index_select(0, order)
        grouped = pairs.unflatten(0, (cutoff, cutoff))
        if len(blocks) == 1:
            mixed = blocks[0] @ grouped.flatten(2)
        else:
            mixed = torch.einsum("bsmn,sn...bc->sm...bc", blocks, grouped)
        self.state = torch.view_as_complex(mixed.reshape(pairs.shape).index_select(0, back)).reshape(self.state.shape)

    def readings(self, wanted: list[tuple[int, str]], numbers: Tensor) -> tuple[Tensor, dict[tuple[int, str], Tensor]]:
        """The squared norm, and the value of each (mode, letter)."""
        self._release()
        squares = torch.view_as_real(self.state).square()

        def distribution(axis: int) -> Tensor:
            others = [at for at in range(len(self.modes)) if at != axis]
            return (squares.sum(others) if others else squares).sum(-1)

        counted = {mode: distribution(self.modes.index(mode)) for mode, letter in wanted if letter == "N"}
        found = {(mode, "N"): numbers @ own for mode, own in counted.items()}
        for mode, letter in wanted:
            if letter != "N":
                state = self.state.movedim(self.modes.index(mode), -2)
                terms = state[..., :-1, :].conj() * state[..., 1:, :] * numbers[1:, None].sqrt()
                lowered = terms.flatten(0, -2).sum(0)
                found[mode, letter] = 2 * (lowered.real if letter == "X" else lowered.imag)
        return (next(iter(counted.values())) if counted else distribution(0)).sum(0), found
