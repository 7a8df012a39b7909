"""Functions, amplitudes, controls and measurements midway give the values that Qiskit itself gives."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Instruction, ParameterVector
from qiskit.circuit.classical import expr
from qiskit.circuit.library import CUGate, HGate, RYGate, RZZGate, SXGate, UnitaryGate
from qiskit.quantum_info import Operator, SparsePauliOp, Statevector, random_hermitian, random_unitary
from qiskit.transpiler import CouplingMap
from qiskit_aer import AerSimulator

import quanvex as qx

x, VALUES = ParameterVector("x", 4), [0.2, 0.8, -0.5, 0.35]
MATRIX = random_hermitian(8, seed=0)


def ours(source, **readings):
    layer = qx.nn.QuantumLayer(qx.from_qiskit(source, inputs=x, **readings), dtype=torch.float64)
    return layer(torch.tensor([VALUES], dtype=torch.float64))[0].detach().numpy()


def bound(source):
    return source.assign_parameters(dict(zip(x, VALUES, strict=True)), strict=False)


def scramble(source):
    for qubit in range(3):
        source.u(x[qubit] + 1, x[3], 0.4 * qubit, qubit)
    source.cx(0, 2)
    return source


@pytest.mark.parametrize(
    "add",
    [
        lambda source: source.ry(x[0].sin() * x[1].cos() + x[2].tan() - (x[0] * x[1]).arctan(), 0),
        lambda source: source.rx(x[0].arcsin() / x[1].arccos() + x[2].exp().abs() + x[1].log() - x[2].abs(), 1),
        lambda source: source.rz(1 / x[0] + x[1] ** 0.5 + x[2] ** 3 + 2 ** x[3] + x[0] ** x[1] - (1 - x[0]) / 3, 2),
        lambda source: (source.cu(*x, 0, 1), source.cy(1, 2), source.ch(2, 0), source.cp(x[0], 1, 0)),
        lambda source: (source.cu(*x, 2, 1, ctrl_state=0), source.crx(x[1], 0, 1, ctrl_state=0), source.csx(1, 2)),
        lambda source: (source.mcx([2, 0], 1, ctrl_state=1), source.mcp(x[0], [0, 1], 2), source.ccz(0, 1, 2)),
        lambda source: source.append(HGate().control(2, ctrl_state=2, annotated=False), [1, 2, 0]),
        lambda source: source.append(CUGate(0.1, 0.2, 0.3, 0.4).control(1, annotated=False), [1, 2, 0]),
        lambda source: source.append(UnitaryGate(random_unitary(2, seed=1)).control(1, annotated=False), [2, 0]),
        lambda source: source.append(RZZGate(0.7).control(1, annotated=False), [2, 0, 1]),
        lambda source: source.append(RYGate(x[0]).control(2, ctrl_state=1, annotated=True), [2, 0, 1]),
        lambda source: source.append(
            SXGate().inverse(annotated=True).control(1, ctrl_state=0, annotated=True).control(1, annotated=True),
            [2, 0, 1],
        ),
    ],
)
def test_functions_and_controlled_gates(add):
    source = scramble(QuantumCircuit(3))
    add(source)
    expected = Statevector(bound(source)).expectation_value(MATRIX).real
    assert ours(source, observables=MATRIX) == pytest.approx([expected], abs=1e-9)


@pytest.mark.parametrize("method", ["initialize", "prepare_state"])
@pytest.mark.parametrize("state", [[0.6, 0, -0.8, 0], [0.5, -0.5j, 0.1, 0.7]])
def test_constant_states(method, state):
    source = QuantumCircuit(3)
    getattr(source, method)(state, [2, 0])
    expected = Statevector(bound(scramble(source))).expectation_value(MATRIX).real
    assert ours(source, observables=MATRIX.data) == pytest.approx([expected], abs=1e-9)
    assert qx.from_qiskit(source, inputs=x, observables="Z0").qubits == 3


def test_a_raw_feature_vector_is_amplitudes():
    source, plain = QuantumCircuit(3), QuantumCircuit(3)
    source.append(Instruction("ParameterizedInitialize", 2, 0, list(x)), [2, 0])
    plain.initialize(VALUES, [2, 0], normalize=True)
    expected = Statevector(bound(scramble(plain))).expectation_value(MATRIX).real
    assert ours(scramble(source), observables=MATRIX) == pytest.approx([expected], abs=1e-9)


def test_identity_terms_and_probabilities_follow_the_layout():
    plain = scramble(QuantumCircuit(3))
    moved = transpile(plain, coupling_map=CouplingMap.from_line(4), initial_layout=[3, 0, 1], seed_transpiler=0)
    state, operator = Statevector(bound(plain)), SparsePauliOp(["III", "XIZ"], [0.5, 2])
    expected = [state.expectation_value(operator).real] * 2
    expected += [state.probabilities([0])[1], *state.probabilities([1, 2])]
    for source in (plain, moved):
        found = ours(source, observables=[operator, Operator(operator), "P(q0=1)"], probs=[2, 1])
        np.testing.assert_allclose(found, expected, atol=1e-9)


def pooling(source):
    source.measure(0, 0)
    with source.if_test((source.clbits[0], 1)) as otherwise:
        source.ry(2.0, 1)
    with otherwise:
        source.crx(x[1] * 3, 1, 2)


def registers(source):
    source.measure([0, 1], [1, 0])
    with source.if_test((source.cregs[0], 2)):
        source.h(2)
    with source.if_test(expr.logic_or(source.clbits[0], expr.logic_not(source.clbits[1]))):
        source.rx(1.5, 2)
        with source.if_test((source.clbits[1], 0)):
            source.ry(2.0, 2)


def reuse(source):
    source.measure(0, 0)
    source.reset(0)
    source.ry(1.0, 0)
    with source.if_test((source.clbits[0], 1)):
        source.cx(0, 1)
    source.reset(2)
    source.measure(1, 0)
    with source.if_test((source.clbits[0], 0)):
        source.h(2)


@pytest.mark.parametrize(("add", "qubits"), [(pooling, 3), (registers, 3), (reuse, 5)])
def test_measurements_midway_agree_with_aers_shots(add, qubits):
    source = scramble(QuantumCircuit(3, 2))
    add(source)
    sampled, simulator = bound(source), AerSimulator(max_parallel_threads=1)
    sampled.save_density_matrix()
    result = simulator.run(transpile(sampled, simulator, optimization_level=0), shots=8000, seed_simulator=0).result()
    state = result.data()["density_matrix"]
    operators = [SparsePauliOp(label) for label in ("XII", "YII", "ZIZ", "XZI", "IZZ")]
    expected = [*(state.expectation_value(operator).real for operator in operators), *state.probabilities()]
    np.testing.assert_allclose(ours(source, observables=operators, probs=[2, 1, 0]), expected, atol=0.03)
    assert qx.from_qiskit(source, inputs=x, observables=operators).qubits == qubits


def test_what_cannot_be_taken_is_named():
    source = scramble(QuantumCircuit(3, 1))
    for readings, message in [
        ({}, "observables, probs or both"),
        ({"observables": np.eye(2)}, "8x8"),
        ({"observables": np.triu(np.ones((8, 8)))}, "Hermitian"),
        ({"probs": [3]}, "qubits from 0 to 2"),
    ]:
        with pytest.raises(qx.QuanvexError, match=message):
            qx.from_qiskit(source, inputs=x, **readings)
    source.measure(0, 0)
    looping = source.copy()
    with looping.while_loop((looping.clbits[0], 1)):
        looping.h(1)
    with source.if_test((source.clbits[0], 1)):
        source.reset(1)
    for spoilt, message in [(looping, "'while_loop' is not supported"), (source, "reset that is switched")]:
        with pytest.raises(qx.QuanvexError, match=message):
            qx.from_qiskit(spoilt, inputs=x, observables="Z1")
