"""`evaluation.html`, which is as safe to pass on as `report.html`."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from quanvex.inference.evaluation import EvaluationResult, SweepPoint
from quanvex.models.settings import titled
from quanvex.reporting import cells, figures, tables
from quanvex.reporting.backend import backend_sentences, backend_table, compiled_table
from quanvex.reporting.cells import Cell
from quanvex.reporting.html import render
from quanvex.reporting.robustness import robustness_figures, robustness_sentences, robustness_table
from quanvex.reporting.subgroups import clinical_tables, subgroup_figure
from quanvex.reporting.tables import METRICS

_SHOWN = ("accuracy", "balanced_accuracy")
_AXES = {
    "shots": "Shots for each reading",
    "depolarising": "Depolarising probability, for each qubit of each gate",
    "readout_error": "Probability of misreading a qubit",
    "photon_loss": "Share of photons lost",
    "dark_counts": "Mean dark counts at each detector",
    "squeezing_limit": "Most squeezing of a gate, dB",
}


def evaluation_page(result: EvaluationResult) -> str:
    curves, perturbed = [], []
    with figures.style():
        matrix = figures.inline(figures.confusion_matrix(np.array(result.confusion), result.classes, result.model))
        for kind in dict.fromkeys(point.noise for point in result.sweep):
            curves.append(figures.inline(_sweep([point for point in result.sweep if point.noise == kind])))
        if result.robustness:
            perturbed = [figures.inline(figure) for figure in robustness_figures(result.robustness)]
        by_subgroup = figures.inline(subgroup_figure(result.subgroups, result.metrics)) if result.subgroups else None
    return render(
        "evaluation.html",
        result=result,
        title=titled(result.model, result.variant),
        scores=scores_table(result),
        per_class=tables.per_class(result.metrics, result.classes),
        confusion=matrix,
        clinical_tables=clinical_tables(
            result.subgroups, {result.model: result.screening}, result.classes, result.positive
        ),
        by_subgroup=by_subgroup,
        curves=curves,
        perturbed=perturbed,
        robustness=robustness_table(result.robustness),
        on_robustness=robustness_sentences(result.robustness),
        sweep=sweep_table(result),
        backend=backend_table(result.backend),
        compiled=compiled_table(result.backend),
        on_backend=backend_sentences(result.backend),
    )


def scores_table(result: EvaluationResult) -> pd.DataFrame:
    return tables.scores({titled(result.model, result.variant): result.metrics})


def sweep_table(result: EvaluationResult) -> pd.DataFrame:
    return pd.DataFrame(
        {"Noise": point.noise, "Level": _level(point), **tables.score_cells(point.metrics, [*_SHOWN, "auc"])}
        for point in result.sweep
    )


def _level(point: SweepPoint) -> Cell | str:
    if point.level is None:
        return "exact" if point.noise == "shots" else "none"
    return cells.number(point.level, "," if point.noise == "shots" else "g")


def _sweep(points: list[SweepPoint]) -> Figure:
    """Draw the scores at evenly spaced levels, from no noise to the most."""
    figure, axes = figures.canvas(xlabel=_AXES[points[0].noise], ylabel="Score, and its 95% interval")
    for place, metric in enumerate(_SHOWN):
        scores = [getattr(point.metrics, metric) for point in points]
        figures.interval_line(axes, range(len(points)), scores, METRICS[metric], place)
    figures.label_levels(axes, [str(_level(point)) for point in points])
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=None))
    figures.legend_above(figure)
    return figure
