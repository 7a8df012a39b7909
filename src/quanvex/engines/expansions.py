"""Where a polynomial's coefficients come from: an exact simulation, a noisy one, or values that a device measured."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from quanvex.circuits import Circuit, weights
from quanvex.engines.density import Density
from quanvex.engines.program import Program
from quanvex.engines.series import Series, factored, factored_circuit
from quanvex.engines.statevector import StateVector

_MOST_WORK = 2_000_000_000  # multiply-adds for the whole grid
_ZERO = 1e-14  # coefficients are found in float64

OnGrid = Callable[[Tensor], Tensor]  # from the weights to the (points, outputs) values on a series' grid


@dataclass(frozen=True, eq=False)
class Expansion:
    series: Series
    support: Tensor  # which coefficients can be other than zero, whatever the weights
    source: Tensor | OnGrid  # the coefficients themselves, if no weight changes them

    def coefficients(self, w: Tensor) -> Tensor:
        """(outputs, left monomials, right monomials), differentiable in the weights."""
        return self.source.to(w) if isinstance(self.source, Tensor) else self.series.interpolate(self.source(w))


def fixed_expansion(series: Series, values: Tensor) -> Expansion:
    """From (points, outputs) values in float64. Rounding noise is set to zero."""
    coefficients = series.interpolate(values)
    support = coefficients.abs() > _ZERO
    return Expansion(series, support, coefficients * support)


def exact_expansion(program: Program) -> Expansion | None:
    """None if the circuit has no series, or its grid would take too long."""
    found = factored([step.angle for step in program.steps])
    if found is None or found[0].points * program.cost > _MOST_WORK:
        return None
    series, angles = found
    steps = tuple(step._replace(angle=angle) for step, angle in zip(program.steps, angles, strict=True))
    program = replace(program, steps=steps, n_inputs=len(series.variables))
    on_grid = functools.partial(_on_grid, StateVector(program), series)
    if not program.n_weights:
        return fixed_expansion(series, on_grid(torch.zeros(0, dtype=torch.float64)))
    # Giving every trained rotation its own random angle can only add terms, and works for weights of any scale.
    free = tuple(
        step._replace(angle=step.angle.part("x") + own) if step.angle.part("w").terms else step
        for step, own in zip(steps, weights(len(steps)), strict=True)
    )
    probe = functools.partial(_on_grid, StateVector(replace(program, steps=free, n_weights=len(steps))), series)
    return Expansion(series, _support(series, probe, len(steps)), on_grid)


def noisy_expansion(circuit: Circuit, depolarising: float) -> Expansion | None:
    """Noise that does not depend on the angles leaves the form of the series as it is."""
    found = factored_circuit(circuit)
    if found is None:
        return None
    series, circuit = found
    engine = Density(circuit, depolarising)
    if not engine.fits_grid([len(nodes) for nodes in series.nodes]):
        return None
    on_grid = functools.partial(engine.on_grid, series.nodes)
    if not circuit.n_weights:
        return fixed_expansion(series, on_grid(torch.zeros(0, dtype=torch.float64)))
    symbols = weights(3 * len(circuit.gates))
    own = iter(symbols)
    free = circuit.rebuilt(
        gate._replace(angles=tuple(a.part("x") + next(own) if a.part("w").terms else a for a in gate.angles))
        for gate in circuit.gates
    )
    probe = functools.partial(Density(free, depolarising).on_grid, series.nodes)
    return Expansion(series, _support(series, probe, len(symbols)), on_grid)


def _on_grid(engine: StateVector, series: Series, w: Tensor) -> Tensor:
    return engine(series.grid.to(w), w)


def _support(series: Series, on_grid: OnGrid, n_weights: int) -> Tensor:
    draws = torch.from_numpy(np.random.default_rng(0).uniform(0, math.tau, (3, n_weights)))
    return torch.stack([series.interpolate(on_grid(w)).abs() > _ZERO for w in draws]).any(0)
