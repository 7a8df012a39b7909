"""Ajlouni et al., "Medical image diagnosis based on adaptive Hybrid Quantum CNN"."""

import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from quanvex.analysis import separable
from quanvex.circuits import BaseCircuit, window_circuit
from quanvex.data.preprocessing import Preprocessing
from quanvex.data.splits import PaperSplit
from quanvex.errors import QuanvexError
from quanvex.models.layers import output_width
from quanvex.models.plan import Blueprint, Branch, Plan, dense, layer
from quanvex.models.quanvolution import patch_side, pixel_regression
from quanvex.models.recipe import (
    BatchSize,
    Choose,
    CircuitSetting,
    Epochs,
    ImageSize,
    LearningRate,
    OptimiserSetting,
    Problem,
    Recipe,
    Settings,
)
from quanvex.training.settings import Training

_CENTRE = [layer("Affine", scale=2.0, shift=-1.0), layer("ChannelsLast")]
_Sizes = Annotated[str, BeforeValidator(str), Field(pattern=r"^[1-9]\d{0,2}(-[1-9]\d{0,2}){0,5}$")]


class AdaptiveSettings(Settings):
    SHAPE_THE_CIRCUIT = ("depth", "quantum_pooling", "grid")

    circuit: CircuitSetting | None = Field(None, description="Your own; none builds a kernel of four angles")
    form: Literal["patch", "whole"] = Field("patch", description="patch, or whole: one qubit a pixel of a tiny image")
    circuits: int = Field(4, ge=1, le=16, description="Circuits on each patch, each with its own weights")
    depth: int = Field(1, ge=1, le=8, description="Layers of the kernel")
    quantum_pooling: bool = Field(False, description="Pool each window onto one qubit, in place of max pooling")
    grid: int = Field(3, ge=2, le=4, description="Side of the tiny image in the whole form")
    image_size: ImageSize = 64
    cnn_filters: _Sizes = Field("8-16", description="Filters in each layer of the cnn control")
    cnn_kernels: _Sizes = Field("3", description="Their sides: one for all layers, or one each")
    epochs: Epochs = 100
    batch_size: BatchSize = 32
    learning_rate: LearningRate | None = Field(None, description="none is 0.01, or 0.001 with adam")
    optimiser: OptimiserSetting = "adaptive"


def plans(settings: AdaptiveSettings, problem: Problem) -> dict[str, Plan]:
    classes, whole = len(problem.classes), settings.form == "whole"
    side = settings.grid if whole else 2
    circuit = settings.circuit or window_circuit(side, settings.depth, pooling=settings.quantum_pooling)
    side = patch_side(circuit)
    seen = Preprocessing(size=side if whole else settings.image_size)
    copies = 1 if whole or not circuit.n_weights else settings.circuits
    pooling = [] if whole or settings.quantum_pooling else [layer("MaxPool2d", kernel_size=2)]
    if seen.size < side * 2 ** len(pooling):
        raise QuanvexError(f"These layers need an image_size of at least {2 * side}, but got {settings.image_size}.")
    training = Training(
        **settings.model_dump(include={"epochs", "batch_size", "optimiser"}),
        learning_rate=settings.learning_rate or (0.001 if settings.optimiser == "adam" else 0.01),
        keep="last" if problem.paper else "accuracy",
    )

    def plan(front: Blueprint) -> Plan:
        top = dense(output_width(front, seen.shape), 128, 64, classes)
        return Plan(branches=[Branch(preprocessing=seen)], head=[*front, layer("Flatten"), *top], training=training)

    def quantum(own: BaseCircuit, trained: bool = True) -> Plan:
        return plan([layer("QuanvBank", circuit=own.to_dict(), side=side, copies=copies, trained=trained), *pooling])

    sizes = {"in_channels": 1, "out_channels": copies * circuit.n_outputs, "kernel_size": side, "stride": side}
    classical = [*_CENTRE, layer("Conv2d", **sizes), layer("Tanh"), *pooling]
    made = {"": quantum(circuit), "classical": plan(classical)}
    if unentangled := separable(circuit):
        made["separable"] = quantum(unentangled)
    made |= {"linear": pixel_regression(seen, classes, training), "cnn": plan(_cnn(settings, seen.size))}
    return made | ({"random": quantum(circuit, trained=False)} if circuit.n_weights else {})


def _cnn(settings: AdaptiveSettings, size: int) -> Blueprint:
    filters, kernels = (
        [int(size) for size in text.split("-")] for text in (settings.cnn_filters, settings.cnn_kernels)
    )
    if len(kernels) not in (1, len(filters)):
        raise QuanvexError(f"cnn_kernels needs 1 or {len(filters)} sizes, but has {len(kernels)}.")
    layers, channels = [*_CENTRE], 1
    for at, count in enumerate(filters):
        side = kernels[at % len(kernels)]
        layers.append(layer("Conv2d", in_channels=channels, out_channels=count, kernel_size=side, padding=side // 2))
        layers += [layer("MaxPool2d", kernel_size=2)] * (at < int(math.log2(size))) + [layer("ReLU")]
        channels = count
    return layers


def space(choose: Choose, control: str) -> dict[str, Any]:
    rate = {"learning_rate": choose("learning_rate", [0.001, 0.003, 0.01, 0.03])}
    if control == "cnn":
        layers = range(choose("layers", [1, 2, 3, 4]))
        filters = "-".join(str(choose(f"filters {at}", [8, 16, 32, 64])) for at in layers)
        return rate | {
            "cnn_filters": filters,
            "cnn_kernels": "-".join(str(choose(f"side {at}", [3, 5])) for at in layers),
        }
    if control == "linear":
        return rate | {"batch_size": choose("batch_size", [16, 32, 64])}
    depth = {} if control == "classical" else {"depth": choose("depth", [1, 2, 3])}
    return rate | {"circuits": choose("circuits", [1, 2, 4, 8])} | depth


RECIPE = Recipe(
    "adaptive-hqcnn",
    "A trainable quanvolution under an adaptive optimiser (Ajlouni et al.)",
    AdaptiveSettings,
    plans,
    space,
    PaperSplit(test=0.2, prefers_supplied=True),
    methods="The circuit read the pixels, and dense layers of 128 and 64 units followed.",
)
