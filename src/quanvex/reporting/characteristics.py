"""A table of what each part of the split holds. It names only subgroups that are safe to pass on."""

import numpy as np
import pandas as pd

from quanvex.reporting import cells, sentences
from quanvex.reporting.cells import Cell
from quanvex.stats.subgroups import masks_of
from quanvex.study.run import RunResult


def characteristics(run: RunResult) -> pd.DataFrame:
    """Count the samples, patients, classes and subgroups of each part: of the one fold, or of each fold's test set."""
    samples = run.samples
    if len(run.folds) == 1:
        (fold,) = run.folds.values()
        parts = {title: fold[part] for part, title in sentences.parts_of_a_fold(run).items()}
    else:
        parts = {f"Test fold {number}": fold["test"] for number, fold in enumerate(run.folds.values(), start=1)}
    parts["All"] = sorted({row for fold in run.folds.values() for rows in fold.values() for row in rows})

    traits = [(f"Class: {name}", (samples["label"] == label).to_numpy()) for label, name in enumerate(run.classes)]
    is_used, groups = np.isin(np.arange(len(samples)), parts["All"]), samples["group"].to_numpy()
    for column, values in run.subgroup_table.items():
        masks = masks_of(values.where(is_used), groups)
        traits += [(f"{column}: {name}", mask) for name, mask in masks.items()]

    table: dict[str, list[str] | list[Cell]] = {}
    table["Characteristic"] = ["Samples", sentences.patient_plural(run).capitalize(), "Groups", *dict(traits)]
    for title, rows in parts.items():
        part = samples.iloc[rows]
        sizes = [len(rows), len(set(part["patient"]) - {""}), part["group"].nunique()]
        shares = [cells.share_of(int(mask[rows].sum()), len(rows)) for mask in dict(traits).values()]
        table[title] = [*map(cells.number, sizes), *shares]
    if not run.patient_count:
        return pd.DataFrame(table).drop(index=1)
    return pd.DataFrame(table)
