"""Everything that `quanvex circuit` says about a circuit."""

import os
from dataclasses import dataclass

from quanvex.analysis.formula import formulas
from quanvex.analysis.probes import gradient_variances, idle_gates, live_symbols
from quanvex.analysis.truncation import Truncation, truncations
from quanvex.circuits import BaseCircuit, Circuit, Gate, PhotonicCircuit, load_circuit
from quanvex.circuits.angles import Symbol
from quanvex.circuits.base import AMPLITUDES
from quanvex.circuits.drawing import draw
from quanvex.engines.choice import row_engine
from quanvex.errors import QuanvexError, listing

_ENGINE_REASONS = {
    "Gaussian": "exact, since the gates that matter are Gaussian",
    "Fock": "a Kerr gate matters, so the cutoff is raised until the readout converges",
}


@dataclass(frozen=True, repr=False)
class Analysis:
    """What `qx.analyse` found out about a circuit. Printing it gives the drawing and the facts.

    Attributes:
        circuit: The circuit that was analysed.
        drawing: Its diagram, as text.
        depth: The number of time steps, if gates on different wires run at the same time.
        two_qubit_gates: The number of gates on two or more qubits or modes.
        unread_inputs: The numbers of the inputs that no output depends on.
        dead_weights: The numbers of the weights that no output depends on, and that therefore never train.
        idle_gates: Gates, by position, that can all be removed together without changing any output.
        gradient_variance: The variance of the mean output's derivative, averaged over the weights that can train, or
            None if none can. A value near 0 suggests a barren plateau.
        formulas: Each output as a Python expression, for a small qubit circuit without weights; otherwise None.
        engine: The engine that `QuantumLayer` would choose: "state vector", "Gaussian" or "Fock".
        truncations: For a photonic circuit, the kept norm, readout error and gradient variance at several cutoffs.

    Examples:
        >>> import quanvex as qx
        >>> analysis = qx.analyse("ring")
        >>> print(*analysis.idle_gates.values())
        cz(0, 1) cz(1, 2) cz(2, 3) cz(3, 0)
        >>> analysis.facts()["Inputs"]
        '4 of 4 read'
    """

    circuit: BaseCircuit
    drawing: str
    depth: int
    two_qubit_gates: int
    unread_inputs: list[int]
    dead_weights: list[int]
    idle_gates: dict[int, Gate]
    gradient_variance: float | None
    formulas: list[str] | None
    engine: str
    truncations: list[Truncation]

    def facts(self) -> dict[str, str]:
        """Return the findings as text, by heading, in the order in which they are printed."""
        circuit = self.circuit
        facts = {
            f"{circuit.WIRE.title()}s": str(circuit.wires),
            "Depth": str(self.depth),
            "Gates": f"{len(circuit.gates)}, of which {self.two_qubit_gates} act on two or more {circuit.WIRE}s",
            "Inputs": _usage_text(circuit.n_inputs, "read", "x", self.unread_inputs),
            "Weights": _usage_text(circuit.n_weights, "trainable", "w", self.dead_weights),
            "Gates without effect": listing(self.idle_gates.values(), 24) or "none",
        }
        if self.gradient_variance is not None:
            facts["Gradient variance"] = f"{self.gradient_variance:.3g}, over random weights and inputs in [0, 1]"
        for observable, formula in zip(circuit.observables, self.formulas or [], strict=False):
            facts[f"<{observable}>"] = formula
        if self.truncations:
            facts["Without a cutoff"] = _ENGINE_REASONS[self.engine]
        for truncation in self.truncations:
            facts[f"At cutoff {truncation.cutoff}"] = str(truncation)
        return facts

    def __repr__(self) -> str:
        lines = [f"{name}: {value}" for name, value in self.facts().items()]
        return "\n".join([self.drawing, "", *lines])


def analyse(circuit: BaseCircuit | str | os.PathLike[str], *, samples: int = 200) -> Analysis:
    """Find what a circuit can do: inputs that it never reads, weights that cannot train, and gates without effect.

    Dependence is tested in float64 at seeded random points, so cancellations are found too, and results repeat.

    Args:
        circuit: A circuit, or a name or file that `qx.load_circuit` takes.
        samples: How many random draws of weights and of inputs in [0, 1] give the gradient variance; at least 2.

    Returns:
        An `Analysis`, which prints as a drawing and a list of facts.

    Examples:
        >>> import quanvex as qx
        >>> analysis = qx.analyse("chain")
        >>> analysis.unread_inputs
        [1, 2, 3]
        >>> analysis.formulas
        ['cos(pi*x0)']
    """
    if samples < 2:
        raise QuanvexError(f"A variance needs at least 2 samples, but got {samples}.")
    if isinstance(circuit, str | os.PathLike):
        circuit = load_circuit(circuit)
    engine = row_engine(circuit).name
    live = live_symbols(circuit)
    trainable = sorted(symbol.number for symbol in live if symbol.kind == "w")
    return Analysis(
        circuit=circuit,
        drawing=draw(circuit),
        depth=_depth(circuit),
        two_qubit_gates=len([gate for gate in circuit.gates if len(gate.wires) > 1 and gate.name != AMPLITUDES]),
        unread_inputs=[number for number in range(circuit.n_inputs) if Symbol("x", number) not in live],
        dead_weights=[number for number in range(circuit.n_weights) if number not in trainable],
        idle_gates={position: circuit.gates[position] for position in idle_gates(circuit)},
        gradient_variance=gradient_variances(circuit, samples)[trainable].mean().item() if trainable else None,
        formulas=formulas(circuit) if isinstance(circuit, Circuit) else None,
        engine=engine,
        truncations=truncations(circuit, trainable, samples) if isinstance(circuit, PhotonicCircuit) else [],
    )


def _depth(circuit: BaseCircuit) -> int:
    """Return the number of time steps, if gates on different wires run at the same time."""
    wire_depths = [0] * circuit.wires
    for gate in circuit.gates:
        depth = 1 + max(wire_depths[wire] for wire in gate.wires)
        for wire in gate.wires:
            wire_depths[wire] = depth
    return max(wire_depths)


def _usage_text(count: int, adjective: str, kind: str, unused: list[int]) -> str:
    """Write how many inputs or weights matter, as in `1 of 4 read; never x1, x2, x3`."""
    if not count:
        return "none"
    text = f"{count - len(unused)} of {count} {adjective}"
    if unused:
        text += "; never " + listing((f"{kind}{number}" for number in unused), 24)
    return text
