"""A trained model as one module."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from quanvex.data.preprocessing import LEVELS
from quanvex.models.familiarity import Check
from quanvex.models.layers import build
from quanvex.models.plan import Plan
from quanvex.training.calibration import Calibration
from quanvex.training.instances import pooled_as_one


def as_tensor(rows: np.ndarray) -> Tensor:
    """Return cached rows as a model takes them. Pixels are the only thing that is cached as uint16."""
    if rows.dtype == np.uint16:
        return torch.from_numpy(rows.astype(np.float32)).mul_(1 / LEVELS)
    return torch.from_numpy(rows)


def joined(features: Sequence[Tensor]) -> Tensor:
    """Join the branches' features. Those of a single branch keep their shape."""
    if len(features) == 1:
        return features[0]
    return torch.cat([part.flatten(1) for part in features], 1)


class Classifier(nn.Module):
    """What one fold and seed train: the way from the branches' joined features to probabilities."""

    def __init__(self, plan: Plan, classes: int) -> None:
        super().__init__()
        self.fitted, self.head, self.calibration = build(plan.fitted), build(plan.head), Calibration(classes)

    def forward(self, features: Tensor, as_one: bool = False) -> Tensor:
        logits = self.head(self.fitted(features))
        return self.calibration(pooled_as_one(logits) if as_one else logits)


class FoldNetwork(nn.Module):
    """One fold's model, from the frozen layers' features of each branch to probabilities."""

    def __init__(self, plan: Plan, classes: int) -> None:
        super().__init__()
        self.tuned = nn.ModuleList(build(branch.tuning.layers if branch.tuning else []) for branch in plan.branches)
        self.classifier = Classifier(plan, classes)

    def forward(self, *features: Tensor, as_one: bool = False) -> Tensor:
        return self.classifier(joined([tuned(part) for tuned, part in zip(self.tuned, features, strict=True)]), as_one)


class Network(nn.Module):
    """The way from preprocessed images in [0, 1], one batch for each branch, to the folds' mean probabilities."""

    def __init__(self, plan: Plan, classes: int, folds: int, *, has_checks: bool = False) -> None:
        super().__init__()
        self.frozen = nn.ModuleList(build(branch.frozen) for branch in plan.branches)
        self.folds = nn.ModuleList(FoldNetwork(plan, classes) for _ in range(folds))
        self.checks = nn.ModuleList(Check(branch.preprocessing.size, folds) for branch in plan.branches if has_checks)

    def forward(self, *images: Tensor, as_one: bool = False) -> Tensor:
        """Return each image's probabilities, or `as_one` those of the volume or the patient that they make up."""
        features = self.features(*images)
        # A fold's first layer may work in place, so each gets a copy.
        return torch.stack([fold(*(part.clone() for part in features), as_one=as_one) for fold in self.folds]).mean(0)

    def features(self, *images: Tensor) -> list[Tensor]:
        """Return what the frozen layers, which all folds share, make of each branch's images."""
        return [frozen(batch) for frozen, batch in zip(self.frozen, images, strict=True)]

    def statuses(self, images: Sequence[Tensor], folds: Sequence[int]) -> Tensor:
        """Return for each image whether these folds find it familiar, unfamiliar or blank: its worst of any branch."""
        of_branches = [check(batch, folds) for check, batch in zip(self.checks, images, strict=False)]
        return torch.stack([torch.zeros_like(images[0][:, 0, 0, 0], dtype=torch.long), *of_branches]).amax(0)

    def only(self, fold: int | None) -> "Network":
        """Return a copy that answers by one fold's model and shares its layers, or for None this network."""
        if fold is None:
            return self
        other = copy.copy(self)
        other._modules = self._modules | {"folds": nn.ModuleList([self.fold(fold)])}
        return other

    def fold(self, number: int) -> FoldNetwork:
        """Return one fold's model, counted from 0."""
        fold = self.folds[number]
        assert isinstance(fold, FoldNetwork)
        return fold
