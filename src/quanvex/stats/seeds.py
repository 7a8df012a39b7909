"""The papers' tests over seeds. They measure seed noise alone, and say nothing about other patients."""

from dataclasses import dataclass

import numpy as np
from scipy import stats


@dataclass(frozen=True)
class TTest:
    difference: float
    low: float | None = None
    high: float | None = None
    p: float | None = None
    cohens_d: float | None = None


@dataclass(frozen=True)
class Wilcoxon:
    p: float | None = None
    rank_biserial: float | None = None


def t_test(ours: np.ndarray, theirs: np.ndarray) -> TTest:
    """Student's test between two models' scores, one per seed, with the difference's 95% interval."""
    difference, count = float(ours.mean() - theirs.mean()), len(ours)
    spread = float(np.sqrt((ours.var(ddof=1) + theirs.var(ddof=1)) / 2)) if count > 1 else 0.0
    if spread < 1e-12:
        return TTest(difference)
    error, distribution = spread * np.sqrt(2 / count), stats.t(2 * count - 2)
    margin, p = float(distribution.ppf(0.975) * error), float(2 * distribution.sf(abs(difference) / error))
    return TTest(difference, difference - margin, difference + margin, p, difference / spread)


def wilcoxon(ours: np.ndarray, theirs: np.ndarray) -> Wilcoxon:
    """The signed-rank test, paired by seed. With fewer than six seeds its p cannot fall below 0.05."""
    differences = np.round(ours - theirs, 12)
    differences = differences[differences != 0]
    if len(ours) < 2 or not len(differences):
        return Wilcoxon()
    ranks = stats.rankdata(np.abs(differences))
    p = float(stats.wilcoxon(differences).pvalue) if len(differences) > 1 else 1.0
    return Wilcoxon(p, float((np.sign(differences) * ranks).sum() / ranks.sum()))


def epochs_to_converge(accuracies: list[float]) -> int:
    """The first epoch, counted from 1, within one point of the best validation accuracy."""
    return int(np.argmax(np.array(accuracies) >= max(accuracies) - 0.01)) + 1
