"""An affine layer after a circuit, which gives the later layers what they were trained on.

It is a ridge regression from the device's outputs to the simulated ones, on training images and without their labels.
Feature maps get a slope and a shift for each channel and position, as a batch norm that is fitted again would. That
matters for the background, which hardly varies, so that the next layer magnifies any shift of it.
"""

import torch
from torch import Tensor

_RIDGE = 1e-4  # It pulls the slopes towards 1 where the outputs vary by less than the noise of some 10,000 shots.


class Adapter:
    """The regression for one layer of one fold. It learns from any number of batches."""

    def __init__(self) -> None:
        self._count = 0
        self._sums: list[Tensor] = []  # of x, y, x x' and y x', where x is measured and y simulated
        self._slopes = self._shifts = torch.empty(0)

    def learn(self, measured: Tensor, simulated: Tensor) -> None:
        """Take in more pairs of outputs, as (rows, outputs) or as (images, channels, height, width)."""
        x, y = _as_vectors(measured).double(), _as_vectors(simulated).double()
        sums = [x.sum(0), y.sum(0), torch.einsum("ngi,ngj->gij", x, x), torch.einsum("ngi,ngj->gij", y, x)]
        if self._count:
            sums = [earlier + added for earlier, added in zip(self._sums, sums, strict=True)]
        self._count, self._sums = self._count + len(x), sums
        mean_x, mean_y, mean_xx, mean_yx = (total / self._count for total in sums)
        ridge = _RIDGE * torch.eye(x.shape[2], device=x.device)
        variance = mean_xx - mean_x[:, :, None] * mean_x[:, None] + ridge
        covariance = mean_yx - mean_y[:, :, None] * mean_x[:, None] + ridge
        self._slopes = torch.linalg.solve(variance, covariance, left=False)
        self._shifts = mean_y - (self._slopes * mean_x[:, None]).sum(2)

    def __call__(self, measured: Tensor) -> Tensor:
        products = self._slopes.to(measured) * _as_vectors(measured)[:, :, None]
        return (products.sum(3) + self._shifts.to(measured)).reshape(measured.shape)


def _as_vectors(outputs: Tensor) -> Tensor:
    """Return (rows, groups, values), where the values of a group are regressed on each other."""
    return outputs[:, None] if outputs.ndim == 2 else outputs.flatten(1)[:, :, None]
