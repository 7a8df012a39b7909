"""Open every image once: its content hash, header and thumbnail, or the reason that it cannot be read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from quanvex.data.cache import SHARD, ImageCache, cache_folder, shards
from quanvex.data.decoding import decode, frames_of, in_parallel
from quanvex.data.entries import Entry
from quanvex.data.reading import Reading
from quanvex.data.thumbnails import THUMBNAIL, is_blank, thumbnail
from quanvex.errors import QuanvexError
from quanvex.files import Stamp, stamp_of, until_changed
from quanvex.images import Header, ImageError, content_digest, read_header
from quanvex.progress import Reporter

OK = "ok"
# Part of every cache key. Raise it when the same file and settings come to give other pixels.
READER_VERSION = 2

_NO_HEADER = Header(format="", width=0, height=0, frames=1)
_LEAST_PIECES = 16  # of work, so that a few large files keep every core busy
_TYPES = {
    **dict.fromkeys(["frame", "view", "depth", "width", "height"], "int64"),
    **dict.fromkeys(["position", "instance_number"], "float64"),
    **dict.fromkeys(["hounsfield", "is_picked"], "bool"),
}
_FACTS = ["label", "patient", "fold", "split", "modality", "case", "series", "below_subtype", "volume_id", "origin"]


class _File(NamedTuple):
    content: str  # a hash
    stamp: Stamp | None  # from before it was hashed
    header: Header
    status: str


def list_images(entries: Sequence[Entry], reporter: Reporter, *, axial: bool = False) -> pd.DataFrame:
    """Return one row per frame, with what its entry and its header say. `axial` is that of `read_header`."""
    paths = list(dict.fromkeys(entry.path for entry in entries))
    parts = shards(len(paths), min(SHARD, 1 + len(paths) // _LEAST_PIECES))
    opened = in_parallel(lambda part: [_open(path, axial) for path in paths[part]], parts)
    results = [result for part in reporter.track(opened, "Reading headers", len(parts)) for result in part]
    files = dict(zip(paths, results, strict=True))
    rows = (tuple(row.values()) for entry in entries for row in _rows(entry, files[entry.path]))
    images = pd.DataFrame(rows, columns=list(next(_rows(entries[0], files[entries[0].path]))), dtype=object)
    return images.astype(_TYPES)


def _rows(entry: Entry, file: _File) -> Iterator[dict[str, object]]:
    header, acquisition = file.header, file.header.acquisition
    shared = {fact: getattr(entry, fact) for fact in _FACTS} | {
        "file": entry.name,
        "path": entry.path.absolute(),
        "content": file.content,
        "stamp": file.stamp,
        "format": header.format,
        "width": header.width,
        "height": header.height,
        "view": -1,  # of a shape
        "header_series": header.series or "",
        "position": header.position[0],
        "instance_number": header.position[1],
        "header_patient": header.patient or "",
        "study": header.study or "",
        "header_modality": acquisition.modality,
        "image_type": acquisition.image_type,
        "scanner": acquisition.scanner,
        "display_window": acquisition.display_window,
        "hounsfield": acquisition.hounsfield,
        "by_product": acquisition.by_product,
    }
    # A MedMNIST file is a whole data set, in which `#index` names an item. The frames of any other are one volume.
    depth = header.depth if header.splits else header.frames
    items, step = (header.frames // depth, depth) if header.splits else (header.frames, 1)
    shared |= {"depth": depth, "is_picked": entry.frame is not None and not header.splits}
    for item in range(items) if entry.frame is None else [entry.frame]:
        known, status = item < items, file.status
        if status == OK and not known:
            status = f"the file's frames are #0 to #{items - 1}"
        name = f"{entry.name}#{item}" if header.frames > 1 or item else entry.name
        of_item = shared | {
            "status": status,
            "header_label": header.labels[item] if header.labels and known else "",
            "split": entry.split or (header.splits[item] if header.splits and known else ""),
            "volume": "",
            "volume_name": "",
        }
        if step > 1:
            of_item |= {"volume": f"{file.content}#{item}", "volume_name": name}
        elif depth > 1:
            of_item |= {"volume": file.content, "volume_name": entry.name}
        for place in range(step):
            yield of_item | {"image": f"{name}/{place}" if step > 1 else name, "frame": item * step + place}


def _open(path: Path, axial: bool) -> _File:
    try:
        stamp = stamp_of(path)
        header = read_header(path, axial=axial)
        return _File(_content_of(path), stamp, header, OK)
    except (ImageError, OSError) as error:
        return _File("", None, _NO_HEADER, str(error))


def _content_of(path: Path) -> str:
    return content_digest(path)[:32]


# Many shards may come from one file, such as a whole MedMNIST set.
_current_content = until_changed(_content_of)


@contextmanager
def unchanged(images: pd.DataFrame) -> Iterator[None]:
    """Fail unless these images' files still hold, from start to end, the content by which the cache knows them."""
    files = images.drop_duplicates("path")
    stamps = [stamp_of(path) for path in files["path"]]
    yield
    for path, content, listed, before in zip(files["path"], files["content"], files["stamp"], stamps, strict=True):
        # A file that was only touched, or that another machine sees, has another stamp and the same content.
        same = before is not None and (before == listed or _current_content(path) == content)
        if not same or stamp_of(path) != before:
            raise QuanvexError(f"{path} was changed while the command ran. Run it again when the data is at rest.")


