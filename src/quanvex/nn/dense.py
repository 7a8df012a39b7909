"""A circuit as a layer on feature vectors."""

import math

import torch
from torch import Tensor

from quanvex.circuits import BaseCircuit, Noise
from quanvex.engines.choice import RowEngine, row_engine
from quanvex.engines.fock import Fock
from quanvex.errors import QuanvexError
from quanvex.nn.base import CircuitLayer


class QuantumLayer(CircuitLayer):
    """Runs the circuit once per row: (..., n_inputs) to (..., n_outputs), exactly unless it has `noise`.

    A photonic circuit is solved exactly if it is Gaussian, and otherwise at a cutoff that each call raises until the
    readout has converged. A given `cutoff` keeps the photon numbers below it, and nothing is renormalised.
    """

    def __init__(
        self,
        circuit: BaseCircuit,
        *,
        cutoff: int | None = None,
        noise: Noise | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(circuit, device, dtype)
        self._given_cutoff = cutoff
        self._set_noise(noise)

    def _choose_engine(self, circuit: BaseCircuit) -> RowEngine:
        return row_engine(circuit, self._given_cutoff, self.noise.depolarising)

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
            return self._detect(self._engine(x, w))
        rows = x.reshape(math.prod(x.shape[:-1]), n_inputs)
        return self._detect(self._engine(rows, w)).reshape(*x.shape[:-1], self.circuit.n_outputs)

    def extra_repr(self) -> str:
        return repr(self.circuit)
