"""How well do an image's size, format, header or subgroup alone give its class away?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import chi2_contingency

from quanvex.data.dataset import Dataset, LabelledRows

_SIZE = "size or format"
_MOST_WINDOWS = 16
_LEAST_GAIN = 0.1  # in balanced accuracy, over chance


@dataclass(frozen=True)
class Shortcut:
    """How well one cue predicts the class, and whether that is more than chance."""

    cue: str  # such as "scanner"
    balanced_accuracy: float  # from the cue alone, on groups that the rule has not seen
    chance: float
    unusual: int  # images that differ from the commonest value of the cue
    unusual_class: str  # the class most over-represented among them
    unusual_in_class: int
    found: bool

    def __str__(self) -> str:
        score = f"a balanced accuracy of {self.balanced_accuracy:.1%} (chance is {self.chance:.1%})"
        alone = "image size and format alone give" if self.cue == _SIZE else f"the {self.cue} alone gives"
        if not self.found:
            return f"No shortcut found: {alone} {score}."
        return (
            f"Shortcut: {alone} {score}. Of the {self.unusual:,} images of unusual {self.cue}, "
            f"{self.unusual_in_class:,} are {self.unusual_class}. A model may learn the source and not the disease."
        )


def find_shortcuts(dataset: Dataset) -> list[Shortcut]:
    """Check size and format, and each field of the headers in which the images differ."""
    images = dataset.images
    sizes = images.groupby(["format", "width", "height"]).ngroup().to_numpy()
    fields = {
        "modality": images["header_modality"],
        "image type": images["image_type"],
        "display window": _window_kinds(images["display_window"]),
        "scanner": images["scanner"],
    }
    kinds = {cue: pd.factorize(values)[0] for cue, values in fields.items()}
    checked = [_check(dataset, cue, exact, np.zeros_like(exact)) for cue, exact in kinds.items() if exact.any()]
    return [*checked, _check(dataset, _SIZE, sizes, pd.factorize(images["format"])[0])]


def predicting_columns(samples: LabelledRows, subgroups: pd.DataFrame) -> list[str]:
    """Return a warning for each column of the samples' subgroups that predicts their class by itself."""
    warnings = []
    for name, values in subgroups.items():
        kinds = pd.factorize(values)[0]
        if len(samples.classes) > 1 and kinds.any():
            shortcut = _check(samples, str(name), kinds, np.zeros_like(kinds))
            if shortcut.found and shortcut.balanced_accuracy > shortcut.chance + _LEAST_GAIN / 2:
                warnings.append(
                    f"Shortcut: {name} alone predicts the label, with a balanced accuracy of "
                    f"{shortcut.balanced_accuracy:.1%} (chance is {shortcut.chance:.1%}). A model may learn {name} and "
                    "not the disease, so read the scores within each subgroup."
                )
    return warnings


def _window_kinds(windows: pd.Series) -> pd.Series:
    """Name each window. Where scanners fit one to each image, the name is the quartiles of its centre and width."""
    numbers = pd.DataFrame([window or (np.nan, np.nan) for window in windows])
    if len(numbers.drop_duplicates()) > _MOST_WINDOWS:
        numbers = np.ceil(4 * numbers.rank(pct=True))
    return numbers.groupby([0, 1], dropna=False).ngroup()


def _check(dataset: LabelledRows, cue: str, exact: np.ndarray, broad: np.ndarray) -> Shortcut:
    """Predict each image's class from other groups' images of its `exact` kind, or its `broad` one if that is rare."""
    labels, classes = dataset.labels, len(dataset.classes)
    kinds = pd.factorize(np.where(np.bincount(exact)[exact] < 5, -1 - broad, exact))[0]
    in_group = pd.factorize(kinds * len(dataset) + dataset.groups)[0]

    def tally(keys: np.ndarray) -> np.ndarray:
        counts = np.zeros((keys.max() + 1, classes))
        np.add.at(counts, (keys, labels), 1)
        return counts

    totals = np.bincount(labels, minlength=classes)
    # The share of each class's images that are of an image's kind, leaving out the image's own group.
    of_kind = tally(kinds)[kinds] - tally(in_group)[in_group]
    rates = of_kind / np.maximum(totals - tally(dataset.groups)[dataset.groups], 1)
    best = rates == rates.max(1, keepdims=True)
    credit = best[np.arange(len(labels)), labels] / best.sum(1)  # a tie is a guess
    score = float(np.mean(np.bincount(labels, credit, classes) / totals))

    unusual = exact != np.bincount(exact).argmax()
    among = np.bincount(labels[unusual], minlength=classes)
    worst = int((among / totals).argmax())
    # Tested on one image per group and kind, since a patient's slices are not independent.
    _, first = np.unique(in_group, return_index=True)

    def chance_of(values: np.ndarray, *, correction: bool) -> float:
        return chi2_contingency(pd.crosstab(values[first], labels[first]), correction=correction).pvalue

    predicts = score > 1 / classes + _LEAST_GAIN and chance_of(kinds, correction=False) < 0.05
    found = predicts or chance_of(unusual, correction=True) < 0.001
    return Shortcut(cue, score, 1 / classes, int(unusual.sum()), dataset.classes[worst], int(among[worst]), bool(found))
