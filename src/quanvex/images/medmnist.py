"""MedMNIST archives: `<split>_images` and `<split>_labels` in an .npz. Frames run through train, val, then test.

In a 3D set they run through the slices of one volume after another. Arrays that a program gives as DATA are kept in
such an archive too, without labels or a split, and perhaps in float32.
"""

import math
import os
import shutil
import tempfile
import threading
import weakref
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from quanvex.errors import size_text
from quanvex.files import Stamp, cache_root, private_folder, stamp_of
from quanvex.images.header import Header, ImageError, check_frames, check_size
from quanvex.images.intensity import Window, from_bytes

UNSPLIT = "quanvex"  # stands for the split of an array that was given as DATA
_SPLITS = ("train", "val", "test", UNSPLIT)
_FIRST_NAME_OFFSET = 30  # in a zip file
_MOST_TEMPORARY_BYTES = 200_000_000  # The temporary folder may lie in memory, so a larger array goes to the cache.
_UNPACKING = threading.Lock()  # Threads that want the same array wait for one of them to unpack it.


class _Array(NamedTuple):
    """An array's place in the archive: its values start `offset` bytes into the member."""

    member: ZipInfo
    offset: int
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype

    @property
    def holds_volumes(self) -> bool:
        return len(self.shape) == 4 and self.shape[3] > 4

    @property
    def depth(self) -> int:
        return self.shape[1] if self.holds_volumes else 1

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return self.shape[2:] if self.holds_volumes else self.shape[1:]


class _UnpackedMember:
    """A member of an archive, unpacked into a private temporary file that vanishes with this object.

    Deflate has no index, so reading each batch from the archive itself would take time quadratic in its length.
    """

    def __init__(self, path: Path, name: str, size: int) -> None:
        folder, variable = Path(tempfile.gettempdir()), "TMPDIR"
        if size > _MOST_TEMPORARY_BYTES:
            folder, variable = private_folder(cache_root()), "QUANVEX_CACHE"
        advice = f"set the variable {variable} to a folder with room"
        if size > shutil.disk_usage(folder).free:
            raise ImageError(f"unpacking {name} needs {size_text(size)} in {folder}; {advice}")
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - the finalizer closes it
        close = weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        # A failure is kept for `read` to raise. Otherwise each frame would unpack the member again.
        self._failure = ""
        with ZipFile(path) as archive, archive.open(name) as member:
            try:
                shutil.copyfileobj(member, self._file)
                self._file.flush()
            except (BadZipFile, EOFError, zlib.error):
                self._failure = f"{name} in the archive is damaged: it fails its checksum or is cut short"
            except OSError as error:
                self._failure = f"{name} cannot be unpacked into {folder} ({error.strerror}); {advice}"
        if self._failure:
            with suppress(OSError):  # On a full disk, closing fails as writing did.
                close()

    def read(self, start: int, size: int) -> bytes:
        """Return `size` bytes from `start`. Several threads may call this at once."""
        if self._failure:
            raise ImageError(self._failure)
        if hasattr(os, "pread"):  # Forked processes share a file's position, and this does not use it.
            data = os.pread(self._file.fileno(), size, start)
        else:
            with self._lock:
                self._file.seek(start)
                data = self._file.read(size)
        if len(data) < size:
            raise ImageError("an array in the archive is cut short")
        return data


@lru_cache(maxsize=2 * len(_SPLITS))
def _unpacked(path: Path, stamp: Stamp | None, crc: int, name: str, size: int) -> _UnpackedMember:
    """Unpack a member, unless that was done lately. `stamp` and `crc` tell a replaced archive from the earlier one."""
    return _UnpackedMember(path, name, size)


def holds_image(path: Path) -> bool:
    try:
        with ZipFile(path) as archive:
            return bool(_splits(archive))
    except BadZipFile:
        # A download that broke off has no table of contents, but it opens with its first member's name.
        with path.open("rb") as file:
            first_name = file.read(64)[_FIRST_NAME_OFFSET:]
        return first_name.startswith(tuple(f"{split}_".encode() for split in _SPLITS))


def read_header(path: Path, kind: str) -> Header:
    labels: list[str] = []
    splits: list[str] = []
    with ZipFile(path) as archive:
        images = _images(archive)
        for split, array in images.items():
            if split == UNSPLIT:
                labels += [""] * array.shape[0]
                splits += [""] * array.shape[0]
            else:
                labels += _labels(archive, split, array.shape[0])
                splits += [split] * array.shape[0]
    first = next(iter(images.values()))
    (height, width), frames = first.frame_shape[:2], len(labels) * first.depth
    return Header(kind, width, height, frames, labels=tuple(labels), splits=tuple(splits), depth=first.depth)


def read_frames(path: Path, kind: str, frames: Sequence[int], window: Window | None) -> Iterator[np.ndarray]:
    stamp = stamp_of(path)
    with ZipFile(path) as archive:
        arrays = list(_images(archive).values())
    starts = [0, *accumulate(array.shape[0] * array.depth for array in arrays)]
    check_frames(frames, starts[-1])
    shape = arrays[0].frame_shape
    if shape[2:] == (1,):  # One channel is grey.
        shape = shape[:2]
    dtype = arrays[0].dtype
    frame_bytes = math.prod(shape) * dtype.itemsize
    members: dict[int, _UnpackedMember] = {}
    for frame in frames:
        split = bisect_right(starts, frame) - 1
        if split not in members:
            member = arrays[split].member
            with _UNPACKING:
                members[split] = _unpacked(path, stamp, member.CRC, member.filename, member.file_size)
        start = arrays[split].offset + (frame - starts[split]) * frame_bytes
        data = members[split].read(start, frame_bytes)
        values = np.frombuffer(data, dtype).reshape(shape)
        yield from_bytes(values) if dtype == np.uint8 else values.copy()


def _splits(archive: ZipFile) -> list[str]:
    return [split for split in _SPLITS if f"{split}_images.npy" in archive.namelist()]


def _describe(archive: ZipFile, name: str) -> _Array:
    """Read the header of the array `name`, and none of its values."""
    if f"{name}.npy" not in archive.namelist():
        raise ImageError(f"the archive has no {name}")
    member = archive.getinfo(f"{name}.npy")
    with archive.open(member) as file:
        if npy.read_magic(file) == (1, 0):
            shape, fortran_order, dtype = npy.read_array_header_1_0(file)
        else:
            shape, fortran_order, dtype = npy.read_array_header_2_0(file)
        return _Array(member, file.tell(), shape, fortran_order, dtype)


def _images(archive: ZipFile) -> dict[str, _Array]:
    """Return the image array of each split that has images, and refuse what is no MedMNIST set."""
    arrays = {split: _describe(archive, f"{split}_images") for split in _splits(archive)}
    arrays = {split: array for split, array in arrays.items() if array.shape[:1] != (0,)}
    if not arrays:
        raise ImageError("the archive has no train_images, val_images or test_images, as MedMNIST has")
    for split, array in arrays.items():
        is_readable = array.dtype == np.uint8 or (split == UNSPLIT and array.dtype == np.float32)
        if not is_readable or len(array.shape) < 3 or array.frame_shape[2:] not in ((), (1,), (3,)):
            wanted = "uint8 (N, H, W), (N, H, W, 3) or (N, D, H, W)"
            raise ImageError(f"{split}_images is {array.dtype} {array.shape}, not {wanted}")
        if array.fortran_order:
            raise ImageError(f"{split}_images is in Fortran order; save numpy.ascontiguousarray of it")
        check_size(array.frame_shape[1], array.frame_shape[0], array.depth)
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
