"""Multiple-instance learning: a network sees one slice at a time, and only whole samples have labels.

A sample's logit for class c is log(mean_i exp(r z_ic)) / r, where z_i are slice i's logits less their mean. That lies
between the mean and the maximum, and nearer the maximum the more the slices differ. So a network can let three telling
slices decide among forty, or let all of them vote. See Pinheiro and Collobert, "From Image-level to Pixel-level
Labeling with Convolutional Networks".
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from quanvex.data.bags import Bags

SHARPNESS = 2.0  # r
# In this share of the loss each slice has its sample's label. The pooled loss alone settles on a few wrong slices.
SLICE_LOSS = 0.5
SLICES_A_VISIT = 8

_REMEMBERED = 3  # of a visit's slices
_MOST_VISITS = 8  # to a sample in an epoch


def describe_pooling(unit: str) -> str:
    """Return sentences for the methods text."""
    return (
        f"Every network took one image at a time. A {unit}'s logits were the log-mean-exp of its images' centred "
        f"logits (sharpness {SHARPNESS:g}). The loss gave a weight of {1 - SLICE_LOSS:g} to the {unit}'s "
        "cross-entropy, and the rest to its images' mean under the same label. A step of gradient descent took fewer "
        f"{unit}s than the batch size, and up to {SLICES_A_VISIT} images of each: the {_REMEMBERED} that had last "
        "stood out most, and a random draw that was weighted to stand for the others."
    )


def pooled(logits: Tensor, bags: Bags, counts: Tensor | None = None) -> Tensor:
    """Turn the instances' logits (instances, classes) into the samples' (samples, classes).

    With `counts`, each instance stands for so many of its sample's.
    """
    if bags.are_single:
        return logits
    lengths = torch.tensor(bags.sizes, device=logits.device)
    sharp = SHARPNESS * (logits - logits.mean(1, keepdim=True))
    counts = torch.ones_like(sharp[:, 0]) if counts is None else counts.to(sharp)
    peaks = torch.segment_reduce(sharp.detach(), "max", lengths=lengths)
    below_peak = sharp - peaks.repeat_interleave(lengths, 0)  # At most 0, so its exponential cannot overflow.
    terms = counts[:, None] * below_peak.exp()
    totals = torch.segment_reduce(counts, "sum", lengths=lengths)[:, None]
    return (peaks + (torch.segment_reduce(terms, "sum", lengths=lengths) / totals).log()) / SHARPNESS


def pooled_as_one(logits: Tensor) -> Tensor:
    """Do the same for the instances of one sample, in a form that ONNX can hold. The result is (1, classes)."""
    sharp = SHARPNESS * (logits - logits.mean(1, keepdim=True))
    peaks = sharp.amax(0, keepdim=True)
    return (peaks + (sharp - peaks).exp().mean(0, keepdim=True).log()) / SHARPNESS


def shares_of(logits: np.ndarray, label: int) -> np.ndarray:
    """Return how much each of one sample's instances weighs in its logit for a class. The shares sum to 1."""
    sharp = SHARPNESS * (logits[:, label] - logits.mean(1))
    weights = np.exp(sharp - sharp.max())
    return weights / weights.sum()


def telling_class(predicted: int, positive: int | None, classes: int) -> int:
    """Return the class by which a sample's slices are ranked: the one to detect among two, and else the answer."""
    return positive if positive is not None and classes == 2 else predicted


def losses_of(logits: Tensor, labels: Tensor, bags: Bags, counts: Tensor | None = None, smoothing: float = 0) -> Tensor:
    """Return each sample's cross-entropy: that of its pooled logits, mixed with its instances' mean."""
    whole = cross_entropy(pooled(logits, bags, counts), labels, reduction="none", label_smoothing=smoothing)
    if bags.are_single:
        return whole
    lengths = torch.tensor(bags.sizes, device=logits.device)
    counts = torch.ones_like(logits[:, 0]) if counts is None else counts.to(logits)
    single = cross_entropy(logits, labels.repeat_interleave(lengths), reduction="none", label_smoothing=smoothing)
    means = torch.segment_reduce(counts * single, "sum", lengths=lengths)
    means = means / torch.segment_reduce(counts, "sum", lengths=lengths)
    return (1 - SLICE_LOSS) * whole + SLICE_LOSS * means


def visits_an_epoch(bags: Bags) -> np.ndarray:
    """Count how often an epoch takes each of these samples, so that it sees about as many slices as each has."""
    return np.minimum(_MOST_VISITS, -(-bags.sizes // SLICES_A_VISIT))


def slices_a_visit(bags: Bags) -> float:
    """Return the mean number of instances that a step takes of one of these samples."""
    return float(np.average(np.minimum(bags.sizes, SLICES_A_VISIT), weights=visits_an_epoch(bags)))


class Draw(NamedTuple):
    """Some instances of some samples. Each stands for `counts` of its sample's."""

    instances: np.ndarray
    bags: Bags
    counts: Tensor | None


class SliceSampler:
    """Picks a few instances of each sample for a step, so that a step's memory does not depend on a volume's length.

    It takes those whose logits last stood out most from their sample's, and a random draw that stands for the rest.
    """

    def __init__(self, bags: Bags) -> None:
        self._bags = bags
        self._last_logits: np.ndarray | None = None  # They are NaN for an instance that no step has seen.

    def draw(self, samples: np.ndarray) -> Draw:
        if self._bags.are_single:
            return Draw(samples, Bags.of_one(len(samples)), None)
        instances, counts = [], []
        for start, size in zip(self._bags.starts[samples], self._bags.sizes[samples], strict=True):
            order, count = torch.randperm(size).numpy(), np.ones(min(size, SLICES_A_VISIT), np.float32)
            if size > SLICES_A_VISIT:
                outstanding = np.argsort(-self._prominence(start + order), kind="stable")[:_REMEMBERED]
                order = np.concatenate([order[outstanding], np.delete(order, outstanding)])
                count[_REMEMBERED:] = (size - _REMEMBERED) / (SLICES_A_VISIT - _REMEMBERED)
            instances.append(start + order[:SLICES_A_VISIT])
            counts.append(count)
        sizes = np.array(list(map(len, instances)))
        return Draw(np.concatenate(instances), Bags(sizes), torch.from_numpy(np.concatenate(counts)))

    def remember(self, draw: Draw, logits: Tensor) -> None:
        if self._bags.are_single:
            return
        if self._last_logits is None:
            self._last_logits = np.full((self._bags.instances, logits.shape[1]), np.nan, np.float32)
        self._last_logits[draw.instances] = (logits - logits.mean(1, keepdim=True)).detach().cpu().numpy()

    def _prominence(self, instances: np.ndarray) -> np.ndarray:
        """Say how far each of one sample's instances lies above their mean, in the class in which it does most."""
        prominence = np.zeros(len(instances))
        if self._last_logits is not None:
            logits = self._last_logits[instances]
            is_seen = ~np.isnan(logits[:, 0])
            if is_seen.any():
                prominence[is_seen] = (logits[is_seen] - logits[is_seen].mean(0)).max(1)
        return prominence
