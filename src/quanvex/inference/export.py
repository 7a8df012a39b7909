"""A saved model as one ONNX graph, which is checked against PyTorch."""

import copy
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from quanvex.data.preprocessing import LEAST_SPAN, LEVELS
from quanvex.engines.fock import Fock
from quanvex.errors import QuanvexError, extra
from quanvex.inference.predictor import Predictor
from quanvex.models.familiarity import FAMILIAR, REFUSALS, status_of_sample
from quanvex.models.network import Network
from quanvex.models.saved import SavedModel
from quanvex.models.trust import blame
from quanvex.nn.base import CircuitLayer
from quanvex.nn.swapping import circuit_layers, swap_circuits

PRODUCER = "quanvex"
TOLERANCE = 1e-4

_OUTPUT, _STATUS = "probabilities", "status"
_PROBES_FOR_A_CUTOFF = 16
_CHECKED_BATCHES = (1, 7)
_MOST_BYTES = 2_000_000_000  # of one Protocol Buffers message


class _FromResized(nn.Module):
    """The network, after the scaling that `Preprocessing` does once it has resized an image."""

    def __init__(self, network: Network, saved: SavedModel) -> None:
        super().__init__()
        self.network, self._plan, self._as_one = network, saved.plan, saved.reading.unit != "image"

    def forward(self, *images: Tensor) -> Tensor:
        return self.network(*self._scaled(images), as_one=self._as_one)

    def _scaled(self, images: tuple[Tensor, ...]) -> list[Tensor]:
        pairs = zip(self._plan.branches, images, strict=True)
        return [_stretched(batch) if branch.preprocessing.stretch else _rounded(batch) for branch, batch in pairs]


class _StatusFromResized(_FromResized):
    """The check for blank and unfamiliar images, likewise."""

    def forward(self, *images: Tensor) -> Tensor:
        statuses = self.network.statuses(self._scaled(images), range(len(self.network.folds)))
        return status_of_sample(statuses) if self._as_one else statuses


@dataclass(frozen=True, eq=False)
class Graph:
    """A model's way from resized images to probabilities, in ONNX.

    Attributes:
        model: The `ModelProto`.
        inputs: The names of its inputs.
        difference: Its largest difference from PyTorch in a probability, on the images of a check.
    """

    model: Any
    inputs: list[str]
    difference: float = 0.0

    def copy(self) -> "Graph":
        return copy.deepcopy(self)

    def session(self) -> Any:
        runtime = extra("onnxruntime", "onnx")
        return runtime.InferenceSession(self.model.SerializeToString(), providers=["CPUExecutionProvider"])


def _rounded(images: Tensor) -> Tensor:
    return (images.clamp(0, 1) * LEVELS).round() * (1 / LEVELS)


def _stretched(images: Tensor) -> Tensor:
    low = images.amin((1, 2, 3), keepdim=True)
    span = images.amax((1, 2, 3), keepdim=True) - low
    factor = torch.where(span > LEAST_SPAN, LEVELS / span.clamp(min=LEAST_SPAN), 0)
    return ((images - low) * factor).round() * (1 / LEVELS)


