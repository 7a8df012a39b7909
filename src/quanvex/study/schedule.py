"""Which tasks an experiment needs, in which order, and the record that they leave in the manifest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from quanvex.arrays import is_intact
from quanvex.data.cache import SHARD
from quanvex.files import digest, write
from quanvex.models import migrate
from quanvex.models.keys import key_form
from quanvex.models.layers import build_frozen, build_pretrained
from quanvex.models.plan import Branch
from quanvex.models.saved import FORMAT, save_weights, weights_path
from quanvex.nn import Backbone, Committee
from quanvex.study.agenda import Task
from quanvex.study.familiarity import save_checks
from quanvex.study.manifest import Experiment, Manifest, StoredMember
from quanvex.study.tasks import FeatureTask, HeadTask, TuningTask, cached_features
from quanvex.study.workspace import Workspace

_BACKBONE_SHARD = 32  # Images are slow behind a backbone, and small shards keep all cores busy to the end.
_MOST_SHARDS = 256  # of one branch, before its shards grow to the usual size
_FIRST_FORMAT_WITH_CHECKS = 7  # An earlier model answers for every image, as it always has.


@dataclass(frozen=True)
class PendingTasks:
    """The tasks that are not done. Each list needs only those before it."""

    pixels: list[FeatureTask]
    features: list[FeatureTask]
    tunings: list[TuningTask]
    heads: list[HeadTask]

    def fetch_pretrained_weights(self) -> None:
        """Load every pretrained network now, rather than fail on one after an hour."""
        layers = [layer for task in self.features for layer in task.branch.frozen]
        layers += [layer for task in self.tunings for layer in task.tuning.layers]
        layers += [layer for task in self.heads for layer in task.plan.head]
        backbones = {
            layer.model_dump_json(): layer for layer in layers if layer.is_a(Backbone) or layer.is_a(Committee)
        }
        with torch.random.fork_rng(devices=[]):
            for backbone in backbones.values():
                build_pretrained([backbone])

    def by_stage(self) -> dict[str, Sequence[Task]]:
        """Return the lists that are not empty, under the words of their progress bars."""
        stages: dict[str, Sequence[Task]] = {
            "Decoding images": self.pixels,
            "Computing features": self.features,
            "Training front ends": self.tunings,
            "Training models": self.heads,
        }
        return {description: tasks for description, tasks in stages.items() if tasks}


def as_stored(manifest: Manifest, asked: Experiment) -> Experiment:
    """Return the run's own record of this experiment if it has one, and else the experiment under a free name."""
    for stored in manifest.experiments:
        if (stored.recipe, stored.is_named) != (asked.recipe, asked.is_named):
            continue
        if stored.trains_as(asked):
            return _reworded(stored, asked)
        if stored.format < FORMAT and _same_model(stored, asked, manifest):
            return stored
    for stored in manifest.experiments:
        if stored.is_named != asked.is_named and stored.trains_as(asked):
            if stored.is_named:
                return stored
            others = [experiment for experiment in manifest.experiments if experiment is not stored]
            return stored.named(asked.recipe, _free_variant(others, asked))
    return asked.model_copy(update={"variant": _free_variant(manifest.experiments, asked)})


def _free_variant(experiments: Sequence[Experiment], asked: Experiment) -> str:
    """Return the experiment's variant, or if another has that, one that tells the two apart."""
    taken = {stored.variant: stored for stored in experiments if stored.recipe == asked.recipe}
    if asked.variant not in taken:
        return asked.variant
    theirs = taken[asked.variant].settings
    variant = ",".join(f"{name}={value}" for name, value in asked.settings.items() if theirs.get(name) != value)
    if asked.is_named and variant and theirs.keys() == asked.settings.keys() and variant not in taken:
        return variant
    plans = digest([(member.name, key_form(member.plan)) for member in asked.members], asked.settings)
    return f"{asked.variant}~{plans[:4]}"  # The recipe, or a file that it reads, has changed.


def _same_model(stored: Experiment, asked: Experiment, manifest: Manifest) -> bool:
    """Say whether an experiment of an earlier format is the one asked for. It keeps the controls that it had."""
    stored_differences, asked_differences = (
        {member.name: member.changed_settings for member in experiment.members if member.changed_settings}
        for experiment in (stored, asked)
    )
    if stored.code_digest != asked.code_digest or stored_differences != asked_differences:
        return False
    plans = stored.plans[""], asked.plans[""]
    if stored.recipe == "hybrid" and stored.code_digest is None and stored.format < 5:
        return migrate.same_hybrid(stored.settings, asked.settings, *plans)
    return migrate.same_settings(stored.settings, asked.settings) and migrate.same_plan(
        *plans, format_1=manifest.reading.format_1
    )


