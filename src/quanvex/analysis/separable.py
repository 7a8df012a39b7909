"""The control without entanglement."""

from quanvex.analysis.probes import live_symbols
from quanvex.circuits import BaseCircuit, Gate, PhotonicCircuit
from quanvex.circuits.observables import Observable, Product


def separable(circuit: BaseCircuit) -> BaseCircuit | None:
    """The circuit without its entangling gates, with as many outputs, and still reading every input.

    Single-qubit gates stay. A controlled rotation that carries an input or a weight loses its control. That cuts some
    qubits off from the readout, so outputs are averaged with a reading of each such qubit. For modes,
    beam splitters go and photon numbers are read. None if nothing
    entangles, or if an input that the circuit reads cannot be seen without entanglement.
    """
    gates = []
    for gate in circuit.gates:
        if len(gate.wires) == 1 or gate.name == "swap":
            gates.append(gate)
        elif gate.name.startswith("cr") and gate.angles[0].symbols:
            gates.append(Gate(gate.name.removeprefix("c"), gate.angles, gate.wires[1:]))
    if tuple(gates) == circuit.gates:
        return None

    required = live_symbols(circuit)
    live = live_symbols(circuit.rebuilt(gates))
    added: list[Product] = []
    for wire in range(circuit.wires):
        for letter in "N" if isinstance(circuit, PhotonicCircuit) else "ZXY":
            term = Product(1.0, ((wire, letter),))
            gained = live_symbols(circuit.rebuilt(gates, [Observable((term,))])) - live
            if any(symbol.kind == "x" or symbol in required for symbol in gained):
                added.append(term)
                live |= gained
    if any(symbol.kind == "x" for symbol in required - live):
        return None

    observables = []
    for output, observable in enumerate(circuit.observables):
        extra = added[output :: circuit.n_outputs]
        terms = [term._replace(coefficient=term.coefficient / (1 + len(extra))) for term in (*observable.terms, *extra)]
        observables.append(Observable(tuple(terms)))
    return circuit.rebuilt(gates, observables)
