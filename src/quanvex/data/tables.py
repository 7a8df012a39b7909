"""Label tables: read the rows, and refuse what is ambiguous."""

import re
import sys
from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import islice
from pathlib import Path

import pandas as pd

from quanvex.data.columns import LabelTable, find_label_table
from quanvex.data.entries import Listing, split_named, tidy
from quanvex.data.findings import (
    against_the_rest,
    joins_findings,
    mark_in_column,
    marks_in_labels,
    one_hot_label,
    with_rows_joined,
)
from quanvex.data.headings import Table, plain
from quanvex.data.intake import Exclusion
from quanvex.data.labelling import Labelling
from quanvex.data.labels import class_key
from quanvex.data.locate import Locator
from quanvex.data.masks import find_masks
from quanvex.data.sheets import TableSource, padded, require_legible
from quanvex.errors import QuanvexError, listing
from quanvex.files import digest

MAX_ROWS = 1_000_000  # that differ in a column which is read

_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")
_SLICE = re.compile("(slice|frame)(id|idx|index|no|nr|num|number)?|z")
_PATH = re.compile(r"(/|[A-Za-z]:[/\\]).+|\S*[^\s.]\.(png|jpe?g|tiff?|bmp|dcm|nii|gz)(#\d+)?", re.IGNORECASE)
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d\d")


def read_table(
    given: Path | pd.DataFrame, labelling: Labelling | None = None, *, labelled: bool = True, prefix: str = ""
) -> Listing:
    """List a table's entries. Image paths are relative to its folder, and each entry's origin begins with `prefix`."""
    source, labelling = TableSource.of(given), labelling or Labelling()
    locator = Locator(source.root, Path(source.name).stem)
    found = find_label_table(source, locator, labelling, labelled=labelled)
    table, rows = found.table, _distinct_rows(source, found, locator)
    roles = [*table.columns, "label"] if found.one_hot else list(table.columns)
    if not rows:
        raise QuanvexError(f"{source} has a header and no rows.")
    for position, role in enumerate(roles):
        require_legible(source, (row[position] for row in rows))
        if labelled or role == "image":
            _check_column(source, role, {number: row[position] for row, number in rows.items()})

    image_position = roles.index("image")
    moved_from = locator.follow_move([row[image_position] for row in rows])
    entries = []
    for row, number in rows.items():
        facts = dict(zip(roles, row, strict=True))
        facts["split"], facts["volume_id"] = split_named(facts.get("split", "")), facts.pop("volume", "")
        entries += locator.entries(facts.pop("image"), origin=f"{prefix}row {number}", **facts)

    listed = Listing(entries, hints=_column_hints(found), root=source.root, tables={prefix: table})
    if moved_from:
        listed.hints.append(f"Nothing is left in {moved_from}, so the same files beside the table are read.")
    listed.slice_column = next((heading for heading in _unused(found) if _SLICE.fullmatch(plain(heading))), "")
    listed.labelling = Labelling(columns=found.named, uncertain=labelling.uncertain, header=digest(table.header))
    if "label" in roles:
        _pick_finding(listed, found, labelling, is_one_split=bool(prefix))
    return without_masks(listed)


def _pick_finding(listed: Listing, found: LabelTable, labelling: Labelling, *, is_one_split: bool) -> None:
    """Make the task one finding against the rest, if an image may have several and the user has named one."""
    if found.findings:
        finding = tidy(found.table.header[found.table.columns["label"]])
        marks = [entry.label for entry in listed.entries]
    elif labelling.positive:
        entries = with_rows_joined(listed.entries)
        if not (labelling.is_finding or joins_findings(entries)):
            return
        finding, marks = marks_in_labels(
            entries, labelling.positive, must_occur=not (is_one_split and labelling.is_finding)
        )
    else:
        return
    if labelling.is_finding and labelling.positive and class_key(finding) == class_key(labelling.positive):
        finding = labelling.positive
    kept, notes = against_the_rest(listed.entries, marks, finding, labelling.uncertain)
    before, after = ({(entry.path, entry.frame) for entry in entries} for entries in (listed.entries, kept))
    listed.exclusions.append(Exclusion(len(before - after), "files in which the finding is uncertain"))
    listed.entries = kept
    listed.notes += notes
    listed.labelling = listed.labelling.model_copy(update={"positive": finding, "is_finding": True})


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


