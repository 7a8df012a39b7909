"""The `model/` folder: `model.json`, and safetensors files that several models may share, and code/."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, ValidationError

from quanvex.arrays import load_arrays, save_arrays
from quanvex.circuits import BaseCircuit
from quanvex.data.labelling import Labelling
from quanvex.data.reading import Reading
from quanvex.errors import QuanvexError, command, listing, option, unknown
from quanvex.models import migrate
from quanvex.models.controls import Role
from quanvex.models.network import Network
from quanvex.models.plan import Plan
from quanvex.models.trust import origin_of_function, trust
from quanvex.models.user_code import UserCode
from quanvex.nn.swapping import swap_circuits
from quanvex.training.decisions import Rule

FORMAT = 7
INDEX = "model.json"
CODE = "code"
SIGNATURES = "signatures.safetensors"
PRIVATE_MARK = "PRIVATE.txt"
PRIVATE = (
    "A kernel machine's support vectors are single patients' features. Keep its saved model, and any graph exported "
    "from it, as private as the images."
)


class SavedModel(BaseModel):
    """One entry of `model.json`: a member of an experiment, as trained with the first seed."""

    label: str  # as in the `model` column, such as `hqcnn:classical`
    variant: str
    role: Role
    classes: list[str]
    positive: str | None = None  # the run's class to detect
    reading: Reading
    labelling: Labelling = Labelling()
    plan: Plan
    private: bool = False  # whether its weights hold single samples' features
    folds: int
    prevalence: list[float] | None = None  # This and the threshold are means over the folds.
    threshold: float | None
    weight_files: dict[str, str]  # from a submodule's path in `Network` to its file's stem

    @property
    def rule(self) -> Rule:
        """Return the rule that turns the folds' mean probabilities into a class."""
        return Rule(self.prevalence, self.plan.decision.positive if self.plan.decision else None, self.threshold)

    @property
    def has_checks(self) -> bool:
        """Say whether the model can tell an image that is unlike its training images. Those before format 7 cannot."""
        return any(path.startswith("checks.") for path in self.weight_files)

    def require_circuits(self) -> list[BaseCircuit]:
        if not self.plan.is_quantum:
            raise QuanvexError(f"{self.label} is classical: it has no circuit.")
        self.plan.require_converted("noise or a backend, nor show its circuit")
        return self.plan.circuits

    def built_by(self, build: Callable[..., Any]) -> "SavedModel":
        """Return the model with the user's own function in place of the stored one, which then never runs."""
        if not any(layer.is_module for layer in self.plan.layers):
            raise QuanvexError(f"{self.label} was not trained from a function, so it takes no build.")
        origin, name = origin_of_function(build)
        plan = self.plan.with_layers(
            lambda layer: layer.changed(kind=name, origin=origin) if layer.is_module else layer
        )
        return self.model_copy(update={"plan": plan})

    def admit_code(self, folder: Path, *, trusted: bool) -> None:
        """Allow the code of the model's own layers to run if the user trusts it, and else refuse a model with any."""
        origins = sorted(self.plan.origins, key=lambda origin: origin.module)
        if origins and not trusted:
            places = dict.fromkeys(
                f"the installed module {origin.module}" if origin.installed else str(folder / CODE / origin.digest)
                for origin in origins
            )
            raise QuanvexError(
                f"{self.label} has layers that are its author's own Python code, in {listing(places)}. Opening it runs "
                f"that code. If you trust it, add {option('trust', True)}."
            )
        for origin in origins:
            trust(origin, None if origin.installed else UserCode.stored_in(folder / CODE, origin.digest))

    def network(self, folder: Path) -> Network:
        """Build the trained network. It keeps its noise, but takes the mean of endless shots for a steady answer."""
        with torch.random.fork_rng(devices=[]):
            network = Network(migrate.with_stages(self.plan), len(self.classes), self.folds, has_checks=self.has_checks)
        for submodule, stem in self.weight_files.items():
            load_weights(network.get_submodule(submodule), weights_path(folder, stem))
        if self.plan.noise.shots:
            network = swap_circuits(network, lambda layer: layer.under(replace(layer.noise, shots=None)))
        return network.eval()


def weights_path(folder: Path, stem: str) -> Path:
    return folder / f"{stem}.safetensors"


def arrays_of(module: torch.nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().contiguous().numpy() for name, tensor in module.state_dict().items()}


def save_weights(module: torch.nn.Module, path: Path) -> None:
    save_arrays(path, arrays_of(module))


def as_state(arrays: dict[str, np.ndarray]) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def load_weights(module: torch.nn.Module, path: Path) -> None:
    try:
        module.load_state_dict(as_state(load_arrays(path)[0]))
    except RuntimeError as error:
        raise QuanvexError(
            f"{path} does not fit the model's layers as the installed libraries build them. Install the versions that "
            "results.json lists, or train again in a new folder."
        ) from error


def save_signatures(folder: Path, signatures: np.ndarray) -> None:
    save_arrays(folder / SIGNATURES, {"signatures": signatures})


def load_signatures(folder: Path) -> np.ndarray:
    """Return the short hashes of the images that the models learned from."""
    return load_arrays(folder / SIGNATURES)[0]["signatures"]


def read_versioned(path: Path) -> dict[str, Any]:
    """Read a JSON file of a run, and lift it to this release's format."""
    try:
        content = json.loads(path.read_bytes())
        version = int(content["format"])
        content = migrate.lift(content)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise QuanvexError(f"{path} is damaged, or was not written by Quanvex.") from error
    if version > FORMAT:
        raise QuanvexError(f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade Quanvex.")
    return content


def open_models(run: Path) -> tuple[Path, list[SavedModel]]:
    """Return the model folder and its models, given the run or that folder itself."""
    folder = run if (run / INDEX).is_file() else run / "model"
    if not (folder / INDEX).is_file():
        raise QuanvexError(f"{run} holds no trained model. Give a folder that {command('train')} has finished.")
    try:
        return folder, [SavedModel.model_validate(model) for model in read_versioned(folder / INDEX)["models"]]
    except (ValidationError, KeyError) as error:
        raise QuanvexError(f"{folder / INDEX} is damaged, or needs a newer Quanvex.") from error


def choose_model(models: list[SavedModel], name: str | None, variant: str | None) -> SavedModel:
    """Return the one model that fits. Without a name, classical models count only if no other is there."""
    if name:
        fitting = [saved for saved in models if saved.label == name]
    else:
        fitting = [saved for saved in models if saved.role == "model"] or models
    if not fitting:
        raise unknown("model", str(name), dict.fromkeys(saved.label for saved in models))
    if variant is not None:
        variants = dict.fromkeys(saved.variant for saved in fitting)
        if variant not in variants:
            raise unknown("variant", variant, variants)
        fitting = [saved for saved in fitting if saved.variant == variant]
    else:  # The other points of a learning curve are not for use.
        most = max(saved.plan.train_share for saved in fitting)
        fitting = [saved for saved in fitting if saved.plan.train_share == most]
    if len(fitting) > 1:
        options = (f"{option('model', saved.label)} {option('variant', saved.variant)}" for saved in fitting)
        raise QuanvexError(f"This run holds several models. Choose one: {listing(options, 20)}.")
    return fitting[0]
