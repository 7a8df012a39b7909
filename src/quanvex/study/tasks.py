"""The three stages of a study. A task is named by all that affects it, and its result appears whole or not at all."""

import functools
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from quanvex.arrays import is_intact
from quanvex.data.cache import is_cached, shards, store
from quanvex.data.decoding import pixels
from quanvex.data.survey import unchanged
from quanvex.files import digest, file_digest
from quanvex.models.bayesian import BayesianLinear
from quanvex.models.fitted import fit_in_turn
from quanvex.models.layers import build, pretrained
from quanvex.models.network import Classifier, circuit_layers, joined
from quanvex.models.plan import Branch, Plan, Tuning
from quanvex.models.saved import arrays_of, load_weights, save_weights, weights_path
from quanvex.nn import QuantumLayer
from quanvex.study.workspace import Workspace, as_tensor
from quanvex.training.devices import seeded, uses_bfloat16
from quanvex.training.loop import Inputs, fit, infer

_MOST_ROWS_TO_FIT = 20_000
_ROWS_TO_FIT_A_FRONT = 100  # each of which holds hundreds of tokens


@dataclass(frozen=True, eq=False)
class FeatureTask:
    """One shard of images through a branch's preprocessing and frozen layers, into the cache."""

    branch: Branch
    shard: int
    path: Path

    def done(self, space: Workspace) -> bool:
        return is_cached(self.path)

    def run(self, space: Workspace) -> None:
        branch, dataset = self.branch, space.dataset
        cached = space.pixel_paths(branch)[self.shard]
        images = dataset.view(branch.modality)[shards(len(dataset))[self.shard]]
        if is_cached(cached):
            rows = np.load(cached)
        else:
            with unchanged(images):
                rows = pixels(images, dataset.reading, branch.preprocessing)
        if branch.frozen:
            frozen = space.hold("frozen", branch.frozen, lambda: runnable(pretrained(branch.frozen), branch, space))
            size = 4 if space.device.type == "cpu" else 64  # small batches stay in a processor's cache
            parts = [rows[start : start + size] for start in range(0, len(rows), size)]
            rows = np.concatenate([apply_frozen(frozen, part, branch, space.device) for part in parts])
        store(self.path, rows)


def runnable(frozen: nn.Module, branch: Branch, space: Workspace) -> nn.Module:
    return frozen.to(space.device, _frozen_type(branch, space.device)).eval()


@torch.no_grad()
def apply_frozen(frozen: nn.Module, rows: np.ndarray, branch: Branch, device: torch.device) -> np.ndarray:
    features = frozen(as_tensor(rows).to(device, _frozen_type(branch, device)))
    return (features.to(getattr(torch, branch.storage))).cpu().numpy()


def _frozen_type(branch: Branch, device: torch.device) -> torch.dtype:
    return torch.bfloat16 if uses_bfloat16(device, branch.mixed_precision) else torch.float32