def to_graph(predictor: Predictor, fold: int | None = None) -> Graph:
    """Trace the mean of the folds' models, or one of them, and check it against PyTorch."""
    saved, network = predictor.saved, predictor.network.only(fold)
    for library in ("onnx", "onnxruntime", "onnxscript"):
        extra(library, "onnx")
    saved.plan.require_converted("an ONNX form")
    if sum(tensor.nbytes for tensor in network.state_dict().values()) > _MOST_BYTES:
        raise QuanvexError("An ONNX file holds at most 2 GB, and this model's folds hold more. Train with fewer folds.")
    branches = saved.plan.branches
    names = ["image"] if len(branches) == 1 else [f"image_{place}" for place in range(len(branches))]
    has_fock = any(layer.engine == Fock.name for layer in circuit_layers(network))
    if has_fock:
        with torch.no_grad():  # This call finds the cutoff, if none was given.
            _FromResized(network, saved)(*_probes(saved, _PROBES_FOR_A_CUTOFF))
    module = _FromResized(swap_circuits(network, CircuitLayer.settled), saved)
    program = _trace(module, _probes(saved, 3), names)
    loops = isinstance(program.model.graph.inputs[0].shape[0], int)  # A Python loop over the batch fixes its size.
    if loops and saved.reading.unit != "image":
        raise QuanvexError("This model loops over its batch in Python, so its graph could not take a whole volume.")
    if loops:
        program = _trace(module, _probes(saved, 1), [f"one_{name}" for name in names], "one_sample")
    # Folds that tuned only the end of a backbone have the rest in common, which then is stored and run once.
    passes = extra("onnx_ir.passes.common", "onnx")
    passes.DeduplicateHashedInitializersPass()(program.model)
    passes.CommonSubexpressionEliminationPass()(program.model)
    graph = program.model_proto
    _forget_source(graph.graph)
    if loops:
        graph.graph.CopyFrom(_for_each_sample(graph.graph, saved, names))
    # A cutoff that was fixed just now agrees with the converged readout to 1% only, so its layers are the reference.
    reference = module if has_fock else _FromResized(network, saved)
    return Graph(graph, names, _checked_difference(Graph(graph, names), reference, saved))


def to_file(graph: Graph, predictor: Predictor, *, answer_all: bool) -> bytes:
    """Return the file's content: the graph, the model's check for unfamiliar images, and the metadata."""
    onnx, saved, model = extra("onnx", "onnx"), predictor.saved, graph.model
    if saved.has_checks:
        check = _trace(_StatusFromResized(predictor.network, saved), _probes(saved, 3), graph.inputs, _STATUS)
        _add_status(model.graph, check.model_proto.graph, answer_all=answer_all)
    model.producer_name, model.producer_version = PRODUCER, version("quanvex")
    about = metadata(saved, graph.inputs)
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in about.items()})
    return model.SerializeToString()


def _add_status(graph: Any, check: Any, *, answer_all: bool) -> None:
    """Give the graph the check's output. Unless it is to `answer_all`, a refused sample's probabilities become NaN."""
    onnx = extra("onnx", "onnx")
    _forget_source(check)
    onnx.compose.add_prefix_graph(check, "check/", rename_inputs=False, rename_outputs=False, inplace=True)
    if not answer_all:
        for node in graph.node:
            for names in (node.input, node.output):
                names[:] = ["unchecked" if name == _OUTPUT else name for name in names]
        constants = {"familiar": np.array(FAMILIAR), "nothing": np.array(np.nan, np.float32), "last": np.array([1])}
        check.initializer.extend(
            onnx.numpy_helper.from_array(value, f"mask/{name}") for name, value in constants.items()
        )
        masking = [
            ("Unsqueeze", [_STATUS, "mask/last"], ["mask/column"]),
            ("Equal", ["mask/column", "mask/familiar"], ["mask/answers"]),
            ("Where", ["mask/answers", "unchecked", "mask/nothing"], [_OUTPUT]),
        ]
        check.node.extend(onnx.helper.make_node(*node) for node in masking)
    graph.node.extend(check.node)
    graph.initializer.extend(check.initializer)
    graph.output.extend(check.output)


def _for_each_sample(body: Any, saved: SavedModel, names: list[str]) -> Any:
    """Return a graph that runs `body`, which takes batches of one, on each sample of a batch."""
    onnx = extra("onnx", "onnx")
    helper, rows = onnx.helper, [f"rows_of_{name}" for name in names]
    nodes = [helper.make_node("Unsqueeze", [name, "second_axis"], [row]) for name, row in zip(names, rows, strict=True)]
    nodes.append(helper.make_node("Scan", rows, ["stacked"], body=body, num_scan_inputs=len(names)))
    nodes.append(helper.make_node("Squeeze", ["stacked", "second_axis"], [_OUTPUT]))

    def batch_of(name: str, shape: tuple[int, ...]) -> Any:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])

    inputs = [
        batch_of(name, branch.preprocessing.shape) for name, branch in zip(names, saved.plan.branches, strict=True)
    ]
    second_axis = onnx.numpy_helper.from_array(np.array([1], np.int64), "second_axis")
    return helper.make_graph(nodes, "batch", inputs, [batch_of(_OUTPUT, (len(saved.classes),))], [second_axis])


