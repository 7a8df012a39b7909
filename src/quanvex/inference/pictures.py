"""Pixels for people: heat over an image, and channels side by side."""

import io

import numpy as np
from PIL import Image

from quanvex.data.preprocessing import resize

_SIDE = 256


def stretched(plane: np.ndarray) -> np.ndarray:
    return (plane - plane.min()) / max(np.ptp(plane), 1e-9)


def overlay(image: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Lay a heat map over a (C, H, W) image in grey, both in [0, 1], and return (256, 256, 3)."""
    from matplotlib import colormaps  # Predictions without heat maps do without its import.

    grey, level = (resize(plane.astype(np.float32), _SIDE, "bicubic").clip(0, 1) for plane in (image.mean(0), heat))
    cover = 0.7 * np.sqrt(level)[..., None]
    return (1 - cover) * grey[..., None] + cover * colormaps["inferno"](0.2 + 0.75 * level)[..., :3]


def colour_bar() -> np.ndarray:
    """Return the colours that `overlay` gives a middle grey, from no heat to the most, as (16, 256, 3)."""
    heat = np.tile(np.linspace(0, 1, _SIDE), (_SIDE, 1))
    return overlay(np.full((1, _SIDE, _SIDE), 0.5), heat)[:16]


def mosaic(channels: np.ndarray) -> np.ndarray:
    """Arrange (C, H, W) in rows of four, each stretched to its own range."""
    tiles = [np.pad(stretched(channel), 1, constant_values=1) for channel in channels]
    tiles += [np.ones_like(tiles[0])] * (-len(tiles) % 4)
    return np.block([tiles[start : start + 4] for start in range(0, len(tiles), 4)])


def encoded(pixels: np.ndarray, kind: str) -> bytes:
    """Encode (H, W) or (H, W, 3) in [0, 1] as a PNG or JPEG file."""
    buffer = io.BytesIO()
    Image.fromarray(np.rint(pixels * 255).astype(np.uint8)).save(buffer, kind, quality=88)
    return buffer.getvalue()
