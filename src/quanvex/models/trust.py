"""Run a user's code once it is trusted: when the user gives it to this process, or opens a model with `trust`.

A layer is always built from a copy of its file's text, here as on a worker or in a year's time. So what is hashed
is what runs, and a file that would not work as a copy fails before anything trains.
"""

import ast
import builtins
import functools
import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from types import FunctionType, ModuleType
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError

from quanvex.errors import QuanvexError, option
from quanvex.files import digest, file_digest
from quanvex.models.user_code import UserCode, global_names, is_installed, module_name, read_source

# The `__file__` of a copy lies below a file, where nothing can exist, so no data file is ever found beside it.
_NOWHERE = Path(__file__) / "a" / "copy" / "of" / "your" / "code"


class Origin(BaseModel):
    """Where a class comes from that is neither PyTorch's nor ours."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    module: str
    digest: str = Field(pattern="^[0-9a-f]{24}$")  # of the `UserCode`, or of the installed module's file
    installed: bool = False  # An installed package is imported, and not copied.
    projects: str = ""  # the digest of any editable installs that the code imports


@dataclass(frozen=True)
class Source:
    """Where a class is defined."""

    file: Path
    module: str
    code: UserCode | None  # that file with those that it imports, unless it is installed


class _Program:
    """The modules of one `UserCode`. They import each other, and are apart from any others of the same names."""

    def __init__(self, code: UserCode, *, is_copy: bool) -> None:
        self.code, self._is_copy = code, is_copy
        self._files = {module_name(file): file for file in code.texts}
        self._modules: dict[str, ModuleType] = {}
        _user_files.update(map(str, code.paths.values()))

    def module(self, name: str) -> ModuleType:
        parent, _, child = name.rpartition(".")
        package = self.module(parent) if parent else None
        if name in self._modules:
            return self._modules[name]
        kind = "copy" if self._is_copy else "file"
        module = self._modules[name] = ModuleType(f"quanvex_user_{kind}_{self.code.digest}.{name}")
        sys.modules[module.__name__] = module  # Dataclasses and pydantic look a class's module up there.
        if package:
            setattr(package, child, module)
        if name in self._files:  # Otherwise it is a folder without an `__init__.py`.
            try:
                self._execute(self._files[name], module)
            except BaseException:
                del self._modules[name]
                raise
        return module

    def _execute(self, file: str, module: ModuleType) -> None:
        # The command line imports this module to explain errors, and should not wait for PyTorch.
        from quanvex.models import snapshots
        from quanvex.training.devices import separate_random_state

        path = self.code.paths[file]
        importer = functools.partial(self._import, ".".join(PurePosixPath(file).parent.parts))
        vars(module).update(
            __file__=str(_NOWHERE / file if self._is_copy else path),
            __builtins__=vars(builtins) | {"__import__": importer},
            __quanvex_file__=(self.code, file),
        )
        with separate_random_state():  # A file that sets a seed must not undo that of the task which loads it.
            exec(compile(self.code.texts[file], str(path), "exec", dont_inherit=True), vars(module))
            if self.code.snapshot and "FINGERPRINT" in vars(module):
                vars(module)[snapshots.NAME] = snapshots.restore(self.code.snapshot, module.PYTHON, module.__builtins__)

    def _import(
        self, package: str, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        """Do what `__import__` does for a module in `package`, but take this code's own modules first."""
        name = importlib.util.resolve_name("." * level + name, package)
        if not self._has(name):
            return builtins.__import__(name, globals, locals, fromlist)
        module = self.module(name)
        for item in fromlist or ():
            if self._has(f"{name}.{item}"):
                self.module(f"{name}.{item}")
        return module if fromlist else self.module(name.partition(".")[0])

    def _has(self, name: str) -> bool:
        return any(known == name or known.startswith(f"{name}.") for known in self._files)


_trusted_programs: dict[str, _Program] = {}  # by digest
_trusted_installs: set[Origin] = set()
_user_files: set[str] = set()  # the paths of all that has been trusted or run


def run_file(path: Path) -> ModuleType:
    """Run a Python file that the user has named, afresh, and return it as a module."""
    program = _Program(UserCode.read(path.absolute().parent, path.name), is_copy=False)
    try:
        return program.module(module_name(path.name))
    except (Exception, SystemExit) as error:
        raise QuanvexError(blame(error) or f"{path}: {error}") from error


def source_of_file(module: ModuleType) -> Source:
    """Return the source of a module that `run_file` has run, or that such a one has imported."""
    running, file = module.__quanvex_file__
    path = running.paths[file]
    return Source(path, module_name(file), UserCode.read(path.parents[file.count("/")], file, known=running))


def source_of(kind: Callable[..., Any]) -> Source | None:
    """Find the source of a class or a function. Return None if it has no file, as in a notebook."""
    module = sys.modules.get(kind.__module__)
    if module and hasattr(module, "__quanvex_file__"):
        return source_of_file(module)
    path = Path(getattr(module, "__file__", None) or "").absolute()
    if not path.is_file():
        return None
    if is_installed(path) or kind.__module__.startswith("quanvex."):
        return Source(path, kind.__module__, None)
    package = getattr(module, "__package__", None)
    folder = path.parents[package.count(".") + 1] if package else path.parent
    file = path.relative_to(folder).as_posix()
    return Source(path, module_name(file), UserCode.read(folder, file))


