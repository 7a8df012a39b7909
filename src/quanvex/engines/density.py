"""The engine for depolarising noise: each observable is carried back through the gates, in the basis of Pauli strings.

There a gate is a real matrix, and the noise shrinks every string that acts on one of its qubits by 1 - 4p/3. A qubit
has an axis only from its last gate that matters back to its first, where it meets |0>. Samples get an axis only at a
gate that reads an input, so the gates after the encoding run once for a whole batch.
"""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from quanvex.circuits import Circuit
from quanvex.engines.pauli import rotations_of
from quanvex.errors import QuanvexError

MAX_QUBITS = 10

_MOST_ENTRIES = 1 << 25  # held at once
_LETTERS = "IXYZ"
_MATRICES = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
_AT_REST, _IDENTITY = np.array([1.0, 0, 0, 1]), np.array([1.0, 0, 0, 0])


class Density:
    """Maps inputs (batch, n_inputs) and weights (n_weights,) to (batch, n_outputs)."""

    name = "density matrix"

    def __init__(self, circuit: Circuit, depolarising: float) -> None:
        self._circuit, self._shrink = circuit, 1 - 4 * depolarising / 3
        self._read = sorted({wire for observable in circuit.observables for wire in observable.wires})
        watched, self._gates = set(self._read), []
        for gate in reversed(circuit.gates):  # a gate and its noise leave the identity alone
            if watched.intersection(gate.wires):
                watched.update(gate.wires)
                self._gates.append(gate)
        if len(watched) > MAX_QUBITS:
            raise QuanvexError(
                f"Depolarising noise is simulated for up to {MAX_QUBITS} qubits that can affect the readout, but this "
                f"circuit has {len(watched)}. Shots and readout error have no such limit."
            )
        self._first = {wire: at for at, gate in enumerate(self._gates) for wire in gate.wires}
        self._rows_at_once = max(1, _MOST_ENTRIES // self._peak(None))
        self._rotations = [rotations_of(gate) for gate in self._gates]
        self._start = np.zeros((circuit.n_outputs, *[4] * len(self._read)), np.float64)
        for output, observable in enumerate(circuit.observables):
            for coefficient, factors in observable.terms:
                letters = (_LETTERS.index(dict(factors).get(wire, "I")) for wire in self._read)
                self._start[output, *letters] += coefficient

    def __call__(self, x: Tensor, w: Tensor) -> Tensor:
        def run(rows: Tensor) -> Tensor:
            inputs = {at: rows[:, at] for at in range(self._circuit.n_inputs)}
            return self._run(inputs, w, 1).expand(rows.shape[0], -1) + 0 * rows.sum(1, keepdim=True)

        if torch.compiler.is_exporting():
            return run(x)
        return torch.cat([run(rows) for rows in x.split(self._rows_at_once)])

    def fits_grid(self, sizes: Sequence[int]) -> bool:
        return self._peak(sizes) <= 4 * _MOST_ENTRIES

    def on_grid(self, nodes: Sequence[Tensor], w: Tensor) -> Tensor:
        """(points, n_outputs) for every combination of each input's values, the last input changing fastest."""
        inputs = {at: own.to(w).reshape(-1, *[1] * (len(nodes) - 1 - at)) for at, own in enumerate(nodes)}
        values = self._run(inputs, w, len(nodes)).expand(*map(len, nodes), -1)
        return values.reshape(-1, self._circuit.n_outputs)

    def _peak(self, sizes: Sequence[int] | None) -> int:
        """The most entries held for a grid of these sizes, or for each row of a batch."""
        opened, inputs, peak = set(self._read), set[int](), 1
        for at, gate in enumerate(self._gates):
            opened = (opened | set(gate.wires)) - {wire for wire in gate.wires if self._first[wire] == at}
            inputs |= {number for angle in gate.angles for kind, number in angle.symbols if kind == "x"}
            points = bool(inputs) if sizes is None else math.prod(sizes[number] for number in inputs)
            peak = max(peak, points * self._circuit.n_outputs * 4 ** len(opened))
        return peak

    def _run(self, inputs: dict[int, Tensor], w: Tensor, batch_axes: int) -> Tensor:
        """The inputs broadcast against each other, over `batch_axes` axes."""
        state, wires = w.new_tensor(self._start)[(None,) * batch_axes] + 0 * w.sum(), list(self._read)
        outputs = self._circuit.n_outputs
        for at, gate in enumerate(self._gates):
            closed = tuple(self._first[wire] == at for wire in gate.wires)
            fresh = tuple(wire not in wires for wire in gate.wires)
            before, after = _ends(closed, fresh, self._shrink)
            matrix = w.new_tensor(before)
            for axis, angle in self._rotations[at]:
                value = (w.new_zeros(()) + angle.value(inputs, w))[..., None, None]
                fixed, cos, sin = w.new_tensor(_rotation(axis))
                matrix = matrix @ (fixed + value.cos() * cos + value.sin() * sin)
            matrix = matrix @ w.new_tensor(after)
            matrix = matrix[(None,) * (batch_axes + 2 - matrix.ndim)]
            taken = [wire for wire in gate.wires if wire in wires]
            others = [wire for wire in wires if wire not in taken]
            order = [batch_axes + 1 + wires.index(wire) for wire in others + taken]
            state = state.permute(*range(batch_axes + 1), *order)
            flat = state.reshape(*state.shape[:batch_axes], outputs * 4 ** len(others), 4 ** len(taken))
            wires = others + [wire for wire, done in zip(gate.wires, closed, strict=True) if not done]
            state = torch.einsum("...rb,...ab->...ra", flat, matrix)
            state = state.reshape(*state.shape[:batch_axes], outputs, *[4] * len(wires))
        for _ in wires:  # read, but never touched by a gate
            state = state @ w.new_tensor(_AT_REST)
        return state


@functools.cache
def _rotation(axis: str) -> np.ndarray:
    """The fixed, cosine and sine parts of the matrix that carries an observable back through exp(-i a axis / 2)."""
    products = itertools.product(_MATRICES, repeat=len(axis))
    strings = np.array([functools.reduce(np.kron, factors) for factors in products])
    generator = functools.reduce(np.kron, [_MATRICES[_LETTERS.index(letter)] for letter in axis])
    mirrored, turned = generator @ strings @ generator, 1j * (generator @ strings - strings @ generator)
    parts = np.array([strings + mirrored, strings - mirrored, turned]) / 2
    return np.einsum("aij,pbji->pab", strings, parts).real / len(generator)


@functools.lru_cache(maxsize=256)
def _ends(closed: tuple[bool, ...], fresh: tuple[bool, ...], shrink: float) -> tuple[np.ndarray, np.ndarray]:
    """Before a gate, |0> on the qubits that start there. After it, the noise, or the identity on those not yet read."""
    before = [_AT_REST[None] if done else np.eye(4) for done in closed]
    after = [_IDENTITY[:, None] if new else np.diag([1, shrink, shrink, shrink]) for new in fresh]
    return functools.reduce(np.kron, before), functools.reduce(np.kron, after)
