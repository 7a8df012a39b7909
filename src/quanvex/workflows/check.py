"""Run a study on shuffled and on planted labels, as a laboratory runs its blanks and its standards."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from quanvex.circuits import BaseCircuit
from quanvex.data.sources import DataSource
from quanvex.errors import QuanvexError
from quanvex.files import as_json, claim_folder, digest, require_claimable
from quanvex.images.intensity import Window
from quanvex.models.controls import Member, is_front_end_alone
from quanvex.outputs import Outputs
from quanvex.progress import Reporter
from quanvex.recipes import find_recipe
from quanvex.reporting.cells import as_frame
from quanvex.reporting.check import check_page, planted_table, shuffled_table
from quanvex.study.checking import TEACHERS, CheckResult
from quanvex.study.estimate import CostEstimate
from quanvex.study.executors import Executor, checked_jobs, chosen_precision
from quanvex.study.folder import RunFolder
from quanvex.study.planting import branches_of_teacher, planted_labels, relabelled, shuffled_labels
from quanvex.study.request import PathText, RecipeChoice, check_protocol, checked_seeds, read_request
from quanvex.study.schedule import features_for
from quanvex.study.update import Preflight, RunUpdate, samples_for
from quanvex.training.devices import check_device
from quanvex.workflows.dataset import fold_count

_MARK = ".quanvex-check-"
_SHUFFLED = "The labels of this run were shuffled by `quanvex check`. It says nothing about the true ones."
_PLANTED = "The labels of this run were planted by `quanvex check`. It says nothing about the true ones."


@dataclass(frozen=True, eq=False)
class Check:
    """What `check` found. See there for an example.

    Attributes:
        page: The file `check.html`.
        result: The runs, as `shuffled` and `planted`, with the answers `on_noise` and `on_an_effect`.
    """

    page: Path
    result: CheckResult = field(repr=False)

    @property
    def passed(self) -> bool:
        """Say whether the study said no to noise, and yes to a real effect."""
        return self.result.on_noise.passed and self.result.on_an_effect.passed

    @property
    def results(self) -> dict[str, Any]:
        """Return the content of `check.json`."""
        return self.result.as_dict()

    @property
    def shuffled(self) -> pd.DataFrame:
        """Return each member's score on shuffled labels, as numbers."""
        return as_frame(shuffled_table(self.result))

    @property
    def planted(self) -> pd.DataFrame:
        """Return the scores and the verdict on each teacher's labels, as numbers."""
        return as_frame(planted_table(self.result))


