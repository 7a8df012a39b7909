"""The learner of a `Committee`: its experts are fitted, and then weighed on rows that each has not learned from."""

import itertools
import time
import warnings
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from scipy import special
from torch import nn
from torch.nn.functional import cross_entropy

from quanvex.data.cache import shards
from quanvex.data.splits import deal
from quanvex.data.thinning import thinned
from quanvex.nn import Committee
from quanvex.stats.metrics import placements, point_metrics
from quanvex.training.calibration import Calibration
from quanvex.training.descent import Descent, infer
from quanvex.training.learner import Epoch, FoldData, HeldOut, History

_PARTS = 5  # of the training rows. The validation rows are one more.
_COSTS = (3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1)  # scikit-learn's C
_MOST_ROWS = 20_000  # to which the regression is fitted
_ENOUGH_ROWS = 700  # held out, to choose the penalty on
_CNN_RATE = 0.001
_STEPS = 10  # into which the shares are cut
_RESAMPLES = 200
_LEAST_EVIDENCE = 20  # held-out samples, up to which no expert can be told from the regression
_LEAST_SPREAD = 0.5  # of an expert's logits. A few rows may make a good one seem to know nothing.


class Blending(Descent):
    """Fit a tuned `qx.nn.Committee` to the training and validation rows together.

    The rows are cut by group into six parts, of which the validation rows are the first. Member k of an expert learns
    from all but part k. So the first parts have scores that are as honest as a test row's, and only they choose the
    experts' shares, train the head and calibrate it. The fields of `Descent` are for the poolings.

    Attributes:
        cnn_epochs: The passes that train each CNN, if there are any.
    """

    kind: Literal["blending"] = "blending"  # type: ignore[assignment]
    cnn_epochs: int = Field(ge=0)

    def describe(self) -> str:
        members = f"Each other member left one part out, and trained {super().describe()}."
        if self.cnn_epochs:
            members += (
                f" The CNNs trained likewise for {self.cnn_epochs} epochs at a rate of {_CNN_RATE:g}, with random "
                "turns, zoom, shear, mirroring and gamma."
            )
        return (
            "on the training and validation data together, cut by group into six parts. The regression's penalty was "
            f"chosen by leaving parts out. {members} The experts' shares were "
            "those with the best AUC on the parts that were left out, as a median over bootstrap resamples of their "
            "groups, and shrunk towards the regression, which answered alone where those parts had too few samples of "
            "a class. Only those parts trained and calibrated the head"
        )

    def fit(self, head: nn.Module, data: FoldData) -> History:
        assert data.groups is not None
        committee = next(module for module in head.modules() if isinstance(module, Committee))
        start = time.perf_counter()
        rows, parts = _parts(data, data.groups)
        members = len(committee.poolings)
        enough_parts = 1 + np.searchsorted(np.cumsum(np.bincount(parts)), _ENOUGH_ROWS)
        is_scored = parts < max(members, enough_parts)  # by the regression
        has_rivals = trust_in(data.labels[rows[parts < members]]) > 0
        is_held_out = parts < members if has_rivals else is_scored
        held_out = rows[is_held_out]
        of_regression = _fit_regression(committee, data, rows, parts, is_scored)
        logits, history = [of_regression[is_held_out]], None
        cnn = self.model_copy(update={"epochs": self.cnn_epochs, "learning_rate": _CNN_RATE, "smoothing": 0.0})
        for learner, ensemble in zip([self, cnn], committee.ensembles, strict=False):
            if has_rivals:
                scores, histories = _fit_members(learner, ensemble, data, rows, parts)
                logits.append(scores[is_held_out])
                history = history or histories[0]
            else:
                logits.append(np.zeros_like(logits[0]))

        labels = data.labels[held_out]
        factors, shares = np.zeros((2, len(logits)))
        factors[0], shares[0] = _factor(of_regression[is_scored], data.labels[rows[is_scored]]), 1.0
        stacked = np.stack(logits, 1)
        if has_rivals:
            factors[1:] = [_factor(scores, labels) for scores in logits[1:]]
            shares = best_shares(stacked * factors[:, None], labels, data.groups[held_out])
        committee.factors.copy_(torch.from_numpy(factors))
        committee.shares.copy_(torch.from_numpy(shares))
        outputs = committee.cpu().blended(torch.from_numpy(stacked).float()).numpy()
        history = history or _history_of(of_regression[parts == 0], data.labels[data.val], start)
        return replace(history, held_out=HeldOut(held_out, outputs))


