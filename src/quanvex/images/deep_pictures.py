"""Pictures with more than 8 bits a sample, which Pillow would clip or cut to their top byte.

Pillow still reads the header, and so decides which files are accepted. tifffile and imagecodecs decode the samples.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import TiffImageFile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, PREDICTOR, TiffFile

from quanvex.images.header import ImageError
from quanvex.images.intensity import finite_range, stretch

_USUAL_DEPTHS = (8, 10, 12, 14, 16)  # bits
_OPAQUE = np.float32(65535)


class _Page(NamedTuple):
    """One picture as stored: `values` is (H, W) or (H, W, 3), and `alpha` is (H, W) in [0, 1]."""

    values: np.ndarray
    alpha: np.ndarray | None = None
    white_is_zero: bool = False


def read_png(path: Path, image: ImageFile) -> np.ndarray:
    """Return the pixels of the 16-bit PNG that Pillow has open as `image`, before any EXIF rotation."""
    page = _decode_png(path, image)
    return _to_pixels(page, *finite_range([page.values]))


def read_grey(image: Image.Image) -> np.ndarray:
    """Return the pixels of a deep grey picture that Pillow decodes in full, such as a 16-bit PGM or JPEG 2000."""
    image.load()
    values = np.asarray(image)
    return _to_pixels(_Page(values), *finite_range([values]))


def read_tiff(path: Path, image: TiffImageFile, pages: Sequence[int], frames: Sequence[int]) -> Iterator[np.ndarray]:
    """Yield the pixels of `pages[frame]` for each frame, before any EXIF rotation.

    All `pages` share one scale, so that a page with little in it stays dark.
    """
    # tifffile would number the pages of these microscopy formats otherwise than Pillow does.
    with TiffFile(path, is_lsm=False, is_ndpi=False, is_scanimage=False) as tiff:

        @lru_cache(maxsize=1)  # A file of one page is then decoded only once.
        def decoded(number: int) -> _Page:
            image.seek(number)
            return _decode_tiff_page(tiff, image)

        low, high = finite_range(decoded(number).values for number in pages)
        for frame in frames:
            yield _to_pixels(decoded(pages[frame]), low, high)


def _decode_png(path: Path, image: ImageFile) -> _Page:
    if image.mode == "I;16":  # Plain grey is the one kind that Pillow decodes at full depth.
        image.load()
        values = np.asarray(image)
        if "transparency" in image.info:
            return _Page(values, alpha=values != image.info["transparency"])
        return _Page(values)
    # The decoder turns a transparent colour (tRNS) into an alpha channel.
    values = imagecodecs.png_decode(path.read_bytes())
    channels = values.shape[2]
    if channels == 2:
        return _Page(values[..., 0], alpha=values[..., 1] / _OPAQUE)
    if channels == 4:
        return _Page(values[..., :3], alpha=values[..., 3] / _OPAQUE)
    return _Page(values)


def _decode_tiff_page(tiff: TiffFile, image: TiffImageFile) -> _Page:
    """Decode the page at which `image` stands."""
    page = tiff.pages[image.tell()].aspage()
    is_grey = len(image.getbands()) == 1
    is_interleaved_rgb = page.photometric == PHOTOMETRIC.RGB and page.planarconfig == PLANARCONFIG.CONTIG
    if not is_grey and (not is_interleaved_rgb or EXTRASAMPLE.ASSOCALPHA in page.extrasamples):
        raise ImageError("16-bit colour must be interleaved RGB or RGBA, not planes, CMYK or premultiplied alpha")
    has_every_segment = len(page.dataoffsets) >= math.prod(page.chunked) and all(page.databytecounts)
    if not (page.is_contiguous or has_every_segment):  # tifffile would fill the gaps with zeros.
        raise ImageError("the TIFF file is damaged: some of its strips or tiles are missing")
    if page.compression in (COMPRESSION.NONE, COMPRESSION.PACKBITS):
        page.predictor = PREDICTOR.NONE  # libtiff, and so most viewers, ignore the tag with these.
    # The axes are (plane, depth, row, column, channel). Callers already read several files at once.
    values = page.asarray(squeeze=False, maxworkers=1)[0, 0]
    if is_grey:
        # Not `page.photometric`, which takes a file without the tag for white-is-zero.
        white_is_zero = image.tag_v2.get(Tag.PhotometricInterpretation) == PHOTOMETRIC.MINISWHITE
        return _Page(values[..., 0], white_is_zero=white_is_zero)
    if image.mode == "RGBA":
        return _Page(values[..., :3], alpha=values[..., 3] / _OPAQUE)
    return _Page(values[..., :3])


def _to_pixels(page: _Page, low: float, high: float) -> np.ndarray:
    """Scale a page to [0, 1], given the least and greatest value in its file, and lay it on black.

    Detectors put 10 to 14 bits into 16-bit files without saying so. White is therefore the top of the smallest
    usual depth that holds the file's values. Floats within [0, 1] stay as they are. Anything else has no natural
    white, and is stretched from least to greatest.
    """
    if page.values.dtype.kind == "f":
        if low >= 0 and high <= 1:
            low, high = 0, 1
    elif low >= 0 and high < 2**16:
        depth = next(bits for bits in _USUAL_DEPTHS if high < 2**bits)
        low, high = 0, 2**depth - 1
    pixels = stretch(page.values, low, high)
    if page.white_is_zero:
        pixels = 1 - pixels
    if page.alpha is not None:
        pixels *= page.alpha if pixels.ndim == 2 else page.alpha[..., None]
    return pixels
