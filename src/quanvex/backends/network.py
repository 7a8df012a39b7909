"""Copies of a trained network whose circuits run on a backend: raw, mitigated, and with their readings drawn again."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from quanvex.backends.adapting import Adapter
from quanvex.backends.base import Order
from quanvex.backends.ledger import Ledger
from quanvex.backends.measurements import Call, Measurements
from quanvex.backends.mitigation import ADAPT
from quanvex.engines.expansions import fixed_expansion
from quanvex.engines.polynomial import Polynomial
from quanvex.engines.preparing import probing
from quanvex.files import digest
from quanvex.models.network import Network
from quanvex.models.plan import Plan
from quanvex.nn import Quanv2d
from quanvex.nn.base import CircuitLayer
from quanvex.nn.swapping import circuit_layers, outputs_of, swap_circuits

Source = Callable[[Measurements, Call, Tensor], Tensor]  # It gives the products' values at a call, for some inputs.


class Pass(NamedTuple):
    """One batch that goes through the network."""

    instances: int
    folds: Sequence[int]
    is_training: bool = False


class NetworkOnBackend:
    """The measurements that a network needs for given samples, and the maker of networks that use them.

    Each network runs once, through the passes in their order. Only those for `adapt` take the training passes.

    Attributes:
        patches: The number of scored patches that grids stand in for.
    """

    def __init__(
        self, network: Network, plan: Plan, ledger: Ledger, methods: Sequence[str], data: str, passes: Sequence[Pass]
    ) -> None:
        """Plan for the samples that `data` names."""
        self._network, self.patches = network, 0
        self._measurements: dict[CircuitLayer, Measurements] = {}
        self._calls: dict[CircuitLayer, list[Call]] = {}
        self._simulated: dict[tuple[CircuitLayer, Call], Tensor] = {}  # outputs in the training passes
        rows_for_one, rows_for_two = (_rows_of_calls(network, plan, samples) for samples in (1, 2))
        grids: dict[str, Measurements] = {}
        for fold, part in [(None, network.frozen), *enumerate(network.folds)]:
            for layer in circuit_layers(part):
                name = digest(data, len(self._measurements))
                loops = len(rows_for_two[layer]) > len(rows_for_one[layer])  # A user's module may, over its batch.
                calls = self._calls[layer] = _calls_of(name, rows_for_one[layer], loops, passes, fold)
                if _has_grid(layer, rows_for_one[layer]):
                    grid = Measurements(layer, ledger, methods, None)
                    # Folds share a fixed quanvolution, and so its grid.
                    shared = grids.setdefault(digest(grid.circuit.to_dict(), grid.weights.tolist()), grid)
                    self._measurements[layer] = shared
                    self.patches += sum(call.rows for call in calls if not call.is_training)
                else:
                    self._measurements[layer] = Measurements(layer, ledger, methods, calls)

    @property
    def measurements(self) -> list[Measurements]:
        return list(dict.fromkeys(self._measurements.values()))

    def planned(self, methods: Sequence[str]) -> list[Order]:
        """Return the orders that these methods take, with zeros for their inputs."""
        return [order for measurements in self.measurements for order in measurements.planned(methods)]

    def independent_orders(self, run: Callable[[list[Network]], object]) -> list[Order]:
        """Return the orders whose inputs wait for no other's result. `run` takes networks through every pass.

        Two networks with different stand-ins for the results show which inputs those change.
        """
        seen: dict[tuple[Measurements, Call], list[Tensor]] = defaultdict(list)

        def noting(scale: float) -> Source:
            def stand_in(measurements: Measurements, call: Call, inputs: Tensor) -> Tensor:
                seen[measurements, call].append(inputs.clone())
                return scale * (measurements.exact(inputs) + 1) - 1

            return stand_in

        networks = [self._taking(noting(scale), with_training=True) for scale in (1, 0.7)]
        if any(measurements.series is None for measurements in self.measurements):
            run(networks)
        independent = [(*key, inputs[0]) for key, inputs in seen.items() if torch.equal(*inputs)]
        return [order for measurements, call, inputs in independent for order in measurements.orders(call, inputs)]

    def reference(self) -> Network:
        """Return the network as it was trained. It takes each training pass first, for the others to learn from."""

        def noting(layer: CircuitLayer) -> CircuitLayer:
            calls = iter(self._calls[layer])

            def note(outputs: Tensor) -> Tensor:
                self._simulated[layer, next(calls)] = outputs.clone()
                return outputs

            return layer.followed_by(note)

        return swap_circuits(self._network, noting)

    def network(self, method: str, redraw: int = 0) -> Network:
        """Return the network under a method of mitigation. From `redraw` 1 on, its readings are drawn again."""

        def measured(measurements: Measurements, call: Call, inputs: Tensor) -> Tensor:
            return measurements.values(call, inputs, method, redraw)

        return self._taking(measured, with_training=method == ADAPT, adapts=method == ADAPT)

    def _taking(self, source: Source, *, with_training: bool, adapts: bool = False) -> Network:
        polynomials: dict[Measurements, Polynomial] = {}

        def on_backend(layer: CircuitLayer) -> CircuitLayer:
            measurements, series = self._measurements[layer], self._measurements[layer].series
            calls = (call for call in self._calls[layer] if with_training or not call.is_training)

            def by_row(inputs: Tensor, weights: Tensor) -> Tensor:
                return source(measurements, next(calls), inputs).to(inputs)

            if series is None:
                running = layer.running(by_row, measurements.detector)
            else:
                if measurements not in polynomials:
                    outputs = measurements.detector(source(measurements, measurements.calls[0], series.grid))
                    polynomials[measurements] = Polynomial(fixed_expansion(series, outputs), layer.circuit.n_inputs)
                running = layer.running(polynomials[measurements], None)
            return running.followed_by(self._adapting(layer)) if adapts else running

        return swap_circuits(self._network, on_backend)

    def _adapting(self, layer: CircuitLayer) -> Callable[[Tensor], Tensor]:
        """Return what adapts the layer's outputs, call by call. Each fold learns from its own training samples."""
        adapters: dict[tuple[int, ...], Adapter] = defaultdict(Adapter)
        calls: Iterator[Call] = iter(self._calls[layer])

        def adapt(outputs: Tensor) -> Tensor:
            call = next(calls)
            if isinstance(layer, Quanv2d) and outputs.shape[-2:] != (1, 1):
                shape = (-1, *outputs.shape[-3:])
            else:
                shape = (-1, layer.circuit.n_outputs)
            adapter = adapters[call.fold, *shape]
            if call.is_training:
                adapter.learn(outputs.reshape(shape), self._simulated[layer, call].reshape(shape))
            return adapter(outputs.reshape(shape)).reshape(outputs.shape)

        return adapt


def sends_samples(network: Network, plan: Plan) -> bool:
    """Say whether some circuit gets each sample's own inputs, and not a grid."""
    return not all(_has_grid(layer, rows) for layer, rows in _rows_of_calls(network, plan, 1).items())


def _has_grid(layer: CircuitLayer, rows_for_one: list[int]) -> bool:
    return isinstance(layer, Quanv2d) and max(rows_for_one, default=0) > 1


def _calls_of(name: str, rows_for_one: list[int], loops: bool, passes: Sequence[Pass], fold: int | None) -> list[Call]:
    """List the calls of a layer of this fold, or without one of a layer that all folds share."""
    calls, counts = [], {False: 0, True: 0}
    for instances, folds, is_training in passes:
        if fold is None or fold in folds:
            for rows in rows_for_one * instances if loops else [instances * rows for rows in rows_for_one]:
                named = (name, is_training, counts[is_training])
                calls.append(Call(named, rows, folds[0] if fold is None else fold, is_training))
                counts[is_training] += 1
    return calls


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
