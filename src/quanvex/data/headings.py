"""Find a table's header row, and what its headings say of each column."""

import functools
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from quanvex.data.entries import split_named, tidy
from quanvex.data.sheets import OpenQuoteError, Sheet, TableSource, padded, require_legible
from quanvex.errors import QuanvexError, listing

_ID = "(id|ids|uid|identifier|identification|key|hash|no|nr|num|number|code)"
_PERSON = "(patient|subject|participant|person)"
# Patterns for a heading without case, spaces or punctuation. The first that any heading matches decides.
_HEADINGS = {
    "image": [
        "image",
        "(image|img|scan|file|relative|full)?(file)?(path|name)(?<!^name)|file(name|path)s|images|img|file|files|fname",
        "(image|img|file|scan)(id|index)|scan|picture|photo|volume",
        "slice(id)?",
    ],
    "label": [
        "label",
        "labels|class|(class|label)(name|label)|category|target",
        "diagnosis|dx|finding(s|labels?)?|groundtruth|(class|label)id|tumou?rtype|diagnostic|pathology",
        "y",
    ],
    "patient": [
        "patient",
        f"({_PERSON}|pat|pt|subj)s?{_ID}?|pid|mrn|idpatient",
        # The heading ends with the ID: "Patient notes" and "patient_nodule_id" only begin like "patient no".
        f".*(?<!in)(?<!out){_PERSON}(unique)?{_ID}+(mrn|anon.*|hashed|deid.*|new|orig(inal)?|[xy])?|{_ID}(of)?{_PERSON}",
        "patientname",
    ],
    "fold": ["fold", f"(cv|k|test)?folds?({_ID}|index)?|cvind"],
    "split": ["split", "(data|dataset)?(split|set|subset|partition)(name)?|traintest(split)?|usage|phase"],
    "modality": ["modality"],
    "case": ["case", f"case{_ID}", f"lesion{_ID}", f"(study|exam)(instance)?{_ID}", f"series(instance)?{_ID}"],
    "volume": ["volumeid"],
}
_ABOUT_A_PERSON = re.compile("age|sex|gender|weight|height|birth|position|orientation|race|ethnic|bmi|smok")
_FREE_TEXT = re.compile("note|comment|remark|history|symptom|complaint|diagnos|outcome|status|consent")
_PART_OF_A_PERSON = re.compile("nodule|lesion|tumou?r|visit|slice|series|sample|inpatient|outpatient")
_TITLE_ROWS = 50  # among which the header is looked for
_TELLING_ROWS = 1000  # by which a column's content is judged
_LONGEST_HEADING = 200  # characters


class Table(NamedTuple):
    """A sheet whose header has been found. A column's role is a key of `_HEADINGS`, such as `label`."""

    sheet: Sheet
    start: int  # the header's row, counted from 0
    header: list[str]
    columns: dict[str, int]  # for each role, the index of its column

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row below the header with its number, but none that is empty or repeats the header."""
        for number, cells in enumerate(islice(self.sheet.rows(), self.start + 1, None), start=self.start + 2):
            if cells != self.header and any(map(tidy, cells)):
                yield number, padded(cells, len(self.header))


class Candidate(NamedTuple):
    """A row that may be the header."""

    sheet: Sheet
    row: int
    cells: list[str]
    columns: dict[str, list[int]]  # for each role, the columns whose headings fit it best


def plain(heading: str) -> str:
    """Return a heading in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", tidy(heading).casefold())


def find_table(source: TableSource, roles: Collection[str] = tuple(_HEADINGS)) -> Table:
    """Find a table of images by its headings alone. Only columns of these `roles` are looked for."""
    candidates = header_candidates(source)
    header = max(candidates, key=lambda candidate: ("image" in candidate.columns, len(candidate.columns)))
    if "image" not in header.columns:
        require_legible(source, header.cells)
        seen = listing(repr(tidy(cell)[:40]) for cell in header.cells)
        raise QuanvexError(f"{source} needs a column headed image, but has {seen}.")
    require_one_sheet(source, candidates, ["image"])
    columns = {role: found for role, found in with_split_settled(header).items() if role in roles}
    for role, rivals in columns.items():
        if len(rivals) > 1:
            headings = listing(repr(header.cells[column]) for column in rivals)
            raise QuanvexError(f"{source}: the columns {headings} could each be the {role}. Head just one {role!r}.")
    return Table(header.sheet, header.row, header.cells, {role: column for role, (column,) in columns.items()})


