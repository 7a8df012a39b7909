"""What DATA means: a public set's name, a table, a folder, a file that holds a whole set, or arrays."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import h5py
import numpy as np
import pandas as pd
from scipy.io import loadmat

from quanvex.data.entries import Entry, Listing
from quanvex.data.folders import read_folders
from quanvex.data.headings import find_table
from quanvex.data.in_memory import read_arrays
from quanvex.data.labels import class_key
from quanvex.data.public import PUBLIC_SETS, fetch
from quanvex.data.sheets import TableSource
from quanvex.data.tables import read_table
from quanvex.errors import QuanvexError, listing
from quanvex.images import is_image
from quanvex.progress import Reporter


class HoldsDataset(Protocol):
    """DATA that has been read already, as `qx.dataset` returns it."""

    def audited(self) -> Any: ...


DataSource = str | os.PathLike[str] | pd.DataFrame | tuple[Any, ...] | HoldsDataset


def read_source(data: object, reporter: Reporter, *, labelled: bool = True) -> Listing:
    """List the images that DATA names. Unless `labelled`, a table needs no column of labels."""
    if isinstance(data, pd.DataFrame):
        return read_table(data, labelled=labelled)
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
    if not path.is_dir():
        if is_image(path):
            return Listing([Entry(path.name, path)], root=path.parent)
        return read_table(path, labelled=labelled)
    tables = sorted(file for file in path.iterdir() if re.fullmatch(r"labels\.(csv|tsv|xlsx)", file.name.lower()))
    if len(tables) > 1:
        raise QuanvexError(f"{path} holds {listing(table.name for table in tables)}. Give the path of the one to use.")
    if tables:
        return read_table(tables[0], labelled=labelled)
    return _read_class_folders(path)


def _read_class_folders(path: Path) -> Listing:
    """List class folders, unless a table beside them knows more than they do, or contradicts them."""
    tables = [file for file in sorted(path.iterdir()) if file.suffix.lower() in (".csv", ".tsv", ".xlsx")]
    columns_by_table = {file: _columns_of(file) for file in tables}
    for file, columns in columns_by_table.items():
        if "patient" in columns or {"label", "case"} <= columns:
            grouping = "patients" if "patient" in columns else "cases"
            raise QuanvexError(
                f"{file} lists images with their {grouping}, which the folders alone do not tell. "
                "Give that table as DATA, with a label column, or move it away."
            )
    source = replace(read_folders(path), root=path)
    for file, columns in columns_by_table.items():
        if "label" in columns and _has_other_classes(file, source):
            raise QuanvexError(
                f"{file} has labels that the subfolders of {path} do not follow. "
                "Give that table as DATA, or move it away."
            )
    if (path / "cvind.mat").is_file():
        source.entries = _with_figshare_folds(source.entries, path / "cvind.mat")
    return source


def _columns_of(file: Path) -> set[str]:
    """Return the roles of a table's columns, if it lists images and is not one that Quanvex wrote."""
    try:
        table = find_table(TableSource.of(file), ["image"])
    except QuanvexError:
        return set()
    if "status" in table.header:  # Quanvex's predictions have this column.
        return set()
    return set(table.columns)


def _has_other_classes(file: Path, source: Listing) -> bool:
    """Say whether a table sorts the images otherwise than their folders do. Other names for the classes are fine."""
    try:
        entries = read_table(file, labelled=False).entries
    except QuanvexError:
        return False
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
