"""Pass one blank image through a plan, to learn its shapes and to refuse a wrong one before anything trains."""

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import nn

from quanvex.engines.preparing import probing
from quanvex.errors import QuanvexError
from quanvex.models.layers import Layer
from quanvex.models.plan import Branch, Plan
from quanvex.models.probation import require_reproducible
from quanvex.models.trust import blame
from quanvex.nn import AttentionPool, Committee, KernelMachine, Tokens
from quanvex.nn.swapping import circuit_layers
from quanvex.training.blending import Blending
from quanvex.training.devices import separate_random_state
from quanvex.training.learner import ReusedHead
from quanvex.training.support_vectors import SupportVectors

Shape = tuple[int, ...]

_INFERRED_SIZES = ("in_features", "in_channels", "num_features")  # what the lazy layers of PyTorch leave open


@dataclass(frozen=True)
class Rehearsed:
    """What became known of some layers by running them."""

    layers: list[Layer]  # with each lazy one replaced by the layer that it turns into
    shape: Shape  # of the output, with the batch axis
    trains: bool  # whether they have any weight to train
    is_fitted: bool  # whether any has a method `fit`, as scalers and reducers do
    weight_bytes: int


def output_shape(layers: Sequence[Layer], shape: Shape) -> Shape:
    """Return the shape of what these layers make of one sample.

    Args:
        layers: Descriptions of layers, which run in turn.
        shape: The shape of one sample, without the batch axis.

    Returns:
        The shape of its output, likewise.

    Examples:
        >>> from quanvex.plans import layer, output_shape
        >>> output_shape([layer("Conv2d", 1, 8, 3), layer("MaxPool2d", 2)], (1, 32, 32))
        (8, 15, 15)
    """
    return rehearse_layers(layers, (1, *shape)).shape[1:]


def output_width(layers: Sequence[Layer], shape: Shape) -> int:
    """Count the numbers that these layers make of one sample.

    Args:
        layers: Descriptions of layers, which run in turn.
        shape: The shape of one sample, without the batch axis.

    Returns:
        The width of the output once it is flattened.

    Examples:
        >>> from quanvex.plans import layer, output_width
        >>> output_width([layer("MaxPool2d", 2)], (1, 32, 32))
        256
    """
    return math.prod(output_shape(layers, shape))


def joined_shape(branches: Sequence[Branch]) -> Shape:
    """Return the shape of one sample's features, as the fitted layers or the head get them."""
    shapes = [output_shape(branch.layers, branch.preprocessing.shape) for branch in branches]
    return shapes[0] if len(shapes) == 1 else (sum(map(math.prod, shapes)),)


def rehearse(plan: Plan, classes: int) -> Plan:
    """Check that every stage runs and that each head gives one logit for each class. Return the plan to train."""
    branches = [_rehearse_branch(branch, classes) for branch in plan.branches]
    fitted = rehearse_layers(plan.fitted, (1, *joined_shape(branches)))
    head = _rehearse_head(plan.head, fitted.shape, classes)
    machines = [layer for layer in plan.layers if layer.is_a(KernelMachine)]
    if machines != (plan.head[-1:] if isinstance(plan.learner, SupportVectors) else []):
        raise QuanvexError(
            "A qx.nn.KernelMachine is the last layer of a head whose learner is SupportVectors, and only that."
        )
    if isinstance(plan.learner, ReusedHead):
        tuning = branches[0].tuning
        if tuning is None or tuning.head != head.layers or plan.fitted or len(branches) > 1:
            raise QuanvexError("A reused head is the head of the plan's only branch's tuning, with nothing fitted.")
    elif not head.trains:
        raise QuanvexError("The head has no weights to train. End it with a Linear layer.")
    if plan.decision and plan.decision.sensitivity is None and classes != 2:
        raise QuanvexError(f"A threshold for balanced accuracy is for two classes, but there are {classes}.")
    return plan.changed(branches=branches, fitted=fitted.layers, head=head.layers)


def _rehearse_branch(branch: Branch, classes: int) -> Branch:
    frozen, tuning = rehearse_layers(branch.frozen, (1, *branch.preprocessing.shape)), branch.tuning
    if frozen.is_fitted:
        raise QuanvexError("Frozen layers are never fitted. Put one with a method `fit` into the plan's `fitted`.")
    if branch.storage == "int8":
        last, following = branch.frozen[-1:], tuning.layers[:1] if tuning else []
        gives_bytes = any(layer.is_a(Tokens) and layer.arguments["rounded"] for layer in last)
        if not (gives_bytes and any(layer.is_a(AttentionPool) or layer.is_a(Committee) for layer in following)):
            raise QuanvexError('The storage "int8" is for rounded Tokens before a tuned AttentionPool or Committee.')
    if tuning:
        tuned = rehearse_layers(tuning.layers, frozen.shape)
        head = _rehearse_head(tuning.head, tuned.shape, classes)
        if isinstance(tuning.learner, Blending) and [layer.is_a(Committee) for layer in tuning.layers] != [True]:
            raise QuanvexError("The learner Blending is for a tuning whose only layer is a qx.nn.Committee.")
        if not (tuned.trains or head.trains):
            raise QuanvexError("The tuning has no weights to train. Put its layers into the branch's `frozen`.")
        tuning = tuning.changed(layers=tuned.layers, head=head.layers)
    return branch.changed(frozen=frozen.layers, tuning=tuning)


