"""The error that users are meant to read, and the words for its messages."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from typing import Any

_FLAGS = {"settings": "set", "columns": "column"}  # Other keywords have their own name as a flag.

_is_command_line = False


class QuanvexError(ValueError):
    """Input that Quanvex cannot use. The message says what was wanted, what arrived and what to do.

    Examples:
        >>> import quanvex as qx
        >>> try:
        ...     qx.load("nowhere")
        ... except qx.QuanvexError as error:
        ...     print(error)
        nowhere holds no trained model. Give a folder that `qx.train` has finished.
    """


class DivergedError(QuanvexError):
    """These settings cannot be trained: the loss or a photonic state ran away. A search goes on to others."""


@contextmanager
def on_the_command_line() -> Iterator[None]:
    """Let messages name flags and commands within this context. Outside it they name keywords and functions."""
    global _is_command_line
    _is_command_line = True
    try:
        yield
    finally:
        _is_command_line = False


def option(keyword: str, value: Any = None) -> str:
    """Write an option as the user would type it, such as `--unit image` or in Python `unit='image'`."""
    if not _is_command_line:
        return f"`{keyword}`" if value is None else f"{keyword}={value!r}"
    flag = f"--{_FLAGS.get(keyword, keyword).replace('_', '-')}"
    if value is None or value is True:
        return flag
    if isinstance(value, Mapping):
        return " ".join(f"{flag} {shlex.quote(f'{name}={item}')}" for name, item in value.items())
    return f"{flag} {shlex.quote(str(value))}"


def command(name: str) -> str:
    """Name a command, or in Python the function that does its work."""
    return f"`quanvex {name}`" if _is_command_line else f"`qx.{name}`"


def unknown(kind: str, name: str, known: Iterable[str]) -> QuanvexError:
    """Return the error for a name that is not among `known`, with the nearest one as a suggestion."""
    choices = list(known)
    nearest = get_close_matches(name, choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return QuanvexError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def cannot_write(path: object, error: OSError) -> QuanvexError:
    """Return the error for a file that the system would not write."""
    return QuanvexError(f"Cannot write {path}: {error.strerror or error}.")


def extra(module: str, name: str) -> Any:
    """Import a module that comes with the optional extra `name`."""
    try:
        return import_module(module)
    except ImportError as error:
        raise QuanvexError(f'This needs {module}. In the checkout, run: pip install ".[{name}]"') from error


def listing(items: Iterable[object], most: int = 8) -> str:
    """Return the first few of `items` for a message, and how many more there are."""
    names = [str(item) for item in items]
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def size_text(size: int) -> str:
    """Write a number of bytes for a message, such as `1.5 GB`."""
    for power, unit in enumerate(["bytes", "kB", "MB", "GB", "TB", "PB"]):
        if size < 999 * 1000**power:
            return f"{size / 1000**power:.3g} {unit}"
    return f"about 10^{len(str(size)) - 1} bytes"
