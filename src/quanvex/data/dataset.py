"""A data set: every image with its label, patient and group, checked and ready to split."""

import functools
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from quanvex.data.entries import natural_order
from quanvex.data.headings import Table
from quanvex.data.intake import Exclusion
from quanvex.data.labelling import Labelling
from quanvex.data.reading import Reading
from quanvex.data.survey import OK
from quanvex.errors import QuanvexError, command, option

_MOST_LISTED = 200


class LabelledRows:
    """A table with a label and a group in each row: what a data set's images and a study's samples have in common."""

    @property
    def table(self) -> pd.DataFrame:
        """Return the table, with a row for each image or sample."""
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.table)

    @functools.cached_property
    def classes(self) -> list[str]:
        """Return the names of the classes, in the order of their numbers."""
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
    Images that get one prediction together share a `sample`, which is a name.
    """

    images: pd.DataFrame
    thumbnails: np.ndarray  # a `THUMBNAIL` for each image that `has_thumbnail`
    reading: Reading
    notes: tuple[str, ...]  # safe to pass on
    hints: tuple[str, ...]  # for the researcher alone, since they may name files
    root: Path = Path()  # the folder that the images' names start from
    label_tables: dict[str, Table] = field(default_factory=dict)  # that they were read from, as in `Listing`
    labelling: Labelling = field(default_factory=Labelling)
    exclusions: tuple[Exclusion, ...] = ()

    @property
    def table(self) -> pd.DataFrame:
        return self.images

    @property
    def has_thumbnail(self) -> np.ndarray:
        return self.images["has_thumbnail"].to_numpy()

    def thumbnails_of(self, rows: np.ndarray) -> np.ndarray:
        """Return the thumbnails of those of these images that have one."""
        places = np.cumsum(self.has_thumbnail) - 1
        return self.thumbnails[places[rows[self.has_thumbnail[rows]]]]

    def by_family(self) -> "Dataset":
        """Return the data set with the groups by which Quanvex makes folds of its own."""
        return replace(self, images=self.images.assign(group=self.images["family"]))

    def only(self, kept: np.ndarray) -> "Dataset":
        """Return the data set of the images for which `kept` is true."""
        if kept.all():
            return self
        thumbnails = self.thumbnails[kept[self.has_thumbnail]]
        return replace(self, images=self.images[kept].reset_index(drop=True), thumbnails=thumbnails)

    def of_modality(self, modality: str) -> "Dataset":
        """Return the data set of this modality's images."""
        images = self.only((self.images["modality"] == modality).to_numpy())
        images = images.counting(Exclusion(len(self) - len(images), "images of other modalities"))
        return replace(images, reading=self.reading.of_modality(modality))

    def counting(self, exclusion: Exclusion) -> "Dataset":
        """Return the data set with a record of further images that were left out."""
        return replace(self, exclusions=(*self.exclusions, exclusion))

    def remarking(self, note: str, hint: str | None = None) -> "Dataset":
        """Return the data set with one more note, and perhaps one more hint."""
        hints = self.hints if hint is None else (*self.hints, hint)
        return replace(self, notes=(*self.notes, note), hints=hints)

    def reasons(self, most: int, full_list: str) -> str:
        """Return a line for each of the first unreadable images, and say that `full_list` has any others."""
        bad = self.images[self.images["status"] != OK]
        # The slices of a damaged volume share one line.
        whole = (bad["volume"] != "") & bad.duplicated(["file", "status"], keep=False)
        reasons = (bad["image"].where(~whole, bad["file"]) + ": " + bad["status"]).unique()
        lines = "\n".join(f"  {reason}" for reason in reasons[:most])
        if len(reasons) > most:
            lines += f"\n  and {len(reasons) - most:,} more, which {full_list} lists"
        return lines

    def readable(self, *, skip: bool) -> "Dataset":
        """Return the data set without its unreadable images, if there are none or `skip` allows it."""
        good = (self.images["status"] == OK).to_numpy()
        if good.all():
            return self
        bad, lines = self.images[~good], self.reasons(_MOST_LISTED, command("inspect"))
        if not (skip and good.any()):
            advice = "No image is left."
            if good.any():
                advice = f"Repair them, or leave them out with {option('skip_unreadable', True)}."
            raise QuanvexError(f"{len(bad):,} of {len(self):,} images cannot be read:\n{lines}\n{advice}")
        kept = self.only(good).counting(Exclusion(len(bad), "images that cannot be read"))
        return kept.remarking(f"{len(bad):,} unreadable images were left out.", f"Left out:\n{lines}")
