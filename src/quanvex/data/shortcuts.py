"""How well do an image's size and format alone give its class away?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import chi2_contingency

from quanvex.data.dataset import Dataset

SHORTCUT = "Shortcut:"  # reports find this in stored runs by its wording


@dataclass(frozen=True)
class Shortcut:
    balanced_accuracy: float  # from size and format alone, on groups that the rule has not seen
    chance: float
    unusual: int  # images that differ from the commonest size and format
    unusual_class: str  # the class most over-represented among them
    unusual_in_class: int
    found: bool

    def __str__(self) -> str:
        score = f"give a balanced accuracy of {self.balanced_accuracy:.1%} (chance is {self.chance:.1%})"
        if not self.found:
            return f"No shortcut found: image size and format alone {score}."
        return (
            f"{SHORTCUT} image size and format alone {score}. Of the {self.unusual:,} images of unusual size or "
            f"format, {self.unusual_in_class:,} are {self.unusual_class}. "
            "A model may learn the source and not the disease."
        )


def find_shortcut(dataset: Dataset) -> Shortcut:
    """Predict each image's class from other groups' images of its kind. All rare sizes of a format are one kind."""
    images, labels, classes = dataset.images, dataset.labels, len(dataset.classes)
    exact = images.groupby(["format", "width", "height"]).ngroup().to_numpy()
    rare = np.bincount(exact)[exact] < 5
    kinds = pd.factorize(np.where(rare, -1 - pd.factorize(images["format"])[0], exact))[0]
    own = pd.factorize(kinds * len(dataset) + dataset.groups)[0]

    def tally(keys: np.ndarray) -> np.ndarray:
        counts = np.zeros((keys.max() + 1, classes))
        np.add.at(counts, (keys, labels), 1)
        return counts

    totals = np.bincount(labels, minlength=classes)
    rates = (tally(kinds)[kinds] - tally(own)[own]) / np.maximum(totals - tally(dataset.groups)[dataset.groups], 1)
    best = rates == rates.max(1, keepdims=True)
    credit = best[np.arange(len(labels)), labels] / best.sum(1)  # a tie is a guess
    score = float(np.mean(np.bincount(labels, credit, classes) / totals))

    unusual = exact != np.bincount(exact).argmax()
    among = np.bincount(labels[unusual], minlength=classes)
    worst = int((among / totals).argmax())
    # Tested on one image per group and kind, since a patient's slices are not independent.
    _, first = np.unique(own, return_index=True)
    table = pd.crosstab(unusual[first], labels[first])
    found = score > 1 / classes + 0.1 or (min(table.shape) > 1 and chi2_contingency(table).pvalue < 0.001)
    return Shortcut(score, 1 / classes, int(unusual.sum()), dataset.classes[worst], int(among[worst]), bool(found))
