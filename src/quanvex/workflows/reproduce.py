"""A paper's experiments as ordinary runs, and one page on which of its claims held."""

import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from quanvex.data.loading import DataOptions
from quanvex.errors import QuanvexError, unknown
from quanvex.files import claim_folder, require_claimable
from quanvex.images.intensity import Window
from quanvex.outputs import Outputs
from quanvex.papers import DataSummary, Findings, Paper, SetupKey, TrainedSetups
from quanvex.progress import Reporter
from quanvex.recipes.papers import PAPERS
from quanvex.report import cells, figures
from quanvex.report.exports import export
from quanvex.report.html import render
from quanvex.report.sentences import cautions
from quanvex.study.estimate import CostEstimate
from quanvex.study.executors import Executor, checked_jobs, chosen_precision
from quanvex.study.folder import RunFolder
from quanvex.study.manifest import Experiment
from quanvex.study.request import PathText, Request, checked_seeds, take_run_options
from quanvex.study.run import Run
from quanvex.study.update import Preflight, RunUpdate
from quanvex.training.devices import check_device
from quanvex.workflows.report import write_pages

_QUICK = "This is the quick size. It shows that everything runs, and is too small to test the paper's claims."


@dataclass(frozen=True, eq=False)
class Reproduction:
    """What `reproduce` found. See there for an example.

    Attributes:
        page: The reproduction's `report.html`.
        headline: Our scores beside the paper's, as text.
        claims: The verdict on each claim, under each protocol.
        obstacle: Why this run cannot test the claims. It is empty if it can.
    """

    page: Path
    headline: pd.DataFrame
    claims: pd.DataFrame
    obstacle: str


def reproduce(
    paper: str,
    *data: PathText,
    out: PathText,
    quick: bool = False,
    settings: Mapping[str, Any] | None = None,
    seeds: Iterable[int] | None = None,
    folds: int | None = None,
    positive: str | None = None,
    unit: str | None = None,
    columns: Mapping[str, str] | None = None,
    uncertain: str | None = None,
    patient_pattern: str | None = None,
    window: Window | None = None,
    skip_unreadable: bool = False,
    device: str = "cpu",
    jobs: int | None = None,
    cluster: str | None = None,
    dry_run: bool = False,
    quiet: bool = False,
) -> Reproduction | CostEstimate:
    """Run a paper's experiments under its own protocol and under a patient-level split, and judge its claims.

    Calling it again finishes what is missing.

    Args:
        paper: The name of the paper's recipe: "hqcnn", "adaptive-hqcnn", "fusion-vqc" or "cv-qnn".
        *data: As for `train`. "fusion-vqc" takes one for each modality, or one table with a `modality` column.
        out: The folder for `report.html` and for the runs.
        quick: Whether to take a small size, at which no claim is judged.
        settings: Settings that make the experiments smaller or otherwise different.
        seeds: The seeds to train with, in place of the paper's.
        folds: As for `train`, and so are all the further arguments. The default `unit` is the image, as in the papers.

    Returns:
        The `Reproduction`, or for a dry run the estimate of its cost.

    Examples:
        >>> import quanvex as qx
        >>> estimate = qx.reproduce("hqcnn", "scans/", quick=True, folds=2, out="khan", dry_run=True, quiet=True)
        >>> estimate.seconds > 0
        True
    """
    started, reporter = time.perf_counter(), Reporter(quiet=quiet)
    folder, torch_device = Path(out).expanduser(), check_device(device)
    jobs = checked_jobs(jobs, torch_device, cluster)
    if paper not in PAPERS:
        raise unknown("paper", paper, PAPERS)
    settings, of_runs = take_run_options(settings or {}, positive=positive)
    study = PAPERS[paper](settings, quick=quick)
    if seeds is None:
        seeds = study.seeds[:2] if quick else study.seeds
    seeds = checked_seeds(seeds)
    if not data or (len(data) > 1 and not study.recipe.fuses):
        wanted = "one DATA per modality" if study.recipe.fuses else "one DATA"
        raise QuanvexError(f"{paper} takes {wanted}, but got {len(data)}.")
    mark = f".quanvex-reproduction-{paper}"
    require_claimable(folder, mark)
    Outputs(folder).require_unedited("**/*")
    data_options = DataOptions.of(
        patient_pattern=patient_pattern, window=window, unit=unit, columns=columns, uncertain=uncertain, **of_runs
    )
    request = Request(study.recipe, [], data_options=data_options)
    dataset = request.load(data, RunFolder(folder / "paper"), skip_unreadable, reporter, as_a_paper=True)
    summary = DataSummary.of(dataset)

    updates: dict[str, RunUpdate] = {}  # by the name of each run's folder
    asked: dict[SetupKey, tuple[str, Experiment]] = {}
    for (setup_name, protocol), setup in study.setups(summary).items():
        name = protocol if setup.modality is None else protocol + "-" + re.sub(r"[^\w-]", "_", setup.modality)
        if name not in updates:
            images = dataset if setup.modality is None else dataset.of_modality(setup.modality)
            options: dict[str, Any] = {"seeds": seeds, "protocol": protocol, "folds": folds, "skip": skip_unreadable}
            options["precision"] = chosen_precision(torch_device, cluster)
            updates[name] = RunUpdate(
                images, study.recipe, RunFolder(folder / name), torch_device, **options, **of_runs
            )
        experiment = request.experiment(setup.recipe, updates[name].problem, setup.controls)
        asked[setup_name, protocol] = name, _add_once(updates[name], experiment)

    _describe(updates, reporter)
    preflight = Preflight(list(updates.values()), jobs)
    if dry_run:
        return preflight.estimate()
    preflight.check(reporter)
    claim_folder(folder, mark)
    with Executor(jobs, cluster, reporter) as executor:
        runs = {name: update.apply(executor, reporter, started, write_pages) for name, update in updates.items()}
    trained = TrainedSetups(
        {key: updates[name].result_of(experiment, runs[name]) for key, (name, experiment) in asked.items()}
    )
    with figures.style():
        findings = study.findings(summary, trained)
        if quick:
            findings = replace(findings, obstacle=f"{_QUICK} {findings.obstacle}".strip())
        differences = _differences(study, summary, next(iter(trained.values())).seeds)
        page = _write(Outputs(folder), study, findings, differences, runs)
    (headline,) = findings.headline.tables.values()
    return Reproduction(page, cells.as_text(headline), findings.claims_table(), findings.obstacle)


