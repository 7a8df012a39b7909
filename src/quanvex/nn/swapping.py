"""Find the circuit layers within a module, and put other layers in their place."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from torch import Tensor, nn

from quanvex.nn.base import CircuitLayer
from quanvex.nn.foreign import library_of
from quanvex.nn.quanv import Quanv2d

Module = TypeVar("Module", bound=nn.Module)


def circuit_layers(module: nn.Module) -> list[CircuitLayer]:
    """Return the circuit layers at any depth of a module."""
    return [layer for layer in module.modules() if isinstance(layer, CircuitLayer)]


def quantum_layers(module: nn.Module) -> list[nn.Module]:
    """Return the circuit layers at any depth of a module, and PennyLane's and Qiskit's too."""
    return [layer for layer in module.modules() if isinstance(layer, CircuitLayer) or library_of(layer)]


def copy_with(module: Module, copies: dict[int, Any]) -> Module:
    """Copy a module, but take what `copies` has under an object's `id` as the copy of that object."""
    for part in module.modules():
        for value in vars(part).values():
            if isinstance(value, Tensor) and not value.is_leaf:  # A module may keep its last output, with the graph.
                copies.setdefault(id(value), value.detach())
            elif device := _pennylane_device(value):  # It may hold a connection, or a simulator's own memory.
                copies.setdefault(id(device), device)
    return copy.deepcopy(module, copies)


def _pennylane_device(value: Any) -> Any:
    """Return a QNode's device, and None for any other value."""
    return getattr(value, "device", None) if type(value).__name__ == "QNode" else None


def swap_circuits(module: Module, change: Callable[[CircuitLayer], nn.Module]) -> Module:
    """Return a copy of the module with each circuit layer changed. The two share every part that holds none."""
    memo: dict[int, Any] = {id(part): part for part in module.modules() if not circuit_layers(part)}
    memo |= {id(layer): change(layer) for layer in circuit_layers(module)}
    return copy_with(module, memo)


@contextmanager
def outputs_of(layers: Sequence[nn.Module]) -> Iterator[list[tuple[nn.Module, Tensor]]]:
    """Yield a list that receives each of these layers, with a copy of its output, whenever it runs."""
    outputs: list[tuple[nn.Module, Tensor]] = []

    def keep(layer: nn.Module, inputs: Any, output: Tensor) -> None:
        outputs.append((layer, output.clone()))

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(keep))
        yield outputs


def classical_twin(layer: CircuitLayer) -> nn.Module:
    """Return a linear map with tanh that takes and gives the same shapes as this circuit layer.

    A circuit's inputs are scaled to suit angles, which would handicap it, so a batch norm without weights comes first.
    """
    if isinstance(layer, Quanv2d):
        return _ConvolutionTwin(layer)
    return _LinearTwin(layer.circuit.n_inputs, layer.circuit.n_outputs)


class _LinearTwin(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.standardise, self.linear = nn.BatchNorm1d(inputs, affine=False), nn.Linear(inputs, outputs)

    def forward(self, features: Tensor) -> Tensor:
        standardised = self.standardise(features.flatten(0, -2)).reshape(features.shape)
        return self.linear(standardised).tanh().clone()  # The gradient of tanh needs a copy that nothing changes.


class _ConvolutionTwin(nn.Module):
    """Like `Quanv2d`, it applies the same weights to each group of as many channels as the circuit reads."""

    def __init__(self, layer: Quanv2d) -> None:
        super().__init__()
        channels = layer.circuit.n_inputs // (layer.kernel_size[0] * layer.kernel_size[1])
        geometry = {name: getattr(layer, name) for name in ("stride", "padding", "dilation", "padding_mode")}
        self.standardise = nn.BatchNorm2d(channels, affine=False)
        self.convolution = nn.Conv2d(channels, layer.circuit.n_outputs, layer.kernel_size, **geometry)

    def forward(self, images: Tensor) -> Tensor:
        groups = images.shape[1] // self.convolution.in_channels
        planes = images.unflatten(1, (groups, -1)).flatten(0, 1)
        maps = self.convolution(self.standardise(planes)).tanh().clone()
        return maps.unflatten(0, (-1, groups)).flatten(1, 2)
