"""The images that `predict` is given: files, slices, folders and tables."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from torch import Tensor

from quanvex.data.by_products import by_products
from quanvex.data.entries import Entry, Listing, natural_order
from quanvex.data.folders import image_files
from quanvex.data.in_memory import read_arrays
from quanvex.data.masks import find_masks
from quanvex.data.reading import Reading
from quanvex.data.sources import read_source
from quanvex.data.survey import OK, list_images
from quanvex.data.tables import read_table, without_masks
from quanvex.errors import QuanvexError
from quanvex.images import PLAIN_VOLUMES, is_image, split_frame
from quanvex.progress import QUIET, Reporter

Source = str | os.PathLike[str]
Images: TypeAlias = Source | pd.DataFrame | np.ndarray | Tensor

_TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx"}


def list_scans(sources: Sequence[Images], modalities: list[str], reading: Reading, reporter: Reporter) -> pd.DataFrame:
    """List the images for a model of these `modalities`, in order. A named file that is no scan keeps its row."""
    found, named = Listing([]), dict[Path, str]()
    for source in sources:
        if isinstance(source, np.ndarray | Tensor):
            found.entries += read_arrays(source).entries
            continue
        if not isinstance(source, str | os.PathLike | pd.DataFrame):
            raise QuanvexError(f"predict takes paths, a DataFrame or an array, but got a {type(source).__name__}.")
        listed = _listed(source, modalities)
        if listed:
            found.entries += listed.entries
            found.omissions += listed.omissions
        else:
            assert not isinstance(source, pd.DataFrame)
            name = os.fspath(source)
            file, frame = (name, None) if Path(name).expanduser().exists() else split_frame(name)
            found.entries.append(Entry(file, Path(file).expanduser(), frame))
            named[Path(file).expanduser().absolute()] = Path(file).as_posix()
    if not found.entries:
        raise QuanvexError("There is no image to predict on.")

    images = list_images(found.entries, reporter, axial=reading.format_1)
    kinds = by_products(images).where(~images["path"].isin(find_masks(named)), "mask")
    images["status"] = images["status"].where(kinds == "", "it is no scan but a " + kinds)
    kept = (kinds == "") | images["path"].isin(list(named))
    found.left_out("are no scans", set(images["file"][~kept]))
    if reading.windows and modalities == [""]:
        unclear = images["format"].isin(PLAIN_VOLUMES) & (images["modality"] == "") & (images["status"] == OK)
        images.loc[unclear, "status"] = "the model reads each modality through its own window; give it in a table"
    for line in [*found.omissions, *reading.cautions(images)]:
        reporter.say(f"Note: {line}")
    return images[kept].reset_index(drop=True)


def _listed(name: Source | pd.DataFrame, modalities: list[str]) -> Listing | None:
    """Return the images of a folder or a table, or None for the name of an image."""
    if isinstance(name, pd.DataFrame):
        return _of_table(name, modalities)
    path = Path(name).expanduser()
    if path.is_dir() and len(modalities) > 1:
        return read_source(path, QUIET, labelled=False)
    if path.is_dir():
        files = sorted(image_files(path), key=lambda file: natural_order(str(file)))
        if not files:
            raise QuanvexError(f"{name} holds no image.")
        return without_masks(Listing([Entry(file.as_posix(), file) for file in files]))
    if path.suffix.lower() not in _TABLE_SUFFIXES or is_image(path):
        return None
    if not path.exists():
        raise QuanvexError(f"{name} does not exist.")
    return _of_table(path, modalities)


def _of_table(source: Path | pd.DataFrame, modalities: list[str]) -> Listing:
    table = read_table(source, labelled=False)
    if len(modalities) == 1 and modalities[0]:
        wanted = modalities[0].casefold()
        table.entries = [entry for entry in table.entries if entry.modality.casefold() in ("", wanted)]
    return table
