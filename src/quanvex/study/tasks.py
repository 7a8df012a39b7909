"""The three stages of a study. A task is named by all that affects it, and its result appears whole or not at all."""

import copy
import functools
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from quanvex.arrays import is_intact
from quanvex.data.cache import is_cached, shards, store
from quanvex.data.decoding import pixels
from quanvex.data.splits import Fold
from quanvex.data.survey import unchanged
from quanvex.data.thinning import thinned
from quanvex.errors import DivergedError
from quanvex.files import digest, file_digest
from quanvex.models.compiled import compiled_backbones, with_stand_ins
from quanvex.models.keys import key_form
from quanvex.models.layers import build, build_frozen, build_pretrained, load_pretrained
from quanvex.models.network import Classifier, as_tensor, joined
from quanvex.models.plan import Branch, Plan, Tuning
from quanvex.models.saved import arrays_of, as_state, load_weights, save_weights, weights_path
from quanvex.models.trust import Origin
from quanvex.nn import BayesianLinear, Committee, QuantumLayer
from quanvex.nn.fitted import fit_in_turn
from quanvex.nn.swapping import quantum_layers
from quanvex.stats.comparison import LEAST_SEEDS
from quanvex.study.calibrating import calibrate, rows_to_calibrate
from quanvex.study.manifest import INSTANCE_LOGITS, TaskRecord
from quanvex.study.workspace import Workspace
from quanvex.training.descent import Descent, infer, logits_of
from quanvex.training.devices import seeded
from quanvex.training.instances import pooled
from quanvex.training.learner import FoldData, HeldOut, History, ImageSource, Inputs

MOST_ROWS_TO_FIT = 20_000
_HELD_OUT = ("held-out rows", "held-out outputs")  # among the arrays of a tuning's result
_MOST_THREADS = 8  # More gain little on the batch of a tuning.
ROWS_TO_FIT_A_FRONT = 100  # Each of them holds hundreds of tokens.


@dataclass(frozen=True, eq=False)
class FeatureTask:
    """Put some instances' images through a branch's preprocessing and frozen layers, into the cache."""

    branch: Branch
    rows: np.ndarray

    @property
    def origins(self) -> set[Origin]:
        return self.branch.origins

    def image_keys(self, workspace: Workspace) -> list[str]:
        keys = workspace.image_keys(self.branch)
        return [keys[row] for row in self.rows]

    def makes(self, workspace: Workspace) -> Hashable:
        return cached_features(workspace, self.branch)

    def needs(self, workspace: Workspace) -> set[Hashable]:
        return set()

    def sees_inputs(self, workspace: Workspace) -> bool:
        return True

    def threads(self, workspace: Workspace) -> int:
        return 1

    def done(self, workspace: Workspace) -> bool:
        """Say whether this very shard is in the cache."""
        return workspace.cache_of(self.branch).has_shard(self.image_keys(workspace))

    def run(self, workspace: Workspace) -> None:
        branch = self.branch
        if branch.frozen:
            made_by = [key_form(branch.frozen), branch.precision, branch.storage]
            frozen = workspace.hold(
                "frozen", made_by, lambda: FrozenStage(build_frozen(branch.frozen), branch, workspace)
            )
            arrays = frozen(self.pixels(workspace))
        else:
            arrays = self._decode(workspace)
        workspace.cache_of(branch).add(self.image_keys(workspace), arrays)

    def pixels(self, workspace: Workspace) -> np.ndarray:
        """Return the preprocessed images, from the cache if it has them."""
        cached = workspace.cached_pixels(self.branch)
        return cached[self.rows] if cached.found[self.rows].all() else self._decode(workspace)

    def _decode(self, workspace: Workspace) -> np.ndarray:
        images = workspace.samples.images_of(self.branch.modality, self.rows)
        with unchanged(images):
            return pixels(images, workspace.samples.reading, self.branch.preprocessing)


