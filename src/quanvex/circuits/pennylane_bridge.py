"""Convert circuits from PennyLane, and to it."""

import inspect
import math
import re
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from quanvex.circuits import angles
from quanvex.circuits.angles import Angle
from quanvex.circuits.observables import format_pauli_sum
from quanvex.circuits.qubit import Circuit
from quanvex.errors import QuanvexError, extra

_PENNYLANE_NAMES = {
    **{"h": "Hadamard", "x": "PauliX", "y": "PauliY", "z": "PauliZ", "s": "S", "t": "T", "p": "PhaseShift"},
    **{"rx": "RX", "ry": "RY", "rz": "RZ", "u": "U3", "crx": "CRX", "cry": "CRY", "crz": "CRZ"},
    **{"cx": "CNOT", "cz": "CZ", "swap": "SWAP", "cswap": "CSWAP", "cy": "CY", "ch": "CH"},
    "cp": "ControlledPhaseShift",
}
_WITHOUT_EFFECT = ("Identity", "Barrier", "GlobalPhase", "Snapshot", "WireCut")
# How strongly a word in an argument's name suggests weights (positive) or inputs (negative). The first pattern that
# matches any of the words decides, so `input_params` counts as inputs.
_WEIGHT_SCORES = {
    "w|q?weights?|trainable": 2,
    "x|inputs?|features?|data|pixels?|patch|images?|img|samples?": -2,
    "q?params?|parameters?|vars?": 1,
}


def from_pennylane(function: Callable[..., Any], *, inputs: int, weights: int | Sequence[int] = 0) -> Circuit:
    """Convert a PennyLane QNode or quantum function to a `qx.Circuit`. This needs the `pennylane` extra.

    The function is called once, with arrays of symbols that it may add and multiply, but not branch on. Templates,
    and gates that Quanvex lacks, are decomposed.

    Args:
        function: `function(x, w)`, or `function(x)` if there are no weights. It returns one or more `qml.expval` of
            sums of Pauli products. If its arguments' names say that the weights come first, as in
            `function(weights, inputs)`, they are passed in that order.
        inputs: The length of the array `x`.
        weights: The length or the shape of the array `w`. A layer's flat `weight` is that array row by row.

    Returns:
        A circuit with one output for each `expval`, in the order in which the function returns them.

    Examples:
        >>> import pennylane as qml
        >>> import quanvex as qx
        >>> def function(x, w):
        ...     qml.AngleEmbedding(x, wires=[0, 1], rotation="Y")
        ...     qml.BasicEntanglerLayers(w, wires=[0, 1])
        ...     return qml.expval(qml.Z(1))
        >>> qx.from_pennylane(function, inputs=2, weights=(3, 2))
        Circuit(qubits=2, gates=11, inputs=2, weights=6, outputs=1)
    """
    qml = extra("pennylane", "pennylane")
    extra("autoray", "pennylane").register_backend(Angle, "numpy")  # PennyLane asks each angle for its shape
    shape = tuple(weights) if isinstance(weights, Sequence) else (weights,)
    if not all(isinstance(size, Integral) for size in shape):
        raise QuanvexError(f"weights is the number of weights, or the shape of their one array, but got {weights!r}.")
    x, w = angles.inputs(inputs), angles.weights(math.prod(shape))
    arguments = [np.array(x, object)]
    if w:
        quantum_function = function.func if isinstance(function, qml.QNode) else function
        position = 0 if _weights_first(quantum_function) else 1
        arguments.insert(position, np.array(w, object).reshape(shape))
    tape = _trace(function, arguments, qml)
    qubit_of = _number_wires(function, tape, qml)
    circuit = Circuit(max(qubit_of.values(), default=0) + 1)
    circuit.declare(x + w)
    gate_names = {getattr(qml, class_name): name for name, class_name in _PENNYLANE_NAMES.items()}

    def append(operation: Any, inside: str) -> None:
        """Append the operation or its decomposition. `inside` names the outermost template, for messages."""
        if type(operation) in gate_names:
            values = [np.asarray(value, object) for value in operation.data]
            if any(value.ndim for value in values):
                raise QuanvexError(f"The gate {operation.name!r}{inside} got several angles at once, in place of one.")
            qubits = [qubit_of[wire] for wire in operation.wires]
            circuit.add(gate_names[type(operation)], [value.item() for value in values], qubits)
        elif operation.name not in _WITHOUT_EFFECT:
            try:
                parts = operation.decomposition()
            except Exception as error:  # it has no decomposition, or one that needs numbers in place of symbols
                message = f"The gate {operation.name!r}{inside} is not supported, and is not made of gates that are."
                raise QuanvexError(message) from error
            for part in parts:
                append(part, inside or f", inside {operation.name!r},")

    for operation in tape.operations:
        append(operation, "")
    return circuit.expect(*(_observable_text(measurement, qubit_of, qml) for measurement in tape.measurements))


