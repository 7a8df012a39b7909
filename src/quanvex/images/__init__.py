"""One file to pixels: DICOM, NIfTI, figshare MAT, MedMNIST and ordinary pictures, told apart by content."""

from quanvex.images.header import MAX_PIXELS, SECONDARY_CAPTURE, Acquisition, Header, ImageError
from quanvex.images.intensity import check_window
from quanvex.images.reader import is_image, read_frames, read_header, read_image, read_values, split_frame

__all__ = [
    "MAX_PIXELS",
    "SECONDARY_CAPTURE",
    "Acquisition",
    "Header",
    "ImageError",
    "check_window",
    "is_image",
    "read_frames",
    "read_header",
    "read_image",
    "read_values",
    "split_frame",
]
