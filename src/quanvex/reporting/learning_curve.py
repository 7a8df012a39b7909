"""A learning curve as a figure and a table."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from quanvex.reporting import cells
from quanvex.reporting.figures import canvas, interval_line, legend_above, short
from quanvex.study.learning_curve import LearningCurve


def curve_figure(curve: LearningCurve) -> Figure:
    """Draw each member's balanced accuracy against the samples it learned from, with the model's interval."""
    figure, axes = canvas(
        3.4, xlabel="Training and validation samples in a fold", ylabel="Balanced accuracy", xscale="log"
    )
    sizes = [point.model.learned_from or 0 for point in curve.points]
    scores = [{member.name: member.scores.balanced_accuracy for member in point.members} for point in curve.points]
    for place, name in enumerate(scores[-1]):
        interval_line(axes, sizes, [at.get(name) for at in scores], short(name), place, has_band=place == 0)
    axes.set_xticks(np.array(sizes), [f"{size:,.0f}" for size in sizes])
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    legend_above(figure)
    return figure


def curve_table(curve: LearningCurve) -> pd.DataFrame:
    """Make one row for each share, with the model's score and its paired test against its twin."""
    rows = []
    for point in curve.points:
        row: dict[str, object] = {
            "Share": cells.percent(point.model.plan.train_share, digits=0),
            "Samples": cells.number(point.model.learned_from, ",.0f"),
            "Balanced accuracy": cells.score(point.model.scores.balanced_accuracy),
        }
        if not point.is_baseline:
            test = point.comparisons[point.twin.name]
            row["Its twin's"] = cells.score(point.twin.scores.balanced_accuracy)
            row["Difference, points"] = cells.lead(test)
            row["Verdict"] = point.verdict.circuit
        rows.append(row)
    return pd.DataFrame(rows)
