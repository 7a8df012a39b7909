"""Everything that `quanvex circuit` says about a circuit."""

import os
from dataclasses import dataclass

from quanvex.analysis.formula import formulas
from quanvex.analysis.probes import gradient_variances, idle_gates, live_symbols
from quanvex.analysis.truncation import Truncation, truncations
from quanvex.circuits import BaseCircuit, Circuit, Gate, PhotonicCircuit, load_circuit
from quanvex.circuits.angles import Symbol
from quanvex.circuits.drawing import draw
from quanvex.engines.choice import row_engine
from quanvex.errors import QuanvexError, listing

_ENGINES = {
    "Gaussian": "exact, since the gates that matter are Gaussian",
    "Fock": "a Kerr gate matters, so the cutoff is raised until the readout converges",
}


@dataclass(frozen=True, repr=False)
class Analysis:
    circuit: BaseCircuit
    drawing: str
    depth: int
    two_qubit_gates: int  # on two wires or more
    unread_inputs: list[int]
    dead_weights: list[int]  # no output depends on them, so they never train
    idle_gates: dict[int, Gate]  # by position; removing them all changes no output
    gradient_variance: float | None  # the mean over the weights that can train
    formulas: list[str] | None
    engine: str
    truncations: list[Truncation]  # of a photonic circuit, one per cutoff

    def facts(self) -> dict[str, str]:
        circuit = self.circuit
        facts = {
            f"{circuit.WIRE.title()}s": str(circuit.wires),
            "Depth": str(self.depth),
            "Gates": f"{len(circuit.gates)}, of which {self.two_qubit_gates} act on two or more {circuit.WIRE}s",
            "Inputs": _usable(circuit.n_inputs, "read", "x", self.unread_inputs),
            "Weights": _usable(circuit.n_weights, "trainable", "w", self.dead_weights),
            "Gates without effect": listing(self.idle_gates.values(), 24) or "none",
        }
        if self.gradient_variance is not None:
            facts["Gradient variance"] = f"{self.gradient_variance:.3g}, over random weights and inputs in [0, 1]"
        for observable, formula in zip(circuit.observables, self.formulas or [], strict=False):
            facts[f"<{observable}>"] = formula
        if self.truncations:
            facts["Without a cutoff"] = _ENGINES[self.engine]
        return facts | {f"At cutoff {row.cutoff}": str(row) for row in self.truncations}

    def __repr__(self) -> str:
        return "\n".join([self.drawing, "", *(f"{name}: {value}" for name, value in self.facts().items())])


def analyse(circuit: BaseCircuit | str | os.PathLike[str], *, samples: int = 200) -> Analysis:
    """Analyse a circuit, a ready circuit's name or a circuit file. `samples` draws give the gradient variance."""
    if samples < 2:
        raise QuanvexError(f"A variance needs at least 2 samples, but got {samples}.")
    circuit = load_circuit(circuit) if isinstance(circuit, str | os.PathLike) else circuit
    engine, live = row_engine(circuit).name, live_symbols(circuit)
    trainable = sorted(symbol.number for symbol in live if symbol.kind == "w")
    levels = [0] * circuit.wires
    for gate in circuit.gates:
        level = 1 + max(levels[wire] for wire in gate.wires)
        for wire in gate.wires:
            levels[wire] = level
    return Analysis(
        circuit=circuit,
        drawing=draw(circuit),
        depth=max(levels),
        two_qubit_gates=sum(len(gate.wires) > 1 for gate in circuit.gates),
        unread_inputs=[number for number in range(circuit.n_inputs) if Symbol("x", number) not in live],
        dead_weights=[number for number in range(circuit.n_weights) if number not in trainable],
        idle_gates={position: circuit.gates[position] for position in idle_gates(circuit)},
        gradient_variance=gradient_variances(circuit, samples)[trainable].mean().item() if trainable else None,
        formulas=formulas(circuit) if isinstance(circuit, Circuit) else None,
        engine=engine,
        truncations=truncations(circuit, trainable, samples) if isinstance(circuit, PhotonicCircuit) else [],
    )


def _usable(count: int, adjective: str, kind: str, useless: list[int]) -> str:
    if not count:
        return "none"
    never = f"; never {listing((f'{kind}{number}' for number in useless), 24)}" if useless else ""
    return f"{count - len(useless)} of {count} {adjective}{never}"
