"""From logits to probabilities that mean what they say."""

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax
from torch import Tensor

_LOG_SCALES = (-3, 3)


class Calibration(torch.nn.Module):
    """Temperature scaling, with an optional shift for each class: softmax(scale * logits + shift)."""

    scale: Tensor
    shift: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("shift", torch.zeros(classes))

    def fit(self, logits: Tensor, labels: np.ndarray, prevalence: np.ndarray | None) -> None:
        """Minimise the cross-entropy.

        With a `prevalence`, every class must occur. They are weighted to it, and the shifts make the mean probabilities
        equal it. Without, only the scale is fitted, which changes no class's rank.
        """
        values, (count, classes) = logits.double().numpy(), logits.shape
        weights, centre, prior = np.full(count, 1 / count), np.zeros(classes), np.full(classes, 1 / classes)
        if prevalence is not None:
            weights = (prevalence / np.bincount(labels))[labels]
            centre, prior = weights @ values, prevalence
        values = values - centre
        # As in Platt scaling, each class is granted one unseen mistake, or a faultless small set would give certainty.
        targets = (count * np.eye(classes)[labels] + classes * prior) / (count + classes)
        target_logit = weights @ (targets * values).sum(1)

        def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
            scale, shift = np.exp(point[0]), point[1:]
            calibrated = scale * values + shift
            probabilities = softmax(calibrated, axis=1)
            loss = weights @ logsumexp(calibrated, axis=1) - scale * target_logit - shift @ prior
            of_scale = scale * (weights @ (probabilities * values).sum(1) - target_logit)
            return loss, np.append(of_scale, weights @ probabilities - prior)

        # The point is the scale's logarithm, and then the shifts.
        shifts = [(0, 0) if prevalence is None else (None, None)] * classes
        best = minimize(loss_and_gradient, np.zeros(1 + classes), jac=True, bounds=[_LOG_SCALES, *shifts]).x
        self.scale.fill_(np.exp(best[0]))
        self.shift.copy_(torch.from_numpy(best[1:] - np.exp(best[0]) * centre))

    def scaled(self, logits: Tensor) -> Tensor:
        """Return the calibrated logits."""
        return self.scale * logits + self.shift

    def forward(self, logits: Tensor) -> Tensor:
        return self.scaled(logits).softmax(1)
