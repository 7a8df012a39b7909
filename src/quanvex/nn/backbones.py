"""Pretrained image networks from timm, as a layer that gives feature maps."""

import copy
import functools
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from quanvex.errors import QuanvexError, listing, option
from quanvex.files import file_digest

_ALIASES = {
    "dinov2": "vit_small_patch14_dinov2",
    "dinov2-base": "vit_base_patch14_dinov2",
    "inceptionv3": "inception_v3",
    "mobilenetv1": "mobilenetv1_100",
    "mobilenetv3": "mobilenetv3_small_100",
    "repvgg": "repvgg_b1",  # It has the 2,048 features of Martis et al.
    "xception": "legacy_xception",
}
PIXEL_SCALE = 21  # from [-0.5, 0.5] to the range of the maps, beside which pixels are passed on
# The parts of a timm model that come after its features.
_HEAD = re.compile(r"(head\w*|fc\w*|classif\w*|last_linear|pre_logits)\..*")


def backbone_arguments(name: str, size: int, weights: str | None, *, two_depths: bool) -> dict[str, Any]:
    """Return arguments of a `Backbone` that pin down its weights, its size and its stages."""
    import timm  # It takes seconds, and most commands do without it.

    full = _ALIASES.get(name.lower(), name.lower())
    try:
        config: Any = timm.models.get_pretrained_cfg(full) if timm.is_model(full) else None
    except RuntimeError:  # an unknown tag
        config = None
    if config is None:
        raise QuanvexError(
            f"timm has no backbone {name!r}. Use a name from timm.list_models(), or {', '.join(_ALIASES)}."
        )
    full = ".".join(filter(None, [config.architecture or full, config.tag]))
    arguments: dict[str, Any] = {"name": full, "size": _whole_patches(full, size)}
    if two_depths and (widths := stage_widths(full, arguments["size"])):
        arguments["stages"] = two_stages(len(widths))
    if weights is not None:
        path = Path(weights).expanduser().absolute()
        if not path.is_file():
            raise QuanvexError(f"The weights file {weights} does not exist.")
        arguments["weights"] = {"path": str(path), "sha256": file_digest(path)}
    return arguments


def stage_widths(name: str, size: int) -> list[int]:
    """Return the channels of each stage, or nothing for a model that gives only its last map."""
    model = _template(name, size)
    return [stage["num_chs"] for stage in model.feature_info] if hasattr(model, "forward_intermediates") else []


def two_stages(count: int) -> list[int]:
    """Return the stage two thirds of the way through, and the last.

    They are counted from the end, since releases of timm differ in whether a stem is a stage.
    """
    return sorted({max(round(count * 2 / 3) - 1, 0) - count, -1})


def _whole_patches(name: str, size: int) -> int:
    """Round a size up to whole patches, for a model that cuts the image into patches and would drop the rest."""
    first = next((module for module in _untried(name, size).modules() if isinstance(module, nn.Conv2d)), None)
    if first is None or first.kernel_size != first.stride:
        return size
    return math.ceil(size / first.stride[0]) * first.stride[0]


