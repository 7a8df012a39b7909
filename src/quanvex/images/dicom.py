"""DICOM files and their headers: whether there is an image, its size, its patient, and how it was acquired."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.datadict import keyword_dict
from pydicom.filereader import read_partial
from pydicom.multival import MultiValue

from quanvex.images import dicom_display
from quanvex.images.dicom_codecs import frame_count
from quanvex.images.header import (
    LOCALISER,
    SCREEN_SAVE,
    SECONDARY_CAPTURE,
    Acquisition,
    Header,
    ImageError,
    check_frames,
    check_size,
)
from quanvex.images.intensity import Window

_ROWS_TAG = 0x00280010
_CROSS_SECTIONS = ("CT", "MR", "PT", "OPT")  # the modalities whose series are volumes
_PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")

# By-products of an examination, which are no scans.
_BY_MODALITY = {"SEG": "segmentation", "RTDOSE": "dose map", "RTIMAGE": "radiotherapy image"}
_BY_CLASS = {"Segmentation": "segmentation", "RT Dose": "dose map", "RT Image": "radiotherapy image"}
# MR scanners seldom mark a localiser in its image type, so the series' name is searched as well.
_LOCALISER_TYPE = re.compile("LOCALIZER|SCOUT")
_LOCALISER_SERIES = re.compile(
    r"locali[sz]er|scout|topogram|surview|scanogram|\bloc\b|(?<!skeletal )survey", re.IGNORECASE
)
_SCREEN = re.compile(r"screen.?(save|shot)|dose.?(info|report|record)|patient.?protocol", re.IGNORECASE)


def holds_image(path: Path) -> bool:
    with path.open("rb") as file:
        dataset = read_partial(file, stop_when=lambda tag, *_: tag > _ROWS_TAG, force=True)
    return _holds_image(dataset)


def read_header(path: Path, kind: str) -> Header:
    dataset = dcmread(path, force=True, stop_before_pixels=True)
    frames = _checked_frame_count(dataset)
    patient = _text(dataset, "PatientID") or None
    study = _text(dataset, "StudyInstanceUID") or None
    acquisition, size = _acquisition(dataset), (dataset.Columns, dataset.Rows, frames)
    is_section = acquisition.modality in _CROSS_SECTIONS or bool(dataset.get("ImagePositionPatient"))
    series = _text(dataset, "SeriesInstanceUID") or _text(dataset, "SeriesNumber") or "unnamed"
    stack: dict[str, Any] = {"series": series, "position": _position(dataset)} if is_section else {}
    return Header(kind, *size, patient, study, acquisition=acquisition, **stack)


def read_attributes(path: Path, keywords: Sequence[str]) -> list[str]:
    dataset = dcmread(path, force=True, stop_before_pixels=True)
    return [_text(dataset, keyword) for keyword in keywords]


def keyword_of(name: str) -> str:
    """Return the keyword of the element that a name such as `slice thickness` means, or "" if there is none."""
    wanted = re.sub(r"[\W_]", "", name).casefold()
    return next((keyword for keyword in keyword_dict if keyword.casefold() == wanted), "")


def _position(dataset: Dataset) -> tuple[float, float]:
    """Return where a slice lies along its normal, and its instance number. Each is 0 if it is absent or damaged."""
    distance = number = 0.0
    with suppress(AttributeError, TypeError, ValueError):
        across, down = np.array(dataset.ImageOrientationPatient, float).reshape(2, 3)
        distance = float(np.nan_to_num(np.cross(across, down) @ np.array(dataset.ImagePositionPatient, float)))
    with suppress(AttributeError, TypeError, ValueError):
        number = float(dataset.InstanceNumber)
    return distance, number


def read_frames(path: Path, kind: str, frames: Sequence[int], window: Window | None) -> Iterator[np.ndarray]:
    yield from dicom_display.show(_with_pixels(path, frames), frames, window)


def read_values(path: Path) -> np.ndarray:
    dataset = _with_pixels(path, [])
    return dicom_display.measured_values(dataset, frame_count(dataset) // 2)


def _with_pixels(path: Path, frames: Sequence[int]) -> Dataset:
    """Read the whole file, once its header has proved to be within the limits and to have these frames."""
    header = dcmread(path, force=True, stop_before_pixels=True)
    check_frames(frames, _checked_frame_count(header))
    dataset = dcmread(path, force=True)
    if not any(dataset.get(keyword) for keyword in _PIXEL_ELEMENTS):
        raise ImageError("the DICOM file is cut short or has no pixel data")
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit_vr, little_endian = dataset.original_encoding
        if implicit_vr:
            dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
        elif little_endian:
            dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        else:
            dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian
    return dataset


def _class_of(dataset: Dataset) -> uid.UID:
    return uid.UID(dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID") or "")


def _holds_image(dataset: Dataset) -> bool:
    """Say whether the object is of an image class, even if cut short, or has an image size, as a dose map has."""
    sop_class = _class_of(dataset)
    if sop_class == uid.MRSpectroscopyStorage:  # its rows and columns count spectra
        return False
    if "Image Storage" in sop_class.name or "Rows" in dataset:
        return True
    # If the data set does not even begin, the class may itself be cut short.
    cut_short = len(dataset) == 0 and "TransferSyntaxUID" not in dataset.file_meta
    return (cut_short or not sop_class) and getattr(dataset, "preamble", None) is not None


def _checked_frame_count(dataset: Dataset) -> int:
    """Return the number of frames, if the header describes an image within the limits."""
    if not _holds_image(dataset):
        raise ImageError(f"this DICOM object holds no image ({_class_of(dataset).name or 'unknown class'})")
    if not dataset.get("Rows") or not dataset.get("Columns"):
        raise ImageError("the DICOM file is cut short or gives no image size")
    frames = frame_count(dataset)
    check_size(dataset.Columns, dataset.Rows, frames)
    return frames


def _acquisition(dataset: Dataset) -> Acquisition:
    scanner = [_text(dataset, "Manufacturer"), _text(dataset, "ManufacturerModelName")]
    return Acquisition(
        modality=_text(dataset, "Modality"),
        image_type=_text(dataset, "ImageType"),
        scanner=" ".join(filter(None, scanner)),
        display_window=dicom_display.first_window(dataset) if dataset.get("SamplesPerPixel") == 1 else None,
        hounsfield=dicom_display.is_hounsfield(dataset),
        by_product=_by_product(dataset, _class_of(dataset)),
    )


def _text(dataset: Dataset, keyword: str) -> str:
    """Return an element as it is written, with a backslash between its values, or "" if it is absent."""
    value = dataset.get(keyword) or ""
    written = "\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value)
    return written.strip(" \t\r\n\0")


def _by_product(dataset: Dataset, sop_class: uid.UID) -> str:
    """Return what the image is if it may be no scan, such as "localiser", and "" otherwise."""
    image_type, series = _text(dataset, "ImageType").upper(), _text(dataset, "SeriesDescription")
    modality = _text(dataset, "Modality")
    if modality in _BY_MODALITY:
        return _BY_MODALITY[modality]
    for words, kind in _BY_CLASS.items():
        if words in sop_class.name:
            return kind
    if _LOCALISER_TYPE.search(image_type):
        return LOCALISER
    # A radiograph's series may be called a scout film, and CT marks its slices as axial: those are scans.
    name_decides = modality == "MR" or (modality == "CT" and "AXIAL" not in image_type)
    if name_decides:
        name = series or _text(dataset, "ProtocolName")
        if _LOCALISER_SERIES.search(name.replace("_", " ")):
            return LOCALISER
    if _SCREEN.search(series) or _SCREEN.search(image_type):
        return SCREEN_SAVE
    if "Secondary Capture" in sop_class.name:
        return SECONDARY_CAPTURE
    return ""
