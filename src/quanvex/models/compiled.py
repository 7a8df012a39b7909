"""Frozen backbones as OpenVINO runs them, which on a processor is about twice as fast as PyTorch.

Each image goes through the network alone and on one thread, so its features depend neither on its batch nor on the
number of cores. Training and prediction both come here, and therefore see the same features.
"""

import functools
import importlib.util
import os
import sys
import tempfile
import threading
import warnings
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from quanvex.arrays import checksum, load_arrays, save_arrays
from quanvex.data.cache import cache_folder
from quanvex.errors import QuanvexError
from quanvex.files import digest
from quanvex.machine import return_freed_memory
from quanvex.models.layers import Layer
from quanvex.nn import Backbone
from quanvex.training.devices import fast_bfloat16

Precision = Literal["float32", "bfloat16"]

# `benchmarks/precision.py` shows that bfloat16 changes at most 0.5% of the answers behind each of these.
_SAFE_IN_BFLOAT16 = [{"name": "vit_small_patch14_dinov2.lvd142m", "size": 224, "stages": [-5, -1], "two_depths": True}]

_MOST_STREAMS = 16  # Each holds one image's activations, and a batch has no more views than this.
_TOLERANCE = 1e-3  # relative to the largest feature

_one_batch_at_a_time = threading.Lock()
_process_of_openvino = functools.cache(os.getpid)  # the first that has come to use it


def is_safe_in_bfloat16(layers: list[Layer]) -> bool:
    """Say whether these layers hold a backbone, and none but those that were measured in bfloat16."""
    backbones = [dict(layer.arguments) for layer in layers if layer.is_a(Backbone)]
    for arguments in backbones:
        arguments.pop("pixels", None)
    return bool(backbones) and all(arguments in _SAFE_IN_BFLOAT16 for arguments in backbones)


def best_precision(device: torch.device) -> Precision:
    """Return the precision in which this machine would run a backbone that is safe in either."""
    return "bfloat16" if _can_compile(device) and fast_bfloat16(device) else "float32"


def compiled_backbones(
    layers: nn.Module, precision: Precision, device: torch.device, *, cached: bool = True
) -> dict[nn.Module, nn.Module]:
    """Return a faster stand-in for each backbone among a stage's frozen layers, if there is one on this device.

    A machine that is not fast at bfloat16 computes in float32, whatever the `precision`.
    """
    if not _can_compile(device):
        return {}
    if precision == "bfloat16":
        precision = best_precision(device)
    backbones = [layer for layer in layers.children() if type(layer) is Backbone]
    return {backbone: CompiledBackbone(backbone, precision, cached) for backbone in backbones}


def with_stand_ins(stage: nn.Module, stand_ins: Mapping[nn.Module, nn.Module]) -> nn.Sequential:
    """Return a stage of the same layers, but for those that have a stand-in."""
    assert isinstance(stage, nn.Sequential)
    return nn.Sequential(*(stand_ins.get(layer, layer) for layer in stage))


def _can_compile(device: torch.device) -> bool:
    return device.type == "cpu" and importlib.util.find_spec("openvino") is not None


