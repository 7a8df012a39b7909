"""A data set: every image with its label, patient and group, checked and ready to split."""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from quanvex.data.aliases import families, roboflow_sources
from quanvex.data.by_products import by_products, left_out_note
from quanvex.data.entries import natural_order, one_spelling
from quanvex.data.groups import codes, copy_sets, groups, joined
from quanvex.data.headings import Table
from quanvex.data.labels import settle_labels
from quanvex.data.patients import assign_patients, further_ties
from quanvex.data.reading import Reading, choose_reading
from quanvex.data.sources import DataSource, HoldsDataset, read_source
from quanvex.data.survey import OK, list_images, read_thumbnails
from quanvex.errors import QuanvexError, listing
from quanvex.images import check_window
from quanvex.images.intensity import Window
from quanvex.progress import QUIET, Reporter

_MOST_LISTED = 200


class LabelledRows:
    """A table with a label and a group in each row: what a data set's images and a study's samples have in common."""

    @property
    def table(self) -> pd.DataFrame:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.table)

    @functools.cached_property
    def classes(self) -> list[str]:
        return sorted(set(self.table["label"]) - {""}, key=natural_order)

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """Return each row's class, as its place in `classes`."""
        return pd.Index(self.classes).get_indexer(self.table["label"])

    @functools.cached_property
    def groups(self) -> np.ndarray:
        """Return each row's group, numbered from 0 without gaps."""
        return pd.factorize(self.table["group"])[0]

    @functools.cached_property
    def families(self) -> np.ndarray:
        """Return each row's family, numbered from 0 without gaps."""
        return pd.factorize(self.table["family"])[0]

    @functools.cached_property
    def held_out_split(self) -> str | None:
        """Return the supplied split that serves as the test set: "test", else "val", if one is held out of training."""
        splits = set(self.table["split"])
        if "train" not in splits:
            return None
        return next((name for name in ("test", "val") if name in splits), None)

    @property
    def stand_ins(self) -> list[str]:
        """List what stands in for patient IDs, such as "folder". If anything does, real IDs are listed as "patient"."""
        sources = set(self.table["stand_in"][self.table["patient"] != ""])
        if sources <= {""}:
            return []
        return [source or "patient" for source in sorted(sources)]

    @property
    def supplies_folds(self) -> bool:
        """Say whether the data comes with folds, or with a split that holds images out of training."""
        return bool(self.table["fold"].any() or self.held_out_split)


@dataclass(frozen=True, eq=False)
class Dataset(LabelledRows):
    """`images` has one row per image: the columns of `list_images`, and the numbers `copy`, `group` and `family`.

    Copies of one image share a `copy`. Images that must stay on one side of every split share a `group`. A
    `family` also joins groups whose patient IDs may be one person. Where Quanvex makes the folds, it is the group.
    """

    images: pd.DataFrame
    thumbnails: np.ndarray  # a `THUMBNAIL` for each image
    reading: Reading
    notes: tuple[str, ...]  # safe to pass on
    hints: tuple[str, ...]  # for the researcher alone, since they may name files
    root: Path = Path()  # the folder that the images' names start from
    label_table: Table | None = None  # that they were read from

    @property
    def table(self) -> pd.DataFrame:
        return self.images

    def by_family(self) -> "Dataset":
        """Return the data set with the groups by which Quanvex makes folds of its own."""
        return replace(self, images=self.images.assign(group=self.images["family"]))

    def only(self, kept: np.ndarray) -> "Dataset":
        """Return the data set of the images for which `kept` is true."""
        if kept.all():
            return self
        return replace(self, images=self.images[kept].reset_index(drop=True), thumbnails=self.thumbnails[kept])

    def of_modality(self, modality: str) -> "Dataset":
        """Return the data set of this modality's images."""
        images = self.only((self.images["modality"] == modality).to_numpy())
        return replace(images, reading=self.reading.of_modality(modality))

    def remarking(self, note: str, hint: str | None = None) -> "Dataset":
        """Return the data set with one more note, and perhaps one more hint."""
        hints = self.hints if hint is None else (*self.hints, hint)
        return replace(self, notes=(*self.notes, note), hints=hints)

    def readable(self, *, skip: bool) -> "Dataset":
        """Return the data set without its unreadable images, if there are none or `skip` allows it."""
        good = (self.images["status"] == OK).to_numpy()
        if good.all():
            return self
        bad = self.images[~good]
        # The slices of a damaged volume share one line.
        whole = (bad["volume"] != "") & bad.duplicated(["file", "status"], keep=False)
        reasons = (bad["image"].where(~whole, bad["file"]) + ": " + bad["status"]).unique()
        lines = "\n".join(f"  {reason}" for reason in reasons[:_MOST_LISTED])
        if len(reasons) > _MOST_LISTED:
            lines += f"\n  and {len(reasons) - _MOST_LISTED:,} more, which `quanvex inspect` lists"
        if not (skip and good.any()):
            advice = "Repair them, or leave them out with --skip-unreadable." if good.any() else "No image is left."
            raise QuanvexError(f"{len(bad):,} of {len(self):,} images cannot be read:\n{lines}\n{advice}")
        return self.only(good).remarking(f"{len(bad):,} unreadable images were left out.", f"Left out:\n{lines}")