def check(
    data: DataSource,
    *,
    out: PathText,
    model: RecipeChoice = None,
    name: str | None = None,
    circuit: BaseCircuit | PathText | None = None,
    settings: Mapping[str, Any] | None = None,
    config: PathText | None = None,
    seeds: Iterable[int] = (0, 1, 2),
    folds: int | None = None,
    protocol: str = "honest",
    positive: str | None = None,
    margin: float | None = None,
    unit: str | None = None,
    columns: Mapping[str, str] | None = None,
    uncertain: str | None = None,
    patient_pattern: str | None = None,
    window: Window | None = None,
    skip_unreadable: bool = False,
    device: str = "cpu",
    jobs: int | None = None,
    cluster: str | None = None,
    report: bool = True,
    dry_run: bool = False,
    quiet: bool = False,
) -> Check | CostEstimate:
    """Find out whether a study would say no to noise, and yes to a real effect of its circuit.

    With labels shuffled by patient, every member must score at chance. With labels that five frozen circuits of the
    model's own shape give the same images, the verdict should be "helped" for at least three. Calling it again
    finishes what is missing.

    Args:
        data: As for `train`, and so are all the arguments but `out`. Each setting takes one value.
        out: The folder for `check.html`, `check.json` and the six runs.

    Returns:
        The `Check`, or for a dry run the estimate of its cost.

    Examples:
        >>> import quanvex as qx
        >>> options = {"model": "hqcnn", "settings": {"image_size": 8, "epochs": 1}, "folds": 2, "seeds": [0]}
        >>> found = qx.check("scans/", out="runs/check", report=False, quiet=True, **options)
        >>> found.planted["Verdict"].unique().tolist()  # A verdict needs three seeds.
        ['inconclusive']
    """
    started, reporter, folder = time.perf_counter(), Reporter(quiet=quiet), Path(out).expanduser()
    request = read_request(
        find_recipe,
        model,
        circuit=circuit,
        settings=settings,
        config=config,
        positive=positive,
        margin=margin,
        name=name,
        unit=unit,
        columns=columns,
        uncertain=uncertain,
        patient_pattern=patient_pattern,
        window=window,
    )
    if len(request.variants) > 1:
        raise QuanvexError("A check is of one study, so give each setting one value.")
    seeds, folds, torch_device = checked_seeds(seeds), fold_count(data, folds), check_device(device)
    check_protocol(protocol, request.recipe, folds)
    jobs = checked_jobs(jobs, torch_device, cluster)
    earlier_marks = [path.name for path in folder.glob(f"{_MARK}*")]
    require_claimable(folder, earlier_marks[0] if earlier_marks else _MARK)
    outputs = Outputs(folder)
    for file in ("check.html", "check.json"):
        outputs.require_replaceable(file)
    dataset = request.load(
        [data], RunFolder(folder / "shuffled"), skip_unreadable, reporter, as_a_paper=protocol == "paper"
    )
    samples = samples_for(request.recipe, dataset, skip=skip_unreadable)

    def study(subfolder: str, labels: np.ndarray, note: str) -> RunUpdate:
        update = RunUpdate(
            relabelled(samples, labels),
            request.recipe,
            RunFolder(folder / subfolder),
            torch_device,
            precision=chosen_precision(torch_device, cluster),
            seeds=seeds,
            protocol=protocol,
            folds=folds,
            skip=skip_unreadable,
            searched=request.searched,
            positive=request.positive,
            margin=request.margin,
            user_notes=[note],
            audit=False,
        )
        update.experiments.append(request.experiment(request.variants[0], update.problem))
        update.recipe_code = request.code
        return update

    blank = study("shuffled", shuffled_labels(samples), _SHUFFLED)
    (experiment,) = blank.experiments
    if not experiment.members[0].plan.is_quantum:
        raise QuanvexError(f"{experiment.recipe} has no circuit, so a check could plant no effect of one.")
    noiseless = experiment.members[0].plan.with_layers(lambda layer: layer.changed(noise={}))
    mark = _MARK + digest([member.plan.at_precision("float32").model_dump() for member in experiment.members])[:8]
    if earlier_marks and mark not in earlier_marks:
        raise QuanvexError(f"{folder} holds a check of another model, or of other settings. Choose a new folder.")

    def standard(number: int, labels: np.ndarray) -> RunUpdate:
        update = study(f"planted-{number}", labels, _PLANTED)
        update.experiments = [experiment.model_copy(update={"members": list(filter(_is_needed, experiment.members))})]
        return update

    reporter.say("\n".join([*blank.description(), *request.remarks(blank.problem)]))
    teachers = range(1, TEACHERS + 1)
    stored = {number: _stored_labels(folder / f"planted-{number}") for number in teachers}
    # Planted labels need the features. Until those are made, other shuffled labels show what they will cost.
    like_planted = [
        standard(number, shuffled_labels(samples, number) if labels is None else labels)
        for number, labels in stored.items()
    ]
    preflight = Preflight([blank, *like_planted], jobs)
    if dry_run:
        return preflight.estimate()
    preflight.check(reporter)
    claim_folder(folder, mark)
    with Executor(jobs, cluster, reporter) as executor:
        reporter.say("Shuffled labels:")
        shuffled, planted = blank.apply(executor, reporter, started, None), []
        for number, labels in stored.items():
            reporter.say(f"Planted labels, {number} of {TEACHERS}:")
            if labels is None:
                executor.run(features_for(blank.workspace, branches_of_teacher(noiseless)), blank.probes, reporter)
                labels = planted_labels(blank.workspace, noiseless, number)
            planted.append(standard(number, labels).apply(executor, reporter, started, None))
    result = CheckResult(shuffled, planted)
    outputs.write("check.json", as_json(result.as_dict()))
    if report:
        outputs.write("check.html", check_page(result))
    else:
        outputs.remove("check.html")
    return Check(folder / "check.html", result)


def _is_needed(member: Member) -> bool:
    """Say whether a member trains on planted labels. With a baseline among them, the twin's test is as in `train`."""
    return member.role in ("model", "twin") or member.name == "linear" or is_front_end_alone(member.name, member.plan)


def _stored_labels(run: Path) -> np.ndarray | None:
    """Return the labels that a run began with. On another machine, a teacher might round a few the other way."""
    table = RunFolder(run).samples.table()
    return None if table is None else table["label"].to_numpy()
