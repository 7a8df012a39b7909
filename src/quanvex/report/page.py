"""`report.html`, which people pass on: nothing here may touch a patient ID, a file name or an image."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from quanvex.analysis import analyse
from quanvex.circuits import BaseCircuit
from quanvex.circuits.drawing import draw
from quanvex.errors import QuanvexError
from quanvex.report import figures, tables
from quanvex.report.html import render
from quanvex.report.sheets import Sheet, make_sheet
from quanvex.report.tables import Summary
from quanvex.report.verdict import cautions, described, rows_of, verdict
from quanvex.study.folder import Experiment
from quanvex.study.results import Results

MOST_SECTIONS = 12  # at about 0.4 MB each; further variants appear in the overview and the exports
_MOST_ANSWERS = 3


def report_page(results: Results, summary: Summary, sheets: Sequence[Sheet] = ()) -> str:
    experiments, classes = results.manifest.experiments, summary["data"]["classes"]
    with figures.style():
        sheets = sheets or [make_sheet(experiment, results, summary) for experiment in experiments[:MOST_SECTIONS]]
        sections = [_section(sheet, summary) for sheet in sheets[:MOST_SECTIONS]]
    answers = [answer(experiment, summary) for experiment in experiments]
    return render(
        "report.html",
        summary=summary,
        held_out=len(results.held_out),
        answers=answers if len(answers) <= _MOST_ANSWERS else [],
        overview=answers_table(answers),
        sections=sections,
        cautions=cautions(experiments, summary),
        classes=pd.DataFrame({"Class": list(classes), "Samples": [f"{count:,}" for count in classes.values()]}),
        folds=tables.folds(summary["splits"]["folds"]),
    )


def answer(experiment: Experiment, summary: Summary) -> dict[str, Any]:
    metrics = rows_of(experiment, summary["models"])[0]["metrics"]
    texts = {name: tables.estimate_text(metrics[name], name) for name in ("balanced_accuracy", "accuracy", "auc")}
    return texts | {
        "title": tables.titled(experiment.model, experiment.variant),
        "verdict": verdict(experiment, summary),
    }


def answers_table(answers: Sequence[dict[str, Any]]) -> pd.DataFrame:
    columns = {"title": "Model", "balanced_accuracy": "Balanced accuracy", "accuracy": "Accuracy", "auc": "AUC"}
    table = pd.DataFrame(answers)
    return (
        table[list(columns)].rename(columns=columns).assign(**{"Did the quantum part help?": table["verdict"].str[0]})
    )


def _section(sheet: Sheet, summary: Summary) -> dict[str, Any]:
    experiment = sheet.experiment
    return {
        "title": tables.titled(experiment.model, experiment.variant),
        "experiment": experiment,
        "controls": {control: described(control, member) for control, member in experiment.controls.items()},
        "tables": sheet.tables,
        "figures": {name: figures.inline(figure) for name, figure in sheet.figures.items()},
        "remarks": tables.remarks(rows_of(experiment, summary["models"]), list(summary["data"]["classes"])),
        "methods": sheet.methods,
        "circuit": _circuit(experiment.plan.circuit),
    }


def _circuit(circuit: BaseCircuit) -> tuple[str, dict[str, str]]:
    try:
        return draw(circuit), analyse(circuit).facts()
    except QuanvexError as error:  # a circuit that trained at its cutoff may be too large to study without one
        return draw(circuit), {"No analysis": str(error)}
