"""When two registered thumbnails count as copies or as near-identical slices."""

from typing import NamedTuple

import numpy as np

from quanvex.data.copies.registration import agreement, coarse_correlation, flipped, whole_correlation

_SMALL, _TINY = 256, 48  # pixels on the shorter side of an image
_SAME = 0.98  # a correlation


class Decision(NamedTuple):
    agreement: float
    copies: bool


def decide(
    fixed: np.ndarray, moving: np.ndarray, transform: np.ndarray, outline: np.ndarray, *, strangers: bool, lone: bool
) -> Decision:
    """`strangers` are of two known patients. A `lone` pair looks alike where few other images look like it."""
    score = agreement(fixed, moving, transform, outline)
    side = min(fixed["size"].min(), moving["size"].min())
    # Turning or compressing a small image costs it more of its detail.
    if score >= (0.75 if side < _SMALL and not strangers else 0.85):
        return Decision(score, True)
    if (unmoved := flipped(moving, transform)) is None or (glance := coarse_correlation(fixed, unmoved)) < _SAME:
        return Decision(score, False)
    # Neighbouring slices lie in one place, are the same at a glance, and share a part of their detail.
    if side < _TINY:
        least = 0.7
    elif lone:
        least = 0.45
    else:
        least = 0.6
    if score >= least and not strangers:
        return Decision(score, True)
    # An image that is nearly all outline, such as a drawing, has to be the same throughout.
    return Decision(score, glance >= 0.995 and whole_correlation(fixed, unmoved) >= _SAME)
