"""Circuits to OpenQASM, and from Qiskit and PennyLane. Each library runs its own side."""

import math

import numpy as np
import pennylane as qml
import pytest
import torch
from oracles import random_circuit
from qiskit import QuantumCircuit, qasm3, transpile
from qiskit.circuit import Gate, Parameter, ParameterVector
from qiskit.circuit.library import efficient_su2, zz_feature_map
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit.transpiler import CouplingMap

import quanvex as qx


def ours(circuit, x, w):
    layer = qx.nn.QuantumLayer(circuit, dtype=torch.float64)
    layer.weight.data = torch.tensor(w, dtype=torch.float64).flatten()
    return layer(torch.tensor(x, dtype=torch.float64)).detach().numpy()


def in_qiskit(program, values, circuit):
    state = Statevector(qasm3.loads(program).assign_parameters(values))

    def expectation(factors):
        qubits, letters = zip(*factors, strict=True)
        label = "".join(reversed(letters))  # Qiskit's labels end with the first qubit
        return state.expectation_value(SparsePauliOp(label), list(qubits)).real

    return [
        sum(coefficient * expectation(factors) for coefficient, factors in observable.terms)
        for observable in circuit.observables
    ]


# They are short because Qiskit's parser is slow.
QASM_CIRCUITS = [random_circuit(seed, gates=20, reuploads=3, mixed=seed % 2) for seed in range(8)]


def test_the_qasm_circuits_hold_every_gate():
    assert {gate.name for circuit in QASM_CIRCUITS for gate in circuit.gates} == set(qx.Circuit.GATES)


@pytest.mark.parametrize("seed", range(len(QASM_CIRCUITS)))
def test_qasm_gives_the_same_values_in_qiskit(seed):
    circuit, random = QASM_CIRCUITS[seed], np.random.default_rng(seed)
    x, w = random.random(4), random.uniform(-2, 2, 3)
    expected = ours(circuit, x, w)
    np.testing.assert_allclose(in_qiskit(qx.to_qasm(circuit), [*w, *x], circuit), expected, atol=1e-9)
    np.testing.assert_allclose(in_qiskit(qx.to_qasm(circuit, w), x, circuit), expected, atol=1e-9)


def test_qasm_keeps_the_order_of_qubits_and_of_twelve_inputs():
    circuit = qx.Circuit(3).x(0).cx(0, 1).expect("Z0")
    assert Statevector(qasm3.loads(qx.to_qasm(circuit))).probabilities_dict() == {"011": 1}
    circuit = qx.Circuit(1)
    for at, x in enumerate(qx.inputs(12)):
        circuit.ry(x * (at + 1) / 1e5, 0)
    x = 1e3 * np.arange(12.0)
    found = in_qiskit(qx.to_qasm(circuit.expect("Z0")), x, circuit)
    assert found == pytest.approx([math.cos(x @ np.arange(1, 13) / 1e5)])


def test_a_runs_qasm_has_its_trained_weights(phantoms, quick, tmp_path, command):
    circuit = qx.circuits.ry_cx_circuit(4, 1)
    run = qx.train(phantoms, out=tmp_path / "run", circuit=circuit, **quick).path
    file, x = tmp_path / "trained.qasm", [0.1, 0.5, 0.7, 0.2]
    assert "circuit 2 of 3" in command("circuit", run, "--qasm", file, "--number", 2).out
    expected = qx.load(run).network.folds[1].classifier.head[0](torch.tensor(x).reshape(1, 1, 2, 2)).flatten().tolist()
    assert in_qiskit(file.read_text(), x, circuit) == pytest.approx(expected, abs=1e-5)
    assert "1 to 3" in command("circuit", run, "--qasm", file, "--number", 4).err
    assert "photonic gates" in command("circuit", "photonic", "--qasm", file).err
    assert "not written by" in command("circuit", "ring", "--qasm", run / "results.json").err


def test_from_qiskit_with_library_blocks_and_gates_that_need_decomposing():
    features, layers = zz_feature_map(3, reps=1), efficient_su2(3, reps=1)
    source = QuantumCircuit(3)
    source.append(features.to_gate(), [2, 0, 1])
    source.barrier()
    source.compose(layers, inplace=True)
    source.rzz(features.parameters[0] * layers.parameters[11] / 3, 0, 2)
    source.sx(1), source.ccx(2, 0, 1), source.cx(0, 2, ctrl_state=0), source.cp(0.3, 1, 0), source.tdg(2), source.h(2)
    operators = [SparsePauliOp("IIZ"), SparsePauliOp(["XYI", "ZII"], [0.5, -1e-5])]
    circuit = qx.from_qiskit(source.measure_all(inplace=False), inputs=features.parameters, observables=operators)
    assert (circuit.n_inputs, circuit.n_weights) == (3, 12)
    x, w = np.array([0.3, 0.9, 0.5]), np.linspace(-1, 2, 12)
    state = Statevector(
        source.assign_parameters(dict(zip([*features.parameters, *layers.parameters], [*x, *w], strict=True)))
    )
    expected = [state.expectation_value(operator).real for operator in operators]
    np.testing.assert_allclose(ours(circuit, x, w), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda source, x: source.append(Gate("rx", 1, [0.5]), [0]), "'rx' is not supported"),
        (lambda source, x: source.rz(x.sign(), 0), r"sign\(.*\) of 'rz'"),
    ],
)
def test_from_qiskit_names_what_it_cannot_take(spoil, message):
    source, x = QuantumCircuit(1, 1), Parameter("x")
    spoil(source, x)
    source.ry(x, 0)
    with pytest.raises(qx.QuanvexError, match=message):
        qx.from_qiskit(source, inputs=[x], observables="Z0")


