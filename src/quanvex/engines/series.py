"""A circuit's outputs as trigonometric polynomials (finite Fourier series), recovered from runs on a grid.

If an expression a of the inputs is the angle of k rotations, every output is a combination of the 2k + 1 *waves*
1, cos a, sin a, ..., cos ka, sin ka. So 2k + 1 evenly spaced values of each such *variable* determine the outputs
everywhere: for a 2x2 patch, 3^4 = 81 runs.

The variables are split into a left and a right half. A *monomial* is a product of one wave for each variable of a half,
and coefficients are held as (outputs, left monomials, right monomials).
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from quanvex.circuits import Angle, Circuit, Gate, inputs
from quanvex.engines.preparing import needs_preparing

MOST_POINTS = 3**9


@dataclass(frozen=True, eq=False)
class Series:
    """The form of a circuit's trigonometric polynomial, without its coefficients."""

    variables: tuple[Angle, ...]  # expressions of the inputs
    degrees: tuple[int, ...]  # for each variable, the number of rotations by it

    @property
    def points(self) -> int:
        """The number of points on the grid, which is also the number of coefficients of each output."""
        return math.prod(2 * degree + 1 for degree in self.degrees)

    @property
    def halves(self) -> tuple[range, range]:
        """The positions of the variables in the left half, and of those in the right half."""
        middle = len(self.degrees) // 2
        return range(middle), range(middle, len(self.degrees))

    def monomials(self, half: range) -> list[tuple[int, ...]]:
        """List the monomials of these variables by each one's wave: 0 is 1, 2m - 1 is cos ma, and 2m is sin ma."""
        return list(itertools.product(*(range(2 * self.degrees[variable] + 1) for variable in half)))

    @functools.cached_property
    def nodes(self) -> list[Tensor]:
        """The values that each variable takes on the grid, in radians."""
        counts = [2 * degree + 1 for degree in self.degrees]
        return [torch.arange(count, dtype=torch.float64) * math.tau / count for count in counts]

    @functools.cached_property
    def grid(self) -> Tensor:
        """Every combination of the nodes, as (points, variables), with the last variable changing fastest."""
        points = itertools.product(*(nodes.tolist() for nodes in self.nodes))
        return torch.tensor(list(points), dtype=torch.float64)

    @functools.cached_property
    def _transforms(self) -> list[Tensor]:
        """For each half, the matrix from values at its nodes to coefficients of its monomials."""
        inverses = [
            torch.linalg.inv(waves(nodes, degree)).contiguous()
            for nodes, degree in zip(self.nodes, self.degrees, strict=True)
        ]
        one = torch.ones(1, 1, dtype=torch.float64)
        return [functools.reduce(torch.kron, [inverses[variable] for variable in half], one) for half in self.halves]

    def interpolate(self, values: Tensor) -> Tensor:
        """Return the coefficients, given the (points, outputs) values on the grid from a simulator or a device."""
        left, right = (transform.to(values) for transform in self._transforms)
        return left @ values.T.reshape(-1, len(left), len(right)) @ right.T


class SparseFit:
    """Least squares for a series with few terms, from a few random points in place of the whole grid.

    The fit is exact, since the values are those of a series with no other terms.
    """

    def __init__(self, series: Series, support: Tensor) -> None:
        """Prepare for the terms in the (outputs, left monomials, right monomials) mask `support`."""
        self._shape = support.shape
        self._positions = support.flatten().nonzero()[:, 0]
        self._outputs = self._positions // series.points
        draws = np.random.default_rng(0).uniform(0, math.tau, (self.count_points(support), len(series.degrees)))
        self.points = torch.from_numpy(draws)  # (points, variables)

        design = self.points.new_ones(len(self.points), len(self._positions))  # each term's value at each point
        digits = self._positions
        for variable, degree in reversed(list(enumerate(series.degrees))):
            design *= waves(self.points[:, variable], degree)[:, digits % (2 * degree + 1)]
            digits = digits // (2 * degree + 1)
        by_output = design.split(support.sum((1, 2)).tolist(), 1)
        self._solver = torch.cat([torch.linalg.pinv(columns) for columns in by_output])  # (terms, points)

    @staticmethod
    def count_points(support: Tensor) -> int:
        """Return how many points the fit takes: enough beyond an output's terms that rounding errors do not grow."""
        return 4 * int(support.sum((1, 2)).max()) + 32

    def interpolate(self, values: Tensor) -> Tensor:
        """Return the coefficients as `Series.interpolate` does, given the (points, outputs) values at `points`."""
        terms = (self._solver.to(values) @ values).gather(1, self._outputs.to(values.device)[:, None])[:, 0]
        zeros = values.new_zeros(self._shape.numel())
        return zeros.index_add(0, self._positions.to(values.device), terms).reshape(self._shape)


