"""What the circuit layers share: the weights, the noise, and the handling of precision and device."""

import copy
import math
import sys
from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from quanvex.circuits import BaseCircuit, Noise
from quanvex.engines.choice import random_weights, require_readable
from quanvex.engines.detection import Detector, with_detection_noise
from quanvex.engines.fock import Fock
from quanvex.engines.polynomial import Polynomial
from quanvex.errors import QuanvexError

_ENGINE_DTYPES = (torch.float32, torch.float64)


class CircuitLayer(torch.nn.Module):
    """The base class of `QuantumLayer` and `Quanv2d`.

    A subclass picks its engine in `_choose_engine`, computes in `_run`, and ends its `__init__` with `_set_noise`.

    Attributes:
        circuit: A copy of the circuit, so that later edits of the original do not reach the layer.
        weight: One flat parameter of shape (n_weights,), in the order of `qx.weights`. A circuit without weights has
            an empty buffer there, and so no parameters.
    """

    weight: Tensor

    _run_uncompiled: ClassVar[Any] = None  # `_check_and_run`, hidden from `torch.compile`
    _afterwards: Callable[[Tensor], Tensor] | None = None

    def __init__(
        self,
        circuit: BaseCircuit,
        device: torch.device | str | None,
        dtype: torch.dtype | None,
        spread: float | None = None,
    ) -> None:
        super().__init__()
        if spread is not None and not 0 <= spread < math.inf:
            raise QuanvexError(f"spread is a standard deviation, from 0 up, but got {spread!r}.")
        self._spread = spread
        self._require_usable(circuit)
        self.circuit = copy.copy(circuit)
        self._make_weights(device, dtype)

    def _make_weights(self, device: torch.device | str | None, dtype: torch.dtype | None) -> None:
        weight = torch.empty(self.circuit.n_weights, device=device, dtype=dtype)
        if self.circuit.n_weights:
            self.weight = torch.nn.Parameter(weight)
        else:
            self.register_buffer("weight", weight, persistent=False)
        self.reset_parameters()

    def _require_usable(self, circuit: BaseCircuit) -> None:
        require_readable(circuit)

    @property
    def noise(self) -> Noise:
        """The layer's noise model, which is `qx.Noise()` if it has none."""
        return self._noise

    @property
    def engine(self) -> str:
        """The method that the layer chose: "polynomial", "state vector", "density matrix", "Gaussian" or "Fock"."""
        return self._engine.name

    def settled(self) -> Self:
        """Return a copy for export, in which whatever depends on the weights alone is computed in advance.

        A Fock engine that finds its own cutoff keeps one above that of its last call.
        """
        engine = self._engine
        if isinstance(engine, Polynomial):
            engine = engine.settled(self.weight)
        elif isinstance(engine, Fock):
            engine = engine.settled()
        return self.running(engine, self._detector)

    def under(self, noise: Noise | None) -> Self:
        """Return a copy of this layer with other noise, or with none. The two share their weights."""
        other = copy.copy(self)
        other._set_noise(noise)
        return other

    def with_circuit(self, circuit: BaseCircuit) -> Self:
        """Return a copy of this layer with another circuit of the same sizes. The two share their weights."""
        other = copy.copy(self)
        other.circuit = circuit
        other._set_noise(self._noise)
        return other

    def running(self, engine: Any, detector: Detector | None) -> Self:
        """Return a copy that takes its values from `engine`, such as a quantum device, and then applies `detector`.

        The engine is a `Polynomial`, for `Quanv2d` only, or a function from inputs (batch, n_inputs) and weights to
        (batch, values).
        """
        other = copy.copy(self)
        other._engine, other._detector = engine, detector
        return other

    def followed_by(self, change: Callable[[Tensor], Tensor]) -> Self:
        """Return a copy whose outputs pass through `change`."""
        other = copy.copy(self)
        other._afterwards = change
        return other

    def _set_noise(self, noise: Noise | None) -> None:
        """Check and store the noise, and build the engine and the detector that simulate it."""
        if not isinstance(noise, Noise | None):
            raise QuanvexError(f"noise is a qx.Noise, such as qx.Noise(shots=1000), but got {noise!r}.")
        self._noise = noise or Noise()
        self._noise.require_suits(self.circuit)
        circuit, self._detector = with_detection_noise(self.circuit, self._noise)
        self._engine = self._choose_engine(circuit)

    def _choose_engine(self, circuit: BaseCircuit) -> Any:
        """Return the engine for this circuit, whose observables already allow for the detection noise."""
        raise NotImplementedError

    def _detect(self, values: Tensor) -> Tensor:
        """Turn the engine's values into outputs, by drawing shots or adding dark counts if there are any."""
        return self._detector(values) if self._detector else values

    def _run_rows(self, x: Tensor, w: Tensor) -> Tensor:
        """Return the outputs (batch, n_outputs) of an engine that takes rows of inputs."""
        values = self._engine(x, w)
        if self._detector and self._detector.counter:
            values = self._detector.counter(values, self._engine.variances(x.detach(), w.detach()))
        return self._detect(values)

    def reset_parameters(self) -> None:
        """Draw the weights afresh, uniformly from [0, 2 pi), or around zero if the layer was given a `spread`.

        Those that set the size of a photonic displacement, squeezing or Kerr gate are drawn from [-0.1, 0.1).
        """
        with torch.no_grad():
            if self._spread is None:
                self.weight.copy_(random_weights(self.circuit))
            else:
                self.weight.normal_(0, self._spread)

    def forward(self, x: Tensor) -> Tensor:
        """Run the circuit on a floating-point tensor, whose shape the layer's class describes.

        The result has the wider of the input's and the weights' precision, and at least float32 under autocast.
        """
        if "torch._dynamo" not in sys.modules:  # So nothing is being compiled, and its slow import can be spared.
            return self._check_and_run(x)
        if CircuitLayer._run_uncompiled is None:  # The kernels are compiled already.
            CircuitLayer._run_uncompiled = torch.compiler.disable(CircuitLayer._check_and_run)
        return CircuitLayer._run_uncompiled(self, x)

    def at_weights(self, x: Tensor, weights: Tensor) -> Tensor:
        """Run the circuit with other weights than its own. Both tensors are in float32, or both in float64."""
        return self._run_and_change(x, weights)

    def _check_and_run(self, x: Tensor) -> Tensor:
        name = type(self).__name__
        if not isinstance(x, Tensor) or not x.is_floating_point():
            got = x.dtype if isinstance(x, Tensor) else type(x).__name__
            raise QuanvexError(f"{name} takes a floating-point tensor, but got {got}. Convert and scale it first.")
        w = self.weight
        if not self.circuit.n_weights:
            w = x.new_empty(0)  # a layer without weights follows its input's device and precision
        elif w.device != x.device:
            raise QuanvexError(f"The input is on {x.device} but {name} is on {w.device}. Move one with .to().")

        device_type = "cpu" if x.is_cpu else x.device.type  # `is_cpu` is the quicker of the two
        if torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type):
            with torch.autocast(device_type, enabled=False):
                return self._run_in(torch.promote_types(x.dtype, w.dtype), x, w)
        if x.dtype == w.dtype and x.dtype in _ENGINE_DTYPES:
            return self._run_and_change(x, w)
        dtype = torch.promote_types(x.dtype, w.dtype)
        return self._run_in(dtype, x, w).to(dtype)

    def _run_in(self, dtype: torch.dtype, x: Tensor, w: Tensor) -> Tensor:
        """Run in `dtype`, but at least in float32, since half precision would lose most of an angle's digits."""
        dtype = torch.promote_types(dtype, torch.float32)
        return self._run_and_change(x.to(dtype), w.to(dtype))

    def _run_and_change(self, x: Tensor, w: Tensor) -> Tensor:
        outputs = self._run(x, w)
        return self._afterwards(outputs) if self._afterwards else outputs

    def _run(self, x: Tensor, w: Tensor) -> Tensor:
        """Check the input's shape and compute the outputs. `x` and `w` share their device and precision."""
        raise NotImplementedError
