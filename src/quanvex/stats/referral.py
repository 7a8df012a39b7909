"""How well a model does on the cases that it keeps, if its least sure answers go to a person."""

from dataclasses import dataclass

import numpy as np

from quanvex.stats.predictions import Predictions


@dataclass(frozen=True, eq=False)
class Referral:
    """Scores on the cases that are kept. All but `shares` are arrays of (seeds, shares)."""

    shares: np.ndarray  # of the cases, which are referred
    accuracy: np.ndarray
    lowest_recall: np.ndarray  # the least share of any class's cases that are kept and rightly answered
    least_probability: np.ndarray  # of an answer that is kept


def refer(predictions: Predictions, shares: np.ndarray) -> Referral:
    """Refer these shares of each seed's cases, by the probability of its answer. Ties are broken at random."""
    count = len(predictions.labels)
    shuffled = np.random.default_rng(0).permutation(count)
    stated = np.take_along_axis(predictions.probabilities, predictions.predicted[..., None], 2)[..., 0]
    order = shuffled[np.argsort(-stated[:, shuffled], axis=1, kind="stable")]
    labels = predictions.labels[order]
    right = np.take_along_axis(predictions.predicted, order, 1) == labels
    last_kept = np.maximum(count - np.rint(shares * count).astype(int), 1) - 1
    recalls = [
        (right & (labels == label)).cumsum(1)[:, last_kept] / size
        for label, size in zip(*np.unique(predictions.labels, return_counts=True), strict=True)
    ]
    accuracy = right.cumsum(1)[:, last_kept] / (last_kept + 1)
    return Referral(shares, accuracy, np.min(recalls, axis=0), np.take_along_axis(stated, order, 1)[:, last_kept])
