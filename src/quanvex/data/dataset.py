"""A data set: every image with its label, patient and group, checked and ready to split."""

import functools
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from quanvex.data.decoding import Window
from quanvex.data.entries import natural_order, one_spelling
from quanvex.data.groups import copy_sets, groups
from quanvex.data.patients import assign_patients, further_ties
from quanvex.data.public import PUBLIC_SETS
from quanvex.data.sources import read_source
from quanvex.data.survey import OK, content_key, list_images, read_thumbnails
from quanvex.errors import QuanvexError, listing
from quanvex.files import digest
from quanvex.progress import QUIET, Reporter


@dataclass(frozen=True, eq=False)
class Dataset:
    """`images` has one row per image: the columns of `list_images`, and the numbers `copy` and `group`.

    Copies of one image share a `copy`. Images that must stay on one side of every split share a `group`.
    """

    images: pd.DataFrame
    thumbnails: np.ndarray  # (images, 32, 32), or (cases, modalities, 32, 32)
    window: Window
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
    def fingerprint(self) -> str:
        facts = self.images[["image", "label", "patient", "modality", "case"]].to_numpy().tolist()
        return digest([content_key(view, self.window) for view in [self.images, *self.modalities.values()]], facts)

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
        lines = "\n".join(f"  {image}: {status}" for image, status in zip(bad["image"], bad["status"], strict=True))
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
    labelled: bool = True,
    reporter: Reporter = QUIET,
) -> Dataset:
    """Read and audit DATA. Unreadable images stay in it, with the reason as their `status`.

    Unless `labelled`, images may lack a label.
    """
    window = None if window is None else (float(window[0]), float(window[1]))
    source = read_source(os.fspath(data), reporter, labelled=labelled)
    entries = sorted(source.entries, key=lambda entry: (natural_order(entry.name), entry.frame or 0))
    images = _with_labels(list_images(entries, reporter))
    whole = {entry.name for entry in entries if entry.frame is None}
    if source.slice_column and whole.intersection(images["file"][images["volume"] != ""]):
        raise QuanvexError(
            f"The table has a column {source.slice_column!r}, but its rows name whole volumes. Write each slice as "
            "file#index in the image column, counted from 0. To use whole volumes, remove that column."
        )
    if labelled:
        images = _only_labelled(images, Path(data), source.hints)
    for column in ("label", "patient", "fold", "modality", "case"):
        images[column] = one_spelling(images[column])
    images = _without_repeats(images)
    ties = further_ties(images, patient_pattern)
    images["patient"], notes = assign_patients(images, patient_pattern)
    thumbnails, images["status"] = read_thumbnails(images, window, reporter)
    images["copy"] = copy_sets(images, thumbnails)
    images["group"] = groups(images, ties)
    return Dataset(images, thumbnails, window, (*source.notes, *notes), tuple(source.hints))


def _with_labels(images: pd.DataFrame) -> pd.DataFrame:
    """Settle each label between the table, the file and the folder."""
    own, files = images["header_label"], images["file"].str.lower()
    for name, public in PUBLIC_SETS.items():
        names = {str(number): label for number, label in enumerate(public.classes)}
        own = own.where(files != f"{name}.npz", own.replace(names))
    # A table decides. Without one a file's own label does, since such files come in folders named for other things.
    from_file = (images["origin"] == "") & (own != "")
    return images.assign(label=images["label"].where(~from_file, own))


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
