import math
import pickle

import pytest
import torch
from oracles import assert_agree, pennylane, random_circuit, values_and_gradients
from scipy import stats
from torch.func import functional_call

import quanvex as qx


def patches_of(images):
    return torch.nn.functional.unfold(images, 2, stride=2).transpose(1, 2).flatten(0, 1)


def run(layer):
    def call(x, w):
        y = functional_call(layer, {"weight": w}, (x,))
        return y.movedim(1, -1).flatten(0, -2)

    return call


@pytest.mark.parametrize("seed", range(10))
def test_gate_and_readout_noise_agree_with_default_mixed(seed):
    circuit = random_circuit(seed, qubits=2 + seed % 4, gates=12, reuploads=seed % 3, mixed=seed == 8)
    noise = qx.Noise(depolarising=0.0 if seed == 9 else 0.03, readout_error=0.04 if seed % 2 else 0.0)
    images, w = torch.rand(1, 1, 2, 6).double(), torch.rand(3).double() * 4 - 2
    expected = values_and_gradients(lambda x, w: pennylane(circuit, patches_of(x), w, noise), images, w)
    conv, rows = qx.nn.Quanv2d(circuit, 2, 2, noise=noise), qx.nn.QuantumLayer(circuit, noise=noise)
    assert conv.engine == ("density matrix" if seed == 8 else "polynomial")
    for dtype in (torch.float32, torch.float64):
        for layer in (run(conv), lambda x, w: run(rows)(patches_of(x), w)):
            found = values_and_gradients(layer, images.to(dtype), w.to(dtype))
            assert_agree(found, expected, 1e-6)  # PennyLane's channels are no more exact than this


def test_a_fixed_circuit_folds_its_noise():
    noise, images = qx.Noise(depolarising=0.01, readout_error=0.02), torch.rand(1, 1, 4, 4)
    layer = pickle.loads(pickle.dumps(qx.nn.Quanv2d(qx.circuits.ring(), 2, 2, noise=noise)))
    assert layer.engine == "polynomial"
    expected = pennylane(qx.circuits.ring(), patches_of(images), torch.zeros(0), noise)
    assert_agree([layer(images).reshape(-1, 1)], [expected])


def test_noisy_layers_take_empty_batches_and_other_devices():
    layer = qx.nn.QuantumLayer(qx.circuits.zz_circuit(3, 1), noise=qx.Noise(depolarising=0.01, shots=10))
    assert layer(torch.rand(0, 3)).shape == (0, 3)
    assert layer.under(qx.Noise(depolarising=0.01)).to("meta")(torch.rand(2, 5, 3, device="meta")).shape == (2, 5, 3)


def ladder(qubits, inputs):
    circuit = qx.Circuit(qubits)
    for qubit, x in enumerate(qx.inputs(inputs)):
        circuit.ry(x, qubit)
    for qubit in range(qubits - 1):
        circuit.cx(qubit, qubit + 1)
    return circuit.expect(f"Z{qubits - 1}")


def test_ten_qubits_and_nine_inputs_fold_and_eleven_are_refused():
    layer = qx.nn.Quanv2d(ladder(10, 9), 3, noise=qx.Noise(depolarising=0.03))
    assert layer.engine == "polynomial"
    x = torch.rand(9)
    # The parity of all: it passes the noise of nine rotations, and of each CX's target.
    assert layer(x.reshape(1, 1, 3, 3)).item() == pytest.approx(x.cos().prod().item() * 0.96**18, abs=1e-6)
    with pytest.raises(qx.QuanvexError, match=r"up to 10 qubits.* has 11"):
        qx.nn.QuantumLayer(ladder(11, 9), noise=qx.Noise(depolarising=0.03))
    wide = qx.nn.QuantumLayer(ladder(11, 9), noise=qx.Noise(readout_error=0.1))
    assert wide(x).item() == pytest.approx(x.cos().prod().item() * 0.8, abs=1e-6)


