"""The model of Khan et al.: a fixed circuit on each patch, and a dense network after it."""

from typing import Any

from pydantic import Field
from torch import nn

import quanvex as qx
from quanvex.circuits import BaseCircuit, ring, swap_test
from quanvex.plans import (
    BatchSize,
    Branch,
    Choose,
    Epochs,
    ImageSize,
    Layer,
    LearningRate,
    Member,
    OptimiserName,
    PaperSplit,
    Plan,
    Preprocessing,
    Problem,
    classical_control,
    layer,
    linear_control,
    output_shape,
    output_width,
    random_control,
    separable_control,
)
from quanvex.recipes.shared import FED_TO_THE_CIRCUIT, patch_side, rate_and_batch_size

_KERAS_EPSILON, _KERAS_MOMENTUM = 1e-3, 0.01  # of batch norm. Keras calls this momentum 0.99.
_STEPS_FOR_KERAS = 1500  # With fewer, counted over all samples, its running means still hold their starting values.


class Hqcnn(qx.Recipe):
    """A fixed quanvolution before a dense network (Khan et al.).

    Examples:
        >>> import quanvex as qx
        >>> qx.recipes.Hqcnn(circuit="tree").circuit == qx.circuits.tree()
        True
    """

    methods = "The circuit was applied to each patch, and dense layers of 256 and 128 units followed."
    paper_split = PaperSplit(test=0.3)

    circuit: BaseCircuit = Field(ring(), description="ring, tree, chain, another ready circuit, or a file")
    image_size: ImageSize = 128
    swap_pooling: int = Field(0, ge=0, le=4, description="Rounds of quanvolution and SWAP-test pooling; 0 for none")
    separable_convolutions: int = Field(0, ge=0, le=4, description="Depthwise separable blocks after the quantum layer")
    epochs: Epochs = 16
    batch_size: BatchSize = 32
    learning_rate: LearningRate = 0.001
    optimiser: OptimiserName = "adam"

    def plan(self, problem: Problem) -> Plan:
        side = patch_side(self.circuit)
        shrinkage = (2 * side) ** self.swap_pooling if self.swap_pooling else side
        least = shrinkage * 2**self.separable_convolutions
        if self.image_size < least:
            raise qx.QuanvexError(f"These layers need an image_size of at least {least}, but got {self.image_size}.")
        front = [_quanvolution(self.circuit)]
        if self.swap_pooling:
            to_pixels = layer(qx.nn.Affine, scale=0.5, shift=0.5)  # The pooling circuit reads values from 0 to 1.
            front = [*front, to_pixels, _quanvolution(swap_test())] * self.swap_pooling
        return self._plan_after(front, problem, trains=self.circuit.n_weights > 0)

    def controls(self, problem: Problem, plan: Plan) -> list[Member]:
        front = []
        for earlier_rounds in range(max(self.swap_pooling, 1)):
            front += _convolution_like(self.circuit, channels=self.circuit.n_outputs**earlier_rounds)
            if self.swap_pooling:
                front += _convolution_like(swap_test(), channels=1)
        twin = self._plan_after(front, problem, trains=not _is_like_pooling(self.circuit))
        linear = linear_control(plan, len(problem.classes), FED_TO_THE_CIRCUIT)
        return [classical_control(plan, twin), *separable_control(plan), *random_control(plan), linear]

    def search_space(self, choose: Choose, member: Member) -> dict[str, Any]:
        blocks = {}
        if member.name != "linear":
            blocks["separable_convolutions"] = choose("separable_convolutions", [0, 1, 2])
        return rate_and_batch_size(choose, [0.0001, 0.0003, 0.001, 0.003]) | blocks

    def _plan_after(self, front: list[Layer], problem: Problem, *, trains: bool) -> Plan:
        """Put the dense network after these layers, whose output is cached unless they train."""
        preprocessing = Preprocessing(size=self.image_size)
        norm = {"eps": _KERAS_EPSILON}
        if self.epochs * self.train_share * problem.samples / self.batch_size >= _STEPS_FOR_KERAS:
            norm["momentum"] = _KERAS_MOMENTUM
        head = _head(output_shape(front, preprocessing.shape), self.separable_convolutions, len(problem.classes), norm)
        learner = self.descent(schedule="steps", keep="accuracy")
        if trains:
            return Plan(branches=[Branch(preprocessing=preprocessing)], head=front + head, learner=learner)
        return Plan(branches=[Branch(preprocessing=preprocessing, frozen=front)], head=head, learner=learner)


def _quanvolution(circuit: BaseCircuit) -> Layer:
    """Run the circuit on patches that do not overlap."""
    side = patch_side(circuit)
    return layer(qx.nn.Quanv2d, circuit, kernel_size=side, stride=side)


def _is_like_pooling(circuit: BaseCircuit) -> bool:
    return circuit.n_outputs == 1 and not circuit.n_weights


def _convolution_like(circuit: BaseCircuit, *, channels: int) -> list[Layer]:
    """Return the classical layers shaped like a quanvolution: average pooling, unless they must learn or fan out."""
    side = patch_side(circuit)
    if _is_like_pooling(circuit):
        return [layer(nn.AvgPool2d, side)]
    convolution = layer(qx.nn.PoolingConv2d, channels, channels * circuit.n_outputs, side, stride=side, groups=channels)
    return [layer(qx.nn.Affine, scale=2.0, shift=-1.0), convolution, layer(nn.Tanh)]


def _head(shape: tuple[int, ...], blocks: int, classes: int, norm: dict[str, float]) -> list[Layer]:
    layers, channels = [], shape[0]
    for block in range(blocks):
        wider = 8 * 2**block
        layers += [
            layer(nn.Conv2d, channels, channels, kernel_size=3, padding=1, groups=channels),
            layer(nn.Conv2d, channels, wider, kernel_size=1),
            layer(nn.MaxPool2d, 2),
            layer(nn.BatchNorm2d, wider, **norm),
            layer(nn.ReLU),
        ]
        channels = wider
    width = output_width(layers, shape)
    layers += [layer(nn.Flatten), layer(nn.BatchNorm1d, width, **norm)]
    for inputs, outputs, dropout in [(width, 256, 0.3), (256, 128, 0.2)]:
        layers += [
            layer(qx.nn.HeLinear, inputs, outputs),
            layer(nn.LeakyReLU, 0.1),
            layer(nn.BatchNorm1d, outputs, **norm),
            layer(nn.Dropout, dropout),
        ]
    return [*layers, layer(qx.nn.HeLinear, 128, classes)]
