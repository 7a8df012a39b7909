"""NumPy's .npy files: one picture, or one stack of slices."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from quanvex.images.header import Header, ImageError, check_frames, check_size
from quanvex.images.intensity import Window, apply_window, finite_range, from_bytes, stretch

_CHANNELS = (1, 3, 4)
_MOST_SAMPLED = 2**20  # values


def holds_image(path: Path) -> bool:
    array = np.load(path, mmap_mode="r")
    return array.dtype.kind in "biuf" and sum(length > 1 for length in array.shape) > 1


def read_header(path: Path, kind: str) -> Header:
    frames, height, width = _slices(path).shape[:3]
    return Header(kind, width, height, frames)


def read_values(path: Path) -> np.ndarray:
    slices = _slices(path)
    return slices[:: 1 + slices.size // _MOST_SAMPLED].astype(np.float32).ravel()


def read_frames(path: Path, kind: str, frames: Sequence[int], window: Window | None) -> Iterator[np.ndarray]:
    slices = _slices(path)
    check_frames(frames, len(slices))
    if slices.dtype == np.uint8:
        yield from (from_bytes(slices[frame]) for frame in frames)
    elif window is not None and slices.ndim == 3:
        yield from (apply_window(slices[frame], window) for frame in frames)
    else:
        low, high = finite_range(slices)
        if low >= 0 and high <= 1:
            low, high = 0, 1
        yield from (stretch(slices[frame], low, high) for frame in frames)


def _slices(path: Path) -> np.ndarray:
    """Return a view of the array as (frames, H, W) or (frames, H, W, 3).

    A last axis of 3 or 4 holds colours. Slices run along the first axis, or along the last if the other two are equal
    or both over twice as long.
    """
    array = np.load(path, mmap_mode="r")
    if not holds_image(path):
        raise ImageError(f"the array is {array.dtype} {array.shape}, which is no image")
    slices = array.squeeze()
    is_colour = slices.ndim > 2 and slices.shape[-1] in _CHANNELS
    if is_colour:
        slices = slices[..., :3]
    axes = slices.ndim - is_colour
    if axes > 3:
        raise ImageError(f"the array has the shape {array.shape}; save one picture or one volume in each file")
    if axes == 2:
        slices = slices[None]
    elif slices.shape[0] == slices.shape[1] != slices.shape[2] or 2 * slices.shape[2] < min(slices.shape[:2]):
        slices = np.moveaxis(slices, 2, 0)
    check_size(slices.shape[2], slices.shape[1], len(slices))
    return slices
