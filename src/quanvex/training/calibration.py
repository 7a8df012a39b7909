"""From logits to probabilities that mean what they say."""

import math

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor


class Calibration(torch.nn.Module):
    """softmax(scale * logits). One scale for all classes, so the most probable class stays the same."""

    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(()))

    def fit(self, logits: Tensor, labels: Tensor) -> None:
        count, classes = logits.shape
        # As in Platt scaling, each class is granted one unseen mistake, or a faultless small set would give certainty.
        smoothing = classes / (count + classes)

        def loss(log_scale: float) -> float:
            scaled = logits.double() * math.exp(log_scale)
            return torch.nn.functional.cross_entropy(scaled, labels, label_smoothing=smoothing).item()

        self.scale.fill_(math.exp(minimize_scalar(loss, bounds=(-3, 3), method="bounded").x))

    def forward(self, logits: Tensor) -> Tensor:
        return (self.scale * logits).softmax(1)
