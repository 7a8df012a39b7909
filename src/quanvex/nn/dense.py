"""A circuit as a layer on feature vectors."""

import math

import torch
from torch import Tensor

from quanvex.circuits import Circuit
from quanvex.engines.program import compile_circuit
from quanvex.engines.statevector import StateVector
from quanvex.errors import QuanvexError
from quanvex.nn.base import CircuitLayer


class QuantumLayer(CircuitLayer):
    """Runs the circuit once per row: (..., n_inputs) to (..., n_outputs), exactly and without shots."""

    def __init__(
        self, circuit: Circuit, *, device: torch.device | str | None = None, dtype: torch.dtype | None = None
    ) -> None:
        engine = StateVector(compile_circuit(circuit))
        super().__init__(circuit, device, dtype)
        self._engine = engine

    def _run(self, x: Tensor, w: Tensor) -> Tensor:
        n_inputs = self.circuit.n_inputs
        if x.ndim == 0 or x.shape[-1] != n_inputs:
            raise QuanvexError(f"The circuit takes {n_inputs} inputs on the last axis, but got shape {tuple(x.shape)}.")
        if x.ndim == 2:
            return self._engine(x, w)
        rows = x.reshape(math.prod(x.shape[:-1]), n_inputs)
        return self._engine(rows, w).reshape(*x.shape[:-1], self.circuit.n_outputs)

    def extra_repr(self) -> str:
        return repr(self.circuit)