def header_candidates(source: TableSource) -> list[Candidate]:
    """Return the first rows of each sheet, or at each delimiter."""
    candidates = [
        Candidate(sheet, row, cells, _best_columns(cells))
        for sheet in source.sheets
        for row, cells in enumerate(_opening(sheet))
    ]
    if not candidates:
        raise QuanvexError(f"{source} needs a column headed image, but has nothing.")
    return candidates


def require_one_sheet(source: TableSource, candidates: Sequence[Candidate], required: Collection[str]) -> None:
    """Refuse a workbook in which several sheets have the `required` headings."""
    complete = [candidate for candidate in candidates if set(required) <= set(candidate.columns)]
    titles = sorted({candidate.sheet.title for candidate in complete if candidate.sheet.title})
    if len(titles) > 1:
        sheets = listing(f"sheet {title!r}" for title in titles)
        raise QuanvexError(f"{source} has a label table on {sheets}. Keep one, or join them into one.")


def with_split_settled(header: Candidate) -> dict[str, list[int]]:
    """Return the columns by role, with the split chosen by content: a "fold" may hold splits, and a "phase" may not."""

    def holds_splits(column: int) -> bool:
        rows = islice(header.sheet.rows(), header.row + 1, None)
        values = (cells[column] for cells in rows if column < len(cells) and cells[column].strip())
        return any(map(split_named, islice(values, _TELLING_ROWS)))

    columns = dict(header.columns)
    by_heading = columns.pop("split", [])
    splits = [column for column in by_heading if "split" in plain(header.cells[column]) or holds_splits(column)]
    if not splits and any(map(holds_splits, columns.get("fold", []))):
        splits = columns.pop("fold")
    if splits:
        columns["split"] = splits
    return columns


def _opening(sheet: Sheet) -> list[list[str]]:
    """Return the rows in which a header is looked for. At the wrong delimiter, a quote may seem to be open."""
    rows: list[list[str]] = []
    with suppress(OpenQuoteError):
        for cells in islice(sheet.rows(), _TITLE_ROWS):
            rows.append(cells)
    return rows


def may_be_the_patient(heading: str, *, has_case: bool) -> bool:
    """Say whether a heading mentions a person, and is not plainly about something other than their ID."""
    if not re.search(_PERSON, heading) or _ABOUT_A_PERSON.search(heading) or _FREE_TEXT.search(heading):
        return False
    # The ID of a patient's nodule or visit tells no more of the patient than a case's does.
    return not (has_case and _PART_OF_A_PERSON.search(heading))


def _best_columns(cells: Sequence[str]) -> dict[str, list[int]]:
    """Return for each role the columns whose headings fit it best."""
    best_ranks: dict[str, tuple[int, int]] = {}
    columns: dict[str, list[int]] = {}
    for column, cell in enumerate(cells):
        if len(cell) > _LONGEST_HEADING:
            continue
        for role, rank in _roles(cell):
            if role not in best_ranks or rank < best_ranks[role]:
                best_ranks[role] = rank
                columns[role] = [column]
            elif rank == best_ranks[role]:
                columns[role].append(column)
    if "x" in map(plain, cells):  # Beside it, `y` is a coordinate.
        columns["label"] = [column for column in columns.get("label", []) if plain(cells[column]) != "y"]
    return {role: columns[role] for role in _HEADINGS if columns.get(role)}


@functools.lru_cache(maxsize=4096)
def _roles(cell: str) -> list[tuple[str, tuple[int, int]]]:
    """Return each role that a heading fits, with a rank that is lower for a better fit."""
    if not any(map(str.isalpha, cell)):
        return []
    headings = [plain(cell)]
    if headings == ["y"] and "]" in cell:  # It is the end of a heading such as Spacing[x,y], whose comma was bare.
        return []
    # A remark in brackets is passed over, as in "Label (0/1)", but only if no heading fits as it stands.
    if "(" in cell and not _ABOUT_A_PERSON.search(headings[0].replace("image", "")):
        headings.append(plain(re.sub(r"\(.*\)", "", cell)))
    roles = []
    for heading_rank, heading in enumerate(headings):
        for role, patterns in _HEADINGS.items():
            for pattern_rank, pattern in enumerate(patterns):
                if re.fullmatch(pattern, heading):
                    roles.append((role, (heading_rank, pattern_rank)))
    return roles
