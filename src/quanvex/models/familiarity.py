"""The check for images that are unlike a model's training images.

An image is described by its layout, its grey levels, its texture and its colour, as the model takes it. Its
strangeness is the largest of three Mahalanobis distances of that description from the training images', as a multiple
of a limit. The check needs no layer of the model, so all members of a run share it, whoever wrote them.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from quanvex.data.preprocessing import area_rows

FAMILIAR, UNFAMILIAR, BLANK = 0, 1, 2
REFUSALS = {UNFAMILIAR: "unlike the training images", BLANK: "blank"}

_SIDES = (64, 32, 16, 8, 4)  # Finer detail tells of the camera and the file more than of the subject.
_LAYOUT_SIDE, _LEVELS = 8, 12
_TEXTURE = slice(_LAYOUT_SIDE**2 + _LEVELS, _LAYOUT_SIDE**2 + _LEVELS + 8 * len(_SIDES))
WIDTH = _TEXTURE.stop + 4
# These are the columns and the rank of each distance. The texture tells modalities apart that are laid out alike.
_VIEWS = [(slice(None), 8), (_TEXTURE, 10), (_TEXTURE, 30)]

_LEAST_RANGE = _FLOOR = 2e-3  # half of an 8-bit grey level
_LEAST_DEVIATION, _LEAST_VARIANCE, _LEAST_SPAN = 0.01, 1e-3, 1.0
_LEAST_GROUPS, _GROUPS_A_COMPONENT = 8, 5
_PARTS, _QUANTILE, _MARGIN = 5, 0.996, 15


class Description(nn.Module):
    """Turn images (N, channels, side, side) in [0, 1] into (N, WIDTH) numbers."""

    shrinking: Tensor

    def __init__(self, side: int) -> None:
        super().__init__()
        shares = area_rows(np.eye(side), _SIDES[0])
        self.register_buffer("shrinking", torch.tensor(shares, dtype=torch.float32), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        small = self.shrinking @ images @ self.shrinking.T
        grey = small.mean(1, keepdim=True)
        layout = nn.functional.avg_pool2d(grey, _SIDES[0] // _LAYOUT_SIDE).flatten(1)
        centres = torch.arange(_LEVELS, device=images.device)
        nearness = (1 - (grey.flatten(1)[:, :, None] * (_LEVELS - 1) - centres).abs()).clamp(min=0)
        parts = [layout, (nearness.mean(1) + _FLOOR).sqrt()]
        for side in _SIDES:
            plane = nn.functional.avg_pool2d(grey, _SIDES[0] // side)[:, 0]
            first, right, below, across = plane[:, :-1, :-1], plane[:, :-1, 1:], plane[:, 1:, :-1], plane[:, 1:, 1:]
            parts += _sizes(
                torch.stack([right - first, below - first, across - first, across + first - right - below], 1)
            )
        red, green, blue = small.expand(-1, 3, -1, -1).unbind(1)
        tints = torch.stack([red - green, green - blue], 1)
        return torch.cat([*parts, tints.mean((2, 3)), _sizes(tints - tints.mean((2, 3), keepdim=True))[0]], 1)


def _sizes(maps: Tensor) -> list[Tensor]:
    """Return the logarithms of each map's mean size and root mean square. They part where a few edges are sharp."""
    return [(maps.abs().mean((2, 3)) + _FLOOR).log() / 4, (maps.square().mean((2, 3)) + _FLOOR**2).log() / 8]


