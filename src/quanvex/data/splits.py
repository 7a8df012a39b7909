"""Folds that keep each group on one side, and the papers' splits that do not."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from quanvex.data.dataset import Dataset
from quanvex.data.entries import natural_order
from quanvex.errors import QuanvexError, listing
from quanvex.files import digest

PROTOCOLS = ("honest", "paper")
PAPER_NOTE = "Paper protocol:"  # reports find this in stored runs by its wording
DEFAULT_FOLDS = 5
VALIDATION_SHARE = 0.15


@dataclass(frozen=True, eq=False)
class Fold:
    """Indices into the data set."""

    name: str
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray

    @property
    def fingerprint(self) -> str:
        return digest(self.name, self.train.tolist(), self.val.tolist(), self.test.tolist())


@dataclass(frozen=True)
class Splits:
    folds: tuple[Fold, ...]
    method: str
    notes: tuple[str, ...] = ()

    @property
    def fingerprint(self) -> str:
        return digest([fold.fingerprint for fold in self.folds])


@dataclass(frozen=True)
class PaperSplit:
    """A paper's split by image. Without a validation share, it watches the test images while it trains."""

    test: float
    val: float = 0.0
    prefers_supplied: bool = False


def honest_splits(dataset: Dataset, folds: int | None = None) -> Splits:
    """The supplied folds or split unless `folds` is given, else stratified cross-validation by group."""
    _require_classes(dataset)
    fold, split = (dataset.images[column].to_numpy() for column in ("fold", "split"))
    if folds is None and "test" in split and "train" not in split and len(set(split)) > 1:
        raise QuanvexError("The supplied split has a test set but no training set. Name one train, or use --folds 5.")
    notes = []
    val = np.zeros(len(dataset), bool)
    if folds is not None or not dataset.supplies_folds:
        count = DEFAULT_FOLDS if folds is None else folds
        parts = _cross_validation(dataset, count)
        tests = {str(part + 1): parts == part for part in range(count)}
        method = f"stratified {count}-fold cross-validation"
        if dataset.supplies_folds:
            notes.append(f"The supplied {'folds were' if any(fold) else 'split was'} not used, as asked.")
    elif "test" in split or not any(fold):
        tests, method = {"test": split == dataset.held_out_split}, "the supplied split"
        val = (split == "val") & ~tests["test"]
        if any(fold):
            notes.append("The supplied folds were not used, since there is a supplied test set.")
        if dataset.held_out_split == "val":
            notes.append("There is no test split, so the supplied validation images serve as the test set.")
    else:
        if not all(fold) or len(set(fold)) < 2:
            lacking = f", but {listing(dataset.images['image'][fold == ''], 3)} have none" * (not all(fold))
            raise QuanvexError(f"Supplied folds must be two or more and cover every image{lacking}. Or use --folds 5.")
        tests = {name: fold == name for name in sorted(set(fold), key=natural_order)}
        method = f"the {len(tests)} supplied folds"

    made = tuple(_fold(dataset, name, test, val) for name, test in tests.items())
    if dropped := sum(len(dataset) - len(f.train) - len(f.val) - len(f.test) for f in made):
        notes.append(
            f"As supplied, patients or copies lie on both sides of a split. The test images stay as they are, and "
            f"{dropped:,} other images were dropped{', counted over all folds' * (len(made) > 1)}."
        )
    return Splits(made, method, tuple(notes))


def paper_splits(dataset: Dataset, paper: PaperSplit) -> Splits:
    _require_classes(dataset)
    split = dataset.images["split"].to_numpy()
    if paper.prefers_supplied and dataset.held_out_split:
        test, method = split == dataset.held_out_split, "the supplied split"
        val = (split == "val") & ~test
    else:
        shares = [1 - paper.val - paper.test, paper.val, paper.test]
        parts = _deal(dataset.labels, np.arange(len(dataset)), np.array(shares)[:, None])
        val, test = parts == 1, parts == 2
        method = f"a {'/'.join(f'{100 * share:.0f}' for share in shares if share)} split by image"
    fold = Fold("test", *map(np.flatnonzero, (~test & ~val, val if val.any() else test, test)))
    _require_trainable(dataset, fold)
    leaked = np.isin(dataset.groups[fold.test], dataset.groups[fold.train])
    note = f"{PAPER_NOTE} {leaked.sum():,} of {len(leaked):,} test images have their patient or a copy in training"
    note += "" if val.any() else ", and the test images also serve for validation"
    return Splits((fold,), method, (f"{note}. These scores do not say how the model does on new patients.",))


