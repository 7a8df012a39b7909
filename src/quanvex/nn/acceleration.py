"""A user's module with our layers in place of PennyLane's and Qiskit's."""

import functools
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from quanvex.errors import QuanvexError
from quanvex.nn.conversion import Conversion, calls_of, convert, converted
from quanvex.nn.converted import ConvertedLayer, Reconverter
from quanvex.nn.foreign import ForeignLayer, foreign_layers
from quanvex.nn.swapping import Module, copy_with
from quanvex.progress import Reporter


def accelerate(module: Module, example: Tensor | None = None, *, quiet: bool = False) -> Module:
    """Return a copy of a module in which each PennyLane `TorchLayer` and Qiskit `TorchConnector` is a `QuantumLayer`.

    Each new layer has the original's parameters under their names, so `module.load_state_dict(fast.state_dict())`
    carries trained weights back. Its values and gradients are first checked against the original's on random inputs,
    to 1e-5. A layer that cannot be converted, or whose shots or noise would be lost, stays as it is, and a warning
    gives the reason. An `EstimatorQNN`'s default precision counts as exact.

    Args:
        module: Any PyTorch module, or such a layer by itself. It is left as it is.
        example: A batch for the module, which shows how each layer is called. Without one, a layer's width is
            found by trying, and the layer must agree on single rows and on batches, as far as it takes them.
        quiet: Whether to print nothing about the layers that were converted.

    Returns:
        The copy, which shares no weights with `module`.

    Examples:
        >>> import pennylane as qml
        >>> import torch
        >>> import quanvex as qx
        >>> @qml.qnode(qml.device("default.qubit", wires=2))
        ... def circuit(inputs, weights):
        ...     qml.AngleEmbedding(inputs, wires=[0, 1])
        ...     qml.BasicEntanglerLayers(weights, wires=[0, 1])
        ...     return [qml.expval(qml.Z(0)), qml.expval(qml.Z(1))]
        >>> network = torch.nn.Sequential(torch.nn.Linear(5, 2), qml.qnn.TorchLayer(circuit, {"weights": (3, 2)}))
        >>> fast = qx.accelerate(network, quiet=True)
        >>> features = torch.rand(8, 5)
        >>> torch.allclose(fast(features), network(features), atol=1e-5)
        True
        >>> network.load_state_dict(fast.state_dict())
        <All keys matched successfully>
    """
    if not isinstance(module, nn.Module):
        raise QuanvexError(
            f"accelerate takes a torch.nn.Module, but got a {type(module).__name__}. Wrap a QNode in "
            "qml.qnn.TorchLayer, and a Qiskit network in TorchConnector."
        )
    reporter, layers = Reporter(quiet=quiet), foreign_layers(module)
    if not layers:
        reporter.say("The module has no TorchLayer and no TorchConnector, so its copy is no faster.")
    shapes = {} if example is None else _input_shapes(module, example)
    memo: dict[int, Any] = {}
    for path, layer in layers.items():
        foreign = ForeignLayer.of(layer)
        try:
            conversion = convert(foreign, shapes.get(path, ()), _width_before(module, layer))
            _require_no_buffers_read(module, path, conversion)
        except QuanvexError as error:
            warnings.warn(left_as_it_is(path, foreign, error), stacklevel=2)
            continue
        memo[id(layer)] = converted(layer, conversion.circuit, conversion.interface, memo)
        memo[id(layer)].reconverter = Reconverter(functools.partial(_converted_for, foreign))
        reporter.say(was_converted(path, foreign, conversion))
    return copy_with(module, memo)


def was_converted(path: str, foreign: ForeignLayer, conversion: Conversion) -> str:
    """Return the sentences that tell the user of a conversion."""
    circuit = conversion.circuit
    outcome = (
        f"{_named(path, foreign)} now runs in Quanvex, with {circuit.wires} qubits, {circuit.n_inputs} inputs and "
        f"{circuit.n_weights} weights. Values and gradients agree to {max(conversion.difference, 1e-15):.0e}."
    )
    return " ".join([outcome, *foreign.remarks()])


def left_as_it_is(path: str, foreign: ForeignLayer, reason: object) -> str:
    """Return the sentences that tell the user why a layer was not converted."""
    return f"{_named(path, foreign)} is left as it is. {reason}"


def _named(path: str, foreign: ForeignLayer) -> str:
    return f"The {foreign.library} layer {path!r}" if path else f"The {foreign.library} layer"


def _input_shapes(module: nn.Module, example: Tensor) -> dict[str, list[torch.Size]]:
    """Run a copy of the module, and return the shapes that each of its layers got, by the layer's path."""
    trial = copy_with(module, {}).eval()
    layers = foreign_layers(trial)
    with calls_of(list(layers.values())) as calls, torch.no_grad(), torch.random.fork_rng(devices=[]):
        trial(example)
    return {path: [call.inputs.shape for call in calls.get(layer, [])] for path, layer in layers.items()}


def _require_no_buffers_read(module: nn.Module, path: str, conversion: Conversion) -> None:
    """Refuse a circuit that would have to change when the module loads another state."""
    buffers = [buffer for buffer in module.buffers() if buffer.is_floating_point()]
    values = [buffer.clone() for buffer in buffers]
    try:
        for buffer in buffers:
            buffer.data.add_(0.5)
        circuit = ForeignLayer.of(module.get_submodule(path)).circuit(conversion.interface.inputs) if buffers else None
    finally:
        for buffer, value in zip(buffers, values, strict=True):
            buffer.data.copy_(value)
    if circuit not in (None, conversion.circuit):
        raise QuanvexError("Its circuit reads a buffer of the module.")


def _width_before(module: nn.Module, layer: nn.Module) -> list[int]:
    """Return the width of the last linear layer that was registered before this one, if there is one."""
    parts = list(module.modules())
    return [part.out_features for part in parts[: parts.index(layer)] if isinstance(part, nn.Linear)][-1:]


def _converted_for(foreign: ForeignLayer, inputs: Tensor) -> ConvertedLayer:
    shape = inputs.shape
    with torch.inference_mode(False):
        conversion = convert(foreign, [shape])
        return converted(foreign.layer, conversion.circuit, conversion.interface, memo={})
