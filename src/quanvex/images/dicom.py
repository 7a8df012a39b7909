"""DICOM files: which hold an image, whose it is, and its stored pixels."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.filereader import read_partial
from pydicom.multival import MultiValue
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import iter_pixels

from quanvex.images import dicom_display
from quanvex.images.header import Header, ImageError, check_frames, check_size
from quanvex.images.intensity import Window

_ROWS = 0x00280010
_PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
# GDCM comes last: it can end the process on a damaged stream, where the others raise.
_PLUGINS = ("pydicom", "pyjpegls", "pylibjpeg", "pillow", "gdcm")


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
    frames = int(dataset.get("NumberOfFrames") or 1)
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
    plugin = _plugin(dataset)

    def stored(indices: Sequence[int]) -> Iterator[tuple[int, np.ndarray]]:
        # To pydicom, no indices means all of them; the strict zip would then fail.
        pixels = iter_pixels(dataset, indices=indices, decoding_plugin=plugin) if indices else iter(())
        return zip(indices, pixels, strict=True)

    yield from dicom_display.show(dataset, stored, frames, window)


def _class_of(dataset: Dataset) -> uid.UID:
    return uid.UID(dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID") or "")


def _holds_image(dataset: Dataset) -> bool:
    """An image class always does, even if cut short. Any other does if it has an image size, as a dose map has."""
    sop_class = _class_of(dataset)
    if sop_class == uid.MRSpectroscopyStorage:  # its rows and columns count spectra
        return False
    if "Image Storage" in sop_class.name or "Rows" in dataset:
        return True
    if sop_class.type != "SOP Class" and not sop_class.is_private:
        # No whole class: the file ends too early to tell, so believe its preamble.
        return getattr(dataset, "preamble", None) is not None
    return not sop_class and getattr(dataset, "preamble", None) is not None


def _text(dataset: Dataset, keyword: str) -> str | None:
    value = dataset.get(keyword) or ""
    # A backslash in an ID makes pydicom split it.
    text = "\\".join(value) if isinstance(value, MultiValue) else str(value)
    return text.strip(" \t\r\n\0") or None


def _plugin(dataset: Dataset) -> str:
    """The pydicom plugin to decode with, or "" for pixels that are not compressed."""
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError as error:
        raise ImageError(f"the DICOM compression is not supported ({syntax.name})") from error
    if decoder.is_native:
        return ""
    if syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8 and "pylibjpeg" not in decoder.available_plugins:
        raise ImageError("12-bit lossy JPEG needs a decoder under the GPL: run pip install pylibjpeg-libjpeg")
    plugin = next((name for name in _PLUGINS if name in decoder.available_plugins), None)
    if plugin is None:
        raise ImageError(f"no decoder is installed for {syntax.name}")
    return plugin
