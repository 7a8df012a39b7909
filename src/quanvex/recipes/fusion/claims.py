"""The experiments of Martis et al.: backbones, image sizes, fusion, the circuit, and other quantum models."""

from typing import Any, ClassVar, NamedTuple

import pandas as pd

import quanvex as qx
from quanvex.papers import (
    PAIR_TITLES,
    UNDER_ITS_PROTOCOL,
    UNTESTED,
    Claim,
    DataSummary,
    Judgement,
    Pair,
    Paper,
    Section,
    Setup,
    SetupKey,
    TrainedSetups,
    accuracy,
    beats,
    beats_models,
    cells,
    four_ways,
    reaches,
    size_text,
    step_memory,
)
from quanvex.recipes.adaptive.recipe import AdaptiveHqcnn
from quanvex.recipes.cv_qnn.recipe import CvQnn
from quanvex.recipes.fusion.recipe import FusionVqc, alone
from quanvex.recipes.hqcnn.recipe import Hqcnn
from quanvex.recipes.hybrid import Hybrid


class _BackboneFigures(NamedTuple):
    """Accuracies in per cent, at the size whose time is that of the paper's Table 9."""

    fused: float  # from its Table 8
    single: float  # likewise
    without_circuit: float  # from its Table 6


class _SizeFigures(NamedTuple):
    """The paper's Table 4, for its best backbone."""

    accuracy: float  # in per cent
    hours: float
    gigabytes: float


_BACKBONES = {
    "repvgg": _BackboneFigures(92.12, 87.5, 89.21),
    "vgg16": _BackboneFigures(89.16, 84.5, 85.21),
    "vgg19": _BackboneFigures(89.78, 85.0, 87.54),
    "inceptionv3": _BackboneFigures(85.23, 80.75, 76.52),
    "xception": _BackboneFigures(83.12, 78.5, 74.25),
    "resnet50": _BackboneFigures(79.45, 75.0, 65.25),
}
_SIZES = {
    448: _SizeFigures(92.0, 2.32, 3.16),
    224: _SizeFigures(85.0, 1.45, 2.45),
    1024: _SizeFigures(92.8, 3.24, 4.23),
}
_MAIN_SIZE, _MAIN_BACKBONE = 448, "repvgg"
_FEWEST_IMAGES = 100  # of a class in one modality, for a test of the claims
_TESTED = 400  # a fifth of the paper's 2,000 CT slices. It does not give its split.
_PLAIN = "front-end"  # the control that is the backbone without the reduction and the circuit
_ON_PLAIN = "The plain backbone is how we read the paper's system without its circuit."
_NOT_RUN = Judgement(UNTESTED, "not run")


