"""What DATA means: a public set's name, a table, a folder, a file that holds a whole set, or arrays."""

import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import h5py
import numpy as np
import pandas as pd
from scipy.io import loadmat

from quanvex.data.columns import find_label_table
from quanvex.data.entries import Entry, Listing
from quanvex.data.folders import DICOMDIR, children, read_folders, seems_image
from quanvex.data.in_memory import read_arrays
from quanvex.data.labelling import NO_COLUMN, Labelling
from quanvex.data.labels import class_key
from quanvex.data.layouts import split_folders
from quanvex.data.locate import Locator
from quanvex.data.public import PUBLIC_SETS, fetch
from quanvex.data.sheets import TableSource
from quanvex.data.tables import read_table
from quanvex.errors import QuanvexError, listing, option
from quanvex.images import header_beside
from quanvex.progress import Reporter

_TABLE_ENDINGS = (".csv", ".tsv", ".xlsx")
_MOST_WRAPPERS = 5


class HoldsDataset(Protocol):
    """DATA that has been read already, as `qx.dataset` returns it."""

    def audited(self) -> Any: ...


DataSource = str | os.PathLike[str] | pd.DataFrame | tuple[Any, ...] | HoldsDataset


def read_source(
    data: object,
    reporter: Reporter,
    labelling: Labelling | None = None,
    classes: Collection[str] = (),
    *,
    labelled: bool = True,
) -> Listing:
    """List the images that DATA names. `classes` are a stored run's. Unless `labelled`, a table needs no labels."""
    labelling = labelling or Labelling()
    found = _listed(data, reporter, labelling, classes, labelled=labelled)
    if set(labelling.columns.values()) - {NO_COLUMN} and not found.tables:
        raise QuanvexError(
            f"{option('columns')} names a column of a label table, and DATA is none. Give the table as DATA."
        )
    if labelling.uncertain and not (found.labelling.is_finding or labelling.is_finding):
        raise QuanvexError(
            f"{option('uncertain')} is for a finding that a label table marks. Name that with {option('positive')}."
        )
    return found


def _listed(
    data: object, reporter: Reporter, labelling: Labelling, classes: Collection[str], *, labelled: bool
) -> Listing:
    if isinstance(data, pd.DataFrame):
        return read_table(data, labelling, labelled=labelled)
    if isinstance(data, tuple) and len(data) in (2, 3):
        return read_arrays(*data)
    if not isinstance(data, str | os.PathLike):
        raise QuanvexError(
            "DATA is a path, a DataFrame, or a tuple (images, labels) or (images, labels, patients) of arrays, but got "
            f"a {type(data).__name__}."
        )
    path = Path(data).expanduser()
    if not path.exists():
        if str(data) not in PUBLIC_SETS:
            raise QuanvexError(f"{data} does not exist, and is not a public set ({', '.join(PUBLIC_SETS)}).")
        source = read_source(fetch(str(data), reporter), reporter)
        source.notes.append(f"Data: {PUBLIC_SETS[str(data)].credit}")
        return source
    if path.name.upper() == DICOMDIR and path.is_file():
        return replace(read_folders(path.parent), root=path.parent)
    if not path.is_dir():
        path = header_beside(path) or path
        if seems_image(path):
            return Listing([Entry(path.name, path)], root=path.parent)
        return read_table(path, labelling, labelled=labelled)
    for folder in _with_wrapped(path):
        tables = [table for table in _tables_in(folder) if table.stem.lower() == "labels"]
        if len(tables) > 1:
            raise QuanvexError(
                f"{folder} holds {listing(table.name for table in tables)}. Give the path of the one to use."
            )
        if tables:
            return read_table(tables[0], labelling, labelled=labelled)
        if by_split := _tables_by_split(folder, labelling):
            return _read_split_tables(folder, by_split, labelling)
    return _read_class_folders(path, classes)


def _with_wrapped(folder: Path) -> Iterator[Path]:
    """Yield a folder, and then any folder that is all that the one before holds."""
    for _ in range(_MOST_WRAPPERS):
        yield folder
        inner = [path for path in children(folder) if path.is_dir() or path.suffix.lower() in _TABLE_ENDINGS]
        if len(inner) != 1 or not inner[0].is_dir():
            return
        folder = inner[0]


def _tables_in(folder: Path) -> list[Path]:
    return [path for path in children(folder) if path.suffix.lower() in _TABLE_ENDINGS and path.is_file()]


def _tables_by_split(folder: Path, labelling: Labelling) -> dict[Path, str]:
    """Return the label tables with their splits, if each split folder holds one or they are named after the splits."""
    splits = split_folders([path.name for path in children(folder) if path.is_dir()])
    inside = {name: [table for table in _tables_in(folder / name) if _has_labels(table, labelling)] for name in splits}
    if len(splits) > 1 and all(inside.values()):
        for name, tables in inside.items():
            if len(tables) > 1:
                raise QuanvexError(f"{folder / name} holds the label tables {listing(tables)}. Keep one.")
        return {tables[0]: splits[name] for name, tables in inside.items()}
    named = split_folders([table.stem for table in _tables_in(folder)])
    beside = {table: named[table.stem] for table in _tables_in(folder) if table.stem in named}
    if len(set(beside.values())) == len(beside) > 1 and all(_has_labels(table, labelling) for table in beside):
        return beside
    return {}


