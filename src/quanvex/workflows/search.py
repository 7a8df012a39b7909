"""A genetic search for a recipe's settings, with the same budget for each control."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import pandas as pd
import tomli_w

from quanvex.circuits import BaseCircuit
from quanvex.data.cases import as_cases
from quanvex.data.reading import Window
from quanvex.data.seen import Seen
from quanvex.data.splits import search_portion
from quanvex.errors import QuanvexError
from quanvex.files import as_csv
from quanvex.models.plan import control_of, member_name
from quanvex.models.recipe import Problem
from quanvex.progress import QUIET, Reporter
from quanvex.report.search import search_page
from quanvex.stats.metrics import point_metrics, squared_errors
from quanvex.study.executors import Execute, executor
from quanvex.study.folder import RunFolder
from quanvex.study.schedule import needed_for
from quanvex.study.tasks import HeadTask
from quanvex.study.workspace import Workspace
from quanvex.training.devices import check_device
from quanvex.workflows.request import Request, read_request

POPULATION = 6
MAX_TRIALS = 10_000


@dataclass(frozen=True, eq=False)
class Search:
    config: Path  # for `train`
    page: Path
    trials: pd.DataFrame  # as in trials.csv
    best: pd.DataFrame  # its best row for each model


def search(
    data: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    model: str | None = None,
    trials: int = 24,
    portion: float = 0.25,
    circuit: BaseCircuit | str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    config: str | os.PathLike[str] | None = None,
    patient_pattern: str | None = None,
    window: Window = None,
    skip_unreadable: bool = False,
    device: str = "cpu",
    cluster: str | None = None,
    quiet: bool = False,
) -> Search:
    """Search on a `portion` of the training patients, and write `settings.toml`, `trials.csv` and `search.html`.

    Settings that are given stay fixed. The trials follow from a fixed seed and from each other's stored results, so
    calling again replays the finished ones in moments and then goes on.
    """
    reporter, request = Reporter(quiet=quiet), read_request(model, circuit, settings, config, patient_pattern, window)
    if not 1 <= trials <= MAX_TRIALS or not 0 < portion < 1:
        raise QuanvexError(f"A search takes 1 to {MAX_TRIALS:,} trials, and a portion between 0 and 1.")
    if len(request.grid) > 1:
        raise QuanvexError("A search fixes each setting that it is given, so give each one value.")
    place, folder = check_device(device), RunFolder(Path(out).expanduser())
    folder.require_usable()
    dataset = request.load([data], folder, skip_unreadable, reporter)
    dataset = as_cases(dataset, skip=skip_unreadable) if request.recipe.fuses else dataset
    part, splits = search_portion(dataset, portion)
    problem = Problem.of(part, paper=False)
    controls = list(request.recipe.plans(request.grid[0], problem))
    for line in [*dataset.hints, *dataset.reading.describe(), *dataset.notes]:
        reporter.say(f"Note: {line}")
    reporter.say(f"Searching on {len(part):,} of {len(dataset):,} samples, which no test fold will hold afterwards.")

    space = Workspace(part, splits, folder, place)
    fresh = folder.fresh_manifest(part, splits, f"search for {request.recipe.name}", [], [])
    folder.continued(fresh)
    with executor(cluster, reporter) as execute, folder.locked():
        folder.start(fresh)
        breeder = _Breeder(request, problem, space, execute, controls)
        generations = range(0, trials, POPULATION)
        for first in reporter.track(generations, "Generations", len(generations)):
            breeder.generation(min(POPULATION, trials - first))
        table = pd.DataFrame(breeder.rows)
        if failed := [name for name, own in table.groupby("model") if own["balanced_accuracy"].isna().all()]:
            raise QuanvexError(f"Every trial of {failed[0]} diverged. Fix a lower learning_rate, or allow more trials.")
        ranked = table.sort_values(["balanced_accuracy", "brier"], ascending=[False, True], kind="stable")
        best = ranked.drop_duplicates("model").sort_index()
        chosen = {control_of(row.model): row.settings for row in best.itertuples()}
        _write_config(folder, request, chosen, Seen.of(part, request.seen, folder.tasks))
        table["settings"] = [" ".join(f"{key}={value}" for key, value in own.items()) for own in table["settings"]]
        folder.outputs.write("trials.csv", as_csv(table))
        folder.outputs.write("search.html", search_page(table, table.loc[best.index], len(part)))
    return Search(folder.path / "settings.toml", folder.path / "search.html", table, table.loc[best.index])


class _Breeder:
    """One NSGA-II population for the model and one for each control, advanced together so that they fill a cluster."""

    def __init__(self, request: Request, problem: Problem, space: Workspace, execute: Execute, controls: list[str]):
        self._request, self._problem, self._space, self._execute = request, problem, space, execute
        self.rows: list[dict[str, Any]] = []
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._studies = {
            control: optuna.create_study(
                direction="maximize", sampler=optuna.samplers.NSGAIISampler(population_size=POPULATION, seed=0)
            )
            for control in controls
        }
        optuna.logging.set_verbosity(verbosity)

    def generation(self, size: int) -> None:
        recipe, given, space = self._request.recipe, self._request.given, self._space
        fixed = {*given, *(recipe.settings.SHAPE_THE_CIRCUIT if "circuit" in given else ())}
        asked = []
        for control, study in self._studies.items():
            for trial in [study.ask() for _ in range(size)]:
                values = {k: v for k, v in recipe.space(trial.suggest_categorical, control).items() if k not in fixed}
                plan = recipe.plans(recipe.grid(dict(self._request.grid[0]) | values)[0], self._problem).get(control)
                task = plan and HeadTask(plan, 0, space.fold_keys[0], seed=0, saved=False)
                asked.append((control, trial, values, task))
        needed_for(space, [task for *_, task in asked if task]).run(space, self._execute, QUIET, tolerant=True)

        labels = space.dataset.labels[space.splits.folds[0].test]
        for control, trial, values, task in asked:
            row = {"model": member_name(recipe.name, control), "trial": trial.number + 1, "status": "diverged"}
            score, brier = np.nan, np.nan
            if task and task.done(space):
                probabilities = space.folder.load_result(task.key)[0]["probabilities"]
                score = point_metrics(labels, probabilities)["balanced_accuracy"] or 0.0
                brier, row["status"] = squared_errors(labels, probabilities).mean(), "ok"
            self._studies[control].tell(trial, float(np.nan_to_num(score, nan=-1)))
            self.rows.append(row | {"balanced_accuracy": score, "brier": brier, "settings": values})


def _write_config(folder: RunFolder, request: Request, chosen: dict[str, dict[str, Any]], seen: Seen) -> None:
    (settings,) = request.grid
    fixed = {key: "none" if value is None else value for key, value in settings if key in request.given}
    if isinstance(circuit := fixed.get("circuit"), BaseCircuit):
        folder.outputs.write("circuit.json", circuit.to_json())
        fixed["circuit"] = "circuit.json"
    if Path(str(fixed.get("weights"))).is_file():
        fixed["weights"] = str(Path(fixed["weights"]).absolute())
    controls = {control: values for control, values in chosen.items() if control and values}
    reading = {key: value for key in ("patient_pattern", "window") if (value := getattr(request, key))}
    searched = seen.model_dump(exclude_none=True)
    if seen.thumbnails:
        searched["thumbnails"] = seen.thumbnails.relative_to(folder.path.absolute()).as_posix()
    content = {"model": request.recipe.name} | reading | fixed | chosen[""] | {"controls": controls, "seen": searched}
    remark = "# For `quanvex train --config`. Keep [seen]: it holds the searched patients out of every test fold.\n"
    folder.outputs.write("settings.toml", remark + tomli_w.dumps(content))
