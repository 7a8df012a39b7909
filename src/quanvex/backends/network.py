"""A trained network whose circuits run on a backend, and copies of it whose counts are drawn again."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from quanvex.backends.base import bases
from quanvex.backends.ledger import Ledger
from quanvex.circuits import Circuit
from quanvex.engines.choice import row_engine
from quanvex.engines.detection import one_output_per_product, sampled
from quanvex.engines.expansions import fixed_expansion
from quanvex.engines.polynomial import Polynomial
from quanvex.engines.preparing import Preparation, needs_preparing, probing
from quanvex.engines.series import MOST_POINTS, Series, factored_circuit
from quanvex.errors import QuanvexError
from quanvex.files import digest
from quanvex.models.network import Network
from quanvex.models.plan import Plan
from quanvex.nn import Quanv2d, StateLayer
from quanvex.nn.base import CircuitLayer
from quanvex.nn.swapping import circuit_layers, outputs_of, swap_circuits


@dataclass(frozen=True)
class Budget:
    """What scoring on a backend takes."""

    circuits: int
    waiting: int  # of those, the ones that no earlier attempt has measured
    patches: int  # that grids stand in for
    sends_samples: bool  # whether some circuit gets each sample's own inputs, and not a grid


class _Measurements:
    """The measurements of one circuit at one set of weights: one on its grid, or one for each call of its layer."""

    def __init__(self, layer: CircuitLayer, ledger: Ledger, name: str, rows_by_call: Sequence[int] | None) -> None:
        """Plan a measurement of so many rows for each call, or without `rows_by_call` one on a grid."""
        if isinstance(layer, StateLayer):
            raise QuanvexError(
                "A backend gives no states, so it cannot run a fidelity kernel. Use the projected kernel."
            )
        if not isinstance(layer.circuit, Circuit):
            raise QuanvexError("This model's circuit is photonic, and PennyLane's and Qiskit's devices run qubits.")
        self.circuit, self.detector = one_output_per_product(layer.circuit)
        self.preparation = None
        if needs_preparing(self.circuit):
            if rows_by_call is None:
                raise QuanvexError(
                    "On a backend, a quanvolution is measured on a grid of angles, and one with amplitudes or with "
                    "functions of its inputs has none."
                )
            self.preparation = Preparation(self.circuit, as_gates=True)
            self.circuit = self.preparation.circuit
        self.weights = layer.weight.detach().cpu().double()
        self.series: Series | None = None
        # Each measurement is named by its call, since the last digits of its rows may differ when work is resumed.
        self.planned: list[tuple[Any, int]] = [((name, call), rows) for call, rows in enumerate(rows_by_call or [])]
        if rows_by_call is None:
            factored = factored_circuit(self.circuit)
            if factored is None:
                raise QuanvexError(
                    "On a backend, a quanvolution is measured on a grid, and this circuit has none: an input is "
                    f"multiplied by a weight, or the grid would pass {MOST_POINTS:,} points."
                )
            self.series, self.circuit = factored
            self.planned = [("grid", self.series.points)]
        self._ledger = ledger
        self._measured: dict[int, tuple[Tensor, Tensor]] = {}

    def values(self, call: int, inputs: Tensor, *, redrawn: bool) -> Tensor:
        """Return the products' values at this call. The first network to make the call has them measured."""
        inputs = inputs.detach().cpu().double()
        if self.preparation:
            inputs = self.preparation.inputs(inputs, self.weights)
        if call not in self._measured:
            name, _ = self.planned[call]
            values = self._ledger.measure(self.circuit, self.weights.numpy(), name, inputs.numpy())
            self._measured[call] = inputs, torch.from_numpy(values)
        measured_inputs, measured = self._measured[call]
        if redrawn:
            measured = sampled(measured, self._ledger.shots)
        if torch.equal(inputs, measured_inputs):
            return measured
        # Redrawing an earlier circuit has moved the inputs. The values move with them as the exact ones do.
        exact = row_engine(self.circuit)
        return measured + exact(inputs, self.weights) - exact(measured_inputs, self.weights)


class NetworkOnBackend:
    """The measurements that a network needs for given samples, and the maker of networks that use them."""

    def __init__(self, network: Network, plan: Plan, ledger: Ledger, data: str, batches: Sequence[Sequence[int]]):
        """Plan for the samples that `data` names, in `batches` of these sizes for the frozen layers and each fold."""
        self._network = network
        self._measurements: dict[CircuitLayer, _Measurements] = {}
        rows_a_sample, rows_for_two = (_rows_of_calls(network, plan, samples) for samples in (1, 2))
        grids: dict[str, _Measurements] = {}
        patches = 0
        for part, sizes in zip([network.frozen, *network.folds], batches, strict=True):
            for layer in circuit_layers(part):
                name = digest(data, len(self._measurements))
                rows_by_call = [size * rows for size in sizes for rows in rows_a_sample[layer]]
                if len(rows_for_two[layer]) > len(rows_a_sample[layer]):  # A user's module loops over its batch.
                    rows_by_call = rows_a_sample[layer] * sum(sizes)
                if isinstance(layer, Quanv2d) and max(rows_a_sample[layer], default=0) > 1:
                    grid = _Measurements(layer, ledger, name, None)
                    # Folds share a fixed quanvolution, and so its grid.
                    shared = grids.setdefault(digest(grid.circuit.to_dict(), grid.weights.tolist()), grid)
                    self._measurements[layer] = shared
                    patches += sum(rows_by_call)
                else:
                    self._measurements[layer] = _Measurements(layer, ledger, name, rows_by_call)
        circuits = waiting = 0
        for measurements in dict.fromkeys(self._measurements.values()):
            for call_name, rows in measurements.planned:
                circuits += rows * len(bases(measurements.circuit))
                waiting += ledger.waiting(measurements.circuit, measurements.weights.numpy(), call_name, rows)
        sends_samples = any(measurements.series is None for measurements in self._measurements.values())
        self.budget = Budget(circuits, waiting, patches, sends_samples)

    def network(self, *, redrawn: bool = False) -> Network:
        """Return a network to run once. If `redrawn`, each value is the mean of as many shots drawn from it."""
        polynomials: dict[_Measurements, Polynomial] = {}

        def on_backend(layer: CircuitLayer) -> CircuitLayer:
            measurements = self._measurements[layer]
            series = measurements.series
            if series is None:
                return layer.running(_row_engine(measurements, redrawn), measurements.detector)
            if measurements not in polynomials:
                outputs = measurements.detector(measurements.values(0, series.grid, redrawn=redrawn))
                polynomials[measurements] = Polynomial(fixed_expansion(series, outputs), layer.circuit.n_inputs)
            return layer.running(polynomials[measurements], None)

        return swap_circuits(self._network, on_backend)


def _row_engine(measurements: _Measurements, redrawn: bool) -> Callable[[Tensor, Tensor], Tensor]:
    calls = itertools.count()
    return lambda inputs, weights: measurements.values(next(calls), inputs, redrawn=redrawn).to(inputs)


@torch.no_grad()
@probing()
def _rows_of_calls(network: Network, plan: Plan, samples: int) -> dict[CircuitLayer, list[int]]:
    """Return for each circuit layer how many rows, patches or tokens so many samples give it in each call."""
    device = next(network.buffers()).device
    with outputs_of(circuit_layers(network)) as outputs:
        network(*(torch.zeros(samples, *branch.preprocessing.shape, device=device) for branch in plan.branches))
    rows = defaultdict(list)
    for layer, output in outputs:
        assert isinstance(layer, CircuitLayer)
        rows[layer].append(output.numel() // layer.circuit.n_outputs)
    return rows
