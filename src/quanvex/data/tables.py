"""Label tables: find the header, read the rows, and refuse what is ambiguous."""

import re
from collections.abc import Sequence
from pathlib import Path

from quanvex.data.entries import Listing, split_named, tidy
from quanvex.data.locate import Locator
from quanvex.data.sheets import Grid, readings
from quanvex.errors import QuanvexError, listing

_ID = "(id|ids|identifier|no|nr|num|number|code)?"
# Patterns for a heading without case, spaces or punctuation. The first that any heading matches decides.
_HEADINGS = {
    "image": [
        "image",
        "(image|img|scan|file|relative|full)?(file)?(path|name)(?<!^name)|images|img|file|files|fname",
        "(image|img|file|scan|slice)(id|index)|scan|picture|photo|slice",
    ],
    "label": [
        "label",
        "labels|class|(class|label)(name|label)|category|target",
        "diagnosis|dx|finding(s|labels?)?|groundtruth|(class|label)id|tumou?rtype|y",
    ],
    "patient": ["patient", f"(patient|subject|participant|person|pat|pt|subj)s?{_ID}|pid|mrn|idpatient", "patientname"],
    "fold": ["fold", f"(cv|k|test)?folds?({_ID}|index)|cvind"],
    "split": ["split", "(data|dataset)?(split|set|subset|partition)(name)?(?<!^dataset)|traintest(split)?|usage|phase"],
    "modality": ["modality"],
    "case": ["case", f"case{_ID}", f"(study|exam|lesion|series){_ID}"],
}
_TITLE_ROWS = 50
_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d\d")


def read_table(path: Path, *, labelled: bool = True) -> Listing:
    """The table's entries. Image paths are relative to its folder."""
    grid, start, columns = _find_header(path, ["image", "label"] if labelled else ["image"])
    header = grid[start]
    rows = {}
    for number, cells in enumerate(grid[start + 1 :], start=start + 2):
        if not any(map(tidy, cells)) or cells == header:
            continue
        if any(map(tidy, cells[len(header) :])):
            raise QuanvexError(f"{path}, row {number}: it has more cells than the header. Is a quote missing?")
        cells = cells + [""] * len(header)
        if any("\n" in cells[at].strip() for at in columns.values()):
            raise QuanvexError(f"{path}, row {number}: a cell runs over several lines. Is a quote left open?")
        # Spaces inside a file name matter.
        rows[number] = {n: cells[at].strip() if n == "image" else tidy(cells[at]) for n, at in columns.items()}
    if not rows:
        raise QuanvexError(f"{path} has a header and no rows.")
    for name in columns:
        if labelled or name == "image":
            _check_column(path, name, {number: row[name] for number, row in rows.items()})

    locator = Locator(path.parent)
    entries = []
    for number, row in rows.items():
        row["split"] = split_named(row.get("split", ""))
        entries += locator.entries(row.pop("image"), origin=f"row {number}", **row)
    renamed = [f"{tidy(header[at])!r} as {name}" for name, at in columns.items() if _plain(header[at]) != name]
    unused = [repr(tidy(cell)) for at, cell in enumerate(header) if at not in columns.values() and tidy(cell)]
    hints = [f"Read the column {listing(renamed)}."] if renamed else []
    return Listing(entries, hints=hints + ([f"Columns not used: {listing(unused)}."] if unused else []))


def _plain(heading: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", tidy(heading).casefold())


def _matches(cells: Sequence[str]) -> dict[str, list[int]]:
    headings = [_plain(cell) for cell in cells]
    found: dict[str, list[int]] = {}
    for name, patterns in _HEADINGS.items():
        for pattern in patterns:
            if places := [at for at, heading in enumerate(headings) if re.fullmatch(pattern, heading)]:
                found.setdefault(name, places)
    return found


def _find_header(path: Path, required: list[str]) -> tuple[Grid, int, dict[str, int]]:
    grids = readings(path)
    candidates = [
        (key, row, _matches(cells)) for key, grid in grids.items() for row, cells in enumerate(grid[:_TITLE_ROWS])
    ]
    key, row, found = max(
        candidates, key=lambda c: (sum(name in c[2] for name in required), len(c[2])), default=("", 0, {})
    )
    if missing := [name for name in required if name not in found]:
        seen = listing(repr(tidy(cell)[:40]) for cell in grids[key][row]) if key else "nothing"
        raise QuanvexError(f"{path} needs a column headed {' and one headed '.join(missing)}, but has {seen}.")
    sheets = sorted({k for k, _, other in candidates if k.startswith("sheet") and set(required) <= set(other)})
    if len(sheets) > 1:
        raise QuanvexError(f"{path} has a label table on {listing(sheets)}. Keep one, or join them into one.")
    for name, places in found.items():
        if len(places) > 1:
            rivals = listing(repr(grids[key][row][at]) for at in places)
            raise QuanvexError(f"{path}: the columns {rivals} could each be the {name}. Head just one {name!r}.")
    return grids[key], row, {name: places[0] for name, places in found.items()}


def _check_column(path: Path, name: str, cells: dict[int, str]) -> None:
    def refuse(rows: list[int], problem: str) -> None:
        if rows:
            raise QuanvexError(f"{path}, row{'s' * (len(rows) > 1)} {listing(rows)}: {problem}")

    empty = [number for number, cell in cells.items() if not cell]
    if name in ("image", "label"):
        refuse(empty, f"the {name} is empty. Fill it in or remove the row.")
    elif name in ("patient", "split", "modality") and len(empty) < len(cells):
        advice = " Write 'unknown' where it is not known." if name == "patient" else ""
        refuse(empty, f"the {name} is empty, but other rows have one.{advice}")
    refuse([n for n, cell in cells.items() if _SPREADSHEET_ERROR.fullmatch(cell)], f"the {name} is a formula's error.")
    if name in ("patient", "case"):
        rounded = [number for number, cell in cells.items() if _ROUNDED_ID.fullmatch(cell)]
        refuse(rounded, f"a spreadsheet has rounded the {name} ID. Format the column as text and enter the IDs again.")
    if name == "split":
        strange = {number: cell for number, cell in cells.items() if cell and not split_named(cell)}
        refuse(list(strange), f"the split is train, val or test, not {listing(map(repr, set(strange.values())))}.")
