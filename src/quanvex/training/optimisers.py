"""Optimisers and learning-rate schedules."""

import math
from collections import defaultdict

import torch
from torch.optim.lr_scheduler import LRScheduler, MultiplicativeLR

from quanvex.nn.base import CircuitLayer
from quanvex.training.adaptive import AdaptiveSGD
from quanvex.training.settings import Training


def make_optimiser(model: torch.nn.Module, training: Training) -> torch.optim.Optimizer:
    rates: dict[torch.Tensor, float] = {}
    for module in model.modules():
        rate = training.learning_rate * getattr(module, "rate_scale", 1.0)
        if isinstance(module, CircuitLayer):
            rate = training.circuit_learning_rate or rate
        if module is model or rate != training.learning_rate:
            rates |= dict.fromkeys((parameter for parameter in module.parameters() if parameter.requires_grad), rate)
    alike = defaultdict(list)
    for parameter, rate in rates.items():
        alike[rate, training.weight_decay * (parameter.ndim > 1)].append(parameter)
    groups = [{"params": own, "lr": rate, "weight_decay": decay} for (rate, decay), own in alike.items()]
    if training.optimiser == "adam":
        return torch.optim.AdamW(groups, training.learning_rate, weight_decay=0, fused=True)
    if training.optimiser == "sgd":
        return torch.optim.SGD(groups, training.learning_rate, momentum=0.9, fused=True)
    return AdaptiveSGD(groups, training.learning_rate, printed=training.optimiser == "adaptive-printed")


def make_schedule(optimiser: torch.optim.Optimizer, schedule: str, steps: int) -> LRScheduler:
    """It multiplies the rate step by step, and so combines with an optimiser that changes the rate itself."""
    for group in optimiser.param_groups:
        group["lr"] *= _rate_factor(schedule, 0, steps)
    return MultiplicativeLR(
        optimiser, lambda at: _rate_factor(schedule, at, steps) / _rate_factor(schedule, at - 1, steps)
    )


def _rate_factor(schedule: str, step: int, steps: int) -> float:
    if schedule == "steps":
        return 0.9 ** (step / 1000)
    if schedule == "cosine":
        return min((step + 1) / (0.1 * steps), (1 + math.cos(math.pi * step / steps)) / 2)
    return 1.0
