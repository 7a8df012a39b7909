"""Where a model looked. A heat map is a hint and no evidence: see the measured figures in the manual."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from quanvex.errors import QuanvexError, unknown
from quanvex.models.backbones import Backbone, as_channels_first
from quanvex.models.network import FoldNetwork, Network, outputs_of
from quanvex.models.vision import AttentionPool, Tokens
from quanvex.nn import Quanv2d

SIDE = 64
_MOST_CHANNELS = 16


@torch.enable_grad()
def heat_maps(network: Network, images: Sequence[Tensor], classes: Tensor, folds: Sequence[int] = ()) -> list[Tensor]:
    """For each branch, (N, SIDE, SIDE) maps from 0 to 1 of the evidence for `classes`, over these folds or all.

    A branch with attention pooling gives its attention. Any other gives Grad-CAM on its last feature map, which for
    `cv-qnn` is the squeeze-and-excitation block's. Gradient and feature are multiplied position by position, which
    equals Grad-CAM before a mean pool and stays meaningful before a dense layer.
    """
    chosen: list[FoldNetwork] = [network.folds[fold] for fold in folds or range(len(network.folds))]  # type: ignore[misc]
    watched: list[list[Tensor]] = [[] for _ in images]
    attention: list[list[Tensor]] = [[] for _ in images]

    def watch(branch: int, maps: Tensor) -> Tensor:
        if maps.ndim == 4 and min(maps.shape[2:]) > 1:
            # Cutting the graph here leaves a gradient only on the last map of each path.
            watched[branch].append(maps := maps.detach().requires_grad_())
        return maps

    def after(branch: int, views: int, layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        if isinstance(layer, AttentionPool):
            attention[branch].append(_as_map(layer.attend(*inputs)[1].detach().mean(1), views))
        return watch(branch, output)

    with ExitStack() as hooks:
        for at, frozen in enumerate(network.frozen):
            stages = [
                frozen,
                *(fold.tuned[at] for fold in chosen),
                *(fold.classifier.head for fold in chosen if not at),
            ]
            layers = [layer for stage in stages for layer in stage.children()]
            views = max([1, *(layer.views for layer in layers if isinstance(layer, Tokens))])
            for layer in layers:
                hooks.enter_context(layer.register_forward_hook(partial(after, at, views)))
        # Where no backbone comes first, the image itself may be the last map.
        deep = any(isinstance(module, Backbone) for module in network.modules())
        inputs = [batch if deep else watch(at, batch) for at, batch in enumerate(images)]
        features = network.features(*inputs)
        score = torch.stack([fold(*features) for fold in chosen]).gather(2, classes.expand(len(chosen), -1)[..., None])

    results = []
    for batch, maps, attended in zip(images, watched, attention, strict=True):
        if not attended and maps and score.requires_grad:
            gradients = torch.autograd.grad(
                score.clamp(min=1e-30).log().sum(), maps, allow_unused=True, retain_graph=True
            )
            centred = (own.detach() - own.detach().mean((2, 3), keepdim=True) for own in maps)
            attended = [(own * g).sum(1) for own, g in zip(centred, gradients, strict=True) if g is not None]
        results.append(
            _smoothed(torch.stack(attended).mean(0)) if attended else batch.new_zeros(len(batch), SIDE, SIDE)
        )
    return results


def _as_map(weights: Tensor, views: int) -> Tensor:
    side = round((weights.shape[1] / views) ** 0.5)
    maps = weights.reshape(len(weights), views, side, side)
    return maps[:, 0] if views == 1 else maps[:, 0] + maps[:, 1].flip(2)


def _smoothed(maps: Tensor) -> Tensor:
    coarse = nn.functional.adaptive_avg_pool2d(maps[:, None], min(maps.shape[1], 16))
    heat = nn.functional.interpolate(coarse, (SIDE, SIDE), mode="bicubic")[:, 0].relu()
    return heat / heat.amax((1, 2), keepdim=True).clamp(min=1e-20)


def backbone_layers(network: Network, name: str) -> list[nn.Module]:
    """The layer called `name` in each branch's backbone, of the first fold if it was fine-tuned."""
    stages = [network.frozen, network.folds[0].tuned]
    backbones = [module for stage in stages for module in stage.modules() if isinstance(module, Backbone)]  # type: ignore[union-attr]
    if not backbones:
        raise QuanvexError("Feature maps come from a backbone, and this model has none.")
    named = [dict(backbone.model.named_modules()) for backbone in backbones]
    if not name or not any(name in own for own in named):
        raise unknown("layer", name, [own for own in named[0] if own and own.count(".") < 2][:60])
    return [own[name] for own in named if name in own]


@torch.no_grad()
def feature_maps(network: Network, images: Sequence[Tensor], name: str) -> Tensor:
    """(N, channels, h, w): the channels of that layer that vary most over each image, for each branch in turn."""
    with outputs_of(backbone_layers(network, name)) as outputs:
        network.folds[0](*network.features(*images))
    if not outputs or any(output.ndim not in (3, 4) for output in outputs):
        raise QuanvexError(f"The layer {name!r} gives no feature map. Choose a block or a convolution.")
    picked = []
    for output in outputs:
        maps = as_channels_first(output[:: len(output) // len(images[0])])  # without mirrored views
        order = maps.flatten(2).var(2, correction=0).argsort(1, descending=True)[:, :_MOST_CHANNELS]
        picked.append(nn.functional.interpolate(maps.take_along_dim(order[..., None, None], 1), (SIDE, SIDE)))
    return torch.cat(picked, 1)


@torch.no_grad()
def quantum_maps(network: Network, images: Sequence[Tensor], fold: int) -> Tensor | None:
    """(N, channels, h, w) after the first quanvolution of this fold's model, if it has one."""
    if not (layers := [layer for layer in network.modules() if isinstance(layer, Quanv2d)]):
        return None
    with outputs_of(layers) as outputs:
        network.folds[fold](*network.features(*images))
    return outputs[0]
