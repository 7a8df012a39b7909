"""The report's figures. Each takes the quantum model first, then its controls."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from quanvex.plotting import COLOURS, GREY_TINT, StyledFigure, saved
from quanvex.plotting import style as style
from quanvex.reporting import cells
from quanvex.reporting.html import data_uri
from quanvex.stats.comparison import Comparison, PairedTest
from quanvex.stats.resampling import Interval
from quanvex.study.member import MemberResult, ScoredModel

_DASHES = ["-", "--", "-.", ":"]  # With these, lines differ in grey too.


def inline(figure: Figure) -> str:
    """Return a figure as an address for a page. Inside an image, an SVG can run no script and load nothing."""
    return data_uri(saved(figure), "svg+xml")


def canvas(height: float = 3.0, **labels: Any) -> tuple[Figure, Axes]:
    figure = StyledFigure((4.4, height), layout="constrained")
    return figure, figure.add_subplot(**labels)


def legend_above(figure: Figure, columns: int = 3) -> None:
    figure.legend(loc="outside upper center", ncols=columns, columnspacing=1.2)


def line(place: int) -> dict[str, Any]:
    """Return the colour and the dash of the member in this place, as keywords for Matplotlib."""
    return {"color": COLOURS[place % len(COLOURS)], "linestyle": _DASHES[place % len(_DASHES)]}


def label_levels(axes: Axes, levels: Sequence[str]) -> None:
    """Name the evenly spaced levels 0, 1, 2, ... along the x axis, or of many levels some."""
    step = 1 + len(levels) // 10
    axes.set_xticks(range(len(levels))[::step], levels[::step])


def short(name: str, most: int = 20) -> str:
    """Cut the middle out of a name that is too long for a figure."""
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def differences(tests: Mapping[str, PairedTest], metric: str, margin: float | None = None) -> Figure:
    """Draw the model's lead over each other model with its interval, and as a band any `margin` of equivalence."""
    figure, axes = canvas(0.95 + 0.42 * len(tests), xlabel=f"Lead in {metric}, in points")
    if margin:
        axes.axvspan(-100 * margin, 100 * margin, facecolor=GREY_TINT, edgecolor="0.75", linestyle=":")
    axes.axvline(0, color="0.3", linewidth=0.8)
    for place, test in enumerate(tests.values()):
        colour = line(place + 1)["color"]
        axes.plot([100 * test.low, 100 * test.high], [place, place], color=colour, linewidth=2)
        axes.plot(100 * test.difference, place, "o", color=colour)
    reach = 115 * max(0.001, margin or 0, *(abs(end) for test in tests.values() for end in (test.low, test.high)))
    axes.set(xlim=(-reach, reach), ylim=(len(tests) - 0.4, -0.6))
    labels = [f"{short(name, 26)}\n{cells.lead(test)}" for name, test in tests.items()]
    axes.set_yticks(range(len(tests)), labels)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], symmetric=True))
    axes.set_title("← model is behind", loc="left", fontsize=8, color="0.35")
    axes.set_title("model is ahead →", loc="right", fontsize=8, color="0.35")
    return figure


def paired_figures(comparisons: Mapping[str, Comparison], margin: float) -> dict[str, Figure]:
    """Draw the differences in balanced accuracy and in AUC, as far as there are any."""
    drawn = {}
    if comparisons:
        are_judged = all(comparison.judged for comparison in comparisons.values())
        drawn["differences"] = differences(comparisons, "balanced accuracy", margin if are_judged else None)
    if of_auc := {name: comparison.auc for name, comparison in comparisons.items() if comparison.auc}:
        drawn["auc-differences"] = differences(of_auc, "AUC")
    return drawn


def against_controls(members: Mapping[str, ScoredModel]) -> Figure:
    """Draw each member's balanced accuracy with its interval, and that of each seed, under the given label."""
    figure, axes = canvas(0.9 + 0.4 * len(members), xlabel="Balanced accuracy, its 95% interval, and each seed (|)")
    for place, member in enumerate(members.values()):
        interval, colour = member.scores.balanced_accuracy, line(place)["color"]
        if interval.low is not None:
            axes.plot(np.array([interval.low, interval.high]), [place, place], color=colour, linewidth=2)
        axes.plot(np.array(interval.value), place, "o", color=colour)
        seeds = member.per_seed("balanced_accuracy")
        axes.plot(seeds, np.full(len(seeds), place + 0.25), "|", color=colour)
    axes.set_yticks(range(len(members)), [short(label) for label in members])
    axes.set_ylim(len(members) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="x", alpha=0.3)
    return figure


def learning_curves(members: Sequence[MemberResult], measure: str, title: str) -> Figure:
    curves = {member.name: member.curves(measure) for member in members}
    return bands(curves, title, percent="accuracy" in measure)


def bands(curves: Mapping[str, np.ndarray], title: str, *, percent: bool) -> Figure:
    """Draw each (seeds, epochs) curve as its mean over seeds, in a band from the lowest seed to the highest."""
    figure, axes = canvas(xlabel="Epoch", ylabel=title)
    for place, (label, values) in enumerate(curves.items()):
        epochs = np.arange(1, values.shape[1] + 1)
        axes.plot(epochs, values.mean(0), label=short(label, 24), marker="o" if len(epochs) == 1 else "", **line(place))
        axes.fill_between(epochs, values.min(0), values.max(0), color=line(place)["color"], alpha=0.15, linewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    legend_above(figure, 3 if max(map(len, curves)) < 16 else 2)
    return figure


def interval_line(
    axes: Axes, x: Sequence[float], scores: Sequence[Interval | None], label: str, place: int, *, has_band: bool = True
) -> None:
    """Draw scores as a line in the look of this place, and their intervals as a band. A missing one leaves a gap."""
    table = pd.DataFrame([vars(score) if score else {} for score in scores], dtype=float)
    axes.plot(x, table["value"], marker="o", markersize=4, label=label, **line(place))
    if has_band:
        axes.fill_between(x, table["low"], table["high"], color=line(place)["color"], alpha=0.15, linewidth=0)


def whole_counts(counts: np.ndarray) -> np.ndarray:
    """Round a mean confusion matrix by the largest remainders, so that each row still adds up to its class's size."""
    whole = np.floor(counts + 1e-9).astype(int)
    lacking = np.rint(counts.sum(1, keepdims=True)) - whole.sum(1, keepdims=True)
    ranks = np.argsort(whole - counts, axis=1, kind="stable").argsort(axis=1)
    return whole + (ranks < lacking)


def confusion_matrix(counts: np.ndarray, classes: Sequence[str], title: str) -> Figure:
    """Draw a matrix whose rows are the true classes, shaded by each row's shares."""
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1e-9)
    figure, axes = canvas(3.6, xlabel="Predicted", ylabel="True", title=short(title))
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, rasterized=len(classes) > 30)
    axes.invert_yaxis()
    names, size = [short(name) for name in classes], min(9, 120 / len(classes))
    axes.set_xticks(np.arange(len(classes)) + 0.5, names, rotation=30, ha="right", fontsize=size)
    axes.set_yticks(np.arange(len(classes)) + 0.5, names, fontsize=size)
    if len(classes) <= 12:  # More numbers would not be legible.
        look: Any = {"ha": "center", "va": "center", "fontsize": min(9, 70 / len(classes))}
        for (row, column), count in np.ndenumerate(whole_counts(counts)):
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column + 0.5, row + 0.5, str(count), color=colour, **look)
    return figure
