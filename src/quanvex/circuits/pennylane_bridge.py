"""Convert circuits from PennyLane, and to it."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any

from quanvex.circuits import angles
from quanvex.circuits.angles import Angle
from quanvex.circuits.base import AMPLITUDES
from quanvex.circuits.controlled import MAX_CONTROLS
from quanvex.circuits.observables import Observable, Probability, format_pauli_sum, pauli_sum_of_matrix
from quanvex.circuits.pennylane_tracing import UntraceableError, trace, weight_shapes
from quanvex.circuits.qubit import Circuit
from quanvex.circuits.steps import MEASURE, PHASE, RESET, Step, assemble, controlled, inverted, switched
from quanvex.circuits.symbolic import WHAT_SYMBOLS_TAKE, SymbolicArray, angles_of, has_symbols
from quanvex.errors import QuanvexError, extra

_PENNYLANE_NAMES = {
    **{"h": "Hadamard", "x": "PauliX", "y": "PauliY", "z": "PauliZ", "s": "S", "t": "T", "p": "PhaseShift"},
    **{"rx": "RX", "ry": "RY", "rz": "RZ", "u": "U3", "crx": "CRX", "cry": "CRY", "crz": "CRZ"},
    **{"cx": "CNOT", "cz": "CZ", "swap": "SWAP", "cswap": "CSWAP", "cy": "CY", "ch": "CH"},
    "cp": "ControlledPhaseShift",
}
_WITHOUT_EFFECT = ("Identity", "Barrier", "Snapshot", "WireCut")


def from_pennylane(
    function: Callable[..., Any],
    *,
    inputs: int,
    weights: int | Sequence[int] | Mapping[str, int | Sequence[int]] = 0,
) -> Circuit:
    """Convert a PennyLane QNode or quantum function to a `qx.Circuit`. This needs the `pennylane` extra.

    The function is called with arrays of symbols. It may compute with them through NumPy, PyTorch or `qml.math`, but
    not branch on them. It gets the inputs as one row, and if that fails, as a batch of one row, as `x[:, 0]` needs.

    Templates, and gates that Quanvex lacks, are decomposed. Amplitudes are always normalised, whatever `normalize`
    says. A `qml.measure` is deferred, and adds a qubit if its own is changed afterwards, or is read in X or Y.

    Args:
        function: `function(x, w)`, or `function(x)` if there are no weights. It returns one or more `qml.expval` or
            `qml.probs`. If its arguments' names say that the weights come first, as in `function(weights, inputs)`,
            they are passed in that order.
        inputs: The length of the array `x`.
        weights: The length or the shape of the array `w`, or a shape for each argument by its name, as in
            `TorchLayer`'s `weight_shapes`. A layer's flat `weight` is these arrays in this order, each row by row.

    Returns:
        A circuit with one output for each `expval` and 2^n for each `probs` of n wires, in the order in which the
        function returns them.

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
    shapes = weight_shapes(weights)
    x, w = angles.inputs(inputs), angles.weights(sum(math.prod(shape) for shape in shapes.values()))
    errors = []
    for rows in (x, [x]):
        try:
            return _convert(function, trace(function, SymbolicArray(rows), w, shapes), x + w)
        except QuanvexError as error:
            errors.append(error)
    for refusal in errors:
        if not isinstance(refusal, UntraceableError):
            raise refusal
    as_row, as_batch = map(str, errors)
    reason = as_row if as_row == as_batch else f"given one row, {as_row} Given a batch of one row, {as_batch}"
    raise QuanvexError(f"The function cannot be traced: {reason} {WHAT_SYMBOLS_TAKE}") from errors[0].__cause__


