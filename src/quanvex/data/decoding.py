"""Many images to pixels, in parallel, with each failure kept beside its image."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from typing import TypeVar

import numpy as np

from quanvex.errors import QuanvexError
from quanvex.images import ImageError, read_frames

T = TypeVar("T")
R = TypeVar("R")

Window = tuple[float, float] | None


def in_parallel(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """`map` on one thread per core. Decoders and hashes release the interpreter's lock."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    pool = ThreadPoolExecutor(min(cores, 8))  # each thread may hold a whole volume
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)


def decode(
    frames: Sequence[tuple[Path, int]], window: Window, shrink: Callable[[np.ndarray], np.ndarray]
) -> list[np.ndarray | ImageError]:
    """Each (file, frame) through `shrink`, or why it cannot be read. Neighbouring frames share one opening."""
    results: list[np.ndarray | ImageError] = []
    for path, run in groupby(frames, key=lambda frame: frame[0]):
        pending = [frame for _, frame in run]
        while pending:
            try:
                for pixels in read_frames(path, list(pending), window=window):
                    results.append(shrink(pixels))
                    pending.pop(0)
            except ImageError as error:
                results.append(error)
                pending.pop(0)
    return results


def decode_in_parallel(
    frames: Sequence[tuple[Path, int]], window: Window, shrink: Callable[[np.ndarray], np.ndarray]
) -> list[np.ndarray | ImageError]:
    files = [list(run) for _, run in groupby(frames, key=lambda frame: frame[0])]
    chunks = [[frame for file in files[start : start + 16] for frame in file] for start in range(0, len(files), 16)]
    return [result for chunk in in_parallel(lambda chunk: decode(chunk, window, shrink), chunks) for result in chunk]


def pixels(
    frames: Sequence[tuple[Path, int]], window: Window, shrink: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """One row per frame, for frames that have been read before."""
    results = decode_in_parallel(frames, window, shrink)
    for (path, _), result in zip(frames, results, strict=True):
        if isinstance(result, ImageError):
            raise QuanvexError(f"{path} can no longer be read: {result}.")
    return np.stack(results)  # type: ignore[arg-type]
