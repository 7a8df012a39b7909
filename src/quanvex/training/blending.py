"""The learner of a `Committee`: its experts are fitted, and then weighed on rows that each has not learned from."""

import itertools
import time
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from scipy import special
from torch import nn
from torch.nn.functional import cross_entropy

from quanvex.data.bags import Bags
from quanvex.data.cache import shards
from quanvex.data.splits import deal
from quanvex.data.thinning import thinned
from quanvex.nn import Committee
from quanvex.stats.metrics import placements, point_metrics
from quanvex.training.calibration import Calibration
from quanvex.training.descent import Descent, infer
from quanvex.training.instances import pooled
from quanvex.training.learner import Epoch, FoldData, HeldOut, History
from quanvex.training.regression import regression_path

_PARTS = 5  # of the training rows. The validation rows are one more.
_COSTS = (3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1)  # scikit-learn's C
_MOST_ROWS = 20_000  # instances to which the regression is fitted
_LEAST_ROWS = 200  # samples to which it is, however many instances they have
_ENOUGH_ROWS = 700  # held out, to choose the penalty on
_CNN_RATE = 0.001
_STEPS = 10  # into which the shares are cut
_RESAMPLES = 200
_LEAST_EVIDENCE = 20  # held-out samples, up to which no expert can be told from the regression
_REGRESSION_ON_SLICES = 0.25  # Its share without evidence. The poolings have many slices even of a few volumes.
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
            "groups. The fewer samples of a class those had, the more the shares went to the regression alone, or if "
            "a sample had several images to a quarter for the regression. Only those parts trained and calibrated the "
            "head"
        )

    def fit(self, head: nn.Module, data: FoldData) -> History:
        assert data.groups is not None
        committee = next(module for module in head.modules() if isinstance(module, Committee))
        start = time.perf_counter()
        rows, parts = _parts(data, data.groups)
        members = len(committee.poolings)
        enough_parts = 1 + np.searchsorted(np.cumsum(np.bincount(parts)), _ENOUGH_ROWS)
        is_scored = parts < max(members, enough_parts)  # by the regression
        has_rivals = members > 0 and (trust_in(data.labels[rows[parts < members]]) > 0 or not data.bags.are_single)
        is_held_out = parts < members if has_rivals else is_scored
        held_out, bags = rows[is_held_out], data.bags.only(rows)
        instances, held_out_bags = bags.instances_of(is_held_out), bags.only(is_held_out)
        of_regression = _fit_regression(committee, data, rows, parts, is_scored)
        logits, history = [of_regression[instances]], None
        cnn = self.model_copy(update={"epochs": self.cnn_epochs, "learning_rate": _CNN_RATE, "smoothing": 0.0})
        for learner, ensemble in zip([self, cnn], committee.ensembles, strict=False):
            if has_rivals:
                scores, histories = _fit_members(learner, ensemble, data, rows, parts)
                logits.append(scores[instances])
                history = history or histories[0]
            else:
                logits.append(np.zeros_like(logits[0]))

        labels, by_sample = data.labels[held_out], _pooled(of_regression, bags)
        factors, shares = np.zeros((2, len(logits)))
        factors[0], shares[0] = _factor(by_sample[is_scored], data.labels[rows[is_scored]]), 1.0
        stacked = np.stack(logits, 1)
        if has_rivals:
            factors[1:] = [_factor(_pooled(scores, held_out_bags), labels) for scores in logits[1:]]
            if not data.bags.are_single:  # A smaller scale would pool the slices more evenly than they were trained to.
                factors /= factors[1]
            shares = best_shares(stacked * factors[:, None], labels, data.groups[held_out], held_out_bags)
        committee.factors.copy_(torch.from_numpy(factors))
        committee.shares.copy_(torch.from_numpy(shares))
        outputs = committee.cpu().blended(torch.from_numpy(stacked).float()).numpy()
        history = history or _history_of(by_sample[parts == 0], data.labels[data.val], start)
        return replace(history, held_out=HeldOut(held_out, outputs))


def _pooled(logits: np.ndarray, bags: Bags) -> np.ndarray:
    return pooled(torch.from_numpy(logits), bags).numpy()


