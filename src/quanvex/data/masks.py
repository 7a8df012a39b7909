"""Tell masks from scans. Masks exist mostly for the ill, so as samples they would give the class away."""

import os
import re
from collections import defaultdict
from collections.abc import Container, Mapping
from pathlib import Path

import numpy as np

from quanvex.data.preprocessing import grey
from quanvex.data.thinning import thinned
from quanvex.images import ImageError, read_frames, read_header

# These names settle it: a folder such as `masks` or `lung masks`, and a file such as `7_mask.png` or `seg-7.nii.gz`.
_FOLDER = re.compile(r"mask|segs?|segmentations?|(.*[ _-])?masks", re.IGNORECASE)
_FILE = re.compile(r"((.*[ _.-])?(mask|seg|segmentation)([ _-]?\d+)?)(\.[a-z]\w*)*", re.IGNORECASE)
# These words also occur in the names of scans, so the pixels have to agree.
_WORD = re.compile(
    r".*mask.*|msk|m|.*segs?|segment\w*|gt|\w*truths?|label\w*|lbl|anno\w*|rois?|lesions?|nodules?|tumou?rs?|manual"
    r"|contours?|outlines?|delineations?|superpixels|bin|binary|targets?"
)
_SAMPLED = 7  # files
_MOST_LEVELS = 32  # of grey in a mask


def find_masks(files: Mapping[Path, str], listed: Container[Path] = ()) -> set[Path]:
    """Return the masks among these files, each given with its name. Where there is nothing else, none is a mask.

    The user has `listed` some files one by one, so no name alone makes a mask of those.
    """
    parts_of = {path: name.split("/") for path, name in files.items()}
    # The folders that all files lie in tell none from another.
    common_depth = len(os.path.commonprefix([parts[:-1] for parts in parts_of.values()]))  # noqa: RUF071 - of parts
    named_as_masks = {path for path, parts in parts_of.items() if _FILE.fullmatch(parts[-1])}
    # Where all the files of a folder are so named, they may be a class's scans, such as `liver_seg4.png`.
    folders_with_scans = {path.parent for path in files.keys() - named_as_masks}
    masks = set()
    by_words = defaultdict(list)
    for path, parts in parts_of.items():
        by_file_name = path in named_as_masks and path.parent in folders_with_scans
        by_folder_name = any(map(_FOLDER.fullmatch, parts[common_depth:-1]))
        if (by_file_name or by_folder_name) and path not in listed:
            masks.add(path)
        else:
            by_words[_telling_words("/".join(parts[common_depth:]))].append(path)
    if len(by_words) > 1:
        drawn = {words for words, paths in by_words.items() if _mostly_drawn(paths)}
        # If the images without such a word are drawn too, that is how this data set looks.
        if () not in drawn and len(drawn) < len(by_words):
            for words in drawn:
                masks.update(by_words[words])
    if len(masks) == len(files):
        return set()
    return masks


def _telling_words(name: str) -> tuple[str, ...]:
    """Return the words of a name that suggest a mask. Capitals part words too, as in `labelsTr`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return tuple(sorted(word.lower() for word in words if _WORD.fullmatch(word.lower())))


def _mostly_drawn(paths: list[Path]) -> bool:
    """Say whether most of an even sample of these files look like drawn masks."""
    sample = thinned(paths, _SAMPLED + 1)
    drawn = [path for path in sample if _is_drawn(path)]
    return len(drawn) > len(sample) / 2


def _is_drawn(path: Path) -> bool:
    """Say whether a file has few grey levels, or nearly so, with the blurred edges that JPEG leaves."""
    try:
        count = read_header(path).frames
        frames = read_frames(path, range(0, count, 1 + count // 8))  # at most eight
        pixels = np.concatenate([grey(frame).ravel() for frame in frames])
    except ImageError:
        return False
    if len(np.unique(pixels)) <= _MOST_LEVELS:
        return True
    # The darkest tenth of the range is the background. A few narrow bands must hold most of what is marked, and
    # some of it must be bright: in a dark scan, the tissue fills a few bands far below its highlights.
    counts, _ = np.histogram(pixels, 100, (pixels.min() + 0.1 * np.ptp(pixels), pixels.max()))
    in_fullest_bands, in_brightest_bands = np.sort(counts)[-6:].sum(), counts[-15:].sum()
    return bool(in_fullest_bands > 0.6 * counts.sum() and in_brightest_bands > 0.05 * counts.sum())
