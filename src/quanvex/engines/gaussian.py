"""The exact engine for Gaussian circuits, without a cutoff.

Each quadrature that is read is carried back through the gates, where it stays a number plus a linear combination of
the quadratures (x0, p0, x1, p1, ...). In the vacuum, the number is its mean and the squared length of the combination
its variance. The photon number is (x^2 + p^2 - 2) / 4.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from quanvex.circuits import PhotonicCircuit
from quanvex.engines.angles import AngleTable
from quanvex.engines.dispatch import as_array, differentiable_gradients, is_traced
from quanvex.engines.kernels import quadratures
from quanvex.engines.kernels.quadratures import SHIFT, STRETCH, TURN
from quanvex.engines.optics import steps

_KINDS = {"rotate": TURN, "squeeze": STRETCH, "displace": SHIFT}


class Gaussian:
    """Maps inputs (batch, n_inputs) and weights (n_weights,) to (batch, n_outputs)."""

    name = "Gaussian"

    def __init__(self, circuit: PhotonicCircuit) -> None:
        program, moves = steps(circuit), []
        for at, (name, wires, _) in reversed(list(enumerate(program))):
            if name == "beamsplit":
                moves += [(TURN, 2 * wires[0] + part, 2 * wires[1] + part, at) for part in (0, 1)]
            else:
                moves.append((_KINDS[name], 2 * wires[0], 2 * wires[0] + 1, at))
        modes = sorted({mode for observable in circuit.observables for mode in observable.wires})
        self._angles = AngleTable([step.angle for step in program], circuit.n_inputs)
        self.moves = np.array(moves, np.int64).reshape(-1, 4)
        self.starts = np.array([2 * mode + part for mode in modes for part in (0, 1)], np.int64)
        self.size = 2 * circuit.modes
        # From the means, and from the second moments less the vacuum's, to the outputs.
        self._linear, self._square = np.zeros((2, len(self.starts), circuit.n_outputs))
        for output, observable in enumerate(circuit.observables):
            for coefficient, ((mode, letter),) in observable.terms:
                x = 2 * modes.index(mode)
                if letter == "N":
                    self._square[x : x + 2, output] += coefficient / 4
                else:
                    self._linear[x + (letter == "P"), output] += coefficient

    def __call__(self, x: Tensor, w: Tensor) -> Tensor:
        return self.fused(x, w) if x.is_cpu and not is_traced() else self.plain(x, w)

    def fused(self, x: Tensor, w: Tensor) -> Tensor:
        return self._outputs(_Fused.apply(self._angles(x, w), self))

    def plain(self, x: Tensor, w: Tensor) -> Tensor:
        return self._outputs(self.plain_moments(self._angles(x, w)))

    def plain_moments(self, angles: Tensor) -> Tensor:
        mean = angles.sum(1, keepdim=True) * angles.new_zeros(len(self.starts))
        row = [mean + angles.new_tensor((self.starts == k).tolist()) for k in range(self.size)]
        for kind, i, j, step in self.moves.tolist():
            angle = angles[:, step, None]
            if kind == TURN:
                cos, sin = angle.cos(), angle.sin()
                row[i], row[j] = cos * row[i] + sin * row[j], cos * row[j] - sin * row[i]
            elif kind == STRETCH:
                row[i], row[j] = (-angle).exp() * row[i], angle.exp() * row[j]
            else:
                mean = mean + 2 * angle * row[i]
        return torch.stack([mean, torch.stack(row).square().sum(0)], 2)

    def _outputs(self, moments: Tensor) -> Tensor:
        mean, variance = moments.unbind(2)
        return mean @ mean.new_tensor(self._linear) + (mean * mean + (variance - 1)) @ mean.new_tensor(self._square)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, angles: Tensor, engine: Gaussian) -> Tensor:
        ctx.save_for_backward(angles)
        ctx.engine, values = engine, as_array(angles)
        moments = np.empty((len(values), len(engine.starts), 2), values.dtype)
        quadratures.run(False, engine.moves, engine.starts, engine.size, values, moments, values)
        return torch.from_numpy(moments)

    @staticmethod
    def backward(ctx: Any, d_moments: Tensor) -> Any:
        (angles,), engine = ctx.saved_tensors, ctx.engine
        if torch.is_grad_enabled():
            return *differentiable_gradients(engine.plain_moments, (angles,), d_moments), None
        values = as_array(angles)
        d_angles = np.zeros_like(values)
        quadratures.run(True, engine.moves, engine.starts, engine.size, values, as_array(d_moments), d_angles)
        return torch.from_numpy(d_angles), None
