"""Plans whose fixed quanvolutions are measured on a backend, so that their heads train on the device's values."""

import re
from collections.abc import Iterable, Sequence

from quanvex.backends.ledger import Ledger
from quanvex.backends.measurements import Measurements
from quanvex.backends.mitigation import ADAPT, NONE, TITLES
from quanvex.errors import QuanvexError, command, option
from quanvex.files import digest
from quanvex.models.layers import Layer
from quanvex.models.measured import MeasuredGrid
from quanvex.models.plan import Plan
from quanvex.nn import Quanv2d


class Grids:
    """The grids of all the circuits in some plans. As text, it says what measuring them takes."""

    def __init__(self, plans: Iterable[Plan], ledger: Ledger, methods: Sequence[str]) -> None:
        if ADAPT in methods or len(methods) > 1:
            raise QuanvexError("Training on a backend adapts the model to it, and takes one of none, readout and zne.")
        self.ledger, self._method = ledger, methods[0] if methods else NONE
        self._grids: dict[str, Measurements] = {}  # by circuit
        for layer in (layer for plan in plans for layer in plan.layers if layer.has_circuit):
            if not layer.is_a(Quanv2d) or layer.circuits[0].n_weights:
                raise QuanvexError(
                    "Training on a backend takes a quanvolution without weights, as hqcnn has, which is measured once. "
                    f"Train this model without {option('backend')}, and give that to {command('evaluate')}."
                )
            if layer.noise:
                raise QuanvexError("A backend has its own noise. Leave out the settings for simulated noise and shots.")
            module = layer.build()
            assert isinstance(module, Quanv2d)
            self._grids[layer.circuits[0].to_json()] = Measurements(module, ledger, methods, None)
        if not self._grids:
            raise QuanvexError("This model has no circuit to run on a backend.")
        self.orders = [order for grid in self._grids.values() for order in grid.orders(grid.calls[0], grid.angles)]

    def __str__(self) -> str:
        circuits = dict.fromkeys(f"A circuit has {grid.compiled}." for grid in self._grids.values())
        return " ".join([self.ledger.describe(self.orders), *circuits])

    @property
    def label(self) -> str:
        """Name the machine in one word, with a short hash of its options, the shots and the mitigation."""
        backend = self.ledger.backend
        machine = re.sub(r"[^\w.-]", "", backend.name.split()[-1])
        return f"{machine}-{digest(backend.name, backend.identity, self.ledger.shots, self._method)[:4]}"

    def measured(self, layer: Layer) -> Layer:
        """Return the layer with the device's values for its circuit, if it has one."""
        if not layer.has_circuit:
            return layer
        self.ledger.send(self.orders)
        grid, backend = self._grids[layer.circuits[0].to_json()], self.ledger.backend
        measured = MeasuredGrid(
            backend=backend.name,
            options=backend.options,
            shots=self.ledger.shots,
            mitigation=backend.mitigation + ([] if self._method == NONE else [TITLES[self._method]]),
            compiled=grid.compiled,
            outputs=grid.detector(grid.values(grid.calls[0], grid.angles, self._method)).tolist(),
        )
        return layer.changed(measured=measured)
