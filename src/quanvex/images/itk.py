"""MetaImage, NRRD, Analyze and the other volume formats of SimpleITK, sliced and shown as NIfTI volumes are."""

import hashlib
import locale
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import SimpleITK
from nibabel.nifti2 import Nifti2Header
from nibabel.openers import ImageOpener

from quanvex.images import nifti
from quanvex.images.header import Header, ImageError, check_frames, check_size
from quanvex.images.intensity import Window

_READING = threading.Lock()  # Some of ITK's readers keep state in globals.
_TO_NIFTI = np.diag([-1.0, -1.0, 1.0])  # ITK's axes run to the left and the back, and NIfTI's the other way.
_LEAST_HEADER_BYTES = {".gipl": 256, ".mrc": 1024, ".vtk": 100}

SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)


def read_header(path: Path, kind: str) -> Header:
    frames, height, width = nifti.layout(_geometry(_opened(path)), nifti.acquired_slices)
    return Header(kind, width, height, frames)


def read_values(path: Path) -> np.ndarray:
    return nifti.sampled_values(_voxels(_opened(path)))


def read_frames(path: Path, kind: str, frames: Sequence[int], window: Window | None) -> Iterator[np.ndarray]:
    reader = _opened(path)
    geometry = _geometry(reader)
    check_frames(frames, nifti.layout(geometry, nifti.acquired_slices)[0])
    yield from nifti.show(nifti.acquired_slices(_voxels(reader), geometry), frames, window)


def voxel_digest(path: Path) -> str:
    """Return a hash of the voxels, which may lie in other files than the header."""
    return hashlib.sha256(_voxels(_opened(path)).T.data).hexdigest()


@contextmanager
def _reading() -> Iterator[None]:
    """Let one thread read, and then restore the process's locale, which ITK's reader of VTK files resets."""
    with _READING:
        before = locale.setlocale(locale.LC_ALL)
        try:
            yield
        finally:
            locale.setlocale(locale.LC_ALL, before)


def _opened(path: Path) -> SimpleITK.ImageFileReader:
    """Read the header, and refuse anything but one volume of real or RGB voxels within the limits."""
    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    with _reading():
        reader.ReadImageInformation()
    kind, components = SimpleITK.GetPixelIDValueAsString(reader.GetPixelID()), reader.GetNumberOfComponents()
    volumes = math.prod(reader.GetSize()[3:])
    if volumes > 1:
        raise ImageError(f"the file holds {volumes:,} volumes; save the one you want as 3D")
    if components > 1 and not (components in (3, 4) and "8-bit unsigned" in kind):
        raise ImageError(f"each voxel has {components} values ({kind}); save one of them, or their magnitude")
    check_size(*_shape(reader))
    return reader


def _shape(reader: SimpleITK.ImageFileReader) -> tuple[int, ...]:
    return (*reader.GetSize(), 1, 1)[:3]


def _geometry(reader: SimpleITK.ImageFileReader) -> Nifti2Header:
    """Return a NIfTI header with the file's shape, spacing and direction."""
    dimensions = reader.GetDimension()
    axes = np.reshape(reader.GetDirection(), (dimensions, dimensions)) * reader.GetSpacing()
    affine, spatial = np.eye(4), slice(min(dimensions, 3))
    affine[spatial, spatial] = axes[spatial, spatial]
    affine[:3, :3] = _TO_NIFTI @ affine[:3, :3]
    header = Nifti2Header()
    header.set_data_shape(_shape(reader))
    header.set_sform(affine, code="scanner")
    return header


def _voxels(reader: SimpleITK.ImageFileReader) -> np.ndarray:
    """Return the volume with NIfTI's order of axes, and with any colours as the fields of each voxel."""
    with _reading():
        values = SimpleITK.GetArrayFromImage(reader.Execute())
    _require_whole(Path(reader.GetFileName()), values.nbytes, reader)
    if values.dtype.kind == "c":
        raise ImageError("the voxels are complex; save their magnitude")
    if reader.GetNumberOfComponents() > 1:
        values = values.view([(band, np.uint8) for band in "RGBA"[: values.shape[-1]]])
    return values.reshape(_shape(reader)[::-1]).T


def _require_whole(path: Path, voxel_bytes: int, reader: SimpleITK.ImageFileReader) -> None:
    """Refuse a file that is cut short, in the formats whose missing voxels ITK would make up."""
    ending = path.suffix.lower()
    if ending in _LEAST_HEADER_BYTES and path.stat().st_size < _LEAST_HEADER_BYTES[ending] + voxel_bytes:
        raise ImageError("the file is cut short")
    if not reader.HasMetaDataKey("bitpix"):  # Only Analyze and NIfTI pairs have it.
        return
    needed = math.prod(_shape(reader)) * int(reader.GetMetaData("bitpix")) // 8
    stem = Path(path.name.removesuffix(".gz")).stem
    for ending in (".img", ".IMG", ".img.gz"):
        if (voxels := path.with_name(stem + ending)).is_file():
            with ImageOpener(str(voxels)) as file:
                file.seek(needed - 1)
                if not file.read(1):
                    raise ImageError(f"{voxels.name} is cut short")
