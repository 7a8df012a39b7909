"""Intervals from resampling whole groups: a patient's slices are not independent evidence."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats
from scipy.sparse import csr_array

from quanvex.stats.metrics import auc, confusion_metrics, defined, squared_errors

RESAMPLES = 1000
OVERALL = ("accuracy", "balanced_accuracy", "mcc", "auc", "brier")

_CELLS = 4_000_000  # resamples times samples held at once

Estimate = dict[str, float | None]  # value, low, high


@dataclass(frozen=True, eq=False)
class Predictions:
    """One model's held-out predictions."""

    labels: np.ndarray  # (samples,)
    groups: np.ndarray  # (samples,), numbered from 0 without gaps
    probabilities: np.ndarray  # (seeds, samples, classes)
    predicted: np.ndarray  # (seeds, samples)

    @property
    def n_groups(self) -> int:
        return int(self.groups.max()) + 1

    @property
    def effective_groups(self) -> int:
        """How many groups a score rests on when each class counts equally: a rare class makes them few."""
        pairs = np.unique(np.stack([self.labels, self.groups]), axis=1)
        sizes = np.unique(pairs[0], return_counts=True)[1]
        return min(round(len(sizes) ** 2 / np.sum(1 / sizes)), self.n_groups)

    def per_seed(self) -> dict[str, np.ndarray]:
        return {name: values[0] for name, values in self.metrics(np.ones((1, self.n_groups))).items()}

    def metrics(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        """Confusion metrics as (resamples, seeds, ...), when each group is taken (resamples, groups) times."""
        seeds, _, classes = self.probabilities.shape
        cells = ((np.arange(seeds)[:, None] * classes + self.labels) * classes + self.predicted).ravel()
        shape = self.n_groups, seeds * classes**2
        by_group = csr_array((np.ones(len(cells)), (np.tile(self.groups, seeds), cells)), shape)
        return confusion_metrics((counts @ by_group).reshape(-1, seeds, classes, classes), np.unique(self.labels))


def draws(predictions: Predictions, resamples: int = RESAMPLES) -> Iterator[np.ndarray]:
    """Batches of (resamples, groups) counts. The first row of all is the data as it is."""
    generator, groups = np.random.default_rng(0), predictions.n_groups
    yield np.ones((1, groups))
    batch = max(1, _CELLS // len(predictions.labels))
    for start in range(0, resamples, batch):
        picks = generator.integers(groups, size=(min(batch, resamples - start), groups))
        yield np.stack([np.bincount(row, minlength=groups) for row in picks]).astype(np.float64)


def estimates(predictions: Predictions, resamples: int = RESAMPLES) -> dict[str, Any]:
    """Each metric, as the mean over seeds with its 95% interval. Per-class metrics are lists, in class order."""
    batches = []
    errors = squared_errors(predictions.labels, predictions.probabilities)
    for counts in draws(predictions, resamples):
        weights = counts[:, predictions.groups]
        areas = np.stack([auc(predictions.labels, seed, weights) for seed in predictions.probabilities], 1)
        batches.append(
            predictions.metrics(counts) | {"auc": areas, "brier": weights @ errors.T / weights.sum(1)[:, None]}
        )
    values = {name: np.concatenate([batch[name] for batch in batches]).mean(1) for name in batches[0]}
    found: dict[str, Any] = {name: _interval(values[name], predictions.effective_groups) for name in OVERALL}
    classes = range(predictions.probabilities.shape[2])
    behind = {  # the samples that each metric divides by
        "sensitivity": [predictions.labels == k for k in classes],
        "specificity": [predictions.labels != k for k in classes],
        "precision": [(predictions.predicted == k).any(0) for k in classes],
        "f1": [predictions.labels == k for k in classes],
    }
    for name, samples in behind.items():
        sizes = [len(np.unique(predictions.groups[own])) for own in samples]
        found[name] = [_interval(column, size) for column, size in zip(values[name].T, sizes, strict=True)]
    return found


def _interval(values: np.ndarray, groups: int) -> Estimate:
    value, resampled = values[0], values[1:][np.isfinite(values[1:])]
    if not np.isfinite(value) or groups < 2 or not len(resampled):
        return {"value": defined(value), "low": None, "high": None}
    # Percentiles, moved outwards as Student's t is from the normal: plain ones are too narrow on few groups.
    tail = stats.norm.cdf(np.sqrt(groups / (groups - 1)) * stats.t.ppf(0.025, groups - 1))
    low, high = np.quantile(resampled, [tail, 1 - tail])
    if low == high and value in (0, 1):  # resampling cannot show a mistake that never occurred: take the exact bound
        bound = 0.025 ** (1 / groups)
        low, high = (bound, 1) if value else (0, 1 - bound)
    return {"value": float(value), "low": float(low), "high": float(high)}
