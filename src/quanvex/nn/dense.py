"""A circuit as a layer on feature vectors."""

import math

import torch
from torch import Tensor

from quanvex.circuits import BaseCircuit
from quanvex.engines.choice import row_engine
from quanvex.engines.fock import Fock
from quanvex.errors import QuanvexError
from quanvex.nn.base import CircuitLayer


class QuantumLayer(CircuitLayer):
    """Runs the circuit once per row: (..., n_inputs) to (..., n_outputs), without shots.

    A photonic circuit is solved exactly if it is Gaussian, and otherwise at a cutoff that each call raises until the
    readout has converged. A given `cutoff` keeps the photon numbers below it, and nothing is renormalised.
    """

    def __init__(
        self,
        circuit: BaseCircuit,
        *,
        cutoff: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(circuit, device, dtype)
        self._engine = row_engine(circuit, cutoff)

    @property
    def engine(self) -> str:
        """The method that the layer chose: "state vector", "Gaussian" or "Fock"."""
        return self._engine.name

    @property
    def cutoff(self) -> int | None:
        """The given cutoff, or the one that the last call needed. None if the layer is exact."""
        return self._engine.cutoff if isinstance(self._engine, Fock) else None

    @property
    def kept_norm(self) -> Tensor | None:
        """For each row of the last call, the state's squared norm within the cutoff. None if the layer is exact."""
        return self._engine.kept_norm if isinstance(self._engine, Fock) else None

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
