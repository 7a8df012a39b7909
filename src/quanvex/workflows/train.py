"""From DATA to a finished run."""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
import pandas as pd

from quanvex.circuits import BaseCircuit
from quanvex.data.audit import Audit
from quanvex.data.cache import cache_root
from quanvex.data.cases import as_cases, pair_by_label, unpaired
from quanvex.data.dataset import Dataset, load_dataset
from quanvex.data.decoding import Window
from quanvex.data.signatures import signatures
from quanvex.data.splits import Splits, honest_splits, never_testing, paper_splits
from quanvex.data.survey import THUMBNAIL
from quanvex.errors import QuanvexError, listing, unknown
from quanvex.files import require_space
from quanvex.models.recipe import Problem, Recipe
from quanvex.models.saved import save_signatures
from quanvex.progress import Reporter
from quanvex.report import tables
from quanvex.study.estimate import Estimate, estimate
from quanvex.study.executors import executor
from quanvex.study.folder import Manifest, RunFolder
from quanvex.study.results import save_samples
from quanvex.study.schedule import joining, pending, record
from quanvex.study.workspace import Workspace
from quanvex.training.devices import check_device
from quanvex.workflows.outputs import Study, write_outputs
from quanvex.workflows.request import read_request

PROTOCOLS = ("honest", "paper")


@dataclass(frozen=True)
class DryRun:
    """What `train` would do."""

    method: str
    folds: pd.DataFrame = field(repr=False)
    models: list[str]
    tasks: int
    estimate: Estimate


@overload
def train(data: str | os.PathLike[str], *, dry_run: Literal[False] = False, **options: Any) -> Study: ...
@overload
def train(data: str | os.PathLike[str], *, dry_run: bool, **options: Any) -> Study | DryRun: ...
def train(  # type: ignore[misc]
    data: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    model: str | None = None,
    circuit: BaseCircuit | str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    config: str | os.PathLike[str] | None = None,
    seeds: Iterable[int] = (0, 1, 2),
    folds: int | None = None,
    protocol: str = "honest",
    patient_pattern: str | None = None,
    window: Window = None,
    skip_unreadable: bool = False,
    device: str = "cpu",
    cluster: str | None = None,
    dry_run: bool = False,
    quiet: bool = False,
    notes: Iterable[str] = (),
) -> Study | DryRun:
    """Train a recipe and its controls on every fold and seed, and write the run folder `out`.

    Calling it again finishes what is missing: further seeds, settings and models join the run. `settings` are those
    that `quanvex models` lists, and a list of values makes a grid; they override the TOML file `config`. `folds`
    replaces any supplied folds or split by cross-validation. `window` is a CT window as (centre, width). `cluster` is a
    Dask scheduler's address. `notes` are shown at the top of the report.
    """
    started, reporter = time.perf_counter(), Reporter(quiet=quiet)
    request = read_request(model, circuit, settings, config, patient_pattern, window)
    recipe = request.recipe
    seeds = _checked_seeds(seeds)
    _check_protocol(protocol, recipe, folds)
    place, folder = check_device(device), RunFolder(Path(out).expanduser())
    folder.require_usable()

    dataset = load_dataset(data, patient_pattern=request.patient_pattern, window=request.window, reporter=reporter)
    dataset = dataset.readable(skip=skip_unreadable)
    findings = Audit(dataset).findings()
    dataset, splits = _split(dataset, recipe, protocol, folds, skip_unreadable)
    splits = never_testing(splits, request.seen.among(dataset)) if request.seen else splits
    problem = Problem(dataset.classes, len(dataset), list(dataset.modalities), protocol == "paper")
    wanted = [request.experiment(point, problem) for point in request.grid]
    fresh = Manifest.of(dataset, splits, protocol, [*notes, *dataset.notes, *splits.notes], findings)
    sizes = (
        f"{len(dataset):,} samples in {dataset.groups.max() + 1:,} groups, of the classes {listing(dataset.classes)}"
    )
    reporter.say(f"{sizes}; {splits.method}.")
    for line in [*dataset.hints, *findings, *fresh.notes]:
        reporter.say(f"Note: {line}")

    space = Workspace(dataset, splits, folder, place)
    tasks = pending(space, [joining(folder.continued(fresh), new) for new in wanted], seeds)
    needs = estimate(space, tasks)
    if dry_run:
        counts = {f.name: {"train": len(f.train), "val": len(f.val), "test": len(f.test)} for f in splits.folds}
        return DryRun(splits.method, tables.folds(counts), list(wanted[0].members), len(tasks.heads), needs)
    require_space(cache_root(), needs.cache_bytes)
    require_space(folder.path, needs.run_bytes)
    reporter.say(f"{len(tasks.heads):,} models to train: {needs}." if tasks.heads else "Everything is trained already.")
    tasks.require_weights()

    with executor(cluster, reporter) as execute, folder.locked():
        manifest = folder.start(fresh)
        save_samples(folder, dataset, splits)
        learned = np.unique(np.concatenate([rows for fold in splits.folds for rows in (fold.train, fold.val)]))
        save_signatures(folder.models, signatures(dataset.thumbnails[learned].reshape(-1, THUMBNAIL, THUMBNAIL)))
        experiments = [joining(manifest, new) for new in wanted]
        # Listed afresh: until the lock was taken, another command could write here.
        pending(space, experiments, seeds).run(space, execute, reporter)
        for experiment in experiments:
            record(space, manifest, experiment, seeds)
        manifest.versions = fresh.versions if tasks.heads else manifest.versions
        folder.write(manifest)
        return write_outputs(folder, dataset, started)


def _checked_seeds(seeds: Any) -> list[int]:
    given = list(seeds) if isinstance(seeds, Iterable) else []
    if not given or not all(isinstance(seed, Integral) and int(seed) >= 0 for seed in given):
        raise QuanvexError(f"Seeds are a list of whole numbers from 0 up, such as [0, 1, 2], but got {seeds!r}.")
    return list(dict.fromkeys(map(int, given)))


def _check_protocol(protocol: str, recipe: Recipe, folds: int | None) -> None:
    if protocol not in PROTOCOLS:
        raise unknown("protocol", protocol, PROTOCOLS)
    if protocol == "paper" and recipe.paper is None:
        raise QuanvexError(
            f"{recipe.name} comes from no paper, so it has no paper protocol. Choose a --model that does."
        )
    if protocol == "paper" and folds is not None:
        raise QuanvexError("The paper protocol has its own split. Leave out either it or the number of folds.")


def _split(dataset: Dataset, recipe: Recipe, protocol: str, folds: int | None, skip: bool) -> tuple[Dataset, Splits]:
    """The samples, which are cases if the recipe fuses modalities, and their folds."""
    paper = recipe.paper if protocol == "paper" else None
    if recipe.fuses and paper and unpaired(dataset):
        return pair_by_label(dataset, paper)
    samples = as_cases(dataset, skip=skip) if recipe.fuses else dataset
    return samples, paper_splits(samples, paper) if paper else honest_splits(samples, folds)
