"""Views of a shape. A volume with two values, such as a segmented vessel, shows little in any one slice."""

from collections.abc import Iterable

import numpy as np

VIEWS = ("through slices", "through rows", "through columns")

_MOST_VOXELS = 128  # along an axis. The distance transform of a larger volume would take gigabytes.


def is_shape(slices: Iterable[np.ndarray]) -> bool:
    """Say whether these slices are grey, and have no more than two values between them."""
    values: set[float] = set()
    for pixels in slices:
        values.update(np.unique(pixels)[:3].tolist())
        if pixels.ndim > 2 or len(values) > 2:
            return False
    return True


def thickness_views(slices: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Return the `VIEWS`: on each ray, the radius of the largest ball within the shape, over the largest of all.

    That is the maximum intensity projection of the Euclidean distance transform.
    """
    from scipy.ndimage import distance_transform_edt  # Its import is slow, and few data sets are shapes.

    volume = np.stack([pixels if pixels.ndim == 2 else pixels.mean(2) for pixels in slices])
    shape = volume > (volume.min() + volume.max()) / 2
    steps = [-(-length // _MOST_VOXELS) for length in shape.shape]
    for axis, step in enumerate(steps):
        shape = np.logical_or.reduceat(shape, np.arange(0, shape.shape[axis], step), axis)
    radii = distance_transform_edt(shape, sampling=steps).astype(np.float32)
    return [radii.max(axis) / max(radii.max(), np.float32(1)) for axis in range(3)]
