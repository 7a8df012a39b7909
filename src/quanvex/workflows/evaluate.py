"""A saved model on an external labelled set."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from quanvex.data.cases import as_cases
from quanvex.data.dataset import Dataset, load_dataset
from quanvex.data.signatures import recognised
from quanvex.data.survey import OK
from quanvex.errors import QuanvexError, listing
from quanvex.files import private_folder, require_replaceable, write, write_csv, write_json
from quanvex.models.saved import FORMAT, load_signatures
from quanvex.progress import Reporter
from quanvex.report import tables
from quanvex.report.evaluation import evaluation_page
from quanvex.report.html import OPENING
from quanvex.stats.metrics import confusion
from quanvex.stats.resampling import Predictions, estimates
from quanvex.workflows.predict import Model, load

COPY = "a copy of a training image"
NEAR_COPY = "shares a patient or group with a copy of a training image"
OTHER_CLASS = "its class is not one of the model's"

_OPENINGS = {"html": OPENING, "csv": "image,patient,label,status,", "json": '{\n "evaluation"'}


@dataclass(frozen=True, eq=False)
class Evaluation:
    page: Path
    results: dict[str, Any]  # as in evaluation.json
    predictions: pd.DataFrame  # as in evaluation.csv

    @property
    def table(self) -> pd.DataFrame:
        return tables.scores([self.results])


def evaluate(
    run: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    model: str | None = None,
    variant: str | None = None,
    patient_pattern: str | None = None,
    skip_unreadable: bool = False,
    device: str = "cpu",
    quiet: bool = False,
) -> Evaluation:
    """Score a run's model on all of DATA, except copies of its training images and whatever is grouped with those.

    Writes `evaluation.html`, `evaluation.json` and `evaluation.csv` into the folder `out`.
    """
    reporter, folder = Reporter(quiet=quiet), Path(out).expanduser()
    paths = {kind: folder / f"evaluation.{kind}" for kind in _OPENINGS}
    for kind, opening in _OPENINGS.items():
        require_replaceable(paths[kind], opening)
    trained = load(run, model=model, variant=variant, device=device)
    dataset = load_dataset(data, patient_pattern=patient_pattern, window=trained.saved.window, reporter=reporter)
    dataset = _samples(dataset.readable(skip=skip_unreadable), trained, skip_unreadable)
    for hint in dataset.hints:
        reporter.say(f"Note: {hint}")

    known = {name.casefold(): at for at, name in enumerate(trained.classes)}
    labels = np.array([known.get(label.casefold(), -1) for label in dataset.images["label"]])
    if labels.max() < 0:
        raise QuanvexError(
            f"The model's classes are {listing(trained.classes)}, but the data has {listing(dataset.classes)}."
        )
    copies = dataset.images["seen"].to_numpy(bool)
    reasons = [copies, dataset.images["near"].to_numpy(bool), labels < 0]
    statuses = np.select(reasons, [COPY, NEAR_COPY, OTHER_CLASS], OK)
    left_out = pd.Series(statuses[statuses != OK]).value_counts().to_dict()
    if OK not in statuses:
        raise QuanvexError(f"Nothing is left to score. {' '.join(tables.left_out(left_out))}")

    views = [dataset.view(modality) for modality in trained.modalities]
    table = trained.answer(views, dataset.images["image"].tolist(), statuses.tolist(), reporter)
    table = pd.concat([dataset.images[["image", "patient", "label"]], table.drop(columns="image")], axis=1)
    scored = (table["status"] == OK).to_numpy()
    predicted = pd.Index(trained.classes).get_indexer(table["predicted"][scored])
    probabilities = table.iloc[:, -len(trained.classes) :].to_numpy()[scored]
    groups = pd.factorize(dataset.groups[scored])[0]
    results = {
        "evaluation": FORMAT,
        "model": trained.saved.model,
        "variant": trained.saved.variant,
        "classes": trained.classes,
        "fingerprint": dataset.fingerprint,
        "scored": int(scored.sum()),
        "left_out": left_out,
        "notes": [*tables.left_out(left_out), *dataset.notes],
        "metrics": estimates(Predictions(labels[scored], groups, probabilities[None], predicted[None])),
        "confusion": confusion(labels[scored], predicted, len(trained.classes)).tolist(),
    }
    private_folder(folder)
    write_csv(paths["csv"], table)
    write_json(paths["json"], results)
    write(paths["html"], evaluation_page(results))
    return Evaluation(paths["html"], results, table)


def _samples(dataset: Dataset, trained: Model, skip: bool) -> Dataset:
    """What the model takes, with the columns `seen` for copies of training images and `near` for their groups."""
    seen = recognised(dataset.thumbnails, load_signatures(trained.folder))
    dataset.images["seen"], dataset.images["near"] = seen, np.isin(dataset.groups, dataset.groups[seen])
    spellings = {modality.casefold(): modality for modality in trained.modalities if modality}
    given = dataset.images["modality"].str.casefold()
    if not spellings or (len(spellings) == 1 and not any(given)):
        return dataset
    if absent := [modality for key, modality in spellings.items() if key not in set(given)]:
        raise QuanvexError(
            f"The model takes {listing(trained.modalities)}, but no row has the modality {listing(absent)}."
        )
    dataset.images["modality"] = given.map(spellings)
    return as_cases(dataset.only(given.isin(spellings).to_numpy()), skip=skip)
