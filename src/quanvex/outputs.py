"""The one guard on every file that is written for users: what they have changed or written is never replaced."""

import codecs
import getpass
import hashlib
import itertools
import os
import re
from pathlib import Path

from quanvex.errors import QuanvexError, cannot_write
from quanvex.files import WRITTEN, Stamp, as_bytes, digest, file_digest, private_folder, stamp_of, write
from quanvex.progress import Reporter

EARLIER = "earlier"


class Outputs:
    """The outputs in and below a folder, which has a hidden record with a hash of each one's name and content.

    A file that the record knows by name and not by content has been edited.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self._record = folder, folder / WRITTEN
        if os.path.lexists(self._record) and not os.access(self._record, os.W_OK):  # It is another account's.
            self._record = folder / f"{WRITTEN}-{getpass.getuser()}"
        self._entries: set[bytes] = set()
        self._stamp: Stamp | None = None  # of the record when `_entries` was true to it

    def require_replaceable(self, name: str, opening: str = "", *, offset: int = 0) -> None:
        """Refuse a file that was edited, or that does not begin, from `offset` on, as this kind of output does."""
        path = self.folder / name
        if path.is_dir():
            raise QuanvexError(f"{path} is a folder. Give the name of a file.")
        if not path.exists() or not path.stat().st_size:
            return
        if self._knows(name) and not self._knows(name, file_digest(path)):
            raise _edited(path)
        with path.open("rb") as file:
            if file.read(offset + len(opening))[offset:] != opening.encode():
                raise QuanvexError(f"{path} exists and was not written by this command. Choose another name.")

    def require_unedited(self, pattern: str) -> None:
        """Refuse if any output that fits this pattern has been edited."""
        for path in sorted(self.folder.glob(pattern)):
            if self._knows(name := path.relative_to(self.folder).as_posix()):
                self.require_replaceable(name)

    def write(self, name: str, content: bytes | str) -> Path:
        """Write a file, unless that would replace an edit. Check before the work too, so that none is wasted."""
        path, content = self.folder / name, as_bytes(content)
        self.require_replaceable(name)
        private_folder(self.folder)
        private_folder(path.parent)
        if path.exists() and not self._knows(name):
            _set_aside(path, content)
        # The entry comes first, so that a kill between the two leaves a file that the record knows.
        checksum = hashlib.sha256(content).hexdigest()
        if not self._knows(name, checksum):
            try:
                with open(self._record, "ab", opener=lambda file, flags: os.open(file, flags, 0o600)) as record:
                    record.write(_entry(name, checksum) + b"\n")
                    record.flush()
                    os.fsync(record.fileno())
            except OSError as error:
                raise cannot_write(path, error) from error
            self._entries |= {_entry(name, checksum), _entry(name, "")}
            self._stamp = stamp_of(self._record)
        write(path, content)
        return path

    def remove(self, name: str) -> None:
        """Take away an output that is out of date. One that may hold edits is kept aside."""
        path = self.folder / name
        self.require_replaceable(name)
        if path.exists() and not self._knows(name):
            _set_aside(path, b"")
        path.unlink(missing_ok=True)

    def remove_if_ours(self, name: str) -> None:
        """Take away an output that is out of date, and leave any file that the user has put beside the outputs."""
        if self._knows(name):
            self.remove(name)

    def _knows(self, name: str, checksum: str = "") -> bool:
        """Say whether the record has this name, and if a checksum is given, this content under it."""
        if stamp_of(self._record) != self._stamp:
            self._stamp = stamp_of(self._record)
            self._entries = set()
            content = self._record.read_bytes() if self._stamp else b""
            for hashed_name, stored in re.findall(rb"([0-9a-f]{24} )([0-9a-f]{64})\n", content):
                self._entries |= {hashed_name, hashed_name + stored}
        return _entry(name, checksum) in self._entries


def _entry(name: str, checksum: str) -> bytes:
    return f"{digest(name.casefold())} {checksum}".encode()


def _set_aside(path: Path, content: bytes) -> None:
    """Keep an earlier output that has no record, since it may hold edits. An added column shows that it does."""
    earlier = path.read_bytes()
    if earlier in (content, b""):
        return
    if path.suffix == ".csv" and _columns(earlier) > _columns(content):
        raise _edited(path)
    if not (folder := path.parent / EARLIER).exists():
        Reporter().say(f"Earlier outputs that may hold your edits are kept in {private_folder(folder)}.")
    names = itertools.chain([path.name], (f"{path.stem}-{number}{path.suffix}" for number in itertools.count(2)))
    path.rename(next(folder / name for name in names if not (folder / name).exists()))


def _columns(table: bytes) -> set[bytes]:
    """Return the headings, also after a spreadsheet has saved the file with a byte-order mark or semicolons."""
    return set(re.split(rb"[,;]", table.removeprefix(codecs.BOM_UTF8).splitlines()[0].replace(b'"', b"")))


def _edited(path: Path) -> QuanvexError:
    return QuanvexError(f"{path} was edited, and would be replaced. Move or delete it, or write elsewhere.")