class Martis(Paper):
    """Backbones are compared at the first size, and sizes with the first backbone."""

    recipe = FusionVqc
    citation = (
        'Martis et al., "Novel Hybrid Quantum Architecture-Based Lung Cancer Detection Using Chest Radiograph and '
        'Computerized Tomography Images"'
    )
    data = "radiographs from ChestX-ray8 and CT slices from LIDC-IDRI, of unrelated patients"
    protocol = (
        "The paper's text gives neither its split nor how it paired its radiographs and CTs. Under its protocol we "
        "split 80/20 by image. That it paired them by label is our inference, since they are of different people."
    )
    reconstructed = ("the circuit, the split and the pairing are ours",)
    compared: ClassVar[dict[str, list[Any]]] = {"backbone": list(_BACKBONES), "image_size": list(_SIZES)}
    quick: ClassVar[dict[str, Any]] = {"backbone": "resnet18", "image_size": [32, 48], "front_epochs": 1, "epochs": 5}

    def setups(self, data: DataSummary) -> dict[SetupKey, Setup]:
        setups: dict[SetupKey, Setup] = {}
        for name in self.values["backbone"]:
            setups[("backbone", name), "paper"] = Setup(self.at(backbone=name))
            for modality in _honest_modalities(data):
                setups[("backbone", name, modality), "honest"] = Setup(self.at(backbone=name), modality=modality)
        for size in self.values["image_size"]:
            setups[("size", size), "paper"] = Setup(self.at(image_size=size))
        for recipe in self._quantum_models():
            setups[("model", recipe.name), "honest"] = Setup(recipe, ["classical"], _first_modality(data))
        return setups

    def obstacle(self, data: DataSummary) -> str:
        return _too_little(data)

    def claims(self, data: DataSummary, trained: TrainedSetups) -> list[Claim]:
        main_backbone = self.settings["backbone"]
        main = Pair(
            trained[("backbone", main_backbone), "paper"],
            trained[("backbone", main_backbone, _honest_modalities(data)[0]), "honest"],
        )
        sizes, (ours, *others) = self._by_size(trained), self._by_model(trained)
        larger = beats_models(sizes[max(sizes)], [sizes[min(sizes)]]) if len(sizes) > 1 else _NOT_RUN
        return [
            Claim.of("Accuracy is as published", self._reaches_accuracy, main),
            Claim.of("It beats the plain backbone", lambda experiment: beats(experiment, _PLAIN), main),
            Claim.of("Fusion beats each modality alone", _fusion_helps, main),
            Claim("Larger images are better", larger, _NOT_RUN),
            Claim("It beats other quantum models", _NOT_RUN, beats_models(ours, others), ["the other models are ours"]),
            Claim.question("does the circuit beat a classical layer in its place?", beats, main),
        ]

    def sections(self, data: DataSummary, trained: TrainedSetups) -> list[Section]:
        main_backbone, honest_modality = self.settings["backbone"], _honest_modalities(data)[0]
        text = (
            f"At {self.settings['image_size']} pixels; the paper's figures are at {_MAIN_SIZE}. The claims are judged "
            f"with {main_backbone}"
        )
        if honest_modality is not None:
            text += (
                f", and on {honest_modality} alone when kept apart. No patient has both modalities, so with patients "
                "kept apart each stands alone"
            )
        rows = [row for name in self.values["backbone"] for row in _backbone_rows(name, data, trained)]
        title = "Accuracy: by backbone, fused and single, with and without the circuit"
        headline = Section(title, f"{text}. {_ON_PLAIN}", {"backbones": pd.DataFrame(rows)})
        return [headline, _sizes(self._by_size(trained)), _other_models(self._by_model(trained), data)]

    def _by_size(self, trained: TrainedSetups) -> dict[int, qx.ExperimentResult]:
        return {size: trained[("size", size), "paper"] for size in sorted(self.values["image_size"])}

    def _by_model(self, trained: TrainedSetups) -> list[qx.ExperimentResult]:
        return [trained[("model", recipe.name), "honest"] for recipe in self._quantum_models()]

    def _quantum_models(self) -> list[qx.Recipe]:
        """Return this recipe and our other four, with as many of the user's settings as each can share."""
        shared = ("backbone", "weights", "image_size", "front_epochs", "epochs")
        front = {name: value for name, value in self.settings.items() if name in shared}
        epochs = {name: value for name, value in self.settings.items() if name == "epochs"}
        size = self.settings["image_size"]
        # The quanvolutions read pixels, and their dense layers would grow past use at a backbone's sizes.
        on_pixels = [Hqcnn(**epochs, image_size=min(128, size)), AdaptiveHqcnn(**epochs, image_size=min(64, size))]
        return [self.at(), Hybrid(**front), CvQnn(**front), *on_pixels]

    def _reaches_accuracy(self, experiment: qx.ExperimentResult) -> Judgement:
        """Judge by the paper's figure for this backbone, size and number of modalities, if it has one."""
        name, size, fused = self.settings["backbone"].lower(), self.settings["image_size"], _is_fused(experiment)
        if size == _MAIN_SIZE and name in _BACKBONES:
            published = _BACKBONES[name].fused if fused else _BACKBONES[name].single
        elif size in _SIZES and name == _MAIN_BACKBONE and fused:
            published = _SIZES[size].accuracy
        else:
            evidence = f"{accuracy(experiment.model)}; the paper has no figure for {name} at {size} pixels"
            return Judgement(UNTESTED, evidence)
        model = experiment.model
        return reaches(published / 100, _TESTED, model.scores.accuracy, model.per_seed("accuracy"))


def _honest_modalities(data: DataSummary) -> list[str | None]:
    """Strangers can only be paired by their label, which no honest split allows. Each modality then stands alone."""
    return list(data.modalities) if data.unpaired else [None]


def _first_modality(data: DataSummary) -> str | None:
    return next(iter(data.modalities)) if len(data.modalities) > 1 else None


def _is_fused(experiment: qx.ExperimentResult) -> bool:
    return len(experiment.model.plan.branches) > 1


def _fusion_helps(experiment: qx.ExperimentResult) -> Judgement:
    if not _is_fused(experiment):
        return Judgement(UNTESTED, "no pairs")
    return beats(experiment, *(alone(branch.modality) for branch in experiment.model.plan.branches))


