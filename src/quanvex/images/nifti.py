"""NIfTI-1 and NIfTI-2 volumes, as slices in the plane of acquisition, numbered as the file stores them.

A slice is shown as in DICOM. An axial one has the front at the top, and the others the head. The patient's right is on
the left, and in a sagittal slice the front is.
"""

import gzip
import logging
import math
from collections.abc import Callable, Iterator, Sequence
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
_CHUNK = 2**20  # bytes that are read at a time
_MOST_UNSAMPLED = 2**20  # voxels; of a larger volume, `read_values` takes every second one on each axis
_THICKER = 1.2  # times the spacing within a slice


# A function that takes a volume as stored, and returns a view of it as (frame, row, column).
Slicer = Callable[[np.ndarray, Nifti1Header], np.ndarray]


def acquired_slices(volume: np.ndarray, header: Nifti1Header) -> np.ndarray:
    """Return a view of the volume as (frame, row, column), with the frames in the plane of acquisition."""
    orientation = orientation_of(header)
    anatomical_axis, direction = orientation[_slice_axis(header, orientation)].astype(int)
    slices = np.moveaxis(as_viewed(volume, orientation), 2 - anatomical_axis, 0)
    # Each axis of that view runs against NIfTI's own direction.
    return slices[::-1] if direction > 0 else slices


def as_viewed(volume: np.ndarray, orientation: np.ndarray) -> np.ndarray:
    """Return a view whose axes run to the feet, the back and the patient's left."""
    return apply_orientation(volume, orientation)[::-1, ::-1, ::-1].T


def orientation_of(header: Nifti1Header) -> np.ndarray:
    """Return nibabel's (anatomical axis, direction) for each stored axis."""
    affine = header.get_best_affine()
    for axis, length in enumerate(_shape(header)):
        if length == 1 and not affine[:3, axis].any():  # a 2D file may give its third axis no direction
            affine[:3, axis] = np.cross(affine[:3, (axis + 1) % 3], affine[:3, (axis + 2) % 3])
    if np.isfinite(affine).all():
        orientation = io_orientation(affine)
        if not np.isnan(orientation).any():
            return orientation
    raise ImageError("the NIfTI file's affine gives no orientation")


def read_header(path: Path, kind: str, slicer: Slicer = acquired_slices) -> Header:
    with _open(path) as file:
        header = _header(file)
    frames, height, width = layout(header, slicer)
    return Header(kind, width, height, frames)


def read_values(path: Path) -> np.ndarray:
    with _open(path) as file:
        header = _header(file)
        layout(header, acquired_slices)  # It refuses a volume that is past the limits.
        volume = _voxels(file, header)
    slope, intercept = _rescale(header)
    return sampled_values(volume) * slope + intercept


def sampled_values(volume: np.ndarray) -> np.ndarray:
    """Return a flat sample of a volume's stored values."""
    if volume.dtype.names:  # RGB voxels have no units.
        return np.empty(0)
    step = 2 if volume.size > _MOST_UNSAMPLED else 1
    return volume[::step, ::step, ::step].astype(np.float32).ravel()


def read_frames(
    path: Path, kind: str, frames: Sequence[int], window: Window | None, slicer: Slicer = acquired_slices
) -> Iterator[np.ndarray]:
    with _open(path) as file:
        header = _header(file)
        count, _, _ = layout(header, slicer)
        check_frames(frames, count)
        volume = _voxels(file, header)
    yield from show(slicer(volume, header), frames, window, *_rescale(header))


def show(
    slices: np.ndarray, frames: Sequence[int], window: Window | None, slope: float = 1.0, intercept: float = 0.0
) -> Iterator[np.ndarray]:
    """Yield these frames of a volume of (frame, row, column), through the window or else by the volume's range."""
    if slices.dtype.names:  # The voxels are RGB or RGBA.
        for frame in frames:
            pixels = from_bytes(np.stack([slices[frame][band] for band in slices.dtype.names], axis=-1))
            if pixels.shape[2] == 4:
                pixels = pixels[..., :3] * pixels[..., 3:]
            yield pixels
        return
    # The header's cal_min and cal_max are not used: tools that change the voxels often leave them as they were.
    low, high = sorted(end * slope + intercept for end in finite_range(slices))
    for frame in frames:
        values = slices[frame].astype(np.float64, order="C") * slope + intercept
        yield stretch(values, low, high) if window is None else apply_window(values, window)


