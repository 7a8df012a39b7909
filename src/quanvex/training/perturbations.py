"""Corruptions of images and adversarial attacks on them, for testing a model and for training one.

All act on (N, channels, side, side) in [0, 1], as a network takes them, and stay in that range. A grey image stays
grey, even if it has three channels.
"""

import io
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from PIL import Image
from pydantic import BaseModel, ConfigDict
from scipy.ndimage import gaussian_filter
from torch import Tensor

ATTACKS = ("fgsm", "pgd")
PGD_STEPS = 10

_TRAINING_STEPS = 5
_REACH = 2.5  # The steps of PGD add up to so many times its size, so that it can cross from one bound to the other.
_GREY_LEVELS = 255


class Kind(NamedTuple):
    """One kind of perturbation, and the levels that it takes."""

    axis: str
    usual: tuple[float, ...]  # from the mildest on
    least: float
    most: float


_ATTACK_SIZES = (0.25, 1, 2, 4, 8)
KINDS = {
    "blur": Kind("Gaussian blur: deviation, % of the side", (0.5, 1, 2, 4), 0, 50),
    "noise": Kind("Gaussian noise: deviation, share of the range", (0.02, 0.05, 0.1, 0.2), 0, 1),
    "contrast": Kind("Share of the contrast that is kept", (0.8, 0.6, 0.4, 0.2), 0, 1),
    "jpeg": Kind("JPEG quality", (75, 50, 25, 10), 1, 100),
    "fgsm": Kind("FGSM: largest change of a pixel, in 255ths", _ATTACK_SIZES, 0, _GREY_LEVELS),
    "pgd": Kind("PGD: largest change of a pixel, in 255ths", _ATTACK_SIZES, 0, _GREY_LEVELS),
}
CORRUPTIONS = tuple(kind for kind in KINDS if kind not in ATTACKS)


def corrupted(images: Tensor, kind: str, level: float) -> Tensor:
    """Return the images with blur, noise, less contrast, or the artefacts of JPEG. Noise follows PyTorch's seed."""
    if kind == "blur":
        deviation = level / 100 * images.shape[3]
        changed = images.new_tensor(gaussian_filter(images.cpu().numpy(), deviation, axes=(2, 3)))
    elif kind == "noise":
        draws = torch.randn_like(images)
        changed = images + level * torch.where(_is_grey(images), draws[:, :1], draws)
    elif kind == "contrast":
        changed = torch.lerp(images.mean((1, 2, 3), keepdim=True), images, level)
    else:
        changed = torch.stack([_through_jpeg(image, round(level)) for image in images])
    return changed.clamp(0, 1)


def _through_jpeg(image: Tensor, quality: int) -> Tensor:
    pixels, file = (_GREY_LEVELS * image).round().byte().movedim(0, 2).squeeze(2).cpu().numpy(), io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    decoded = np.atleast_3d(np.array(Image.open(file)))
    return image.new_tensor(decoded / _GREY_LEVELS).movedim(2, 0)


def _is_grey(images: Tensor) -> Tensor:
    return (images == images[:, :1]).all((1, 2, 3), keepdim=True)


def wrongness(logits: Tensor, labels: Tensor) -> Tensor:
    """Return each row's log-odds against its label.

    It rises with the cross-entropy. But the gradient of that rounds to zero where a model is sure, and would make a
    confident model seem robust.
    """
    is_true = torch.nn.functional.one_hot(labels, logits.shape[1]).bool()
    return logits.masked_fill(is_true, -torch.inf).logsumexp(1) - logits[is_true]


@torch.enable_grad()
def ascent(loss_of: Callable[[Sequence[Tensor]], Tensor], images: Sequence[Tensor]) -> list[Tensor]:
    """Return for each branch the signs of the loss's gradient by its images. They are 0 where it has no gradient."""
    leaves = [batch.detach().requires_grad_() for batch in images]
    loss = loss_of([leaf.clone() for leaf in leaves]).sum()  # A first layer may work in place.
    if not loss.requires_grad:
        return [torch.zeros_like(batch) for batch in images]
    gradients = torch.autograd.grad(loss, leaves, materialize_grads=True)
    return [
        torch.where(_is_grey(batch), gradient.sum(1, keepdim=True), gradient).nan_to_num().sign()
        for batch, gradient in zip(images, gradients, strict=True)
    ]


def stepped(clean: Tensor, images: Tensor, signs: Tensor, size: float, steps: int) -> Tensor:
    """Take one of so many steps along the signs, and stay within `size` 255ths of the clean images.

    A single step is the fast gradient sign method of Goodfellow et al., "Explaining and Harnessing Adversarial
    Examples". Several are the projected gradient descent of Madry et al., "Towards Deep Learning Models Resistant to
    Adversarial Attacks", here without a random start.
    """
    bound = size / _GREY_LEVELS
    return (images + _REACH * bound / steps * signs).clamp(clean - bound, clean + bound).clamp(0, 1)


class Perturbation(BaseModel):
    """What happens to a random half of the images in each step of training.

    Attributes:
        kind: "corruptions" draws one of the four kinds, and one of its usual levels, for each image.
        size: The largest change of a pixel by an attack, in 255ths.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["corruptions", "fgsm", "pgd"]
    size: float = 0.0

    @property
    def steps(self) -> int:
        """Return the number of gradients that the perturbing of a batch takes."""
        return {"corruptions": 0, "fgsm": 1, "pgd": _TRAINING_STEPS}[self.kind]

    def describe(self) -> str:
        if self.kind == "corruptions":
            return "half of the images blurred, noisy, low in contrast or compressed as JPEG"
        attack = "FGSM" if self.kind == "fgsm" else f"{self.steps} steps of PGD"
        return f"half of the images perturbed by {attack}, by up to {self.size:g}/255"

    def __call__(self, clean: Sequence[Tensor], loss_of: Callable[[Sequence[Tensor]], Tensor]) -> list[Tensor]:
        """Return each branch's batch with half of its images perturbed. An attack raises `loss_of`."""
        device, chosen = clean[0].device, torch.rand(len(clean[0])) < 0.5
        images = [batch.clone() for batch in clean]
        if self.kind == "corruptions":
            choices = [(kind, level) for kind in CORRUPTIONS for level in KINDS[kind].usual]
            for row in chosen.nonzero():
                kind, level = choices[int(torch.randint(len(choices), ()))]
                for batch in images:
                    batch[row] = corrupted(batch[row], kind, level)
        for _ in range(self.steps):
            # The attack meets the same augmentation and dropout as the step of training will.
            with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
                ascents = ascent(loss_of, images)
            for start, batch, signs in zip(clean, images, ascents, strict=True):
                batch[chosen] = stepped(start, batch, signs, self.size, self.steps)[chosen]
        return images
