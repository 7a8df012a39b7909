"""The rows of a CSV, TSV or xlsx file, as text. They are streamed, so a table's width costs no memory."""

import csv
import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

import pandas as pd
import webencodings

from quanvex.errors import QuanvexError, size_text

MAX_TABLE_BYTES = 200_000_000

_MOST_CHARACTERS = 1 << 24  # in a cell. Tables with run-length encoded masks pass the csv module's own limit.
_MERGED = re.compile(rb"<(?:\w+:)?mergeCell\s[^>]*?ref=[\"']([A-Z]+\d+:[A-Z]+\d+)")


class Sheet(NamedTuple):
    """One way to read a file as a table: a workbook's sheet by its `title`, or text split at a `delimiter`."""

    rows: Callable[[], Iterator[list[str]]]
    title: str = ""
    delimiter: str = ""


class OpenQuoteError(QuanvexError):
    """A cell has no end, at this delimiter."""


class TableSource(NamedTuple):
    """A table in a file or in memory. As text, it is what messages call it."""

    name: str
    root: Path  # the folder that the paths in it start from
    sheets: list[Sheet]

    @classmethod
    def of(cls, table: Path | pd.DataFrame, name: str = "The DataFrame") -> "TableSource":
        """Open a file, or take a DataFrame, whose paths start from its `attrs["root"]` or the working folder."""
        if isinstance(table, Path):
            return cls(str(table), table.parent, _sheets_of(table))
        return cls(name, Path(table.attrs.get("root", "")), [Sheet(functools.partial(_frame_rows, table))])

    def __str__(self) -> str:
        return self.name


def _frame_rows(table: pd.DataFrame) -> Iterator[list[str]]:
    """Yield the headings, and each row as text. An index with a name, or of text, counts as a column."""
    named = [name for name in table.index.names if name is not None and name not in table.columns]
    if named:
        table = table.reset_index(named)
    elif pd.api.types.is_string_dtype(table.index):
        table = table.reset_index(names="")
    yield [str(heading) for heading in table.columns]
    for row in table.astype(object).where(table.notna(), "").itertuples(index=False):
        # A column of whole numbers with one gap is stored as floats.
        yield [str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell) for cell in row]


def _sheets_of(path: Path) -> list[Sheet]:
    """Return each visible sheet of a workbook, or a text file split at each usual delimiter."""
    _require_small(path, path.stat().st_size)
    with path.open("rb") as file:
        opening = file.read(4)
    if opening != b"PK\x03\x04":  # A workbook is a zip archive.
        _, announced = webencodings.decode(opening, "utf-8")  # by a byte order mark
        encoding = "utf-8-sig" if announced.name == "utf-8" else "utf-16"
        return [Sheet(functools.partial(_text_rows, path, encoding, mark), delimiter=mark) for mark in ",;\t|"]
    with _workbook(path) as book:
        titles = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
    return [Sheet(functools.partial(_workbook_rows, path, title), title=title) for title in titles]


def padded(cells: list[str], width: int) -> list[str]:
    """Return a row of at least `width` cells, since spreadsheets leave out the empty cells at a row's end."""
    missing = width - len(cells)
    if missing > 0:
        return cells + [""] * missing
    return cells


def require_legible(source: TableSource, cells: Iterable[str]) -> None:
    """Refuse these cells if they hold bytes that could not be decoded. Such bytes elsewhere in a table do no harm."""
    spoilt = next((cell for cell in cells if "\N{REPLACEMENT CHARACTER}" in cell), None)
    if spoilt is not None:
        raise QuanvexError(
            f"{source} is not UTF-8 text or an xlsx workbook, so the letters of {spoilt[:40]!r} are uncertain. Save it "
            "as CSV UTF-8 or xlsx."
        )


def _require_small(path: Path, size: int, state: str = "") -> None:
    if size > MAX_TABLE_BYTES:
        raise QuanvexError(f"{path} is larger{state} than a label table may be, {size_text(MAX_TABLE_BYTES)}.")


def _text_rows(path: Path, encoding: str, delimiter: str) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), _MOST_CHARACTERS))
    number = 1
    try:
        with path.open(encoding=encoding, errors="replace", newline="") as file:
            for cells in csv.reader(file, delimiter=delimiter, skipinitialspace=True):
                yield cells
                number += 1
    except csv.Error as error:
        raise OpenQuoteError(f"{path}, row {number}: {error}. Is a quote left open?") from None


@contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    """Open a workbook for streaming. Any failure while it is open becomes a `QuanvexError`."""
    import openpyxl

    try:
        with path.open("rb") as file:
            parts = [part for part in ZipFile(file).infolist() if part.filename.endswith(".xml")]
            _require_small(path, sum(part.file_size for part in parts), ", once unpacked,")
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                yield book
    except QuanvexError:
        raise
    except Exception as error:  # a damaged workbook can raise anything
        raise QuanvexError(
            f"{path} is not a readable xlsx workbook ({error}). If it is an archive, unpack it."
        ) from None


def _workbook_rows(path: Path, title: str) -> Iterator[list[str]]:
    """Yield the rows. A merged cell, such as one patient beside several slices, counts in each row that it spans."""
    with _workbook(path) as book:
        sheet = book[title]
        sheet.reset_dimensions()  # One formatted cell in a far corner would pad every row out to it.
        merges = _merges_by_first_row(sheet)
        merged: dict[int, tuple[int, str]] = {}  # for a column, the last row that a text spans, and that text
        for number, row in enumerate(sheet.iter_rows(), start=1):
            texts = [_shown(cell) for cell in row]
            if any(texts):
                for column, last_row in merges.get(number, []):
                    if column < len(texts):
                        merged[column] = last_row, texts[column]
                for column, (last_row, text) in merged.items():
                    if number <= last_row:
                        texts = padded(texts, column + 1)
                        texts[column] = text
            yield texts


def _merges_by_first_row(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """Return (column, last row) of the merged cells that begin in each row. Columns count from 0, and rows from 1."""
    from openpyxl.utils import range_boundaries

    merges = defaultdict(list)
    with sheet._get_source() as source:  # A streamed sheet does not list its merged cells.
        for cells in _MERGED.findall(source.read()):
            column, first_row, _, last_row = range_boundaries(cells.decode())
            merges[first_row].append((column - 1, last_row))
    return merges


def _shown(cell: Any) -> str:
    """Return a cell's text as a spreadsheet shows it, with the leading zeros of a format such as `000`."""
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and float(value).is_integer():
        width = len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0
        return str(int(value)).zfill(width)
    return "" if value is None else str(value)
