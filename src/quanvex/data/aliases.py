"""Patient IDs that may be one person: `P07`, `p-7`, `P07_visit2`, `P07B`, `P07_20230115`."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd

from quanvex.data.groups import joined

_WORDS = (
    "visit|(re)?scan|session|ses|study|exam|series|acq|run|(re)?test|repeat|time ?point|tp|baseline|bl|follow.?up|fu"
    "|pre|post|(pre|post).?op|day|week|month|year|left|right|od|os|ct|mri?|pet|us|x.?ray"
)
_DATE = r"((19|20)\d\d[-_./]?[01]\d[-_./]?[0-3]\d|[0-3]\d[-_./]?[0-3]\d[-_./]?(19|20)\d\d)([-_ t]?[\d:]{4,8})?"
# A bare number is no suffix, since `site1_07` and `site1_08` are two people.
_SUFFIX = re.compile(
    rf"(?P<stem>.+?)((?<=\d)[\W_]*|[\W_]+)(({_WORDS})[\W_]?(\d{{1,3}}|[a-z])?|[vt]\d{{1,2}}|[^\W\d_])\)?"
    rf"|(?P<dated>.+?)[\W_]+{_DATE}"
    r"|(?P<copied>.*\d) ?\(\d+\)"
)
_FILE_ENDING = re.compile(r"\.(nii(\.gz)?|dcm|tiff?)$")  # A volume's file name stands in for a missing ID.
_MOST_VISITS = 12


def families(patients: Iterable[str]) -> np.ndarray:
    """Return a number for each ID, shared with the IDs that may be the same person, and -1 for an empty one."""
    codes, ids = pd.factorize(np.array([patient or None for patient in patients], object))
    if not len(ids):
        return codes
    names = [_FILE_ENDING.sub("", unicodedata.normalize("NFKC", text).casefold()) for text in ids]
    stems = list(map(_stem, names))
    sizes = Counter(map(_without_zeros, stems))

    def is_person(stem: str) -> bool:
        """A stem that much of the cohort shares is a naming scheme, as in `site1_20230001` or `patient_a`."""
        size = sizes[_without_zeros(stem)]
        return 5 * size <= len(ids) or (size <= _MOST_VISITS and any(map(str.isdigit, stem)))

    stems = [stem if is_person(stem) else name for stem, name in zip(stems, names, strict=True)]
    keys = [
        pd.factorize(np.array([key(stem) or stem for stem in stems], object))[0]
        for key in (_without_zeros, _without_punctuation)
    ]
    return np.where(codes >= 0, joined(keys)[codes], -1)


def roboflow_sources(images: pd.DataFrame) -> pd.Series:
    """Return the class and source name of each image that Roboflow exported, as `scan_jpg.rf.<hash>.jpg`, else ""."""
    sources = images["file"].str.extract(r"([^/]+)\.rf\.[0-9a-f]{32}", expand=False)
    return (images["label"] + "/" + sources.fillna("")).where(sources.notna(), "")


def similar_ids(patients: Iterable[str]) -> list[list[str]]:
    """Return each set of two or more IDs that may be one person."""
    ids = pd.Series(sorted(set(patients) - {""}), dtype=object)
    return [members.tolist() for _, members in ids.groupby(families(ids)) if len(members) > 1]


@functools.lru_cache(maxsize=1024)
def _stem(name: str) -> str:
    match = _SUFFIX.fullmatch(name)
    return _stem(match["stem"] or match["dated"] or match["copied"]) if match else name


def _without_zeros(stem: str) -> str:
    """Keep the borders between numbers, so that `1_23` is not `12_3`."""
    return " ".join(part.lstrip("0") or "0" for part in re.findall(r"\d+|[^\W\d_]+", stem))


def _without_punctuation(stem: str) -> str:
    """Join `123-456` and `123456`. Numbers of one or two digits are counters, and keep their borders."""
    return re.sub(r"(?<=\d{3})[\W_]+(?=\d)|(?<=\d)[\W_]+(?=\d{3})|(?<!\d)[\W_]+|[\W_]+(?!\d)", "", stem)
