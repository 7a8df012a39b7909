"""The `model/` folder: `model.json`, and safetensors files that several models may share."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, ValidationError

from quanvex.arrays import load_arrays, save_arrays
from quanvex.circuits import BaseCircuit
from quanvex.data.reading import Reading
from quanvex.errors import QuanvexError, listing, unknown
from quanvex.models import migrate
from quanvex.models.network import Network
from quanvex.models.plan import Plan, control_of

FORMAT = 2
INDEX = "model.json"
SIGNATURES = "signatures.safetensors"


class SavedModel(BaseModel):
    model: str
    variant: str
    classes: list[str]
    reading: Reading
    plan: Plan
    folds: int
    threshold: float | None  # the mean over the folds
    weights: dict[str, str]  # from a submodule's path in `Network` to its file's stem

    def require_circuit(self) -> BaseCircuit:
        if not self.plan.circuits:
            raise QuanvexError(f"{self.model} is classical: it has no circuit.")
        return self.plan.circuit

    def network(self, folder: Path) -> Network:
        """With any noise that it was trained under, but the mean of endless shots, so an image has one answer."""
        with torch.random.fork_rng(devices=[]):
            network = Network(migrate.with_stages(self.plan), len(self.classes), self.folds)
        for submodule, stem in self.weights.items():
            load_weights(network.get_submodule(submodule), weights_path(folder, stem))
        if self.plan.noise.shots:
            network = network.with_circuits(lambda layer: layer.under(replace(layer.noise, shots=None)))
        return network.eval()


def weights_path(folder: Path, stem: str) -> Path:
    return folder / f"{stem}.safetensors"


def arrays_of(module: torch.nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().contiguous().numpy() for name, tensor in module.state_dict().items()}


def save_weights(module: torch.nn.Module, path: Path) -> None:
    save_arrays(path, arrays_of(module))


def load_weights(module: torch.nn.Module, path: Path) -> None:
    try:
        module.load_state_dict({name: torch.from_numpy(array) for name, array in load_arrays(path)[0].items()})
    except RuntimeError as error:
        raise QuanvexError(
            f"{path} does not fit the model's layers as the installed libraries build them. Install the versions that "
            "results.json lists, or train again in a new folder."
        ) from error


def save_signatures(folder: Path, signatures: np.ndarray) -> None:
    save_arrays(folder / SIGNATURES, {"signatures": signatures})


def load_signatures(folder: Path) -> np.ndarray:
    """The short hashes of the images that the models learned from."""
    return load_arrays(folder / SIGNATURES)[0]["signatures"]


def read_versioned(path: Path) -> dict[str, Any]:
    """A JSON file of a run, in this release's format, if it can read the file's."""
    try:
        content = json.loads(path.read_bytes())
        version = int(content["format"])
        content = migrate.lift(content) if version == 1 else content
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise QuanvexError(f"{path} is damaged, or was not written by Quanvex.") from error
    if version > FORMAT:
        raise QuanvexError(f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade Quanvex.")
    return content


def open_models(run: Path) -> tuple[Path, list[SavedModel]]:
    """The model folder and its models, given the run or that folder itself."""
    folder = run if (run / INDEX).is_file() else run / "model"
    if not (folder / INDEX).is_file():
        raise QuanvexError(f"{run} holds no trained model. Give a folder that `quanvex train` has finished.")
    try:
        return folder, [SavedModel.model_validate(model) for model in read_versioned(folder / INDEX)["models"]]
    except (ValidationError, KeyError) as error:
        raise QuanvexError(f"{folder / INDEX} is damaged, or needs a newer Quanvex.") from error


def choose_model(models: list[SavedModel], name: str | None, variant: str | None) -> SavedModel:
    """The one model that fits. Without a name, controls do not count."""
    fitting = [saved for saved in models if (saved.model == name if name else not control_of(saved.model))]
    if not fitting:
        raise unknown("model", str(name), dict.fromkeys(saved.model for saved in models))
    if variant is not None:
        variants = dict.fromkeys(saved.variant for saved in fitting)
        if variant not in variants:
            raise unknown("variant", variant, variants)
        fitting = [saved for saved in fitting if saved.variant == variant]
    if len(fitting) > 1:
        options = (f"--model {saved.model} --variant {saved.variant}" for saved in fitting)
        raise QuanvexError(f"This run holds several models. Choose one: {listing(options, 20)}.")
    return fitting[0]
