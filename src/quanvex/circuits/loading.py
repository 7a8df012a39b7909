"""A circuit from its name or its file."""

import json
import os
import runpy
import traceback
from collections.abc import Callable
from pathlib import Path

from quanvex.circuits import library
from quanvex.circuits.qubit import Circuit
from quanvex.errors import QuanvexError

READY: dict[str, Callable[[], Circuit]] = {
    "ring": library.ring,
    "tree": library.tree,
    "chain": library.chain,
    "swap-test": library.swap_test,
    "ry-cx": library.ry_cx_circuit,
    "zz": library.zz_circuit,
    "random": library.random_circuit,
}


def load_circuit(source: str | os.PathLike[str]) -> Circuit:
    """A ready circuit by name, a JSON file, or a Python file that is run and must define `circuit`."""
    if isinstance(source, str) and source in READY:
        return READY[source]()
    path = Path(source).expanduser()
    if not path.is_file():
        raise QuanvexError(f"{source} is neither a circuit file nor a ready circuit ({', '.join(READY)}).")
    if path.suffix.lower() == ".py":
        return _from_script(path)
    try:
        return Circuit.from_dict(json.loads(path.read_bytes()))
    except QuanvexError as error:
        raise QuanvexError(f"{path}: {error}") from None
    except ValueError as error:
        raise QuanvexError(f"{path} is not a circuit in JSON or a .py file: {error}.") from None


def _from_script(path: Path) -> Circuit:
    try:
        circuit = runpy.run_path(str(path)).get("circuit")
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise QuanvexError(f"{where}: {type(error).__name__}: {error}") from error
    if not isinstance(circuit, Circuit):
        raise QuanvexError(f"{path} must set a variable `circuit` to a qx.Circuit.")
    return circuit
