"""Intervals over other patients, from a Bayesian bootstrap of whole clusters, and over other seeds."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy import special

from quanvex.stats.metrics import confusion_metrics, defined
from quanvex.stats.predictions import Predictions
from quanvex.stats.shares import Share, Statistic, seed_variance

RESAMPLES = 2000

_CELLS = 4_000_000  # of resampled confusion matrices that are held at once


@dataclass(frozen=True)
class Interval:
    """A score with its 95% confidence interval.

    Attributes:
        value: The score, or None if it has nothing to divide by.
        low: The interval's lower end, or None with the score.
        high: The interval's upper end, likewise.

    Examples:
        >>> import quanvex as qx
        >>> qx.Interval(0.9, 0.85, 0.94).text(percent=True)
        '90.0% (85.0 to 94.0)'
    """

    value: float | None
    low: float | None = None
    high: float | None = None

    def text(self, *, percent: bool) -> str:
        """Write the score and its interval in per cent, or else with three decimals."""
        if self.value is None:
            return "undefined"
        scale, digits, unit = (100, 1, "%") if percent else (1, 3, "")
        ends = "no interval"
        if self.low is not None and self.high is not None:
            ends = f"{self.low * scale:.{digits}f} to {self.high * scale:.{digits}f}"
        return f"{self.value * scale:.{digits}f}{unit} ({ends})"


@dataclass(frozen=True)
class Scores:
    """Every metric of one model, as the mean over its seeds. The last four have one interval for each class.

    Examples:
        >>> import quanvex as qx
        >>> scores = qx.Run.open("runs/first").experiments[0].model.scores
        >>> len(scores.sensitivity)
        3
    """

    accuracy: Interval
    balanced_accuracy: Interval
    mcc: Interval
    auc: Interval
    brier: Interval
    sensitivity: list[Interval]
    specificity: list[Interval]
    precision: list[Interval]
    f1: list[Interval]


def score(predictions: Predictions) -> Scores:
    """Compute every metric with its 95% interval."""
    classes = range(predictions.classes)
    return Scores(
        accuracy=interval(predictions.accuracy()),
        balanced_accuracy=interval(predictions.balanced_accuracy),
        mcc=_mcc(predictions),
        auc=interval(predictions.auc),
        brier=interval(predictions.brier(), highest=1 if predictions.classes == 2 else 2),
        sensitivity=[interval(predictions.statistic(predictions.recall(label))) for label in classes],
        specificity=[interval(predictions.statistic(predictions.specificity(label))) for label in classes],
        precision=[interval(predictions.statistic(predictions.precision(label))) for label in classes],
        f1=[interval(predictions.statistic(predictions.f1(label))) for label in classes],
    )


def interval(statistic: Statistic, *, level: float = 0.95, highest: float = 1) -> Interval:
    """Return a score's mean over seeds, with its interval.

    Each resample weighs every cluster by an exponential draw (Rubin, "The Bayesian Bootstrap"). The imagined
    observation is a hit in every second one. On one share of independent samples, that is the mid-p interval.
    """
    if not statistic.is_defined:
        return Interval(None)
    weakest, errors = statistic.weakest, np.zeros((RESAMPLES, len(statistic.values)))
    weights, imagined = cluster_weights(len(weakest.hits))
    for share in statistic.shares:
        hits, trials = np.hsplit(weights @ np.hstack([share.hits, share.trials]), 2)
        if share is weakest:
            extra = _imagined_trials(share, imagined)
            hits[::2] += extra[::2]
            trials += extra
        errors += statistic.factor * (hits / trials - share.values)
    return over_seeds(statistic.values, errors, level, (0, highest))


def _mcc(predictions: Predictions) -> Interval:
    """Resample whole confusion matrices. The imagined observation is of the class that rests on the least."""
    values, seeds, classes = predictions.per_seed()["mcc"], predictions.seeds, predictions.classes
    if not np.isfinite(values).all():
        return Interval(None)
    present, by_cluster = np.unique(predictions.labels), predictions.confusion_by_cluster()
    recalls = predictions.balanced_accuracy
    label = present[recalls.shares.index(recalls.weakest)]
    mistaken_for = max(set(present) - {label}, key=lambda other: np.count_nonzero(predictions.labels == other))
    weights, imagined = cluster_weights(by_cluster.shape[0])
    extra, resampled = _imagined_trials(recalls.weakest, imagined), []
    for rows in np.array_split(np.arange(RESAMPLES), min(RESAMPLES, 1 + RESAMPLES * by_cluster.shape[1] // _CELLS)):
        matrices = (weights[rows] @ by_cluster).reshape(len(rows), seeds, classes, classes)
        matrices[np.arange(len(rows)), :, label, np.where(rows % 2, mistaken_for, label)] += extra[rows]
        resampled.append(confusion_metrics(matrices, present)["mcc"])
    return over_seeds(values, predictions.widening * (np.concatenate(resampled) - values), 0.95, (-1, 1))


@functools.lru_cache(maxsize=2)  # A run scores its samples and its patients, for one member after another.
def cluster_weights(clusters: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights (resamples, clusters), and (resamples, 1) for the imagined observation."""
    generator = np.random.default_rng(0)
    imagined = generator.standard_exponential((RESAMPLES, 1))
    return generator.standard_exponential((RESAMPLES, clusters)), imagined


def _imagined_trials(share: Share, weights: np.ndarray) -> np.ndarray:
    return weights * share.imagined_weight * share.trials.sum(0)


def over_seeds(values: np.ndarray, errors: np.ndarray, level: float, limits: tuple[float, float]) -> Interval:
    """Add, in quadrature, Student's interval over seeds to the percentiles of `errors`, of (resamples, seeds)."""
    value, tail = float(values.mean()), (1 - level) / 2
    below, above = np.quantile(errors.mean(1), [tail, 1 - tail])
    variance = seed_variance(values, (errors - errors.mean(0)) / np.sqrt(len(errors)))
    over_seeds = special.stdtrit(len(values) - 1, 1 - tail) * np.sqrt(variance) if variance else 0
    ends = value - np.hypot(min(below, 0), over_seeds), value + np.hypot(max(above, 0), over_seeds)
    low, high = np.clip(ends, *limits).tolist()
    return Interval(defined(value), min(low, value), max(high, value))
