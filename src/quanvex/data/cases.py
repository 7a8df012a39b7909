"""Pair a case's images across modalities."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from quanvex.data.dataset import Dataset
from quanvex.errors import QuanvexError, listing


def pair(images: pd.DataFrame, modalities: Sequence[str]) -> dict[str, dict[str, int]]:
    """For each case by its name, the row of its image in each modality that it has."""
    spellings = {modality.casefold(): modality for modality in modalities}
    cases: dict[str, dict[str, int]] = {}
    for row, (image, patient, case, written) in enumerate(images[["image", "patient", "case", "modality"]].to_numpy()):
        if not (patient or case):
            raise QuanvexError(f"Modalities are paired by patient, but {image} has none. Add a patient or case column.")
        if written.casefold() not in spellings:
            raise QuanvexError(f"{image} has the modality {written!r}, but the model takes {listing(modalities)}.")
        name, modality = "/".join(dict.fromkeys(filter(None, [patient, case]))), spellings[written.casefold()]
        if (first := cases.setdefault(name, {}).setdefault(modality, row)) != row:
            raise QuanvexError(
                f"Case {name} has several {modality} images ({images['image'].iloc[first]}, {image}). "
                "Add a case column that gives each set of images to fuse its own name."
            )
    return cases


def lacking(case: dict[str, int], modalities: Sequence[str]) -> str:
    return " and ".join(modality for modality in modalities if modality not in case)


def as_cases(dataset: Dataset, *, skip: bool) -> Dataset:
    """One sample per case, if the data has several modalities. `skip` leaves out cases that lack one."""
    images = dataset.images
    modalities = sorted(set(images["modality"]))
    if len(modalities) < 2:
        return dataset
    cases = pair(images, modalities)
    incomplete = [
        f"{name} (no {lacking(case, modalities)})" for name, case in cases.items() if lacking(case, modalities)
    ]
    if len(incomplete) == len(cases):
        raise QuanvexError(f"No patient has an image in each of {listing(modalities)}, so there is nothing to fuse.")
    if incomplete and not skip:
        raise QuanvexError(
            f"{len(incomplete):,} cases lack a modality: {listing(incomplete, 200)}. "
            "Complete them, or leave them out with --skip-unreadable."
        )
    whole = {name: case for name, case in cases.items() if not lacking(case, modalities)}
    rows = np.array([[case[modality] for modality in modalities] for case in whole.values()])
    for column in ("label", "fold", "split"):
        values = images[column].to_numpy()[rows]
        if differing := [name for name, own in zip(whole, values, strict=True) if len(set(own)) > 1]:
            raise QuanvexError(f"The images of a case must share their {column}, but do not in {listing(differing)}.")
    views = {modality: images.iloc[rows[:, at]].reset_index(drop=True) for at, modality in enumerate(modalities)}
    names = [" + ".join(own) for own in images["image"].to_numpy()[rows]]
    return replace(
        dataset,
        images=views[modalities[0]].assign(image=names),
        thumbnails=dataset.thumbnails[rows[:, 0]],
        modalities=views,
        notes=dataset.notes + (f"{len(incomplete):,} cases that lack a modality were left out.",) * bool(incomplete),
        hints=dataset.hints + (f"Left out: {listing(incomplete, 200)}.",) * bool(incomplete),
    )
