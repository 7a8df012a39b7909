"""How long the pending tasks will take, and how much disk, from timing a few steps of each."""

import math
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from quanvex.data.cache import shards
from quanvex.data.decoding import pixels
from quanvex.data.splits import Fold
from quanvex.errors import size_text
from quanvex.files import digest
from quanvex.models.layers import build, output_shape
from quanvex.models.plan import Blueprint, Branch
from quanvex.study.schedule import Pending
from quanvex.study.tasks import apply_frozen, runnable
from quanvex.study.workspace import Workspace, as_tensor
from quanvex.training.devices import precision, seeded
from quanvex.training.loop import count_batches
from quanvex.training.optimisers import make_optimiser
from quanvex.training.settings import Training

_PROBE = 4  # images
_TIMING_SECONDS = 0.03


@dataclass
class Estimate:
    seconds: float = 0
    cache_bytes: int = 0
    run_bytes: int = 0

    def __add__(self, other: "Estimate") -> "Estimate":
        return Estimate(*(ours + theirs for ours, theirs in zip(astuple(self), astuple(other), strict=True)))

    def __str__(self) -> str:
        seconds = self.seconds
        span = f"{math.ceil(seconds)} s" if seconds < 90 else f"{seconds / 60:.0f} min"
        span = f"{seconds / 3600:.1f} h" if seconds > 7200 else span
        return f"about {span}, {size_text(self.cache_bytes)} of cache and {size_text(self.run_bytes)} in the run folder"


def estimate(space: Workspace, tasks: Pending) -> Estimate:
    """Uses random weights, so it downloads nothing. It assumes that no training stops early."""
    total, probes = Estimate(), _Probes(space)
    samples = len(space.dataset)
    with seeded(space.device, "estimate"):
        for shard in [*tasks.pixels, *tasks.features]:
            seconds, row, _ = probes.branch(shard.branch)
            rows = len(range(samples)[shards(samples)[shard.shard]])
            total.seconds += rows * seconds
            total.cache_bytes += rows * row.nbytes
        for task in tasks.tunings:
            tuning = task.tuning
            step, size = probes.step(tuning.layers + tuning.head, probes.branch(task.branch)[1], tuning.training)
            total.seconds += step * _steps(space.splits.folds[task.fold], tuning.training, samples)
            total.cache_bytes += samples * probes.tuned(task.branch).nbytes
            total.run_bytes += size
        for head in tasks.heads:
            plan, fold = head.plan, space.splits.folds[head.fold]
            rows_in = [probes.tuned(branch) for branch in plan.branches]
            row = rows_in[0] if len(rows_in) == 1 else np.concatenate([part.ravel() for part in rows_in])
            row = np.zeros(output_shape(plan.fitted, row.shape), np.float32) if plan.fitted else row
            step, size = probes.step(plan.head, row, plan.training)
            total.seconds += step * _steps(fold, plan.training, len(fold.test)) * (not plan.reuses_head)
            total.run_bytes += size * head.saved + 300 * (len(fold.test) + plan.training.epochs)
        frozen = {digest(b.frozen): b for head in tasks.heads if head.saved for b in head.plan.branches}
        total.run_bytes += sum(probes.branch(branch)[2] for branch in frozen.values())
    return total


def _steps(fold: Fold, training: Training, predicted: int) -> float:
    """In training steps. Predicting a batch takes about a third of one."""
    looks = (training.epochs * len(fold.val) + predicted) / training.batch_size / 3
    return training.epochs * count_batches(len(fold.train), training.batch_size) + looks


class _Probes:
    def __init__(self, space: Workspace) -> None:
        self._space = space
        self._known: dict[str, Any] = {}

    def _once(self, measure: Callable[[], Any], *key: Any) -> Any:
        if digest(*key) not in self._known:
            self._known[digest(*key)] = measure()
        return self._known[digest(*key)]

    def branch(self, branch: Branch) -> tuple[float, np.ndarray, int]:
        """Seconds per image up to the cache, one cached row, and the bytes of the frozen weights."""

        def measure() -> tuple[float, np.ndarray, int]:
            space = self._space
            images = space.dataset.view(branch.modality)[:_PROBE]
            seconds, rows = _timed(lambda: pixels(images, space.dataset.reading, branch.preprocessing))
            frozen = build(branch.frozen)
            size = _bytes(frozen)
            if branch.frozen:
                runnable(frozen, branch, space)
                more, rows = _timed(lambda: apply_frozen(frozen, rows, branch, space.device))
                seconds += more
            return seconds / len(rows), rows[0], size

        return self._once(measure, branch.model_dump(exclude={"tuning"}))

    def tuned(self, branch: Branch) -> np.ndarray:
        row = self.branch(branch)[1]
        if not (tuning := branch.tuning):
            return row
        return self._once(lambda: np.zeros(output_shape(tuning.layers, row.shape), np.float32), branch.model_dump())

    def step(self, blueprint: Blueprint, row: np.ndarray, training: Training) -> tuple[float, int]:
        """Seconds per training step, and the bytes of the weights."""

        def measure() -> tuple[float, int]:
            device = self._space.device
            model = build(blueprint).to(device)
            optimiser = make_optimiser(model, training)
            batch = np.stack([row] * min(training.batch_size, len(self._space.dataset)))

            def run() -> float:
                optimiser.zero_grad()
                with precision(device, training.mixed_precision):
                    logits = model(as_tensor(batch.copy()).to(device)).float()
                loss = nn.functional.cross_entropy(logits, torch.zeros(len(batch), dtype=torch.long, device=device))
                loss.backward()
                optimiser.step()
                return loss.item()

            return _timed(run)[0], _bytes(model)

        return self._once(measure, blueprint, row.shape, training.model_dump())


def _timed(run: Callable[[], Any]) -> tuple[float, Any]:
    """The median time of a call after the first, which may compile, and its result."""
    result, times = run(), list[float]()
    while sum(times) < _TIMING_SECONDS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return float(np.median(times)), result


def _bytes(module: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in module.state_dict().values())
