"""Which format a file's first bytes announce."""

import zlib
from pathlib import Path

_PREFIXES = {
    "PNG": (b"\x89PNG",),
    "JPEG": (b"\xff\xd8\xff",),
    "TIFF": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "MAT": (b"MATLAB 5.0 MAT-file", b"MATLAB 7.3 MAT-file", b"\x89HDF\r\n\x1a\n"),
}
_BMP_HEADER_SIZES = (12, 40, 52, 56, 64, 108, 124)
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx")


def format_of(path: Path) -> str | None:
    """The name of the format, or None. A container (DICOM, MAT, MedMNIST) may yet turn out to hold no image."""
    with path.open("rb") as file:
        head = file.read(4096)
    # First, because a DICOM preamble may itself be a TIFF header.
    if head[128:132] == b"DICM":
        return "DICOM"
    for name, prefixes in _PREFIXES.items():
        if head.startswith(prefixes):
            return name
    if head[:2] == b"BM" and int.from_bytes(head[14:18], "little") in _BMP_HEADER_SIZES:
        return "BMP"
    if head[:4] == b"RIFF" and head[8:12] == b"WEBP":
        return "WebP"
    if head[4:8] == b"ftyp" and any(brand in head[8 : int.from_bytes(head[:4], "big")] for brand in _HEIC_BRANDS):
        return "HEIC"
    if head[:4] == b"PK\x03\x04" and head[30 : 30 + int.from_bytes(head[26:28], "little")].endswith(b".npy"):
        return "MedMNIST"
    if _is_nifti(head):
        return "NIfTI"
    if head[512:516] == b"\x89HDF":
        return "MAT"
    return "DICOM" if _is_bare_dicom(head) else None


def _is_nifti(head: bytes) -> bool:
    if head[:2] == b"\x1f\x8b":
        try:
            head = zlib.decompressobj(wbits=31).decompress(head, 348)
        except zlib.error:
            return False
    # A header opens with its own size, in either byte order.
    sizes = {int.from_bytes(head[:4], "little"), int.from_bytes(head[:4], "big")}
    if 348 in sizes:
        return head[344:348] in (b"n+1\0", b"ni1\0") or 4 <= len(head) < 348
    return 540 in sizes and head[4:8] in (b"n+2\0", b"ni2\0")


def _is_bare_dicom(head: bytes) -> bool:
    """Without a preamble, a data set opens with a short, low-numbered element of group 0002 or 0008."""
    if len(head) < 16:
        return False
    explicit = head[4:6] in (b"UL", b"UI", b"CS", b"OB", b"DA", b"TM")
    if head[:3] == b"\x00\x08\x00":
        return explicit
    short = 0 < int.from_bytes(head[4:8], "little") < 256
    return head[:2] in (b"\x02\x00", b"\x08\x00") and head[3] == 0 and (explicit or short)
