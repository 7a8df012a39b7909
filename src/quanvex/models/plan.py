"""A model as data. It names its tasks, and it is saved with the weights, so a saved model needs no recipe."""

from itertools import pairwise
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from quanvex.data.preprocessing import Preprocessing
from quanvex.training.settings import Training
from quanvex.training.thresholds import Decision

Blueprint = list[dict[str, Any]]  # each layer's name under "layer", and its arguments


class _Value(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Tuning(_Value):
    """Layers that learn from a fold's labels once, under a head of their own, for all seeds and controls."""

    layers: Blueprint
    head: Blueprint
    training: Training


class Branch(_Value):
    """From one image of a sample to features."""

    preprocessing: Preprocessing
    modality: str = ""
    frozen: Blueprint = []  # never sees a label, so it runs once per data set
    storage: Literal["float32", "int8"] = "float32"  # of the frozen layers' output in the cache
    mixed_precision: bool = False
    tuning: Tuning | None = None


class Plan(_Value):
    """branches, joined -> fitted -> head -> calibration"""

    branches: list[Branch]
    fitted: Blueprint = []  # scalers and reducers, fitted to the training rows in turn
    head: Blueprint  # trained per fold and seed
    training: Training
    decision: Decision | None = None  # for two classes; without it, the most probable class is predicted
    reuses_head: bool = False  # the head is the one that the first branch was tuned under, and trains no further

    @property
    def circuits(self) -> list[dict[str, Any]]:
        layers = [*(described for branch in self.branches for described in branch.frozen), *self.head]
        return [described["circuit"] for described in layers if "circuit" in described]


def layer(name: str, /, **arguments: Any) -> dict[str, Any]:
    return {"layer": name, **arguments}


def dense(*widths: int) -> Blueprint:
    """Linear layers from each width to the next, with ReLU between."""
    layers = []
    for before, after in pairwise(widths):
        layers += [layer("Linear", in_features=before, out_features=after), layer("ReLU")]
    return layers[:-1]
