"""Photonic shots and the limit on squeezing, against the closed forms of quantum optics."""

import math

import pytest
import torch

import quanvex as qx

DRAWS = 40_000
SIZE, SQUEEZING, PHASE = 0.8, 0.4, 0.7


def squeezed_coherent(*read):
    size, squeezing = qx.inputs(2)
    return qx.PhotonicCircuit(1).squeeze(squeezing, PHASE, 0).displace(size, 0, 0).expect(*read)


def draws(circuit, row, noise, cutoff=None):
    layer = qx.nn.QuantumLayer(circuit, cutoff=cutoff, noise=noise)
    return layer(torch.tensor([row], dtype=torch.float64).expand(DRAWS, -1))


@pytest.mark.parametrize("cutoff", [None, 24])
@pytest.mark.parametrize(("shots", "loss", "dark"), [(1, 0, 0), (50, 0, 0), (50, 0.3, 0.05), (10**7, 0.3, 0.05)])
def test_shots_have_the_variances_of_a_squeezed_coherent_state(cutoff, shots, loss, dark):
    """See Gerry and Knight, "Introductory Quantum Optics", on squeezed states."""
    noise = qx.Noise(shots=shots, photon_loss=loss, dark_counts=dark)
    found = draws(squeezed_coherent("N0", "X0", "P0"), [SIZE, SQUEEZING], noise, cutoff)
    cosh, sinh, kept = math.cosh(2 * SQUEEZING), math.sinh(2 * SQUEEZING), 1 - loss
    of_x, of_p = cosh - sinh * math.cos(PHASE), cosh + sinh * math.cos(PHASE)
    photons, of_photons = SIZE**2 + math.sinh(SQUEEZING) ** 2, SIZE**2 * of_x + sinh**2 / 2
    means = [kept * photons + dark, 2 * SIZE * math.sqrt(kept), 0]
    variances = [kept**2 * of_photons + kept * loss * photons + dark, kept * of_x + loss, kept * of_p + loss]
    assert (shots * found.var(0)).tolist() == pytest.approx(variances, rel=0.05)
    assert found.mean(0).tolist() == pytest.approx(means, abs=8 / math.sqrt(shots * DRAWS))


def test_one_shot_of_coherent_light_is_poissonian():
    counts = draws(squeezed_coherent("N0"), [1.2, 0], qx.Noise(shots=1))[:, 0]
    assert torch.equal(counts, counts.round())
    poisson = [math.exp(-1.44) * 1.44**count / math.factorial(count) for count in range(5)]
    assert (counts.long().bincount()[:5] / DRAWS).tolist() == pytest.approx(poisson, abs=0.01)


def test_half_of_a_two_mode_squeezed_vacuum_is_thermal():
    (squeezing,) = qx.inputs(1)
    circuit = qx.PhotonicCircuit(2).squeeze(squeezing, 0, 0).squeeze(-squeezing, 0, 1).beamsplit(math.pi / 4, 0, 0, 1)
    counts, mean = draws(circuit.expect("N0"), [0.9], qx.Noise(shots=1))[:, 0], math.sinh(0.9) ** 2
    geometric = [mean**count / (1 + mean) ** (count + 1) for count in range(5)]
    assert (counts.long().bincount()[:5] / DRAWS).tolist() == pytest.approx(geometric, abs=0.01)


def test_a_kerr_gate_widens_a_quadrature_and_leaves_the_counts():
    """After exp(i k n^2), <a^m> of a coherent state is alpha^m exp(i k m^2 + |alpha|^2 (exp(2 i k m) - 1))."""
    (size,) = qx.inputs(1)
    circuit = qx.PhotonicCircuit(1).displace(size, 0, 0).kerr(0.3, 0).expect("N0", "X0")
    found = draws(circuit, [1.1], qx.Noise(shots=20))
    first, second = (1.1**m * math.e ** (0.3j * m**2 + 1.21 * (math.e ** (0.6j * m) - 1)) for m in (1, 2))
    of_x = 2 * second.real + 2 * 1.21 + 1 - (2 * first.real) ** 2
    assert (20 * found.var(0)).tolist() == pytest.approx([1.21, of_x], rel=0.04)


def test_shots_follow_the_seed_and_keep_the_exact_gradient():
    layer = qx.nn.QuantumLayer(squeezed_coherent("2 N0 + X0"), noise=qx.Noise(shots=5, photon_loss=0.36))
    x = torch.tensor([[SIZE, SQUEEZING]] * 9, requires_grad=True)
    torch.manual_seed(1)
    first = layer(x)
    torch.manual_seed(1)
    assert torch.equal(layer(x), first)
    assert len(first.unique()) > 1
    first.sum().backward()
    expected = [0.64 * 4 * SIZE + 0.8 * 2, 0.64 * 2 * math.sinh(2 * SQUEEZING)]
    assert x.grad[0].tolist() == pytest.approx(expected, rel=1e-5)


def test_a_photonic_quanvolution_counts_whole_photons_for_each_patch():
    circuit = qx.PhotonicCircuit(1).displace(qx.inputs(1)[0], 0, 0).expect("N0")
    maps = qx.nn.Quanv2d(circuit, 1, noise=qx.Noise(shots=1))(torch.ones(1, 1, 100, 100))
    assert torch.equal(maps, maps.round())
    assert [maps.mean().item(), maps.var().item()] == pytest.approx([1, 1], abs=0.06)


@pytest.mark.parametrize("cutoff", [None, 30])
@pytest.mark.parametrize("decibels", [0, 3])
def test_squeezing_stops_at_its_limit(cutoff, decibels):
    """So many dB shrink one quadrature's variance to 10^(-dB / 10), and widen the other's to its inverse."""
    layer = qx.nn.QuantumLayer(squeezed_coherent("N0"), cutoff=cutoff, noise=qx.Noise(squeezing_limit=decibels))
    found = layer(torch.tensor([[2.0, 1.5], [2.0, -1.5], [2.0, 0.1]], dtype=torch.float64))[:, 0]
    at_limit = (10 ** (decibels / 10) + 10 ** (-decibels / 10) - 2) / 4
    below = min(math.sinh(0.1) ** 2, at_limit)
    assert found.tolist() == pytest.approx([4 + at_limit, 4 + at_limit, 4 + below], abs=1e-5)
    assert str(layer.noise) == f"squeezing limit {decibels} dB"
