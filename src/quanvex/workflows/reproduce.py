"""A paper's experiments as ordinary runs, and one page on which of its claims held."""

import os
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from quanvex.data.dataset import Dataset
from quanvex.data.reading import Window
from quanvex.errors import QuanvexError
from quanvex.files import claim_folder, require_claimable
from quanvex.models.recipes import RECIPES
from quanvex.outputs import Outputs
from quanvex.papers import paper_named
from quanvex.papers.findings import Findings
from quanvex.papers.measured import Measured
from quanvex.papers.paper import Paper, Setup
from quanvex.progress import Reporter
from quanvex.report import figures
from quanvex.report.exports import export
from quanvex.report.reproduction import reproduction_page
from quanvex.report.tables import Summary
from quanvex.report.verdict import cautions
from quanvex.study.estimate import Estimate
from quanvex.study.executors import executor
from quanvex.study.folder import Experiment, RunFolder
from quanvex.study.results import Results
from quanvex.study.schedule import joining
from quanvex.training.devices import check_device
from quanvex.workflows.addition import Addition, Work
from quanvex.workflows.request import checked_seeds, read_request

_QUICK = "This is the quick size. It shows that everything runs, and is too small to test the paper's claims."


@dataclass(frozen=True, eq=False)
class Reproduction:
    page: Path
    headline: pd.DataFrame
    claims: pd.DataFrame
    obstacle: str  # why this run cannot test the claims, if it cannot


def reproduce(
    paper: str,
    *data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    quick: bool = False,
    settings: Mapping[str, Any] | None = None,
    seeds: Iterable[int] | None = None,
    folds: int | None = None,
    patient_pattern: str | None = None,
    window: Window = None,
    skip_unreadable: bool = False,
    device: str = "cpu",
    cluster: str | None = None,
    dry_run: bool = False,
    quiet: bool = False,
) -> Reproduction | Estimate:
    """Run a paper's experiments under its own protocol and with patients kept apart, and write `out/report.html`.

    `paper` is a recipe's name. `fusion-vqc` takes one DATA per modality, or one table with a `modality` column. The
    other arguments are those of `train`, and calling it again finishes what is missing. A dry run returns the estimate.
    """
    started = time.perf_counter()
    reporter, folder, place = Reporter(quiet=quiet), Path(out).expanduser(), check_device(device)
    source = paper_named(paper)(settings or {}, quick=quick)
    seeds = checked_seeds(source.SEEDS[: 2 if quick else None] if seeds is None else seeds)
    if not data or (len(data) > 1 and not RECIPES[paper].fuses):
        raise QuanvexError(f"{paper} takes one DATA{' per modality' * RECIPES[paper].fuses}, but got {len(data)}.")
    mark = f".quanvex-reproduction-{paper}"
    require_claimable(folder, mark)
    Outputs(folder).require_unedited("**/*")
    request = read_request(paper, None, None, None, patient_pattern, window)
    dataset = request.load(data, RunFolder(folder / "paper"), skip_unreadable, reporter)

    additions: dict[str, Addition] = {}
    places: dict[Setup, tuple[str, Experiment]] = {}
    for setup in source.setups(dataset):
        name = "-".join(filter(None, [setup.protocol, re.sub(r"[^\w-]", "_", setup.modality)]))
        request = read_request(setup.model, None, setup.settings, None, None, None)
        if name not in additions:
            additions[name] = Addition(
                _part(dataset, setup),
                RECIPES[paper],
                RunFolder(folder / name),
                place,
                seeds=seeds,
                protocol=setup.protocol,
                folds=folds,
                skip=skip_unreadable,
            )
        addition = additions[name]
        experiment = request.experiment(request.grid[0], addition.problem, setup.controls)
        same = (own for own in addition.wanted if (own.model, own.shown) == (experiment.model, experiment.shown))
        if (earlier := next(same, None)) is None:
            addition.wanted.append(experiment)
        places[setup] = name, earlier or experiment

    described = {name: own.description() for name, own in additions.items()}
    notes = dict.fromkeys(note for _, *own in described.values() for note in own)
    reporter.say("\n".join([*(f"{name}: {sizes}" for name, (sizes, *_) in described.items()), *notes]))
    work = Work(list(additions.values()))
    if dry_run:
        return work.estimate
    work.prepare(reporter)
    claim_folder(folder, mark)
    with executor(cluster, reporter) as execute:
        summaries = {name: addition.run(execute, reporter, started).results for name, addition in additions.items()}

    results = {name: Results(folder / name) for name in additions}
    done = {
        setup: Measured(joining(results[name].manifest, experiment), results[name], summaries[name])
        for setup, (name, experiment) in places.items()
    }
    with figures.style():
        findings = source.findings(done)
        findings = replace(findings, obstacle=f"{_QUICK * quick} {findings.obstacle}".strip())
        runs = {name: _about(own, summaries[name]) for name, own in results.items()}
        _write(
            folder,
            findings,
            paper=source,
            differences=_differences(source, dataset, next(iter(done.values())).experiment.seeds),
            runs=runs,
        )
    (headline,) = findings.headline.tables.values()
    return Reproduction(folder / "report.html", headline, findings.claims_table(), findings.obstacle)


def _part(dataset: Dataset, setup: Setup) -> Dataset:
    if not setup.modality:
        return dataset
    reading = dataset.reading.of_modality(setup.modality)
    return replace(dataset.only((dataset.images["modality"] == setup.modality).to_numpy()), reading=reading)


def _differences(paper: Paper, dataset: Dataset, seeds: list[int]) -> list[str]:
    images = dataset.images
    sets = [
        f"{len(own):,} images{f' of {name}' * bool(name)} (median width {own['width'].median():.0f} pixels)"
        for name, own in images.groupby("modality", sort=False)
    ]
    changes = [
        f"{name} is {', '.join(ours)}, in place of {', '.join(full)}." for name, (ours, full) in paper.changes.items()
    ]
    return [
        f"The paper used {paper.DATA}.",
        f"This run used {' and '.join(sets)}, in the classes {', '.join(dataset.classes)}.",
        *changes,
        f"The seeds are {', '.join(map(str, seeds))}.",
        "Where the paper leaves a choice open, it is ours. The manual's page on models lists each.",
    ]


def _about(results: Results, summary: Summary) -> list[str]:
    samples = f"{summary['data']['samples']:,} samples, with {summary['splits']['method']}."
    return [samples, *cautions(results.manifest.experiments, summary)]


def _write(folder: Path, findings: Findings, **context: Any) -> None:
    sections = [findings.headline, *findings.sections]
    made = {name: table for section in sections for name, table in section.tables.items()}
    drawn = {name: figure for section in sections for name, figure in section.figures.items()}
    outputs = Outputs(folder)
    outputs.write("report.html", reproduction_page(drawn, findings=findings, **context))
    export(outputs, made | {"claims": findings.claims_table()}, drawn, "report/")
