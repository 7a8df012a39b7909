"""A circuit's outputs as trigonometric polynomials, recovered from runs on a grid.

If an expression a of the inputs is the angle of k rotations, every output is a combination of the 2k + 1 waves
1, cos a, sin a, ..., cos ka, sin ka. So 2k + 1 evenly spaced values of each such variable determine the outputs
everywhere: for a 2x2 patch, 3^4 = 81 runs. The variables are split into a left and a right half, and coefficients are
held as (outputs, left monomials, right monomials).
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from quanvex.circuits import Angle, inputs, weights
from quanvex.engines.program import Program
from quanvex.engines.statevector import StateVector

_MOST_POINTS = 3**9
_MOST_WORK = 2_000_000_000  # multiply-adds for the whole grid
_ZERO = 1e-14  # coefficients are found in float64


@dataclass(frozen=True, eq=False)
class Series:
    variables: tuple[Angle, ...]
    degrees: tuple[int, ...]
    program: Program  # takes the variables as its inputs

    @staticmethod
    def of(program: Program) -> Series | None:
        """None if an input is multiplied by a weight, or the grid would be too large."""
        if any(step.angle.part("x", "w").terms for step in program.steps):
            return None
        parts = [step.angle.part("x") for step in program.steps]
        signs = [-1 if part.terms and part.terms[0][1] < 0 else 1 for part in parts]
        counts = Counter(sign * part for sign, part in zip(signs, parts, strict=True) if part.terms)
        points = math.prod(2 * count + 1 for count in counts.values())
        if points > _MOST_POINTS or points * program.cost > _MOST_WORK:
            return None
        stand_ins = dict(zip(counts, inputs(len(counts)), strict=True))
        steps = tuple(
            step._replace(angle=step.angle - part + sign * stand_ins.get(sign * part, Angle()))
            for step, sign, part in zip(program.steps, signs, parts, strict=True)
        )
        return Series(tuple(counts), tuple(counts.values()), replace(program, steps=steps, n_inputs=len(counts)))

    @property
    def halves(self) -> tuple[range, range]:
        middle = len(self.degrees) // 2
        return range(middle), range(middle, len(self.degrees))

    def monomials(self, half: range) -> list[tuple[int, ...]]:
        """Each monomial of a half, as the wave of each variable: 0 is 1, 2m - 1 is cos ma, and 2m is sin ma."""
        return list(itertools.product(*(range(2 * self.degrees[variable] + 1) for variable in half)))

    @functools.cached_property
    def grid(self) -> Tensor:
        """(points, variables), in radians, the last variable changing fastest."""
        return torch.tensor(list(itertools.product(*map(_nodes, self.degrees))), dtype=torch.float64)

    @functools.cached_property
    def _transforms(self) -> list[Tensor]:
        inverses = [torch.linalg.inv(waves(torch.from_numpy(_nodes(k)), k)).contiguous() for k in self.degrees]
        one = torch.ones(1, 1, dtype=torch.float64)
        return [functools.reduce(torch.kron, [inverses[variable] for variable in half], one) for half in self.halves]

    def interpolate(self, values: Tensor) -> Tensor:
        """Coefficients from the (points, outputs) values on the grid, wherever those were measured."""
        left, right = (transform.to(values) for transform in self._transforms)
        return left @ values.T.reshape(-1, len(left), len(right)) @ right.T

    def fixed_coefficients(self) -> Tensor:
        """The coefficients of a circuit without weights, in float64, with rounding noise set to zero."""
        values = StateVector(self.program)(self.grid, torch.zeros(self.program.n_weights, dtype=torch.float64))
        coefficients = self.interpolate(values)
        return coefficients * (coefficients.abs() > _ZERO)

    def support(self) -> Tensor:
        """Which coefficients can be other than zero, whatever the weights."""
        # Giving every trained rotation its own random angle can only add terms, and works for weights of any scale.
        steps = self.program.steps
        free = tuple(
            step._replace(angle=step.angle.part("x") + own) if step.angle.part("w").terms else step
            for step, own in zip(steps, weights(len(steps)), strict=True)
        )
        engine = StateVector(replace(self.program, steps=free, n_weights=len(steps)))
        draws = torch.from_numpy(np.random.default_rng(0).uniform(0, math.tau, (3, len(steps))))
        return torch.stack([self.interpolate(engine(self.grid, w)).abs() > _ZERO for w in draws]).any(0)


def waves(angles: Tensor, degree: int) -> Tensor:
    """(batch,) to (batch, 2 degree + 1)."""
    multiples = [f(m * angles) for m in range(1, degree + 1) for f in (torch.cos, torch.sin)]
    return torch.stack([torch.ones_like(angles), *multiples], 1)


def _nodes(degree: int) -> np.ndarray:
    return np.arange(2 * degree + 1) * math.tau / (2 * degree + 1)
