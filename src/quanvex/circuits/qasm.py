"""A qubit circuit as OpenQASM 3."""

from collections.abc import Sequence

from quanvex.circuits.angles import Angle, Symbol
from quanvex.circuits.base import BaseCircuit
from quanvex.circuits.qubit import Circuit
from quanvex.errors import QuanvexError

OPENING = "// Written by Quanvex"


def to_qasm(circuit: BaseCircuit, weights: Sequence[float] | None = None) -> str:
    """A program whose `input`s are the circuit's inputs, and its weights unless their values are given.

    Qubit k is `q[k]`. Numbers in names have one width, since Qiskit binds parameters in the order of their names.
    Nothing is measured: the observables stand in comments.
    """
    if not isinstance(circuit, Circuit):
        raise QuanvexError("OpenQASM describes qubits, and has no photonic gates such as displace.")
    counts = {"x": circuit.n_inputs, "w": circuit.n_weights}
    if weights is not None and len(weights) != counts.pop("w"):
        raise QuanvexError(f"The circuit has {circuit.n_weights} weights, but got {len(weights)} values.")
    names = {
        Symbol(kind, k): f"{kind}{k:0{len(str(count - 1))}}" for kind, count in counts.items() for k in range(count)
    }

    def written(angle: Angle) -> str:
        angle = angle if weights is None else angle.bound(weights)
        return angle.exact(names.__getitem__)

    lines = [
        OPENING,
        "OPENQASM 3.0;",
        'include "stdgates.inc";',
        *(f"input float[64] {name};" for name in names.values()),
    ]
    lines.append(f"qubit[{circuit.qubits}] q;")
    for name, angles, wires in circuit.gates:
        arguments = f"({', '.join(map(written, angles))})" * bool(angles)
        lines.append(f"{'U' if name == 'u' else name}{arguments} {', '.join(f'q[{wire}]' for wire in wires)};")
    lines += [f"// Output {at} is the expectation of {own}" for at, own in enumerate(circuit.observables)]
    return "\n".join([*lines, ""])
