"""Many images to pixels, in parallel, with each failure kept beside its image."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from quanvex.data.reading import Reading
from quanvex.errors import QuanvexError
from quanvex.images import ImageError, read_frames
from quanvex.images.intensity import Window
from quanvex.images.views import thickness_views
from quanvex.machine import count_cores

T = TypeVar("T")
R = TypeVar("R")

Shrink = Callable[[np.ndarray], np.ndarray]

_FRAMES_A_CHUNK = 16


class FileReading(NamedTuple):
    """A file, and how it is read."""

    path: Path
    window: Window | None
    axial: bool
    shape: range | None = None  # If these frames hold a shape, the numbers to read are those of its views.

    def read(self, frames: Sequence[int]) -> Iterator[np.ndarray]:
        if self.shape is None:
            return read_frames(self.path, frames, window=self.window, axial=self.axial)
        views = thickness_views(read_frames(self.path, self.shape))
        return (views[view] for view in frames)


Frame = tuple[FileReading, int]


def frames_of(images: pd.DataFrame, reading: Reading) -> list[Frame]:
    """Return where each image lies, and how it is read."""
    frames: list[Frame] = []
    columns = (images[name].tolist() for name in ("path", "frame", "view", "depth"))
    for window, path, frame, view, depth in zip(reading.windows_of(images), *columns, strict=True):
        if view < 0:
            frames.append((FileReading(path, window, reading.format_1), frame))
        else:
            frames.append((FileReading(path, None, False, range(frame, frame + depth)), view))
    return frames


def in_parallel(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Do what `map` does, on one thread per core. Decoders and hashes release the interpreter's lock."""
    pool = ThreadPoolExecutor(min(count_cores(), 8))  # each thread may hold a whole volume
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)


def decode(frames: Sequence[Frame], shrink: Shrink) -> list[np.ndarray | str]:
    """Return each frame through `shrink`, or why it cannot be read. Neighbouring frames share one opening.

    A reason is text and not the exception, whose traceback would keep the decoder's buffers alive.
    """
    results: list[np.ndarray | str] = []
    for source, run in groupby(frames, key=lambda frame: frame[0]):
        pending = deque(frame for _, frame in run)
        while pending:
            try:
                for pixels in source.read(list(pending)):
                    results.append(shrink(pixels))
                    pending.popleft()
            except ImageError as error:
                whole_file_fails = len(pending) > 1 and not _opens(source)
                failed = len(pending) if whole_file_fails else 1
                for _ in range(failed):
                    results.append(str(error))
                    pending.popleft()
    return results


def _opens(source: FileReading) -> bool:
    """Say whether the part of the reading that all frames share succeeds. If not, no frame is worth another try."""
    try:
        list(source.read([]))
    except ImageError:
        return False
    return True


def decode_in_parallel(frames: Sequence[Frame], shrink: Shrink) -> list[np.ndarray | str]:
    """Do what `decode` does on all cores. The frames of one file stay with one thread."""
    files = [list(run) for _, run in groupby(frames, key=lambda frame: frame[0])]
    chunks: list[list[Frame]] = [[]]
    for file in files:
        if len(chunks[-1]) >= _FRAMES_A_CHUNK:
            chunks.append([])
        chunks[-1] += file
    return [result for chunk in in_parallel(lambda chunk: decode(chunk, shrink), chunks) for result in chunk]


def pixels(images: pd.DataFrame, reading: Reading, shrink: Shrink) -> np.ndarray:
    """Return one row per image, for images that have been read before."""
    results = decode_in_parallel(frames_of(images, reading), shrink)
    for path, result in zip(images["path"], results, strict=True):
        if isinstance(result, str):
            raise QuanvexError(f"{path} can no longer be read: {result}.")
    return np.stack(results)
