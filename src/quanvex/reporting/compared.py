"""The report of `compare`, which is as safe to pass on as that of a run."""

import functools
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from quanvex.models.saved import FORMAT
from quanvex.notes import Note
from quanvex.reporting import diagnostics, figures, tables
from quanvex.reporting.html import render
from quanvex.reporting.methods import on_statistics
from quanvex.reporting.subgroups import clinical_tables, subgroup_figure
from quanvex.stats.comparison import INCONCLUSIVE, LEAST_SEEDS, Comparison
from quanvex.stats.operating import Screening
from quanvex.stats.subgroups import Subgroup, score_subgroups
from quanvex.study.contenders import Field
from quanvex.study.verdict import NO_VERDICT, Verdict, compare_with_controls, judge

_MOST_MATRICES = 6


@dataclass(frozen=True, eq=False)
class ComparisonResult:
    """Some models' scores on the same samples, and the paired tests of the first against each other.

    Attributes:
        field: The models.
        classes: The names of the classes.
        positive: The class to detect, if the user named it or the names settle it.
        margin: The difference in balanced accuracy, as a share, within which two models are equivalent.
        data_notes: What the audit of the data found, and remarks on how it was read.
        unit: What got one prediction.
        subgroup_table: The subgroups of every sample of the data, in a column for each `by`.
    """

    field: Field
    classes: list[str]
    positive: str | None
    margin: float
    data_notes: list[Note]
    unit: str
    subgroup_table: pd.DataFrame

    @functools.cached_property
    def subgroups(self) -> dict[str, list[Subgroup]]:
        """Return each model's scores by subgroup, with small ones joined."""
        scored = self.subgroup_table.reindex(self.field.rows)
        return {model.name: score_subgroups(model.predictions, scored) for model in self.field.models}

    @property
    def screenings(self) -> dict[str, Screening | None]:
        return {model.name: model.screening(self.classes, self.positive) for model in self.field.models}

    @property
    def has_twin(self) -> bool:
        return any(model.role == "twin" for model in self.field.models)

    @functools.cached_property
    def comparisons(self) -> dict[str, Comparison]:
        """Return the tests by the other models' names. Only a verdict on a circuit needs several seeds."""
        (tests,) = compare_with_controls([self.field.models], self.margin, LEAST_SEEDS if self.has_twin else 1)
        for name in self._leaking_otherwise:
            tests[name] = replace(tests[name], judged=False, verdict=INCONCLUSIVE)
        return tests

    @property
    def _leaking_otherwise(self) -> list[str]:
        """Return the models whose split leaks otherwise than the first one's, so that no test of the two is fair."""
        leaks, (first, *others) = self.field.leaks, self.field.models
        return [model.name for model in others if leaks.get(model.name) != leaks.get(first.name)]

    @functools.cached_property
    def verdict(self) -> Verdict:
        verdict = judge(self.field.models, self.comparisons, self.classes, self.margin)
        if not self._leaking_otherwise:
            return verdict
        reason = f"The split of {' and of '.join(self.field.leaks)} leaks, so the scores are not like for like."
        return replace(verdict, best_answer=NO_VERDICT, best_reason=reason)

    @property
    def cautions(self) -> list[str]:
        """Return what a reader must know before taking the scores at their word."""
        lines = list(self.field.notes)
        if few := [model.name for model in self.field.models if model.predictions.seeds < LEAST_SEEDS]:
            lines.append(
                f"With fewer than {LEAST_SEEDS} seeds of {', '.join(few)}, the tests speak of the models as they were "
                "trained this time, and not of what training them again would give."
            )
        return [*lines, *map(str, self.data_notes)]

    def as_dict(self) -> dict[str, Any]:
        """Return the content of `results.json`, whose entries are laid out as a run's are."""
        first = self.field.models[0]
        models = [
            {
                "model": model.name,
                "role": model.role,
                "metrics": asdict(model.scores),
                "per_seed": {metric: model.per_seed(metric).tolist() for metric in ("accuracy", "balanced_accuracy")},
                "confusion": model.confusion.tolist(),
                "subgroups": list(map(asdict, self.subgroups[model.name])),
                "screening": (screening := self.screenings[model.name]) and asdict(screening),
                "leak": self.field.leaks.get(model.name),
            }
            for model in self.field.models
        ]
        return {
            "format": FORMAT,
            "notes": [*(f"{name}: {leak}" for name, leak in self.field.leaks.items()), *self.cautions],
            "data": {
                "samples": len(self.field.rows),
                "unit": self.unit,
                "classes": self.classes,
                "positive": self.positive,
            },
            "margin": self.margin,
            "verdicts": [{"model": first.name} | asdict(self.verdict)],
            "models": models,
            "comparisons": [
                {"model": first.name, "control": name} | asdict(test) for name, test in self.comparisons.items()
            ],
        }


def comparison_sheet(result: ComparisonResult) -> tuple[str, dict[str, pd.DataFrame], dict[str, Figure]]:
    """Return the page with its tables and figures. Call this, and save the figures, inside `figures.style()`."""
    models, classes = result.field.models, result.classes
    per_class = [tables.per_class(model.scores, classes).assign(Model=model.name) for model in models]
    made = {
        "comparisons": tables.comparisons(result.comparisons),
        "auc-comparisons": tables.auc_comparisons(result.comparisons),
        "scores": tables.scores({model.name: model.scores for model in models}),
        "per-class": pd.concat(per_class)[["Model", *per_class[0].columns[:-1]]],
    }
    drawn = figures.paired_figures(result.comparisons, result.margin)
    drawn["against-controls"] = figures.against_controls({model.name: model for model in models})
    subgroups = result.subgroups[models[0].name]
    made |= clinical_tables(subgroups, result.screenings, classes, result.positive)
    if subgroups:
        drawn["subgroups"] = subgroup_figure(subgroups, models[0].scores)
    for number, model in enumerate(models[:_MOST_MATRICES], start=1):
        drawn[f"confusion-{number}"] = figures.confusion_matrix(model.confusion, classes, model.name)
    if with_scores := [model for model in models if model.predictions.has_scores]:
        drawn |= diagnostics.roc_figures(with_scores, classes, result.positive)
        drawn["reliability"] = diagnostics.reliability(with_scores)
    pictures = {name: figures.inline(figure) for name, figure in drawn.items()}
    page = render("compared.html", result=result, tables=made, pictures=pictures, methods=_methods(result))
    return page, made, drawn


def _methods(result: ComparisonResult) -> str:
    first, *others = result.field.models
    names = ", ".join(model.name for model in others)
    is_widened = any(model.predictions.widening > 1 for model in result.field.models)
    return (
        f"We compared the held-out predictions of {first.name} with those of {names}, "
        f"on the same {len(result.field.rows):,} samples in {first.predictions.groups.max() + 1:,} groups of patients "
        f"and copies. {on_statistics(len(others), result.margin, widened=is_widened, twins=result.has_twin)} "
        f"We used Quanvex {version('quanvex')}."
    )
