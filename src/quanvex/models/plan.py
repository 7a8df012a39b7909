"""A model as data. It names its tasks, and it is saved with the weights, so a saved model needs no recipe."""

from itertools import pairwise
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from quanvex.circuits import BaseCircuit, Noise, circuit_from_dict
from quanvex.data.preprocessing import Preprocessing
from quanvex.data.reading import Reading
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

    @property
    def layers(self) -> Blueprint:
        """The frozen layers, and then the tuned ones."""
        return [*self.frozen, *(self.tuning.layers if self.tuning else [])]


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
        return [described["circuit"] for described in self._circuit_layers]

    @property
    def circuit(self) -> BaseCircuit:
        """The first."""
        return circuit_from_dict(self.circuits[0])

    @property
    def noise(self) -> Noise:
        """That which its circuits were trained under."""
        return Noise(**next((described.get("noise", {}) for described in self._circuit_layers), {}))

    @property
    def _circuit_layers(self) -> Blueprint:
        layers = [*(described for branch in self.branches for described in branch.frozen), *self.head]
        return [described for described in layers if "circuit" in described]

    def for_reading(self, reading: Reading) -> "Plan":
        """Return the plan for images that are read so: those with a fixed scale are not stretched."""
        branches = []
        for branch in self.branches:
            preprocessing = branch.preprocessing.model_copy(
                update={"stretch": not reading.keeps_scale(branch.modality)}
            )
            branches.append(branch.model_copy(update={"preprocessing": preprocessing}))
        fixed_scale = not all(branch.preprocessing.stretch for branch in branches)
        training = self.training.model_copy(update={"norms_from_data": fixed_scale})
        return self.model_copy(update={"branches": branches, "training": training})

    def under(self, noise: Noise) -> "Plan":
        """With this noise on every circuit."""
        if not (self.circuits and noise.given()):
            return self
        for circuit in self.circuits:
            noise.require_suits(circuit_from_dict(circuit))

        def noisy(layers: Blueprint) -> Blueprint:
            return [own | {"noise": noise.given()} if "circuit" in own else own for own in layers]

        branches, head = (
            [own.model_copy(update={"frozen": noisy(own.frozen)}) for own in self.branches],
            noisy(self.head),
        )
        if noise.shots and any("circuit" in own for own in branches[0].frozen):
            # Cached features would hold one draw for ever, which a network could learn by heart.
            (branch,) = branches
            branches, head = [branch.model_copy(update={"frozen": []})], branch.frozen + head
        return self.model_copy(update={"branches": branches, "head": head})


def member_name(recipe: str, control: str) -> str:
    """As in the `model` column. The quantum model's control is empty."""
    return f"{recipe}:{control}".rstrip(":")


def control_of(member: str) -> str:
    return member.partition(":")[2]


def layer(name: str, /, **arguments: Any) -> dict[str, Any]:
    return {"layer": name, **arguments}


def dense(*widths: int) -> Blueprint:
    """Linear layers from each width to the next, with ReLU between."""
    layers = []
    for before, after in pairwise(widths):
        layers += [layer("Linear", in_features=before, out_features=after), layer("ReLU")]
    return layers[:-1]
