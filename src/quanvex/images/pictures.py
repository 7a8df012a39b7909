"""PNG, JPEG, TIFF, HEIC and the other formats of Pillow."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
from PIL import BmpImagePlugin, Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import TiffImageFile

from quanvex.images.header import Header, ImageError, check_frames, check_size
from quanvex.images.intensity import Window, from_bytes

# Not `Image.open`: it has a pixel limit of its own, and takes a phone JPEG's depth map or preview for more frames.
_OPENERS: dict[str, type[ImageFile]] = {
    "PNG": PngImagePlugin.PngImageFile,
    "JPEG": JpegImagePlugin.JpegImageFile,
    "TIFF": TiffImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
    "WebP": WebPImagePlugin.WebPImageFile,
}
_REDUCED_OR_MASK = 0b101  # bits of a TIFF page's NewSubfileType
_SIGNED_INTEGER = 2  # a TIFF's SampleFormat
_TRANSPOSED = (5, 6, 7, 8)  # the EXIF orientations that swap rows and columns


def read_header(path: Path, kind: str) -> Header:
    with path.open("rb") as file:
        image = _open(file, kind)
        width, height = image.size
        if _pending_orientation(image) in _TRANSPOSED:
            width, height = height, width
        return Header(kind, width, height, len(_pages(image)))


def read_frames(path: Path, kind: str, frames: Sequence[int], window: Window | None) -> Iterator[np.ndarray]:
    with path.open("rb") as file:
        image = _open(file, kind)
        orientation = _pending_orientation(image)
        pages = _pages(image)
        check_frames(frames, len(pages))
        # `deep_pictures` is imported on demand, since most data sets never need its decoders.
        if _is_deep_png(image):
            from quanvex.images.deep_pictures import read_png

            pixels = _upright(read_png(path, image), orientation)
            for _ in frames:
                yield pixels.copy()
        elif isinstance(image, TiffImageFile) and _is_deep_page(image):
            from quanvex.images.deep_pictures import read_tiff

            for frame, pixels in zip(frames, read_tiff(path, image, pages, frames), strict=True):
                image.seek(pages[frame])
                yield _upright(pixels, _exif_orientation(image))
        else:
            for frame in frames:
                image.seek(pages[frame])
                yield _upright(_pixels(image), orientation)


def _open(file: BinaryIO, kind: str) -> ImageFile:
    file.seek(0)
    if kind == "HEIC":
        image = _heic_opener()(file)
    elif kind in _OPENERS:
        image = _OPENERS[kind](file)
    else:
        image = Image.OPEN[kind][0](file, "")
    check_size(*image.size)
    return image


def _heic_opener() -> type[ImageFile]:
    try:
        from pillow_heif import HeifImageFile
    except ImportError as error:
        raise ImageError('HEIC needs an extra: run pip install ".[heic]" in the Quanvex checkout') from error
    return cast(type[ImageFile], HeifImageFile)


def _pages(image: ImageFile) -> list[int]:
    """Return Pillow's numbers of the frames: a TIFF's pages less its previews, all of a GIF, or the main picture."""
    if image.format == "GIF":
        count = getattr(image, "n_frames", 1)
        check_size(*image.size, count)
        return list(range(count))
    if not isinstance(image, TiffImageFile) or not image.is_animated:
        return [image.tell()]
    pages, deep_or_not = [], set()
    for page in range(image.n_frames):
        image.seek(page)
        if not image.tag_v2.get(Tag.NewSubfileType, 0) & _REDUCED_OR_MASK:
            pages.append(page)
            deep_or_not.add(_is_deep_page(image))
            check_size(*image.size, len(pages))
    if len(deep_or_not) > 1:
        raise ImageError("the TIFF mixes 8-bit pages with deeper ones; save them as separate files")
    pages = pages or [0]
    image.seek(pages[0])
    check_size(*image.size)
    return pages


def _is_deep_png(image: ImageFile) -> bool:
    """Say whether a picture that is not yet decoded is a 16-bit PNG. Only its raw mode, such as `RGB;16B`, tells."""
    return image.format == "PNG" and any(";16" in str(tile.args) for tile in image.tile)


def _is_deep_page(image: TiffImageFile) -> bool:
    """Say whether the current page has more than 8 bits a sample, or signed samples."""
    tags = image.tag_v2
    return max(tags.get(Tag.BitsPerSample, (1,))) > 8 or _SIGNED_INTEGER in tags.get(Tag.SampleFormat, ())


def _pending_orientation(image: ImageFile) -> int:
    """Return the EXIF orientation that is left to apply after Pillow has decoded the picture."""
    if image.format in ("TIFF", "HEIF"):  # These decoders apply it themselves.
        return 1
    if "exif" in image.info or "Raw profile type exif" in image.info:
        return _exif_orientation(image)
    return 1


def _exif_orientation(image: ImageFile) -> int:
    """Return the EXIF orientation, from 1 (upright) to 8."""
    try:
        # The base method, because PNG's own may decode the whole picture in search of the tag.
        value = Image.Image.getexif(image).get(Tag.Orientation)
    except Exception:  # A viewer still shows a picture whose EXIF block is broken.
        return 1
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in _TRANSPOSED:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels


def _pixels(image: Image.Image) -> np.ndarray:
    """Decode the current page to grey or RGB in [0, 1], with any transparency laid on black."""
    if image.mode.startswith(("I", "F")):
        from quanvex.images.deep_pictures import read_grey

        return read_grey(image)
    grey = image.mode in ("1", "L", "LA")
    if image.has_transparency_data:
        pixels = from_bytes(np.asarray(image.convert("RGBA")))
        if grey:
            return pixels[..., 0] * pixels[..., 3]
        return pixels[..., :3] * pixels[..., 3:]
    # Loaded first, because an error inside NumPy's array protocol can be lost.
    image.load()
    mode = "L" if grey else "RGB"
    return from_bytes(np.asarray(image if image.mode == mode else image.convert(mode)))
