"""Volumes: which images are the slices of one, in which order, and whether its label is given for the whole."""

from contextlib import suppress

import numpy as np
import pandas as pd

from quanvex.data.reading import Reading, Unit
from quanvex.data.thinning import thinned
from quanvex.images import ImageError, read_frames
from quanvex.images.views import VIEWS, is_shape

MOST_THUMBNAILS = 50_000  # Beyond so many slices, copies are looked for among some of each volume's.

_LEAST_THUMBNAILS = 8  # of a volume
_SAMPLED_VOLUMES = 6
_LEAST_SHAPE_DEPTH = 5  # slices


def name_volumes(images: pd.DataFrame, *, by_folder: bool) -> pd.Series:
    """Return the name of each image's volume, or "" for an image that stands alone.

    A volume is a file of several frames, a table's `volume`, a DICOM series, or the folder that a table's row names.
    `by_folder` adds a patient's innermost folders.
    """
    folders = images["file"].map(_folder_of)
    owner = images["patient"] + "\0" + images["series"] + "\0" + images["modality"] + "\0"
    in_a_folder = (images["series"] != "") & ((images["origin"] != "") | by_folder)
    keys = np.select(
        [images["volume_id"] != "", images["volume_name"] != "", images["header_series"] != "", in_a_folder],
        [
            "table" + owner + images["volume_id"] + "\0" + folders.where(images["stand_in"] == "volume", ""),
            "",
            "series" + owner + images["study"] + "\0" + images["header_series"],
            "folder" + owner + folders,
        ],
        "",
    )
    stacked = pd.DataFrame({"key": keys, "folder": folders, "image": images["image"]})
    stacked["is_alone"] = stacked.groupby("folder")["key"].transform("nunique") == 1
    stacks = stacked[stacked["key"] != ""].groupby("key")
    # A volume that has a folder to itself is called after that, and any other after its first file.
    has_a_folder = stacks["is_alone"].transform("all") & (stacks["folder"].transform("nunique") == 1)
    own_folder = stacks["folder"].transform("first")
    names = own_folder.where(has_a_folder & (own_folder != "."), stacks["image"].transform("first"))
    names = names.where(stacks["image"].transform("size") > 1, "")
    return names.reindex(images.index).fillna(images["volume_name"])


def _folder_of(file: str) -> str:
    return file.rpartition("/")[0] or "."


def default_unit(images: pd.DataFrame, volumes: pd.Series) -> Unit:
    """Return "volume" if the labels are given for whole volumes, and "image" if any is given slice by slice."""
    slices = images[volumes != ""]
    by_volume = slices.groupby(volumes[volumes != ""])
    is_one_row = by_volume["origin"].transform("nunique") == 1
    is_whole = (is_one_row & ~slices["is_picked"]) | (slices["volume_id"] != "")
    by_series = images[images["header_series"] != ""].groupby(["patient", "header_series"])
    is_mixed = any((gathered["label"].nunique() > 1).any() for gathered in (by_volume, by_series))
    if slices.empty or not is_whole.all() or is_mixed:
        return "image"
    return "volume"


def holds_shapes(images: pd.DataFrame) -> bool:
    """Say whether some evenly spaced ones of the volumes that lie in one file each have just two values."""
    whole = images[(images["depth"] >= _LEAST_SHAPE_DEPTH) & ~images["is_picked"]].drop_duplicates("volume_name")
    found = []
    for row in whole.iloc[thinned(np.arange(len(whole)), _SAMPLED_VOLUMES + 1)].itertuples():
        with suppress(ImageError):  # A damaged file is reported later.
            found.append(is_shape(read_frames(row.path, range(row.frame, row.frame + row.depth))))
    return bool(found) and all(found)


def arranged(images: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    """Put each volume's slices together in the order of their positions. A shape's views take the place of its own."""
    if reading.shapes:
        is_whole = (images["depth"] > 1) & ~images["is_picked"]
        firsts = images[is_whole].drop_duplicates("volume_name")
        views = [
            firsts.assign(view=view, image=firsts["volume_name"] + f" seen {name}") for view, name in enumerate(VIEWS)
        ]
        images = pd.concat([images[~is_whole], *views]).sort_index(kind="stable").reset_index(drop=True)
    if reading.unit == "image":
        return images
    stacks = pd.factorize(images["volume_name"].where(images["volume_name"] != "", images["image"]))[0]
    order = np.lexsort((images["frame"], images["instance_number"], images["position"].round(3), stacks))
    images = images.iloc[order].reset_index(drop=True)
    by_volume = images.groupby(stacks[order])
    return images.assign(slice=by_volume.cumcount() + 1, slices=by_volume["frame"].transform("size"))


def with_thumbnails(images: pd.DataFrame, reading: Reading) -> np.ndarray:
    """Say which images keep a thumbnail: all, or in a large set of volumes evenly spaced slices of each."""
    if reading.unit == "image" or len(images) <= MOST_THUMBNAILS:
        return np.ones(len(images), bool)
    number, count = images["slice"].to_numpy(), images["slices"].to_numpy()
    kept = np.maximum(_LEAST_THUMBNAILS, count * MOST_THUMBNAILS // len(images))
    return (2 * number * kept + count) // (2 * count) > (2 * (number - 1) * kept + count) // (2 * count)


def blank_slices(images: pd.DataFrame, is_blank: np.ndarray) -> np.ndarray:
    """Say which images are blank and can be left out. A sample that has nothing else keeps its first."""
    samples = images["sample"].to_numpy()
    has_others = pd.Series(~is_blank).groupby(samples).transform("any").to_numpy()
    return is_blank & (has_others | pd.Series(samples).duplicated().to_numpy())


def name_samples(images: pd.DataFrame, unit: Unit) -> pd.Series:
    """Return the name of the sample that each image belongs to. Without a patient, its volume stands in."""
    if unit == "image":
        return images["image"]
    names = images["volume_name"].where(images["volume_name"] != "", images["image"])
    return images["patient"].where(images["patient"] != "", names) if unit == "patient" else names
