"""A DICOM data set's stored pixels, through whichever of pydicom's decoders is safest for its compression."""

from collections.abc import Iterator, Sequence

import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import iter_pixels

from quanvex.images.header import ImageError

# GDCM comes last, and so gets only lossless JPEG: it can end the process on a damaged stream, where the others raise.
_PLUGINS = ("pydicom", "pyjpegls", "pylibjpeg", "pillow", "gdcm")
_LOSSLESS_FRAME, _SCAN, _JFIF, _ADOBE = 0xC3, 0xDA, 0xE0, 0xEE


def frame_count(dataset: Dataset) -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def decode(dataset: Dataset, frames: Sequence[int]) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (frame, stored pixels), (H, W) or (H, W, 3), with YBR turned into RGB."""
    if not frames:  # to pydicom, none means all
        return
    plugin, as_rgb = _plugin(dataset), True
    if plugin == "gdcm":
        for frame in frames:
            _check_for_gdcm(dataset, _segments(dataset, frame))
    elif plugin == "pyjpegls":
        # This decoder takes seconds to give up on a stream that lacks its end marker.
        if not all(b"\xff\xd9" in _stream(dataset, frame) for frame in frames):
            raise ImageError("the JPEG-LS stream in the DICOM file is cut short")
    elif plugin == "pillow" and dataset.PhotometricInterpretation.startswith("YBR_FULL"):
        # Given Adobe's marker for YCbCr, Pillow converts to RGB itself, and pydicom would convert a second time.
        as_rgb = b"Adobe\x01" not in [data[:5] + data[11:12] for data in _segments(dataset, 0).get(_ADOBE, [])]
    yield from zip(frames, iter_pixels(dataset, indices=frames, decoding_plugin=plugin, as_rgb=as_rgb), strict=True)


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


def _stream(dataset: Dataset, frame: int) -> bytes:
    return get_frame(dataset.PixelData, frame, number_of_frames=frame_count(dataset))


def _segments(dataset: Dataset, frame: int) -> dict[int, list[bytes]]:
    """A JPEG frame's header segments, by marker. The scan's is missing if the chain breaks before it."""
    stream = _stream(dataset, frame)
    segments: dict[int, list[bytes]] = {}
    at = 2
    while _SCAN not in segments and at + 4 <= len(stream) and stream[at] == 0xFF and stream[at + 1] >= 0xC0:
        if stream[at + 1] == 0xFF:  # a fill byte
            at += 1
            continue
        end = at + 2 + int.from_bytes(stream[at + 2 : at + 4], "big")
        segments.setdefault(stream[at + 1], []).append(stream[at + 4 : end])
        at = end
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