def _add_once(update: RunUpdate, experiment: Experiment) -> Experiment:
    """Add an experiment to a run, unless another setup has asked for the same. Return the one that will train."""
    for earlier in update.experiments:
        if (earlier.recipe, earlier.settings) == (experiment.recipe, experiment.settings):
            return earlier
    update.experiments.append(experiment)
    return experiment


def _describe(updates: Mapping[str, RunUpdate], reporter: Reporter) -> None:
    notes = []
    for name, update in updates.items():
        sizes, *of_run = update.description()
        reporter.say(f"{name}: {sizes}")
        notes += of_run
    for note in dict.fromkeys(notes):
        reporter.say(note)


def _differences(paper: Paper, data: DataSummary, seeds: list[int]) -> list[str]:
    sets = []
    for modality, size in data.modalities.items():
        images = f"images of {modality}" if modality else "images"
        sets.append(f"{size.images:,} {images} (median width {size.median_width:.0f} pixels)")
    return [
        f"The paper used {paper.data}.",
        f"This run used {' and '.join(sets)}, in the classes {', '.join(data.class_counts)}.",
        *paper.departures,
        f"The seeds are {', '.join(map(str, seeds))}.",
        "Where the paper leaves a choice open, it is ours. The manual's page on models lists each.",
    ]


def _write(outputs: Outputs, paper: Paper, findings: Findings, differences: list[str], runs: Mapping[str, Run]) -> Path:
    sections = [findings.headline, *findings.sections]
    tables = {name: table for section in sections for name, table in section.tables.items()}
    drawn = {name: figure for section in sections for name, figure in section.figures.items()}
    page = render(
        "reproduction.html",
        paper=paper,
        findings=findings,
        differences=differences,
        pictures={name: figures.inline(figure) for name, figure in drawn.items()},
        runs={
            name: [f"{len(run.samples):,} samples, with {run.split_method}.", *cautions(run)]
            for name, run in runs.items()
        },
    )
    path = outputs.write("report.html", page)
    export(outputs, tables | {"claims": findings.claims_table()}, drawn, "report/")
    return path
