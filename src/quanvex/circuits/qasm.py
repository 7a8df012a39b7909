"""A qubit circuit as OpenQASM 3."""

from collections.abc import Sequence

from quanvex.circuits.angles import Angle, Symbol
from quanvex.circuits.base import BaseCircuit
from quanvex.circuits.qubit import Circuit
from quanvex.errors import QuanvexError

OPENING = "// Written by Quanvex"


def to_qasm(circuit: BaseCircuit, weights: Sequence[float] | None = None) -> str:
    """Write a qubit circuit as an OpenQASM 3 program.

    Qubit k is `q[k]`. The inputs are the `input` parameters `x0`, `x1`, ..., or `x00`, `x01`, ... if there are more
    than ten. Nothing is measured: the observables stand in comments.

    Args:
        circuit: A `qx.Circuit`. OpenQASM has no photonic gates.
        weights: A value for each of the circuit's weights. Without them, the weights are `input` parameters too.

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
    if weights is not None and len(weights) != circuit.n_weights:
        raise QuanvexError(f"The circuit has {circuit.n_weights} weights, but got {len(weights)} values.")
    names = _parameter_names("x", circuit.n_inputs)
    if weights is None:
        names |= _parameter_names("w", circuit.n_weights)

    def format_angle(angle: Angle) -> str:
        if weights is not None:
            angle = angle.replaced({Symbol("w", number): float(value) for number, value in enumerate(weights)})
        return angle.exact(lambda symbol: names[symbol])

    lines = [OPENING, "OPENQASM 3.0;", 'include "stdgates.inc";']
    lines += [f"input float[64] {name};" for name in names.values()]
    lines.append(f"qubit[{circuit.qubits}] q;")
    for gate in circuit.gates:
        operation = "U" if gate.name == "u" else gate.name
        if gate.angles:
            operation += f"({', '.join(map(format_angle, gate.angles))})"
        operands = ", ".join(f"q[{wire}]" for wire in gate.wires)
        lines.append(f"{operation} {operands};")
    for output, observable in enumerate(circuit.observables):
        lines.append(f"// Output {output} is the expectation of {observable}")
    return "\n".join(lines) + "\n"


def _parameter_names(kind: str, count: int) -> dict[Symbol, str]:
    """Name the symbols with numbers of one width, since Qiskit binds parameters in the order of their names."""
    digits = len(str(count - 1))
    return {Symbol(kind, number): f"{kind}{number:0{digits}}" for number in range(count)}
