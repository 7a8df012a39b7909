"""One model's held-out predictions, and the statistics that are made of them."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from quanvex.stats.metrics import confusion_metrics, placements, squared_errors
from quanvex.stats.shares import Share, Statistic

_MOST_CLUSTERS = 2000  # More would make no interval more exact.


@dataclass(frozen=True, eq=False)
class Predictions:
    """One model's held-out predictions."""

    labels: np.ndarray  # (samples,)
    groups: np.ndarray  # (samples,), numbered from 0 without gaps
    probabilities: np.ndarray  # (seeds, samples, classes)
    predicted: np.ndarray  # (seeds, samples)
    folds: np.ndarray | None = None  # (samples,): which model answered for each, if there were several
    has_scores: bool = True  # Otherwise only classes were given, and `probabilities` are zeros and ones.
    assumed_folds: int = 1  # of a cross-validation whose `folds` are unknown

    @property
    def seeds(self) -> int:
        return len(self.predicted)

    @property
    def classes(self) -> int:
        return self.probabilities.shape[2]

    @property
    def fold_numbers(self) -> np.ndarray:
        return np.zeros(len(self.labels), int) if self.folds is None else self.folds

    @property
    def absent_classes(self) -> list[int]:
        return np.setdiff1d(np.arange(self.classes), self.labels).tolist()

    @property
    def chance(self) -> float:
        """Return the balanced accuracy of guessing among the classes that occur."""
        return 1 / len(np.unique(self.labels))

    def of_first_seed(self) -> "Predictions":
        return replace(self, probabilities=self.probabilities[:1], predicted=self.predicted[:1])

    def only(self, kept: np.ndarray) -> "Predictions":
        """Return the predictions for the samples for which `kept` is true."""
        return replace(
            self,
            labels=self.labels[kept],
            groups=np.unique(self.groups[kept], return_inverse=True)[1],
            probabilities=self.probabilities[:, kept],
            predicted=self.predicted[:, kept],
            folds=None if self.folds is None else self.folds[kept],
        )

    def per_seed(self) -> dict[str, np.ndarray]:
        """Return each confusion metric, with the seeds on the first axis."""
        matrices = self.confusion_by_cluster().sum(0).reshape(self.seeds, self.classes, self.classes)
        return confusion_metrics(matrices, np.unique(self.labels))

    @functools.cached_property
    def clusters(self) -> np.ndarray:
        """Return each sample's cluster: its group, or on a large set one of some random unions of groups."""
        groups = int(self.groups.max()) + 1
        if groups <= _MOST_CLUSTERS:
            return self.groups
        return np.random.default_rng(0).permutation(groups)[self.groups] % _MOST_CLUSTERS

    def confusion_by_cluster(self) -> csr_array:
        """Return each cluster's confusion matrices, flattened, as (clusters, seeds * classes * classes)."""
        seeds = np.arange(self.seeds)[:, None]
        cells = ((seeds * self.classes + self.labels) * self.classes + self.predicted).ravel()
        shape = int(self.clusters.max()) + 1, self.seeds * self.classes**2
        return csr_array((np.ones(len(cells)), (np.tile(self.clusters, self.seeds), cells)), shape)

    @functools.cached_property
    def widening(self) -> float:
        """Return the factor on a standard error that allows for each fold's test samples training the other folds.

        Two patients who mislead each other's model make two errors that go together, and no resampling of predictions
        sees that (Bengio and Grandvalet, "No Unbiased Estimator of the Variance of K-Fold Cross-Validation"). On noise
        it adds up to (k - 1) / k of the variance. It fades as the model's errors do.
        """
        folds, present = max(len(np.unique(self.fold_numbers)), self.assumed_folds), np.unique(self.labels)
        if folds == 1 or len(present) == 1:
            return 1.0
        error = 1 - np.mean([self.recall(label).values for label in present])
        return float(np.sqrt(1 + (folds - 1) / folds * min(error / (1 - self.chance), 1) ** 2))

    def statistic(self, share: Share) -> Statistic:
        """Return the score that is this one share."""
        return Statistic(share.values, [share], self.widening)

    def accuracy(self) -> Statistic:
        return self.statistic(self._share(self.predicted == self.labels, np.ones(len(self.labels))))

    @functools.cached_property
    def balanced_accuracy(self) -> Statistic:
        """Return the mean recall of the classes that occur."""
        recalls = [self.recall(label) for label in np.unique(self.labels)]
        return Statistic(np.mean([recall.values for recall in recalls], axis=0), recalls, self.widening / len(recalls))

    @functools.cached_property
    def auc(self) -> Statistic:
        """Return the mean one-against-rest AUC, over the pairs of samples that one fold's model answered for."""
        labels = [1] if self.classes == 2 else np.unique(self.labels)
        of_classes = [shares for label in labels if (shares := self._placements(label))]
        of_positives, of_negatives = [shares[0] for shares in of_classes], [shares[1] for shares in of_classes]
        if not (of_positives and self.has_scores):
            return self._undefined()
        areas = np.mean([share.values for share in of_positives], axis=0)
        return Statistic(areas, of_positives + of_negatives, self.widening / len(of_positives))

    def class_auc(self, label: int) -> float | None:
        """Return one class's AUC against the rest as a mean over the seeds, or None if no fold has both sides."""
        shares = self._placements(label)
        return float(shares[0].values.mean()) if shares else None

    def _placements(self, label: int) -> tuple[Share, Share] | None:
        """Return the share of pairs in the right order, by the class's samples and by the others, if there are any."""
        positive = self.labels == label
        wins, pairs = placements(positive, self.probabilities[:, :, label], self.fold_numbers)
        if not pairs.any():
            return None
        return self._share(wins * positive, pairs * positive), self._share(wins * ~positive, pairs * ~positive)

    def brier(self) -> Statistic:
        if not self.has_scores:
            return self._undefined()
        worst = 1 if self.classes == 2 else 2
        share = self._share(squared_errors(self.labels, self.probabilities) / worst, np.ones(len(self.labels)))
        return Statistic(worst * share.values, [share], worst * self.widening)

    def recall(self, label: int) -> Share:
        true = self.labels == label
        return self._share(true & (self.predicted == label), true)

    def specificity(self, label: int) -> Share:
        others = self.labels != label
        return self._share(others & (self.predicted != label), others)

    def precision(self, label: int) -> Share:
        called = self.predicted == label
        return self._share(called & (self.labels == label), called)

    def f1(self, label: int) -> Share:
        true, called = self.labels == label, self.predicted == label
        if not true.any():
            called = np.zeros_like(called)
        return self._share(2 * (true & called), true.astype(int) + called)

    def _undefined(self) -> Statistic:
        return Statistic(np.full(self.seeds, np.nan), [], 1)

    def _share(self, hits: np.ndarray, trials: np.ndarray) -> Share:
        """Sum two arrays of (seeds, samples), or of (samples,) for every seed alike, within each cluster."""

        def by_cluster(counts: np.ndarray) -> np.ndarray:
            by_seed = np.broadcast_to(counts, self.predicted.shape)
            return np.stack([np.bincount(self.clusters, of_seed) for of_seed in by_seed], axis=1)

        return Share(by_cluster(hits), by_cluster(trials))
