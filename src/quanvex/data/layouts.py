"""What each level of a tree of folders stands for: a wrapper, a split, a class, a subtype or a patient."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from quanvex.data.entries import split_named, tidy
from quanvex.errors import QuanvexError, listing, option

_WRAPPER_WORDS = re.compile(
    r"images?|imgs?|pictures?|photos?|scans?|slices?|frames?|files?|data|dataset|cases?|class|all|raw|originals?|processed"
    r"|resized|cropped|png|jpe?g|tiff?|dicom|dcm|nifti"
)
# `pT1` is a tumour's stage.
_PATIENT = re.compile(
    r"(?!(?-i:pT))(patient|participant|subject|subj?|case|pat|pt|p|id)[ _-]?\d+\w*|\d{3,}", re.IGNORECASE
)
_SURELY_A_PATIENT = re.compile(r"(patient|participant|subject|subj?|case)[ _-]?\d+\w*|\d{3,}", re.IGNORECASE)
_DIAGNOSIS = re.compile(
    r".*(oma|osis|itis|plasia|pathy|tumou?r|cancer|cyst|grade|type|stage|invasive|situ|ductal|lobular|squamous|adeno|viral"
    r"|bacterial|covid|benign|malignant|normal|healthy|positive|negative)s?(\b|_|\d).*|[01]",
    re.IGNORECASE,
)
# The folders within one patient's have such names.
_PART_OF_A_PATIENT = re.compile(
    r"(visit|study|exam|series|session|ses|scan|acq|run|day|week|month|year|time|acc|view|slice|img|image|st|se|sr|t|v|s)"
    r"s?[ _-]?\d*|left|right|[lr]|o[ds]|ct|mri?|pet|us|t[12]\w*|flair|dwi|adc|anat|func|axial|coronal|sagittal|cc|mlo"
    r"|frontal|lateral|pre|post|baseline|follow.?up|\d+x|dicom|nifti|\d+(\.\d+){3,}|.*(19|20)\d\d\W?[01]\d\W?[0-3]\d.*"
    r"|\d\d?\W\d\d?\W\d{2,4}\b.*",
    re.IGNORECASE,
)
_CONTROL = re.compile(r"controls?|ctrl|placebo|sham|reference|untreated", re.IGNORECASE)
_MOST_SUBTYPES = 12  # of a class
_LEAST_UNNAMED_PATIENTS = 24
_LEAST_NUMBERED_PATIENTS = 12  # Fewer folders such as `1` or `grade_2` may be classes.

Chain = tuple[str, ...]  # the folders from the root down to a file


class Place(NamedTuple):
    """What a file's folders say about it."""

    split: str
    label: str
    series: str  # the first folder below its class that says anything
    below_subtype: str  # the next one, which is the patient's if `series` is a subtype


class Layout(NamedTuple):
    """The place of each chain of folders, and sentences for the researcher on how they were read."""

    places: dict[Chain, Place]
    hints: list[str]


class _Levels(NamedTuple):
    split: str
    folders: Chain  # the others, of which the first is the class


