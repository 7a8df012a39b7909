"""Read any part of a large zip member without inflating all that comes before it each time.

Deflate has no index, so `zipfile` starts over for every reader: read in batches, an array would take time quadratic
in its length. Here the inflater's state is remembered at intervals, and a reader resumes from the nearest.
"""

import os
import struct
import zipfile
import zlib
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

from quanvex.images.header import ImageError

_INPUT = 2**14  # deflate expands at most a thousandfold, so a block stays under 17 MB
_LEAST_INTERVAL = 2**20
_MOST_MARKS = 256  # per member, at about 40 kB each


class _Mark(NamedTuple):
    """The state after `consumed` bytes of the stream have given `produced` bytes with checksum `crc`."""

    consumed: int
    produced: int
    crc: int
    inflater: Any


@lru_cache(maxsize=6)
def _marks(identity: tuple[object, ...]) -> dict[int, _Mark]:
    """A member's marks, by interval. Threads share them, which is safe because a stored mark is only ever copied."""
    return {0: _Mark(0, 0, 0, zlib.decompressobj(-zlib.MAX_WBITS))}


class ZipMember:
    """One member of the archive open as `file`, stored or deflated."""

    def __init__(self, file: BinaryIO, info: zipfile.ZipInfo) -> None:
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ImageError("the archive's compression is not one that NumPy writes")
        file.seek(info.header_offset + 26)
        self._origin = info.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
        self._file, self._info = file, info
        status = os.fstat(file.fileno())
        self._marks = _marks((file.name, status.st_ino, status.st_mtime_ns, status.st_size, self._origin, info.CRC))
        self._interval = max(_LEAST_INTERVAL, info.file_size // _MOST_MARKS)
        self._resume(self._marks[0])

    def read(self, start: int, size: int) -> bytes:
        """`size` bytes from `start`, counted in the member's own, uncompressed, content."""
        if start + size > self._info.file_size:
            raise ImageError("an array in the archive is cut short")
        if self._info.compress_type == zipfile.ZIP_STORED:
            self._file.seek(self._origin + start)
            return self._file.read(size)
        marks = map(self._marks.get, range(start // self._interval, -1, -1))
        nearest = next(mark for mark in marks if mark and mark.produced <= start)
        if not nearest.produced <= self._at.produced or start < self._at.produced - len(self._block):
            self._resume(nearest)
        data = bytearray()
        while True:
            offset = start + len(data) - (self._at.produced - len(self._block))
            data += self._block[offset : offset + size - len(data)]
            if len(data) == size:
                return bytes(data)
            self._inflate()

    def _resume(self, mark: _Mark) -> None:
        self._at, self._block = mark._replace(inflater=mark.inflater.copy()), b""

    def _inflate(self) -> None:
        """Replace the block, the bytes just before `_at`, with the next."""
        at = self._at
        self._file.seek(self._origin + at.consumed)
        source = self._file.read(min(_INPUT, self._info.compress_size - at.consumed))
        if not source:
            raise ImageError("an array in the archive is cut short")
        self._block = block = at.inflater.decompress(source)
        self._at = at = _Mark(
            at.consumed + len(source), at.produced + len(block), zlib.crc32(block, at.crc), at.inflater
        )
        if at.produced >= self._info.file_size and at.crc != self._info.CRC:
            raise ImageError("an array in the archive fails its checksum")
        if (interval := at.produced // self._interval) not in self._marks:
            self._marks[interval] = at._replace(inflater=at.inflater.copy())
