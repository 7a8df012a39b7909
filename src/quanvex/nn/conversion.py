"""Convert one layer of PennyLane or Qiskit, and check the result against the original."""

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from quanvex.circuits import BaseCircuit
from quanvex.errors import QuanvexError
from quanvex.nn.converted import ConvertedLayer, Interface
from quanvex.nn.foreign import ForeignLayer

TOLERANCE = 1e-5  # of a value or a gradient, relative to the largest if that is above 1


@dataclass(frozen=True)
class Call:
    """One call of a layer, as it was watched."""

    inputs: Tensor
    outputs: Tensor
    wants_gradient: bool  # whether something before the layer would learn through it


@dataclass(frozen=True)
class Conversion:
    """A circuit that does what a layer does, and the largest difference that the check found."""

    circuit: BaseCircuit
    interface: Interface
    difference: float


class _CannotRunError(QuanvexError):
    """The original fails on the inputs of a check."""


@contextmanager
def calls_of(layers: Sequence[nn.Module]) -> Iterator[dict[nn.Module, list[Call]]]:
    """Yield a dictionary that receives each call of these layers, in the order of their first calls."""
    calls: dict[nn.Module, list[Call]] = {}

    def keep(layer: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any], outputs: Tensor) -> None:
        inputs = next(iter([*arguments, *keywords.values()]), None)
        if isinstance(inputs, Tensor):
            call = Call(inputs.detach().clone(), outputs.detach().clone(), inputs.requires_grad)
            calls.setdefault(layer, []).append(call)

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(keep, with_kwargs=True))
        yield calls


def converted(layer: nn.Module, circuit: BaseCircuit, interface: Interface, memo: dict[int, Any]) -> ConvertedLayer:
    """Return our layer for this one, with the copies of its parameters that `copy.deepcopy` makes with this memo."""
    parameters = dict(layer.named_parameters(recurse=False, remove_duplicate=False))
    return ConvertedLayer(circuit, interface, copy.deepcopy(parameters, memo)).train(layer.training)


def convert(foreign: ForeignLayer, shapes: Sequence[torch.Size] = (), guesses: Sequence[int] = ()) -> Conversion:
    """Convert a layer that is called with inputs of these `shapes`. Without any, its width is found by trying.

    Raises:
        QuanvexError: With the reason, if the layer cannot be converted or the result does not agree with it.
    """
    foreign.require_convertible()
    widths = list(dict.fromkeys(shape[-1] for shape in shapes))
    if len(widths) > 1:
        raise QuanvexError("It is called with rows of several widths.")
    batched = {len(shape) > 1 for shape in shapes} or {False, True}
    errors = []
    for width in widths or dict.fromkeys([*guesses, *foreign.likely_widths()]):
        try:
            original = _Original(foreign, width, batched)
            return original.compared_with(foreign.circuit(width))
        except _CannotRunError as error:
            errors.append(error)
    raise errors[0]


