"""Each command: parse, call a workflow, print."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from quanvex import __version__
from quanvex.cli import options
from quanvex.cli.printing import say, show_study, show_table
from quanvex.errors import QuanvexError, size_text

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(asked: bool) -> None:
    if asked:
        say(f"quanvex {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    """Train hybrid quantum-classical classifiers on medical images, and measure whether the quantum part helped.

    Example: quanvex demo
    """


@app.command()
def demo(out: Annotated[Path, Option(help="The run folder.")] = Path("runs/demo")) -> None:
    """Run a small study on synthetic scans, offline.

    Example: quanvex demo
    """
    from quanvex.workflows.demo import SYNTHETIC, demo

    show_study(demo(out))
    say(SYNTHETIC)


@app.command()
def inspect(
    data: options.Data,
    out: Annotated[Path, Option(help="The folder for inspect.html and images.csv.")],
    patient_pattern: options.PatientPattern = None,
    window: options.WindowText = None,
) -> None:
    """Look for copies, leaks, shortcuts and unreadable files.

    Example: quanvex inspect scans/ --out runs/inspection
    """
    from quanvex.workflows.inspect import inspect

    found = inspect(data, out=out, patient_pattern=patient_pattern, window=options.parse_window(window))
    show_table(found.counts)
    for finding in found.findings:
        say(finding)
    say(f"Page: {found.page}")


@app.command()
def train(
    data: options.Data,
    out: Annotated[Path, Option(help="The run folder. Giving it again resumes or extends the run.")],
    model: options.Recipe = None,
    folds: Annotated[int | None, Option(help="Cross-validate with this many folds, whatever DATA supplies.")] = None,
    seeds: Annotated[str, Option(help="Seeds to train with.")] = "0,1,2",
    assignments: options.Assignments = None,
    config: options.Config = None,
    circuit: options.CircuitFile = None,
    protocol: Annotated[str, Option(help="honest, or paper for the paper's own split by image.")] = "honest",
    patient_pattern: options.PatientPattern = None,
    window: options.WindowText = None,
    skip_unreadable: options.Skip = False,
    device: options.Device = "cpu",
    cluster: options.Cluster = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the splits and an estimate, and train nothing.")] = False,
) -> None:
    """Train a model and its controls, and write a report. Several values for a setting, as in a,b,c, make a grid.

    Example: quanvex train scans/ --model hqcnn --set epochs=20 --out runs/first
    """
    from quanvex.workflows.train import DryRun, train

    done = train(
        data,
        out=out,
        model=model,
        circuit=circuit,
        settings=options.parse_settings(assignments or []),
        config=config,
        seeds=options.parse_seeds(seeds),
        folds=folds,
        protocol=protocol,
        patient_pattern=patient_pattern,
        window=options.parse_window(window),
        skip_unreadable=skip_unreadable,
        device=device,
        cluster=cluster,
        dry_run=dry_run,
    )
    if isinstance(done, DryRun):
        show_table(done.folds)
        say(f"Would train {done.tasks:,} models ({', '.join(done.models)}): {done.estimate}.")
    else:
        show_study(done)


@app.command()
def search(
    data: options.Data,
    out: Annotated[Path, Option(help="The search's folder. Giving it again resumes or extends the search.")],
    model: options.Recipe = None,
    trials: Annotated[int, Option(help="Trials for the model, and as many for each control.")] = 24,
    portion: Annotated[float, Option(help="Share of the training patients to search on.")] = 0.25,
    assignments: options.Assignments = None,
    config: options.Config = None,
    circuit: options.CircuitFile = None,
    patient_pattern: options.PatientPattern = None,
    window: options.WindowText = None,
    skip_unreadable: options.Skip = False,
    device: options.Device = "cpu",
    cluster: options.Cluster = None,
) -> None:
    """Search for good settings, and write them for `train --config`. Settings that you give stay fixed.

    Example: quanvex search scans/ --model adaptive-hqcnn --set epochs=10 --out runs/search
    """
    from quanvex.report.tables import best_trials
    from quanvex.workflows.search import search

    done = search(
        data,
        out=out,
        model=model,
        trials=trials,
        portion=portion,
        circuit=circuit,
        settings=options.parse_settings(assignments or []),
        config=config,
        patient_pattern=patient_pattern,
        window=options.parse_window(window),
        skip_unreadable=skip_unreadable,
        device=device,
        cluster=cluster,
    )
    show_table(best_trials(done.best))
    say(f"Progress: {done.page}")
    say(f"These scores chose the settings, so do not report them. Train with --config {done.config}")


@app.command()
def models(name: Annotated[str | None, Argument(help="One recipe; all if left out.")] = None) -> None:
    """List the recipes and their settings.

    Example: quanvex models hqcnn
    """
    import pandas as pd

    from quanvex.models.recipes import RECIPES, recipe_named

    for recipe in [recipe_named(name)] if name else RECIPES.values():
        say(f"{recipe.name}: {recipe.summary}")
        fields = recipe.settings.model_fields
        rows = [(key, value, fields[key].description) for key, value in recipe.settings().shown().items()]
        show_table(pd.DataFrame(rows, columns=["Setting", "Default", "Meaning"]))


@app.command()
def predict(
    run: options.Run,
    sources: Annotated[list[str], Argument(metavar="FILE_FOLDER_OR_TABLE...", help="The images.")],
    out: Annotated[Path, Option(metavar="FILE.csv", help="Where to write the predictions.")],
    heatmaps: Annotated[Path | None, Option(metavar="DIR", help="Write a heat map for each image there.")] = None,
    layer: Annotated[str | None, Option(help="With --heatmaps, also this backbone layer's feature maps.")] = None,
    model: options.ModelChoice = None,
    variant: options.Variant = None,
    device: options.Device = "cpu",
) -> None:
    """Predict with a trained model. Exits with 1 if any image got no answer.

    Example: quanvex predict runs/first new-scans/ --out predictions.csv
    """
    from quanvex.files import private_folder, require_replaceable, write_csv
    from quanvex.progress import Reporter
    from quanvex.workflows.predict import load

    require_replaceable(out, "image,status,predicted,")
    trained = load(run, model=model, variant=variant, device=device)
    table = trained.predict(sources, heatmaps=heatmaps, layer=layer, reporter=Reporter())
    private_folder(out.parent)
    write_csv(out, table)
    failed = table[table["status"] != "ok"]
    say(f"Wrote {len(table) - len(failed):,} predictions to {out}.")
    if len(failed):
        lines = "".join(f"\n  {row.image}: {row.status}" for row in failed.head(20).itertuples())
        raise QuanvexError(f"{len(failed):,} of {len(table):,} rows have no prediction; their status says why.{lines}")


@app.command()
def evaluate(
    run: options.Run,
    data: options.Data,
    out: Annotated[Path, Option(help="The folder for evaluation.html, .json and .csv.")],
    model: options.ModelChoice = None,
    variant: options.Variant = None,
    patient_pattern: options.PatientPattern = None,
    skip_unreadable: options.Skip = False,
    device: options.Device = "cpu",
) -> None:
    """Score a trained model on an external labelled set, without copies of its training images.

    Example: quanvex evaluate runs/first other-hospital/ --out runs/external
    """
    from quanvex.workflows.evaluate import evaluate

    done = evaluate(
        run,
        data,
        out=out,
        model=model,
        variant=variant,
        patient_pattern=patient_pattern,
        skip_unreadable=skip_unreadable,
        device=device,
    )
    show_table(done.table)
    for note in done.results["notes"]:
        say(note)
    say(f"Scored {done.results['scored']:,} samples. Page: {done.page}")


@app.command()
def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="One run to rebuild, or several to compare.")],
    out: Annotated[
        Path | None, Option(help="For tables and figures; RUN/report, or comparison beside the runs.")
    ] = None,
) -> None:
    """Rebuild a report or compare runs, with tables as CSV and LaTeX and figures as SVG and PDF.

    Example: quanvex report runs/first runs/second
    """
    from quanvex.workflows.report import report

    page = report(*runs, out=out)
    say(f"Page: {page}")
    say(f"Tables and figures: {out or (page.parent if page.stem == 'comparison' else page.with_suffix(''))}")


@app.command()
def circuit(
    source: Annotated[str, Argument(metavar="NAME_OR_RUN", help="A ready circuit, a recipe, a circuit file or a run.")],
    model: options.ModelChoice = None,
    variant: options.Variant = None,
) -> None:
    """Draw a circuit, and say what it can and cannot do.

    Example: quanvex circuit chain
    """
    from quanvex.analysis import analyse
    from quanvex.workflows.circuit import find_circuit

    say(analyse(find_circuit(source, model=model, variant=variant)))


@app.command()
def cache(
    clear: Annotated[bool, Option("--clear", help="Delete what can be computed again.")] = False,
    downloads: Annotated[bool, Option("--downloads", help="With --clear, delete downloaded data sets too.")] = False,
) -> None:
    """Show or clear the cache of decoded images and features.

    Example: quanvex cache --clear
    """
    from quanvex.data.cache import PARTS, cache_root, cache_sizes, clear_cache

    if clear:
        clear_cache([part for part in PARTS if downloads or part != "downloads"])
    say(f"Cache: {cache_root()} (set QUANVEX_CACHE to move it)")
    for part, size in cache_sizes().items():
        say(f"  {part}: {size_text(size)}")
