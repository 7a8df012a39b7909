"""The result of one member of an experiment, as a frozen value: what it predicted, and what that cost."""

import functools
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from quanvex.models.controls import Role
from quanvex.models.plan import Plan
from quanvex.stats.metrics import confusion
from quanvex.stats.operating import Screening, screening
from quanvex.stats.predictions import Predictions
from quanvex.stats.resampling import Scores, interval, score
from quanvex.stats.seeds import epochs_to_converge
from quanvex.stats.subgroups import Subgroup, score_subgroups
from quanvex.study.manifest import TaskRecord
from quanvex.training.decisions import Rule


@dataclass(frozen=True)
class WeightCounts:
    """The trained weights of one fold's tuned layers (`front`) and head, and the weights of the circuits among them."""

    front: int
    head: int
    circuit: int


@dataclass(frozen=True)
class TrainingSeconds:
    """The time that all folds' tuned layers (`front`) and all seeds' heads took, and that of one epoch of a head."""

    front: float
    head: float
    per_epoch: float


@dataclass(frozen=True)
class KeptNorm:
    """The squared norm of a photonic state within its Fock cutoff, over the test samples."""

    mean: float
    least: float


@dataclass(frozen=True)
class Uncertainty:
    """A Bayesian head's mean posterior deviation on its right and its wrong answers, if it has such."""

    right: float | None
    wrong: float | None


@dataclass(frozen=True, eq=False)
class ScoredModel:
    """Any model's held-out predictions, wherever it was trained.

    Attributes:
        name: A short name, for figures and sentences.
        label: The name in the `model` column.
        role: "model", "twin", "ablation" or "baseline".
        predictions: Its probabilities and predicted classes for each seed.
    """

    name: str
    label: str
    role: Role
    predictions: Predictions = field(repr=False)

    @functools.cached_property
    def scores(self) -> Scores:
        """Return every metric over the samples, with its interval."""
        return score(self.predictions)

    def screening(self, classes: list[str], positive: str | None) -> Screening | None:
        """Return its sensitivity at stated specificities, the reverse, and its predictive values, for two classes."""
        if positive not in self._screenings:
            self._screenings[positive] = screening(self.predictions, self.scores, classes, positive)
        return self._screenings[positive]

    @functools.cached_property
    def _screenings(self) -> dict[str | None, Screening | None]:
        return {}

    @property
    def is_quantum(self) -> bool:
        """Say whether it is known to have a circuit."""
        return self.role in ("model", "ablation")

    @property
    def balanced_accuracy(self) -> float:
        """Return the score that verdicts rest on, as its mean over the seeds."""
        return float(self.predictions.balanced_accuracy.values.mean())

    @property
    def beats_chance(self) -> bool:
        """Say whether the whole 95% interval of its balanced accuracy lies above that of guessing."""
        return (interval(self.predictions.balanced_accuracy).low or 0) > self.predictions.chance

    def per_seed(self, metric: str) -> np.ndarray:
        """Return each seed's "accuracy" or "balanced_accuracy"."""
        return self.predictions.per_seed()[metric]

    @property
    def confusion(self) -> np.ndarray:
        """Return the confusion matrix, as the mean over the seeds. Its rows are the true classes."""
        seeds, _, classes = self.predictions.probabilities.shape
        return confusion(self.predictions.labels, self.predictions.predicted, classes) / seeds


