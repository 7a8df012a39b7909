"""The model of Ajlouni et al.: trained circuits on each patch, and a dense network after them."""

import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field
from torch import nn

import quanvex as qx
from quanvex.circuits import BaseCircuit, window_circuit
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
    dense,
    layer,
    linear_control,
    output_width,
    random_control,
    separable_control,
)
from quanvex.recipes.shared import FED_TO_THE_CIRCUIT, patch_side

_CENTRE_PIXELS = [layer(qx.nn.Affine, scale=2.0, shift=-1.0), layer(qx.nn.ChannelsLast)]
_SizesWithHyphens = Annotated[str, BeforeValidator(str), Field(pattern=r"^[1-9]\d{0,2}(-[1-9]\d{0,2}){0,5}$")]


class AdaptiveHqcnn(qx.Recipe):
    """A trainable quanvolution under an adaptive optimiser (Ajlouni et al.).

    Examples:
        >>> import quanvex as qx
        >>> qx.recipes.AdaptiveHqcnn(form="whole").optimiser
        'adaptive'
    """

    methods = "The circuit read the pixels, and dense layers of 128 and 64 units followed."
    paper_split = PaperSplit(test=0.2, prefers_supplied=True)
    circuit_settings = ("depth", "quantum_pooling", "grid")

    circuit: BaseCircuit | None = Field(None, description="Your own; none builds a kernel of four angles")
    form: Literal["patch", "whole"] = Field("patch", description="patch, or whole: one qubit a pixel of a tiny image")
    circuits: int = Field(4, ge=1, le=16, description="Circuits on each patch, each with its own weights")
    depth: int = Field(1, ge=1, le=8, description="Layers of the kernel")
    quantum_pooling: bool = Field(False, description="Pool each window onto one qubit, in place of max pooling")
    grid: int = Field(3, ge=2, le=4, description="Side of the tiny image in the whole form")
    image_size: ImageSize = 64
    cnn_filters: _SizesWithHyphens = Field("8-16", description="Filters in each layer of the cnn control")
    cnn_kernels: _SizesWithHyphens = Field("3", description="Their sides: one for all layers, or one each")
    epochs: Epochs = 100
    batch_size: BatchSize = 32
    learning_rate: LearningRate | None = Field(None, description="none is 0.01, or 0.001 with adam")  # type: ignore[assignment]
    optimiser: OptimiserName = "adaptive"

    def plan(self, problem: Problem) -> Plan:
        least = 2 * self._side if self._max_pooling else self._side
        if self._preprocessing.size < least:
            raise qx.QuanvexError(f"These layers need an image_size of at least {least}, but got {self.image_size}.")
        return self._quantum_plan(problem, trained=True)

    def controls(self, problem: Problem, plan: Plan) -> list[Member]:
        filters = self._copies * self._circuit.n_outputs
        if self.circuit:  # A user's circuit with few outputs, or without weights, must not narrow its twin.
            filters = max(filters, 4 * self.circuits if self.form == "patch" else self._circuit.n_inputs)
        convolution = layer(nn.Conv2d, 1, filters, kernel_size=self._side, stride=self._side)
        twin = self._plan_after([*_CENTRE_PIXELS, convolution, layer(nn.Tanh), *self._max_pooling], problem)
        cnn = self._plan_after(self._cnn(), problem)
        return [
            classical_control(plan, twin),
            *separable_control(plan),
            linear_control(plan, len(problem.classes), FED_TO_THE_CIRCUIT),
            Member(name="cnn", role="baseline", description="a classical convolutional network", plan=cnn),
            *random_control(plan, frozen=self._quantum_plan(problem, trained=False)),
        ]

    def search_space(self, choose: Choose, member: Member) -> dict[str, Any]:
        settings = {"learning_rate": choose("learning_rate", [0.001, 0.003, 0.01, 0.03])}
        if member.name == "cnn":
            layers = range(choose("layers", [1, 2, 3, 4]))
            settings["cnn_filters"] = "-".join(str(choose(f"filters {place}", [8, 16, 32, 64])) for place in layers)
            settings["cnn_kernels"] = "-".join(str(choose(f"side {place}", [3, 5])) for place in layers)
        elif member.name == "linear":
            settings["batch_size"] = choose("batch_size", [16, 32, 64])
        elif member.role == "twin":
            settings["circuits"] = choose("circuits", [1, 2, 4, 8])
        else:
            depth = choose("depth", [1, 2, 3])
            settings |= {"circuits": choose("circuits", [1, 2, 4, 8]), "depth": depth}
        return settings

    @property
    def _circuit(self) -> BaseCircuit:
        side = self.grid if self.form == "whole" else 2
        return self.circuit or window_circuit(side, self.depth, pooling=self.quantum_pooling)

    @property
    def _side(self) -> int:
        return patch_side(self._circuit)

    @property
    def _copies(self) -> int:
        """Count the circuits on each patch. Copies without weights would all be the same."""
        return self.circuits if self.form == "patch" and self._circuit.n_weights else 1

    @property
    def _preprocessing(self) -> Preprocessing:
        return Preprocessing(size=self._side if self.form == "whole" else self.image_size)

    @property
    def _max_pooling(self) -> list[Layer]:
        if self.form == "whole" or self.quantum_pooling:
            return []
        return [layer(nn.MaxPool2d, 2)]

    def _quantum_plan(self, problem: Problem, *, trained: bool) -> Plan:
        bank = layer(qx.nn.QuanvBank, self._circuit, side=self._side, copies=self._copies, trained=trained)
        return self._plan_after([bank, *self._max_pooling], problem)

    def _plan_after(self, front: list[Layer], problem: Problem) -> Plan:
        """Put the dense network after these layers, and train them together."""
        usual_rate = 0.001 if self.optimiser == "adam" else 0.01
        keep = "last" if problem.paper_protocol else "accuracy"
        learner = self.descent(learning_rate=self.learning_rate or usual_rate, circuit_learning_rate=None, keep=keep)
        width = output_width(front, self._preprocessing.shape)
        head = [*front, layer(nn.Flatten), *dense(width, 128, 64, len(problem.classes))]
        return Plan(branches=[Branch(preprocessing=self._preprocessing)], head=head, learner=learner)

    def _cnn(self) -> list[Layer]:
        filters = [int(count) for count in self.cnn_filters.split("-")]
        kernels = [int(side) for side in self.cnn_kernels.split("-")]
        if len(kernels) not in (1, len(filters)):
            raise qx.QuanvexError(f"cnn_kernels needs 1 or {len(filters)} sizes, but has {len(kernels)}.")
        layers, channels = [*_CENTRE_PIXELS], 1
        for place, count in enumerate(filters):
            side = kernels[place % len(kernels)]
            layers.append(layer(nn.Conv2d, channels, count, kernel_size=side, padding=side // 2))
            if place < int(math.log2(self._preprocessing.size)):  # Otherwise one pixel is left.
                layers.append(layer(nn.MaxPool2d, 2))
            layers.append(layer(nn.ReLU))
            channels = count
        return layers
