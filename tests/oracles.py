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
}


def pennylane(circuit, x, w, noise=None):
    """(batch, inputs) and (weights,) to (batch, outputs) in float64, under autograd."""
    x, w = x.double(), w.double()
    if noise:
        return torch.stack([_mixed(circuit, row, w, noise) for row in x])

    def value(angle):
        total = x.new_zeros(len(x))
        for monomial, coefficient in angle.terms:
            total = total + coefficient * math.prod(x[:, i] if kind == "x" else w[i] for kind, i in monomial)
        return total

    @qml.qnode(qml.device("default.qubit", wires=circuit.qubits), interface="torch", diff_method="backprop")
    def node():
        qml.RZ(x.new_zeros(len(x)), 0)  # gives every circuit a batch axis and a float64 state
        for gate in circuit.gates:
            PENNYLANE_GATES[gate.name](*map(value, gate.angles), wires=gate.wires)
        return [
            qml.expval(qml.prod(*(getattr(qml, letter)(qubit) for qubit, letter in term.factors)))
            for observable in circuit.observables
            for term in observable.terms
        ]

    values = iter(node())
    outputs = [sum(term.coefficient * next(values) for term in o.terms) for o in circuit.observables]
    return torch.stack([output.reshape(len(x)) for output in outputs], 1) + 0 * (x.sum() + w.sum())


def _mixed(circuit, x, w, noise):
    """One run on `default.mixed` for each product, which is turned into the Z basis and misread there."""

    @qml.qnode(qml.device("default.mixed", wires=circuit.qubits), interface="torch", diff_method="backprop")
    def node(factors):
        for gate in circuit.gates:
            angles = [
                sum((c * math.prod({"x": x, "w": w}[kind][i] for kind, i in m) for m, c in angle.terms), 0 * x[0])
                for angle in gate.angles
            ]
            PENNYLANE_GATES[gate.name](*angles, wires=gate.wires)
            for wire in gate.wires:
                qml.DepolarizingChannel(noise.depolarising, wire)
        for qubit, letter in factors:
            getattr(qml, f"Pauli{letter}").compute_diagonalizing_gates(qubit)
            qml.BitFlip(noise.readout_error, qubit)
        return qml.expval(qml.prod(*(qml.Z(qubit) for qubit, _ in factors)))

    return torch.stack([sum(c * node(factors) for c, factors in own.terms) for own in circuit.observables])


def random_circuit(seed, qubits=4, gates=24, *, reuploads=0, mixed=False):
    """Four inputs, three shared weights, any gate. `mixed` lets an input be multiplied by a weight."""
    rng = random.Random(seed)
    x, w = qx.inputs(4), qx.weights(3)
    circuit = qx.Circuit(qubits)
    for qubit in range(max(qubits, 4)):
        circuit.add(rng.choice(["rx", "ry"]), [math.pi * x[qubit] if qubit < 4 else w[qubit % 3]], [qubit % qubits])
    circuit.ry(w[0], 0)
    with_input = rng.sample(range(gates), reuploads)
    for position in range(gates):
        name = rng.choice([n for n, (a, q) in GATES.items() if q <= qubits and (a or position not in with_input)])
        n_angles, n_wires = GATES[name]
        a, b = rng.choice(w), rng.choice(w)
        angles = [rng.choice([a, a - 0.3, a * b / 4, rng.uniform(-3, 3), math.pi / 2]) for _ in range(n_angles)]
        if position in with_input:
            p, q = rng.choice(x), rng.choice(x)
            angles[0] = p * a if mixed else rng.choice([math.pi * p, -math.pi * p + a, 0.7 * p, p * q, p + q])
        circuit.add(name, angles, rng.sample(range(qubits), n_wires))

    def product():
        return " ".join(rng.choice("XYZ") + str(q) for q in rng.sample(range(qubits), rng.randint(1, min(qubits, 3))))

    return circuit.expect("Z0", product(), f"0.5 {product()} - 0.25 {product()}")


def values_and_gradients(function, *tensors):
    """The function's value, and its gradients under a fixed random weighting of the outputs."""
    leaves = [tensor.detach().clone().requires_grad_() for tensor in tensors]
    value = function(*leaves)
    weighting = torch.randn(value.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    loss = (value * (weighting / weighting.norm()).to(value)).sum()
    return [value.detach(), *torch.autograd.grad(loss, leaves, materialize_grads=True)]


def assert_agree(found, expected, finest=1e-10):
    tolerance = finest if found[0].dtype == torch.float64 else 1e-5
    for one, other in zip(found, expected, strict=True):
        torch.testing.assert_close(one.double().cpu(), other.double(), atol=tolerance, rtol=0)
