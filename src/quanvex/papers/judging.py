"""The rules by which a claim held or did not. They are the same for every paper, and do not depend on the results."""

from dataclasses import asdict

import numpy as np

from quanvex.papers.findings import FAILED, HELD, NOT_SHOWN, UNTESTED, WITHIN, Judgement
from quanvex.papers.measured import Measured
from quanvex.report.tables import Summary, estimate_text, p_text, points
from quanvex.report.verdict import hardest
from quanvex.stats.comparison import ALPHA, BETTER, WORSE, compare
from quanvex.stats.seeds import t_test, wilcoxon

_SEEDS_FOR_WILCOXON = 6  # with fewer, its p cannot fall below 0.05


def reaches(figure: float, estimate: Summary) -> Judgement:
    """A published score, against ours and its interval."""
    if estimate["value"] is None:
        return Judgement(NOT_SHOWN, "undefined")
    verdict = HELD if estimate["value"] >= figure else WITHIN if (estimate["high"] or 0) >= figure else FAILED
    return Judgement(verdict, estimate_text(estimate))


def beats(measured: Measured, *controls: str) -> Judgement:
    """On balanced accuracy, by the test of the run's own report, against the control that is hardest to beat."""
    return _paired(hardest([measured.comparison(control) for control in controls]))


def beats_models(measured: Measured, others: list[Measured]) -> Judgement:
    """Against other experiments on the same folds."""
    found = compare(measured.outcome().predictions, [other.outcome().predictions for other in others])
    return _paired(hardest([asdict(row) for row in found]))


def higher_over_seeds(ours: np.ndarray, theirs: np.ndarray) -> Judgement:
    """Two scores, paired by seed, under Wilcoxon's test."""
    seeds = min(len(ours), len(theirs))
    differences = ours[:seeds] - theirs[:seeds]
    if not np.isfinite(differences).all():
        return Judgement(NOT_SHOWN, "undefined")
    if seeds < _SEEDS_FOR_WILCOXON:
        return Judgement(UNTESTED, f"{100 * differences.mean():+.2f} points, but Wilcoxon's test needs six seeds")
    test = wilcoxon(ours[:seeds], theirs[:seeds])
    evidence = f"{100 * differences.mean():+.2f} points, Wilcoxon p {p_text(test.p)}"
    return Judgement(_verdict(test.p, (test.rank_biserial or 0) > 0), evidence)


def fewer_epochs(ours: np.ndarray, theirs: np.ndarray, trained: int) -> Judgement:
    """Epochs to converge for each seed, under Student's test. A count above `trained` stands for never."""
    seeds = min(len(ours), len(theirs))
    test = t_test(ours[:seeds], theirs[:seeds])
    counts = " against ".join("never" if own.min() > trained else f"{own.mean():.1f}" for own in (ours, theirs))
    return Judgement(_verdict(test.p, test.difference < 0), f"{counts}, in {trained} epochs; t-test p {p_text(test.p)}")


def _verdict(p: float | None, favourable: bool) -> str:
    return NOT_SHOWN if p is None or p >= ALPHA else HELD if favourable else FAILED


def _paired(row: Summary) -> Judgement:
    evidence = f"{points(row['difference'])} points ({points(row['low'])} to {points(row['high'])})"
    return Judgement({BETTER: HELD, WORSE: FAILED}.get(row["verdict"], NOT_SHOWN), evidence)
