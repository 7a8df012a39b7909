"""NIfTI-1 and NIfTI-2 volumes, as axial slices from the feet up.

A slice is seen from below, as in DICOM: the front at the top, and the patient's right on the left.
"""

import gzip
import logging
import math
from collections.abc import Iterator, Sequence
from io import BufferedIOBase
from pathlib import Path

import numpy as np
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.orientations import apply_orientation, io_orientation

from quanvex.images.header import Header, ImageError, check_frames, check_size
from quanvex.images.intensity import Window, apply_window, finite_range, from_bytes, stretch

# nibabel prints each harmless header fault that it mends; what it cannot mend, it raises.
_QUIET = logging.Logger(__name__, logging.CRITICAL)
_CHUNK = 2**20


def read_header(path: Path, kind: str) -> Header:
    with _open(path) as file:
        header = _header(file)
    frames, height, width = _layout(header)
    return Header(kind, width, height, frames)


def read_frames(path: Path, kind: str, frames: Sequence[int], window: Window | None) -> Iterator[np.ndarray]:
    with _open(path) as file:
        header = _header(file)
        check_frames(frames, _layout(header)[0])
        volume = _voxels(file, header)
    slices = _slices(volume, header)
    if volume.dtype.names:
        for frame in frames:
            pixels = from_bytes(np.stack([slices[frame][band] for band in volume.dtype.names], axis=-1))
            yield pixels[..., :3] * pixels[..., 3:] if pixels.shape[2] == 4 else pixels
        return
    slope, intercept = header.get_slope_inter()
    slope, intercept = slope or 1.0, intercept or 0.0
    # The header's cal_min and cal_max are not used: tools that change the voxels often leave them as they were.
    low, high = sorted(end * slope + intercept for end in finite_range(volume.T))
    for frame in frames:
        values = slices[frame].astype(np.float64, order="C") * slope + intercept
        yield stretch(values, low, high) if window is None else apply_window(values, window)


def _open(path: Path) -> BufferedIOBase:
    """Not `nibabel.load`, which goes by the extension."""
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if zipped else path.open("rb")


def _header(file: BufferedIOBase) -> Nifti1Header:
    block = file.read(Nifti2Header.sizeof_hdr)
    version = Nifti2Header if block[4:7] in (b"n+2", b"ni2") else Nifti1Header
    if len(block) < version.sizeof_hdr:
        raise ImageError("the NIfTI file is cut short")
    header = version(block[: version.sizeof_hdr], check=False)
    if header["magic"] != version.single_magic:
        raise ImageError("this is the header of a .hdr and .img pair; save the pair as one .nii file")
    header.check_fix(logger=_QUIET, error_level=logging.ERROR)
    shape = header.get_data_shape()
    if (volumes := math.prod(shape[3:])) != 1:
        raise ImageError(f"the NIfTI file is {len(shape)}D, with {volumes:,} volumes; save the one you want as 3D")
    if header.get_data_dtype().kind == "c":
        raise ImageError("the NIfTI voxels are complex; save their magnitude")
    return header


def _shape(header: Nifti1Header) -> tuple[int, ...]:
    return (*map(int, header.get_data_shape()), 1, 1)[:3]


def _layout(header: Nifti1Header) -> tuple[int, int, int]:
    """(frames, height, width), checked against the limits."""
    frames, height, width = _slices(np.broadcast_to(False, _shape(header)), header).shape
    check_size(width, height, frames)
    return frames, height, width


def _slices(volume: np.ndarray, header: Nifti1Header) -> np.ndarray:
    """A view of `volume` as (frame, row, column)."""
    affine = header.get_best_affine()
    for axis, length in enumerate(volume.shape):
        if length == 1 and not affine[:3, axis].any():  # a 2D file may give its third axis no direction
            affine[:3, axis] = np.cross(affine[:3, (axis + 1) % 3], affine[:3, (axis + 2) % 3])
    orientation = io_orientation(affine) if np.isfinite(affine).all() else np.array(np.nan)
    if np.isnan(orientation).any():
        raise ImageError("the NIfTI file's affine gives no orientation")
    # Axes now run to the head, the back and the patient's left.
    slices = apply_orientation(volume, orientation)[::-1, ::-1].T
    # A lone coronal or sagittal plane, such as a radiograph, is one picture with the head at the top.
    if slices.shape[0] > 1 and 1 in slices.shape[1:]:
        return np.moveaxis(slices[::-1], slices.shape.index(1), 0)
    return slices


def _voxels(file: BufferedIOBase, header: Nifti1Header) -> np.ndarray:
    """The volume in its stored type, read in pieces so that it is in memory only once."""
    shape, dtype = _shape(header), header.get_data_dtype()
    buffer = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)
    file.seek(max(header.get_data_offset(), header.single_vox_offset))
    for start in range(0, len(buffer), _CHUNK):
        piece = buffer[start : start + _CHUNK]
        if file.readinto(piece.data) < len(piece):
            raise ImageError("the NIfTI file is cut short")
    file.read(1)  # gzip tests its checksum on reaching the end
    return buffer.view(dtype).reshape(shape, order="F")
