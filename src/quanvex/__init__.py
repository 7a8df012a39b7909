"""Quanvex: hybrid quantum-classical classifiers for medical images, measured against classical controls.

Names load on first use, so importing the package does not load PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from quanvex import circuits, nn
    from quanvex.analysis import analyse
    from quanvex.circuits import (
        Circuit,
        Noise,
        PhotonicCircuit,
        from_pennylane,
        from_qiskit,
        inputs,
        load_circuit,
        to_qasm,
        weights,
    )
    from quanvex.engines.backends import QiskitBackend
    from quanvex.errors import QuanvexError
    from quanvex.images import read_image
    from quanvex.training.adaptive import AdaptiveSGD
    from quanvex.workflows.evaluate import evaluate
    from quanvex.workflows.export import export
    from quanvex.workflows.inspect import inspect
    from quanvex.workflows.predict import load
    from quanvex.workflows.reproduce import reproduce
    from quanvex.workflows.search import search
    from quanvex.workflows.train import train

__version__ = "0.3.0"

__all__ = [
    "AdaptiveSGD",
    "Circuit",
    "Noise",
    "PhotonicCircuit",
    "QiskitBackend",
    "QuanvexError",
    "analyse",
    "circuits",
    "evaluate",
    "export",
    "from_pennylane",
    "from_qiskit",
    "inputs",
    "inspect",
    "load",
    "load_circuit",
    "nn",
    "read_image",
    "reproduce",
    "search",
    "to_qasm",
    "train",
    "weights",
]

_HOMES = {
    "AdaptiveSGD": "training.adaptive",
    "Circuit": "circuits",
    "Noise": "circuits",
    "PhotonicCircuit": "circuits",
    "QiskitBackend": "engines.backends",
    "QuanvexError": "errors",
    "analyse": "analysis",
    "evaluate": "workflows.evaluate",
    "export": "workflows.export",
    "from_pennylane": "circuits",
    "from_qiskit": "circuits",
    "inputs": "circuits",
    "inspect": "workflows.inspect",
    "load": "workflows.predict",
    "load_circuit": "circuits",
    "read_image": "images",
    "reproduce": "workflows.reproduce",
    "search": "workflows.search",
    "to_qasm": "circuits",
    "train": "workflows.train",
    "weights": "circuits",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"quanvex.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"quanvex.{name}")
    raise AttributeError(f"module 'quanvex' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
