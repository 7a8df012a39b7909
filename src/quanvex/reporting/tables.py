"""A run's results as tables of cells."""

from collections.abc import Mapping, Sequence

import pandas as pd

from quanvex.reporting import cells
from quanvex.reporting.cells import Cell
from quanvex.reporting.sentences import described
from quanvex.stats.comparison import Comparison
from quanvex.stats.resampling import Scores
from quanvex.stats.seeds import TTest
from quanvex.study.member import MemberResult
from quanvex.study.results import ExperimentResult, SeedTests

METRICS = {
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "mcc": "MCC",
    "auc": "AUC",
    "brier": "Brier",
}
_PER_CLASS = {"sensitivity": "Sensitivity", "specificity": "Specificity", "precision": "Precision", "f1": "F1"}


def score_cells(scores: Scores, metrics: Sequence[str] = tuple(METRICS)) -> dict[str, Cell]:
    """Return a cell for each of these metrics, by its heading."""
    return {METRICS[metric]: cells.score(getattr(scores, metric), metric) for metric in metrics}


def scores(by_model: Mapping[str, Scores]) -> pd.DataFrame:
    return pd.DataFrame({"Model": model, **score_cells(of_model)} for model, of_model in by_model.items())


def per_class(of_model: Scores, classes: Sequence[str]) -> pd.DataFrame:
    columns = {heading: list(map(cells.score, getattr(of_model, metric))) for metric, heading in _PER_CLASS.items()}
    return pd.DataFrame({"Class": classes, **columns})


def answers(experiments: Mapping[str, ExperimentResult]) -> pd.DataFrame:
    """Make one row for each experiment, under the given title, with its main scores and its verdict."""
    return pd.DataFrame(
        {
            "Model": title,
            **score_cells(experiment.model.scores, ["balanced_accuracy", "accuracy", "auc"]),
            "Best member": experiment.verdict.best,
            "Did the quantum part help?": experiment.verdict.answer,
        }
        for title, experiment in experiments.items()
    )


def comparisons(against: Mapping[str, Comparison]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Against": name,
            "Verdict": test.verdict if test.judged else "no verdict",
            "Difference, points": cells.lead(test),
            "p (Holm)": cells.corrected_p(test),
            "Could have shown": Cell(f"{100 * test.detectable:.1f} points", {", points": 100 * test.detectable}),
        }
        for name, test in against.items()
    )


def against_controls(experiment: ExperimentResult) -> pd.DataFrame:
    """Make the table of an experiment's comparisons, with each control's role."""
    table = comparisons(experiment.comparisons)
    if experiment.rivals:
        table.insert(1, "Role", [control.role for control in experiment.rivals])
    return table


def auc_comparisons(against: Mapping[str, Comparison]) -> pd.DataFrame:
    rows = []
    for name, comparison in against.items():
        test = comparison.auc
        difference = cells.lead(test) if test else cells.number(None)
        p_holm = test.p_holm if test and comparison.judged else None
        rows.append({"Against": name, "Difference in AUC, points": difference, "p (Holm)": cells.p_value(p_holm)})
    return pd.DataFrame(rows)


def members(of_experiment: Sequence[MemberResult]) -> pd.DataFrame:
    """Make one row for each member, with what it is, its layers after the front end and its trained weights."""
    return pd.DataFrame(
        {
            "Member": member.name,
            "Role": member.role,
            "What it is": described(member),
            "Head": member.plan.describe_head(),
            "Front weights": cells.number(member.weight_counts.front),
            "Head weights": cells.number(member.weight_counts.head),
        }
        for member in of_experiment
    )


def seed_tests(against: Mapping[str, SeedTests]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Against": name,
            **_t_test_cells(tests.t_test),
            "Wilcoxon p": cells.p_value(tests.wilcoxon.p),
            "Rank-biserial": cells.number(tests.wilcoxon.rank_biserial, ".2f"),
        }
        for name, tests in against.items()
    )


def seed_tests_per_epoch(against: Mapping[str, SeedTests]) -> pd.DataFrame:
    return pd.DataFrame(
        {"Against": name, "Epoch": epoch, **_t_test_cells(test)}
        for name, tests in against.items()
        for epoch, test in enumerate(tests.per_epoch, start=1)
    )


def _t_test_cells(test: TTest) -> dict[str, Cell]:
    return {
        "Difference, points": cells.lead(test),
        "t-test p": cells.p_value(test.p),
        "Cohen's d": cells.number(test.cohens_d, ".2f"),
    }


def costs(members: Sequence[MemberResult]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Model": member.label,
            "Front weights": cells.number(member.weight_counts.front),
            "Head weights": cells.number(member.weight_counts.head),
            "Circuit weights": cells.number(member.weight_counts.circuit),
            "Moved by, rad": "" if member.circuit_travel is None else cells.number(member.circuit_travel, ".2f"),
            "Epochs to converge": cells.number(member.epochs_to_converge, ".1f"),
            "Seconds per epoch": cells.number(member.seconds.per_epoch, ".3f"),
        }
        for member in members
    )


def folds(sizes: Mapping[str, Mapping[str, int]]) -> pd.DataFrame:
    """Make one row for each fold, from the sizes of its "train", "val" and "test"."""
    return pd.DataFrame(
        {
            "Fold": name,
            "Training": cells.number(fold["train"]),
            "Validation": cells.number(fold["val"]),
            "Test": cells.number(fold["test"]),
        }
        for name, fold in sizes.items()
    )


def best_trials(best: pd.DataFrame) -> pd.DataFrame:
    """Show the best rows of a search's `trials.csv`."""
    columns = {"Model": best["model"], "Trial": best["trial"], "Score": best["balanced_accuracy"].map(cells.percent)}
    return pd.DataFrame(columns | {"Settings": best["settings"]})
