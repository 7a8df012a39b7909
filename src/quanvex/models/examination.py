"""Run a user's module on random images, to learn what it takes, what it returns and where its quantum layers are."""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from quanvex.arrays import checksum
from quanvex.engines.preparing import probing
from quanvex.errors import QuanvexError
from quanvex.files import digest
from quanvex.models.input_shape import Shape, find_input_shape, one_line
from quanvex.models.layers import Layer, module_layer
from quanvex.models.trust import Origin, find_class
from quanvex.models.user_module import Answer, QuantumPart, UserModule, call_function, run_on
from quanvex.nn import Quanv2d
from quanvex.nn.acceleration import left_as_it_is, was_converted
from quanvex.nn.base import CircuitLayer
from quanvex.nn.conversion import Call, calls_of, convert, interface_of
from quanvex.nn.converted import ConvertedLayer, Interface, OutputRange
from quanvex.nn.foreign import ForeignLayer
from quanvex.nn.swapping import copy_with, quantum_layers
from quanvex.training.devices import seeded

_SIMULATORS = ("pennylane.workflow", "qiskit", "cirq", "deepquantum", "tensorcircuit", "torchquantum")
_CPU = torch.device("cpu")
_ROUNDING = 1e-3


@dataclass(frozen=True)
class Examined:
    """A user's module as a layer of a plan.

    Attributes:
        layer: Its description.
        shape: The shape of the images that it takes.
        remarks: What the user should know. They may quote the user's code, so they go into no report.
    """

    layer: Layer
    shape: Shape
    remarks: list[str]


def examine(
    origin: Origin,
    name: str,
    keywords_for: Callable[[Shape], dict[str, Any]],
    classes: int,
    *,
    size: int | None,
    channels: int | None,
) -> Examined:
    """Describe the module that the function of this name builds. A `size` or `channels` of None is found by trying."""
    function = find_class(origin, name)

    def build(shape: Shape, seed: int = 0) -> nn.Module:
        try:
            with seeded(_CPU, "examination", seed):
                return call_function(function, keywords_for(shape))
        except Exception as error:  # It is the user's code.
            raise QuanvexError(f"The model cannot be built. {one_line(error)}.") from error

    with seeded(_CPU, "examination"), probing():
        shape = find_input_shape(build, keywords_for, classes, size, channels)
        first, second = build(shape), build(shape, seed=1)
        if first is second:
            raise QuanvexError(
                "The model's function returns one and the same module each time, whose weights may have seen the "
                "test images. Let it make a new one."
            )
        _require_untrained_circuits(first, second)
        images = torch.rand(classes + 2, *shape)
        # A QNode that is a method reads its own module, so the trial needs one that is no copy.
        shares_weights = bool({*map(id, _tensors(first))} & {*map(id, _tensors(second))})
        trial = _Trial(copy_with(first, {}) if shares_weights else build(shape), images)
        parts, remarks = trial.parts(second)
        fixed = _weights_of_every_seed(first, second)
        arguments = {
            "keywords": keywords_for(shape),
            "shape": shape,
            "answers": trial.answers(),
            "parts": [part.as_argument() for part in parts],
            "summary": _summary(first, parts),
            # Weights that no seed draws may come from a file, whose change must reach the keys of the tasks.
            "fixed_weights": checksum({key: tensor.double().numpy() for key, tensor in fixed.items()})[:24],
            "same_start": all(key in fixed for key, weight in first.named_parameters() if weight.requires_grad),
            "shares_weights": shares_weights,
            "layout": _layout(first),  # Sizes and options may come from a file too.
        }
        layer = module_layer(name, origin, arguments, noise=_own_noise(first))
        _require_no_hidden_circuit(layer.changed(circuits_become="classical").build(), images)
    if not parts:
        remarks.append("The module has no layer of PennyLane, Qiskit or Quanvex, so it trains as a classical baseline.")
    if arguments["same_start"]:
        remarks.append("Every seed starts from the same weights. They must never have been trained on these images.")
    if size is None or channels is None:
        remarks.append(f"The module gets images of {shape[1]}x{shape[2]} with {shape[0]} channel(s), which it takes.")
    return Examined(layer, shape, remarks)


