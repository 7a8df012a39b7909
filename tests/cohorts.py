"""Simulated patients and models whose true scores are known, for the tests and for `benchmarks/verdicts.py`."""

from types import SimpleNamespace

import numpy as np
from scipy import special

from quanvex.stats.predictions import Predictions
from quanvex.stats.resampling import interval, score
from quanvex.study.verdict import compare_with_controls

ROLES = {"classical": "twin", "separable": "ablation", "random": "ablation", "linear": "baseline"}


class Cohort:
    """Patients of two classes, with one image each or with 3 to 11 slices that succeed or fail together."""

    def __init__(self, rng, positives, negatives, *, slices):
        sizes = rng.integers(3, 12, positives + negatives) if slices else np.ones(positives + negatives, int)
        self.rng, self.groups = rng, np.repeat(np.arange(len(sizes)), sizes)
        self.labels = (self.groups < positives).astype(int)
        self.difficulty = self.noise()

    def noise(self, *shape):
        """Draw standard normal numbers, with a correlation of 0.6 among a patient's slices."""
        of_patients = self.rng.normal(size=(*shape, self.groups[-1] + 1))[..., self.groups]
        return np.sqrt(0.6) * of_patients + np.sqrt(0.4) * self.rng.normal(size=(*shape, len(self.groups)))

    def model(self, sensitivity=0.8, specificity=0.8, *, seeds=3, luck=0.0):
        """Draw a model whose errors are in part the patients', its own and each seed's. `luck` moves a seed's skill."""
        noise = np.sqrt(0.7) * self.difficulty + np.sqrt(0.2) * self.noise() + np.sqrt(0.1) * self.noise(seeds)
        skill = special.ndtri(np.where(self.labels, sensitivity, specificity)) + luck * self.rng.normal(size=(seeds, 1))
        positive = special.expit(noise + (2 * self.labels - 1) * skill)
        return Predictions(
            self.labels, self.groups, np.stack([1 - positive, positive], 2), (positive > 0.5).astype(int)
        )


def coverage(runs, positives, sensitivity, *, slices, seeds):
    """Return for three metrics the share of runs whose 95% interval holds the true value. There are 200 negatives."""
    rng, specificity, covered = np.random.default_rng(0), 0.9, []
    auc = special.ndtr((special.ndtri(sensitivity) + special.ndtri(specificity)) / np.sqrt(2))
    truths = {"balanced accuracy": (sensitivity + specificity) / 2, "sensitivity": sensitivity, "AUC": auc}
    for _ in range(runs):
        scores = score(Cohort(rng, positives, 200, slices=slices).model(sensitivity, specificity, seeds=seeds))
        intervals = scores.balanced_accuracy, scores.sensitivity[1], scores.auc
        covered.append(
            [found.low <= truth <= found.high for found, truth in zip(intervals, truths.values(), strict=True)]
        )
    return dict(zip(truths, np.mean(covered, axis=0), strict=True))


def verdicts(experiments):
    """Return the verdict of every comparison, for experiments that each map "model" and some of `ROLES` to models."""
    members = [
        [SimpleNamespace(name=name, role=ROLES.get(name, name), predictions=model) for name, model in models.items()]
        for models in experiments
    ]
    return [{name: test.verdict for name, test in tests.items()} for tests in compare_with_controls(members, 0.02)]


def false_directions(runs, variants, *, positives=100, slices=False, luck=0.0, controls=tuple(ROLES)):
    """Return the share of runs in which any comparison has a direction, although all members are equally good."""
    rng, false = np.random.default_rng(0), 0
    for _ in range(runs):
        cohort = Cohort(rng, positives, 100, slices=slices)
        found = verdicts([{name: cohort.model(luck=luck) for name in ["model", *controls]} for _ in range(variants)])
        false += any(verdict in ("better", "worse") for tests in found for verdict in tests.values())
    return false / runs


def cross_validated(runs, signal):
    """Train two nearest-mean classifiers by 5-fold cross-validation, each on 30 equally good features of its own.

    Return the share of runs with any direction, and those in which the 95% and the 99% interval hold the mean score.
    """
    rng, patients, directions, intervals = np.random.default_rng(0), np.arange(200), 0, []
    labels, folds = patients % 2, patients // 2 % 5

    def model():
        features, predicted = rng.normal(size=(200, 30)) + signal * labels[:, None], np.zeros((3, 200), int)
        for fold in range(5):
            means = np.stack([features[(folds != fold) & (labels == label)].mean(0) for label in (0, 1)])
            predicted[:, folds == fold] = np.square(features[folds == fold, None] - means).sum(2).argmin(1)
        return Predictions(labels, patients, np.eye(2)[predicted], predicted, folds)

    for _ in range(runs):
        models = {name: model() for name in ("model", "classical", "linear")}
        directions += any(verdict in ("better", "worse") for verdict in verdicts([models])[0].values())
        intervals.append([interval(models["model"].balanced_accuracy, level=level) for level in (0.95, 0.99)])
    truth = np.mean([found.value for found, _ in intervals])
    return directions / runs, *np.mean(
        [[found.low <= truth <= found.high for found in of_run] for of_run in intervals], 0
    )


def power(runs, *, independent_seeds):
    """Return how often a gain of 10 points is found on 400 patients, of whom the model and its twin disagree on 20%."""
    rng, labels, found = np.random.default_rng(0), np.arange(400) % 2, 0

    def model(right):
        predicted = np.broadcast_to(np.where(right, labels, 1 - labels), (3, 400))
        return Predictions(labels, np.arange(400), np.eye(2)[predicted], predicted)

    for _ in range(runs):
        draws = rng.random((3 if independent_seeds else 1, 400))
        ours, theirs = model(draws < 0.85), model((draws < 0.7) | (draws > 0.95))
        found += verdicts([{"model": ours} | dict.fromkeys(ROLES, theirs)])[0]["classical"] == "better"
    return found / runs
