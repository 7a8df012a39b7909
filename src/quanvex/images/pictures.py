"""Ordinary pictures, through Pillow."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from quanvex.images.header import Header, check_frames, check_size


def read_header(path: Path) -> Header:
    with Image.open(path) as image:
        check_size(*image.size)
        return Header(str(image.format), *image.size)


def read_frames(path: Path, frames: Sequence[int]) -> Iterator[np.ndarray]:
    check_frames(frames, 1)
    with Image.open(path) as image:
        check_size(*image.size)
        for _ in frames:
            yield np.asarray(image if image.mode == "L" else image.convert("RGB"), np.float32) / 255
