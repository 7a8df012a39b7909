"""DICOM files: which hold an image, how large it is and whose."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.filereader import read_partial
from pydicom.multival import MultiValue

from quanvex.images import dicom_display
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
    if not _holds_image(dataset):
        raise ImageError(f"this DICOM object holds no image ({_class_of(dataset).name or 'unknown class'})")
    if not dataset.get("Rows") or not dataset.get("Columns"):
        raise ImageError("the DICOM file is cut short or gives no image size")
    frames = frame_count(dataset)
    check_size(dataset.Columns, dataset.Rows, frames)
    patient, study = _text(dataset, "PatientID"), _text(dataset, "StudyInstanceUID")
    return Header(kind, dataset.Columns, dataset.Rows, frames, patient, study)


def read_frames(path: Path, kind: str, frames: Sequence[int], window: Window | None) -> Iterator[np.ndarray]:
    check_frames(frames, read_header(path, kind).frames)
    dataset = dcmread(path, force=True)
    if not any(dataset.get(keyword) for keyword in _PIXEL_ELEMENTS):
        raise ImageError("the DICOM file is cut short or has no pixel data")
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit, little = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    yield from dicom_display.show(dataset, frames, window)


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


def _text(dataset: Dataset, keyword: str) -> str | None:
    value = dataset.get(keyword) or ""
    # A backslash in an ID makes pydicom split it.
    text = "\\".join(value) if isinstance(value, MultiValue) else str(value)
    return text.strip(" \t\r\n\0") or None
