"""Metrics from confusion matrices and from scores, for many resamples at once."""

import numpy as np


def defined(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def confusion(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Return the confusion matrix, whose rows are true classes and whose columns are predicted ones."""
    return np.bincount((labels * classes + predicted).ravel(), minlength=classes**2).reshape(classes, classes)


@np.errstate(divide="ignore", invalid="ignore")
def confusion_metrics(matrix: np.ndarray, present: np.ndarray) -> dict[str, np.ndarray]:
    """Compute metrics from (..., K, K) counts.

    The sensitivity keeps a last axis for the classes. Balanced accuracy is its mean over the `present` ones.
    """
    matrix = matrix.astype(np.float64)
    hits = np.diagonal(matrix, axis1=-2, axis2=-1)
    true, called = matrix.sum(-1), matrix.sum(-2)
    total = true.sum(-1)
    spread = (total**2 - (true**2).sum(-1)) * (total**2 - (called**2).sum(-1))
    return {
        "accuracy": hits.sum(-1) / total,
        "balanced_accuracy": (hits / true)[..., present].mean(-1),
        "mcc": (hits.sum(-1) * total - (true * called).sum(-1)) / np.sqrt(spread),
        "sensitivity": hits / true,
    }


def placements(positive: np.ndarray, scores: np.ndarray, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair each sample with those of its fold on the other side of `positive`, for scores of (seeds, samples).

    Returns:
        How many of each sample's pairs are in the right order for each seed, with ties counting half, and how many
        pairs it has. Their sums give the Mann-Whitney statistic.
    """
    wins, pairs = np.zeros(scores.shape), np.zeros(len(positive))
    for fold in np.unique(folds):
        positives, negatives = np.flatnonzero((folds == fold) & positive), np.flatnonzero((folds == fold) & ~positive)
        for side, other, sign in [(positives, negatives, 1), (negatives, positives, -1)]:
            pairs[side] = len(other)
            for of_seed, seed_wins in zip(sign * scores, wins, strict=True):
                rivals, ours = np.sort(of_seed[other]), of_seed[side]
                seed_wins[side] = (np.searchsorted(rivals, ours, "left") + np.searchsorted(rivals, ours, "right")) / 2
    return wins, pairs


def squared_errors(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return each sample's part of the Brier score: summed over classes, and halved for two as in scikit-learn."""
    classes = probabilities.shape[-1]
    return np.square(probabilities - np.eye(classes)[labels]).sum(-1) / (2 if classes == 2 else 1)


def point_metrics(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float | None]:
    """Return the accuracy, balanced accuracy and AUC of the most probable classes, without intervals."""
    matrix = confusion(labels, probabilities.argmax(1), probabilities.shape[1])
    present, areas = np.unique(labels), []
    metrics = confusion_metrics(matrix, present)
    for label in present[-1:] if probabilities.shape[1] == 2 else present:
        wins, pairs = placements(labels == label, probabilities[None, :, label], np.zeros(len(labels)))
        areas.append(wins.sum() / pairs.sum() if pairs.any() else np.nan)
    area = float(np.mean(areas))
    return {name: defined(metrics[name].item()) for name in ("accuracy", "balanced_accuracy")} | {"auc": defined(area)}