def _backbone_rows(name: str, data: DataSummary, trained: TrainedSetups) -> list[dict[str, cells.Cell | str]]:
    """Make a row for the model on all the images, and then one for each modality alone."""
    published: dict[str, cells.Cell | str] = dict.fromkeys(_BackboneFigures._fields, "")
    if name.lower() in _BACKBONES:
        published = {kind: cells.percent(value / 100, 2) for kind, value in _BACKBONES[name.lower()]._asdict().items()}
    paper, honest = trained[("backbone", name), "paper"], trained.get((("backbone", name, None), "honest"))
    ours = four_ways(accuracy(paper.model), twin_paper=accuracy(paper.twin))
    if honest:
        ours = four_ways(accuracy(paper.model), accuracy(honest.model), accuracy(paper.twin), accuracy(honest.twin))

    def plain(by_image: qx.ExperimentResult | None, apart: qx.ExperimentResult | None) -> dict[str, cells.Cell | str]:
        return {
            f"Plain backbone, {title.lower()}": accuracy(experiment.member(_PLAIN)) if experiment else ""
            for title, experiment in zip(PAIR_TITLES, (by_image, apart), strict=True)
        }

    def start(images: str, figure: cells.Cell | str, classical: cells.Cell | str = "") -> dict[str, cells.Cell | str]:
        return {"Backbone": name, "Images": images, "Paper": figure, "Paper, classical": classical}

    if not _is_fused(paper):
        return [start("single", published["single"]) | ours | plain(paper, honest)]
    rows = [start("fused", published["fused"], published["without_circuit"]) | ours | plain(paper, honest)]
    for modality in data.modalities:
        by_image = accuracy(paper.member(alone(modality)))
        if honest:
            ours = four_ways(by_image, accuracy(honest.member(alone(modality)))) | plain(None, None)
        else:
            single = trained[("backbone", name, modality), "honest"]
            ours = four_ways(by_image, accuracy(single.model), twin_honest=accuracy(single.twin)) | plain(None, single)
        rows.append(start(modality, published["single"]) | ours)
    return rows


def _too_little(data: DataSummary) -> str:
    """Say why the data cannot test the claims, or return an empty text if it can."""
    problems = []
    for modality, size in data.modalities.items():
        faults = []
        if size.smallest_class < _FEWEST_IMAGES:
            faults.append(f"too few ({size.smallest_class} in the smallest class)")
        if size.median_width < min(_SIZES):
            faults.append(f"too small ({int(size.median_width)} pixels, where the paper starts at {min(_SIZES)})")
        if faults:
            images = f"images of {modality}" if modality else "images"
            problems.append(f"the {size.images:,} {images} are {' and '.join(faults)}")
    return f"This data cannot test the paper's claims: {'; '.join(problems)}." if problems else ""


def _sizes(sizes: dict[int, qx.ExperimentResult]) -> Section:
    rows = []
    for size, experiment in sizes.items():
        seconds = experiment.model.seconds
        memory = max(step_memory(branch) for branch in experiment.model.plan.branches)
        row = {
            "Size": size,
            "Paper": "{:.2f}%, {} h, {} GB".format(*_SIZES[size]) if size in _SIZES else "",
            UNDER_ITS_PROTOCOL: accuracy(experiment.model),
            "Classical": accuracy(experiment.twin),
            "Seconds to train": cells.number(seconds.front + seconds.head / len(experiment.seeds), ".0f"),
            "Memory": cells.Cell(size_text(memory), {", bytes": memory}),
        }
        rows.append(row)
    text = (
        "Seconds are for the front ends and one seed. Memory is the most that tensors hold during one step of a front "
        "end on a CPU. The paper's figures are from a GPU, over 550 epochs."
    )
    return Section("Image size, time and memory", text, {"sizes": pd.DataFrame(rows)})


def _other_models(experiments: list[qx.ExperimentResult], data: DataSummary) -> Section:
    table = pd.DataFrame(
        {
            "Model": experiment.recipe,
            "Accuracy": accuracy(experiment.model),
            "Balanced accuracy": cells.score(experiment.model.scores.balanced_accuracy),
            "Classical, accuracy": accuracy(experiment.twin),
            "Classical, balanced": cells.score(experiment.twin.scores.balanced_accuracy),
        }
        for experiment in experiments
    )
    modality = _first_modality(data)
    folds = "the same folds" if modality is None else f"the same folds of {modality}"
    text = (
        f"On {folds}, with patients and copies kept apart. Those with a backbone share the first one and its size. The "
        "paper's Table 9 quotes 88.24% to 91.32% for four models of other authors, which ours stand in for."
    )
    return Section("Other quantum models", text, {"other-models": table})
