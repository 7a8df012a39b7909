"""Scalers and reducers. Each learns from training rows through `fit`, without labels, and then stays fixed."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn


class Standardise(nn.Module):
    """Scale each feature, on the last axis, to mean 0 and deviation 1. One that hardly varies is not blown up."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, x: Tensor) -> None:
        """Learn each feature's mean and deviation from these training samples."""
        deviation, mean = torch.std_mean(x.float().flatten(0, -2), 0, correction=0)
        self.mean.copy_(mean)
        self.scale.copy_(1 / deviation.clamp(min=0.05 * deviation.median().item() + 1e-6))

    @staticmethod
    def describe(arguments: Mapping[str, Any]) -> str:
        return "standardisation"

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) * self.scale


class Components(nn.Module):
    """Give the scores on the `count` leading principal axes, which a singular value decomposition finds."""

    mean: Tensor
    axes: Tensor

    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("axes", torch.zeros(count, width))

    def fit(self, x: Tensor) -> None:
        """Find the mean and the principal components of these training samples."""
        from sklearn.utils.extmath import randomized_svd  # Its import takes a second, and `predict` does without it.

        self.mean.copy_(x.mean(0))
        _, values, axes = randomized_svd((x - self.mean).cpu().double().numpy(), len(self.axes), random_state=0)
        real = axes[values > 1e-5 * values[0]]  # with few rows, the rest are rounding noise, and stay zero
        self.axes[: len(real)] = torch.from_numpy(real.copy())

    @staticmethod
    def describe(arguments: Mapping[str, Any]) -> str:
        return f"the first {arguments['count']} principal components"

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) @ self.axes.T


class MinMax(nn.Module):
    """Map each feature's training range to [low, high]. New data is clipped to it."""

    least: Tensor
    span: Tensor

    def __init__(self, width: int, low: float = 0.0, high: float = 1.0) -> None:
        super().__init__()
        self.low, self.high = low, high
        self.register_buffer("least", torch.zeros(width))
        self.register_buffer("span", torch.ones(width))

    def fit(self, x: Tensor) -> None:
        """Learn each feature's range from these training samples."""
        self.least.copy_(x.amin(0))
        self.span.copy_((x.amax(0) - self.least).clamp(min=1e-12))

    @staticmethod
    def describe(arguments: Mapping[str, Any]) -> str:
        return f"scaling to [{arguments['low']:.3g}, {arguments['high']:.3g}]"

    def forward(self, x: Tensor) -> Tensor:
        return self.low + ((x - self.least) / self.span).clamp(0, 1) * (self.high - self.low)


@torch.no_grad()
def fit_in_turn(layers: nn.Sequential, rows: Tensor) -> None:
    """Fit each layer that has `fit` to what the layers before it make of the rows."""
    last = max((place for place, layer in enumerate(layers) if hasattr(layer, "fit")), default=-1)
    for place, layer in enumerate(layers[: last + 1].eval()):
        if hasattr(layer, "fit"):
            layer.fit(rows)  # type: ignore[operator]
        if place < last:
            rows = torch.cat([layer(batch) for batch in rows.split(16)])
