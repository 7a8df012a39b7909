"""A user's Python files, held as text. That text is what is hashed, copied into a run, sent to workers and run."""

import ast
import dis
import functools
import importlib.util
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path, PurePosixPath
from types import CodeType

from quanvex.errors import QuanvexError
from quanvex.files import digest, file_digest, private_folder, until_changed, write

_INSTALL_FOLDERS = {"site-packages", "dist-packages"}
_SNAPSHOT = "snapshot.pickle"
_digest_of_file = until_changed(file_digest)


@dataclass(frozen=True, eq=False)
class UserCode:
    """A Python file, with the user's other files that it imports. Each is named by its path as a module's."""

    texts: dict[str, str]
    paths: dict[str, Path]  # where each was read
    snapshot: bytes | None = None  # a function without a file, whose fingerprint one of the texts holds
    held_texts: frozenset[str] = frozenset()  # within a snapshot that this process took

    @classmethod
    def read(cls, folder: Path, file: str, known: "UserCode | None" = None) -> "UserCode":
        """Read the `file` in `folder`, and the user's files that it imports, directly or not.

        Those that are `known` keep the text that they have there, since that is what has run.
        """
        texts: dict[str, str] = {}
        paths = dict(known.paths) if known else {}
        paths.setdefault(file, folder / file)
        waiting = [file]
        while waiting:
            name = waiting.pop()
            if name in texts:
                continue
            texts[name] = known.texts[name] if known and name in known.texts else read_source(paths[name])
            for module in _imported_modules(name, texts[name]):
                stem, roots = module.replace(".", "/"), [folder, *_other_roots(module.partition(".")[0])]
                for imported in (f"{stem}.py", f"{stem}/__init__.py"):
                    found = next((root / imported for root in roots if (root / imported).is_file()), None)
                    if found:
                        paths.setdefault(imported, found)
                    if imported in paths:
                        waiting.append(imported)
        return cls(texts, {name: paths[name] for name in texts})

    @classmethod
    def stored_in(cls, parent: Path, expected: str) -> "UserCode":
        """Read the copy that `copy_into` made of the code with the digest `expected`."""
        folder = parent / expected
        paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("[!.]*.py")}
        snapshot = (folder / _SNAPSHOT).read_bytes() if (folder / _SNAPSHOT).is_file() else None
        code = cls({name: read_source(path) for name, path in paths.items()}, paths, snapshot)
        if code.digest != expected:
            raise QuanvexError(f"The code in {folder} is missing, or is not that which the model was trained with.")
        return code

    @functools.cached_property
    def digest(self) -> str:
        return digest(self.texts)

    def copy_into(self, parent: Path) -> None:
        """Write the files into a subfolder of `parent` that is named by their digest. None is ever replaced."""
        folder = private_folder(private_folder(parent) / self.digest)
        contents: dict[str, str | bytes] = {_SNAPSHOT: self.snapshot} if self.snapshot else {}
        for name, content in (contents | self.texts).items():
            path = folder / name
            if not path.exists():
                write(private_folder(path.parent) / path.name, content)

    def digest_of_projects(self) -> str:
        """Hash the editable installs that the code imports. They are not copied, but their authors edit them."""
        imported = {module for file, text in self.texts.items() for module in _imported_modules(file, text)}
        copied = {module_name(file).partition(".")[0] for file in self.texts}
        contents: list[str] = []
        for name in sorted(module for module in imported - copied if "." not in module):
            for place in _places_of(name):
                if _is_project(place.parent) and not is_installed(place):
                    files = sorted(place.rglob("*.py")) if place.is_dir() else [place]
                    contents += map(_digest_of_file, files)
        return digest(contents) if contents else ""


def read_source(path: Path) -> str:
    """Return a Python file's text, whatever its line ends and its declared encoding."""
    try:
        text = importlib.util.decode_source(path.read_bytes())
        ast.parse(text)
    except OSError as error:
        raise QuanvexError(f"{path}: {error.strerror}.") from None
    except SyntaxError as error:
        if error.lineno:
            raise QuanvexError(f"{path}, line {error.lineno}: {error.msg}.") from None
        raise QuanvexError(f"{path} must be Python, saved as UTF-8: {error.msg}.") from None
    except ValueError as error:
        raise QuanvexError(f"{path} must be Python, saved as UTF-8: {error}.") from None
    return text


def module_name(file: str) -> str:
    """Return the name of the module in a file such as `parts/blocks.py`."""
    parts = PurePosixPath(file).with_suffix("").parts
    return ".".join(part.replace(".", "_") for part in parts).removesuffix(".__init__")


def is_installed(path: Path) -> bool:
    return bool(_INSTALL_FOLDERS.intersection(path.parts))


def is_loose(module: str) -> bool:
    """Say whether a module is a file of the user's that belongs to no installed project, editable or not."""
    return bool(_other_roots(module.partition(".")[0]))


def global_names(code: CodeType) -> set[str]:
    """Return the global names that this code reads, also in its inner functions and classes."""
    inner = [global_names(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    steps = dis.get_instructions(code)
    return {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}.union(*inner)


@functools.lru_cache(maxsize=256)
def _imported_modules(file: str, text: str) -> list[str]:
    """Return all that may be a module which this file runs: what it imports, and the packages around those."""
    package = PurePosixPath(file).parent.parts
    paths: list[Sequence[str]] = [package]
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            paths += [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) - node.level + 1] if node.level else ()
            named = node.module.split(".") if node.module else []
            paths += [(*start, *named, alias.name) for alias in node.names]
    paths = [parts for parts in paths if parts and parts[0] != "quanvex"]
    return sorted({".".join(parts[:length]) for parts in paths for length in range(1, len(parts) + 1)})


def _other_roots(name: str) -> list[Path]:
    """Return the folders on Python's path, such as a lab's shared one, that hold this module and no installation."""
    return [place.parent for place in _places_of(name) if not is_installed(place) and not _is_project(place.parent)]


def _places_of(name: str) -> list[Path]:
    """Return the file or the folders of a top-level module in Python source, outside the standard library."""
    if name in sys.stdlib_module_names or name == "__main__" or not name.isidentifier():
        return []
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # It was made by hand, and has no file.
        return []
    if spec is None or not (spec.origin is None or isinstance(spec.loader, SourceFileLoader)):
        return []
    return [Path(place) for place in spec.submodule_search_locations or filter(None, [spec.origin])]


def _is_project(folder: Path) -> bool:
    return any(folder.glob("*.egg-info")) or any(folder.glob("*.dist-info"))