class FrozenStage:
    """A branch's frozen layers, ready to turn cached pixels into cached features."""

    def __init__(self, layers: nn.Module, branch: Branch, workspace: Workspace, *, cached: bool = True) -> None:
        """Compile any backbone when it first runs. If `cached`, its graph is kept for other processes."""
        device, precision = workspace.device, workspace.precision_of(branch)
        layers, self._device = layers.to(device).eval(), device
        self._layers = with_stand_ins(layers, compiled_backbones(layers, precision, device, cached=cached))
        self._storage = getattr(torch, branch.storage)
        self.batch_size = 4 if device.type == "cpu" else 64  # Small batches stay in a processor's cache.

    @torch.no_grad()
    def __call__(self, images: np.ndarray) -> np.ndarray:
        features = []
        for start in range(0, len(images), self.batch_size):
            batch = images[start : start + self.batch_size]
            # The last digits may depend on the batch's size, and must not depend on which images were cached before.
            filled = np.resize(batch, (self.batch_size, *batch.shape[1:]))
            output = self._layers(as_tensor(filled).to(self._device))
            features.append(output[: len(batch)].to(self._storage).cpu().numpy())
        return np.concatenate(features)


@dataclass(frozen=True, eq=False)
class TuningTask:
    """Train a branch's tuned layers on one fold, and cache what they make of every sample."""

    branch: Branch
    fold: int
    fold_key: str
    seed: int = 0  # The front end that all seeds share is that of seed 0.
    share: float = 1.0  # of the fold's groups

    @functools.cached_property
    def key(self) -> str:
        shared = digest(self.fold_key, key_form(self.branch))
        if self.share < 1:
            shared = digest(shared, self.share)
        return digest(shared, self.seed) if self.seed else shared

    @property
    def origins(self) -> set[Origin]:
        return self.branch.origins

    @property
    def tuning(self) -> Tuning:
        assert self.branch.tuning is not None
        return self.branch.tuning

    @property
    def cached_branches(self) -> list[Branch]:
        """Return the branches whose cache the task reads."""
        return _with_pixels([self.branch], self.tuning.learner)

    def weights_file(self, workspace: Workspace) -> Path:
        """Return where the weights lie. A further seed's are copied into `model/` only if a saved model needs them."""
        if self.seed:
            return weights_path(workspace.folder.tasks, f"{self.key}-weights")
        return weights_path(workspace.folder.models, self.key)

    def features_file(self, workspace: Workspace) -> Path:
        """Name the features by the weights themselves: another run may have trained this task on another machine."""
        name = digest(self.key, file_digest(self.weights_file(workspace)), workspace.precision_of(self.branch))
        return workspace.cache_folders["features"] / f"{name}.npy"

    def makes(self, workspace: Workspace) -> Hashable:
        return self.key

    def needs(self, workspace: Workspace) -> set[Hashable]:
        return {cached_features(workspace, branch) for branch in self.cached_branches}

    def sees_inputs(self, workspace: Workspace) -> bool:
        return all(map(workspace.sees, self.cached_branches))

    def threads(self, workspace: Workspace) -> int:
        """Share the cores among the front ends, since every head waits for one. Further seeds must not change this."""
        front_ends = len(workspace.fold_keys) * (LEAST_SEEDS if self.tuning.per_seed else 1)
        return max(1, min(_MOST_THREADS, workspace.cores // front_ends))

    def done(self, workspace: Workspace) -> bool:
        """Say whether the layers are trained, and their features are still in the cache."""
        return self.trained(workspace) and is_cached(self.features_file(workspace))

    def trained(self, workspace: Workspace) -> bool:
        return is_intact(self.weights_file(workspace)) and is_intact(workspace.folder.result_file(self.key))

    def run(self, workspace: Workspace) -> None:
        """Train the layers, unless the run has them and only the cache has lost their features."""
        device, start = workspace.device, time.perf_counter()
        workspace.release("frozen")
        inputs = workspace.features(self.branch)
        with seeded(device, f"tuning {self.seed}" if self.seed else "tuning", self.fold):
            if self.trained(workspace):
                layers = build(self.tuning.layers)
                load_weights(layers, self.weights_file(workspace))
            else:
                layers = self._train(workspace, inputs, start)
        with seeded(device, "tuned features", self.fold):
            features = self._features(workspace, layers, inputs)
        store(self.features_file(workspace), features)

    def held_out(self, workspace: Workspace) -> HeldOut | None:
        """Return the rows that parts of the trained layers did not learn from, if the learner kept any."""
        arrays, _ = workspace.folder.load_result(self.key)
        return HeldOut(*(arrays[name] for name in _HELD_OUT)) if _HELD_OUT[0] in arrays else None

    def _features(self, workspace: Workspace, layers: nn.Module, inputs: Inputs) -> np.ndarray:
        """Return what the layers make of each instance. Beside held-out rows, those that no head reads stay zero."""
        samples, held_out, batch_size = workspace.samples, self.held_out(workspace), self.tuning.learner.batch_size
        if held_out is None:
            return infer(layers, inputs, np.arange(samples.bags.instances), workspace.device, batch_size).numpy()
        fold = workspace.fold(self.fold, self.share)
        of_other_classes = fold.train[~np.isin(samples.labels[fold.train], samples.labels[held_out.rows])]
        instances = samples.bags.instances_of(np.concatenate([fold.test, of_other_classes]))
        features = np.zeros((samples.bags.instances, held_out.outputs.shape[1]), np.float32)
        features[samples.bags.instances_of(held_out.rows)] = held_out.outputs
        features[instances] = infer(layers, inputs, instances, workspace.device, batch_size).numpy()
        return features

    def _train(self, workspace: Workspace, inputs: Inputs, start: float) -> nn.Sequential:
        fold, device = workspace.fold(self.fold, self.share), workspace.device
        layers = build_pretrained(self.tuning.layers)
        some_rows = thinned(workspace.samples.bags.instances_of(fold.train), ROWS_TO_FIT_A_FRONT)
        fit_in_turn(layers.to(device), inputs(some_rows).to(device))
        head = build_pretrained(self.tuning.head)
        data = _fold_data(workspace, fold, inputs)
        if self.tuning.learner.perturbation:
            data = replace(data, images=_image_source(workspace, [self.branch], nn.Sequential()))
        first_angles = _trained_angles(layers)
        history = self.tuning.learner.fit(nn.Sequential(layers, head), data)
        arrays, record = arrays_of(head), _record(history, layers, first_angles, start)
        if history.held_out:
            arrays |= dict(zip(_HELD_OUT, [history.held_out.rows, history.held_out.outputs], strict=True))
        if len(layers) and isinstance(committee := layers[-1], Committee):
            record = record.model_copy(update={"shares": committee.shares.tolist()})
        workspace.folder.save_result(self.key, arrays, record)
        save_weights(layers, self.weights_file(workspace))
        return layers


@dataclass(frozen=True, eq=False)
class HeadTask:
    """Fit, train and calibrate one model on one fold with one seed, then predict the fold's test samples."""

    plan: Plan
    fold: int
    fold_key: str
    seed: int
    saved: bool  # whether its weights go into `model/`
    label: str = "a model"  # its member's name in an error

    @functools.cached_property
    def key(self) -> str:
        own_front_ends = [task.key for task in self.tunings.values() if task.seed]
        return digest(self.fold_key, key_form(self.plan), self.seed, *own_front_ends)

    @property
    def origins(self) -> set[Origin]:
        return self.plan.origins

    @functools.cached_property
    def tunings(self) -> dict[int, TuningTask]:
        """Return the tasks that train this model's front ends, by the place of their branch."""
        return {
            place: TuningTask(
                branch, self.fold, self.fold_key, self.seed if branch.tuning.per_seed else 0, self.plan.train_share
            )
            for place, branch in enumerate(self.plan.branches)
            if branch.tuning
        }

    @property
    def cached_branches(self) -> list[Branch]:
        """Return the branches whose cache the task reads."""
        return _with_pixels([branch for branch in self.plan.branches if not branch.tuning], self.plan.descent)

    def makes(self, workspace: Workspace) -> Hashable:
        return self.key

    def needs(self, workspace: Workspace) -> set[Hashable]:
        cached = {cached_features(workspace, branch) for branch in self.cached_branches}
        return cached | {tuning.key for tuning in self.tunings.values()}

    def sees_inputs(self, workspace: Workspace) -> bool:
        tuned = all(tuning.done(workspace) for tuning in self.tunings.values())
        return tuned and all(map(workspace.sees, self.cached_branches))

    def threads(self, workspace: Workspace) -> int:
        return 1

    def done(self, workspace: Workspace) -> bool:
        """Say whether the result is intact, and so are the weights that `predict` would need with it."""
        if self.saved and not is_intact(weights_path(workspace.folder.models, self.key)):
            return False
        fronts_trained = all(task.trained(workspace) for task in self.tunings.values())
        return fronts_trained and is_intact(workspace.folder.result_file(self.key))

    def run(self, workspace: Workspace) -> None:
        plan, fold, start = self.plan, workspace.fold(self.fold, self.plan.train_share), time.perf_counter()
        device, batch_size = workspace.device, plan.descent.batch_size
        workspace.release("frozen")
        tunings = [task.key for task in self.tunings.values()]
        before_head = self.fold_key, tunings, plan.model_dump(include={"branches", "fitted", "train_share"})
        held_out, own_fold = self._held_out_rows(workspace, fold)
        fitted, inputs = workspace.hold("fitted", before_head, lambda: self._fitted_inputs(workspace, own_fold.train))
        with seeded(device, self.seed, self.fold):
            classifier = Classifier(plan, len(workspace.samples.classes))
            classifier.fitted, head = fitted, classifier.head
            load_pretrained(head)
            data = replace(_fold_data(workspace, own_fold, inputs), tuning_head=lambda: self._tuning_head(workspace))
            if plan.descent.perturbation and not self.tunings:
                data = replace(data, images=_image_source(workspace, plan.branches, fitted))
            first_angles = _trained_angles(head)
            try:
                history = plan.learner.fit(head, data)
            except DivergedError as error:
                raise DivergedError(f"Could not train {self.label}. {error}") from error
        # These numbers are reported, so they are in float32 however the head was trained.
        with seeded(device, "shots", self.seed, self.fold):
            calibrating = rows_to_calibrate(plan, workspace.samples, fold, held_out)
            val_logits = logits_of(head, data, calibrating, batch_size)
            with _watching(head) as watched:
                test_logits = infer(head, inputs, data.bags.instances_of(fold.test), device, batch_size)
        rule = calibrate(classifier.calibration, val_logits, calibrating, plan, workspace.samples, fold)
        if self.saved:
            save_weights(classifier, weights_path(workspace.folder.models, self.key))
        tested = data.bags.only(fold.test)
        arrays = {name: tested.mean(torch.cat(batches).cpu().numpy()) for name, batches in watched.items()}
        arrays["probabilities"] = classifier.calibration(pooled(test_logits, tested)).numpy()
        if not data.bags.are_single:
            arrays[INSTANCE_LOGITS] = test_logits.numpy()
        more = {"tunings": tunings, "learned_from": len(fold.train) + len(fold.val)} | rule._asdict()
        record = _record(history, head, first_angles, start, **more)
        workspace.folder.save_result(self.key, arrays, record)

    def _held_out_rows(self, workspace: Workspace, fold: Fold) -> tuple[np.ndarray, Fold]:
        """Return the training rows that the front ends have held out, and the fold that the head learns from."""
        kept = [held_out.rows for task in self.tunings.values() if (held_out := task.held_out(workspace))]
        if not kept:
            return fold.train[:0], fold
        rows = functools.reduce(np.intersect1d, kept, fold.train)
        return rows, replace(fold, train=rows if len(rows) > 1 else np.concatenate([rows, fold.val]))

    def _tuning_head(self, workspace: Workspace) -> tuple[dict[str, Tensor], History]:
        arrays, record = workspace.folder.load_result(self.tunings[0].key)
        return as_state({name: array for name, array in arrays.items() if name not in _HELD_OUT}), record.history

    def _fitted_inputs(self, workspace: Workspace, train: np.ndarray) -> tuple[nn.Sequential, Inputs]:
        """Fit the plan's scalers and reducers to the fold, and return them with what they make of each instance."""
        sources: list[Inputs] = []
        for place, branch in enumerate(self.plan.branches):
            if place in self.tunings:
                sources.append(torch.from_numpy(np.load(self.tunings[place].features_file(workspace))).__getitem__)
            else:
                sources.append(workspace.features(branch, place))

        def features(rows: np.ndarray) -> Tensor:
            return joined([source(rows) for source in sources])

        if not self.plan.fitted:
            return nn.Sequential(), features
        bags = workspace.samples.bags
        every_row = np.arange(bags.instances)
        with seeded(torch.device("cpu"), "fitted", self.fold), torch.no_grad():
            fitted = build_frozen(self.plan.fitted)
            fit_in_turn(fitted, features(thinned(bags.instances_of(train), MOST_ROWS_TO_FIT)))
            inputs = torch.cat([fitted(features(every_row[shard])) for shard in shards(len(every_row))])
        return fitted, inputs.__getitem__


def cached_features(workspace: Workspace, branch: Branch) -> Hashable:
    """Name what a branch's feature tasks make together."""
    return workspace.cache_of(branch).folder, branch.modality


def _with_pixels(branches: list[Branch], learner: Descent) -> list[Branch]:
    """Add the branches without their frozen layers, if the learner perturbs the images before those."""
    if learner.perturbation:
        return [*branches, *(branch.changed(frozen=[]) for branch in branches)]
    return branches


def _image_source(workspace: Workspace, branches: Sequence[Branch], fitted: nn.Module) -> ImageSource:
    """Return the branches' pixels, with their frozen layers and then these fitted ones."""
    device = workspace.device
    frozen, fitted = [build_frozen(branch.frozen).to(device) for branch in branches], copy.deepcopy(fitted).to(device)

    def to_inputs(images: Sequence[Tensor]) -> Tensor:
        return fitted(joined([stage(batch) for stage, batch in zip(frozen, images, strict=True)]))

    sources = [
        workspace.features(branch.changed(frozen=[]), f"pixels {place}") for place, branch in enumerate(branches)
    ]
    return ImageSource(sources, to_inputs)


def _fold_data(workspace: Workspace, fold: Fold, inputs: Inputs) -> FoldData:
    labels = np.full(len(workspace.samples), -1)
    for rows in (fold.train, fold.val):
        labels[rows] = workspace.samples.labels[rows]
    groups, sizes = workspace.samples.families, workspace.samples.bags.sizes
    return FoldData(inputs, labels, fold.train, fold.val, workspace.device, groups=groups, sizes=sizes)


def _trained_angles(module: nn.Module) -> np.ndarray:
    """Return a copy of the weights of all the module's circuits that train."""
    trained = [angles.detach().cpu().flatten().numpy() for angles in _angles(module) if angles.requires_grad]
    return np.concatenate([[], *trained])


def _angles(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for layer in quantum_layers(module) for parameter in layer.parameters()]


def _record(history: History, trained: nn.Module, first_angles: np.ndarray, start: float, **more: Any) -> TaskRecord:
    last_angles = _trained_angles(trained)
    if len(last_angles):
        more["circuit_travel"] = float(np.abs(last_angles - first_angles).mean())
    return TaskRecord(
        epochs=history.epochs,
        kept=history.kept,
        diverged=history.diverged,
        weights=sum(parameter.numel() for parameter in trained.parameters() if parameter.requires_grad),
        circuit_weights=sum(angles.numel() for angles in _angles(trained)),
        seconds=time.perf_counter() - start,
        **more,
    )


@contextmanager
def _watching(head: nn.Sequential) -> Iterator[dict[str, list[Tensor]]]:
    """Collect for each instance the uncertainty of a last Bayesian layer, and the first kept norm of a Fock state."""
    watched: dict[str, list[Tensor]] = defaultdict(list)
    truncating: list[QuantumLayer] = []

    def note_uncertainty(layer: BayesianLinear, inputs: tuple[Tensor], output: Tensor) -> None:
        watched["uncertainty"].append(layer.uncertainty(*inputs))

    def note_norm(layer: QuantumLayer, inputs: tuple[Tensor], output: Tensor) -> None:
        if layer.kept_norm is not None:
            truncating.append(layer)
            if layer is truncating[0]:  # A sample of several tokens gets their mean.
                watched["kept_norm"].append(layer.kept_norm.reshape(len(output), -1).mean(1))

    with ExitStack() as hooks:
        for layer in head:
            if isinstance(layer, QuantumLayer):
                hooks.enter_context(layer.register_forward_hook(note_norm))
        if isinstance(head[-1], BayesianLinear):
            hooks.enter_context(head[-1].register_forward_hook(note_uncertainty))
        yield watched