def _parts(data: FoldData, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the validation and training rows, and the part of each."""
    dealt = deal(data.labels[data.train], groups[data.train], np.full((_PARTS, 1), 1 / _PARTS))
    if np.all(dealt == dealt[0]):  # A single group must be learned from by every member.
        dealt[:] = _PARTS - 1
    return np.concatenate([data.val, data.train]), np.concatenate([np.zeros(len(data.val), int), 1 + dealt])


def _fit_members(
    learner: Descent, members: nn.ModuleList, data: FoldData, rows: np.ndarray, parts: np.ndarray
) -> tuple[np.ndarray, list[History]]:
    """Train each member without its part. Return the logits of those parts, with zeros elsewhere, and the histories."""
    logits, histories = np.zeros((len(rows), int(data.labels.max()) + 1), np.float32), []
    for part, member in enumerate(members):
        own = rows[parts == part]
        watched = own if part == 0 else data.val[:2]  # Only the first member's validation is shown.
        histories.append(Descent.fit(learner, member, replace(data, train=rows[parts != part], val=watched)))
        if len(own):
            logits[parts == part] = infer(member, data.inputs, own, data.device, learner.batch_size).numpy()
    return logits - logits.mean(1, keepdims=True), histories


def _fit_regression(
    committee: Committee, data: FoldData, rows: np.ndarray, parts: np.ndarray, is_scored: np.ndarray
) -> np.ndarray:
    """Fit the regression to all rows, at the best penalty. Return each scored row's logits without its part."""
    regression = committee.regression.cpu()
    means = torch.empty(len(rows), regression.linear.in_features)
    for batch in shards(len(rows), 8):  # A list of small results between large temporaries would fragment the heap.
        means[batch] = regression.mean_token(data.inputs(rows[batch]))
    regression.standardise.fit(means)
    features, labels = regression.standardise(means).numpy(), data.labels[rows]
    logits = np.zeros((len(_COSTS), len(rows), committee.classes), np.float32)
    for part in np.unique(parts[is_scored]):
        others = thinned(np.flatnonzero(parts != part), _MOST_ROWS)
        for place, (weight, bias) in enumerate(_path(features[others], labels[others], committee.classes, _COSTS)):
            logits[place, parts == part] = features[parts == part] @ weight.T + bias
    balance = is_scored / np.bincount(labels, is_scored).clip(1)[labels]
    losses = -special.log_softmax(logits, axis=2)[:, np.arange(len(rows)), labels] @ balance
    best, chosen = int(losses.argmin()), thinned(np.arange(len(rows)), _MOST_ROWS)
    weight, bias = _path(features[chosen], labels[chosen], committee.classes, _COSTS[: best + 1])[-1]
    regression.linear.load_state_dict({"weight": torch.from_numpy(weight), "bias": torch.from_numpy(bias)})
    return logits[best] - logits[best].mean(1, keepdims=True)


def _path(
    features: np.ndarray, labels: np.ndarray, classes: int, costs: tuple[float, ...]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the weights and biases of a class-weighted logistic regression at each cost. An absent class gets 0."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    present, path = np.unique(labels), []
    model = LogisticRegression(class_weight="balanced", warm_start=True, tol=3e-4)
    for cost in costs:
        weight, bias = np.zeros((classes, features.shape[1]), np.float32), np.zeros(classes, np.float32)
        if len(present) > 1:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.set_params(C=cost).fit(features, labels)
            rows = present[-len(model.coef_) :]  # Of two classes, scikit-learn has the second's weights alone.
            weight[rows], bias[rows] = model.coef_, model.intercept_
        path.append((weight, bias))
    return path


def _factor(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the factor that calibrates an expert's logits."""
    calibration = Calibration(logits.shape[1])
    calibration.fit(torch.from_numpy(logits), labels, prevalence=None)
    return max(float(calibration.scale), _LEAST_SPREAD / max(float(logits.std()), 1e-3))


def best_shares(logits: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return each expert's share of a blend of (samples, experts, classes) logits.

    Each resample of the groups picks the shares with the best AUC, and each expert gets the median of its picks. That
    follows the bagging of Caruana et al., "Ensemble Selection from Libraries of Models".
    """
    experts = logits.shape[1]
    steps = itertools.product(range(_STEPS, -1, -1), repeat=experts)
    candidates = np.array([counts for counts in steps if sum(counts) == _STEPS]) / _STEPS
    scores = special.log_softmax(np.einsum("ce,nek->cnk", candidates, logits.astype(np.float64)), axis=2)
    clusters = np.unique(groups, return_inverse=True)[1]
    weights = np.random.default_rng(0).standard_exponential((clusters.max() + 1, _RESAMPLES))[clusters]
    areas = np.zeros((len(candidates), _RESAMPLES))
    for label in np.unique(labels):
        wins, pairs = placements(labels == label, scores[:, :, label], np.zeros(len(labels)))
        if pairs.any():  # To first order, a resample's AUC is its mean placement on each side, less the sample's AUC.
            for side in (labels == label, labels != label):
                areas += (wins / pairs)[:, side] @ weights[side] / weights[side].sum(0)
            areas -= wins.sum(1, keepdims=True) / pairs.sum()
    is_best = areas >= areas.max(0) - 1e-12
    picked = np.median(candidates.T @ (is_best / is_best.sum(0)), axis=1) + 1e-9
    picked /= picked.sum()
    trust = trust_in(labels)
    return trust * picked + (1 - trust) * candidates[0]


def trust_in(labels: np.ndarray) -> float:
    """Return how far shares that were picked on these held-out samples are followed, from 0 to 1.

    A macro AUC over K classes of n_k samples is as uncertain as one over n = K² / Σ(1 / n_k) samples in equal classes.
    The trust is max(0, 1 - 20 / n).
    """
    counts = np.unique(labels, return_counts=True)[1]
    if len(counts) < 2:
        return 0.0
    return max(0.0, 1 - _LEAST_EVIDENCE * float(np.sum(1 / counts)) / len(counts) ** 2)


def _history_of(logits: np.ndarray, labels: np.ndarray, start: float) -> History:
    """Describe a regression by itself as one epoch, of which all measures are on the validation rows."""
    loss = cross_entropy(torch.from_numpy(logits), torch.from_numpy(labels)).item()
    scores = point_metrics(labels, special.softmax(logits, axis=1))
    accuracy, seconds = scores["accuracy"] or 0.0, time.perf_counter() - start
    epoch = Epoch(0.0, 0.0, loss, accuracy, loss, accuracy, scores["balanced_accuracy"], scores["auc"], seconds)
    return History([epoch], kept=1, diverged=False)
