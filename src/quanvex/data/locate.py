"""Find the file or files that a name in a label table means."""

import functools
import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any

from quanvex.data.entries import Entry, split_named
from quanvex.data.folders import DICOMDIR, are_twins, image_files, seems_image, walk
from quanvex.errors import QuanvexError, listing
from quanvex.images import header_beside, split_frame

_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:[/\\]")  # how an absolute path begins, on any system
_LONGEST_PATH = 1000  # characters


class Locator:
    """Looks up the names in one table, relative to `root`, the table's folder."""

    def __init__(self, root: Path, table: str = "") -> None:
        """Of several files that fit a name, the one in the folder that is called as the `table` is meant."""
        self._root, self._tables_folder = root, root / table if table else None
        self._has_one_first_folder = True
        self._old_root = ""  # See `follow_move`.

    def follow_move(self, written: list[str]) -> str:
        """If the absolute paths lead nowhere, but all their files now lie beside the table, look there from now on.

        Returns the folder that the table's folder stands in for, or "" if there was no such move.
        """
        self._has_one_first_folder = len({_with_slashes(name).partition("/")[0] for name in written}) == 1
        names = [split_frame(_with_slashes(name))[0] for name in written if _ABSOLUTE.match(name)]
        if not names or any(map(os.path.lexists, names)):
            return ""
        for slash in re.finditer("/", names[0]):
            old_root = names[0][: slash.end()]
            tails = (name.removeprefix(old_root) for name in names)
            if all(os.path.lexists(self._root / tail) for tail in tails):
                self._old_root = old_root
                break
        return self._old_root

    def finds(self, written: str) -> bool:
        """Say whether this text names an image or a folder of images."""
        return bool(self.paths(written))

    def paths(self, written: str) -> list[Path]:
        """Return the images and the folders of images that this text may mean."""
        if not written.strip("./\\") or len(written) > _LONGEST_PATH or "\0" in written:
            return []
        return [path for path in self._matches(written)[2] if _holds_images(path)]

    def entries(self, written: str, **facts: Any) -> list[Entry]:
        """Return one entry for a file or `file#index`, even a missing one, and one per image for a series folder.

        `facts` are further fields of each `Entry`, and must include its `origin`.
        """
        name, frame, matches = self._matches(written)
        in_tables_folder = [path for path in matches if self._tables_folder in path.parents]
        if len(in_tables_folder) == 1:
            matches = in_tables_folder
        if len(matches) > 1 and not are_twins(matches):
            raise QuanvexError(
                f"{written!r} in {facts['origin']} could be {listing(matches)}. Give its path. If you list several of "
                "one person, add a column patient."
            )
        path = matches[0] if matches else self._path_of(name)
        files = image_files(path) if os.path.isdir(path) else []  # noqa: PTH112 - pathlib's raises on a long name
        if not files:
            return [Entry(name, path, frame, **facts)]
        if PurePosixPath(name).name.upper() == DICOMDIR:
            name = str(PurePosixPath(name).parent)
        return [Entry(f"{name}/{file.relative_to(path).as_posix()}", file, series=name, **facts) for file in files]

    def _matches(self, written: str) -> tuple[str, int | None, list[Path]]:
        """Return a name without any frame, that frame, and all that the name may mean."""
        name, frame = _with_slashes(written), None
        if not os.path.lexists(self._path_of(name)):
            name, frame = split_frame(name)
        path = self._path_of(name)
        if os.path.lexists(path):
            return name, frame, [path.parent if path.name.upper() == DICOMDIR else header_beside(path) or path]
        # Published paths often begin with the name that the table's own folder had.
        first, _, rest = name.partition("/")
        is_renamed = self._has_one_first_folder and "/" in rest and not os.path.lexists(self._root / first)
        names_the_root = first == self._root.absolute().name or (is_renamed and not split_named(first))
        if rest and names_the_root and not _ABSOLUTE.match(name) and os.path.lexists(self._root / rest):
            return name, frame, [self._root / rest]
        found = self._index.get(_caseless(name), [])
        files = [path for path in found if not path.is_dir() and seems_image(path)]
        return name, frame, files or [path for path in found if path.is_dir() and _holds_images(path)]

    def _path_of(self, name: str) -> Path:
        # Not pathlib's `expanduser`, which raises on a name such as ~scan.png.
        return self._root / os.path.expanduser(name.removeprefix(self._old_root))  # noqa: PTH111

    @functools.cached_property
    def _index(self) -> dict[str, list[Path]]:
        """Index the files and folders by every end of their path, and files also without their extension."""
        index, parents = defaultdict(list), set()
        for path in walk(self._root):
            name = path.relative_to(self._root).as_posix()
            for spelling in {name, str(PurePosixPath(name.removesuffix(".gz")).with_suffix(""))}:
                for end in _ends(spelling):
                    index[end].append(path)
            parents.add(PurePosixPath(name).parent)
        for folder in sorted({above for parent in parents for above in [parent, *parent.parents] if above.name}):
            for end in _ends(str(folder)):
                index[end].append(self._root / folder)
        return index


def _ends(name: str) -> list[str]:
    parts = _caseless(name).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _holds_images(path: Path) -> bool:
    return any(map(seems_image, walk(path))) if path.is_dir() else seems_image(path)


def _with_slashes(name: str) -> str:
    return str(PurePosixPath(name.replace("\\", "/")))


def _caseless(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
