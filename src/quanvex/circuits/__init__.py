"""Circuits as data, and ready-made ones."""

from quanvex.circuits.angles import Angle, inputs, weights
from quanvex.circuits.library import (
    chain,
    random_circuit,
    ring,
    ry_cx_circuit,
    ry_cx_layers,
    swap_test,
    tree,
    zz_circuit,
    zz_feature_map,
)
from quanvex.circuits.loading import READY, load_circuit
from quanvex.circuits.qubit import Circuit, Gate

__all__ = [
    "READY",
    "Angle",
    "Circuit",
    "Gate",
    "chain",
    "inputs",
    "load_circuit",
    "random_circuit",
    "ring",
    "ry_cx_circuit",
    "ry_cx_layers",
    "swap_test",
    "tree",
    "weights",
    "zz_circuit",
    "zz_feature_map",
]
