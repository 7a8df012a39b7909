"""The report's figures. Each takes the quantum model first, then its controls."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from quanvex.report.html import data_uri
from quanvex.study.member import MemberResult, ScoredModel

# Okabe and Ito's colours, each with its own dash, so that lines differ in grey too.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
_DASHES = ["-", "--", "-.", ":"]
_STYLE: Any = {
    "text.parse_math": False,  # class names are the user's text
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "quanvex",
    "pdf.fonttype": 42,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@contextmanager
def style() -> Iterator[None]:
    """Set the look of the figures that are drawn and saved inside this context."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser sets the text, in its own fonts
        yield


def saved(figure: Figure, kind: str = "svg") -> bytes:
    if engine := figure.get_layout_engine():  # While a figure has one, it is drawn twice for each format.
        engine.execute(figure)
        figure.set_layout_engine(None)
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, metadata={"Creator": None, "Date" if kind == "svg" else "CreationDate": None})
    return buffer.getvalue()


def inline(figure: Figure) -> str:
    """Return a figure as an address for a page. Inside an image, an SVG can run no script and load nothing."""
    return data_uri(saved(figure), "svg+xml")


def canvas(height: float = 3.0, **labels: Any) -> tuple[Figure, Axes]:
    figure = Figure((4.4, height), layout="constrained")
    return figure, figure.add_subplot(**labels)


def legend_above(figure: Figure, columns: int = 3) -> None:
    figure.legend(loc="outside upper center", ncols=columns, columnspacing=1.2)


def line(place: int) -> dict[str, Any]:
    """Return the colour and the dash of the member in this place, as keywords for Matplotlib."""
    return {"color": _COLOURS[place % len(_COLOURS)], "linestyle": _DASHES[place % len(_DASHES)]}


def label_levels(axes: Axes, levels: Sequence[str]) -> None:
    """Name the evenly spaced levels 0, 1, 2, ... along the x axis, or of many levels some."""
    step = 1 + len(levels) // 10
    axes.set_xticks(range(len(levels))[::step], levels[::step])


def short(name: str, most: int = 20) -> str:
    """Cut the middle out of a name that is too long for a figure."""
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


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
