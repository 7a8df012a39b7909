"""What a researcher should know about a data set before training on it."""

import numpy as np
import pandas as pd

from quanvex.data.aliases import similar_ids
from quanvex.data.dataset import Dataset
from quanvex.data.shortcuts import find_shortcuts
from quanvex.data.survey import OK
from quanvex.data.thumbnails import is_blank

# Reports find these in stored runs by their wording.
CONFLICTING_LABELS = "sets of copies carry different labels."
SIMILAR_IDS = "If each is one person, give it one ID."

_MAY_BE_ONE = "sets of patient IDs differ only by zeros, punctuation or a suffix"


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
        self.shortcuts = find_shortcuts(labelled) if len(sizes) > 1 and sizes.min() > 1 else []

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
        sets = {patient: number for number, ids in enumerate(self.similar_ids) for patient in ids}
        spread = images.groupby(images["patient"].map(sets))[["group", "part"]].nunique()
        together, across = (spread["group"] == 1).sum(), ((spread["group"] > 1) & (spread["part"] > 1)).sum()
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
            (together, f"{_MAY_BE_ONE}. Each may be one person, so it is kept in one group."),
            (
                len(self.similar_ids) - together,
                f"{_MAY_BE_ONE}, and {across:,} of them lie in more than one supplied split or fold. {SIMILAR_IDS}",
            ),
            (is_blank(self.readable.thumbnails).sum(), "images are blank."),
        ]
        found = [f"{count:,} {text}" for count, text in counted if count]
        return [*found, *(str(shortcut) for shortcut in self.shortcuts if shortcut.found)]

    def all_findings(self) -> list[str]:
        """Return the findings, and all that reading the data had to say. They may name files."""
        dataset = self.dataset
        return [*self.findings(), *dataset.reading.describe(), *dataset.notes, *dataset.hints]

    def _differing(self, key: str, column: str) -> np.ndarray:
        known = self.images[(self.images[column] != "") & (self.images[key] != "")]
        kinds = known.groupby(key)[column].nunique()
        return kinds.index[kinds > 1].to_numpy()
