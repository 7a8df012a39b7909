"""Layers as data, and the PyTorch modules that are built from them."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

import quanvex.nn
from quanvex.circuits import BaseCircuit, Noise, circuit_from_dict
from quanvex.errors import QuanvexError
from quanvex.models.measured import MeasuredGrid
from quanvex.models.trust import Origin, find_class, origin_of_layer
from quanvex.models.user_module import build_user_module, describe_user_module
from quanvex.nn.backbones import backbone_arguments
from quanvex.nn.swapping import classical_twin, quantum_layers, swap_circuits
from quanvex.training.devices import seeded

# These need no name in a description.
_PLAIN_ARGUMENTS = ("circuit", "in_features", "out_features", "in_channels", "out_channels", "num_features")


class Layer(BaseModel):
    """The description of one layer, from which it can be built again. Make one with `layer`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: str  # the name of its class
    arguments: dict[str, Any] = {}  # as JSON, in which a circuit is a dictionary and a tuple is {"tuple": [...]}
    origin: Origin | None = None  # This is None for the layers of `torch.nn` and `qx.nn`.
    noise: dict[str, int | float] = {}  # on every circuit within it
    measured: MeasuredGrid | None = None  # what a backend gave for a fixed quanvolution, in place of a simulation
    circuits_become: Literal["frozen", "classical"] | None = None  # in a control
    frozen_seed: int | None = None  # If it has one, its weights are drawn with this seed and never train.
    is_module: bool = False  # whether `kind` is a user's function that builds a whole network, as `examine` describes

    @property
    def circuits(self) -> list[BaseCircuit]:
        """Return the circuits that the layer runs."""
        if self.circuits_become == "classical":
            return []
        return [circuit_from_dict(described) for described in _circuits_in(self.arguments)]

    @property
    def has_circuit(self) -> bool:
        """Say whether the layer runs a circuit, in Quanvex or in another library."""
        return self.circuits_become != "classical" and (any(_circuits_in(self.arguments)) or bool(self.left_in))

    @property
    def left_in(self) -> list[str]:
        """Return the library of each quantum layer within it that could not be converted, and so runs there."""
        if not self.is_module or self.circuits_become == "classical":
            return []
        return [part["library"] for part in self.arguments["parts"] if part["circuit"] is None]

    @property
    def trains_a_circuit(self) -> bool:
        """Say whether it has a circuit with weights that a gradient would move."""
        is_fixed = self.frozen_seed is not None or self.circuits_become == "frozen"
        if is_fixed or (self.is_a(quanvex.nn.QuanvBank) and not self.arguments["trained"]):
            return False
        if self.is_module:
            return self.has_circuit and any(part["trains"] for part in self.arguments["parts"])
        return any(circuit.n_weights for circuit in self.circuits)

    def describe(self) -> str:
        """Say what the layer is: in its own words if it is ours and has some, and else as it would be typed.

        A user's own class is never asked, since a report runs no code of the run's author.
        """
        if self.is_module:
            return describe_user_module(_from_json(self.arguments, _named), self.circuits_become)
        kind: Any = None if self.origin else _library_class(self.kind)
        arguments = _from_json(self.arguments, _named)
        if kind is not None:  # A lazy layer got its input size last.
            bound = inspect.signature(kind).bind(**arguments)
            arguments = {name: arguments[name] for name in bound.arguments if name in arguments} | arguments
        if hasattr(kind, "describe"):
            bound.apply_defaults()
            text = kind.describe(bound.arguments)
        elif arguments:
            text = f"{self.kind}({', '.join(_as_typed(*argument) for argument in arguments.items())})"
        else:
            text = self.kind
        if self.circuits_become == "classical":
            return f"a linear map with tanh for each circuit of {text}"
        if self.circuits_become == "frozen" or self.frozen_seed is not None:
            return f"{text}, at its starting weights"
        return text

    def as_classical(self) -> Self:
        """Return a copy in which each circuit is its classical twin."""
        return self.changed(circuits_become="classical", noise={}, frozen_seed=None) if self.has_circuit else self

    def is_a(self, kind: type[nn.Module]) -> bool:
        """Say whether the layer is exactly this class of `torch.nn` or `qx.nn`."""
        return self.origin is None and self.kind == kind.__name__

    def changed(self, **fields: Any) -> Self:
        """Return a copy with other values in these fields."""
        return self.model_copy(update=fields)

    def with_circuits(self, change: Callable[[BaseCircuit], BaseCircuit]) -> Self:
        """Return a copy in which each circuit is changed."""
        return self.changed(arguments=_to_json(_from_json(self.arguments, change)))

    def build(self) -> nn.Module:
        """Build the module, with random weights."""
        cpu = torch.device("cpu")
        with nullcontext() if self.frozen_seed is None else seeded(cpu, "frozen", self.frozen_seed):
            module = self._build_unchanged_or_classical()
        if self.circuits_become == "frozen":
            for circuit_layer in quantum_layers(module):
                circuit_layer.requires_grad_(False)
        if self.noise:
            noise = Noise(**self.noise)  # type: ignore[arg-type]
            module = swap_circuits(module, lambda circuit_layer: circuit_layer.under(noise))
        if self.measured:
            module = swap_circuits(module, self.measured.in_place_of)
        return module if self.frozen_seed is None else _Frozen(module)

    def _build_unchanged_or_classical(self) -> nn.Module:
        arguments, classical = _from_json(self.arguments, lambda circuit: circuit), self.circuits_become == "classical"
        if self.is_module:
            assert self.origin is not None
            return build_user_module(find_class(self.origin, self.kind), arguments, classical=classical)
        module = _class_named(self.kind, self.origin)(**arguments)
        return swap_circuits(module, classical_twin) if classical else module


