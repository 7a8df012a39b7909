"""A user's whole network as one layer of a plan: built by their function, with our layers for its quantum ones."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from quanvex.circuits import BaseCircuit
from quanvex.errors import QuanvexError
from quanvex.nn import Quanv2d
from quanvex.nn.base import CircuitLayer
from quanvex.nn.conversion import converted
from quanvex.nn.converted import Interface, OutputRange, RowTwin
from quanvex.nn.foreign import ForeignLayer
from quanvex.nn.swapping import classical_twin, copy_with
from quanvex.training.devices import separate_random_state

# What a module returns: a value for each class, or for two classes one value, which speaks for the second.
Answer = Literal["logits", "probabilities", "logit", "probability"]
_LEAST_PROBABILITY = 1e-7
_MOST_NAMED_LAYERS = 24  # Those of a larger module are counted.
_ENDS_OF_TWINS = {"signed": "tanh", "shares": "a sigmoid", "distribution": "a softmax"}


@dataclass(frozen=True)
class QuantumPart:
    """One quantum layer within a user's module.

    Attributes:
        path: Its path in the module.
        library: "PennyLane", "Qiskit" or "Quanvex".
        circuit: Its circuit, or None if it stays in its own library.
        wires: Its qubits or modes, or 0 if they are unknown.
        trains: Whether it has weights that train.
        interface: The fields of its `Interface`, or None for a quanvolution.
        output_range: The range of its outputs, which its twin keeps.
    """

    path: str
    library: str
    circuit: BaseCircuit | None
    wires: int
    trains: bool
    interface: dict[str, Any] | None
    output_range: OutputRange

    def as_argument(self) -> dict[str, Any]:
        """Return the part as a layer's argument, in which the controls can find its circuit."""
        return asdict(self) | {"circuit": self.circuit}

    def describe(self, circuits_become: str | None) -> str:
        """Say what runs in its place: in the model, or in the control whose circuits are "classical" or "frozen"."""
        if circuits_become == "classical":
            is_narrow = self.interface and Interface(**self.interface).outputs < self.wires
            body = f"a hidden layer of {self.wires} units" if is_narrow else "a linear map"
            return f"{body} with {_ENDS_OF_TWINS[self.output_range]}"
        text = str(self.circuit or f"{self.library} circuit")
        return f"{text} at its starting weights" if circuits_become == "frozen" else text

    def in_place_of(self, layer: nn.Module, *, classical: bool) -> nn.Module:
        """Return what runs in place of the user's layer: ours with this circuit, or if `classical` its twin."""
        if classical:
            if isinstance(layer, Quanv2d):
                return classical_twin(layer)
            return RowTwin(Interface(**self.interface or {}), self.wires, self.output_range)
        if self.circuit is None:
            ForeignLayer.of(layer).allow_batch_gradients()
            return layer
        if isinstance(layer, CircuitLayer):
            return layer if layer.circuit == self.circuit else layer.with_circuit(self.circuit)
        parameters = {id(parameter): parameter for parameter in layer.parameters()}  # They are taken, and not copied.
        return converted(layer, self.circuit, Interface(**self.interface or {}), parameters)


class UserModule(nn.Module):
    """The user's module, from images in float32 to one logit for each class.

    `answers` says what the module returns in training and outside it.
    """

    def __init__(self, module: nn.Module, answers: Sequence[Answer]) -> None:
        super().__init__()
        self.module, self._answers = module, answers

    def forward(self, images: Tensor) -> Tensor:
        # The reshaping gives back the batch axis that `squeeze()` takes from a single image.
        values = run_on(self.module, images).reshape(images.shape[0], -1).float()
        answer = self._answers[0] if self.training else self._answers[1]
        if answer == "logit":
            return torch.cat([torch.zeros_like(values), values], 1)
        if answer == "probability":
            values = torch.cat([1 - values, values], 1)
        return values if answer == "logits" else values.clamp(min=_LEAST_PROBABILITY).log()


def run_on(module: nn.Module, images: Tensor) -> Any:
    """Call a module with images in the precision of its first weights."""
    return module(images.to(_precision_of(module)))


def _precision_of(*modules: nn.Module) -> torch.dtype:
    """Return the precision of the first weights that these modules have."""
    return next((weight.dtype for module in modules for weight in module.parameters()), torch.float32)


def build_user_module(function: Callable[..., Any], arguments: Mapping[str, Any], *, classical: bool) -> UserModule:
    """Build the layer that `examine` has described, with random weights."""
    module = call_function(function, arguments["keywords"])
    if arguments["shares_weights"]:  # Otherwise one fold would start from what another has learned.
        module = copy_with(module, {})
    holder = UserModule(module, arguments["answers"])
    for part in (QuantumPart(**fields) for fields in arguments["parts"]):
        try:
            layer = module.get_submodule(part.path)
        except AttributeError:
            raise QuanvexError(f"The module has no layer {part.path!r}, which it had when it was trained.") from None
        replacement = part.in_place_of(layer, classical=classical)
        if classical:
            replacement.to(_precision_of(layer, module))
        for path, candidate in list(holder.named_modules(remove_duplicate=False)):
            if candidate is layer:
                holder.set_submodule(path, replacement)
    if any(map(nn.parameter.is_lazy, holder.state_dict(keep_vars=True).values())):
        with torch.no_grad():  # Lazy layers draw their weights now, under the task's seed.
            holder.eval()(torch.rand(2, *arguments["shape"]))
    return holder.train()


def describe_user_module(arguments: Mapping[str, Any], circuits_become: str | None) -> str:
    """List the module's layers without running its code. In these `arguments`, each circuit is its name."""
    names = []
    for name in arguments["summary"]:
        if name.isdigit():  # It is the place of a quantum layer.
            name = QuantumPart(**arguments["parts"][int(name)]).describe(circuits_become)
        names.append(name)
    if len(names) > _MOST_NAMED_LAYERS:
        names = [name if count == 1 else f"{count} x {name}" for name, count in Counter(names).items()]
    return f"a module of {', '.join(names)}"


def call_function(function: Callable[..., Any], keywords: Mapping[str, Any]) -> nn.Module:
    """Call the user's function. A seed or a precision that it sets reaches nothing that comes after it."""
    seed = int(torch.randint(2**31, ()))
    with separate_random_state(), _qiskit_seeded(seed):
        torch.manual_seed(seed)
        module = function(**keywords)
    if not isinstance(module, nn.Module):
        raise QuanvexError(
            f"The model's function must return a torch.nn.Module, but returns a {type(module).__name__}."
        )
    return module.cpu()


@contextmanager
def _qiskit_seeded(seed: int) -> Iterator[None]:
    """Seed the generator from which Qiskit's tutorials draw starting weights."""
    utilities = sys.modules.get("qiskit_machine_learning.utils")
    if utilities is None:
        yield
        return
    settings = utilities.algorithm_globals
    earlier, settings.random_seed = settings.random_seed, seed
    try:
        yield
    finally:
        settings.random_seed = earlier
