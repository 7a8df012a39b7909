"""What a paper's experiments and claims are written with. The rules that judge a claim are the same for all."""

from quanvex.analysis.truncation import Gradients, loss_gradients
from quanvex.errors import size_text
from quanvex.papers.findings import (
    APART,
    FAILED,
    HELD,
    NOT_SHOWN,
    PAIR_TITLES,
    UNDER_ITS_PROTOCOL,
    UNTESTED,
    WITHIN,
    Claim,
    Judgement,
    Pair,
    Section,
    accuracy,
    beside_twin,
    four_ways,
)
from quanvex.papers.footprint import step_memory
from quanvex.papers.judging import beats, beats_models, fewer_epochs, higher_over_seeds, in_one_run, reaches
from quanvex.papers.paper import DataSummary, Features, Paper, Setup, SetupKey, TrainedSetups
from quanvex.reporting import cells, diagnostics, figures, tables
from quanvex.stats.comparison import ALPHA
from quanvex.stats.seeds import wilcoxon

__all__ = [
    "ALPHA",
    "APART",
    "FAILED",
    "HELD",
    "NOT_SHOWN",
    "PAIR_TITLES",
    "UNDER_ITS_PROTOCOL",
    "UNTESTED",
    "WITHIN",
    "Claim",
    "DataSummary",
    "Features",
    "Gradients",
    "Judgement",
    "Pair",
    "Paper",
    "Section",
    "Setup",
    "SetupKey",
    "TrainedSetups",
    "accuracy",
    "beats",
    "beats_models",
    "beside_twin",
    "cells",
    "diagnostics",
    "fewer_epochs",
    "figures",
    "four_ways",
    "higher_over_seeds",
    "in_one_run",
    "loss_gradients",
    "reaches",
    "size_text",
    "step_memory",
    "tables",
    "wilcoxon",
]
