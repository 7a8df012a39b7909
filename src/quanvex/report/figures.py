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

from quanvex.models.plan import control_of
from quanvex.report.html import data_uri
from quanvex.report.tables import Summary
from quanvex.study.results import Outcome

# Okabe and Ito's colours, each with its own dash, so that lines differ in grey too.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_DASHES = ["-", "--", "-.", ":"]
_STYLE: Any = {
    "text.parse_math": False,  # class names are the user's text
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "quanvex",
    "pdf.fonttype": 42,
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@contextmanager
def style() -> Iterator[None]:
    """Draw and save inside this."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser sets the text, in its own fonts
        yield


def saved(figure: Figure, kind: str = "svg") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, metadata={"Creator": None, "Date" if kind == "svg" else "CreationDate": None})
    return buffer.getvalue()


def inline(figure: Figure) -> str:
    """For a page. Inside an image, an SVG can run no script and load nothing."""
    return data_uri(saved(figure), "svg+xml")


def canvas(height: float = 3.0, **labels: Any) -> tuple[Figure, Axes]:
    figure = Figure((4.4, height), layout="constrained")
    return figure, figure.add_subplot(**labels)


def legend_above(figure: Figure, columns: int = 3) -> None:
    figure.legend(loc="outside upper center", ncols=columns, columnspacing=1.2)


def line(place: int) -> dict[str, Any]:
    return {"color": _COLOURS[place % len(_COLOURS)], "linestyle": _DASHES[place % len(_DASHES)]}


def short(name: str) -> str:
    return name if len(name) <= 20 else f"{name[:10]}…{name[-9:]}"


def label_of(model: str) -> str:
    return short(control_of(model) or model)


def against_controls(models: Sequence[Summary]) -> Figure:
    """Balanced accuracy with its interval, and each seed's own."""
    figure, axes = canvas(0.9 + 0.4 * len(models), xlabel="Balanced accuracy, its 95% interval, and each seed (|)")
    for place, model in enumerate(models):
        estimate, colour = model["metrics"]["balanced_accuracy"], line(place)["color"]
        if estimate["low"] is not None:
            axes.plot([estimate["low"], estimate["high"]], [place, place], color=colour, linewidth=2)
        axes.plot(estimate["value"], place, "o", color=colour)
        seeds = model["per_seed"]["balanced_accuracy"]
        axes.plot(seeds, [place + 0.25] * len(seeds), "|", color=colour)
    axes.set_yticks(range(len(models)), [label_of(model["model"]) for model in models])
    axes.set_ylim(len(models) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="x", alpha=0.3)
    return figure


def learning_curves(outcomes: Sequence[Outcome], measure: str, title: str) -> Figure:
    curves = {label_of(outcome.model): outcome.curves(measure) for outcome in outcomes}
    return bands(curves, title, percent="accuracy" in measure)


def bands(curves: Mapping[str, np.ndarray], title: str, *, percent: bool) -> Figure:
    """Each (seeds, epochs) curve as its mean over seeds, in a band from the lowest seed to the highest."""
    figure, axes = canvas(xlabel="Epoch", ylabel=title)
    for place, (label, values) in enumerate(curves.items()):
        epochs = np.arange(1, values.shape[1] + 1)
        axes.plot(epochs, values.mean(0), label=label, marker="o" if len(epochs) == 1 else "", **line(place))
        axes.fill_between(epochs, values.min(0), values.max(0), color=line(place)["color"], alpha=0.15, linewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    legend_above(figure, 3 if max(map(len, curves)) < 16 else 2)
    return figure


def confusion_matrix(model: Summary, classes: Sequence[str]) -> Figure:
    counts = np.array(model["confusion"])
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1e-9)
    figure, axes = canvas(3.6, xlabel="Predicted", ylabel="True", title=label_of(model["model"]))
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, rasterized=len(classes) > 30)
    axes.invert_yaxis()
    names, size = [short(name) for name in classes], min(9, 120 / len(classes))
    axes.set_xticks(np.arange(len(classes)) + 0.5, names, rotation=30, ha="right", fontsize=size)
    axes.set_yticks(np.arange(len(classes)) + 0.5, names, fontsize=size)
    for (row, column), count in np.ndenumerate(counts if len(classes) <= 12 else np.empty((0, 0))):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(
            column + 0.5,
            row + 0.5,
            f"{count:.0f}",
            ha="center",
            va="center",
            color=colour,
            fontsize=min(9, 70 / len(classes)),
        )
    return figure
