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
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from quanvex.circuits import Angle, Circuit, inputs

MOST_POINTS = 3**9


@dataclass(frozen=True, eq=False)
class Series:
    variables: tuple[Angle, ...]
    degrees: tuple[int, ...]

    @property
    def points(self) -> int:
        return math.prod(2 * degree + 1 for degree in self.degrees)

    @property
    def halves(self) -> tuple[range, range]:
        middle = len(self.degrees) // 2
        return range(middle), range(middle, len(self.degrees))

    def monomials(self, half: range) -> list[tuple[int, ...]]:
        """Each monomial of a half, as the wave of each variable: 0 is 1, 2m - 1 is cos ma, and 2m is sin ma."""
        return list(itertools.product(*(range(2 * self.degrees[variable] + 1) for variable in half)))

    @functools.cached_property
    def nodes(self) -> list[Tensor]:
        """Each variable's values, in radians."""
        return [torch.arange(2 * k + 1, dtype=torch.float64) * math.tau / (2 * k + 1) for k in self.degrees]

    @functools.cached_property
    def grid(self) -> Tensor:
        """(points, variables), the last variable changing fastest."""
        return torch.tensor(list(itertools.product(*(own.tolist() for own in self.nodes))), dtype=torch.float64)

    @functools.cached_property
    def _transforms(self) -> list[Tensor]:
        inverses = [torch.linalg.inv(waves(*own)).contiguous() for own in zip(self.nodes, self.degrees, strict=True)]
        one = torch.ones(1, 1, dtype=torch.float64)
        return [functools.reduce(torch.kron, [inverses[variable] for variable in half], one) for half in self.halves]

    def interpolate(self, values: Tensor) -> Tensor:
        """Coefficients from the (points, outputs) values on the grid, wherever those were measured."""
        left, right = (transform.to(values) for transform in self._transforms)
        return left @ values.T.reshape(-1, len(left), len(right)) @ right.T


def factored(angles: Sequence[Angle]) -> tuple[Series, list[Angle]] | None:
    """The series of rotations by these angles, and the angles with its variables as their inputs.

    None if an input is multiplied by a weight, or the grid would be too large.
    """
    if any(angle.part("x", "w").terms for angle in angles):
        return None
    parts = [angle.part("x") for angle in angles]
    signs = [-1 if part.terms and part.terms[0][1] < 0 else 1 for part in parts]
    counts = Counter(sign * part for sign, part in zip(signs, parts, strict=True) if part.terms)
    series = Series(tuple(counts), tuple(counts.values()))
    if series.points > MOST_POINTS:
        return None
    stand_ins = dict(zip(counts, inputs(len(counts)), strict=True))
    return series, [
        angle - part + sign * stand_ins.get(sign * part, Angle())
        for angle, sign, part in zip(angles, signs, parts, strict=True)
    ]


def factored_circuit(circuit: Circuit) -> tuple[Series, Circuit] | None:
    """As `factored`, with every gate kept as it is written, for noise and for devices."""
    # A controlled rotation is two rotations by half its angle.
    pieces = [2 if gate.name.startswith("cr") else 1 for gate in circuit.gates]
    halves = [a / n for gate, n in zip(circuit.gates, pieces, strict=True) for a in gate.angles for _ in range(n)]
    if (found := factored(halves)) is None:
        return None
    series, angles = found[0], iter(found[1])
    over_variables = circuit.rebuilt(
        gate._replace(angles=tuple(sum(itertools.islice(angles, n), Angle()) for _ in gate.angles))
        for gate, n in zip(circuit.gates, pieces, strict=True)
    )
    over_variables.n_inputs = len(series.variables)
    return series, over_variables


def waves(angles: Tensor, degree: int) -> Tensor:
    """(batch,) to (batch, 2 degree + 1)."""
    multiples = [f(m * angles) for m in range(1, degree + 1) for f in (torch.cos, torch.sin)]
    return torch.stack([torch.ones_like(angles), *multiples], 1)
