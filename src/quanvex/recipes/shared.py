"""What several of our recipes have in common."""

import math
from collections.abc import Sequence
from typing import Any

from torch import nn

import quanvex as qx
from quanvex.circuits import BaseCircuit
from quanvex.plans import Branch, Choose, Descent, Layer, Preprocessing, backbone, layer

FED_TO_THE_CIRCUIT = "logistic regression on what the circuit is fed"
FRONT_END_ALONE = "the front end alone, with logistic regression on all its features"


def patch_side(circuit: BaseCircuit) -> int:
    """Return the side of the square of pixels that a circuit reads."""
    side = math.isqrt(circuit.n_inputs)
    if not side or side**2 != circuit.n_inputs:
        raise qx.QuanvexError(
            f"The circuit reads a square patch, so it needs 4, 9, 16, ... inputs, but it has {circuit.n_inputs}."
        )
    return side


def photograph(size: int) -> Preprocessing:
    """Return the preprocessing that pretrained networks expect."""
    return Preprocessing(size=size, channels=3, resample="bicubic")


def pooled_features(name: str, size: int, weights: str | None, modality: str = "") -> Branch:
    """Return the branch of a frozen backbone's features, averaged over the image."""
    frozen = [backbone(name, size, weights=weights), layer(qx.nn.MeanPool)]
    return Branch(preprocessing=photograph(size), modality=modality, frozen=frozen, mixed_precision=True)


def front_descent(epochs: int, batch_size: int, **options: Any) -> Descent:
    """Train a front end. Its rate falls to zero and its last epoch is kept, so validation stays fresh for the heads."""
    return Descent(
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=0.002,
        schedule="cosine",
        balanced=True,
        keep="last",
        mixed_precision=True,
        **options,
    )


def normalised(width: int) -> list[Layer]:
    """Bring pooled features to a scale on which a new head learns within a few steps, whatever the backbone."""
    return [layer(nn.BatchNorm1d, width, affine=False), layer(qx.nn.Affine, scale=0.25)]


def rate_and_batch_size(choose: Choose, rates: Sequence[float]) -> dict[str, Any]:
    """Pick one of these learning rates, and a batch size, for a trial of a search."""
    return {"learning_rate": choose("learning_rate", rates), "batch_size": choose("batch_size", [16, 32, 64, 128])}
