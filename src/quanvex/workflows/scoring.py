"""Which samples of a labelled set a saved model may be scored on, and what copies of its network make of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from quanvex.data.cache import shards
from quanvex.data.cases import as_cases
from quanvex.data.dataset import Dataset
from quanvex.data.signatures import recognised
from quanvex.data.survey import OK
from quanvex.errors import QuanvexError, listing
from quanvex.models.network import Network, circuit_layers
from quanvex.models.saved import load_signatures
from quanvex.progress import Reporter
from quanvex.report import tables
from quanvex.stats.resampling import Predictions
from quanvex.study.results import Results
from quanvex.training.thresholds import decide
from quanvex.workflows.predict import Model

COPY = "a copy of a training image"
NEAR_COPY = "shares a patient or group with a copy of a training image"
OTHER_CLASS = "its class is not one of the model's"
NEVER_HELD_OUT = "no fold held it out"


@dataclass(frozen=True)
class _Part:
    rows: np.ndarray
    folds: Sequence[int]  # whose mean answers for them
    threshold: float | None


class Scoring:
    """New samples are scored by the mean of the folds. The run's own are scored by the fold that held each out."""

    def __init__(self, model: Model, dataset: Dataset, skip: bool) -> None:
        self.model, self.dataset = model, _samples(dataset, model, skip)
        images, saved = self.dataset.images, model.saved
        known = {name.casefold(): at for at, name in enumerate(model.classes)}
        self.labels = np.array([known.get(label.casefold(), -1) for label in images["label"]])
        if self.labels.max() < 0:
            raise QuanvexError(
                f"The model's classes are {listing(model.classes)}, but the data has {listing(self.dataset.classes)}."
            )
        reasons = [images["seen"].to_numpy(bool), images["near"].to_numpy(bool), self.labels < 0]
        self.statuses: list[str] = np.select(reasons, [COPY, NEAR_COPY, OTHER_CLASS], OK).tolist()
        self._parts = [_Part(np.flatnonzero(self.scored), range(saved.folds), saved.threshold)]
        self.notes, self.held_out = list(self.dataset.notes), OK not in self.statuses
        if self.held_out:
            self._hold_out()

    @property
    def scored(self) -> np.ndarray:
        return np.array(self.statuses) == OK

    @property
    def left_out(self) -> dict[str, int]:
        return pd.Series(self.statuses)[~self.scored].value_counts().to_dict()

    def _hold_out(self) -> None:
        run, saved = self.model.folder.parent, self.model.saved
        results = Results(run) if (run / "run.json").is_file() else None
        if results is None or results.manifest.data != self.dataset.fingerprint:
            raise QuanvexError(
                f"Nothing is left to score. {' '.join(tables.left_out(self.left_out))} For the run's held-out images, "
                "give the whole run folder, with the DATA and options that it was trained on."
            )
        outcome = next(o for o in results.outcomes if (o.model, o.experiment.variant) == (saved.model, saved.variant))
        self._parts = [
            _Part(np.array(fold["test"]), [at], facts["threshold"])
            for at, (fold, facts) in enumerate(zip(results.folds.values(), outcome.facts[0], strict=True))
        ]
        tested = np.isin(np.arange(len(self.dataset)), results.held_out.index)
        self.statuses, self.notes = np.where(tested, OK, NEVER_HELD_OUT).tolist(), results.manifest.notes

    def batches(self) -> list[list[int]]:
        """For each fold, the number of rows in each call of its head."""
        return [
            [len(part.rows[own]) for part in self._parts if fold in part.folds for own in shards(len(part.rows))]
            for fold in range(self.model.saved.folds)
        ]

    @torch.no_grad()
    def run(self, networks: Sequence[Network], reporter: Reporter) -> list[Predictions]:
        """Each network's predictions for the scored samples. They must differ in their circuit layers alone."""
        model, views = self.model, [self.dataset.view(modality) for modality in self.model.modalities]
        probabilities = np.zeros((len(networks), len(self.labels), len(model.classes)), np.float32)
        thresholds = np.zeros(len(self.labels))
        work = [(part, part.rows[own]) for part in self._parts for own in shards(len(part.rows))]
        for part, wanted in reporter.track(work, "Predicting", len(work)):
            batches = list(model.batches(views, wanted, self.statuses))
            rows, fronts = [row for own, _ in batches for row in own], None
            for at, network in enumerate(networks if rows else []):
                folds: Any = [network.folds[fold] for fold in part.folds]
                if fronts is None or circuit_layers(network.frozen):
                    fronts = _fronts(network, folds, [images for _, images in batches])
                answers = [fold.classifier(front) for fold, front in zip(folds, fronts, strict=True)]
                probabilities[at, rows] = torch.stack(answers).mean(0).cpu().numpy()
            thresholds[rows] = part.threshold or 0
        scored, decision = self.scored, model.saved.plan.decision
        labels, groups = self.labels[scored], pd.factorize(self.dataset.groups[scored])[0]
        return [
            Predictions(labels, groups, own[None], decide(own, decision, thresholds[scored])[None])
            for own in probabilities[:, scored]
        ]


def _fronts(network: Network, folds: Any, batches: list[list[Tensor]]) -> list[Tensor]:
    parts = []
    for images in batches:
        features = [frozen(batch) for frozen, batch in zip(network.frozen, images, strict=True)]
        parts.append([fold.front(*features) for fold in folds])
    return [torch.cat(own) for own in zip(*parts, strict=True)]


def _samples(dataset: Dataset, trained: Model, skip: bool) -> Dataset:
    """What the model takes, with the columns `seen` for copies of training images and `near` for their groups."""
    seen = recognised(dataset.thumbnails, load_signatures(trained.folder))
    dataset.images["seen"], dataset.images["near"] = seen, np.isin(dataset.groups, dataset.groups[seen])
    spellings = {modality.casefold(): modality for modality in trained.modalities if modality}
    given = dataset.images["modality"].str.casefold()
    if not spellings or (len(spellings) == 1 and not any(given)):
        return dataset
    if absent := [modality for key, modality in spellings.items() if key not in set(given)]:
        raise QuanvexError(
            f"The model takes {listing(trained.modalities)}, but no row has the modality {listing(absent)}."
        )
    dataset.images["modality"] = given.map(spellings)
    return as_cases(dataset.only(given.isin(spellings).to_numpy()), skip=skip)
