"""Find the circuit that a name, a file, a recipe or a run stands for, and write it as OpenQASM."""

from dataclasses import dataclass
from pathlib import Path

from quanvex.circuits import READY, BaseCircuit, load_circuit
from quanvex.circuits.qasm import OPENING, to_qasm
from quanvex.errors import QuanvexError
from quanvex.models.network import circuit_layers
from quanvex.models.recipe import Problem
from quanvex.models.recipes import RECIPES
from quanvex.models.saved import choose_model, open_models
from quanvex.outputs import Outputs


@dataclass(frozen=True)
class Found:
    circuit: BaseCircuit
    weights: list[float] | None = None  # as trained, if it comes from a run
    among: int = 1  # how many different circuits the source holds

    def write_qasm(self, path: Path) -> None:
        text = to_qasm(self.circuit, self.weights)
        Outputs(path.parent).require_replaceable(path.name, OPENING)
        Outputs(path.parent).write(path.name, text)


def find_circuit(source: str, *, model: str | None = None, variant: str | None = None, number: int = 1) -> Found:
    """A run holds its circuits once for each fold's weights. `number` counts them from 1, fold after fold."""
    found = _circuits(source, model, variant)
    if not 1 <= number <= len(found):
        raise QuanvexError(f"--number takes 1 to {len(found)} for {source}, but got {number}.")
    return Found(*found[number - 1], len(found))


def _circuits(source: str, model: str | None, variant: str | None) -> list[tuple[BaseCircuit, list[float] | None]]:
    path = Path(source).expanduser()
    if source in READY or path.is_file():
        return [(load_circuit(source), None)]
    if path.is_dir():
        folder, models = open_models(path)
        saved = choose_model(models, model, variant)
        saved.require_circuit()
        trained = [(layer.circuit, layer.weight.tolist()) for layer in circuit_layers(saved.network(folder))]
        return [own for at, own in enumerate(trained) if own not in trained[:at]]
    if source not in RECIPES:
        raise QuanvexError(f"{source} is not a file, a run, or one of {', '.join([*READY, *RECIPES])}.")
    recipe = RECIPES[source]
    plans = recipe.plans(recipe.settings(), Problem(["negative", "positive"], 1000, [], paper=False))
    return [(plans[""].circuit, None)]