def _number_wires(function: Any, tape: Any, qml: Any) -> dict[Any, int]:
    """Return each wire label's qubit. Whole numbers stay; names follow the device's order, then that of first use."""
    if all(isinstance(label, Integral) and int(label) >= 0 for label in tape.wires):
        return {label: int(label) for label in tape.wires}
    labels = list(tape.wires)
    if isinstance(function, qml.QNode) and function.device.wires:
        labels = [*function.device.wires, *labels]
    return {label: qubit for qubit, label in enumerate(dict.fromkeys(labels))}


def _weights_first(function: Any) -> bool:
    """Say whether the names of the first two arguments put the weights first. Names that tell nothing do not."""
    names = list(inspect.signature(function).parameters) if callable(function) else []
    if len(names) < 2:
        return False
    lead = _weight_score(names[0]) - _weight_score(names[1])
    if lead == 1:  # too slight to decide on, as in `function(params, a)`
        raise QuanvexError(
            f"Of the arguments {names[0]!r} and {names[1]!r}, either could be the weights. "
            "Call them inputs and weights."
        )
    return lead > 1


def _weight_score(name: str) -> int:
    """Score an argument's name, in snake_case or camelCase, by `_WEIGHT_SCORES`."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    for pattern, score in _WEIGHT_SCORES.items():
        if any(re.fullmatch(pattern, word) for word in words):
            return score
    return 0


def _trace(function: Any, arguments: list[np.ndarray], qml: Any) -> Any:
    """Call the function, and return a tape of its operations and of the measurements that it returns, in order."""
    if isinstance(function, qml.QNode) and len(function.compile_pipeline):
        raise QuanvexError(
            "The QNode has transforms, which are not supported. Give its plain function, or a plain QNode."
        )
    quantum_function = function.func if isinstance(function, qml.QNode) else function
    try:
        with qml.queuing.AnnotatedQueue() as queue:
            returned = quantum_function(*arguments)
        operations = qml.tape.QuantumScript.from_queue(queue).operations
    except Exception as error:  # the function is the user's, and was written for numbers
        raise QuanvexError(
            f"The function cannot be traced: {type(error).__name__}: {str(error).rstrip('.')}. It gets symbols, which "
            "can be added and multiplied, and must not branch on them."
        ) from error

    def is_measurement(value: Any) -> bool:
        return isinstance(value, qml.measurements.MeasurementProcess)

    measurements, _ = qml.pytrees.flatten(returned, is_measurement)
    if not measurements or not all(map(is_measurement, measurements)):
        raise QuanvexError("The function must return one qml.expval, or a list of them.")
    return qml.tape.QuantumScript(operations, measurements)


def _observable_text(measurement: Any, qubit_of: dict[Any, int], qml: Any) -> str:
    """Write the observable of a `qml.expval` as text for `expect`."""
    pauli_sum = getattr(measurement.obs, "pauli_rep", None)
    if not isinstance(measurement, qml.measurements.ExpectationMP) or pauli_sum is None:
        raise QuanvexError(
            f"The measurement {measurement} is not supported. Return the expval of sums of Pauli products."
        )
    terms = []
    for pauli_word, coefficient in pauli_sum.items():
        factors = [(qubit_of[wire], letter) for wire, letter in pauli_word.items()]
        terms.append((coefficient, factors))
    return format_pauli_sum(terms)


def to_pennylane(circuit: Circuit, x: Sequence[float], w: Sequence[float], wires: Sequence[Any]) -> list[Any]:
    """Return the gates as PennyLane operations at inputs `x` and weights `w`, with qubit k on `wires[k]`."""
    qml = extra("pennylane", "pennylane")
    operations = []
    for gate in circuit.gates:
        operation_class = getattr(qml, _PENNYLANE_NAMES[gate.name])
        values = [angle.value(x, w) for angle in gate.angles]
        operations.append(operation_class(*values, wires=[wires[qubit] for qubit in gate.wires]))
    return operations
