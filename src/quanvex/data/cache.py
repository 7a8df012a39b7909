"""The disk cache: one array for each image, named by what went into it, and written whole or not at all."""

import shutil
import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from quanvex.data.preprocessing import Preprocessing
from quanvex.errors import QuanvexError
from quanvex.files import atomic, cache_root, digest, private_folder, until_changed, write

SHARD = 256  # the most images in one cached file, or in one piece of work
PARTS = ("thumbnails", "pixels", "features", "backbones", "arrays", "downloads")

MOST_HELD_BYTES = 250_000_000  # of one branch's rows, in the memory of each process
_CHUNK = 1 << 20


def cache_folder(part: str) -> Path:
    """Return the folder of one of the `PARTS`. It has a name of our own, since the root may hold other things."""
    try:
        return private_folder(private_folder(cache_root()) / f"quanvex-{part}")
    except QuanvexError as error:
        raise QuanvexError(f"{error} Set QUANVEX_CACHE to a folder that you can write to.") from error


def cache_sizes() -> dict[str, int]:
    """Return the bytes that each part holds."""
    sizes = {}
    for part in PARTS:
        sizes[part] = sum(file.stat().st_size for file in cache_folder(part).rglob("*") if file.is_file())
    return sizes


def clear_cache(parts: Sequence[str]) -> None:
    for part in parts:
        shutil.rmtree(cache_folder(part))


def shards(count: int, most: int = SHARD) -> list[slice]:
    """Cut `count` rows into consecutive pieces of at most `most`."""
    return [slice(start, min(start + most, count)) for start in range(0, count, most)]


@until_changed
def is_cached(path: Path) -> bool:
    """Say whether the array is there as it was written. One that something else has damaged is made again."""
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


class ImageCache:
    """The arrays that one method makes of images, looked up by each image's key.

    Arrays that were made together share a file, called a shard. Beside each shard lies the list of its keys, so an
    image is found whichever data set it was first seen in. Nothing is ever rewritten, so writers need no lock.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def add(self, keys: Sequence[str], arrays: np.ndarray) -> None:
        """Store a shard, with one array for each key."""
        path = private_folder(self.folder) / f"{digest(keys)}.npy"
        store(path, arrays)
        write(path.with_suffix(".keys"), "\n".join(keys))

    def has_shard(self, keys: Sequence[str]) -> bool:
        """Say whether `add` has finished for exactly these keys."""
        path = self.folder / f"{digest(keys)}.npy"
        return _listed_keys(path.with_suffix(".keys")) == list(keys) and is_cached(path)

    def look_up(self, keys: Sequence[str]) -> "CachedRows":
        """Find the array of each key, in shards that are intact."""
        wanted = defaultdict(list)
        for row, key in enumerate(keys):
            wanted[key].append(row)
        paths: list[Path] = []
        shard_of, place_of = np.full(len(keys), -1), np.zeros(len(keys), int)
        for listing in sorted(self.folder.glob("*.keys")):
            listed, path = _listed_keys(listing), listing.with_suffix(".npy")
            if wanted.keys().isdisjoint(listed) or digest(listed) != listing.stem or not is_cached(path):
                continue
            for place, key in enumerate(listed):
                for row in wanted.pop(key, ()):
                    shard_of[row], place_of[row] = len(paths), place
            paths.append(path)
        return CachedRows(paths, shard_of, place_of)

    def missing(self, keys: Sequence[str], most: int = SHARD) -> list[np.ndarray]:
        """Return the rows whose arrays must still be made, shard by shard. A repeated key counts once."""
        first_rows: dict[str, int] = {}
        for row in np.flatnonzero(~self.look_up(keys).found).tolist():
            first_rows.setdefault(keys[row], row)
        rows = np.array(list(first_rows.values()), int)
        return [rows[shard] for shard in shards(len(rows), most)]


def pixel_cache(folder: Path, preprocessing: Preprocessing) -> ImageCache:
    """Return the cache of images that were resized so. `folder` is that of the part "pixels"."""
    return ImageCache(folder / digest(preprocessing.model_dump()))


def _listed_keys(listing: Path) -> list[str]:
    try:
        return listing.read_text("ascii", "replace").split("\n")
    except FileNotFoundError:
        return []


class CachedRows:
    """The arrays of a list of keys, by their row in that list. `found` says which of them the cache has."""

    def __init__(self, paths: Sequence[Path], shard_of: np.ndarray, place_of: np.ndarray) -> None:
        self.found = shard_of >= 0
        self._paths, self._shard_of, self._place_of = paths, shard_of, place_of
        self._offsets = [np.load(path, mmap_mode="r").offset for path in paths]
        self._no_rows = np.load(paths[0], mmap_mode="r")[:0].copy() if paths else np.empty(0)
        self._held: np.ndarray | None = None

    def hold_if_small(self) -> "CachedRows":
        """Read all rows into memory now if they are small. Otherwise each request reads the disk."""
        row_bytes = self._no_rows.itemsize * np.prod(self._no_rows.shape[1:])
        if len(self.found) * row_bytes <= MOST_HELD_BYTES:
            self._held = self[np.arange(len(self.found))]
        return self

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if self._held is not None:
            return self._held[rows]
        if not self.found[rows].all():
            raise QuanvexError("The cache was cleared or damaged while the command ran. Run it again.")
        # The files are read and not mapped: mapped pages count as the process's memory, and schedulers kill by that.
        arrays = np.empty((len(rows), *self._no_rows.shape[1:]), self._no_rows.dtype)
        shard_of, place_of = self._shard_of[rows], self._place_of[rows]
        for shard in np.unique(shard_of):
            with self._paths[shard].open("rb") as file:
                for position in np.flatnonzero(shard_of == shard):
                    target = arrays[position : position + 1]
                    file.seek(self._offsets[shard] + place_of[position] * target.nbytes)
                    file.readinto(target.data)
        return arrays
