"""Martis et al., "Novel Hybrid Quantum Architecture-Based Lung Cancer Detection Using Chest Radiograph and
Computerized Tomography Images"."""

import math
import re
from typing import Any

from pydantic import Field

from quanvex.analysis import separable
from quanvex.circuits import BaseCircuit
from quanvex.data.splits import PaperSplit
from quanvex.errors import QuanvexError, listing
from quanvex.models.backbones import backbone
from quanvex.models.fronts import front_training, normalised, photograph
from quanvex.models.layers import output_width
from quanvex.models.plan import Blueprint, Branch, Plan, Tuning, dense, layer
from quanvex.models.recipe import (
    BatchSize,
    Choose,
    CircuitSetting,
    Epochs,
    FineTune,
    ImageSize,
    LearningRate,
    OptimiserSetting,
    Problem,
    Recipe,
    Settings,
    Weights,
    training_space,
)
from quanvex.training.settings import Training

ALONE = "only-"


class FusionSettings(Settings):
    circuit: CircuitSetting = Field("zz", description="Takes one SVD score per input, in [pi - 1, pi]")  # type: ignore[assignment]
    backbone: str = Field(
        "resnet50",
        description="vgg16, vgg19, inceptionv3, xception, resnet50, repvgg or any timm model; or ct:vgg16+xray:repvgg",
    )
    weights: Weights = None
    image_size: ImageSize = 224
    fine_tune: FineTune = 0.25
    front_epochs: Epochs = Field(4, description="Passes that fine-tune each backbone")
    mirror: bool = Field(True, description="Mirror images while fine-tuning; turn off if left and right matter")
    epochs: Epochs = Field(550, description="Most passes that train the circuit; 20 without gain end it")
    batch_size: BatchSize = 64
    learning_rate: LearningRate = 0.005
    optimiser: OptimiserSetting = "adam"


def plans(settings: FusionSettings, problem: Problem) -> dict[str, Plan]:
    circuit, classes = settings.circuit, len(problem.classes)
    modalities = problem.modalities or [""]
    names, files = _by_modality(settings.backbone, modalities), _by_modality(settings.weights, modalities)
    if missing := [modality for modality in modalities if modality not in names]:
        raise QuanvexError(f"The backbone setting names none for {listing(missing)}.")
    branches = [_branch(settings, classes, own, names[own], files.get(own)) for own in modalities]
    shared = settings.model_dump(include={"epochs", "batch_size", "learning_rate", "optimiser"})
    training = Training(**shared, balanced=not problem.paper, patience=20)
    top = dense(circuit.n_outputs, 100, 50, 20, classes)

    def plan(used: list[tuple[Branch, int]], scaler: Blueprint, head: Blueprint) -> Plan:
        width = sum(own for _, own in used)
        reducer = [layer("Standardise", width=width), layer("Components", width=width, count=circuit.n_inputs)]
        return Plan(branches=[branch for branch, _ in used], fitted=reducer + scaler, head=head, training=training)

    def quantum(used: list[tuple[Branch, int]], own: BaseCircuit) -> Plan:
        angles = [layer("MinMax", width=circuit.n_inputs, low=math.pi - 1, high=math.pi)]
        return plan(used, angles, [layer("QuantumLayer", circuit=own.to_dict()), *top])

    # The circuit's offset inputs would handicap a classical layer.
    standard = [layer("Standardise", width=circuit.n_inputs)]
    classical = [*dense(circuit.n_inputs, circuit.n_outputs), layer("Tanh"), *top]
    made = {"": quantum(branches, circuit), "classical": plan(branches, standard, classical)}
    if unentangled := separable(circuit):
        made["separable"] = quantum(branches, unentangled)
    made["linear"] = plan(branches, standard, dense(circuit.n_inputs, classes))
    return made | {ALONE + own: quantum([b], circuit) for own, b in zip(problem.modalities, branches, strict=False)}


def _by_modality(text: str | None, modalities: list[str]) -> dict[str, str]:
    """From `value` for all, or from `ct:value+xray:value`."""
    if text is None:
        return {}
    known = {modality.casefold(): modality for modality in modalities if modality}
    parts = [re.fullmatch(r"\s*(.+?)\s*:\s*(.+?)\s*", part) for part in text.split("+")]
    if all(part and part[1].casefold() in known for part in parts):
        return {known[part[1].casefold()]: part[2] for part in parts if part}
    return dict.fromkeys(modalities, text)


def _branch(
    settings: FusionSettings, classes: int, modality: str, name: str, weights: str | None
) -> tuple[Branch, int]:
    """The branch, and the number of features that it gives."""
    preprocessing = photograph(settings.image_size)
    tuned = {"trained_share": settings.fine_tune, "rate_scale": 0.2} if settings.fine_tune else {}
    layers = [backbone(name, weights, settings.image_size, **tuned), layer("MeanPool")]
    width = output_width(layers, preprocessing.shape)
    if not tuned:
        return Branch(preprocessing=preprocessing, modality=modality, frozen=layers, mixed_precision=True), width
    training = front_training(settings.front_epochs, 16)
    head = [*normalised(width), *dense(width, classes)]
    tuning = Tuning(layers=[layer("Augment", mirror=settings.mirror), *layers], head=head, training=training)
    return Branch(preprocessing=preprocessing, modality=modality, tuning=tuning), width


def space(choose: Choose, control: str) -> dict[str, Any]:
    return training_space(choose, [0.001, 0.002, 0.005, 0.01, 0.02])


RECIPE = Recipe(
    "fusion-vqc",
    "A backbone per modality, SVD, a variational circuit and a dense head (Martis et al.)",
    FusionSettings,
    plans,
    space,
    PaperSplit(test=0.2),
    fuses=True,
    methods="The pooled features were standardised and reduced by SVD to one score per circuit input. Dense "
    "layers of 100, 50 and 20 units followed the circuit.",
)
