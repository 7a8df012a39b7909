"""Writing files so that a kill, a full disk or a spreadsheet can do no harm, and naming things by their content."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

import platformdirs

from quanvex.errors import QuanvexError, cannot_write, listing, size_text

if TYPE_CHECKING:
    import pandas as pd

PARTIAL = ".quanvex-partial"
WRITTEN = ".quanvex-written"  # the record of the outputs in a folder

T = TypeVar("T")
Stamp = tuple[int, int, int, int]

_LITTER = re.compile(rf"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|{re.escape(WRITTEN)}.*|.*{re.escape(PARTIAL)}")
_FORMULA = re.compile(r"[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def digest(*values: Any) -> str:
    """Return a hash of JSON-like values, by which files and tasks are named."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp_of(path: Path) -> Stamp | None:
    """Return what changes whenever the file does, or None if there is no file."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def until_changed(read: Callable[[Path], T]) -> Callable[[Path], T]:
    """Remember what a function makes of each file, for as long as the file keeps its stamp."""
    remembered = functools.lru_cache(maxsize=1 << 16)(lambda path, stamp: read(path))
    return functools.wraps(read)(lambda path: remembered(path, stamp_of(path)))


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """Open a file, readable by its owner alone, that appears at `path` whole or not at all."""
    temporary = None
    try:
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=PARTIAL, delete=False) as file:
            temporary = Path(file.name)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        if temporary:
            temporary.unlink(missing_ok=True)


def as_bytes(content: bytes | str) -> bytes:
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def write(path: Path, content: bytes | str) -> None:
    with atomic(path) as file:
        file.write(as_bytes(content))


def as_json(value: Any) -> str:
    return json.dumps(value, indent=1, allow_nan=False) + "\n"


def as_csv(table: pd.DataFrame) -> str:
    """Write numbers in full. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(cell: Any) -> Any:
        if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
            return f"'{cell}"
        return cell

    text = {name: table[name].map(inert) for name in table.select_dtypes(exclude="number")}
    return table.assign(**text).to_csv(index=False, lineterminator="\n")


def private_folder(path: Path) -> Path:
    """Make the folder if need be, open to its owner alone."""
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise QuanvexError(f"Cannot make the folder {path}: {error.strerror}.") from error
    return path


def cache_root() -> Path:
    return Path(os.environ.get("QUANVEX_CACHE") or platformdirs.user_cache_dir("quanvex")).expanduser()


def require_only(folder: Path, ours: Callable[[str], object] = lambda _: False) -> None:
    """Refuse a folder that holds anything but names that are `ours`, and what systems and killed writers leave."""
    names = sorted(path.name for path in folder.iterdir()) if folder.is_dir() else []
    if others := [name for name in names if not (_LITTER.fullmatch(name) or ours(name))]:
        raise QuanvexError(f"{folder} holds other files ({listing(others, 3)}). Choose a new folder.")


def require_claimable(folder: Path, mark: str) -> None:
    """Refuse a folder with anything in it, unless `claim_folder` has left this mark there."""
    if not (folder / mark).exists():
        require_only(folder)


def claim_folder(folder: Path, mark: str) -> Path:
    """Make an empty folder ours, by leaving a hidden mark in it."""
    require_claimable(folder, mark)
    write(private_folder(folder) / mark, "")
    return folder


def require_space(folder: Path, needed: int) -> None:
    existing = next(path for path in [folder.absolute(), *folder.absolute().parents] if path.exists())
    free = shutil.disk_usage(existing).free
    if needed > free:
        raise QuanvexError(f"This needs {size_text(needed)} of disk space in {folder}, and {size_text(free)} is free.")
