"""Figures on ranking, calibration, seeds and cost."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.metrics import roc_curve

from quanvex.report.figures import canvas, label_of, legend_above, line, short
from quanvex.report.tables import Summary
from quanvex.stats.resampling import Predictions
from quanvex.study.results import Outcome
from quanvex.training.thresholds import positive_class

_RATES = np.linspace(0, 1, 201) ** 2  # dense where good models differ
_BINS = 10
_MOST_CURVES = 12


def _mean_roc(predictions: Predictions, labels: Sequence[int]) -> np.ndarray:
    curves = [roc_curve(predictions.labels == k, seed[:, k])[:2] for seed in predictions.probabilities for k in labels]
    return np.mean([np.interp(_RATES, *curve) for curve in curves], axis=0)


def _roc(curves: list[tuple[str, np.ndarray]], title: str) -> Figure:
    figure, axes = canvas(3.4, xlabel="1 - specificity", ylabel="Sensitivity", title=title)
    axes.plot([0, 1], [0, 1], color="0.8", linewidth=1)
    drawn = [axes.plot([0, *_RATES], [0, *curve], **line(at))[0] for at, (_, curve) in enumerate(curves)]
    legend = axes.legend(drawn, ["class"] * len(drawn), loc="lower right")
    for text, (name, _) in zip(legend.get_texts(), curves, strict=True):
        text.set_text(name)  # set afterwards, since a legend skips names that begin with an underscore
    return figure


def roc_figures(outcomes: Sequence[Outcome], classes: Sequence[str]) -> dict[str, Figure]:
    """None if the test samples hold only one class."""
    present = np.unique(outcomes[0].predictions.labels).tolist()
    if len(present) < 2:
        return {}
    if len(classes) == 2:
        decision = outcomes[0].member.plan.decision
        positive = decision.positive if decision else positive_class(list(classes))
        curves = [(label_of(own.model), _mean_roc(own.predictions, [positive])) for own in outcomes]
        return {"roc": _roc(curves, f"Detecting {short(classes[positive])}")}
    by_model = [(label_of(own.model), _mean_roc(own.predictions, present)) for own in outcomes]
    by_class = [(short(classes[k]), _mean_roc(outcomes[0].predictions, [k])) for k in present[:_MOST_CURVES]]
    return {"roc": _roc(by_model, "Mean over classes"), "roc-per-class": _roc(by_class, label_of(outcomes[0].model))}


def reliability(outcomes: Sequence[Outcome]) -> Figure:
    """How often the most probable class is right, against its probability, in bins of equal size."""
    figure, axes = canvas(
        3.4, xlabel="Probability of the most probable class", ylabel="Share correct", title="Reliability"
    )
    lowest = 1.0
    for place, outcome in enumerate(outcomes):
        probabilities = outcome.predictions.probabilities
        stated, right = probabilities.max(2).ravel(), (probabilities.argmax(2) == outcome.predictions.labels).ravel()
        bins = np.array_split(np.argsort(stated), int(np.clip(probabilities.shape[1] // 30, 1, _BINS)))
        x, y = ([values[rows].mean() for rows in bins] for values in (stated, right))
        axes.plot(x, y, marker=".", label=label_of(outcome.model), **line(place))
        lowest = min(lowest, *x, *y)
    axes.plot([lowest, 1], [lowest, 1], color="0.8", linewidth=1, zorder=0)
    axes.legend()
    return figure


def seed_boxes(models: Sequence[Summary]) -> Figure:
    figure, axes = canvas(xlabel="Balanced accuracy of each seed")
    scores = [model["per_seed"]["balanced_accuracy"] for model in models]
    names = [label_of(model["model"]) for model in models]
    axes.boxplot(scores, orientation="horizontal", tick_labels=names, showfliers=False, medianprops={"color": "black"})
    for place, own in enumerate(scores):
        axes.plot(own, [place + 1] * len(own), "o", color=line(place)["color"], markersize=4)
    axes.invert_yaxis()
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def effect_sizes(tests: Sequence[Summary], title: str = "Cohen's d against each control") -> Figure:
    figure, axes = canvas(xlabel="Epoch", ylabel=title)
    axes.axhline(0, color="0.8", linewidth=1)
    for place, row in enumerate(tests, start=1):
        sizes = np.array([epoch["cohens_d"] for epoch in row["per_epoch"]], float)
        axes.plot(np.arange(1, len(sizes) + 1), sizes, marker=".", label=short(row["control"]), **line(place))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    legend_above(figure)
    return figure


def score_against_weights(models: Sequence[Summary]) -> Figure:
    figure, axes = canvas(xlabel="Trained weights in the head", ylabel="Balanced accuracy", xscale="log")
    for place, model in enumerate(models):
        count, estimate, look = model["weights"]["head"], model["metrics"]["balanced_accuracy"], line(place)
        if estimate["low"] is not None:
            axes.plot([count, count], [estimate["low"], estimate["high"]], color=look["color"], linewidth=1)
        marker = "os^Dv<>"[place % 7]
        axes.plot(count, estimate["value"], marker, color=look["color"], label=label_of(model["model"]))
    counts = [model["weights"]["head"] for model in models]
    axes.set_xlim(10 ** np.floor(np.log10(min(counts) / 1.2)), 10 ** np.ceil(np.log10(max(counts) * 1.2)))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    legend_above(figure)
    return figure


def convergence(models: Sequence[Summary]) -> Figure:
    figure = Figure((4.4, 3.0), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    colours = [line(place)["color"] for place in range(len(models))]
    left.barh(range(len(models)), [model["epochs_to_converge"] for model in models], color=colours)
    right.barh(range(len(models)), [model["seconds"]["per_epoch"] for model in models], color=colours)
    left.set_yticks(range(len(models)), [label_of(model["model"]) for model in models])
    left.invert_yaxis()
    left.set_xlabel("Epochs to converge")
    right.set_xlabel("Seconds per epoch")
    for axes in (left, right):
        axes.bar_label(axes.containers[0], fmt="%.3g", padding=2)
        axes.margins(x=0.35)
        axes.xaxis.set_major_locator(MaxNLocator(3))
    return figure
