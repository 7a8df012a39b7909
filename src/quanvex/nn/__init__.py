"""PyTorch layers that run a circuit."""

from quanvex.nn.dense import QuantumLayer
from quanvex.nn.quanv import Quanv2d

__all__ = ["QuantumLayer", "Quanv2d"]
