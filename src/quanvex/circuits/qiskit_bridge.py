"""Circuits from Qiskit, and to it."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from quanvex.circuits import angles
from quanvex.circuits.angles import Angle
from quanvex.circuits.observables import parse_observable, written_sum
from quanvex.circuits.qubit import GATES, Circuit
from quanvex.errors import QuanvexError, extra, listing


def from_qiskit(circuit: Any, *, inputs: Iterable[Any], observables: Any) -> Circuit:
    """A `QuantumCircuit` whose parameters `inputs` take the data. The others are its weights, in Qiskit's order.

    Each of the `observables` is a `SparsePauliOp`, a `Pauli`, or text such as "Z0". Gates that Quanvex lacks are
    replaced by their definitions. Barriers, and measurements at the end, are left out.

    After transpiling, text names the qubits of the original circuit and follows them through the layout. An operator as
    wide as the transpiled circuit is on its qubits, as in Qiskit's Estimator, so give it `apply_layout` first.
    """
    qiskit = extra("qiskit", "qiskit")
    if not isinstance(circuit, qiskit.QuantumCircuit):
        raise QuanvexError(f"from_qiskit takes a QuantumCircuit, but got a {type(circuit).__name__}.")
    given = list(inputs) if isinstance(inputs, Iterable) else [inputs]
    if not all(isinstance(own, qiskit.circuit.Parameter) for own in given) or len(set(given)) < len(given):
        raise QuanvexError(f"inputs holds Parameters of the circuit, each once, but got {listing(given)}.")
    # An input may go unused. But a namesake of one of the circuit's would leave that one to be trained.
    names, absent = {own.name for own in circuit.parameters}, [own for own in given if own not in circuit.parameters]
    if absent and (len(absent) == len(given) or any(own.name in names for own in absent)):
        raise QuanvexError(f"The inputs {listing(absent, 4)} are not the circuit's. Give its own Parameter objects.")
    trained = [parameter for parameter in circuit.parameters if parameter not in given]
    symbols = dict(zip([*given, *trained], angles.inputs(len(given)) + angles.weights(len(trained)), strict=True))
    made = Circuit(circuit.num_qubits)
    made.declare(symbols.values())
    _append(made, circuit.remove_final_measurements(inplace=False), range(circuit.num_qubits), symbols, "")
    several = observables if isinstance(observables, list | tuple) else [observables]
    places = circuit.layout.final_index_layout() if circuit.layout else list(range(made.qubits))
    return made.expect(*(_observable(observable, made.qubits, places) for observable in several))


def _append(made: Circuit, source: Any, wires: Sequence[int], symbols: dict[Any, Angle], inside: str) -> None:
    for instruction in source.data:
        name, own = instruction.name, [wires[source.find_bit(qubit).index] for qubit in instruction.qubits]
        if instruction.is_standard_gate() and name in GATES:
            made.add(name, [_angle(value, symbols, name) for value in instruction.params], own)
        elif instruction.is_directive() or name in ("id", "delay", "global_phase"):
            continue
        elif instruction.clbits or (definition := getattr(instruction.operation, "definition", None)) is None:
            raise QuanvexError(f"The gate {name!r}{inside} is not supported, and is not made of gates that are.")
        else:
            _append(made, definition, own, symbols, inside or f", inside {name!r},")


def _angle(value: Any, symbols: dict[Any, Angle], gate: str) -> Angle:
    if not getattr(value, "parameters", None):
        return Angle.of(float(value))
    import sympy  # comes with PyTorch

    parameters = list(value.parameters)
    try:
        terms = sympy.Poly(value.sympify(), *(parameter.sympify() for parameter in parameters)).terms()
        products = (
            math.prod(
                (symbols[own] ** power for own, power in zip(parameters, powers, strict=True)), start=Angle.of(float(c))
            )
            for powers, c in terms
        )
        return sum(products, Angle())
    except (sympy.PolynomialError, TypeError):
        raise QuanvexError(f"The angle {value} of {gate!r} is not supported: angles are sums and products.") from None


def _observable(operator: Any, qubits: int, places: list[int]) -> str:
    """Write an observable on the circuit's qubits. `places` is where each qubit of the original circuit ends up."""
    if isinstance(operator, str):
        return _moved(str(parse_observable(operator, "XYZ")), places)
    info = extra("qiskit.quantum_info", "qiskit")
    if not isinstance(operator, info.SparsePauliOp | info.Pauli) or operator.num_qubits not in (qubits, len(places)):
        raise QuanvexError(
            f"An observable is a SparsePauliOp on {qubits} qubits or text such as 'Z0', not {operator!r}."
        )
    terms = info.SparsePauliOp(operator).simplify(atol=0).to_sparse_list()
    text = written_sum((coefficient, zip(wires, letters, strict=True)) for letters, wires, coefficient in terms)
    return text if operator.num_qubits == qubits else _moved(text, places)


def _moved(observable: str, places: list[int]) -> str:
    def moved(factor: re.Match[str]) -> str:
        if int(factor[2]) >= len(places):
            raise QuanvexError(f"The observable {observable!r} names a qubit that a circuit of {len(places)} lacks.")
        return f"{factor[1]}{places[int(factor[2])]}"

    return re.sub(r"([XYZ])(\d+)", moved, observable)


def to_qiskit(circuit: Circuit) -> tuple[Any, list[Any]]:
    """A `QuantumCircuit`, and its parameters: the inputs, then the weights."""
    qiskit = extra("qiskit", "qiskit")
    x, w = (qiskit.circuit.ParameterVector(*own) for own in [("x", circuit.n_inputs), ("w", circuit.n_weights)])
    made = qiskit.QuantumCircuit(circuit.qubits)
    for name, own, wires in circuit.gates:
        getattr(made, name)(*(angle.value(x, w) for angle in own), *wires)
    return made, [*x, *w]
