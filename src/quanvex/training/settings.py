"""How a network is trained."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Optimiser = Literal["adam", "sgd", "adaptive", "adaptive-printed"]


class Training(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    epochs: int
    batch_size: int
    learning_rate: float
    optimiser: Optimiser = "adam"
    # "steps" multiplies the rate by 0.9 per 1,000 steps; "cosine" warms up for a tenth of the run, then falls to 0.
    schedule: Literal["constant", "steps", "cosine"] = "constant"
    circuit_learning_rate: float | None = None
    weight_decay: float = 0.0  # decoupled, on matrices only
    clip: float | None = None  # the largest gradient norm
    balanced: bool = False  # weigh each class equally in the loss
    smoothing: float = 0.0
    keep: Literal["accuracy", "balanced_accuracy", "auc", "loss", "last"] = "loss"  # the epoch that is best at this
    patience: int | None = None  # stop after so many epochs without a better one
    mixed_precision: bool = False  # bfloat16, where the processor is fast at it
    # Batch norms start from the first batches' statistics. Their usual start, a variance of 1, takes a hundred steps
    # to forget where the inputs vary little, as CT on a fixed scale does.
    norms_from_data: bool = False