class _Trial:
    """What a module and its quantum layers give at its starting weights, and at others.

    A new linear layer's outputs may lie in [0, 1] by chance. Only a range that holds at all of them is the module's.
    """

    def __init__(self, module: nn.Module, images: Tensor) -> None:
        self._module, self._layers = module, quantum_layers(module)
        self._outputs: dict[bool, list[Tensor]] = {True: [], False: []}
        linear = [layer for layer in module.modules() if isinstance(layer, nn.Linear | nn.Conv2d)][-2:]
        with calls_of(self._layers) as self._calls:
            for _ in range(4):
                for training, outputs in self._outputs.items():
                    outputs.append(run_on(module.train(training), images.clone()).detach().reshape(len(images), -1))
                with torch.no_grad():
                    for layer in [*linear, *self._layers]:
                        for parameter in layer.parameters():
                            parameter.neg_().add_(torch.randn_like(parameter))

    def answers(self) -> tuple[Answer, Answer]:
        """Say what the module returns in training, and outside it."""

        def answer(outputs: Tensor) -> Answer:
            if outputs.shape[1] == 1:
                return "logit" if _range_of(outputs) == "signed" else "probability"
            return "probabilities" if _range_of(outputs) == "distribution" else "logits"

        return answer(torch.cat(self._outputs[True])), answer(torch.cat(self._outputs[False]))

    def parts(self, other: nn.Module) -> tuple[list[QuantumPart], list[str]]:
        """Return each quantum layer as a part, and what the user should know of them.

        `other` is the module of another seed.
        """
        parts, remarks = [], []
        for path, layer in self._module.named_modules():
            if layer not in self._layers:
                continue
            if layer not in self._calls:
                raise QuanvexError(
                    f"The module never calls its quantum layer {path!r} with inputs, so no verdict could be about it. "
                    "Call the layer itself and not its forward, or remove it."
                )
            part, of_layer = _part(path, layer, self._calls[layer], other.get_submodule(path))
            parts.append(part)
            remarks += of_layer
        return parts, remarks


def _part(
    path: str, layer: nn.Module, calls: Sequence[Call], of_another_seed: nn.Module
) -> tuple[QuantumPart, list[str]]:
    trains = any(parameter.requires_grad and parameter.numel() for parameter in layer.parameters())
    if isinstance(layer, Quanv2d):
        return QuantumPart(path, "Quanvex", layer.circuit, layer.circuit.wires, trains, None, "signed"), []
    remarks, library = [], "Quanvex"
    if isinstance(layer, CircuitLayer):
        circuit, outputs = layer.circuit, (layer.circuit.n_outputs,)
        interface = (
            layer.interface if isinstance(layer, ConvertedLayer) else Interface(circuit.n_inputs, outputs, outputs)
        )
        wires = circuit.wires
    else:
        foreign = ForeignLayer.of(layer)
        library, wires = foreign.library, foreign.wires
        try:
            conversion = convert(foreign, [call.inputs.shape for call in calls])
            if ForeignLayer.of(of_another_seed).circuit(conversion.interface.inputs) != conversion.circuit:
                raise QuanvexError("Its gates differ from seed to seed.")
            circuit, interface, wires = conversion.circuit, conversion.interface, conversion.circuit.wires
            remarks.append(was_converted(path, foreign, conversion))
        except QuanvexError as error:
            circuit, interface = None, interface_of(foreign, [(call.inputs, call.outputs) for call in calls])
            remarks.append(f"{left_as_it_is(path, foreign, error)} It trains slowly, and has no separable control.")
        if not foreign.passes_gradient and any(call.wants_gradient for call in calls):
            remarks.append(
                f"The layer {path!r} has input_gradients=False, so the layers before it do not learn through it, nor "
                "through its twin. Set input_gradients=True if they should."
            )
    rows = [
        call.outputs.movedim(0, -2) if interface.batch_second and call.inputs.ndim > 1 else call.outputs
        for call in calls
    ]
    output_range = _range_of(torch.cat([outputs.reshape(-1, interface.outputs) for outputs in rows]))
    if output_range == "shares" and circuit and not circuit.reads_probabilities:
        output_range = "signed"
    return QuantumPart(path, library, circuit, wires, trains, asdict(interface), output_range), remarks


