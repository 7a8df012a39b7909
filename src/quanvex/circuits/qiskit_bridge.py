"""Convert circuits from Qiskit, and to it."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from quanvex.circuits import angles
from quanvex.circuits.observables import format_pauli_sum, parse_observable
from quanvex.circuits.qiskit_reading import InstructionReader
from quanvex.circuits.qubit import Circuit
from quanvex.circuits.steps import assemble, without_final_measurements
from quanvex.errors import QuanvexError, extra, listing


def from_qiskit(circuit: Any, *, inputs: Iterable[Any], observables: Any = (), probs: Iterable[int] = ()) -> Circuit:
    """Convert a Qiskit `QuantumCircuit` to a `qx.Circuit`. This needs the `qiskit` extra.

    Gates that Quanvex lacks are replaced by their definitions. Barriers, and measurements at the end, are left out.
    A measurement midway is deferred, and adds a qubit if its own is changed afterwards, or is read in X or Y. So does
    a reset. The parameters of `raw_feature_vector` become amplitudes.

    After transpiling, text and `probs` name the qubits of the original circuit and follow them through the layout. An
    operator as wide as the transpiled circuit is on its qubits, as in Qiskit's Estimator, so give it `apply_layout`.

    Args:
        circuit: The `QuantumCircuit`.
        inputs: The parameters that take the data, in order. The others become the weights, in Qiskit's order.
        observables: One observable or a list of them, each a `SparsePauliOp`, a `Pauli`, an `Operator`, a NumPy matrix,
            or text such as "Z0" or "P(q0=1)". Qiskit's labels end with qubit 0, so `SparsePauliOp("IZ")` is "Z0".
        probs: Qubits whose 2^n probabilities are outputs too. The first is the highest bit, as in `Circuit.probs`.

    Returns:
        A circuit on the same qubits and any ancillas, with one output for each observable and then the probabilities.

    Examples:
        >>> import quanvex as qx
        >>> from qiskit.circuit.library import real_amplitudes, zz_feature_map
        >>> features = zz_feature_map(2, reps=1)
        >>> source = features.compose(real_amplitudes(2, reps=1))
        >>> qx.from_qiskit(source, inputs=features.parameters, observables=["Z0", "Z1"])
        Circuit(qubits=2, gates=12, inputs=2, weights=4, outputs=2)
    """
    qiskit = extra("qiskit", "qiskit")
    if not isinstance(circuit, qiskit.QuantumCircuit):
        raise QuanvexError(f"from_qiskit takes a QuantumCircuit, but got a {type(circuit).__name__}.")
    input_parameters = list(inputs) if isinstance(inputs, Iterable) else [inputs]
    _check_inputs(input_parameters, circuit, qiskit)
    weight_parameters = [parameter for parameter in circuit.parameters if parameter not in input_parameters]
    symbols = dict(zip(input_parameters, angles.inputs(len(input_parameters)), strict=True))
    symbols.update(zip(weight_parameters, angles.weights(len(weight_parameters)), strict=True))

    qubits = circuit.num_qubits
    steps = InstructionReader(symbols).steps(circuit, range(qubits), range(circuit.num_clbits))

    observables = list(observables) if isinstance(observables, list | tuple) else [observables]
    layout = circuit.layout.final_index_layout() if circuit.layout else list(range(qubits))
    if read := list(probs) if isinstance(probs, Iterable) else [probs]:
        observables += map(str, Circuit(len(layout)).probs(*read).observables)
    if not observables:
        raise QuanvexError("from_qiskit needs something to read: give observables, probs or both.")
    texts = [_observable_text(observable, qubits, layout) for observable in observables]
    return assemble(qubits, symbols.values(), without_final_measurements(steps), texts)


def _check_inputs(inputs: list[Any], circuit: Any, qiskit: Any) -> None:
    """Raise unless the inputs are different Parameters that belong with this `QuantumCircuit`."""
    are_parameters = all(isinstance(parameter, qiskit.circuit.Parameter) for parameter in inputs)
    if not are_parameters or len(set(inputs)) < len(inputs):
        raise QuanvexError(f"inputs holds Parameters of the circuit, each once, but got {listing(inputs)}.")
    absent = [parameter for parameter in inputs if parameter not in circuit.parameters]
    if not absent:
        return
    # Some inputs may go unused. But if one only shares its name with a parameter of the circuit, the user meant that
    # parameter, which would become a weight.
    names = {parameter.name for parameter in circuit.parameters}
    if len(absent) == len(inputs) or any(parameter.name in names for parameter in absent):
        raise QuanvexError(f"The inputs {listing(absent, 4)} are not the circuit's. Give its own Parameter objects.")


def _observable_text(operator: Any, qubits: int, layout: list[int]) -> str:
    """Write an observable as text for `expect`. Qubit k from before transpiling ends up on qubit `layout[k]`."""
    if isinstance(operator, str):
        return _apply_layout(str(parse_observable(operator, "XYZ")), layout)
    info = extra("qiskit.quantum_info", "qiskit")
    if isinstance(operator, info.Operator | np.ndarray):
        matrix = np.asarray(operator)
        if matrix.shape not in [(2**width, 2**width) for width in (qubits, len(layout))]:
            raise QuanvexError(f"On {qubits} qubit(s), a matrix is {2**qubits}x{2**qubits}, but got {matrix.shape}.")
        if not np.allclose(matrix, matrix.conj().T, atol=1e-7):
            raise QuanvexError("An observable's matrix must be Hermitian: equal to its conjugate transpose.")
        operator = info.SparsePauliOp.from_operator(info.Operator((matrix + matrix.conj().T) / 2), atol=0, rtol=0)
    if not isinstance(operator, info.SparsePauliOp | info.Pauli) or operator.num_qubits not in (qubits, len(layout)):
        raise QuanvexError(
            f"An observable is a SparsePauliOp or Operator on {qubits} qubits, or text like 'Z0', not {operator!r}."
        )
    terms = info.SparsePauliOp(operator).simplify(atol=0).to_sparse_list()
    text = format_pauli_sum((coefficient, zip(wires, letters, strict=True)) for letters, wires, coefficient in terms)
    return text if operator.num_qubits == qubits else _apply_layout(text, layout)


def _apply_layout(observable: str, layout: list[int]) -> str:
    """Replace each qubit k in an observable's text by `layout[k]`."""

    def move(factor: re.Match[str]) -> str:
        letter, qubit = factor[1], int(factor[2])
        if qubit >= len(layout):
            raise QuanvexError(f"The observable {observable!r} names a qubit that a circuit of {len(layout)} lacks.")
        return f"{letter}{layout[qubit]}"

    return re.sub(r"([XYZq])(\d+)", move, observable)


def to_qiskit(circuit: Circuit) -> tuple[Any, list[Any]]:
    """Return the gates as a `QuantumCircuit`, and its parameters: the inputs, then the weights."""
    qiskit = extra("qiskit", "qiskit")
    x = qiskit.circuit.ParameterVector("x", circuit.n_inputs)
    w = qiskit.circuit.ParameterVector("w", circuit.n_weights)
    converted = qiskit.QuantumCircuit(circuit.qubits)
    for gate in circuit.gates:
        append = getattr(converted, gate.name)  # Qiskit's methods have our names and our order of arguments
        values = [angle.value(x, w) for angle in gate.angles]
        if gate.name == "cu":  # Qiskit's has a fourth angle, a phase on the control.
            values.append(0.0)
        append(*values, *gate.wires)
    return converted, [*x, *w]
