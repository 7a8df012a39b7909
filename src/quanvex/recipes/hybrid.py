"""Our own design: a pretrained backbone, attention pooling, a projection to angles, a trained circuit."""

import math
from typing import Any, Literal, NamedTuple

from pydantic import Field
from torch import nn

import quanvex as qx
from quanvex.circuits import BaseCircuit, ry_cx_circuit
from quanvex.plans import (
    BatchSize,
    Branch,
    Choose,
    Epochs,
    FineTune,
    ImageSize,
    Layer,
    LearningRate,
    Member,
    OptimiserName,
    Plan,
    Problem,
    Tuning,
    WeightsFile,
    backbone,
    classical_control,
    dense,
    front_end_control,
    layer,
    output_shape,
    random_control,
    separable_control,
)
from quanvex.recipes.shared import front_descent, photograph, rate_and_batch_size

_HIDDEN, _HEADS, _KEPT_TOKENS = 128, 4, 128
_FEATURES = _HIDDEN * _HEADS
_LEAST_STEPS = 300  # With fewer, a small set would be left half-trained.


class _Sharpness(NamedTuple):
    smoothing: float  # of the labels
    damping: float  # of the projection that gives the angles
    gain: float  # of the circuit's outputs


def _sharpness(problem: Problem) -> _Sharpness:
    """Label smoothing and wide angles gain accuracy, but spoil the order of confident cases.

    Two classes are judged by that order, in an ROC curve, so they get neither.
    """
    if len(problem.classes) == 2:
        return _Sharpness(smoothing=0.0, damping=0.05, gain=16.0)
    return _Sharpness(smoothing=0.1, damping=0.25, gain=4.0)


