"""A model's scores within subgroups, such as sites or bands of age."""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd

from quanvex.stats.predictions import Predictions
from quanvex.stats.resampling import Scores, score

LEAST_PATIENTS = 10  # of a subgroup that is named in what people pass on
JOINED = "all others"

_MOST_LISTED = 100  # subgroups of one column, where none is joined


@dataclass(frozen=True)
class Subgroup:
    """One subgroup's held-out samples, and a model's scores on them.

    Attributes:
        by: The column, such as "site".
        name: Its value, a band of its numbers, or "all others" for small subgroups that were joined.
        samples: The number of samples.
        groups: The number of patients or groups of copies.
        scores: Every metric with its interval.
    """

    by: str
    name: str
    samples: int
    groups: int
    scores: Scores


def score_subgroups(predictions: Predictions, subgroups: pd.DataFrame, *, safe: bool = True) -> list[Subgroup]:
    """Score each category of each column of `subgroups`, which has a row for each sample.

    If they are to be `safe` to pass on, those of under ten patients are joined, and with the next smallest until they
    have ten. Merely leaving one out would let a reader work it out from the total.
    """
    scored = []
    for column, values in subgroups.items():
        masks = masks_of(values, predictions.groups if safe else None)
        for name, mask in itertools.islice(masks.items(), None if safe else _MOST_LISTED):
            part = predictions.only(mask)
            scored.append(Subgroup(str(column), name, len(part.labels), int(part.groups.max()) + 1, score(part)))
    return scored


def masks_of(values: pd.Series, groups: np.ndarray | None) -> dict[str, np.ndarray]:
    """Return which samples each category has. With each sample's patient as `groups`, small categories are joined."""
    masks = {str(name): (values == name).to_numpy() for name in values.cat.categories}
    masks = {name: mask for name, mask in masks.items() if mask.any()}
    return masks if groups is None else _with_small_ones_joined(masks, groups)


def _with_small_ones_joined(masks: dict[str, np.ndarray], groups: np.ndarray) -> dict[str, np.ndarray]:
    def patients(mask: np.ndarray) -> int:
        return len(np.unique(groups[mask]))

    named = dict(masks)
    joined = named.pop(JOINED, np.zeros(len(groups), bool)).copy()  # The user may have such a subgroup too.
    for name in sorted(named, key=lambda name: patients(masks[name])):
        if patients(masks[name]) >= LEAST_PATIENTS and not 0 < patients(joined) < LEAST_PATIENTS:
            break
        joined |= named.pop(name)
    return named | {JOINED: joined} if named and joined.any() else named
