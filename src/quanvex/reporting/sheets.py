"""One experiment's tables and figures by name, for the page and for export alike."""

from dataclasses import dataclass

import pandas as pd
from matplotlib.figure import Figure

from quanvex.circuits import BaseCircuit
from quanvex.reporting import diagnostics, figures, tables
from quanvex.reporting.characteristics import characteristics
from quanvex.reporting.checklists import checklists
from quanvex.reporting.diagrams import flow_diagram, model_diagram
from quanvex.reporting.methods import methods
from quanvex.reporting.referral import referral_figure, referral_table
from quanvex.reporting.subgroups import clinical_tables, subgroup_figure
from quanvex.study.results import ExperimentResult
from quanvex.study.run import RunResult


@dataclass(frozen=True)
class Sheet:
    """All that is shown of one experiment. The keys are the stems of the exported files."""

    experiment: ExperimentResult
    tables: dict[str, pd.DataFrame]
    figures: dict[str, Figure]
    methods: str


def make_sheet(run: RunResult, experiment: ExperimentResult) -> Sheet:
    """Make an experiment's sheet. Call this, and save its figures, inside `figures.style()`."""
    model, drawn = experiment.model, figures.paired_figures(experiment.comparisons, run.margin)
    drawn["model"] = model_diagram(experiment, run)
    drawn |= {stem: circuit.draw() for stem, circuit in circuits_of(experiment).items()}
    drawn |= _figures(experiment, run.classes, run.positive)
    main_members = [model] if experiment.is_baseline else [model, experiment.twin]
    screenings = {member.label: member.screening(run.classes, run.positive) for member in main_members}
    made = _tables(experiment, run.classes, by_patient=run.unit != "patient")
    made |= clinical_tables(model.subgroups, screenings, run.classes, run.positive)
    made["referral"], drawn["referral"] = referral_table(main_members), referral_figure(main_members)
    if model.subgroups:
        drawn["subgroups"] = subgroup_figure(model.subgroups, model.scores)
    return Sheet(experiment, made | checklists(run, experiment), drawn, methods(run, experiment))


def data_sheet(run: RunResult) -> tuple[dict[str, pd.DataFrame], dict[str, Figure]]:
    """Return the tables and the figures that all of a run's experiments share."""
    return {"characteristics": characteristics(run)}, {"flow": flow_diagram(run)}


def circuits_of(experiment: ExperimentResult) -> dict[str, BaseCircuit]:
    """Return the model's different circuits, by the stems of their figures."""
    different = {circuit.to_json(): circuit for circuit in experiment.model.plan.circuits}.values()
    stems = ["circuit", *(f"circuit-{number}" for number in range(2, len(different) + 1))]
    return dict(zip(stems, different, strict=False))


def _tables(experiment: ExperimentResult, classes: list[str], *, by_patient: bool) -> dict[str, pd.DataFrame]:
    members = [experiment.model, *experiment.rivals]
    scores = {member.label: member.scores for member in members}
    made = {
        "comparisons": tables.against_controls(experiment),
        "auc-comparisons": tables.auc_comparisons(experiment.comparisons),
        "members": tables.members(members),
        "scores": tables.scores(scores),
        "per-class": tables.per_class(experiment.model.scores, classes),
        "seed-tests": tables.seed_tests(experiment.seed_tests),
        "seed-tests-per-epoch": tables.seed_tests_per_epoch(experiment.seed_tests),
        "costs": tables.costs(members),
    }
    if experiment.is_baseline:
        made = {name: table for name, table in made.items() if not table.empty}
    if experiment.model.saved_scores and len(experiment.seeds) > 1:
        made["saved-scores"] = tables.scores(
            {member.label: member.saved_scores for member in members if member.saved_scores}
        )
    if by_patient and experiment.model.patient_scores:
        of_patients = {member.label: member.patient_scores for member in members if member.patient_scores}
        made["patient-scores"] = tables.scores(of_patients)
        made["patient-per-class"] = tables.per_class(experiment.model.patient_scores, classes)
    return made


def _figures(experiment: ExperimentResult, classes: list[str], positive: str | None) -> dict[str, Figure]:
    members, model = [experiment.model, *experiment.rivals], experiment.model
    drawn = {
        "against-controls": figures.against_controls({member.name: member for member in members}),
        "confusion": figures.confusion_matrix(model.confusion, classes, model.name),
        **diagnostics.roc_figures(members, classes, positive),
        "reliability": diagnostics.reliability(members),
        "training-loss": figures.learning_curves(members, "loss", "Training loss"),
        "validation-accuracy": figures.learning_curves(members, "val_accuracy", "Validation accuracy"),
        "convergence": diagnostics.convergence(members),
        "weights": diagnostics.score_against_weights(members),
        "seeds": diagnostics.seed_boxes(members),
    }
    if experiment.is_baseline:
        return drawn
    drawn["confusion-classical"] = figures.confusion_matrix(experiment.twin.confusion, classes, experiment.twin.name)
    if model.plan.descent.optimiser.startswith("adaptive"):
        drawn["momentum"] = figures.learning_curves(members, "momentum", "Momentum")
    if len(experiment.seeds) > 1:
        drawn["effect-sizes"] = diagnostics.effect_sizes(experiment.seed_tests)
    return drawn
