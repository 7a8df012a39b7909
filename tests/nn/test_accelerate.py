"""`qx.accelerate`, against PennyLane and Qiskit themselves."""

import copy
import io
import warnings

import numpy as np
import pennylane as qml
import pytest
import torch
from own_models import Dressed, Estimating, dressed_circuit, estimator_network, qcnn
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.primitives import StatevectorEstimator, StatevectorSampler
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer.noise import NoiseModel, depolarizing_error
from qiskit_aer.primitives import EstimatorV2
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN
from torch import nn

import quanvex as qx


def accelerated(module, *example):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The .* layer")
        return qx.accelerate(module, *example)


def assert_agree(original, fast, inputs):
    results = []
    for module in (original.eval(), fast.eval()):
        module.zero_grad()
        given = inputs.clone().requires_grad_()
        outputs = module(given)
        (outputs.flatten() * torch.linspace(-1, 2, outputs.numel())).sum().backward()
        gradients = {name: parameter.grad for name, parameter in module.named_parameters()}
        results.append({"outputs": outputs, "inputs": given.grad} | gradients)
    torch.testing.assert_close(results[1], results[0], atol=1e-5, rtol=1e-4)


def torch_layer(function, shapes=None, device="default.qubit", wires=3, **options):
    return qml.qnn.TorchLayer(qml.QNode(function, qml.device(device, wires=wires), **options), shapes or {"w": 3})


def rotations(inputs, w):
    qml.AngleEmbedding(inputs, wires=range(3))
    for wire in range(3):
        qml.RY(w[wire], wire)
    qml.CNOT([0, 1])
    qml.CNOT([1, 2])


def returning(measure):
    def function(inputs, w):
        rotations(inputs, w)
        return measure()

    return function


two_outputs = returning(lambda: [qml.expval(qml.Z(1)), qml.expval(qml.X(2))])


@pytest.mark.parametrize(("build", "side"), [(lambda: Dressed(3), 28), (qcnn, 16), (Estimating, 28)])
def test_tutorial_networks_agree_and_their_weights_go_back(build, side):
    original, images = build(), torch.rand(4, 1, side, side)
    before = copy.deepcopy(original.state_dict())
    fast = accelerated(original)
    assert sum(isinstance(layer, qx.nn.QuantumLayer) for layer in fast.modules()) == 1
    assert_agree(original, fast, images)
    torch.optim.SGD(fast.parameters(), lr=0.1).step()
    torch.testing.assert_close(original.state_dict(), before)
    original.load_state_dict(fast.state_dict())
    assert_agree(original, fast, images)


@pytest.mark.parametrize(
    "measure",
    [
        lambda: qml.expval(qml.Z(2)),
        lambda: [qml.expval(qml.Z(2))],
        lambda: (qml.expval(qml.Z(0)), qml.expval(qml.Y(1)), qml.expval(qml.Z(2))),
        lambda: qml.probs(wires=[2, 0]),
        lambda: [qml.probs(wires=1), qml.expval(qml.Z(0) @ qml.X(2))],
        lambda: ([qml.expval(qml.Z(0)), qml.expval(qml.Z(1))], [qml.expval(qml.X(0)), qml.expval(qml.X(2))]),
    ],
)
def test_each_way_to_return_keeps_its_shapes(measure):
    original = torch_layer(returning(measure))
    fast = accelerated(original)
    for shape in [(3,), (1, 3), (3, 3), (2, 4, 3)]:
        assert_agree(original, fast, torch.rand(shape))
    assert_agree(original, fast, torch.rand(2, 3).double())


@pytest.mark.parametrize("seed", range(5))
def test_random_circuits_with_several_weight_arrays(seed):
    generator = np.random.default_rng(seed)
    gates = [(generator.choice(["RX", "RY", "CRZ", "IsingXX"]), generator.permutation(3).tolist()) for _ in range(6)]

    def function(inputs, matrix, weight):
        for place, (name, wires) in enumerate(gates):
            qml.RY(inputs[..., place % 4] * weight, wires[0])
            getattr(qml, name)(matrix[place // 3, place % 3], wires[: 1 if name[0] == "R" else 2])
        return [qml.expval(qml.Z(wire)) for wire in range(3)]

    original = torch_layer(function, {"weight": 1, "matrix": (2, 3)})
    fast = accelerated(original)
    torch.testing.assert_close(fast(inputs := 3 * torch.randn(5, 4)), original(inputs), atol=1e-5, rtol=0)
    assert {name: value.shape for name, value in fast.state_dict().items()} == {"weight": (), "matrix": (2, 3)}


@pytest.mark.parametrize("device", ["lightning.qubit", "default.mixed"])
def test_other_exact_devices(device):
    original = torch_layer(two_outputs, device=device)
    assert_agree(original, accelerated(original), torch.rand(2, 3))


def test_a_qnode_for_one_row_in_a_loop():
    def function(inputs, w):
        for wire in range(3):
            qml.RX(inputs[wire], wire)
            qml.CRY(w[wire], [wire, (wire + 1) % 3])
        return [qml.expval(qml.Z(wire)) for wire in range(3)]

    class Looping(nn.Module):
        def __init__(self):
            super().__init__()
            self.quantum = torch_layer(function)

        def forward(self, rows):
            return torch.stack([self.quantum(row) for row in rows])

    original = Looping()
    assert_agree(original, accelerated(original), torch.rand(3, 3))


def test_a_width_that_was_not_guessed_is_converted_when_it_comes():
    original = torch_layer(two_outputs)
    fast = copy.deepcopy(accelerated(original))
    assert_agree(original, fast, torch.rand(4, 2))
    assert accelerated(original, torch.rand(4, 2)).circuit.n_inputs == 2
    with pytest.raises(qx.QuanvexError, match="cannot be for 5"):
        fast(torch.rand(4, 5))


def test_amplitudes_that_the_module_normalises_itself():
    def function(inputs, w):
        qml.AmplitudeEmbedding(inputs, wires=range(3))
        qml.CRX(w[0], [0, 2])
        return qml.probs(wires=2)

    class Normalising(nn.Sequential):
        def forward(self, rows):
            return super().forward(rows / rows.norm(dim=1, keepdim=True))

    original = Normalising(torch_layer(function))
    assert_agree(original, accelerated(original), torch.randn(4, 8))


def test_shared_and_frozen_weights_stay_so_and_the_copy_can_be_saved_whole():
    first, second = (qml.qnn.TorchLayer(dressed_circuit, {"weights": (1, 4, 3)}) for _ in range(2))
    original = nn.Sequential(first, first, second.requires_grad_(False))
    fast = accelerated(original)
    assert fast[0] is fast[1]
    assert_agree(original, fast, rows := torch.rand(2, 4))
    torch.save(fast, file := io.BytesIO())
    file.seek(0)
    torch.testing.assert_close(torch.load(file, weights_only=False)(rows), fast(rows))


def noisy(inputs, w):
    rotations(inputs, w)
    qml.DepolarizingChannel(0.1, 0)
    return qml.expval(qml.Z(0))


def branching(inputs, w):
    qml.RX(w[0] if inputs.sum() > 1 else w[1], 0)
    return qml.expval(qml.Z(0))


def across_the_batch(inputs, w):
    return two_outputs(inputs / inputs.sum(), w)


outside = torch.ones(1, requires_grad=True)


def aer_with_noise():
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.1, 2), ["cx"])
    return EstimatorV2(options={"backend_options": {"noise_model": noise}})


