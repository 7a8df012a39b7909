"""What a table or a folder says about its images, before any is opened."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from quanvex.data.intake import Exclusion
from quanvex.data.labelling import Labelling
from quanvex.errors import listing

_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing", "holdout"], "test"),
}


@dataclass(frozen=True, slots=True)
class Entry:
    """A file, or one frame of it. Text that is not known is empty."""

    name: str  # as the user knows it, without the frame
    path: Path
    frame: int | None = None
    label: str = ""
    patient: str = ""
    fold: str = ""
    split: str = ""
    modality: str = ""
    case: str = ""
    series: str = ""  # the folder or table row that it shares with other images
    below_subtype: str = ""  # the patient's folder, if `series` is that of a subtype
    volume_id: str = ""  # from a table that lists a volume slice by slice
    origin: str = ""  # for messages, such as "row 12"


@dataclass
class Listing:
    """The entries of a table or a folder, and what the user is told about how they were read."""

    entries: list[Entry]
    notes: list[str] = field(default_factory=list)  # safe to pass on: they name no file and no patient
    hints: list[str] = field(default_factory=list)  # for the researcher alone
    omissions: list[str] = field(default_factory=list)  # for the researcher alone: files that are no samples
    exclusions: list[Exclusion] = field(default_factory=list)
    slice_column: str = ""  # the heading of an unused column that seems to pick slices
    root: Path = field(default_factory=Path)  # the folder that the entries' names start from
    tables: dict[str, Any] = field(default_factory=dict)  # each `Table` that was read, by how its origins begin
    labelling: Labelling = field(default_factory=Labelling)  # as it was applied

    def left_out(self, what: str, names: Iterable[object]) -> None:
        """Count files that are no samples, and tell the researcher of them if there are any."""
        ordered = sorted(map(str, names))
        if ordered:
            self.exclusions.append(Exclusion(len(ordered), f"files that {what}"))
            self.omissions.append(f"Left out {len(ordered):,} files that {what}: {listing(ordered, 3)}.")


def tidy(text: str) -> str:
    """Return the text in Unicode form NFC, without invisible marks, and with only single spaces between words."""
    return " ".join(re.sub("[\u200b\u200e\u200f\ufeff]", "", unicodedata.normalize("NFC", text)).split())


def split_named(name: str) -> str:
    """Return `train`, `val` or `test` for a name such as `Training` or `test_set`, and "" for any other."""
    word = re.sub(r"[ _-]?(set|data|dataset|images|imgs)$", "", tidy(name).casefold())
    return _SPLITS.get(word.replace("-", "").removeprefix("seg_"), "")


def spelling_key(text: str) -> str:
    """Return what values share if they differ only in case, or as `2` and `2.0`."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", unicodedata.normalize("NFKC", text).casefold())


def one_spelling(values: Iterable[str], key: Callable[[str], str] = spelling_key) -> list[str]:
    """Replace each value by the commonest spelling among those with the same `key`."""
    texts = list(values)
    counts = Counter(texts)
    commonest: dict[str, str] = {}  # by key
    chosen = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        chosen[text] = commonest.setdefault(key(text), text)
    return [chosen[text] for text in texts]


def natural_order(text: str) -> tuple[list[str | int], str]:
    """Return a sort key that puts `2` before `10`."""
    parts = re.split(r"(\d{1,30})", text)  # Text and numbers alternate, and text comes first.
    return [int(part) if position % 2 else part.casefold() for position, part in enumerate(parts)], text
