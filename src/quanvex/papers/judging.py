"""The rules by which a claim held or did not. They are the same for every paper, and do not depend on the results."""

import math

import numpy as np
from scipy import stats

from quanvex.papers.findings import FAILED, HELD, NOT_SHOWN, UNTESTED, WITHIN, Judgement
from quanvex.reporting import cells
from quanvex.stats.comparison import ALPHA, BETTER, LEAST_SEEDS, WORSE, Comparison, Contrast, compare, hardest, points
from quanvex.stats.resampling import Interval
from quanvex.stats.seeds import t_test, wilcoxon
from quanvex.study.results import ExperimentResult

_SEEDS_FOR_WILCOXON = 6  # With fewer, its p cannot fall below 0.05.


def reaches(published: float, tested: int, ours: Interval, per_seed: np.ndarray | None = None) -> Judgement:
    """Judge a published share of so many tested samples against ours, allowing for the sampling error of both.

    The errors are joined as in Newcombe, "Interval Estimation for the Difference Between Independent Proportions". The
    published figure is from one run, so it may also stray as far as one of our seeds does.
    """
    if ours.value is None or ours.high is None:
        return Judgement(NOT_SHOWN, "undefined")
    theirs = stats.binomtest(round(published * tested), tested).proportion_ci(1 - ALPHA, "wilson")
    of_one_run = _reach_of_one_run(per_seed) if per_seed is not None and len(per_seed) > 1 else 0.0
    if ours.value >= published:
        verdict = HELD
    elif published - ours.value <= math.hypot(ours.high - ours.value, published - theirs.low, of_one_run):
        verdict = WITHIN
    else:
        verdict = FAILED
    of_paper = Interval(published, theirs.low, theirs.high)
    return Judgement(verdict, f"{ours.text(percent=True)}, against {of_paper.text(percent=True)}")


def in_one_run(margins: np.ndarray, evidence: str) -> Judgement:
    """Judge what a paper saw with a single seed. Each of our seeds has a margin, which is positive if it shows that.

    It fails only if a further seed could hardly show it.
    """
    if not np.isfinite(margins).all():
        return Judgement(NOT_SHOWN, "undefined")
    showing = int((margins > 0).sum())
    if showing > len(margins) / 2:
        verdict = HELD
    elif showing:
        verdict = WITHIN
    elif len(margins) > 1 and margins.mean() + math.sqrt(1 + 1 / len(margins)) * _reach_of_one_run(margins) < 0:
        verdict = FAILED
    else:
        verdict = NOT_SHOWN
    return Judgement(verdict, f"in {showing} of {len(margins)} seeds; {evidence}")


def _reach_of_one_run(values: np.ndarray) -> float:
    """Return how far 95% of runs lie from the true mean, as estimated from these."""
    return float(stats.t.ppf(1 - ALPHA / 2, len(values) - 1) * values.std(ddof=1))


def beats(experiment: ExperimentResult, *controls: str) -> Judgement:
    """Judge by the report's own test against the hardest to beat of these controls, or else against the twin."""
    return _paired(hardest(experiment.comparisons[name] for name in controls or [experiment.twin.name]))


def beats_models(experiment: ExperimentResult, others: list[ExperimentResult]) -> Judgement:
    """Judge by the same test against the quantum models of other experiments on the same folds."""
    contrasts = [Contrast(experiment.model.predictions, other.model.predictions) for other in others]
    return _paired(hardest(compare(contrasts)))


def higher_over_seeds(ours: np.ndarray, theirs: np.ndarray) -> Judgement:
    """Judge two scores, paired by seed, by Wilcoxon's test."""
    seeds = min(len(ours), len(theirs))
    differences = ours[:seeds] - theirs[:seeds]
    if not np.isfinite(differences).all():
        return Judgement(NOT_SHOWN, "undefined")
    if seeds < _SEEDS_FOR_WILCOXON:
        return Judgement(UNTESTED, f"{100 * differences.mean():+.2f} points, but Wilcoxon's test needs six seeds")
    test = wilcoxon(ours[:seeds], theirs[:seeds])
    evidence = f"{100 * differences.mean():+.2f} points, Wilcoxon p {cells.p_value(test.p)}"
    return Judgement(_verdict(test.p, favourable=(test.rank_biserial or 0) > 0), evidence)


def fewer_epochs(ours: np.ndarray, theirs: np.ndarray, trained: int) -> Judgement:
    """Judge each seed's epochs to converge by Student's test. A count above `trained` stands for never."""
    seeds = min(len(ours), len(theirs))
    test = t_test(ours[:seeds], theirs[:seeds])
    counts = " against ".join(
        "never" if epochs.min() > trained else f"{epochs.mean():.1f}" for epochs in (ours, theirs)
    )
    evidence = f"{counts}, in {trained} epochs; t-test p {cells.p_value(test.p)}"
    return Judgement(_verdict(test.p, favourable=test.difference < 0), evidence)


def _verdict(p: float | None, *, favourable: bool) -> str:
    if p is None or p >= ALPHA:
        return NOT_SHOWN
    return HELD if favourable else FAILED


def _paired(test: Comparison) -> Judgement:
    evidence = f"{points(test.difference)} points ({points(test.low)} to {points(test.high)})"
    if not test.judged:
        return Judgement(
            UNTESTED, f"{evidence}, but a verdict needs {LEAST_SEEDS} seeds and every class in the test set"
        )
    evidence += f", p {cells.p_value(test.p_holm)} after Holm's correction"
    return Judgement({BETTER: HELD, WORSE: FAILED}.get(test.verdict, NOT_SHOWN), evidence)
