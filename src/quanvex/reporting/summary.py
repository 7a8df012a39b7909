"""The one table that sums up a run or a comparison: briefly for a terminal, and in full as numbers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from quanvex.reporting import cells, tables
from quanvex.stats.comparison import BETTER, WORSE, Comparison, points
from quanvex.stats.resampling import Scores
from quanvex.study.run import RunResult

AGAINST_THE_MODEL = "Against the quantum model"


class SummaryRow(NamedTuple):
    """One model's names by their headings, its scores, and the test of the main model against it, if it is another."""

    names: dict[str, str]
    scores: Scores
    test: Comparison | None


def rows_of_run(run: RunResult) -> Iterator[SummaryRow]:
    """Yield a row for each member. A classical module is listed with each model that was tested against it."""
    tested = {id(baseline.predictions) for experiment in run.experiments for baseline in experiment.baselines}
    for experiment in run.experiments:
        if id(experiment.model.predictions) in tested:
            continue
        for member in [experiment.model, *experiment.rivals]:
            test = experiment.comparisons.get(member.name)
            name = member.label if test else experiment.title
            yield SummaryRow({"Model": name, "Role": member.role}, member.scores, test)


def in_brief(rows: Sequence[SummaryRow], against: str) -> pd.DataFrame:
    """Return the table that the command line prints. `against` is the heading of the last column."""
    return pd.DataFrame(
        {
            **row.names,
            "Accuracy": f"{row.scores.accuracy.value:.1%}",
            "AUC": cells.number(row.scores.auc.value, ".3f").text,
            "Balanced accuracy (95%)": row.scores.balanced_accuracy.text(percent=True),
            against: f"{_outcome(row.test)} ({points(-row.test.difference)})" if row.test else "",
        }
        for row in rows
    )


def in_full(rows: Sequence[SummaryRow], against: str) -> pd.DataFrame:
    """Return every score and test as numbers. As in the brief table, each row speaks of its own model."""
    table = []
    for names, scores, test in rows:
        tested: dict[str, cells.Cell | str] = {against: ""}
        if test:
            tested = {
                against: _outcome(test),
                "Difference, points": cells.difference(-test.difference, -test.high, -test.low),
                "p (Holm)": cells.corrected_p(test),
            }
        table.append({**names, **tables.score_cells(scores), **tested})
    return cells.as_frame(pd.DataFrame(table))


def _outcome(test: Comparison) -> str:
    """Say how a control did against the main model, which is the reverse of what the comparison holds."""
    if not test.judged:
        return "no verdict"
    return {BETTER: WORSE, WORSE: BETTER}.get(test.verdict, test.verdict)