def _convert(function: Any, tape: Any, symbols: Sequence[Angle]) -> Circuit:
    qml = extra("pennylane", "pennylane")
    device_wires = list(function.device.wires or []) if isinstance(function, qml.QNode) else []
    labels = list(tape.wires)
    # These are the wires of a `qml.probs()`, in the order in which `default.qubit` has them.
    all_wires = device_wires or (sorted(labels) if set(labels) == set(range(len(labels))) else labels)
    if any(isinstance(reading, qml.measurements.ProbabilityMP) and not reading.wires for reading in tape.measurements):
        labels += all_wires
    reader = _TapeReader(qml, _number_wires(labels, device_wires))
    with qml.QueuingManager.stop_recording():
        steps = [step for operation in tape.operations for step in reader.steps(operation, "")]
        observables = [text for measurement in tape.measurements for text in reader.outputs(measurement, all_wires)]
    return assemble(reader.width, symbols, steps, observables)


def _number_wires(labels: list[Any], device_wires: list[Any]) -> dict[Any, int]:
    """Return each wire label's qubit. Whole numbers stay; names follow the device's order, then that of first use."""
    if all(isinstance(label, Integral) and int(label) >= 0 for label in labels):
        return {label: int(label) for label in labels}
    return {label: qubit for qubit, label in enumerate(dict.fromkeys([*device_wires, *labels]))}


class _TapeReader:
    """Turns PennyLane's operations into steps, and its measurements into text for `expect`."""

    def __init__(self, qml: Any, qubit_of: dict[Any, int]) -> None:
        self._qml, self._qubit_of = qml, qubit_of
        self._gate_names = {getattr(qml, class_name): name for name, class_name in _PENNYLANE_NAMES.items()}

    @property
    def width(self) -> int:
        """The number of qubits, with any work wires that decompositions have used so far."""
        return max(self._qubit_of.values(), default=0) + 1

    def _qubits(self, wires: Any) -> list[int]:
        for wire in wires:
            if wire not in self._qubit_of:
                self._qubit_of[wire] = self.width
        return [self._qubit_of[wire] for wire in wires]

    def steps(self, operation: Any, inside: str) -> list[Step]:
        """Return the steps of an operation. `inside` names the outermost template, for messages."""
        qml, qubits = self._qml, self._qubits(operation.wires)
        if type(operation) in self._gate_names:
            return [Step(self._gate_names[type(operation)], _gate_angles(operation, inside), qubits)]
        if operation.name in _WITHOUT_EFFECT:
            return []
        if isinstance(operation, qml.operation.Channel):
            raise QuanvexError(f"The channel {operation.name!r} is not supported: it is noise, which would be lost.")
        if isinstance(operation, qml.GlobalPhase):
            return [Step(PHASE, [-angle for angle in _gate_angles(operation, inside)])]
        if isinstance(operation, qml.StatePrep) and has_symbols(operation.data):
            return [Step(AMPLITUDES, list(angles_of(operation.data[0])), qubits)]
        if isinstance(operation, qml.ops.MidMeasure):
            if operation.postselect is not None:
                raise QuanvexError("Postselection, as in qml.measure(..., postselect=...), is not supported.")
            measurement = Step(MEASURE, wires=qubits, result=operation.meas_uid)
            return [measurement, Step(RESET, wires=qubits)] if operation.reset else [measurement]
        if isinstance(operation, qml.ops.Conditional):
            condition = operation.meas_val
            results = [measurement.meas_uid for measurement in condition.measurements]
            steps = self.steps(operation.base, inside)
            return switched(steps, results, lambda bits: condition.processing_fn(*(bits[name] for name in results)))
        if isinstance(operation, qml.ops.Adjoint):
            return inverted(self.steps(operation.base, inside))
        if isinstance(operation, qml.ops.Controlled) and len(operation.control_wires) <= MAX_CONTROLS:
            on = zip(self._qubits(operation.control_wires), map(int, operation.control_values), strict=True)
            return controlled(self.steps(operation.base, inside), dict(on))
        try:
            parts = operation.decomposition()
        except Exception as error:  # it has no decomposition, or one that needs numbers in place of symbols
            message = f"The gate {operation.name!r}{inside} is not supported, and is not made of gates that are."
            raise QuanvexError(message) from error
        return [step for part in parts for step in self.steps(part, inside or f", inside {operation.name!r},")]

    def outputs(self, measurement: Any, all_wires: list[Any]) -> list[str]:
        """Return the observables of a `qml.expval` or a `qml.probs`."""
        qml, observable = self._qml, measurement.obs
        if measurement.mv is not None:
            raise QuanvexError(
                "Statistics of a qml.measure's result are not supported: it may only switch gates, through qml.cond. "
                "Return the qml.probs of a wire instead."
            )
        if isinstance(measurement, qml.measurements.ProbabilityMP) and observable is None:
            reading = Circuit(self.width).probs(*self._qubits(measurement.wires or all_wires))
            return [str(probability) for probability in reading.observables]
        if not isinstance(measurement, qml.measurements.ExpectationMP):
            raise QuanvexError(
                f"The measurement {measurement} is not supported. Return qml.expval, or qml.probs of wires."
            )
        if has_symbols(observable.data):
            raise QuanvexError(
                f"The observable {observable.name!r} depends on inputs or weights, which is not supported. "
                "Return its terms, and weigh them in a later layer."
            )
        if probability := self._probability(observable):
            return [str(probability)]
        return [format_pauli_sum((number, word.items()) for word, number in self._pauli_sum(observable).items())]

    def _probability(self, observable: Any) -> Observable | None:
        """Return the probability that a projector on a basis state stands for, and None for anything else."""
        if isinstance(observable, self._qml.Projector) and len(observable.data[0]) == len(observable.wires):
            return Probability(self._qubits(observable.wires), [int(bit) for bit in observable.data[0]])
        return None

    def _pauli_sum(self, observable: Any) -> Any:
        """Return an observable as a `PauliSentence` whose wires are our qubits."""
        qml = self._qml
        if observable.pauli_rep is not None:
            return observable.pauli_rep.map_wires(self._qubit_of)
        if isinstance(observable, qml.ops.Sum):
            return functools.reduce(operator.add, map(self._pauli_sum, observable.operands))
        if isinstance(observable, qml.ops.Prod):
            return functools.reduce(operator.matmul, map(self._pauli_sum, observable.operands))
        if isinstance(observable, qml.ops.SProd):
            return complex(observable.scalar) * self._pauli_sum(observable.base)
        expanded = self._probability(observable)
        if expanded is None:
            if not observable.has_matrix:
                raise QuanvexError(f"The observable {observable.name!r} is not supported, since it has no matrix.")
            expanded = pauli_sum_of_matrix(qml.math.toarray(observable.matrix()), self._qubits(observable.wires))
        return qml.pauli.PauliSentence(
            {qml.pauli.PauliWord(dict(factors)): coefficient for coefficient, factors in expanded.terms}
        )


