"""The commands that make runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from quanvex.cli import options
from quanvex.cli.grids import parse_settings
from quanvex.cli.printing import say, show_run, show_table


def demo(out: Annotated[Path, Option(help="The run folder.")] = Path("runs/demo")) -> None:
    """See a planted leak caught and a circuit judged, on synthetic scans and offline.

    Example: quanvex demo
    """
    from quanvex.workflows.demo import PATIENTS, SYNTHETIC, demo

    say(f"Drawing {PATIENTS} scans, and planting a leak: each is stored a second time, under another name.")
    say("Training a quanvolutional network and three classical controls...")
    done = demo(out.expanduser())
    flattered, honest = (run.experiments[0].model.balanced_accuracy for run in (done.leaking, done.honest))
    say(f"\n1. Split by image, as many papers do, the model scores {flattered:.1%}.")
    say(f"2. Quanvex found {done.found} of the {PATIENTS} copies by their content, and kept each with its original.")
    say(f"3. On scans that it has really never seen, the model scores {honest:.1%}.")
    show_run(done.honest)
    say(SYNTHETIC)


def train(
    data: options.Data,
    out: Annotated[Path, Option(help="The run folder. Giving it again resumes or extends the run.")],
    model: options.Recipe = None,
    name: options.Name = None,
    folds: options.Folds = None,
    seeds: options.Seeds = "0,1,2",
    assignments: options.Assignments = None,
    config: options.Config = None,
    circuit: options.CircuitFile = None,
    train_share: Annotated[
        str | None, Option(metavar="SHARES", help="A learning curve, such as 0.1,0.25,0.5,1 of the training patients.")
    ] = None,
    protocol: options.Protocol = "honest",
    margin: options.Margin = None,
    positive: options.Positive = None,
    unit: options.Unit = None,
    columns: options.Columns = None,
    uncertain: options.Uncertain = None,
    by: options.By = None,
    patient_pattern: options.PatientPattern = None,
    window: options.WindowText = None,
    skip_unreadable: options.Skip = False,
    device: options.Device = "cpu",
    jobs: options.Jobs = None,
    cluster: options.Cluster = None,
    backend: Annotated[
        str | None, Option(help="Measure a fixed quanvolution there, as for evaluate, and train on that.")
    ] = None,
    shots: options.Shots = None,
    mitigate: Annotated[str | None, Option(help="Of those measurements: none, readout or zne.")] = None,
    yes: options.Yes = False,
    report: Annotated[bool, Option(help="Write report.html and cases.html.")] = True,
    dry_run: options.DryRun = False,
) -> None:
    """Train a model and its controls, and write a report. Several values for a setting, as in a,b,c, make a grid.

    Example: quanvex train scans/ --model hqcnn --set epochs=20 --out runs/first
    """
    from quanvex.workflows.train import DryRun, train

    done = train(
        data,
        out=out,
        model=model,
        name=name,
        circuit=circuit,
        settings=parse_settings(assignments or []),
        config=config,
        train_share=options.parse_shares(train_share),
        seeds=options.parse_seeds(seeds),
        folds=folds,
        protocol=protocol,
        margin=margin,
        positive=positive,
        unit=unit,
        columns=options.parse_columns(columns),
        uncertain=uncertain,
        by=options.parse_by(by),
        patient_pattern=patient_pattern,
        window=options.parse_window(window),
        skip_unreadable=skip_unreadable,
        device=device,
        jobs=jobs,
        cluster=cluster,
        backend=backend,
        shots=shots,
        mitigate=mitigate,
        yes=yes,
        report=report,
        dry_run=dry_run,
    )
    if isinstance(done, DryRun):
        show_table(done.folds)
        say(f"Would train {done.tasks:,} models ({', '.join(done.models)}): {done.estimate}.")
    else:
        show_run(done)


def check(
    data: options.Data,
    out: Annotated[Path, Option(help="The folder for the page and its six runs. Giving it again resumes.")],
    model: options.Recipe = None,
    name: options.Name = None,
    folds: options.Folds = None,
    seeds: options.Seeds = "0,1,2",
    assignments: options.Assignments = None,
    config: options.Config = None,
    circuit: options.CircuitFile = None,
    protocol: options.Protocol = "honest",
    margin: options.Margin = None,
    positive: options.Positive = None,
    unit: options.Unit = None,
    columns: options.Columns = None,
    uncertain: options.Uncertain = None,
    patient_pattern: options.PatientPattern = None,
    window: options.WindowText = None,
    skip_unreadable: options.Skip = False,
    device: options.Device = "cpu",
    jobs: options.Jobs = None,
    cluster: options.Cluster = None,
    report: Annotated[bool, Option(help="Write check.html.")] = True,
    dry_run: options.DryRun = False,
) -> None:
    """Run a study on shuffled and on planted labels: would it say no to noise, and yes to a real effect?

    Example: quanvex check scans/ --model adaptive-hqcnn --set image_size=28 --out runs/check
    """
    from quanvex.reporting.check import planted_table, shuffled_table
    from quanvex.workflows.check import Check, check

    done = check(
        data,
        out=out,
        model=model,
        name=name,
        circuit=circuit,
        settings=parse_settings(assignments or []),
        config=config,
        seeds=options.parse_seeds(seeds),
        folds=folds,
        protocol=protocol,
        margin=margin,
        positive=positive,
        unit=unit,
        columns=options.parse_columns(columns),
        uncertain=uncertain,
        patient_pattern=patient_pattern,
        window=options.parse_window(window),
        skip_unreadable=skip_unreadable,
        device=device,
        jobs=jobs,
        cluster=cluster,
        report=report,
        dry_run=dry_run,
    )
    if not isinstance(done, Check):
        say(f"Would take {done}.")
        return
    show_table(shuffled_table(done.result))
    show_table(planted_table(done.result))
    say(f"Would this study say no to noise? {done.result.on_noise}")
    say(f"Would it say yes to a real effect? {done.result.on_an_effect}")
    say(f"Page: {done.page}" if report else f"Results: {done.page.with_suffix('.json')}")


def search(
    data: options.Data,
    out: Annotated[Path, Option(help="The search's folder. Giving it again resumes or extends the search.")],
    model: options.Recipe = None,
    trials: Annotated[int, Option(help="Trials for the model, and as many for each control.")] = 24,
    portion: Annotated[float, Option(help="Share of the training patients to search on.")] = 0.25,
    assignments: options.Assignments = None,
    config: options.Config = None,
    circuit: options.CircuitFile = None,
    positive: options.Positive = None,
    unit: options.Unit = None,
    columns: options.Columns = None,
    uncertain: options.Uncertain = None,
    patient_pattern: options.PatientPattern = None,
    window: options.WindowText = None,
    skip_unreadable: options.Skip = False,
    device: options.Device = "cpu",
    jobs: options.Jobs = None,
    cluster: options.Cluster = None,
) -> None:
    """Search for good settings, and write them for `train --config`. Settings that you give stay fixed.

    Example: quanvex search scans/ --model adaptive-hqcnn --set epochs=10 --out runs/search
    """
    from quanvex.reporting.tables import best_trials
    from quanvex.workflows.search import search

    done = search(
        data,
        out=out,
        model=model,
        trials=trials,
        portion=portion,
        circuit=circuit,
        settings=parse_settings(assignments or []),
        config=config,
        positive=positive,
        unit=unit,
        columns=options.parse_columns(columns),
        uncertain=uncertain,
        patient_pattern=patient_pattern,
        window=options.parse_window(window),
        skip_unreadable=skip_unreadable,
        device=device,
        jobs=jobs,
        cluster=cluster,
    )
    show_table(best_trials(done.best))
    say(f"Progress: {done.page}")
    say(f"These scores chose the settings, so do not report them. Train with --config {done.config}")


def reproduce(
    paper: Annotated[str, Argument(metavar="PAPER", help="hqcnn, adaptive-hqcnn, fusion-vqc or cv-qnn.")],
    data: Annotated[list[str], Argument(metavar="DATA...", help="As for train. fusion-vqc takes one per modality.")],
    out: Annotated[Path, Option(help="The folder for the report and its runs. Giving it again resumes.")],
    quick: Annotated[bool, Option("--quick", help="A small size, to see in minutes that everything runs.")] = False,
    external: Annotated[str | None, Option(metavar="DATA", help="A cohort from another source to test on.")] = None,
    unrelated_ids: options.UnrelatedIds = False,
    assignments: options.Assignments = None,
    seeds: Annotated[str | None, Option(help="Seeds to train with; the paper's, or 0,1,2, if left out.")] = None,
    folds: options.Folds = None,
    positive: options.Positive = None,
    unit: options.Unit = None,
    columns: options.Columns = None,
    uncertain: options.Uncertain = None,
    patient_pattern: options.PatientPattern = None,
    window: options.WindowText = None,
    skip_unreadable: options.Skip = False,
    device: options.Device = "cpu",
    jobs: options.Jobs = None,
    cluster: options.Cluster = None,
    dry_run: options.DryRun = False,
) -> None:
    """Run a paper's experiments under its protocol and under a patient-level split, and judge its claims.

    Example: quanvex reproduce hqcnn scans/ --quick --out runs/khan
    """
    from quanvex.papers.findings import DIFFERENCES
    from quanvex.workflows.reproduce import Reproduction, reproduce

    done = reproduce(
        paper,
        *data,
        out=out,
        quick=quick,
        external=external,
        unrelated_ids=unrelated_ids,
        settings=parse_settings(assignments or []),
        seeds=None if seeds is None else options.parse_seeds(seeds),
        folds=folds,
        positive=positive,
        unit=unit,
        columns=options.parse_columns(columns),
        uncertain=uncertain,
        patient_pattern=patient_pattern,
        window=options.parse_window(window),
        skip_unreadable=skip_unreadable,
        device=device,
        jobs=jobs,
        cluster=cluster,
        dry_run=dry_run,
    )
    if not isinstance(done, Reproduction):
        say(f"Would take {done}.")
        return
    for difference in done.differences:
        say(difference)
    for table in done.tables.values():
        show_table(table)
    differences = done.claims[DIFFERENCES]
    is_repeated = (differences == differences.shift()) & (differences != "")
    show_table(done.claims.assign(**{DIFFERENCES: differences.mask(is_repeated, "as above")}))
    if done.obstacle:
        say(done.obstacle)
    say(f"Report: {done.page}")
