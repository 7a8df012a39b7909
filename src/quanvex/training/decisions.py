"""The rule that turns probabilities into a class. It is kept apart from them, and is chosen without the test set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, ConfigDict
from scipy import special, stats

SENSITIVITY_CONFIDENCE = 0.9

_HIGHEST_SENSITIVITY = 0.999  # A margin beyond every patient there may be would be endless.


@dataclass(frozen=True)
class Rule:
    """How one trained model answers. With no field set, it gives the most probable class.

    Attributes:
        prevalence: Each class's share of the data. The answer is the class whose probability is the largest multiple
            of its share, which is the Bayes rule for balanced accuracy.
        positive: The class that is called from the `threshold` on, and never below it.
        threshold: That probability.
    """

    prevalence: list[float] | None = None
    positive: int | None = None
    threshold: float | None = None

    @classmethod
    def mean(cls, rules: Sequence["Rule"]) -> "Rule":
        """Return the rule for the mean of the probabilities of these rules' models."""
        first, prevalence, threshold = rules[0], None, None
        if first.prevalence is not None:
            prevalence = np.mean(np.array([rule.prevalence for rule in rules]), axis=0).tolist()
        if first.threshold is not None:
            threshold = float(np.mean(np.array([rule.threshold for rule in rules])))
        return cls(prevalence, first.positive, threshold)

    def __call__(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the class for each row of (samples, classes) probabilities."""
        support = probabilities.astype(np.float64)
        if self.prevalence is not None:
            support /= self.prevalence
        if self.threshold is not None:
            reached = probabilities[:, self.positive].astype(np.float64) >= self.threshold
            support[:, self.positive] = np.where(reached, np.inf, -np.inf)
        return support.argmax(1)

    def describe(self, classes: Sequence[str]) -> str:
        """Return words that complete the sentence "The model ..."."""
        if self.positive is not None and self.threshold is not None:
            return f"calls {classes[self.positive]} from a probability of {self.threshold:.3g}"
        if self.prevalence is None:
            return "calls the most probable class"
        return "calls the class whose probability is the largest multiple of its prevalence"


class Decision(BaseModel):
    """Choose a threshold on the validation rows: the best for balanced accuracy, or one for a wanted sensitivity.

    Attributes:
        positive: The place of the class to detect.
        sensitivity: The sensitivity to reach, if any. Without one, there must be two classes.
        confidence: How sure it should be that new patients reach it too. Quanvex sets this.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    positive: int
    sensitivity: float | None = None
    confidence: float | None = None

    @property
    def positives_needed(self) -> int:
        """Count the positive patients whose lowest score gives the sensitivity with the confidence, or 0 for none."""
        if self.sensitivity is None or self.confidence is None:
            return 0
        return math.ceil(math.log(1 - self.confidence) / math.log(min(self.sensitivity, _HIGHEST_SENSITIVITY)))

    def threshold(self, probabilities: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> float:
        """Choose the threshold. It lies halfway between two scores, so that samples near either are treated alike."""
        scores, positive = probabilities[:, self.positive].astype(np.float64), labels == self.positive
        wanted, patients = self.sensitivity, len(np.unique(groups[positive]))
        if not patients:
            return 0.0
        if patients < self.positives_needed:
            return self._extrapolated(scores, positive, patients)
        if self.positives_needed:
            wanted = 1 - self._misses_allowed(patients) / patients
        levels = np.unique(scores)
        cuts = (np.append(0, levels[:-1]) + levels) / 2
        sensitivity = 1 - np.searchsorted(np.sort(scores[positive]), cuts) / positive.sum()
        if wanted is not None:
            return float(cuts[sensitivity >= wanted - 1e-12].max())
        specificity = np.searchsorted(np.sort(scores[~positive]), cuts) / (~positive).sum()
        best = cuts[np.isclose(sensitivity + specificity, (sensitivity + specificity).max())]
        return float(best[len(best) // 2])

    def describe(self, classes: Sequence[str]) -> str:
        """Return a sentence for the methods text."""
        aim = "the best balanced accuracy"
        if self.sensitivity is not None:
            aim = f"a sensitivity of {100 * self.sensitivity:g}% to {classes[self.positive]}"
        if self.confidence is not None:
            aim += f", with a margin for reaching it on new patients with {self.confidence:.0%} confidence"
        return f"The threshold was chosen on each fold's validation data, for {aim}."

    def _misses_allowed(self, patients: int) -> int:
        """Return the most misses among so many patients that still show the sensitivity, by the binomial law.

        This is the order statistic of Tong, Feng and Li, "Neyman-Pearson classification algorithms and NP receiver
        operating characteristics".
        """
        assert self.sensitivity is not None and self.confidence is not None
        chances = stats.binom.cdf(np.arange(patients), patients, 1 - min(self.sensitivity, _HIGHEST_SENSITIVITY))
        return max(0, int(np.count_nonzero(chances <= 1 - self.confidence)) - 1)

    def _extrapolated(self, scores: np.ndarray, positive: np.ndarray, patients: int) -> float:
        """Go below the lowest of too few positives, by the step in a normal law from its sensitivity to the wanted.

        The step is in standard deviations of the other samples' log-odds, of which there are more.
        """
        assert self.sensitivity is not None and self.confidence is not None
        odds = special.logit(np.clip(scores, 1e-30, 1 - 1e-7))
        at_the_lowest = (1 - self.confidence) ** (1 / patients)
        step = special.ndtri(min(self.sensitivity, _HIGHEST_SENSITIVITY)) - special.ndtri(at_the_lowest)
        spread = odds[~positive].std() if np.count_nonzero(~positive) > 1 else odds.std()
        return float(min(special.expit(odds[positive].min() - step * spread), scores[positive].min()))
