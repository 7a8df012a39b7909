"""What one command adds to one run: experiments on one data set and its splits."""

import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from quanvex.arrays import is_intact
from quanvex.data.audit import Audit
from quanvex.data.cases import as_cases, pair_by_label, unpaired
from quanvex.data.dataset import Dataset
from quanvex.data.positive import find_positive, place_of_class
from quanvex.data.samples import Samples
from quanvex.data.seen import SearchedPatients
from quanvex.data.shortcuts import predicting_columns
from quanvex.data.splits import Splits, honest_splits, never_testing, paper_splits
from quanvex.data.subgroups import read_subgroups
from quanvex.errors import listing
from quanvex.files import as_csv, as_json, cache_root, require_space, write
from quanvex.models.compiled import Precision
from quanvex.models.recipe import Problem, Recipe
from quanvex.models.saved import CODE, FORMAT, INDEX, PRIVATE, PRIVATE_MARK
from quanvex.models.trust import is_trusted, trusted_code
from quanvex.models.user_code import UserCode
from quanvex.notes import Note, NoteKind
from quanvex.progress import Reporter
from quanvex.study.estimate import CostEstimate, estimate_cost
from quanvex.study.executors import Executor
from quanvex.study.folder import PAGES, RESULTS, RunFolder
from quanvex.study.manifest import Experiment, Manifest
from quanvex.study.probes import Probes
from quanvex.study.results import ExperimentResult
from quanvex.study.run import RunResult
from quanvex.study.schedule import PendingTasks, as_stored, finished, pending_tasks
from quanvex.study.tasks import FeatureTask
from quanvex.study.workspace import Workspace

WritePages = Callable[[RunResult, Samples], None]


def samples_for(recipe: type[Recipe], dataset: Dataset, *, skip: bool) -> Samples:
    """Return what gets one prediction from this recipe. `skip` leaves out cases that lack a modality."""
    return as_cases(dataset, skip=skip) if recipe.fuses else Samples.of(dataset)


def problem_of(samples: Samples, precision: Precision, positive: str | None = None, **more: Any) -> Problem:
    """Return what a recipe may know of the samples. `more` has further fields of `Problem`."""
    return Problem(
        samples.classes,
        len(samples),
        list(samples.modalities),
        reading=samples.reading,
        precision=precision,
        image_side=int(samples.dataset.images[["width", "height"]].max(axis=1).median()),
        positive=find_positive(samples.classes, positive),
        instances=samples.bags.instances,
        **more,
    )