def test_from_qiskit_refuses_inputs_of_another_circuit():
    source = zz_feature_map(2)
    for inputs in (ParameterVector("y", 2), [source.parameters[0], Parameter("x[1]")]):
        with pytest.raises(qx.QuanvexError, match="are not the circuit's"):
            qx.from_qiskit(source, inputs=inputs, observables="Z0")
    with pytest.raises(qx.QuanvexError, match="each once"):
        qx.from_qiskit(source, inputs=[source.parameters[0]] * 2, observables="Z0")
    assert qx.from_qiskit(source, inputs=source.parameters[1], observables="Z0").n_inputs == 1


def test_from_pennylane_reads_what_is_returned():
    def function(x):
        qml.RY(x[0], 1)
        first, _, last = (qml.expval(operator) for operator in (qml.Z(0), qml.X(0), qml.Z(1)))
        return last, first

    np.testing.assert_allclose(ours(qx.from_pennylane(function, inputs=1), [0.7], []), [math.cos(0.7), 1])


@pytest.mark.parametrize("wires", [[0, 1, 2], ["b", "c", "a"]])
def test_from_pennylane_with_templates(wires):
    @qml.qnode(qml.device("default.qubit", wires=wires))
    def node(x, w):
        qml.AngleEmbedding(np.pi * x, wires[::-1], rotation="Y")
        qml.StronglyEntanglingLayers(w, wires)
        qml.BasicEntanglerLayers(w[0], wires)
        qml.IsingXX(x[0] * w[1, 0, 0], wires[:2])
        qml.adjoint(qml.S)(wires[2])
        qml.ctrl(qml.RY, wires[1])(x[2] - 0.5, wires[0])
        qml.Toffoli(wires)
        qml.SX(wires[0])
        return qml.expval(qml.Z(wires[0])), qml.expval(0.5 * qml.X(wires[1]) @ qml.Y(wires[2]) - qml.Z(wires[2]))

    circuit, random = qx.from_pennylane(node, inputs=3, weights=(2, 3, 3)), np.random.default_rng(0)
    x, w = random.random(3), random.uniform(-3, 3, (2, 3, 3))
    np.testing.assert_allclose(ours(circuit, x, w), node(x, w), atol=1e-9)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: (qml.BitFlip(0.1, 0), qml.expval(qml.Z(0)))[1], "'BitFlip' is not supported"),
        (lambda x: (qml.RX(x, 0), qml.expval(qml.Z(0)))[1], "several angles"),
        (lambda x: qml.expval(qml.Z(0) if x[1] else qml.X(0)), "must not branch"),
        (lambda x: qml.expval(qml.Z(0) if x[1] == 1 else qml.X(0)), "must not branch"),
        (lambda x: qml.RX(x[0], 0), "must return"),
        (
            qml.noise.insert(qml.QNode(lambda x: qml.expval(qml.Z(0)), qml.device("default.qubit")), qml.RX, 1),
            "transforms",
        ),
        (lambda x: qml.var(qml.Z(0)), "measurement var"),
    ],
)
def test_from_pennylane_names_what_it_cannot_take(body, message):
    with pytest.raises(qx.QuanvexError, match=message):
        qx.from_pennylane(body, inputs=2)


def rotations(x, w):
    qml.RX(2 * x[0], 0)
    qml.RY(w[0] * x[1] + w[1], 0)
    return qml.expval(qml.X(0))


@pytest.mark.parametrize(
    "function",
    [
        lambda weights, inputs: rotations(inputs, weights),
        lambda params, x: rotations(x, params),
        lambda theta, features: rotations(features, theta),
        lambda theta, weights: rotations(theta, weights),
        lambda input_params, theta: rotations(input_params, theta),
        lambda params, data_params: rotations(data_params, params),
        lambda myWeights, inputs1: rotations(inputs1, myWeights),
        lambda a, b: rotations(a, b),
    ],
)
def test_pennylanes_arguments_go_by_their_names(function):
    x, w = np.array([0.2, 0.8]), np.array([0.1, 1.2])
    expected = np.cos(2 * x[0]) * np.sin(w[0] * x[1] + w[1])
    for given in (function, qml.QNode(function, qml.device("default.qubit"))):
        np.testing.assert_allclose(ours(qx.from_pennylane(given, inputs=2, weights=2), x[None], w), [[expected]])


@pytest.mark.parametrize("width", [3, 5])
def test_observables_follow_a_transpiled_circuits_layout_and_routing(width):
    x, plain = ParameterVector("x", 3), QuantumCircuit(3)
    for qubit in range(3):
        plain.ry(x[qubit], qubit)
    for pair in [(0, 1), (1, 2), (2, 0)]:
        plain.cx(*pair)
    line = CouplingMap.from_line(width)
    moved = transpile(plain, coupling_map=line, initial_layout=[2, 0, 1], optimization_level=0, seed_transpiler=0)
    operators, values = [SparsePauliOp("IIZ"), SparsePauliOp("ZXI", 0.5)], [0.3, 0.9, 2.0]
    expected = [Statevector(plain.assign_parameters(values)).expectation_value(operator).real for operator in operators]
    for observables in (["Z0", "0.5 X1 Z2"], [operator.apply_layout(moved.layout) for operator in operators]):
        found = ours(qx.from_qiskit(moved, inputs=x, observables=observables), [values], [])
        np.testing.assert_allclose(found, [expected], atol=1e-9)
