"""Quantum devices, and simulators that stand in for them."""

import os
from pathlib import Path
from typing import Any

from quanvex.backends.base import Backend
from quanvex.backends.ledger import Ledger
from quanvex.backends.on_pennylane import pennylane_backend, pennylane_named
from quanvex.backends.on_qiskit import QiskitBackend, qiskit_named
from quanvex.circuits import Noise
from quanvex.circuits.loading import variable_of_script
from quanvex.errors import QuanvexError, option
from quanvex.progress import Reporter

__all__ = ["Backend", "QiskitBackend", "as_backend", "open_ledger"]

DEFAULT_SHOTS = 4096


def open_ledger(backend: Any, shots: int | None, mitigate: object, folder: Path, reporter: Reporter) -> Ledger | None:
    """Check a request for a backend, and return the ledger of its jobs. Without a backend there is none."""
    if backend is None:
        if shots is not None:
            raise QuanvexError(
                f"{option('shots')} is for a {option('backend')}. To simulate shots, use "
                f"{option('sweep', {'shots': 100})} or {option('settings', {'shots': 100})}."
            )
        if mitigate is not None:
            raise QuanvexError(f"{option('mitigate')} is for a {option('backend')}.")
        return None
    checked = Noise(shots=DEFAULT_SHOTS if shots is None else shots).shots
    assert checked is not None
    return Ledger(as_backend(backend), int(checked), folder, reporter)


def as_backend(given: Any) -> Backend:
    """Make a backend of a name, a Python file that sets `backend`, or an object of PennyLane's or Qiskit's."""
    if isinstance(given, str | os.PathLike):
        library, _, name = os.fspath(given).strip().partition(":")
        if library.lower() in ("pennylane", "qiskit") and name:
            return pennylane_named(name) if library.lower() == "pennylane" else qiskit_named(name)
        path = Path(given).expanduser()
        if path.suffix.lower() != ".py" or not path.is_file():
            raise QuanvexError(
                "A backend is pennylane:DEVICE, qiskit:aer, qiskit:fake_NAME, or a Python file that sets the variable "
                f"`backend`, but got {given}."
            )
        given = variable_of_script(path, "backend")
    if isinstance(given, Backend):
        return given
    libraries = {kind.__module__.partition(".")[0] for kind in type(given).__mro__}
    if "pennylane" in libraries and hasattr(given, "execute"):
        return pennylane_backend(given)
    if libraries & {"qiskit", "qiskit_ibm_runtime"} and hasattr(given, "run"):
        return QiskitBackend(given)
    raise QuanvexError(
        f"A backend is a PennyLane device, or a Qiskit Estimator or backend, not a {type(given).__name__}."
    )
