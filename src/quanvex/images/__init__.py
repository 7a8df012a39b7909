"""One file to pixels: DICOM, NIfTI, NumPy, figshare MAT, MedMNIST, and the formats of Pillow and SimpleITK."""

from quanvex.images.header import MAX_PIXELS, SECONDARY_CAPTURE, Acquisition, Header, ImageError
from quanvex.images.intensity import check_window
from quanvex.images.reader import (
    content_digest,
    dicom_keyword,
    is_image,
    read_attributes,
    read_frames,
    read_header,
    read_image,
    read_values,
    split_frame,
)
from quanvex.images.signatures import PLAIN_VOLUMES, header_beside

__all__ = [
    "MAX_PIXELS",
    "PLAIN_VOLUMES",
    "SECONDARY_CAPTURE",
    "Acquisition",
    "Header",
    "ImageError",
    "check_window",
    "content_digest",
    "dicom_keyword",
    "header_beside",
    "is_image",
    "read_attributes",
    "read_frames",
    "read_header",
    "read_image",
    "read_values",
    "split_frame",
]
