"""Whose image is this? From a pattern, the table, the header, the case, the study, the folder or the volume."""

import re
from collections.abc import Iterable

import pandas as pd

from quanvex.data.entries import one_spelling, tidy
from quanvex.errors import QuanvexError, listing

NO_PATTERN = "none"

_PLACEHOLDER = re.compile(
    r"(anon(ym(ous|i[sz]ed)?)?|unknown|de-?identified|none|null|nan|n/?a|no.?id|removed|patient(.?id)?|[-?.*_ ]*)",
    re.IGNORECASE,
)


def assign_patients(images: pd.DataFrame, pattern: str | None) -> tuple[list[str], list[str]]:
    """Each image's patient, empty where unknown, and notes on what stood in for a missing ID."""
    patients = _real(images["patient"])
    if pattern and pattern != NO_PATTERN:
        patients = _real(_from_pattern(images["file"], pattern))

    from_header = _real(images["header_patient"])
    named = images[from_header != ""]
    # An anonymiser may leave any constant. One ID on every file is such a constant, unless they are one study.
    if from_header[named.index].nunique() == 1 and named["study"].nunique() + named["label"].nunique() > 2:
        from_header[:] = ""
    patients = patients.where(patients != "", from_header)

    stand_ins = {
        "its case": images["case"],
        "its DICOM study": images["study"],
        "its folder": images["series"] if pattern != NO_PATTERN else images["series"].str[:0],
        "its volume": images["file"].where(images["volume"] != "", ""),
    }
    notes = []
    for source, values in stand_ins.items():
        filled = (patients == "") & (values != "")
        if filled.any():
            patients = patients.where(~filled, values)
            notes.append(
                f"{filled.sum():,} images have no patient ID, so each is kept with {source}. "
                "Whether two of those belong to one patient is unknown."
            )
    if unknown := (patients == "").sum():
        which = "There are no patient IDs" if unknown == len(images) else f"{unknown:,} images have no patient ID"
        notes.append(f"{which}, so patient independence is unknown: scores may be too high.")
    return one_spelling(patients), notes


def further_ties(images: pd.DataFrame, pattern: str | None) -> list[pd.Series]:
    """Where the user names no patient, a header's ID may be an anonymiser's: a case, study or folder still binds."""
    if pattern and pattern != NO_PATTERN:
        return []
    columns = ["case", *["study"] * (images["study"].nunique() > 1), *["series"] * (pattern != NO_PATTERN)]
    return [images[column].where(_real(images["patient"]) == "", "").str.casefold() for column in columns]


def _real(ids: Iterable[str]) -> pd.Series:
    return pd.Series(["" if _PLACEHOLDER.fullmatch(tidy(text)) else tidy(text) for text in ids], dtype=object)


def _from_pattern(names: pd.Series, pattern: str) -> list[str]:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise QuanvexError(f"The patient pattern {pattern!r} is not a regular expression: {error}.") from None
    group = compiled.groupindex.get("patient", min(compiled.groups, 1))
    ids = [(match[group] or "") if (match := compiled.search(name)) else "" for name in names]
    if missed := list(dict.fromkeys(name for name, found in zip(names, ids, strict=True) if not found)):
        raise QuanvexError(f"The patient pattern '{pattern}' finds no ID in {listing(missed)}.")
    return ids
