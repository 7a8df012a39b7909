"""Label tables: read the rows, and refuse what is ambiguous."""

import re
import sys
from collections import defaultdict
from itertools import islice
from pathlib import Path

import pandas as pd

from quanvex.data.entries import Listing, split_named, tidy
from quanvex.data.headings import Table, find_table, plain
from quanvex.data.locate import Locator
from quanvex.data.masks import find_masks
from quanvex.data.sheets import TableSource, padded
from quanvex.errors import QuanvexError, listing

MAX_ROWS = 1_000_000  # that differ in a column which is read

_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")
_SLICE = re.compile("(slice|frame)(id|idx|index|no|nr|num|number)?|z")
_PATH = re.compile(r"(/|[A-Za-z]:[/\\]).+|\S*[^\s.]\.(png|jpe?g|tiff?|bmp|dcm|nii|gz)(#\d+)?", re.IGNORECASE)
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d\d")


def read_table(given: Path | pd.DataFrame, *, labelled: bool = True) -> Listing:
    """List a table's entries. Image paths are relative to its folder."""
    source = TableSource.of(given)
    table = find_table(source, ["image", "label"] if labelled else ["image"])
    locator = Locator(source.root)
    roles = list(table.columns)
    rows = _distinct_rows(source, table, locator)
    if not rows:
        raise QuanvexError(f"{source} has a header and no rows.")
    for position, role in enumerate(roles):
        if labelled or role == "image":
            _check_column(source, role, {number: row[position] for row, number in rows.items()})

    image_position = roles.index("image")
    moved_from = locator.follow_move([row[image_position] for row in rows])
    entries = []
    for row, number in rows.items():
        facts = dict(zip(roles, row, strict=True))
        if "split" in facts:
            facts["split"] = split_named(facts["split"])
        entries += locator.entries(facts.pop("image"), origin=f"row {number}", **facts)

    hints = _column_hints(table)
    if moved_from:
        hints.append(f"Nothing is left in {moved_from}, so the same files beside the table are read.")
    slice_column = next((heading for heading in _unused_headings(table) if _SLICE.fullmatch(plain(heading))), "")
    return without_masks(Listing(entries, hints=hints, slice_column=slice_column, root=source.root, table=table))


def without_masks(found: Listing) -> Listing:
    """Leave out the masks of each modality, unless it consists of masks. A row's own file is judged by its pixels."""
    files: dict[str, dict[Path, str]] = defaultdict(dict)
    for entry in found.entries:
        files[entry.modality.casefold()][entry.path] = entry.name
    listed = {entry.path for entry in found.entries if entry.origin and not entry.series}
    masks = {}
    for names in files.values():
        for path in find_masks(names, listed):
            masks[path] = names[path]
    found.entries = [entry for entry in found.entries if entry.path not in masks]
    found.left_out("look like masks", masks.values())
    return found


def other_columns(table: Table) -> pd.DataFrame:
    """Return the columns that have no role, as text, by the `origin` that each row gives its entries."""
    places = {tidy(heading): place for place, heading in enumerate(table.header) if place not in table.columns.values()}
    places.pop("", None)
    rows = {f"row {number}": [cells[place] for place in places.values()] for number, cells in table.rows()}
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=list(places), dtype=object)


def _unused_headings(table: Table) -> list[str]:
    return [heading for column, heading in enumerate(table.header) if column not in table.columns.values()]


def _column_hints(table: Table) -> list[str]:
    """Say which columns were read under another name, and which were not read."""
    hints = []
    headings = {role: table.header[column] for role, column in table.columns.items()}
    renamed = [f"{tidy(heading)!r} as {role}" for role, heading in headings.items() if plain(heading) != role]
    if renamed:
        hints.append(f"Read the column {listing(renamed)}.")
    unused = [repr(tidy(heading)) for heading in _unused_headings(table) if tidy(heading)]
    if unused:
        hints.append(f"Columns not used: {listing(unused)}.")
    return hints


