"""Class folders, perhaps under split folders."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from pathlib import Path

from quanvex.data.entries import Entry, Listing, split_named, tidy
from quanvex.data.masks import find_masks
from quanvex.errors import QuanvexError, listing
from quanvex.images import is_image

_LITTER = re.compile(r"\..*|~\$.*|__MACOSX|@eaDir|\$RECYCLE\.BIN|System Volume Information|Thumbs\.db", re.IGNORECASE)
# A file with such a name that holds no image is damaged, and must be reported rather than passed over.
_IMAGE_NAME = re.compile(
    r".*\.(png|jpe?g|tiff?|bmp|webp|hei[cf]|gif|dcm|dicom|ima|nii(\.gz)?|jp2|p[gp]m|nrrd|mha)", re.IGNORECASE
)
_WRAPPER_WORDS = re.compile(
    r"images?|imgs?|pictures?|photos?|scans?|slices?|frames?|files?|data|dataset|cases?|class|all|raw|originals?|processed"
    r"|resized|cropped|png|jpe?g|tiff?|dicom|dcm|nifti"
)


def walk(root: Path) -> Iterator[Path]:
    """Every file below `root`, through links too, without system litter."""

    def fail(error: OSError) -> None:
        raise QuanvexError(f"Cannot read the folder {error.filename}: {error.strerror}.")

    for folder, folders, files in os.walk(root, onerror=fail, followlinks=True):
        here = Path(folder)
        above = {path.resolve() for path in [here, *here.parents]} if folders else set()
        folders[:] = sorted(n for n in folders if not _LITTER.fullmatch(n) and (here / n).resolve() not in above)
        yield from (here / name for name in sorted(files) if not _LITTER.fullmatch(name))


def seems_image(path: Path) -> bool:
    return bool(_IMAGE_NAME.fullmatch(path.name)) or is_image(path)


def image_files(root: Path) -> list[Path]:
    return list(filter(seems_image, walk(root)))


def read_folders(root: Path) -> Listing:
    """Entries for `class/...`, `split/class/...` or `class/split/...`. Images outside class folders have no label."""
    names = {path: path.relative_to(root) for path in walk(root)}
    images = [path for path in names if seems_image(path)]
    masks = find_masks({path: names[path].as_posix() for path in images})
    files = {path: names[path].parts[:-1] for path in images if path not in masks}
    if not files:
        raise QuanvexError(f"{root} holds no image. It needs one subfolder per class, or a table called labels.csv.")
    folders = set(files.values())
    splits = _split_folders({part for parts in folders for part in parts})
    depths = {parts: next((d for d, part in enumerate(parts) if part in splits), None) for parts in folders}
    above_splits = {parts[:depth] for parts, depth in depths.items() if depth is not None}
    if above_splits and (outside := sorted("/".join(p) for p, depth in depths.items() if p and depth is None)):
        raise QuanvexError(
            f"{root} has split folders, but the images in {listing(outside)} are in none. Move them into one, or away."
        )

    meanings = {}
    for parts, depth in depths.items():
        split, rest = "", parts
        if depth is not None:  # folders above the split are classes if they differ, and a mere wrapper if not
            split, rest = splits[parts[depth]], parts[: depth * (len(above_splits) > 1)] + parts[depth + 1 :]
        meanings[parts] = split, tidy(rest[0]) if rest else "", rest[1:]

    below = defaultdict(list)
    for _, label, rest in meanings.values():
        below[label].append(rest)
    shared = _wrappers(below)
    entries = []
    for path, parts in files.items():
        split, label, rest = meanings[parts]
        series = "".join(rest[shared[label] :][:1])
        entries.append(Entry(path.relative_to(root).as_posix(), path, label=label, split=split, series=series))
    found = Listing(entries)
    found.left_out("look like masks", (names[path] for path in masks))
    found.left_out("are not images", (names[path] for path in names.keys() - set(images)))
    return found


def _wrappers(below: dict[str, list[tuple[str, ...]]]) -> dict[str, int]:
    """Count the folders that all of a class's images lie in and that say nothing, such as `images`.

    The next folder is a series. A class's only subfolder is one too if it has a name of its own, as a patient's has.
    """
    chains = {label: os.path.commonprefix(folders) for label, folders in below.items() if label}  # noqa: RUF071 - parts

    def says_nothing(folder: str, label: str) -> bool:
        if all(folder in chain for chain in chains.values()):
            return True
        if any(map(str.isdigit, folder)):  # As in `grade_1/case_1`, unless the class's folder lies in itself.
            return folder.casefold() == label.casefold() and not label.isdigit()
        words = set(re.findall(r"[^\W_]+", folder.casefold())) - set(re.findall(r"[^\W_]+", label.casefold()))
        return all(map(_WRAPPER_WORDS.fullmatch, words))

    counts = {label: len(list(takewhile(partial(says_nothing, label=label), chain))) for label, chain in chains.items()}
    return counts | {"": 0}


def _split_folders(names: set[str]) -> dict[str, str]:
    """The split that each name stands for. One word of a name is enough, as in ISIC_train, if its partner is there."""
    splits = {name: split_named(name) for name in names if split_named(name)}
    partners: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for name in names:
        words = re.split(r"[ _.-]+", name)
        for at, word in enumerate(words):
            if split_named(word):
                partners[*words[:at], "", *words[at + 1 :]][name] = split_named(word)
    for family in partners.values():
        if "train" in family.values() and len(set(family.values())) > 1:
            splits |= family
    return splits
