"""Tell masks from scans. Masks exist mostly for the ill, so as samples they would give the class away."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from quanvex.data.preprocessing import grey
from quanvex.images import ImageError, read_frames, read_header

# These names settle it: a folder such as `masks` or `lung masks`, and a file such as `7_mask.png` or `seg-7.nii.gz`.
_FOLDER = re.compile(r"mask|segs?|segmentations?|(.*[ _-])?masks", re.IGNORECASE)
_FILE = re.compile(r"((.*[ _.-])?(mask|seg|segmentation)([ _-]?\d+)?)(\.[a-z]\w*)*", re.IGNORECASE)
# These words also occur in the names of scans, so the pixels have to agree.
_WORD = re.compile(
    r".*masks?|segs?|segment\w*|gt|(ground)?truths?|label\w*|anno\w*|rois?|lesions?|manual|contours?|outlines?"
    r"|delineations?|superpixels|tumou?rs?|ho"
)
_SAMPLED = 7  # files
_MOST_LEVELS = 32


def find_masks(files: Mapping[Path, str]) -> set[Path]:
    """Return the masks among these files, each given with its name. Where there is nothing else, none is a mask."""
    parts = {path: name.split("/") for path, name in files.items()}
    shared = len(os.path.commonprefix([names[:-1] for names in parts.values()]))  # noqa: RUF071 - of parts
    masks = set()
    by_words = defaultdict(list)
    for path, (*folders, file) in parts.items():
        if _FILE.fullmatch(file) or any(map(_FOLDER.fullmatch, folders[shared:])):
            masks.add(path)
        else:
            by_words[_telling_words("/".join([*folders[shared:], file]))].append(path)
    if len(by_words) > 1:
        drawn = {words for words, paths in by_words.items() if _mostly_drawn(paths)}
        # If the images with the plainest names are drawn too, that is how this data set looks.
        if min(by_words, key=len) not in drawn:
            masks.update(path for words in drawn for path in by_words[words])
    return masks if len(masks) < len(files) else set()


def _telling_words(name: str) -> tuple[str, ...]:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return tuple(sorted(word.lower() for word in words if _WORD.fullmatch(word.lower())))


def _mostly_drawn(paths: list[Path]) -> bool:
    sample = paths[:: -(-len(paths) // _SAMPLED)]
    return 2 * sum(map(_is_drawn, sample)) > len(sample)


def _is_drawn(path: Path) -> bool:
    """Say whether a file has few grey levels, or is black and white with the blurred edges that JPEG leaves."""
    try:
        count = read_header(path).frames
        pixels = np.concatenate([grey(frame).ravel() for frame in read_frames(path, range(0, count, 1 + count // 8))])
    except ImageError:
        return False
    marked = pixels[pixels > 0.15 * pixels.max()]
    return len(np.unique(pixels)) <= _MOST_LEVELS or bool(np.mean(marked > 0.85 * pixels.max()) > 0.8)
