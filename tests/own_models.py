"""Networks in plain PennyLane and Qiskit, laid out as those libraries' tutorials lay theirs out."""

import math
from itertools import pairwise

import pennylane as qml
import torch
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EstimatorQNN
from torch import nn
from torch.nn import functional


@qml.qnode(qml.device("default.qubit", wires=4))
def dressed_circuit(inputs, weights):
    qml.AngleEmbedding(inputs, wires=range(4), rotation="Y")
    qml.StronglyEntanglingLayers(weights, wires=range(4))
    return [qml.expval(qml.PauliZ(wire)) for wire in range(4)]


class Dressed(nn.Module):
    def __init__(self, classes, depth=3):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 16, 3), nn.ReLU(), nn.MaxPool2d(2)
        )
        self.before = nn.Linear(16 * 5 * 5, 4)
        self.quantum = qml.qnn.TorchLayer(dressed_circuit, {"weights": (depth, 4, 3)})
        self.after = nn.Linear(4, classes)

    def forward(self, images):
        angles = torch.tanh(self.before(self.features(images).flatten(1))) * math.pi / 2
        return self.after(self.quantum(angles))


@qml.qnode(qml.device("default.qubit", wires=8), interface="torch")
def convolutional_circuit(inputs, convolutions, poolings):
    qml.AmplitudeEmbedding(inputs, wires=range(8), normalize=True)
    wires = list(range(8))
    for convolution, pooling in zip(convolutions, poolings, strict=True):
        for pair in pairwise(wires):
            qml.U3(*convolution[:3], wires=pair[0])
            qml.U3(*convolution[3:6], wires=pair[1])
            qml.IsingXX(convolution[6], wires=pair)
            qml.IsingYY(convolution[7], wires=pair)
            qml.IsingZZ(convolution[8], wires=pair)
        for kept, dropped in zip(wires[::2], wires[1::2], strict=True):
            qml.CRZ(pooling[0], wires=[dropped, kept])
            qml.PauliX(dropped)
            qml.CRX(pooling[1], wires=[dropped, kept])
        wires = wires[::2]
    return qml.probs(wires=0)


def qcnn():
    """Return the probabilities of two classes."""
    shapes = {"convolutions": (3, 9), "poolings": (3, 2)}
    return nn.Sequential(nn.Flatten(), qml.qnn.TorchLayer(convolutional_circuit, shapes))


def estimator_network(qubits=2, **options):
    feature_map, ansatz = zz_feature_map(qubits), real_amplitudes(qubits, reps=1)
    return EstimatorQNN(
        circuit=feature_map.compose(ansatz),
        input_params=feature_map.parameters,
        weight_params=ansatz.parameters,
        **{"input_gradients": True} | options,
    )


class Estimating(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 2, kernel_size=5), nn.Conv2d(2, 16, kernel_size=5)
        self.dropout = nn.Dropout2d()
        self.dense, self.narrow = nn.Linear(256, 64), nn.Linear(64, 2)
        self.qnn = TorchConnector(estimator_network())
        self.readout = nn.Linear(1, 1)

    def forward(self, x):
        x = functional.max_pool2d(functional.relu(self.first(x)), 2)
        x = self.dropout(functional.max_pool2d(functional.relu(self.second(x)), 2))
        x = self.narrow(functional.relu(self.dense(x.view(x.shape[0], -1))))
        x = self.readout(self.qnn(x))
        return torch.cat((x, 1 - x), -1)
