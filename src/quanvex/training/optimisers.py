"""Optimisers and learning-rate schedules."""

import math
from typing import Any

import torch

from quanvex.nn.base import CircuitLayer
from quanvex.training.settings import Training


def make_optimiser(model: torch.nn.Module, training: Training) -> torch.optim.Optimizer:
    quantum = {layer.weight for layer in model.modules() if isinstance(layer, CircuitLayer)}
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": training.weight_decay},
        {"params": [p for p in trained if p.ndim <= 1 and p not in quantum]},
        {
            "params": [p for p in trained if p in quantum],
            "lr": training.circuit_learning_rate or training.learning_rate,
        },
    ]
    groups = [group for group in groups if group["params"]]
    if training.optimiser == "adam":
        return torch.optim.AdamW(groups, training.learning_rate, weight_decay=0, fused=True)
    return torch.optim.SGD(groups, training.learning_rate, momentum=0.9, fused=True)


def rate_factor(schedule: str, step: int, steps: int) -> float:
    if schedule == "steps":
        return 0.9 ** (step / 1000)
    if schedule == "cosine":
        return min((step + 1) / (0.1 * steps), (1 + math.cos(math.pi * step / steps)) / 2)
    return 1.0
