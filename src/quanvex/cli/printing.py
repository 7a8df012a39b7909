"""Results on standard output."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich import box
from rich.table import Column, Table

from quanvex.progress import console

if TYPE_CHECKING:
    import pandas as pd

    from quanvex.reporting.run import Run
    from quanvex.stats.subgroups import Subgroup


def say(text: object = "") -> None:
    console().print(str(text), soft_wrap=True)


def show_table(frame: pd.DataFrame) -> None:
    from quanvex.reporting.cells import shown

    columns = (Column(str(name), overflow="fold") for name in frame.columns)
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in frame.itertuples(index=False):
        table.add_row(*map(shown, row))
    screen = console()
    if not screen.is_terminal:
        screen.width = 200
    screen.print(table)


def show_subgroups(subgroups: list[Subgroup], by: list[str], classes: list[str], positive: str | None) -> None:
    from quanvex.reporting.subgroups import subgroup_table

    if subgroups:
        show_table(subgroup_table(subgroups, classes, positive))
    for column in by:
        if all(subgroup.by != column for subgroup in subgroups):
            say(f"The subgroups by {column} are too small to show.")


def show_run(run: Run) -> None:
    from quanvex.reporting.learning_curve import curve_table
    from quanvex.reporting.sentences import limits

    show_table(run.brief_table)
    if run.protocol == "paper":
        say("Paper protocol: split by image, so leaks may inflate every figure.")
    for experiment in run.experiments:
        verdict = experiment.verdict
        show_subgroups(experiment.model.subgroups, run.by, run.classes, run.positive)
        if experiment.is_baseline:
            say(f"{experiment.title} has no circuit. {verdict.reason}")
            continue
        how = "measured" if experiment.model.plan.measured else "simulated"
        say(f"Did the {how} quantum part of {experiment.title} help? {verdict}")
        say(f"Is it the best model? {verdict.best_answer} {verdict.best_reason}")
    for curve in run.learning_curves:
        say(f"The learning curve of {curve.title}:")
        show_table(curve_table(curve))
    for line in limits(run):
        say(line)
    say(f"Report: {run.report}" if run.report.exists() else f"Results: {run.path / 'results.json'}")
