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
    """A layer that runs a circuit once for each row of features, and returns its expectation values.

    It maps (..., n_inputs) to (..., n_outputs), like `torch.nn.Linear`, with gradients for the inputs and for the
    parameter `weight`, of shape (n_weights,). For qubits the values are exact unless there is `noise`.

    Args:
        circuit: A `qx.Circuit` or `qx.PhotonicCircuit` with at least one observable. The layer keeps a copy.
        cutoff: For a photonic circuit, keep only the photon numbers below this, from 2 to 64. Nothing is renormalised.
            Without it, a Gaussian circuit is solved exactly, and any other at a cutoff that each call raises until
            the readout has converged.
        noise: A `qx.Noise` to simulate.
        spread: The standard deviation of starting weights around zero. By default they are uniform in [0, 2 pi).
        device: The PyTorch device of the weights.
        dtype: The precision of the weights.

    Examples:
        >>> import torch
        >>> import quanvex as qx
        >>> layer = qx.nn.QuantumLayer(qx.circuits.ry_cx_circuit(qubits=3, layers=2))
        >>> outputs = layer(torch.rand(8, 3))
        >>> outputs.shape
        torch.Size([8, 3])
        >>> outputs.sum().backward()
        >>> layer.weight.grad.shape
        torch.Size([6])
    """

    def __init__(
        self,
        circuit: BaseCircuit,
        *,
        cutoff: int | None = None,
        noise: Noise | None = None,
        spread: float | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(circuit, device, dtype, spread)
        self._given_cutoff = cutoff
        self._set_noise(noise)

    def _choose_engine(self, circuit: BaseCircuit) -> RowEngine:
        return row_engine(circuit, self._given_cutoff, self.noise)

    @property
    def cutoff(self) -> int | None:
        """The given cutoff, or the one that the last call needed. It is None unless the engine is Fock."""
        return self._engine.cutoff if isinstance(self._engine, Fock) else None

    @property
    def kept_norm(self) -> Tensor | None:
        """The (rows,) squared norms within the cutoff in the last call. It is None unless the engine is Fock."""
        return self._engine.kept_norm if isinstance(self._engine, Fock) else None

    def _run(self, x: Tensor, w: Tensor) -> Tensor:
        n_inputs = self.circuit.n_inputs
        if x.ndim == 0 or x.shape[-1] != n_inputs:
            raise QuanvexError(f"The circuit takes {n_inputs} inputs on the last axis, but got shape {tuple(x.shape)}.")
        if x.ndim == 2:
            return self._run_rows(x, w)
        rows = x.reshape(math.prod(x.shape[:-1]), n_inputs)
        return self._run_rows(rows, w).reshape(*x.shape[:-1], self.circuit.n_outputs)

    def extra_repr(self) -> str:
        """Describe the circuit, for `print(layer)`."""
        return repr(self.circuit)