def factored_angles(angles: Sequence[Angle], *, by_input: bool = False) -> tuple[Series, list[Angle]] | None:
    """Return the series of rotations by these angles, and the angles rewritten with its variables as their inputs.

    For example, pi*x0 + w0 and -pi*x0 have one variable, pi*x0, of degree 2, and become x0 + w0 and -x0. Return None
    if an input is multiplied by a weight, or if the grid would be too large. The variables are in the order of their
    first rotations or, if `by_input`, in that of the inputs that they read.
    """
    if any(angle.part("x", "w").terms for angle in angles):
        return None
    input_parts = [angle.part("x") for angle in angles]
    degrees = Counter(_leading_sign(part) * part for part in input_parts if part.terms)
    variables = sorted(degrees, key=lambda variable: sorted(variable.symbols)) if by_input else list(degrees)
    series = Series(tuple(variables), tuple(degrees[variable] for variable in variables))
    if series.points > MOST_POINTS:
        return None
    new_inputs = dict(zip(series.variables, inputs(len(series.variables)), strict=True))
    rewritten = []
    for angle, part in zip(angles, input_parts, strict=True):
        sign = _leading_sign(part)
        rewritten.append(angle - part + sign * new_inputs.get(sign * part, Angle()))
    return series, rewritten


def _leading_sign(angle: Angle) -> int:
    """Return the sign of the first coefficient, so that an angle and its negative can be made the same variable."""
    if not angle.terms:
        return 1
    _, coefficient = angle.terms[0]
    return -1 if coefficient < 0 else 1


def factored_circuit(circuit: Circuit) -> tuple[Series, Circuit] | None:
    """Return the circuit's series, and the circuit with the variables as its inputs; or None, as `factored_angles`.

    Every gate stays as it is written, since noise and devices depend on that.
    """
    if needs_preparing(circuit):
        return None
    rotation_angles = []
    for gate in circuit.gates:
        pieces = _rotations_per_angle(gate)
        for angle in gate.angles:
            rotation_angles += [angle / pieces] * pieces
    factored = factored_angles(rotation_angles)
    if factored is None:
        return None
    series, rewritten = factored

    remaining = iter(rewritten)
    gates = []
    for gate in circuit.gates:
        pieces = _rotations_per_angle(gate)
        angles = tuple(sum(itertools.islice(remaining, pieces), Angle()) for _ in gate.angles)
        gates.append(gate._replace(angles=angles))
    over_variables = circuit.rebuilt(gates)
    over_variables.n_inputs = len(series.variables)
    return series, over_variables


def _rotations_per_angle(gate: Gate) -> int:
    """Return 2 for a controlled rotation, which is two rotations by half its angle, and otherwise 1."""
    return 2 if gate.name.startswith(("cr", "cu")) else 1


def waves(angles: Tensor, degree: int) -> Tensor:
    """Return 1, cos a, sin a, cos 2a, sin 2a, ... for (batch,) angles a, as (batch, 2 degree + 1)."""
    columns = [torch.ones_like(angles)]
    for multiple in range(1, degree + 1):
        columns += [torch.cos(multiple * angles), torch.sin(multiple * angles)]
    return torch.stack(columns, 1)
