"""Small layers that recipes are made of."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from quanvex.circuits import BaseCircuit
from quanvex.nn.quanv import Quanv2d

_TINY = 1e-6


class HeLinear(nn.Linear):
    """A linear layer that starts from He's uniform initialisation, with zero bias."""

    def reset_parameters(self) -> None:
        nn.init.kaiming_uniform_(self.weight)
        nn.init.zeros_(self.bias)


class PoolingConv2d(nn.Conv2d):
    """A convolution whose first filter in each group starts as average pooling, so that it starts no worse."""

    def reset_parameters(self) -> None:
        super().reset_parameters()
        first_filters = slice(None, None, self.out_channels // self.groups)
        with torch.no_grad():
            self.weight[first_filters] = 1 / self.weight[0].numel()
            if self.bias is not None:
                self.bias[first_filters] = 0


class Affine(nn.Module):
    """Compute `scale * x + shift` with fixed numbers."""

    def __init__(self, scale: float, shift: float = 0.0) -> None:
        super().__init__()
        self.scale, self.shift = scale, shift

    @staticmethod
    def describe(arguments: Mapping[str, Any]) -> str:
        shift = f" {arguments['shift']:+g}" if arguments["shift"] else ""
        return f"times {arguments['scale']:g}{shift}"

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale + self.shift


class ChannelsLast(nn.Module):
    """Change only the layout in memory, to the one in which convolution and pooling are several times faster."""

    @staticmethod
    def describe(arguments: Mapping[str, Any]) -> str:
        return ""

    def forward(self, x: Tensor) -> Tensor:
        return x.to(memory_format=torch.channels_last)


class QuanvBank(nn.Module):
    """Run several copies of a circuit, each with its own weights, on `side` x `side` patches that do not overlap.

    The copies' outputs are stacked as channels. Unless `trained`, the weights stay at their random start.
    """

    def __init__(self, circuit: BaseCircuit, side: int, copies: int, trained: bool) -> None:
        super().__init__()
        layers = [Quanv2d(circuit, kernel_size=side, stride=side) for _ in range(copies)]
        self.copies = nn.ModuleList(layers).requires_grad_(trained)

    @staticmethod
    def describe(arguments: Mapping[str, Any]) -> str:
        side, state = arguments["side"], "trained" if arguments["trained"] else "untrained"
        return f"{arguments['copies']} {state} copies of the {arguments['circuit']} on each {side}x{side} patch"

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([copy(images) for copy in self.copies], 1).contiguous(memory_format=torch.channels_last)


class PhotonReadout(nn.Module):
    """Turn photon numbers into logits.

    One photon number n gives the `positive` class the probability 1 - exp(-n). With one for each class, a class's
    probability is its share of their sum.
    """

    def __init__(self, positive: int = 1) -> None:
        super().__init__()
        self.positive = positive

    @staticmethod
    def describe(arguments: Mapping[str, Any]) -> str:
        return "photon numbers as probabilities"

    def forward(self, photons: Tensor) -> Tensor:
        photons = photons.abs() + _TINY  # Rounding can leave the vacuum just below zero.
        if photons.shape[1] > 1:
            return photons.log()
        negative, positive = -photons, (_TINY + 1 - torch.exp(-photons)).log()
        if self.positive == 1:
            return torch.cat([negative, positive], 1)
        return torch.cat([positive, negative], 1)


class LogShares(nn.Module):
    """Turn the probabilities of a circuit's first outcomes into logits, one for each of the `classes`."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes

    @staticmethod
    def describe(arguments: Mapping[str, Any]) -> str:
        return f"the shares of the first {arguments['classes']} outcomes"

    def forward(self, probabilities: Tensor) -> Tensor:
        return (probabilities[:, : self.classes].abs() + _TINY).log()  # Rounding can leave one just below zero.


class OneLogit(nn.Module):
    """Turn one output, the log-odds of the `positive` class, into two logits."""

    def __init__(self, positive: int = 1) -> None:
        super().__init__()
        self.positive = positive

    @staticmethod
    def describe(arguments: Mapping[str, Any]) -> str:
        return ""

    def forward(self, odds: Tensor) -> Tensor:
        zeros_before_and_after = (1, 0) if self.positive == 1 else (0, 1)
        return nn.functional.pad(odds, zeros_before_and_after)
