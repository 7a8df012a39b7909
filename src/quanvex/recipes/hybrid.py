"""Our own design: a pretrained backbone, a committee of classifiers on its tokens, and a circuit that reads them."""

import math
from typing import Any, Literal

from pydantic import Field, model_validator
from torch import nn

import quanvex as qx
from quanvex.circuits import BaseCircuit, ry_cx_circuit
from quanvex.plans import (
    BatchSize,
    Blending,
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
    ReusedHead,
    Tuning,
    WeightsFile,
    backbone,
    classical_control,
    dense,
    front_end_control,
    layer,
    linear_control,
    output_shape,
    output_width,
    random_control,
    separable_control,
)
from quanvex.recipes.shared import front_descent, photograph, rate_and_batch_size

_SETTINGS_OF_EFFORT: dict[str, dict[str, Any]] = {"quick": {"image_size": 112}, "thorough": {"backbone": "dinov2-base"}}
_MEMBERS = {"quick": 1, "default": 2, "thorough": 3}
_LEAST_STEPS, _LEAST_CNN_STEPS = 200, 600  # With fewer, a small set would be left half-trained.
# With more samples than this, the mirror image gains nothing for twice the backbone's time, and a higher rate does.
_LARGE_SET = 2000
_MOST_EPOCHS = 40
_CNN_SIDE, _SIDE_OF_SMALL_SLICES = 64, 112
_CNN_SAMPLES = (500, 24_000)  # the fewest samples for a CNN, and the most over all the front ends of a study
# The circuit starts near its linear range, where it cannot fold the order of confident cases that an AUC rests on.
_DAMPING, _GAIN = 0.15, 4.0
_ANCHOR = 1000