def image_keys(images: pd.DataFrame, reading: Reading) -> list[str]:
    """Return a name for the pixels of each image, wherever its file lies."""
    reader = f"{READER_VERSION} axial" if reading.format_1 else READER_VERSION
    frames = images["frame"].astype(str) + (" view " + images["view"].astype(str)).where(images["view"] >= 0, "")
    rows = zip(images["content"].tolist(), frames.tolist(), reading.windows_of(images), strict=True)
    return [f"{reader} {content} {frame} {window}" for content, frame, window in rows]


class Checked(NamedTuple):
    """What decoding has shown of some images."""

    thumbnails: np.ndarray  # a `THUMBNAIL` for each image that is to keep one
    statuses: list[str]
    is_blank: np.ndarray


def read_thumbnails(images: pd.DataFrame, reading: Reading, reporter: Reporter) -> Checked:
    """Decode every image, and keep the thumbnails of those for which the column `has_thumbnail` is true."""
    is_kept = images["has_thumbnail"].to_numpy()
    places, blank = np.cumsum(is_kept) - 1, np.zeros(len(images), bool)
    thumbnails, statuses = np.zeros(is_kept.sum(), THUMBNAIL), images["status"].tolist()
    keys, cache = image_keys(images, reading), ImageCache(cache_folder("thumbnails"))
    cached = cache.look_up(keys)
    readable = (images["status"] == OK).to_numpy()
    known, new = np.flatnonzero(readable & cached.found), np.flatnonzero(readable & ~cached.found)

    def keep(rows: np.ndarray, made: np.ndarray) -> None:
        thumbnails[places[rows[is_kept[rows]]]], blank[rows] = made[is_kept[rows]], is_blank(made)

    for shard in shards(len(known)):
        keep(known[shard], cached[known[shard]])

    def fill(rows: np.ndarray) -> None:
        with unchanged(images.iloc[rows]):
            results = decode(frames_of(images.iloc[rows], reading), thumbnail)
        decoded = {}
        for row, result in zip(rows, results, strict=True):
            if isinstance(result, str):  # A failure is not cached: it may pass, as when a decoder gets installed.
                statuses[row] = result
            else:
                decoded[row] = result
        if decoded:
            made = np.stack(list(decoded.values()))
            keep(np.array(list(decoded)), made)
            cache.add([keys[row] for row in decoded], made)

    work = [new[shard] for shard in shards(len(new))]
    for _ in reporter.track(in_parallel(fill, work), "Checking images", len(work)):
        pass
    return Checked(thumbnails, statuses, blank)
