"""Views of a shape. A volume with two values, such as a segmented vessel, shows little in any one slice."""

from collections.abc import Iterable

import numpy as np

VIEWS = ("top", "bottom", "front", "back", "left", "right")

_FARTHEST = 0.25  # the brightness of a surface at the far end. The background is 0.


def is_shape(slices: Iterable[np.ndarray]) -> bool:
    """Say whether these slices are grey, and have no more than two values between them."""
    values: set[float] = set()
    for pixels in slices:
        values.update(np.unique(pixels)[:3].tolist())
        if pixels.ndim > 2 or len(values) > 2:
            return False
    return True


def as_shape(slices: Iterable[np.ndarray]) -> np.ndarray:
    """Return (slices, H, W) that is true within the shape."""
    volume = np.stack([pixels if pixels.ndim == 2 else pixels.mean(2) for pixels in slices])
    return volume > (volume.min() + volume.max()) / 2


def depth_view(shape: np.ndarray, view: int) -> np.ndarray:
    """Return a shape as it is seen from one of the `VIEWS`, brighter where its surface is nearer."""
    axis, from_the_end = divmod(view, 2)
    along = np.moveaxis(shape, axis, 0)
    if from_the_end:
        along = along[::-1, :, ::-1]
    nearness = 1 - (1 - _FARTHEST) * along.argmax(0) / len(along)
    return (nearness * along.any(0)).astype(np.float32)
