"""Circuits from PennyLane, and to it."""

import inspect
import math
import re
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from quanvex.circuits import angles
from quanvex.circuits.angles import Angle
from quanvex.circuits.observables import written_sum
from quanvex.circuits.qubit import Circuit
from quanvex.errors import QuanvexError, extra

_NAMES = {
    **{"h": "Hadamard", "x": "PauliX", "y": "PauliY", "z": "PauliZ", "s": "S", "t": "T", "p": "PhaseShift"},
    **{"rx": "RX", "ry": "RY", "rz": "RZ", "u": "U3", "crx": "CRX", "cry": "CRY", "crz": "CRZ"},
    **{"cx": "CNOT", "cz": "CZ", "swap": "SWAP", "cswap": "CSWAP"},
}
_WITHOUT_EFFECT = ("Identity", "Barrier", "GlobalPhase", "Snapshot", "WireCut")
# How much a word in an argument's name speaks for weights. The first that fits decides, as in `input_params`.
_LEANINGS = {
    "w|q?weights?|trainable": 2,
    "x|inputs?|features?|data|pixels?|patch|images?|img|samples?": -2,
    "q?params?|parameters?|vars?": 1,
}


def from_pennylane(function: Callable[..., Any], *, inputs: int, weights: int | Sequence[int] = 0) -> Circuit:
    """The circuit of a QNode or quantum function `function(x, w)`, or `function(x)` if there are no weights.

    If the arguments' names say that the weights come first, as in `function(weights, inputs)`, they are given so.
    It is called once, with `inputs` symbols and an array of symbols of the shape `weights`, and must return `expval`s.
    The layer's flat `weight` is that array row by row. Templates, and gates that Quanvex lacks, are decomposed.
    """
    qml = extra("pennylane", "pennylane")
    extra("autoray", "pennylane").register_backend(Angle, "numpy")  # PennyLane asks each angle for its shape
    shape = tuple(weights) if isinstance(weights, Sequence) else (weights,)
    if not all(isinstance(size, Integral) for size in shape):
        raise QuanvexError(f"weights is the number of weights, or the shape of their one array, but got {weights!r}.")
    x, w = angles.inputs(inputs), angles.weights(math.prod(shape))
    arguments = [np.array(x, object)]
    if w:
        plain = function.func if isinstance(function, qml.QNode) else function
        arguments.insert(0 if _weights_first(plain) else 1, np.array(w, object).reshape(shape))
    tape = _traced(function, arguments, qml)
    if all(isinstance(label, Integral) and int(label) >= 0 for label in tape.wires):
        places = {label: int(label) for label in tape.wires}
    else:
        declared = function.device.wires if isinstance(function, qml.QNode) else None
        places = {label: at for at, label in enumerate(dict.fromkeys([*(declared or []), *tape.wires]))}
    made = Circuit(max(places.values(), default=0) + 1)
    made.declare(x + w)
    known = {getattr(qml, theirs): ours for ours, theirs in _NAMES.items()}

    def append(operation: Any, inside: str) -> None:
        if type(operation) in known:
            values = [np.asarray(value, object) for value in operation.data]
            if any(value.ndim for value in values):
                raise QuanvexError(f"The gate {operation.name!r}{inside} got several angles at once, in place of one.")
            made.add(
                known[type(operation)], [value.item() for value in values], [places[own] for own in operation.wires]
            )
        elif operation.name not in _WITHOUT_EFFECT:
            try:
                parts = operation.decomposition()
            except Exception as error:  # it has none, or needs numbers for it
                message = f"The gate {operation.name!r}{inside} is not supported, and is not made of gates that are."
                raise QuanvexError(message) from error
            for part in parts:
                append(part, inside or f", inside {operation.name!r},")

    for operation in tape.operations:
        append(operation, "")
    return made.expect(*(_observable(measurement, places, qml) for measurement in tape.measurements))


def _weights_first(function: Any) -> bool:
    """Say whether the names of the first two arguments put the weights first. Names that tell nothing do not."""
    names = list(inspect.signature(function).parameters) if callable(function) else []
    if len(names) < 2:
        return False
    lead = _leaning(names[0]) - _leaning(names[1])
    if lead == 1:
        raise QuanvexError(
            f"Of the arguments {names[0]!r} and {names[1]!r}, either could be the weights. "
            "Call them inputs and weights."
        )
    return lead > 1


def _leaning(name: str) -> int:
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    return next((lean for pattern, lean in _LEANINGS.items() if any(re.fullmatch(pattern, word) for word in words)), 0)


def _traced(function: Any, arguments: list[np.ndarray], qml: Any) -> Any:
    """The function's operations, with the measurements that it returns, in that order."""
    if isinstance(function, qml.QNode) and len(function.compile_pipeline):
        raise QuanvexError(
            "The QNode has transforms, which are not supported. Give its plain function, or a plain QNode."
        )
    try:
        with qml.queuing.AnnotatedQueue() as queue:
            returned = (function.func if isinstance(function, qml.QNode) else function)(*arguments)
        operations = qml.tape.QuantumScript.from_queue(queue).operations
    except Exception as error:  # the function is the user's, and was written for numbers
        raise QuanvexError(
            f"The function cannot be traced: {type(error).__name__}: {str(error).rstrip('.')}. It gets symbols, which "
            "can be added and multiplied, and must not branch on them."
        ) from error
    measurements = qml.pytrees.flatten(returned, lambda own: isinstance(own, qml.measurements.MeasurementProcess))[0]
    if not measurements or not all(isinstance(own, qml.measurements.MeasurementProcess) for own in measurements):
        raise QuanvexError("The function must return one qml.expval, or a list of them.")
    return qml.tape.QuantumScript(operations, measurements)


def _observable(measurement: Any, places: dict[Any, int], qml: Any) -> str:
    terms = getattr(measurement.obs, "pauli_rep", None)
    if not isinstance(measurement, qml.measurements.ExpectationMP) or terms is None:
        raise QuanvexError(
            f"The measurement {measurement} is not supported. Return the expval of sums of Pauli products."
        )
    return written_sum((c, [(places[wire], letter) for wire, letter in word.items()]) for word, c in terms.items())


def to_pennylane(circuit: Circuit, x: Sequence[float], w: Sequence[float], wires: Sequence[Any]) -> list[Any]:
    """The operations at these values, with qubit k on `wires[k]`."""
    qml = extra("pennylane", "pennylane")
    return [
        getattr(qml, _NAMES[name])(*(angle.value(x, w) for angle in own), wires=[wires[qubit] for qubit in qubits])
        for name, own, qubits in circuit.gates
    ]
