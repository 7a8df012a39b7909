"""Find the circuit that a name, a file, a recipe or a run stands for."""

from pathlib import Path

from quanvex.circuits import READY, BaseCircuit, circuit_from_dict, load_circuit
from quanvex.errors import QuanvexError
from quanvex.models.recipe import Problem
from quanvex.models.recipes import RECIPES
from quanvex.models.saved import choose_model, open_models


def find_circuit(source: str, *, model: str | None = None, variant: str | None = None) -> BaseCircuit:
    path = Path(source).expanduser()
    if source in READY or path.is_file():
        return load_circuit(source)
    if path.is_dir():
        saved = choose_model(open_models(path)[1], model, variant)
        if not saved.plan.circuits:
            raise QuanvexError(f"{saved.model} is classical: it has no circuit.")
        return circuit_from_dict(saved.plan.circuits[0])
    if source not in RECIPES:
        raise QuanvexError(f"{source} is not a file, a run, or one of {', '.join([*READY, *RECIPES])}.")
    recipe = RECIPES[source]
    plans = recipe.plans(recipe.settings(), Problem(["negative", "positive"], 1000, [], paper=False))
    return circuit_from_dict(plans[""].circuits[0])
