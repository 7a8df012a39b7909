"""Accuracy against the share of cases that are referred to a person."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from quanvex.reporting import cells
from quanvex.reporting.figures import canvas, legend_above, line, short
from quanvex.stats.referral import refer
from quanvex.study.member import ScoredModel

_LISTED, _DRAWN = np.array([0, 0.05, 0.1, 0.2, 0.3, 0.5]), np.linspace(0, 0.5, 26)


def referral_table(members: Sequence[ScoredModel]) -> pd.DataFrame:
    """List each member's accuracy, and more on the first member."""
    referrals = {member.label: refer(member.predictions, _LISTED) for member in members}
    first = referrals[members[0].label]
    columns = {"Referred": [cells.percent(share, 0) for share in _LISTED]}
    for label, referral in referrals.items():
        columns[f"Accuracy of {label}"] = [cells.over_seeds(values, digits=1) for values in referral.accuracy.T]
    columns["Least probability kept"] = [cells.number(value, ".3f") for value in first.least_probability.mean(0)]
    columns["Worst class: kept and right"] = [cells.percent(share) for share in first.lowest_recall.mean(0)]
    return pd.DataFrame(columns)


def referral_figure(members: Sequence[ScoredModel]) -> Figure:
    """Draw each member's mean over seeds, in a band from the lowest seed to the highest."""
    figure, axes = canvas(xlabel="Cases referred to a person", ylabel="Accuracy on the others")
    for place, member in enumerate(members):
        accuracy, look = refer(member.predictions, _DRAWN).accuracy, line(place)
        axes.plot(_DRAWN, accuracy.mean(0), label=short(member.name), **look)
        axes.fill_between(_DRAWN, accuracy.min(0), accuracy.max(0), color=look["color"], alpha=0.15, linewidth=0)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=None))
    legend_above(figure)
    return figure
