"""A run's stored results, read back. Nothing here needs the images."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors

from quanvex.data.dataset import Dataset
from quanvex.data.splits import Splits
from quanvex.errors import QuanvexError
from quanvex.files import write_json
from quanvex.stats.resampling import Predictions
from quanvex.study.folder import Experiment, RunFolder


@dataclass(frozen=True, eq=False)
class Outcome:
    """The quantum model or one control of an experiment, on the held-out samples."""

    model: str
    experiment: Experiment
    predictions: Predictions
    facts: list[list[dict[str, Any]]]  # per seed and fold: "epochs", "kept", "seconds", "weights", "circuit_weights"
    fronts: list[list[dict[str, Any]]]  # the same, per fold and tuned branch

    @property
    def control(self) -> str:
        return self.model.partition(":")[2]


def save_samples(folder: RunFolder, dataset: Dataset, splits: Splits) -> None:
    columns = {name: dataset.images[name].tolist() for name in ("image", "patient")}
    columns |= {"label": dataset.labels.tolist(), "group": dataset.groups.tolist()}
    folds = {f.name: {part: getattr(f, part).tolist() for part in ("train", "val", "test")} for f in splits.folds}
    write_json(folder.samples, {"samples": columns, "folds": folds})


class Results:
    def __init__(self, path: Path) -> None:
        self.folder = RunFolder(path)
        self.manifest = self.folder.read()
        if not self.manifest.experiments:
            raise QuanvexError(f"No model has finished in {path}. Run its training command again.")
        try:
            stored = json.loads(self.folder.samples.read_bytes())
        except (OSError, ValueError) as error:
            raise QuanvexError(
                f"{self.folder.samples} is missing or damaged. Run the training command again."
            ) from error
        self.samples = pd.DataFrame(stored["samples"])
        self.folds: dict[str, dict[str, list[int]]] = stored["folds"]
        # The test samples, fold after fold, with their place in the data set as the index.
        self.held_out = pd.concat(
            self.samples.iloc[rows["test"]].assign(fold=name) for name, rows in self.folds.items()
        )

    @functools.cached_property
    def outcomes(self) -> list[Outcome]:
        labels, groups = self.held_out["label"].to_numpy(), pd.factorize(self.held_out["group"])[0]
        outcomes = []
        for experiment in self.manifest.experiments:
            for model, member in experiment.members.items():
                stored = [[self._read(key) for key in keys] for keys in member.results.values()]
                probabilities = np.stack([np.concatenate([a["probabilities"] for a, _ in folds]) for folds in stored])
                predictions = Predictions(labels, groups, probabilities, probabilities.argmax(2))
                facts = [[facts for _, facts in folds] for folds in stored]
                fronts = [[self._read(key)[1] for key in fold["tunings"]] for fold in facts[0]]
                outcomes.append(Outcome(model, experiment, predictions, facts, fronts))
        return outcomes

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

    def _read(self, key: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        path = self.folder.result(key)
        try:
            with safetensors.safe_open(path, "numpy") as file:
                return {name: file.get_tensor(name) for name in file.keys()}, json.loads(file.metadata()["facts"])  # noqa: SIM118
        except (OSError, safetensors.SafetensorError) as error:
            raise QuanvexError(
                f"{path} is missing or damaged. Delete it and run the training command again."
            ) from error
