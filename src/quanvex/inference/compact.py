"""A smaller ONNX graph: one fold's network in place of all, and 8-bit weights, as far as the answers stay the same."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from quanvex.data.bags import Bags
from quanvex.errors import extra
from quanvex.inference.export import Graph, to_graph
from quanvex.inference.predictor import SMALL_BATCH, Predictor
from quanvex.inference.run_images import examples

LEAST_AGREEMENT = 0.98

_LEAST_VALUES = 2048  # Smaller arrays weigh little, and among them are the constants of circuits and scalers.


@dataclass(frozen=True)
class Compaction:
    """How a compact graph was made, and how well it agreed with `predict`.

    Attributes:
        fold: The one fold's model that it holds, counted from 1, or None if it holds all.
        bits: The bits of its large weights, 8 or 32.
        agreement: The share of the answers that are the same.
        images: The number of the run's images on which that was measured.
        from_thumbnails: Whether those were enlarged grey thumbnails, since the images were not where they had been.
    """

    fold: int | None
    bits: int
    agreement: float
    images: int
    from_thumbnails: bool

    def __str__(self) -> str:
        kind = "thumbnails of the run's images" if self.from_thumbnails else "of the run's images"
        form = "the whole model" if self.fold is None else f"the model of fold {self.fold}"
        agreement = f"{self.agreement:.1%} of {self.images:,} {kind}"
        return f"{form} with {self.bits}-bit weights, which gave the full model's answer for {agreement}"


def compacted(predictor: Predictor) -> tuple[Graph, Compaction]:
    """Return the smallest form that agrees well enough, or if none does the one that agrees best."""
    images, from_thumbnails = examples(predictor)
    saved, count = predictor.saved, len(images[0])
    every_fold = range(saved.folds)
    batches = zip(*(batch.split(SMALL_BATCH) for batch in images), strict=True)
    logits = torch.cat([predictor.logits([predictor.network], batch, every_fold) for batch in batches], 2)
    by_fold = predictor.calibrated(logits, Bags.of_one(count), every_fold)[0]
    expected = saved.rule(by_fold.mean(0))
    nearest = int(np.abs(by_fold - by_fold.mean(0)).sum((1, 2)).argmin())

    forms: list[tuple[int | None, int]] = [(None, 8)]
    if saved.folds > 1 and (saved.rule(by_fold[nearest]) == expected).mean() >= LEAST_AGREEMENT:
        forms += [(nearest, 8), (nearest, 32)]
    traced: dict[int | None, Graph] = {}
    tried = []
    for fold, bits in sorted(forms, key=lambda form: form[1] * _count_weights(predictor, form[0])):
        if fold not in traced:
            traced[fold] = to_graph(predictor, fold)
        graph = traced[fold].copy()
        if bits == 8:
            _round_to_bytes(graph.model.graph)
        agreement = float((saved.rule(_answers(graph, images)) == expected).mean())
        tried.append((graph, Compaction(None if fold is None else fold + 1, bits, agreement, count, from_thumbnails)))
        if agreement >= LEAST_AGREEMENT:
            break
    return max(tried, key=lambda pair: pair[1].agreement)


def _count_weights(predictor: Predictor, fold: int | None) -> int:
    network = predictor.network.only(fold)
    return sum(tensor.numel() for tensor in network.state_dict().values())


def _answers(graph: Graph, images: list[Tensor]) -> np.ndarray:
    """Return the probabilities for one image at a time, since the graph of a volume takes its batch for one sample."""
    session = graph.session()
    feeds = (
        dict(zip(graph.inputs, rows, strict=True))
        for rows in zip(*(batch[:, None].numpy() for batch in images), strict=True)
    )
    return np.concatenate([session.run(None, feed)[0] for feed in feeds])


def _round_to_bytes(graph: Any) -> None:
    """Store each large array as signed bytes, with a scale for each channel.

    A runtime multiplies them out once, when it opens the graph, and computes in float32. So a phone's processor gives
    the same answers as any other, which it would not with 8-bit arithmetic.
    """
    onnx = extra("onnx", "onnx")
    to_array, from_array, make_node = onnx.numpy_helper.to_array, onnx.numpy_helper.from_array, onnx.helper.make_node
    arrays, unpacking = [], []
    for stored in graph.initializer:
        values, name = to_array(stored), stored.name
        if values.dtype != np.float32 or values.ndim < 2 or values.size < _LEAST_VALUES:
            arrays.append(stored)
            continue
        # The channels are on the first axis of a convolution's weights, and on either of a matrix.
        sizes = [np.abs(values).max(tuple(range(1, values.ndim)), keepdims=True)]
        if values.shape[-1] > _LEAST_VALUES**0.5 and values.size > 16 * values.shape[-1]:
            sizes.append(np.abs(values).max(tuple(range(values.ndim - 1)), keepdims=True))
        scales = np.maximum(min(sizes, key=lambda size: np.square(size).mean()) / 127, np.finfo(np.float32).tiny)
        arrays += [
            from_array(np.rint(values / scales).astype(np.int8), f"{name}/bytes"),
            from_array(scales, f"{name}/scales"),
        ]
        unpacking.append(make_node("Cast", [f"{name}/bytes"], [f"{name}/whole"], to=onnx.TensorProto.FLOAT))
        unpacking.append(make_node("Mul", [f"{name}/whole", f"{name}/scales"], [name]))
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                _round_to_bytes(attribute.g)
    nodes = [*unpacking, *graph.node]
    graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, arrays))
