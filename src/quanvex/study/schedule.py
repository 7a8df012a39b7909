"""Which tasks an experiment needs, in which order, and the record that they leave in the manifest."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from quanvex.arrays import is_intact
from quanvex.files import digest
from quanvex.models.layers import pretrained
from quanvex.models.migrate import without_backbone_details
from quanvex.models.plan import Branch
from quanvex.models.saved import save_weights, weights_path
from quanvex.progress import Reporter
from quanvex.study.executors import Execute, Task
from quanvex.study.folder import Experiment, Manifest, Member
from quanvex.study.tasks import FeatureTask, HeadTask, TuningTask
from quanvex.study.workspace import Workspace


@dataclass(frozen=True)
class Pending:
    """The tasks that are not done. Each list needs only those before it."""

    pixels: list[FeatureTask]
    features: list[FeatureTask]
    tunings: list[TuningTask]
    heads: list[HeadTask]

    def require_weights(self) -> None:
        """Fetch every pretrained network now, rather than fail on one after an hour."""
        blueprints = [*(task.branch.frozen for task in self.features), *(task.tuning.layers for task in self.tunings)]
        with torch.random.fork_rng(devices=[]):
            for blueprint in {digest(blueprint): blueprint for blueprint in blueprints}.values():
                pretrained(blueprint)

    def run(self, space: Workspace, execute: Execute, reporter: Reporter, *, tolerant: bool = False) -> None:
        stages: dict[str, Sequence[Task]] = {
            "Decoding images": self.pixels,
            "Computing features": self.features,
            "Training front ends": self.tunings,
            "Training models": self.heads,
        }
        for description, tasks in stages.items():
            if tasks:  # a front end that diverges is no trial's fault, and stops even a search
                deque(reporter.track(execute(space, tasks, tolerant and tasks is self.heads), description, len(tasks)))


def joining(manifest: Manifest, new: Experiment) -> Experiment:
    """The run's own record of this experiment if it has one, else `new` under a name that is free."""

    def plans(experiment: Experiment) -> dict[str, Any]:
        if manifest.reading.format_1:
            return {name: without_backbone_details(member.plan) for name, member in experiment.members.items()}
        return {name: member.plan.model_dump(mode="json") for name, member in experiment.members.items()}

    same_model = [old for old in manifest.experiments if old.model == new.model]
    for old in same_model:
        if old.shown.items() <= new.shown.items() and plans(old) == plans(new):  # a recipe may have gained settings
            return old
    if any(old.variant == new.variant for old in same_model):  # the recipe, or a file that it reads, has changed
        return new.model_copy(update={"variant": f"{new.variant}~{digest(plans(new))[:4]}"})
    return new


def pending(space: Workspace, experiments: Sequence[Experiment], seeds: Sequence[int]) -> Pending:
    by_seed = [_head_tasks(space, own, member, seeds) for own in experiments for member in own.members.values()]
    # Seeds of one fold in a row, so that they share its fitted inputs.
    return needed_for(space, [task for tasks in by_seed for fold in zip(*tasks.values(), strict=True) for task in fold])


def needed_for(space: Workspace, tasks: Sequence[HeadTask]) -> Pending:
    heads: dict[str, HeadTask] = {}
    for task in tasks:
        if not task.done(space) and (task.saved or task.key not in heads):
            heads[task.key] = task
    wanted = {tuning.key: tuning for head in heads.values() for tuning in head.tunings.values()}
    tunings = [tuning for tuning in wanted.values() if not tuning.done(space)]
    branches = [branch for head in heads.values() for branch in head.plan.branches if not branch.tuning]
    branches = list({branch.model_dump_json(): branch for branch in [*branches, *(t.branch for t in tunings)]}.values())
    shards = {
        path: FeatureTask(branch, shard, path)
        for branch in branches
        for shard, path in enumerate(space.feature_paths(branch))
    }
    missing = [task for task in shards.values() if not task.done(space)]
    pixels, features = ([t for t in missing if bool(t.branch.frozen) == frozen] for frozen in (False, True))
    return Pending(pixels, features, tunings, list(heads.values()))


def record(space: Workspace, manifest: Manifest, experiment: Experiment, seeds: Sequence[int]) -> None:
    """Enter an experiment whose tasks are all done."""
    for member in experiment.members.values():
        tasks = _head_tasks(space, experiment, member, seeds)
        member.results = {seed: [task.key for task in folds] for seed, folds in tasks.items()}
        member.weights = {
            f"frozen.{at}": _save_frozen(space, b) for at, b in enumerate(member.plan.branches) if b.frozen
        }
        for task in next(iter(tasks.values())):
            member.weights[f"folds.{task.fold}.classifier"] = task.key
            member.weights |= {f"folds.{task.fold}.tuned.{at}": tuning.key for at, tuning in task.tunings.items()}
    if not any(old is experiment for old in manifest.experiments):
        manifest.experiments.append(experiment)


def _head_tasks(
    space: Workspace, experiment: Experiment, member: Member, seeds: Sequence[int]
) -> dict[int, list[HeadTask]]:
    every = list(dict.fromkeys([*experiment.seeds, *seeds]))
    folds = list(enumerate(space.fold_keys))
    return {seed: [HeadTask(member.plan, fold, key, seed, seed == every[0]) for fold, key in folds] for seed in every}


def _save_frozen(space: Workspace, branch: Branch) -> str:
    path = weights_path(space.folder.models, digest(branch.frozen))
    if not is_intact(path):
        save_weights(pretrained(branch.frozen), path)
    return path.stem
