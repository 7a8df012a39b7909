"""The images that `predict` is given: files, slices, folders and tables."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from torch import Tensor

from quanvex.data import thumbnails
from quanvex.data.by_products import by_products
from quanvex.data.cache import shards
from quanvex.data.decoding import decode_in_parallel, frames_of
from quanvex.data.entries import Entry, Listing, natural_order
from quanvex.data.folders import DICOMDIR, image_files
from quanvex.data.in_memory import read_arrays
from quanvex.data.labelling import NO_COLUMN, Labelling
from quanvex.data.layouts import patients_folder
from quanvex.data.loading import DataOptions
from quanvex.data.masks import find_masks
from quanvex.data.patients import assign_patients
from quanvex.data.reading import Reading
from quanvex.data.sources import read_source
from quanvex.data.survey import OK, list_images
from quanvex.data.tables import read_table, without_masks
from quanvex.data.volumes import arranged, blank_slices, name_samples, name_volumes
from quanvex.errors import QuanvexError, option
from quanvex.images import PLAIN_VOLUMES, header_beside, is_image, split_frame
from quanvex.models.saved import SavedModel
from quanvex.progress import QUIET, Reporter

Source = str | os.PathLike[str]
Images: TypeAlias = Source | pd.DataFrame | np.ndarray | Tensor

_TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx"}


def list_scans(sources: Sequence[Images], saved: SavedModel, options: DataOptions, reporter: Reporter) -> pd.DataFrame:
    """List the images for a model in order, each with its `sample`. A named file that is no scan keeps its row."""
    modalities = list(dict.fromkeys(branch.modality for branch in saved.plan.branches))
    reading = saved.reading.as_unit(options.unit)
    labelling = Labelling(columns=options.labelling.columns | {"label": NO_COLUMN}).after(saved.labelling)
    found, named = Listing([]), dict[Path, str]()
    for source in sources:
        if isinstance(source, np.ndarray | Tensor):
            found.entries += read_arrays(source).entries
            continue
        if not isinstance(source, str | os.PathLike | pd.DataFrame):
            raise QuanvexError(f"predict takes paths, a DataFrame or an array, but got a {type(source).__name__}.")
        listed = _listed(source, modalities, labelling, by_folder=reading.by_folder)
        if listed:
            found.entries += listed.entries
            found.omissions += listed.omissions
        else:
            assert not isinstance(source, pd.DataFrame)
            name = os.fspath(source)
            file, frame = (name, None) if Path(name).expanduser().exists() else split_frame(name)
            path = header_beside(Path(file).expanduser()) or Path(file).expanduser()
            found.entries.append(Entry(file, path, frame, series=str(path.parent) if reading.by_folder else ""))
            named[path.absolute()] = Path(file).as_posix()
    if not found.entries:
        raise QuanvexError("There is no image to predict on.")

    images = list_images(found.entries, reporter, axial=reading.format_1)
    kinds = by_products(images).where(~images["path"].isin(find_masks(named)), "mask")
    images["status"] = images["status"].where(kinds == "", "it is no scan but a " + kinds)
    kept = kinds == ""
    if reading.unit == "image" or not kept.any():
        kept |= images["path"].isin(list(named))
    found.left_out("are no scans", set(images["file"][~kept]))
    if reading.windows and modalities == [""]:
        unclear = images["format"].isin(PLAIN_VOLUMES) & (images["modality"] == "") & (images["status"] == OK)
        images.loc[unclear, "status"] = "the model reads each modality through its own window; give it in a table"
    for line in [*found.omissions, *reading.cautions(images)]:
        reporter.say(f"Note: {line}")
    images = images[kept].reset_index(drop=True)
    if reading.unit != "image" or len(modalities) > 1:
        images["patient"], images["stand_in"], _ = assign_patients(images, options.patient_pattern)
    return _with_samples(images, reading, reporter)


def _with_samples(images: pd.DataFrame, reading: Reading, reporter: Reporter) -> pd.DataFrame:
    """Gather the images into volumes or patients as training did, and leave out their blank ones."""
    if reading.unit != "image":
        images = images.drop_duplicates(["path", "frame", "patient", "case"], ignore_index=True)
        images["volume_name"] = name_volumes(images, by_folder=reading.by_folder)
    images = arranged(images, reading)
    images["sample"] = name_samples(images, reading.unit)
    if reading.unit == "image":
        return images
    is_alone = (images["volume_name"] == "") & (images["status"] == OK)
    if reading.unit == "patient" and (unowned := is_alone & (images["patient"] == "")).sum() > 1:
        raise QuanvexError(
            f"This model gives each patient one answer, but {unowned.sum():,} images have no patient ID. Give a table "
            f"with the column patient, or {option('patient_pattern')}. For an answer for each image, give "
            f"{option('unit', 'image')}."
        )
    if reading.unit == "patient" and (folders := images["patient"][images["stand_in"] == "folder"].nunique()):
        reporter.say(
            f"Note: {folders:,} folders were each taken for one patient. If not, give {option('patient_pattern')}."
        )
    if reading.unit == "volume" and is_alone.any():
        reporter.say(f"Note: {is_alone.sum():,} images belong to no volume, so each gets an answer of its own.")
    is_blank = np.zeros(len(images), bool)
    pieces = shards(len(images))
    for shard in reporter.track(pieces, "Checking images", len(pieces)):
        checked = decode_in_parallel(frames_of(images[shard], reading), thumbnails.thumbnail)
        is_blank[shard] = [not isinstance(small, str) and thumbnails.is_blank(small) for small in checked]
    return images[~blank_slices(images, is_blank)].reset_index(drop=True)


def _listed(
    name: Source | pd.DataFrame, modalities: list[str], labelling: Labelling, *, by_folder: bool
) -> Listing | None:
    """Return the images of a folder or a table, or None for an image. `by_folder` takes folders for patients."""
    if isinstance(name, pd.DataFrame):
        return _of_table(name, modalities, labelling)
    path = Path(name).expanduser()
    if path.name.upper() == DICOMDIR and path.is_file():
        path = path.parent
    if path.is_dir() and len(modalities) > 1:
        return read_source(path, QUIET, labelling, labelled=False)
    if path.is_dir():
        files = sorted(image_files(path), key=lambda file: natural_order(str(file)))
        if not files:
            raise QuanvexError(f"{name} holds no image.")
        owners = [patients_folder(file, path).as_posix() if by_folder else "" for file in files]
        entries = [Entry(file.as_posix(), file, series=owner) for file, owner in zip(files, owners, strict=True)]
        return without_masks(Listing(entries))
    if path.suffix.lower() not in _TABLE_SUFFIXES or is_image(path):
        return None
    if not path.exists():
        raise QuanvexError(f"{name} does not exist.")
    return _of_table(path, modalities, labelling)


def _of_table(source: Path | pd.DataFrame, modalities: list[str], labelling: Labelling) -> Listing:
    table = read_table(source, labelling, labelled=False)
    if len(modalities) == 1 and modalities[0]:
        wanted = modalities[0].casefold()
        table.entries = [entry for entry in table.entries if entry.modality.casefold() in ("", wanted)]
    return table
