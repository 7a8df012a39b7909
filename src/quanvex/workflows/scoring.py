"""Which samples of a labelled set a saved model may be scored on, and what copies of its network make of them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from quanvex.data.cache import shards
from quanvex.data.cases import as_cases
from quanvex.data.dataset import Dataset
from quanvex.data.labels import class_key
from quanvex.data.survey import OK
from quanvex.errors import QuanvexError, listing
from quanvex.models.network import Network, circuit_layers
from quanvex.progress import Reporter
from quanvex.report import tables
from quanvex.stats.resampling import Predictions
from quanvex.study.folder import RunFolder
from quanvex.study.results import Results
from quanvex.training.thresholds import decide
from quanvex.workflows.overlap import TRAINING_PATIENT, overlap, own_overlap
from quanvex.workflows.predict import Model

OTHER_CLASS = "its class is not one of the model's"
NEVER_HELD_OUT = "no fold held it out"

_HELD_OUT = "For the run's held-out images, give the whole run folder, with its own DATA and options."
_UNRELATED = "If the patient IDs are unrelated to those in training, as another hospital's are, give --unrelated-ids."


@dataclass(frozen=True)
class _Part:
    rows: np.ndarray
    folds: Sequence[int]  # whose mean answers for them
    threshold: float | None


class Scoring:
    """New samples are scored by the mean of the folds. The run's own are scored by the fold that held each out."""

    def __init__(self, model: Model, dataset: Dataset, *, skip: bool, unrelated_ids: bool) -> None:
        run, saved = RunFolder(model.folder.resolve().parent), model.saved
        self.model, self.notes = model, list[str]()
        if own_samples := _own_samples(run, dataset):
            self.dataset, reasons = own_samples, own_overlap(run, own_samples)
        else:
            reasons, self.notes = overlap(model, run, dataset, unrelated_ids=unrelated_ids)
            self.dataset = _samples(replace(dataset, images=dataset.images.assign(overlap=reasons)), model, skip)
            reasons = self.dataset.images["overlap"].to_numpy()
        known = {class_key(name): at for at, name in enumerate(model.classes)}
        known |= {name: at for at, name in enumerate(model.classes)}
        labels = self.dataset.images["label"]
        self.labels = np.array([known.get(label, known.get(class_key(label), -1)) for label in labels])
        if self.labels.max() < 0:
            raise QuanvexError(
                f"The model's classes are {listing(model.classes)}, but the data has {listing(self.dataset.classes)}."
            )
        self.statuses: list[str] = np.where(reasons != "", reasons, np.where(self.labels < 0, OTHER_CLASS, OK)).tolist()
        self._parts = [_Part(np.flatnonzero(self.scored), range(saved.folds), saved.threshold)]
        self.held_out = OK not in self.statuses
        if TRAINING_PATIENT in self.statuses:
            self.notes.append(_UNRELATED)
        self.notes += self.dataset.notes
        if self.held_out:
            self._hold_out(Results(run.path) if own_samples else None)

    @property
    def scored(self) -> np.ndarray:
        return np.array(self.statuses) == OK

    @property
    def left_out(self) -> dict[str, int]:
        return pd.Series(self.statuses)[~self.scored].value_counts().to_dict()

    def _hold_out(self, results: Results | None) -> None:
        saved = self.model.saved
        if results is None:
            advice = _UNRELATED if TRAINING_PATIENT in self.statuses else _HELD_OUT
            raise QuanvexError(f"Nothing is left to score. {' '.join(tables.left_out(self.left_out))} {advice}")
        outcome = next(o for o in results.outcomes if (o.model, o.experiment.variant) == (saved.model, saved.variant))
        self._parts = [
            _Part(np.array(fold["test"]), [at], facts["threshold"])
            for at, (fold, facts) in enumerate(zip(results.folds.values(), outcome.facts[0], strict=True))
        ]
        tested = np.isin(np.arange(len(self.dataset)), results.held_out.index)
        self.statuses, self.notes = np.where(tested, OK, NEVER_HELD_OUT).tolist(), results.manifest.notes

    def batches(self) -> list[list[int]]:
        """The number of rows in each call of the frozen layers' circuits, and then in each call of each fold's."""
        sizes = [(part, len(part.rows[own])) for part in self._parts for own in shards(len(part.rows))]
        folds = range(self.model.saved.folds)
        return [[rows for _, rows in sizes], *([rows for part, rows in sizes if at in part.folds] for at in folds)]

    @torch.no_grad()
    def run(self, networks: Sequence[Network], reporter: Reporter) -> list[Predictions]:
        """Each network's predictions for the scored samples. They must differ in their circuit layers alone."""
        model, views = self.model, [self.dataset.view(modality) for modality in self.model.modalities]
        probabilities = np.zeros((len(networks), len(self.labels), len(model.classes)), np.float32)
        thresholds = np.zeros(len(self.labels))
        fronts_differ = bool(circuit_layers(model.network.frozen))
        work = [(part, part.rows[own]) for part in self._parts for own in shards(len(part.rows))]
        for part, wanted in reporter.track(work, "Predicting", len(work)):
            batches = list(model.batches(views, wanted, self.statuses))
            rows = [row for own, _ in batches for row in own]
            images = [own for _, own in batches]  # in small batches, which suit a backbone
            if fronts_differ:  # a frozen circuit and no backbone, so one batch
                images = [[torch.cat(own) for own in zip(*images, strict=True)]]
            for at, network in enumerate(networks if rows else []):
                folds: Any = [network.folds[fold] for fold in part.folds]
                if fronts_differ or not at:
                    fronts = _fronts(network, folds, images)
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
        features = network.features(*images)
        parts.append([fold.front(*features) for fold in folds])
    return [torch.cat(own) for own in zip(*parts, strict=True)]


def _own_samples(run: RunFolder, dataset: Dataset) -> Dataset | None:
    """Return the run's samples if this is its data: the images, or their cases, even for a model of one modality."""
    if run.holds(dataset):
        return dataset
    if run.is_run and dataset.images["modality"].nunique() > 1:
        with suppress(QuanvexError):  # Images that cannot be paired are not the run's.
            if run.holds(cases := as_cases(dataset, skip=True)):
                return cases
    return None


def _samples(dataset: Dataset, trained: Model, skip: bool) -> Dataset:
    """Return what the model takes: the images of its modality, or their cases."""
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
