"""Small layers that recipes are made of."""

import torch
from torch import Tensor, nn

from quanvex.circuits import BaseCircuit, Noise
from quanvex.nn import Quanv2d


class HeLinear(nn.Linear):
    """A linear layer that starts He-uniform, with zero bias."""

    def reset_parameters(self) -> None:
        nn.init.kaiming_uniform_(self.weight)
        nn.init.zeros_(self.bias)


class Affine(nn.Module):
    def __init__(self, scale: float, shift: float = 0.0) -> None:
        super().__init__()
        self.scale, self.shift = scale, shift

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale + self.shift


class ChannelsLast(nn.Module):
    """Changes only the layout in memory, in which convolution and pooling are several times faster."""

    def forward(self, x: Tensor) -> Tensor:
        return x.to(memory_format=torch.channels_last)


class QuanvBank(nn.Module):
    """Several copies of a circuit on patches that do not overlap, each with its own weights."""

    def __init__(self, circuit: BaseCircuit, side: int, copies: int, trained: bool, noise: Noise | None = None) -> None:
        super().__init__()
        layers = (Quanv2d(circuit, side, side, noise=noise) for _ in range(copies))
        self.copies = nn.ModuleList(layers).requires_grad_(trained)

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([copy(images) for copy in self.copies], 1).contiguous(memory_format=torch.channels_last)
