"""From a name in a table to the file or files that it means."""

import functools
import os
import unicodedata
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any

from quanvex.data.entries import Entry
from quanvex.data.folders import image_files, seems_image, walk
from quanvex.errors import QuanvexError, listing
from quanvex.images import split_frame


class Locator:
    def __init__(self, root: Path) -> None:
        self._root = root

    def entries(self, written: str, **facts: Any) -> list[Entry]:
        """One entry for a file or `file#index`, and one per image for a series folder. A missing file gets one too."""
        name, frame = str(PurePosixPath(written.replace("\\", "/"))), None
        if not os.path.lexists(self._root / name):
            name, frame = split_frame(name)
        path = self._root / os.path.expanduser(name)  # noqa: PTH111 - pathlib's raises on a name such as ~scan.png
        if not os.path.lexists(path):
            matches = list(filter(seems_image, self._index.get(_loose(name), [])))
            if len(matches) > 1:
                raise QuanvexError(f"{written!r} in {facts['origin']} could be {listing(matches)}. Give its path.")
            path = matches[0] if matches else path
        files = image_files(path) if os.path.isdir(path) else []  # noqa: PTH112 - pathlib's raises on a long name
        if not files:
            return [Entry(name, path, frame, **facts)]
        return [Entry(f"{name}/{file.relative_to(path).as_posix()}", file, series=name, **facts) for file in files]

    @functools.cached_property
    def _index(self) -> dict[str, list[Path]]:
        """Files by path and by bare name, with or without the extension: tables often leave these out."""
        index = defaultdict(list)
        for path in walk(self._root):
            relative = path.relative_to(self._root)
            bare = PurePosixPath(relative.as_posix().removesuffix(".gz")).with_suffix("")
            for name in {relative.as_posix(), str(bare), path.name, bare.name}:
                index[_loose(name)].append(path)
        return index


def _loose(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
