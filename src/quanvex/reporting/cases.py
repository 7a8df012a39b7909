"""`cases.html`, for the researcher alone: held-out images with their heat maps, and every subgroup by name."""

from quanvex.data.samples import Samples
from quanvex.inference.gallery import make_gallery
from quanvex.inference.pictures import colour_bar
from quanvex.reporting.html import render
from quanvex.reporting.page import MOST_SECTIONS
from quanvex.reporting.subgroups import subgroup_table
from quanvex.stats.subgroups import score_subgroups
from quanvex.study.run import RunResult


def cases_page(run: RunResult, samples: Samples) -> str:
    galleries, subgroups = [], []
    for experiment in run.experiments[:MOST_SECTIONS]:
        galleries.append(make_gallery(run, experiment, samples))
        scored = score_subgroups(experiment.model.predictions, experiment.model.subgroup_table, safe=False)
        subgroups.append(subgroup_table(scored, run.classes, run.positive))
    of_run = {"notes": run.notes, "unit": run.unit, "classes": run.classes}
    return render("cases.html", galleries=galleries, subgroups=subgroups, colour_bar=colour_bar(), **of_run)