def read_layout(root: Path, chains: Collection[Chain], classes: Collection[str]) -> Layout:
    """Work out what each chain of folders stands for. `classes` are a stored run's."""
    levels, hints = _without_splits(root, chains), []
    while wrapper := _lone_wrapper([level.folders for level in levels.values()], classes):
        levels = {chain: level._replace(folders=level.folders[1:]) for chain, level in levels.items()}
        hints.append(f"Looked for the classes inside the folder {wrapper!r}.")
    if _patients_come_first([level.folders for level in levels.values()], classes):
        for chain, (split, folders) in levels.items():
            levels[chain] = _Levels(split, (*folders[1:2], *folders[:1], *folders[2:]))
        hints.append("The patients' folders lie above the class folders, and were read so. If not, give a label table.")

    subfolders_by_class = defaultdict(list)
    for _, folders in levels.values():
        subfolders_by_class[tidy(folders[0]) if folders else ""].append(folders[1:])
    wrappers = _count_wrappers(subfolders_by_class)
    below = {label: [chain[wrappers[label] :] for chain in found] for label, found in subfolders_by_class.items()}
    with_subtypes = {label for label, found in below.items() if label and _has_subtypes(found)}
    if with_subtypes:
        subtypes = sorted({chain[0] for label in with_subtypes for chain in below[label]})
        hints.append(
            f"The folders {listing(subtypes, 4)} were read as subtypes, and those in them as patients. "
            f"If not, give {option('patient_pattern')}."
        )

    places = {}
    for chain, (split, folders) in levels.items():
        label = tidy(folders[0]) if folders else ""
        series, patient = (*folders[1 + wrappers[label] :], "", "")[:2]
        places[chain] = Place(split, label, series, patient if label in with_subtypes else "")
    return Layout(places, hints)


def _without_splits(root: Path, chains: Collection[Chain]) -> dict[Chain, _Levels]:
    """Take each chain's split folder out of it, with any wrappers above that."""
    splits = split_folders({folder for chain in chains for folder in chain})
    siblings = defaultdict(set)
    for chain in chains:
        for depth, folder in enumerate(chain):
            siblings[chain[:depth]].add(folder)

    def is_split(chain: Chain, depth: int) -> bool:
        """Tell a split from the test group of a trial, which lies beside its controls and no training set."""
        beside = siblings[chain[:depth]]
        is_trial = any(map(_CONTROL.fullmatch, beside)) and "train" not in map(splits.get, beside)
        return chain[depth] in splits and not is_trial

    split_depths = {}
    for chain in chains:
        depths = [depth for depth in range(len(chain)) if is_split(chain, depth)]
        if depths:
            split_depths[chain] = depths[0]
    outside = sorted("/".join(chain) for chain in chains if chain and chain not in split_depths)
    if split_depths and outside:
        inside = sorted({"/".join(chain[: depth + 1]) for chain, depth in split_depths.items()})
        raise QuanvexError(
            f"{root} has split folders ({listing(inside, 3)}), but the images in {listing(outside)} are in none. Move "
            "them into one, or away. If such a folder is a class and no split, give it another name."
        )

    # The folders above the splits are classes if they differ, and a mere wrapper if they do not.
    classes_come_first = len({chain[:depth] for chain, depth in split_depths.items()}) > 1
    levels = {chain: _Levels("", chain) for chain in chains}
    for chain, depth in split_depths.items():
        above = chain[:depth] if classes_come_first else ()
        levels[chain] = _Levels(splits[chain[depth]], above + chain[depth + 1 :])
    return levels


def _lone_wrapper(chains: Sequence[Chain], classes: Collection[str]) -> str:
    """Return the one folder that holds all the others, unless it seems to be a class with its patients."""
    tops = {chain[0] for chain in chains if chain}
    inner = [chain[1:] for chain in chains if len(chain) > 1]
    if len(tops) != 1 or not inner or tops & set(classes):
        return ""
    names = {chain[0] for chain in inner}
    if len(names) == 1 and not _are_patients(names):
        return min(tops) if names & set(classes) or _lone_wrapper(inner, classes) else ""
    return min(tops) if not _are_patients(names) or _patients_come_first(inner, classes) else ""


def _are_patients(names: Collection[str]) -> bool:
    is_numbered = all(re.search(r"\d", name) for name in names)
    return all(map(_PATIENT.fullmatch, names)) or (is_numbered and len(names) >= _LEAST_NUMBERED_PATIENTS)


