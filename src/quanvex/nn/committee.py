"""Several classifiers on one backbone's tokens, and their blend."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from quanvex.nn.backbones import PIXEL_SCALE, Backbone, published_weights
from quanvex.nn.fitted import Standardise
from quanvex.nn.vision import TOKEN_SCALE, AttentionPool, Augment

_HIDDEN, _HEADS, _KEPT_TOKENS = 128, 8, 256
_CNN, _CNN_WIDTH = "resnet18.a1_in1k", 256
_GAMMA = 0.4  # the largest logarithm of the power to which a training image is raised


class Committee(nn.Module):
    """Turn (N, tokens, width) into (N, (1 + experts) * classes): blended logits, then each expert's less those.

    An expert is a logistic regression on the mean token, the mean of some attention poolings, or the mean of as many
    small CNNs. The learner `Blending` trains it.

    Args:
        tokens: The tokens of an image, over all its views.
        width: The values in a token, with any pixels.
        classes: The number of classes.
        members: The number of poolings, and of CNNs. With none, the regression is the only expert.
        pixels: The side of the image that the tokens of the first view carry for the CNNs, or 0 for no CNN.
        views: The views of an image.
    """

    factors: Tensor  # on each expert's logits, which calibrate it
    shares: Tensor  # of each expert in the blend

    def __init__(self, tokens: int, width: int, classes: int, members: int, pixels: int = 0, views: int = 1) -> None:
        super().__init__()
        self.classes, features = classes, width - 3 * pixels**2 * views // tokens
        self.regression = _Regression(features, classes)
        self.poolings = nn.ModuleList(_Pooling(tokens, features, classes) for _ in range(members))
        self.cnns = nn.ModuleList(_Cnn(tokens // views, pixels, classes) for _ in range(members if pixels else 0))
        experts = 1 + len(self.ensembles)
        self.register_buffer("factors", torch.ones(experts))
        self.register_buffer("shares", torch.full((experts,), 1 / experts))

    @property
    def ensembles(self) -> list[nn.ModuleList]:
        """The members of each expert after the regression."""
        return [members for members in (self.poolings, self.cnns) if len(members)]

    @staticmethod
    def describe(arguments: Mapping[str, Any]) -> str:
        regression, members = "logistic regression on the mean token", arguments["members"]
        if not members:
            return regression
        experts = [regression, f"{members} x attention pooling with {_HEADS} heads of {_HIDDEN} features"]
        if side := arguments["pixels"]:
            experts.append(f"{members} x the first three stages of the pretrained {_CNN}, fine-tuned at {side} pixels")
        return f"a blend of {', '.join(experts[:-1])} and {experts[-1]}"

    def fit(self, tokens: Tensor) -> None:
        """Learn the scale of the tokens, without labels."""
        pools = [member.pool for member in self.modules() if isinstance(member, _Pooling)]
        if not pools:
            return
        first, *others = pools
        first.fit(tokens[..., : first.embed.in_features])
        for pool in others:
            pool.standardise.load_state_dict(first.standardise.state_dict())

    def blended(self, logits: Tensor) -> Tensor:
        """Turn the experts' logits, as (N, experts, classes), into the outputs."""
        calibrated = (logits - logits.mean(2, keepdim=True)) * self.factors[:, None]
        blend = (calibrated * self.shares[:, None]).sum(1, keepdim=True)
        return torch.cat([blend, calibrated - blend], 1).flatten(1)

    def forward(self, tokens: Tensor) -> Tensor:
        means = [torch.stack([member(tokens) for member in members]).mean(0) for members in self.ensembles]
        return self.blended(torch.stack([logits.float() for logits in [self.regression(tokens), *means]], 1))


class _Regression(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.standardise, self.linear = Standardise(width), nn.Linear(width, classes)

    def mean_token(self, tokens: Tensor) -> Tensor:
        return tokens[..., : self.linear.in_features].float().mean(1)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.linear(self.standardise(self.mean_token(tokens)))


class _Pooling(nn.Module):
    def __init__(self, tokens: int, width: int, classes: int) -> None:
        super().__init__()
        self.pool = AttentionPool(tokens, width, _HIDDEN, _HEADS, _KEPT_TOKENS)
        self.readout = nn.Sequential(nn.Dropout(0.2), nn.Linear(_HIDDEN * _HEADS, classes))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.readout(self.pool(tokens[..., : self.pool.embed.in_features]))


class _Cnn(nn.Module):
    """A network on the pixels that the tokens carry. Outside training it also sees their mirror image."""

    def __init__(self, tokens_a_view: int, side: int, classes: int) -> None:
        super().__init__()
        self._grid, self._side = math.isqrt(tokens_a_view), side
        self.augment = Augment(degrees=15, scale=0.2, shear=0.15, mirror=True)
        self.stages, self.readout = _ThreeStages(side), nn.Linear(_CNN_WIDTH, classes)

    def forward(self, tokens: Tensor) -> Tensor:
        patch = self._side // self._grid
        patches = tokens[:, : self._grid**2, -3 * patch**2 :].float().transpose(1, 2).unflatten(2, (self._grid, -1))
        images = (nn.functional.pixel_shuffle(patches, patch) / (TOKEN_SCALE * PIXEL_SCALE) + 0.5).clamp(0, 1)
        if not self.training:
            return (self._logits(images) + self._logits(images.flip(3))) / 2
        gamma = (_GAMMA * (2 * torch.rand(len(images), 1, 1, 1, device=images.device) - 1)).exp()
        return self._logits(self.augment(images).clamp(0, 1) ** gamma)

    def _logits(self, images: Tensor) -> Tensor:
        return self.readout(self.stages(images).mean((2, 3)))


class _ThreeStages(Backbone):
    """A ResNet18 without its last stage, which has three quarters of its weights and little to see in a small image."""

    def __init__(self, side: int) -> None:
        super().__init__(_CNN, side, trained_share=1.0)
        self.model.layer4 = nn.Identity()

    def load_pretrained(self) -> None:
        published = published_weights(self.name, self.size)
        self.model.load_state_dict({name: published[name] for name in self.model.state_dict()})


class Leading(nn.Module):
    """Keep the first `count` features, such as a `Committee`'s blend."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    @staticmethod
    def describe(arguments: Mapping[str, Any]) -> str:
        return f"the first {arguments['count']} outputs"

    def forward(self, features: Tensor) -> Tensor:
        return features[:, : self.count]
