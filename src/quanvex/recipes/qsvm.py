"""The model of Havlicek et al., "Supervised learning with quantum-enhanced feature spaces"."""

import math
from typing import Any, Literal

from pydantic import Field

import quanvex as qx
from quanvex.circuits import bloch_readout, zz_feature_map
from quanvex.plans import (
    Choose,
    Epochs,
    ImageSize,
    LearningRate,
    Member,
    OptimiserName,
    Plan,
    Problem,
    SupportVectors,
    WeightsFile,
    classical_control,
    layer,
    linear_control,
    output_width,
    separable_control,
)
from quanvex.recipes.shared import FRONT_END_ALONE, pooled_features

_FIRST_SCALE = 0.5  # This is the scale before any is chosen, and so that of a teacher in `check`.


def feature_map(qubits: int = 8, repetitions: int = 2) -> qx.Circuit:
    """Build ZZ feature maps on pi + x, so that all their phases vanish with the inputs."""
    shifted, circuit = [math.pi + x for x in qx.inputs(qubits)], qx.Circuit(qubits)
    for _ in range(repetitions):
        zz_feature_map(circuit, shifted)
    return circuit


class Qsvm(qx.Recipe):
    """A support vector machine on a quantum kernel of frozen features (Havlicek et al.); its model is private.

    Examples:
        >>> import quanvex as qx
        >>> recipe = qx.recipes.Qsvm(kernel="projected", backbone="test_resnet", image_size=32)
        >>> recipe.plan(qx.plans.Problem(["a", "b"], 500)).circuits
        [Circuit(qubits=8, gates=74, inputs=8, weights=0, outputs=24)]
    """

    methods = "The backbone saw no label. PCA reduced its features to one standardised score per circuit input."
    circuit_settings = ("qubits", "repetitions")

    circuit: qx.Circuit | None = Field(None, description="Your own feature map, on scores around 0; none is ZZ")
    kernel: Literal["fidelity", "projected"] = Field(
        "fidelity", description="fidelity, or projected: RBF on each qubit's X, Y and Z, which also takes noise"
    )
    qubits: int = Field(8, ge=2, le=12, description="Qubits of the ZZ feature map, and principal components")
    repetitions: int = Field(2, ge=1, le=4, description="Its repetitions")
    backbone: str = Field("resnet18", description="Any timm model")
    weights: WeightsFile = None
    image_size: ImageSize = 224
    epochs: Epochs = Field(30, description="Passes that train the linear control")
    batch_size: int = Field(32, ge=2, description="Its samples per step")
    learning_rate: LearningRate = Field(0.002, description="Its learning rate")
    optimiser: OptimiserName = Field("adam", description="Its optimiser")

    def plan(self, problem: Problem) -> Plan:
        circuit = bloch_readout(self.circuit or feature_map(self.qubits, self.repetitions))
        classes = len(problem.classes)
        if not circuit.n_inputs:
            raise qx.QuanvexError("A feature map needs inputs, but the circuit has none.")
        branch = pooled_features(self.backbone, self.image_size, self.weights)
        width = output_width(branch.layers, branch.preprocessing.shape)
        scores = [layer(qx.nn.Components, width, count=circuit.n_inputs), layer(qx.nn.Standardise, circuit.n_inputs)]
        if self.kernel == "fidelity":
            machine = [layer(qx.nn.StateLayer, circuit), layer(qx.nn.KernelMachine, classes, "overlap")]
        else:
            machine = [layer(qx.nn.QuantumLayer, circuit), layer(qx.nn.KernelMachine, classes, "rbf")]
        return Plan(
            branches=[branch],
            fitted=[layer(qx.nn.Standardise, width), *scores],
            head=[layer(qx.nn.Bandwidth, _FIRST_SCALE), *machine],
            learner=SupportVectors(),
        )

    def controls(self, problem: Problem, plan: Plan) -> list[Member]:
        descending = plan.changed(learner=self.descent(schedule="cosine", balanced=True))
        linear = linear_control(descending, len(problem.classes), FRONT_END_ALONE)
        return [classical_control(plan), *separable_control(plan), linear]

    def search_space(self, choose: Choose, member: Member) -> dict[str, Any]:
        if member.name == "linear":
            return super().search_space(choose, member)
        if member.role != "model":  # It keeps the model's inputs, and chooses its own scale and C as the model does.
            return {}
        return {"qubits": choose("qubits", [4, 6, 8, 10]), "repetitions": choose("repetitions", [1, 2])}
