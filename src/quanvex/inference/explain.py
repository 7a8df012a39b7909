"""Where a model looked. A heat map is a hint and no evidence: see the measured figures in the manual."""

from collections.abc import Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from quanvex.errors import QuanvexError, unknown
from quanvex.inference.layer_cam import summed_over_views, token_evidence, transformer_of
from quanvex.models.compiled import CompiledBackbone
from quanvex.models.network import Network
from quanvex.models.user_module import UserModule
from quanvex.nn import AttentionPool, Backbone, Committee, Quanv2d, Tokens
from quanvex.nn.backbones import as_channels_first
from quanvex.nn.swapping import outputs_of

SIDE = 64
_MOST_CHANNELS = 16


@torch.enable_grad()
def heat_maps(network: Network, images: Sequence[Tensor], classes: Tensor, folds: Sequence[int] = ()) -> list[Tensor]:
    """Return for each branch (N, SIDE, SIDE) maps from 0 to 1 of the evidence for `classes`, over these folds or all.

    A committee on a vision transformer gives `token_evidence`. Any other attention pooling gives its attention.
    The rest give Grad-CAM on their last feature map, which for `cv-qnn` is the squeeze-and-excitation block's. Gradient
    and feature are multiplied position by position, which equals Grad-CAM
    before a mean pool and stays meaningful before a dense layer.
    """
    folds = folds or range(len(network.folds))
    if transformer_of(network):
        maps = token_evidence(network, images[0], classes, folds)
        return [_smoothed([maps - maps.amin((1, 2), keepdim=True)])]
    models = [network.fold(number) for number in folds]
    watchers, inputs = [], []
    with ExitStack() as hooks:
        for place, frozen in enumerate(network.frozen):
            stages = [frozen, *(model.tuned[place] for model in models)]
            if len(images) == 1:  # The features of several branches reach the head flattened.
                stages += [model.classifier.head for model in models]
            layers = [inner for stage in stages for layer in stage.children() for inner in _watched_within(layer)]
            views = max([1, *(layer.views for layer in layers if isinstance(layer, Tokens))])
            watcher = _Watcher(len(images[place]), views)
            for layer in layers:
                hooks.enter_context(layer.register_forward_hook(watcher.after))
            watchers.append(watcher)
            # Where no backbone comes first, the image itself may be the last map.
            has_backbone = any(isinstance(layer, Backbone | CompiledBackbone) for layer in layers)
            inputs.append(images[place] if has_backbone else watcher.watch(images[place]))
        features = network.features(*inputs)
        probabilities = torch.stack([model(*(part.clone() for part in features)) for model in models])
    chosen = probabilities.gather(2, classes.expand(len(models), -1)[..., None])
    evidence = chosen.clamp(min=1e-30).log().sum()

    heats = []
    for batch, watcher in zip(images, watchers, strict=True):
        found = watcher.attention or watcher.gradient_maps(evidence)
        heats.append(_smoothed(found) if found else batch.new_zeros(len(batch), SIDE, SIDE))
    return heats


def _watched_within(layer: nn.Module) -> list[nn.Module]:
    """Return the innermost layers of a user's module, a committee's poolings if they count, and any other layer."""
    if isinstance(layer, Committee):
        return [inner for inner in layer.modules() if isinstance(inner, AttentionPool) and layer.shares[1] > 0]
    if not isinstance(layer, UserModule):
        return [layer]
    return [inner for inner in layer.modules() if not any(inner.children())]


