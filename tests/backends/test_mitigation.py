"""Mitigation on Aer under the noise that each method addresses, against PennyLane's exact values."""

import numpy as np
import pennylane as qml
import pytest
import torch
from oracles import pennylane
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, depolarizing_error
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

import quanvex as qx
from quanvex.backends import as_backend
from quanvex.backends.adapting import Adapter
from quanvex.backends.ledger import Ledger
from quanvex.backends.measurements import Call, Measurements

ROWS, SHOTS = 6, 40_000


def triangle():
    """No line of qubits holds this circuit without moving them."""
    circuit = qx.Circuit(3)
    for qubit, angle in enumerate(qx.inputs(3)):
        circuit.ry(angle, qubit)
    return circuit.cx(0, 1).cx(1, 2).cx(2, 0).rz(0.4, 0).expect("Z0", "Z1 Z2", "Z0 Z1 Z2 - 0.5 Z1", "X0 Y2", "X0")


def errors_on(backend, methods, tmp_path):
    """Return the root mean square error of the outputs, raw and under each method."""
    layer, x = qx.nn.QuantumLayer(triangle()), 1.2 * torch.rand(ROWS, 3).double()
    call, exact = Call("rows", ROWS, 0, False), pennylane(triangle(), x, torch.zeros(0))
    measurements = Measurements(layer, Ledger(as_backend(backend), SHOTS, tmp_path), methods, [call])
    outputs = [measurements.detector(measurements.values(call, x, method)) for method in ["none", *methods]]
    return [float((found - exact).square().mean().sqrt()) for found in outputs]


def on_a_line(noise):
    line = GenericBackendV2(5, coupling_map=[[q, q + 1] for q in range(4)] + [[q + 1, q] for q in range(4)], seed=1)
    return qx.QiskitBackend(AerSimulator(noise_model=noise, seed_simulator=0), line)


def test_readout_mitigation_removes_errors_that_differ_by_qubit_and_by_direction(tmp_path):
    noise = NoiseModel()
    for qubit in range(5):
        up, down = 0.01 + 0.03 * qubit, 0.16 - 0.035 * qubit
        noise.add_readout_error(ReadoutError([[1 - up, up], [down, 1 - down]]), [qubit])
    raw, corrected = errors_on(on_a_line(noise), ["readout"], tmp_path)
    assert raw > 0.08
    assert corrected < raw / 6


def test_extrapolation_removes_the_noise_of_gates_and_readout_mitigation_does_not(tmp_path):
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.03, 2), "cx")
    raw, corrected, extrapolated = errors_on(on_a_line(noise), ["readout", "zne"], tmp_path)
    assert raw > 0.04
    assert corrected == pytest.approx(raw, rel=0.1)
    assert extrapolated < raw / 2


def test_extrapolation_works_on_a_pennylane_device(tmp_path):
    joins = qml.BooleanFn(lambda gate, **_: len(gate.wires) == 2)
    noise = qml.NoiseModel({joins: lambda gate, **_: [qml.DepolarizingChannel(0.02, wire) for wire in gate.wires]})
    device = qml.add_noise(qml.device("default.mixed", wires=3, seed=0), noise)
    raw, extrapolated = errors_on(device, ["zne"], tmp_path)
    assert as_backend(device).is_local
    assert extrapolated < raw / 2


def test_the_read_qubit_avoids_manila_s_worst_readout():
    manila = FakeManilaV2()
    compiled = as_backend("qiskit:fake_manila").compiled(qx.circuits.ring())
    errors = [manila.target["measure"][qubit,].error for qubit in range(5)]
    assert errors[compiled.layout[0]] < 0.03 < 0.09 < max(errors)
    assert compiled.two_qubit_gates >= 8


def test_an_adapter_undoes_a_mixing_of_outputs_however_its_rows_arrive():
    simulated, mixing = torch.rand(60, 3).double(), 0.6 * torch.eye(3).double() + 0.1 * torch.rand(3, 3).double()
    measured, whole, by_row = simulated @ mixing + 0.2, Adapter(), Adapter()
    whole.learn(measured[:40], simulated[:40])
    for row in range(40):
        by_row.learn(measured[row : row + 1], simulated[row : row + 1])
    torch.testing.assert_close(whole(measured[40:]), simulated[40:], atol=3e-3, rtol=0)
    torch.testing.assert_close(by_row(measured[40:]), whole(measured[40:]))


def test_an_adapter_fits_each_position_of_a_map_as_least_squares_does():
    simulated = torch.rand(50, 2, 3, 3).double()
    simulated[:, :, 0, 0] = 1  # This is a background, which never varies.
    measured, adapter = 0.7 * simulated.square() + torch.rand(2, 3, 3), Adapter()
    adapter.learn(measured, simulated)
    line = np.polyfit(measured[:, 1, 2, 1], simulated[:, 1, 2, 1], 1)
    np.testing.assert_allclose(adapter(measured)[:, 1, 2, 1], np.polyval(line, measured[:, 1, 2, 1].numpy()), atol=1e-3)
    torch.testing.assert_close(adapter(measured)[:, :, 0, 0], simulated[:, :, 0, 0])
