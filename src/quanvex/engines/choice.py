"""Pick the cheapest exact engine for a circuit."""

import math
from typing import Any

import torch
from torch import Tensor

from quanvex.circuits import BaseCircuit, Circuit, Noise, PhotonicCircuit
from quanvex.circuits.angles import Symbol
from quanvex.engines.density import Density
from quanvex.engines.expansions import exact_expansion, noisy_expansion
from quanvex.engines.fock import Fock
from quanvex.engines.gaussian import Gaussian
from quanvex.engines.optics import is_gaussian, prune_gates
from quanvex.engines.polynomial import Polynomial
from quanvex.engines.prepared import Prepared, repeats_products
from quanvex.engines.preparing import needs_preparing
from quanvex.engines.program import compile_circuit
from quanvex.engines.statevector import StateVector
from quanvex.errors import QuanvexError

# An engine that maps inputs (batch, n_inputs) and weights (n_weights,) to outputs (batch, n_outputs).
RowEngine = StateVector | Density | Prepared | Gaussian | Fock

_GATES_WITH_SIZE = ("displace", "squeeze", "kerr")  # their first parameter is a size, and no periodic angle
_SIZE_RANGE = 0.1
_NO_NOISE = Noise()


def require_readable(circuit: BaseCircuit) -> None:
    """Raise a `QuanvexError` unless this is a circuit with at least one output."""
    if not isinstance(circuit, BaseCircuit):
        raise QuanvexError(f"Expected a qx.Circuit or qx.PhotonicCircuit, but got a {type(circuit).__name__}.")
    if not circuit.observables:
        example = "Z0" if isinstance(circuit, Circuit) else "N0"
        raise QuanvexError(f'The circuit has no output. Say what to read, for example circuit.expect("{example}").')


def row_engine(circuit: BaseCircuit, cutoff: int | None = None, noise: Noise = _NO_NOISE) -> RowEngine:
    """Return the engine that runs the circuit once for each row of a batch. A `cutoff` forces the Fock engine.

    Of the `noise`, an engine has what acts on gates. The rest is the detector's.
    """
    require_readable(circuit)
    if isinstance(circuit, PhotonicCircuit):
        if cutoff is not None:
            return Fock(circuit, cutoff, noise.largest_squeezing)
        pruned = prune_gates(circuit)
        if is_gaussian(pruned):
            return Gaussian(pruned, noise.largest_squeezing)
        return Fock(pruned, None, noise.largest_squeezing)
    if cutoff is not None:
        raise QuanvexError("A cutoff is for photonic circuits. Leave it out for qubits.")
    assert isinstance(circuit, Circuit)
    if needs_preparing(circuit) or repeats_products(circuit):
        return Prepared(circuit, noise.depolarising)
    return Density(circuit, noise.depolarising) if noise.depolarising else StateVector(compile_circuit(circuit))


def patch_engine(circuit: BaseCircuit, noise: Noise = _NO_NOISE) -> Polynomial | RowEngine:
    """Return the engine for a quanvolution: the polynomial, unless there is none or the state vector is cheaper."""
    if isinstance(circuit, Circuit) and noise.depolarising:
        # Take any polynomial, since a density matrix for each patch is so costly.
        if expansion := noisy_expansion(circuit, noise.depolarising):
            return Polynomial(expansion, circuit.n_inputs)
    elif isinstance(circuit, Circuit) and not needs_preparing(circuit):
        program = compile_circuit(circuit)
        expansion = exact_expansion(program)
        # This is the state vector's work per patch, in units of one term of the polynomial (a multiply-add): each
        # entry of the state is loaded, updated and stored, and each rotation needs a sine.
        most_terms = 1.5 * program.cost + 16 * len(program.steps) + 100
        if expansion and expansion.support.sum() <= most_terms:
            return Polynomial(expansion, circuit.n_inputs, StateVector(program))
    return row_engine(circuit, None, noise)


def random_weights(circuit: BaseCircuit, **options: Any) -> Tensor:
    """Draw (n_weights,) starting weights. `options` go to `torch.rand`.

    They are uniform on [0, 2 pi), but within 0.1 of zero for the sizes of displacement, squeezing and Kerr gates.
    """
    sizes: set[Symbol] = set()
    for gate in circuit.gates:
        if gate.name in _GATES_WITH_SIZE:
            sizes |= gate.angles[0].symbols
    uniform = torch.rand(circuit.n_weights, **options)
    is_size = torch.tensor([Symbol("w", number) in sizes for number in range(circuit.n_weights)], dtype=torch.bool)
    return torch.where(is_size, _SIZE_RANGE * (2 * uniform - 1), math.tau * uniform)