def _has_labels(file: Path, labelling: Labelling) -> bool:
    roles = _roles_in(file, labelling)
    return "label" in roles or "findings" in roles


def _read_split_tables(root: Path, splits: dict[Path, str], labelling: Labelling) -> Listing:
    """Join the tables of the splits into one listing."""
    folders = {file: "" if file.parent == root else f"{file.parent.name}/" for file in splits}

    def read(labelling: Labelling) -> dict[Path, Listing]:
        return {file: read_table(file, labelling, prefix=f"{folder}{file.name}, ") for file, folder in folders.items()}

    joined, parts = Listing([], root=root), read(labelling)
    with_findings = [part.labelling for part in parts.values() if part.labelling.is_finding]
    if 0 < len(with_findings) < len(parts):  # A small split may happen to have one finding an image.
        parts = read(labelling.after(with_findings[0]))
    for file, part in parts.items():
        folder, split = folders[file], splits[file]
        for entry in part.entries:
            name = entry.name if entry.name.startswith(folder) else folder + entry.name
            joined.entries.append(replace(entry, name=name, split=entry.split or split))
        for mine, theirs in [(joined.notes, part.notes), (joined.hints, part.hints)]:
            mine += [line for line in theirs if line not in mine]
        joined.omissions += part.omissions
        joined.exclusions += part.exclusions
        joined.tables |= part.tables
        joined.labelling, joined.slice_column = part.labelling, joined.slice_column or part.slice_column
    return joined


def _read_class_folders(path: Path, classes: Collection[str]) -> Listing:
    """List class folders, unless a table beside them knows more than they do, or contradicts them."""
    tables = [table for folder in _with_wrapped(path) for table in _tables_in(folder)]
    roles_by_table = {file: _roles_in(file, Labelling()) for file in tables}
    for file, roles in roles_by_table.items():
        if "patient" in roles or {"label", "case"} <= roles:
            grouping = "patients" if "patient" in roles else "cases"
            raise QuanvexError(
                f"{file} lists images with their {grouping}, which the folders alone do not tell. "
                "Give that table as DATA, with a label column."
            )
    source = replace(read_folders(path, classes), root=path)
    for file, roles in roles_by_table.items():
        if "label" in roles and _has_other_classes(file, source):
            raise QuanvexError(
                f"{file} has labels that the subfolders of {path} do not follow. "
                "Give that table as DATA. If the folders are the classes, move it away."
            )
    if (path / "cvind.mat").is_file():
        source.entries = _with_figshare_folds(source.entries, path / "cvind.mat")
    return source


def _roles_in(file: Path, labelling: Labelling) -> set[str]:
    """Return the roles of a table's columns, if it lists images and is not one that Quanvex wrote.

    Columns of findings, of which none has been chosen, have the role "findings".
    """
    try:
        found = find_label_table(TableSource.of(file), Locator(file.parent), labelling, labelled=False)
    except QuanvexError:
        return set()
    if "status" in found.table.header:  # Quanvex's predictions have this column.
        return set()
    roles = set(found.table.columns)
    if found.one_hot:
        roles.add("label")
    elif found.has_marks:
        roles.add("findings")
    return roles


def _has_other_classes(file: Path, source: Listing) -> bool:
    """Say whether a table sorts the images otherwise than their folders do. Other names for the classes are fine."""
    try:
        entries = read_table(file, labelled=False).entries
    except QuanvexError:  # Its names may each fit several files. Then only its labels can be compared.
        found = find_label_table(TableSource.of(file), Locator(file.parent), Labelling(), labelled=False)
        column = found.table.columns.get("label")
        labels = {class_key(cells[column]) for _, cells in found.table.rows()} if column is not None else set()
        return bool(labels) and labels.isdisjoint(class_key(entry.label) for entry in source.entries)
    folders = {entry.path: entry.label for entry in source.entries if entry.label}
    pairs = {
        (folders[entry.path], class_key(entry.label)) for entry in entries if entry.label and entry.path in folders
    }
    # A table of coarser classes, such as benign and malignant over folders of subtypes, leaves the folders their sense.
    return len(pairs) > len({folder for folder, _ in pairs})


def _with_figshare_folds(entries: list[Entry], path: Path) -> list[Entry]:
    """Give the entries 1.mat, 2.mat and so on their published folds, which `cvind.mat` holds in that order."""
    try:
        if h5py.is_hdf5(path):
            with h5py.File(path) as file:
                folds = np.ravel(file["cvind"])
        else:
            folds = np.ravel(loadmat(path)["cvind"])
    except Exception as error:  # a damaged file can raise anything
        raise QuanvexError(f"Cannot read the folds in {path}: {error}.") from error
    by_name = {f"{number}.mat": str(int(fold)) for number, fold in enumerate(folds, start=1)}
    return [replace(entry, fold=by_name.get(entry.path.name, "")) for entry in entries]