def _gate_angles(operation: Any, inside: str) -> list[Angle]:
    """Return the angles of a gate, each of which may have come as a batch of one."""
    try:
        values = [angles_of(value) for value in operation.data]
    except QuanvexError as error:
        raise QuanvexError(f"An angle of the gate {operation.name!r}{inside} is not supported. {error}") from error
    if any(value.size != 1 for value in values):
        raise QuanvexError(f"The gate {operation.name!r}{inside} got several angles at once, in place of one.")
    return [value.item() for value in values]


def to_pennylane(circuit: Circuit, x: Sequence[float], w: Sequence[float], wires: Sequence[Any]) -> list[Any]:
    """Return the gates as PennyLane operations at inputs `x` and weights `w`, with qubit k on `wires[k]`."""
    qml = extra("pennylane", "pennylane")
    operations = []
    for gate in circuit.gates:
        values = [angle.value(x, w) for angle in gate.angles]
        labels = [wires[qubit] for qubit in gate.wires]
        if gate.name == "cu":  # PennyLane has no class for it.
            operations.append(qml.ctrl(qml.U3(*values, wires=labels[1]), control=labels[:1]))
        else:
            operations.append(getattr(qml, _PENNYLANE_NAMES[gate.name])(*values, wires=labels))
    return operations
