"""Label tables: read the rows, and refuse what is ambiguous."""

import re
import sys
from collections import defaultdict
from itertools import islice
from pathlib import Path

from quanvex.data.entries import Listing, split_named, tidy
from quanvex.data.headings import Table, find_table, plain
from quanvex.data.locate import Locator
from quanvex.data.masks import find_masks
from quanvex.data.sheets import padded
from quanvex.errors import QuanvexError, listing

MAX_ROWS = 1_000_000  # that differ in a column which is read

_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")
_SLICE = re.compile("(slice|frame)(id|idx|index|no|nr|num|number)?|z")
_PATH = re.compile(r"(/|[A-Za-z]:[/\\]).+|\S*[^\s.]\.(png|jpe?g|tiff?|bmp|dcm|nii|gz)(#\d+)?", re.IGNORECASE)
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d\d")


def read_table(path: Path, *, labelled: bool = True) -> Listing:
    """The table's entries. Image paths are relative to its folder."""
    table, locator = find_table(path, ["image", "label"] if labelled else ["image"]), Locator(path.parent)
    header, columns = table.header, table.columns
    rows = _distinct_rows(path, table, locator)
    if not rows:
        raise QuanvexError(f"{path} has a header and no rows.")
    for place, name in enumerate(columns):
        if labelled or name == "image":
            _check_column(path, name, {number: row[place] for row, number in rows.items()})

    image_place = list(columns).index("image")
    moved_from = locator.follow_move([row[image_place] for row in rows])
    entries = []
    for row, number in rows.items():
        facts = dict(zip(columns, row, strict=True))
        facts["split"] = split_named(facts["split"]) if "split" in facts else ""
        entries += locator.entries(facts.pop("image"), origin=f"row {number}", **facts)
    renamed = [f"{tidy(header[at])!r} as {name}" for name, at in columns.items() if plain(header[at]) != name]
    unused = [repr(tidy(cell)) for at, cell in enumerate(header) if at not in columns.values() and tidy(cell)]
    hints = [f"Read the column {listing(renamed)}."] if renamed else []
    hints += [f"Columns not used: {listing(unused)}."] if unused else []
    slices = [cell for at, cell in enumerate(header) if at not in columns.values() and _SLICE.fullmatch(plain(cell))]
    if moved_from:
        hints.append(f"Nothing is left in {moved_from}, so the same files beside the table are read.")
    found = Listing(entries, hints=hints, slice_column="".join(slices[:1]))
    return without_masks(found)


def without_masks(found: Listing) -> Listing:
    """Leave out the masks of each modality, unless it consists of masks. A row's own file is judged by its pixels."""
    files: dict[str, dict[Path, str]] = defaultdict(dict)
    for entry in found.entries:
        files[entry.modality.casefold()][entry.path] = entry.name
    listed = {entry.path for entry in found.entries if entry.origin and not entry.series}
    masks = {path: names[path] for names in files.values() for path in find_masks(names, listed)}
    found.entries = [entry for entry in found.entries if entry.path not in masks]
    found.left_out("look like masks", masks.values())
    return found


def _distinct_rows(path: Path, table: Table, locator: Locator) -> dict[tuple[str, ...], int]:
    """Return the cells that are read of each row, in the order of the columns, with the row's number."""
    header, rows = table.header, dict[tuple[str, ...], int]()
    for number, cells in enumerate(islice(table.sheet.rows(), table.start, None), start=table.start + 1):
        if "\n" in (text := "".join(cells)) or "\r" in text:
            _require_one_row(f"{path}, row {number}", cells, table, locator)
        if not text or cells == header or not any(map(tidy, cells)):
            continue
        if any(map(tidy, cells[len(header) :])):
            raise QuanvexError(f"{path}, row {number}: it has more cells than the header. Is a quote missing?")
        cells = padded(cells, len(header))
        # Spaces inside a file name matter.
        row = [
            cells[at].strip() if name == "image" else sys.intern(tidy(cells[at])) for name, at in table.columns.items()
        ]
        rows.setdefault(tuple(row), number)
        if len(rows) > MAX_ROWS:
            raise QuanvexError(f"{path} has more rows than a label table may have, {MAX_ROWS:,}.")
    return rows


def _require_one_row(place: str, cells: list[str], table: Table, locator: Locator) -> None:
    """A note may run over several lines. But a stray quote makes one cell of all the rows up to the next quote."""
    is_header, columns, delimiter = cells == table.header, table.columns, table.sheet.delimiter
    broken = [at for at, cell in enumerate(cells) if len(cell.strip().splitlines()) > 1]
    if not is_header and set(broken) & set(columns.values()):
        raise QuanvexError(f"{place}: a cell runs over several lines. Is a quote left open?")
    if not (broken and delimiter):
        return
    # Each line that would be a row without the quote has all the columns that are read, and an image in its place.
    lines = (line.split(delimiter) for line in delimiter.join(cells).splitlines())
    names = (line[columns["image"]].strip(' "') for line in lines if len(line) > max(columns.values()))
    images = list(islice((name for name in names if _PATH.fullmatch(name) or locator.finds(name)), 2))
    images_of_its_own = 0 if is_header else 1
    if len(images) > images_of_its_own:
        raise QuanvexError(
            f'{place}: a quote (") is left open in column {broken[0] + 1}, so the row of {images[-1]} is read as one '
            "with it. Remove or close the quote."
        )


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