def columns_of(tables: Mapping[str, Table], headings: Collection[str] | None = None) -> pd.DataFrame:
    """Return these columns, or all that have no role, as text by the `origin` that each row gives its entries."""
    parts = []
    for prefix, table in tables.items():
        places = {tidy(heading): place for place, heading in enumerate(table.header) if tidy(heading)}
        if headings is None:
            places = {heading: place for heading, place in places.items() if place not in table.columns.values()}
        else:
            places = {heading: place for heading, place in places.items() if heading in headings}
        rows = {f"{prefix}row {number}": [cells[place] for place in places.values()] for number, cells in table.rows()}
        parts.append(pd.DataFrame(list(rows.values()), index=list(rows), columns=list(places), dtype=object))
    return pd.concat(parts)


def _unused(found: LabelTable) -> list[str]:
    used = {*found.table.columns.values(), *found.one_hot}
    return [heading for column, heading in enumerate(found.table.header) if column not in used]


def _column_hints(found: LabelTable) -> list[str]:
    """Say which columns were read under another name, and which were not read."""
    hints, table = [], found.table
    headings = {role: table.header[column] for role, column in table.columns.items()}
    renamed = [f"{tidy(heading)!r} as {role}" for role, heading in headings.items() if plain(heading) != role]
    if renamed:
        hints.append(f"Read the column {listing(renamed)}.")
    if found.one_hot:
        hints.append(
            f"Read the columns {listing(repr(tidy(table.header[place])) for place in found.one_hot)} as label."
        )
    unused = [repr(tidy(heading)) for heading in _unused(found) if tidy(heading)]
    if unused:
        hints.append(f"Columns not used: {listing(unused)}.")
    return hints


def _distinct_rows(source: TableSource, found: LabelTable, locator: Locator) -> dict[tuple[str, ...], int]:
    """Return the cells that are read of each row, in the order of the columns, with the row's number.

    A one-hot label comes last, and a finding's column gives its mark.
    """
    table, header = found.table, found.table.header
    classes = [tidy(header[column]) for column in found.one_hot]
    rows: dict[tuple[str, ...], int] = {}
    for number, cells in enumerate(
        islice(table.sheet.rows(), max(table.start, 0), None), start=max(table.start, 0) + 1
    ):
        text, place = "".join(cells), f"{source}, row {number}"
        if "\n" in text or "\r" in text:
            _require_one_row(place, cells, table, locator)
        if not text or cells == header or number <= table.start + 1 or not any(map(tidy, cells)):
            continue
        if any(map(tidy, cells[len(header) :])):
            raise QuanvexError(f"{place}: it has more cells than the header. Is a quote missing?")
        cells = padded(cells, len(header))
        row = []
        for role, column in table.columns.items():
            if role == "image":  # Spaces inside a file name matter.
                row.append(cells[column].strip())
            elif role == "label" and found.findings:
                others = [cells[other] for other in found.findings]
                row.append(mark_in_column(header[column], cells[column], others, place, has_zeros=found.has_zeros))
            else:  # Labels and IDs repeat, and interning stores each once.
                row.append(sys.intern(tidy(cells[column])))
        if classes:
            row.append(one_hot_label(classes, [cells[column] for column in found.one_hot], place))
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
    if role in ("patient", "case", "volume"):
        rounded = [number for number, cell in cells.items() if _ROUNDED_ID.fullmatch(cell)]
        refuse(rounded, f"a spreadsheet has rounded the {role} ID. Format the column as text and enter the IDs again.")
    if role == "split":
        strange = {number: cell for number, cell in cells.items() if cell and not split_named(cell)}
        refuse(list(strange), f"the split is train, val or test, not {listing(map(repr, set(strange.values())))}.")
