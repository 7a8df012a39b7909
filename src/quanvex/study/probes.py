"""Short trials of the distinct pieces of a study's work, on the threads that their tasks will have."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import psutil
import torch
from torch import Tensor, nn

from quanvex.data.bags import Bags
from quanvex.data.decoding import decode, frames_of, pixels
from quanvex.data.splits import Fold
from quanvex.engines.preparing import probing
from quanvex.errors import DivergedError, QuanvexError, size_text
from quanvex.files import digest
from quanvex.models.keys import key_form
from quanvex.models.layers import Layer, build, build_frozen
from quanvex.models.network import as_tensor
from quanvex.models.plan import Branch, Plan
from quanvex.models.rehearsal import joined_shape, output_shape, output_width, rehearse_layers
from quanvex.models.trust import blame
from quanvex.study.tasks import FrozenStage, HeadTask, TuningTask
from quanvex.study.workspace import Workspace
from quanvex.training.descent import Descent, infer
from quanvex.training.devices import computing, seeded
from quanvex.training.instances import SliceSampler, slices_a_visit, visits_an_epoch
from quanvex.training.learner import FoldData
from quanvex.training.support_vectors import MOST_ROWS, MOST_ROWS_TO_CHOOSE, SupportVectors

_PROBED_IMAGES = 4
_TIMING_SECONDS = 0.06
_LONG_STEP_SECONDS = 1
_ENDLESS = 10**9  # The steps of a schedule that stays at its start.
_SECONDS_AN_EPOCH = 0.001  # for its metrics
_SECONDS_A_PRODUCT = 2e-11
_SECONDS_TO_SOLVE_AN_ENTRY = 2e-8


@dataclass(frozen=True)
class TrainingTrial:
    """What a few steps have shown of training some layers."""

    learner: Descent
    seconds_a_step: float
    seconds_a_prediction: float  # of one instance
    weight_bytes: int
    step_bytes: int  # of weights, gradients, the optimiser's state and activations
    seconds_to_solve: float = 0  # for a kernel machine, which takes no steps

    def seconds_an_epoch(self, fold: Fold, bags: Bags) -> float:
        steps, validated = self.learner.count_steps(bags.only(fold.train)), bags.only(fold.val).instances
        if self.learner.perturbation:  # The trial took plain steps, and each step of an attack is like one.
            steps *= 1 + self.learner.perturbation.steps
        return _SECONDS_AN_EPOCH + steps * self.seconds_a_step + validated * self.seconds_a_prediction


def cached_row(branch: Branch) -> np.ndarray:
    """Return zeros like those that the cache holds for one image of this branch."""
    dtype = branch.storage if branch.frozen else "uint16"
    return np.zeros(output_shape(branch.frozen, branch.preprocessing.shape), dtype)


class Probes:
    """The trials for one workspace, each made once.

    Unless they are `timed`, each kind of step runs just once, which finds its memory and any fault. Unless they may
    `download`, backbones have random weights.
    """

    def __init__(self, workspace: Workspace, *, timed: bool = False, download: bool = True) -> None:
        self.workspace, self._timed, self._download = workspace, timed, download
        self._seconds_an_image: dict[str, float] = {}
        self._trials: dict[str, TrainingTrial] = {}

    def seconds_an_image(self, branch: Branch) -> float:
        """Return the time that it takes to get one image into the cache."""
        key = branch.model_dump_json(exclude={"tuning"})
        if key not in self._seconds_an_image:
            with computing(self.workspace.device, 1), seeded(self.workspace.device, "estimate"):
                self._seconds_an_image[key] = self._time_image(branch) if self._timed else 0
        return self._seconds_an_image[key]

    def tuning(self, task: TuningTask) -> TrainingTrial:
        tuning, threads = task.tuning, task.threads(self.workspace)
        return self._trial(tuning.layers + tuning.head, cached_row(task.branch), tuning.learner, threads)

    def head(self, task: HeadTask) -> TrainingTrial:
        plan, (branch, *others) = task.plan, task.plan.branches
        if plan.fitted or branch.tuning or others:
            row = np.zeros(output_shape(plan.fitted, joined_shape(plan.branches)), np.float32)
        else:
            row = cached_row(branch)
        if isinstance(plan.learner, SupportVectors):
            return self._of_kernel_machine(plan, plan.learner, row)
        if not rehearse_layers(plan.head, (1, *row.shape)).trains:  # A reused head may only pick outputs.
            return TrainingTrial(plan.descent, 0, 0, 0, 0)
        return self._trial(plan.head, row, plan.descent, threads=1)

    @property
    def _training_bags(self) -> Bags:
        return self.workspace.samples.bags.only(self.workspace.splits.folds[0].train)

    def _of_kernel_machine(self, plan: Plan, learner: SupportVectors, row: np.ndarray) -> TrainingTrial:
        """Count the entries of the kernel matrices, since blank inputs would say nothing of the solver's time."""
        train, classes = self._training_bags.instances, len(self.workspace.samples.classes)
        rows, to_choose = min(train, MOST_ROWS), min(train, MOST_ROWS_TO_CHOOSE)
        width, machines = output_width(plan.head[:-1], row.shape), 1 if classes == 2 else classes
        entries = rows**2 + 2 * len(learner.scales) * to_choose**2
        solved = machines * (rows**2 + len(learner.scales) * len(learner.costs) * to_choose**2)
        seconds = _SECONDS_A_PRODUCT * (width + 100) * entries + _SECONDS_TO_SOLVE_AN_ENTRY * solved
        support_bytes = 4 * rows * width
        needed = 8 * rows**2 + 4 * support_bytes
        if needed > psutil.virtual_memory().available:
            raise QuanvexError(f"This kernel machine needs {size_text(needed)} of memory. Use fewer qubits.")
        return TrainingTrial(plan.descent, 0, _SECONDS_A_PRODUCT * width * rows, support_bytes, needed, seconds)

    def _trial(self, layers: list[Layer], row: np.ndarray, learner: Descent, threads: int) -> TrainingTrial:
        key = digest(key_form(layers), row.shape, str(row.dtype), learner.model_dump(), threads)
        if key not in self._trials:
            with computing(self.workspace.device, threads), seeded(self.workspace.device, "estimate"), probing():
                try:
                    self._trials[key] = self._try_training(build(layers), row, learner)
                except RuntimeError as error:  # PyTorch raises this for layers that run, but cannot train together.
                    kinds, reason = ", ".join(layer.kind for layer in layers), blame(error) or error
                    raise QuanvexError(f"A training step of the layers {kinds} fails: {reason}") from error
        return self._trials[key]

    def _time_image(self, branch: Branch) -> float:
        samples = self.workspace.samples
        images = samples.images_of(branch.modality, slice(_PROBED_IMAGES))
        frames = frames_of(images, samples.reading)
        seconds = _median_seconds(lambda: decode(frames, branch.preprocessing)) / len(images)
        if not branch.frozen:
            return seconds
        if self._download:  # The graph that this compiles is cached for the tasks.
            frozen = FrozenStage(build_frozen(branch.frozen), branch, self.workspace)
        else:
            frozen = FrozenStage(build(branch.frozen), branch, self.workspace, cached=False)
        resized = pixels(images, samples.reading, branch.preprocessing)
        frozen(resized)
        return seconds + _median_seconds(lambda: frozen(resized)) / frozen.batch_size

    def _try_training(self, head: nn.Module, row: np.ndarray, learner: Descent) -> TrainingTrial:
        """Take the learner's own steps, on copies of one row."""
        device, bags = self.workspace.device, self._training_bags
        steps_an_epoch = learner.count_steps(bags)
        batch_size = max(2, math.ceil(visits_an_epoch(bags).sum() * slices_a_visit(bags) / steps_an_epoch))
        stepping = learner.model_copy(update={"batch_size": batch_size})
        copies = np.stack([row] * batch_size)
        model, optimiser, schedule = learner.prepare(head.to(device), steps=_ENDLESS)

        def inputs(rows: np.ndarray) -> Tensor:
            return as_tensor(copies[rows % batch_size])

        def train(steps: int) -> float:
            rows, start = np.arange(steps * batch_size), time.perf_counter()
            with suppress(DivergedError):  # That it does so on blank inputs says nothing of real ones.
                data = FoldData(inputs, rows % 2, rows, rows, device)
                stepping.train_once(model, data, optimiser, schedule, SliceSampler(data.bags))
            return time.perf_counter() - start

        activations: dict[int, int] = {}

        def note_size(saved: Tensor) -> Tensor:
            activations[saved.data_ptr()] = saved.nbytes
            return saved

        try:
            with torch.autograd.graph.saved_tensors_hooks(note_size, lambda saved: saved):
                train(steps=1)  # This also compiles whatever must be.
        except RuntimeError:  # A layer that uses `torch.func` or sparse tensors cannot be watched so.
            train(steps=1)
        weights = sum(tensor.nbytes for tensor in head.state_dict().values())
        step_bytes = 6 * weights + 2 * sum(activations.values()) + 4 * copies.nbytes
        if not self._timed:
            return TrainingTrial(learner, 0, 0, weights, step_bytes)

        seconds_a_step = train(steps=1)
        if seconds_a_step < _LONG_STEP_SECONDS:  # The first steps are slow, while memory is still being paged in.
            steps = min(math.ceil(_TIMING_SECONDS / seconds_a_step), steps_an_epoch)
            seconds_a_step = (train(steps) + train(steps)) / (2 * steps)
        rows, predicting = np.arange(batch_size), 0.0
        with suppress(DivergedError):
            predicting = _median_seconds(lambda: infer(model, inputs, rows, device, batch_size))
        return TrainingTrial(learner, seconds_a_step, predicting / batch_size, weights, step_bytes)


def _median_seconds(work: Callable[[], object]) -> float:
    times: list[float] = []
    while sum(times) < _TIMING_SECONDS / 2:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))
