"""Scores as shares that are summed over clusters, since a patient's slices are not independent evidence.

A sample cannot show the kind of patient that it lacks: five patients who were all diagnosed rightly show no spread.
So intervals and tests allow for one imagined observation, on which the model may be wholly right or wholly wrong.
"""

import functools
from dataclasses import dataclass

import numpy as np

_PRIOR_CLUSTERS = 4  # It takes so many clusters to believe by half that a patient's slices are independent.


@dataclass(frozen=True, eq=False)
class Share:
    """The sum of some hits over the sum of their trials. Both are arrays of (clusters, seeds)."""

    hits: np.ndarray
    trials: np.ndarray

    @functools.cached_property
    def values(self) -> np.ndarray:
        """Return each seed's share, which is NaN if it has no trial."""
        with np.errstate(invalid="ignore"):
            return self.hits.sum(0) / self.trials.sum(0)

    @functools.cached_property
    def effective_clusters(self) -> float:
        """Count the clusters that the share rests on."""
        return _effective_count(self.trials.mean(1))

    @functools.cached_property
    def influence(self) -> np.ndarray:
        """Return how far each cluster moves each seed's share. The squares sum to its variance."""
        count = int(np.count_nonzero(self.trials.any(1)))
        return (self.hits - self.values * self.trials) / self.trials.sum(0) * np.sqrt(count / max(count - 1, 1))

    @functools.cached_property
    def imagined_weight(self) -> float:
        """Return the weight of one independent observation, as a part of all the trials.

        That is variance / (p (1 - p)), as in Korn and Graubard's effective sample size. Where few clusters have the
        rarer outcome, it is drawn towards the weight of a whole cluster.
        """
        whole_cluster, share = 1 / self.effective_clusters, self.values.mean()
        if not 0 < share < 1:
            return whole_cluster
        measured = min(np.square(self.influence).sum(0).mean() / (share * (1 - share)), whole_cluster)
        evidence = min(_effective_count(self.hits.mean(1)), _effective_count((self.trials - self.hits).mean(1)))
        return (evidence * measured + _PRIOR_CLUSTERS * whole_cluster) / (evidence + _PRIOR_CLUSTERS)


@dataclass(frozen=True, eq=False)
class Statistic:
    """A score for each seed, whose error is `factor` times the sum of its shares' errors."""

    values: np.ndarray
    shares: list[Share]
    factor: float

    @property
    def is_defined(self) -> bool:
        return bool(np.isfinite(self.values).all())

    @functools.cached_property
    def influence(self) -> np.ndarray:
        """Return how far each cluster moves each seed's score, as (clusters, seeds)."""
        return self.factor * np.sum([share.influence for share in self.shares], axis=0)

    @property
    def weakest(self) -> Share:
        """Return the share that one more observation would move most. It gets the imagined one."""
        return max(self.shares, key=lambda share: share.imagined_weight)

    @property
    def effective_clusters(self) -> float:
        """Count the clusters that the score rests on when its shares count equally: K^2 / sum(1 / n_k)."""
        count = len(self.shares) ** 2 / sum(1 / share.effective_clusters for share in self.shares)
        return min(count, len(self.shares[0].hits))


def seed_variance(values: np.ndarray, errors: np.ndarray) -> float:
    """Return the variance that the luck of training adds to a mean over seeds, beyond the variance over clusters.

    Seeds also differ because they err on different patients, which the variance over clusters holds already.

    Args:
        values: Each seed's score.
        errors: An array of (any, seeds) whose squares sum, for each seed, to its variance over clusters.
    """
    if len(values) < 2:
        return 0.0
    return max(0.0, float(values.var(ddof=1) - errors.var(axis=1, ddof=1).sum())) / len(values)


def _effective_count(sizes: np.ndarray) -> float:
    """Return Kish's effective number of clusters of these sizes."""
    return float(sizes.sum() ** 2 / np.square(sizes).sum())
