"""Figures on ranking, calibration, seeds and cost."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.metrics import roc_curve

from quanvex.plotting import StyledFigure
from quanvex.reporting import cells
from quanvex.reporting.figures import canvas, legend_above, line, short
from quanvex.stats.predictions import Predictions
from quanvex.study.member import MemberResult, ScoredModel
from quanvex.study.results import SeedTests

_RATES = np.linspace(0, 1, 201) ** 2  # dense where good models differ
_MARKERS = "os^Dv<>"
_BINS = 10
_MOST_CURVES = 12


def _mean_roc(predictions: Predictions, labels: Sequence[int]) -> np.ndarray:
    """Average the ROC curves of these classes against the rest, at fixed false positive rates.

    Each fold and seed has its own curve, and weighs as much as in the AUC.
    """
    folds, by_class = predictions.fold_numbers, []
    for label in labels:
        curves, pairs = [], []
        for fold in np.unique(folds):
            positive = predictions.labels[folds == fold] == label
            if positive.any() and not positive.all():
                for scores in predictions.probabilities[:, folds == fold, label]:
                    curves.append(np.interp(_RATES, *roc_curve(positive, scores)[:2]))
                    pairs.append(positive.sum() * (~positive).sum())
        if curves:
            by_class.append(np.average(curves, axis=0, weights=pairs))
    return np.mean(by_class, axis=0) if by_class else np.full(len(_RATES), np.nan)


def _with_auc(name: str, auc: float | None) -> str:
    return f"{short(name)}, AUC {cells.number(auc, '.3f')}"


def _roc(curves: list[tuple[str, np.ndarray]], title: str) -> Figure:
    figure, axes = canvas(3.4, xlabel="1 - specificity", ylabel="Sensitivity", title=title)
    axes.plot([0, 1], [0, 1], color="0.8", linewidth=1)
    drawn = [axes.plot([0, *_RATES], [0, *curve], **line(place))[0] for place, (_, curve) in enumerate(curves)]
    legend = axes.legend(drawn, ["class"] * len(drawn), loc="lower right", fontsize=8)
    for text, (name, _) in zip(legend.get_texts(), curves, strict=True):
        text.set_text(name)  # set afterwards, since a legend skips names that begin with an underscore
    return figure


def roc_figures(members: Sequence[ScoredModel], classes: Sequence[str], positive: str | None) -> dict[str, Figure]:
    """Draw the ROC curves, unless no fold's test samples hold two classes."""
    model = members[0]
    present = np.unique(model.predictions.labels).tolist()
    if not model.predictions.auc.is_defined:
        return {}
    legends = [(_with_auc(member.name, member.scores.auc.value), member.predictions) for member in members]
    if len(classes) == 2:
        # Unless one is named, the rarer class is the one to detect. The curve of the other is its mirror image.
        label = classes.index(positive) if positive else int(np.bincount(model.predictions.labels).argmin())
        curves = [(legend, _mean_roc(predictions, [label])) for legend, predictions in legends]
        return {"roc": _roc(curves, f"Detecting {short(classes[label])}")}
    by_member = [(legend, _mean_roc(predictions, present)) for legend, predictions in legends]
    by_class = [
        (_with_auc(classes[label], model.predictions.class_auc(label)), _mean_roc(model.predictions, [label]))
        for label in present[:_MOST_CURVES]
    ]
    return {"roc": _roc(by_member, "Mean over classes"), "roc-per-class": _roc(by_class, short(model.name))}


def reliability(members: Sequence[ScoredModel]) -> Figure:
    """Draw how often the most probable class is right against its probability, in bins of equal size."""
    figure, axes = canvas(
        3.4, xlabel="Probability of the most probable class", ylabel="Share correct", title="Reliability"
    )
    lowest = 1.0
    for place, member in enumerate(members):
        probabilities = member.predictions.probabilities
        stated, right = probabilities.max(2).ravel(), (probabilities.argmax(2) == member.predictions.labels).ravel()
        bins = np.array_split(np.argsort(stated), int(np.clip(probabilities.shape[1] // 30, 1, _BINS)))
        x, y = ([values[rows].mean() for rows in bins] for values in (stated, right))
        axes.plot(x, y, marker=".", label=short(member.name), **line(place))
        lowest = min(lowest, *x, *y)
    axes.plot([lowest, 1], [lowest, 1], color="0.8", linewidth=1, zorder=0)
    axes.legend()
    return figure


def seed_boxes(members: Sequence[MemberResult]) -> Figure:
    figure, axes = canvas(xlabel="Balanced accuracy of each seed")
    scores = [member.per_seed("balanced_accuracy") for member in members]
    names = [short(member.name) for member in members]
    axes.boxplot(scores, orientation="horizontal", tick_labels=names, showfliers=False, medianprops={"color": "black"})
    for place, of_member in enumerate(scores):
        axes.plot(of_member, np.full(len(of_member), place + 1), "o", color=line(place)["color"], markersize=4)
    axes.invert_yaxis()
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def effect_sizes(against: Mapping[str, SeedTests], title: str = "Cohen's d against each control") -> Figure:
    figure, axes = canvas(xlabel="Epoch", ylabel=title)
    axes.axhline(0, color="0.8", linewidth=1)
    for place, (name, tests) in enumerate(against.items(), start=1):
        sizes = np.array([test.cohens_d for test in tests.per_epoch], float)
        axes.plot(np.arange(1, len(sizes) + 1), sizes, marker=".", label=short(name), **line(place))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    legend_above(figure)
    return figure


def score_against_weights(members: Sequence[MemberResult]) -> Figure:
    figure, axes = canvas(xlabel="Trained weights in the head", ylabel="Balanced accuracy", xscale="log")
    counts = [max(member.weight_counts.head, 1) for member in members]
    for place, (member, count) in enumerate(zip(members, counts, strict=True)):
        interval, colour = member.scores.balanced_accuracy, line(place)["color"]
        if interval.low is not None:
            axes.plot([count, count], np.array([interval.low, interval.high]), color=colour, linewidth=1)
        axes.plot(
            count, np.array(interval.value), _MARKERS[place % len(_MARKERS)], color=colour, label=short(member.name)
        )
    axes.set_xlim(10 ** np.floor(np.log10(min(counts) / 1.2)), 10 ** np.ceil(np.log10(max(counts) * 1.2)))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    legend_above(figure)
    return figure


def convergence(members: Sequence[MemberResult]) -> Figure:
    figure = StyledFigure((4.4, 3.0), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    colours = [line(place)["color"] for place in range(len(members))]
    left.barh(range(len(members)), [member.epochs_to_converge for member in members], color=colours)
    right.barh(range(len(members)), [member.seconds.per_epoch for member in members], color=colours)
    left.set_yticks(range(len(members)), [short(member.name) for member in members])
    left.invert_yaxis()
    left.set_xlabel("Epochs to converge")
    right.set_xlabel("Seconds per epoch")
    for axes in (left, right):
        axes.bar_label(axes.containers[0], fmt="%.3g", padding=2)
        axes.margins(x=0.35)
        axes.xaxis.set_major_locator(MaxNLocator(3))
    return figure