@pytest.mark.parametrize("shots", [1, 20, 5000])
def test_shots_have_the_binomial_mean_and_variance(shots):
    x, circuit = qx.inputs(4), qx.Circuit(2)
    circuit.ry(x[0] + x[1], 0).ry(x[2] + x[3], 1).expect("Z0", "0.5 Z0 - 2 Z1")
    layer = qx.nn.Quanv2d(circuit, 2, 2, noise=qx.Noise(shots=shots, depolarising=0.075, readout_error=0.05))
    drawn = layer(torch.tensor([[0.2, 0.3], [1.0, 1.0]]).repeat(1, 1, 300, 300)).flatten(2)[0].double()
    first, second = (0.9 * 0.9 * math.cos(angle) for angle in (0.5, 2.0))
    variances = torch.tensor([1 - first**2, 0.25 * (1 - first**2) + 4 * (1 - second**2)]).double() / shots
    means = torch.tensor([first, 0.5 * first - 2 * second])
    assert ((drawn.mean(1) - means).abs() < 4 * (variances / 90_000).sqrt()).all()
    torch.testing.assert_close(drawn.var(1), variances, rtol=0.03, atol=0)
    ones = (drawn[0] + 1) / 2 * shots
    assert (ones - ones.round()).abs().max() < 1e-2
    law = stats.binom(shots, (1 + first) / 2)
    assert (ones.round() <= law.median()).double().mean() == pytest.approx(law.cdf(law.median()), abs=0.01)


def test_shots_keep_the_exact_gradient_and_under_shares_the_weights():
    exact, x = qx.nn.QuantumLayer(qx.circuits.ry_cx_circuit()), torch.rand(5, 4)
    noisy = exact.under(qx.Noise(shots=10))
    assert not torch.allclose(noisy(x), exact(x), atol=1e-3)
    assert_agree(*(torch.autograd.grad(layer(x).sum(), exact.weight) for layer in (noisy, exact)))


@pytest.mark.parametrize("cutoff", [None, 25])
def test_photon_loss_and_dark_counts_match_the_closed_form_and_a_beam_splitter(cutoff):
    def squeezed_coherent(modes):
        r, s = qx.inputs(2)
        return qx.PhotonicCircuit(modes).squeeze(s, 0.4, 0).displace(r, 0.7, 0)

    x, loss = torch.tensor([[0.8, 0.3], [0.1, 0.5]]).double(), 0.3
    noise = qx.Noise(photon_loss=loss, dark_counts=0.02)
    found = qx.nn.QuantumLayer(squeezed_coherent(1).expect("N0", "X0", "2 N0 + P0"), cutoff=cutoff, noise=noise)(x)
    photons, amplitude = (1 - loss) * (x[:, 0] ** 2 + x[:, 1].sinh() ** 2) + 0.02, 2 * x[:, 0] * math.sqrt(1 - loss)
    expected = torch.stack([photons, amplitude * math.cos(0.7), 2 * photons + amplitude * math.sin(0.7)], 1)
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=0)
    leaking = squeezed_coherent(2).beamsplit(math.asin(math.sqrt(loss)), 0, 0, 1).expect("N0", "X0")
    torch.testing.assert_close(
        found[:, :2], qx.nn.QuantumLayer(leaking)(x) + torch.tensor([0.02, 0]), atol=1e-6, rtol=0
    )


@pytest.mark.parametrize(
    ("circuit", "noise", "message"),
    [
        ("ring", {"photon_loss": 0.1}, "qubits has no photon_loss"),
        ("photonic", {"depolarising": 0.1}, "modes has no depolarising"),
        ("ring", {"squeezing_limit": 0}, "qubits has no squeezing_limit"),
        ("photonic", {"squeezing_limit": -3}, "from 0 to 100"),
        ("ring", {"shots": 0}, "whole number from 1"),
        ("ring", {"shots": 2.5}, "whole number from 1"),
        ("ring", {"depolarising": 5}, "from 0 to 0.75"),
        ("ring", {"readout_error": math.nan}, "from 0 to 0.5"),
    ],
)
def test_noise_that_makes_no_sense_is_refused(circuit, noise, message):
    with pytest.raises(qx.QuanvexError, match=message):
        qx.nn.QuantumLayer(qx.load_circuit(circuit), noise=qx.Noise(**noise))
