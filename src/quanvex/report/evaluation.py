"""`evaluation.html`, which is as safe to pass on as `report.html`."""

from quanvex.report import figures, tables
from quanvex.report.html import render
from quanvex.report.tables import Summary


def evaluation_page(results: Summary) -> str:
    with figures.style():
        matrix = figures.inline(figures.confusion_matrix(results, results["classes"]))
    return render(
        "evaluation.html",
        results=results,
        title=tables.titled(results["model"], results["variant"]),
        balanced_accuracy=tables.estimate_text(results["metrics"]["balanced_accuracy"]),
        scores=tables.scores([results]),
        per_class=tables.per_class(results, results["classes"]),
        confusion=matrix,
    )
