"""Tables and a figure of scores by subgroup, and of what a model reaches as a screening test."""

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from quanvex.reporting import cells, figures, tables
from quanvex.stats.operating import Screening
from quanvex.stats.resampling import Scores
from quanvex.stats.subgroups import Subgroup

_MOST_DRAWN = 40


def subgroup_table(subgroups: Sequence[Subgroup], classes: list[str], positive: str | None) -> pd.DataFrame:
    """Make a row for each subgroup, with the sensitivity and the specificity if there is a class to detect."""
    rows = []
    for subgroup in subgroups:
        row = {"By": subgroup.by, "Subgroup": subgroup.name, "Samples": cells.number(subgroup.samples)}
        row |= tables.score_cells(subgroup.scores, ["balanced_accuracy", "auc"])
        if positive:
            row["Sensitivity"] = cells.score(subgroup.scores.sensitivity[classes.index(positive)])
            row["Specificity"] = cells.score(subgroup.scores.specificity[classes.index(positive)])
        else:
            row |= tables.score_cells(subgroup.scores, ["accuracy"])
        rows.append(row)
    return pd.DataFrame(rows)


def subgroup_figure(subgroups: Sequence[Subgroup], overall: Scores) -> Figure:
    """Draw each subgroup's balanced accuracy with its interval, against a line for all samples."""
    shown = subgroups[:_MOST_DRAWN]
    figure, axes = figures.canvas(0.9 + 0.22 * len(shown), xlabel="Balanced accuracy, and its 95% interval")
    columns = list(dict.fromkeys(subgroup.by for subgroup in shown))
    for row, subgroup in enumerate(shown):
        score, colour = subgroup.scores.balanced_accuracy, figures.line(columns.index(subgroup.by))["color"]
        axes.hlines(row, score.low or 0, score.high or 0, color=colour)
        axes.plot(score.value or 0, row, "o", color=colour)
    axes.axvline(overall.balanced_accuracy.value or 0, color="grey", linestyle=":", label="all samples")
    axes.set_yticks(range(len(shown)), [figures.short(f"{subgroup.by}: {subgroup.name}", 30) for subgroup in shown])
    axes.set_ylim(len(shown) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figures.legend_above(figure)
    return figure


def operating_table(by_model: Mapping[str, Screening]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Model": model,
            "To detect": screening.positive,
            "Stated level": cells.percent(point.level, 0),
            "Sensitivity at that specificity": cells.score(point.sensitivity),
            "Specificity at that sensitivity": cells.score(point.specificity),
        }
        for model, screening in by_model.items()
        for point in screening.points
    )


def predictive_table(by_model: Mapping[str, Screening]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Model": model,
            "To detect": screening.positive,
            "Prevalence": cells.percent(screening.prevalence),
            "Positive predictive value": cells.score(screening.ppv),
            "Negative predictive value": cells.score(screening.npv),
        }
        for model, screening in by_model.items()
    )


def clinical_tables(
    subgroups: Sequence[Subgroup], by_model: Mapping[str, Screening | None], classes: list[str], positive: str | None
) -> dict[str, pd.DataFrame]:
    """Return those of the three tables that apply, by the stems of their files."""
    made, screenings = {}, {model: screening for model, screening in by_model.items() if screening}
    if subgroups:
        made["subgroups"] = subgroup_table(subgroups, classes, positive)
    if screenings:
        made |= {"operating-points": operating_table(screenings), "predictive-values": predictive_table(screenings)}
    return made
