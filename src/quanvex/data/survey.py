"""Open every image once: its content hash, header and thumbnail, or the reason that it cannot be read."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from quanvex.data.cache import cache_folder, is_cached, shards, store
from quanvex.data.decoding import Window, decode, in_parallel
from quanvex.data.entries import Entry
from quanvex.data.preprocessing import grey, resize
from quanvex.files import digest, file_digest
from quanvex.images import Header, ImageError, read_header
from quanvex.progress import Reporter

OK = "ok"
THUMBNAIL = 32
# Part of every cache key. Raise it when the same file and settings come to give other pixels.
READER_VERSION = 1

_NO_HEADER = Header(format="", width=0, height=0, frames=1)
_FACTS = ["label", "patient", "fold", "split", "modality", "case", "series", "origin"]


def list_images(entries: Sequence[Entry], reporter: Reporter) -> pd.DataFrame:
    """One row per frame, with what its entry and its header say."""
    paths = list(dict.fromkeys(entry.path for entry in entries))
    parts = shards(len(paths))
    opened = in_parallel(lambda part: [_open(path) for path in paths[part]], parts)
    results = [result for part in reporter.track(opened, "Reading headers", len(parts)) for result in part]
    files = dict(zip(paths, results, strict=True))
    rows = []
    for entry in entries:
        content, header, status = files[entry.path]
        for frame in range(header.frames) if entry.frame is None else [entry.frame]:
            known = frame < header.frames
            row = {fact: getattr(entry, fact) for fact in _FACTS} | {
                "image": f"{entry.name}#{frame}" if header.frames > 1 or frame else entry.name,
                "file": entry.name,
                "path": entry.path.absolute(),
                "frame": frame,
                "content": content,
                "status": status if known or status != OK else f"the file's frames are #0 to #{header.frames - 1}",
                "format": header.format,
                "width": header.width,
                "height": header.height,
                # A MedMNIST file is a whole data set; the frames of any other file are one person's.
                "volume": content if header.frames > 1 and not header.splits else "",
                "header_patient": header.patient or "",
                "study": header.study or "",
                "header_label": header.labels[frame] if header.labels and known else "",
            }
            row["split"] = row["split"] or (header.splits[frame] if header.splits and known else "")
            rows.append(row)
    return pd.DataFrame(rows, dtype=object).astype({"frame": int, "width": int, "height": int})


def _open(path: Path) -> tuple[str, Header, str]:
    try:
        header = read_header(path)
        return file_digest(path)[:32], header, OK
    except (ImageError, OSError) as error:
        return "", _NO_HEADER, str(error)


def frames_of(images: pd.DataFrame) -> list[tuple[Path, int]]:
    return list(zip(images["path"], images["frame"].tolist(), strict=True))


def content_key(images: pd.DataFrame, window: Window) -> str:
    """Names the pixels of these rows, wherever their files lie."""
    return digest(READER_VERSION, images["content"].tolist(), images["frame"].tolist(), window)


def thumbnail(image: np.ndarray) -> np.ndarray:
    return resize(grey(image), THUMBNAIL).astype(np.float16)


def read_thumbnails(images: pd.DataFrame, window: Window, reporter: Reporter) -> tuple[np.ndarray, list[str]]:
    """(images, 32, 32) in grey, and each image's status after decoding."""
    thumbnails = np.zeros((len(images), THUMBNAIL, THUMBNAIL), np.float16)
    statuses = images["status"].tolist()
    readable = np.flatnonzero(images["status"] == OK)
    folder = cache_folder("thumbnails")

    def fill(part: slice) -> None:
        rows = readable[part]
        path = folder / f"{content_key(images.iloc[rows], window)}.npy"
        if is_cached(path):
            thumbnails[rows] = np.load(path)
            return
        for row, result in zip(rows, decode(frames_of(images.iloc[rows]), window, thumbnail), strict=True):
            if isinstance(result, ImageError):
                statuses[row] = str(result)
            else:
                thumbnails[row] = result
        if all(statuses[row] == OK for row in rows):  # a failure may pass, as when a decoder gets installed
            store(path, thumbnails[rows])

    parts = shards(len(readable))
    for _ in reporter.track(in_parallel(fill, parts), "Checking images", len(parts)):
        pass
    return thumbnails, statuses
