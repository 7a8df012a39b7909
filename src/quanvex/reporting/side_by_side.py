"""Several runs next to each other."""

from collections import defaultdict
from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from quanvex.reporting import figures, sentences, tables
from quanvex.reporting.html import render
from quanvex.stats.comparison import Contrast, compare
from quanvex.stats.predictions import Predictions
from quanvex.study.results import ExperimentResult
from quanvex.study.run import RunResult


def side_by_side(runs: Mapping[str, RunResult]) -> tuple[str, dict[str, pd.DataFrame], dict[str, Figure]]:
    """Return the page with its tables and figures. Where folds match, each model is paired with the first on them."""
    experiments: dict[str, ExperimentResult] = {}
    by_folds: dict[tuple[str, str], dict[str, Predictions]] = defaultdict(dict)
    for name, run in runs.items():
        for experiment in run.experiments:
            title = f"{len(experiments) + 1}. {name}: {experiment.title}"
            if run.protocol == "paper":
                title += ", paper protocol"
            experiments[title] = experiment
            by_folds[run.data_fingerprint, run.splits_fingerprint][title] = experiment.model.predictions

    made = {"runs": tables.answers(experiments)}
    margin = min(run.margin for run in runs.values())
    paired = [_paired(models, margin) for models in by_folds.values() if len(models) > 1]
    if paired:
        made["paired"] = pd.concat(paired)
    numbered = enumerate(experiments.values(), start=1)
    figure = figures.against_controls({f"{number}. {result.recipe}": result.model for number, result in numbered})
    page = render(
        "comparison.html",
        tables=made,
        figure=figures.inline(figure),
        mixed=len(by_folds) > 1,
        runs=runs,
        simulated=sentences.simulated(experiments.values()),
    )
    return page, made, {"runs": figure}


def _paired(models: Mapping[str, Predictions], margin: float) -> pd.DataFrame:
    first, *others = models
    tests = compare([Contrast(models[first], models[title]) for title in others], margin)
    table = tables.comparisons(dict(zip(others, tests, strict=True)))
    table.insert(0, "Model", first)
    return table
