"""A table of what each part of the split holds. It names only subgroups that are safe to pass on."""

import numpy as np
import pandas as pd

from quanvex.reporting import cells, sentences
from quanvex.reporting.cells import Cell
from quanvex.stats.subgroups import LEAST_PATIENTS, masks_of
from quanvex.study.run import RunResult

Parts = dict[str, list[int]]  # the rows of each part, by its title


def characteristics(run: RunResult) -> pd.DataFrame:
    """Count the samples, patients, classes and subgroups of each part: of the one fold, or of each fold's test set."""
    samples = run.samples
    if len(run.folds) == 1:
        (fold,) = run.folds.values()
        parts = {title: fold[part] for part, title in sentences.parts_of_a_fold(run).items()}
    else:
        parts = {f"Test fold {number}": fold["test"] for number, fold in enumerate(run.folds.values(), start=1)}
    parts["All"] = sorted({row for fold in run.folds.values() for rows in fold.values() for row in rows})

    rows = [_counts("Samples", parts, np.arange(len(samples)))]
    if run.patient_count:
        rows.append(_counts(sentences.patient_plural(run).capitalize(), parts, samples["patient"].to_numpy()))
    groups = samples["group"].to_numpy()
    rows.append(_counts("Groups", parts, groups))
    for label, name in enumerate(run.classes):
        rows.append(_shares(f"Class: {name}", parts, (samples["label"] == label).to_numpy()))
    for column, values in run.subgroup_table.items():
        masks = masks_of(values.where(np.isin(np.arange(len(samples)), parts["All"])), groups)
        sizes = [len(set(groups[part][mask[part]])) for mask in masks.values() for part in parts.values()]
        # If one small cell were blanked alone, a reader could work it out from the others.
        safe_parts = {"All": parts["All"]} if any(0 < size < LEAST_PATIENTS for size in sizes) else parts
        rows += [_shares(f"{column}: {name}", safe_parts, mask) for name, mask in masks.items()]
    return pd.DataFrame(rows).fillna("")


def _counts(title: str, parts: Parts, values: np.ndarray) -> dict[str, str | Cell]:
    """Make a row with the number of different values in each part. An empty text is none."""
    counts = {name: cells.number(len(set(values[rows].tolist()) - {""})) for name, rows in parts.items()}
    return {"Characteristic": title, **counts}


def _shares(title: str, parts: Parts, mask: np.ndarray) -> dict[str, str | Cell]:
    shares = {name: cells.share_of(int(mask[rows].sum()), len(rows)) for name, rows in parts.items()}
    return {"Characteristic": title, **shares}
