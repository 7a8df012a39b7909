"""Ask a circuit questions at random points, in float64.

Outputs are analytic in the inputs and weights. So whatever vanishes at a few random points vanishes everywhere, almost
surely, and cancellations are found that no rule about gates would see. Functions in angles have ranges and kinks, so a
circuit with any is tried at more points, of both signs and of several sizes.
"""

from typing import Any

import torch
from torch import Tensor

from quanvex.circuits import BaseCircuit, PhotonicCircuit
from quanvex.circuits.angles import Symbol
from quanvex.circuits.observables import Probability
from quanvex.engines.choice import RowEngine, random_weights, row_engine
from quanvex.engines.fock import Fock
from quanvex.engines.optics import is_gaussian, prune_gates, widest_state
from quanvex.engines.preparing import probing

_ZERO = 1e-11
_DRAWS = 2
_ROWS = 2
_FACTORS = (1, 0.1, 0.01, 10, -1, -0.1)
_PROBE_CUTOFF = 5
_MOST_JOINED_MODES = 6  # a wider state is probed at the smallest cutoff


def random_points(circuit: BaseCircuit, count: int, rows: int) -> list[tuple[Tensor, Tensor]]:
    """Draw `count` pairs of inputs (rows, n_inputs) and weights (n_weights,), the same ones on every call.

    The inputs are uniform on [0, 1), and the weights are drawn as those of a new layer are.
    """
    generator = torch.Generator().manual_seed(0)
    options: Any = {"generator": generator, "dtype": torch.float64}
    return [(torch.rand(rows, circuit.n_inputs, **options), random_weights(circuit, **options)) for _ in range(count)]


def _telling_points(circuit: BaseCircuit) -> list[tuple[Tensor, Tensor]]:
    """Return the points at which dependence is tested."""
    if not any(angle.calls for gate in circuit.gates for angle in gate.angles):
        return random_points(circuit, _DRAWS, _ROWS)
    factors = torch.tensor(_FACTORS, dtype=torch.float64)
    points = zip(random_points(circuit, len(factors), len(factors)), factors, strict=True)
    return [(x * factors[:, None], w * factor) for (x, w), factor in points]


def _probe_engine(circuit: BaseCircuit) -> RowEngine:
    """Return an engine that shows what depends on what, though its values may be inexact.

    A low cutoff is enough for that, once the gates that could only lose norm are gone.
    """
    if isinstance(circuit, PhotonicCircuit):
        pruned = prune_gates(circuit)
        if not is_gaussian(pruned):
            return Fock(pruned, _PROBE_CUTOFF if widest_state(pruned) <= _MOST_JOINED_MODES else 2)
    return row_engine(circuit)


@torch.inference_mode(False)
@torch.enable_grad()
@probing()
def live_symbols(circuit: BaseCircuit) -> set[Symbol]:
    """Return the inputs and weights that some output depends on."""
    engine = _probe_engine(circuit)
    live = set()
    for x, w in _telling_points(circuit):
        y = engine(x.requires_grad_(), w.requires_grad_())
        # A random mixture of the outputs, so that their gradients do not cancel.
        d_y = torch.randn(y.shape, generator=torch.Generator().manual_seed(1), dtype=y.dtype)
        d_x, d_w = torch.autograd.grad(y, (x, w), d_y, materialize_grads=True)
        for kind, sizes in [("x", d_x.abs().sum(0)), ("w", d_w.abs())]:
            live |= {Symbol(kind, number) for number in (sizes > _ZERO).nonzero()[:, 0].tolist()}
    return live


@probing()
def idle_gates(circuit: BaseCircuit) -> list[int]:
    """Return the positions of gates that can all be removed together without changing any output."""
    points = _telling_points(circuit)
    engine = _probe_engine(circuit)
    expected = [engine(x, w) for x, w in points]
    kept = dict(enumerate(circuit.gates))
    for position in reversed(range(len(circuit.gates))):
        shorter = _probe_engine(circuit.rebuilt(gate for other, gate in kept.items() if other != position))
        if all((shorter(x, w) - y).abs().max() < _ZERO for (x, w), y in zip(points, expected, strict=True)):
            del kept[position]
    return [position for position in range(len(circuit.gates)) if position not in kept]


@torch.inference_mode(False)
@torch.enable_grad()
@probing()
def gradient_variances(circuit: BaseCircuit, draws: int, engine: RowEngine | None = None) -> Tensor:
    """Return, for each weight, the variance of the mean output's derivative over random weights and inputs.

    Probabilities add up to 1, so of those only the first outcome's counts.
    """
    counted = [not (isinstance(output, Probability) and any(output.bits)) for output in circuit.observables]
    outputs = counted if any(counted) else slice(None)
    engine = engine or _probe_engine(circuit)
    gradients = []
    for x, w in random_points(circuit, draws, 1):
        mean_output = engine(x, w.requires_grad_())[:, outputs].mean()
        (gradient,) = torch.autograd.grad(mean_output, w, materialize_grads=True)
        gradients.append(gradient)
    return torch.stack(gradients).var(0)
