"""Amplitudes, functions, controlled gates and probabilities in OpenQASM and on backends."""

import re
import subprocess
import sys

import numpy as np
import pennylane as qml
import pytest
import torch
from qiskit import qasm3
from qiskit.quantum_info import Statevector
from qiskit_aer import AerSimulator

import quanvex as qx
from quanvex.backends.base import Order
from quanvex.backends.on_pennylane import PennyLaneBackend
from quanvex.circuits.angles import FUNCTIONS
from quanvex.engines.detection import one_output_per_product
from quanvex.engines.preparing import Preparation

ROWS = torch.tensor([[0.2, -0.8, 0.0, 0.0, 0.5], [0.0] * 5], dtype=torch.float64)
WEIGHTS = torch.tensor([0.7, -1.1], dtype=torch.float64)


def featureful():
    x, w = qx.inputs(5), qx.weights(2)
    circuit = qx.Circuit(3).amplitudes(x, [2, 0, 1]).ry(np.arctan(x[1]) + w[0], 0).rx(np.tanh(w[1] * x[0]) + 1, 1)
    circuit.cy(0, 2).ch(2, 1).cp(w[1], 1, 0).cu(w[0], abs(x[1]), 0.9, 0, 2).h(0)
    return circuit.probs(2, 0).expect("0.5 + 0.5 X1")


def simulated(circuit):
    layer = qx.nn.QuantumLayer(circuit, dtype=torch.float64)
    layer.weight.data = WEIGHTS
    return layer(ROWS).detach().numpy()


def test_qasm_of_one_row_gives_the_same_values_in_qiskit():
    circuit = featureful()
    for row, expected in zip(ROWS, simulated(circuit), strict=True):
        program = qx.to_qasm(circuit, WEIGHTS, inputs=row)
        state = Statevector(qasm3.loads(program))
        np.testing.assert_allclose(state.probabilities([0, 2]), expected[:4], atol=1e-10)
    assert "input" not in program
    assert "Output 1 is the probability P(q2=0, q0=1)" in program
    assert "Output 4 is the expectation of 0.5 + 0.5 X1" in program


def test_qasm_writes_functions_with_those_of_the_language():
    (x,) = qx.inputs(1)
    functions = [getattr(np, name) for name in FUNCTIONS] + [lambda value: abs(value - 1), lambda value: value**-1.5]
    circuit = qx.Circuit(1)
    for function in functions:
        circuit.ry(1 - 2 * function(x / 2 + 0.1), 0)
    known = {name: getattr(np, name) for name in FUNCTIONS if name not in ("tanh", "abs")}
    texts = re.findall(r"^ry\((.*)\) q", qx.to_qasm(circuit), re.MULTILINE)
    found = [eval(text, {"__builtins__": {}, "x0": 0.6, **known}) for text in texts]
    assert found == pytest.approx([1 - 2 * function(0.4) for function in functions])


def test_qasm_says_what_it_needs(tmp_path, command):
    source, file = tmp_path / "circuit.json", tmp_path / "circuit.qasm"
    featureful().save(source)
    assert "--inputs" in command("circuit", source, "--qasm", file).err
    assert "5 inputs, but got 2" in command("circuit", source, "--qasm", file, "--inputs", "1,2").err
    assert "takes numbers" in command("circuit", source, "--qasm", file, "--inputs", "a").err
    assert "needs --qasm" in command("circuit", source, "--inputs", "1").err
    command("circuit", source, "--qasm", file, "--inputs", "-1,2,0,0.5,1")
    assert file.read_text() == qx.to_qasm(featureful(), inputs=[-1, 2, 0, 0.5, 1])
    with pytest.raises(qx.QuanvexError, match="no finite angle"):
        qx.to_qasm(qx.Circuit(1).ry(np.sqrt(qx.inputs(1)[0]), 0), inputs=[-1])


@pytest.mark.parametrize(
    "make",
    [
        lambda: PennyLaneBackend(qml.device("default.qubit", seed=0)),
        lambda: qx.QiskitBackend(AerSimulator(seed_simulator=0, max_parallel_threads=1)),
    ],
)
def test_backends_give_the_simulators_values_within_shot_noise(make):
    backend, shots = make(), 10_000
    products, detector = one_output_per_product(featureful())
    preparation = Preparation(products, as_gates=True)
    circuit, rows = preparation.circuit, preparation.inputs(ROWS, WEIGHTS).numpy()
    values = np.zeros((len(rows), circuit.n_outputs))
    for _, part in Order(circuit, WEIGHTS.numpy(), rows, "rows").parts(len(rows)):
        (readings,) = backend.run([part], shots)
        values[:, part.outputs] = readings.values
    np.testing.assert_allclose(detector(torch.from_numpy(values)), simulated(featureful()), atol=2 / shots**0.5)


def test_circuits_load_without_pytorch():
    code = "import sys, quanvex.circuits; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
