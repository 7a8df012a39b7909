"""Which samples of a labelled set a saved model may be scored on, and what copies of its network make of them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from quanvex.data.cache import SHARD
from quanvex.data.cases import as_cases
from quanvex.data.dataset import Dataset
from quanvex.data.labels import class_key
from quanvex.data.samples import Samples
from quanvex.data.survey import OK
from quanvex.errors import QuanvexError, listing, option
from quanvex.inference.overlap import TRAINING_PATIENT, overlap_of_other_data, overlap_of_run_samples
from quanvex.inference.predictor import Predictor
from quanvex.models.familiarity import FAMILIAR
from quanvex.models.network import Network
from quanvex.models.saved import SavedModel
from quanvex.progress import Reporter
from quanvex.stats.predictions import Predictions
from quanvex.study.folder import RunFolder
from quanvex.study.member import rule_of
from quanvex.study.run import RunResult
from quanvex.training.decisions import Rule

OTHER_CLASS = "its class is not one of the model's"
NEVER_HELD_OUT = "no fold held it out"

_HELD_OUT = "For the run's held-out images, give the whole run folder, with its own DATA and options."


class Piece(NamedTuple):
    """Some samples that go through the network together."""

    rows: np.ndarray
    folds: Sequence[int]  # whose mean answers for them


class Scorer:
    """New samples are scored by the mean of the folds. The run's own are scored by the fold that held each out.

    Attributes:
        samples: What the model takes of the data.
        run_samples: The run's samples, if this is its own data.
        pieces: The scored samples, as they go through the network.
        statuses: For each sample "ok", or why it is left out of the score.
        notes: Sentences on what could not be checked.
        are_unfamiliar: For each sample, once it is scored, whether `predict` would refuse it.
        top_instances: For each sample, once it is scored, the instance that tells most.
    """

    def __init__(self, predictor: Predictor, dataset: Dataset, *, skip: bool, unrelated_ids: bool) -> None:
        saved, folder = predictor.saved, predictor.run_folder
        self.predictor, self.notes = predictor, list[str]()
        run_samples = self.run_samples = _run_samples(folder, dataset)
        if run_samples is not None:
            self.samples, reasons = run_samples, overlap_of_run_samples(folder, run_samples)
        else:
            reasons, self.notes = overlap_of_other_data(predictor.folder, folder, dataset, unrelated_ids=unrelated_ids)
            marked = replace(dataset, images=dataset.images.assign(overlap=reasons))
            self.samples = _samples_for_model(marked, predictor.modalities, skip)
            reasons = self.samples.table["overlap"].to_numpy()
        self.labels = labels_of_model(self.samples, saved.classes)
        self.statuses: list[str] = np.select([reasons != "", self.labels < 0], [reasons, OTHER_CLASS], OK).tolist()
        if TRAINING_PATIENT in self.statuses:
            self.notes.append(_if_unrelated())
        self.notes += self.samples.dataset.notes
        self._run: RunResult | None = None  # if its folds' held-out samples are scored
        self.are_unfamiliar = np.zeros(len(self.samples), bool)
        self.top_instances = self.samples.bags.starts.copy()
        # Under a paper's split, the test images that leak are left out, and any others are scored as new ones.
        by_fold = run_samples is not None and folder.read().protocol != "paper"
        if OK in self.statuses and not by_fold:
            self._parts = [Piece(np.flatnonzero(self.scored), range(saved.folds))]
        elif run_samples is not None:
            self._score_by_fold(RunResult.open(folder.path))
        else:
            advice = _if_unrelated() if TRAINING_PATIENT in self.statuses else _HELD_OUT
            if dataset.reading.unit != saved.reading.unit:
                advice += (
                    f" The run's own data can be scored only by {saved.reading.unit}, so leave {option('unit')} out "
                    "for that."
                )
            raise QuanvexError(f"Nothing is left to score. {' '.join(describe_left_out(self.left_out))} {advice}")
        self.pieces = self.pieces_of(np.flatnonzero(self.scored), SHARD)

    @property
    def held_out(self) -> bool:
        """Say whether these are the run's own held-out samples."""
        return self._run is not None

    @property
    def scored(self) -> np.ndarray:
        return np.array(self.statuses) == OK

    @property
    def left_out(self) -> dict[str, int]:
        """Count the samples that are not scored, by the reason."""
        return pd.Series(self.statuses)[~self.scored].value_counts().to_dict()

    def _score_by_fold(self, run: RunResult) -> None:
        self._run = run
        self._parts = [Piece(np.array(fold["test"]), [number]) for number, fold in enumerate(run.folds.values())]
        tested = np.isin(np.arange(len(self.samples)), run.held_out.index)
        self.statuses = np.where(tested, OK, NEVER_HELD_OUT).tolist()
        self.notes = [note.text for note in run.notes]

    def pieces_of(self, rows: np.ndarray, instances: int) -> list[Piece]:
        """Cut these samples into pieces of about so many instances, for each of which the same folds answer."""
        parts = [Piece(part.rows[np.isin(part.rows, rows)], part.folds) for part in self._parts]
        bags = self.samples.bags
        return [
            Piece(part.rows[piece], part.folds)
            for part in parts
            if len(part.rows)
            for piece in bags.only(part.rows).pieces(instances)
        ]

    def rule_for(self, saved: SavedModel, folds: Sequence[int]) -> Rule:
        """Return the rule by which one of the run's models answers for a piece with these folds."""
        if self._run is None:
            return saved.rule
        results = [result for result in self._run.experiments if result.variant == saved.variant]
        member = next(member for result in results for member in result.members if member.label == saved.label)
        return rule_of(saved.plan, member.heads[0][folds[0]])

    def predict(self, networks: Sequence[Network], reporter: Reporter) -> list[Predictions]:
        """Return each network's predictions for the scored samples. They must differ in their circuit layers alone."""
        predictor, saved, bags = self.predictor, self.predictor.saved, self.samples.bags
        images = [self.samples.images_of(modality) for modality in predictor.modalities]
        probabilities = np.zeros((len(networks), len(self.labels), len(saved.classes)), np.float32)
        predicted, folds = np.zeros(probabilities.shape[:2], int), np.zeros(len(self.labels), int)
        for piece in reporter.track(self.pieces, "Predicting", len(self.pieces)):
            rows, instances = piece.rows, bags.instances_of(piece.rows)
            answers = predictor.answer(networks, images, instances, bags.only(rows), piece.folds, SHARD)
            for place, reason in answers.failures.items():
                self.statuses[rows[place]] = reason
            probabilities[:, rows], folds[rows] = answers.probabilities, piece.folds[0]
            self.are_unfamiliar[rows] = answers.statuses != FAMILIAR
            rule = self.rule_for(saved, piece.folds)
            predicted[:, rows] = [rule(of_network) for of_network in answers.probabilities]
            self.top_instances[rows] = instances[predictor.top_instances(answers, predicted[0, rows])]
        scored = self.scored
        labels, groups = self.labels[scored], pd.factorize(self.samples.groups[scored])[0]
        by_network = zip(probabilities[:, None, scored], predicted[:, None, scored], strict=True)
        return [Predictions(labels, groups, *of_network, folds[scored]) for of_network in by_network]