class Hybrid(qx.Recipe):
    """Classifiers on a pretrained backbone, blended through a trained circuit (the default).

    Examples:
        >>> import quanvex as qx
        >>> qx.recipes.Hybrid(effort="thorough").backbone
        'dinov2-base'
    """

    methods = (
        "The front end's classifiers read the backbone's patch features from two depths. A learned projection of their "
        "logits fed the circuit, and a linear layer read it."
    )

    effort: Literal["quick", "default", "thorough"] = Field("default", description="quick, default or thorough")
    circuit: BaseCircuit | None = Field(None, description="Takes inputs in (0, 1); none gives two RY and CX layers")
    backbone: str = Field("dinov2", description="Any timm model")
    weights: WeightsFile = None
    image_size: ImageSize = 224
    fine_tune: FineTune = 0.0
    precision: Literal["auto", "float32"] = Field("auto", description="auto lets a frozen DINOv2 run in bfloat16")
    front_epochs: Epochs | None = Field(
        None, description="Passes that train the poolings; none goes by the data's size"
    )
    epochs: Epochs | None = Field(None, description="Passes that train the circuit; none goes by the data's size")  # type: ignore[assignment]
    batch_size: BatchSize = 64
    learning_rate: LearningRate = 0.1
    optimiser: OptimiserName = "adam"

    @model_validator(mode="before")
    @classmethod
    def _follow_effort(cls, settings: dict[str, Any]) -> dict[str, Any]:
        """Fill in the settings that the effort chooses. A file of weights is for the usual backbone."""
        chosen = dict(_SETTINGS_OF_EFFORT.get(str(settings.get("effort")), {}))
        if settings.get("weights"):
            chosen.pop("backbone", None)
        return chosen | settings

    def plan(self, problem: Problem) -> Plan:
        circuit, branch = self._circuit(problem), self._branch(problem)
        middle = [layer(nn.Sigmoid), layer(qx.nn.QuantumLayer, circuit)]
        # The head learns from the part of the training rows that each member but the first leaves out.
        share = 0.7 if self.fine_tune else 0.14 * max(1, _MEMBERS[self.effort] - 1)
        steps_an_epoch = math.ceil(share * self._samples(problem) / self.batch_size)
        steps = 200 if len(problem.classes) <= 3 else 500
        learner = self.descent(
            epochs=self.epochs or max(5, math.ceil(steps / steps_an_epoch)),
            circuit_learning_rate=0.1,
            schedule="cosine",
            balanced=True,
            keep="last",
            anchor=_ANCHOR,
        )
        head = _head_around(middle, circuit.n_inputs, circuit.n_outputs, branch, problem)
        return Plan(branches=[branch], head=head, learner=learner)

    def controls(self, problem: Problem, plan: Plan) -> list[Member]:
        circuit, (branch,), classes = self._circuit(problem), plan.branches, len(problem.classes)
        # A user's circuit with few inputs or outputs must not narrow its twin.
        inputs, outputs = (max(width, _qubits(problem)) for width in (circuit.n_inputs, circuit.n_outputs))
        classical = [layer(nn.Tanh), *dense(inputs, outputs), layer(nn.Tanh)]
        twin = plan.changed(head=_head_around(classical, inputs, outputs, branch, problem))
        return [
            classical_control(plan, twin),
            *separable_control(plan),
            *random_control(plan),
            linear_control(plan, classes) if self.fine_tune else self._regression(problem, branch),
            *front_end_control(plan, classes),
        ]

    def search_space(self, choose: Choose, member: Member) -> dict[str, Any]:
        settings = rate_and_batch_size(choose, [0.01, 0.03, 0.1, 0.2])
        if member.plan.descent.circuit_learning_rate:
            settings["circuit_learning_rate"] = choose("circuit_learning_rate", [0.01, 0.03, 0.1, 0.3])
        return settings

    def _samples(self, problem: Problem) -> float:
        """Count the samples as the steps of an epoch do. A step takes up to 8 slices of each of fewer volumes."""
        slices = min(problem.instances / problem.samples, 64)
        return self.train_share * problem.samples * slices / math.sqrt(min(slices, 8))

    def _side(self, problem: Problem) -> int:
        """Return the side of the resized images. Volumes have many slices, so small ones are enlarged less."""
        if problem.instances > max(problem.samples, _LARGE_SET) and problem.image_side <= _CNN_SIDE:
            return min(self.image_size, _SIDE_OF_SMALL_SLICES)
        return self.image_size

    def _circuit(self, problem: Problem) -> BaseCircuit:
        return self.circuit or ry_cx_circuit(qubits=_qubits(problem), layers=2)

    def _branch(self, problem: Problem) -> Branch:
        classes, side = len(problem.classes), self._side(problem)
        preprocessing = photograph(side)
        grid = (
            16 if problem.instances <= 10_000 else 8
        )  # A larger set gets fewer tokens, so that its cache stays small.
        least_epochs = 6 if problem.instances <= 30_000 else 4
        epochs = self.front_epochs or _epochs_for(self._samples(problem), _LEAST_STEPS, least_epochs)
        # Label smoothing gains accuracy, but spoils the order of confident cases, by which two classes are judged.
        has_slices = problem.instances > problem.samples  # Each of a batch's samples then brings several.
        learner = front_descent(
            epochs, 16 if has_slices else 32, weight_decay=0.05, smoothing=0.0 if classes == 2 else 0.1
        )
        if has_slices or self._samples(problem) > _LARGE_SET:
            learner = learner.model_copy(update={"learning_rate": 2 * learner.learning_rate})
        options: dict[str, Any] = {"weights": self.weights, "two_depths": True}
        if self.fine_tune:
            network = backbone(self.backbone, side, trained_share=self.fine_tune, rate_scale=0.025, **options)
            layers = [layer(qx.nn.Augment), network, layer(qx.nn.Tokens, views=1, grid=grid, rounded=False)]
            pool = layer(qx.nn.AttentionPool, *output_shape(layers, preprocessing.shape), hidden=128, heads=4, kept=128)
            layers += [pool, layer(nn.Dropout, 0.2), *dense(4 * 128, classes)]
            tuning = Tuning(layers=layers, head=[layer(qx.nn.Leading, classes)], learner=learner)
            return Branch(preprocessing=preprocessing, tuning=tuning)

        views = 2 if problem.instances <= _LARGE_SET and self.effort != "quick" else 1
        pixels = _CNN_SIDE if self._has_cnns(problem) else 0
        frozen = [layer(qx.nn.WithMirror)] if views == 2 else []
        frozen.append(backbone(self.backbone, side, pixels=pixels or None, **options))
        frozen.append(layer(qx.nn.Tokens, views=views, grid=grid, rounded=True))
        shape = output_shape(frozen, preprocessing.shape)
        committee = layer(qx.nn.Committee, *shape, classes, _MEMBERS[self.effort], pixels=pixels, views=views)
        cnn_epochs = _epochs_for(self._samples(problem), _LEAST_CNN_STEPS, 5) if pixels else 0
        blending = Blending(**learner.model_dump(exclude={"kind"}), cnn_epochs=cnn_epochs)
        tuning = Tuning(layers=[committee], head=[layer(qx.nn.Leading, classes)], learner=blending)
        cached = {"frozen": frozen, "storage": "int8", "mixed_precision": self.precision == "auto"}
        return Branch(preprocessing=preprocessing, tuning=tuning).changed(**cached)

    def _has_cnns(self, problem: Problem) -> bool:
        """Say whether the images are so small that a CNN sees all of them, and so few that it trains in minutes."""
        is_ours = self.backbone.startswith("dinov2") and self._side(problem) == 224 and self.weights is None
        fewest, most = _CNN_SAMPLES
        is_cheap = problem.samples > fewest and problem.instances * max(problem.folds, 3) <= most
        return is_ours and is_cheap and problem.image_side <= _CNN_SIDE and self.effort != "quick"

    def _regression(self, problem: Problem, branch: Branch) -> Member:
        """Make the baseline `linear`, which is a committee of the regression alone."""
        assert branch.tuning is not None
        (committee,), learner = branch.tuning.layers, branch.tuning.learner
        alone = branch.tuning.changed(
            layers=[committee.changed(arguments=committee.arguments | {"members": 0})],
            learner=learner.model_copy(update={"epochs": 1, "cnn_epochs": 0}),
        )
        plan = Plan(branches=[branch.changed(tuning=alone)], head=alone.head, learner=ReusedHead())
        description = "logistic regression on the backbone's mean token, with a cross-validated penalty"
        return Member(name="linear", role="baseline", description=description, plan=plan)


def _qubits(problem: Problem) -> int:
    """Count the qubits. With one to spare, the circuit finds weights that lose none of the logits."""
    return min(max(4, len(problem.classes) + 1), 12)


def _head_around(middle: list[Layer], inputs: int, outputs: int, branch: Branch, problem: Problem) -> list[Layer]:
    """Put the circuit, or what stands in for it, between a projection and a linear readout."""
    width = output_width(branch.layers, branch.preprocessing.shape)
    projection = [*dense(width, inputs), layer(qx.nn.Affine, scale=_DAMPING)]
    return [*projection, *middle, layer(qx.nn.Affine, scale=_GAIN), *dense(outputs, len(problem.classes))]


def _epochs_for(samples: float, steps: int, least: int) -> int:
    steps_an_epoch = math.ceil(0.7 * samples / 32)  # About 70% of the samples train each member.
    return max(least, min(_MOST_EPOCHS, math.ceil(steps / steps_an_epoch)))