def _open(path: Path) -> BufferedIOBase:
    """Open the file, gzipped or not. `nibabel.load` would go by the extension."""
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if zipped else path.open("rb")


def _header(file: BufferedIOBase) -> Nifti1Header:
    """Read the header, and refuse anything but one volume of real or RGB voxels."""
    block = file.read(Nifti2Header.sizeof_hdr)
    version = Nifti2Header if block[4:7] in (b"n+2", b"ni2") else Nifti1Header
    if len(block) < version.sizeof_hdr:
        raise ImageError("the NIfTI file is cut short")
    header = version(block[: version.sizeof_hdr], check=False)
    if header["magic"] != version.single_magic:
        raise ImageError("this is the header of a .hdr and .img pair; give it the ending .hdr, beside its .img")
    header.check_fix(logger=_QUIET, error_level=logging.ERROR)
    shape = header.get_data_shape()
    volumes = math.prod(shape[3:])
    if volumes != 1:
        raise ImageError(f"the NIfTI file is {len(shape)}D, with {volumes:,} volumes; save the one you want as 3D")
    if header.get_data_dtype().kind == "c":
        raise ImageError("the NIfTI voxels are complex; save their magnitude")
    return header


def _shape(header: Nifti1Header) -> tuple[int, ...]:
    """Return the lengths of three axes, with 1 for those that the file lacks."""
    return (*map(int, header.get_data_shape()), 1, 1)[:3]


def _rescale(header: Nifti1Header) -> tuple[float, float]:
    """Return the slope and intercept that turn stored values into physical ones."""
    slope, intercept = header.get_slope_inter()
    return slope or 1.0, intercept or 0.0


def layout(header: Nifti1Header, slicer: Slicer) -> tuple[int, int, int]:
    """Return (frames, height, width), checked against the limits, without reading any voxel."""
    placeholder = np.broadcast_to(False, _shape(header))  # It takes no memory.
    frames, height, width = slicer(placeholder, header).shape
    check_size(width, height, frames)
    return frames, height, width


def _slice_axis(header: Nifti1Header, orientation: np.ndarray) -> int:
    """Return the stored axis along which the slices were stacked, by the first sign of it that the header gives."""
    lengths = np.array(_shape(header))
    spacings = np.linalg.norm(header.get_best_affine()[:3, :3], axis=0)
    axes_of_length_1 = np.flatnonzero(lengths == 1).tolist()
    if axes_of_length_1:
        return max(axes_of_length_1, key=lambda axis: orientation[axis, 0])
    finest, between, widest = sorted(spacings)
    if widest > _THICKER * between and widest / between > between / finest:
        return int(spacings.argmax())
    _, _, declared = header.get_dim_info()
    if declared is not None:
        return int(declared)
    shortest, middle, longest = sorted(lengths)
    if 2 * shortest < middle == longest:  # A scanner's matrix is square, and a crop seldom is.
        return int(lengths.argmin())
    return 2


def _voxels(file: BufferedIOBase, header: Nifti1Header) -> np.ndarray:
    """Return the volume in its stored type, read in pieces so that it is in memory only once."""
    shape, dtype = _shape(header), header.get_data_dtype()
    buffer = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)
    file.seek(max(header.get_data_offset(), header.single_vox_offset))
    for start in range(0, len(buffer), _CHUNK):
        piece = buffer[start : start + _CHUNK]
        if file.readinto(piece.data) < len(piece):
            raise ImageError("the NIfTI file is cut short")
    file.read(1)  # gzip tests its checksum on reaching the end
    return buffer.view(dtype).reshape(shape, order="F")
