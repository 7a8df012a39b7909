"""From outputs to logits, without weights."""

import torch
from torch import Tensor, nn

_TINY = 1e-6


class PhotonReadout(nn.Module):
    """One photon number n gives the `positive` class the probability 1 - exp(-n). Several are shared out."""

    def __init__(self, positive: int = 1) -> None:
        super().__init__()
        self.positive = positive

    def forward(self, photons: Tensor) -> Tensor:
        photons = photons.abs() + _TINY  # rounding can leave the vacuum just below zero
        if photons.shape[1] > 1:
            return photons.log()
        pair = [-photons, (_TINY + 1 - torch.exp(-photons)).log()]
        return torch.cat(pair if self.positive else pair[::-1], 1)


class OneLogit(nn.Module):
    """One output, the log-odds of the `positive` class, to two logits."""

    def __init__(self, positive: int = 1) -> None:
        super().__init__()
        self.positive = positive

    def forward(self, odds: Tensor) -> Tensor:
        return nn.functional.pad(odds, (self.positive, 1 - self.positive))
