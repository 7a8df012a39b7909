"""How long the pending tasks will take, and how much disk and memory, from trying a little of each."""

import math
from dataclasses import dataclass

import numpy as np
import psutil

from quanvex.data.cache import MOST_HELD_BYTES
from quanvex.errors import size_text
from quanvex.files import digest
from quanvex.models.keys import key_form
from quanvex.models.plan import Branch
from quanvex.models.rehearsal import joined_shape, output_shape, rehearse_layers
from quanvex.study.local import affordable_jobs
from quanvex.study.probes import Probes, cached_row
from quanvex.study.schedule import PendingTasks
from quanvex.study.tasks import MOST_ROWS_TO_FIT, FeatureTask, HeadTask, TuningTask
from quanvex.training.blending import Blending
from quanvex.training.descent import Descent

_BYTES_A_RECORDED_ROW = 300  # for a test sample's probabilities, or an epoch's measures
_SECONDS_A_TASK = 0.03  # to build a head, calibrate it and store its result
_WORKER_START_SECONDS = 4
_FURTHER_CORE_GAIN = 0.7  # Cores share their cache, their memory and their power.
_SECOND_THREAD_GAIN = 0.25  # of a second logical core on one physical core


@dataclass(frozen=True)
class CostEstimate:
    """The time and the disk space that training is expected to take."""

    seconds: float = 0
    cache_bytes: int = 0
    run_bytes: int = 0

    def __add__(self, other: "CostEstimate") -> "CostEstimate":
        return CostEstimate(
            self.seconds + other.seconds, self.cache_bytes + other.cache_bytes, self.run_bytes + other.run_bytes
        )

    def __str__(self) -> str:
        if self.seconds < 90:
            span = f"{math.ceil(self.seconds)} s"
        elif self.seconds <= 7200:
            span = f"{self.seconds / 60:.0f} min"
        else:
            span = f"{self.seconds / 3600:.1f} h"
        return f"about {span}, {size_text(self.cache_bytes)} of cache and {size_text(self.run_bytes)} in the run folder"


