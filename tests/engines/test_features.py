"""Amplitudes, functions, controlled gates, probabilities and matrices, against PennyLane and Qiskit.

Each random circuit is written twice, from one seed: for Quanvex, and directly for the other library.
"""

import math
import random

import numpy as np
import pennylane as qml
import pytest
import torch
from oracles import PENNYLANE_GATES, assert_agree, values_and_gradients
from qiskit import QuantumCircuit
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import Operator, Statevector

import quanvex as qx
from quanvex.analysis import separable
from quanvex.circuits.qubit import GATES
from quanvex.engines.preparing import Preparation
from quanvex.engines.statevector import StateVector

INPUTS, WEIGHTS = 7, 3
# Each takes NumPy or PyTorch, two inputs in (0.1, 0.9) and a weight.
ANGLES = [
    lambda xp, a, b, w: xp.arctan(a) + w,
    lambda xp, a, b, w: xp.arcsin(a * b),
    lambda xp, a, b, w: xp.arccos(a) * w,
    lambda xp, a, b, w: xp.sin(3 * a) * xp.cos(b + w),
    lambda xp, a, b, w: xp.tanh(w * a) - xp.tan(b),
    lambda xp, a, b, w: xp.sqrt(a + b**2),
    lambda xp, a, b, w: a**1.5 + 2**b,
    lambda xp, a, b, w: a / (1 + b) - 0.1 / b,
    lambda xp, a, b, w: xp.log(1 + xp.exp(abs(a - 2))),
    lambda xp, a, b, w: w + 0 * a,
    lambda xp, a, b, w: math.pi * a,
]


class Case:
    """A random circuit, as steps that each library follows in its own way."""

    def __init__(self, seed, qubits=5):
        rng, self.qubits = random.Random(seed), qubits
        self.loaded = rng.sample(range(qubits), [0, 1, 3, qubits][seed % 4])
        self.values = rng.sample(range(INPUTS), min(rng.choice([2, 5, INPUTS]), 2 ** len(self.loaded)))
        self.gates = []
        for _ in range(20):
            name = rng.choice([*GATES, "ry", "rx"])
            n_angles, n_wires = GATES[name]
            wires = rng.sample(range(qubits), min(qubits, n_wires + rng.choice([0, 0, 0, 1, 2])))
            angles = [
                (rng.choice(ANGLES), *rng.sample(range(INPUTS), 2), rng.randrange(WEIGHTS)) for _ in range(n_angles)
            ]
            self.gates.append((name, angles, wires[:n_wires], {wire: rng.randrange(2) for wire in wires[n_wires:]}))
        self.read, self.matrix_wires = rng.sample(range(qubits), rng.randint(1, 3)), rng.sample(range(qubits), 2)
        real, imaginary = np.random.default_rng(seed).normal(size=(2, 4, 4)) / 4
        self.matrix = real + real.T + 1j * (imaginary - imaginary.T)

    def steps(self, xp, x, w):
        for name, angles, wires, controls in self.gates:
            yield name, [angle(xp, x[a], x[b], w[k]) for angle, a, b, k in angles], wires, controls

    def circuit(self):
        x, w, circuit = qx.inputs(INPUTS), qx.weights(WEIGHTS), qx.Circuit(self.qubits)
        circuit.declare(x + w)
        if self.loaded:
            circuit.amplitudes([x[number] for number in self.values], self.loaded)
        for name, angles, wires, controls in self.steps(np, x, w):
            circuit.controlled(name, angles, wires, on=controls)
        return circuit.probs(*self.read).hermitian(self.matrix, *self.matrix_wires).expect("0.25 - 0.5 X0 Y1")

    def prepare(self, row, w):
        if self.loaded:
            qml.AmplitudeEmbedding(row[self.values], self.loaded, pad_with=0, normalize=True)
        for name, angles, wires, controls in self.steps(torch, row, w):
            gate = PENNYLANE_GATES[name]
            if controls:
                gate = qml.ctrl(gate, list(controls), control_values=list(controls.values()))
            gate(*angles, wires=wires)

    def pennylane(self, x, w):
        @qml.qnode(qml.device("default.qubit", wires=self.qubits), interface="torch", diff_method="backprop")
        def node(row):
            self.prepare(row, w.double())
            pauli_sum = 0.25 * qml.Identity(0) - 0.5 * qml.X(0) @ qml.Y(1)
            return (
                qml.probs(self.read),
                qml.expval(qml.Hermitian(self.matrix, self.matrix_wires)),
                qml.expval(pauli_sum),
            )

        return torch.stack([torch.hstack(node(row)) for row in x.double()])

    def qiskit_state(self, row, w):
        circuit = QuantumCircuit(self.qubits)
        if self.loaded:
            amplitudes = np.pad(row[self.values], (0, 2 ** len(self.loaded) - len(self.values)))
            circuit.initialize(amplitudes / np.linalg.norm(amplitudes), self.loaded[::-1])
        for name, angles, wires, controls in self.steps(np, row, w):
            gate = get_standard_gate_name_mapping()[name].base_class(*([*angles, 0] if name == "cu" else angles))
            if controls:
                bits = "".join(map(str, reversed(controls.values())))
                gate = Operator(gate).to_instruction().control(len(controls), ctrl_state=bits, annotated=True)
            circuit.append(gate, [*controls, *wires])
        return Statevector(circuit)


