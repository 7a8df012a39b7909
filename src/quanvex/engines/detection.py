"""Noise that acts after the last gate: readout error, photon loss, dark counts and finite shots."""

import functools
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from quanvex.circuits import BaseCircuit, Noise, PhotonicCircuit
from quanvex.circuits.observables import Observable, Probability, Product
from quanvex.engines.counting import Counter
from quanvex.engines.dispatch import as_array, drawn_seed, is_traced
from quanvex.engines.kernels import binomial, threads

CircuitType = TypeVar("CircuitType", bound=BaseCircuit)

_WORK_PER_DRAW = 100  # in multiply-adds


@dataclass(frozen=True, eq=False)
class Detector:
    """The last step from measured values to outputs: draw the shots, then compute `values @ mixing + offsets`.

    It maps (batch, products, ...) to (batch, outputs, ...).
    """

    mixing: np.ndarray  # (products, outputs)
    offsets: np.ndarray  # (outputs,)
    shots: int | None = None
    # The outputs that are the probabilities of one reading's outcomes. They share their shots, and so add up to 1.
    distributions: tuple[list[int], ...] = ()
    counter: Counter | None = None  # A layer draws photonic shots with it first, since they need the variances.

    def __call__(self, values: Tensor) -> Tensor:
        if not self.shots:
            return self._mixed(values)
        # The gradient stays that of the exact value, which is the mean of the drawn one.
        outputs = self._mixed(sampled(values.detach(), self.shots) + (values - values.detach()))
        if self.distributions:
            exact = self._mixed(values)
            for outcomes in self.distributions:
                chances = exact[:, outcomes]
                outputs[:, outcomes] = _frequencies(chances.detach(), self.shots) + (chances - chances.detach())
        return outputs

    def _mixed(self, values: Tensor) -> Tensor:
        if self._is_identity:
            return values
        outputs = values.movedim(1, -1) @ values.new_tensor(self.mixing) + values.new_tensor(self.offsets)
        return outputs.movedim(-1, 1).contiguous()

    @functools.cached_property
    def _is_identity(self) -> bool:
        return np.array_equal(self.mixing, np.eye(len(self.offsets))) and not self.offsets.any()


def sampled(values: Tensor, shots: int) -> Tensor:
    """Return, for each value, the mean of `shots` random outcomes of +1 or -1 that have it as their expectation.

    The values are float32 or float64. The draws follow PyTorch's seed, whatever the number of threads.
    """
    if is_traced() or not values.is_cpu:
        ones = torch.binomial(torch.full_like(values, shots), ((1 + values) / 2).clamp(0, 1))
        return 2 * ones / shots - 1
    expectations = as_array(values)
    means = np.empty_like(expectations)
    seed = drawn_seed()
    tasks = threads.count_tasks(means.size, _WORK_PER_DRAW * means.size)
    arguments = seed, _log_choose(shots), expectations.ravel(), means.ravel()
    threads.launch(binomial.run, binomial.run_threaded, tasks, arguments)
    return torch.from_numpy(means)


def _frequencies(chances: Tensor, shots: int) -> Tensor:
    """Draw the outcomes' frequencies in so many shots, for (batch, outcomes, ...) chances that add up to 1 or less."""
    listed = chances.movedim(1, -1).double().nan_to_num().clamp(min=0).cpu().numpy()
    listed = np.concatenate([listed, np.maximum(1 - listed.sum(-1, keepdims=True), 0)], -1)
    generator = np.random.default_rng(drawn_seed())
    counts = generator.multinomial(shots, listed / listed.sum(-1, keepdims=True))[..., :-1]
    return chances.new_tensor(counts / shots).movedim(-1, 1) + 0 * chances


@functools.lru_cache(maxsize=4)
def _log_choose(shots: int) -> np.ndarray:
    """Return the logarithm of (shots choose k), for k from 0 to `shots`."""
    log_factorials = torch.arange(1, shots + 2, dtype=torch.float64, device="cpu").lgamma().numpy()
    return log_factorials[-1] - log_factorials - log_factorials[::-1]


def one_output_per_product(circuit: CircuitType) -> tuple[CircuitType, Detector]:
    """Return the circuit with one output for each distinct product, which is what a device measures.

    The detector that comes with it adds those up to the original outputs.
    """
    products = dict.fromkeys(term.factors for observable in circuit.observables for term in observable.terms)
    products.pop((), None)  # The identity is not measured.
    places = {factors: place for place, factors in enumerate(products or [((0, "Z"),)])}
    mixing, offsets = np.zeros((len(places), circuit.n_outputs)), np.zeros(circuit.n_outputs)
    for output, observable in enumerate(circuit.observables):
        for coefficient, factors in observable.terms:
            if factors:
                mixing[places[factors], output] += coefficient
            else:
                offsets[output] += coefficient
    split = circuit.rebuilt(circuit.gates, [Observable((Product(1.0, factors),)) for factors in places])
    return split, Detector(mixing, offsets)


def _distributions(circuit: BaseCircuit) -> tuple[list[int], ...]:
    """Sort the outputs that are probabilities by the qubits that they read. A repeated outcome counts once."""
    readings: dict[tuple[int, ...], dict[tuple[int, ...], int]] = defaultdict(dict)
    for output, observable in enumerate(circuit.observables):
        if isinstance(observable, Probability):
            readings[observable.qubits].setdefault(observable.bits, output)
    return tuple(list(outputs.values()) for outputs in readings.values())


def with_detection_noise(circuit: CircuitType, noise: Noise) -> tuple[CircuitType, Detector | None]:
    """Return the circuit for an engine to run, and the detector, if any, to apply to the engine's outputs.

    Readout error and photon loss only rescale the observables, so they go into the circuit. Shots and dark counts go
    into the detector, and with photonic shots the loss does too.
    """
    if noise.shots and isinstance(circuit, PhotonicCircuit):
        split, exact_detector = one_output_per_product(circuit)
        counts_photons = [bool(_photon_number_share(observable)) for observable in split.observables]
        return split, replace(exact_detector, counter=Counter(counts_photons, noise))
    detector = None
    if noise.shots:
        distributions = _distributions(circuit)
        circuit, exact_detector = one_output_per_product(circuit)
        detector = replace(exact_detector, shots=noise.shots, distributions=distributions)
    elif noise.dark_counts:
        shares = np.array([_photon_number_share(observable) for observable in circuit.observables], float)
        detector = Detector(np.eye(circuit.n_outputs), noise.dark_counts * shares)

    if not (noise.readout_error or noise.photon_loss):
        return circuit, detector
    observables = []
    for observable in circuit.observables:
        observables.append(Observable(tuple(_attenuated(term, noise) for term in observable.terms)))
    return circuit.rebuilt(circuit.gates, observables), detector


def _photon_number_share(observable: Observable) -> float:
    """Return how much a photonic observable rises if every detector counts one photon more."""
    return sum(coefficient for coefficient, ((_, letter),) in observable.terms if letter == "N")


def _attenuated(term: Product, noise: Noise) -> Product:
    """Rescale a term for readout error and photon loss.

    Readout error r shrinks a product of k Paulis by (1 - 2r)^k. Photon loss l shrinks a photon number by 1 - l, and a
    quadrature by sqrt(1 - l).
    """
    after_loss = math.prod((1 - noise.photon_loss) ** (1 if letter == "N" else 0.5) for _, letter in term.factors)
    after_readout = (1 - 2 * noise.readout_error) ** len(term.factors)
    return term._replace(coefficient=term.coefficient * after_loss * after_readout)