def sampler_network(**options):
    feature_map, ansatz = zz_feature_map(3, reps=1), real_amplitudes(3, reps=1)
    parameters = {"input_params": feature_map.parameters, "weight_params": ansatz.parameters}
    return SamplerQNN(circuit=feature_map.compose(ansatz), input_gradients=True, **parameters, **options)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: qml.qnn.TorchLayer(qml.set_shots(dressed_circuit, 100), {"weights": (1, 4, 3)}), "100 shots"),
        (lambda: torch_layer(noisy, device="default.mixed"), "DepolarizingChannel.*noise"),
        (lambda: torch_layer(two_outputs, device="null.qubit"), "no exact simulator"),
        (lambda: torch_layer(returning(lambda: qml.var(qml.Z(0)))), "not supported"),
        (lambda: torch_layer(branching), "inputs.sum"),
        (lambda: torch_layer(across_the_batch), "values differ"),
        (lambda: torch_layer(lambda inputs, w: two_outputs(inputs * outside, w)), "trained tensor"),
        (lambda: TorchConnector(estimator_network(default_precision=0.1)), "precision of 0.1"),
        (lambda: TorchConnector(estimator_network(estimator=aer_with_noise())), "noise model"),
        (lambda: TorchConnector(sampler_network(sampler=StatevectorSampler())), "draws shots"),
    ],
)
def test_what_cannot_be_converted_stays_with_its_reason(make, reason):
    original = nn.ModuleDict({"odd": make(), "plain": torch_layer(two_outputs)})
    with pytest.warns(UserWarning, match=f"'odd' is left as it is.*{reason}"):
        fast = qx.accelerate(original)
    assert type(fast["odd"]) is type(original["odd"])
    assert isinstance(fast["plain"], qx.nn.QuantumLayer)
    assert not set(fast.parameters()) & set(original.parameters())


@pytest.mark.parametrize("estimator", [StatevectorEstimator, EstimatorV2])
def test_an_estimators_default_precision_counts_as_exact(estimator, capsys):
    original = TorchConnector(estimator_network(estimator=estimator()))
    fast = accelerated(original)
    assert "compared at precision 0" in capsys.readouterr().err
    exact = TorchConnector(estimator_network(default_precision=0.0), original.weight.tolist())
    assert_agree(exact, fast, torch.rand(3, 2))


def test_qiskits_own_order_of_parameters_and_its_missing_input_gradient():
    a, b, c, d = map(Parameter, "abcd")
    circuit = QuantumCircuit(2)
    circuit.ry(d, 0)
    circuit.rx(2 * a, 1)
    circuit.cx(0, 1)
    circuit.ry(b, 1)
    circuit.rx(c, 0)
    observables = [SparsePauliOp("IZ"), SparsePauliOp(["XI", "ZY"], [0.5, 2])]
    network = EstimatorQNN(circuit=circuit, observables=observables, input_params=[d, a], weight_params=[c, b])
    original = nn.Sequential(nn.Linear(3, 2), TorchConnector(network))
    fast = accelerated(original)
    assert_agree(original, fast, torch.rand(3, 3))
    assert fast[0].weight.grad is None


@pytest.mark.parametrize("options", [{}, {"interpret": lambda bits: bits.bit_count() % 2, "output_shape": 2}])
def test_an_exact_sampler(options):
    original = TorchConnector(sampler_network(**options))
    assert_agree(original, accelerated(original), torch.rand(2, 3))


def test_what_is_no_module_is_refused():
    with pytest.raises(qx.QuanvexError, match="Wrap a QNode"):
        qx.accelerate(dressed_circuit)