def describe_left_out(counts: Mapping[str, int]) -> list[str]:
    return [f"{count:,} left out of the score: {reason}." for reason, count in counts.items()]


def labels_of_model(samples: Samples, classes: list[str]) -> np.ndarray:
    """Return each sample's class as its place among the model's, or -1 if the model has no such class."""
    places = {class_key(name): place for place, name in enumerate(classes)}
    places |= {name: place for place, name in enumerate(classes)}
    labels = np.array([places.get(label, places.get(class_key(label), -1)) for label in samples.table["label"]])
    if labels.max() < 0:
        raise QuanvexError(f"The model's classes are {listing(classes)}, but the data has {listing(samples.classes)}.")
    return labels


def _run_samples(run: RunFolder, dataset: Dataset) -> Samples | None:
    """Return the run's samples if this is its data: the images, or their cases, even for a model of one modality."""
    images = Samples.of(dataset)
    if run.holds(images):
        return images
    if run.is_run and dataset.images["modality"].nunique() > 1:
        with suppress(QuanvexError):  # Images that cannot be paired are not the run's.
            cases = as_cases(dataset, skip=True)
            if run.holds(cases):
                return cases
    return None


def _samples_for_model(dataset: Dataset, modalities: list[str], skip: bool) -> Samples:
    """Return what a model of these modalities takes: the images of its modality, or their cases."""
    spellings = {modality.casefold(): modality for modality in modalities if modality}
    given = dataset.images["modality"].str.casefold()
    if not spellings or (len(spellings) == 1 and not any(given)):
        return Samples.of(dataset)
    absent = [modality for spelling, modality in spellings.items() if spelling not in set(given)]
    if absent:
        raise QuanvexError(f"The model takes {listing(modalities)}, but no row has the modality {listing(absent)}.")
    respelled = replace(dataset, images=dataset.images.assign(modality=given.map(spellings)))
    return as_cases(respelled.only(given.isin(spellings).to_numpy()), skip=skip)


def _if_unrelated() -> str:
    return (
        "If the patient IDs are unrelated to those in training, as another hospital's are, give "
        f"{option('unrelated_ids', True)}."
    )
