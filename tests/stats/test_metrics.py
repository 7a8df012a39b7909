import numpy as np
import pytest
from scipy import optimize, stats
from sklearn import metrics as sk

from quanvex.stats.metrics import point_metrics
from quanvex.stats.predictions import Predictions
from quanvex.stats.resampling import Interval, score


def predictions(labels, probabilities, groups=None, folds=None):
    probabilities = np.array(probabilities, float, ndmin=3)
    groups = np.arange(len(labels)) if groups is None else groups
    return Predictions(np.array(labels), groups, probabilities, probabilities.argmax(2), folds)


@pytest.mark.parametrize("seed", range(6))
def test_metrics_agree_with_scikit_learn(seed):
    rng, classes = np.random.default_rng(seed), 2 + seed % 3
    labels = rng.integers(classes, size=80)
    votes = rng.integers(1, 4, (80, classes)) + np.eye(classes)[labels]  # whole numbers, so that scores tie
    scores = votes / votes.sum(1, keepdims=True)
    predicted, ranked = scores.argmax(1), scores[:, 1] if classes == 2 else scores
    found = score(predictions(labels, scores))
    expected = {
        "accuracy": sk.accuracy_score(labels, predicted),
        "balanced_accuracy": sk.balanced_accuracy_score(labels, predicted),
        "mcc": sk.matthews_corrcoef(labels, predicted),
        "auc": sk.roc_auc_score(labels, ranked, multi_class="ovr"),
        "brier": sk.brier_score_loss(labels, ranked),
    }
    assert {name: getattr(found, name).value for name in expected} == pytest.approx(expected)
    precision, recall, f1, _ = sk.precision_recall_fscore_support(labels, predicted)
    specificity = [sk.recall_score(labels != k, predicted != k) for k in range(classes)]
    for name, values in {"precision": precision, "sensitivity": recall, "f1": f1, "specificity": specificity}.items():
        assert [estimate.value for estimate in getattr(found, name)] == pytest.approx(list(values))
    assert point_metrics(labels, scores) == pytest.approx(
        {name: expected[name] for name in point_metrics(labels, scores)}
    )


def test_auc_compares_samples_within_their_fold():
    rng = np.random.default_rng(0)
    labels, folds = np.arange(300) % 2, np.arange(300) // 100
    ranked = stats.norm.cdf(labels + rng.normal(size=300) + 2 * folds - 2)  # Each fold's model has its own offset.
    found = score(predictions(labels, np.stack([1 - ranked, ranked], 1), folds=folds)).auc.value
    by_fold = [sk.roc_auc_score(labels[folds == fold], ranked[folds == fold]) for fold in range(3)]
    assert found == pytest.approx(np.mean(by_fold))
    assert found > sk.roc_auc_score(labels, ranked) + 0.05
    assert score(predictions(labels, np.eye(2)[labels], folds=labels)).auc == Interval(None)


def test_absent_and_unpredicted_classes_are_undefined():
    found = score(predictions([0, 0, 1, 1], [[0.8, 0.1, 0.1]] * 4))
    assert [estimate.value for estimate in found.sensitivity] == [1, 0, None]
    assert [estimate.value for estimate in found.precision] == [0.5, None, None]
    assert found.mcc == Interval(None, None, None)


@pytest.mark.parametrize(("right", "patients"), [(0, 5), (2, 5), (10, 10), (17, 20), (40, 50)])
def test_a_share_of_independent_patients_has_the_mid_p_interval(right, patients):
    def share_at(tail):
        def gap(share):
            return stats.binom.sf(right, patients, share) + stats.binom.pmf(right, patients, share) / 2 - tail

        return optimize.brentq(gap, 1e-9, 1 - 1e-9)

    labels = np.repeat([1, 0], [patients, 30])
    called = np.where(np.arange(len(labels)) < right, 1, 0)
    found = score(predictions(labels, np.eye(2)[called])).sensitivity[1]
    expected = share_at(0.025) if right else 0, share_at(0.975) if right < patients else 1
    assert (found.low, found.high) == pytest.approx(expected, abs=0.04)


def test_copies_of_each_slice_narrow_no_interval():
    labels = np.arange(40) % 2
    probabilities = np.eye(2)[np.where(np.arange(40) < 6, 1 - labels, labels)]
    once = score(predictions(labels, probabilities))
    repeated = score(predictions(labels.repeat(9), probabilities.repeat(9, 0), np.arange(40).repeat(9)))
    for metric in ("accuracy", "balanced_accuracy", "mcc", "auc", "brier"):
        assert vars(getattr(repeated, metric)) == pytest.approx(vars(getattr(once, metric)))


def test_a_rare_class_that_is_never_called_leaves_room_for_doubt():
    labels = np.repeat([0, 1, 2], [400, 400, 5])
    called = np.random.default_rng(0).integers(2, size=len(labels))
    found = score(predictions(labels, np.eye(3)[called])).balanced_accuracy
    assert found.high - found.value > 0.12  # The recall of five patients may be 45% although none was found.


def test_seeds_that_differ_widen_the_interval():
    labels, rank = np.arange(2000) % 2, np.random.default_rng(0).random(2000)
    by_seed = [np.eye(2)[np.where(rank < skill, labels, 1 - labels)] for skill in (0.7, 0.8, 0.9)]
    found = score(predictions(labels, by_seed)).accuracy
    accuracies = [np.mean(seed.argmax(1) == labels) for seed in by_seed]
    assert found.low == pytest.approx(stats.ttest_1samp(accuracies, 0).confidence_interval().low, abs=0.01)


def test_a_large_set_has_the_interval_of_the_normal_law():
    labels = np.arange(20_000) // 10_000
    called = np.where(np.random.default_rng(0).random(20_000) < 0.8, labels, 1 - labels)
    found = score(predictions(labels, np.eye(2)[called])).accuracy
    assert found.high - found.low == pytest.approx(2 * 1.96 * np.sqrt(0.8 * 0.2 / 20_000), rel=0.1)
