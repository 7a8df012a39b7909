"""A genetic search for a recipe's settings, with the same budget for each control."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import tomli_w
from pydantic_core import to_jsonable_python

from quanvex.circuits import BaseCircuit
from quanvex.data.seen import SearchedPatients
from quanvex.data.sources import DataSource
from quanvex.data.splits import search_portion
from quanvex.errors import QuanvexError
from quanvex.files import as_csv
from quanvex.images.intensity import Window
from quanvex.models.recipe import Problem, names_a_file
from quanvex.models.settings import with_settings
from quanvex.progress import Reporter
from quanvex.recipes import find_recipe
from quanvex.reporting.search import search_page
from quanvex.study.breeding import POPULATION, Breeder, Trial
from quanvex.study.executors import Executor, checked_jobs, chosen_precision
from quanvex.study.folder import RunFolder
from quanvex.study.manifest import SEARCH, label_of
from quanvex.study.probes import Probes
from quanvex.study.request import PathText, RecipeChoice, Request, read_request
from quanvex.study.update import problem_of, samples_for
from quanvex.study.workspace import Workspace
from quanvex.training.devices import check_device

MAX_TRIALS = 10_000


@dataclass(frozen=True, eq=False)
class Search:
    """What `search` found. See there for an example.

    Attributes:
        config: The file of the best settings, for the `config` of `train`.
        page: The file `search.html`.
        trials: The content of `trials.csv`.
        best: Its best row for the model and for each control.
    """

    config: Path
    page: Path
    trials: pd.DataFrame
    best: pd.DataFrame


def search(
    data: DataSource,
    *,
    out: PathText,
    model: RecipeChoice = None,
    trials: int = 24,
    portion: float = 0.25,
    circuit: BaseCircuit | PathText | None = None,
    settings: Mapping[str, Any] | None = None,
    config: PathText | None = None,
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
    quiet: bool = False,
) -> Search:
    """Search for good settings on a portion of the training patients, whom no test fold will hold afterwards.

    The trials follow from a fixed seed and from each other's stored results, so calling it again replays the finished
    ones in moments and then goes on.

    Args:
        data: As for `train`, and so are `model`, `circuit`, `config`, `positive`, `unit`, `columns`,
            `uncertain`, `patient_pattern`, `window`, `skip_unreadable`, `device`, `jobs`, `cluster` and `quiet`.
        out: The folder for `settings.toml`, `trials.csv` and `search.html`.
        trials: The number of trials for the model, and for each control.
        portion: The share of the training patients to search on.
        settings: The settings that stay fixed, each with one value.

    Returns:
        The trials, and the file of the best settings.

    Examples:
        >>> import quanvex as qx
        >>> fixed = {"image_size": 8, "epochs": 1}
        >>> found = qx.search("scans/", model="hqcnn", settings=fixed, trials=1, portion=0.6, out="search", quiet=True)
        >>> found.config.name, len(found.best)
        ('settings.toml', 4)
    """
    reporter = Reporter(quiet=quiet)
    request = read_request(
        find_recipe,
        model,
        circuit=circuit,
        settings=settings,
        config=config,
        unit=unit,
        columns=columns,
        uncertain=uncertain,
        patient_pattern=patient_pattern,
        window=window,
        positive=positive,
    )
    if not 1 <= trials <= MAX_TRIALS or not 0 < portion < 1:
        raise QuanvexError(f"A search takes 1 to {MAX_TRIALS:,} trials, and a portion between 0 and 1.")
    if len(request.variants) > 1:
        raise QuanvexError("A search fixes each setting that it is given, so give each one value.")
    torch_device, folder = check_device(device), RunFolder(Path(out).expanduser())
    jobs = checked_jobs(jobs, torch_device, cluster)
    folder.require_usable()
    dataset = request.load([data], folder, skip_unreadable, reporter)
    samples = samples_for(request.recipe, dataset, skip=skip_unreadable)
    searched, splits = search_portion(samples, portion)
    precision = chosen_precision(torch_device, cluster)
    probes = Probes(Workspace(searched, splits, folder, torch_device, precision))
    # A recipe may shape its model by the data's size, so it is told the size of what `train` will get.
    problem = problem_of(samples, precision, request.positive)
    request.variants[0].members(problem)  # A plan that cannot run is refused before the folder is made.
    for line in [*samples.dataset.hints, *samples.reading.describe(), *samples.dataset.notes]:
        reporter.say(f"Note: {line}")
    reporter.say(
        f"Searching on {len(searched):,} of {len(samples):,} samples, which no test fold will hold afterwards."
    )

    fresh = folder.fresh_manifest(searched, splits, SEARCH + request.recipe.name, [], [])
    folder.continued(fresh)
    with Executor(jobs, cluster, reporter) as executor, folder.locked():
        folder.start(fresh)
        finished = _run_trials(request, problem, probes, trials, executor, reporter)
        table = _table(request.recipe.name, finished)
        best = _best_rows(table)
        seen = SearchedPatients.of(searched, request.searched, folder.tasks)
        config_file = _write_config(folder, request, [finished[row] for row in best.index], seen)
        folder.outputs.write("trials.csv", as_csv(table))
        page = folder.outputs.write("search.html", search_page(table, best, len(searched)))
    return Search(config_file, page, table, best)


def _run_trials(
    request: Request, problem: Problem, probes: Probes, count: int, executor: Executor, reporter: Reporter
) -> list[Trial]:
    """Search for the model's settings, and then for each control's own beside the best of those."""
    (recipe,), fixed, firsts = request.variants, set(request.given), range(0, count, POPULATION)
    if "circuit" in fixed:
        fixed |= set(recipe.circuit_settings)

    def breed(description: str, breeder: Breeder) -> list[Trial]:
        generations = reporter.track(firsts, description, len(firsts))
        return [
            trial for first in generations for trial in breeder.generation(min(POPULATION, count - first), executor)
        ]

    of_model = breed("Searching the model", Breeder(recipe, recipe.members(problem)[:1], fixed, problem, probes))
    (best_row,) = _best_rows(_table(recipe.name, of_model)).index
    best = with_settings(recipe, of_model[best_row].settings)
    controls = best.members(problem)[1:]
    return of_model + breed("Searching the controls", Breeder(best, controls, fixed, problem, probes))


def _table(model: str, trials: list[Trial]) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "model": label_of(model, trial.member),
            "trial": trial.number,
            "status": "diverged" if trial.balanced_accuracy is None else "ok",
            "balanced_accuracy": trial.balanced_accuracy,
            "brier": trial.brier,
            "settings": " ".join(f"{name}={value}" for name, value in trial.settings.items()),
        }
        for trial in trials
    )
    return table.astype({"balanced_accuracy": float, "brier": float})


def _best_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Return each member's trial with the best balanced accuracy. A tie goes to the lower Brier score."""
    ranked = table.sort_values(["balanced_accuracy", "brier"], ascending=[False, True], kind="stable")
    best = ranked.drop_duplicates("model").sort_index()
    failed = best["model"][best["status"] != "ok"].tolist()
    if failed:
        raise QuanvexError(f"Every trial of {failed[0]} diverged. Fix a lower learning_rate, or allow more trials.")
    return best


