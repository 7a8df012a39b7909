"""A quanvolution as a backend measured it, which a model can train and predict on in place of the simulated one."""

import torch
from pydantic import BaseModel, ConfigDict, JsonValue

from quanvex.circuits import Circuit
from quanvex.engines.expansions import fixed_expansion
from quanvex.engines.polynomial import Polynomial
from quanvex.engines.series import factored_circuit
from quanvex.nn.base import CircuitLayer


class Compiled(BaseModel):
    """A circuit as a backend runs it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    qubits: int
    layout: tuple[int, ...] | None  # each qubit's physical one when it is read, or None if it is sent as written
    depth: int
    two_qubit_gates: int

    def __str__(self) -> str:
        sizes = f"depth {self.depth} and {self.two_qubit_gates} two-qubit gates"
        if self.layout is None:
            return f"{sizes}, as written"
        return f"{sizes} after transpiling, on the physical qubits {', '.join(map(str, self.layout))}"


class MeasuredGrid(BaseModel):
    """A fixed circuit's outputs on the grid of its series, and how they were measured."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    backend: str
    options: dict[str, JsonValue]
    shots: int
    mitigation: list[str]
    compiled: Compiled
    outputs: list[list[float]]  # (points, outputs)

    def __str__(self) -> str:
        mitigation = f"with {' and '.join(self.mitigation)}" if self.mitigation else "without mitigation"
        return (
            f"measured on {self.backend} at {len(self.outputs):,} input angles with {self.shots:,} shots each and "
            f"{mitigation} ({self.compiled}). Each patch was interpolated from those values"
        )

    def in_place_of(self, layer: CircuitLayer) -> CircuitLayer:
        """Return a copy of the quanvolution that interpolates the measured outputs."""
        assert isinstance(layer.circuit, Circuit)
        factored = factored_circuit(layer.circuit)
        assert factored is not None
        expansion = fixed_expansion(factored[0], torch.tensor(self.outputs, dtype=torch.float64))
        return layer.running(Polynomial(expansion, layer.circuit.n_inputs), None)