class RunUpdate:
    """A change to one run. Making it splits the samples. Fill `experiments`, and then `apply` trains and writes."""

    def __init__(
        self,
        dataset: Dataset,
        recipe: type[Recipe],
        folder: RunFolder,
        device: torch.device,
        *,
        precision: Precision,
        seeds: Sequence[int],
        protocol: str,
        folds: int | None,
        skip: bool,
        searched: SearchedPatients | None = None,
        positive: str | None = None,
        margin: float | None = None,
        by: Sequence[str] = (),
        user_notes: Iterable[str] = (),
        audit: bool = True,
    ) -> None:
        if folds is not None:
            dataset = dataset.by_family()
        findings = Audit(dataset).notes() if audit else [Note(NoteKind.AUDIT, "This run did not audit the data.")]
        samples, splits = _split(dataset, recipe, folder, protocol, folds, skip)
        self._subgroups = read_subgroups(samples.dataset, samples.table, by)
        findings += [Note(NoteKind.PREDICTING_COLUMN, text) for text in predicting_columns(samples, self._subgroups)]
        remarks = [*samples.reading.describe(), *samples.dataset.notes]
        if searched:
            seen, on_the_search = searched.among(samples)
            splits = never_testing(splits, seen)
            remarks += on_the_search
        notes = [Note(NoteKind.USER, text) for text in user_notes]
        notes += [*(Note(NoteKind.DATA, text) for text in remarks), *splits.notes]
        given: dict[str, Any] = {"by": list(by)}
        if margin is not None:
            given["margin"] = margin
        positive = samples.dataset.labelling.positive or positive
        if positive is not None:
            given["positive"] = samples.classes[place_of_class(samples.classes, positive)]
        self._fresh = folder.fresh_manifest(samples, splits, protocol, notes, findings).model_copy(update=given)
        positive = folder.continued(self._fresh).positive
        options = {"paper_protocol": protocol == "paper", "folds": len(splits.folds)}
        self.problem = problem_of(samples, _of_run(folder, precision), positive, **options)
        self.workspace, self.seeds = Workspace(samples, splits, folder, device, precision), seeds
        self.probes = Probes(self.workspace)
        self.experiments: list[Experiment] = []
        self.recipe_code: UserCode | None = None  # the user's file, which is copied into the run

    def description(self) -> list[str]:
        """Return a line on the samples and their splits, and then one for each note."""
        samples, fresh = self.workspace.samples, self._fresh
        counted = "samples" if fresh.images is None else f"{samples.reading.unit}s ({fresh.images:,} images)"
        sizes = f"{len(samples):,} {counted} in {samples.groups.max() + 1:,} groups"
        notes = (f"Note: {note}" for note in [*samples.dataset.hints, *fresh.audit, *fresh.notes])
        lines = [f"{sizes}, of the classes {listing(samples.classes)}; {fresh.method}.", *notes]
        stored = self._as_stored(self.workspace.folder.continued(fresh))
        for asked, experiment in zip(self.experiments, stored, strict=True):
            if experiment.variant.startswith(f"{asked.variant}~"):
                lines.append(
                    f"Note: the run also holds {asked.recipe} as it was before its code, its files or the positive "
                    f"class changed. As it is now, it is the variant {experiment.variant}."
                )
        return lines

    def pending(self) -> PendingTasks:
        manifest = self.workspace.folder.continued(self._fresh)
        return pending_tasks(self.workspace, self._as_stored(manifest), self.seeds)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Be the only writer of the folder, which from now on is a run."""
        folder = self.workspace.folder
        with folder.locked():
            if not folder.is_run:
                folder.start(self._fresh)
            yield

    def apply(
        self, executor: Executor, reporter: Reporter, started: float, write_pages: WritePages | None
    ) -> RunResult:
        """Train what is missing, and write the results. The pages come last, so that a fault in one loses nothing."""
        workspace, folder = self.workspace, self.workspace.folder
        with folder.locked():
            earlier = folder.read() if folder.is_run else None
            manifest = folder.start(self._fresh)
            has_other_subgroups = not self._subgroups.empty and folder.samples.save_subgroups(self._subgroups)
            if manifest != earlier or has_other_subgroups or folder.samples.are_named_otherwise(workspace.samples):
                folder.remove_pages()
            folder.samples.save(workspace.samples, workspace.splits)
            self._copy_code()
            if self._is_private:  # The mark comes before any of those weights do.
                write(folder.models / PRIVATE_MARK, f"{PRIVATE}\n")
            experiments = self._as_stored(manifest)
            tasks = pending_tasks(workspace, experiments, self.seeds)  # Until now, another command could write.
            executor.run(tasks, self.probes, reporter)
            mended = self._mend_others(manifest, executor, reporter)
            executor.free_memory()
            for experiment in experiments:
                manifest = manifest.with_experiment(finished(workspace, experiment, self.seeds))
            if tasks.heads:
                manifest = manifest.model_copy(update={"versions": self._fresh.versions})
            if manifest != earlier or tasks.heads or mended:
                folder.remove_pages()
            folder.write(manifest)
            run = _write_index(folder, started)
            if not self._outputs_are_current(manifest):
                _write_results(folder, run)
                if write_pages:
                    write_pages(run, workspace.samples)
            return run

    def result_of(self, experiment: Experiment, run: RunResult) -> ExperimentResult:
        """Find one of `experiments` in the finished run, where it may have been stored under an earlier name."""
        stored = as_stored(self.workspace.folder.read(), experiment)
        return next(
            result for result in run.experiments if (result.recipe, result.variant) == (stored.recipe, stored.variant)
        )

    def _outputs_are_current(self, manifest: Manifest) -> bool:
        """Say whether writing the outputs again would change nothing. The pages come last, and go with any change."""
        plans = [member.plan for experiment in manifest.experiments for member in experiment.members]
        if any(plan.origins for plan in plans):  # The heat maps depend on which code a command is given.
            return False
        same_release = manifest.versions["quanvex"] == self._fresh.versions["quanvex"]
        return same_release and all((self.workspace.folder.path / name).is_file() for name in [*RESULTS, *PAGES])

    @property
    def _is_private(self) -> bool:
        return any(member.plan.is_private for experiment in self.experiments for member in experiment.members)

    def _as_stored(self, manifest: Manifest) -> list[Experiment]:
        return [as_stored(manifest, experiment) for experiment in self.experiments]

    def _mend_others(self, manifest: Manifest, executor: Executor, reporter: Reporter) -> bool:
        """Make any damaged results of the run's other experiments anew, and say whether there were some."""
        folder, mended = self.workspace.folder, False
        for experiment in manifest.experiments:
            keys = [key for member in experiment.members for keys in member.tasks.values() for key in keys]
            origins = [origin for member in experiment.members for origin in member.plan.origins]
            if all(map(is_trusted, origins)) and not all(is_intact(folder.result_file(key)) for key in keys):
                executor.run(pending_tasks(self.workspace, [experiment], seeds=[]), self.probes, reporter)
                mended = True
        return mended

    def _copy_code(self) -> None:
        """Keep the user's file with the run. `model/`, which is passed on, gets only the files of layers."""
        folder = self.workspace.folder
        if self.recipe_code:
            self.recipe_code.copy_into(folder.path / CODE)
        plans = [member.plan for experiment in self.experiments for member in experiment.members]
        for origin in {origin for plan in plans for origin in plan.origins}:
            if code := trusted_code(origin):
                code.copy_into(folder.models / CODE)