@dataclass(frozen=True, eq=False)
class TuningTask:
    """Train a branch's tuned layers on one fold, and cache what they make of every sample."""

    branch: Branch
    fold: int
    fold_key: str

    @functools.cached_property
    def key(self) -> str:
        return digest(self.fold_key, self.branch.model_dump(exclude_defaults=True))

    @property
    def tuning(self) -> Tuning:
        assert self.branch.tuning is not None
        return self.branch.tuning

    def weights(self, space: Workspace) -> Path:
        return weights_path(space.folder.models, self.key)

    def features(self, space: Workspace) -> Path:
        # By the weights themselves: another run may have trained the same task on another machine.
        return space.caches["features"] / f"{digest(self.key, file_digest(self.weights(space)))}.npy"

    def done(self, space: Workspace) -> bool:
        return self.trained(space) and is_cached(self.features(space))

    def trained(self, space: Workspace) -> bool:
        return is_intact(self.weights(space)) and is_intact(space.folder.result(self.key))

    def run(self, space: Workspace) -> None:
        tuning, fold, start = self.tuning, space.splits.folds[self.fold], time.perf_counter()
        inputs = space.features(self.branch)
        with seeded(space.device, "tuning", self.fold):
            if self.trained(space):
                layers = build(tuning.layers)
                load_weights(layers, self.weights(space))
            else:
                layers = pretrained(tuning.layers)
                probe = fold.train[:: 1 + len(fold.train) // _ROWS_TO_FIT_A_FRONT]
                fit_in_turn(layers.to(space.device), inputs(probe).to(space.device))
                model = nn.Sequential(layers, build(tuning.head))
                history = fit(model, inputs, space.dataset.labels, fold.train, fold.val, tuning.training, space.device)
                space.folder.save_result(self.key, arrays_of(model[1]), asdict(history) | _costs(layers, start))
                save_weights(layers, self.weights(space))
            everything = np.arange(len(space.dataset))
            store(self.features(space), infer(layers, inputs, everything, space.device, tuning.training).numpy())


@dataclass(frozen=True, eq=False)
class HeadTask:
    """Fit, train and calibrate one model on one fold with one seed, then predict the fold's test samples."""

    plan: Plan
    fold: int
    fold_key: str
    seed: int
    saved: bool  # whether its weights go into `model/`

    @functools.cached_property
    def key(self) -> str:
        return digest(self.fold_key, self.plan.model_dump(exclude_defaults=True), self.seed)

    @property
    def tunings(self) -> dict[int, TuningTask]:
        branches = enumerate(self.plan.branches)
        return {at: TuningTask(branch, self.fold, self.fold_key) for at, branch in branches if branch.tuning}

    def done(self, space: Workspace) -> bool:
        files = [space.folder.result(self.key), *[weights_path(space.folder.models, self.key)] * self.saved]
        return all(map(is_intact, files)) and all(task.trained(space) for task in self.tunings.values())

    def run(self, space: Workspace) -> None:
        plan, fold, start = self.plan, space.splits.folds[self.fold], time.perf_counter()
        labels, device = space.dataset.labels, space.device
        stage = self.fold_key, plan.model_dump(include={"branches", "fitted"})
        fitted, inputs = space.hold("fitted", stage, lambda: self._fitted_inputs(space))
        with seeded(device, self.seed, self.fold):
            classifier = Classifier(plan, len(space.dataset.classes))
            classifier.fitted, head = fitted, classifier.head
            if plan.reuses_head:
                state, facts = space.folder.load_result(self.tunings[0].key)
                head.load_state_dict({name: torch.from_numpy(array) for name, array in state.items()})
            else:
                facts = asdict(fit(head, inputs, labels, fold.train, fold.val, plan.training, device))
        # In float32, however the head was trained: these numbers are reported.
        exact = plan.training.model_copy(update={"mixed_precision": False})
        with seeded(device, "shots", self.seed, self.fold):
            val = infer(head, inputs, fold.val, device, exact)
            with _watching(head) as extras:
                test = infer(head, inputs, fold.test, device, exact)
        calibration = classifier.calibration
        calibration.fit(val, labels[fold.val], shifted=plan.decision is not None)
        threshold = plan.decision.threshold(calibration(val).numpy(), labels[fold.val]) if plan.decision else None
        if self.saved:
            save_weights(classifier, weights_path(space.folder.models, self.key))
        facts |= _costs(head, start) | {"threshold": threshold, "tunings": [task.key for task in self.tunings.values()]}
        arrays = {name: torch.cat(parts).cpu().numpy() for name, parts in extras.items()}
        space.folder.save_result(self.key, {"probabilities": calibration(test).numpy(), **arrays}, facts)

    @torch.no_grad()
    def _fitted_inputs(self, space: Workspace) -> tuple[nn.Sequential, Inputs]:
        tuned = {at: torch.from_numpy(np.load(task.features(space))) for at, task in self.tunings.items()}
        sources = [
            tuned[at].__getitem__ if at in tuned else space.features(branch, at)
            for at, branch in enumerate(self.plan.branches)
        ]

        def inputs(rows: np.ndarray) -> Tensor:
            return joined([source(rows) for source in sources])

        fitted = build(self.plan.fitted)
        if not self.plan.fitted:
            return fitted, inputs
        train = space.splits.folds[self.fold].train
        fit_in_turn(fitted, inputs(train[:: 1 + len(train) // _MOST_ROWS_TO_FIT]))
        count = len(space.dataset)
        return fitted, torch.cat([fitted(inputs(np.arange(count)[rows])) for rows in shards(count)]).__getitem__


def _costs(trained: nn.Module, start: float) -> dict[str, float]:
    return {
        "weights": sum(parameter.numel() for parameter in trained.parameters() if parameter.requires_grad),
        "circuit_weights": sum(
            parameter.numel() for layer in circuit_layers(trained) for parameter in layer.parameters()
        ),
        "seconds": time.perf_counter() - start,
    }


@contextmanager
def _watching(head: nn.Module) -> Iterator[dict[str, list[Tensor]]]:
    """Collect what layers know of each sample besides their output: a kept norm, or an uncertainty."""
    extras = defaultdict(list)

    def note(layer: nn.Module, inputs: tuple[Tensor], _: Tensor) -> None:
        if isinstance(layer, BayesianLinear):
            extras["uncertainty"].append(layer.uncertainty(*inputs))
        elif isinstance(layer, QuantumLayer) and layer.kept_norm is not None:
            extras["kept_norm"].append(layer.kept_norm)

    with ExitStack() as hooks:
        for layer in head.children():
            hooks.enter_context(layer.register_forward_hook(note))
        yield extras