def _patients_come_first(chains: Sequence[Chain], classes: Collection[str]) -> bool:
    """Say whether many folders that are named as patients are have the same few subfolders, which are classes."""
    inner = [chain for chain in chains if chain]
    if not inner or min(map(len, inner)) < 2:
        return False
    first, second = ({chain[depth] for chain in inner} for depth in (0, 1))
    if first & set(classes) or second <= set(classes):
        return not first & set(classes)
    is_many = all(map(_SURELY_A_PATIENT.fullmatch, first)) or len(first) >= max(
        _LEAST_UNNAMED_PATIENTS, 4 * len(second)
    )
    if all(re.search(r"\d", name) and not _DIAGNOSIS.fullmatch(name) for name in first):
        is_many |= len(first) >= _LEAST_NUMBERED_PATIENTS or any(map(_DIAGNOSIS.fullmatch, second))
    are_visits = any(map(_PART_OF_A_PATIENT.fullmatch, second)) or (all(map(str.isdigit, second)) and "0" not in second)
    return is_many and 1 < len(second) < len(first) and not are_visits


def _has_subtypes(chains: Sequence[Chain]) -> bool:
    """Say whether a class's few subfolders hold patients' folders. In doubt they do not, which cannot leak."""
    if min(map(len, chains)) < 2:
        return False
    pairs = {chain[:2] for chain in chains}
    upper, lower = ({pair[depth] for pair in pairs} for depth in (0, 1))
    if len(upper) > _MOST_SUBTYPES:
        return False
    if all(map(_DIAGNOSIS.fullmatch, upper)) and not any(map(str.isdigit, upper)):
        return all(re.search(r"\d", name) and not _PART_OF_A_PATIENT.fullmatch(name) for name in lower)
    are_words = not any(re.search(r"\d", name) for name in upper)
    are_patients = all(_PATIENT.fullmatch(name) and not name.isdigit() for name in lower)
    return are_words and are_patients and len(lower) == len(pairs)


def patients_folder(file: Path, given: Path) -> Path:
    """Return the innermost folder of a file, from the `given` one down, that is no visit, series or the like."""
    folder = file.parent
    while folder != given and (
        _PART_OF_A_PATIENT.fullmatch(folder.name) or _WRAPPER_WORDS.fullmatch(folder.name.lower())
    ):
        folder = folder.parent
    return folder


def _count_wrappers(subfolders_by_class: Mapping[str, list[Chain]]) -> dict[str, int]:
    """Count for each class the folders that all its images lie in and that say nothing, such as `images`.

    The next folder is a series. A class's only subfolder is one too if it has a name of its own, as a patient's has.
    """
    chains = {
        label: os.path.commonprefix(subfolders)  # noqa: RUF071 - it compares whole names here
        for label, subfolders in subfolders_by_class.items()
        if label
    }

    def says_nothing(folder: str, label: str) -> bool:
        if all(folder in chain for chain in chains.values()):
            return True
        if any(map(str.isdigit, folder)):  # As in `grade_1/case_1`, unless the class's folder lies in itself.
            return folder.casefold() == label.casefold() and not label.isdigit()
        words = set(re.findall(r"[^\W_]+", folder.casefold())) - set(re.findall(r"[^\W_]+", label.casefold()))
        return all(map(_WRAPPER_WORDS.fullmatch, words))

    counts = {"": 0}
    for label, chain in chains.items():
        wrappers = list(takewhile(partial(says_nothing, label=label), chain))
        counts[label] = len(wrappers)
    return counts


def split_folders(names: Collection[str]) -> dict[str, str]:
    """Return the split that each name stands for, if any.

    One word of a name is enough if a partner differs in just that word, as `ISIC_train` and `ISIC_test` do.
    """
    splits = {name: split_named(name) for name in names if split_named(name)}
    partners: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for name in names:
        words = re.split(r"[ _.-]+", name)
        for position, word in enumerate(words):
            if split_named(word):
                other_words = (*words[:position], "", *words[position + 1 :])
                partners[other_words][name] = split_named(word)
    for partner_splits in partners.values():
        if "train" in partner_splits.values() and len(set(partner_splits.values())) > 1:
            splits |= partner_splits
    return splits