def _trace(module: nn.Module, images: list[Tensor], names: list[str], output: str = _OUTPUT) -> Any:
    batch = torch.export.Dim("batch", min=1)
    try:
        with _hushed():
            return torch.onnx.export(
                module.eval(),
                tuple(images),
                input_names=names,
                output_names=[output],
                dynamic_shapes=(tuple({0: batch} for _ in names),) if len(images[0]) > 1 else None,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = error.__cause__ or error
        reason = (blame(cause) or str(cause)).strip().splitlines()[0]
        raise QuanvexError(f"PyTorch cannot write this model's layers as ONNX. {reason}") from error


def _checked_difference(graph: Graph, reference: nn.Module, saved: SavedModel) -> float:
    session, names, differences = graph.session(), graph.inputs, []
    for size in _CHECKED_BATCHES:
        images = _probes(saved, size)
        with torch.no_grad():
            expected = reference(*images).numpy()
        (found,) = session.run(None, {name: batch.numpy() for name, batch in zip(names, images, strict=True)})
        differences.append(np.abs(found - expected).max())
    worst = float(np.max(differences))
    if not worst <= TOLERANCE:
        raise QuanvexError(
            f"The ONNX graph's probabilities differ from PyTorch's by {worst:.1e}, which is more than {TOLERANCE:.0e}. "
            "Nothing was written."
        )
    return worst


def _probes(saved: SavedModel, count: int) -> list[Tensor]:
    """Make images of smooth blobs with a little grain, since a saved model holds no image."""
    generator, made = torch.Generator().manual_seed(count), []
    for branch in saved.plan.branches:
        shape = branch.preprocessing.shape
        blobs = nn.functional.interpolate(torch.rand(count, 1, 6, 6, generator=generator), shape[1:], mode="bicubic")
        made.append(blobs + 0.05 * torch.rand(count, *shape, generator=generator))
    return made


def metadata(saved: SavedModel, names: list[str]) -> dict[str, Any]:
    """Return what a program needs to feed the graph with these inputs, and to read its outputs."""
    rule = saved.rule
    positive, threshold = rule.positive, rule.threshold
    if threshold is None and rule.prevalence and len(saved.classes) == 2:  # For two classes, that rule is a threshold.
        positive = saved.classes.index(saved.positive) if saved.positive else int(np.argmin(rule.prevalence))
        threshold = rule.prevalence[positive]
    return {
        "model": saved.label,
        "variant": saved.variant,
        "private": saved.private,
        "unit": saved.reading.unit,
        "classes": saved.classes,
        "threshold": threshold,
        "positive": None if positive is None else saved.classes[positive],
        "prevalence": rule.prevalence,
        "statuses": ["ok", *REFUSALS.values()] if saved.has_checks else None,
        "preprocessing": [
            {"input": name, "modality": branch.modality, "window": saved.reading.window_of(branch.modality)}
            | branch.preprocessing.model_dump()
            for name, branch in zip(names, saved.plan.branches, strict=True)
        ],
    }


def _forget_source(graph: Any) -> None:
    """Delete the stack trace of each node, which tells of the user's machine and can outweigh the weights."""
    for part in [graph, *graph.node, *graph.value_info, *graph.input, *graph.output, *graph.initializer]:
        part.ClearField("metadata_props")


@contextmanager
def _hushed() -> Iterator[None]:
    """Silence the exporter's warnings about its own affairs. Whether its result is right is checked afterwards."""
    earlier = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield
    finally:
        logging.disable(earlier)
