"""What the quanvolution recipes share."""

import math

from quanvex.circuits import BaseCircuit
from quanvex.data.preprocessing import Preprocessing
from quanvex.errors import QuanvexError
from quanvex.models.plan import Blueprint, Branch, Plan, dense, layer
from quanvex.training.settings import Training


def patch_side(circuit: BaseCircuit) -> int:
    side = math.isqrt(circuit.n_inputs)
    if not side or side**2 != circuit.n_inputs:
        raise QuanvexError(
            f"The circuit reads a square patch, so it needs 4, 9, 16, ... inputs, but it has {circuit.n_inputs}."
        )
    return side


def quanvolution(circuit: BaseCircuit) -> Blueprint:
    """On patches that do not overlap."""
    side = patch_side(circuit)
    return [layer("Quanv2d", circuit=circuit.to_dict(), kernel_size=side, stride=side)]


def convolution_like(circuit: BaseCircuit, channels: int = 1) -> Blueprint:
    """The classical layer shaped like `quanvolution(circuit)`: average pooling, unless it must learn or fan out."""
    side = patch_side(circuit)
    if circuit.n_outputs == 1 and not circuit.n_weights:
        return [layer("AvgPool2d", kernel_size=side)]
    sizes = {"in_channels": channels, "out_channels": channels * circuit.n_outputs, "groups": channels}
    centre = layer("Affine", scale=2.0, shift=-1.0)
    return [centre, layer("Conv2d", **sizes, kernel_size=side, stride=side), layer("Tanh")]


def pixel_regression(preprocessing: Preprocessing, classes: int, training: Training) -> Plan:
    """Logistic regression on standardised pixels."""
    pixels = math.prod(preprocessing.shape)
    # The floor keeps a pixel that is always black in training from shouting when it is not.
    head = [
        layer("Flatten"),
        layer("BatchNorm1d", num_features=pixels, eps=1e-3, affine=False),
        *dense(pixels, classes),
    ]
    # Adam moves each weight by the rate, and neighbouring pixels pull together: a network's rate would overshoot.
    slower = {"learning_rate": training.learning_rate * min(1, 1024 / pixels), "weight_decay": 0.0}
    return Plan(branches=[Branch(preprocessing=preprocessing)], head=head, training=training.model_copy(update=slower))
