"""A saved model as one ONNX graph, which is checked against PyTorch."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from quanvex.data.preprocessing import LEAST_SPAN, LEVELS
from quanvex.engines.fock import Fock
from quanvex.errors import QuanvexError, extra
from quanvex.inference.predictor import Predictor
from quanvex.models.network import Network
from quanvex.models.saved import SavedModel
from quanvex.models.trust import blame
from quanvex.nn.base import CircuitLayer
from quanvex.nn.swapping import circuit_layers, swap_circuits

PRODUCER = "quanvex"
TOLERANCE = 1e-4

_OUTPUT = "probabilities"
_CHECKED_BATCHES = (1, 7)
_MOST_BYTES = 2_000_000_000  # of one Protocol Buffers message


class _FromResized(nn.Module):
    """The network, after the scaling that `Preprocessing` does once it has resized an image."""

    def __init__(self, network: Network, saved: SavedModel) -> None:
        super().__init__()
        self.network, self._plan, self._as_one = network, saved.plan, saved.reading.unit != "image"

    def forward(self, *images: Tensor) -> Tensor:
        scaled = []
        for branch, batch in zip(self._plan.branches, images, strict=True):
            scaled.append(_stretched(batch) if branch.preprocessing.stretch else _rounded(batch))
        return self.network(*scaled, as_one=self._as_one)


def _rounded(images: Tensor) -> Tensor:
    return (images.clamp(0, 1) * LEVELS).round() * (1 / LEVELS)


def _stretched(images: Tensor) -> Tensor:
    low = images.amin((1, 2, 3), keepdim=True)
    span = images.amax((1, 2, 3), keepdim=True) - low
    factor = torch.where(span > LEAST_SPAN, LEVELS / span.clamp(min=LEAST_SPAN), 0)
    return ((images - low) * factor).round() * (1 / LEVELS)


def to_onnx(predictor: Predictor) -> tuple[bytes, float]:
    """Return the file's content, and its largest difference from PyTorch in a probability on the images of a check."""
    saved, network = predictor.saved, predictor.network
    onnx = extra("onnx", "onnx")
    for library in ("onnxruntime", "onnxscript"):
        extra(library, "onnx")
    saved.plan.require_converted("an ONNX form")
    if any(layer.engine == Fock.name for layer in circuit_layers(network)):
        raise QuanvexError(
            "This circuit needs the Fock engine, whose complex numbers ONNX lacks. One can be exported if it has no "
            "cutoff and no Kerr gate affects its readout: for cv-qnn, that is depth=1 and cutoff=none."
        )
    if sum(tensor.nbytes for tensor in network.state_dict().values()) > _MOST_BYTES:
        raise QuanvexError("An ONNX file holds at most 2 GB, and this model's folds hold more. Train with fewer folds.")
    branches = saved.plan.branches
    names = ["image"] if len(branches) == 1 else [f"image_{place}" for place in range(len(branches))]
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
    graph.producer_name, graph.producer_version = PRODUCER, version("quanvex")
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in _metadata(saved, names).items()})
    content = graph.SerializeToString()

    return content, _checked_difference(content, predictor, names)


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


def _checked_difference(content: bytes, predictor: Predictor, names: list[str]) -> float:
    session = extra("onnxruntime", "onnx").InferenceSession(content, providers=["CPUExecutionProvider"])
    differences = []
    for size in _CHECKED_BATCHES:
        images = _probes(predictor.saved, size)
        with torch.no_grad():
            expected = _FromResized(predictor.network, predictor.saved)(*images).numpy()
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


def _metadata(saved: SavedModel, names: list[str]) -> dict[str, Any]:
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