def load_dataset(
    data: DataSource,
    *,
    patient_pattern: str | None = None,
    window: Window | None = None,
    reading: Reading | None = None,
    classes: Sequence[str] = (),
    labelled: bool = True,
    reporter: Reporter = QUIET,
) -> Dataset:
    """Read and audit DATA. Unreadable images stay in it, with the reason as their `status`.

    `reading` and `classes` are those of a stored run. Without one, CT is read through `window` or one that suits the
    data. Unless `labelled`, images may lack a label.
    """
    if window is not None:
        check_window(window)
        window = float(window[0]), float(window[1])
    if hasattr(type(data), "audited"):
        return _read_before(cast(HoldsDataset, data).audited(), patient_pattern, window, reading, reporter)
    source = read_source(data, reporter, labelled=labelled)
    entries = sorted(source.entries, key=lambda entry: (natural_order(entry.name), entry.frame or 0))
    images = list_images(entries, reporter, axial=bool(reading and reading.format_1))
    whole = {entry.name for entry in entries if entry.frame is None}
    if source.slice_column and whole.intersection(images["file"][images["volume"] != ""]):
        raise QuanvexError(
            f"The table has a column {source.slice_column!r}, but its rows name whole volumes. Write each slice as "
            "file#index in the image column, counted from 0. To use whole volumes, remove that column."
        )
    for column in ("patient", "fold", "modality", "case"):
        images[column] = one_spelling(images[column])
    kinds = by_products(images, patient_pattern)
    if kinds.any():
        source.notes.append(left_out_note(kinds))
        source.left_out("are no scans", set(images["file"][kinds != ""]))
        images = images[kinds == ""].reset_index(drop=True)
    images["label"], respelled = settle_labels(images, classes)
    source.hints += respelled
    if labelled:
        images = _only_labelled(images, source.root, source.hints)
    images = _without_repeats(images)
    ties = further_ties(images, patient_pattern)
    images["patient"], images["stand_in"], notes = assign_patients(images, patient_pattern)
    reading = reading or choose_reading(images, window)
    source.hints += reading.cautions(images)
    thumbnails, images["status"] = read_thumbnails(images, reading, reporter)
    images["copy"] = copy_sets(images, thumbnails)
    images["group"] = groups(images, ties)
    images["family"] = joined(
        [images["group"].to_numpy(), families(images["patient"]), codes(roboflow_sources(images))]
    )
    dataset = Dataset(
        images,
        thumbnails,
        reading,
        (*source.notes, *notes),
        (*source.omissions, *source.hints),
        source.root.absolute(),
        source.table,
    )
    return dataset if dataset.supplies_folds else dataset.by_family()


def _read_before(
    dataset: Dataset, patient_pattern: str | None, window: Window | None, reading: Reading | None, reporter: Reporter
) -> Dataset:
    """Return a data set that `qx.dataset` has read, with its pixels as a stored run reads them."""
    if patient_pattern or window:
        raise QuanvexError("This data has been read already. Give the patient pattern and the window to qx.dataset.")
    if reading is None or reading == dataset.reading:
        return dataset
    if reading.format_1:
        raise QuanvexError("This run is of format 1, which read images otherwise. Give it the data's path.")
    thumbnails, statuses = read_thumbnails(dataset.images, reading, reporter)
    return replace(dataset, images=dataset.images.assign(status=statuses), thumbnails=thumbnails, reading=reading)


def require_ct(dataset: Dataset, window: Window | None) -> None:
    """Refuse a window that applies to nothing, since the user expects it to matter."""
    if window is not None and dataset.reading.window is None:
        raise QuanvexError(
            "A window is for CT in Hounsfield units, as DICOM or NIfTI, and the data has none. Leave it out."
        )


def _only_labelled(images: pd.DataFrame, data: Path, hints: list[str]) -> pd.DataFrame:
    loose = (images["label"] == "") & (images["status"] == OK)
    if loose.any() and (loose.all() or (images["split"][loose] != "").any()):
        raise QuanvexError(
            f"In {data}, {listing(images['image'][loose], 3)} cannot be given a class. Put images into one subfolder "
            "per class, or give a table with the columns image and label (in a folder, call it labels.csv)."
        )
    if loose.any():
        hints.append(f"Left out, since they lie outside the class folders: {listing(images['image'][loose])}.")
    return images[~loose].reset_index(drop=True)


def _without_repeats(images: pd.DataFrame) -> pd.DataFrame:
    """Count an image that a table lists twice once, if its rows agree."""
    keys = pd.Series(zip(map(os.path.abspath, images["path"]), images["frame"], strict=True))
    repeated = keys.duplicated(keep=False)
    conflicts = []
    for _, rows in images[repeated].groupby(keys[repeated], sort=False):
        for column in ("label", "patient", "fold", "split", "modality", "case"):
            if rows[column].nunique() > 1:
                claims = (f"{value!r} in {origin}" for value, origin in zip(rows[column], rows["origin"], strict=True))
                conflicts.append(f"\n  {rows['image'].iloc[0]} has the {column} {' but '.join(claims)}")
    if conflicts:
        raise QuanvexError(f"Rows of the table contradict each other:{listing(conflicts, 20)}")
    return images[~keys.duplicated()].reset_index(drop=True)
