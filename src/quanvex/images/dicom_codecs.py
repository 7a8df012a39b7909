"""Decode a DICOM data set's stored pixels with whichever of pydicom's decoders is safest for its compression."""

from collections.abc import Iterator, Sequence

import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import iter_pixels

from quanvex.images.header import ImageError

_JPEG_LS = "quanvex"
for _syntax in uid.JPEGLSTransferSyntaxes:
    get_decoder(_syntax).add_plugin(_JPEG_LS, ("quanvex.images.jpeg_ls", "decode_frame"))

# GDCM comes last, and so gets only lossless JPEG: it can end the process on a damaged stream, where the others raise.
_PLUGINS = ("pydicom", _JPEG_LS, "pylibjpeg", "pillow", "gdcm")

# The markers of JPEG segments.
_LOSSLESS_FRAME = 0xC3
_SCAN = 0xDA
_JFIF = 0xE0
_ADOBE = 0xEE


def frame_count(dataset: Dataset) -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def decode(dataset: Dataset, frames: Sequence[int]) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (frame, stored pixels), (H, W) or (H, W, 3), with YBR turned into RGB."""
    if not frames:  # pydicom would take an empty list for all frames.
        return
    plugin = _plugin(dataset)
    as_rgb = True
    if plugin == "gdcm":
        for frame in frames:
            _check_for_gdcm(dataset, _segments(dataset, frame))
    elif plugin == _JPEG_LS:
        # This decoder takes seconds to give up on a stream that lacks its end marker.
        if not all(b"\xff\xd9" in _stream(dataset, frame) for frame in frames):
            raise ImageError("the JPEG-LS stream in the DICOM file is cut short")
    elif plugin == "pillow" and dataset.PhotometricInterpretation.startswith("YBR_FULL"):
        # Given Adobe's marker for YCbCr, Pillow converts to RGB itself, and pydicom would convert a second time.
        adobe_segments = _segments(dataset, 0).get(_ADOBE, [])
        as_rgb = not any(data[:5] == b"Adobe" and data[11:12] == b"\x01" for data in adobe_segments)
    yield from zip(frames, iter_pixels(dataset, indices=frames, decoding_plugin=plugin, as_rgb=as_rgb), strict=True)


def _plugin(dataset: Dataset) -> str:
    """Return the pydicom plugin to decode with, or "" for pixels that are not compressed."""
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError as error:
        raise ImageError(f"the DICOM compression is not supported ({syntax.name})") from error
    if decoder.is_native:
        return ""
    if syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8 and "pylibjpeg" not in decoder.available_plugins:
        raise ImageError("12-bit lossy JPEG needs a decoder under the GPL: run pip install pylibjpeg-libjpeg")
    for plugin in _PLUGINS:
        if plugin in decoder.available_plugins:
            return plugin
    raise ImageError(f"no decoder is installed for {syntax.name}")


def _stream(dataset: Dataset, frame: int) -> bytes:
    return get_frame(dataset.PixelData, frame, number_of_frames=frame_count(dataset))


def _segments(dataset: Dataset, frame: int) -> dict[int, list[bytes]]:
    """Return a JPEG frame's header segments, by marker. The scan's is missing if the chain breaks before it."""
    stream = _stream(dataset, frame)
    segments: dict[int, list[bytes]] = {}
    start = 2  # after the start-of-image marker
    while _SCAN not in segments and start + 4 <= len(stream):
        # A segment is 0xFF, its marker, two bytes of length, and its data.
        marker = stream[start + 1]
        if stream[start] != 0xFF or marker < 0xC0:
            break
        if marker == 0xFF:  # a fill byte
            start += 1
            continue
        end = start + 2 + int.from_bytes(stream[start + 2 : start + 4], "big")
        segments.setdefault(marker, []).append(stream[start + 4 : end])
        start = end
    return segments


def _check_for_gdcm(dataset: Dataset, segments: dict[int, list[bytes]]) -> None:
    """Refuse what GDCM aborts on: stray bytes between segments, an impossible precision, an unknown JFIF version."""
    precisions = [data[0] for data in segments.get(_LOSSLESS_FRAME, [])]
    if (
        _SCAN not in segments
        or not all(2 <= bits <= min(16, dataset.BitsAllocated) for bits in precisions)
        or any(data[:5] == b"JFIF\0" and data[5:6] != b"\x01" for data in segments.get(_JFIF, []))
    ):
        raise ImageError("the JPEG stream in the DICOM file has a damaged header")
