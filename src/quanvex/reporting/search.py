"""`search.html`: how a search went."""

import pandas as pd
from matplotlib.ticker import MaxNLocator, PercentFormatter

from quanvex.reporting import figures, tables
from quanvex.reporting.html import render


def search_page(trials: pd.DataFrame, best: pd.DataFrame, samples: int) -> str:
    with figures.style():
        figure, axes = figures.canvas(3.4, xlabel="Trial", ylabel="Balanced accuracy, and the best so far")
        for place, (model, rows) in enumerate(trials.groupby("model", sort=False)):
            scores, look = rows["balanced_accuracy"], figures.line(place)
            label = figures.short(str(model).rpartition(":")[2])
            axes.plot(rows["trial"], scores, ".", color=look["color"], alpha=0.4)
            axes.step(rows["trial"], scores.cummax().ffill(), where="post", label=label, **look)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        figures.legend_above(figure)
        progress = figures.inline(figure)
    counts = {"trials": trials["trial"].max(), "diverged": (trials["status"] != "ok").sum(), "samples": samples}
    return render("search.html", progress=progress, best=tables.best_trials(best), **counts)
