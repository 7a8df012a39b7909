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
from quanvex.engines.series import MOST_POINTS, Series, factored_circuit
from quanvex.errors import QuanvexError
from quanvex.files import digest
from quanvex.models.network import Network, circuit_layers, outputs_of
from quanvex.models.plan import Plan
from quanvex.nn.base import CircuitLayer


@dataclass(frozen=True)
class Budget:
    circuits: int
    waiting: int  # of those, the ones that no earlier attempt has measured
    patches: int  # that grids stand in for


class _Measured:
    """One circuit at one set of weights: on its grid, or on each row that it is given."""

    def __init__(self, layer: CircuitLayer, ledger: Ledger, data: str, patches: int, batches: Sequence[int]) -> None:
        if not isinstance(layer.circuit, Circuit):
            raise QuanvexError("This model's circuit is photonic, and PennyLane's and Qiskit's devices run qubits.")
        self.circuit, self.detector = by_products(layer.circuit)
        self.weights = layer.weight.detach().cpu().double().numpy()
        self.series: Series | None = None
        # The name and the number of rows of each measurement.
        self.parts: list[tuple[Any, int]] = [((data, turn), rows) for turn, rows in enumerate(batches)]
        if patches > 1:
            if (found := factored_circuit(self.circuit)) is None:
                raise QuanvexError(
                    "On a backend, a quanvolution is measured on a grid, and this circuit has none: an input is "
                    f"multiplied by a weight, or the grid would pass {MOST_POINTS:,} points."
                )
            self.series, self.circuit = found
            self.parts = [("grid", self.series.points)]
        self._ledger = ledger
        self._answers: dict[str, Tensor] = {}

    def values(self, x: Tensor) -> Tensor:
        """The network's copies ask in turn about the same rows, which are measured once."""
        rows = x.detach().cpu().double().numpy()
        if (key := hashlib.sha256(rows.tobytes()).hexdigest()) not in self._answers:
            # Named by their turn, since the last digits of the rows may differ when the work is taken up again.
            name, _ = self.parts[len(self._answers)]
            self._answers[key] = torch.from_numpy(self._ledger.measure(self.circuit, self.weights, name, rows))
        return self._answers[key]


class OnBackend:
    def __init__(self, network: Network, plan: Plan, ledger: Ledger, data: str, batches: Sequence[Sequence[int]]):
        """`data` names the samples to come. `batches` has their sizes for the frozen layers, then for each fold."""
        self._network, self._ledger, each = network, ledger, _patches_a_sample(network, plan)
        self._measured: dict[CircuitLayer, _Measured] = {}
        grids: dict[str, _Measured] = {}
        patches = 0
        for part, sizes in zip([network.frozen, *network.folds], batches, strict=True):
            for layer in circuit_layers(part):
                own = _Measured(layer, ledger, digest(data, len(self._measured)), each[layer], sizes)
                if own.series:  # folds share a fixed quanvolution, and so its grid
                    own = grids.setdefault(digest(own.circuit.to_dict(), own.weights.tolist()), own)
                    patches += each[layer] * sum(sizes)
                self._measured[layer] = own
        parts = [(own, *part) for own in dict.fromkeys(self._measured.values()) for part in own.parts]
        self.budget = Budget(
            sum(rows * len(bases(own.circuit)) for own, _, rows in parts),
            sum(ledger.waiting(own.circuit, own.weights, name, rows) for own, name, rows in parts),
            patches,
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


@torch.no_grad()
def _patches_a_sample(network: Network, plan: Plan) -> dict[CircuitLayer, int]:
    layers, device = circuit_layers(network), next(network.buffers()).device
    with outputs_of(layers) as outputs:
        network(*(torch.zeros(1, *branch.preprocessing.shape, device=device) for branch in plan.branches))
    return {layer: own.numel() // layer.circuit.n_outputs for layer, own in zip(layers, outputs, strict=True)}
