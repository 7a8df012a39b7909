"""What the recipes that learn on a backbone share."""

from quanvex.data.preprocessing import Preprocessing
from quanvex.models.plan import Blueprint, layer
from quanvex.training.settings import Training


def photograph(size: int) -> Preprocessing:
    """The input that pretrained networks expect."""
    return Preprocessing(size=size, channels=3, resample="bicubic")


def front_training(epochs: int, batch_size: int, **changes: float) -> Training:
    """The rate falls to zero and the last epoch is kept, so the validation rows stay fresh for the heads."""
    training = Training(
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=0.002,
        schedule="cosine",
        balanced=True,
        keep="last",
        mixed_precision=True,
    )
    return training.model_copy(update=changes)


def normalised(width: int) -> Blueprint:
    """Pooled features at a scale on which a new head learns within a few steps, whatever the backbone."""
    return [layer("BatchNorm1d", num_features=width, affine=False), layer("Affine", scale=0.25)]
