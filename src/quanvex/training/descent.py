"""Gradient descent: the training loop of every recipe and control."""

import copy
import inspect
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim.lr_scheduler import LRScheduler, MultiplicativeLR

from quanvex.data.bags import Bags
from quanvex.errors import DivergedError
from quanvex.nn.swapping import quantum_layers
from quanvex.stats.metrics import point_metrics
from quanvex.training.adaptive import AdaptiveSGD
from quanvex.training.devices import mixed_precision
from quanvex.training.instances import Draw, SliceSampler, losses_of, pooled, slices_a_visit, visits_an_epoch
from quanvex.training.learner import Epoch, FoldData, History, Inputs, Learner
from quanvex.training.perturbations import Perturbation, wrongness
from quanvex.training.wide_input import with_wide_input_fused

Optimiser = Literal["adam", "sgd", "plain-sgd", "adaptive", "adaptive-printed"]

_VALUES_IN_CACHE, _LEAST_ROWS = 2_000_000, 4  # A batch of large inputs is slower for each than a few of them.
_ANCHOR_ROWS = 64
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d)
_OPTIMISER_NAMES = {
    "adam": "Adam",
    "sgd": "SGD with momentum 0.9",
    "plain-sgd": "SGD without momentum",
    "adaptive": "SGD with loss-driven momentum and a rate that falls by 1% an epoch",
    "adaptive-printed": "SGD with loss-driven momentum in its printed form and a rate that falls by 1% an epoch",
}
_SCHEDULE_NAMES = {
    "steps": "multiplied by 0.9 per 1,000 steps",
    "cosine": "a linear warm-up over a tenth of the steps and a cosine decay to 0",
}
_MEASURE_NAMES = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "auc": "AUC", "loss": "loss"}


