"""Independent answers for the engines: PennyLane, fed by seeded random circuits."""

import math
import random

import pennylane as qml
import torch

import quanvex as qx
from quanvex.circuits.qubit import GATES

PENNYLANE_GATES = {
    **{"h": qml.Hadamard, "x": qml.X, "y": qml.Y, "z": qml.Z, "s": qml.S, "t": qml.T, "p": qml.PhaseShift},
    **{"rx": qml.RX, "ry": qml.RY, "rz": qml.RZ, "u": qml.U3, "crx": qml.CRX, "cry": qml.CRY, "crz": qml.CRZ},
    **{"cx": qml.CNOT, "cz": qml.CZ, "swap": qml.SWAP, "cswap": qml.CSWAP},
    **{"cy": qml.CY, "ch": qml.CH, "cp": qml.ControlledPhaseShift},
    "cu": lambda *angles, wires: qml.ctrl(qml.U3, control=wires[0])(*angles, wires=wires[1]),
}


def angle_values(angle, x, w):
    """Return the (batch,) values of an angle at inputs (batch, n_inputs), without the library's own evaluation."""
    total = x.new_zeros(len(x))
    for monomial, coefficient in angle.terms:
        factors = [x[:, number] if kind == "x" else w[number] for kind, number in monomial]
        total = total + coefficient * math.prod(factors)
    return total


def pennylane(circuit, x, w, noise=None):
    """Return (batch, outputs) in float64 and under autograd, for inputs (batch, n_inputs) and weights (n_weights,)."""
    x, w = x.double(), w.double()
    if noise:
        # One row at a time, since `default.mixed` does not give the same answers for a batch under autograd.
        return torch.stack([_on_default_mixed(circuit, row, w, noise) for row in x])

    @qml.qnode(qml.device("default.qubit", wires=circuit.qubits), interface="torch", diff_method="backprop")
    def node():
        qml.RZ(x.new_zeros(len(x)), 0)  # gives every circuit a batch axis and a float64 state
        for gate in circuit.gates:
            PENNYLANE_GATES[gate.name](*(angle_values(angle, x, w) for angle in gate.angles), wires=gate.wires)
        return [
            qml.expval(qml.prod(*(getattr(qml, letter)(qubit) for qubit, letter in term.factors)))
            for observable in circuit.observables
            for term in observable.terms
        ]

    values = iter(node())
    outputs = [sum(term.coefficient * next(values) for term in observable.terms) for observable in circuit.observables]
    return torch.stack([output.reshape(len(x)) for output in outputs], 1) + 0 * (x.sum() + w.sum())


def _on_default_mixed(circuit, x, w, noise):
    """Run the noisy gates on one row. Then turn each product into the Z basis, and misread it there."""
    device = qml.device("default.mixed", wires=circuit.qubits)

    @qml.qnode(device, interface="torch", diff_method="backprop")
    def final_state():
        for gate in circuit.gates:
            angles = [angle_values(angle, x[None], w)[0] for angle in gate.angles]
            PENNYLANE_GATES[gate.name](*angles, wires=gate.wires)
            for wire in gate.wires:
                qml.DepolarizingChannel(noise.depolarising, wire)
        return qml.state()

    @qml.qnode(device, interface="torch", diff_method="backprop")
    def read(state, factors):
        qml.QubitDensityMatrix(state, wires=range(circuit.qubits))
        for qubit, letter in factors:
            getattr(qml, f"Pauli{letter}").compute_diagonalizing_gates(qubit)
            qml.BitFlip(noise.readout_error, qubit)
        return qml.expval(qml.prod(*(qml.Z(qubit) for qubit, _ in factors)))

    state = final_state()
    outputs = [
        sum(coefficient * read(state, factors) for coefficient, factors in observable.terms)
        for observable in circuit.observables
    ]
    return torch.stack(outputs)


def random_circuit(seed, qubits=4, gates=24, *, reuploads=0, mixed=False):
    """Build a circuit of any gates, on four inputs and three shared weights.

    `reuploads` of the gates read an input again, and `mixed` multiplies that input by a weight.
    """
    rng = random.Random(seed)
    x, w = qx.inputs(4), qx.weights(3)
    circuit = qx.Circuit(qubits)
    for qubit in range(max(qubits, 4)):
        angle = math.pi * x[qubit] if qubit < 4 else w[qubit % 3]
        circuit.add(rng.choice(["rx", "ry"]), [angle], [qubit % qubits])
    circuit.ry(w[0], 0)
    with_input = rng.sample(range(gates), reuploads)
    fitting = [name for name, (_, n_wires) in GATES.items() if n_wires <= qubits]
    with_angles = [name for name in fitting if GATES[name][0]]
    for position in range(gates):
        name = rng.choice(with_angles if position in with_input else fitting)
        n_angles, n_wires = GATES[name]
        a, b = rng.choice(w), rng.choice(w)
        angles = [rng.choice([a, a - 0.3, a * b / 4, rng.uniform(-3, 3), math.pi / 2]) for _ in range(n_angles)]
        if position in with_input:
            p, q = rng.choice(x), rng.choice(x)
            angles[0] = p * a if mixed else rng.choice([math.pi * p, -math.pi * p + a, 0.7 * p, p * q, p + q])
        circuit.add(name, angles, rng.sample(range(qubits), n_wires))

    def product():
        wires = rng.sample(range(qubits), rng.randint(1, min(qubits, 3)))
        return " ".join(f"{rng.choice('XYZ')}{wire}" for wire in wires)

    return circuit.expect("Z0", product(), f"0.5 {product()} - 0.25 {product()}")


def values_and_gradients(function, *tensors):
    """Return the function's value, and its gradients under a fixed random weighting of the outputs."""
    leaves = [tensor.detach().clone().requires_grad_() for tensor in tensors]
    value = function(*leaves)
    weighting = torch.randn(value.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    loss = (value * (weighting / weighting.norm()).to(value)).sum()
    return [value.detach(), *torch.autograd.grad(loss, leaves, materialize_grads=True)]


def assert_agree(found, expected, finest=1e-10):
    """Compare two lists of tensors, to `finest` if `found` is in float64 and otherwise to 1e-5."""
    tolerance = finest if found[0].dtype == torch.float64 else 1e-5
    for one, other in zip(found, expected, strict=True):
        torch.testing.assert_close(one.double().cpu(), other.double(), atol=tolerance, rtol=0)
