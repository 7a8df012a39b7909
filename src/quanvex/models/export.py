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
from quanvex.models.network import Network, circuit_layers
from quanvex.models.plan import Plan
from quanvex.models.saved import SavedModel
from quanvex.nn.base import CircuitLayer

PRODUCER = "quanvex"
TOLERANCE = 1e-4

_CHECKED_BATCHES = (1, 7)
_MOST_BYTES = 2_000_000_000  # of one Protocol Buffers message


class _FromResized(nn.Module):
    """Scales each image as `Preprocessing` does after resizing."""

    def __init__(self, network: Network, plan: Plan) -> None:
        super().__init__()
        self.network = network
        self.scalers = [_stretched if branch.preprocessing.stretch else _rounded for branch in plan.branches]

    def forward(self, *images: Tensor) -> Tensor:
        return self.network(*(scale(batch) for scale, batch in zip(self.scalers, images, strict=True)))


def _rounded(images: Tensor) -> Tensor:
    return (images.clamp(0, 1) * LEVELS).round() * (1 / LEVELS)


def _stretched(images: Tensor) -> Tensor:
    low = images.amin((1, 2, 3), keepdim=True)
    span = images.amax((1, 2, 3), keepdim=True) - low
    factor = torch.where(span > LEAST_SPAN, LEVELS / span.clamp(min=LEAST_SPAN), 0)
    return ((images - low) * factor).round() * (1 / LEVELS)


def to_onnx(saved: SavedModel, network: Network) -> tuple[bytes, float]:
    """The file's content, and the largest difference from PyTorch in a probability on the images of the check."""
    onnx, runtime = extra("onnx", "onnx"), extra("onnxruntime", "onnx")
    extra("onnxscript", "onnx")
    if any(layer.engine == Fock.name for layer in circuit_layers(network)):
        raise QuanvexError(
            "This circuit needs the Fock engine, whose complex numbers ONNX lacks. One can be exported if it has no "
            "cutoff and no Kerr gate affects its readout: for cv-qnn, that is depth=1 and cutoff=none."
        )
    if sum(tensor.nbytes for tensor in network.state_dict().values()) > _MOST_BYTES:
        raise QuanvexError("An ONNX file holds at most 2 GB, and this model's folds hold more. Train with fewer folds.")
    branches = saved.plan.branches
    names = ["image"] if len(branches) == 1 else [f"image_{at}" for at in range(len(branches))]
    batch = torch.export.Dim("batch", min=1)
    with _hushed():
        program: Any = torch.onnx.export(
            _FromResized(network.with_circuits(CircuitLayer.settled), saved.plan).eval(),
            tuple(_probes(saved, 3)),
            input_names=names,
            output_names=["probabilities"],
            dynamic_shapes=(tuple({0: batch} for _ in names),),
            verbose=False,
        )
    # Folds that tuned only the end of a backbone have the rest in common, which then is stored and run once.
    passes = extra("onnx_ir.passes.common", "onnx")
    passes.DeduplicateHashedInitializersPass()(program.model)
    passes.CommonSubexpressionEliminationPass()(program.model)
    graph = program.model_proto
    _forget_source(graph.graph)
    graph.producer_name, graph.producer_version = PRODUCER, version("quanvex")
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in _metadata(saved, names).items()})
    content = graph.SerializeToString()

    session, reference, differences = (
        runtime.InferenceSession(content, providers=["CPUExecutionProvider"]),
        _FromResized(network, saved.plan),
        [],
    )
    for size in _CHECKED_BATCHES:
        images = _probes(saved, size)
        with torch.no_grad():
            expected = reference(*images).numpy()
        (found,) = session.run(None, {name: own.numpy() for name, own in zip(names, images, strict=True)})
        differences.append(np.abs(found - expected).max())
    if not (worst := float(np.max(differences))) <= TOLERANCE:
        raise QuanvexError(
            f"The ONNX graph's probabilities differ from PyTorch's by {worst:.1e}, which is more than {TOLERANCE:.0e}. "
            "Nothing was written."
        )
    return content, worst


def _probes(saved: SavedModel, count: int) -> list[Tensor]:
    """Smooth blobs with a little grain, since a saved model holds no image."""
    generator, made = torch.Generator().manual_seed(count), []
    for branch in saved.plan.branches:
        shape = branch.preprocessing.shape
        blobs = nn.functional.interpolate(torch.rand(count, 1, 6, 6, generator=generator), shape[1:], mode="bicubic")
        made.append(blobs + 0.05 * torch.rand(count, *shape, generator=generator))
    return made


def _metadata(saved: SavedModel, names: list[str]) -> dict[str, Any]:
    decision = saved.plan.decision
    return {
        "model": saved.model,
        "variant": saved.variant,
        "classes": saved.classes,
        "threshold": saved.threshold,
        "positive": saved.classes[decision.positive] if decision else None,
        "preprocessing": [
            {"input": name, "modality": branch.modality, "window": saved.reading.window_of(branch.modality)}
            | branch.preprocessing.model_dump()
            for name, branch in zip(names, saved.plan.branches, strict=True)
        ],
    }


def _forget_source(graph: Any) -> None:
    """The exporter notes a stack trace on each node, which tells of the user's machine and can outweigh the weights."""
    for part in [graph, *graph.node, *graph.value_info, *graph.input, *graph.output, *graph.initializer]:
        part.ClearField("metadata_props")


@contextmanager
def _hushed() -> Iterator[None]:
    """The exporter warns of its own affairs. Whether its result is right is checked afterwards."""
    earlier = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield
    finally:
        logging.disable(earlier)