def _distinct_rows(source: TableSource, table: Table, locator: Locator) -> dict[tuple[str, ...], int]:
    """Return the cells that are read of each row, in the order of the columns, with the row's number."""
    header = table.header
    rows: dict[tuple[str, ...], int] = {}
    for number, cells in enumerate(islice(table.sheet.rows(), table.start, None), start=table.start + 1):
        text = "".join(cells)
        if "\n" in text or "\r" in text:
            _require_one_row(f"{source}, row {number}", cells, table, locator)
        if not text or cells == header or not any(map(tidy, cells)):
            continue
        if any(map(tidy, cells[len(header) :])):
            raise QuanvexError(f"{source}, row {number}: it has more cells than the header. Is a quote missing?")
        cells = padded(cells, len(header))
        row = []
        for role, column in table.columns.items():
            if role == "image":  # Spaces inside a file name matter.
                row.append(cells[column].strip())
            else:  # Labels and IDs repeat, and interning stores each once.
                row.append(sys.intern(tidy(cells[column])))
        rows.setdefault(tuple(row), number)
        if len(rows) > MAX_ROWS:
            raise QuanvexError(f"{source} has more rows than a label table may have, {MAX_ROWS:,}.")
    return rows


def _require_one_row(place: str, cells: list[str], table: Table, locator: Locator) -> None:
    """Refuse a row that has swallowed others.

    A note may run over several lines. But a stray quote makes one cell of all the rows up to the next quote.
    """
    is_header = cells == table.header
    columns, delimiter = table.columns, table.sheet.delimiter
    multiline_columns = [column for column, cell in enumerate(cells) if len(cell.strip().splitlines()) > 1]
    if not is_header and set(multiline_columns) & set(columns.values()):
        raise QuanvexError(f"{place}: a cell runs over several lines. Is a quote left open?")
    if not (multiline_columns and delimiter):
        return
    # Each line that would be a row without the quote has all the columns that are read, and an image in its place.
    lines = (line.split(delimiter) for line in delimiter.join(cells).splitlines())
    names = (line[columns["image"]].strip(' "') for line in lines if len(line) > max(columns.values()))
    images = list(islice((name for name in names if _PATH.fullmatch(name) or locator.finds(name)), 2))
    images_expected = 0 if is_header else 1
    if len(images) > images_expected:
        raise QuanvexError(
            f'{place}: a quote (") is left open in column {multiline_columns[0] + 1}, so the row of {images[-1]} '
            "is read as one with it. Remove or close the quote."
        )


def _check_column(source: TableSource, role: str, cells: dict[int, str]) -> None:
    """Refuse cells that are empty, or that a spreadsheet has spoilt. `cells` are given by row number."""

    def refuse(rows: list[int], problem: str) -> None:
        if rows:
            noun = "rows" if len(rows) > 1 else "row"
            raise QuanvexError(f"{source}, {noun} {listing(rows)}: {problem}")

    empty = [number for number, cell in cells.items() if not cell]
    if role in ("image", "label"):
        refuse(empty, f"the {role} is empty. Fill it in or remove the row.")
    elif role in ("patient", "split", "modality") and len(empty) < len(cells):
        advice = " Write 'unknown' where it is not known." if role == "patient" else ""
        refuse(empty, f"the {role} is empty, but other rows have one.{advice}")
    errors = [number for number, cell in cells.items() if _SPREADSHEET_ERROR.fullmatch(cell)]
    refuse(errors, f"the {role} is a formula's error.")
    if role in ("patient", "case"):
        rounded = [number for number, cell in cells.items() if _ROUNDED_ID.fullmatch(cell)]
        refuse(rounded, f"a spreadsheet has rounded the {role} ID. Format the column as text and enter the IDs again.")
    if role == "split":
        strange = {number: cell for number, cell in cells.items() if cell and not split_named(cell)}
        refuse(list(strange), f"the split is train, val or test, not {listing(map(repr, set(strange.values())))}.")
