"""Heat maps of a committee on a vision transformer, from the gradient within the transformer's middle blocks.

A late token holds much of the whole image, so a pooling's attention often rests on healthy tissue that relays what
lies elsewhere. The gradient follows it back. This is LayerCAM (Jiang et al., "LayerCAM: Exploring Hierarchical Class
Activation Maps for Localization"), on tokens less their mean.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor, nn

from quanvex.models.network import Network
from quanvex.nn import Backbone, Committee
from quanvex.training.devices import mixed_precision

_BLUR = 0.08  # the deviation of the smoothing, as a share of the image's side
_IMAGES_AT_ONCE = 2  # The activations of each take 200 MB.


def transformer_of(network: Network) -> Any:
    """Return timm's vision transformer, if the network is one branch with a committee on such a frozen backbone."""
    tuned = network.fold(0).tuned
    if len(tuned) > 1 or not any(isinstance(layer, Committee) for layer in tuned[0].children()):
        return None
    models = [layer.model for layer in network.frozen[0].children() if isinstance(layer, Backbone)]
    return next((model for model in models if type(model).__name__ == "VisionTransformer"), None)


def token_evidence(network: Network, images: Tensor, classes: Tensor, folds: Sequence[int]) -> Tensor:
    """Return (N, side, side): how much each patch adds to the lead of each image's class in the folds' committees."""
    batches = zip(images.split(_IMAGES_AT_ONCE), classes.split(_IMAGES_AT_ONCE), strict=True)
    maps = torch.cat([_of_batch(network, batch, labels, folds) for batch, labels in batches])
    deviation = _BLUR * maps.shape[1]
    return torch.from_numpy(gaussian_filter(maps.cpu().numpy(), (0, deviation, deviation))).to(maps.device)


def _of_batch(network: Network, images: Tensor, classes: Tensor, folds: Sequence[int]) -> Tensor:
    transformer, watched = transformer_of(network), list[Tensor]()

    def watch(block: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        watched.append(inputs[0] if inputs[0].requires_grad else inputs[0].detach().requires_grad_())
        return watched[-1], *inputs[1:]

    depth = len(transformer.blocks)
    with ExitStack() as hooks, mixed_precision(images.device, True):
        for block in transformer.blocks[depth // 3 : max(2 * depth // 3, depth // 3 + 1)]:
            hooks.enter_context(block.register_forward_pre_hook(watch))
        tokens = network.frozen[0](images)
    lead = torch.zeros((), device=images.device)
    for fold in map(network.fold, folds):
        logits = fold.tuned[0](tokens.float())[:, : len(fold.classifier.calibration.shift)]
        lead = lead + logits.gather(1, classes[:, None]).sum()  # A committee's logits have a mean of zero.
    total = torch.zeros(())
    for activations, gradient in zip(watched, torch.autograd.grad(lead, watched), strict=True):
        patches, gradient = (
            part.detach()[:, transformer.num_prefix_tokens :].float() for part in (activations, gradient)
        )
        evidence = (gradient * (patches - patches.mean(1, keepdim=True))).relu().sum(2).reshape(len(images), -1)
        total = total + evidence / evidence.sum(1, keepdim=True).clamp(min=1e-30)
    side = round(patches.shape[1] ** 0.5)
    return summed_over_views(total.reshape(len(images), -1, side, side))


def summed_over_views(maps: Tensor) -> Tensor:
    """Add up maps of (N, views, h, w). A second view is the mirror image, so its map is mirrored back."""
    return maps[:, 0] + maps[:, 1:].flip(3).sum(1)
