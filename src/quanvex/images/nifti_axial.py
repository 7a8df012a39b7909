"""NIfTI volumes as axial slices from the feet up, whatever their plane: how runs of format 1 were trained."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from nibabel.nifti1 import Nifti1Header

from quanvex.images import nifti
from quanvex.images.header import Header
from quanvex.images.intensity import Window


def read_header(path: Path, kind: str) -> Header:
    return nifti.read_header(path, kind, _axial_slices)


def read_frames(path: Path, kind: str, frames: Sequence[int], window: Window | None) -> Iterator[np.ndarray]:
    return nifti.read_frames(path, kind, frames, window, _axial_slices)


def _axial_slices(volume: np.ndarray, header: Nifti1Header) -> np.ndarray:
    if 1 in volume.shape:  # A lone plane is one picture.
        return nifti.acquired_slices(volume, header)
    return nifti.as_viewed(volume, nifti.orientation_of(header))[::-1]
