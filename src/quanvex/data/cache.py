"""The disk cache: arrays named by what went into them, written whole or not at all."""

import os
import shutil
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import platformdirs

from quanvex.errors import QuanvexError
from quanvex.files import atomic, private_folder, until_changed

SHARD = 256  # images per cached file
PARTS = ("thumbnails", "pixels", "features", "downloads")

_IN_MEMORY_BYTES = 1_000_000_000
_CHUNK = 1 << 20


def cache_root() -> Path:
    return Path(os.environ.get("QUANVEX_CACHE") or platformdirs.user_cache_dir("quanvex")).expanduser()


def cache_folder(part: str) -> Path:
    # Under its own name, since QUANVEX_CACHE may name a folder that holds other things.
    try:
        return private_folder(private_folder(cache_root()) / f"quanvex-{part}")
    except QuanvexError as error:
        raise QuanvexError(f"{error} Set QUANVEX_CACHE to a folder that you can write to.") from error


def cache_sizes() -> dict[str, int]:
    return {p: sum(file.stat().st_size for file in cache_folder(p).rglob("*") if file.is_file()) for p in PARTS}


def clear_cache(parts: Sequence[str]) -> None:
    for part in parts:
        shutil.rmtree(cache_folder(part))


def shards(count: int) -> list[slice]:
    return [slice(start, min(start + SHARD, count)) for start in range(0, count, SHARD)]


@until_changed
def is_cached(path: Path) -> bool:
    """Whether the array is there as it was written. One that something else has damaged is made again."""
    try:
        layout = np.load(path, mmap_mode="r")
        with path.open("rb") as file:
            file.seek(layout.offset)
            checksum, left = _checksum_of_layout(layout), layout.nbytes
            while left and (chunk := file.read(min(left, _CHUNK))):
                checksum, left = zlib.crc32(chunk, checksum), left - len(chunk)
            return file.read() == checksum.to_bytes(4)
    except Exception:  # A damaged header can raise anything.
        return False


def store(path: Path, array: np.ndarray) -> None:
    """Write a NumPy file, with a CRC-32 after the array, where NumPy does not look."""
    array = np.ascontiguousarray(array)
    with atomic(path) as file:
        np.save(file, array)
        file.write(zlib.crc32(array.data, _checksum_of_layout(array)).to_bytes(4))


def _checksum_of_layout(array: np.ndarray) -> int:
    return zlib.crc32(f"{array.dtype} {array.shape}".encode())


class Rows:
    """The rows of a list of shards, by index. They are held in memory if small, and read on demand if not."""

    def __init__(self, paths: Sequence[Path]) -> None:
        first, last = np.load(paths[0], mmap_mode="r"), np.load(paths[-1], mmap_mode="r")
        self.shape: tuple[int, ...] = (SHARD * (len(paths) - 1) + len(last), *first.shape[1:])
        self._dtype, self._row_bytes, self._paths = first.dtype, first[0].nbytes, paths
        self._offsets = [np.load(path, mmap_mode="r").offset for path in paths]
        self._held = None
        if self.shape[0] * self._row_bytes <= _IN_MEMORY_BYTES:
            self._held = np.empty(self.shape, self._dtype)
            for rows, path in zip(shards(self.shape[0]), paths, strict=True):
                self._held[rows] = np.load(path)

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        if self._held is not None:
            return self._held[indices]
        # Not mapped: pages of a mapped file count as the process's memory, and schedulers kill by that.
        rows = np.empty((len(indices), *self.shape[1:]), self._dtype)
        for row, index in zip(rows, indices, strict=True):
            shard, within = divmod(int(index), SHARD)
            with self._paths[shard].open("rb") as file:
                file.seek(self._offsets[shard] + within * self._row_bytes)
                file.readinto(row.data)
        return rows