def origin_of_layer(kind: type) -> Origin:
    """Trust the code that defines a layer's class, and return its origin. Refuse one that could not be built again."""
    source = source_of(kind)
    if source is None or "<locals>" in kind.__qualname__:
        raise QuanvexError(
            f"A saved model could not find the layer {kind.__name__} again. Define it at the top level of a .py file, "
            "and import it from there."
        )
    if kind.__module__ == "__main__" and not _has_main_guard(read_source(source.file)):
        raise QuanvexError(
            f"Building the layer {kind.__name__} imports your script, which would start its work again. Put that work "
            'under `if __name__ == "__main__":`, or move the class into a file of its own.'
        )
    origin = trusted_origin(source)
    in_file = _constants_of(find_class(origin, kind.__qualname__))
    for name, value in _constants_of(kind).items():
        if in_file.get(name) != value:
            raise QuanvexError(
                f"The layer {kind.__name__} reads {name}, which is now {value} and is not so in its file. A saved "
                "model would lose that. Give the value to the layer as an argument."
            )
    return origin


def origin_of_function(function: Callable[..., Any]) -> tuple[Origin, str]:
    """Trust a function that builds a module, and return its origin with its name there.

    That is its file if a copy of the file gives the very same function. Otherwise it is a snapshot.
    """
    from quanvex.models import snapshots

    name = getattr(function, "__qualname__", "")
    if name.isidentifier() and function.__module__ != "__main__":
        with suppress(QuanvexError):  # The file has changed since it was imported, or does not run as a copy.
            source = source_of(function)
            if source and source.code:
                origin = trusted_origin(source)
                if snapshots.fingerprint(find_class(origin, name)) == snapshots.fingerprint(function):
                    return origin, name
    code = snapshots.take_snapshot(function)
    definition = getattr(function.__init__ if isinstance(function, type) else function, "__code__", None)  # type: ignore[misc]
    if definition:
        _user_files.add(definition.co_filename)
    return trusted_origin(Source(Path(), "snapshot", code)), snapshots.NAME


def trusted_origin(source: Source) -> Origin:
    """Trust the code of a source, and return its origin."""
    if source.code is None:
        origin = Origin(module=source.module, digest=digest(file_digest(source.file)), installed=True)
    else:
        origin = Origin(module=source.module, digest=source.code.digest, projects=source.code.digest_of_projects())
    trust(origin, source.code)
    return origin


def trust(origin: Origin, code: UserCode | None) -> None:
    """Allow this code to run in this process."""
    if code is None:
        _trusted_installs.add(origin)
    elif code.digest not in _trusted_programs:
        _trusted_programs[code.digest] = _Program(code, is_copy=True)


def is_trusted(origin: Origin) -> bool:
    return origin in _trusted_installs if origin.installed else origin.digest in _trusted_programs


def trusted_code(origin: Origin) -> UserCode | None:
    """Return the files of a trusted origin, or None if it is an installed package."""
    return None if origin.installed else _trusted_programs[origin.digest].code


def find_class(origin: Origin, name: str) -> Any:
    """Run trusted code, unless it has run already, and return its class or function with this qualified name."""
    if not is_trusted(origin):
        raise QuanvexError(f"The layer {name} is its author's own code, which runs only with {option('trust', True)}.")
    try:
        if origin.installed:
            module = importlib.import_module(origin.module)
        else:
            module = _trusted_programs[origin.digest].module(origin.module)
        return functools.reduce(getattr, name.split("."), module)
    except (Exception, SystemExit) as error:
        raise QuanvexError(f"The layer {name} cannot be loaded: {blame(error) or error}") from error


def blame(error: BaseException) -> str | None:
    """Describe an error by the last line of a user's file that it passed through, if it passed through any."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in _user_files]
    if not frames:
        return None
    if isinstance(error, QuanvexError):
        reason = str(error)
    elif isinstance(error, ValidationError):
        first = error.errors()[0]
        field = ".".join(map(str, [error.title, *first["loc"]]))
        reason = f"{field}: {first['msg'].removeprefix('Value error, ')}."
    elif isinstance(error, PydanticUserError):
        reason = error.message
    elif str(_NOWHERE) in str(error):
        reason = (
            "A layer is built from a copy of its file, which has no data files beside it. Read them in the recipe, "
            "keep the layer in a file of its own, and give it their values as arguments."
        )
    else:
        reason = f"{type(error).__name__}: {error}"
    return f"{frames[-1].filename}, line {frames[-1].lineno}: {reason}"


def _has_main_guard(text: str) -> bool:
    return any(isinstance(node, ast.If) and "__name__" in ast.unparse(node.test) for node in ast.parse(text).body)


def _constants_of(kind: type) -> dict[str, str]:
    """Return as text the plain values that a class holds, or that its code reads from its module, directly or not."""
    constants, visited = {}, set()
    waiting: list[tuple[str, Any]] = [(kind.__name__, kind)]
    while waiting:
        name, value = waiting.pop()
        if name in visited or name.rpartition(".")[2] in ("__module__", "__doc__", "__name__", "__firstlineno__"):
            continue
        visited.add(name)
        if isinstance(value, int | float | str | tuple | list | dict | None):
            text = repr(value)
            if "<" not in text:  # Otherwise it holds objects, whose text tells nothing of their value.
                constants[name] = text
        elif isinstance(value, type) and value.__module__ == kind.__module__:
            waiting += [(f"{value.__name__}.{attribute}", member) for attribute, member in vars(value).items()]
            waiting += [(base.__name__, base) for base in value.__bases__]
        elif isinstance(value, FunctionType) and value.__module__ == kind.__module__:
            function = inspect.unwrap(value)
            read = global_names(function.__code__).intersection(function.__globals__)
            waiting += [(variable, function.__globals__[variable]) for variable in read]
    return constants
