"""Tell masks from scans. Masks exist mostly for the ill, so as samples they would give the class away."""

import os
import re
from collections import defaultdict
from collections.abc import Container, Mapping
from pathlib import Path

import numpy as np

from quanvex.data.preprocessing import grey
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
_MOST_LEVELS = 32


def find_masks(files: Mapping[Path, str], listed: Container[Path] = ()) -> set[Path]:
    """Return the masks among these files, each given with its name. Where there is nothing else, none is a mask.

    The user has `listed` some files one by one, so no name alone makes a mask of those.
    """
    parts = {path: name.split("/") for path, name in files.items()}
    shared = len(os.path.commonprefix([names[:-1] for names in parts.values()]))  # noqa: RUF071 - of parts
    named = {path for path, names in parts.items() if _FILE.fullmatch(names[-1])}
    # Where all the files of a folder are so named, they may be a class's scans, such as `liver_seg4.png`.
    with_scans = {path.parent for path in files.keys() - named}
    masks = set()
    by_words = defaultdict(list)
    for path, names in parts.items():
        by_name = (path in named and path.parent in with_scans) or any(map(_FOLDER.fullmatch, names[shared:-1]))
        if by_name and path not in listed:
            masks.add(path)
        else:
            by_words[_telling_words("/".join(names[shared:]))].append(path)
    if len(by_words) > 1:
        drawn = {words for words, paths in by_words.items() if _mostly_drawn(paths)}
        # If the images without such a word are drawn too, that is how this data set looks.
        if () not in drawn and len(drawn) < len(by_words):
            masks.update(path for words in drawn for path in by_words[words])
    return masks if len(masks) < len(files) else set()


def _telling_words(name: str) -> tuple[str, ...]:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return tuple(sorted(word.lower() for word in words if _WORD.fullmatch(word.lower())))


def _mostly_drawn(paths: list[Path]) -> bool:
    sample = paths[:: 1 + len(paths) // (_SAMPLED + 1)]
    return 2 * sum(map(_is_drawn, sample)) > len(sample)


def _is_drawn(path: Path) -> bool:
    """Say whether a file has few grey levels, or nearly so, with the blurred edges that JPEG leaves."""
    try:
        count = read_header(path).frames
        pixels = np.concatenate([grey(frame).ravel() for frame in read_frames(path, range(0, count, 1 + count // 8))])
    except ImageError:
        return False
    if len(np.unique(pixels)) <= _MOST_LEVELS:
        return True
    # The darkest tenth of the range is the background. A few narrow bands must hold most of what is marked, and
    # some of it must be bright: in a dark scan, the tissue fills a few bands far below its highlights.
    counts, _ = np.histogram(pixels, 100, (pixels.min() + 0.1 * np.ptp(pixels), pixels.max()))
    return bool(np.sort(counts)[-6:].sum() > 0.6 * counts.sum() and counts[-15:].sum() > 0.05 * counts.sum())
