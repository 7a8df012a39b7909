"""Experiments on one data set and its splits, on their way into a run folder."""

from collections.abc import Iterable, Sequence

import torch

from quanvex.data.audit import Audit
from quanvex.data.cache import cache_root
from quanvex.data.cases import as_cases, pair_by_label, unpaired
from quanvex.data.dataset import Dataset
from quanvex.data.seen import Seen
from quanvex.data.splits import Splits, honest_splits, never_testing, paper_splits
from quanvex.errors import listing
from quanvex.files import require_space
from quanvex.models.recipe import Problem, Recipe
from quanvex.progress import Reporter
from quanvex.study.estimate import Estimate, estimate
from quanvex.study.executors import Execute
from quanvex.study.folder import Experiment, Manifest, RunFolder
from quanvex.study.schedule import Pending, joining, pending, record
from quanvex.study.workspace import Workspace
from quanvex.workflows.outputs import Study, write_outputs


class Addition:
    """What one command adds to one run. Fill `wanted`, then `run`. Nothing is written before that."""

    def __init__(
        self,
        dataset: Dataset,
        recipe: Recipe,
        folder: RunFolder,
        device: torch.device,
        *,
        seeds: Sequence[int],
        protocol: str,
        folds: int | None,
        skip: bool,
        seen: Seen | None = None,
        notes: Iterable[str] = (),
    ) -> None:
        dataset = dataset if folds is None else dataset.by_family()
        findings = Audit(dataset).findings()
        dataset, splits = _split(dataset, recipe, folder, protocol, folds, skip)
        notes = [*notes, *dataset.reading.describe(), *dataset.notes]
        if seen:
            searched, remarks = seen.among(dataset)
            splits, notes = never_testing(splits, searched), notes + remarks
        self.problem = Problem.of(dataset, paper=protocol == "paper")
        self.space, self.seeds = Workspace(dataset, splits, folder, device), seeds
        self.wanted: list[Experiment] = []
        self._fresh = folder.fresh_manifest(dataset, splits, protocol, [*notes, *splits.notes], findings)

    def description(self) -> list[str]:
        dataset, fresh = self.space.dataset, self._fresh
        sizes = f"{len(dataset):,} samples in {dataset.groups.max() + 1:,} groups"
        notes = (f"Note: {line}" for line in [*dataset.hints, *fresh.audit, *fresh.notes])
        return [f"{sizes}, of the classes {listing(dataset.classes)}; {fresh.method}.", *notes]

    def pending(self) -> Pending:
        return pending(self.space, self._joined(self.space.folder.continued(self._fresh)), self.seeds)

    def run(self, execute: Execute, reporter: Reporter, started: float) -> Study:
        space, folder = self.space, self.space.folder
        with folder.locked():
            manifest = folder.start(self._fresh)
            folder.samples.save(space.dataset, space.splits)
            experiments = self._joined(manifest)
            tasks = pending(space, experiments, self.seeds)  # until the lock was taken, another command could write
            tasks.run(space, execute, reporter)
            for experiment in experiments:
                record(space, manifest, experiment, self.seeds)
            manifest.versions = self._fresh.versions if tasks.heads else manifest.versions
            folder.write(manifest)
            return write_outputs(folder, space.dataset, started)

    def _joined(self, manifest: Manifest) -> list[Experiment]:
        return [joining(manifest, new) for new in self.wanted]


class Work:
    """The tasks that some additions still need, and an estimate of them."""

    def __init__(self, additions: Sequence[Addition]) -> None:
        self._tasks, self._folder = [own.pending() for own in additions], additions[0].space.folder
        self.models = sum(len(tasks.heads) for tasks in self._tasks)
        each = (estimate(own.space, tasks) for own, tasks in zip(additions, self._tasks, strict=True))
        self.estimate = sum(each, Estimate())

    def prepare(self, reporter: Reporter) -> None:
        """Fail now on what would fail later: disk space, and pretrained weights."""
        require_space(cache_root(), self.estimate.cache_bytes)
        require_space(self._folder.path, self.estimate.run_bytes)
        some = f"{self.models:,} models to train: {self.estimate}."
        reporter.say(some if self.models else "Everything is trained already.")
        for tasks in self._tasks:
            tasks.require_weights()


def _split(
    dataset: Dataset, recipe: Recipe, folder: RunFolder, protocol: str, folds: int | None, skip: bool
) -> tuple[Dataset, Splits]:
    """The samples, which are cases if the recipe fuses modalities, and their folds."""
    paper = recipe.paper if protocol == "paper" else None
    if recipe.fuses and paper and unpaired(dataset):
        return pair_by_label(dataset, paper)
    samples = folder.with_stored_groups(as_cases(dataset, skip=skip) if recipe.fuses else dataset)
    return samples, paper_splits(samples, paper) if paper else honest_splits(samples, folds)
