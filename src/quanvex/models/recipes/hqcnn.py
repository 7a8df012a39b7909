"""Khan et al., "Brain Tumor Diagnosis Using Hybrid Quantum Convolutional Neural Networks"."""

from typing import Any

from pydantic import Field

from quanvex.analysis import separable
from quanvex.circuits import BaseCircuit, swap_test
from quanvex.data.preprocessing import Preprocessing
from quanvex.data.splits import PaperSplit
from quanvex.errors import QuanvexError
from quanvex.models.layers import output_shape, output_width
from quanvex.models.plan import Blueprint, Branch, Plan, layer
from quanvex.models.quanvolution import convolution_like, patch_side, pixel_regression, quanvolution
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
    training_space,
)
from quanvex.training.settings import Training


class HqcnnSettings(Settings):
    circuit: CircuitSetting = Field("ring", description="ring, tree, chain, another ready circuit, or a file")  # type: ignore[assignment]
    image_size: ImageSize = 128
    swap_pooling: int = Field(
        0, ge=0, le=4, description="Rounds of quanvolution and SWAP-test pooling; 0 for no pooling"
    )
    separable_convolutions: int = Field(0, ge=0, le=4, description="Depthwise separable blocks after the quantum layer")
    epochs: Epochs = 16
    batch_size: BatchSize = 32
    learning_rate: LearningRate = 0.001
    optimiser: OptimiserSetting = "adam"


def plans(settings: HqcnnSettings, problem: Problem) -> dict[str, Plan]:
    circuit, rounds = settings.circuit, settings.swap_pooling
    side = patch_side(circuit)
    least = ((2 * side) ** rounds if rounds else side) * 2**settings.separable_convolutions
    if settings.image_size < least:
        raise QuanvexError(f"These layers need an image_size of at least {least}, but got {settings.image_size}.")
    preprocessing = Preprocessing(size=settings.image_size)
    shared = settings.model_dump(include={"epochs", "batch_size", "learning_rate", "optimiser"})
    training = Training(**shared, schedule="steps", keep="accuracy")

    def plan(front: Blueprint, trains: bool) -> Plan:
        head = _head(output_shape(front, preprocessing.shape), settings.separable_convolutions, len(problem.classes))
        branch = Branch(preprocessing=preprocessing, frozen=[] if trains else front)
        return Plan(branches=[branch], head=front + head if trains else head, training=training)

    def quantum(convolution: BaseCircuit, pooling: BaseCircuit) -> Plan:
        to_pixels = layer("Affine", scale=0.5, shift=0.5)  # the pooling circuit reads values from 0 to 1
        one_round = [*quanvolution(convolution), to_pixels, *quanvolution(pooling)]
        return plan(one_round * rounds or quanvolution(convolution), convolution.n_weights > 0)

    classical: Blueprint = []
    for done in range(max(rounds, 1)):
        classical += convolution_like(circuit, circuit.n_outputs**done) + convolution_like(swap_test()) * (rounds > 0)
    made = {"": quantum(circuit, swap_test()), "classical": plan(classical, circuit.n_weights + circuit.n_outputs > 1)}
    if (unentangled := separable(circuit)) and (pooling := separable(swap_test())):
        made["separable"] = quantum(unentangled, pooling)
    return made | {"linear": pixel_regression(preprocessing, len(problem.classes), training)}


def _head(shape: tuple[int, ...], blocks: int, classes: int) -> Blueprint:
    layers, channels = [], shape[0]
    for block in range(blocks):
        wider = 8 * 2**block
        layers += [
            layer("Conv2d", in_channels=channels, out_channels=channels, kernel_size=3, padding=1, groups=channels),
            layer("Conv2d", in_channels=channels, out_channels=wider, kernel_size=1),
            layer("MaxPool2d", kernel_size=2),
            layer("BatchNorm2d", num_features=wider),
            layer("ReLU"),
        ]
        channels = wider
    width = output_width(layers, shape)
    layers += [layer("Flatten"), layer("BatchNorm1d", num_features=width)]
    for before, after, dropout in [(width, 256, 0.3), (256, 128, 0.2)]:
        layers += [
            layer("HeLinear", in_features=before, out_features=after),
            layer("LeakyReLU", negative_slope=0.1),
            layer("BatchNorm1d", num_features=after),
            layer("Dropout", p=dropout),
        ]
    return [*layers, layer("HeLinear", in_features=128, out_features=classes)]


def space(choose: Choose, control: str) -> dict[str, Any]:
    blocks = {} if control == "linear" else {"separable_convolutions": choose("separable_convolutions", [0, 1, 2])}
    return training_space(choose, [0.0001, 0.0003, 0.001, 0.003]) | blocks


RECIPE = Recipe(
    "hqcnn",
    "A fixed quanvolution before a dense network (Khan et al.)",
    HqcnnSettings,
    plans,
    space,
    PaperSplit(test=0.3),
    methods="The circuit was applied to each patch, and dense layers of 256 and 128 units followed.",
)
