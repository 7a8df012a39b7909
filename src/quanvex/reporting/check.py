"""`check.html`, which is as safe to pass on as `report.html`."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from quanvex.reporting import cells, figures, sentences
from quanvex.reporting.html import render
from quanvex.study.checking import TEACHERS_TO_PASS, CheckResult, against_twin


def check_page(result: CheckResult) -> str:
    with figures.style():
        drawn = {"blanks": figures.inline(_blanks(result)), "leads": figures.inline(_leads(result))}
    return render(
        "check.html",
        result=result,
        shuffled=shuffled_table(result),
        planted=planted_table(result),
        pictures=drawn,
        needed=TEACHERS_TO_PASS,
        cautions=[*sentences.limits(result.shuffled), sentences.simulated(result.experiments_on_planted)],
    )


def shuffled_table(result: CheckResult) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Shuffled labels": blank.label,
            "Balanced accuracy (99%)": cells.score(blank.score),
            "Chance": cells.percent(blank.chance),
            "Outcome": blank.outcome,
        }
        for blank in result.blanks
    )


def planted_table(result: CheckResult) -> pd.DataFrame:
    rows = []
    for number, standard in enumerate(result.experiments_on_planted, start=1):
        test = against_twin(standard)
        scores = {member.name: cells.percent(member.balanced_accuracy) for member in standard.members}
        lead = cells.lead(test)
        rows.append(
            {"Planted labels": f"teacher {number}", **scores}
            | {"Lead over the twin, points": lead, "Verdict": standard.verdict.circuit}
        )
    return pd.DataFrame(rows)


def _blanks(result: CheckResult) -> Figure:
    rows = {
        member.name: 100 * np.array([blank.score.value, blank.score.low, blank.score.high], float)
        for member, blank in zip(result.shuffled.experiments[0].members, result.blanks, strict=True)
    }
    return _forest(rows, 100 * result.blanks[0].chance, "Balanced accuracy in %, with its 99% interval")


def _leads(result: CheckResult) -> Figure:
    tests = enumerate(map(against_twin, result.experiments_on_planted), start=1)
    rows = {f"teacher {number}": 100 * np.array([test.difference, test.low, test.high]) for number, test in tests}
    return _forest(rows, 0, "Lead over the twin in points, with its 95% interval")


def _forest(rows: dict[str, np.ndarray], reference: float, title: str) -> Figure:
    """Draw each row's value, and its interval's two ends, against a line at the reference."""
    figure, axes = figures.canvas(0.9 + 0.3 * len(rows), xlabel=title)
    axes.axvline(reference, color="0.6", linewidth=1)
    colour = figures.line(0)["color"]
    for place, (value, low, high) in enumerate(rows.values()):
        axes.plot([low, high], [place, place], color=colour, linewidth=2)
        axes.plot(value, place, "o", color=colour)
    axes.set_yticks(range(len(rows)), [figures.short(label) for label in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    return figure
