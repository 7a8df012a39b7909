"""`report.html`, which people pass on: nothing here may touch a patient ID, a file name or an image."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass

from quanvex.analysis import analyse
from quanvex.circuits import circuit_from_dict
from quanvex.errors import QuanvexError
from quanvex.reporting import figures, sentences, tables
from quanvex.reporting.html import render
from quanvex.reporting.learning_curve import curve_figure, curve_table
from quanvex.reporting.sheets import Sheet, circuits_of, data_sheet, make_sheet
from quanvex.study.run import RunResult

MOST_SECTIONS = 12  # Each takes about 0.4 MB. Further variants appear in the overview and the exports.
_MOST_ANSWERS = 3


@dataclass(frozen=True)
class _Section:
    """One experiment's part of the page."""

    sheet: Sheet
    pictures: dict[str, str]  # its figures, as addresses that hold their data
    controls: dict[str, str]  # what each is
    remarks: list[str]
    circuits: dict[str, dict[str, str]]  # what the analysis says of each, by the stem of its figure


def report_page(run: RunResult, sheets: Sequence[Sheet] = ()) -> str:
    """Return the page. It uses the experiments' `sheets` if they have been made already."""
    with figures.style():
        sheets = sheets or [make_sheet(run, experiment) for experiment in run.experiments[:MOST_SECTIONS]]
        sections = [_section(sheet, run.classes) for sheet in sheets[:MOST_SECTIONS]]
        curves = [
            (curve.title, figures.inline(curve_figure(curve)), curve_table(curve)) for curve in run.learning_curves
        ]
        data_tables, data_figures = data_sheet(run)
        of_data = {name: figures.inline(figure) for name, figure in data_figures.items()}
    headlines = run.experiments if len(run.experiments) <= _MOST_ANSWERS else []
    return render(
        "report.html",
        run=run,
        headlines=[(experiment, sentences.beside_the_score(experiment, run)) for experiment in headlines],
        patients=sentences.patients(run),
        overview=tables.answers({experiment.title: experiment for experiment in run.experiments}),
        sections=sections,
        curves=curves,
        cautions=sentences.cautions(run),
        audit=run.audit or [sentences.CLEAN_AUDIT],
        of_data=of_data,
        characteristics=data_tables["characteristics"],
    )


def _section(sheet: Sheet, classes: list[str]) -> _Section:
    experiment = sheet.experiment
    return _Section(
        sheet,
        pictures={name: figures.inline(figure) for name, figure in sheet.figures.items()},
        controls={control.name: sentences.described(control) for control in experiment.rivals},
        remarks=sentences.remarks(experiment, classes),
        circuits={stem: _analysed(circuit.to_json()) for stem, circuit in circuits_of(experiment).items()},
    )


@functools.lru_cache(maxsize=MOST_SECTIONS)  # Variants mostly share their circuits, and so do a paper's runs.
def _analysed(as_json: str) -> dict[str, str]:
    try:
        return analyse(circuit_from_dict(json.loads(as_json))).facts()
    except QuanvexError as error:  # A circuit that trained at its cutoff may be too large to study without one.
        return {"No analysis": str(error)}
