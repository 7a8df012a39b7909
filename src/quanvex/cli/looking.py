"""The commands that show data, recipes, circuits and the cache."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from quanvex.cli import options
from quanvex.cli.printing import say, show_table
from quanvex.errors import QuanvexError, size_text


def inspect(
    data: options.Data,
    out: Annotated[Path, Option(help="The folder for inspect.html and images.csv.")],
    positive: options.Positive = None,
    unit: options.Unit = None,
    columns: options.Columns = None,
    uncertain: options.Uncertain = None,
    by: options.By = None,
    patient_pattern: options.PatientPattern = None,
    window: options.WindowText = None,
) -> None:
    """Look for copies, leaks, shortcuts and unreadable files.

    Example: quanvex inspect scans/ --out runs/inspection
    """
    from quanvex.workflows.inspect import inspect

    found = inspect(
        data,
        out=out,
        positive=positive,
        unit=unit,
        columns=options.parse_columns(columns),
        uncertain=uncertain,
        by=options.parse_by(by),
        patient_pattern=patient_pattern,
        window=options.parse_window(window),
    )
    show_table(found.counts)
    for finding in found.findings:
        say(finding)
    say(f"Page: {found.page}")


def models(
    name: Annotated[str | None, Argument(help="One recipe or a .py file; all of ours if left out.")] = None,
) -> None:
    """List the recipes and their settings.

    Example: quanvex models hqcnn
    """
    import pandas as pd

    from quanvex.models.settings import shown_settings
    from quanvex.recipes import RECIPES, find_recipe

    for recipe in [find_recipe(name)] if name else RECIPES.values():
        summary = (recipe.__doc__ or "").strip().partition("\n")[0]
        say(f"{recipe.name}: {summary}" if summary else recipe.name)
        rows = []
        for setting, default in shown_settings(recipe()).items():
            rows.append((setting, default, recipe.model_fields[setting].description or ""))
        show_table(pd.DataFrame(rows, columns=["Setting", "Default", "Meaning"]))


def circuit(
    source: Annotated[str, Argument(metavar="NAME_OR_RUN", help="A ready circuit, a recipe, a circuit file or a run.")],
    model: options.ModelChoice = None,
    variant: options.Variant = None,
    qasm: Annotated[
        Path | None, Option(metavar="FILE", help="Write it as OpenQASM 3, with a run's trained weights.")
    ] = None,
    inputs: Annotated[
        str | None, Option(metavar="NUMBERS", help="With --qasm, one row of inputs to fill in, such as 0.1,0.5,0,1.")
    ] = None,
    number: Annotated[int, Option(help="Which of a run's trained circuits, counted fold after fold.")] = 1,
    trust: options.Trust = False,
) -> None:
    """Draw a circuit and say what it can and cannot do, or write it as OpenQASM 3.

    Example: quanvex circuit chain
    """
    from quanvex.analysis import analyse
    from quanvex.workflows.circuit import find_circuits

    if inputs is not None and qasm is None:
        raise QuanvexError("--inputs fills in the OpenQASM file, so it needs --qasm FILE.")
    try:
        row = None if inputs is None else [float(value) for value in inputs.split(",")]
    except ValueError:
        raise QuanvexError(f"--inputs takes numbers with commas between them, but got {inputs!r}.") from None
    circuits = find_circuits(source, model=model, variant=variant, trust=trust)
    if not 1 <= number <= len(circuits):
        raise QuanvexError(f"--number takes 1 to {len(circuits)} for {source}, but got {number}.")
    if qasm is None:
        say(analyse(circuits[number - 1].circuit))
        return
    circuits[number - 1].write_qasm(qasm, row)
    others = f" It is circuit {number} of {len(circuits)}: --number picks another." if len(circuits) > 1 else ""
    say(f"Wrote {qasm}.{others}")


def cache(
    clear: Annotated[bool, Option("--clear", help="Delete what can be computed again.")] = False,
    downloads: Annotated[bool, Option("--downloads", help="With --clear, delete downloaded data sets too.")] = False,
) -> None:
    """Show or clear the cache of decoded images and features.

    Example: quanvex cache --clear
    """
    from quanvex.data.cache import PARTS, cache_sizes, clear_cache
    from quanvex.files import cache_root

    if clear:
        clear_cache([part for part in PARTS if downloads or part != "downloads"])
    say(f"Cache: {cache_root()} (set QUANVEX_CACHE to move it)")
    for part, size in cache_sizes().items():
        say(f"  {part}: {size_text(size)}")
