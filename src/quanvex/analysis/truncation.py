"""What a cutoff does to a photonic circuit."""

from dataclasses import dataclass

import torch

from quanvex.analysis.probes import draws, gradient_variances
from quanvex.circuits import PhotonicCircuit
from quanvex.engines.choice import row_engine
from quanvex.engines.fock import Fock
from quanvex.engines.optics import widest_state
from quanvex.errors import QuanvexError

_CUTOFFS = (2, 5, 7, 10)
_MOST_AMPLITUDES = 200_000
_DRAWS, _ROWS = 4, 8
_MOST_SAMPLES = 50


@dataclass(frozen=True)
class Truncation:
    """Means over random weights, and inputs in [0, 1], in float64."""

    cutoff: int
    kept_norm: float
    readout_error: float | None  # relative to the exact or converged readout, if there is one
    gradient_variance: float | None

    def __str__(self) -> str:
        norm = f"{self.kept_norm:.2%}" if self.kept_norm > 0.001 else f"{self.kept_norm:.2g}"
        error = "unknown" if self.readout_error is None else f"{self.readout_error:.2%}"
        variance = "" if self.gradient_variance is None else f", gradient variance {self.gradient_variance:.3g}"
        return f"kept norm {norm}, readout error {error}{variance}"


def truncations(circuit: PhotonicCircuit, trainable: list[int], samples: int) -> list[Truncation]:
    """A vanishing gradient may be lost norm and no barren plateau, so the two are measured together."""
    points, reference, widest = draws(circuit, _DRAWS, _ROWS), row_engine(circuit), widest_state(circuit)
    try:
        exact = torch.cat([reference(x, w) for x, w in points])
    except QuanvexError:  # it does not converge
        exact = None
    rows = []
    for cutoff in (cutoff for cutoff in _CUTOFFS if cutoff**widest <= _MOST_AMPLITUDES):
        engine = Fock(circuit, cutoff)
        values, norms = map(torch.cat, zip(*(engine.run(x, w, cutoff) for x, w in points), strict=True))
        error = None if exact is None or not exact.any() else ((values - exact).abs().sum() / exact.abs().sum()).item()
        variances = gradient_variances(circuit, min(samples, _MOST_SAMPLES), engine) if trainable else None
        variance = None if variances is None else variances[trainable].mean().item()
        rows.append(Truncation(cutoff, norms.mean().item(), error, variance))
    return rows


@dataclass(frozen=True)
class Gradients:
    """Of the mean output, over all weights and over random weights and inputs in [0, 1], in float64."""

    variance: float
    mean_size: float
    mean_length: float
    kept_norm: float
    renormalised_variance: float  # of the output divided by the kept norm


@torch.enable_grad()
def gradients_at(circuit: PhotonicCircuit, cutoff: int, samples: int) -> Gradients:
    engine, plain, renormalised, norms = Fock(circuit, cutoff), [], [], []
    for x, w in draws(circuit, samples, 1):
        values, norm = engine.run(x, w.requires_grad_(), cutoff)
        plain.append(torch.autograd.grad(values.mean(), w, retain_graph=True)[0])
        renormalised.append(torch.autograd.grad(values.mean() / norm[0], w)[0])
        norms.append(norm.item())
    found = torch.stack(plain)
    sizes = found.var().item(), found.abs().mean().item(), found.norm(dim=1).mean().item()
    return Gradients(*sizes, sum(norms) / samples, torch.stack(renormalised).var().item())