def _parts(data: FoldData, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the validation and training rows, and the part of each."""
    dealt = deal(data.labels[data.train], groups[data.train], np.full((_PARTS, 1), 1 / _PARTS))
    if np.all(dealt == dealt[0]):  # A single group must be learned from by every member.
        dealt[:] = _PARTS - 1
    return np.concatenate([data.val, data.train]), np.concatenate([np.zeros(len(data.val), int), 1 + dealt])


def _fit_members(
    learner: Descent, members: nn.ModuleList, data: FoldData, rows: np.ndarray, parts: np.ndarray
) -> tuple[np.ndarray, list[History]]:
    """Train each member without its part. Return the logits of those parts' instances, and the histories."""
    bags, histories = data.bags.only(rows), []
    logits = np.zeros((bags.instances, int(data.labels.max()) + 1), np.float32)
    for part, member in enumerate(members):
        own = data.bags.instances_of(rows[parts == part])
        watched = rows[parts == 0] if part == 0 else data.val[:2]  # Only the first member's validation is shown.
        histories.append(Descent.fit(learner, member, replace(data, train=rows[parts != part], val=watched)))
        if len(own):
            scores = infer(member, data.inputs, own, data.device, learner.batch_size)
            logits[bags.instances_of(parts == part)] = scores.numpy()
    return logits - logits.mean(1, keepdims=True), histories


def _fit_regression(
    committee: Committee, data: FoldData, rows: np.ndarray, parts: np.ndarray, is_scored: np.ndarray
) -> np.ndarray:
    """Fit the regression to all rows, at the best penalty. Return the scored instances' logits without their part."""
    regression, bags, labels = committee.regression.cpu(), data.bags.only(rows), data.labels[rows]
    instances = data.bags.instances_of(rows)
    means = torch.empty(len(instances), regression.linear.in_features)
    for batch in shards(len(instances), 8):  # Small results between large temporaries would fragment the heap.
        means[batch] = regression.mean_token(data.inputs(instances[batch]))
    regression.standardise.fit(means)
    features = regression.standardise(means).numpy()

    def path(samples: np.ndarray, costs: tuple[float, ...]) -> list[tuple[np.ndarray, np.ndarray]]:
        some = thinned(samples, max(_LEAST_ROWS, _MOST_ROWS * len(rows) // len(instances)))
        return regression_path(
            features[bags.instances_of(some)], labels[some], bags.only(some), committee.classes, costs
        )

    logits = np.zeros((len(_COSTS), len(instances), committee.classes), np.float32)
    for part in np.unique(parts[is_scored]):
        own = bags.instances_of(parts == part)
        for place, (weight, bias) in enumerate(path(np.flatnonzero(parts != part), _COSTS)):
            logits[place, own] = features[own] @ weight.T + bias
    balance = is_scored / np.bincount(labels, is_scored).clip(1)[labels]
    by_sample = np.stack([_pooled(at_a_cost, bags) for at_a_cost in logits])
    best = int((-special.log_softmax(by_sample, axis=2)[:, np.arange(len(rows)), labels] @ balance).argmin())
    weight, bias = path(np.arange(len(rows)), _COSTS[: best + 1])[-1]
    regression.linear.load_state_dict({"weight": torch.from_numpy(weight), "bias": torch.from_numpy(bias)})
    return logits[best] - logits[best].mean(1, keepdims=True)


def _factor(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the factor that calibrates an expert's logits."""
    calibration = Calibration(logits.shape[1])
    calibration.fit(torch.from_numpy(logits), labels, prevalence=None)
    return max(float(calibration.scale), _LEAST_SPREAD / max(float(logits.std()), 1e-3))


def best_shares(logits: np.ndarray, labels: np.ndarray, groups: np.ndarray, bags: Bags | None = None) -> np.ndarray:
    """Return each expert's share of a blend of (instances, experts, classes) logits.

    Each resample of the groups picks the shares with the best AUC, and each expert gets the median of its picks. That
    follows the bagging of Caruana et al., "Ensemble Selection from Libraries of Models".
    """
    experts = logits.shape[1]
    steps = itertools.product(range(_STEPS, -1, -1), repeat=experts)
    candidates = np.array([counts for counts in steps if sum(counts) == _STEPS]) / _STEPS
    blends = np.einsum("ce,nek->cnk", candidates, logits.astype(np.float64))
    scores = special.log_softmax([_pooled(blend, bags or Bags.of_one(len(labels))) for blend in blends], axis=2)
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
    trust, prior = trust_in(labels), candidates[0]
    if bags and not bags.are_single:
        prior = np.full(experts, (1 - _REGRESSION_ON_SLICES) / (experts - 1))
        prior[0] = _REGRESSION_ON_SLICES
    return trust * picked + (1 - trust) * prior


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
