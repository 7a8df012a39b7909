"""A trained model as one module."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn

from quanvex.models.layers import build
from quanvex.models.plan import Plan
from quanvex.nn.base import CircuitLayer
from quanvex.training.calibration import Calibration


def joined(features: Sequence[Tensor]) -> Tensor:
    return features[0] if len(features) == 1 else torch.cat([part.flatten(1) for part in features], 1)


class Classifier(nn.Module):
    """From the branches' joined features to probabilities: what one fold and seed train."""

    def __init__(self, plan: Plan, classes: int) -> None:
        super().__init__()
        self.fitted, self.head, self.calibration = build(plan.fitted), build(plan.head), Calibration(classes)

    def forward(self, features: Tensor) -> Tensor:
        return self.calibration(self.head(self.fitted(features)))


class FoldNetwork(nn.Module):
    def __init__(self, plan: Plan, classes: int) -> None:
        super().__init__()
        self.tuned = nn.ModuleList(build(branch.tuning.layers if branch.tuning else []) for branch in plan.branches)
        self.classifier = Classifier(plan, classes)

    def forward(self, *features: Tensor) -> Tensor:
        return self.classifier(self.front(*features))

    def front(self, *features: Tensor) -> Tensor:
        return joined([tuned(part) for tuned, part in zip(self.tuned, features, strict=True)])


class Network(nn.Module):
    """From preprocessed images in [0, 1], one batch per branch, to the mean of the folds' probabilities."""

    def __init__(self, plan: Plan, classes: int, folds: int) -> None:
        super().__init__()
        self.frozen = nn.ModuleList(build(branch.frozen) for branch in plan.branches)
        self.folds = nn.ModuleList(FoldNetwork(plan, classes) for _ in range(folds))

    def forward(self, *images: Tensor) -> Tensor:
        features = self.features(*images)
        return torch.stack([fold(*features) for fold in self.folds]).mean(0)

    def features(self, *images: Tensor) -> list[Tensor]:
        return [frozen(batch) for frozen, batch in zip(self.frozen, images, strict=True)]

    def with_circuits(self, change: Callable[[CircuitLayer], nn.Module]) -> Self:
        """A network with each circuit layer changed, which shares every part without one."""
        shared: dict[int, Any] = {id(module): module for module in self.modules() if not circuit_layers(module)}
        return copy.deepcopy(self, shared | {id(layer): change(layer) for layer in circuit_layers(self)})


def circuit_layers(module: nn.Module) -> list[CircuitLayer]:
    return [layer for layer in module.modules() if isinstance(layer, CircuitLayer)]


@contextmanager
def outputs_of(layers: Sequence[nn.Module]) -> Iterator[list[Tensor]]:
    """A list that receives a copy of each output of these layers, as they run."""
    outputs: list[Tensor] = []
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(lambda _, __, output: outputs.append(output.clone())))
        yield outputs
