"""The training loop of every recipe and control."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from quanvex.errors import DivergedError
from quanvex.stats.metrics import point_metrics
from quanvex.training.adaptive import AdaptiveSGD
from quanvex.training.devices import precision
from quanvex.training.optimisers import make_optimiser, make_schedule
from quanvex.training.settings import Training

Inputs = Callable[[np.ndarray], Tensor]  # from sample indices to a batch on the CPU

_BATCH_NORMS = (torch.nn.BatchNorm1d, torch.nn.BatchNorm2d)


@dataclass(frozen=True)
class History:
    epochs: list[dict[str, float | None]]
    kept: int  # counted from 1
    diverged: bool  # after at least one good epoch


def fit(
    model: torch.nn.Module,
    inputs: Inputs,
    labels: np.ndarray,
    train: np.ndarray,
    val: np.ndarray,
    training: Training,
    device: torch.device,
) -> History:
    """Train a model that gives logits, and leave it at its best epoch. It sees the rows `train` and `val` alone."""
    optimiser = make_optimiser(model.to(device), training)
    batches = count_batches(len(train), training.batch_size)
    schedule = make_schedule(optimiser, training.schedule, batches * training.epochs)
    penalties = [layer.penalty for layer in model.modules() if hasattr(layer, "penalty")]
    norms = [layer for layer in model.modules() if training.norms_from_data and isinstance(layer, _BATCH_NORMS)]
    targets = torch.as_tensor(labels)
    weights = _class_weights(targets, train, training.balanced)

    epochs: list[dict[str, float | None]] = []
    best, kept, state = (-math.inf, -math.inf), 0, None
    for epoch in range(1, training.epochs + 1):
        start, group = time.perf_counter(), optimiser.param_groups[0]
        record = {"learning_rate": group["lr"], "momentum": group.get("momentum") or group["betas"][0]}
        totals = torch.zeros(2, device=device)
        model.train()
        for batch in np.array_split(train[torch.randperm(len(train)).numpy()], batches):
            for norm in norms:  # A plain mean of the first ten batches, and then PyTorch's own moving one.
                norm.momentum = max(0.1, 1 / (1 + int(norm.num_batches_tracked or 0)))
            target = targets[batch].to(device)
            with precision(device, training.mixed_precision):
                logits = model(inputs(batch).to(device)).float()
            losses = cross_entropy(logits, target, reduction="none", label_smoothing=training.smoothing)
            loss = (losses * weights[batch].to(device)).mean()
            optimiser.zero_grad()
            (loss + sum(penalty() for penalty in penalties) / len(train)).backward()  # type: ignore[operator]
            if training.clip:
                torch.nn.utils.clip_grad_norm_(model.parameters(), training.clip)
            optimiser.step()
            schedule.step()
            totals += torch.stack([loss.detach() * len(batch), (logits.argmax(1) == target).sum()])

        logits = infer(model, inputs, val, device, training)
        losses = cross_entropy(logits, targets[val], reduction="none")
        val_loss = (losses * _class_weights(targets, val, training.balanced)[val]).mean().item()
        train_loss, train_accuracy = (totals / len(train)).tolist()
        if diverged := not math.isfinite(val_loss + train_loss):
            break
        scores = point_metrics(labels[val], logits.double().softmax(1).numpy())
        record |= {"loss": train_loss, "accuracy": train_accuracy, "val_loss": val_loss}
        epochs.append(record | {f"val_{k}": v for k, v in scores.items()} | {"seconds": time.perf_counter() - start})
        if isinstance(optimiser, AdaptiveSGD):
            optimiser.observe(val_loss)
        # Ties, which are common on a small validation set, go to the lower loss.
        merit = (scores | {"last": epoch}).get(training.keep) or 0.0, -val_loss
        if merit > best:
            best, kept, state = merit, epoch, copy.deepcopy(model.state_dict())
        elif training.patience and epoch - kept >= training.patience:
            break
    if state is None:
        raise DivergedError(f"Training diverged at a learning rate of {training.learning_rate:g}. Set a lower one.")
    model.load_state_dict(state)
    return History(epochs, kept, diverged)


@torch.no_grad()
def infer(model: torch.nn.Module, inputs: Inputs, rows: np.ndarray, device: torch.device, training: Training) -> Tensor:
    """The model's float32 outputs for these rows, on the CPU."""
    model.to(device).eval()
    with precision(device, training.mixed_precision):
        batches = np.array_split(rows, math.ceil(len(rows) / (2 * training.batch_size)))
        return torch.cat([model(inputs(batch).to(device)).float().cpu() for batch in batches])


def count_batches(samples: int, batch_size: int) -> int:
    """Batches are of nearly equal size, and never a single sample, which batch norm cannot take."""
    return max(1, min(math.ceil(samples / batch_size), samples // 2))


def _class_weights(targets: Tensor, rows: np.ndarray, balanced: bool) -> Tensor:
    """A weight for every sample, averaging 1 over `rows`."""
    if not balanced:
        return torch.ones(len(targets))
    counts = torch.bincount(targets[rows], minlength=int(targets.max()) + 1)
    return (len(rows) / (counts > 0).sum() / counts.clamp(min=1))[targets]
