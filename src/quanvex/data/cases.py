"""Pair a case's images across modalities."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from quanvex.data.dataset import Dataset
from quanvex.data.entries import one_spelling
from quanvex.data.labels import class_key
from quanvex.data.splits import PaperSplit, Splits, paper_splits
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
    note, hint = (
        f"{len(incomplete):,} cases that lack a modality were left out.",
        f"Left out: {listing(incomplete, 200)}.",
    )
    return _fused(dataset, modalities, rows, (note,) * bool(incomplete), (hint,) * bool(incomplete))


def as_modalities(datasets: Sequence[Dataset], names: Sequence[str]) -> Dataset:
    """Data sets of unrelated people as one, each a modality of that name."""
    if len({name.casefold() for name in names}) < len(names):
        raise QuanvexError(f"Each data set is a modality and gives it its name, but the names are {listing(names)}.")
    parts, start = [], 0
    for dataset, name in zip(datasets, names, strict=True):
        images = dataset.images
        if images["modality"].nunique() > 1:
            raise QuanvexError(f"{name} has several modalities of its own. Give it as the only DATA.")
        own = {
            column: (f"{name}/" + images[column]).where(images[column] != "", "")
            for column in ("image", "patient", "case")
        }
        numbers = {column: pd.factorize(images[column])[0] + start for column in ("copy", "group", "family")}
        parts.append(images.assign(modality=name, **own, **numbers))
        start += len(images)
    images = pd.concat(parts, ignore_index=True)
    images["label"] = one_spelling(images["label"], class_key)
    if images.groupby("modality")["label"].nunique().min() < images["label"].nunique():
        classes = (f"{name} has {listing(own.classes)}" for name, own in zip(names, datasets, strict=True))
        raise QuanvexError(f"The data sets must have the same classes, but {', and '.join(classes)}.")
    notes, hints = (
        tuple(f"{name}: {line}" for name, own in zip(names, datasets, strict=True) for line in getattr(own, kind))
        for kind in ("notes", "hints")
    )
    windows = {name: dataset.reading.window for name, dataset in zip(names, datasets, strict=True)}
    reading = datasets[0].reading.with_windows(windows)
    return Dataset(images, np.concatenate([dataset.thumbnails for dataset in datasets]), reading, notes, hints)


def unpaired(dataset: Dataset) -> bool:
    """Whether the data has several modalities, and no patient or case with more than one."""
    images = dataset.images
    known = images[(images["patient"] != "") | (images["case"] != "")]
    return images["modality"].nunique() > 1 and not (known.groupby(["patient", "case"])["modality"].nunique() > 1).any()


def pair_by_label(dataset: Dataset, paper: PaperSplit) -> tuple[Dataset, Splits]:
    """Split each modality by image, then pair strangers who share a label and a side. Fewer images are used again."""
    images, modalities = dataset.images, sorted(set(dataset.images["modality"]))
    tested = np.zeros(len(images), bool)
    for modality in modalities:
        own = np.flatnonzero(images["modality"] == modality)
        tested[own[paper_splits(dataset.only(images["modality"].to_numpy() == modality), paper).folds[0].test]] = True
    random, blocks = np.random.RandomState(0), []
    for (label, _), rows in images.groupby([images["label"], tested]).indices.items():
        pools = [random.permutation(rows[images["modality"].to_numpy()[rows] == modality]) for modality in modalities]
        if not min(map(len, pools)):
            raise QuanvexError(f"Some modality has too few images of {label!r} to pair by label on both sides.")
        blocks.append(np.stack([np.resize(pool, max(map(len, pools))) for pool in pools], 1))
    rows = np.concatenate(blocks)
    note = "Images of different people were paired by their label, which gives the model two looks at the answer."
    fused = _fused(dataset, modalities, rows, (note,), ())
    fused.images["split"] = np.where(tested[rows[:, 0]], "test", "train")
    splits = paper_splits(fused, replace(paper, prefers_supplied=True))
    return fused, replace(splits, method=f"a split by image, {1 - paper.test:.0%} for training, then pairing by label")


def _fused(
    dataset: Dataset, modalities: list[str], rows: np.ndarray, notes: tuple[str, ...], hints: tuple[str, ...]
) -> Dataset:
    """`rows` is (cases, modalities)."""
    images = dataset.images
    views = {modality: images.iloc[rows[:, at]].reset_index(drop=True) for at, modality in enumerate(modalities)}
    cases = views[modalities[0]].assign(image=[" + ".join(own) for own in images["image"].to_numpy()[rows]])
    return Dataset(
        cases, dataset.thumbnails[rows], dataset.reading, dataset.notes + notes, dataset.hints + hints, views
    )