def drawn(rows=3, dtype=torch.float64):
    return (0.1 + 0.8 * torch.rand(rows, INPUTS)).to(dtype), torch.rand(WEIGHTS).to(dtype)


@pytest.mark.parametrize("seed", range(12))
def test_values_and_gradients_agree_with_pennylane(seed):
    case, (x, w) = Case(seed, qubits=9 if seed in (7, 10) else 5), drawn(2)
    layer = qx.nn.QuantumLayer(qx.circuits.circuit_from_dict(case.circuit().to_dict()))
    expected = values_and_gradients(case.pennylane, x, w)
    for dtype in (torch.float64, torch.float32):
        assert_agree(values_and_gradients(layer.at_weights, x.to(dtype), w.to(dtype)), expected)


@pytest.mark.parametrize("seed", range(4))
def test_the_plain_forms_and_loading_by_gates_agree_with_the_kernel(seed, monkeypatch):
    circuit, (x, w) = Case(seed, qubits=4).circuit(), drawn(19)
    x[0, :4] -= 0.05
    layer = qx.nn.QuantumLayer(circuit)
    expected = values_and_gradients(layer.at_weights, x, w)
    preparation = Preparation(circuit, as_gates=True)
    by_gates = qx.nn.QuantumLayer(preparation.circuit)
    assert_agree(values_and_gradients(lambda x, w: by_gates.at_weights(preparation.inputs(x, w), w), x, w), expected)
    faint = qx.nn.QuantumLayer(circuit, noise=qx.Noise(depolarising=1e-15))
    assert_agree(values_and_gradients(faint.at_weights, x, w), expected)
    for form in ("plain", "adjoint"):
        monkeypatch.setattr(StateVector, "fused", getattr(StateVector, form))
        assert_agree(values_and_gradients(layer.at_weights, x, w), expected)


@pytest.mark.parametrize("seed", range(4))
def test_values_and_kernels_agree_with_qiskit(seed):
    case, (x, w) = Case(20 + seed, qubits=4), drawn(4)
    states = [case.qiskit_state(row, w.numpy()) for row in x.numpy()]
    matrix, read = Operator(case.matrix), case.read[::-1]
    expected = [
        [*state.probabilities(read), state.expectation_value(matrix, case.matrix_wires[::-1]).real] for state in states
    ]
    np.testing.assert_allclose(qx.nn.QuantumLayer(case.circuit()).at_weights(x, w)[:, :-1], expected, atol=1e-10)
    overlaps = np.abs([[one.inner(other) for other in states] for one in states]) ** 2
    np.testing.assert_allclose(qx.kernel(case.circuit(), x.numpy(), weights=w.numpy()), overlaps, atol=1e-10)


