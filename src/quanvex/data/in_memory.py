"""Arrays of images, labels and patients as DATA. The images go into the cache as one file, which workers can read."""

import hashlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd

from quanvex.data.cache import cache_folder
from quanvex.data.entries import Entry, Listing, tidy
from quanvex.errors import QuanvexError, listing
from quanvex.files import atomic
from quanvex.images.medmnist import UNSPLIT

NAME = "images"  # Row 7 of the array is the image "images#7".
_CHANNELS = (1, 3)


def read_arrays(images: Any, labels: Any = None, patients: Any = None) -> Listing:
    """List the images of an array. Each gets the label and the patient in its row of the other two."""
    pixels = _as_pixels(images)
    columns = {
        "label": _as_texts(labels, "labels", len(pixels)),
        "patient": _as_texts(patients, "patients", len(pixels)),
    }
    path = _stored(pixels)
    entries = [
        Entry(NAME, path, row, origin=f"row {row}", label=columns["label"][row], patient=columns["patient"][row])
        for row in range(len(pixels))
    ]
    return Listing(entries, root=path.parent)


def _as_array(values: Any, what: str) -> np.ndarray:
    try:
        return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    except (ValueError, TypeError, RuntimeError):
        raise QuanvexError(f"The {what} must make one array, with the same shape in every row.") from None


def _as_pixels(images: Any) -> np.ndarray:
    """Return images or volumes as bytes, or in float32 from 0 to 1. Other ranges are scaled as a whole."""
    pixels = _as_array(images, "images")
    if pixels.ndim == 5 and pixels.shape[1] == 1:
        pixels = pixels[:, 0]
    are_volumes = pixels.ndim == 4 and min(pixels.shape[1], pixels.shape[3]) > 4
    if pixels.ndim == 4 and pixels.shape[1] in _CHANNELS and pixels.shape[3] not in _CHANNELS:
        pixels = np.moveaxis(pixels, 1, 3)
    if (
        pixels.dtype.kind not in "biuf"
        or not pixels.size
        or pixels.ndim < 3
        or not (are_volumes or pixels.shape[3:] in [(), (1,), (3,)])
    ):
        raise QuanvexError(
            "The images are numbers of the shape (N, H, W), (N, H, W, C) or (N, C, H, W) with 1 or 3 channels, or "
            "volumes of (N, D, H, W), but got "
            f"{pixels.dtype} {pixels.shape}. For paths, give a DataFrame with the columns image and label."
        )
    if pixels.dtype == np.uint8:
        return np.ascontiguousarray(pixels)
    pixels = np.ascontiguousarray(pixels, np.float32)
    if len(spoilt := np.flatnonzero(~np.isfinite(pixels).reshape(len(pixels), -1).all(1))):
        raise QuanvexError(f"The images in the rows {listing(spoilt)} hold NaN or infinite values.")
    low, high = min(pixels.min(), 0), max(pixels.max(), 1)
    return (pixels - low) / (high - low)


def _as_texts(values: Any, what: str, count: int) -> list[str]:
    if values is None:
        return [""] * count
    array = _as_array(values, what)
    if array.shape not in [(count,), (count, 1)]:
        raise QuanvexError(f"There are {count:,} images, so the {what} need the shape ({count},), not {array.shape}.")
    column = pd.Series(array.ravel().tolist(), dtype=object)
    texts = [
        tidy(str(int(value) if isinstance(value, float) and value.is_integer() else value))
        for value in column.fillna("")
    ]
    if empty := [row for row, text in enumerate(texts) if not text]:
        advice = " Write 'unknown' where one is not known." if what == "patients" else ""
        raise QuanvexError(f"The {what} in the rows {listing(empty)} are empty.{advice}")
    return texts


def _stored(pixels: np.ndarray) -> Path:
    """Return the file that holds these images. Its bytes depend on them alone, since they name the data."""
    hashed = hashlib.sha256(f"{pixels.dtype} {pixels.shape}".encode())
    hashed.update(pixels.data)
    path = cache_folder("arrays") / f"{hashed.hexdigest()[:24]}.npz"
    if not _is_whole(path):
        with atomic(path) as file:
            np.savez(file, **{f"{UNSPLIT}_images": pixels})  # type: ignore[arg-type]
    return path


def _is_whole(path: Path) -> bool:
    try:
        with ZipFile(path) as archive:
            return archive.testzip() is None
    except (OSError, BadZipFile):
        return False
