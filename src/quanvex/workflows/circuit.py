"""Find the circuit that a name, a file, a recipe or a run stands for, and write it as OpenQASM."""

from dataclasses import dataclass
from pathlib import Path

from quanvex.circuits import READY, BaseCircuit, load_circuit
from quanvex.circuits.qasm import OPENING, to_qasm
from quanvex.errors import QuanvexError
from quanvex.inference.model import load
from quanvex.models.recipe import Problem, Recipe
from quanvex.models.trust import run_file
from quanvex.nn.swapping import circuit_layers
from quanvex.outputs import Outputs
from quanvex.recipes import RECIPES


@dataclass(frozen=True)
class CircuitWithWeights:
    """A circuit, with its trained weights if it comes from a run."""

    circuit: BaseCircuit
    weights: list[float] | None = None

    def write_qasm(self, path: Path, inputs: list[float] | None = None) -> None:
        """Write the circuit as OpenQASM 3, with one row of inputs filled in if it is given."""
        text, outputs = to_qasm(self.circuit, self.weights, inputs=inputs), Outputs(path.parent)
        outputs.require_replaceable(path.name, OPENING)
        outputs.write(path.name, text)


def find_circuits(source: str, *, model: str | None, variant: str | None, trust: bool) -> list[CircuitWithWeights]:
    """Return the source's different circuits. A run holds each once for each fold's weights, fold after fold."""
    path = Path(source).expanduser()
    if path.suffix.lower().startswith(".py") and not path.is_dir():
        circuit = getattr(run_file(path), "circuit", None) if path.is_file() else None
        if circuit is None:
            return _circuits_of(Recipe.from_file(source))
    if source in READY or path.is_file():
        return [CircuitWithWeights(load_circuit(source))]
    if path.is_dir():
        trained = load(path, model=model, variant=variant, trust=trust)
        trained.saved.require_circuits()
        circuits = []
        for layer in circuit_layers(trained.network):
            weighted = CircuitWithWeights(layer.circuit, layer.weight.tolist())
            if weighted not in circuits:
                circuits.append(weighted)
        return circuits
    if source not in RECIPES:
        raise QuanvexError(f"{source} is not a file, a run, or one of {', '.join([*READY, *RECIPES])}.")
    return _circuits_of(RECIPES[source])


def _circuits_of(recipe: type[Recipe]) -> list[CircuitWithWeights]:
    model, *_ = recipe().members(Problem(classes=["negative", "positive"], samples=1000))
    return [CircuitWithWeights(circuit) for circuit in model.plan.circuits]
