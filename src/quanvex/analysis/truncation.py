"""What a cutoff does to a photonic circuit."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from quanvex.analysis.probes import gradient_variances, random_points
from quanvex.circuits import PhotonicCircuit
from quanvex.engines.choice import row_engine
from quanvex.engines.fock import Fock
from quanvex.engines.optics import widest_state
from quanvex.errors import QuanvexError

_CUTOFFS = (2, 5, 7, 10)
_MOST_AMPLITUDES = 200_000
_DRAWS = 4
_ROWS = 8
_MOST_GRADIENT_DRAWS = 50


@dataclass(frozen=True)
class Truncation:
    """What one cutoff does to a circuit, as means over random weights and inputs in [0, 1], in float64."""

    cutoff: int
    kept_norm: float  # the squared norm of the state within the cutoff
    readout_error: float | None  # relative to the exact or converged readout, if there is one
    gradient_variance: float | None

    def __str__(self) -> str:
        norm = f"{self.kept_norm:.2%}" if self.kept_norm > 0.001 else f"{self.kept_norm:.2g}"
        error = "unknown" if self.readout_error is None else f"{self.readout_error:.2%}"
        text = f"kept norm {norm}, readout error {error}"
        if self.gradient_variance is not None:
            text += f", gradient variance {self.gradient_variance:.3g}"
        return text


def truncations(circuit: PhotonicCircuit, trainable: list[int], draws: int) -> list[Truncation]:
    """Measure the circuit at each cutoff that is small enough to simulate. `trainable` lists the weights that matter.

    The norm and the gradients are measured together, since a gradient that vanishes with the norm is no barren plateau.
    """
    points = random_points(circuit, _DRAWS, _ROWS)
    reference = row_engine(circuit)
    try:
        exact = torch.cat([reference(x, w) for x, w in points])
    except QuanvexError:  # the readout does not converge
        exact = None

    measured = []
    for cutoff in _CUTOFFS:
        if cutoff ** widest_state(circuit) > _MOST_AMPLITUDES:
            break
        engine = Fock(circuit, cutoff)
        values, norms = zip(*(engine.run(x, w, cutoff) for x, w in points), strict=True)
        error = None
        if exact is not None and exact.any():
            error = ((torch.cat(values) - exact).abs().sum() / exact.abs().sum()).item()
        variance = None
        if trainable:
            variances = gradient_variances(circuit, min(draws, _MOST_GRADIENT_DRAWS), engine)
            variance = variances[trainable].mean().item()
        measured.append(Truncation(cutoff, torch.cat(norms).mean().item(), error, variance))
    return measured


@dataclass(frozen=True)
class Gradients:
    """Statistics of a loss's gradient, over all weights and over random draws of them."""

    variance: float
    mean_size: float  # the mean absolute value of one derivative
    mean_length: float  # the mean Euclidean norm of the whole gradient
    kept_norm: float  # the mean squared norm of the state within the cutoff
    renormalised_variance: float  # the variance if the output is divided by the kept norm


@torch.enable_grad()
def loss_gradients(circuit: PhotonicCircuit, cutoff: int, inputs: Tensor, labels: Tensor, draws: int) -> Gradients:
    """Measure the gradients of the cross-entropy at this cutoff, in float64. The first output is the logit of 1."""
    engine, inputs, labels = Fock(circuit, cutoff), inputs.double(), labels.double()
    raw, renormalised, norms = [], [], []
    for _, w in random_points(circuit, draws, 0):
        values, norm = engine.run(inputs, w.requires_grad_(), cutoff)
        loss, rescaled = (binary_cross_entropy_with_logits(values[:, 0] / scale, labels) for scale in (1, norm))
        raw.append(torch.autograd.grad(loss, w, retain_graph=True)[0])
        renormalised.append(torch.autograd.grad(rescaled, w)[0])
        norms.append(norm.mean().item())
    gradients = torch.stack(raw)
    return Gradients(
        variance=gradients.var().item(),
        mean_size=gradients.abs().mean().item(),
        mean_length=gradients.norm(dim=1).mean().item(),
        kept_norm=sum(norms) / draws,
        renormalised_variance=torch.stack(renormalised).var().item(),
    )