def _rehearse_head(layers: Sequence[Layer], shape: Shape, classes: int) -> Rehearsed:
    head = rehearse_layers(layers, shape)
    if head.is_fitted:
        raise QuanvexError("A head's layers are never fitted. Put one with a method `fit` into the plan's `fitted`.")
    if any(layer.is_a(nn.Softmax) for layer in layers[-1:]):
        raise QuanvexError("A head gives logits, and Quanvex applies the softmax. Remove the last layer.")
    if head.shape != (1, classes):
        raise QuanvexError(
            f"A head must give the shape (1, {classes}) for one sample, a logit for each of the {classes} classes, "
            f"but it gives {head.shape}."
        )
    return head


def rehearse_layers(layers: Sequence[Layer], shape: Shape) -> Rehearsed:
    """Run the layers in turn on zeros of this shape, which includes the batch axis."""
    steps = []
    for layer in layers:
        steps.append(_rehearse_layer(layer.model_dump_json(), shape))
        shape = steps[-1].shape
    trains, is_fitted = any(step.trains for step in steps), any(step.is_fitted for step in steps)
    size = sum(step.weight_bytes for step in steps)
    return Rehearsed([step.layers[0] for step in steps], shape, trains, is_fitted, size)


@functools.lru_cache(maxsize=1024)  # A recipe's controls and variants share most of their layers.
def _rehearse_layer(description: str, shape: Shape) -> Rehearsed:
    layer = Layer.model_validate_json(description)
    with _blamed_on(layer, shape), separate_random_state(), torch.no_grad(), probing():
        module = layer.build().eval()
        is_lazy = any(map(nn.parameter.is_lazy, module.state_dict(keep_vars=True).values()))
        output = module(torch.zeros(shape))
    if not isinstance(output, torch.Tensor):
        raise QuanvexError(f"A layer must return one tensor, but {layer.kind} returns a {type(output).__name__}.")
    given = layer.circuits
    if any(inner.circuit not in given for inner in circuit_layers(module)):
        raise QuanvexError(
            f"{layer.kind} makes a circuit of its own, which the controls and the report could not find. Give it the "
            f"circuit as an argument, as in layer({layer.kind}, circuit)."
        )
    if given and not circuit_layers(module):
        raise QuanvexError(f"{layer.kind} is given a circuit, but holds no qx.nn.QuantumLayer or qx.nn.Quanv2d.")
    if is_lazy:
        layer = _sized(layer, module)
    if layer.origin and layer.circuits_become is None:
        with _blamed_on(layer, shape), probing():
            # A layer that stays in its own library may draw shots, and so its module is tried without it.
            require_reproducible(layer.as_classical() if layer.left_in else layer, shape)
    trains = any(parameter.requires_grad for parameter in module.parameters())
    if layer.is_module:  # Qiskit's layers may cut off the gradient of all before them.
        with _blamed_on(layer, shape), separate_random_state(), torch.enable_grad(), probing():
            trains = module(torch.ones(shape)).requires_grad
    size = sum(tensor.nbytes for tensor in module.state_dict().values())
    return Rehearsed([layer], tuple(output.shape), trains, hasattr(module, "fit"), size)


@contextmanager
def _blamed_on(layer: Layer, shape: Shape) -> Iterator[None]:
    try:
        yield
    except QuanvexError as error:
        raise QuanvexError(blame(error) or str(error)) from error
    except Exception as error:  # A layer may be anyone's code.
        raise QuanvexError(f"The layer {layer.kind} fails on the shape {shape}: {blame(error) or error}") from error


def _sized(lazy: Layer, module: nn.Module) -> Layer:
    """Describe what a lazy layer has turned into, so that its weights are drawn when it is built, under a seed."""
    if lazy.origin is not None:
        raise QuanvexError(f"{lazy.kind} holds a lazy layer, whose weights no seed would reach. Give it its sizes.")
    sizes = {name: getattr(module, name) for name in _INFERRED_SIZES if hasattr(module, name)}
    return lazy.changed(kind=type(module).__name__, arguments=lazy.arguments | sizes)
