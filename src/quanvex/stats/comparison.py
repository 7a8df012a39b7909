"""Is one model better than another, or as good, beyond what other patients and other seeds would change?"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from quanvex.stats.predictions import Predictions
from quanvex.stats.shares import Statistic, seed_variance

ALPHA = 0.05
POWER = 0.8
MARGIN = 0.02
LEAST_SEEDS = 3

BETTER, WORSE, EQUIVALENT, INCONCLUSIVE = "better", "worse", "equivalent", "inconclusive"

_LEAST_P = 1e-12


@dataclass(frozen=True, eq=False)
class Contrast:
    """Two models' predictions for the same samples.

    Attributes:
        model: The predictions of the model, from whose side the difference is seen.
        control: Those of the other.
        weight: This test's part of the error rate, relative to the others that are corrected with it.
    """

    model: Predictions
    control: Predictions
    weight: float = 1.0


@dataclass(frozen=True)
class PairedTest:
    """A difference between two scores with its 95% interval, and its p-value before and after Holm's correction."""

    difference: float
    low: float
    high: float
    p: float
    p_holm: float


@dataclass(frozen=True)
class Comparison(PairedTest):
    """A paired test of the difference in balanced accuracy, the model's less the control's."""

    p_equivalence: float  # twice the larger p of two one-sided tests against the margin
    detectable: float  # the minimum detectable effect: the smallest true difference found four times in five
    needs_seeds: bool  # whether more of that is owed to the seeds than to the patients
    verdict: str
    judged: bool  # It is false with too few seeds, or if a class was never tested.
    auc: PairedTest | None


def compare(contrasts: Sequence[Contrast], margin: float = MARGIN, least_seeds: int = LEAST_SEEDS) -> list[Comparison]:
    """Test each contrast, and correct for their number: with no true difference, 5% of calls give any direction."""
    weights = np.array([contrast.weight for contrast in contrasts])
    differences = [
        _Difference.of(contrast.model.balanced_accuracy, contrast.control.balanced_accuracy) for contrast in contrasts
    ]
    tests, of_auc = _tests(differences, weights), _tests_of_auc(contrasts)
    comparisons = []
    for place, (contrast, difference, test) in enumerate(zip(contrasts, differences, tests, strict=True)):
        seeds = min(contrast.model.seeds, contrast.control.seeds)
        judged = seeds >= least_seeds and not contrast.model.absent_classes
        alpha = ALPHA * contrast.weight / weights.sum()
        detectable = difference.reach(alpha) + difference.reach(2 * (1 - POWER))
        p_equivalence = difference.p_value(margin - abs(difference.value))
        comparisons.append(
            Comparison(
                **vars(test),
                p_equivalence=p_equivalence,
                detectable=min(detectable, 1),
                needs_seeds=bool(difference.squared_reaches(alpha).argmax()),
                verdict=_verdict(test, p_equivalence) if judged else INCONCLUSIVE,
                judged=judged,
                auc=of_auc.get(place),
            )
        )
    return comparisons


def hardest(comparisons: Iterable[Comparison]) -> Comparison:
    """Return the comparison that is least in the model's favour."""
    order = [WORSE, INCONCLUSIVE, EQUIVALENT, BETTER]
    return min(comparisons, key=lambda comparison: (order.index(comparison.verdict), comparison.difference))


def points(difference: float) -> str:
    """Write a difference between two shares in percentage points, with its sign."""
    return f"{100 * difference:+z.1f}"


def holm(p_values: Sequence[float], weights: np.ndarray) -> list[float]:
    """Adjust p-values by the weighted method of Holm, "A Simple Sequentially Rejective Multiple Test Procedure"."""
    ratios = np.array(p_values) / weights
    order = np.argsort(ratios)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(ratios[order] * np.cumsum(weights[order][::-1])[::-1])
    return np.minimum(adjusted, 1).tolist()


@dataclass(frozen=True)
class _Difference:
    """A difference between two scores, with its variances over clusters and over seeds, and their freedoms."""

    value: float
    variances: np.ndarray
    freedoms: np.ndarray

    @classmethod
    def of(cls, ours: Statistic, theirs: Statistic) -> "_Difference":
        over_clusters = np.square(ours.influence.mean(1) - theirs.influence.mean(1)).sum()
        # Models that agree on every sample show no spread. They could still differ on a patient who was not drawn.
        imagined = ours.factor * max(ours.weakest.imagined_weight, theirs.weakest.imagined_weight)
        variances, freedoms = [over_clusters + imagined**2], [max(ours.effective_clusters - 1, 1)]
        parts = [(seed_variance(score.values, score.influence), len(score.values) - 1) for score in (ours, theirs)]
        if over_seeds := sum(variance for variance, _ in parts):
            variances.append(over_seeds)
            freedoms.append(over_seeds**2 / sum(variance**2 / freedom for variance, freedom in parts if variance))
        return cls(float(ours.values.mean() - theirs.values.mean()), np.array(variances), np.array(freedoms))

    def squared_reaches(self, alpha: float) -> np.ndarray:
        """Return each variance times the square of its own two-sided quantile of Student's t."""
        return special.stdtrit(self.freedoms, alpha / 2) ** 2 * self.variances

    def reach(self, alpha: float) -> float:
        """Return the half-width of the interval that misses with this probability."""
        return float(np.sqrt(self.squared_reaches(alpha).sum()))

    def p_value(self, distance: float) -> float:
        """Return the probability of missing at which the interval just reaches this far."""
        if distance <= _LEAST_P:
            return 1.0
        if self.reach(_LEAST_P) <= distance:
            return _LEAST_P
        return float(np.exp(optimize.brentq(lambda log_p: self.reach(np.exp(log_p)) - distance, np.log(_LEAST_P), 0)))


def _tests(differences: Sequence[_Difference], weights: np.ndarray) -> list[PairedTest]:
    raw = [difference.p_value(abs(difference.value)) for difference in differences]
    tests = []
    for difference, p, p_holm in zip(differences, raw, holm(raw, weights), strict=True):
        reach = difference.reach(ALPHA)
        low, high = max(difference.value - reach, -1), min(difference.value + reach, 1)
        tests.append(PairedTest(difference.value, low, high, p, p_holm))
    return tests


def _tests_of_auc(contrasts: Sequence[Contrast]) -> dict[int, PairedTest]:
    """Test the contrasts that have an AUC, and return the tests by their places."""
    scored = {
        place: contrast
        for place, contrast in enumerate(contrasts)
        if contrast.model.auc.is_defined and contrast.control.auc.is_defined
    }
    differences = [_Difference.of(contrast.model.auc, contrast.control.auc) for contrast in scored.values()]
    weights = np.array([contrast.weight for contrast in scored.values()])
    return dict(zip(scored, _tests(differences, weights), strict=True))


def _verdict(test: PairedTest, p_equivalence: float) -> str:
    """Judge a difference. One that is surely within the margin is too small to count, even if it is not zero."""
    if p_equivalence < ALPHA:
        return EQUIVALENT
    if test.p_holm >= ALPHA:
        return INCONCLUSIVE
    return BETTER if test.difference > 0 else WORSE
