"""Ask a circuit questions at random points, in float64.

Outputs are analytic in the inputs and weights. So whatever vanishes at a few random points vanishes everywhere, almost
surely, and cancellations are found that no rule about gates would see.
"""

from typing import Any

import torch
from torch import Tensor

from quanvex.circuits import BaseCircuit, PhotonicCircuit
from quanvex.circuits.angles import Symbol
from quanvex.engines.choice import RowEngine, random_weights, row_engine
from quanvex.engines.fock import Fock
from quanvex.engines.optics import effective, is_gaussian, widest_state

_ZERO = 1e-11
_DRAWS = 2
_ROWS = 2
_PROBE_CUTOFF = 5


def draws(circuit: BaseCircuit, count: int, rows: int) -> list[tuple[Tensor, Tensor]]:
    """Inputs from [0, 1), and weights as a new layer has them."""
    generator = torch.Generator().manual_seed(0)

    options: Any = {"generator": generator, "dtype": torch.float64}
    return [(torch.rand(rows, circuit.n_inputs, **options), random_weights(circuit, **options)) for _ in range(count)]


def _engine(circuit: BaseCircuit) -> RowEngine:
    """What depends on what shows at any cutoff, once the gates that could only lose norm are gone."""
    if isinstance(circuit, PhotonicCircuit) and not is_gaussian(needed := effective(circuit)):
        return Fock(needed, _PROBE_CUTOFF if widest_state(needed) <= 6 else 2)
    return row_engine(circuit)


@torch.inference_mode(False)
@torch.enable_grad()
def live_symbols(circuit: BaseCircuit) -> set[Symbol]:
    """The inputs and weights that some output depends on."""
    engine, live = _engine(circuit), set()
    for x, w in draws(circuit, _DRAWS, _ROWS):
        y = engine(x.requires_grad_(), w.requires_grad_())
        mix = torch.randn(y.shape, generator=torch.Generator().manual_seed(1), dtype=y.dtype)
        d_x, d_w = torch.autograd.grad(y, (x, w), mix, materialize_grads=True)
        for kind, sizes in [("x", d_x.abs().sum(0)), ("w", d_w.abs())]:
            live |= {Symbol(kind, number) for number in (sizes > _ZERO).nonzero()[:, 0].tolist()}
    return live


def idle_gates(circuit: BaseCircuit) -> list[int]:
    """Positions of gates that can all be removed together without changing any output."""
    points = draws(circuit, _DRAWS, _ROWS)
    engine = _engine(circuit)
    expected = [engine(x, w) for x, w in points]
    kept = dict(enumerate(circuit.gates))
    for position in reversed(range(len(circuit.gates))):
        shorter = _engine(circuit.rebuilt(gate for at, gate in kept.items() if at != position))
        if all((shorter(x, w) - y).abs().max() < _ZERO for (x, w), y in zip(points, expected, strict=True)):
            del kept[position]
    return [position for position in range(len(circuit.gates)) if position not in kept]


@torch.inference_mode(False)
@torch.enable_grad()
def gradient_variances(circuit: BaseCircuit, samples: int, engine: RowEngine | None = None) -> Tensor:
    """For each weight, the variance of the mean output's derivative over random weights and inputs."""
    engine = engine or _engine(circuit)
    gradients = [
        torch.autograd.grad(engine(x, w.requires_grad_()).mean(), w, materialize_grads=True)[0]
        for x, w in draws(circuit, samples, 1)
    ]
    return torch.stack(gradients).var(0)
