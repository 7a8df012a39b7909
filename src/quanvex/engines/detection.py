"""Noise that acts after the last gate: readout error, photon loss, dark counts and finite shots."""

import math
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from quanvex.circuits import BaseCircuit, Noise
from quanvex.circuits.observables import Observable, Product

C = TypeVar("C", bound=BaseCircuit)


@dataclass(frozen=True, eq=False)
class Detector:
    """From the values of a circuit's products, on axis 1, to its outputs."""

    mixing: np.ndarray  # (products, outputs)
    offsets: np.ndarray  # (outputs,)
    shots: int | None = None

    def __call__(self, values: Tensor) -> Tensor:
        if self.shots:  # the gradient stays that of the exact value, which is the mean of the drawn one
            values = values + (sampled(values.detach(), self.shots) - values.detach())
        outputs = values.movedim(1, -1) @ values.new_tensor(self.mixing) + values.new_tensor(self.offsets)
        return outputs.movedim(-1, 1).contiguous()


def sampled(values: Tensor, shots: int) -> Tensor:
    """For each value, the mean of `shots` outcomes of +1 or -1 with that expectation."""
    ones = torch.binomial(torch.full_like(values, shots), ((1 + values) / 2).clamp(0, 1))
    return 2 * ones / shots - 1


def by_products(circuit: C) -> tuple[C, Detector]:
    """The circuit with one output for each distinct product, which is what a device measures, and the way back."""
    products = list(dict.fromkeys(term.factors for observable in circuit.observables for term in observable.terms))
    mixing = np.zeros((len(products), circuit.n_outputs))
    for output, observable in enumerate(circuit.observables):
        for coefficient, factors in observable.terms:
            mixing[products.index(factors), output] += coefficient
    apart = circuit.rebuilt(circuit.gates, [Observable((Product(1.0, factors),)) for factors in products])
    return apart, Detector(mixing, np.zeros(circuit.n_outputs))


def detected(circuit: C, noise: Noise) -> tuple[C, Detector | None]:
    """The circuit with its readings weakened, and what is left to do to its outputs.

    Readout error r shrinks a product of k Paulis by (1 - 2r)^k. Loss l shrinks a photon number by 1 - l and a
    quadrature by the root of that. Dark counts add to each photon number.
    """
    detector = None
    if noise.shots:
        circuit, apart = by_products(circuit)
        detector = replace(apart, shots=noise.shots)
    elif noise.dark_counts:
        counters = [sum(c for c, ((_, letter),) in own.terms if letter == "N") for own in circuit.observables]
        detector = Detector(np.eye(circuit.n_outputs), noise.dark_counts * np.array(counters, float))

    def weakened(term: Product) -> Product:
        light = math.prod((1 - noise.photon_loss) ** (1 if letter == "N" else 0.5) for _, letter in term.factors)
        return term._replace(coefficient=term.coefficient * light * (1 - 2 * noise.readout_error) ** len(term.factors))

    observables = [Observable(tuple(map(weakened, own.terms))) for own in circuit.observables]
    return circuit.rebuilt(circuit.gates, observables), detector
