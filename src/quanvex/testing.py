"""The contract that every recipe must meet. Quanvex's own recipes are tested with it too."""

import importlib.util
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch

from quanvex.backends.base import Backend, Order, Readings
from quanvex.circuits import Circuit, Noise
from quanvex.circuits.noise import kinds_of_noise
from quanvex.data.phantoms import draw_phantoms
from quanvex.engines.choice import row_engine
from quanvex.errors import QuanvexError, unknown
from quanvex.inference.model import Model, load
from quanvex.models.layers import build
from quanvex.models.plan import Plan
from quanvex.models.settings import with_settings
from quanvex.nn import StateLayer
from quanvex.nn.swapping import circuit_layers
from quanvex.progress import QUIET
from quanvex.recipes import find_recipe
from quanvex.study.folder import RunFolder
from quanvex.study.request import PathText, RecipeChoice, read_request
from quanvex.study.update import problem_of, samples_for
from quanvex.workflows.evaluate import evaluate
from quanvex.workflows.export import export
from quanvex.workflows.report import write_pages
from quanvex.workflows.search import search
from quanvex.workflows.train import train

__all__ = ["CHECKS", "check_recipe"]

CHECKS = ("plans", "reload", "heat maps", "repeat", "noise", "backend", "search", "report", "export")

_TOLERANCE = 2e-3  # in a probability: float32 sums differ with the size of a batch


def check_recipe(
    model: RecipeChoice,
    *,
    settings: Mapping[str, Any] | None = None,
    data: PathText | None = None,
    out: PathText | None = None,
    checks: Iterable[str] = CHECKS,
) -> dict[str, str]:
    """Train a recipe on a small set, and check everything that Quanvex relies on.

    | Check | It passes if |
    |---|---|
    | plans | the same settings give the same plans, which survive being saved |
    | reload | each member's saved folds answer as they did when scored, in a batch and on one image |
    | heat maps | each member gives finite maps |
    | repeat | training again with the same seed gives the same predictions |
    | noise | a setting for noise reaches every circuit, and a sweep runs |
    | backend | a backend without shots gives the simulator's answers |
    | search | one trial of each member trains, and `train` accepts the settings that it writes |
    | report | the pages can be written |
    | export | the ONNX graph agrees with PyTorch |

    Args:
        model: A `qx.Recipe` class or instance, a Python file that defines one, or the name of one of ours.
        settings: Settings for the recipe, such as a few epochs. Each takes one value.
        data: A small labelled set. By default it is 54 drawn scans of three classes.
        out: A folder in which to keep the run, as `run`, and the other outputs. By default nothing is kept.
        checks: The names of the checks to make.

    Returns:
        For each check "passed", or why it does not apply to this recipe.

    Raises:
        AssertionError: If a check fails. The message names it.
        QuanvexError: If the recipe cannot train at all.

    Examples:
        >>> import quanvex as qx
        >>> qx.testing.check_recipe(qx.recipes.Hqcnn(image_size=8, epochs=1), checks=["plans", "reload"])
        {'plans': 'passed', 'reload': 'passed'}
    """
    names = list(checks)
    for name in names:
        if name not in CHECKS:
            raise unknown("check", name, CHECKS)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()) if out is None else out).expanduser()
        contract = _Contract(
            model, settings, data or draw_phantoms(folder / "scans", patients=18, slices=3, size=32), folder
        )
        outcomes = {}
        for name in names:
            check: Callable[[], str | None] = getattr(contract, name.replace(" ", "_"))
            try:
                outcomes[name] = check() or "passed"
            except (AssertionError, QuanvexError) as error:
                raise AssertionError(f"{contract.recipe.name} fails the check {name!r}: {error}") from error
        return outcomes


class _ExactBackend(Backend):
    """A backend that answers without shots or noise."""

    name, is_local = "an exact simulator", True

    def run(self, job: Sequence[Order], shots: int) -> list[Readings]:
        readings = []
        for part in job:
            values = row_engine(part.circuit)(torch.tensor(part.x), torch.tensor(part.w)).numpy()
            readings.append(Readings.counted(values[:, part.outputs], shots))
        return readings


def _has_states(plan: Plan) -> bool:
    return any(layer.is_a(StateLayer) for layer in plan.layers)


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise AssertionError(fault)


def _require_close(first: Any, second: Any, what: str) -> None:
    gap = np.abs(np.asarray(first) - np.asarray(second)).max()
    _require(gap <= _TOLERANCE, f"{what} differ by {gap:.2g} in a probability.")


