"""From DATA to a finished run."""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, overload

import pandas as pd

from quanvex.circuits import BaseCircuit
from quanvex.data.reading import Window
from quanvex.data.splits import PROTOCOLS
from quanvex.errors import QuanvexError, unknown
from quanvex.models.recipe import Recipe
from quanvex.progress import Reporter
from quanvex.report import tables
from quanvex.study.estimate import Estimate
from quanvex.study.executors import executor
from quanvex.study.folder import RunFolder
from quanvex.training.devices import check_device
from quanvex.workflows.addition import Addition, Work
from quanvex.workflows.outputs import Study
from quanvex.workflows.request import checked_seeds, read_request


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
    replaces any supplied folds or split by cross-validation. `window` is the CT window as (centre, width), in place of
    one chosen from the data. `cluster` is a Dask scheduler's address. `notes` are shown at the top of the report.
    """
    started, reporter = time.perf_counter(), Reporter(quiet=quiet)
    request = read_request(model, circuit, settings, config, patient_pattern, window)
    seeds = checked_seeds(seeds)
    _check_protocol(protocol, request.recipe, folds)
    place, folder = check_device(device), RunFolder(Path(out).expanduser())
    folder.require_usable()

    dataset = request.load([data], folder, skip_unreadable, reporter)
    addition = Addition(
        dataset,
        request.recipe,
        folder,
        place,
        seeds=seeds,
        protocol=protocol,
        folds=folds,
        skip=skip_unreadable,
        seen=request.seen,
        notes=notes,
    )
    addition.wanted += [request.experiment(point, addition.problem) for point in request.grid]
    reporter.say("\n".join(addition.description()))
    work = Work([addition])
    if dry_run:
        splits = addition.space.splits
        counts = {f.name: {"train": len(f.train), "val": len(f.val), "test": len(f.test)} for f in splits.folds}
        return DryRun(splits.method, tables.folds(counts), list(addition.wanted[0].members), work.models, work.estimate)
    work.prepare(reporter)
    with executor(cluster, reporter) as execute:
        return addition.run(execute, reporter, started)


def _check_protocol(protocol: str, recipe: Recipe, folds: int | None) -> None:
    if protocol not in PROTOCOLS:
        raise unknown("protocol", protocol, PROTOCOLS)
    if protocol == "paper" and recipe.paper is None:
        raise QuanvexError(
            f"{recipe.name} comes from no paper, so it has no paper protocol. Choose a --model that does."
        )
    if protocol == "paper" and folds is not None:
        raise QuanvexError("The paper protocol has its own split. Leave out either it or the number of folds.")