@dataclass(frozen=True, eq=False)
class MemberResult(ScoredModel):
    """The quantum model or one control of an experiment, on the held-out samples.

    Attributes:
        name: The control's name, or the recipe's for the quantum model.
        label: The name in the `model` column, such as `hqcnn:classical`.
        role: "model", "twin", "ablation" or "baseline".
        description: Words that say what it is.
        changed_settings: The settings in which a control differs from the model.
        plan: Its plan.
        predictions: Its probabilities and predicted classes for each seed.

    Examples:
        >>> import quanvex as qx
        >>> twin = qx.Run.open("runs/first").experiments[0].member("classical")
        >>> twin.label, twin.role
        ('hqcnn:classical', 'twin')
        >>> accuracy = twin.scores.accuracy
        >>> accuracy.low <= accuracy.value <= accuracy.high
        True
    """

    description: str
    changed_settings: dict[str, str]
    plan: Plan = field(repr=False)
    weight_files: dict[str, str] = field(repr=False)  # of the first seed, as in `SavedModel`
    patients: np.ndarray = field(repr=False)  # each held-out sample's ID, or an empty text
    watched: dict[str, np.ndarray] = field(repr=False)  # (seeds, samples) under "kept_norm" or "uncertainty"
    instance_logits: np.ndarray | None = field(repr=False)  # of the first seed, if samples have several instances
    subgroup_table: pd.DataFrame = field(repr=False)  # each held-out sample's subgroups
    heads: list[list[TaskRecord]] = field(repr=False)  # for each seed and fold
    tunings: list[list[TaskRecord]] = field(repr=False)  # for each front end that was trained, and its branches

    @property
    def is_quantum(self) -> bool:
        return self.plan.is_quantum

    @functools.cached_property
    def subgroups(self) -> list[Subgroup]:
        """Return its scores in each subgroup of the run, with small ones joined so that they are safe to pass on."""
        return score_subgroups(self.predictions, self.subgroup_table)

    @functools.cached_property
    def patient_scores(self) -> Scores | None:
        """Return every metric over the patients who have one label, or None unless every sample has a patient."""
        if not all(self.patients) or self._has_several_labels.all():
            return None
        return score(self._by_patient())

    @property
    def patients_with_several_labels(self) -> int:
        """Count the patients for whom no one answer is right."""
        return len(set(self.patients[self._has_several_labels]) - {""})

    @functools.cached_property
    def saved_scores(self) -> Scores | None:
        """Return the metrics of the model that `predict` uses, or None if that is a mean of folds that saw the test."""
        return score(self.predictions.of_first_seed()) if len(self.heads[0]) == 1 else None

    @property
    def rule(self) -> Rule:
        """Return the saved model's decision rule, which is the mean over the first seed's folds."""
        return Rule.mean([rule_of(self.plan, record) for record in self.heads[0]])

    @property
    def fewest_validation_positives(self) -> int | None:
        """Count the positive patients that a threshold was chosen on, in the fold that had fewest."""
        counts = [record.positives for record in self.heads[0] if record.positives is not None]
        return min(counts, default=None)

    @property
    def learned_from(self) -> float | None:
        """Count a fold's training and validation samples, as a mean over the folds, if the run recorded them."""
        counts = [record.learned_from for record in self.heads[0] if record.learned_from]
        return float(np.mean(counts)) if counts else None

    @property
    def shares(self) -> list[float] | None:
        """Return the mean share of each expert in the blend of its committee, if it has one."""
        shares = [record.shares for record in _flat(self.tunings) if record.shares]
        return np.mean(shares, axis=0).tolist() if shares else None

    @property
    def circuit_travel(self) -> float | None:
        """Return the mean distance, in radians, that training moved a weight of its circuits, if any trained."""
        records = _flat(self.heads + self.tunings)
        distances = [record.circuit_travel for record in records if record.circuit_travel is not None]
        return float(np.mean(distances)) if distances else None

    @property
    def weight_counts(self) -> WeightCounts:
        """Count the trained weights of one fold's front end, head and circuits."""
        head, tunings = self.heads[0][0], self.tunings[0]
        circuit = sum(record.circuit_weights for record in [head, *tunings])
        return WeightCounts(sum(tuning.weights for tuning in tunings), head.weights, circuit)

    @property
    def seconds(self) -> TrainingSeconds:
        """Return the time that its front ends and heads took to train."""
        heads, tunings = _flat(self.heads), _flat(self.tunings)
        per_epoch = float(np.mean([epoch.seconds for head in heads for epoch in head.epochs]))
        return TrainingSeconds(
            sum(tuning.seconds for tuning in tunings), sum(head.seconds for head in heads), per_epoch
        )

    @property
    def epochs_to_converge(self) -> float:
        """Return the mean, over seeds and folds, of the first epoch within one point of the best accuracy."""
        curves = [[epoch.val_accuracy for epoch in head.epochs] for head in _flat(self.heads)]
        return float(np.mean([epochs_to_converge(curve) for curve in curves]))

    @property
    def diverged(self) -> int:
        """Count the tasks that diverged midway and kept an earlier epoch."""
        return sum(1 for record in _flat(self.heads + self.tunings) if record.diverged)

    @property
    def kept_norm(self) -> KeptNorm | None:
        """Return the share of a photonic state that lies within its Fock cutoff, if it has one."""
        norms = self.watched.get("kept_norm")
        return None if norms is None else KeptNorm(float(norms.mean()), float(norms.min()))

    @property
    def uncertainty(self) -> Uncertainty | None:
        """Return the mean posterior deviation on its right and wrong answers, if its head is Bayesian."""
        deviations = self.watched.get("uncertainty")
        if deviations is None:
            return None
        wrong = self.predictions.predicted != self.predictions.labels
        return Uncertainty(*(float(deviations[rows].mean()) if rows.any() else None for rows in (~wrong, wrong)))

    def curves(self, measure: str) -> np.ndarray:
        """Return a field of `Epoch` as (seeds, epochs): its mean over folds, for as long as every fold trained."""
        length = min(len(head.epochs) for head in _flat(self.heads))
        curves = [[getattr(epoch, measure) for epoch in head.epochs[:length]] for head in _flat(self.heads)]
        return np.array(curves, float).reshape(len(self.heads), -1, length).mean(1)

    def at_kept_epoch(self, measure: str) -> np.ndarray:
        """Return for each seed a field of `Epoch` at the epoch that was kept, as its mean over folds."""
        values = [[getattr(head.epochs[head.kept - 1], measure) for head in folds] for folds in self.heads]
        return np.array(values, float).mean(1)

    @functools.cached_property
    def _has_several_labels(self) -> np.ndarray:
        """Say for each sample whether its patient also has a sample of another class."""
        return pd.Series(self.predictions.labels).groupby(self.patients).transform("nunique").to_numpy() > 1

    def _by_patient(self) -> Predictions:
        """Make one sample of each patient with one label, from the mean probabilities of all that patient's images."""
        predictions, rows = self.predictions, np.flatnonzero(~self._has_several_labels)
        _, first, patients = np.unique(pd.factorize(self.patients[rows])[0], return_index=True, return_inverse=True)
        by_seed = [pd.DataFrame(of_seed[rows]).groupby(patients).mean() for of_seed in predictions.probabilities]
        probabilities = np.array(by_seed)
        labels, groups = predictions.labels[rows[first]], predictions.groups[rows[first]]
        folds = predictions.fold_numbers[rows[first]]
        predicted = answers(self.plan, self.heads, probabilities, folds)
        return Predictions(labels, pd.factorize(groups)[0], probabilities, predicted, folds)


def rule_of(plan: Plan, record: TaskRecord) -> Rule:
    """Return the rule by which the head of this record answers."""
    return Rule(record.prevalence, plan.decision.positive if plan.decision else None, record.threshold)


def answers(plan: Plan, heads: list[list[TaskRecord]], probabilities: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return the classes (seeds, samples) that each seed's model of each sample's fold makes of its probabilities."""
    predicted = np.zeros(probabilities.shape[:2], int)
    for seed, records in enumerate(heads):
        for fold, record in enumerate(records):
            predicted[seed, folds == fold] = rule_of(plan, record)(probabilities[seed, folds == fold])
    return predicted


def _flat(records: list[list[TaskRecord]]) -> list[TaskRecord]:
    return [record for row in records for record in row]
