"""Our own design: a pretrained backbone, attention pooling, a projection to angles, a trained circuit."""

import math
from typing import Any

from pydantic import Field

from quanvex.analysis import separable
from quanvex.circuits import BaseCircuit, ry_cx_circuit
from quanvex.models.backbones import backbone
from quanvex.models.fronts import front_training, photograph
from quanvex.models.layers import output_shape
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

_HIDDEN, _HEADS, _KEPT = 128, 4, 128
_LEAST_STEPS = 300  # so that a small set is not left half-trained


class HybridSettings(Settings):
    circuit: CircuitSetting | None = Field(None, description="Takes inputs in (0, 1); none gives two RY and CX layers")
    backbone: str = Field("dinov2", description="Any timm model")
    weights: Weights = None
    image_size: ImageSize = 224
    fine_tune: FineTune = 0.0
    front_epochs: Epochs | None = Field(None, description="Passes that train the pooling; none goes by the data's size")
    epochs: Epochs | None = Field(None, description="Passes that train the circuit; none goes by the data's size")
    batch_size: BatchSize = 64
    learning_rate: LearningRate = 0.003
    optimiser: OptimiserSetting = "adam"


def plans(settings: HybridSettings, problem: Problem) -> dict[str, Plan]:
    classes, width = len(problem.classes), _HIDDEN * _HEADS
    circuit = settings.circuit or ry_cx_circuit(min(max(4, classes), 10), 2)
    # Label smoothing and wide angles gain accuracy, but give confident cases the same score or fold their order over.
    # Two classes are judged by that order, in an ROC curve, so they get neither.
    smoothing, damping, gain = (0.0, 0.05, 16.0) if classes == 2 else (0.1, 0.25, 4.0)
    branch = _branch(settings, problem, smoothing)
    training = Training(
        **settings.model_dump(include={"batch_size", "learning_rate", "optimiser"}),
        epochs=settings.epochs or _epochs(problem.samples, settings.batch_size),
        schedule="cosine",
        weight_decay=0.05,
        balanced=True,
        smoothing=smoothing,
    )

    def plan(head: Blueprint) -> Plan:
        fitted = [layer("Standardise", width=width)]
        return Plan(branches=[branch], fitted=fitted, head=[layer("Dropout", p=0.3), *head], training=training)

    def around(middle: Blueprint) -> Plan:
        projection = [*dense(width, circuit.n_inputs), layer("Affine", scale=damping)]
        return plan([*projection, *middle, layer("Affine", scale=gain), *dense(circuit.n_outputs, classes)])

    def quantum(own: BaseCircuit) -> Plan:
        return around([layer("Sigmoid"), layer("QuantumLayer", circuit=own.to_dict())])

    made = {
        "": quantum(circuit),
        "classical": around([layer("Tanh"), *dense(circuit.n_inputs, circuit.n_outputs), layer("Tanh")]),
    }
    if unentangled := separable(circuit):
        made["separable"] = quantum(unentangled)
    return made | {"linear": plan([layer("Affine", scale=0.25), *dense(width, classes)])}


def _branch(settings: HybridSettings, problem: Problem, smoothing: float) -> Branch:
    # The default backbone's tokens take 393, 197 or 49 kB an image.
    views, grid = (2, 16) if problem.samples <= 4_000 else (1, 16) if problem.samples <= 10_000 else (1, 8)
    tuned = {"trained_share": settings.fine_tune, "rate_scale": 0.025} if settings.fine_tune else {}
    network = backbone(settings.backbone, settings.weights, settings.image_size, two_depths=True, **tuned)
    views = 1 if tuned else views
    front = [*[layer("WithMirror")] * (views - 1), network, layer("Tokens", views=views, grid=grid, rounded=not tuned)]
    preprocessing = photograph(settings.image_size)
    tokens, width = output_shape(front, preprocessing.shape)
    pool = layer("AttentionPool", tokens=tokens, width=width, hidden=_HIDDEN, heads=_HEADS, kept=_KEPT)
    training = front_training(
        settings.front_epochs or _epochs(problem.samples, 32), 32, weight_decay=0.05, smoothing=smoothing
    )
    head = [layer("Dropout", p=0.2), *dense(_HIDDEN * _HEADS, len(problem.classes))]
    tuning = Tuning(layers=[layer("Augment"), *front, pool] if tuned else [pool], head=head, training=training)
    if tuned:
        return Branch(preprocessing=preprocessing, tuning=tuning)
    return Branch(preprocessing=preprocessing, frozen=front, storage="int8", mixed_precision=True, tuning=tuning)


def _epochs(samples: int, batch_size: int) -> int:
    steps = math.ceil(0.7 * samples / batch_size)
    return max(10 if samples <= 30_000 else 5, min(60, math.ceil(_LEAST_STEPS / steps)))


def space(choose: Choose, control: str) -> dict[str, Any]:
    return training_space(choose, [0.0003, 0.001, 0.003, 0.01]) | {"epochs": choose("epochs", [5, 10, 20, 40])}


RECIPE = Recipe(
    "hybrid",
    "Pretrained features through a trained circuit (the default)",
    HybridSettings,
    plans,
    space,
    methods="The front end pooled the backbone's patch features from two depths with four attention heads. A "
    "learned projection fed the circuit, and a linear layer read it.",
)
