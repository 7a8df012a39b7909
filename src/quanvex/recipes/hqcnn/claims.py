"""The experiments of Khan et al.: three versions of the circuit, its two further layers, and the recalls."""

from functools import partial
from typing import Any, ClassVar

import pandas as pd

import quanvex as qx
from quanvex.papers import (
    PAIR_TITLES,
    Claim,
    DataSummary,
    Judgement,
    Paper,
    Section,
    Setup,
    SetupKey,
    TrainedSetups,
    accuracy,
    beats,
    beside_twin,
    cells,
    figures,
    reaches,
)
from quanvex.recipes.hqcnn.recipe import Hqcnn

_CIRCUITS = ("ring", "tree", "chain")
_ACCURACY = 0.9147
_RECALLS = {"meningioma": 0.858, "glioma": 0.808, "pituitary": 0.970}
_SLICES = {"meningioma": 708, "glioma": 1426, "pituitary": 930}
_TEST_SHARE = 0.3
_FURTHER_LAYERS = {
    "ring, SWAP pooling": {"swap_pooling": 1},
    "ring, separable convolutions": {"separable_convolutions": 2},
}


class Khan(Paper):
    recipe = Hqcnn
    citation = 'Khan et al., "Brain Tumor Diagnosis Using Hybrid Quantum Convolutional Neural Networks"'
    data = "the 3,064 slices of Cheng's brain tumour set, from its .mat files"
    protocol = "The paper splits its slices 70/30 at random, and so do we under its protocol."
    proposed = "ring"
    varied = ("circuit",)
    quick: ClassVar[dict[str, Any]] = {"image_size": 32, "epochs": 3}

    def setups(self, data: DataSummary) -> dict[SetupKey, Setup]:
        setups: dict[SetupKey, Setup] = {}
        for circuit in _CIRCUITS:
            setups |= self.both(circuit, Setup(self.at(circuit=circuit)))
        for name, settings in _FURTHER_LAYERS.items():
            setups |= self.both(name, Setup(self.at(circuit="ring", **settings), controls=["classical"]))
        return setups

    def is_its_data(self, data: DataSummary) -> bool:
        slices = {_tumour(name): count for name, count in data.class_counts.items()}
        return slices == _SLICES and data.suffixes == {".mat"}

    def claims(self, data: DataSummary, trained: TrainedSetups) -> list[Claim]:
        ring = trained.pair("ring")
        claims = [Claim.of(f"Accuracy is {_ACCURACY:.2%}", _reaches_accuracy, ring)]
        for label, name in enumerate(data.class_counts):
            if tumour := _tumour(name):
                text = f"Recall for {name} is {_RECALLS[tumour]:.1%}"
                judge = partial(_reaches_recall, label=label, tumour=tumour)
                claims.append(Claim.of(text, judge, ring, differences=["its recalls are from an earlier model"]))
        return [*claims, Claim.question("does the circuit beat average pooling?", beats, ring)]

    def sections(self, data: DataSummary, trained: TrainedSetups) -> list[Section]:
        headline = pd.DataFrame(
            {
                "Circuit": name,
                "Paper": cells.percent(_ACCURACY, 2) if name in _CIRCUITS else "",
                **beside_twin(trained.pair(name), accuracy),
            }
            for name in [*_CIRCUITS, *_FURTHER_LAYERS]
        )
        text = (
            "The paper gives one figure and three versions of its circuit: ring in its prose, tree in its repository, "
            "and chain in its Eq. 11, which reads one pixel of four. The classical control is average pooling. The "
            "claims are judged on ring. The paper describes SWAP pooling and separable convolutions without a figure "
            "for them, and their layouts are ours."
        )
        return [Section("Accuracy", text, {"accuracy": headline}), _per_class(list(data.class_counts), trained)]


def _tumour(class_name: str) -> str | None:
    return next((tumour for tumour in _RECALLS if tumour in class_name.casefold()), None)


def _reaches_accuracy(experiment: qx.ExperimentResult) -> Judgement:
    model, tested = experiment.model, round(_TEST_SHARE * sum(_SLICES.values()))
    return reaches(_ACCURACY, tested, model.scores.accuracy, model.per_seed("accuracy"))


def _reaches_recall(experiment: qx.ExperimentResult, label: int, tumour: str) -> Judgement:
    model, tested = experiment.model, round(_TEST_SHARE * _SLICES[tumour])
    return reaches(_RECALLS[tumour], tested, model.scores.sensitivity[label], model.predictions.recall(label).values)


def _recall(member: qx.MemberResult, label: int) -> cells.Cell:
    return cells.score(member.scores.sensitivity[label])


def _per_class(classes: list[str], trained: TrainedSetups) -> Section:
    rows = []
    for circuit in _CIRCUITS:
        for label, name in enumerate(classes):
            published = _RECALLS.get(_tumour(name) or "")
            ours = beside_twin(trained.pair(circuit), partial(_recall, label=label))
            rows.append(
                {"Circuit": circuit, "Class": name, "Paper": cells.percent(published) if published else "", **ours}
            )
    matrices = {}
    for number, (experiment, title) in enumerate(zip(trained.pair("ring"), PAIR_TITLES, strict=True), start=1):
        matrices[f"confusion-{number}"] = figures.confusion_matrix(experiment.model.confusion, classes, title)
    text = "The paper's recalls are from an earlier model, with an accuracy of about 87%. The matrices are ring's."
    return Section("Recall per class", text, {"per-class": pd.DataFrame(rows)}, matrices)