class _Distance(nn.Module):
    """A Mahalanobis distance, under a covariance of a few principal components and one variance for the rest."""

    mean: Tensor
    scale: Tensor
    components: Tensor  # Each is scaled by the root of the share of a squared length that it explains.
    ends: Tensor  # the distances that count as 0 and as 1

    def __init__(self, columns: slice, rank: int) -> None:
        super().__init__()
        self.columns, width = columns, len(range(WIDTH)[columns])
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.zeros(width))
        self.register_buffer("components", torch.zeros(width, rank))
        self.register_buffer("ends", torch.tensor([0.0, 1.0]))

    def fit(self, descriptions: Tensor, most_rank: int) -> None:
        values, rank = descriptions[:, self.columns].double(), min(most_rank, self.components.shape[1])
        mean, scale = values.mean(0), (values.var(0, correction=0) + _LEAST_DEVIATION**2).rsqrt()
        variances, vectors = torch.linalg.eigh(torch.cov(((values - mean) * scale).T, correction=0))
        rest = variances[:-rank].mean().clamp(min=_LEAST_VARIANCE)
        self.mean.copy_(mean)
        self.scale.copy_(scale / rest.sqrt())
        self.components[:, :rank] = vectors[:, -rank:] * (1 - rest / variances[-rank:].clamp(min=rest)).sqrt()

    def forward(self, descriptions: Tensor) -> Tensor:
        scaled = (descriptions[:, self.columns] - self.mean) * self.scale
        squared = scaled.square().sum(1) - (scaled @ self.components).square().sum(1)
        return (squared.clamp(min=0).sqrt() - self.ends[0]) / (self.ends[1] - self.ends[0])


class Strangeness(nn.Module):
    """Turn descriptions (N, WIDTH) into (N,) numbers, which pass 1 for an image that is unlike the training images.

    It keeps means and a few principal components, each from at least five patients' worth of images. Unfitted, or with
    too few patients for that, it gives 0.
    """

    def __init__(self) -> None:
        super().__init__()
        self.distances = nn.ModuleList(_Distance(columns, rank) for columns, rank in _VIEWS)

    def fit(self, descriptions: Tensor, groups: np.ndarray) -> None:
        """Set the limit by cross-validation over the groups, so that about 1 in 300 of new patients' images pass it."""
        distinct, numbers = np.unique(groups, return_inverse=True)
        if len(distinct) < _LEAST_GROUPS:
            return
        parts = torch.as_tensor(np.random.default_rng(0).permutation(len(distinct))[numbers] % _PARTS)
        distances, rank = (
            [part for part in self.modules() if isinstance(part, _Distance)],
            len(distinct) // _GROUPS_A_COMPONENT,
        )
        held_out = torch.empty(len(descriptions), len(distances))
        for column, distance in enumerate(distances):
            for part in range(_PARTS):
                distance.fit(descriptions[parts != part], rank)
                held_out[parts == part, column] = distance(descriptions[parts == part])
            distance.fit(descriptions, rank)
        # The distances are brought to one scale by their bulk, and the limit is a quantile of the largest.
        usual, high = held_out.quantile(torch.tensor([0.5, 0.98]), 0)
        spans = (high - usual).clamp(min=_LEAST_SPAN)
        limit = ((held_out - usual) / spans).amax(1).quantile(_QUANTILE).clamp(min=1)
        limit *= 1 + _MARGIN / len(distinct)  # Few groups show little of the tail.
        for distance, low, span in zip(distances, usual, spans, strict=True):
            distance.ends.copy_(torch.stack([low, low + limit * span]))

    def forward(self, descriptions: Tensor) -> Tensor:
        return torch.stack([distance(descriptions) for distance in self.distances]).amax(0)


class Check(nn.Module):
    """The check of one branch's images, with a `Strangeness` for each fold."""

    def __init__(self, side: int, folds: int) -> None:
        super().__init__()
        self.description, self.folds = Description(side), nn.ModuleList(Strangeness() for _ in range(folds))

    def forward(self, images: Tensor, folds: Sequence[int]) -> Tensor:
        """Return each image's status as a whole number, by the mean strangeness over these folds."""
        descriptions = self.description(images)
        strangeness = torch.stack([self.folds[fold](descriptions) for fold in folds]).mean(0)
        is_blank = images.amax((1, 2, 3)) - images.amin((1, 2, 3)) < _LEAST_RANGE
        return torch.where(is_blank, BLANK, torch.where(strangeness > 1, UNFAMILIAR, FAMILIAR))


def status_of_sample(statuses: Tensor) -> Tensor:
    """Return the (1,) status of a volume or a patient, which is refused if more than half of its images are."""
    is_refused = (statuses != FAMILIAR).float().mean(0, keepdim=True) > 0.5
    return torch.where(is_refused, statuses.amin(0, keepdim=True).clamp(min=UNFAMILIAR), FAMILIAR)
