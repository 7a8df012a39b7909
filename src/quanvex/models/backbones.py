"""Pretrained image networks from timm, as a layer that gives feature maps."""

import copy
import functools
import math
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from quanvex.errors import QuanvexError
from quanvex.files import file_digest
from quanvex.models.plan import layer

_ALIASES = {
    "dinov2": "vit_small_patch14_dinov2",
    "inceptionv3": "inception_v3",
    "mobilenetv1": "mobilenetv1_100",
    "mobilenetv3": "mobilenetv3_small_100",
    "repvgg": "repvgg_a0",
    "xception": "legacy_xception",
}


def backbone(name: str, weights: str | None, size: int, **options: Any) -> dict[str, Any]:
    """The blueprint of a `Backbone`, with the name pinned to one set of weights."""
    import timm  # takes seconds, and most commands do without it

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
    if weights is None:
        return layer("Backbone", name=full, size=size, **options)
    path = Path(weights).expanduser().absolute()
    if not path.is_file():
        raise QuanvexError(f"The weights file {weights} does not exist.")
    return layer("Backbone", name=full, size=size, weights={"path": str(path), "sha256": file_digest(path)}, **options)


class Backbone(nn.Module):
    """(N, 3, size, size) in [0, 1] to (N, channels, h, w).

    With `two_depths`, the map from two thirds of the way through is stacked on the last one, each normalised per
    position. `trained_share` is the share of the weight tensors, counted from the end, that fine-tuning may change, at
    `rate_scale` times the learning rate.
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
    ) -> None:
        super().__init__()
        self.name, self.size, self.weights = name, size, weights
        self.two_depths, self.rate_scale = two_depths, rate_scale
        self.model: Any = copy.deepcopy(_template(name, size))
        for buffer, key in [("mean", "mean"), ("deviation", "std")]:
            self.register_buffer(buffer, torch.tensor(self.model.pretrained_cfg[key]).reshape(-1, 1, 1))
        parameters = list(self.model.parameters())
        for parameter in parameters[: round(len(parameters) * (1 - trained_share))]:
            parameter.requires_grad_(False)

    def load_pretrained(self) -> None:
        self.model.load_state_dict(_published(self.name, self.size, *(self.weights or {}).values()))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.model.modules():  # a frozen batch norm keeps its statistics too
            own = list(module.parameters(recurse=False))
            if own and not any(parameter.requires_grad for parameter in own):
                module.training = False
        return self

    def forward(self, images: Tensor) -> Tensor:
        x = ((images - self.mean) / self.deviation).contiguous(memory_format=torch.channels_last)
        if not (self.two_depths and hasattr(self.model, "forward_intermediates")):
            maps = [as_channels_first(self.model.forward_features(x))]
        else:
            stages = len(self.model.feature_info)
            indices = sorted({max(round(stages * 2 / 3) - 1, 0), stages - 1})
            maps = self.model.forward_intermediates(x, indices=indices, intermediates_only=True)
        if not self.two_depths:
            return maps[0]
        pooled = [nn.functional.adaptive_avg_pool2d(own, maps[-1].shape[2]).movedim(1, -1) for own in maps]
        return torch.cat([nn.functional.layer_norm(own, own.shape[-1:]) for own in pooled], -1).movedim(-1, 1)


def as_channels_first(features: Tensor) -> Tensor:
    """(N, C, side, side) from that, from (N, side, side, C), or from tokens after any class and register tokens."""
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
def _template(name: str, size: int) -> Any:
    try:
        model = _create(name, size)
        with torch.no_grad():
            model.forward_features(torch.zeros(1, 3, size, size))
    except Exception as error:  # each architecture refuses a size in its own way
        raise QuanvexError(f"The backbone {name} cannot take {size}x{size} images: {_brief(error)}") from error
    return model


@functools.lru_cache(maxsize=3)
def _published(name: str, size: int, path: str | None = None, sha256: str = "") -> dict[str, Tensor]:
    """Loading is strict, so no layer is left with random weights."""
    try:
        overlay = {"pretrained_cfg_overlay": {"file": path, "custom_load": False}} if path else {}
        return _create(name, size, pretrained=True, **overlay).state_dict()
    except Exception as error:  # the hub, the network and each file format have errors of their own
        if path:
            raise QuanvexError(f"{path} does not hold weights for {name}: {_brief(error)}") from error
        raise QuanvexError(
            f"The weights of {name} cannot be downloaded ({_brief(error)}). Fetch model.safetensors from "
            f"huggingface.co/timm/{name} elsewhere and give it with --set weights=FILE, or choose another backbone."
        ) from error


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:160] or type(error).__name__