def _reworded(stored: Experiment, asked: Experiment) -> Experiment:
    """Give a stored experiment the words that its recipe now has for the same plans."""
    words = {member.name: {"role": member.role, "description": member.description} for member in asked.members}
    members = [member.model_copy(update=words[member.name]) for member in stored.members]
    return stored.model_copy(update={"members": members, "methods": asked.methods, "code_digest": asked.code_digest})


def pending_tasks(workspace: Workspace, experiments: Sequence[Experiment], seeds: Sequence[int]) -> PendingTasks:
    """Return what these experiments still need, for these seeds and for those that they already have."""
    heads: list[HeadTask] = []
    for experiment in experiments:
        for member in experiment.members:
            by_seed = _head_tasks(workspace, experiment, member, seeds)
            for of_one_fold in zip(*by_seed.values(), strict=True):  # A fold's seeds share its fitted inputs.
                heads += of_one_fold
    return needed_for(workspace, heads)


def needed_for(workspace: Workspace, tasks: Sequence[HeadTask]) -> PendingTasks:
    """Return those of these tasks that are not done, each once, and the tasks that they in turn need."""
    heads: dict[str, HeadTask] = {}
    for task in tasks:
        if task.done(workspace):
            continue
        # Experiments may share a task, which must save its weights if any of them needs that.
        if task.saved or task.key not in heads:
            heads[task.key] = task
    wanted = {tuning.key: tuning for head in heads.values() for tuning in head.tunings.values()}
    tunings = [tuning for tuning in wanted.values() if not tuning.done(workspace)]
    branches = [branch for head in heads.values() for branch in head.cached_branches]
    branches += [branch for tuning in tunings for branch in tuning.cached_branches]
    return replace(features_for(workspace, branches), tunings=tunings, heads=list(heads.values()))


def features_for(workspace: Workspace, branches: Sequence[Branch]) -> PendingTasks:
    """Return the tasks that put what the cache lacks of these branches into it."""
    by_cache = {cached_features(workspace, branch): branch for branch in branches}
    pixels, features = [], []
    for branch in by_cache.values():
        shard = SHARD
        if any(layer.is_a(Backbone) for layer in branch.frozen):
            shard = min(SHARD, max(_BACKBONE_SHARD, workspace.samples.bags.instances // _MOST_SHARDS))
        missing = workspace.cache_of(branch).missing(workspace.image_keys(branch), shard)
        if branch.frozen:
            features += [FeatureTask(branch, rows) for rows in missing]
        else:
            pixels += [FeatureTask(branch, rows) for rows in missing]
    return PendingTasks(pixels, features, [], [])


def finished(workspace: Workspace, experiment: Experiment, seeds: Sequence[int]) -> Experiment:
    """Return the record of an experiment whose tasks are all done, and save its front ends and checks."""
    members = []
    for member in experiment.members:
        by_seed = _head_tasks(workspace, experiment, member, seeds)
        keys = {seed: [task.key for task in tasks] for seed, tasks in by_seed.items()}
        weight_files = {}
        for place, branch in enumerate(member.plan.branches):
            if branch.frozen:
                weight_files[f"frozen.{place}"] = _save_frozen(workspace, branch)
            if experiment.format >= _FIRST_FORMAT_WITH_CHECKS:
                for fold, stem in enumerate(save_checks(workspace, branch, member.plan.train_share)):
                    weight_files[f"checks.{place}.folds.{fold}"] = stem
        for task in next(iter(by_seed.values())):
            weight_files[f"folds.{task.fold}.classifier"] = task.key
            for place, tuning in task.tunings.items():
                weight_files[f"folds.{task.fold}.tuned.{place}"] = _save_tuned(workspace, tuning)
        members.append(member.model_copy(update={"tasks": keys, "weight_files": weight_files}))
    return experiment.model_copy(update={"members": members})


def _head_tasks(
    workspace: Workspace, experiment: Experiment, member: StoredMember, seeds: Sequence[int]
) -> dict[int, list[HeadTask]]:
    """Return for each seed the task of each fold. The experiment's first seed is the one whose weights are saved."""
    every_seed = list(dict.fromkeys([*experiment.seeds, *seeds]))
    tasks, label = {}, experiment.label_of(member)
    for seed in every_seed:
        saved = seed == every_seed[0]
        tasks[seed] = [
            HeadTask(member.plan, fold, key, seed, saved, label) for fold, key in enumerate(workspace.fold_keys)
        ]
    return tasks


def _save_tuned(workspace: Workspace, task: TuningTask) -> str:
    path = weights_path(workspace.folder.models, task.key)
    if not is_intact(path):
        write(path, task.weights_file(workspace).read_bytes())
    return path.stem


def _save_frozen(workspace: Workspace, branch: Branch) -> str:
    path = weights_path(workspace.folder.models, digest(key_form(branch.frozen)))
    if not is_intact(path):
        save_weights(build_frozen(branch.frozen), path)
    return path.stem
