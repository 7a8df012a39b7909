"""PNG and TIFF with more than 8 bits a sample, which Pillow's `convert` would clip or cut to their top byte."""

import sys
from typing import Any, NamedTuple

import numpy as np
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile

from quanvex.images.header import ImageError
from quanvex.images.intensity import stretch

_DEPTHS = (8, 10, 12, 14, 16)
_SIGNED = 2  # a TIFF's SampleFormat
_OTHER_BYTE = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B" if sys.byteorder == "little" else ";16L"}
# libtiff hands over samples in the machine's byte order, yet Pillow unpacks these in the file's.
_NATIVE = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}


class Samples(NamedTuple):
    """One page as stored: `values` is (H, W) or (H, W, 3), and `alpha` is (H, W) in [0, 1]."""

    values: np.ndarray
    alpha: np.ndarray | None = None
    white_is_zero: bool = False


def is_deep(image: ImageFile) -> bool:
    """Whether a picture that is not yet decoded has more than 8 bits a sample, or signed ones."""
    if image.format == "TIFF":
        return max(_tag(image, Tag.BitsPerSample, (1,))) > 8 or _SIGNED in _tag(image, Tag.SampleFormat, ())
    return image.format == "PNG" and bool(image.tile) and ";16" in _layout(image)


def decode(image: ImageFile, spare: ImageFile) -> Samples:
    """Decode at full depth. `spare` is a second handle on the same page; neither may have been decoded."""
    layout = _layout(image)
    if len(image.getbands()) == 1:
        if image.tile[0].codec_name == "libtiff":
            layout = _NATIVE.get(layout, layout)
        values = _unpack(image, layout)
        if layout == "I;32N":  # unsigned, though Pillow holds it as signed
            values = values.view(np.uint32)
        elif layout == "L":  # and the reverse
            values = values.view(np.int8)
        return Samples(values, _opaque(image, values), _tag(image, Tag.PhotometricInterpretation, 1) == 0)
    if layout == "LA;16B":
        # Unpacked as 8-bit RGBA, the four bytes of a pixel come through untouched.
        pairs = _unpack(image, "RGBA").view(">u2")
        return Samples(pairs[..., 0], pairs[..., 1] / np.float32(65535))
    if _tag(image, Tag.PlanarConfiguration, 1) != 1 or not layout.startswith(("RGB;", "RGBA;", "RGBX;")):
        raise ImageError("16-bit colour must be interleaved RGB or RGBA, not planes, CMYK or premultiplied alpha")
    # Pillow keeps each sample's top byte. Told the opposite byte order, it keeps the other one.
    top, bottom = _unpack(image, layout), _unpack(spare, layout[:-4] + _OTHER_BYTE[layout[-4:]])
    values = top.astype(np.uint16) << 8 | bottom
    alpha = values[..., 3] / np.float32(65535) if image.mode == "RGBA" else _opaque(image, values)
    return Samples(values[..., :3], alpha)


def show(samples: Samples, low: float, high: float) -> np.ndarray:
    """Scale a page, given the least and greatest value in its file, and lay it on black.

    Detectors put 10 to 14 bits into 16-bit files without saying so. White is therefore the top of the smallest
    usual depth that holds the file's values. Floats within [0, 1] stay as they are. Anything else has no natural
    white, and is stretched from least to greatest.
    """
    if samples.values.dtype.kind == "f":
        if low >= 0 and high <= 1:
            low, high = 0, 1
    elif low >= 0 and high < 2**16:
        low, high = 0, next(2**bits - 1 for bits in _DEPTHS if high < 2**bits)
    pixels = stretch(samples.values, low, high)
    if samples.white_is_zero:
        pixels = 1 - pixels
    if samples.alpha is not None:
        pixels *= samples.alpha if pixels.ndim == 2 else samples.alpha[..., None]
    return pixels


def _tag(image: ImageFile, tag: int, default: object) -> Any:
    return getattr(image, "tag_v2", {}).get(tag, default)


def _layout(image: ImageFile) -> str:
    """Pillow's name for how the samples lie in the file: its raw mode."""
    args = image.tile[0].args
    return str(args[0] if isinstance(args, tuple) else args)


def _unpack(image: ImageFile, layout: str) -> np.ndarray:
    image.tile = [
        tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout) for tile in image.tile
    ]
    image.load()
    return np.asarray(image)


def _opaque(image: ImageFile, values: np.ndarray) -> np.ndarray | None:
    """Alpha for a PNG that names one colour as transparent."""
    if "transparency" not in image.info:
        return None
    return np.atleast_3d(values != image.info["transparency"]).max(axis=2)