class Hybrid(qx.Recipe):
    """Pretrained features through a trained circuit (the default).

    Examples:
        >>> import quanvex as qx
        >>> qx.recipes.Hybrid(backbone="resnet18").image_size
        224
    """

    methods = (
        "The front end pooled the backbone's patch features from two depths with four attention heads. A learned "
        "projection fed the circuit, and a linear layer read it."
    )

    circuit: BaseCircuit | None = Field(None, description="Takes inputs in (0, 1); none gives two RY and CX layers")
    backbone: str = Field("dinov2", description="Any timm model")
    weights: WeightsFile = None
    image_size: ImageSize = 224
    fine_tune: FineTune = 0.0
    precision: Literal["auto", "float32"] = Field("auto", description="auto lets a frozen DINOv2 run in bfloat16")
    front_epochs: Epochs | None = Field(None, description="Passes that train the pooling; none goes by the data's size")
    epochs: Epochs | None = Field(None, description="Passes that train the circuit; none goes by the data's size")  # type: ignore[assignment]
    batch_size: BatchSize = 64
    learning_rate: LearningRate = 0.003
    optimiser: OptimiserName = "adam"

    def plan(self, problem: Problem) -> Plan:
        circuit = self._circuit(problem)
        middle = [layer(nn.Sigmoid), layer(qx.nn.QuantumLayer, circuit)]
        learner = self.descent(
            epochs=self.epochs or _epochs_for(problem.samples, self.batch_size),
            circuit_learning_rate=0.1,
            schedule="cosine",
            weight_decay=0.05,
            balanced=True,
            smoothing=_sharpness(problem).smoothing,
        )
        return Plan(
            branches=[self._branch(problem)],
            fitted=[layer(qx.nn.Standardise, _FEATURES)],
            head=_head_around(middle, circuit.n_inputs, circuit.n_outputs, problem),
            learner=learner,
        )

    def controls(self, problem: Problem, plan: Plan) -> list[Member]:
        circuit = self._circuit(problem)
        # A user's circuit with few inputs or outputs must not narrow its twin.
        inputs, outputs = (max(width, _qubits(problem)) for width in (circuit.n_inputs, circuit.n_outputs))
        classical = [layer(nn.Tanh), *dense(inputs, outputs), layer(nn.Tanh)]
        regression = [layer(nn.Dropout, 0.3), layer(qx.nn.Affine, scale=0.25), *dense(_FEATURES, len(problem.classes))]
        return [
            classical_control(plan, twin=plan.changed(head=_head_around(classical, inputs, outputs, problem))),
            *separable_control(plan),
            *random_control(plan),
            Member(
                name="linear",
                role="baseline",
                description="logistic regression on all the features, before they are projected for the circuit",
                plan=plan.changed(head=regression),
            ),
            *front_end_control(plan, len(problem.classes)),
        ]

    def search_space(self, choose: Choose, member: Member) -> dict[str, Any]:
        settings = rate_and_batch_size(choose, [0.0003, 0.001, 0.003, 0.01])
        if member.plan.descent.circuit_learning_rate:
            settings["circuit_learning_rate"] = choose("circuit_learning_rate", [0.01, 0.03, 0.1, 0.3])
        return settings | {"epochs": choose("epochs", [5, 10, 20, 40])}

    def _circuit(self, problem: Problem) -> BaseCircuit:
        return self.circuit or ry_cx_circuit(qubits=_qubits(problem), layers=2)

    def _branch(self, problem: Problem) -> Branch:
        preprocessing, to_tokens = photograph(self.image_size), self._to_tokens(problem.samples)
        tokens, width = output_shape(to_tokens, preprocessing.shape)
        pool = layer(qx.nn.AttentionPool, tokens, width, hidden=_HIDDEN, heads=_HEADS, kept=_KEPT_TOKENS)
        head = [layer(nn.Dropout, 0.2), *dense(_FEATURES, len(problem.classes))]
        epochs = self.front_epochs or _epochs_for(problem.samples, 32)
        learner = front_descent(epochs, 32, weight_decay=0.05, smoothing=_sharpness(problem).smoothing)
        if self.fine_tune:
            tuning = Tuning(layers=[layer(qx.nn.Augment), *to_tokens, pool], head=head, learner=learner)
            return Branch(preprocessing=preprocessing, tuning=tuning)
        tuning = Tuning(layers=[pool], head=head, learner=learner)
        cached = {"frozen": to_tokens, "storage": "int8", "mixed_precision": self.precision == "auto"}
        return Branch(preprocessing=preprocessing, tuning=tuning).changed(**cached)

    def _to_tokens(self, samples: int) -> list[Layer]:
        """Return the layers from an image to its tokens. A larger set gets fewer, so that its cache stays small."""
        grid = 16 if samples <= 10_000 else 8
        if self.fine_tune:
            tuned = {"trained_share": self.fine_tune, "rate_scale": 0.025}
            network = backbone(self.backbone, self.image_size, weights=self.weights, two_depths=True, **tuned)
            return [network, layer(qx.nn.Tokens, views=1, grid=grid, rounded=False)]
        network = backbone(self.backbone, self.image_size, weights=self.weights, two_depths=True)
        if samples <= 4_000:
            return [layer(qx.nn.WithMirror), network, layer(qx.nn.Tokens, views=2, grid=grid, rounded=True)]
        return [network, layer(qx.nn.Tokens, views=1, grid=grid, rounded=True)]


def _qubits(problem: Problem) -> int:
    return min(max(4, len(problem.classes)), 10)


def _head_around(middle: list[Layer], inputs: int, outputs: int, problem: Problem) -> list[Layer]:
    """Put the circuit, or what stands in for it, between a projection and a linear readout."""
    sharpness = _sharpness(problem)
    projection = [*dense(_FEATURES, inputs), layer(qx.nn.Affine, scale=sharpness.damping)]
    readout = [layer(qx.nn.Affine, scale=sharpness.gain), *dense(outputs, len(problem.classes))]
    return [layer(nn.Dropout, 0.3), *projection, *middle, *readout]


def _epochs_for(samples: int, batch_size: int) -> int:
    steps_an_epoch = math.ceil(0.7 * samples / batch_size)  # About 70% of the samples train in each fold.
    least = 10 if samples <= 30_000 else 5
    return max(least, min(60, math.ceil(_LEAST_STEPS / steps_an_epoch)))
