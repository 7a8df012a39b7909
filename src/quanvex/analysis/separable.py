"""The control without entanglement."""

import itertools

from quanvex.analysis.probes import live_symbols
from quanvex.circuits import BaseCircuit, Gate, PhotonicCircuit
from quanvex.circuits.angles import Symbol
from quanvex.circuits.observables import Observable, Probability, Product


def separable(circuit: BaseCircuit) -> BaseCircuit | None:
    """Build the separable control of a circuit: the ablation that asks whether entanglement matters.

    Entangling gates are removed, except that a controlled rotation by an input or a weight only loses its control.
    Amplitudes are loaded as before.
    That cuts some qubits off from the readout, so the outputs are averaged with an observable of each such qubit. In
    a photonic circuit, the beam splitters are removed, and the added observables are photon numbers.

    Args:
        circuit: A `qx.Circuit` or `qx.PhotonicCircuit`, which is left as it is.

    Returns:
        A circuit with as many inputs, weights and outputs, which still reads every input that the original reads.
        None if nothing entangles, or if some input can only be seen through entanglement.

    Examples:
        >>> import quanvex as qx
        >>> from quanvex.analysis import separable
        >>> control = separable(qx.circuits.ring())
        >>> print(*control.gates)
        rx(pi*x0, 0) rx(pi*x1, 1) rx(pi*x2, 2) rx(pi*x3, 3)
        >>> print(*control.observables)
        0.25 Z0 + 0.25 Z1 + 0.25 Z2 + 0.25 Z3
    """
    product_circuit = circuit.rebuilt(_local_gates(circuit))
    if product_circuit.gates == circuit.gates:
        return None
    extra_terms = _extra_terms(product_circuit, required=live_symbols(circuit))
    if extra_terms is None:
        return None

    observables = []
    for output, observable in enumerate(circuit.observables):
        if isinstance(observable, Probability):
            shares = [_as_outcome(term, observable, place) for place, term in enumerate(extra_terms)]
        else:
            shares = [[term] for term in extra_terms[output :: circuit.n_outputs]]  # They go to the outputs in turn.
        if shares:
            terms = [*observable.terms, *itertools.chain(*shares)]
            averaged = (term._replace(coefficient=term.coefficient / (1 + len(shares))) for term in terms)
            observable = Observable(tuple(averaged))
        observables.append(observable)
    return circuit.rebuilt(product_circuit.gates, observables)


def _as_outcome(term: Product, outcome: Probability, place: int) -> list[Product]:
    """Return the probability of the outcome if this term decided one of its bits, and chance the others."""
    chance, bit = 0.5 ** len(outcome.bits), outcome.bits[place % len(outcome.bits)]
    return [Product(chance, ()), term._replace(coefficient=-chance if bit else chance)]


def _local_gates(circuit: BaseCircuit) -> list[Gate]:
    """Return the gates that cannot entangle, and controlled rotations by an input or weight without their control."""
    gates, last_freed = [], None
    for gate in circuit.gates:
        if not gate.entangles:
            gates.append(gate)
            last_freed = None
        elif gate.name.startswith("c") and any(angle.symbols for angle in gate.angles):
            freed = Gate(gate.name.removeprefix("c"), gate.angles, gate.wires[1:])
            # A rotation under several controls is in parts of either sign, which would cancel without their CX gates.
            if freed._replace(angles=tuple(-angle for angle in freed.angles)) != last_freed:
                last_freed = freed
            gates.append(last_freed or freed)
    return gates


def _extra_terms(circuit: BaseCircuit, required: set[Symbol]) -> list[Product] | None:
    """Choose one-wire observables that show the inputs, and the `required` weights, that the outputs miss.

    Return None if a required input shows in none of them.
    """
    letters = "N" if isinstance(circuit, PhotonicCircuit) else "ZXY"
    live = live_symbols(circuit)
    terms = []
    for wire in range(circuit.wires):
        for letter in letters:
            term = Product(1.0, ((wire, letter),))
            gained = live_symbols(circuit.rebuilt(circuit.gates, [Observable((term,))])) - live
            if any(symbol.kind == "x" or symbol in required for symbol in gained):
                terms.append(term)
                live |= gained
    if any(symbol.kind == "x" for symbol in required - live):
        return None
    return terms
