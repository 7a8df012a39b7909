"""Write a run's pages, rebuild its report from the stored results, or set several runs side by side."""

import re
from pathlib import Path

from quanvex.data.samples import Samples
from quanvex.errors import QuanvexError
from quanvex.files import claim_folder
from quanvex.outputs import Outputs
from quanvex.reporting import figures
from quanvex.reporting.cases import cases_page
from quanvex.reporting.exports import export, supplement
from quanvex.reporting.learning_curve import curve_figure, curve_table
from quanvex.reporting.page import report_page
from quanvex.reporting.references import bibtex, citations
from quanvex.reporting.sheets import data_sheet, make_sheet
from quanvex.reporting.side_by_side import side_by_side
from quanvex.study.request import PathText
from quanvex.study.run import RunResult

_NOT_IN_FILE_NAMES = re.compile(r"[^\w.+-]+")


def write_pages(run: RunResult, samples: Samples) -> None:
    """Write `report.html`, and `cases.html`, which needs the images."""
    outputs = Outputs(run.path)
    outputs.write("report.html", report_page(run))
    outputs.write("cases.html", cases_page(run, samples))


def report(*runs: RunResult | PathText, out: PathText | None = None) -> Path:
    """Write a run's page again, with its tables and figures for a manuscript. Or set several runs side by side.

    Neither the images nor the recipes are needed. Each experiment gets a folder with its tables (CSV, LaTeX), figures
    (SVG, PDF), methods section, checklists and references, and `supplement.tex`, an article that holds them all.

    Args:
        *runs: One run or several, each as a `qx.Run` or as its folder.
        out: The folder for those files. By default it is `RUN/report`, or for several runs `comparison` beside the
            first.

    Returns:
        The page: the run's `report.html`, or `comparison.html` in `out`.

    Examples:
        >>> import quanvex as qx
        >>> qx.report("runs/first").name
        'report.html'
    """
    folders = [run.path if isinstance(run, RunResult) else run for run in runs]
    paths = list(dict.fromkeys(Path(folder).expanduser().resolve() for folder in folders))
    if not paths:
        raise QuanvexError("Give at least one run.")
    results = [RunResult.open(path) for path in paths]
    default = paths[0] / "report" if len(paths) == 1 else paths[0].with_name("comparison")
    exports = Outputs(claim_folder(default if out is None else Path(out).expanduser(), ".quanvex-report"))
    exports.require_unedited("**/*")
    with figures.style():
        return _report_one(results[0], exports) if len(results) == 1 else _report_several(results, exports)


def _report_one(run: RunResult, exports: Outputs) -> Path:
    outputs = Outputs(run.path)
    outputs.require_replaceable("report.html")
    sheets = [make_sheet(run, experiment) for experiment in run.experiments]
    page = outputs.write("report.html", report_page(run, sheets))
    data_tables, data_figures = data_sheet(run)
    for number, sheet in enumerate(sheets, start=1):
        folder = f"{number}-{_NOT_IN_FILE_NAMES.sub('-', sheet.experiment.recipe).rstrip('.')}/"
        tables, drawn = data_tables | sheet.tables, data_figures | sheet.figures
        export(exports, tables, drawn, folder)
        exports.write(f"{folder}references.bib", bibtex(citations(run, sheet.experiment)))
        exports.write(f"{folder}supplement.tex", supplement(sheet.experiment.title, sheet.methods, list(tables), drawn))
        exports.write(f"{folder}methods.txt", f"{sheet.experiment.title}\n\n{sheet.methods}\n")
    for number, curve in enumerate(run.learning_curves, start=1):
        name = f"learning-curve-{number}"
        export(exports, {name: curve_table(curve)}, {name: curve_figure(curve)})
    return page


def _report_several(runs: list[RunResult], exports: Outputs) -> Path:
    by_name = {run.path.name: run for run in runs}
    if len(by_name) < len(runs):
        by_name = {f"{run.path.name} #{number}": run for number, run in enumerate(runs, start=1)}
    page, tables, drawn = side_by_side(by_name)
    export(exports, tables, drawn)
    return exports.write("comparison.html", page)
