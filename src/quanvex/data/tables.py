"""Label tables: read the rows, and refuse what is ambiguous."""

import re
from pathlib import Path

from quanvex.data.entries import Listing, split_named, tidy
from quanvex.data.headings import find_header, plain
from quanvex.data.locate import Locator
from quanvex.errors import QuanvexError, listing

_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")
_SLICE = re.compile("(slice|frame)(id|idx|index|no|nr|num|number)?|z")
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d\d")


def read_table(path: Path, *, labelled: bool = True) -> Listing:
    """The table's entries. Image paths are relative to its folder."""
    grid, start, columns = find_header(path, ["image", "label"] if labelled else ["image"])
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
    renamed = [f"{tidy(header[at])!r} as {name}" for name, at in columns.items() if plain(header[at]) != name]
    unused = [repr(tidy(cell)) for at, cell in enumerate(header) if at not in columns.values() and tidy(cell)]
    hints = [f"Read the column {listing(renamed)}."] if renamed else []
    hints += [f"Columns not used: {listing(unused)}."] if unused else []
    slices = [cell for at, cell in enumerate(header) if at not in columns.values() and _SLICE.fullmatch(plain(cell))]
    return Listing(entries, hints=hints, slice_column="".join(slices[:1]))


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
