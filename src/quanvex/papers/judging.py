"""The rules by which a claim held or did not. They are the same for every paper, and do not depend on the results."""

import numpy as np

from quanvex.papers.findings import FAILED, HELD, NOT_SHOWN, UNTESTED, WITHIN, Judgement
from quanvex.report import cells
from quanvex.stats.comparison import ALPHA, BETTER, LEAST_SEEDS, WORSE, Comparison, Contrast, compare, hardest, points
from quanvex.stats.resampling import Interval
from quanvex.stats.seeds import t_test, wilcoxon
from quanvex.study.results import ExperimentResult

_SEEDS_FOR_WILCOXON = 6  # With fewer, its p cannot fall below 0.05.


def reaches(published: float, ours: Interval) -> Judgement:
    """Judge a published score against ours and its interval."""
    if ours.value is None:
        return Judgement(NOT_SHOWN, "undefined")
    if ours.value >= published:
        verdict = HELD
    elif ours.high is not None and ours.high >= published:
        verdict = WITHIN
    else:
        verdict = FAILED
    return Judgement(verdict, ours.text(percent=True))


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
    return Judgement({BETTER: HELD, WORSE: FAILED}.get(test.verdict, NOT_SHOWN), evidence)