class CompiledBackbone(nn.Module):
    """A backbone without gradients. It is compiled at its first call, for images of that size."""

    def __init__(self, backbone: Backbone, precision: Precision, cached: bool) -> None:
        super().__init__()
        self._backbone, self._precision, self._cached = backbone, precision, cached
        self._requests: dict[torch.Size, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_requests": {}}

    def forward(self, images: Tensor) -> Tensor:
        shape = images[:1].shape
        if _process_of_openvino() == os.getpid():  # A fork lacks its parent's threads, and would wait for them.
            with _one_batch_at_a_time:
                if shape not in self._requests:
                    self._requests[shape] = self._compile(shape)
                    return_freed_memory()
                if self._requests[shape] is not None:
                    return _infer(self._requests[shape], images)
        return torch.cat([self._backbone(image) for image in images.split(1)])

    def _compile(self, shape: torch.Size) -> Any:
        """Return a queue with one request for each of PyTorch's threads, or None if OpenVINO cannot run this."""
        try:
            graph = _cached_graph(self._backbone, shape) if self._cached else _convert(self._backbone, shape)
        except (QuanvexError, OSError):  # Predicting needs no cache that can be written.
            graph = _convert(self._backbone, shape)
        if graph is None:
            return None
        streams = min(torch.get_num_threads(), _MOST_STREAMS)
        return _openvino().AsyncInferQueue(_compiled(graph, self._precision, streams), streams)


def _infer(requests: Any, images: Tensor) -> Tensor:
    maps = np.empty((len(images), *list(requests[0].get_output_tensor().shape)[1:]), np.float32)

    def keep(request: Any, place: int) -> None:
        maps[place] = request.get_output_tensor().data[0]

    requests.wait_all()  # A batch that was interrupted may still be running.
    requests.set_callback(keep)
    for place, image in enumerate(images.detach().contiguous().numpy()):
        requests.start_async(image[None], place)
    requests.wait_all()
    return torch.from_numpy(maps)


def _compiled(graph: Any, precision: Precision, streams: int) -> Any:
    options = {
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bfloat16" else "f32",
        "NUM_STREAMS": streams,
        "INFERENCE_NUM_THREADS": streams,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,  # Otherwise every worker process would take the first core.
    }
    return _openvino().Core().compile_model(graph, "CPU", options)


def _cached_graph(backbone: Backbone, shape: torch.Size) -> Any:
    """Do what `_convert` does, which takes seconds, once for all commands and workers."""
    openvino, weights = _openvino(), {name: tensor.numpy() for name, tensor in backbone.state_dict().items()}
    versions = [version(library) for library in ("quanvex", "openvino", "timm", "torch")]
    name = digest(backbone.name, backbone.size, backbone.stages, backbone.two_depths, backbone.pixels, shape, versions)
    path = cache_folder("backbones") / f"{digest(name, checksum(weights))}.safetensors"
    try:
        files, _ = load_arrays(path)
    except QuanvexError:
        graph = _convert(backbone, shape)
        if graph is None:
            return None
        with tempfile.TemporaryDirectory() as scratch:
            openvino.save_model(graph, Path(scratch) / "graph.xml", compress_to_fp16=False)
            files = {part: np.fromfile(Path(scratch) / f"graph.{part}", np.uint8) for part in ("xml", "bin")}
        save_arrays(path, files)
    return openvino.Core().read_model(files["xml"].tobytes(), openvino.Tensor(files["bin"]))


def _convert(backbone: Backbone, shape: torch.Size) -> Any:
    """Return the backbone as OpenVINO's graph, or None unless that gives PyTorch's features for a random image."""
    openvino = _openvino()
    from openvino.frontend.pytorch.ts_decoder import TorchScriptPythonDecoder

    traced_on, checked_on = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            # `convert_model` does the same, but reports each call if the user's program has imported it first.
            frontend = openvino.frontend.FrontEndManager().load_by_framework("pytorch")
            decoder = TorchScriptPythonDecoder(backbone, example_input=(traced_on,))  # It must outlive `traced`.
            traced = frontend.load(decoder)
            (image,) = traced.get_inputs()
            traced.set_partial_shape(image, openvino.PartialShape(list(shape)))
            traced.set_element_type(image, openvino.Type.f32)
            graph = frontend.convert(traced)
            found, expected = _compiled(graph, "float32", 1)(checked_on.numpy())[0], backbone(checked_on).numpy()
    except Exception:  # Any of timm's thousand networks may hold an operation that cannot be traced or converted.
        return None
    agrees = found.shape == expected.shape and np.abs(found - expected).max() <= _TOLERANCE * np.abs(expected).max()
    return graph if agrees and graph.output().partial_shape.is_static else None


@functools.cache
def _openvino() -> Any:
    """Import OpenVINO without its telemetry, which would report the import to its makers."""
    hidden = sys.modules.setdefault("openvino_telemetry", None) is None  # type: ignore[arg-type]
    try:
        return importlib.import_module("openvino")
    finally:
        if hidden:
            del sys.modules["openvino_telemetry"]
