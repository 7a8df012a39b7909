"""Pick the cheapest exact engine for a circuit."""

import math
from typing import Any

import torch
from torch import Tensor

from quanvex.circuits import BaseCircuit, Circuit, PhotonicCircuit
from quanvex.engines.density import Density
from quanvex.engines.expansions import exact_expansion, noisy_expansion
from quanvex.engines.fock import Fock
from quanvex.engines.gaussian import Gaussian
from quanvex.engines.optics import effective, is_gaussian
from quanvex.engines.polynomial import Polynomial
from quanvex.engines.program import compile_circuit
from quanvex.engines.statevector import StateVector
from quanvex.errors import QuanvexError

RowEngine = StateVector | Density | Gaussian | Fock

_SIZE_RANGE = 0.1


def require_readable(circuit: BaseCircuit) -> None:
    if not isinstance(circuit, BaseCircuit):
        raise QuanvexError(f"Expected a qx.Circuit or qx.PhotonicCircuit, but got a {type(circuit).__name__}.")
    if not circuit.observables:
        example = "Z0" if isinstance(circuit, Circuit) else "N0"
        raise QuanvexError(f'The circuit has no output. Say what to read, for example circuit.expect("{example}").')


def row_engine(circuit: BaseCircuit, cutoff: int | None = None, depolarising: float = 0.0) -> RowEngine:
    require_readable(circuit)
    if isinstance(circuit, PhotonicCircuit):
        if cutoff is not None:
            return Fock(circuit, cutoff)
        needed = effective(circuit)
        return Gaussian(needed) if is_gaussian(needed) else Fock(needed, None)
    if cutoff is not None:
        raise QuanvexError("A cutoff is for photonic circuits. Leave it out for qubits.")
    assert isinstance(circuit, Circuit)
    return Density(circuit, depolarising) if depolarising else StateVector(compile_circuit(circuit))


def patch_engine(circuit: BaseCircuit, depolarising: float = 0.0) -> Polynomial | RowEngine:
    """The polynomial, unless the circuit has none or the state vector takes less work per patch."""
    if isinstance(circuit, Circuit):
        program = compile_circuit(circuit)
        expansion = noisy_expansion(circuit, depolarising) if depolarising else exact_expansion(program)
        # A state entry is loaded, updated and stored, and each rotation needs a sine; a term is one multiply-add.
        most_terms = math.inf if depolarising else 2 * program.cost + 16 * len(program.steps) + 100
        if expansion and expansion.support.sum() <= most_terms:
            return Polynomial(expansion, circuit.n_inputs)
    return row_engine(circuit, None, depolarising)


def random_weights(circuit: BaseCircuit, **options: Any) -> Tensor:
    """Uniform on [0, 2 pi), but within 0.1 of zero for the sizes of displacement, squeezing and Kerr gates."""
    sizes = {
        s for gate in circuit.gates if gate.name in ("displace", "squeeze", "kerr") for s in gate.angles[0].symbols
    }
    uniform = torch.rand(circuit.n_weights, **options)
    is_size = torch.tensor([("w", number) in sizes for number in range(circuit.n_weights)], dtype=torch.bool)
    return torch.where(is_size, _SIZE_RANGE * (2 * uniform - 1), math.tau * uniform)
