"""One experiment's tables and figures by name, for the page and for export alike."""

from dataclasses import dataclass

import pandas as pd
from matplotlib.figure import Figure

from quanvex.models.recipe import DEFAULT_VARIANT
from quanvex.report import diagnostics, figures, tables
from quanvex.report.methods import methods
from quanvex.report.tables import Summary
from quanvex.report.verdict import rows_of
from quanvex.study.folder import Experiment
from quanvex.study.results import Results


@dataclass(frozen=True)
class Sheet:
    experiment: Experiment
    tables: dict[str, pd.DataFrame]
    figures: dict[str, Figure]
    methods: str


def make_sheet(experiment: Experiment, results: Results, summary: Summary) -> Sheet:
    """Call it, and save its figures, inside `figures.style()`."""
    classes, outcomes = results.manifest.classes, [own for own in results.outcomes if own.experiment is experiment]
    models = [model | {"variant": DEFAULT_VARIANT} for model in rows_of(experiment, summary["models"])]
    seed_tests = rows_of(experiment, summary["seed_tests"])
    made = {
        "comparisons": tables.comparisons(rows_of(experiment, summary["comparisons"])),
        "scores": tables.scores(models),
        "per-class": tables.per_class(models[0], classes),
        "seed-tests": tables.seed_tests(seed_tests),
        "seed-tests-per-epoch": tables.seed_tests_per_epoch(seed_tests),
        "costs": tables.costs(models),
    }
    if models[0]["patient_metrics"]:
        made["patient-scores"] = tables.scores(models, "patient_metrics")
        made["patient-per-class"] = tables.per_class(models[0], classes, "patient_metrics")
    drawn = {
        "against-controls": figures.against_controls(models),
        "confusion": figures.confusion_matrix(models[0], classes),
        "confusion-classical": figures.confusion_matrix(models[1], classes),
        **diagnostics.roc_figures(outcomes, classes),
        "reliability": diagnostics.reliability(outcomes),
        "training-loss": figures.learning_curves(outcomes, "loss", "Training loss"),
        "validation-accuracy": figures.learning_curves(outcomes, "val_accuracy", "Validation accuracy"),
        "convergence": diagnostics.convergence(models),
        "weights": diagnostics.score_against_weights(models),
        "seeds": diagnostics.seed_boxes(models),
    }
    if outcomes[0].member.plan.training.optimiser.startswith("adaptive"):
        drawn["momentum"] = figures.learning_curves(outcomes, "momentum", "Momentum")
    if len(experiment.seeds) > 1:
        drawn["effect-sizes"] = diagnostics.effect_sizes(seed_tests)
    return Sheet(experiment, made, drawn, methods(experiment, summary, results.manifest.reading))
