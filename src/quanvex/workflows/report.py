"""Rebuild a run's report from its stored results, or set several runs side by side."""

import os
from pathlib import Path

from quanvex.errors import QuanvexError
from quanvex.files import claim_folder
from quanvex.outputs import Outputs
from quanvex.report import figures, tables
from quanvex.report.exports import export
from quanvex.report.page import report_page
from quanvex.report.sheets import make_sheet
from quanvex.report.side_by_side import side_by_side
from quanvex.study.results import Results
from quanvex.study.summary import summarise


def report(*runs: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> Path:
    """Write the page, and into `out` its tables (CSV, LaTeX), figures (SVG, PDF) and methods. Returns the page.

    For one run, the page is its `report.html` and `out` is `RUN/report`. For several, both go to `comparison`, beside
    the first run. The images are not needed.
    """
    paths = list(dict.fromkeys(Path(run).expanduser().resolve() for run in runs))
    if not paths:
        raise QuanvexError("Give at least one run.")
    results = [Results(path) for path in paths]
    default = paths[0] / "report" if len(paths) == 1 else paths[0].with_name("comparison")
    outputs = Outputs(claim_folder(default if out is None else Path(out).expanduser(), ".quanvex-report"))
    outputs.require_unedited("**/*")
    with figures.style():
        if len(paths) == 1:
            return _one(results[0], outputs)
        names = [path.name for path in paths]
        names = names if len(set(names)) == len(names) else [f"{name} #{at}" for at, name in enumerate(names, start=1)]
        page, made, drawn = side_by_side({n: (own, summarise(own)) for n, own in zip(names, results, strict=True)})
        export(outputs, made, drawn)
    return outputs.write("comparison.html", page)


def _one(results: Results, outputs: Outputs) -> Path:
    results.folder.outputs.require_replaceable("report.html")
    summary = summarise(results)
    sheets = [make_sheet(experiment, results, summary) for experiment in results.manifest.experiments]
    page = results.folder.outputs.write("report.html", report_page(results, summary, sheets))
    for number, sheet in enumerate(sheets, start=1):
        folder = f"{number}-{sheet.experiment.model}/"
        title = tables.titled(sheet.experiment.model, sheet.experiment.variant)
        export(outputs, sheet.tables, sheet.figures, folder)
        outputs.write(f"{folder}methods.txt", f"{title}\n\n{sheet.methods}\n")
    return page
