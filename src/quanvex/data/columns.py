"""Settle a label table's columns: by the user's word, then by their headings, and then by what they hold."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple

from quanvex.data.entries import tidy
from quanvex.data.findings import ABSENT, BLANK, PRESENT, UNCERTAIN, mark_of
from quanvex.data.headings import (
    Candidate,
    Table,
    header_candidates,
    may_be_the_patient,
    plain,
    require_one_sheet,
    with_split_settled,
)
from quanvex.data.labelling import NO_COLUMN, Labelling
from quanvex.data.labels import class_key
from quanvex.data.locate import Locator
from quanvex.data.sheets import Sheet, TableSource, padded, require_legible
from quanvex.errors import QuanvexError, listing, option
from quanvex.files import digest

_TELLING_ROWS = 1000
_ROWS_TO_LOOK_UP = 60
_MOST_CLASSES = 30  # in a column that is the label by its content alone
_MOST_LISTED = 100  # columns in a message
_RIVAL_SHARE = 0.8  # of the images that the best column names
_COUNTER = re.compile(r"(unnamed\d*|index|row|no|nr)?")
_TRAIT = re.compile(r"(patient)?(age|sex|gender|weight|height|race|ethnicity|bmi|smok\w*)(years?|group|approx)?")
_NO_LABEL = re.compile(
    r"(fe)?male|(site|hospital|cent(re|er)|institution|scanner|manufacturer|vendor|view|side|laterality|source|note"
    r"|comment|remark|mask|url|quality|position|slice|frame|index|unnamed\d*)s?(id|name|position)?|.*date|"
    r"|(is|in)?(train|val|valid|test|left|right|frontal|lateral)(set)?"
)


class LabelTable(NamedTuple):
    """A table whose columns are settled.

    Attributes:
        table: Its header, and the column of each role.
        one_hot: The columns of which each row marks one, if they are the label.
        findings: If the label's column is a finding to detect, it and the other findings' that have empty cells.
        has_zeros: Whether those columns write an absent finding out.
        has_marks: Whether several columns hold nothing but marks such as 1 and 0.
        named: The roles that the user named, with their headings.
    """

    table: Table
    one_hot: list[int]
    findings: list[int]
    has_zeros: bool
    has_marks: bool
    named: dict[str, str]


def find_label_table(source: TableSource, locator: Locator, labelling: Labelling, *, labelled: bool) -> LabelTable:
    """Find the header and the columns. Unless `labelled`, the table needs no label."""
    candidates = header_candidates(source)
    header = max(candidates, key=lambda candidate: _fit(candidate, labelling))
    named_image = _column_headed(header.cells, (labelling.earlier_columns | labelling.columns).get("image", ""))
    if "image" not in header.columns and named_image is None:
        header = _header_above_the_images(source, candidates, locator) or header
    if "image" in header.columns:
        require_one_sheet(source, candidates, ["image", "label"] if labelled else ["image"])
    columns = _Columns(source, header, locator, labelling)
    columns.settle_image()
    columns.settle_label(required=labelled)
    return columns.settled(asks_for_the_patient=labelled)


def _fit(candidate: Candidate, labelling: Labelling) -> tuple[int, int, int, bool]:
    headings = [*labelling.columns.values(), *labelling.earlier_columns.values()]
    named = sum(_column_headed(candidate.cells, heading) is not None for heading in headings)
    return named, len(candidate.columns.keys() & {"image", "label"}), len(candidate.columns), len(candidate.cells) > 1


def _column_headed(cells: Sequence[str], heading: str) -> int | None:
    """Return the column with this heading, as it is written or else without regard to case and punctuation."""
    for spelling in (tidy, plain):
        found = [column for column, cell in enumerate(cells) if spelling(heading) == spelling(cell) != ""]
        if found:
            return found[0]
    return None


def _header_above_the_images(source: TableSource, candidates: list[Candidate], locator: Locator) -> Candidate | None:
    """Find a column whose cells name images, and the header above it. A table without one gets numbered headings."""
    best: tuple[int, Sheet, int] | None = None
    for sheet in source.sheets:
        rows = [candidate for candidate in candidates if candidate.sheet is sheet and len(candidate.cells) > 1]
        for column in range(min(max((len(row.cells) for row in rows), default=0), _MOST_LISTED)):
            naming = [row for row in rows if column < len(row.cells) and locator.finds(row.cells[column].strip())]
            count = len({row.cells[column] for row in naming})
            if count and (best is None or count > best[0]):
                best = count, sheet, naming[0].row
    if best is None:
        return None
    _, sheet, first_row = best
    *above, first = (row for row in candidates if row.sheet is sheet and row.row <= first_row)
    wide = [row for row in above if 2 * sum(map(bool, row.cells)) >= len(first.cells) and len(row.cells) > 1]
    if wide:
        return max(wide, key=lambda row: len(row.columns))
    return Candidate(sheet, first_row - 1, [f"column {number + 1}" for number in range(len(first.cells))], {})


class _Columns:
    """The columns of one table, while their roles are being settled."""

    def __init__(self, source: TableSource, header: Candidate, locator: Locator, labelling: Labelling) -> None:
        self._source, self._header, self._locator, self._labelling = source, header, locator, labelling
        self._headings = [tidy(cell) for cell in header.cells]
        rows = Table(header.sheet, header.row, header.cells, {}).rows()
        self._rows = [padded(cells, len(header.cells)) for _, cells in islice(rows, _TELLING_ROWS)]
        self._roles, self._named = with_split_settled(header), dict[str, str]()
        self._one_hot, self._findings, self._has_zeros = list[int](), list[int](), False
        for role, heading in (labelling.earlier_columns | labelling.columns).items():
            self._take_named(role, heading)

    def _take_named(self, role: str, heading: str) -> None:
        column = _column_headed(self._headings, heading)
        several = [_column_headed(self._headings, part) for part in heading.split(",")]
        if column is not None:
            others = {other: [rival for rival in rivals if rival != column] for other, rivals in self._roles.items()}
            if role in ("label", "fold", "split"):  # A folder's name may well be a patient's ID too.
                self._roles = {other: rivals for other, rivals in others.items() if rivals}
            self._roles[role] = [column]
        elif heading.strip().casefold() == NO_COLUMN:
            if role not in self._labelling.columns and self._labelling.header != digest(self._header.cells):
                return
            self._roles.pop(role, None)
        elif role == "label" and None not in several:
            self._one_hot = [place for place in several if place is not None]
            self._roles.pop(role, None)
        elif role in self._labelling.columns:
            raise self._refusal(
                f"has no column {heading!r}", f"Name the {role}'s column with {option('columns', {role: 'HEADING'})}."
            )
        else:
            return
        self._named[role] = heading

    def settle_image(self) -> None:
        """Take the column whose cells name files or folders, unless the user or a heading points to one that does."""
        by_heading = self._roles.get("image", [])
        if "image" in self._named and by_heading:
            return
        if len(by_heading) == 1 and (not self._rows or any(map(self._locator.finds, self._cells(by_heading[0])))):
            return
        taken = {column for role in ("label", "split", "fold") for column in self._roles.get(role, [])}
        free = (column for column in range(min(len(self._headings), _MOST_LISTED)) if column not in taken)
        counts = {column: count for column in free if (count := self._images_named(column))[0]}
        # A column of row numbers may happen to name files.
        counts = {
            column: counts[column] for column in counts if not _COUNTER.fullmatch(plain(self._headings[column]))
        } or counts
        if any(files for _, files in counts.values()):
            counts = {column: count for column, count in counts.items() if count[1]}
        most = max((count for count, _ in counts.values()), default=0)
        naming = [column for column, (count, _) in counts.items() if count >= _RIVAL_SHARE * most]
        naming = [column for column in naming if column in by_heading] or naming
        if len({tuple(map(tuple, map(self._locator.paths, self._cells(column)))) for column in naming}) == 1:
            naming = naming[:1]
        if not (naming or by_heading):
            advice = (
                f"Paths start from the table's folder. Name the column with {option('columns', {'image': 'HEADING'})}."
            )
            raise self._refusal("has no column whose values name image files or folders", advice)
        self._roles["image"] = naming or by_heading

    def settle_label(self, *, required: bool) -> None:
        """Take a finding's column, one-hot columns or the only column of a few values, if no heading is the label's."""
        if self._one_hot:
            return
        label, positive = self._roles.get("label", []), self._labelling.positive
        marked = self._columns_of_marks()
        finding = None if positive is None else _column_headed(self._headings, positive)
        if not (label or "label" in self._named or finding is not None) and len(self._free_columns()) == 1:
            label = self._columns_of_few_values()
            if label:
                self._roles["label"] = label
        if len(label) == 1 and label[0] in marked and self._is_doubtful(label[0]):
            finding = label[0]
        elif "label" in self._named or (finding is not None and self._has_class(label, self._headings[finding])):
            return
        is_one_hot = len(marked) > 1 and all(self._marks_one(row, marked) for row in self._rows)
        if finding is not None and not (is_one_hot and len(marked) == 2):
            with_gaps = [column for column in self._free_columns() if self._has_marks_and_gaps(column)]
            self._roles["label"], self._findings = [finding], sorted({finding, *with_gaps})
            self._has_zeros = any(ABSENT in map(mark_of, self._values(column)) for column in {finding, *marked})
        elif label:
            return
        elif is_one_hot:
            self._one_hot = marked
        elif required:
            advice = f"Name it with {option('columns', {'label': 'HEADING'})}."
            if len(marked) > 1:
                headings = [self._headings[column] for column in marked]
                example = option("positive", (get_close_matches(positive or "", headings, cutoff=0.5) or headings)[0])
                advice += f" To detect a finding that has a column of its own, give its heading: {example}."
            raise self._refusal("has no column that is plainly the label", advice)

    def settled(self, *, asks_for_the_patient: bool) -> LabelTable:
        """Return the table, unless a role is still in doubt."""
        for role, rivals in self._roles.items():
            if len(rivals) > 1:
                headings = [self._headings[column] for column in rivals]
                choice = option("columns", {role: headings[0]})
                problem = f"has the columns {listing(map(repr, headings))}, which could each be the {role}"
                raise self._refusal(problem, f"Choose one, as in {choice}.")
        columns = {role: column for role, (column,) in self._roles.items()}
        if asks_for_the_patient and "patient" not in columns and "patient" not in self._named:
            for column, heading in enumerate(self._headings):
                if column not in columns.values() and may_be_the_patient(plain(heading), has_case="case" in columns):
                    if_so, if_not = (option("columns", {"patient": choice}) for choice in (heading, "none"))
                    advice = f"If it is, give {if_so}. If no column is, give {if_not}."
                    raise self._refusal(f"has the column {heading!r}, which may be the patient's ID", advice)
        table = Table(self._header.sheet, self._header.row, self._header.cells, columns)
        return LabelTable(
            table, self._one_hot, self._findings, self._has_zeros, len(self._columns_of_marks()) > 1, self._named
        )

    def _cells(self, column: int) -> list[str]:
        return [row[column].strip() for row in self._rows[:_ROWS_TO_LOOK_UP]]

    def _values(self, column: int) -> list[str]:
        return list(dict.fromkeys(tidy(row[column]) for row in self._rows))

    def _images_named(self, column: int) -> tuple[int, int]:
        """Count a column's different cells that name images, and of those the files. Under half count as none."""
        cells = set(self._cells(column))
        found = [paths for cell in cells if (paths := self._locator.paths(cell))]
        files = sum(paths[0].is_file() for paths in found)
        are_classes = not files and 4 * len(cells) <= len(self._cells(column))  # Many rows name each such folder.
        if 2 * len(found) < len(cells) or are_classes:
            return 0, 0
        return len(found), files

    def _free_columns(self) -> list[int]:
        """Return the columns that have no role but perhaps the label's, and whose headings do not rule that out."""
        taken = {column for role, columns in self._roles.items() if role != "label" for column in columns}
        return [
            column
            for column, heading in enumerate(map(plain, self._headings))
            if column not in taken and not _NO_LABEL.fullmatch(heading) and not _TRAIT.fullmatch(heading)
        ]

    def _columns_of_marks(self) -> list[int]:
        """Return the free columns that hold nothing but marks such as 1 and 0."""
        return [column for column in self._free_columns() if all(mark_of(row[column]) for row in self._rows)]

    def _columns_of_few_values(self) -> list[int]:
        """Return the free columns whose values repeat as classes do."""
        most = min(_MOST_CLASSES, max(2, len(self._rows) - 1))
        return [column for column in self._free_columns() if len(self._values(column)) <= most]

    def _is_doubtful(self, column: int) -> bool:
        """Say whether the label's column is a finding with gaps, as in CheXpert. Under `label`, -1 may be a class."""
        marks = set(map(mark_of, self._values(column)))
        is_plain_label = "label" in self._header.columns and column in self._header.columns["label"]
        has_gaps = {BLANK, PRESENT} <= marks or {UNCERTAIN, ABSENT} <= marks
        return has_gaps and (self._labelling.uncertain is not None or not is_plain_label)

    def _has_marks_and_gaps(self, column: int) -> bool:
        marks = [mark_of(row[column]) for row in self._rows]
        filled = [mark for mark in marks if mark != BLANK]
        return 0 < len(filled) < len(marks) and 2 * filled.count(None) <= len(filled)

    def _has_class(self, label: Sequence[int], name: str) -> bool:
        return any(class_key(name) in map(class_key, self._values(column)) for column in label)

    @staticmethod
    def _marks_one(row: Sequence[str], columns: Sequence[int]) -> bool:
        marks = [mark_of(row[column]) for column in columns]
        return marks.count(PRESENT) == 1 and UNCERTAIN not in marks

    def _refusal(self, problem: str, advice: str) -> QuanvexError:
        """Make an error that lists the columns with some of their values."""
        require_legible(self._source, self._headings[:1] if len(self._headings) == 1 else [])
        lines = []
        for column, heading in enumerate(self._headings[:_MOST_LISTED]):
            values = [repr(value[:40]) for value in self._values(column)]
            if heading or values != ["''"]:
                lines.append(f"\n  {heading[:60]!r}: {', '.join(values[:3])}{', ...' if len(values) > 3 else ''}")
        if len(self._headings) > _MOST_LISTED:
            lines.append(f"\n  and {len(self._headings) - _MOST_LISTED:,} more")
        return QuanvexError(f"{self._source} {problem}. Its columns are:{''.join(lines)}\n{advice}")
