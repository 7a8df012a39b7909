"""Pick the cheapest exact engine for a circuit that runs once per row."""

import math
from typing import Any

import torch
from torch import Tensor

from quanvex.circuits import BaseCircuit, Circuit, PhotonicCircuit
from quanvex.engines.fock import Fock
from quanvex.engines.gaussian import Gaussian
from quanvex.engines.optics import effective, is_gaussian
from quanvex.engines.program import compile_circuit
from quanvex.engines.statevector import StateVector
from quanvex.errors import QuanvexError

RowEngine = StateVector | Gaussian | Fock

_SIZE_RANGE = 0.1


def require_readable(circuit: BaseCircuit) -> None:
    if not isinstance(circuit, BaseCircuit):
        raise QuanvexError(f"Expected a qx.Circuit or qx.PhotonicCircuit, but got a {type(circuit).__name__}.")
    if not circuit.observables:
        example = "Z0" if isinstance(circuit, Circuit) else "N0"
        raise QuanvexError(f'The circuit has no output. Say what to read, for example circuit.expect("{example}").')


def row_engine(circuit: BaseCircuit, cutoff: int | None = None) -> RowEngine:
    require_readable(circuit)
    if isinstance(circuit, PhotonicCircuit):
        if cutoff is not None:
            return Fock(circuit, cutoff)
        needed = effective(circuit)
        return Gaussian(needed) if is_gaussian(needed) else Fock(needed, None)
    if cutoff is not None:
        raise QuanvexError("A cutoff is for photonic circuits. Leave it out for qubits.")
    assert isinstance(circuit, Circuit)
    return StateVector(compile_circuit(circuit))


def random_weights(circuit: BaseCircuit, **options: Any) -> Tensor:
    """Uniform on [0, 2 pi), but within 0.1 of zero for the sizes of displacement, squeezing and Kerr gates."""
    sizes = {
        s for gate in circuit.gates if gate.name in ("displace", "squeeze", "kerr") for s in gate.angles[0].symbols
    }
    uniform = torch.rand(circuit.n_weights, **options)
    is_size = torch.tensor([("w", number) in sizes for number in range(circuit.n_weights)], dtype=torch.bool)
    return torch.where(is_size, _SIZE_RANGE * (2 * uniform - 1), math.tau * uniform)
