"""`report.html`, which people pass on: nothing here may touch a patient ID, a file name or an image."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from quanvex.analysis import analyse
from quanvex.circuits import circuit_from_dict
from quanvex.circuits.drawing import draw
from quanvex.errors import QuanvexError
from quanvex.report import cells, figures, sentences, tables
from quanvex.report.html import render
from quanvex.report.learning_curve import curve_figure, curve_table
from quanvex.report.sheets import Sheet, make_sheet
from quanvex.study.run import Run

MOST_SECTIONS = 12  # Each takes about 0.4 MB. Further variants appear in the overview and the exports.
_MOST_ANSWERS = 3


@dataclass(frozen=True)
class _DrawnCircuit:
    drawing: str
    facts: dict[str, str]


@dataclass(frozen=True)
class _Section:
    """One experiment's part of the page."""

    sheet: Sheet
    pictures: dict[str, str]  # its figures, as addresses that hold their data
    controls: dict[str, str]  # what each is
    remarks: list[str]
    circuits: list[_DrawnCircuit]


def report_page(run: Run, sheets: Sequence[Sheet] = ()) -> str:
    """Return the page. It uses the experiments' `sheets` if they have been made already."""
    with figures.style():
        sheets = sheets or [make_sheet(run, experiment) for experiment in run.experiments[:MOST_SECTIONS]]
        sections = [_section(sheet, run.classes) for sheet in sheets[:MOST_SECTIONS]]
        curves = [
            (curve.title, figures.inline(curve_figure(curve)), curve_table(curve)) for curve in run.learning_curves
        ]
    counts, headlines = run.class_counts, run.experiments if len(run.experiments) <= _MOST_ANSWERS else []
    return render(
        "report.html",
        run=run,
        headlines=[(experiment, sentences.beside_the_score(experiment, run)) for experiment in headlines],
        patients=sentences.patients(run),
        overview=tables.answers({experiment.title: experiment for experiment in run.experiments}),
        sections=sections,
        curves=curves,
        cautions=sentences.cautions(run),
        classes=pd.DataFrame({"Class": list(counts), "Samples": map(cells.number, counts.values())}),
        folds=tables.folds(run.fold_sizes),
    )


def _section(sheet: Sheet, classes: list[str]) -> _Section:
    experiment = sheet.experiment
    circuits = dict.fromkeys(circuit.to_json() for circuit in experiment.model.plan.circuits)
    return _Section(
        sheet,
        pictures={name: figures.inline(figure) for name, figure in sheet.figures.items()},
        controls={control.name: sentences.described(control) for control in experiment.rivals},
        remarks=sentences.remarks(experiment, classes),
        circuits=[_drawn(circuit) for circuit in circuits],
    )


@functools.lru_cache(maxsize=MOST_SECTIONS)  # Variants mostly share their circuits, and so do a paper's runs.
def _drawn(as_json: str) -> _DrawnCircuit:
    circuit = circuit_from_dict(json.loads(as_json))
    try:
        facts = analyse(circuit).facts()
    except QuanvexError as error:  # A circuit that trained at its cutoff may be too large to study without one.
        facts = {"No analysis": str(error)}
    return _DrawnCircuit(draw(circuit), facts)
