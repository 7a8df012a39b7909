"""From an image as a viewer shows it to what a model takes."""

from typing import Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict

LEVELS = 65535
LEAST_SPAN = 1e-6  # an image with less range is blank

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Preprocessing(BaseModel):
    """Resize to a square, then stretch each image's range to [0, 1], unless its grey levels stand for CT numbers.

    Attributes:
        size: The side of the square, in pixels.
        channels: 1 for grey, or 3 for colour. A grey image is repeated, and a colour image is reduced to its luma.
        resample: "area" takes the mean over each new pixel. "bicubic" is what pretrained networks saw.
        stretch: Quanvex sets this to false for CT, whatever the recipe says.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    size: int
    channels: Literal[1, 3] = 1
    resample: Literal["area", "bicubic"] = "area"
    stretch: bool = True

    @property
    def shape(self) -> tuple[int, int, int]:
        """Return the channels, the height and the width of a prepared image."""
        return self.channels, self.size, self.size

    def describe(self, window: tuple[float, float] | None) -> str:
        """Return words that complete the sentence "Images were ...". `window` is the one that CT was read through."""
        text = f"resized to {self.size}x{self.size} ({self.resample})"
        if self.channels == 1:
            text += " in grey"
        if self.stretch or window is None:
            return f"{text}, and each scaled to [0, 1]"
        return f"{text}, with one CT window (centre {window[0]:g} HU, width {window[1]:g} HU) mapped to [0, 1]"

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Turn (H, W) or (H, W, 3) into `shape`, as uint16 from 0 to `LEVELS`, for the cache and `predict` alike."""
        if self.channels == 1 or image.ndim == 2:
            planes = resize(grey(image), self.size, self.resample)[None]
        else:
            planes = np.stack([resize(image[..., channel], self.size, self.resample) for channel in range(3)])
        planes = planes.clip(image.min(), image.max())  # bicubic overshoots
        low, span = (planes.min(), np.ptp(planes)) if self.stretch else (0, 1)
        stretched = (planes - low) * (LEVELS / span if span > LEAST_SPAN else 0)
        return np.broadcast_to(np.rint(stretched).astype(np.uint16), self.shape)


def grey(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else np.einsum("hwc,c->hw", image, _LUMA)


def resize(plane: np.ndarray, size: int, resample: str = "area") -> np.ndarray:
    """Resize to a square. With "area", a new pixel is the mean of what it covers, parts of old pixels included."""
    if resample == "bicubic":
        return np.asarray(Image.fromarray(plane).resize((size, size), Image.Resampling.BICUBIC))
    return area_rows(area_rows(plane, size).T, size).T


def area_rows(plane: np.ndarray, size: int) -> np.ndarray:
    """Resize to so many rows, each the mean of what it covers."""
    rows = len(plane)
    if rows % size == 0:
        return plane.reshape(size, rows // size, -1).mean(1)
    edges = np.arange(size + 1) * rows / size
    whole = np.minimum(edges.astype(int), rows - 1)
    # A new row is the sum of the whole rows between its edges, corrected by the parts that the edges cut off.
    spans = np.add.reduceat(plane[: whole[-1] + 1], whole)[:-1]
    spans[np.diff(whole) == 0] = 0
    parts = (edges - whole).astype(np.float32)[:, None] * plane[whole]
    return (spans + parts[1:] - parts[:-1]) * np.float32(size / rows)
