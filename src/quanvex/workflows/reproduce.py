"""A paper's experiments as ordinary runs, and one page on what they say of its claims."""

import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from quanvex.data.loading import DataOptions
from quanvex.errors import QuanvexError, unknown
from quanvex.files import claim_folder, require_claimable
from quanvex.images.intensity import Window
from quanvex.outputs import Outputs
from quanvex.papers import Claim, DataSummary, Paper, Section, SetupKey, TrainedSetups
from quanvex.papers.findings import claims_table
from quanvex.progress import Reporter
from quanvex.recipes.papers import PAPERS
from quanvex.reporting import cells, figures
from quanvex.reporting.exports import export
from quanvex.reporting.html import render
from quanvex.reporting.sentences import cautions
from quanvex.study.estimate import CostEstimate
from quanvex.study.executors import Executor, checked_jobs, chosen_precision
from quanvex.study.folder import RunFolder
from quanvex.study.manifest import Experiment
from quanvex.study.request import PathText, Request, checked_seeds, take_run_options
from quanvex.study.run import RunResult
from quanvex.study.update import Preflight, RunUpdate
from quanvex.training.devices import check_device
from quanvex.workflows.afterwards import ExternalCohort, training_features
from quanvex.workflows.report import write_pages

_QUICK = "This is the quick size. It shows that everything runs, and is too small to test the paper's claims."


@dataclass(frozen=True, eq=False)
class Reproduction:
    """What `reproduce` found. See there for an example.

    Attributes:
        page: The reproduction's `report.html`.
        tables: The cells of `headline` and `external`, which print as on the page.
        claims: The verdict on each claim under each protocol, and what differs from the paper.
        differences: Sentences on how this run differs from the paper.
        obstacle: Why this run cannot test the claims. It is empty if it can.
    """

    page: Path
    tables: dict[str, pd.DataFrame] = field(repr=False)
    claims: pd.DataFrame
    differences: list[str]
    obstacle: str

    @property
    def headline(self) -> pd.DataFrame:
        """Return our scores beside the paper's, as numbers."""
        return cells.as_frame(self.tables["headline"])

    @property
    def external(self) -> pd.DataFrame:
        """Return the scores on the external cohort, as numbers. The table is empty without one."""
        return cells.as_frame(self.tables.get("external", pd.DataFrame()))


def reproduce(
    paper: str,
    *data: PathText,
    out: PathText,
    quick: bool = False,
    external: PathText | None = None,
    unrelated_ids: bool = False,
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
        external: Labelled images from another source, on which the paper's model and its twin are also scored.
        unrelated_ids: Whether a patient ID there and the same one in `data` are different people.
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
    if dataset.reading.unit != "image":
        study.departures.append(f"the unit is the {dataset.reading.unit}, in place of the image")
    cohort = None
    if external is not None:
        cohort = ExternalCohort(external, skip=skip_unreadable, unrelated_ids=unrelated_ids, device=device)
        cohort.require_usable(study, dataset, reporter)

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
    trained.features = lambda key, count: training_features(runs[asked[key][0]], trained[key], dataset, count)
    on_external = []
    if cohort:
        trained.external, section = cohort.score(folder, trained.pair(study.proposed), reporter)
        on_external = [section]
    obstacle = f"{_QUICK if quick else ''} {study.obstacle(summary)}".strip()
    claims = [
        claim.as_published(study.differences(summary), is_testable=not obstacle)
        for claim in study.claims(summary, trained)
    ]
    differences = _differences(study, summary, next(iter(trained.values())).seeds)
    with figures.style():
        headline, *sections = study.sections(summary, trained)
        page = _write(Outputs(folder), study, [headline, *on_external, *sections], claims, differences, obstacle, runs)
    (table,) = headline.tables.values()
    tables = {"headline": table, **(on_external[0].tables if on_external else {})}
    return Reproduction(page, tables, claims_table(claims), differences, obstacle)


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
    of_data = f"This run used {data}, in the classes {', '.join(data.class_counts)}."
    return [
        f"The paper used {paper.data}.",
        "So did this run." if paper.is_its_data(data) else of_data,
        paper.protocol,
        *(f"In this run, {phrase}." for phrase in [*paper.reconstructed, *paper.departures]),
        f"The seeds are {', '.join(map(str, seeds))}.",
        "We saw the paper's text and none of its figures. Where the text leaves a choice open, it is ours, and no "
        "fault of the authors. The manual's page on models lists each.",
    ]


def _write(
    outputs: Outputs,
    paper: Paper,
    sections: list[Section],
    claims: list[Claim],
    differences: list[str],
    obstacle: str,
    runs: Mapping[str, RunResult],
) -> Path:
    tables = {name: table for section in sections for name, table in section.tables.items()}
    drawn = {name: figure for section in sections for name, figure in section.figures.items()}
    page = render(
        "reproduction.html",
        paper=paper,
        sections=sections,
        claims=claims,
        obstacle=obstacle,
        differences=differences,
        pictures={name: figures.inline(figure) for name, figure in drawn.items()},
        runs={
            name: [f"{len(run.samples):,} samples, with {run.split_method}.", *cautions(run)]
            for name, run in runs.items()
        },
    )
    path = outputs.write("report.html", page)
    tables |= {"claims": claims_table(claims), "differences": pd.DataFrame({"Difference": differences})}
    export(outputs, tables, drawn, "report/")
    return path
