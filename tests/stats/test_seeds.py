import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import SGDClassifier

from quanvex.stats.comparison import Contrast, compare
from quanvex.stats.predictions import Predictions
from quanvex.stats.seeds import epochs_to_converge, t_test, wilcoxon


@pytest.mark.parametrize("seeds", [3, 6, 10])
def test_the_papers_tests_agree_with_the_textbook_and_scipy(seeds):
    ours, theirs = np.random.default_rng(seeds).normal([[0.8], [0.79]], 0.02, (2, seeds))
    found, difference, deviation = (
        t_test(ours, theirs),
        ours.mean() - theirs.mean(),
        np.sqrt((ours.var(ddof=1) + theirs.var(ddof=1)) / 2),
    )
    error, student = deviation * np.sqrt(2 / seeds), stats.t(2 * seeds - 2)
    assert found.p == pytest.approx(2 * student.sf(abs(difference) / error))
    assert [found.low, found.high] == pytest.approx(difference + error * student.ppf([0.025, 0.975]))
    assert found.cohens_d == pytest.approx(difference / deviation)
    positive_ranks = stats.wilcoxon(ours, theirs, alternative="greater").statistic
    assert wilcoxon(ours, theirs).p == pytest.approx(stats.wilcoxon(ours, theirs).pvalue)
    assert wilcoxon(ours, theirs).rank_biserial == pytest.approx(4 * positive_ranks / (seeds * (seeds + 1)) - 1)


def test_one_seed_or_no_spread_is_undefined():
    assert t_test(np.array([0.9]), np.array([0.8])).p is None
    assert t_test(np.ones(3), np.ones(3)).cohens_d is None
    assert wilcoxon(np.ones(3), np.ones(3)).p is None
    assert epochs_to_converge([0.5, 0.795, 0.7, 0.8]) == 2


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "rate", [0.003, 0.03, 0.3]
)  # from seeds that hardly matter to seeds that outweigh the patients
def test_a_model_retrained_with_other_seeds_is_rarely_called_different(rate):
    rng, different = np.random.default_rng(0), []
    for _ in range(20):
        groups = np.repeat(np.arange(120), 6)
        labels = groups % 2
        x = 0.5 * labels[:, None] + rng.normal(size=(120, 6))[groups] + 0.4 * rng.normal(size=(720, 6))
        train, test = groups >= 80, groups < 80
        for _ in range(10):
            models = [
                SGDClassifier(max_iter=2, learning_rate="constant", eta0=rate, random_state=seed)
                for seed in rng.integers(2**31, size=6)
            ]
            predicted = np.stack([model.fit(x[train], labels[train]).predict(x[test]) for model in models])
            one, other = (
                Predictions(labels[test], groups[test], np.eye(2)[half], half) for half in np.split(predicted, 2)
            )
            different.append(compare([Contrast(one, other)])[0].verdict in ("better", "worse"))
    assert np.mean(different) <= 0.07
