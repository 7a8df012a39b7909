"""The experiments of Khan et al.: three versions of the circuit, and the results per class."""

from functools import partial
from typing import ClassVar

import pandas as pd

from quanvex.data.dataset import Dataset
from quanvex.papers.findings import (
    PAIR_TITLES,
    Claim,
    Findings,
    Judgement,
    Section,
    with_control,
)
from quanvex.papers.judging import beats, reaches
from quanvex.papers.measured import Measured
from quanvex.papers.paper import Done, Paper, Setup, results_of
from quanvex.report import figures
from quanvex.report.tables import estimate_text

_ACCURACY = 0.9147
_RECALLS = {"meningioma": 0.858, "glioma": 0.808, "pituitary": 0.970}


class Hqcnn(Paper):
    RECIPE = "hqcnn"
    CITATION = 'Khan et al., "Brain Tumor Diagnosis Using Hybrid Quantum Convolutional Neural Networks"'
    DATA = "the 3,064 slices of Cheng's brain tumour set, from its .mat files"
    VARIED = ("circuit",)
    QUICK: ClassVar = {"image_size": 32, "epochs": 3}

    def setups(self, dataset: Dataset) -> list[Setup]:
        self._circuits = {name: self.both(circuit=name) for name in ("ring", "tree", "chain")}
        return [setup for pair in self._circuits.values() for setup in pair]

    def findings(self, done: Done) -> Findings:
        circuits = results_of(self._circuits, done)
        ring = circuits["ring"]
        classes = ring[0].results.manifest.classes
        published = [
            next((own for name, own in _RECALLS.items() if name in label.casefold()), None) for label in classes
        ]
        headline = pd.DataFrame(
            {"Circuit": name, "Paper": f"{_ACCURACY:.2%}"} | with_control(pair, Measured.score)
            for name, pair in circuits.items()
        )

        def recall(label: int, measured: Measured, control: str) -> str:
            return estimate_text(measured.estimate(control, "sensitivity")[label])

        per_class = pd.DataFrame(
            {"Circuit": name, "Class": label, "Paper": "" if published[at] is None else f"{published[at]:.1%}"}
            | with_control(pair, partial(recall, at))
            for name, pair in circuits.items()
            for at, label in enumerate(classes)
        )

        def recalls(measured: Measured, at: int, figure: float) -> Judgement:
            return reaches(figure, measured.estimate("", "sensitivity")[at])

        claims = [
            Claim.of(f"Accuracy is {_ACCURACY:.2%}", lambda own: reaches(_ACCURACY, own.estimate()), ring),
            *(
                Claim(f"Recall for {label} is {figure:.1%}", *(recalls(own, at, figure) for own in ring))
                for at, (label, figure) in enumerate(zip(classes, published, strict=True))
                if figure is not None
            ),
            Claim.of("Our question: the circuit beats average pooling", lambda own: beats(own, "classical"), ring),
        ]
        matrices = {
            f"confusion-{at}": figures.confusion_matrix(own.row() | {"model": title}, classes)
            for at, (own, title) in enumerate(zip(ring, PAIR_TITLES, strict=True), start=1)
        }
        return Findings(
            Section(
                "Accuracy",
                "The paper gives one figure and three versions of its circuit: ring in its prose, tree in its "
                "repository, and chain in its Eq. 11, which reads one pixel of four. The classical control is "
                "average pooling. The claims are judged on ring.",
                {"accuracy": headline},
            ),
            claims,
            [
                Section(
                    "Recall per class",
                    "The paper's recalls imply an accuracy of about 87%, and not its 91.47%. The matrices are ring's.",
                    {"per-class": per_class},
                    matrices,
                )
            ],
        )