class _Original:
    """An exact copy of a layer at other weights, with random inputs on which it runs."""

    def __init__(self, foreign: ForeignLayer, width: int, batched: set[bool]) -> None:
        self._foreign, self._width, self._layer = foreign, width, foreign.exact_copy()
        self._generator = torch.Generator().manual_seed(0)
        self._layer.requires_grad_(False)
        for parameter in self._layer.parameters():  # Weights at zero would hide most mistakes.
            parameter.add_(self._uniform(parameter.shape))
        # A QNode that indexes one row may run on a batch by accident, if the batch's size divides the width.
        rows = next(size for size in (3, 5, 7, 11, 13) if width % size)
        shapes = [(rows, width) if is_batch else (width,) for is_batch in sorted(batched)]
        self._trials: list[tuple[Tensor, Callable[[Tensor], Tensor], Tensor]] = []
        failures = []
        for shape in shapes:
            inputs = self._uniform(shape)
            for prepare in (torch.clone, _normalised):  # An amplitude embedding may insist on a norm of 1.
                try:
                    with torch.enable_grad(), warnings.catch_warnings(action="ignore"):
                        self._trials.append((inputs, prepare, self._layer(prepare(inputs))))
                    break
                except Exception as error:  # It is the user's code.
                    failures.append(error)
        if not self._trials:
            raise _CannotRunError(f"It fails on rows of {width} inputs: {_first_line(failures[0])}.")
        if any(outputs.requires_grad for _, _, outputs in self._trials):
            raise QuanvexError("Its circuit reads a trained tensor that is not among its own weights.")

    def compared_with(self, circuit: BaseCircuit) -> Conversion:
        """Check a circuit's values, and its gradients for the inputs and the weights."""
        interface = interface_of(self._foreign, [(inputs, outputs) for inputs, _, outputs in self._trials])
        if interface.outputs != circuit.n_outputs:
            raise QuanvexError(f"It gives {interface.outputs} outputs, but its circuit {circuit.n_outputs}.")
        self._layer.requires_grad_(True)
        ours, differences = converted(self._layer, circuit, interface, memo={}), []
        for inputs, prepare, outputs in self._trials:
            direction = self._uniform(outputs.shape).to(outputs.dtype)
            try:
                expected = _values_and_gradients(self._layer, inputs, prepare, direction)
            except Exception as error:
                raise QuanvexError(
                    f"Its own gradient fails, so ours cannot be checked: {_first_line(error)}."
                ) from error
            found = _values_and_gradients(ours, inputs, prepare, direction)
            for name, wanted in expected.items():
                if name == "gradients":  # The parameter-shift rule has none for a padded amplitude embedding.
                    wanted = wanted.where(wanted.isfinite(), found[name])
                differences.append(float((found[name] - wanted).abs().max() / wanted.abs().max().clamp(min=1)))
                if not differences[-1] <= TOLERANCE:
                    raise QuanvexError(
                        f"Its {name} differ by {differences[-1]:.1e} from those of its circuit, simulated exactly "
                        "and row by row."
                    )
        return Conversion(circuit, interface, max(differences))

    def _uniform(self, shape: Sequence[int]) -> Tensor:
        """Draw numbers that suit arcsin, log and their like."""
        return 0.1 + 0.8 * torch.rand(shape, generator=self._generator, dtype=torch.float64)


def interface_of(foreign: ForeignLayer, calls: Sequence[tuple[Tensor, Tensor]]) -> Interface:
    """Tell a layer's interface from the inputs and outputs of some calls."""
    single = next((tuple(outputs.shape) for inputs, outputs in calls if inputs.ndim == 1), None)
    row, batch_second = single, False
    for inputs, outputs in calls:
        batch, shape = tuple(inputs.shape[:-1]), tuple(outputs.shape)
        if batch:
            batch_second = len(shape) == len(batch) + 2 and foreign.library == "PennyLane"
            row = (shape[0], shape[-1]) if batch_second else shape[len(batch) :]
    assert row is not None
    width = calls[0][0].shape[-1]
    single = row if single is None else single
    return Interface(width, row, single, batch_second, foreign.passes_gradient, foreign.always_float32)


def _values_and_gradients(
    layer: nn.Module, inputs: Tensor, prepare: Callable[[Tensor], Tensor], direction: Tensor
) -> dict[str, Tensor]:
    inputs = inputs.clone().requires_grad_()
    variables = [inputs, *(parameter for parameter in layer.parameters() if parameter.numel())]
    with torch.enable_grad(), warnings.catch_warnings(action="ignore"):
        outputs = layer(prepare(inputs))
        total = (outputs * direction).sum() + 0 * inputs.sum()
        gradients = torch.autograd.grad(total, variables, allow_unused=True, materialize_grads=True)
    return {"values": outputs.detach(), "gradients": torch.cat([gradient.flatten() for gradient in gradients])}


def _normalised(inputs: Tensor) -> Tensor:
    return nn.functional.normalize(inputs, dim=-1)


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0].rstrip(".")
