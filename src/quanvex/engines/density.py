"""The engine for depolarising noise, which works in the Heisenberg picture and the basis of Pauli strings.

Each observable is carried back through the gates. A gate is then a real matrix (its Pauli transfer matrix), and noise
of probability p shrinks every string that acts on one of the gate's qubits by 1 - 4p/3.

A qubit has an axis only from its last gate that matters back to its first, where it meets |0>. Samples get an axis only
at a gate that reads an input, so the gates after the encoding run once for a whole batch.
"""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from quanvex.circuits import Circuit, Gate
from quanvex.circuits.observables import PAULI_MATRICES
from quanvex.engines.pauli import rotations_of
from quanvex.errors import QuanvexError

MAX_QUBITS = 10

_MOST_ENTRIES = 1 << 25  # held at once
_LETTERS = "IXYZ"
_ZERO_STATE = np.array([1.0, 0, 0, 1])  # the expectation values of I, X, Y and Z in |0>
_IDENTITY = np.array([1.0, 0, 0, 0])  # the operator I, as coefficients of I, X, Y and Z


class Density:
    """The engine for qubit circuits with depolarising noise of probability `depolarising` after every gate."""

    name = "density matrix"

    def __init__(self, circuit: Circuit, depolarising: float) -> None:
        self._circuit = circuit
        self._shrink = 1 - 4 * depolarising / 3
        self._read_wires = sorted({wire for observable in circuit.observables for wire in observable.wires})
        # Only gates in the readout's light cone matter, since a gate and its noise leave the identity alone.
        light_cone = set(self._read_wires)
        self._gates: list[Gate] = []  # from the last to the first
        for gate in reversed(circuit.gates):
            if light_cone.intersection(gate.wires):
                light_cone.update(gate.wires)
                self._gates.append(gate)
        if len(light_cone) > MAX_QUBITS:
            raise QuanvexError(
                f"Depolarising noise is simulated for up to {MAX_QUBITS} qubits that can affect the readout, but this "
                f"circuit has {len(light_cone)}. Shots and readout error have no such limit."
            )
        # For each wire, the position in `_gates` of the first gate that acts on it in time.
        self._first_gate = {wire: position for position, gate in enumerate(self._gates) for wire in gate.wires}
        self._rows_at_once = max(1, _MOST_ENTRIES // self._peak_entries(None))
        self._rotations = [rotations_of(gate) for gate in self._gates]
        # The coefficient of each Pauli string in each observable, with one axis for each wire that is read.
        self._observables = np.zeros((circuit.n_outputs, *[4] * len(self._read_wires)), np.float64)
        for output, observable in enumerate(circuit.observables):
            for coefficient, factors in observable.terms:
                letters = dict(factors)
                string = [_LETTERS.index(letters.get(wire, "I")) for wire in self._read_wires]
                self._observables[output, *string] += coefficient

    def __call__(self, x: Tensor, w: Tensor) -> Tensor:
        """Return the (batch, n_outputs) values at inputs (batch, n_inputs) and weights (n_weights,)."""

        def run(rows: Tensor) -> Tensor:
            inputs = {number: rows[:, number] for number in range(self._circuit.n_inputs)}
            values = self._run(inputs, w, 1).expand(rows.shape[0], -1)
            return values + 0 * rows.sum(1, keepdim=True)  # keeps the inputs in the graph, even if none is read

        if torch.compiler.is_exporting():
            return run(x)
        return torch.cat([run(rows) for rows in x.split(self._rows_at_once)])

    def fits_grid(self, sizes: Sequence[int]) -> bool:
        """Say whether `on_grid` stays within the memory limit, if input k takes `sizes[k]` values."""
        return self._peak_entries(sizes) <= 4 * _MOST_ENTRIES

    def on_grid(self, nodes: Sequence[Tensor], w: Tensor) -> Tensor:
        """Return (points, n_outputs) values at all combinations of the inputs' `nodes`, the last changing fastest."""
        inputs = {}
        for number, input_nodes in enumerate(nodes):
            later_axes = [1] * (len(nodes) - 1 - number)
            inputs[number] = input_nodes.to(w).reshape(-1, *later_axes)
        values = self._run(inputs, w, len(nodes)).expand(*map(len, nodes), -1)
        return values.reshape(-1, self._circuit.n_outputs)

    def _peak_entries(self, sizes: Sequence[int] | None) -> int:
        """Return the most entries held at once for a grid of these sizes or, without any, for each row of a batch."""
        open_wires = set(self._read_wires)
        inputs_met: set[int] = set()
        peak = 1
        for position, gate in enumerate(self._gates):
            open_wires |= set(gate.wires)
            open_wires -= {wire for wire in gate.wires if self._first_gate[wire] == position}
            for angle in gate.angles:
                inputs_met |= {number for kind, number in angle.symbols if kind == "x"}
            if sizes is not None:
                points = math.prod(sizes[number] for number in inputs_met)
            elif inputs_met:
                points = 1
            else:
                continue  # up to here, all rows share one tensor
            peak = max(peak, points * self._circuit.n_outputs * 4 ** len(open_wires))
        return peak

    def _run(self, inputs: dict[int, Tensor], w: Tensor, batch_axes: int) -> Tensor:
        """Return (*batch, n_outputs) values, for inputs that broadcast against each other over `batch_axes` axes.

        On the way, `observables` has the shape (*batch, n_outputs, 4, ..., 4), with a 4 for each of `open_wires`.
        """
        n_outputs = self._circuit.n_outputs
        observables = _with_leading_axes(w.new_tensor(self._observables), batch_axes)
        observables = observables + 0 * w.sum()  # keeps the weights in the graph, even if none matters
        open_wires = list(self._read_wires)
        for position, gate in enumerate(self._gates):
            closing = tuple(self._first_gate[wire] == position for wire in gate.wires)
            opening = tuple(wire not in open_wires for wire in gate.wires)
            before, after = _around_gate(closing, opening, self._shrink)
            matrix = w.new_tensor(before)
            for axis, angle in self._rotations[position]:
                value = (w.new_zeros(()) + angle.value(inputs, w))[..., None, None]
                fixed_part, cos_part, sin_part = w.new_tensor(_rotation_parts(axis))
                matrix = matrix @ (fixed_part + value.cos() * cos_part + value.sin() * sin_part)
            matrix = matrix @ w.new_tensor(after)
            matrix = _with_leading_axes(matrix, batch_axes + 2 - matrix.ndim)

            # Move the axes of the gate's wires to the end, and apply the matrix to them.
            touched = [wire for wire in gate.wires if wire in open_wires]
            others = [wire for wire in open_wires if wire not in touched]
            order = [batch_axes + 1 + open_wires.index(wire) for wire in others + touched]
            observables = observables.permute(*range(batch_axes + 1), *order)
            flat = observables.reshape(*observables.shape[:batch_axes], n_outputs * 4 ** len(others), 4 ** len(touched))
            flat = torch.einsum("...rb,...ab->...ra", flat, matrix)
            open_wires = others + [wire for wire, closes in zip(gate.wires, closing, strict=True) if not closes]
            observables = flat.reshape(*flat.shape[:batch_axes], n_outputs, *[4] * len(open_wires))
        for _ in open_wires:  # these are read, but no gate touches them
            observables = observables @ w.new_tensor(_ZERO_STATE)
        return observables


def _with_leading_axes(tensor: Tensor, count: int) -> Tensor:
    """Return a view with `count` axes of size 1 in front."""
    return tensor[(None,) * count]


@functools.cache
def _rotation_parts(axis: str) -> np.ndarray:
    """Return the matrices F, C and S with which F + C cos a + S sin a carries an observable back through a rotation.

    For the rotation U = exp(-i a G / 2) about the Pauli string G = `axis`, any Pauli string P becomes

        U' P U = (P + GPG) / 2 + cos a (P - GPG) / 2 + sin a i (GP - PG) / 2

    The shape is (3, 4^k, 4^k) for k qubits, and column P of each matrix holds that part's Pauli coefficients.
    """
    products = itertools.product(PAULI_MATRICES, repeat=len(axis))
    strings = np.array([functools.reduce(np.kron, factors) for factors in products])
    generator = functools.reduce(np.kron, [PAULI_MATRICES[_LETTERS.index(letter)] for letter in axis])
    conjugated = generator @ strings @ generator
    commutator = 1j * (generator @ strings - strings @ generator)
    parts = np.array([strings + conjugated, strings - conjugated, commutator]) / 2
    return np.einsum("aij,pbji->pab", strings, parts).real / len(generator)


@functools.lru_cache(maxsize=256)
def _around_gate(closing: tuple[bool, ...], opening: tuple[bool, ...], shrink: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrices for what comes just before a gate in time, and just after it.

    Before it, a `closing` wire starts in |0>, which removes its axis. After it comes the noise, except that on an
    `opening` wire the observables are the identity so far, and get their axis here.
    """
    before = [_ZERO_STATE[None] if closes else np.eye(4) for closes in closing]
    after = [_IDENTITY[:, None] if opens else np.diag([1, shrink, shrink, shrink]) for opens in opening]
    return functools.reduce(np.kron, before), functools.reduce(np.kron, after)