class _Frozen(nn.Module):
    """A layer among trained ones that keeps its weights, and behaves in training as it does in prediction."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return self

    def forward(self, inputs: Tensor) -> Tensor:
        return self.module(inputs)


def layer(kind: type[nn.Module] | str, /, *args: Any, **keywords: Any) -> Layer:
    """Describe a layer by its class and by the arguments that you would build it with.

    Args:
        kind: A class of `torch.nn` or `qx.nn`, or its name, or a `torch.nn.Module` class of your own. The layer
            takes one tensor and returns one. A class of your own gets any circuit that it runs as an argument.
        *args: The class's arguments: numbers, text, None, circuits, and lists, tuples and dictionaries of those.
        **keywords: Its keyword arguments, likewise.

    Returns:
        The description, for a `Plan`.

    Examples:
        >>> import torch
        >>> from quanvex.plans import layer
        >>> layer(torch.nn.Conv2d, 1, 8, kernel_size=(3, 5)).build()
        Conv2d(1, 8, kernel_size=(3, 5), stride=(1, 1))
    """
    name, origin = _name_and_origin(kind)
    signature = inspect.signature(_class_named(name, origin).__init__)
    try:
        bound = signature.bind(None, *args, **keywords).arguments
    except TypeError as error:
        raise QuanvexError(f"{name} cannot be built with these arguments: {error}.") from None
    arguments: dict[str, Any] = {}
    for key, value in list(bound.items())[1:]:
        if signature.parameters[key].kind == inspect.Parameter.VAR_POSITIONAL:
            raise QuanvexError(f"Give the arguments of {name} by name. For layers within layers, write a class.")
        if signature.parameters[key].kind == inspect.Parameter.VAR_KEYWORD:
            arguments |= value
        else:
            arguments[key] = value
    noise = arguments.pop("noise").given() if origin is None and isinstance(arguments.get("noise"), Noise) else {}
    return Layer(kind=name, arguments=_to_json(arguments), origin=origin, noise=noise)


def module_layer(function: str, origin: Origin, arguments: dict[str, Any], noise: dict[str, Any]) -> Layer:
    """Describe the network that a user's function builds. `build_user_module` reads the arguments."""
    return Layer(kind=function, origin=origin, arguments=_to_json(arguments), noise=noise, is_module=True)


def dense(*widths: int) -> list[Layer]:
    """Describe linear layers from each width to the next, with ReLU between them.

    Args:
        *widths: The number of inputs, then of each layer's outputs.

    Returns:
        The layers, of which the last is linear.

    Examples:
        >>> from quanvex.plans import dense
        >>> [described.kind for described in dense(64, 16, 2)]
        ['Linear', 'ReLU', 'Linear']
    """
    layers = []
    for inputs, outputs in pairwise(widths):
        layers += [layer(nn.Linear, inputs, outputs), layer(nn.ReLU)]
    return layers[:-1]


def backbone(
    name: str,
    size: int,
    *,
    weights: str | None = None,
    two_depths: bool | None = None,
    trained_share: float | None = None,
    rate_scale: float | None = None,
    pixels: int | None = None,
) -> Layer:
    """Describe a pretrained network from timm, which turns (N, 3, size, size) in [0, 1] into (N, channels, h, w).

    Args:
        name: Any timm model's name.
        size: The side of the images.
        weights: A file with the weights. Without one they are downloaded when training starts.
        two_depths: Whether the maps from two thirds of the way through are stacked with the last ones.
        trained_share: The share of its weight tensors, counted from the end, that may train. By default none does.
        rate_scale: The factor on their learning rate.
        pixels: A side at which the image is passed on beside the maps, for the CNNs of a `qx.nn.Committee`.

    Returns:
        A `qx.nn.Backbone` layer, with the name pinned to one set of weights.

    Examples:
        >>> from quanvex.plans import backbone, output_shape
        >>> output_shape([backbone("resnet18", 64)], (3, 64, 64))
        (512, 2, 2)
    """
    options = {"two_depths": two_depths, "trained_share": trained_share, "rate_scale": rate_scale, "pixels": pixels}
    given = {key: value for key, value in options.items() if value is not None}
    return layer(quanvex.nn.Backbone, **backbone_arguments(name, size, weights, two_depths=bool(two_depths)), **given)


