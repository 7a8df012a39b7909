"""The files that a finished run offers, all made from its stored results."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from quanvex.data.dataset import Dataset
from quanvex.files import as_csv, as_json, write
from quanvex.models.saved import FORMAT, INDEX, SavedModel
from quanvex.report import tables
from quanvex.report.gallery import cases_page
from quanvex.report.page import report_page
from quanvex.report.verdict import verdict
from quanvex.study.folder import RunFolder
from quanvex.study.results import Results
from quanvex.study.summary import summarise


@dataclass(frozen=True, repr=False, eq=False)
class Study:
    """A finished run."""

    path: Path
    results: dict[str, Any]  # as in results.json
    predictions: pd.DataFrame  # as in predictions.csv
    verdicts: dict[str, str]  # for each model: did the quantum part help?

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def table(self) -> pd.DataFrame:
        return tables.overview(self.results)

    def __repr__(self) -> str:
        return f"{self.table.to_string(index=False)}\nReport: {self.report}"


def write_outputs(folder: RunFolder, dataset: Dataset, started: float) -> Study:
    results = Results(folder.path)
    manifest = results.manifest
    shared: dict[str, Any] = {"classes": manifest.classes, "reading": manifest.reading, "folds": len(results.folds)}
    models = [
        SavedModel(
            model=o.model,
            variant=o.experiment.variant,
            threshold=o.threshold,
            plan=o.member.plan,
            weights=o.member.weights,
            **shared,
        )
        for o in results.outcomes
    ]
    index = {"format": FORMAT, "models": [model.model_dump(mode="json") for model in models]}
    write(folder.models / INDEX, as_json(index))
    predictions = results.table()
    folder.outputs.write("predictions.csv", as_csv(predictions))
    summary = summarise(results)
    folder.outputs.write("report.html", report_page(results, summary))
    folder.outputs.write("cases.html", cases_page(results, dataset, models))
    summary["last_command_seconds"] = time.perf_counter() - started
    folder.outputs.write("results.json", as_json(summary))
    verdicts = {tables.titled(e.model, e.variant): " ".join(verdict(e, summary)) for e in manifest.experiments}
    return Study(folder.path, summary, predictions, verdicts)