class Descent(Learner):
    """Minimise the cross-entropy by gradient descent, and keep the best epoch. `Recipe.descent` makes one.

    If a layer has a method `penalty`, what it returns joins the loss, divided by the number of training samples.

    Attributes:
        epochs: The most passes over the training rows.
        batch_size: The samples in one step. Of volumes or patients a step takes fewer, with up to 8 images of each.
        learning_rate: The rate at the start. A layer's attribute `rate_scale` multiplies it for that layer.
        optimiser: "adam", "sgd" (momentum 0.9), "plain-sgd" (none), or "adaptive" and "adaptive-printed" for
            `qx.AdaptiveSGD`.
        schedule: "steps" multiplies the rate by 0.9 per 1,000 steps. "cosine" warms up for a tenth of the steps, and
            then falls to 0.
        circuit_learning_rate: Another rate for the circuits' weights.
        weight_decay: The weight decay on matrices, which is decoupled under "adam".
        clip: The largest norm of the gradient.
        balanced: Whether each class weighs equally in the loss.
        smoothing: The label smoothing.
        keep: The epoch that is kept is the best at this on the validation rows, or the "last".
        patience: Training stops after so many epochs without a better one.
        mixed_precision: Whether to train in bfloat16, where the processor is fast at it. Predictions are in float32.
        anchor: The weight, counted in training rows, of a prior that the head's logits are its first inputs. It is the
            mean squared difference between them, on training rows with noise added.
        norms_from_data: Whether batch norms start from the first batches' statistics. Quanvex sets this for CT on
            a fixed scale, which varies so little that the usual variance of 1 takes a hundred steps to forget.
        perturbation: What happens to the training images. Quanvex sets this from the setting `perturb`.
    """

    kind: Literal["descent"] = "descent"
    epochs: int = Field(ge=1)
    batch_size: int = Field(ge=2)
    learning_rate: float = Field(gt=0)
    optimiser: Optimiser = "adam"
    schedule: Literal["constant", "steps", "cosine"] = "constant"
    circuit_learning_rate: float | None = None
    weight_decay: float = 0.0
    clip: float | None = None
    balanced: bool = False
    smoothing: float = 0.0
    keep: Literal["accuracy", "balanced_accuracy", "auc", "loss", "last"] = "loss"
    patience: int | None = None
    mixed_precision: bool = False
    norms_from_data: bool = False
    anchor: float = Field(default=0.0, ge=0)
    perturbation: Perturbation | None = None

    def describe(self) -> str:
        name, details = _OPTIMISER_NAMES[self.optimiser], [f"learning rate {self.learning_rate:g}"]
        if self.optimiser == "adam" and self.weight_decay:
            name = "AdamW"
        if self.circuit_learning_rate:
            details.append(f"{self.circuit_learning_rate:g} for the circuit")
        if self.schedule != "constant":
            details.append(_SCHEDULE_NAMES[self.schedule])
        if self.weight_decay:
            details.append(f"weight decay {self.weight_decay:g} on matrices")
        if self.clip:
            details.append(f"gradients clipped to a norm of {self.clip:g}")
        details.append(f"batches of {self.batch_size}")
        if self.balanced:
            details.append("classes weighted equally")
        if self.smoothing:
            details.append(f"label smoothing {self.smoothing:g}")
        if self.anchor:
            details.append(f"with a pull towards the front end's logits that weighs as {self.anchor:g} samples")
        if self.perturbation:
            details.append(self.perturbation.describe())
        if self.mixed_precision:
            details.append("in bfloat16 if the processor has it")
        epochs = f"{self.epochs} epochs"
        if self.patience:
            epochs = f"up to {epochs}, stopping after {self.patience} without gain"
        kept = "the last epoch"
        if self.keep != "last":
            kept = f"the epoch with the best validation {_MEASURE_NAMES[self.keep]}"
        return f"on the cross-entropy with {name} ({', '.join(details)}) for {epochs}, keeping {kept}"

    def fit(self, head: nn.Module, data: FoldData) -> History:
        steps = self.count_steps(data.bags.only(data.train)) * self.epochs
        model, optimiser, schedule = self.prepare(head.to(data.device), steps)
        sampler = SliceSampler(data.bags)
        epochs: list[Epoch] = []
        best_merit, kept, kept_state = (-math.inf, -math.inf), 0, None
        diverged = False
        for number in range(1, self.epochs + 1):
            epoch = self._run_epoch(model, data, optimiser, schedule, sampler)
            if epoch is None:
                diverged = True
                break
            epochs.append(epoch)
            if isinstance(optimiser, AdaptiveSGD):
                optimiser.observe(epoch.val_loss)
            merit = self._merit(epoch, number)
            if merit > best_merit:
                best_merit, kept, kept_state = merit, number, _copied(head.state_dict())
            elif self.patience and number - kept >= self.patience:
                break
        if kept_state is None:
            raise DivergedError(
                f"Training diverged at a learning rate of {self.learning_rate:g}. Set a lower one, or look for a layer "
                "that gives infinite values."
            )
        head.load_state_dict(kept_state)
        return History(epochs, kept, diverged)

    def prepare(self, head: nn.Module, steps: int) -> tuple[nn.Module, torch.optim.Optimizer, LRScheduler]:
        """Return the module through which the head trains fastest, its optimiser, and the schedule of so many steps."""
        optimiser = self.make_optimiser(head)
        schedule = self._make_schedule(optimiser, steps)
        if isinstance(optimiser, torch.optim.AdamW) and not (self.clip or self.mixed_precision or self.perturbation):
            return with_wide_input_fused(head, optimiser), optimiser, schedule
        return head, optimiser, schedule

    def count_batches(self, samples: int) -> int:
        """Count an epoch's batches. They are of nearly equal size, and never one sample, which batch norm refuses."""
        return max(1, min(math.ceil(samples / self.batch_size), samples // 2))

    def count_steps(self, bags: Bags) -> int:
        """Count an epoch's steps on these samples. A step of n images a sample takes `batch_size` / sqrt(n) samples."""
        visits = int(visits_an_epoch(bags).sum())
        return min(self.count_batches(math.ceil(visits * math.sqrt(slices_a_visit(bags)))), max(1, visits // 2))

    def make_optimiser(self, model: nn.Module) -> torch.optim.Optimizer:
        """Make the optimiser, with one group of parameters for each learning rate and weight decay."""
        rates = dict.fromkeys(model.parameters(), self.learning_rate)
        circuits = quantum_layers(model)
        angles = {parameter for circuit in circuits for parameter in circuit.parameters()}
        for module in model.modules():
            rate = self.learning_rate * getattr(module, "rate_scale", 1.0)
            if module in circuits and self.circuit_learning_rate:
                rate = self.circuit_learning_rate
            if rate != self.learning_rate:
                rates |= dict.fromkeys(module.parameters(), rate)
        alike = defaultdict(list)
        for parameter, rate in rates.items():
            if parameter.requires_grad:
                decay = self.weight_decay if parameter.ndim > 1 and parameter not in angles else 0.0
                alike[rate, decay].append(parameter)
        groups = [{"params": group, "lr": rate, "weight_decay": decay} for (rate, decay), group in alike.items()]
        if self.optimiser == "adam":
            return torch.optim.AdamW(groups, self.learning_rate, weight_decay=0, fused=True)
        if self.optimiser == "sgd":
            return torch.optim.SGD(groups, self.learning_rate, momentum=0.9, fused=True)
        if self.optimiser == "plain-sgd":
            return torch.optim.SGD(groups, self.learning_rate, fused=True)
        return AdaptiveSGD(groups, self.learning_rate, printed=self.optimiser == "adaptive-printed")

    def _make_schedule(self, optimiser: torch.optim.Optimizer, steps: int) -> LRScheduler:
        """Multiply the rate step by step, which combines with an optimiser that changes the rate itself."""

        def factor(step: int) -> float:
            if self.schedule == "steps":
                return 0.9 ** (step / 1000)
            if self.schedule == "cosine":
                return min((step + 1) / (0.1 * steps), (1 + math.cos(math.pi * step / steps)) / 2)
            return 1.0

        for group in optimiser.param_groups:
            group["lr"] *= factor(0)
        return MultiplicativeLR(optimiser, lambda step: factor(step) / factor(step - 1))

    def _run_epoch(
        self,
        model: nn.Module,
        data: FoldData,
        optimiser: torch.optim.Optimizer,
        schedule: LRScheduler,
        sampler: SliceSampler,
    ) -> Epoch | None:
        """Train for one pass and then validate. Return None if the loss is no longer finite."""
        start, group = time.perf_counter(), optimiser.param_groups[0]
        learning_rate, momentum = group["lr"], group["betas"][0] if "betas" in group else group["momentum"]
        loss, accuracy = self.train_once(model, data, optimiser, schedule, sampler)
        logits = logits_of(model, data, data.val, self.batch_size, mixed=self.mixed_precision)
        losses = cross_entropy(logits, torch.as_tensor(data.labels[data.val]), reduction="none")
        val_loss = (losses * self._sample_weights(data.labels, data.val)[data.val]).mean().item()
        if not math.isfinite(val_loss + loss):
            return None
        scores = point_metrics(data.labels[data.val], logits.double().softmax(1).numpy())
        return Epoch(
            learning_rate,
            momentum,
            loss,
            accuracy,
            val_loss,
            val_accuracy=scores["accuracy"] or 0.0,
            val_balanced_accuracy=scores["balanced_accuracy"],
            val_auc=scores["auc"],
            seconds=time.perf_counter() - start,
        )

    def train_once(
        self,
        model: nn.Module,
        data: FoldData,
        optimiser: torch.optim.Optimizer,
        schedule: LRScheduler,
        sampler: SliceSampler,
    ) -> list[float]:
        """Take one step on each batch of the shuffled training rows, and return their mean loss and accuracy."""
        device, bags = data.device, data.bags.only(data.train)
        count, visited = self.count_steps(bags), np.repeat(data.train, visits_an_epoch(bags))
        rows = visited[torch.randperm(len(visited)).numpy()]
        labels = torch.as_tensor(data.labels[rows], device=device)
        sample_weights = self._sample_weights(data.labels, rows)[rows].to(device)
        penalties = [layer.penalty for layer in model.modules() if _has_penalty(layer)]
        norms = [layer for layer in model.modules() if self.norms_from_data and isinstance(layer, _BATCH_NORMS)]
        batches = np.array_split(rows, count), labels.tensor_split(count), sample_weights.tensor_split(count)
        all_logits = []
        model.train()
        for batch, targets, weights in zip(*batches, strict=True):
            for norm in norms:  # This gives a plain mean of the first ten batches, and then PyTorch's moving one.
                norm.momentum = max(0.1, 1 / (1 + int(norm.num_batches_tracked or 0)))
            draw = sampler.draw(batch)
            inputs = self._inputs(model, data, draw, targets)
            if self.anchor:
                nearby = inputs[torch.randint(len(inputs), (_ANCHOR_ROWS,))]
                inputs = torch.cat([inputs, nearby + torch.randn_like(nearby)])
            with mixed_precision(device, self.mixed_precision):
                outputs = model(inputs).float()
            logits = outputs[: len(draw.instances)] if self.anchor else outputs
            sampler.remember(draw, logits)
            if draw.bags.are_single:
                loss = self._loss(logits, targets, weights)
            else:
                loss = (losses_of(logits, targets, draw.bags, draw.counts, self.smoothing) * weights).mean()
            if self.anchor:
                departure = (outputs - inputs[:, : outputs.shape[1]]).var(1, correction=0).mean()
                loss = (len(data.train) * loss + self.anchor * departure) / (len(data.train) + self.anchor)
            if penalties:
                loss = loss + sum(penalty() for penalty in penalties) / len(rows)  # type: ignore[operator]
            optimiser.zero_grad()
            loss.backward()
            if self.clip:
                nn.utils.clip_grad_norm_(model.parameters(), self.clip)
            optimiser.step()
            schedule.step()
            all_logits.append(pooled(logits.detach(), draw.bags, draw.counts))
        logits = torch.cat(all_logits)
        return [self._loss(logits, labels, sample_weights).item(), (logits.argmax(1) == labels).float().mean().item()]

    def _inputs(self, model: nn.Module, data: FoldData, draw: Draw, labels: Tensor) -> Tensor:
        """Return what the model takes in one step. An attack gives each image of a sample that sample's label."""
        source = data.images
        if self.perturbation is None or source is None:
            return data.inputs(draw.instances).to(data.device)

        def loss_of(images: Sequence[Tensor]) -> Tensor:
            with mixed_precision(data.device, self.mixed_precision):
                return wrongness(model(source.to_inputs(images)).float(), labels[draw.bags.owners])

        images = self.perturbation([pixels(draw.instances).to(data.device) for pixels in source.pixels], loss_of)
        with torch.no_grad():
            return source.to_inputs(images)

    def _loss(self, logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        if not self.balanced:
            return cross_entropy(logits, labels, label_smoothing=self.smoothing)
        return (cross_entropy(logits, labels, reduction="none", label_smoothing=self.smoothing) * weights).mean()

    def _sample_weights(self, labels: np.ndarray, rows: np.ndarray) -> Tensor:
        """Return a weight for every sample. The weights of `rows` average 1."""
        if not self.balanced:
            return torch.ones(len(labels))
        counts = torch.bincount(torch.as_tensor(labels[rows]), minlength=int(labels.max()) + 1)
        return (len(rows) / (counts > 0).sum() / counts.clamp(min=1))[labels]

    def _merit(self, epoch: Epoch, number: int) -> tuple[float, float]:
        """Rank an epoch. Ties, which are common on a small validation set, go to the lower loss."""
        if self.keep == "last":
            return number, -epoch.val_loss
        if self.keep == "loss":
            return 0.0, -epoch.val_loss
        return getattr(epoch, f"val_{self.keep}") or 0.0, -epoch.val_loss


def _has_penalty(layer: nn.Module) -> bool:
    return inspect.isfunction(getattr(type(layer), "penalty", None))


def _copied(state: dict[str, Any]) -> dict[str, Any]:
    """Copy a module's state. `deepcopy` alone would copy all of the array that a tensor is a view of."""
    return copy.deepcopy(state, {id(value): value.clone() for value in state.values() if isinstance(value, Tensor)})


def logits_of(model: nn.Module, data: FoldData, rows: np.ndarray, batch_size: int, *, mixed: bool = False) -> Tensor:
    """Return the logits of these samples, each from all of its instances."""
    logits = infer(model, data.inputs, data.bags.instances_of(rows), data.device, batch_size, mixed=mixed)
    return pooled(logits, data.bags.only(rows))


@torch.no_grad()
def infer(
    model: nn.Module, inputs: Inputs, rows: np.ndarray, device: torch.device, batch_size: int, *, mixed: bool = False
) -> Tensor:
    """Return the model's float32 outputs for these instances, on the CPU. It takes up to two batches at a time."""
    model.to(device).eval()
    most_rows = 2 * batch_size
    if device.type == "cpu":
        most_rows = min(most_rows, max(_LEAST_ROWS, _VALUES_IN_CACHE // inputs(rows[:1]).numel()))
    with mixed_precision(device, mixed):
        batches = np.array_split(rows, math.ceil(len(rows) / most_rows))
        return torch.cat([model(inputs(batch).to(device)).float().cpu() for batch in batches])
