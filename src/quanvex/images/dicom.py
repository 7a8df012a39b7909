"""DICOM files: which hold an image, how large it is and whose."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.filereader import read_partial

from quanvex.images import dicom_display
from quanvex.images.dicom_acquisition import describe, text
from quanvex.images.dicom_codecs import frame_count
from quanvex.images.header import Header, ImageError, check_frames, check_size
from quanvex.images.intensity import Window

_ROWS = 0x00280010
_PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")


def holds_image(path: Path) -> bool:
    with path.open("rb") as file:
        dataset = read_partial(file, stop_when=lambda tag, *_: tag > _ROWS, force=True)
    return _holds_image(dataset)


def read_header(path: Path, kind: str) -> Header:
    dataset = dcmread(path, force=True, stop_before_pixels=True)
    frames = _checked_frames(dataset)
    patient, study = text(dataset, "PatientID") or None, text(dataset, "StudyInstanceUID") or None
    acquisition = describe(dataset, _class_of(dataset))
    return Header(kind, dataset.Columns, dataset.Rows, frames, patient, study, acquisition=acquisition)


def read_frames(path: Path, kind: str, frames: Sequence[int], window: Window | None) -> Iterator[np.ndarray]:
    yield from dicom_display.show(_with_pixels(path, frames), frames, window)


def read_values(path: Path) -> np.ndarray:
    dataset = _with_pixels(path, [])
    return dicom_display.measured_values(dataset, frame_count(dataset) // 2)


def _with_pixels(path: Path, frames: Sequence[int]) -> Dataset:
    check_frames(frames, _checked_frames(dcmread(path, force=True, stop_before_pixels=True)))
    dataset = dcmread(path, force=True)
    if not any(dataset.get(keyword) for keyword in _PIXEL_ELEMENTS):
        raise ImageError("the DICOM file is cut short or has no pixel data")
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit, little = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    return dataset


def _class_of(dataset: Dataset) -> uid.UID:
    return uid.UID(dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID") or "")


def _holds_image(dataset: Dataset) -> bool:
    """An image class always does, even if cut short. Any other does if it has an image size, as a dose map has."""
    sop_class = _class_of(dataset)
    if sop_class == uid.MRSpectroscopyStorage:  # its rows and columns count spectra
        return False
    if "Image Storage" in sop_class.name or "Rows" in dataset:
        return True
    # If the data set does not even begin, the class may itself be cut short.
    cut_short = len(dataset) == 0 and "TransferSyntaxUID" not in dataset.file_meta
    return (cut_short or not sop_class) and getattr(dataset, "preamble", None) is not None


def _checked_frames(dataset: Dataset) -> int:
    """Return the number of frames, if the header describes an image within the limits."""
    if not _holds_image(dataset):
        raise ImageError(f"this DICOM object holds no image ({_class_of(dataset).name or 'unknown class'})")
    if not dataset.get("Rows") or not dataset.get("Columns"):
        raise ImageError("the DICOM file is cut short or gives no image size")
    frames = frame_count(dataset)
    check_size(dataset.Columns, dataset.Rows, frames)
    return frames
