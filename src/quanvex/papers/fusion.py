"""The experiments of Martis et al.: backbones, image sizes, fusion, the circuit, and other quantum models."""

from typing import Any, ClassVar

import pandas as pd

from quanvex.data.cases import unpaired
from quanvex.data.dataset import Dataset
from quanvex.errors import size_text
from quanvex.models.recipes.fusion import ALONE
from quanvex.papers.findings import (
    UNDER_ITS_PROTOCOL,
    UNTESTED,
    Claim,
    Findings,
    Judgement,
    Section,
    four_ways,
)
from quanvex.papers.footprint import step_memory
from quanvex.papers.judging import beats, beats_models, reaches
from quanvex.papers.measured import Measured
from quanvex.papers.paper import Done, Paper, Setup

# In per cent. Table 8 has the fused and the single figures, and Table 6 those without the circuit. They are at
# the size whose time is that of Table 9. Table 4 has the accuracy, hours and memory of its best backbone at each size.
_BACKBONES = {
    "repvgg": (92.12, 87.5, 89.21),
    "vgg16": (89.16, 84.5, 85.21),
    "vgg19": (89.78, 85.0, 87.54),
    "inceptionv3": (85.23, 80.75, 76.52),
    "xception": (83.12, 78.5, 74.25),
    "resnet50": (79.45, 75.0, 65.25),
}
_SIZES = {448: (92.0, 2.32, 3.16), 224: (85.0, 1.45, 2.45), 1024: (92.8, 3.24, 4.23)}
_MAIN_SIZE, _MAIN_BACKBONE = 448, "repvgg"
_FEWEST_IMAGES = 100  # of a class in one modality, for a test of the claims


class Fusion(Paper):
    RECIPE = "fusion-vqc"
    CITATION = (
        'Martis et al., "Novel Hybrid Quantum Architecture-Based Lung Cancer Detection Using Chest Radiograph and '
        'Computerized Tomography Images"'
    )
    DATA = "radiographs from ChestX-ray8 and CT slices from LIDC-IDRI, of unrelated patients"
    VARIED = ()
    LISTS: ClassVar = {"backbone": list(_BACKBONES), "image_size": list(_SIZES)}
    QUICK: ClassVar = {"backbone": "resnet18", "image_size": [32, 48], "front_epochs": 1, "epochs": 5}

    def setups(self, dataset: Dataset) -> list[Setup]:
        """Backbones are compared at the first size, and sizes with the first backbone."""
        self._dataset, self._modalities = dataset, list(dict.fromkeys(dataset.images["modality"]))
        # Strangers can only be paired by their label, which no honest split allows: each modality then stands alone.
        self._apart = self._modalities if unpaired(dataset) else [""]
        self._backbones = {
            name: [
                Setup("paper", self.RECIPE, self.settings | {"backbone": name}),
                *(Setup("honest", self.RECIPE, self.settings | {"backbone": name}, None, own) for own in self._apart),
            ]
            for name in self.lists["backbone"]
        }
        self._sizes = {
            size: Setup("paper", self.RECIPE, self.settings | {"image_size": size}) for size in self.lists["image_size"]
        }
        self._others = [
            Setup("honest", model, settings, ["classical"], self._modalities[0] * (len(self._modalities) > 1))
            for model, settings in self._other_models().items()
        ]
        return [*(own for group in self._backbones.values() for own in group), *self._sizes.values(), *self._others]

    def _other_models(self) -> dict[str, dict[str, Any]]:
        def shared(*names: str) -> dict[str, Any]:
            return {name: self.settings[name] for name in names if name in self.settings}

        front = shared("backbone", "weights", "image_size", "front_epochs", "epochs")
        # The quanvolutions read pixels, and their dense layers would grow past use at a backbone's sizes.
        small = {size: shared("epochs") | {"image_size": min(size, self.settings["image_size"])} for size in (64, 128)}
        return {
            self.RECIPE: self.settings,
            "hybrid": front,
            "cv-qnn": front,
            "hqcnn": small[128],
            "adaptive-hqcnn": small[64],
        }

    def findings(self, done: Done) -> Findings:
        backbones = {name: [done[setup] for setup in group] for name, group in self._backbones.items()}
        paper, *honest = next(iter(backbones.values()))
        others, sizes = [done[setup] for setup in self._others], {n: done[own] for n, own in self._sizes.items()}
        alone = [ALONE + own for own in self._modalities] * (len(self._modalities) > 1)
        not_run = Judgement(UNTESTED, "not run")

        def fusion(measured: Measured) -> Judgement:
            return beats(measured, *alone) if _is_fused(measured) else Judgement(UNTESTED, "no pairs")

        headline = pd.DataFrame(row for name, runs in backbones.items() for row in self._rows(name, *runs))
        largest, smallest = sizes[max(sizes)], sizes[min(sizes)]
        on = f", and on {self._apart[0]} alone when kept apart" * bool(self._apart[0])
        claims = [
            Claim("Accuracy is as published", self._accuracy(paper), self._accuracy(honest[0])),
            Claim.of(
                "The circuit helps: it beats a classical layer",
                lambda own: beats(own, "classical"),
                (paper, honest[0]),
            ),
            Claim.of("Fusion beats each modality alone", fusion, (paper, honest[0])),
            Claim(
                "Larger images are better", beats_models(largest, [smallest]) if len(sizes) > 1 else not_run, not_run
            ),
            Claim("It beats other quantum models", not_run, beats_models(others[0], others[1:])),
        ]
        text = f"At {self.settings['image_size']} pixels; the paper's figures are at {_MAIN_SIZE}. "
        text += f"The claims are judged with {next(iter(backbones))}{on}."
        if self._apart[0]:
            text += " No patient has both modalities, so with patients kept apart each stands alone."
        return Findings(
            Section(
                "Accuracy: by backbone, fused and single, with and without the circuit", text, {"backbones": headline}
            ),
            claims,
            [
                _sizes(sizes),
                _others(others, self._others[0].modality),
            ],
            self._too_little(),
        )

    def _rows(self, backbone: str, paper: Measured, *honest: Measured) -> list[dict[str, str]]:
        """The model on all the images, and then on each modality alone."""
        figures = [f"{own:.2f}%" for own in _BACKBONES.get(backbone.lower(), ())] or [""] * 3
        apart = dict(zip(self._apart, honest, strict=True))

        def row(images: str, published: str, classical: str, *ours: str) -> dict[str, str]:
            return {
                "Backbone": backbone,
                "Images": images,
                "Paper": published,
                "Paper, classical": classical,
            } | four_ways(*ours)

        whole = [apart[""].score(control) if "" in apart else "" for control in ("", "classical")]
        ours = paper.score(), whole[0], paper.score("classical"), whole[1]
        if not _is_fused(paper):
            return [row("single", figures[1], "", *ours)]
        rows = [row("fused", figures[0], figures[2], *ours)]
        for name in self._modalities:
            own = (
                (apart[name].score(), "", apart[name].score("classical"))
                if name in apart
                else (honest[0].score(ALONE + name), "", "")
            )
            rows.append(row(name, figures[1], "", paper.score(ALONE + name), *own))
        return rows

    def _accuracy(self, measured: Measured) -> Judgement:
        """Against the paper's figure for this backbone, size and number of modalities, if it has one."""
        name, size, fused = self.settings["backbone"].lower(), self.settings["image_size"], _is_fused(measured)
        if size == _MAIN_SIZE and name in _BACKBONES:
            figure = _BACKBONES[name][0 if fused else 1]
        elif size in _SIZES and name == _MAIN_BACKBONE and fused:
            figure = _SIZES[size][0]
        else:
            return Judgement(UNTESTED, f"{measured.score()}; the paper has no figure for {name} at {size} pixels")
        found = reaches(figure / 100, measured.estimate())
        return Judgement(found.verdict, f"{found.evidence}, against {figure:.2f}%")

    def _too_little(self) -> str:
        least_side, problems = min(_SIZES), []
        for modality, images in self._dataset.images.groupby("modality", sort=False):
            fewest, side = int(images["label"].value_counts().min()), int(images["width"].median())
            faults = [f"too few ({fewest} in the smallest class)"] * (fewest < _FEWEST_IMAGES)
            faults += [f"too small ({side} pixels, where the paper starts at {least_side})"] * (side < least_side)
            if faults:
                problems.append(
                    f"the {len(images):,} images{f' of {modality}' * bool(modality)} are {' and '.join(faults)}"
                )
        return f"This data cannot test the paper's claims: {'; '.join(problems)}." * bool(problems)