class _Contract:
    """One trained run of a recipe, with a method for each check. One that does not apply returns the reason."""

    def __init__(self, model: RecipeChoice, settings: Mapping[str, Any] | None, data: PathText, folder: Path) -> None:
        request = read_request(find_recipe, model, settings=settings)
        if len(request.variants) > 1:
            raise QuanvexError("A recipe is checked at one value of each setting.")
        if (folder / "run").exists():
            raise QuanvexError(f"{folder} holds an earlier check. Choose a new folder.")
        self.recipe, self._data, self._folder = request.variants[0], data, folder
        self._samples = samples_for(
            request.recipe, request.load([data], RunFolder(folder / "run"), False, QUIET), skip=False
        )
        self._problem = problem_of(self._samples, "float32", request.positive)
        self._options: dict[str, Any] = {"model": self.recipe, "folds": 2, "seeds": [0], "report": False, "quiet": True}
        self._run = train(data, out=folder / "run", **self._options)
        (self._experiment,) = self._run.experiments

    def _load(self, label: str | None = None) -> Model:
        return load(self._run.path, model=label, trust=True)

    def _images(self, model: Model, rows: list[int]) -> list[torch.Tensor]:
        decoded = model.decode([self._samples.images_of(modality) for modality in model.modalities], rows)
        return next(model.batches(decoded, len(rows)))[1]

    def _evaluate(self, name: str, **options: Any) -> Any:
        options |= {"trust": True, "quiet": True}
        return evaluate(self._run.path, self._data, out=self._folder / name, **options)

    def plans(self) -> None:
        members = self.recipe.members(self._problem)
        _require(members == self.recipe.members(self._problem), "The same settings gave other plans a second time.")
        for member in members:
            reread = Plan.model_validate_json(member.plan.model_dump_json())
            _require(reread == member.plan, f"The plan of {member.name} changes when it is saved.")

    def reload(self) -> None:
        first_case = self._samples.dataset.images.iloc[self._samples.image_numbers[0]]
        files = [f"{path}#{frame}" for path, frame in zip(first_case["path"], first_case["frame"], strict=True)]
        table = first_case[["modality"]].assign(image=files, case="first")
        table.to_csv(self._folder / "first-sample.csv", index=False)
        answer = self._load().predict(self._folder / "first-sample.csv", answer_all=True).iloc[0]
        _require(answer["predicted"] in self._run.classes, f"`predict` says of the first sample: {answer['status']}.")
        for member in self._experiment.members:
            model, answers = self._load(member.label), []
            for number, fold in enumerate(self._run.folds.values()):
                images = self._images(model, fold["test"])
                answers.append(model.probabilities(images, [number]))
                alone = model.probabilities([batch[:1] for batch in images], [number])
                _require_close(alone, answers[-1][:1], f"The answers of {member.label} alone and in a batch")
            if not member.plan.noise.shots:  # Otherwise it was scored with a draw of shots, and is saved without.
                scored = member.predictions.probabilities[0]
                _require_close(np.concatenate(answers), scored, f"The saved and the scored {member.label}")

    def heat_maps(self) -> None:
        for member in self._experiment.members:
            model = self._load(member.label)
            heats = model.heat_maps(self._images(model, [0, 1]), torch.tensor([0, 1]))
            _require(all(heat.isfinite().all() for heat in heats), f"The maps of {member.label} are not finite.")

    def repeat(self) -> None:
        again = train(self._data, out=self._folder / "again", **self._options).experiments[-1]
        for first, second in zip(self._experiment.members, again.members, strict=True):
            same = np.array_equal(first.predictions.probabilities, second.predictions.probabilities)
            _require(same, f"{first.label} predicts otherwise with the same seed. Draw random numbers from PyTorch.")

    def noise(self) -> str | None:
        kinds = {kinds_of_noise(circuit)[-1] for circuit in self._experiment.model.plan.circuits}
        if len(kinds) > 1:
            return "no kind of noise suits both qubits and photons"
        if _has_states(self._experiment.model.plan):
            return "a fidelity kernel takes no noise"
        (kind,) = kinds
        for member in with_settings(self.recipe, {kind: 0.1}).members(self._problem):
            with torch.random.fork_rng(devices=[]):
                layers = circuit_layers(build([layer for layer in member.plan.layers if layer.has_circuit]))
            _require(all(getattr(layer.noise, kind) == 0.1 for layer in layers), f"{member.name} gets no {kind}.")
        self._evaluate("sweep", sweep={kind: [0.1]})
        return None

    def backend(self) -> str | None:
        plan = self._experiment.model.plan
        if not all(isinstance(circuit, Circuit) for circuit in plan.circuits):
            return "backends run qubits, and a circuit is photonic"
        if _has_states(plan):
            return "a backend gives no states for a fidelity kernel"
        if plan.noise != Noise():
            return "the settings add noise, which an exact backend lacks"
        table = self._evaluate("backend", backend=_ExactBackend(), mitigate="none").predictions
        table = table.query("status == 'ok'")
        _require_close(table.filter(regex="^backend_p_"), table.filter(regex="^p_"), "The backend and the simulator")
        return None

    def search(self) -> None:
        found = search(self._data, out=self._folder / "search", model=self.recipe, trials=1, portion=0.6, quiet=True)
        train(self._data, out=self._folder / "searched", config=found.config, dry_run=True, **self._options)

    def report(self) -> None:
        write_pages(self._run, self._samples)

    def export(self) -> str | None:
        if not all(importlib.util.find_spec(module) for module in ("onnx", "onnxruntime", "onnxscript")):
            return "the extra onnx is not installed"
        export(self._run.path, onnx=self._folder / "model.onnx", trust=True)
        return None