class _Watcher:
    """A collector of the attention and the feature maps of one branch while the network runs."""

    def __init__(self, images: int, views: int) -> None:
        self._images, self._views = images, views
        self._feature_maps: list[Tensor] = []
        self.attention: list[Tensor] = []

    def after(self, layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        if isinstance(layer, AttentionPool):
            _, weights = layer.attend(*inputs)
            self.attention.append(_as_map(weights.detach().mean(1), self._views))
        return self.watch(output)

    def watch(self, output: Tensor) -> Tensor:
        if not isinstance(output, Tensor) or output.ndim != 4 or min(output.shape[2:]) == 1:
            return output
        if len(output) not in (self._images, self._images * self._views):  # They are maps of patches, not of images.
            return output
        # Cutting the graph at each map leaves a gradient only on the last map of each path.
        self._feature_maps.append(output.detach().requires_grad_())
        return self._feature_maps[-1].clone()  # The next layer may work in place.

    def gradient_maps(self, evidence: Tensor) -> list[Tensor]:
        """Return the product of gradient and centred feature, summed over channels, for each last map."""
        if not self._feature_maps or not evidence.requires_grad:
            return []
        gradients = torch.autograd.grad(evidence, self._feature_maps, allow_unused=True, retain_graph=True)
        products = []
        for features, gradient in zip(self._feature_maps, gradients, strict=True):
            if gradient is not None:
                centred = features.detach() - features.detach().mean((2, 3), keepdim=True)
                views = (centred * gradient).sum(1).unflatten(0, (self._images, -1))
                products.append(summed_over_views(views))
        return products


def _as_map(weights: Tensor, views: int) -> Tensor:
    """Lay attention over tokens out as one square for each image."""
    side = round((weights.shape[1] / views) ** 0.5)
    return summed_over_views(weights.reshape(len(weights), views, side, side))


def _smoothed(maps: Sequence[Tensor]) -> Tensor:
    """Average maps of any sizes, each (N, h, w), at one coarse resolution."""
    coarse = (nn.functional.adaptive_avg_pool2d(batch[:, None].float(), min(batch.shape[1], 16)) for batch in maps)
    enlarged = [nn.functional.interpolate(batch, (SIDE, SIDE), mode="bicubic")[:, 0] for batch in coarse]
    heat = torch.stack(enlarged).mean(0).relu()
    return heat / heat.amax((1, 2), keepdim=True).clamp(min=1e-20)


def backbone_layers(network: Network, name: str) -> list[nn.Module]:
    """Return the layer called `name` in each backbone or user's module, of the first fold if that trained."""
    stages = [network.frozen, network.fold(0).tuned]
    backbones = [module.model for stage in stages for module in stage.modules() if isinstance(module, Backbone)]
    backbones += [layer.module for layer in network.fold(0).classifier.head if isinstance(layer, UserModule)]
    if not backbones:
        raise QuanvexError("Feature maps come from a backbone, and this model has none.")
    named = [dict(backbone.named_modules()) for backbone in backbones]
    if not name or not any(name in layers for layers in named):
        raise unknown("layer", name, [known for known in named[0] if known and known.count(".") < 2][:60])
    return [layers[name] for layers in named if name in layers]


@torch.no_grad()
def feature_maps(network: Network, images: Sequence[Tensor], name: str) -> Tensor:
    """Return (N, channels, h, w): the channels of that layer that vary most over each image, branch after branch."""
    with outputs_of(backbone_layers(network, name)) as outputs:
        network.folds[0](*network.features(*images))
    if not outputs or any(output.ndim not in (3, 4) for _, output in outputs):
        raise QuanvexError(f"The layer {name!r} gives no feature map. Choose a block or a convolution.")
    picked = []
    for _, output in outputs:
        maps = as_channels_first(output[:: len(output) // len(images[0])])  # without mirrored views
        order = maps.flatten(2).var(2, correction=0).argsort(1, descending=True)[:, :_MOST_CHANNELS]
        picked.append(nn.functional.interpolate(maps.take_along_dim(order[..., None, None], 1), (SIDE, SIDE)))
    return torch.cat(picked, 1)


@torch.no_grad()
def quantum_maps(network: Network, images: Sequence[Tensor], fold: int) -> Tensor | None:
    """Return (N, channels, h, w) after the first quanvolution of this fold's model, if it has one."""
    layers = [layer for layer in network.modules() if isinstance(layer, Quanv2d)]
    if not layers:
        return None
    with outputs_of(layers) as outputs:
        network.folds[fold](*network.features(*images))
    return outputs[0][1]
