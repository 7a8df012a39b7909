"""A saved model on a labelled set: as it is, under noise, or with its circuits on a backend."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
import pandas as pd
import torch

from quanvex.data.dataset import load_dataset
from quanvex.errors import QuanvexError
from quanvex.files import as_csv, as_json, private_folder
from quanvex.models.saved import FORMAT
from quanvex.outputs import Outputs
from quanvex.progress import Reporter
from quanvex.report import tables
from quanvex.report.evaluation import backend_table, evaluation_page, sweep_table
from quanvex.report.html import OPENING
from quanvex.stats.metrics import confusion
from quanvex.stats.resampling import Predictions, estimates
from quanvex.training.devices import seeded
from quanvex.workflows.measuring import Measuring, open_ledger
from quanvex.workflows.predict import load
from quanvex.workflows.scoring import Scoring
from quanvex.workflows.sweeps import Sweep, swept

_MEASUREMENTS = "measurements.json"
_OPENINGS = {
    "evaluation.html": OPENING,
    "evaluation.csv": "image,patient,label,status,",
    "evaluation.json": '{\n "evaluation"',
}


@dataclass(frozen=True, eq=False)
class Evaluation:
    page: Path
    results: dict[str, Any]  # as in evaluation.json
    predictions: pd.DataFrame  # as in evaluation.csv

    @property
    def table(self) -> pd.DataFrame:
        return tables.scores([self.results])

    @property
    def sweep(self) -> pd.DataFrame:
        """Empty without a sweep."""
        return sweep_table(self.results)

    @property
    def backend(self) -> pd.DataFrame:
        """Empty without a backend."""
        return backend_table(self.results)


@overload
def evaluate(*paths: str | os.PathLike[str], dry_run: Literal[False] = False, **options: Any) -> Evaluation: ...
@overload
def evaluate(*paths: str | os.PathLike[str], dry_run: bool, **options: Any) -> Evaluation | str: ...
def evaluate(  # type: ignore[misc]
    run: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    model: str | None = None,
    variant: str | None = None,
    sweep: Sweep = False,
    backend: Any = None,
    shots: int | None = None,
    patient_pattern: str | None = None,
    unrelated_ids: bool = False,
    skip_unreadable: bool = False,
    device: str = "cpu",
    dry_run: bool = False,
    quiet: bool = False,
) -> Evaluation | str:
    """Score a run's model on DATA, less its training patients, copies of its training images, and their groups.

    `unrelated_ids` says that a patient ID here and the same one in training are different people. If nothing is
    left and DATA is the run's own, each image is scored by the fold that held it out. `sweep` is True for every kind of
    noise that suits the circuit, or gives each kind's values. `backend` is a name such as
    "qiskit:fake_manila", a PennyLane device or a Qiskit Estimator, and takes `shots` for each circuit. Writes
    `evaluation.html`, `.json` and `.csv` into the folder `out`. A dry run only returns what would be done.
    """
    reporter, folder = Reporter(quiet=quiet), Path(out).expanduser()
    if backend is None and shots is not None:
        raise QuanvexError("--shots is for a --backend. To simulate shots, use --sweep shots=100,1000.")
    if (folder / _MEASUREMENTS).exists():
        raise QuanvexError(f"{folder} holds a backend's measurements, which are never replaced. Choose a new folder.")
    outputs = Outputs(folder)
    for name, opening in _OPENINGS.items():
        outputs.require_replaceable(name, opening)
    trained = load(run, model=model, variant=variant, device=device)
    noisy = swept(trained, sweep)
    ledger = None if backend is None else open_ledger(trained, backend, shots, folder)
    dataset = load_dataset(
        data, patient_pattern=patient_pattern, reading=trained.saved.reading, classes=trained.classes, reporter=reporter
    )
    scoring = Scoring(
        trained, dataset.readable(skip=skip_unreadable), skip=skip_unreadable, unrelated_ids=unrelated_ids
    )
    for hint in scoring.dataset.hints:
        reporter.say(f"Note: {hint}")
    measuring = ledger and Measuring(scoring, ledger)
    work = f"{scoring.scored.sum():,} samples to score. {measuring or ''}".strip()
    if dry_run:
        return work
    reporter.say(work)

    private_folder(folder)
    with seeded(torch.device(device), "evaluate"):
        networks = [trained.network, *noisy.values(), *(measuring.networks() if measuring else [])]
        plain, *others = scoring.run(networks, reporter)
    measured = others[len(noisy) :]
    results = {
        "evaluation": FORMAT,
        "model": trained.saved.model,
        "variant": trained.saved.variant,
        "classes": trained.classes,
        "fingerprint": scoring.dataset.fingerprint,
        "held_out": scoring.held_out,
        "noise": {name: level for name, level in trained.saved.plan.noise.given().items() if name != "shots"},
        "scored": len(plain.labels),
        "left_out": scoring.left_out,
        "notes": [*tables.left_out(scoring.left_out), *scoring.notes],
        "metrics": estimates(plain),
        "confusion": confusion(plain.labels, plain.predicted, len(trained.classes)).tolist(),
        "sweep": [
            {"noise": kind, "level": level, "metrics": estimates(own)}
            for (kind, level), own in zip(noisy, others, strict=False)
        ],
        "backend": measuring.summary(measured) if measuring else None,
    }
    table = _table(scoring, {"": plain} | ({"backend_": measured[1]} if measured else {}))
    outputs.write("evaluation.csv", as_csv(table))
    outputs.write("evaluation.json", as_json(results))
    outputs.write("evaluation.html", evaluation_page(results))
    if measuring:
        measuring.keep(folder / _MEASUREMENTS)
    return Evaluation(folder / "evaluation.html", results, table)


def _table(scoring: Scoring, predictions: dict[str, Predictions]) -> pd.DataFrame:
    """`predictions` are by the prefix of their columns."""
    classes, scored = np.array(scoring.model.classes, object), np.flatnonzero(scoring.scored)
    table = scoring.dataset.images[["image", "patient", "label"]].assign(status=scoring.statuses)
    for prefix, own in predictions.items():
        table[f"{prefix}predicted"] = pd.Series(classes[own.predicted[0]], scored).reindex(table.index, fill_value="")
        table = table.join(pd.DataFrame(own.probabilities[0], scored, [f"{prefix}p_{name}" for name in classes]))
    return table
