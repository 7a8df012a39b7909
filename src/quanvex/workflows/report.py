"""Write a run's pages, rebuild its report from the stored results, or set several runs side by side."""

import os
import re
from pathlib import Path

from quanvex.data.samples import Samples
from quanvex.errors import QuanvexError
from quanvex.files import claim_folder
from quanvex.inference.gallery import make_gallery
from quanvex.outputs import Outputs
from quanvex.report import figures
from quanvex.report.exports import export
from quanvex.report.html import render
from quanvex.report.learning_curve import curve_figure, curve_table
from quanvex.report.page import MOST_SECTIONS, report_page
from quanvex.report.sheets import make_sheet
from quanvex.report.side_by_side import side_by_side
from quanvex.report.subgroups import subgroup_table
from quanvex.stats.subgroups import score_subgroups
from quanvex.study.run import Run

_NOT_IN_FILE_NAMES = re.compile(r"[^\w.+-]+")


def write_pages(run: Run, samples: Samples) -> None:
    """Write `report.html`, and `cases.html`, which needs the images."""
    outputs = Outputs(run.path)
    outputs.write("report.html", report_page(run))
    galleries = [make_gallery(run, experiment, samples) for experiment in run.experiments[:MOST_SECTIONS]]
    subgroups = [
        subgroup_table(score_subgroups(model.predictions, model.subgroup_table, safe=False), run.classes, run.positive)
        for model in (experiment.model for experiment in run.experiments[:MOST_SECTIONS])
    ]
    page = render("cases.html", galleries=galleries, notes=run.notes, unit=run.unit, subgroups=subgroups)
    outputs.write("cases.html", page)


def report(*folders: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> Path:
    """Write the page, and into `out` its tables (CSV, LaTeX), figures (SVG, PDF) and methods. Return the page.

    For one run, the page is its `report.html` and `out` is `RUN/report`. For several, both go to `comparison`, beside
    the first run. Neither the images nor the recipes are needed.
    """
    paths = list(dict.fromkeys(Path(folder).expanduser().resolve() for folder in folders))
    if not paths:
        raise QuanvexError("Give at least one run.")
    runs = [Run.open(path) for path in paths]
    default = paths[0] / "report" if len(paths) == 1 else paths[0].with_name("comparison")
    exports = Outputs(claim_folder(default if out is None else Path(out).expanduser(), ".quanvex-report"))
    exports.require_unedited("**/*")
    with figures.style():
        return _report_one(runs[0], exports) if len(runs) == 1 else _report_several(runs, exports)


def _report_one(run: Run, exports: Outputs) -> Path:
    outputs = Outputs(run.path)
    outputs.require_replaceable("report.html")
    sheets = [make_sheet(run, experiment) for experiment in run.experiments]
    page = outputs.write("report.html", report_page(run, sheets))
    for number, sheet in enumerate(sheets, start=1):
        folder = f"{number}-{_NOT_IN_FILE_NAMES.sub('-', sheet.experiment.recipe).rstrip('.')}/"
        export(exports, sheet.tables, sheet.figures, folder)
        exports.write(f"{folder}methods.txt", f"{sheet.experiment.title}\n\n{sheet.methods}\n")
    for number, curve in enumerate(run.learning_curves, start=1):
        name = f"learning-curve-{number}"
        export(exports, {name: curve_table(curve)}, {name: curve_figure(curve)})
    return page


def _report_several(runs: list[Run], exports: Outputs) -> Path:
    by_name = {run.path.name: run for run in runs}
    if len(by_name) < len(runs):
        by_name = {f"{run.path.name} #{number}": run for number, run in enumerate(runs, start=1)}
    page, tables, drawn = side_by_side(by_name)
    export(exports, tables, drawn)
    return exports.write("comparison.html", page)
