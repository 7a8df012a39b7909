"""The model of Hur, Kim and Park, "Quantum convolutional neural network for classical data classification"."""

import math
from collections.abc import Sequence

from pydantic import Field
from torch import nn

import quanvex as qx
from quanvex.circuits import Angle, BaseCircuit
from quanvex.plans import (
    Branch,
    Epochs,
    LearningRate,
    Member,
    Plan,
    Preprocessing,
    Problem,
    classical_control,
    dense,
    layer,
    linear_control,
    random_control,
    separable_control,
)
from quanvex.recipes.shared import FED_TO_THE_CIRCUIT, patch_side

_QUBITS = 8
_CONVOLUTION_WEIGHTS, _POOLING_WEIGHTS = 15, 2
# For each round, the pairs of qubits that it convolves, and those in which it pools the first into the second.
_ROUNDS = [
    ([(0, 7), (0, 1), (2, 3), (4, 5), (6, 7), (1, 2), (3, 4), (5, 6)], [(1, 0), (3, 2), (5, 4), (7, 6)]),
    ([(0, 6), (0, 2), (4, 6), (2, 4)], [(2, 0), (6, 4)]),
    ([(0, 4)], [(0, 4)]),
]
_TWIN_GRID = 4


def qcnn_circuit(classes: int = 2) -> qx.Circuit:
    """Build the circuit on 256 amplitudes. It stops pooling while it still has an outcome for each class."""
    if classes > 2**_QUBITS:
        raise qx.QuanvexError(f"{_QUBITS} qubits have {2**_QUBITS} outcomes, but there are {classes} classes.")
    poolings = sum(1 for done in (1, 2, 3) if 2 ** (_QUBITS >> done) >= classes)
    rounds = _ROUNDS[: poolings + 1]
    w = iter(qx.weights(_CONVOLUTION_WEIGHTS * len(rounds) + _POOLING_WEIGHTS * poolings))
    circuit, kept = qx.Circuit(_QUBITS).amplitudes(qx.inputs(2**_QUBITS), range(_QUBITS)), list(range(_QUBITS))
    for number, (convolved, pooled) in enumerate(rounds):
        shared = [next(w) for _ in range(_CONVOLUTION_WEIGHTS)]
        for pair in convolved:
            _convolve(circuit, shared, *pair)
        if number < poolings:
            if_one, if_zero = next(w), next(w)
            for source, sink in pooled:
                circuit.crz(if_one, source, sink).x(source).crx(if_zero, source, sink)
                kept.remove(source)
    return circuit.probs(*kept[: math.ceil(math.log2(classes))])


def _convolve(circuit: qx.Circuit, w: Sequence[Angle], first: int, second: int) -> None:
    """Append the general two-qubit gate, which has 15 weights."""
    circuit.add("u", w[0:3], [first]).add("u", w[3:6], [second])
    circuit.cx(first, second).ry(w[6], first).rz(w[7], second).cx(second, first).ry(w[8], first).cx(first, second)
    circuit.add("u", w[9:12], [first]).add("u", w[12:15], [second])


class Qcnn(qx.Recipe):
    """Pixels as amplitudes, through a quantum convolutional network (Hur, Kim and Park).

    Examples:
        >>> import quanvex as qx
        >>> qx.recipes.Qcnn().plan(qx.plans.Problem(["a", "b"], 500)).circuits
        [Circuit(qubits=8, gates=152, inputs=256, weights=51, outputs=2)]
    """

    methods = "The pixels went to the circuit with no trained layer before it."

    circuit: BaseCircuit | None = Field(
        None, description="Your own, on a square image in [0, 1]; none builds the paper's"
    )
    epochs: Epochs = 40
    learning_rate: LearningRate = 0.05

    def plan(self, problem: Problem) -> Plan:
        classes = len(problem.classes)
        circuit = self.circuit or qcnn_circuit(classes)
        readout = dense(circuit.n_outputs, classes)
        if circuit.reads_probabilities and circuit.n_outputs >= classes:
            readout = [layer(qx.nn.LogShares, classes)]
        return Plan(
            branches=[Branch(preprocessing=Preprocessing(size=patch_side(circuit)))],
            head=[layer(nn.Flatten), layer(qx.nn.QuantumLayer, circuit), *readout],
            learner=self.descent(circuit_learning_rate=self.learning_rate, schedule="cosine", balanced=True),
        )

    def controls(self, problem: Problem, plan: Plan) -> list[Member]:
        classes, grid = len(problem.classes), min(_TWIN_GRID, plan.branches[0].preprocessing.size)
        small = [layer(nn.BatchNorm2d, 1, affine=False), layer(qx.nn.PoolingConv2d, 1, 1, 3, padding=1), layer(nn.Tanh)]
        small += [layer(nn.AdaptiveAvgPool2d, grid), layer(nn.Flatten), *dense(grid**2, classes)]
        twin = classical_control(plan, plan.changed(head=small))
        # A weight for every pixel needs a lower rate than the circuit's few angles.
        slower = self.descent(learning_rate=self.learning_rate / 10, schedule="cosine", balanced=True)
        linear = linear_control(plan.changed(learner=slower), classes, FED_TO_THE_CIRCUIT)
        return [twin, *separable_control(plan), *random_control(plan), linear]
