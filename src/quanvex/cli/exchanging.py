"""The commands for models that train elsewhere: folds out, and predictions in."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from quanvex.cli import options
from quanvex.cli.printing import say, show_subgroups, show_table
from quanvex.errors import QuanvexError


def split(
    data: options.Data,
    out: Annotated[Path, Option(metavar="FILE.csv", help="Where to write the table.")],
    folds: options.Folds = None,
    positive: options.Positive = None,
    unit: options.Unit = None,
    columns: options.Columns = None,
    uncertain: options.Uncertain = None,
    patient_pattern: options.PatientPattern = None,
    window: options.WindowText = None,
    skip_unreadable: options.Skip = False,
) -> None:
    """Write the folds of train as a label table, to train any model on them.

    Example: quanvex split scans/ --out folds.csv
    """
    from quanvex.data.entries import natural_order
    from quanvex.workflows.split import split

    table = split(
        data,
        out=out,
        folds=folds,
        positive=positive,
        unit=unit,
        columns=options.parse_columns(columns),
        uncertain=uncertain,
        patient_pattern=patient_pattern,
        window=options.parse_window(window),
        skip_unreadable=skip_unreadable,
    )
    sizes = table.groupby("fold").agg(Rows=("image", "size"), Groups=("group", "nunique"))
    show_table(sizes.loc[sorted(sizes.index, key=natural_order)].reset_index(names="Fold"))
    say(f"Wrote {len(table):,} rows to {out}.")


def compare(
    data: options.Data,
    models: Annotated[
        list[Path], Argument(metavar="FIRST OTHER...", help="Tables of predictions (image, p_<class>, ...) or runs.")
    ],
    out: Annotated[Path, Option(help="The folder for report.html and results.json.")],
    names: Annotated[
        list[str] | None, Option("--name", metavar="TEXT", help="A name for each model in turn; repeat for more.")
    ] = None,
    folds: options.Folds = None,
    margin: options.Margin = None,
    positive: options.Positive = None,
    unit: options.Unit = None,
    columns: options.Columns = None,
    uncertain: options.Uncertain = None,
    by: options.By = None,
    patient_pattern: options.PatientPattern = None,
    window: options.WindowText = None,
    skip_unreadable: options.Skip = False,
) -> None:
    """Test the first model against each other, from predictions that were made anywhere, and write a report.

    Example: quanvex compare scans/ mine.csv theirs.csv runs/first --out comparison
    """
    from quanvex.workflows.compare import compare

    if names and not len(set(names)) == len(names) == len(models):
        raise QuanvexError(f"Give a different --name for each of the {len(models)} tables and runs, or none.")
    done = compare(
        data,
        dict(zip(names, models, strict=True)) if names else models,
        out=out,
        folds=folds,
        margin=margin,
        positive=positive,
        unit=unit,
        columns=options.parse_columns(columns),
        uncertain=uncertain,
        by=options.parse_by(by),
        patient_pattern=patient_pattern,
        window=options.parse_window(window),
        skip_unreadable=skip_unreadable,
    )
    result, verdict = done.result, done.result.verdict
    show_table(done.brief_table)
    show_subgroups(
        result.subgroups[result.field.models[0].name], list(result.subgroup_table), result.classes, result.positive
    )
    if result.has_twin:
        say(f"Did the quantum part help? {verdict}")
    say(f"Is {result.field.models[0].name} the best model? {verdict.best_answer} {verdict.best_reason}")
    for name, leak in result.field.leaks.items():
        say(f"The split of {name} leaks. {leak}")
    for note in result.field.notes:
        say(note)
    say(f"Report: {done.report}")
