"""A function without a file, as in a notebook: its fingerprint, and a pickle of it with all that it reads."""

import functools
import hashlib
import io
import pickle
import random
import re
import sys
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import torch

from quanvex.data.dataset import LabelledRows
from quanvex.errors import QuanvexError
from quanvex.files import digest
from quanvex.models.user_code import UserCode, global_names, is_installed, is_loose

NAME = "build"  # of the function in a snapshot's module
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_MOST_CONSTANTS = 20_000  # in an array that is no module's. A larger one is taken for images or their features.
_CHANGING = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator, uuid.UUID)
# What PennyLane's QNodes and devices keep of their last call. It may be some patients' features.
_LAST_CALL = {"_tape", "_qfunc_output", "_statevector", "_state_cache", "_wire_map"}
_DATA = (LabelledRows, pd.DataFrame, torch.utils.data.Dataset, torch.utils.data.DataLoader)


def take_snapshot(function: Callable[..., Any]) -> UserCode:
    """Return code that holds the function as it is now. Its digest changes with the function or what that reads."""
    description = _Description()
    mark = digest(description.of(function))
    if description.data:
        raise QuanvexError(
            f"The model's function reads {description.data[0]}, which looks like data. All that it reads is saved in "
            "model/, which is passed on. Write what it needs of that as a plain number or a setting."
        )
    text = (
        '"""The model was built by a function without a file. The pickle beside this file holds it."""\n\n'
        f"PYTHON = {_PYTHON!r}\nFINGERPRINT = {mark!r}\n"
    )
    return UserCode({"snapshot.py": text}, {"snapshot.py": Path("snapshot.py")}, _pickled(function))


def restore(snapshot: bytes, python: str) -> Any:
    """Return the function of a snapshot that this version of Python took. That runs its author's code."""
    if python != _PYTHON:
        raise QuanvexError(
            f"The model's function was saved under Python {python}, and this is {_PYTHON}. Define the function again, "
            "and give it as build= to qx.load, qx.evaluate or qx.export."
        )
    return pickle.loads(snapshot)


def fingerprint(function: Callable[..., Any]) -> str:
    """Hash a function's code and all that it reads, but not its place in a file or a notebook."""
    return digest(_Description().of(function))


def _pickled(function: Callable[..., Any]) -> bytes:
    file = io.BytesIO()
    registered = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as restore_registry:
        for name, module in list(sys.modules.items()):  # A worker, or another machine, may lack the user's modules.
            if name not in registered and _is_users(name) and is_loose(module):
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
    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, type) and (remembered := _last_call(value)):
            return object.__new__, (type(value),), vars(value) | dict.fromkeys(remembered)
        reduced = super().reducer_override(value)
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


def _is_tracking_id(value: Any) -> bool:
    return isinstance(value, str) and re.fullmatch("[0-9a-f]{32}", value) is not None


def _is_users(module_name: str | None) -> bool:
    """Say whether a module is neither Python's, nor ours, nor an installed library's."""
    top = (module_name or "__main__").partition(".")[0]
    if top == "quanvex" or (top in sys.stdlib_module_names and top != "__main__"):
        return False
    if top == "__main__" or top not in sys.modules:
        return True
    module = sys.modules[top]
    places = [getattr(module, "__file__", None), *getattr(module, "__path__", ())]
    return not any(place and is_installed(Path(place)) for place in places)


class _Description:
    """A walk over objects that turns them into JSON. It follows the user's code, and only names a library's.

    Attributes:
        data: The names under which it met what looks like a data set.
    """

    def __init__(self) -> None:
        self.data: list[str] = []
        self._seen: dict[int, tuple[int, Any]] = {}  # Each object is kept, so that no other takes its `id`.

    def of(self, value: Any, name: str = "", *, in_module: bool = False) -> Any:
        """Describe a value, which the code knows by this name."""
        if isinstance(value, int | float | complex | str | bytes | None):
            return repr(value)
        if isinstance(value, _CHANGING):
            return None
        if isinstance(value, tuple | list):
            return [self.of(item, name, in_module=in_module) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(digest(_Description().of(item)) for item in value)
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        if isinstance(value, _DATA):
            self.data.append(name)
            return None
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
        content = self.of(value.tolist()) if value.dtype == object else hashlib.sha256(value.tobytes()).hexdigest()
        return [value.shape, content]

    def _of_code(self, value: ModuleType | type | FunctionType | CodeType) -> Any:
        if isinstance(value, CodeType):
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
    left_out = _last_call(value) | {"__module__", "_sv_init_kwargs"}
    return [type(value), {name: item for name, item in attributes.items() if name not in left_out}]


def _cell_content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return None
