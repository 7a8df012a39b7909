"""The model of Mari et al., "Transfer learning in hybrid classical-quantum neural networks"."""

import math

from pydantic import Field
from torch import nn

import quanvex as qx
from quanvex.circuits import BaseCircuit
from quanvex.plans import (
    Epochs,
    ImageSize,
    Layer,
    LearningRate,
    Member,
    Plan,
    Problem,
    WeightsFile,
    classical_control,
    dense,
    layer,
    linear_control,
    output_width,
    random_control,
    separable_control,
)
from quanvex.recipes.shared import FRONT_END_ALONE, pooled_features

_SPREAD = 0.01  # of the paper's starting weights


def dressed_circuit(qubits: int = 4, depth: int = 6) -> qx.Circuit:
    """Build H and RY(pi x / 2) on each qubit, then layers of CX on even pairs, CX on odd pairs, and RY."""
    x, w, circuit = qx.inputs(qubits), iter(qx.weights(qubits * depth)), qx.Circuit(qubits)
    for qubit in range(qubits):
        circuit.h(qubit).ry(math.pi / 2 * x[qubit], qubit)
    for _ in range(depth):
        for control in [*range(0, qubits - 1, 2), *range(1, qubits - 1, 2)]:
            circuit.cx(control, control + 1)
        for qubit in range(qubits):
            circuit.ry(next(w), qubit)
    return circuit.expect(*(f"Z{qubit}" for qubit in range(qubits)))


class Dressed(qx.Recipe):
    """A circuit between two linear layers, on frozen features (Mari et al.); the place for your own circuit.

    Examples:
        >>> import quanvex as qx
        >>> qx.recipes.Dressed(backbone="test_resnet", image_size=32).plan(qx.plans.Problem(["a", "b"], 500)).circuits
        [Circuit(qubits=4, gates=50, inputs=4, weights=24, outputs=4)]
    """

    methods = "The backbone saw no label. A linear layer with tanh fed the circuit, and a linear layer read it."
    circuit_settings = ("qubits", "depth")

    circuit: BaseCircuit | None = Field(None, description="Your own, on inputs in (-1, 1); none builds the paper's")
    qubits: int = Field(4, ge=2, le=16, description="Qubits of the paper's circuit")
    depth: int = Field(6, ge=1, le=32, description="Its layers")
    backbone: str = Field("resnet18", description="Any timm model")
    weights: WeightsFile = None
    image_size: ImageSize = 224
    epochs: Epochs = 30
    learning_rate: LearningRate = 0.002
    weight_decay: float | None = Field(
        None, ge=0, le=100, description="Of the linear layers; none goes by the data's size"
    )

    def plan(self, problem: Problem) -> Plan:
        circuit = self.circuit or dressed_circuit(self.qubits, self.depth)
        # A circuit of the user's starts as any layer does, since weights near zero may leave it without a gradient.
        middle = layer(qx.nn.QuantumLayer, circuit, spread=None if self.circuit else _SPREAD)
        return self._plan_around([middle], circuit.n_inputs, circuit.n_outputs, problem)

    def controls(self, problem: Problem, plan: Plan) -> list[Member]:
        (circuit,) = plan.circuits
        # A user's circuit with few inputs or outputs must not narrow its twin.
        inputs, outputs = max(circuit.n_inputs, self.qubits), max(circuit.n_outputs, self.qubits)
        twin = self._plan_around([*dense(inputs, outputs), layer(nn.Tanh)], inputs, outputs, problem)
        linear = linear_control(plan, len(problem.classes), FRONT_END_ALONE)
        return [classical_control(plan, twin), *separable_control(plan), *random_control(plan), linear]

    def _plan_around(self, middle: list[Layer], inputs: int, outputs: int, problem: Problem) -> Plan:
        branch = pooled_features(self.backbone, self.image_size, self.weights)
        width = output_width(branch.layers, branch.preprocessing.shape)
        # The projection has thousands of weights, which a small set would fit by heart.
        decay = (
            min(5.0, round(4000 / (problem.samples * self.train_share), 2))
            if self.weight_decay is None
            else self.weight_decay
        )
        return Plan(
            branches=[branch],
            fitted=[layer(qx.nn.Standardise, width)],
            head=[*dense(width, inputs), layer(nn.Tanh), *middle, *dense(outputs, len(problem.classes))],
            learner=self.descent(schedule="cosine", balanced=True, weight_decay=decay),
        )
