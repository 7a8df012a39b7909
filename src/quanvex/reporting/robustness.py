"""The table and the figures of a test of robustness."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from quanvex.inference.robustness import CLEAN, Robustness, RobustnessPoint
from quanvex.reporting import cells, figures
from quanvex.stats.comparison import BETTER, WORSE
from quanvex.training.perturbations import KINDS


def robustness_table(robustness: Robustness | None) -> pd.DataFrame:
    """Make a row for each level, with every member's balanced accuracy and the test against the twin."""
    rows = []
    for point in robustness.points if robustness else []:
        row: dict[str, cells.Cell | str] = {"Perturbation": point.kind, "Level": _level(point)}
        for label, interval in point.balanced_accuracy.items():
            row[_name(label)] = cells.percent(interval.value or 0)
        if test := point.against_twin:
            row["Lead over the twin, points"] = cells.lead(test)
            row["p (Holm)"] = cells.corrected_p(test)
        rows.append(row)
    return pd.DataFrame(rows)


def robustness_sentences(robustness: Robustness | None) -> list[str]:
    """Say where the model and its twin differ."""
    if robustness is None:
        return []
    sentences = []
    for verdict, word in [(BETTER, "ahead of"), (WORSE, "behind")]:
        points = [point for point in robustness.points if point.against_twin and point.against_twin.verdict == verdict]
        if points:
            where = "; ".join(
                "on clean images" if point.kind == CLEAN[0] else f"at {point.kind} {_level(point)}" for point in points
            )
            sentences.append(f"{robustness.model} is detectably {word} its twin {where}.")
    if robustness.twin and not sentences:
        sentences.append(f"On {robustness.samples:,} perturbed samples, no difference from the twin is detectable.")
    for label in robustness.without_gradients:
        sentences.append(
            f"{label} gives no gradient by its images. FGSM cannot test it, and PGD only through the others."
        )
    return sentences


def robustness_figures(robustness: Robustness) -> list[Figure]:
    """Draw one figure for each kind, with bands for the intervals of the model and its twin."""
    clean, *perturbed = robustness.points
    drawn = []
    for kind in dict.fromkeys(point.kind for point in perturbed):
        points = [clean, *(point for point in perturbed if point.kind == kind)]
        figure, axes = figures.canvas(xlabel=KINDS[kind].axis, ylabel="Balanced accuracy", ylim=(-0.02, 1.02))
        for place, label in enumerate(clean.balanced_accuracy):
            scores = [point.balanced_accuracy[label] for point in points]
            is_main = label in (robustness.model, robustness.twin)
            name = figures.short(_name(label), 14)
            figures.interval_line(axes, range(len(points)), scores, name, place, has_band=is_main)
        figures.label_levels(axes, ["clean", *(str(_level(point)) for point in points[1:])])
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        figures.legend_above(figure)
        drawn.append(figure)
    return drawn


def _name(label: str) -> str:
    return label.rpartition(":")[2]


def _level(point: RobustnessPoint) -> cells.Cell | str:
    return "" if point.kind == CLEAN[0] else cells.number(point.level, "g")
