"""Each image's class: where it comes from, how it is spelled, and what cannot be one."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

import pandas as pd

from quanvex.data.entries import one_spelling, spelling_key
from quanvex.data.public import PUBLIC_SETS
from quanvex.errors import QuanvexError, listing, option

# `None` is left out, since it is a class in many tables: no finding.
_NOT_KNOWN = re.compile(
    r"n[/.\\ ]?a|nan|null|<na>|unknown|unlabell?ed|missing|tbd|todo|not ?(available|applicable|known)"
    r"|[\W_]*|.*\?|\?.*"
)
_SIGNS = re.compile(r"[-+±]+")
_ARCHIVE_PART = re.compile(r"(.*[ _-])?(part|batch|chunk|shard|fold|subset|images?|disk)[ _-]?\d+", re.IGNORECASE)
# As MedMNIST names its sizes, and as browsers and file managers name a second copy.
_COPY_OF = r"(copy of )?{}([_-](28|64|128|224))?([ _-]*(copy|\(\d+\))|[ _-]\d)*\.npz(\.\d+)?"


def class_key(label: str) -> str:
    """Return what labels share if they differ only in case, quotes, a closing stop or what lies between words."""
    key = spelling_key(label.strip("'\"`").rstrip(".,;:!") or label)
    # A hyphen counts as a space between letters alone, since elsewhere it may be a sign.
    return re.sub(r"(?<=[^\W\d_])[ _-]+(?=[^\W\d_])|_", " ", key)


def is_not_known(label: str) -> bool:
    """Say whether a label is a word such as `n/a` or `unknown`, or holds no letter at all."""
    return bool(_NOT_KNOWN.fullmatch(class_key(label))) and not re.search(r"\w\s*\?", label)


def settle_labels(images: pd.DataFrame, known: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return each image's label, from its table, its file or its folder, and a note on each that was spelled otherwise.

    `known` are a stored run's classes.
    """
    in_table = images["origin"] != ""
    file_labels = _file_labels(images, known)
    # A table decides. Without one a file's own label does, since such files come in folders named for other things.
    in_folder = ~in_table & (file_labels == "")
    labels = images["label"].where(in_table | in_folder, file_labels)
    _require_single_classes(labels[in_table & ~labels.isin(["", *known])], images["origin"])
    folders = sorted(set(labels[in_folder]) - {""})
    if len(folders) > 1 and all(map(_ARCHIVE_PART.fullmatch, folders)):
        raise QuanvexError(
            f"The folders {listing(folders, 4)} look like the parts of an archive, and not like classes. Give the "
            "table that holds the labels as DATA. If they are classes, name the folders after them."
        )
    settled = one_spelling(labels, class_key)
    changed = sorted({(written, label) for written, label in zip(labels, settled, strict=True) if written != label})
    return settled, [f"Read the label {written!r} as {label!r}." for written, label in changed]


def _file_labels(images: pd.DataFrame, known: Sequence[str]) -> pd.Series:
    """Return the labels that files hold, with a MedMNIST set's numbers as names unless the numbers are `known`."""
    labels = images["header_label"].copy()
    for file, rows in images[images["format"] == "MedMNIST"].groupby("file"):
        for name, public in PUBLIC_SETS.items():
            named = re.fullmatch(_COPY_OF.format(name), PurePosixPath(str(file)).name, re.IGNORECASE)
            if named and set(rows["header_label"]).isdisjoint(known):
                names = {str(number): label for number, label in enumerate(public.classes)}
                labels[rows.index] = rows["header_label"].replace(names)
    return labels


def _require_single_classes(labels: pd.Series, origins: pd.Series) -> None:
    """Refuse a table's labels that say "not known", or that list several findings."""

    def refuse(wrong: list[str], problem: str) -> None:
        if wrong:
            rows = listing(origins[labels.index[labels.isin(wrong)]].unique())
            raise QuanvexError(f"In {rows} of the table, the label {listing(map(repr, wrong), 4)} {problem}")

    keys = {label: class_key(label) for label in labels.unique()}
    # A dash is a class beside a plus sign, and otherwise stands for no entry.
    signs = {key for key in keys.values() if _SIGNS.fullmatch(key)}
    signs_are_classes = any("+" in key for key in signs)
    not_known = [label for label, key in keys.items() if _NOT_KNOWN.fullmatch(key)]
    if signs_are_classes:
        not_known = [label for label in not_known if keys[label] not in signs]
    refuse(
        not_known,
        "says that the class is not known. Fill it in or remove the row. If it is a class, give it another name.",
    )
    refuse(
        with_several_findings(list(keys)),
        f"holds several findings. Name the one to detect with {option('positive')}, and all other images are the "
        "other class.",
    )


def with_several_findings(labels: list[str]) -> list[str]:
    """Return the labels that join several findings, such as `Mass|Nodule`."""
    findings = {label: {class_key(part.strip(" []")) for part in re.split("[|;,]", label)} - {""} for label in labels}
    single_findings = {finding for parts in findings.values() if len(parts) == 1 for finding in parts}
    several = []
    for label, parts in findings.items():
        if len(parts) < 2 or re.fullmatch(r"\d+,\d+", label):  # That is a number with a decimal comma.
            continue
        # A comma may be part of a name, as in "carcinoma, ductal". It joins findings if each is also a label by itself.
        if "|" in label or parts <= single_findings or (";" in label and parts & single_findings):
            several.append(label)
    return several
