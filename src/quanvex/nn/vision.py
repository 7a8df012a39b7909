"""Layers around a backbone: augmentation before it, and pooling after it."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from quanvex.nn.fitted import Standardise
from quanvex.nn.products import linear

TOKEN_SCALE = 12  # from unit variance to a signed byte


class Augment(nn.Module):
    """While training, turn, scale, shear and perhaps mirror each image at random."""

    def __init__(self, degrees: float = 15.0, scale: float = 0.1, shear: float = 0.0, mirror: bool = False) -> None:
        super().__init__()
        self.limits, self.mirror = (math.radians(degrees), scale, shear), mirror

    @staticmethod
    def describe(arguments: Mapping[str, Any]) -> str:
        changes = [f"turns up to {arguments['degrees']:g} degrees", f"zoom up to {arguments['scale']:.0%}"]
        if arguments["shear"]:
            changes.append(f"shear up to {arguments['shear']:g}")
        if arguments["mirror"]:
            changes.append("mirroring")
        return f"augmentation in training ({', '.join(changes)})"

    def forward(self, images: Tensor) -> Tensor:
        if not self.training:
            return images
        draws = torch.rand(4, len(images), device=images.device) * 2 - 1
        angle, zoom, shear = (draw * limit for draw, limit in zip(draws, self.limits, strict=False))
        cos, sin, zero = angle.cos() * (1 + zoom), angle.sin() * (1 + zoom), torch.zeros_like(angle)
        side = torch.where(draws[3] < 0, -1, 1) if self.mirror else 1
        matrices = torch.stack([side * cos, shear - sin, zero, side * sin, cos, zero], 1).reshape(-1, 2, 3)
        with torch.autocast(images.device.type, enabled=False):  # bfloat16 cannot address single pixels
            grid = nn.functional.affine_grid(matrices, list(images.shape), align_corners=False)
            return nn.functional.grid_sample(images, grid, align_corners=False)


class MeanPool(nn.Module):
    """Average (N, C, H, W) over its positions, to (N, C)."""

    @staticmethod
    def describe(arguments: Mapping[str, Any]) -> str:
        return "the mean over positions"

    def forward(self, maps: Tensor) -> Tensor:
        return maps.mean((2, 3))


class WithMirror(nn.Module):
    """Turn (N, C, H, W) into (2N, C, H, W), with each image followed by its mirror image."""

    @staticmethod
    def describe(arguments: Mapping[str, Any]) -> str:
        return "each image with its mirrored view"

    def forward(self, images: Tensor) -> Tensor:
        return torch.stack([images, images.flip(3)], 1).flatten(0, 1)


class Tokens(nn.Module):
    """Turn (N * views, C, H, W) maps of unit variance into (N, views * h * w, C), scaled to fill a signed byte.

    Tokens that are cached as bytes are `rounded` here, so that prediction sees what training saw.
    """

    def __init__(self, views: int, grid: int, rounded: bool) -> None:
        super().__init__()
        self.views, self.grid, self.rounded = views, grid, rounded

    @staticmethod
    def describe(arguments: Mapping[str, Any]) -> str:
        rounding = ", rounded to bytes" if arguments["rounded"] else ""
        return f"at most {arguments['grid']}x{arguments['grid']} tokens a view{rounding}"

    def forward(self, maps: Tensor) -> Tensor:
        if maps.shape[2] > self.grid:
            maps = nn.functional.adaptive_avg_pool2d(maps, self.grid)
        tokens = maps.flatten(2).transpose(1, 2).unflatten(0, (-1, self.views)).flatten(1, 2)
        scaled = TOKEN_SCALE * tokens
        if not self.rounded:
            return scaled
        rounded = scaled.round().clamp(-127, 127)
        return scaled + (rounded - scaled).detach() if scaled.requires_grad else rounded  # Heat maps need a gradient.


class AttentionPool(nn.Module):
    """Pool (N, tokens, width) to (N, heads * hidden). Each head is a learned weighted mean of the embedded tokens.

    Training sees a random `kept` of each sample's tokens, which is faster and overfits less. Each token has its own
    position vector, so a mirrored view does not erase left and right.
    """

    def __init__(self, tokens: int, width: int, hidden: int, heads: int, kept: int) -> None:
        super().__init__()
        self.kept, self.standardise = kept, Standardise(width)
        self.embed, self.score = nn.Linear(width, hidden), nn.Linear(hidden, heads)
        self.position = nn.Parameter(torch.zeros(tokens, hidden))

    def fit(self, tokens: Tensor) -> None:
        """Learn the tokens' mean and deviation from training samples."""
        self.standardise.fit(tokens)

    def attend(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the embedded tokens, and (N, heads, tokens) weights that sum to 1."""
        position: Tensor = self.position
        if self.training and self.kept < tokens.shape[1]:
            count, total, _ = tokens.shape
            chosen = torch.rand(count, total, device=tokens.device).topk(self.kept, sorted=False).indices
            rows = chosen + total * torch.arange(count, device=tokens.device)[:, None]
            tokens = tokens.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, chosen.shape)
            position = nn.functional.embedding(chosen, position)
        # Standardising is folded into the weights, which are far fewer than the tokens' values.
        weight = self.embed.weight * self.standardise.scale
        bias = self.embed.bias - (weight * self.standardise.mean).sum(1)
        kind = tokens.device.type
        mixed = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
        product = linear(tokens.to(torch.bfloat16 if mixed else weight.dtype), weight)
        embedded = nn.functional.gelu(product + (bias + position))
        return embedded, self.score(embedded).float().transpose(1, 2).softmax(2)

    @staticmethod
    def describe(arguments: Mapping[str, Any]) -> str:
        heads = f"attention pooling with {arguments['heads']} heads of {arguments['hidden']} features"
        return f"{heads}, trained on {min(arguments['kept'], arguments['tokens'])} of {arguments['tokens']} tokens"

    def forward(self, tokens: Tensor) -> Tensor:
        embedded, weights = self.attend(tokens)
        return (weights @ embedded).flatten(1)


class SqueezeExcite(nn.Module):
    """Weigh each channel by a gate that is learned from all channels' means."""

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        hidden = max(channels // reduction, 4)
        self.gate = nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels), nn.Sigmoid())

    @staticmethod
    def describe(arguments: Mapping[str, Any]) -> str:
        return "squeeze and excitation"

    def forward(self, maps: Tensor) -> Tensor:
        return maps * self.gate(maps.mean((2, 3)))[:, :, None, None]
