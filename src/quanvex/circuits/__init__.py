"""Circuits as data, and ready-made ones."""

from quanvex.circuits.angles import Angle, inputs, weights
from quanvex.circuits.base import BaseCircuit, Gate
from quanvex.circuits.library import (
    bloch_readout,
    chain,
    cv_qnn,
    random_circuit,
    ring,
    ry_cx_circuit,
    ry_cx_layers,
    swap_test,
    tree,
    window_circuit,
    zz_circuit,
    zz_feature_map,
)
from quanvex.circuits.loading import READY, circuit_from_dict, load_circuit
from quanvex.circuits.noise import Noise
from quanvex.circuits.pennylane_bridge import from_pennylane
from quanvex.circuits.photonic import PhotonicCircuit
from quanvex.circuits.qasm import to_qasm
from quanvex.circuits.qiskit_bridge import from_qiskit
from quanvex.circuits.qubit import Circuit

__all__ = [
    "READY",
    "Angle",
    "BaseCircuit",
    "Circuit",
    "Gate",
    "Noise",
    "PhotonicCircuit",
    "bloch_readout",
    "chain",
    "circuit_from_dict",
    "cv_qnn",
    "from_pennylane",
    "from_qiskit",
    "inputs",
    "load_circuit",
    "random_circuit",
    "ring",
    "ry_cx_circuit",
    "ry_cx_layers",
    "swap_test",
    "to_qasm",
    "tree",
    "weights",
    "window_circuit",
    "zz_circuit",
    "zz_feature_map",
]
