"""Error mitigation for one circuit: the further circuits that it takes, and the values that it makes of them."""

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from quanvex.backends.base import Order
from quanvex.circuits import Circuit, inputs
from quanvex.circuits.observables import Observable, Product
from quanvex.errors import QuanvexError, unknown

NONE, READOUT, ZNE, ADAPT = "none", "readout", "zne", "adapt"
TITLES = {
    READOUT: "readout mitigation",
    ZNE: "readout mitigation and zero-noise extrapolation",
    ADAPT: "an affine layer after the circuit, fitted to the device on training images",
}

# These are the factors on the gates' noise, with the weights of the parabola through all three at a factor of 0.
_RICHARDSON = {1: 15 / 8, 3: -5 / 4, 5: 3 / 8}
_CALIBRATION = 0  # its role among the orders, whose others go by their factor
_LONGEST_PRODUCT = 8
_LEAST_CONTRAST = 0.05


def checked_methods(mitigate: str | Iterable[str]) -> list[str]:
    """Return the methods that are named, such as "readout,zne", in the order of `TITLES` and without "none"."""
    names = mitigate.split(",") if isinstance(mitigate, str) else mitigate
    if not isinstance(names, Iterable):
        raise QuanvexError(f'mitigate names methods, such as "readout", but got {mitigate!r}.')
    chosen = [str(name).strip().lower() for name in names]
    for name in chosen:
        if name not in (NONE, *TITLES):
            raise unknown("mitigation", name, [NONE, *TITLES])
    return [method for method in TITLES if method in chosen]


class Mitigation:
    """The orders for a circuit of single products at some weights, and their correction.

    A qubit whose true Pauli value is z reads as a z + b. Two calibration circuits, with the read qubits all at 0 and
    all at 1, give each qubit's a and b. A product's true value is the mean of the product of (z - b) / a, which takes
    the values of its shorter products. They come from the same shots. See Bravyi et al., "Mitigating measurement errors
    in multiqubit experiments", and for the extrapolation Temme et al., "Error mitigation for short-depth quantum
    circuits".
    """

    def __init__(self, circuit: Circuit, w: np.ndarray, methods: Iterable[str]) -> None:
        self._wanted = [observable.terms[0].factors for observable in circuit.observables]
        self._read = sorted({qubit for factors in self._wanted for qubit, _ in factors})
        measured = list(self._wanted)
        if {READOUT, ZNE} & set(methods):
            if max(map(len, measured)) > _LONGEST_PRODUCT:
                raise QuanvexError(f"Readout mitigation takes products of up to {_LONGEST_PRODUCT} qubits. Use adapt.")
            measured += [part for factors in self._wanted for part in _parts_of(factors) if part]
        self._places = {factors: place for place, factors in enumerate(dict.fromkeys(measured))}
        self.circuit = circuit.rebuilt(circuit.gates, [Observable((Product(1.0, part),)) for part in self._places])
        self._w = w

    def orders(self, name: Any, x: np.ndarray, methods: Iterable[str]) -> dict[int, Order]:
        """Return all that these methods take for the rows `x`, by its role."""
        orders = {1: Order(self.circuit, self._w, x, name)}
        if ZNE in methods:
            orders |= {scale: Order(self.circuit, self._w, x, name, scale) for scale in _RICHARDSON}
        if {READOUT, ZNE} & set(methods):
            flipping, (angle,) = Circuit(self.circuit.qubits), inputs(1)
            for qubit in self._read:
                flipping.rx(angle, qubit)
            flipping.expect(*(f"Z{qubit}" for qubit in self._read))
            angles = np.array([[0], [math.pi]])
            orders[_CALIBRATION] = Order(flipping, np.zeros(0), angles, "calibration", beside=self.circuit)
        return orders

    def values(self, measured: Mapping[int, np.ndarray], method: str) -> np.ndarray:
        """Return the products' values (rows, products), from those of the `orders`. `adapt` takes the raw ones."""
        if method == ZNE:
            extrapolated = sum(weight * measured[scale] for scale, weight in _RICHARDSON.items())
            return self._corrected(np.asarray(extrapolated), measured[_CALIBRATION])
        if method == READOUT:
            return self._corrected(measured[1], measured[_CALIBRATION])
        return measured[1][:, : len(self._wanted)]

    def _corrected(self, values: np.ndarray, calibration: np.ndarray) -> np.ndarray:
        at_zero, at_one = calibration
        contrast = dict(zip(self._read, np.maximum((at_zero - at_one) / 2, _LEAST_CONTRAST), strict=True))
        bias = dict(zip(self._read, (at_zero + at_one) / 2, strict=True))
        corrected = np.zeros((len(values), len(self._wanted)))
        for column, factors in enumerate(self._wanted):
            for part in _parts_of(factors):
                weight = math.prod(-bias[qubit] for qubit, letter in factors if (qubit, letter) not in part)
                corrected[:, column] += weight * (values[:, self._places[part]] if part else 1)
            corrected[:, column] /= math.prod(contrast[qubit] for qubit, _ in factors)
        return corrected


def _parts_of(factors: tuple[tuple[int, str], ...]) -> list[tuple[tuple[int, str], ...]]:
    """Return every product of some of these factors, from none to all."""
    return [part for size in range(len(factors) + 1) for part in itertools.combinations(factors, size)]