class Preflight:
    """What some updates still have to train, `jobs` tasks at a time."""

    def __init__(self, updates: Sequence[RunUpdate], jobs: int) -> None:
        self._updates, self._jobs = updates, jobs
        self._tasks = [update.pending() for update in updates]
        self.heads = sum(len(tasks.heads) for tasks in self._tasks)

    def estimate(self, *, timed: bool = True, download: bool = False) -> CostEstimate:
        """Estimate the cost, with its seconds only if `timed`. The updates keep the trials, for their executor."""
        total, counted = CostEstimate(), set[Hashable]()

        def not_counted(workspace: Workspace, shards: list[FeatureTask]) -> list[FeatureTask]:
            """Leave out what an earlier update puts into the cache."""
            named = {(task.makes(workspace), *task.image_keys(workspace)): task for task in shards}
            fresh = [task for name, task in named.items() if name not in counted]
            counted.update(named)
            return fresh

        for update, tasks in zip(self._updates, self._tasks, strict=True):
            pixels, features = (not_counted(update.workspace, shards) for shards in (tasks.pixels, tasks.features))
            tasks = replace(tasks, pixels=pixels, features=features)
            update.probes = Probes(update.workspace, timed=timed, download=download)
            total += estimate_cost(update.probes, tasks, self._jobs)
        return total

    def check(self, reporter: Reporter) -> None:
        """Fail now on what would fail later: pretrained weights, a training step, and disk space."""
        for tasks in self._tasks:
            tasks.fetch_pretrained_weights()
        estimate = self.estimate(timed=not reporter.quiet, download=True)
        require_space(cache_root(), estimate.cache_bytes)
        require_space(self._updates[0].workspace.folder.path, estimate.run_bytes)
        if self.heads:
            reporter.say(f"{self.heads:,} models to train: {estimate}.")
        else:
            reporter.say("Everything is trained already.")


def _of_run(folder: RunFolder, precision: Precision) -> Precision:
    """Return the precision for new experiments. A run that began in float32 stays so, and they share its front ends."""
    if not folder.is_run:
        return precision
    manifest = folder.read()
    plans = [member.plan for experiment in manifest.experiments for member in experiment.members]
    if manifest.reading.format_1 or any(plan != plan.at_precision("bfloat16") for plan in plans):
        return "float32"
    return precision


def _split(
    dataset: Dataset, recipe: type[Recipe], folder: RunFolder, protocol: str, folds: int | None, skip: bool
) -> tuple[Samples, Splits]:
    paper = recipe.paper_split if protocol == "paper" else None
    if recipe.fuses and paper and unpaired(dataset):
        return pair_by_label(dataset, paper)
    samples = folder.with_stored_groups(samples_for(recipe, dataset, skip=skip))
    if paper:
        return samples, paper_splits(samples, paper)
    return samples, honest_splits(samples, folds)


def _write_index(folder: RunFolder, started: float) -> RunResult:
    """Write the list of the saved models, and return the run."""
    run = RunResult.open(folder.path)
    models = [run.saved_model(experiment, member) for experiment in run.experiments for member in experiment.members]
    index = {"format": FORMAT, "models": [model.model_dump(mode="json") for model in models]}
    write(folder.models / INDEX, as_json(index))
    return replace(run, seconds=time.perf_counter() - started)


def _write_results(folder: RunFolder, run: RunResult) -> None:
    folder.outputs.write("predictions.csv", as_csv(run.predictions))
    folder.outputs.write("results.json", as_json(run.results))
