"""A qubit circuit as OpenQASM 3."""

from collections.abc import Sequence

import numpy as np

from quanvex.circuits.amplitudes import loading_angles, loading_gates, require_loadable
from quanvex.circuits.angles import Angle, Call, Symbol
from quanvex.circuits.base import AMPLITUDES, BaseCircuit, Gate
from quanvex.circuits.observables import Probability
from quanvex.circuits.qubit import Circuit
from quanvex.errors import QuanvexError, option

OPENING = "// Written by Quanvex"


def to_qasm(
    circuit: BaseCircuit, weights: Sequence[float] | None = None, *, inputs: Sequence[float] | None = None
) -> str:
    """Write a qubit circuit as an OpenQASM 3 program.

    Qubit k is `q[k]`. The inputs are the `input` parameters `x0`, `x1`, ..., or `x00`, `x01`, ... if there are more
    than ten. Nothing is measured: the observables stand in comments.

    Args:
        circuit: A `qx.Circuit`. OpenQASM has no photonic gates.
        weights: A value for each of the circuit's weights. Without them, the weights are `input` parameters too.
        inputs: One row of inputs, to write in place of their parameters. A circuit with amplitudes needs it, since the
            angles of the RY and CX gates that load them are computed from the row.

    Returns:
        The text of the program.

    Examples:
        >>> import quanvex as qx
        >>> x, w = qx.inputs(1), qx.weights(1)
        >>> circuit = qx.Circuit(2).ry(x[0] * w[0], 0).cx(0, 1).expect("Z1")
        >>> print(qx.to_qasm(circuit, weights=[0.5]), end="")
        // Written by Quanvex
        OPENQASM 3.0;
        include "stdgates.inc";
        input float[64] x0;
        qubit[2] q;
        ry(0.5*x0) q[0];
        cx q[0], q[1];
        // Output 0 is the expectation of Z1
    """
    if not isinstance(circuit, Circuit):
        raise QuanvexError("OpenQASM describes qubits, and has no photonic gates such as displace.")
    names: dict[Symbol, str] = {}
    numbers: dict[Symbol, float] = {}
    for kind, noun, count, values in [
        ("x", "inputs", circuit.n_inputs, inputs),
        ("w", "weights", circuit.n_weights, weights),
    ]:
        if values is None:
            names |= _parameter_names(kind, count)
        else:
            numbers |= {Symbol(kind, place): value for place, value in enumerate(_row(values, count, noun))}

    lines = [OPENING, "OPENQASM 3.0;", 'include "stdgates.inc";']
    lines += [f"input float[64] {name};" for name in names.values()]
    lines.append(f"qubit[{circuit.qubits}] q;")
    for gate in circuit.gates:
        lines += [_statement(part, names) for part in _filled_in(gate, numbers)]
    for output, observable in enumerate(circuit.observables):
        meaning = "probability" if isinstance(observable, Probability) else "expectation of"
        lines.append(f"// Output {output} is the {meaning} {observable}")
    return "\n".join(lines) + "\n"


def _row(values: Sequence[float], count: int, noun: str) -> list[float]:
    """Return the values of the inputs or the weights as floats, after checking that there is one for each."""
    try:
        row = [float(value) for value in values]
    except (TypeError, ValueError):
        raise QuanvexError(f"{noun} is one row of {count} numbers, but got {values!r:.80}.") from None
    if len(row) != count:
        raise QuanvexError(f"The circuit has {count} {noun}, but got {len(row)} values.")
    if not np.isfinite(row).all():
        raise QuanvexError(f"The {noun} must be finite, but got NaN or infinity.")
    return row


def _filled_in(gate: Gate, numbers: dict[Symbol, float]) -> list[Gate]:
    """Return the gate with these numbers in its angles, or for amplitudes the gates that load them."""
    try:
        angles = tuple(angle.replaced(numbers) for angle in gate.angles)
    except QuanvexError as error:
        raise QuanvexError(f"The gate {gate} has no finite angle at these inputs and weights.") from error
    if gate.name != AMPLITUDES:
        return [gate._replace(angles=angles)]
    require_loadable([gate])
    kinds = {symbol.kind for angle in angles for symbol in angle.symbols}
    if "x" in kinds:
        raise QuanvexError(
            f"OpenQASM cannot load amplitudes from parameters. Give one row of inputs, with {option('inputs')}, "
            "and they become RY and CX gates."
        )
    if kinds:
        raise QuanvexError("OpenQASM cannot load amplitudes from parameters, and these hold weights. Give the weights.")
    import torch

    state = np.zeros((1, 2 ** len(gate.wires)))
    state[0, : len(angles)] = [angle.constant for angle in angles]
    state /= np.abs(state).max() or 1  # The angles depend on ratios alone, so any norm will do.
    return loading_gates(gate.wires, [Angle.of(angle) for angle in loading_angles(torch.from_numpy(state))[0].tolist()])


def _statement(gate: Gate, names: dict[Symbol, str]) -> str:
    operation = "U" if gate.name == "u" else gate.name
    angles = [angle.exact(names.__getitem__, _call_text) for angle in gate.angles]
    if gate.name == "cu":  # OpenQASM's has a fourth angle, a phase on the control.
        angles.append("0")
    if angles:
        operation += f"({', '.join(angles)})"
    return f"{operation} {', '.join(f'q[{wire}]' for wire in gate.wires)};"


def _call_text(call: Call, argument: str) -> str:
    """Write a function of an angle with those that OpenQASM 3 has, which lacks tanh and abs."""
    if call.function == "tanh":
        return f"(1 - 2/(exp(2*({argument})) + 1))"
    if call.function == "abs":
        return f"sqrt(({argument})**2)"
    return call.write(argument, repr)


def _parameter_names(kind: str, count: int) -> dict[Symbol, str]:
    """Name the symbols with numbers of one width, since Qiskit binds parameters in the order of their names."""
    digits = len(str(count - 1))
    return {Symbol(kind, number): f"{kind}{number:0{digits}}" for number in range(count)}
