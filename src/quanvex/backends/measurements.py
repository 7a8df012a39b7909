"""The measurements of one circuit layer: one on its grid, or one for each time that it is called."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from quanvex.backends.base import Order, Readings
from quanvex.backends.ledger import Ledger
from quanvex.backends.mitigation import ADAPT, ZNE, Mitigation
from quanvex.circuits import Circuit
from quanvex.engines.choice import row_engine
from quanvex.engines.detection import one_output_per_product
from quanvex.engines.preparing import Preparation, needs_preparing
from quanvex.engines.series import MOST_POINTS, Series, factored_circuit
from quanvex.errors import QuanvexError
from quanvex.nn import StateLayer
from quanvex.nn.base import CircuitLayer

GRID = "grid"


class Call(NamedTuple):
    """One call of a circuit layer."""

    name: Any
    rows: int  # or patches
    fold: int  # the first of those that answer
    is_training: bool  # whether these are training samples, for `adapt`


class Measurements:
    """What the backend measures for one circuit at one set of weights.

    Attributes:
        circuit: What is sent, with one Pauli product for each output.
        detector: The way from those products to the layer's outputs.
        series: The grid, if the layer is measured on one.
        calls: What is to be measured, which is one call for a grid.
        compiled: How the circuit lies on the machine.
    """

    def __init__(self, layer: CircuitLayer, ledger: Ledger, methods: Sequence[str], calls: list[Call] | None) -> None:
        """Plan a measurement for each of the `calls`, or without them one on a grid."""
        if isinstance(layer, StateLayer):
            raise QuanvexError(
                "A backend gives no states, so it cannot run a fidelity kernel. Use the projected kernel."
            )
        if not isinstance(layer.circuit, Circuit):
            raise QuanvexError("This model's circuit is photonic, and PennyLane's and Qiskit's devices run qubits.")
        self.circuit, self.detector = one_output_per_product(layer.circuit)
        self._preparation = None
        if needs_preparing(self.circuit):
            if calls is None:
                raise QuanvexError(
                    "On a backend, a quanvolution is measured on a grid of angles, and one with amplitudes or with "
                    "functions of its inputs has none."
                )
            self._preparation = Preparation(self.circuit, as_gates=True)
            self.circuit = self._preparation.circuit
        self.weights = layer.weight.detach().cpu().double()
        self.series: Series | None = None
        if calls is None:
            factored = factored_circuit(self.circuit)
            if factored is None:
                raise QuanvexError(
                    "On a backend, a quanvolution is measured on a grid, and this circuit has none: an input is "
                    f"multiplied by a weight, or the grid would pass {MOST_POINTS:,} points."
                )
            self.series, self.circuit = factored
            calls = [Call(GRID, self.series.points, 0, is_training=False)]
        self.calls, self._ledger, self._methods = calls, ledger, methods
        self._mitigation = Mitigation(self.circuit, self.weights.numpy(), methods)
        self.compiled = ledger.backend.compiled(self._mitigation.circuit)
        if ZNE in methods:
            ledger.backend.require_folding(self._mitigation.circuit)
        self._measured: dict[Call, tuple[Tensor, dict[int, tuple[int, Readings]]]] = {}

    @property
    def angles(self) -> Tensor:
        """Return the grid's (points, variables)."""
        assert self.series is not None
        return self.series.grid

    def planned(self, methods: Sequence[str]) -> list[Order]:
        """Return the orders that these methods take, with zeros for their inputs."""
        calls = [call for call in self.calls if ADAPT in methods or not call.is_training]
        blank = [self._orders(call, np.zeros((call.rows, self.circuit.n_inputs)), methods) for call in calls]
        return [order for orders in blank for order in orders.values()]

    def orders(self, call: Call, inputs: Tensor) -> list[Order]:
        """Return the orders for one call, given the layer's inputs or the grid."""
        return list(self._orders(call, self._prepared(inputs).numpy(), self._methods).values())

    def exact(self, inputs: Tensor) -> Tensor:
        """Return the products' values without noise."""
        return row_engine(self.circuit)(self._prepared(inputs), self.weights)

    def values(self, call: Call, inputs: Tensor, method: str, redraw: int = 0) -> Tensor:
        """Return the products' values under a method. The first network to make the call has them measured.

        From `redraw` 1 on, each reading moves by a draw of its standard error, which is the same wherever it is used.
        """
        if call not in self._measured:
            orders = self._orders(call, self._prepared(inputs).numpy(), self._methods)
            found = zip(orders.items(), self._ledger.measure(list(orders.values())), strict=True)
            seeded = {role: (int(order.key, 16), readings) for (role, order), readings in found}
            self._measured[call] = inputs.clone(), seeded
        measured_inputs, by_role = self._measured[call]
        drawn = {
            role: np.random.default_rng([seed, redraw]).normal(*readings) if redraw else readings.values
            for role, (seed, readings) in by_role.items()
        }
        values = torch.from_numpy(self._mitigation.values(drawn, method))
        if torch.equal(inputs, measured_inputs):
            return values
        # What was done to an earlier circuit has moved the inputs. The values move with them as the exact ones do.
        return values + self.exact(inputs) - self.exact(measured_inputs)

    def _prepared(self, inputs: Tensor) -> Tensor:
        inputs = inputs.detach().cpu().double()
        return self._preparation.inputs(inputs, self.weights) if self._preparation else inputs

    def _orders(self, call: Call, x: np.ndarray, methods: Sequence[str]) -> dict[int, Order]:
        return self._mitigation.orders(call.name, x, [] if call.is_training else methods)
