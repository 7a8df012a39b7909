"""A trained network whose circuits run on a backend, and copies of it whose counts are drawn again."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from quanvex.circuits import Circuit
from quanvex.engines.backends.base import bases
from quanvex.engines.backends.ledger import Ledger
from quanvex.engines.detection import by_products, sampled
from quanvex.engines.expansions import fixed_expansion
from quanvex.engines.polynomial import Polynomial
from quanvex.engines.series import Series, factored_circuit
from quanvex.errors import QuanvexError
from quanvex.files import digest
from quanvex.models.network import Network, circuit_layers
from quanvex.nn import Quanv2d
from quanvex.nn.base import CircuitLayer


@dataclass(frozen=True)
class Budget:
    circuits: int
    waiting: int  # of those, the ones that no earlier attempt has measured
    on_grid: bool


class _Measured:
    """One circuit at one set of weights."""

    def __init__(self, layer: CircuitLayer, ledger: Ledger, data: str) -> None:
        if not isinstance(layer.circuit, Circuit):
            raise QuanvexError("This model's circuit is photonic, and PennyLane's and Qiskit's devices run qubits.")
        self.circuit, self.detector = by_products(layer.circuit)
        self.weights = layer.weight.detach().cpu().double().numpy()
        self.series: Series | None = None
        if isinstance(layer, Quanv2d):
            if (found := factored_circuit(self.circuit)) is None:
                raise QuanvexError(
                    "On a backend, a quanvolution is measured on a grid, and this circuit has none: an input is "
                    "multiplied by a weight, or the grid would pass 19,683 points."
                )
            self.series, self.circuit = found
        self.ledger, self._data = ledger, data
        self._answers: dict[str, Tensor] = {}

    def parts(self, batches: Sequence[int]) -> list[tuple[Any, int]]:
        """The name and the number of rows of each measurement, given the size of each batch that the layer gets."""
        return (
            [("grid", self.series.points)] if self.series else [((self._data, at), n) for at, n in enumerate(batches)]
        )

    def values(self, x: Tensor) -> Tensor:
        """The network's copies ask in turn about the same rows, which are measured once."""
        rows = x.detach().cpu().double().numpy()
        if (key := hashlib.sha256(rows.tobytes()).hexdigest()) not in self._answers:
            # Named by their turn, since the last digits of the rows may differ when the work is taken up again.
            name = "grid" if self.series else (self._data, len(self._answers))
            self._answers[key] = torch.from_numpy(self.ledger.measure(self.circuit, self.weights, name, rows))
        return self._answers[key]


class OnBackend:
    def __init__(self, network: Network, ledger: Ledger, data: str) -> None:
        """`data` names the samples that the network will be given."""
        self._network, self._ledger = network, ledger
        grids: dict[str, _Measured] = {}
        self._measured: dict[CircuitLayer, _Measured] = {}
        for place, layer in enumerate(circuit_layers(network)):
            own = _Measured(layer, ledger, digest(data, place))
            # Folds share a fixed quanvolution, and its grid.
            key = digest(own.circuit.to_dict(), own.weights.tolist())
            self._measured[layer] = grids.setdefault(key, own) if own.series else own

    def budget(self, batches: Sequence[Sequence[int]]) -> Budget:
        """Given, for each fold, the size of each batch that it will see."""
        sizes = {
            layer: own for fold, own in zip(self._network.folds, batches, strict=True) for layer in circuit_layers(fold)
        }
        distinct = {own: sizes.get(layer, []) for layer, own in self._measured.items()}
        parts = [(own, *part) for own, seen in distinct.items() for part in own.parts(seen)]
        return Budget(
            sum(rows * len(bases(own.circuit)) for own, _, rows in parts),
            sum(self._ledger.waiting(own.circuit, own.weights, name, rows) for own, name, rows in parts),
            any(own.series for own in distinct),
        )

    def network(self, *, redrawn: bool = False) -> Network:
        """If `redrawn`, each measured value is replaced by the mean of as many shots drawn from it."""

        def values(own: _Measured, x: Tensor) -> Tensor:
            return sampled(own.values(x), self._ledger.shots) if redrawn else own.values(x)

        polynomials: dict[_Measured, Polynomial] = {}

        def change(layer: CircuitLayer) -> CircuitLayer:
            own = self._measured[layer]
            if own.series is None:
                return layer.running(lambda x, _: values(own, x).to(x), own.detector)
            if own not in polynomials:
                expansion = fixed_expansion(own.series, own.detector(values(own, own.series.grid)))
                polynomials[own] = Polynomial(expansion, layer.circuit.n_inputs)
            return layer.running(polynomials[own], None)

        return self._network.with_circuits(change)
