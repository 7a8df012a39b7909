"""Find each image's patient from a pattern, the table, the header, the case, the study, the folder or the volume."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from quanvex.data.entries import one_spelling, tidy
from quanvex.errors import QuanvexError, listing

NO_PATTERN = "none"  # As the patient pattern, it says that subfolders are no patients.

_PLACEHOLDER = re.compile(
    r"(anon(ym(ous|i[sz]ed)?)?|unknown|de-?identified|none|null|nan|n/?a|no.?id|removed|patient(.?id)?|[-?.*_ ]*)",
    re.IGNORECASE,
)
# As in CheXpert's `patient00001/study1/...`, BIDS's `sub-01/...` and EyePACS's `10_left.jpeg`.
_IN_A_PATH = re.compile(
    r"(?:^|/)(?:(?P<folder>(?:patient|participant|subject|sub)[ _-]?\d+)/|(?P<eyes>\d+)_(?:left|right)(?:\.\w+)?$)",
    re.IGNORECASE,
)


class Patients(NamedTuple):
    """The patients of some images."""

    ids: list[str]  # for each image, and empty where unknown
    stand_ins: list[str]  # for each image what stands in for its ID, such as "folder", or an empty text
    notes: list[str]


def assign_patients(images: pd.DataFrame, pattern: str | None, *, from_paths: bool = True) -> Patients:
    """Find each image's patient, and say what stood in for a missing ID. `from_paths` takes IDs that paths state."""
    patients = _real_ids(images["patient"])
    if pattern and pattern != NO_PATTERN:
        patients = _real_ids(_from_pattern(images["file"], pattern))

    from_header = _real_ids(images["header_patient"])
    named = images[from_header != ""]
    # An anonymiser may leave any constant. One ID on every file is such a constant, unless they are one study.
    if from_header[named.index].nunique() == 1 and named["study"].nunique() + named["label"].nunique() > 2:
        from_header[:] = ""
    patients = patients.where(patients != "", from_header)
    notes = []
    if from_paths and pattern != NO_PATTERN and ((patients == "") & (images["series"] == "")).any():
        in_paths = images["file"].str.extract(_IN_A_PATH).fillna("")
        spelled_out = (in_paths["folder"] + in_paths["eyes"]).where((patients == "") & (images["series"] == ""), "")
        patients = patients.where(patients != "", spelled_out)
        if spelled_out.any():
            notes.append(f"The patient IDs of {(spelled_out != '').sum():,} images were taken from their paths.")

    stand_ins = {
        "case": images["case"],
        "DICOM study": images["study"],
        "folder": images["series"],
        "volume": images["volume_name"].where(images["volume_id"] == "", images["volume_id"]),
    }
    if pattern == NO_PATTERN:
        del stand_ins["folder"]
    sources = pd.Series("", patients.index, dtype=object)
    for source, values in stand_ins.items():
        filled = (patients == "") & (values != "")
        if filled.any():
            patients, sources = patients.where(~filled, values), sources.where(~filled, source)
            counted = f"{filled.sum():,} images have no patient ID, so each is kept with its {source}"
            if source == "volume":
                counted = f"{values[filled].nunique():,} volumes have no patient ID, so each stands for one"
            notes.append(f"{counted}. Whether two of those belong to one patient is unknown.")
    unknown = (patients == "").sum()
    if unknown:
        which = "There are no patient IDs" if unknown == len(images) else f"{unknown:,} images have no patient ID"
        notes.append(f"{which}, so patient independence is unknown: scores may be too high.")
    return Patients(one_spelling(patients), sources.tolist(), notes)


def further_ties(images: pd.DataFrame, pattern: str | None) -> list[pd.Series]:
    """Return further columns whose shared values keep images in one group.

    Where the user names no patient, a header's ID may be an anonymiser's, so a case, study or folder still binds.
    """
    if pattern and pattern != NO_PATTERN:
        return []
    columns = ["case"]
    if images["study"].nunique() > 1:
        columns.append("study")
    if pattern != NO_PATTERN:
        columns.append("series")
    unnamed = _real_ids(images["patient"]) == ""
    return [images[column].where(unnamed, "").str.casefold() for column in columns]


def _real_ids(ids: Iterable[str]) -> pd.Series:
    """Return the tidied IDs, with "" for placeholders such as `anonymous`."""
    return pd.Series(["" if _PLACEHOLDER.fullmatch(text) else text for text in map(tidy, ids)], dtype=object)


def _from_pattern(names: pd.Series, pattern: str) -> list[str]:
    """Return the ID in each name: the pattern's group `patient`, else its first group, else the whole match."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise QuanvexError(f"The patient pattern {pattern!r} is not a regular expression: {error}.") from None
    group = compiled.groupindex.get("patient", min(compiled.groups, 1))
    ids = []
    for name in names:
        match = compiled.search(name)
        ids.append(match[group] if match and match[group] else "")
    missed = list(dict.fromkeys(name for name, patient in zip(names, ids, strict=True) if not patient))
    if missed:
        raise QuanvexError(f"The patient pattern '{pattern}' finds no ID in {listing(missed)}.")
    return ids