def search_portion(dataset: Dataset, portion: float) -> tuple[Dataset, Splits]:
    """A stratified share of the groups that no supplied test set touches, split for training, watching and scoring."""
    _require_classes(dataset)
    split, groups = dataset.images["split"].to_numpy(), dataset.families
    free = ~np.isin(groups, groups[split == (dataset.held_out_split or "test")])
    chosen = np.zeros(len(dataset), bool)
    if free.any():
        chosen[free] = _deal(dataset.labels[free], groups[free], np.array([[1 - portion], [portion]])) == 1
    sizes = _groups_per_class(dataset.labels[chosen], groups[chosen], len(dataset.classes))
    if sizes.min() < 3:
        raise QuanvexError(
            f"A search needs 3 patients in each class, but a portion of {portion:g} gives {sizes.min()} of "
            f"{dataset.classes[sizes.argmin()]!r}. Raise --portion, or add patients."
        )
    part = dataset.only(chosen).by_family()
    fold = _fold(part, "search", _cross_validation(part, 3) == 0, np.zeros(len(part), bool))
    return part, Splits((fold,), f"a search on {portion:.0%} of the training patients")


def never_testing(splits: Splits, seen: np.ndarray) -> Splits:
    """Move the samples that a search has `seen`, which are whole groups, from each test set into training."""
    folds = []
    for fold in splits.folds:
        moved, test = fold.test[seen[fold.test]], fold.test[~seen[fold.test]]
        if not len(test):
            raise QuanvexError(f"The search saw every test patient of fold {fold.name!r}. Use fewer folds.")
        folds.append(Fold(fold.name, np.union1d(fold.train, moved), np.setdiff1d(fold.val, moved), test))
    note = f"{seen.sum():,} samples belong to patients or copies that the search saw. They are in no test set."
    return Splits(tuple(folds), splits.method, (*splits.notes, note))


def _cross_validation(dataset: Dataset, count: int) -> np.ndarray:
    if count < 2:
        raise QuanvexError(f"Cross-validation needs at least 2 folds, but got {count}.")
    sizes = _groups_per_class(dataset.labels, dataset.families, len(dataset.classes))
    if (fewest := int(sizes.min())) < max(count, 3):
        advice = f"Use --folds {fewest}, or add" if fewest >= 3 else "Add"
        folders = " If the subfolders are not patients, use --patient-pattern none." * any(dataset.images["series"])
        raise QuanvexError(
            f"{count} folds need at least {max(count, 3)} patients (or groups of copies) in each class, but "
            f"{dataset.classes[sizes.argmin()]!r} has {fewest}. {advice} patients.{folders}"
        )
    return _deal(dataset.labels, dataset.families, np.full((count, 1), 1 / count))


def _fold(dataset: Dataset, name: str, test: np.ndarray, val: np.ndarray) -> Fold:
    groups, families = dataset.groups, dataset.families
    free = ~np.isin(groups, groups[test])
    val = val & free
    if not val.any() and free.any():
        sizes = _groups_per_class(dataset.labels[free], families[free], len(dataset.classes))
        # A small class still gives one group to validation, unless that is its only one.
        share = np.where(sizes > 1, np.maximum(VALIDATION_SHARE, 1 / np.maximum(sizes, 1)), 0)
        val[free] = _deal(dataset.labels[free], families[free], np.stack([1 - share, share])) == 1
    fold = Fold(name, *map(np.flatnonzero, (free & ~np.isin(groups, groups[val]), val, test)))
    _require_trainable(dataset, fold)
    return fold


def _groups_per_class(labels: np.ndarray, groups: np.ndarray, classes: int) -> np.ndarray:
    return np.bincount(np.unique(np.stack([labels, groups]), axis=1)[0], minlength=classes)


def _deal(labels: np.ndarray, groups: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each image's part. Groups go, largest first, to the part that most lacks their classes.

    `shares` is (parts, classes) or (parts, 1). The result depends on no library's version, since it names a run.
    """
    _, members = np.unique(groups, return_inverse=True)
    counts = np.zeros((members.max() + 1, max(labels.max() + 1, shares.shape[1])))
    np.add.at(counts, (members, labels), 1)
    totals = np.maximum(counts.sum(0), 1)
    scale = 1 / (np.maximum(shares, 1e-9) * totals**2)
    shuffled = np.random.RandomState(0).permutation(len(counts))
    filled, sizes = np.zeros(scale.shape), np.zeros(len(scale))
    parts = np.empty(len(counts), int)
    for group in shuffled[np.argsort(-counts.sum(1)[shuffled], kind="stable")]:
        strain = ((filled + counts[group] / 2) * counts[group] * scale).sum(1)
        parts[group] = part = np.lexsort((sizes, strain.astype(np.float32)))[0]
        filled[part] += counts[group]
        sizes[part] += counts[group].sum()
    return parts[members]


def _require_classes(dataset: Dataset) -> None:
    if len(dataset.classes) < 2:
        raise QuanvexError(f"A classifier needs at least two classes, but the data has only {dataset.classes[0]!r}.")


def _require_trainable(dataset: Dataset, fold: Fold) -> None:
    absent: Sequence[int] = np.setdiff1d(np.arange(len(dataset.classes)), dataset.labels[fold.train]).tolist()
    if absent:
        raise QuanvexError(
            f"With patients and copies kept apart, fold {fold.name!r} has no training image of "
            f"{listing(repr(dataset.classes[c]) for c in absent)}. Add patients, or make new folds with --folds 5."
        )
    if not len(fold.val) or not len(fold.test):
        raise QuanvexError(f"Fold {fold.name!r} has too few patients to set any aside. Add patients.")
