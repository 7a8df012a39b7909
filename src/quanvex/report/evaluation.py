"""`evaluation.html`, which is as safe to pass on as `report.html`."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from quanvex.circuits import Noise
from quanvex.report import figures, tables
from quanvex.report.html import render
from quanvex.report.tables import METRICS, Summary, estimate_text

_SHOWN = ("accuracy", "balanced_accuracy")
_AXES = {
    "shots": "Shots for each reading",
    "depolarising": "Depolarising probability, for each qubit of each gate",
    "readout_error": "Probability of misreading a qubit",
    "photon_loss": "Share of photons lost",
    "dark_counts": "Mean dark counts at each detector",
}


def evaluation_page(results: Summary) -> str:
    kinds = dict.fromkeys(row["noise"] for row in results["sweep"])
    with figures.style():
        matrix = figures.inline(figures.confusion_matrix(results, results["classes"]))
        curves = [figures.inline(_sweep([row for row in results["sweep"] if row["noise"] == own])) for own in kinds]
    return render(
        "evaluation.html",
        results=results,
        title=tables.titled(results["model"], results["variant"]),
        noise=Noise(**results["noise"]),
        balanced_accuracy=estimate_text(results["metrics"]["balanced_accuracy"]),
        scores=tables.scores([results]),
        per_class=tables.per_class(results, results["classes"]),
        confusion=matrix,
        curves=curves,
        sweep=sweep_table(results),
        backend=backend_table(results),
    )


def sweep_table(results: Summary) -> pd.DataFrame:
    return pd.DataFrame(
        {"Noise": row["noise"], "Level": _level(row)} | _scores(row["metrics"]) for row in results["sweep"]
    )


def backend_table(results: Summary) -> pd.DataFrame:
    if not (backend := results["backend"]):
        return pd.DataFrame()
    deviations = {METRICS[name]: f"± {100 * backend['shot_deviation'][name]:.2f} points" for name in _SHOWN}
    rows = [
        {"Circuits": "simulated without noise"} | _scores(backend["noiseless_metrics"]),
        {"Circuits": f"on {backend['name']}"} | _scores(backend["metrics"]),
        {"Circuits": "deviation from its shots"} | deviations | {"AUC": ""},
    ]
    return pd.DataFrame(rows)


def _scores(metrics: Summary) -> dict[str, str]:
    return {METRICS[name]: estimate_text(metrics[name], name) for name in (*_SHOWN, "auc")}


def _level(row: Summary) -> str:
    return "exact" if row["level"] is None else f"{row['level']:,}" if row["noise"] == "shots" else f"{row['level']:g}"


def _sweep(rows: list[Summary]) -> Figure:
    """Levels are evenly spaced, from no noise to the most."""
    figure, axes = figures.canvas(xlabel=_AXES[rows[0]["noise"]], ylabel="Score, and its 95% interval")
    for place, name in enumerate(_SHOWN):
        scores, look = pd.DataFrame([row["metrics"][name] for row in rows], dtype=float), figures.line(place)
        axes.plot(scores["value"], marker="o", markersize=4, label=METRICS[name], **look)
        axes.fill_between(scores.index, scores["low"], scores["high"], color=look["color"], alpha=0.15, linewidth=0)
    step = 1 + len(rows) // 10
    axes.set_xticks(range(len(rows))[::step], [_level(row) for row in rows[::step]])
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=None))
    figures.legend_above(figure)
    return figure