def _is_fused(measured: Measured) -> bool:
    return len(measured.experiment.plan.branches) > 1


def _sizes(sizes: dict[int, Measured]) -> Section:
    def row(size: int, measured: Measured) -> dict[str, str]:
        seconds, branches = measured.row()["seconds"], measured.experiment.plan.branches
        return {
            "Size": str(size),
            "Paper": "{:.2f}%, {} h, {} GB".format(*_SIZES[size]) if size in _SIZES else "",
            UNDER_ITS_PROTOCOL: measured.score(),
            "Classical": measured.score("classical"),
            "Seconds to train": f"{seconds['front'] + seconds['head'] / len(measured.experiment.seeds):.0f}",
            "Memory": size_text(max(step_memory(branch) for branch in branches)),
        }

    text = (
        "Seconds are for the front ends and one seed. Memory is the most that tensors hold during one step of a front "
        "end on a CPU. The paper's figures are from a GPU, over 550 epochs."
    )
    return Section(
        "Image size, time and memory", text, {"sizes": pd.DataFrame(row(*own) for own in sorted(sizes.items()))}
    )


def _others(models: list[Measured], modality: str) -> Section:
    table = pd.DataFrame(
        {
            "Model": own.experiment.model,
            "Accuracy": own.score(),
            "Balanced accuracy": own.score(metric="balanced_accuracy"),
            "Classical, accuracy": own.score("classical"),
            "Classical, balanced": own.score("classical", "balanced_accuracy"),
        }
        for own in models
    )
    text = (
        f"On the same folds{f' of {modality}' * bool(modality)}, with patients and copies kept apart. Those with a "
        "backbone share the first one and its size. The paper's Table 9 quotes 88.24% to 91.32% for four models of "
        "other authors, which ours stand in for."
    )
    return Section("Other quantum models", text, {"other-models": table})
