"""Recognise a file by its content, and hand it to the module for its format."""

import gzip
import os
import stat
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from textwrap import shorten
from typing import Protocol, cast

import numpy as np

from quanvex.errors import size_text
from quanvex.files import digest, file_digest
from quanvex.images.header import MAX_VOXELS, Header, ImageError
from quanvex.images.intensity import Window, check_window
from quanvex.images.signatures import GZIP, ITK_FORMATS, format_of, header_beside

_MODULES = {"DICOM": "dicom", "NIfTI": "nifti", "MAT": "figshare", "MedMNIST": "medmnist", "NumPy": "arrays"}
_MODULES |= dict.fromkeys(ITK_FORMATS, "itk")
_CONTAINERS = ("DICOM", "MAT", "MedMNIST", "NumPy")
_MOST_UNPACKED_BYTES = 2 * MAX_VOXELS
_CHUNK = 1 << 20  # bytes
# nibabel imports pydicom, and two threads that enter such imports at different points can see half a module.
_IMPORTING = threading.Lock()


class _Format(Protocol):
    """What a format's module offers. It may raise anything: this module words the failure."""

    def holds_image(self, path: Path) -> bool:
        """Say whether the file holds an image. Only the formats in `_CONTAINERS` need this."""

    def read_values(self, path: Path) -> np.ndarray:
        """Return a flat sample of the values in their physical units. Only formats that may hold CT need this."""

    def read_attributes(self, path: Path, keywords: Sequence[str]) -> list[str]:
        """Return these elements of the header as text. Only DICOM needs this."""

    def keyword_of(self, name: str) -> str:
        """Return the keyword of the element with this name. Only DICOM needs this."""

    def voxel_digest(self, path: Path) -> str:
        """Return a hash of the voxels. Only formats that may keep them in another file need this."""

    def read_header(self, path: Path, kind: str) -> Header: ...

    def read_frames(
        self, path: Path, kind: str, frames: Sequence[int], window: Window | None
    ) -> Iterator[np.ndarray]: ...


def is_image(path: Path) -> bool:
    """Say whether the content is in a format that Quanvex reads. This never raises.

    A damaged image counts, and so does a file that cannot be opened: both should be reported, not passed over.
    An empty or missing file does not.
    """
    try:
        kind = format_of(path) if path.is_file() else None
    except OSError:
        return True
    if kind not in (*_CONTAINERS, GZIP):
        return kind is not None
    try:
        with _recognised(path) as (plain, kind):
            return kind not in _CONTAINERS or _module(kind).holds_image(plain)
    except Exception:
        return True


def read_header(path: Path, *, axial: bool = False) -> Header:
    """Describe a file without decoding its pixels, which may therefore still prove damaged."""
    with _recognised(path) as (plain, kind):
        return _module(kind, axial).read_header(plain, kind)


def read_attributes(path: Path, keywords: Sequence[str]) -> list[str]:
    """Return these elements of a DICOM file's header as text, which is empty where it lacks one."""
    with _recognised(path) as (plain, kind):
        return _module(kind).read_attributes(plain, keywords)


def dicom_keyword(name: str) -> str:
    """Return the keyword of the DICOM element with this name, or "" if there is none."""
    return _module("DICOM").keyword_of(name)


def content_digest(path: Path) -> str:
    """Return a hash of a file, and of any voxels that lie in other files beside it."""
    if path.name.lower().removesuffix(".gz").endswith((".hdr", ".mhd", ".nhdr")):
        with _recognised(path) as (plain, kind):
            if kind in ITK_FORMATS:
                return digest(file_digest(path), _module(kind).voxel_digest(plain))
    return file_digest(path)


def read_frames(
    path: Path, frames: Sequence[int], *, window: Window | None = None, axial: bool = False
) -> Iterator[np.ndarray]:
    """Yield `frames` (0-based) in the order given, each float32 in [0, 1], (H, W) or (H, W, 3), as a viewer shows it.

    A frame's pixels do not depend on which others are asked for. `window` is (centre, width) in Hounsfield units;
    it applies to CT DICOM and to `PLAIN_VOLUMES`, and other files ignore it.
    `axial` slices NIfTI as runs of format 1 did.
    """
    if window is not None:
        check_window(window)
    with _recognised(path) as (plain, kind):
        for pixels in _module(kind, axial).read_frames(plain, kind, [int(frame) for frame in frames], window):
            yield np.ascontiguousarray(pixels)


def read_values(path: Path) -> np.ndarray:
    """Return a flat sample of a grey scan's finite values, in its own units: for CT, Hounsfield's."""
    with _recognised(path) as (plain, kind):
        values = _module(kind).read_values(plain)
    return values[np.isfinite(values)]


def split_frame(name: str) -> tuple[str, int | None]:
    """Split `file#index` into the file and the 0-based index, which is None where the name has none."""
    file, _, index = name.rpartition("#")
    if file and index.isascii() and index.isdigit():
        return file, int(index)
    return name, None