def describe_in_turn(layers: Sequence[Layer]) -> str:
    """Describe the layers one after another, without those that compute nothing."""
    return " → ".join(filter(None, (described.describe() for described in layers)))


def build(layers: Sequence[Layer]) -> nn.Sequential:
    """Build the layers with random weights."""
    return nn.Sequential(*(described.build() for described in layers))


def build_pretrained(layers: Sequence[Layer]) -> nn.Sequential:
    """Build the layers with the published weights of each that has some."""
    module = build(layers)
    load_pretrained(module)
    return module


def build_frozen(layers: Sequence[Layer]) -> nn.Sequential:
    """Build a frozen stage, the same every time: each layer's random weights are seeded by its place."""
    modules = []
    for place, described in enumerate(layers):
        with seeded(torch.device("cpu"), "frozen", place):
            modules.append(build_pretrained([described])[0])
    return nn.Sequential(*modules).eval()


def load_pretrained(module: nn.Module) -> None:
    """Give every backbone within a module its published weights."""
    for part in module.modules():
        if isinstance(part, quanvex.nn.Backbone):
            part.load_pretrained()


def _name_and_origin(kind: Any) -> tuple[str, Origin | None]:
    if isinstance(kind, str):
        return kind, None
    if isinstance(kind, nn.Module):
        raise QuanvexError(f"Give a layer's class and its arguments apart, as in layer({type(kind).__name__}, ...).")
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise QuanvexError(f"A layer is a class derived from torch.nn.Module, but got {kind!r}.")
    if _library_class(kind.__name__) is kind:
        return kind.__name__, None
    return kind.__qualname__, origin_of_layer(kind)


def _library_class(name: str) -> Any:
    return getattr(quanvex.nn, name, None) or getattr(nn, name, None)


def _class_named(name: str, origin: Origin | None) -> type[nn.Module]:
    found = _library_class(name) if origin is None else find_class(origin, name)
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise QuanvexError(
            f"Neither torch.nn nor qx.nn has a layer {name!r}. For a layer of your own, give its class. If a stored "
            "model names this one, upgrade Quanvex and PyTorch."
        )
    return found


def _named(circuit: BaseCircuit) -> str:
    return f"{circuit.wires}-{circuit.WIRE} circuit"


def _as_typed(name: str, value: Any) -> str:
    """Write one argument. A text or a collection may hold a path or a user's data, and a report is passed on."""
    if name in _PLAIN_ARGUMENTS and (isinstance(value, int) or str(value).endswith(" circuit")):
        return str(value)
    is_numbers = isinstance(value, tuple) and len(value) <= 4 and all(isinstance(item, int) for item in value)
    return f"{name}={value}" if is_numbers or isinstance(value, int | float | None) else f"{name}=…"


def _is_circuit(value: Any) -> bool:
    return isinstance(value, dict) and "gates" in value and "expect" in value


def _circuits_in(value: Any) -> Iterator[dict[str, Any]]:
    if _is_circuit(value):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _circuits_in(item)


def _to_json(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, BaseCircuit):
        return value.to_dict()
    if isinstance(value, tuple):
        return {"tuple": [_to_json(item) for item in value]}
    if isinstance(value, list):
        return [_to_json(item) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _to_json(item) for key, item in value.items()}
    if value is None or isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise QuanvexError(
        "A layer's arguments are saved with the model, so they are finite numbers, text, None, circuits, and lists, "
        f"tuples or dictionaries of those, but got a {type(value).__name__}. Make it within a class of your own."
    )


def _from_json(value: Any, change: Callable[[BaseCircuit], Any]) -> Any:
    if _is_circuit(value):
        return change(circuit_from_dict(value))
    if isinstance(value, list):
        return [_from_json(item, change) for item in value]
    if isinstance(value, dict) and list(value) == ["tuple"]:
        return tuple(_from_json(value["tuple"], change))
    if isinstance(value, dict):
        return {key: _from_json(item, change) for key, item in value.items()}
    return value
