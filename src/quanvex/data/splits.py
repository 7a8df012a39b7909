"""Folds that keep each group on one side, and the papers' splits that do not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from quanvex.data.dataset import Dataset, LabelledRows
from quanvex.data.entries import natural_order
from quanvex.data.samples import Samples
from quanvex.errors import QuanvexError, listing, option
from quanvex.files import digest
from quanvex.notes import Note, NoteKind

PROTOCOLS = ("honest", "paper")
DEFAULT_FOLDS = 5
VALIDATION_SHARE = 0.15


@dataclass(frozen=True, eq=False)
class Fold:
    """One division of the samples, by their rows, into training, validation and test.

    It unpacks as `(train, test)`, so a list of folds is a `cv` for scikit-learn.
    """

    name: str
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.train, self.test))

    @property
    def fingerprint(self) -> str:
        return digest(self.name, self.train.tolist(), self.val.tolist(), self.test.tolist())


@dataclass(frozen=True)
class Splits:
    """The folds of a run, with words for how they were made."""

    folds: tuple[Fold, ...]
    method: str
    notes: tuple[Note, ...] = ()

    @property
    def fingerprint(self) -> str:
        return digest([fold.fingerprint for fold in self.folds])


@dataclass(frozen=True)
class PaperSplit:
    """A paper's split by image, which `--protocol paper` follows.

    Attributes:
        test: The share of the images that are tested.
        val: The share for validation. Without one, training watches the test images.
        prefers_supplied: Whether a split that comes with the data is used in place of these shares.
    """

    test: float
    val: float = 0.0
    prefers_supplied: bool = False


def honest_splits(samples: Samples | Dataset, folds: int | None = None) -> Splits:
    """Use the supplied folds or split unless `folds` is given, and else stratified cross-validation by group."""
    _require_classes(samples)
    fold, split = (samples.table[column].to_numpy() for column in ("fold", "split"))
    if folds is None and "test" in split and "train" not in split and len(set(split)) > 1:
        raise QuanvexError(
            f"The supplied split has a test set but no training set. Name one train, or use {option('folds', 5)}."
        )
    notes = []
    val = np.zeros(len(samples), bool)
    if folds is not None or not samples.supplies_folds:
        count = DEFAULT_FOLDS if folds is None else folds
        parts = _cross_validation(samples, count)
        tests = {str(part + 1): parts == part for part in range(count)}
        method = f"stratified {count}-fold cross-validation"
        if samples.supplies_folds:
            unused = "folds were" if any(fold) else "split was"
            notes.append(f"The supplied {unused} not used, as asked.")
    elif has_one_test_set(samples):
        tests, method = {"test": split == samples.held_out_split}, "the supplied split"
        val = (split == "val") & ~tests["test"]
        if any(fold):
            notes.append("The supplied folds were not used, since there is a supplied test set.")
        if samples.held_out_split == "val":
            notes.append("There is no test split, so the supplied validation images serve as the test set.")
    else:
        if not all(fold) or len(set(fold)) < 2:
            lacking = "" if all(fold) else f", but {listing(samples.table['image'][fold == ''], 3)} have none"
            raise QuanvexError(
                f"Supplied folds must be two or more and cover every image{lacking}. Or use {option('folds', 5)}."
            )
        tests = {name: fold == name for name in sorted(set(fold), key=natural_order)}
        method = f"the {len(tests)} supplied folds"

    made = tuple(_fold(samples, name, test, val) for name, test in tests.items())
    dropped = sum(len(samples) - len(fold.train) - len(fold.val) - len(fold.test) for fold in made)
    if dropped:
        counted, unit = ", counted over all folds" if len(made) > 1 else "", samples.reading.unit
        notes.append(
            f"As supplied, patients or copies lie on both sides of a split. The test {unit}s stay as they are, and "
            f"{dropped:,} other {unit}s were dropped{counted}."
        )
    return Splits(made, method, tuple(Note(NoteKind.SPLIT, text) for text in notes))


def has_one_test_set(samples: LabelledRows) -> bool:
    """Say whether the data supplies a split that is used in place of folds."""
    split = samples.held_out_split
    return split == "test" or (split is not None and not samples.table["fold"].any())


def paper_splits(samples: LabelledRows, paper: PaperSplit) -> Splits:
    """Split by image as a paper does, and count the test images that leak."""
    _require_classes(samples)
    split = samples.table["split"].to_numpy()
    if paper.prefers_supplied and samples.held_out_split:
        test, method = split == samples.held_out_split, "the supplied split"
        val = (split == "val") & ~test
    else:
        shares = [1 - paper.val - paper.test, paper.val, paper.test]
        parts = deal(samples.labels, np.arange(len(samples)), np.array(shares)[:, None])
        val, test = parts == 1, parts == 2
        method = f"a {'/'.join(f'{100 * share:.0f}' for share in shares if share)} split by image"
    watched = val if val.any() else test
    fold = Fold("test", np.flatnonzero(~test & ~val), np.flatnonzero(watched), np.flatnonzero(test))
    _require_trainable(samples, fold)
    leaked = np.isin(samples.groups[fold.test], samples.groups[fold.train])
    text = f"Paper protocol: {leaked.sum():,} of {len(leaked):,} test images have their patient or a copy in training"
    if not val.any():
        text += ", and the test images also serve for validation"
    text += ". These scores do not say how the model does on new patients."
    return Splits((fold,), method, (Note(NoteKind.PAPER_PROTOCOL, text),))


def search_portion(samples: Samples, portion: float) -> tuple[Samples, Splits]:
    """Take a stratified share of the groups that no supplied test set touches, and make one fold of it."""
    _require_classes(samples)
    split, groups = samples.table["split"].to_numpy(), samples.families
    free = ~np.isin(groups, groups[split == (samples.held_out_split or "test")])
    chosen = np.zeros(len(samples), bool)
    if free.any():
        chosen[free] = deal(samples.labels[free], groups[free], np.array([[1 - portion], [portion]])) == 1
    sizes = _groups_per_class(samples.labels[chosen], groups[chosen], len(samples.classes))
    if sizes.min() < 3:
        raise QuanvexError(
            f"A search needs 3 patients in each class, but a portion of {portion:g} gives {sizes.min()} of "
            f"{samples.classes[sizes.argmin()]!r}. Raise {option('portion')}, or add patients."
        )
    part = samples.only(chosen).by_family()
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
    return Splits(tuple(folds), splits.method, (*splits.notes, Note(NoteKind.SPLIT, note)))


def with_share(samples: LabelledRows, fold: Fold, share: float) -> Fold:
    """Return the fold with the same test rows, and about this share of each class's training and validation groups.

    A smaller share's groups are among a larger one's. Each class keeps at least one group on either side.
    """
    if share == 1:
        return fold

    def part_of(rows: np.ndarray) -> np.ndarray:
        groups, members = np.unique(samples.families[rows], return_inverse=True)
        counts = np.zeros((len(groups), len(samples.classes)), int)
        np.add.at(counts, (members, samples.labels[rows]), 1)
        # A group goes by the rarest class that it has, so that none is lost.
        classes = np.where(counts > 0, counts.sum(0), np.inf).argmin(1)
        shuffled, is_kept = np.random.RandomState(0).permutation(len(groups)), np.zeros(len(groups), bool)
        for label in np.unique(classes):
            of_class = shuffled[classes[shuffled] == label]
            is_kept[of_class[: max(1, round(share * len(of_class)))]] = True
        for label in np.flatnonzero(counts.any(0) & ~counts[is_kept].any(0)):
            is_kept[shuffled[counts[shuffled, label] > 0][0]] = True
        return rows[is_kept[members]]

    return Fold(fold.name, part_of(fold.train), part_of(fold.val), fold.test)


def _cross_validation(samples: LabelledRows, count: int) -> np.ndarray:
    """Return the number of the fold that tests each sample."""
    if count < 2:
        raise QuanvexError(f"Cross-validation needs at least 2 folds, but got {count}.")
    sizes = _groups_per_class(samples.labels, samples.families, len(samples.classes))
    fewest = int(sizes.min())
    if fewest < max(count, 3):
        advice = f"Use {option('folds', fewest)}, or add" if fewest >= 3 else "Add"
        folders = ""
        if "folder" in samples.stand_ins:
            folders = (
                " Each subfolder of a class counts as one patient. If one holds several, say who they are, with a "
                f"label table's column patient or with {option('patient_pattern')}."
            )
        raise QuanvexError(
            f"{count} folds need at least {max(count, 3)} patients (or groups of copies) in each class, but "
            f"{samples.classes[sizes.argmin()]!r} has {fewest}. {advice} patients.{folders}"
        )
    return deal(samples.labels, samples.families, np.full((count, 1), 1 / count))


def _fold(samples: LabelledRows, name: str, test: np.ndarray, val: np.ndarray) -> Fold:
    """Make a fold around a test set. Without usable `val` rows, a share of the other groups validates."""
    groups, families = samples.groups, samples.families
    free = ~np.isin(groups, groups[test])
    val = val & free
    if not val.any() and free.any():
        sizes = _groups_per_class(samples.labels[free], families[free], len(samples.classes))
        # A small class still gives one group to validation, unless that is its only one.
        share = np.where(sizes > 1, np.maximum(VALIDATION_SHARE, 1 / np.maximum(sizes, 1)), 0)
        val[free] = deal(samples.labels[free], families[free], np.stack([1 - share, share])) == 1
    train = free & ~np.isin(groups, groups[val])
    fold = Fold(name, np.flatnonzero(train), np.flatnonzero(val), np.flatnonzero(test))
    _require_trainable(samples, fold)
    return fold


def _groups_per_class(labels: np.ndarray, groups: np.ndarray, classes: int) -> np.ndarray:
    return np.bincount(np.unique(np.stack([labels, groups]), axis=1)[0], minlength=classes)


def deal(labels: np.ndarray, groups: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return each sample's part. Groups go, largest first, to the part that most lacks their classes.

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
        # The strain is how much this group would add to each part's squared excess over its share of each class.
        strain = ((filled + counts[group] / 2) * counts[group] * scale).sum(1)
        parts[group] = part = np.lexsort((sizes, strain.astype(np.float32)))[0]
        filled[part] += counts[group]
        sizes[part] += counts[group].sum()
    return parts[members]


def _require_classes(samples: LabelledRows) -> None:
    if len(samples.classes) < 2:
        raise QuanvexError(f"A classifier needs at least two classes, but the data has only {samples.classes[0]!r}.")


def _require_trainable(samples: LabelledRows, fold: Fold) -> None:
    absent: Sequence[int] = np.setdiff1d(np.arange(len(samples.classes)), samples.labels[fold.train]).tolist()
    if absent:
        raise QuanvexError(
            f"With patients and copies kept apart, fold {fold.name!r} has no training image of "
            f"{listing(repr(samples.classes[label]) for label in absent)}. "
            f"Add patients, or make new folds with {option('folds', 5)}."
        )
    if not len(fold.val) or not len(fold.test):
        raise QuanvexError(f"Fold {fold.name!r} has too few patients to set any aside. Add patients.")
