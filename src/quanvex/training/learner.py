"""What every learner does: it fits a head to the labels of one fold, and describes itself for the methods text."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from quanvex.data.bags import Bags

Inputs = Callable[[np.ndarray], Tensor]  # from the numbers of some instances to their batch, on the CPU


@dataclass(frozen=True)
class Epoch:
    """What was measured in one pass over the training rows. Names with `val_` are on the validation rows."""

    learning_rate: float
    momentum: float
    loss: float
    accuracy: float
    val_loss: float
    val_accuracy: float
    val_balanced_accuracy: float | None
    val_auc: float | None
    seconds: float


@dataclass(frozen=True, eq=False)
class HeldOut:
    """What tuned layers make of some training and validation rows, through parts that did not learn from them."""

    rows: np.ndarray
    outputs: np.ndarray  # for each instance of those rows


@dataclass(frozen=True)
class History:
    """How the fitting of one head went."""

    epochs: list[Epoch]
    kept: int  # the epoch whose weights the head has, counted from 1
    diverged: bool  # after at least one good epoch
    held_out: HeldOut | None = None  # If there are such rows, a head learns from them alone.


@dataclass(frozen=True, eq=False)
class ImageSource:
    """The images behind a head's inputs, for a learner that perturbs them."""

    pixels: Sequence[Inputs]  # for each branch
    to_inputs: Callable[[Sequence[Tensor]], Tensor]  # the layers in between, which do not train


@dataclass(frozen=True, eq=False)
class FoldData:
    """All that a learner is given. It asks `inputs` for the instances of the rows `train` and `val` alone."""

    inputs: Inputs
    labels: np.ndarray  # for every sample, but -1 outside `train` and `val`
    train: np.ndarray
    val: np.ndarray
    device: torch.device
    # This returns the weights and the history of the head that the first branch was tuned under.
    tuning_head: Callable[[], tuple[dict[str, Tensor], History]] | None = None
    groups: np.ndarray | None = None  # for every sample
    sizes: np.ndarray | None = None  # each sample's number of instances, or None for one
    images: ImageSource | None = None

    @functools.cached_property
    def bags(self) -> Bags:
        return Bags.of_one(len(self.labels)) if self.sizes is None else Bags(self.sizes)


class Learner(BaseModel):
    """A way to fit a head. Its fields are stored with the plan, and are part of each task's key."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def fit(self, head: nn.Module, data: FoldData) -> History:
        """Fit a module that gives logits, in place."""
        raise NotImplementedError

    def describe(self) -> str:
        """Return words that complete the sentence "It was trained ..."."""
        raise NotImplementedError


class ReusedHead(Learner):
    """Take the head that the plan's first branch was tuned under, and train it no further.

    The plan's `head` must be the `head` of that branch's `Tuning`.
    """

    kind: Literal["reused head"] = "reused head"

    def fit(self, head: nn.Module, data: FoldData) -> History:
        assert data.tuning_head is not None
        weights, history = data.tuning_head()
        head.load_state_dict(weights)
        return history

    def describe(self) -> str:
        return "together with its front end"
