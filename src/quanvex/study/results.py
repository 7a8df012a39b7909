"""A run's stored results, read back. Nothing here needs the images."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from quanvex.errors import QuanvexError
from quanvex.models.plan import control_of
from quanvex.stats.resampling import Predictions
from quanvex.study.folder import Experiment, Member, RunFolder
from quanvex.training.thresholds import decide


@dataclass(frozen=True, eq=False)
class Outcome:
    """The quantum model or one control of an experiment, on the held-out samples."""

    model: str
    experiment: Experiment
    predictions: Predictions
    thresholds: np.ndarray | None  # (seeds, samples): that of the fold which tested the sample
    extras: dict[str, np.ndarray]  # (seeds, samples): "kept_norm" or "uncertainty"
    facts: list[list[dict[str, Any]]]  # per seed and fold: what `HeadTask` stores beside its arrays
    fronts: list[list[dict[str, Any]]]  # the same, per fold and tuned branch

    @property
    def member(self) -> Member:
        return self.experiment.members[self.model]

    @property
    def threshold(self) -> float | None:
        """Of the saved model: the mean over the first seed's folds."""
        return None if self.thresholds is None else float(np.mean([own["threshold"] for own in self.facts[0]]))

    def curves(self, measure: str) -> np.ndarray:
        """(seeds, epochs): the mean over folds, for as many epochs as every fold trained."""
        epochs = min(len(own["epochs"]) for folds in self.facts for own in folds)
        values = [[[epoch[measure] for epoch in own["epochs"][:epochs]] for own in folds] for folds in self.facts]
        return np.array(values, float).mean(1)

    @property
    def control(self) -> str:
        return control_of(self.model)


class Results:
    def __init__(self, path: Path) -> None:
        self.folder = RunFolder(path)
        self.manifest = self.folder.read()
        if not self.manifest.experiments:
            raise QuanvexError(f"No model has finished in {path}. Run its training command again.")
        self.samples, self.folds = self.folder.samples.load()
        # The test samples, fold after fold, with their place in the data set as the index.
        self.held_out = pd.concat(
            self.samples.iloc[rows["test"]].assign(fold=name) for name, rows in self.folds.items()
        )

    @functools.cached_property
    def outcomes(self) -> list[Outcome]:
        return [self._outcome(own, model) for own in self.manifest.experiments for model in own.members]

    def _outcome(self, experiment: Experiment, model: str) -> Outcome:
        member = experiment.members[model]
        stored = [[self.folder.load_result(key) for key in keys] for keys in member.results.values()]
        facts = [[own for _, own in folds] for folds in stored]
        arrays = {
            name: np.stack([np.concatenate([own[name] for own, _ in folds]) for folds in stored])
            for name in stored[0][0][0]
        }
        sizes = [len(fold["test"]) for fold in self.folds.values()]
        decision, probabilities = member.plan.decision, arrays.pop("probabilities")
        thresholds = np.repeat([[own["threshold"] for own in folds] for folds in facts], sizes, 1) if decision else None
        labels, groups = self.held_out["label"].to_numpy(), pd.factorize(self.held_out["group"])[0]
        predictions = Predictions(labels, groups, probabilities, decide(probabilities, decision, thresholds))
        fronts = [[self.folder.load_result(key)[1] for key in own["tunings"]] for own in facts[0]]
        return Outcome(model, experiment, predictions, thresholds, arrays, facts, fronts)

    def table(self) -> pd.DataFrame:
        """The content of `predictions.csv`."""
        classes = np.array(self.manifest.classes, object)
        samples = self.held_out[["fold", "image", "patient"]].assign(label=classes[self.held_out["label"]])
        parts = []
        for outcome in self.outcomes:
            predictions = outcome.predictions
            for at, seed in enumerate(outcome.experiment.seeds):
                scores = {f"p_{name}": predictions.probabilities[at, :, k] for k, name in enumerate(classes)}
                front = {"model": outcome.model, "variant": outcome.experiment.variant, "seed": seed}
                parts.append(
                    pd.DataFrame(front | dict(samples) | {"predicted": classes[predictions.predicted[at]]} | scores)
                )
        return pd.concat(parts, ignore_index=True)
