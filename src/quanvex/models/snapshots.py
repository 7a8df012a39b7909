"""A function without a file, as in a notebook: its fingerprint, and a pickle of it with all that it reads."""

import dis
import functools
import hashlib
import io
import pickle
import random
import re
import sys
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path, PurePath
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import torch

from quanvex.data.dataset import LabelledRows
from quanvex.errors import QuanvexError, listing
from quanvex.files import digest
from quanvex.models.user_code import UserCode, global_names, is_installed, is_loose
from quanvex.nn.swapping import quantum_layers

NAME = "build"  # of the function in a snapshot's module
_FILE = "snapshot.py"
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_MOST_CONSTANTS = 20_000  # in an array that is no module's. A larger one is taken for images or their features.
_CHANGING = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator, uuid.UUID)
# What PennyLane's QNodes and devices keep of their last call. It may be some patients' features.
_LAST_CALL = {"_tape", "_qfunc_output", "_statevector", "_state_cache", "_wire_map"}
_CACHES = {"__module__", "_sv_init_kwargs", "_gradient_circuit_cache"}
_DATA = (LabelledRows, pd.DataFrame, pd.Series, torch.utils.data.Dataset, torch.utils.data.DataLoader)


def take_snapshot(function: Callable[..., Any]) -> UserCode:
    """Return code that holds the function as it is now. Its digest changes with the function or what that reads."""
    description = _Description()
    mark = digest(description.of(function))
    if description.data:
        raise QuanvexError(
            f"The model's function reads {description.data[0]}, which looks like data. All that it reads is saved in "
            "model/, which is passed on. Write what it needs of that as a plain number or a setting."
        )
    if description.built:
        raise QuanvexError(
            f"The model's function reads {description.built[0]}, a quantum module whose weights may have seen the test "
            "images. Make the layers within the function."
        )
    text = (
        '"""The model was built by a function without a file. The pickle beside this file holds it."""\n\n'
        f"PYTHON = {_PYTHON!r}\nFINGERPRINT = {mark!r}\n"
    )
    text += "".join(f"import {name}\n" for name in sorted(description.imported))
    known = UserCode({_FILE: text}, {_FILE: Path(_FILE)})
    code = UserCode.read(Path.cwd(), _FILE, known)  # This adds the files of those imports.
    return UserCode(code.texts, code.paths, _pickled(function), frozenset(description.texts))


def require_no_names(code: UserCode, names: Iterable[str]) -> None:
    """Refuse a snapshot that holds one of these patient IDs or file names."""
    names = {name for name in names if len(name) > 2 and not name.isdecimal()}  # Others may be any text in the code.
    if found := sorted(text for text in code.held_texts if {text, text.rpartition("/")[2]} & names):
        raise QuanvexError(
            f"The model's function reads a variable that holds {listing(found, 3)}, of this data. All that it reads is "
            "saved in model/, which is passed on. Write what it needs of that variable as a plain number or a setting."
        )


def restore(snapshot: bytes, python: str, builtins: dict[str, Any]) -> Any:
    """Return the function of a snapshot that this version of Python took. That runs its author's code.

    Its functions get these `builtins`, through which they import the copies of the user's files.
    """
    if python != _PYTHON:
        raise QuanvexError(
            f"The model's function was saved under Python {python}, and this is {_PYTHON}. Define the function again, "
            "and give it as build= to qx.load, qx.evaluate or qx.export."
        )
    return _Unpickler(snapshot, builtins).load()


class _Unpickler(pickle.Unpickler):
    def __init__(self, snapshot: bytes, builtins: dict[str, Any]) -> None:
        super().__init__(io.BytesIO(snapshot))
        self._builtins = builtins

    def persistent_load(self, name: Any) -> Any:
        return functools.partial(_function, self._builtins)


