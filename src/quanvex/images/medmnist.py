"""MedMNIST archives: `<split>_images` and `<split>_labels` in an .npz. Frames run through train, val, then test."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from quanvex.images.header import Header, ImageError, check_frames, check_size
from quanvex.images.intensity import Window, from_bytes
from quanvex.images.zip_member import ZipMember

_SPLITS = ("train", "val", "test")


class _Array(NamedTuple):
    """An array's place in the archive: its values start `offset` bytes into the member."""

    member: ZipInfo
    offset: int
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype


def holds_image(path: Path) -> bool:
    try:
        with ZipFile(path) as archive:
            return bool(_splits(archive))
    except BadZipFile:
        # A download that broke off has no table of contents, but it opens with its first member's name.
        with path.open("rb") as file:
            return file.read(64)[30:].startswith(tuple(f"{split}_".encode() for split in _SPLITS))


def read_header(path: Path, kind: str) -> Header:
    labels: list[str] = []
    splits: list[str] = []
    with ZipFile(path) as archive:
        images = _images(archive)
        for split, array in images.items():
            labels += _labels(archive, split, array.shape[0])
            splits += [split] * array.shape[0]
    height, width = next(iter(images.values())).shape[1:3]
    return Header(kind, width, height, len(labels), labels=tuple(labels), splits=tuple(splits))


def read_frames(path: Path, kind: str, frames: Sequence[int], window: Window | None) -> Iterator[np.ndarray]:
    with path.open("rb") as file:
        with ZipFile(file) as archive:
            arrays = list(_images(archive).values())
        starts = np.cumsum([0, *(array.shape[0] for array in arrays)])
        check_frames(frames, int(starts[-1]))
        members = [ZipMember(file, array.member) for array in arrays]
        for frame in frames:
            split = int(np.searchsorted(starts, frame, side="right")) - 1
            shape = arrays[split].shape[1:]
            size = math.prod(shape)
            data = members[split].read(arrays[split].offset + (frame - int(starts[split])) * size, size)
            yield from_bytes(np.frombuffer(data, np.uint8).reshape(shape[:2] if shape[2:] == (1,) else shape))


def _splits(archive: ZipFile) -> list[str]:
    return [split for split in _SPLITS if f"{split}_images.npy" in archive.namelist()]


def _describe(archive: ZipFile, name: str) -> _Array:
    if f"{name}.npy" not in archive.namelist():
        raise ImageError(f"the archive has no {name}")
    member = archive.getinfo(f"{name}.npy")
    with archive.open(member) as file:
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, fortran_order, dtype = read(file)
        return _Array(member, file.tell(), shape, fortran_order, dtype)


def _images(archive: ZipFile) -> dict[str, _Array]:
    """The image arrays of the splits that have any, checked."""
    arrays = {split: _describe(archive, f"{split}_images") for split in _splits(archive)}
    arrays = {split: array for split, array in arrays.items() if array.shape[:1] != (0,)}
    if not arrays:
        raise ImageError("the archive has no train_images, val_images or test_images, as MedMNIST has")
    for split, array in arrays.items():
        if len(array.shape) == 4 and array.shape[3] > 4:
            raise ImageError("this is a 3D MedMNIST set; only the 2D sets are supported")
        if array.dtype != np.uint8 or len(array.shape) < 3 or array.shape[3:] not in ((), (1,), (3,)):
            raise ImageError(f"{split}_images is {array.dtype} {array.shape}, not uint8 (N, H, W) or (N, H, W, 3)")
        if array.fortran_order:
            raise ImageError(f"{split}_images is in Fortran order; save numpy.ascontiguousarray of it")
        check_size(array.shape[2], array.shape[1])
    if len({array.shape[1:] for array in arrays.values()}) > 1:
        raise ImageError("the splits hold images of different shapes")
    return arrays


def _labels(archive: ZipFile, split: str, count: int) -> list[str]:
    array = _describe(archive, f"{split}_labels")
    if len(array.shape) == 2 and array.shape[1] > 1:
        raise ImageError(f"this set has {array.shape[1]} labels an image; only single-label sets are supported")
    if array.shape not in ((count,), (count, 1)) or array.dtype.kind not in "iub":
        raise ImageError(f"{split}_labels is {array.dtype} {array.shape}, not {count:,} integers")
    with archive.open(array.member) as file:
        return [str(int(label)) for label in npy.read_array(file, allow_pickle=False).ravel().tolist()]
