"""Recognise a file's format by its magic numbers, and a rare one that has none by its name."""

import zlib
from pathlib import Path

from PIL import Image

GZIP = "gzip"
_ITK_ENDINGS = {
    **dict.fromkeys([".mha", ".mhd"], "MetaImage"),
    **dict.fromkeys([".nrrd", ".nhdr"], "NRRD"),
    **dict.fromkeys([".mnc", ".mnc2"], "MINC"),
    ".mrc": "MRC",
    ".gipl": "GIPL",
    ".vtk": "VTK",
    ".pic": "Bio-Rad",
}
ITK_FORMATS = frozenset([*_ITK_ENDINGS.values(), "Analyze"])
# These do not say what their values mean, so they may be CT in Hounsfield units.
PLAIN_VOLUMES = ("NIfTI", "NumPy", *sorted(ITK_FORMATS))

_HEADER_ENDINGS = {".img": [".hdr"], ".raw": [".mhd", ".nhdr"], ".zraw": [".mhd"]}
# Pillow only recognises the first five. It hands EPS to another program, which would run it.
_NO_PICTURES = ("BUFR", "GRIB", "HDF5", "MPEG", "WMF", "EPS")
_SURE_SIGNATURES = ("AVIF", "GIF", "JPEG2000")  # Those of Pillow's other formats also occur in text and raw data.
_HEAD = 4096  # bytes

_PREFIXES = {
    "PNG": (b"\x89PNG",),
    "JPEG": (b"\xff\xd8\xff",),
    "TIFF": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "NumPy": (b"\x93NUMPY",),
    "MAT": (b"MATLAB 5.0 MAT-file", b"MATLAB 7.3 MAT-file", b"\x89HDF\r\n\x1a\n"),
}
_BMP_HEADER_SIZES = (12, 40, 52, 56, 64, 108, 124)
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx")


def format_of(path: Path) -> str | None:
    """Return the format's name, or None. A container, such as DICOM, may yet turn out to hold no image."""
    if header_beside(path):
        return None
    with path.open("rb") as file:
        head = file.read(_HEAD)
    if head[:2] != b"\x1f\x8b":
        return _format_of(head, path.suffix.lower())
    try:
        inner = _format_of(zlib.decompressobj(wbits=31).decompress(head, _HEAD), Path(path.stem).suffix.lower())
    except zlib.error:
        return None
    return inner if inner in (None, "NIfTI", "Analyze") else GZIP  # The readers of those two unpack them.


def header_beside(path: Path) -> Path | None:
    """Return the file that describes this one, if this holds the bare voxels of a pair such as .hdr and .img."""
    unpacked = Path(path.name.removesuffix(".gz"))
    for ending in _HEADER_ENDINGS.get(unpacked.suffix.lower(), []):
        for spelling in (ending, ending.upper(), f"{ending}.gz"):
            if (header := path.with_name(unpacked.stem + spelling)).is_file():
                return header
    return None


def _format_of(head: bytes, ending: str) -> str | None:
    # First, because a DICOM preamble may itself be a TIFF header.
    if head[128:132] == b"DICM":
        return "DICOM"
    if ending in _ITK_ENDINGS:
        return _ITK_ENDINGS[ending]
    if ending == ".hdr" and _header_sizes(head) & {348, 540}:
        return "Analyze"
    for name, prefixes in _PREFIXES.items():
        if head.startswith(prefixes):
            return name
    if head[:2] == b"BM" and int.from_bytes(head[14:18], "little") in _BMP_HEADER_SIZES:
        return "BMP"
    if head[:4] == b"RIFF" and head[8:12] == b"WEBP":
        return "WebP"
    if _is_heic(head) and head[8:12] not in (b"avif", b"avis"):
        return "HEIC"
    if _is_npz(head):
        return "MedMNIST"
    if _is_nifti(head):
        return "NIfTI"
    if head[512:516] == b"\x89HDF":  # MATLAB 7.3 puts a block of text before the HDF5 file.
        return "MAT"
    if _is_bare_dicom(head):
        return "DICOM"
    return _other_picture(head, ending)


def _other_picture(head: bytes, ending: str) -> str | None:
    """Return Pillow's name for a further format that it reads."""
    named = Image.registered_extensions().get(ending)
    for name, (_, accepts) in Image.OPEN.items():
        is_possible = name not in _NO_PICTURES and (name == named or name in _SURE_SIGNATURES)
        if is_possible and len(head) >= 16 and (accepts is None or accepts(head) is True):
            return name
    return None


def _is_heic(head: bytes) -> bool:
    """Say whether the file opens with an `ftyp` box that lists a HEIC brand."""
    box_size = int.from_bytes(head[:4], "big")
    return head[4:8] == b"ftyp" and any(brand in head[8:box_size] for brand in _HEIC_BRANDS)


def _is_npz(head: bytes) -> bool:
    """Say whether the file is a zip archive whose first member is a NumPy array."""
    name_length = int.from_bytes(head[26:28], "little")
    return head[:4] == b"PK\x03\x04" and head[30 : 30 + name_length].endswith(b".npy")


def _header_sizes(head: bytes) -> set[int]:
    """Read the first four bytes in either order. They are 348 in Analyze and NIfTI-1, and 540 in NIfTI-2."""
    return {int.from_bytes(head[:4], "little"), int.from_bytes(head[:4], "big")}


def _is_nifti(head: bytes) -> bool:
    sizes = _header_sizes(head)
    if 348 in sizes:
        cut_short = 4 <= len(head) < 348
        return cut_short or head[344:348] in (b"n+1\0", b"ni1\0")
    return 540 in sizes and head[4:8] in (b"n+2\0", b"ni2\0")


def _is_bare_dicom(head: bytes) -> bool:
    """Recognise DICOM without a preamble, which opens with a short, low-numbered element of group 0002 or 0008."""
    if len(head) < 16:
        return False
    explicit_vr = head[4:6] in (b"UL", b"UI", b"CS", b"OB", b"DA", b"TM")
    if head[:3] == b"\x00\x08\x00":  # big-endian, which is always explicit
        return explicit_vr
    short = 0 < int.from_bytes(head[4:8], "little") < 256
    return head[:2] in (b"\x02\x00", b"\x08\x00") and head[3] == 0 and (explicit_vr or short)
