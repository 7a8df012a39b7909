"""Pair a case's images across modalities, to make samples that a model fuses."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from quanvex.data.bags import Bags
from quanvex.data.dataset import Dataset
from quanvex.data.entries import one_spelling
from quanvex.data.intake import Exclusion
from quanvex.data.labels import class_key
from quanvex.data.reading import Unit
from quanvex.data.samples import Samples, in_step
from quanvex.data.splits import PaperSplit, Splits, paper_splits
from quanvex.errors import QuanvexError, listing, option


def pair(images: pd.DataFrame, modalities: Sequence[str], unit: Unit) -> dict[str, dict[str, list[int]]]:
    """Return for each case, by its name, the rows of its images in each modality that it has.

    Those are of one image or one volume. If the unit is the patient, a case has all of a patient's.
    """
    spellings = {modality.casefold(): modality for modality in modalities}
    cases: dict[str, dict[str, list[int]]] = {}
    samples = images["sample"].tolist()
    for row, (image, patient, case, written) in enumerate(images[["image", "patient", "case", "modality"]].to_numpy()):
        if not (patient or case):
            raise QuanvexError(f"Modalities are paired by patient, but {image} has none. Add a patient or case column.")
        if written.casefold() not in spellings:
            raise QuanvexError(f"{image} has the modality {written!r}, but the model takes {listing(modalities)}.")
        name = samples[row] if unit == "patient" else "/".join(dict.fromkeys(filter(None, [patient, case])))
        modality = spellings[written.casefold()]
        rows = cases.setdefault(name, {}).setdefault(modality, [])
        if rows and (unit == "image" or samples[rows[0]] != samples[row]):
            raise QuanvexError(
                f"Case {name} has several {modality} {unit}s ({samples[rows[0]]}, {samples[row]}). Add a case column "
                f"that gives each set of images to fuse its own name, or use {option('unit', 'patient')}."
            )
        rows.append(row)
    return cases


def lacking(case: dict[str, list[int]], modalities: Sequence[str]) -> str:
    """Name the modalities in which a case has no image."""
    return " and ".join(modality for modality in modalities if modality not in case)


def name_case(images: pd.DataFrame, rows_by_modality: Iterable[Sequence[int]]) -> str:
    """Name a case by its images, its volumes or its patient."""
    return " + ".join(dict.fromkeys(images["sample"].iloc[rows[0]] for rows in rows_by_modality))


def as_cases(dataset: Dataset, *, skip: bool) -> Samples:
    """Make one sample of each case, if the data has several modalities. `skip` leaves out cases that lack one."""
    images = dataset.images
    modalities = sorted(set(images["modality"]))
    if len(modalities) < 2:
        return Samples.of(dataset)
    cases = pair(images, modalities, dataset.reading.unit)
    incomplete = [
        f"{name} (no {lacking(case, modalities)})" for name, case in cases.items() if lacking(case, modalities)
    ]
    if len(incomplete) == len(cases):
        raise QuanvexError(f"No patient has an image in each of {listing(modalities)}, so there is nothing to fuse.")
    if incomplete and not skip:
        raise QuanvexError(
            f"{len(incomplete):,} cases lack a modality: {listing(incomplete, 200)}. "
            f"Complete them, or leave them out with {option('skip_unreadable', True)}."
        )
    whole = {
        name: [case[modality] for modality in modalities]
        for name, case in cases.items()
        if not lacking(case, modalities)
    }
    first_rows = np.array([[rows[0] for rows in case] for case in whole.values()])
    for column in ("label", "fold", "split"):
        values = images[column].to_numpy()[first_rows]
        differing = [name for name, of_case in zip(whole, values, strict=True) if len(set(of_case)) > 1]
        if differing:
            raise QuanvexError(f"The images of a case must share their {column}, but do not in {listing(differing)}.")
    if incomplete:
        note = f"{len(incomplete):,} cases that lack a modality were left out."
        dataset = dataset.remarking(note, f"Left out: {listing(incomplete, 200)}.")
        paired = sum(len(rows) for case in whole.values() for rows in case)
        dataset = dataset.counting(Exclusion(len(images) - paired, "images whose case lacks a modality"))
    return _fused(dataset, modalities, list(whole.values()))


def as_modalities(datasets: Sequence[Dataset], names: Sequence[str]) -> Dataset:
    """Join data sets of unrelated people into one, in which each is a modality of that name."""
    if len({name.casefold() for name in names}) < len(names):
        raise QuanvexError(f"Each data set is a modality and gives it its name, but the names are {listing(names)}.")
    parts, start = [], 0
    for dataset, name in zip(datasets, names, strict=True):
        images = dataset.images
        if images["modality"].nunique() > 1:
            raise QuanvexError(f"{name} has several modalities of its own. Give it as the only DATA.")
        prefixed = {
            column: (f"{name}/" + images[column]).where(images[column] != "", "")
            for column in ("image", "sample", "patient", "case")
        }
        numbers = {column: pd.factorize(images[column])[0] + start for column in ("copy", "group", "family")}
        parts.append(images.assign(modality=name, **prefixed, **numbers))
        start += len(images)
    images = pd.concat(parts, ignore_index=True)
    images["label"] = one_spelling(images["label"], class_key)
    named = dict(zip(names, datasets, strict=True))
    if images.groupby("modality")["label"].nunique().min() < images["label"].nunique():
        classes = (f"{name} has {listing(dataset.classes)}" for name, dataset in named.items())
        raise QuanvexError(f"The data sets must have the same classes, but {', and '.join(classes)}.")
    notes = tuple(f"{name}: {note}" for name, dataset in named.items() for note in dataset.notes)
    hints = tuple(f"{name}: {hint}" for name, dataset in named.items() for hint in dataset.hints)
    windows = {name: dataset.reading.window for name, dataset in named.items()}
    reading = datasets[0].reading.with_windows(windows)
    thumbnails = np.concatenate([dataset.thumbnails for dataset in datasets])
    exclusions = tuple(exclusion for dataset in datasets for exclusion in dataset.exclusions)
    return Dataset(images, thumbnails, reading, notes, hints, exclusions=exclusions)


def unpaired(dataset: Dataset) -> bool:
    """Say whether the data has several modalities, and no patient or case with more than one."""
    images = dataset.images
    known = images[(images["patient"] != "") | (images["case"] != "")]
    return images["modality"].nunique() > 1 and not (known.groupby(["patient", "case"])["modality"].nunique() > 1).any()


def pair_by_label(dataset: Dataset, paper: PaperSplit) -> tuple[Samples, Splits]:
    """Split each modality by image, then pair strangers who share a label and a side. Fewer images are used again."""
    if dataset.reading.unit != "image":
        raise QuanvexError(f"Pairing by label is for single images. Use {option('unit', 'image')}.")
    images, modalities = dataset.images, sorted(set(dataset.images["modality"]))
    tested = np.zeros(len(images), bool)
    for modality in modalities:
        of_modality = images["modality"].to_numpy() == modality
        (fold,) = paper_splits(dataset.only(of_modality), paper).folds
        tested[np.flatnonzero(of_modality)[fold.test]] = True
    random, blocks = np.random.RandomState(0), []
    for (label, _), rows in images.groupby([images["label"], tested]).indices.items():
        pools = [random.permutation(rows[images["modality"].to_numpy()[rows] == modality]) for modality in modalities]
        if not min(map(len, pools)):
            raise QuanvexError(f"Some modality has too few images of {label!r} to pair by label on both sides.")
        blocks.append(np.stack([np.resize(pool, max(map(len, pools))) for pool in pools], 1))
    rows = np.concatenate(blocks)
    note = "Images of different people were paired by their label, which gives the model two looks at the answer."
    fused = _fused(dataset.remarking(note), modalities, rows[:, :, None].tolist())
    fused = fused.with_columns(split=np.where(tested[rows[:, 0]], "test", "train"))
    splits = paper_splits(fused, replace(paper, prefers_supplied=True))
    return fused, replace(splits, method=f"a split by image, {1 - paper.test:.0%} for training, then pairing by label")


def _fused(dataset: Dataset, modalities: list[str], cases: Sequence[Sequence[Sequence[int]]]) -> Samples:
    """Make a sample of each case, which has for each modality the rows of its images."""
    instances = [in_step(case) for case in cases]
    image_numbers, bags = np.concatenate(instances), Bags(np.array(list(map(len, instances))))
    rows = dataset.images.iloc[image_numbers[bags.starts, 0]].reset_index(drop=True)
    names = [name_case(dataset.images, case) for case in cases]
    return Samples(dataset, rows.assign(image=names), image_numbers, bags, tuple(modalities))
