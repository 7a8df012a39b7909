"""The layers that take the place of a user's quantum layer: ours with the same circuit, and a classical twin."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from quanvex.circuits import BaseCircuit
from quanvex.errors import QuanvexError
from quanvex.nn.dense import QuantumLayer

OutputRange = Literal["signed", "shares", "distribution"]  # in [-1, 1], in [0, 1], or also adding up to 1


@dataclass(frozen=True)
class Interface:
    """What a quantum layer takes and gives, which differs between libraries and with what a QNode returns.

    Attributes:
        inputs: The width of a row of inputs.
        row_shape: The shape of one row's outputs within a batch.
        single_shape: The shape of the outputs for one row without a batch axis.
        batch_second: Whether the first axis of `row_shape` comes before the batch's, as for a QNode's tuple.
        passes_gradient: Whether the layers before it get a gradient through it.
        always_float32: Whether the outputs are in float32, and not in the inputs' precision.
    """

    inputs: int
    row_shape: tuple[int, ...]
    single_shape: tuple[int, ...]
    batch_second: bool = False
    passes_gradient: bool = True
    always_float32: bool = False

    @property
    def outputs(self) -> int:
        return math.prod(self.row_shape)

    def call(self, function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """Call a function from (..., inputs) to (..., outputs) as the layer would be called."""
        outputs = function(inputs if self.passes_gradient else inputs.detach())
        outputs = outputs.to(torch.float32 if self.always_float32 else inputs.dtype)
        if inputs.ndim == 1:
            return outputs.reshape(self.single_shape)
        outputs = outputs.reshape(*inputs.shape[:-1], *self.row_shape)
        return outputs.movedim(inputs.ndim - 1, 0) if self.batch_second else outputs


class Reconverter:
    """A way back to the original layer, for rows of another width. Copies share it, and a pickle leaves it out."""

    def __init__(self, convert: Callable[[Tensor], "ConvertedLayer"] | None = None) -> None:
        self.convert = convert

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Reconverter, ()


class ConvertedLayer(QuantumLayer):
    """A `QuantumLayer` with the parameters and the shapes of a `TorchLayer` or a `TorchConnector`.

    Its `state_dict` has the original's keys, so weights move between the two through `load_state_dict`.
    """

    def __init__(self, circuit: BaseCircuit, interface: Interface, parameters: dict[str, nn.Parameter]) -> None:
        super().__init__(circuit)
        self.interface, self.reconverter = interface, Reconverter()
        self._parameters.update(parameters)  # `register_parameter` would refuse the name "weight".

    def _make_weights(self, device: torch.device | str | None, dtype: torch.dtype | None) -> None:
        """Make none, since the original's are taken over."""

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        """The parameters as one flat tensor, each row by row."""
        parameters = list(self.parameters())
        if len(parameters) == 1 and parameters[0].ndim == 1:
            return parameters[0]
        return torch.cat([parameter.flatten() for parameter in parameters] or [torch.empty(0)])

    def reset_parameters(self) -> None:
        """Draw the weights afresh, uniformly from [0, 2 pi)."""
        for parameter in self.parameters():
            nn.init.uniform_(parameter, 0, 2 * math.pi)

    def forward(self, inputs: Tensor) -> Tensor:
        """Run the circuit on (..., n_inputs), and return the shape that the original would."""
        if inputs.ndim and inputs.shape[-1] != self.interface.inputs and self.reconverter.convert:
            self._take_circuit_for(inputs)
        return self.interface.call(super().forward, inputs)

    def _take_circuit_for(self, inputs: Tensor) -> None:
        """Convert the original again. An embedding takes several widths, so the first was a guess."""
        assert self.reconverter.convert is not None
        try:
            other = self.reconverter.convert(inputs)
        except QuanvexError as error:
            raise QuanvexError(
                f"This layer was converted for {self.interface.inputs} inputs, and cannot be for {inputs.shape[-1]}. "
                f"{error} Give qx.accelerate an example, and it leaves such a layer as it is."
            ) from error
        self.circuit, self.interface = other.circuit, other.interface
        self._set_noise(self.noise)


class RowTwin(nn.Module):
    """A classical layer that is called as a quantum layer is, and whose outputs have the same range.

    It is a linear map on standardised inputs. A readout of fewer values than wires must not narrow it, so such a
    twin has a hidden layer with tanh and one unit for each wire.
    """

    def __init__(self, interface: Interface, wires: int, output_range: OutputRange) -> None:
        super().__init__()
        self.interface, self._range = interface, output_range
        self.standardise = nn.BatchNorm1d(interface.inputs, affine=False)
        self.body: nn.Module = nn.Linear(interface.inputs, max(interface.outputs, wires))
        if interface.outputs < wires:
            self.body = nn.Sequential(self.body, nn.Tanh(), nn.Linear(wires, interface.outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.interface.call(self._on_rows, inputs)

    def _on_rows(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, self.interface.inputs).to(next(self.parameters()).dtype)
        # A module that loops over its batch gives one row at a time, which has no statistics of its own.
        values = self.body(self.standardise.train(self.training and len(rows) > 1)(rows))
        if self._range == "distribution":
            return values.softmax(1).clone()  # The gradient needs a copy that no later layer changes in place.
        return (values.sigmoid() if self._range == "shares" else values.tanh()).clone()
