"""Labels that are spread over several columns, and images that have several findings."""

import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from quanvex.data.entries import Entry, tidy
from quanvex.data.labelling import Uncertain
from quanvex.data.labels import class_key, is_not_known, with_several_findings
from quanvex.errors import QuanvexError, listing, option, unknown

PRESENT, ABSENT, UNCERTAIN, BLANK = "present", "absent", "uncertain", "blank"

_MARKS = {
    **dict.fromkeys(["1", "true", "yes", "y", "x"], PRESENT),
    **dict.fromkeys(["0", "false", "no", "n"], ABSENT),
    **dict.fromkeys(["-1", "?", "u", "uncertain", "unknown", "na", "n/a", "nan"], UNCERTAIN),
    "": BLANK,
}


@functools.lru_cache(maxsize=4096)
def mark_of(cell: str) -> str | None:
    """Return what a cell says of a finding, or None if it is no such mark."""
    text = tidy(cell).casefold().replace("\N{MINUS SIGN}", "-")
    with suppress(ValueError):
        text = f"{float(text.replace(',', '.')):g}"
    return _MARKS.get(text)


def rest_of(finding: str) -> str:
    """Name the class of the images without a finding."""
    return f"not {finding}"


def one_hot_label(headings: Sequence[str], cells: Sequence[str], place: str) -> str:
    """Return the heading of the one column that a row marks."""
    marks = [mark_of(cell) for cell in cells]
    if marks.count(PRESENT) != 1 or not set(marks) <= {PRESENT, ABSENT, BLANK}:
        raise QuanvexError(
            f"{place}: the columns {listing(map(repr, headings))} must mark one class, but hold "
            f"{listing(map(repr, cells))}. To detect one finding among several, name it, as in "
            f"{option('positive', headings[0])}."
        )
    return headings[marks.index(PRESENT)]


def mark_in_column(heading: str, cell: str, other_findings: Sequence[str], place: str, *, has_zeros: bool) -> str:
    """Return the mark of a finding that has a column of its own.

    An empty cell stays `BLANK` if it means that the finding was not mentioned: where the table writes no zeros, or
    the row has an entry among `other_findings`, which are the columns that have empty cells too.
    """
    mark = mark_of(cell)
    if mark is None:
        raise QuanvexError(f"{place}: {heading!r} holds {cell!r}, but a finding is 1, 0, -1 for uncertain, or empty.")
    if mark != BLANK:
        return mark
    return BLANK if not has_zeros or any(map(tidy, other_findings)) else UNCERTAIN


def with_rows_joined(entries: Sequence[Entry]) -> Sequence[Entry]:
    """Give an image that has a row for each of its findings all of them, as in `Effusion|Mass`, in each row."""
    labels = defaultdict(set)
    for entry in entries:
        labels[entry.path, entry.frame].add(entry.label)
    # One such image, or two classes, more likely show a mistake.
    if sum(len(names) > 1 for names in labels.values()) < 2 or len(set().union(*labels.values())) < 3:
        return entries
    return [replace(entry, label="|".join(sorted(labels[entry.path, entry.frame]))) for entry in entries]


def joins_findings(entries: Sequence[Entry]) -> bool:
    """Say whether some label lists several findings."""
    return bool(with_several_findings(list({entry.label for entry in entries})))


def marks_in_labels(entries: Sequence[Entry], finding: str, *, must_occur: bool) -> tuple[str, list[str]]:
    """Return a finding as labels such as `Effusion|Mass` spell it, and what each entry's label says of it."""
    labels = {entry.label for entry in entries}
    if all(map(mark_of, labels)):
        return finding, [str(mark_of(entry.label)) for entry in entries]
    findings = {label: re.split(r"\s*[|;,]\s*", label.strip("[]")) for label in labels}
    spellings = {class_key(name): name.strip("'\"") for label in sorted(findings) for name in findings[label]}
    key = class_key(finding)
    if must_occur and spellings.keys().isdisjoint([key, class_key(rest_of(finding))]):
        raise unknown("finding", finding, sorted(spellings.values()))
    marks = {}
    for label, names in findings.items():
        if key in map(class_key, names):
            marks[label] = PRESENT
        elif is_not_known(label) or any(name.endswith("?") and class_key(name.rstrip("? ")) == key for name in names):
            marks[label] = UNCERTAIN
        else:
            marks[label] = ABSENT
    return spellings.get(key, finding), [marks[entry.label] for entry in entries]


def against_the_rest(
    entries: Sequence[Entry], marks: Sequence[str], finding: str, uncertain: Uncertain | None
) -> tuple[list[Entry], list[str]]:
    """Label each entry by whether it has the finding. Return the entries, and notes on the task."""
    unsure = list(dict.fromkeys(entry.origin for entry, mark in zip(entries, marks, strict=True) if mark == UNCERTAIN))
    if unsure and uncertain is None:
        raise QuanvexError(
            f"{finding!r} is uncertain or not given in {len(unsure):,} rows of the table: {listing(unsure, 5)}. Say "
            f"what they count as, with {option('uncertain', 'positive')}, {option('uncertain', 'negative')} or "
            f"{option('uncertain', 'skip')}."
        )
    classes = {PRESENT: finding, ABSENT: rest_of(finding), BLANK: rest_of(finding)}
    notes = [f"The task is the finding {finding} against all images without it."]
    if blank := {entry.origin for entry, mark in zip(entries, marks, strict=True) if mark == BLANK}:
        notes.append(f"{len(blank):,} rows in which its cell is empty count as without it.")
    if unsure and uncertain == "skip":
        notes.append(f"{len(unsure):,} rows in which it is uncertain were left out.")
    elif unsure:
        classes[UNCERTAIN] = classes[PRESENT if uncertain == "positive" else ABSENT]
        notes.append(f"{len(unsure):,} rows in which it is uncertain count as {uncertain}.")
    marked = zip(entries, marks, strict=True)
    kept = [replace(entry, label=classes[mark]) for entry, mark in marked if mark in classes]
    if not kept:
        raise QuanvexError(f"{finding!r} is uncertain in every row of the table.")
    return kept, notes