@pytest.mark.parametrize("seed", range(8))
def test_kernels_and_their_gradients_agree_with_pennylane(seed, monkeypatch):
    case, (x, w) = Case(40 + seed, qubits=8 if seed == 3 else 4), drawn(5)
    device = qml.device("default.qubit", wires=case.qubits)
    state = qml.QNode(lambda row, w: case.prepare(row, w) or qml.state(), device, interface="torch")
    paulis = [pauli(qubit) for qubit in range(case.qubits) for pauli in (qml.X, qml.Y, qml.Z)]
    bloch = qml.QNode(lambda row, w: case.prepare(row, w) or list(map(qml.expval, paulis)), device, interface="torch")

    def fidelities(x, w):
        states = torch.stack([state(row, w) for row in x])
        return (states[:2].conj() @ states[2:].T).abs().square()

    expected = values_and_gradients(fidelities, x, w)
    assert_agree(values_and_gradients(lambda x, w: qx.kernel(case.circuit(), x[:2], x[2:], weights=w), x, w), expected)
    monkeypatch.setattr("quanvex.nn.kernels._MOST_HELD", 64)
    assert_agree([qx.kernel(case.circuit(), x.float(), weights=w)[:2, 2:]], expected[:1])
    vectors = torch.stack([torch.stack(bloch(row, w)) for row in x])
    projected = qx.projected_kernel(case.circuit(), x, gamma=0.3, weights=w)
    assert_agree([projected], [(-0.3 * (vectors[:, None] - vectors).square().sum(2)).exp()])


def test_a_large_kernel_of_real_states_has_its_closed_form():
    x, circuit = qx.inputs(3), qx.Circuit(3)
    for qubit in range(3):
        circuit.ry(x[qubit], qubit)
    rows = np.random.default_rng(0).normal(size=(1500, 3))
    np.testing.assert_allclose(qx.kernel(circuit, rows), np.cos((rows[:, None] - rows) / 2).prod(2) ** 2, atol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((qx.circuits.cv_qnn(), np.zeros((1, 16))), "circuit of qubits|Circuit of qubits"),
        ((qx.circuits.ring(), np.zeros(4)), r"shape \(rows, 4\)"),
        ((qx.circuits.ring(), [[math.nan] * 4]), "finite"),
        ((qx.circuits.ring(), [["a"] * 4]), "array of numbers"),
        ((qx.circuits.ry_cx_circuit(), np.zeros((1, 4))), "has 8 weights"),
        ((qx.circuits.ring(), np.zeros((2_000_000, 4))), "more than the free memory"),
    ],
)
def test_a_kernel_refuses_what_it_cannot_compute(arguments, message):
    for function in (qx.kernel, qx.projected_kernel):
        with pytest.raises(qx.QuanvexError, match=message):
            function(*arguments)


@pytest.mark.parametrize("noise", [None, qx.Noise(depolarising=1e-12)])
def test_amplitudes_of_any_size_or_sign_and_of_a_blank_image(noise):
    layer = qx.nn.QuantumLayer(qx.Circuit(2).amplitudes(qx.inputs(3), [0, 1]).probs().expect("X1"), noise=noise)
    x = torch.tensor([[0, 0, 0], [3e-30, -4e-30, 0], [0, 3e30, 4e30]], requires_grad=True)
    y = layer(x)
    expected = torch.tensor([[1, 0, 0, 0, 0], [0.36, 0.64, 0, 0, -0.96], [0, 0.36, 0.64, 0, 0]])
    torch.testing.assert_close(y, expected, atol=1e-5, rtol=0)
    y[:, -1].sum().backward()
    assert x.grad[0].tolist() == [0, 0, 0]
    assert x.grad.isfinite().all()


