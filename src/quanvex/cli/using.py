"""The commands that use a finished run."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from quanvex.cli import options
from quanvex.cli.grids import parse_settings
from quanvex.cli.printing import say, show_subgroups, show_table
from quanvex.errors import QuanvexError, size_text


def predict(
    run: options.Run,
    sources: Annotated[list[str], Argument(metavar="FILE_FOLDER_OR_TABLE...", help="The images.")],
    out: Annotated[Path, Option(metavar="FILE.csv", help="Where to write the predictions.")],
    heatmaps: Annotated[Path | None, Option(metavar="DIR", help="Write a heat map for each image there.")] = None,
    layer: Annotated[str | None, Option(help="With --heatmaps, also this backbone layer's feature maps.")] = None,
    model: options.ModelChoice = None,
    variant: options.Variant = None,
    unit: options.Unit = None,
    columns: options.Columns = None,
    patient_pattern: options.PatientPattern = None,
    device: options.Device = "cpu",
    trust: options.Trust = False,
    answer_all: options.AnswerAll = False,
) -> None:
    """Predict with a trained model. Exits with 1 if any image could not be read.

    Example: quanvex predict runs/first new-scans/ --out predictions.csv
    """
    from quanvex.models.familiarity import REFUSALS
    from quanvex.workflows.predict import write_predictions

    table = write_predictions(
        run,
        sources,
        out,
        heatmaps=heatmaps,
        layer=layer,
        model=model,
        variant=variant,
        device=device,
        trust=trust,
        unit=unit,
        columns=options.parse_columns(columns),
        patient_pattern=patient_pattern,
        answer_all=answer_all,
    )
    is_refused = table["status"].isin(REFUSALS.values())
    failed = table[(table["status"] != "ok") & ~is_refused]
    say(f"Wrote {(table['predicted'] != '').sum():,} predictions to {out}.")
    if is_refused.any():
        outcome = "Do not trust those answers." if answer_all else "They got no class, which --answer-all gives anyway."
        say(f"{is_refused.sum():,} of {len(table):,} are blank or unlike the training images. {outcome}")
    if len(failed):
        lines = "".join(f"\n  {row.image}: {row.status}" for row in failed.head(20).itertuples())
        raise QuanvexError(f"{len(failed):,} of {len(table):,} rows have no prediction; their status says why.{lines}")


def evaluate(
    run: options.Run,
    data: options.Data,
    out: Annotated[Path, Option(help="The folder for evaluation.html, .json and .csv.")],
    model: options.ModelChoice = None,
    variant: options.Variant = None,
    noise: Annotated[bool, Option("--noise", help="Sweep every kind of noise that suits the circuit.")] = False,
    sweep: Annotated[
        list[str] | None,
        Option(metavar="KIND=VALUES", help="Sweep these levels, such as shots=10,100; repeat for more."),
    ] = None,
    robustness: Annotated[
        bool, Option("--robustness", help="Score the model and its controls on corrupted and attacked images.")
    ] = False,
    perturb: Annotated[
        list[str] | None,
        Option(metavar="KIND=VALUES", help="Do so at these levels alone, such as blur=1,2; repeat for more."),
    ] = None,
    robustness_samples: Annotated[
        int | None, Option(help="To perturb; 1,000 if left out, or 100 with a backbone.")
    ] = None,
    backend: Annotated[
        str | None,
        Option(help="Also run the circuits on pennylane:DEVICE, qiskit:aer, qiskit:fake_NAME, or that of a .py file."),
    ] = None,
    shots: options.Shots = None,
    mitigate: Annotated[str | None, Option(help="none, readout, zne, adapt, or several; adapt if left out.")] = None,
    yes: options.Yes = False,
    unit: options.Unit = None,
    columns: options.Columns = None,
    uncertain: options.Uncertain = None,
    by: options.By = None,
    patient_pattern: options.PatientPattern = None,
    unrelated_ids: options.UnrelatedIds = False,
    skip_unreadable: options.Skip = False,
    device: options.Device = "cpu",
    trust: options.Trust = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Count the circuits and shots, and run nothing.")] = False,
) -> None:
    """Score a trained model on an external set or its own held-out images: as it is, noisy, perturbed or on a backend.

    Example: quanvex evaluate runs/first other-hospital/ --noise --out runs/external
    """
    from quanvex.reporting.backend import backend_sentences, backend_table
    from quanvex.reporting.evaluation import scores_table, sweep_table
    from quanvex.reporting.robustness import robustness_sentences, robustness_table
    from quanvex.workflows.evaluate import evaluate

    if noise and sweep:
        raise QuanvexError("--noise sweeps the usual levels, and --sweep your own. Give one of them.")
    done = evaluate(
        run,
        data,
        out=out,
        model=model,
        variant=variant,
        sweep=noise or parse_settings(sweep or [], "--sweep", "shots=10,100"),
        robustness=parse_settings(perturb or [], "--perturb", "blur=1,2") or robustness,
        robustness_samples=robustness_samples,
        backend=backend,
        shots=shots,
        mitigate=mitigate,
        yes=yes,
        unit=unit,
        columns=options.parse_columns(columns),
        uncertain=uncertain,
        by=options.parse_by(by),
        patient_pattern=patient_pattern,
        unrelated_ids=unrelated_ids,
        skip_unreadable=skip_unreadable,
        device=device,
        trust=trust,
        dry_run=dry_run,
    )
    if isinstance(done, str):
        say(done)
        return
    result = done.result
    for table in (
        scores_table(result),
        sweep_table(result),
        robustness_table(result.robustness),
        backend_table(result.backend),
    ):
        if not table.empty:
            show_table(table)
    show_subgroups(result.subgroups, result.by, result.classes, result.positive)
    findings = [*backend_sentences(result.backend), *robustness_sentences(result.robustness)]
    for note in [*findings, *result.notes]:
        say(note)
    how = ", each by the fold that held it out" if result.held_out else ""
    say(f"Scored {result.scored:,} samples{how}. Page: {done.page}")


def export(
    run: options.Run,
    onnx: Annotated[Path | None, Option(metavar="FILE", help="Where to write the graph.")] = None,
    web: Annotated[Path | None, Option(metavar="DIR", help="Or where to write a page that runs it on a phone.")] = None,
    compact: Annotated[
        bool, Option("--compact", help="One fold and 8-bit weights, as far as the answers hold.")
    ] = False,
    answer_all: options.AnswerAll = False,
    runtime: Annotated[
        Path | None,
        Option(metavar="PACKAGE", help="For --web, the npm package onnxruntime-web, in place of a download."),
    ] = None,
    model: options.ModelChoice = None,
    variant: options.Variant = None,
    trust: options.Trust = False,
) -> None:
    """Write a trained model as one ONNX graph or as a page for phones, after checking it against PyTorch.

    Example: quanvex export runs/first --onnx model.onnx
    """
    from quanvex.models.saved import PRIVATE
    from quanvex.workflows.export import export

    done = export(
        run,
        onnx=onnx,
        web=web,
        compact=compact,
        answer_all=answer_all,
        runtime=runtime,
        model=model,
        variant=variant,
        trust=trust,
    )
    say(f"Wrote {done.path} ({size_text(done.size)}).")
    if done.compaction:
        say(f"It has {done.compaction}.")
    else:
        say(f"It has the whole model. ONNX Runtime agrees with PyTorch to {done.difference:.0e}.")
    if web:
        say(f"To try it: quanvex preview {shlex.quote(str(web))}")
    if done.private:
        say(PRIVATE)
    if done.precision == "bfloat16" and not done.compaction:
        say("The graph is in float32. `predict` runs the backbone in bfloat16, so its probabilities differ a little.")


def preview(
    folder: Annotated[Path, Argument(metavar="DIR", help="What export --web wrote.")],
    port: Annotated[int, Option(help="The port; 0 takes a free one.")] = 8000,
) -> None:
    """Serve an exported page to this machine alone, until Ctrl-C.

    Example: quanvex preview site/
    """
    from quanvex.web.server import LOOPBACK, server_for

    with server_for(folder.expanduser(), port) as server, suppress(KeyboardInterrupt):
        say(f"Open http://{LOOPBACK}:{server.server_port}/ in a browser. Ctrl-C stops.")
        server.serve_forever()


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
    usual_folder = page.parent if page.stem == "comparison" else page.with_suffix("")
    say(f"Tables and figures: {out or usual_folder}")
