"""Finite shots at photon counters and homodyne detectors."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from quanvex.circuits import Noise
from quanvex.engines.dispatch import drawn_seed

_LIKE_POISSON = 1e-9  # A Fano factor so near to 1 is that of coherent light.


@dataclass(frozen=True, eq=False)
class Counter:
    """The mean of some shots of each photon number or quadrature, after photon loss and with dark counts.

    With the efficiency e = 1 - loss and d dark counts, a count has the mean e n + d and the variance
    e^2 Var(n) + e (1 - e) n + d. A quadrature has the mean sqrt(e) x and the variance e Var(x) + 1 - e.

    Attributes:
        counts_photons: For each reading, whether it is a photon number and no quadrature.
        noise: The shots, the loss and the dark counts.
    """

    counts_photons: list[bool]
    noise: Noise

    def __call__(self, means: Tensor, variances: Tensor) -> Tensor:
        """Draw (batch, readings) from the moments of ideal detectors. The gradient is that of the mean."""
        efficiency, dark, shots = 1 - self.noise.photon_loss, self.noise.dark_counts, self.noise.shots
        assert shots is not None
        is_count = torch.tensor(self.counts_photons, device=means.device)
        detected = torch.where(is_count, efficiency * means + dark, efficiency**0.5 * means)
        of_counts = efficiency**2 * variances + efficiency * (1 - efficiency) * means + dark
        spread = torch.where(is_count, of_counts, efficiency * variances + 1 - efficiency)
        mean, variance = (moment.detach().double().nan_to_num().cpu().numpy() for moment in (detected, spread))
        generator = np.random.default_rng(drawn_seed())
        variance, counted = variance.clip(min=0), self.counts_photons
        drawn = generator.normal(mean, np.sqrt(variance / shots))
        drawn[:, counted] = _totals(shots * mean[:, counted], shots * variance[:, counted], generator) / shots
        return means.new_tensor(drawn) + (detected - detected.detach())


def _totals(mean: np.ndarray, variance: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Draw whole numbers with these moments: negative binomial above Poisson's variance, and binomial below it.

    Those are the very distributions of thermal light, and of a photon number state after loss.
    """
    mean = mean.clip(_LIKE_POISSON, 1e15)
    fano = variance / mean
    excess = (fano - 1).clip(min=_LIKE_POISSON)
    bunched = generator.poisson(generator.gamma(mean / excess, excess))
    trials = np.ceil((mean / (1 - fano).clip(min=_LIKE_POISSON)).clip(max=1e18) - 1e-6).clip(min=1)
    antibunched = generator.binomial(trials.astype(np.int64), (mean / trials).clip(max=1))
    return np.where(fano >= 1, bunched, antibunched)
