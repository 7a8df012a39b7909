"""One trained experiment's results, as the papers report them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from quanvex.report.tables import Summary, estimate_text
from quanvex.report.verdict import rows_of
from quanvex.study.folder import Experiment
from quanvex.study.results import Outcome, Results


@dataclass(frozen=True, eq=False)
class Measured:
    """Each method is about the quantum model, or about the `control` that it is given."""

    experiment: Experiment
    results: Results
    summary: Summary

    def outcome(self, control: str = "") -> Outcome:
        return next(
            own for own in self.results.outcomes if own.experiment is self.experiment and own.control == control
        )

    def row(self, control: str = "") -> Summary:
        """Its entry among the models of `results.json`."""
        name = self.outcome(control).model
        return next(row for row in rows_of(self.experiment, self.summary["models"]) if row["model"] == name)

    def estimate(self, control: str = "", metric: str = "accuracy") -> Any:
        return self.row(control)["metrics"][metric]

    def score(self, control: str = "", metric: str = "accuracy") -> str:
        return estimate_text(self.estimate(control, metric), metric)

    def comparison(self, control: str) -> Summary:
        return next(row for row in rows_of(self.experiment, self.summary["comparisons"]) if row["control"] == control)

    def per_epoch_tests(self, control: str) -> list[Summary]:
        tests = rows_of(self.experiment, self.summary["seed_tests"])
        return next(row["per_epoch"] for row in tests if row["control"] == control)

    def kept(self, measure: str, control: str = "") -> np.ndarray:
        """For each seed, the mean over folds of a measure at the epoch that was kept."""
        values = [[own["epochs"][own["kept"] - 1][measure] for own in folds] for folds in self.outcome(control).facts]
        return np.array(values, float).mean(1)

    def epochs_to(self, accuracy: float, control: str = "") -> np.ndarray:
        """For each seed, the first epoch whose validation accuracy is as high, or one past the last if none is."""
        reached = self.outcome(control).curves("val_accuracy") >= accuracy
        return np.where(reached.any(1), reached.argmax(1), reached.shape[1]) + 1.0


def spread(values: np.ndarray, scale: float = 100, unit: str = "%", digits: int = 2) -> str:
    """The mean and standard deviation over seeds."""
    if not np.isfinite(values).all():
        return "undefined"
    deviation = f" ± {scale * values.std(ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{scale * values.mean():.{digits}f}{deviation}{unit}"