def estimate_cost(probes: Probes, tasks: PendingTasks, jobs: int) -> CostEstimate:
    """Estimate what these tasks cost if `jobs` of them run at a time. The seconds need probes that are timed."""
    workspace = probes.workspace
    stages = [
        [_of_features(probes, task) for task in [*tasks.pixels, *tasks.features]],
        [_of_tuning(probes, task) for task in tasks.tunings],
        [_of_head(probes, task) for task in tasks.heads],
    ]
    total = sum((cost for stage in stages for cost in stage), CostEstimate())
    saved = [branch for head in tasks.heads if head.saved for branch in head.plan.branches]
    frozen = {digest(key_form(branch.frozen)): branch for branch in saved}.values()
    frozen_bytes = sum(_frozen_bytes(branch) for branch in frozen)

    jobs = affordable_jobs(jobs, largest_task_bytes(probes, tasks))
    # Tasks that take several threads run fewer at a time.
    threads = max((task.threads(workspace) for task in tasks.tunings), default=1)
    at_a_time = [jobs, min(jobs, workspace.cores // threads), jobs]
    seconds = sum(_in_parallel(stage, count) for stage, count in zip(stages, at_a_time, strict=True))
    if jobs > 1:
        seconds = min(total.seconds, seconds + _WORKER_START_SECONDS * (1 - 1 / jobs))
    return CostEstimate(seconds, total.cache_bytes, total.run_bytes + frozen_bytes)


def largest_task_bytes(probes: Probes, tasks: PendingTasks) -> int:
    """Estimate the memory that a process needs for the largest of these tasks, with the inputs that it holds."""
    samples = probes.workspace.samples.bags.instances

    def held(branch: Branch) -> int:
        size = samples * cached_row(branch).nbytes
        return size if size <= MOST_HELD_BYTES else 0

    sizes = [0]
    for shard in [*tasks.pixels, *tasks.features]:
        pixels_and_features = 2 * math.prod(shard.branch.preprocessing.shape) + cached_row(shard.branch).nbytes
        # A backbone's weights are held as published, in the module, in its graph and compiled.
        sizes.append(2 * len(shard.rows) * pixels_and_features + 6 * _frozen_bytes(shard.branch))
    for front in tasks.tunings:
        tuned = 2 * _feature_bytes([front.branch], samples)
        sizes.append(probes.tuning(front).step_bytes + held(front.branch) + tuned)
    for head in tasks.heads:
        branches = head.plan.branches
        size = probes.head(head).step_bytes
        size += sum(_feature_bytes([branch], samples) if branch.tuning else held(branch) for branch in branches)
        if head.plan.fitted:  # Fitting makes copies of its rows, some in float64.
            size += 5 * _feature_bytes(branches, min(samples, MOST_ROWS_TO_FIT))
            size += 2 * 4 * samples * math.prod(output_shape(head.plan.fitted, joined_shape(branches)))
        sizes.append(size)
    return max(sizes)


def _of_features(probes: Probes, task: FeatureTask) -> CostEstimate:
    images = len(task.rows)
    return CostEstimate(images * probes.seconds_an_image(task.branch), images * cached_row(task.branch).nbytes)


def _of_tuning(probes: Probes, task: TuningTask) -> CostEstimate:
    workspace, trial, bags = probes.workspace, probes.tuning(task), probes.workspace.samples.bags
    seconds = bags.instances * trial.seconds_a_prediction
    if not task.trained(workspace):
        fold = workspace.fold(task.fold, task.share)
        seconds += _expected_epochs(task.tuning.learner) * trial.seconds_an_epoch(fold, bags)
    return CostEstimate(seconds, _feature_bytes([task.branch], bags.instances), trial.weight_bytes)


def _of_head(probes: Probes, task: HeadTask) -> CostEstimate:
    fold, trial, learner = probes.workspace.fold(task.fold, task.plan.train_share), probes.head(task), task.plan.learner
    bags = probes.workspace.samples.bags
    predictions = bags.only(fold.val).instances + bags.only(fold.test).instances
    seconds = _SECONDS_A_TASK + trial.seconds_to_solve + predictions * trial.seconds_a_prediction
    if isinstance(learner, Descent):
        seconds += _expected_epochs(learner) * trial.seconds_an_epoch(fold, bags)
    run_bytes = _BYTES_A_RECORDED_ROW * (len(fold.test) + task.plan.descent.epochs)
    if task.saved:
        run_bytes += trial.weight_bytes
    return CostEstimate(seconds, run_bytes=run_bytes)


def _expected_epochs(learner: Descent) -> float:
    """Return the epochs. With early stopping, a head is taken to be at its best after half its patience."""
    if isinstance(learner, Blending) and learner.cnn_epochs:  # The CNNs take most of a step's time.
        return learner.cnn_epochs
    if not learner.patience:
        return learner.epochs
    return min(learner.epochs, 1.5 * learner.patience)


def _in_parallel(costs: list[CostEstimate], jobs: int) -> float:
    """Return the seconds of one stage's tasks if `jobs` run at a time."""
    physical = psutil.cpu_count(logical=False) or jobs
    speed = 1 + _FURTHER_CORE_GAIN * (min(jobs, physical) - 1) + _SECOND_THREAD_GAIN * max(0, jobs - physical)
    seconds = np.array([0, *(cost.seconds for cost in costs)])
    return float(max(seconds.sum() / speed, seconds.max()))


def _frozen_bytes(branch: Branch) -> int:
    return rehearse_layers(branch.frozen, (1, *branch.preprocessing.shape)).weight_bytes


def _feature_bytes(branches: list[Branch], samples: int) -> int:
    return 4 * samples * math.prod(joined_shape(branches))
