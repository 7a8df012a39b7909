"""One file to pixels: DICOM, NIfTI, figshare MAT, MedMNIST and ordinary pictures, told apart by content."""

from quanvex.images.header import MAX_PIXELS, Header, ImageError
from quanvex.images.reader import is_image, read_frames, read_header, read_image, split_frame

__all__ = [
    "MAX_PIXELS",
    "Header",
    "ImageError",
    "is_image",
    "read_frames",
    "read_header",
    "read_image",
    "split_frame",
]
