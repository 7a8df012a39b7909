"""Which images of a labelled set a saved model has learned from: as copies, or by their patient."""

from pathlib import Path

import numpy as np
import pandas as pd

from quanvex.data.aliases import families
from quanvex.data.copies import copies_of
from quanvex.data.dataset import Dataset
from quanvex.data.samples import Samples
from quanvex.data.signatures import MISSED, recognised
from quanvex.models.saved import load_signatures
from quanvex.study.folder import RunFolder

COPY = "a copy of a training image"
NEAR_COPY = "shares a patient or group with a copy of a training image"
TRAINING_PATIENT = "another image of a training patient"


def overlap_of_other_data(
    model_folder: Path, run: RunFolder, dataset: Dataset, *, unrelated_ids: bool
) -> tuple[np.ndarray, list[str]]:
    """Return why each image may not be scored, or "" if it may, and notes on what could not be checked.

    `run` is the folder that the model lies in, which may be no run.
    """
    notes, copies = [], np.zeros(len(dataset), bool)
    known = run.samples.learned_thumbnails()
    if known is not None:
        copies[dataset.has_thumbnail] = copies_of(known, dataset.thumbnails)
    else:
        copies[dataset.has_thumbnail] = recognised(dataset.thumbnails, load_signatures(model_folder))
        lacking = "This run keeps no thumbnails" if run.is_run else "Only the model was given and not its run"
        notes.append(f"{lacking}, so copies of training images were recognised by their hashes, {MISSED}.")
    is_view = (dataset.images["view"] >= 0).to_numpy()  # A shape is a copy if each of its views is.
    copies[is_view] = pd.Series(copies).groupby(dataset.images["volume_name"]).transform("all")[is_view]

    patients, same_patient = dataset.images["patient"], np.zeros(len(dataset), bool)
    if unrelated_ids:
        notes.append("The patient IDs were taken to be unrelated to those of the training data, as asked.")
    elif not run.is_run:
        notes.append("Other images of training patients cannot be recognised, since the model holds no IDs.")
    elif not (trained := run.samples.learned_patients()) or not patients.any():
        notes.append("Other images of training patients cannot be recognised without patient IDs in both data sets.")
    else:
        people = families([*trained, *patients])
        same_patient = np.isin(people[len(trained) :], people[: len(trained)])

    def with_groups(rows: np.ndarray) -> np.ndarray:
        return np.isin(dataset.groups, dataset.groups[rows])

    reasons = [COPY, NEAR_COPY, TRAINING_PATIENT]
    return np.select([copies, with_groups(copies), with_groups(same_patient)], reasons, ""), notes


def overlap_of_run_samples(run: RunFolder, samples: Samples) -> np.ndarray:
    """Return the same for the run's own samples, of which it knows exactly which it learned from."""
    learned = pd.RangeIndex(len(samples)).isin(run.samples.learned_rows())
    return np.select([learned, np.isin(samples.groups, samples.groups[learned])], [COPY, NEAR_COPY], "")
