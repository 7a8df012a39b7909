"""The exact engine for Gaussian circuits, without a cutoff.

Each quadrature that is read is carried back through the gates, where it stays a number plus a linear combination of
the quadratures (x0, p0, x1, p1, ...). In the vacuum, the number is its mean and the squared length of the combination
its variance. The photon number is (x^2 + p^2 - 2) / 4.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from quanvex.circuits import PhotonicCircuit
from quanvex.engines.dispatch import as_array, differentiable_gradients, is_traced
from quanvex.engines.kernels import quadratures
from quanvex.engines.kernels.quadratures import ROTATE, SHIFT, STRETCH
from quanvex.engines.optics import StepAngles, photonic_steps

_MOVE_KINDS = {"rotate": ROTATE, "squeeze": STRETCH, "displace": SHIFT}


class Gaussian:
    """The engine for photonic circuits without Kerr gates."""

    name = "Gaussian"

    def __init__(self, circuit: PhotonicCircuit, largest_squeezing: float = math.inf) -> None:
        steps = photonic_steps(circuit)
        self._angles = StepAngles(steps, circuit.n_inputs, largest_squeezing)
        self.n_quadratures = 2 * circuit.modes  # X of mode m is number 2m, and P is number 2m + 1

        # A move (kind, i, j, step) acts on the quadratures i and j with that step's angle. The last comes first.
        moves = []
        for position, (name, wires, _) in reversed(list(enumerate(steps))):
            if name == "beamsplit":  # rotates the two X into each other, and the two P likewise
                moves.append((ROTATE, 2 * wires[0], 2 * wires[1], position))
                moves.append((ROTATE, 2 * wires[0] + 1, 2 * wires[1] + 1, position))
            else:
                moves.append((_MOVE_KINDS[name], 2 * wires[0], 2 * wires[0] + 1, position))
        self.moves = np.array(moves, np.int64).reshape(-1, 4)

        read_modes = sorted({mode for observable in circuit.observables for mode in observable.wires})
        self.read = np.array([2 * mode + offset for mode in read_modes for offset in (0, 1)], np.int64)
        # The outputs are means @ _linear + (second moments - 1) @ _square, over the quadratures in `read`.
        self._linear, self._square = np.zeros((2, len(self.read), circuit.n_outputs))
        for output, observable in enumerate(circuit.observables):
            for coefficient, ((mode, letter),) in observable.terms:
                x_row = 2 * read_modes.index(mode)
                p_row = x_row + 1
                if letter == "N":
                    self._square[[x_row, p_row], output] += coefficient / 4
                elif letter == "X":
                    self._linear[x_row, output] += coefficient
                else:
                    self._linear[p_row, output] += coefficient

    def __call__(self, x: Tensor, w: Tensor) -> Tensor:
        """Return the (batch, n_outputs) values at inputs (batch, n_inputs) and weights (n_weights,)."""
        return self.fused(x, w) if x.is_cpu and not is_traced() else self.plain(x, w)

    def fused(self, x: Tensor, w: Tensor) -> Tensor:
        """Compute the outputs with the CPU kernel."""
        return self._outputs(_Fused.apply(self._angles(x, w), self))

    def plain(self, x: Tensor, w: Tensor) -> Tensor:
        """Compute the outputs with PyTorch operations, on any device."""
        return self._outputs(self.plain_moments(self._angles(x, w)))

    def plain_moments(self, angles: Tensor) -> Tensor:
        """Return (batch, read, 2): the mean and variance of each quadrature that is read, at (batch, steps) angles."""
        mean, linear = self._carried_back(angles)
        return torch.stack([mean, linear.square().sum(0)], 2)

    def variances(self, x: Tensor, w: Tensor) -> Tensor:
        """Return the (batch, n_outputs) variances of one shot, where each output is one photon number or quadrature.

        A mode with the means m and the covariance matrix V has Var(n) = (tr(V^2) + 2 m'Vm - 2) / 8.
        """
        mean, linear = self._carried_back(self._angles(x.double(), w.double()))
        means, by_mode = mean.unflatten(1, (-1, 2)), linear.unflatten(2, (-1, 2))
        covariance = torch.einsum("kbmi,kbmj->bmij", by_mode, by_mode)
        along_mean = torch.einsum("bmi,bmij,bmj->bm", means, covariance, means)
        of_photons = (covariance.square().sum((2, 3)) + 2 * along_mean - 2) / 8
        of_quadratures = linear.square().sum(0)
        variances = of_quadratures @ mean.new_tensor(self._linear) + of_photons @ mean.new_tensor(4 * self._square[::2])
        return variances.to(x.dtype)

    def _carried_back(self, angles: Tensor) -> tuple[Tensor, Tensor]:
        """Return each read quadrature as its mean (batch, read) and its coefficients (quadratures, batch, read)."""
        # Zeros that depend on the angles, so that a constant output stays in the graph.
        mean = angles.sum(1, keepdim=True) * angles.new_zeros(len(self.read))
        # Entry k is the (batch, read) coefficient of the vacuum's quadrature k.
        linear = [mean + angles.new_tensor((self.read == k).tolist()) for k in range(self.n_quadratures)]
        for kind, i, j, step in self.moves.tolist():
            angle = angles[:, step, None]
            if kind == ROTATE:
                cos, sin = angle.cos(), angle.sin()
                linear[i], linear[j] = cos * linear[i] + sin * linear[j], cos * linear[j] - sin * linear[i]
            elif kind == STRETCH:
                linear[i], linear[j] = (-angle).exp() * linear[i], angle.exp() * linear[j]
            else:
                mean = mean + 2 * angle * linear[i]
        return mean, torch.stack(linear)

    def _outputs(self, moments: Tensor) -> Tensor:
        mean, variance = moments.unbind(2)
        return mean @ mean.new_tensor(self._linear) + (mean * mean + (variance - 1)) @ mean.new_tensor(self._square)


class _Fused(torch.autograd.Function):
    """`Gaussian.plain_moments`, with the kernel for its forward and backward pass."""

    @staticmethod
    def forward(ctx: Any, angles: Tensor, engine: Gaussian) -> Tensor:
        ctx.save_for_backward(angles)
        ctx.engine = engine
        values = as_array(angles)
        moments = np.empty((len(values), len(engine.read), 2), values.dtype)
        unused = values  # an array of the right type, so that both directions share one compiled kernel
        quadratures.run(False, engine.moves, engine.read, engine.n_quadratures, values, moments, unused)
        return torch.from_numpy(moments)

    @staticmethod
    def backward(ctx: Any, d_moments: Tensor) -> Any:
        (angles,) = ctx.saved_tensors
        engine = ctx.engine
        if torch.is_grad_enabled():  # a second derivative is wanted
            return *differentiable_gradients(engine.plain_moments, (angles,), d_moments), None
        values = as_array(angles)
        d_angles = np.zeros_like(values)
        quadratures.run(True, engine.moves, engine.read, engine.n_quadratures, values, as_array(d_moments), d_angles)
        return torch.from_numpy(d_angles), None
