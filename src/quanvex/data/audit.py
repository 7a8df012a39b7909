"""What a researcher should know about a data set before training on it."""

import numpy as np
import pandas as pd

from quanvex.data.copies import is_blank
from quanvex.data.dataset import Dataset
from quanvex.data.patients import similar_ids
from quanvex.data.shortcuts import find_shortcut
from quanvex.data.survey import OK

# Reports find these in stored runs by their wording.
CONFLICTING_LABELS = "sets of copies carry different labels."
SIMILAR_IDS = "sets of patient IDs differ only by a suffix. If each is one person, give it one ID."


class Audit:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.unreadable = dataset.images[dataset.images["status"] != OK]
        self.readable = dataset.only(dataset.images["status"].to_numpy() == OK)
        images = self.readable.images
        folds = ("fold " + images["fold"]).where(images["fold"] != "", "")
        # The readable images, with the supplied split or fold that each is in.
        self.images = images.assign(part=images["split"].where(images["split"] != "", folds))
        self.similar_ids = similar_ids(images["patient"])
        labelled = self.readable.only(images["label"].to_numpy() != "")
        sizes = labelled.images.groupby("label")["group"].nunique()
        self.shortcut = find_shortcut(labelled) if len(sizes) > 1 and sizes.min() > 1 else None

    def copies_across(self, column: str) -> np.ndarray:
        """The sets of copies whose members differ in this column."""
        return self._differing("copy", column)

    def counts(self) -> pd.DataFrame:
        """Images, patients, groups and images per supplied split, for each class and for all."""
        parts = sorted(set(self.images["part"]) - {""})

        def row(name: str, images: pd.DataFrame) -> dict[str, str]:
            numbers = {"Images": len(images), "Patients": len(set(images["patient"]) - {""})}
            numbers |= {"Groups": images["group"].nunique()} | {p: int((images["part"] == p).sum()) for p in parts}
            return {"Class": name} | {title: f"{number:,}" for title, number in numbers.items()}

        rows = [row(label, self.images[self.images["label"] == label]) for label in self.readable.classes]
        return pd.DataFrame([*rows, row("All", self.images)])

    def findings(self) -> list[str]:
        """In words that name no file and no patient."""
        images = self.images
        copied = images["copy"].duplicated(keep=False)
        test, train = (images["copy"][images["split"] == split] for split in ("test", "train"))
        counted = [
            (len(self.unreadable), "images cannot be read."),
            (
                copied.sum(),
                f"images are copies or near-identical slices, in {images['copy'][copied].nunique():,} sets.",
            ),
            (
                test.isin(train).sum(),
                f"of the {len(test):,} supplied test images have a copy among the training images.",
            ),
            (len(self.copies_across("label")), CONFLICTING_LABELS),
            (len(self.copies_across("patient")), "sets of copies span different patients, who are kept together."),
            (len(self._differing("patient", "part")), "patients lie in more than one supplied split or fold."),
            (
                len(self.similar_ids),
                SIMILAR_IDS,
            ),
            (is_blank(self.readable.thumbnails).sum(), "images are blank."),
        ]
        found = [f"{count:,} {text}" for count, text in counted if count]
        return [*found, str(self.shortcut)] if self.shortcut and self.shortcut.found else found

    def _differing(self, key: str, column: str) -> np.ndarray:
        known = self.images[(self.images[column] != "") & (self.images[key] != "")]
        kinds = known.groupby(key)[column].nunique()
        return kinds.index[kinds > 1].to_numpy()
