"""Which image of a data set a name in someone's table means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from quanvex.data.dataset import Dataset
from quanvex.errors import QuanvexError, listing, option


class ImageFinder:
    """Finds the row of a data set that a name means: as the data set has it, or by the end of its path."""

    def __init__(self, dataset: Dataset, source: str) -> None:
        """`source` is what messages call the table."""
        self._images, self._source, self._unit = dataset.images, source, dataset.reading.unit
        self._exact: dict[str, set[int]] = defaultdict(set)
        self._by_file: dict[str, list[tuple[int, list[str]]]] = defaultdict(list)
        for row, (path, image, file) in enumerate(dataset.images[["path", "image", "file"]].itertuples(index=False)):
            self._exact[image].add(row)
            frame = image.removeprefix(file)
            *folders, name = _parts(path.as_posix())
            bare = name.removesuffix(".gz").rpartition(".")[0]
            for spelling in {name, bare, _parts(file)[-1]} - {""}:
                self._by_file[spelling + frame].append((row, folders))

    def rows(self, names: pd.Series) -> list[int]:
        """Return the row of each name."""
        found = {name: self._candidates(name) for name in names.unique()}
        if not any(found.values()) and all(name.isdecimal() for name in found) and self._images["file"].nunique() == 1:
            items = self._images["image"].str.rpartition("#")[2]
            frames = dict(zip(items, range(len(self._images)), strict=True))
            found = {name: {frames[name]} if name in frames else set() for name in found}  # They count an array's rows.
        if unknown := [name for name, rows in found.items() if not rows]:
            advice = (
                "" if self._unit == "image" else f" For predictions of single images, give {option('unit', 'image')}."
            )
            raise QuanvexError(
                f"{self._source} names {len(unknown):,} {self._unit}(s) that the data lacks: "
                f"{listing(map(repr, unknown), 5)}. "
                f"The data's names look like {self._images['image'].iloc[0]!r}.{advice}"
            )
        for name, rows in found.items():
            if len(rows) > 1:
                meant = listing(self._images["image"].iloc[sorted(rows)], 3)
                raise QuanvexError(f"In {self._source}, {name!r} could be {meant}. Give its path.")
        return [next(iter(found[name])) for name in names]

    def _candidates(self, name: str) -> set[int]:
        for spelling in (
            name,
            name.removeprefix("'"),
        ):  # Quanvex writes an apostrophe before what looks like a formula.
            if spelling in self._exact:
                return self._exact[spelling]
        *folders, file = _parts(name.removeprefix("'")) or [""]
        shared = {row: _shared_end(folders, theirs) for row, theirs in self._by_file.get(file, [])}
        most = max(shared.values(), default=0)
        # A path from another machine begins otherwise. But one whose own folder differs is another image's.
        is_elsewhere = bool(folders) and most == 0 and self._has_folder(folders[-1])
        return set() if is_elsewhere else {row for row, count in shared.items() if count == most}

    def _has_folder(self, name: str) -> bool:
        return any(folders[-1:] == [name] for rows in self._by_file.values() for _, folders in rows)


def _parts(name: str) -> list[str]:
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", name).casefold())
    return [part for part in parts if part not in ("", ".", "..")]


def _shared_end(first: Sequence[str], second: Sequence[str]) -> int:
    """Count the last folders in which two paths agree."""
    pairs = zip(reversed(first), reversed(second), strict=False)
    return next((count for count, (ours, theirs) in enumerate(pairs) if ours != theirs), min(len(first), len(second)))
