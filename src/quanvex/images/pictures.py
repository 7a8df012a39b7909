"""PNG, JPEG, TIFF, BMP, WebP and HEIC, through Pillow."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
from PIL import BmpImagePlugin, Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import TiffImageFile

from quanvex.images import deep_pictures
from quanvex.images.header import Header, ImageError, check_frames, check_size
from quanvex.images.intensity import Window, finite_range, from_bytes

# Not `Image.open`: it has a pixel limit of its own, and takes a phone JPEG's depth map or preview for more frames.
_OPENERS: dict[str, type[ImageFile]] = {
    "PNG": PngImagePlugin.PngImageFile,
    "JPEG": JpegImagePlugin.JpegImageFile,
    "TIFF": TiffImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
    "WebP": WebPImagePlugin.WebPImageFile,
}
_REDUCED_OR_MASK = 0b101  # bits of a TIFF page's NewSubfileType


def read_header(path: Path, kind: str) -> Header:
    with path.open("rb") as file:
        image = _open(file, kind)
        width, height = image.size[::-1] if _orientation(image) >= 5 else image.size
        return Header(kind, width, height, len(_pages(image)))


def read_frames(path: Path, kind: str, frames: Sequence[int], window: Window | None) -> Iterator[np.ndarray]:
    with path.open("rb") as file:
        image = _open(file, kind)
        orientation = _orientation(image)
        pages = _pages(image)
        check_frames(frames, len(pages))
        if not deep_pictures.is_deep(image):
            for frame in frames:
                image.seek(pages[frame])
                yield _upright(_eight_bit(image), orientation)
            return

        # A second handle, because it takes two decodes to get both bytes of 16-bit colour from Pillow.
        spare = _open(file, kind)

        # Pillow decodes a page only once per visit, so the last one is kept for a second request.
        @lru_cache(maxsize=1)
        def samples(page: int) -> deep_pictures.Samples:
            image.seek(page)
            spare.seek(page)
            return deep_pictures.decode(image, spare)

        # The scale is the whole stack's, so that a page with little in it stays dark.
        low, high = finite_range(samples(page).values for page in pages)
        for frame in frames:
            yield _upright(deep_pictures.show(samples(pages[frame]), low, high), orientation)


def _open(file: BinaryIO, kind: str) -> ImageFile:
    file.seek(0)
    image = (_heic_opener() if kind == "HEIC" else _OPENERS[kind])(file)
    check_size(*image.size)
    return image


def _heic_opener() -> type[ImageFile]:
    try:
        from pillow_heif import HeifImageFile
    except ImportError as error:
        raise ImageError('HEIC needs an extra: run pip install ".[heic]" in the Quanvex checkout') from error
    return cast(type[ImageFile], HeifImageFile)


def _pages(image: ImageFile) -> list[int]:
    """Pillow's numbers of the frames: a TIFF's pages less its previews, or any other file's main picture."""
    if not isinstance(image, TiffImageFile) or not image.is_animated:
        return [image.tell()]
    pages, depths = [], set()
    for page in range(image.n_frames):
        image.seek(page)
        if not image.tag_v2.get(Tag.NewSubfileType, 0) & _REDUCED_OR_MASK:
            pages.append(page)
            depths.add(deep_pictures.is_deep(image))
            check_size(*image.size, len(pages))
    if len(depths) > 1:
        raise ImageError("the TIFF mixes 8-bit pages with deeper ones; save them as separate files")
    pages = pages or [0]
    image.seek(pages[0])
    check_size(*image.size)
    return pages


def _orientation(image: ImageFile) -> int:
    """The EXIF orientation that is left to apply, 1 to 8. The TIFF and HEIC decoders apply it themselves."""
    if image.format in ("TIFF", "HEIF") or not ("exif" in image.info or "Raw profile type exif" in image.info):
        return 1
    try:
        # The base method, because PNG's own may decode the whole picture in search of the tag.
        value = Image.Image.getexif(image).get(Tag.Orientation)
    except Exception:  # A viewer still shows a picture whose EXIF block is broken.
        return 1
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels


def _eight_bit(image: Image.Image) -> np.ndarray:
    grey = image.mode in ("1", "L", "LA")
    if image.has_transparency_data:
        pixels = from_bytes(np.asarray(image.convert("RGBA")))
        return pixels[..., 0] * pixels[..., 3] if grey else pixels[..., :3] * pixels[..., 3:]
    # Loaded first, because an error inside NumPy's array protocol can be lost.
    image.load()
    mode = "L" if grey else "RGB"
    return from_bytes(np.asarray(image if image.mode == mode else image.convert(mode)))
