"""What a researcher should know about a data set before training on it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from quanvex.data.aliases import similar_ids
from quanvex.data.dataset import Dataset
from quanvex.data.entries import natural_order
from quanvex.data.samples import Samples
from quanvex.data.shortcuts import find_shortcuts, predicting_columns
from quanvex.data.subgroups import read_subgroups
from quanvex.data.survey import OK
from quanvex.data.thumbnails import is_blank
from quanvex.notes import Note, NoteKind

_MAY_BE_ONE = "sets of patient IDs differ only by zeros, punctuation or a suffix"


class Audit:
    """Copies, leaks, shortcuts and unreadable files of one data set."""

    def __init__(self, dataset: Dataset, by: Sequence[str] = ()) -> None:
        """`by` are further columns that should not predict the label."""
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
        self._warnings = []
        if by and len(labelled):
            samples = Samples.of(labelled)
            self._warnings = predicting_columns(samples, read_subgroups(labelled, samples.table, by))

    def copies_across(self, column: str) -> np.ndarray:
        """Return the sets of copies whose members differ in this column."""
        return self._differing("copy", column)

    def counts(self) -> pd.DataFrame:
        """Count images, patients, groups and images per supplied split, for each class and for all."""
        supplied = set(self.images["part"]) - {""}
        splits = [split for split in ("train", "val", "test") if split in supplied]
        parts = [*splits, *sorted(supplied.difference(splits), key=natural_order)]

        def row(name: str, images: pd.DataFrame) -> dict[str, str | int]:
            numbers = {"Images": len(images)}
            if self.dataset.reading.unit == "volume":
                numbers["Volumes"] = images["sample"].nunique()
            numbers["Patients"] = len(set(images["patient"]) - {""})
            numbers["Groups"] = images["group"].nunique()
            numbers |= {part: int((images["part"] == part).sum()) for part in parts}
            return {"Class": name, **numbers}

        rows = [row(label, self.images[self.images["label"] == label]) for label in self.readable.classes]
        return pd.DataFrame([*rows, row("All", self.images)])

    def notes(self) -> list[Note]:
        """Return the findings, in words that name no file and no patient."""
        images, notes = self.images, []

        def note(count: int, text: str, kind: NoteKind = NoteKind.AUDIT) -> None:
            if count:
                notes.append(Note(kind, f"{count:,} {text}"))

        note(len(self.unreadable), "images cannot be read.")
        copies = images["copy"][images["copy"].isin(self.copies_across("sample"))]
        note(len(copies), f"images are copies or near-identical slices, in {copies.nunique():,} sets.")
        test, train = (images["copy"][images["split"] == split] for split in ("test", "train"))
        note(
            test.isin(train).sum(), f"of the {len(test):,} supplied test images have a copy among the training images."
        )
        note(len(self.copies_across("label")), "sets of copies carry different labels.", NoteKind.CONFLICTING_LABELS)
        note(len(self.copies_across("patient")), "sets of copies span different patients, who are kept together.")
        note(len(self._differing("patient", "part")), "patients lie in more than one supplied split or fold.")

        set_of_id = {patient: number for number, ids in enumerate(self.similar_ids) for patient in ids}
        spread = images.groupby(images["patient"].map(set_of_id))[["group", "part"]].nunique()
        together = (spread["group"] == 1).sum()
        across = ((spread["group"] > 1) & (spread["part"] > 1)).sum()
        note(together, f"{_MAY_BE_ONE}. Each may be one person, so it is kept in one group.")
        note(
            len(self.similar_ids) - together,
            f"{_MAY_BE_ONE}, and {across:,} of them lie in more than one supplied split or fold. If each is one "
            "person, give it one ID.",
            NoteKind.SIMILAR_IDS,
        )
        note(is_blank(self.readable.thumbnails).sum(), "images are blank.")
        notes += [Note(NoteKind.PREDICTING_COLUMN, text) for text in self._warnings]
        return notes + [Note(NoteKind.SHORTCUT, str(shortcut)) for shortcut in self.shortcuts if shortcut.found]

    def findings(self) -> list[str]:
        """Return the findings, and all that reading the data had to say. They may name files."""
        dataset = self.dataset
        return [*map(str, self.notes()), *dataset.reading.describe(), *dataset.notes, *dataset.hints]

    def _differing(self, key: str, column: str) -> np.ndarray:
        """Return the values of `key` whose images have more than one value in `column`."""
        known = self.images[(self.images[column] != "") & (self.images[key] != "")]
        kinds = known.groupby(key)[column].nunique()
        return kinds.index[kinds > 1].to_numpy()
