"""The way in: recognise a file by its content and hand it to the module for its format."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from quanvex.images import pictures
from quanvex.images.header import Header, ImageError


def is_image(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4).startswith((b"\x89PNG", b"\xff\xd8\xff"))


def read_header(path: Path) -> Header:
    try:
        return pictures.read_header(path)
    except OSError as error:
        raise ImageError("the file is unreadable") from error


def read_frames(
    path: Path, frames: Sequence[int], *, window: tuple[float, float] | None = None
) -> Iterator[np.ndarray]:
    try:
        yield from pictures.read_frames(path, frames)
    except OSError as error:
        raise ImageError("the file is unreadable") from error


def split_frame(name: str) -> tuple[str, int | None]:
    file, _, index = name.rpartition("#")
    return (file, int(index)) if file and index.isascii() and index.isdigit() else (name, None)


def read_image(source: str | os.PathLike[str], *, window: tuple[float, float] | None = None) -> np.ndarray:
    name, index = split_frame(os.fspath(source))
    return next(read_frames(Path(name), [index or 0], window=window))