def test_two_loads_make_a_product_and_a_quanvolution_takes_amplitudes():
    x = qx.inputs(4)
    images = torch.rand(2, 1, 4, 6)
    maps = qx.nn.Quanv2d(qx.Circuit(2).amplitudes(x, [0, 1]).probs(), 2, stride=2)(images)
    squares = torch.nn.functional.pixel_unshuffle(images, 2).square()
    torch.testing.assert_close(maps, squares / squares.sum(1, keepdim=True))
    product = qx.Circuit(3).amplitudes(x[:2], [2]).x(1).amplitudes([x[2], 1], [0]).probs(2, 0)
    found = qx.nn.QuantumLayer(product)(torch.tensor([[3.0, 4, 2, 9]]))
    torch.testing.assert_close(found[0], torch.outer(torch.tensor([0.36, 0.64]), torch.tensor([0.8, 0.2])).flatten())


def test_a_quanvolution_s_polynomial_takes_probabilities_and_controlled_gates():
    x, w = qx.inputs(4), qx.weights(1)
    circuit = qx.Circuit(3).h(0).ry(x[0], 1).cp(x[1], 0, 1).cu(x[2], w[0], x[3], 1, 2).ch(2, 0).probs(0, 2).expect("I")
    images = torch.rand(4, 1, 40, 40, dtype=torch.float64)
    for noise in (None, qx.Noise(depolarising=0.02, readout_error=0.1)):
        convolution = qx.nn.Quanv2d(circuit, 2, stride=2, noise=noise).double()
        rows = torch.nn.functional.pixel_unshuffle(images, 2).movedim(1, -1)
        expected = qx.nn.QuantumLayer(circuit, noise=noise).at_weights(rows, convolution.weight)
        torch.testing.assert_close(convolution(images), expected.movedim(-1, 1))
    assert convolution.engine == "polynomial"


def test_probabilities_under_shots_are_frequencies_of_one_reading():
    circuit = qx.Circuit(2).amplitudes(qx.inputs(4), [0, 1]).probs().expect("1 + Z0")
    layer = qx.nn.QuantumLayer(circuit, noise=qx.Noise(shots=50, readout_error=0.1))
    found = layer(torch.tensor([[1.0, 0, 0, 0]]).expand(20_000, -1))
    chances = torch.tensor([0.81, 0.09, 0.09, 0.01])
    torch.testing.assert_close(found[:, :4].sum(1), torch.ones(20_000))
    torch.testing.assert_close(found.mean(0), torch.cat([chances, torch.tensor([1.8])]), atol=3e-3, rtol=0)
    torch.testing.assert_close(found[:, :4].var(0), chances * (1 - chances) / 50, atol=0, rtol=0.06)


def test_a_function_has_no_gradient_at_its_edge_and_no_value_beyond():
    x = qx.inputs(2)
    layer = qx.nn.QuantumLayer(qx.Circuit(1).ry(np.arcsin(x[0]) + np.sqrt(x[1]), 0).expect("X0"))
    edge = torch.tensor([[1.0, 0.0]], requires_grad=True)
    layer(edge).backward()
    assert edge.grad.tolist() == [[0, 0]]
    with pytest.raises(qx.QuanvexError, match=r"arcsin of 1\.5, which has no finite value"):
        layer(torch.tensor([[1.5, 0.0]]))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: qx.Circuit(2).h(0).amplitudes(x, [0, 1]), r"but h\(0\) comes before"),
        (lambda x: qx.Circuit(2).amplitudes(x, [0]), "take 1 to 2 amplitudes"),
        (lambda x: qx.Circuit(2).amplitudes(x, 2), "list of qubits"),
        (lambda x: qx.Circuit(2).probs(0, 0), "different qubits"),
        (lambda x: qx.Circuit(2).probs(2), "needs qubits from 0 to 1"),
        (lambda x: qx.Circuit(30).probs(), "at most 10 qubits"),
        (lambda x: qx.Circuit(2).hermitian([[0, 1], [0, 0]], 0), "Hermitian"),
        (lambda x: qx.Circuit(2).hermitian(np.eye(2), 0, 1), "is 4x4"),
        (lambda x: qx.Circuit(2).hermitian([[x[0], 0], [0, 1]], 0), "fixed numbers|no value"),
        (lambda x: qx.Circuit(2).controlled("x", [], [0], on={0: 1}), "give other qubits"),
        (lambda x: qx.PhotonicCircuit(1).rotate(np.sin(x[0]), 0), "photonic gate takes sums and products"),
        (lambda x: math.atan(x[0]), "use NumPy's"),
    ],
)
def test_what_cannot_be_built_is_named(build, message):
    with pytest.raises(qx.QuanvexError, match=message):
        build(qx.inputs(4))


