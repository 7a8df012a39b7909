"""`report.html`, which people pass on: nothing here may touch a patient ID, a file name or an image."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from quanvex.analysis import analyse
from quanvex.circuits import circuit_from_dict
from quanvex.report import figures, tables
from quanvex.report.html import data_uri, render
from quanvex.report.tables import Summary
from quanvex.report.verdict import cautions, described, rows_of, verdict
from quanvex.study.folder import Experiment
from quanvex.study.results import Results


def report_page(results: Results, summary: Summary) -> str:
    experiments = results.manifest.experiments
    with figures.style():
        sections = [_section(experiment, results, summary) for experiment in experiments]
    classes = summary["data"]["classes"]
    return render(
        "report.html",
        summary=summary,
        held_out=len(results.held_out),
        sections=sections,
        cautions=cautions(experiments, summary),
        classes=pd.DataFrame({"Class": list(classes), "Samples": [f"{count:,}" for count in classes.values()]}),
        folds=tables.folds(summary["splits"]["folds"]),
    )


def _section(experiment: Experiment, results: Results, summary: Summary) -> dict[str, Any]:
    models, classes = rows_of(experiment, summary["models"]), results.manifest.classes
    outcomes = [outcome for outcome in results.outcomes if outcome.experiment is experiment]
    metrics = models[0]["metrics"]

    def inline(figure: Figure) -> str:
        return data_uri(figures.saved(figure), "svg+xml")

    return {
        "title": tables.titled(experiment.model, experiment.variant),
        "balanced_accuracy": tables.estimate_text(metrics["balanced_accuracy"]),
        "accuracy": tables.estimate_text(metrics["accuracy"]),
        "verdict": verdict(experiment, summary),
        "seeds": experiment.seeds,
        "settings": experiment.shown,
        "controls": {outcome.control: described(outcome.control, outcome.member.shown) for outcome in outcomes[1:]},
        "scores": tables.scores([model | {"variant": "default"} for model in models]),
        "comparisons": tables.comparisons(rows_of(experiment, summary["comparisons"])),
        "per_class": tables.per_class(models[0], classes),
        "remarks": tables.remarks(models, classes),
        "against_controls": inline(figures.against_controls(models)),
        "confusion": [inline(figures.confusion_matrix(model, classes)) for model in models[:2]],
        "learning": [
            inline(figures.learning_curves(outcomes, "loss", "Training loss")),
            inline(figures.learning_curves(outcomes, "val_accuracy", "Validation accuracy")),
        ],
        "analysis": analyse(circuit_from_dict(experiment.members[experiment.model].plan.circuits[0])),
    }
