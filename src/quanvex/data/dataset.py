"""A data set: every image with its label, patient and group, checked and ready to split."""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from quanvex.data.aliases import families, roboflow_sources
from quanvex.data.by_products import by_products, left_out_note
from quanvex.data.entries import natural_order, one_spelling
from quanvex.data.groups import codes, copy_sets, groups, joined
from quanvex.data.labels import settle_labels
from quanvex.data.patients import assign_patients, further_ties
from quanvex.data.reading import Reading, Window, choose_reading
from quanvex.data.sources import read_source
from quanvex.data.survey import OK, list_images, read_thumbnails
from quanvex.errors import QuanvexError, listing
from quanvex.files import digest
from quanvex.images import check_window
from quanvex.progress import QUIET, Reporter

_MOST_LISTED = 200


@dataclass(frozen=True, eq=False)
class Dataset:
    """`images` has one row per image: the columns of `list_images`, and the numbers `copy`, `group` and `family`.

    Copies of one image share a `copy`. Images that must stay on one side of every split share a `group`. A
    `family` also joins groups whose patient IDs may be one person. Where Quanvex makes the folds, it is the group.
    """

    images: pd.DataFrame
    thumbnails: np.ndarray  # a `THUMBNAIL` for each image, or for each case and modality
    reading: Reading
    notes: tuple[str, ...]  # safe to pass on
    hints: tuple[str, ...]  # for the researcher alone
    modalities: dict[str, pd.DataFrame] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.images)

    @functools.cached_property
    def classes(self) -> list[str]:
        return sorted(set(self.images["label"]) - {""}, key=natural_order)

    @functools.cached_property
    def labels(self) -> np.ndarray:
        return pd.Index(self.classes).get_indexer(self.images["label"])

    @functools.cached_property
    def groups(self) -> np.ndarray:
        return pd.factorize(self.images["group"])[0]

    @functools.cached_property
    def families(self) -> np.ndarray:
        return pd.factorize(self.images["family"])[0]

    @functools.cached_property
    def fingerprint(self) -> str:
        """Names the samples and how they are read. File names and IDs, which change when data moves, are no part."""
        contents = [view[["content", "frame"]].to_numpy().tolist() for view in [self.images, *self.modalities.values()]]
        facts = self.images[["label", "modality"]].to_numpy().tolist()
        shared = [codes(self.images[column]).tolist() for column in ("patient", "case")]
        return digest(contents, self.reading.model_dump(exclude_defaults=True), facts, shared)

    @functools.cached_property
    def held_out_split(self) -> str:
        """The supplied split that serves as the test set: "test", else "val", or "" if none is held out of training."""
        splits = set(self.images["split"])
        if "train" not in splits:
            return ""
        return next((name for name in ("test", "val") if name in splits), "")

    @property
    def supplies_folds(self) -> bool:
        """Say whether the data comes with folds, or with a split that holds images out of training."""
        return bool(self.images["fold"].any() or self.held_out_split)

    def by_family(self) -> "Dataset":
        """Return the data set with the groups by which Quanvex makes folds of its own."""
        return replace(self, images=self.images.assign(group=self.images["family"]))

    def view(self, modality: str) -> pd.DataFrame:
        """The image that each sample has in this modality. Unless samples are fused cases, that is the sample."""
        return self.modalities.get(modality, self.images)

    def only(self, kept: np.ndarray) -> "Dataset":
        if kept.all():
            return self
        views = {modality: view[kept].reset_index(drop=True) for modality, view in self.modalities.items()}
        images = self.images[kept].reset_index(drop=True)
        return replace(self, images=images, thumbnails=self.thumbnails[kept], modalities=views)

    def readable(self, *, skip: bool) -> "Dataset":
        """The data set without its unreadable images, if there are none or `skip` allows it."""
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
        return replace(
            self.only(good),
            notes=(*self.notes, f"{len(bad):,} unreadable images were left out."),
            hints=(*self.hints, f"Left out:\n{lines}"),
        )


def load_dataset(
    data: str | os.PathLike[str],
    *,
    patient_pattern: str | None = None,
    window: Window = None,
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
    source = read_source(os.fspath(data), reporter, labelled=labelled)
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
    if (kinds := by_products(images, patient_pattern)).any():
        source.notes.append(left_out_note(kinds))
        source.left_out("are no scans", set(images["file"][kinds != ""]))
        images = images[kinds == ""].reset_index(drop=True)
    images["label"], respelled = settle_labels(images, classes)
    source.hints += respelled
    if labelled:
        images = _only_labelled(images, Path(data), source.hints)
    images = _without_repeats(images)
    ties = further_ties(images, patient_pattern)
    images["patient"], notes = assign_patients(images, patient_pattern)
    reading = reading or choose_reading(images, window)
    source.hints += reading.cautions(images)
    thumbnails, images["status"] = read_thumbnails(images, reading, reporter)
    images["copy"] = copy_sets(images, thumbnails)
    images["group"] = groups(images, ties)
    images["family"] = joined(
        [images["group"].to_numpy(), families(images["patient"]), codes(roboflow_sources(images))]
    )
    dataset = Dataset(images, thumbnails, reading, (*source.notes, *notes), (*source.omissions, *source.hints))
    return dataset if dataset.supplies_folds else dataset.by_family()


def require_ct(dataset: Dataset, window: Window) -> None:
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