def _function(builtins: dict[str, Any], code: CodeType, namespace: dict[str, Any], *details: Any) -> FunctionType:
    namespace["__builtins__"] = builtins  # A function keeps those that it is made with.
    return FunctionType(code, namespace, *details)


def fingerprint(function: Callable[..., Any]) -> str:
    """Hash a function's code and all that it reads, but not its place in a file or a notebook."""
    return digest(_Description().of(function))


def _pickled(function: Callable[..., Any]) -> bytes:
    file = io.BytesIO()
    registered = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as restore_registry:
        for name, module in list(sys.modules.items()):  # A worker, or another machine, may lack the user's modules.
            if name not in registered and _is_users(name) and (hasattr(module, "__quanvex_file__") or is_loose(name)):
                cloudpickle.register_pickle_by_value(module)
                restore_registry.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            _Pickler(file).dump(function)
        except Exception as error:  # Any object may refuse in its own way.
            raise QuanvexError(
                f"The model's function reads something that cannot be saved ({error}). Make that within the function."
            ) from error
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def persistent_id(self, value: Any) -> str | None:
        return "function" if value is _function else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.nn.Module) and (outputs := _kept_outputs(value)):
            return object.__new__, (type(value),), vars(value) | dict.fromkeys(outputs)
        if not isinstance(value, type) and (remembered := _last_call(value)):
            return object.__new__, (type(value),), vars(value) | dict.fromkeys(remembered)
        reduced = super().reducer_override(value)
        if isinstance(value, FunctionType) and isinstance(reduced, tuple):
            return _function, *reduced[1:]
        if isinstance(value, type) and isinstance(reduced, tuple):
            # With its tracking ID, loading would overwrite the user's own class and cut it off from their variables.
            maker, arguments, *rest = reduced
            return maker, tuple(None if _is_tracking_id(argument) else argument for argument in arguments), *rest
        return reduced


def _last_call(value: Any) -> set[str]:
    """Return the attributes in which an object of PennyLane remembers its last call."""
    if not str(type(value).__module__).startswith("pennylane"):
        return set()
    return _LAST_CALL & getattr(value, "__dict__", {}).keys()


def _kept_outputs(module: torch.nn.Module) -> list[str]:
    """Return the attributes in which a module keeps something that it computed from its last inputs."""
    return [name for name, value in vars(module).items() if isinstance(value, torch.Tensor) and not value.is_leaf]


def _is_tracking_id(value: Any) -> bool:
    return isinstance(value, str) and re.fullmatch("[0-9a-f]{32}", value) is not None


def _is_users(module_name: str | None) -> bool:
    """Say whether a module is neither Python's, nor ours, nor an installed library's."""
    top = (module_name or "__main__").partition(".")[0]
    if top == "quanvex" or (top in sys.stdlib_module_names and top != "__main__"):
        return False
    module = sys.modules.get(module_name or "") or sys.modules.get(top)
    if top == "__main__" or module is None:
        return True
    places = [vars(module).get("__file__"), *vars(module).get("__path__", ())]
    if not any(places) and module_name != top:  # It is part of a library's compiled extension.
        return _is_users(top)
    return not any(place and is_installed(Path(place)) for place in places)


