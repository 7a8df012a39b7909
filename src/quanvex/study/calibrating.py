"""Fit a trained head's calibration and decision rule to its fold, without the test samples."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from quanvex.data.samples import Samples
from quanvex.data.splits import Fold
from quanvex.data.thinning import thinned
from quanvex.models.plan import Plan
from quanvex.training.calibration import Calibration

_MOST_BORROWED = 500  # training rows of a class that validation lacks


class FittedRule(NamedTuple):
    """The fields of a `TaskRecord` that hold its decision rule."""

    prevalence: list[float] | None = None
    threshold: float | None = None
    positives: int | None = None


def rows_to_calibrate(plan: Plan, samples: Samples, fold: Fold, held_out: np.ndarray) -> np.ndarray:
    """Return the validation rows, and then the training rows that the front end has `held_out`.

    If a shift needs a class that those lack, other training rows of it follow.
    """
    rows = [fold.val, held_out]
    if plan.shifts_classes:
        for label in np.setdiff1d(samples.labels[fold.train], samples.labels[np.concatenate(rows)]):
            of_class = fold.train[samples.labels[fold.train] == label]
            rows.append(thinned(of_class, _MOST_BORROWED))
    return np.concatenate(rows)


def calibrate(
    calibration: Calibration, logits: Tensor, rows: np.ndarray, plan: Plan, samples: Samples, fold: Fold
) -> FittedRule:
    """Fit the calibration to the logits of the `rows_to_calibrate`, and return the rule that goes with it."""
    labels, groups = samples.labels[rows], samples.groups[rows]
    if not plan.shifts_classes:
        calibration.fit(logits, labels, prevalence=None)
        return FittedRule()
    counts = np.bincount(samples.labels[np.concatenate([fold.train, fold.val])])
    prevalence = counts / counts.sum()
    calibration.fit(logits, labels, prevalence)
    if plan.decision is None:
        return FittedRule(prevalence.tolist())
    used = slice(None)
    if plan.decision.sensitivity is not None:  # Rows that the head has learned would promise too much.
        used = slice(len(fold.val))
    threshold = plan.decision.threshold(calibration(logits[used]).numpy(), labels[used], groups[used])
    positives = len(np.unique(groups[used][labels[used] == plan.decision.positive]))
    return FittedRule(prevalence.tolist(), threshold, positives)
