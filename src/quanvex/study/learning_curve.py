"""The experiments of a run that differ only in how much of the training data they learned from."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from quanvex.models.settings import DEFAULT_VARIANT, titled
from quanvex.study.results import ExperimentResult

SHARE = "train_share"


@dataclass(frozen=True, eq=False)
class LearningCurve:
    """One model with its controls at several shares of the training patients, on the same test patients.

    Attributes:
        title: The model's name, with its variant less the share.
        points: Its experiments, from the smallest share up.
    """

    title: str
    points: list[ExperimentResult]

    def as_dict(self) -> dict[str, Any]:
        """Return the curve's entry in `results.json`."""
        points = [
            {
                "variant": point.variant,
                SHARE: point.model.plan.train_share,
                "samples": point.model.learned_from,
                "balanced_accuracy": {member.name: asdict(member.scores.balanced_accuracy) for member in point.members},
                "auc": {member.name: asdict(member.scores.auc) for member in point.members},
                "circuit": point.verdict.circuit,
            }
            for point in self.points
        ]
        return {"model": self.points[0].recipe, "points": points}


def learning_curves(experiments: Sequence[ExperimentResult]) -> list[LearningCurve]:
    """Return a curve for each model that was trained at two or more shares."""
    alike: dict[Any, dict[float, ExperimentResult]] = defaultdict(dict)
    for experiment in experiments:
        plan, settings = (
            experiment.model.plan,
            {name: text for name, text in experiment.settings.items() if name != SHARE},
        )
        alike[experiment.recipe, frozenset(settings.items()), frozenset(plan.origins)][plan.train_share] = experiment
    curves = []
    for by_share in alike.values():
        points = [by_share[share] for share in sorted(by_share)]
        if len(points) > 1 and all(point.model.learned_from for point in points):
            parts = [part for part in points[-1].variant.split(",") if not part.startswith(f"{SHARE}=")]
            curves.append(LearningCurve(titled(points[-1].recipe, ",".join(parts) or DEFAULT_VARIANT), points))
    return curves