class _Description:
    """A walk over objects that turns them into JSON. It follows the user's code, and only names a library's.

    Attributes:
        data: The names under which it met what looks like a data set.
        built: The names under which it met a module with a quantum layer's weights.
        texts: The texts that it met in variables.
        imported: The user's modules that functions import when they run.
    """

    def __init__(self) -> None:
        self.data: list[str] = []
        self.built: list[str] = []
        self.texts: set[str] = set()
        self.imported: set[str] = set()
        self._seen: dict[int, tuple[int, Any]] = {}  # Each object is kept, so that no other takes its `id`.

    def of(self, value: Any, name: str = "", *, in_module: bool = False) -> Any:
        """Describe a value, which the code knows by this name."""
        if isinstance(value, str | PurePath):
            self.texts.add(str(value).replace("\\", "/"))
        if isinstance(value, int | float | complex | str | bytes | None):
            return repr(value)
        if isinstance(value, _CHANGING):
            return None
        if isinstance(value, tuple | list):
            return [self.of(item, name, in_module=in_module) for item in value]
        if isinstance(value, set | frozenset):
            self.texts.update(item for item in value if isinstance(item, str))
            return sorted(digest(_Description().of(item)) for item in value)
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        if isinstance(value, _DATA):
            self.data.append(name)
            return None
        if isinstance(value, torch.nn.Module) and any(list(layer.parameters()) for layer in quantum_layers(value)):
            self.built.append(name)
        if isinstance(value, np.ndarray | torch.Tensor):
            return self._of_array(value, name, in_module)
        if isinstance(value, Mapping):
            return [[self.of(key), self.of(item, name, in_module=in_module)] for key, item in value.items()]
        if isinstance(value, ModuleType | type | FunctionType | CodeType):
            return self._of_code(value)
        return self.of(_contents(value), name, in_module=in_module or isinstance(value, torch.nn.Module))

    def _of_array(self, value: np.ndarray | torch.Tensor, name: str, in_module: bool) -> Any:
        if isinstance(value, torch.Tensor):
            if torch.nn.parameter.is_lazy(value):
                return None
            value = value.detach().cpu().to(torch.promote_types(value.dtype, torch.float32)).numpy()
        if value.size > _MOST_CONSTANTS and not in_module:
            self.data.append(name)
        content = self.of(value.tolist()) if value.dtype.kind in "OU" else hashlib.sha256(value.tobytes()).hexdigest()
        return [value.shape, content]

    def _of_code(self, value: ModuleType | type | FunctionType | CodeType) -> Any:
        if isinstance(value, CodeType):
            names = (step.argval for step in dis.get_instructions(value) if step.opname == "IMPORT_NAME")
            self.imported.update(filter(is_loose, names))
            return [value.co_code.hex(), value.co_names, value.co_varnames, self.of(value.co_consts)]
        if isinstance(value, ModuleType):
            return self._of_namespace(vars(value)) if _is_users(value.__name__) else value.__name__
        if isinstance(value, type):
            if not _is_users(value.__module__):
                return f"{value.__module__}.{value.__qualname__}"
            return [self.of(value.__bases__), self._of_namespace(vars(value))]
        # A library's decorator holds the user's function in its closure.
        closure = dict(zip(value.__code__.co_freevars, map(_cell_content, value.__closure__ or ()), strict=True))
        if not _is_users(value.__globals__.get("__name__")):
            return [f"{value.__module__}.{value.__qualname__}", self._of_namespace(closure)]
        read = {
            name: value.__globals__[name] for name in sorted(global_names(value.__code__) & value.__globals__.keys())
        }
        defaults = self.of([value.__defaults__, value.__kwdefaults__], "a default argument")
        return [self.of(value.__code__), defaults, self._of_namespace(closure), self._of_namespace(read)]

    def _of_namespace(self, namespace: Mapping[str, Any]) -> Any:
        """Describe names and their values, less those that Python itself keeps, such as a first line's number."""
        return [
            [name, self.of(value, name)]
            for name, value in namespace.items()
            if isinstance(value, FunctionType) or not (name.startswith("__") or name == "_abc_impl")
        ]


def _contents(value: Any) -> list[Any]:
    """Return what decides how an object behaves."""
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    if type(value).__name__ == "QuantumCircuit":  # Its name counts the circuits that the program has made.
        return [[(step.operation, list(map(value.find_bit, step.qubits))) for step in value.data]]
    attributes = getattr(value, "__dict__", None)
    if not attributes:
        return [type(value), re.sub(r" at 0x\w+|circuit-\d+", "", str(value))]
    left_out = _last_call(value) | _CACHES
    return [type(value), {name: item for name, item in attributes.items() if name not in left_out}]


def _cell_content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return None
