"""The cells of a CSV, TSV or xlsx file, as text."""

import csv
import io
import re
from pathlib import Path
from typing import Any

import webencodings

from quanvex.errors import QuanvexError, size_text

MAX_TABLE_BYTES = 200_000_000

Grid = list[list[str]]


def readings(path: Path) -> dict[str, Grid]:
    """Each sheet of a workbook by its name, or a text file split at each usual delimiter."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise QuanvexError(f"{path} is larger than a label table may be, {size_text(MAX_TABLE_BYTES)}.")
    content = path.read_bytes()
    if content.startswith(b"PK\x03\x04"):
        return _workbook(path, content)
    try:
        text, _ = webencodings.decode(content, "utf-8", errors="strict")
    except UnicodeError:
        raise QuanvexError(
            f"{path} is not UTF-8 text or an xlsx workbook, so its letters are uncertain. Save it as CSV UTF-8 or xlsx."
        ) from None
    try:
        return {
            delimiter: list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True))
            for delimiter in ",;\t|"
        }
    except csv.Error as error:
        raise QuanvexError(f"{path} is not a readable table, perhaps for a quote left open: {error}.") from None


def _workbook(path: Path, content: bytes) -> dict[str, Grid]:
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(content), data_only=True)
    except Exception as error:  # a damaged workbook can raise anything
        raise QuanvexError(
            f"{path} is not a readable xlsx workbook ({error}). If it is an archive, unpack it."
        ) from None
    grids = {}
    for sheet in book.worksheets:
        grid = [[_shown(cell) for cell in row] for row in sheet.iter_rows(min_row=1, min_col=1)]
        for merged in sheet.merged_cells.ranges:  # such as one patient beside several slices
            for row in grid[merged.min_row : merged.max_row]:
                row[merged.min_col - 1] = grid[merged.min_row - 1][merged.min_col - 1]
        if sheet.sheet_state == "visible":
            grids[f"sheet {sheet.title!r}"] = grid
    return grids


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and float(value).is_integer():
        width = len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0
        return str(int(value)).zfill(width)
    return "" if value is None else str(value)