def _write_config(folder: RunFolder, request: Request, best: list[Trial], seen: SearchedPatients) -> Path:
    def for_toml(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, value in settings.items():
            if isinstance(value, BaseCircuit):
                values[name] = folder.outputs.write(f"{prefix}{name}.json", value.to_json()).name
            elif names_a_file(request.recipe, name) and Path(str(value)).exists():
                values[name] = str(Path(value).absolute())
            else:
                values[name] = "none" if value is None else to_jsonable_python(value)
        return values

    content: dict[str, Any] = {"model": request.model_name}
    options, labelling = request.data_options, request.data_options.labelling
    of_the_run = {
        "patient_pattern": options.patient_pattern,
        "window": options.window,
        "unit": options.unit,
        "columns": labelling.columns,
        "uncertain": labelling.uncertain,
        "positive": request.positive,
        "margin": request.margin and 100 * request.margin,
    }
    content |= {name: value for name, value in of_the_run.items() if value}
    content |= for_toml({name: value for name, value in request.variants[0] if name in request.given})
    controls = {}
    for number, trial in enumerate(best):
        if trial.member.name == request.recipe.name:
            content |= for_toml(trial.settings)
        elif trial.settings:
            controls[trial.member.name] = for_toml(trial.settings, prefix=f"control-{number}-")
    content |= {"controls": controls, "seen": seen.model_dump(exclude_none=True)}
    if seen.thumbnails:
        content["seen"]["thumbnails"] = seen.thumbnails.relative_to(folder.path.absolute()).as_posix()
    remark = "# For `quanvex train --config`. Keep [seen]: it holds the searched patients out of every test fold.\n"
    return folder.outputs.write("settings.toml", remark + tomli_w.dumps(content))