def _range_of(rows: Tensor) -> OutputRange:
    rows = rows[rows.isfinite().all(1)]
    if not len(rows) or rows.min() < -_ROUNDING or rows.max() > 1 + _ROUNDING:
        return "signed"
    adds_up = rows.shape[1] > 1 and (rows.sum(1) - 1).abs().max() < _ROUNDING
    return "distribution" if adds_up else "shares"


def _tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


def _require_untrained_circuits(first: nn.Module, second: nn.Module) -> None:
    """Refuse a module that was made earlier, and perhaps trained. A pretrained backbone has no quantum layer."""
    shared = {*map(id, first.parameters())} & {*map(id, second.parameters())}
    if any(id(weight) in shared for layer in quantum_layers(first) for weight in layer.parameters()):
        raise QuanvexError(
            "The model's function uses a quantum layer that was made outside it, whose weights may have seen the test "
            "images. Make the layers within the function."
        )


def _layout(module: nn.Module) -> str:
    """Hash each layer's plain attributes, such as its sizes or the share that it drops."""
    plain = (int, float, str, tuple)
    layout = []
    for path, layer in module.named_modules():
        attributes = {name: repr(value) for name, value in vars(layer).items() if isinstance(value, plain)}
        layout.append([path, {name: text for name, text in attributes.items() if "<" not in text}])
    weights = [(name, weight) for name, weight in module.named_parameters() if not nn.parameter.is_lazy(weight)]
    return digest(layout, [(name, weight.shape, weight.requires_grad) for name, weight in weights])


def _weights_of_every_seed(first: nn.Module, second: nn.Module) -> dict[str, Tensor]:
    """Return the entries of the state that two seeds leave alike."""
    others = second.state_dict()
    state = {key: value for key, value in first.state_dict().items() if isinstance(value, Tensor)}
    sized = {key: tensor for key, tensor in state.items() if not nn.parameter.is_lazy(tensor)}
    return {key: tensor for key, tensor in sized.items() if key in others and torch.equal(tensor, others[key])}


def _summary(module: nn.Module, parts: Sequence[QuantumPart]) -> list[str]:
    """Name the innermost layers in the order in which the module holds them. A quantum one is named by its place."""
    places = {part.path: str(place) for place, part in enumerate(parts)}
    innermost = [(path, layer) for path, layer in module.named_modules() if not any(layer.children())]
    return [places.get(path, type(layer).__name__) for path, layer in innermost]


def _own_noise(module: nn.Module) -> dict[str, Any]:
    """Return the noise of the module's own `qx.nn` layers, which a plan has once for all of a layer's circuits."""
    levels = [layer.noise.given() if isinstance(layer, CircuitLayer) else {} for layer in quantum_layers(module)]
    if any(first != second for first, second in itertools.pairwise(levels)):
        raise QuanvexError("The module's quantum layers differ in their qx.Noise. Give all the same, or use settings.")
    return levels[0] if levels else {}


def _require_no_hidden_circuit(twin: nn.Module, images: Tensor) -> None:
    """Refuse a module that still runs a simulator once its quantum layers are replaced: its twin would be quantum."""
    assert isinstance(twin, UserModule)
    try:
        with _modules_called() as called, torch.no_grad():
            twin.eval()(images.clone())
    except Exception as error:  # It is the user's code.
        raise QuanvexError(
            f"The module fails once its quantum layers are replaced by their classical twins. {one_line(error)}. Let "
            "forward call those layers, and read nothing else of them."
        ) from error
    simulator = next((name for name in called if name.startswith(_SIMULATORS)), None)
    if simulator:
        raise QuanvexError(
            f"The module runs a circuit through {simulator.partition('.')[0]} outside any layer that it holds, so no "
            "control could replace that circuit. Make it a submodule: qml.qnn.TorchLayer(qnode, weight_shapes), "
            "Qiskit's TorchConnector, or qx.nn.QuantumLayer. For several, use nn.ModuleList."
        )


@contextmanager
def _modules_called() -> Iterator[set[str]]:
    """Yield a set that receives the name of each Python module in which this thread calls a function."""
    called: set[str] = set()

    def note(frame: FrameType, event: str, argument: Any) -> None:
        called.add(frame.f_globals.get("__name__") or "")

    earlier = sys.getprofile()
    sys.setprofile(note)
    try:
        yield called
    finally:
        sys.setprofile(earlier)
