"""Find a label table's header row, and which column is which."""

import functools
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from quanvex.data.entries import split_named, tidy
from quanvex.data.sheets import OpenQuoteError, Sheet, sheets_of
from quanvex.errors import QuanvexError, listing

_ID = "(id|ids|uid|identifier|identification|key|hash|no|nr|num|number|code)"
_PERSON = "(patient|subject|participant|person)"
# Patterns for a heading without case, spaces or punctuation. The first that any heading matches decides.
_HEADINGS = {
    "image": [
        "image",
        "(image|img|scan|file|relative|full)?(file)?(path|name)(?<!^name)|images|img|file|files|fname",
        "(image|img|file|scan)(id|index)|scan|picture|photo|volume",
        "slice(id)?",
    ],
    "label": [
        "label",
        "labels|class|(class|label)(name|label)|category|target",
        "diagnosis|dx|finding(s|labels?)?|groundtruth|(class|label)id|tumou?rtype|y",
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
}
_ABOUT_A_PERSON = re.compile("age|sex|gender|weight|height|birth|position|orientation|race|ethnic|bmi|smok")
_FREE_TEXT = re.compile("note|comment|remark|history|symptom|complaint|diagnos|outcome|status|consent")
_PART_OF_A_PERSON = re.compile("nodule|lesion|tumou?r|visit|slice|series|sample|inpatient|outpatient")
_TITLE_ROWS, _TELLING_ROWS = 50, 1000
_LONGEST_HEADING = 200


class Table(NamedTuple):
    sheet: Sheet
    start: int  # the header's row, counted from 0
    header: list[str]
    columns: dict[str, int]  # the place of each column that Quanvex reads


def plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", tidy(heading).casefold())


def find_table(path: Path, required: Sequence[str]) -> Table:
    """Find the sheet or the delimiter, and the row, that give most of the `required` headings."""
    candidates = [
        (sheet, row, cells, _matches(cells)) for sheet in sheets_of(path) for row, cells in enumerate(_opening(sheet))
    ]
    if not candidates:
        raise QuanvexError(f"{path} needs a column headed {' and one headed '.join(required)}, but has nothing.")
    sheet, row, header, found = max(
        candidates, key=lambda candidate: (sum(name in candidate[3] for name in required), len(candidate[3]))
    )
    if missing := [name for name in required if name not in found]:
        seen = listing(repr(tidy(cell)[:40]) for cell in header)
        raise QuanvexError(f"{path} needs a column headed {' and one headed '.join(missing)}, but has {seen}.")
    titles = sorted({other.title for other, *_, names in candidates if other.title and set(required) <= set(names)})
    if len(titles) > 1:
        sheets = listing(f"sheet {title!r}" for title in titles)
        raise QuanvexError(f"{path} has a label table on {sheets}. Keep one, or join them into one.")

    def holds_splits(at: int) -> bool:
        rows = (cells for cells in islice(sheet.rows(), row + 1, None) if at < len(cells) and cells[at].strip())
        return any(split_named(cells[at]) for cells in islice(rows, _TELLING_ROWS))

    # What a column holds decides between a fold, a split, and a word such as "phase" with another meaning.
    splits = [at for at in found.pop("split", []) if "split" in plain(header[at]) or holds_splits(at)]
    if not splits and any(map(holds_splits, found.get("fold", []))):
        splits = found.pop("fold")
    found |= {"split": splits} if splits else {}
    for name, places in found.items():
        if len(places) > 1:
            rivals = listing(repr(header[at]) for at in places)
            raise QuanvexError(f"{path}: the columns {rivals} could each be the {name}. Head just one {name!r}.")
    unclear = [cell for cell in header if _may_be_the_patient(plain(cell), has_case="case" in found)]
    if unclear and "patient" not in found and "label" in required:
        raise QuanvexError(
            f"{path}: is {unclear[0]!r} the patient's ID? If so, head it 'patient'. If not, give it another name."
        )
    return Table(sheet, row, header, {name: places[0] for name, places in found.items()})


def _opening(sheet: Sheet) -> list[list[str]]:
    """Return the rows in which a header is looked for. At the wrong delimiter, a quote may seem to be open."""
    rows: list[list[str]] = []
    with suppress(OpenQuoteError):
        for cells in islice(sheet.rows(), _TITLE_ROWS):
            rows.append(cells)
    return rows


def _may_be_the_patient(heading: str, *, has_case: bool) -> bool:
    if not re.search(_PERSON, heading) or _ABOUT_A_PERSON.search(heading) or _FREE_TEXT.search(heading):
        return False
    # The ID of a patient's nodule or visit tells no more of the patient than a case's does.
    return not (has_case and _PART_OF_A_PERSON.search(heading))


def _matches(cells: Sequence[str]) -> dict[str, list[int]]:
    """Return for each role the places of the headings that fit it best."""
    best: dict[str, tuple[tuple[int, int], list[int]]] = {}
    for at, cell in enumerate(cells):
        for name, rank in _roles(cell) if len(cell) <= _LONGEST_HEADING else ():
            if name not in best or rank < best[name][0]:
                best[name] = rank, []
            if rank == best[name][0]:
                best[name][1].append(at)
    return {name: best[name][1] for name in _HEADINGS if name in best}


@functools.lru_cache(maxsize=4096)
def _roles(cell: str) -> list[tuple[str, tuple[int, int]]]:
    """Return each role that a heading fits, with a rank that is lower for a better fit."""
    if not any(map(str.isalpha, cell)):
        return []
    headings = [plain(cell)]
    # A remark in brackets is passed over, as in "Label (0/1)", but only if no heading fits as it stands.
    if "(" in cell and not _ABOUT_A_PERSON.search(headings[0].replace("image", "")):
        headings.append(plain(re.sub(r"\(.*\)", "", cell)))
    return [
        (name, (form, place))
        for form, heading in enumerate(headings)
        for name, patterns in _HEADINGS.items()
        for place, pattern in enumerate(patterns)
        if re.fullmatch(pattern, heading)
    ]