def test_analysis_drawing_and_the_separable_control():
    x, w = qx.inputs(9), qx.weights(2)
    circuit = qx.Circuit(3).amplitudes(x[:4], [0, 1]).ry(np.arctan(x[4]), 2).cu(w[0], 0, 0, 2, 0).ch(0, 1).probs(0)
    analysis = qx.analyse(circuit)
    assert (analysis.unread_inputs, analysis.dead_weights) == ([5, 6, 7, 8], [1])
    assert [gate.name for gate in analysis.idle_gates.values()] == ["ch"]
    assert all(text in analysis.drawing for text in ["Ψ(x0, …, x3)", "RY(arctan(x4))", "U(w0, 0, 0)", "P(q0=1)"])
    control = separable(circuit)
    assert [gate.name for gate in control.gates] == ["amplitudes", "ry", "u"]
    assert qx.analyse(control).unread_inputs == [5, 6, 7, 8]
    outputs = qx.nn.QuantumLayer(control)(4 * torch.randn(200, 9))
    assert -1e-6 <= outputs.min() <= outputs.max() <= 1 + 1e-6


def test_rounding_past_an_edge_and_a_power_of_black_are_no_errors():
    x, w = qx.inputs(4), qx.weights(1)
    deviation = np.sqrt(sum((pixel - sum(x) / 4) ** 2 for pixel in x) / 4)
    layer = qx.nn.QuantumLayer(qx.Circuit(2).ry(deviation, 0).ry(x[0] ** w[0], 1).expect("X0", "X1"))
    flat = torch.linspace(0, 1, 500)[:, None].expand(-1, 4)
    expected = torch.stack([torch.zeros(500), flat[:, 0].square().sin()], 1)
    torch.testing.assert_close(layer.at_weights(flat, torch.tensor([2.0])), expected, atol=1e-3, rtol=0)


def test_functions_with_ranges_and_kinks_are_analysed_and_rehearsed():
    x, w = qx.inputs(4), qx.weights(1)
    circuit = qx.Circuit(2).ry(np.arcsin(5 * x[0]) + np.arccos(w[0]), 0).ry(np.arctan(x[1] / x[2]), 1).cx(0, 1)
    circuit.ry(abs(x[3]) - x[3], 1).probs()
    analysis = qx.analyse(circuit)
    assert (analysis.unread_inputs, analysis.dead_weights, analysis.idle_gates) == ([], [], {})
    members = qx.recipes.Qcnn(circuit=circuit).members(qx.plans.Problem(["a", "b"], 100))
    assert "separable" in [member.name for member in members]
    # P(0) = cos(a / 2)^2 has the slope -sin(a) / 2, whose variance over a uniform angle is 1 / 8.
    assert qx.analyse(qx.Circuit(1).ry(w[0], 0).probs(), samples=500).gradient_variance == pytest.approx(1 / 8, rel=0.1)


def test_a_rotation_under_several_controls_loses_them_all_and_probabilities_still_add_up():
    x = qx.inputs(4)
    circuit = qx.Circuit(4).ry(x[0], 0).ry(x[1], 1).ry(x[2], 2).controlled("ry", [x[3]], [3], on={0: 1, 1: 1, 2: 0})
    control, rows = separable(circuit.probs(3)), torch.rand(5, 4)
    outputs = qx.nn.QuantumLayer(control)(rows)
    torch.testing.assert_close(outputs.sum(1), torch.ones(5))
    alone = qx.nn.QuantumLayer(control.rebuilt(control.gates, circuit.observables))(rows)
    torch.testing.assert_close(alone[:, 1], (rows[:, 3] / 2).sin().square())