class Backbone(nn.Module):
    """Turn (N, 3, size, size) in [0, 1] into (N, channels, h, w). `quanvex.plans.backbone` describes one.

    A smaller image is enlarged to `size`.
    With `two_depths`, the maps of the `stages` are stacked, each normalised per position. `trained_share` is the share
    of the weight tensors, counted from the end, that fine-tuning may change, at `rate_scale` times the learning rate.
    With `pixels`, the image at that side is passed on too: each place's patch of it, as further channels.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        name: str,
        size: int,
        weights: dict[str, str] | None = None,
        two_depths: bool = False,
        trained_share: float = 0.0,
        rate_scale: float = 1.0,
        stages: list[int] | None = None,
        pixels: int = 0,
    ) -> None:
        super().__init__()
        self.name, self.size, self.weights = name, size, weights
        self.two_depths, self.rate_scale, self.pixels = two_depths, rate_scale, pixels
        self.model: Any = copy.deepcopy(_template(name, size))
        if stages is None and two_depths and (count := len(stage_widths(name, size))):
            stages = [stage + count for stage in two_stages(count)]  # A plan of format 1 counts from the start.
        self.stages = stages
        for buffer, key in [("mean", "mean"), ("deviation", "std")]:
            self.register_buffer(buffer, torch.tensor(self.model.pretrained_cfg[key]).reshape(-1, 1, 1))
        parameters = list(self.model.parameters())
        for parameter in parameters[: round(len(parameters) * (1 - trained_share))]:
            parameter.requires_grad_(False)

    def load_pretrained(self) -> None:
        """Replace the random weights by the published ones, or by those of the file."""
        self.model.load_state_dict(published_weights(self.name, self.size, **self.weights or {}))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.model.modules():  # a frozen batch norm keeps its statistics too
            parameters = list(module.parameters(recurse=False))
            if parameters and not any(parameter.requires_grad for parameter in parameters):
                module.training = False
        return self

    @staticmethod
    def describe(arguments: Mapping[str, Any]) -> str:
        text = f"the pretrained {arguments['name']}"
        if arguments["two_depths"]:
            text += " read at two depths"
        if not arguments["trained_share"]:
            return f"{text} (frozen)"
        share, rate = arguments["trained_share"], arguments["rate_scale"]
        return f"{text} (the last {share:.0%} of its weight tensors fine-tuned, at {rate:g} times the rate)"

    def forward(self, images: Tensor) -> Tensor:
        maps = self._maps(images)
        if not self.pixels:
            return maps
        small = nn.functional.interpolate(images, (self.pixels, self.pixels), mode="bilinear")
        patches = nn.functional.pixel_unshuffle(small, self.pixels // int(maps.shape[2]))
        return torch.cat([maps, PIXEL_SCALE * (patches - 0.5)], 1)

    def _maps(self, images: Tensor) -> Tensor:
        if images.shape[-1] < self.size:
            images = nn.functional.interpolate(images, (self.size, self.size), mode="bicubic")
        x = ((images - self.mean) / self.deviation).contiguous(memory_format=torch.channels_last)
        if self.stages:
            maps = self.model.forward_intermediates(x, indices=self.stages, intermediates_only=True)
        else:
            maps = [as_channels_first(self.model.forward_features(x))]
        if not self.two_depths:
            return maps[0]
        side = int(maps[-1].shape[2])
        pooled = [stage if stage.shape[2] == side else nn.functional.adaptive_avg_pool2d(stage, side) for stage in maps]
        pooled = [stage.movedim(1, -1) for stage in pooled]
        return torch.cat([nn.functional.layer_norm(stage, stage.shape[-1:]) for stage in pooled], -1).movedim(-1, 1)


def as_channels_first(features: Tensor) -> Tensor:
    """Make (N, C, side, side) of that, of (N, side, side, C), or of tokens after any class and register tokens."""
    if features.ndim == 3:
        side = math.isqrt(features.shape[1])
        features = features[:, -side * side :].unflatten(1, (side, side))
    return features if features.shape[2] == features.shape[3] else features.movedim(-1, 1)


def _create(name: str, size: int, **options: Any) -> Any:
    import timm

    config: Any = timm.models.get_pretrained_cfg(name)
    sized: Any = {"img_size": size} if config.fixed_input_size else {}
    with torch.random.fork_rng(devices=[]):
        model: Any = timm.create_model(name, num_classes=0, **sized, **options)
    if hasattr(model, "pre_logits"):  # VGG's dense layers: nine tenths of its weights, and unused
        model.pre_logits = nn.Identity()
    return model.eval()


@functools.lru_cache(maxsize=3)
def _untried(name: str, size: int) -> Any:
    """Return the architecture with random weights, which may yet fail on images of this size."""
    with _size_refused(name, size):
        return _create(name, size)


@functools.lru_cache(maxsize=3)
def _template(name: str, size: int) -> Any:
    """Return the architecture with random weights, once it has taken an image of this size. Copy it to use it."""
    model = _untried(name, size)
    with _size_refused(name, size), torch.no_grad():
        model.forward_features(torch.zeros(1, 3, size, size))
    return model


@contextmanager
def _size_refused(name: str, size: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each architecture refuses a size in its own way
        raise QuanvexError(f"The backbone {name} cannot take {size}x{size} images: {_brief(error)}") from error


@functools.lru_cache(maxsize=3)
def published_weights(name: str, size: int, path: str | None = None, sha256: str = "") -> dict[str, Tensor]:
    """Return the published weights, or those of a file if they fit every layer up to the features."""
    if path and not (Path(path).is_file() and file_digest(Path(path)) == sha256):
        raise QuanvexError(f"{path} was changed while the command ran. Run it again.")
    try:
        if not path:
            return _create(name, size, pretrained=True).state_dict()
        with _loading_results() as results:
            model = _create(name, size, pretrained=True, pretrained_cfg_overlay={"file": path, "custom_load": False})
        _require_fit(model, results[-1])
        return model.state_dict()
    except Exception as error:  # the hub, the network and each file format have errors of their own
        if path:
            raise QuanvexError(f"{path} does not hold weights for {name}: {_brief(error)}") from error
        raise QuanvexError(
            f"The weights of {name} cannot be downloaded ({_brief(error)}). Fetch model.safetensors from "
            f"huggingface.co/timm/{name} elsewhere and give it with {option('settings', {'weights': 'FILE'})}, or "
            "choose another backbone."
        ) from error


@contextmanager
def _loading_results() -> Iterator[list[Any]]:
    """Collect the keys that `load_state_dict` misses in new modules. timm loads loosely, and does not return them."""
    results: list[Any] = []

    def watch(parent: nn.Module, name: str, child: nn.Module | None) -> None:
        if child is not None:
            child.register_load_state_dict_post_hook(lambda _, keys: results.append(keys))

    with torch.nn.modules.module.register_module_module_registration_hook(watch):
        yield results


def _require_fit(model: nn.Module, keys: Any) -> None:
    needed = [key for key in model.state_dict() if not (_HEAD.fullmatch(key) or key.endswith("num_batches_tracked"))]
    if missing := [key for key in needed if key in keys.missing_keys]:
        raise ValueError(f"it lacks {len(missing)} of {len(needed)} tensors, such as {listing(missing[:2])}.")
    # The file of a deeper relative has every tensor that is needed, and more between them.
    parts = {key.partition(".")[0] for key in needed}
    if surplus := [key for key in keys.unexpected_keys if key.partition(".")[0] in parts]:
        raise ValueError(f"it has {len(surplus)} tensors that this model has no place for, such as {surplus[0]}.")


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:160] or type(error).__name__