def read_image(source: str | os.PathLike[str], *, window: Window | None = None) -> np.ndarray:
    """Read one image the way a viewer shows it, with the reader that training and prediction use.

    The file is DICOM, NIfTI, NumPy, figshare MAT, MedMNIST, or in a format of Pillow or SimpleITK. It may be gzipped.

    Args:
        source: A file, or `file#index` for one slice of a volume or one image of a MedMNIST archive, counted from 0.
            In a 3D MedMNIST archive, the index runs through the slices of one volume after another.
        window: The CT window as (centre, width) in Hounsfield units, such as (-600, 1500) for lungs. It applies to
            CT DICOM, NIfTI and the other volume formats. Without one, the file's own window or range is used.

    Returns:
        A float32 array in [0, 1], of shape (height, width) for a grey image and (height, width, 3) for RGB.

    Raises:
        ImageError: The file is missing, damaged, too large or of another format, or it has several frames and
            `source` names none of them. The message gives the source and the reason. This is a `QuanvexError`.
        QuanvexError: `window` is not two finite numbers with a positive width.

    Examples:
        >>> import quanvex as qx
        >>> pixels = qx.read_image("scans/images/phantom000_0.png")
        >>> pixels.shape, pixels.dtype.name
        ((32, 32), 'float32')
        >>> bool(0 <= pixels.min() < pixels.max() <= 1)
        True
    """
    name = os.fspath(source)
    file, index = split_frame(name)
    if os.path.lexists(name):  # A file's real name may end like an index.
        file, index = name, None
    path = header_beside(Path(file)) or Path(file)
    try:
        if index is None:
            count = read_header(path).frames
            if count > 1:
                raise ImageError(
                    f"the file has {count:,} frames; name one by adding #0 to #{count - 1}, as in {file}#0"
                )
            index = 0
        (pixels,) = read_frames(path, [index], window=window)
    except ImageError as error:
        raise ImageError(f"{name}: {error}") from error
    return pixels


@cache
def _module(kind: str, axial: bool = False) -> _Format:
    """Import a format's module on first use, so that reading a PNG does not load the medical libraries."""
    name = _MODULES.get(kind, "pictures")
    if axial and kind == "NIfTI":
        name = "nifti_axial"
    with _IMPORTING:
        if kind in ("DICOM", "NIfTI", *ITK_FORMATS):
            _import_gdcm()
        return cast(_Format, import_module(f"quanvex.images.{name}"))


def _import_gdcm() -> None:
    """Import GDCM before pydicom does. It looks for two modules of Python 2, and breaks on a user's of those names."""
    names = ("dl", "DLFCN")
    hidden_modules = {name: sys.modules[name] for name in names if name in sys.modules}
    # An entry of None makes the import of that name fail.
    sys.modules.update(dict.fromkeys(names))  # type: ignore[arg-type]
    try:
        with suppress(ImportError):
            import_module("gdcm")
    finally:
        for name in names:
            del sys.modules[name]
        sys.modules.update(hidden_modules)


@contextmanager
def _recognised(path: Path) -> Iterator[tuple[Path, str]]:
    """Give the file, or a temporary one with its unpacked content, and its format. Failures become `ImageError`s."""
    kind = _recognise(path)
    if kind != GZIP:
        with _as_image_error(path, kind):
            yield path, kind
        return
    with _as_image_error(path, kind), tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, path.stem)
        with gzip.open(path) as packed, plain.open("wb") as file:
            while chunk := packed.read(_CHUNK):
                if file.tell() + len(chunk) > _MOST_UNPACKED_BYTES:
                    raise ImageError(f"unpacked, the file is past the limit of {size_text(_MOST_UNPACKED_BYTES)}")
                file.write(chunk)
        with _recognised(plain) as unpacked:
            yield unpacked


def _recognise(path: Path) -> str:
    """Return the name of the file's format, or raise an `ImageError` that says why it has none."""
    with _as_image_error(path, "image"):
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise ImageError("it is a folder, not a file")
        if not stat.S_ISREG(status.st_mode):
            raise ImageError("it is not a regular file")
        if status.st_size == 0:
            raise ImageError("the file is empty")
        kind = format_of(path)
    if kind is None:
        raise ImageError("the file is not DICOM, NIfTI, NumPy, MAT, MedMNIST, or in a format of Pillow or SimpleITK")
    return kind


@contextmanager
def _as_image_error(path: Path, kind: str) -> Iterator[None]:
    """Turn any failure into an `ImageError`: on damaged files, decoders raise exceptions of every type."""
    try:
        yield
    except ImageError:
        raise
    except (FileNotFoundError, NotADirectoryError) as error:
        raise ImageError("the file does not exist") from error
    except PermissionError as error:
        raise ImageError("there is no permission to read the file") from error
    except MemoryError as error:
        raise ImageError("there is not enough memory to decode the file") from error
    except Exception as error:
        detail = getattr(error, "strerror", None) or str(error).replace(str(path), "the file") or type(error).__name__
        # pydicom puts the cause on the last line.
        detail = shorten(detail.strip().rpartition("\n")[2], 100, placeholder="...")
        raise ImageError(f"the {kind} file is damaged or of an unsupported kind ({detail})") from error
