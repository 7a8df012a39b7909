"""Ask a circuit questions at random points, in float64.

Outputs are analytic in the inputs and weights. So whatever vanishes at a few random points vanishes everywhere, almost
surely, and cancellations are found that no rule about gates would see.
"""

import math

import torch
from torch import Tensor

from quanvex.circuits import Circuit
from quanvex.circuits.angles import Symbol
from quanvex.engines.program import compile_circuit
from quanvex.engines.statevector import StateVector

_ZERO = 1e-11
_DRAWS = 2
_ROWS = 2


def _draws(circuit: Circuit, count: int, rows: int) -> list[tuple[Tensor, Tensor]]:
    """Inputs from [0, 1) and weights from [0, 2 pi)."""
    generator = torch.Generator().manual_seed(0)

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float64)

    return [(uniform(rows, circuit.n_inputs), math.tau * uniform(circuit.n_weights)) for _ in range(count)]


def _engine(circuit: Circuit) -> StateVector:
    return StateVector(compile_circuit(circuit))


@torch.inference_mode(False)
@torch.enable_grad()
def live_symbols(circuit: Circuit) -> set[Symbol]:
    """The inputs and weights that some output depends on."""
    engine, live = _engine(circuit), set()
    for x, w in _draws(circuit, _DRAWS, _ROWS):
        y = engine(x.requires_grad_(), w.requires_grad_())
        mix = torch.randn(y.shape, generator=torch.Generator().manual_seed(1), dtype=y.dtype)
        d_x, d_w = torch.autograd.grad(y, (x, w), mix, materialize_grads=True)
        for kind, sizes in [("x", d_x.abs().sum(0)), ("w", d_w.abs())]:
            live |= {Symbol(kind, number) for number in (sizes > _ZERO).nonzero()[:, 0].tolist()}
    return live


def idle_gates(circuit: Circuit) -> list[int]:
    """Positions of gates that can all be removed together without changing any output."""
    draws = _draws(circuit, _DRAWS, _ROWS)
    engine = _engine(circuit)
    expected = [engine(x, w) for x, w in draws]
    kept = dict(enumerate(circuit.gates))
    for position in reversed(range(len(circuit.gates))):
        shorter = _engine(circuit.rebuilt(gate for at, gate in kept.items() if at != position))
        if all((shorter(x, w) - y).abs().max() < _ZERO for (x, w), y in zip(draws, expected, strict=True)):
            del kept[position]
    return [position for position in range(len(circuit.gates)) if position not in kept]


@torch.inference_mode(False)
@torch.enable_grad()
def gradient_variances(circuit: Circuit, samples: int) -> Tensor:
    """For each weight, the variance of the mean output's derivative over random weights and inputs."""
    engine = _engine(circuit)
    gradients = [
        torch.autograd.grad(engine(x, w.requires_grad_()).mean(), w, materialize_grads=True)[0]
        for x, w in _draws(circuit, samples, 1)
    ]
    return torch.stack(gradients).var(0)
