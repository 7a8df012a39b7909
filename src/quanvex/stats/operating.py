"""Points on the ROC curve of two classes, and predictive values, with their intervals."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from quanvex.stats.predictions import Predictions
from quanvex.stats.resampling import RESAMPLES, Interval, Scores, cluster_weights, over_seeds

LEVELS = (0.8, 0.9, 0.95)

_MOST_THRESHOLDS = 400  # that a resample chooses among


@dataclass(frozen=True)
class OperatingPoint:
    """What a model reaches at one stated level.

    Attributes:
        level: The stated specificity, or sensitivity.
        sensitivity: The highest sensitivity at a specificity of at least `level`.
        specificity: The highest specificity at a sensitivity of at least `level`.
    """

    level: float
    sensitivity: Interval
    specificity: Interval


@dataclass(frozen=True)
class Screening:
    """How well a model detects one of two classes.

    Attributes:
        positive: The class to detect.
        prevalence: Its share of the scored samples.
        ppv: The positive predictive value of the model's own answers, at that prevalence.
        npv: The negative predictive value, likewise.
        points: The `OperatingPoint` at 80%, 90% and 95%.
    """

    positive: str
    prevalence: float
    ppv: Interval
    npv: Interval
    points: list[OperatingPoint]


def screening(predictions: Predictions, scores: Scores, classes: list[str], positive: str | None) -> Screening | None:
    """Describe a model of two classes that both occur. If no class is named, the rarer is the positive one."""
    if len(classes) != 2 or predictions.absent_classes or not predictions.has_scores:
        return None
    label = classes.index(positive) if positive else int(predictions.labels.mean() <= 0.5)
    sensitivities, specificities = (_recalls_at_levels(predictions, side) for side in (label, 1 - label))
    return Screening(
        classes[label],
        float(np.mean(predictions.labels == label)),
        scores.precision[label],
        scores.precision[1 - label],
        list(map(OperatingPoint, LEVELS, sensitivities, specificities)),
    )


def _recalls_at_levels(predictions: Predictions, label: int) -> list[Interval]:
    """Return one class's recall where the other's first reaches each level. Each resample has its own threshold."""
    is_own, clusters = predictions.labels == label, predictions.clusters
    weights, imagined = cluster_weights(int(clusters.max()) + 1)
    values, errors = np.zeros((len(LEVELS), predictions.seeds)), np.zeros((len(LEVELS), RESAMPLES, predictions.seeds))
    # As in every interval, one imagined patient is a hit in each second resample.
    extra = imagined[:, 0] * is_own.sum() / len(np.unique(clusters[is_own]))
    extra_hits = extra * (np.arange(RESAMPLES) % 2)
    for seed, probabilities in enumerate(predictions.probabilities):
        # Near 1 a probability is rounded, where the other class's still tells samples apart.
        scores = np.arctan2(*probabilities.astype(np.float64)[:, [label, 1 - label]].T)
        others = np.sort(scores[~is_own])
        thresholds = np.unique(others[::-1][:: 1 + len(others) // _MOST_THRESHOLDS])
        bins = np.searchsorted(thresholds, scores)

        def up_to(rows: np.ndarray, bins: np.ndarray = bins, width: int = len(thresholds) + 1) -> np.ndarray:
            counts = csr_array((np.ones(rows.sum()), (bins[rows], clusters[rows])), (width, weights.shape[1]))
            return np.cumsum(counts @ weights.T, axis=0)

        of_others, of_own = up_to(~is_own), up_to(is_own)
        for place, level in enumerate(LEVELS):
            values[place, seed] = np.mean(scores[is_own] > others[int(np.ceil(level * len(others) - 1e-9)) - 1])
            missed = of_own[(of_others >= level * of_others[-1]).argmax(0), np.arange(RESAMPLES)]
            errors[place, :, seed] = (of_own[-1] - missed + extra_hits) / (of_own[-1] + extra) - values[place, seed]
    return [
        over_seeds(value, predictions.widening * error, 0.95, (0, 1))
        for value, error in zip(values, errors, strict=True)
    ]
