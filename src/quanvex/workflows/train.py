"""From DATA to a finished run."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict, Unpack, overload

import pandas as pd

from quanvex.backends import open_ledger
from quanvex.backends.grids import Grids
from quanvex.backends.mitigation import checked_methods
from quanvex.circuits import BaseCircuit
from quanvex.data.sources import DataSource
from quanvex.data.subgroups import checked_by
from quanvex.errors import QuanvexError
from quanvex.images.intensity import Window
from quanvex.models.settings import DEFAULT_VARIANT, plain_spelling
from quanvex.progress import QUIET, Reporter
from quanvex.recipes import find_recipe
from quanvex.reporting import cells, tables
from quanvex.reporting.run import Run
from quanvex.study.estimate import CostEstimate
from quanvex.study.executors import Executor, checked_jobs, chosen_precision
from quanvex.study.folder import RunFolder
from quanvex.study.learning_curve import SHARE
from quanvex.study.manifest import Experiment
from quanvex.study.request import PathText, RecipeChoice, check_protocol, checked_seeds, read_request
from quanvex.study.update import Preflight, RunUpdate
from quanvex.training.devices import check_device
from quanvex.workflows.dataset import fold_count
from quanvex.workflows.report import write_pages


@dataclass(frozen=True)
class DryRun:
    """What `train` would do.

    Attributes:
        method: How the splits are made, in words.
        folds: The size of each fold's parts.
        models: The first variant's members, as the `model` column names them.
        tasks: The number of models that are still to train, over all variants, members, folds and seeds.
        estimate: Their time and disk space.

    Examples:
        >>> import quanvex as qx
        >>> options = {"model": "hqcnn", "settings": {"image_size": 8}, "folds": 2, "seeds": [0], "quiet": True}
        >>> qx.train("scans/", out="runs/planned", dry_run=True, **options).tasks
        8
    """

    method: str
    folds: pd.DataFrame = field(repr=False)
    models: list[str]
    tasks: int
    estimate: CostEstimate


class TrainOptions(TypedDict):
    """The keywords of `train` but `dry_run`, so that a type checker sees them through its overloads."""

    out: PathText
    model: NotRequired[RecipeChoice]
    name: NotRequired[str | None]
    circuit: NotRequired[BaseCircuit | PathText | None]
    settings: NotRequired[Mapping[str, Any] | None]
    config: NotRequired[PathText | None]
    train_share: NotRequired[float | Iterable[float] | None]
    seeds: NotRequired[Iterable[int]]
    folds: NotRequired[int | None]
    protocol: NotRequired[str]
    positive: NotRequired[str | None]
    margin: NotRequired[float | None]
    unit: NotRequired[str | None]
    columns: NotRequired[Mapping[str, str] | None]
    uncertain: NotRequired[str | None]
    by: NotRequired[str | Iterable[str] | None]
    patient_pattern: NotRequired[str | None]
    window: NotRequired[Window | None]
    skip_unreadable: NotRequired[bool]
    device: NotRequired[str]
    jobs: NotRequired[int | None]
    cluster: NotRequired[str | None]
    backend: NotRequired[Any]
    shots: NotRequired[int | None]
    mitigate: NotRequired[str | None]
    yes: NotRequired[bool]
    report: NotRequired[bool]
    quiet: NotRequired[bool]
    notes: NotRequired[Iterable[str]]


@overload
def train(data: DataSource, *, dry_run: Literal[False] = False, **options: Unpack[TrainOptions]) -> Run: ...
@overload
def train(data: DataSource, *, dry_run: Literal[True], **options: Unpack[TrainOptions]) -> DryRun: ...
@overload
def train(data: DataSource, *, dry_run: bool, **options: Unpack[TrainOptions]) -> Run | DryRun: ...
def train(
    data: DataSource,
    *,
    out: PathText,
    model: RecipeChoice = None,
    name: str | None = None,
    circuit: BaseCircuit | PathText | None = None,
    settings: Mapping[str, Any] | None = None,
    config: PathText | None = None,
    train_share: float | Iterable[float] | None = None,
    seeds: Iterable[int] = (0, 1, 2),
    folds: int | None = None,
    protocol: str = "honest",
    positive: str | None = None,
    margin: float | None = None,
    unit: str | None = None,
    columns: Mapping[str, str] | None = None,
    uncertain: str | None = None,
    by: str | Iterable[str] | None = None,
    patient_pattern: str | None = None,
    window: Window | None = None,
    skip_unreadable: bool = False,
    device: str = "cpu",
    jobs: int | None = None,
    cluster: str | None = None,
    backend: Any = None,
    shots: int | None = None,
    mitigate: str | None = None,
    yes: bool = False,
    report: bool = True,
    dry_run: bool = False,
    quiet: bool = False,
    notes: Iterable[str] = (),
) -> Run | DryRun:
    """Train a recipe and its controls on every fold and seed, and write a run folder.

    Calling it again finishes what is missing. Further seeds, settings and models join the run.

    Args:
        data: Class folders, a label table, a MedMNIST file or a public set's name. Or a DataFrame, arrays or a
            `qx.Data`, as for `qx.dataset`.
        out: The run folder.
        model: A recipe's name, a `qx.Recipe` class or instance, a function `build(classes)` that returns a
            `torch.nn.Module`, or a Python file that defines either. The default is "hybrid".
        name: What tables and figures call the model, and what `model` takes when the run is used.
        circuit: Your own circuit, a ready circuit's name or a circuit file.
        settings: The recipe's settings, as `quanvex models` lists them. A list of values makes a grid.
        config: A TOML file with settings, which `settings` overrides.
        train_share: The share of the training patients to learn from. Several give a learning curve.
        seeds: The seeds to train with. A verdict needs three.
        folds: The number of folds of a cross-validation, in place of any that the data supplies.
        protocol: "honest" for a patient-level split, or "paper" for the split by image of the recipe's paper.
        positive: The class to detect. By default it is found from two classes' names, such as "normal". Of a table
            with several findings to an image, it is the one to tell from the rest. The run keeps it.
        margin: The difference in balanced accuracy, in points, within which two models are equivalent. By default it is
            2. The run keeps it.
        unit: What gets one prediction: "image", "volume" or "patient". By default it is the volume if labels are given
            for whole volumes or series, and else the image.
        columns: The heading of a label table's column for each role, such as {"label": "pathology"}.
        uncertain: Whether rows in which the finding is uncertain are "positive" or "negative", or "skip" for neither.
        by: The columns of the table, or elements of DICOM headers, by whose subgroups to score, such as "site,sex".
        patient_pattern: A regular expression whose first group takes the patient from each image's path.
        window: The CT window as (centre, width) in Hounsfield units, in place of one chosen from the data.
        skip_unreadable: Whether to leave out unreadable images and incomplete cases.
        device: Where PyTorch computes, such as "cpu" or "cuda".
        jobs: How many tasks run at a time, as far as cores and free memory allow. The predictions do not depend on it.
            By default it is one for each core, or one on a GPU.
        cluster: The address of a Dask scheduler, whose workers then run the tasks.
        backend: A backend, as for `evaluate`. A quanvolution without weights is measured there once, on its grid, and
            the rest of the model trains and predicts on those values.
        shots: The shots for each circuit on the backend, 4,096 by default.
        mitigate: "readout" or "zne", to mitigate those measurements.
        yes: Whether to send circuits to a backend that is not local without asking.
        report: Whether to write `report.html` and `cases.html`.
        dry_run: Whether to stop at the splits and an estimate.
        quiet: Whether to print nothing.
        notes: Sentences for the top of the report.

    Returns:
        The finished `Run`, or a `DryRun`.

    Raises:
        QuanvexError: If the data, the settings or the folder cannot be used.

    Examples:
        >>> import quanvex as qx
        >>> settings = {"image_size": 8, "epochs": [1, 2]}
        >>> options = {"folds": 2, "seeds": [0], "report": False, "quiet": True}
        >>> run = qx.train("scans/", model="hqcnn", settings=settings, out="runs/grid", **options)
        >>> [experiment.variant for experiment in run.experiments]
        ['image_size=8,epochs=1', 'image_size=8,epochs=2']
    """
    started, reporter = time.perf_counter(), Reporter(quiet=quiet)
    request = read_request(
        find_recipe,
        model,
        circuit=circuit,
        settings=_with_shares(settings or {}, train_share),
        config=config,
        unit=unit,
        columns=columns,
        uncertain=uncertain,
        patient_pattern=patient_pattern,
        window=window,
        positive=positive,
        margin=margin,
        name=name,
    )
    seeds, folds = checked_seeds(seeds), fold_count(data, folds)
    check_protocol(protocol, request.recipe, folds)
    torch_device, folder = check_device(device), RunFolder(Path(out).expanduser())
    jobs = checked_jobs(jobs, torch_device, cluster)
    folder.require_usable()
    ledger = open_ledger(backend, shots, mitigate, folder.measurements, reporter)
    methods = checked_methods(mitigate or [])

    update = RunUpdate(
        request.load([data], folder, skip_unreadable, reporter, as_a_paper=protocol == "paper"),
        request.recipe,
        folder,
        torch_device,
        precision=chosen_precision(torch_device, cluster),
        seeds=seeds,
        protocol=protocol,
        folds=folds,
        skip=skip_unreadable,
        searched=request.searched,
        positive=request.positive,
        margin=request.margin,
        by=checked_by(by),
        user_notes=notes,
    )
    update.experiments += [request.experiment(variant, update.problem) for variant in request.variants]
    update.recipe_code = request.code
    reporter.say("\n".join([*update.description(), *request.remarks(update.problem)]))
    grids = None
    if ledger:
        plans = [member.plan for experiment in update.experiments for member in experiment.members]
        grids = Grids(plans, ledger, methods)
        reporter.say(str(grids))
    preflight = Preflight([update], jobs)
    if dry_run:
        return _dry_run(update, preflight)
    if grids:
        preflight.check(QUIET)  # Whatever would fail later does so before anything is paid for.
        grids.ledger.require_consent(grids.orders, yes=yes)
        with update.claimed():
            update.experiments = [_on_backend(experiment, grids) for experiment in update.experiments]
        preflight = Preflight([update], jobs)
    preflight.check(reporter)
    with Executor(jobs, cluster, reporter) as executor:
        return Run.of(update.apply(executor, reporter, started, write_pages if report else None))


def _on_backend(experiment: Experiment, grids: Grids) -> Experiment:
    """Return the experiment on the measured grids, as a variant of its own."""
    members = [
        member.model_copy(update={"plan": member.plan.with_layers(grids.measured)}) for member in experiment.members
    ]
    shown = {"backend": grids.label}
    variant = f"backend={grids.label}"
    if experiment.variant != DEFAULT_VARIANT:
        variant = f"{experiment.variant},{variant}"
    return experiment.model_copy(
        update={"members": members, "variant": variant, "settings": experiment.settings | shown}
    )


def _with_shares(settings: Mapping[str, Any], shares: Any) -> Mapping[str, Any]:
    if shares is None:
        return settings
    if SHARE in map(plain_spelling, settings):
        raise QuanvexError("The training share is given twice, on its own and among the settings. Give it once.")
    return {**settings, SHARE: list(shares) if isinstance(shares, Iterable) and not isinstance(shares, str) else shares}


def _dry_run(update: RunUpdate, preflight: Preflight) -> DryRun:
    splits, experiment = update.workspace.splits, update.experiments[0]
    sizes = {
        fold.name: {"train": len(fold.train), "val": len(fold.val), "test": len(fold.test)} for fold in splits.folds
    }
    models = [experiment.label_of(member) for member in experiment.members]
    return DryRun(splits.method, cells.as_frame(tables.folds(sizes)), models, preflight.heads, preflight.estimate())
