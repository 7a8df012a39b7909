"""The tests between models. `benchmarks/verdicts.py` runs these simulations at their full size."""

import cohorts
import numpy as np
import pytest
from cohorts import Cohort
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from quanvex.stats.comparison import Contrast, compare, holm
from quanvex.stats.predictions import Predictions


def cohort(patients=300, slices=False):
    return Cohort(np.random.default_rng(0), patients, patients, slices=slices)


@pytest.mark.parametrize(("positives", "sensitivity", "slices"), [(5, 0.9, False), (10, 0.2, True), (50, 0.75, True)])
def test_intervals_cover_the_truth_in_a_rare_class(positives, sensitivity, slices):
    covered = cohorts.coverage(200, positives, sensitivity, slices=slices, seeds=1).values()
    assert min(covered) >= 0.92
    assert positives < 50 or max(covered) <= 0.98


@pytest.mark.parametrize(("runs", "variants", "controls"), [(200, 1, tuple(cohorts.ROLES)), (60, 12, ("classical",))])
def test_equal_models_rarely_get_a_direction(runs, variants, controls):
    assert cohorts.false_directions(runs, variants, luck=0.1, controls=controls) <= 0.07


def test_cross_validation_on_noise_finds_nothing():
    directions, at_95, at_99 = cohorts.cross_validated(200, signal=0)
    assert directions <= 0.07
    assert 0.92 <= at_95 <= 0.98
    assert at_99 >= 0.97


def test_a_gain_of_ten_points_is_found():
    assert cohorts.power(50, independent_seeds=False) >= 0.8


def test_each_verdict():
    patients = cohort(3000)
    good, poor, as_good = patients.model(0.9, 0.9), patients.model(0.7, 0.7), patients.model(0.9, 0.9)
    better, worse, equivalent = compare([Contrast(good, poor), Contrast(poor, good), Contrast(good, as_good)])
    assert [test.verdict for test in (better, worse, equivalent)] == ["better", "worse", "equivalent"]
    scores = [np.mean([balanced_accuracy_score(good.labels, seed) for seed in of.predicted]) for of in (good, poor)]
    assert 0 < better.low < better.difference == pytest.approx(scores[0] - scores[1])
    assert -0.02 < equivalent.low < equivalent.high < 0.02
    assert compare([Contrast(good, as_good)], margin=0.002)[0].verdict == "inconclusive"


def test_it_says_when_seeds_and_not_patients_are_lacking():
    patients = cohort(3000)
    lucky, steady = patients.model(luck=0.3), patients.model()
    assert [test.needs_seeds for test in compare([Contrast(lucky, steady), Contrast(steady, steady)])] == [True, False]


def test_agreeing_on_a_few_patients_is_no_equivalence():
    model = Cohort(np.random.default_rng(0), 10, 1000, slices=False).model()
    assert compare([Contrast(model, model)])[0].verdict == "inconclusive"


@pytest.mark.parametrize("seeds", [1, 2])
def test_fewer_than_three_seeds_give_no_verdict(seeds):
    patients = cohort()
    (test,) = compare([Contrast(patients.model(0.95, 0.95, seeds=seeds), patients.model(0.5, 0.5))])
    assert (test.verdict, test.judged) == ("inconclusive", False)


def test_a_test_set_without_a_class_gives_no_verdict():
    labels, groups = np.zeros(200, int), np.arange(200)
    right, wrong = (Predictions(labels, groups, np.eye(2)[[[at] * 200] * 3], np.full((3, 200), at)) for at in (0, 1))
    (test,) = compare([Contrast(wrong, right)])
    assert (test.verdict, test.judged, test.auc) == ("inconclusive", False, None)


def test_on_independent_samples_it_is_the_paired_t_test():
    patients = cohort(1000)
    ours, theirs = patients.model(0.82, 0.82, seeds=1), patients.model(seeds=1)
    expected = stats.ttest_rel(*((model.predicted[0] == model.labels).astype(float) for model in (ours, theirs)))
    (test,) = compare([Contrast(ours, theirs)])
    assert test.p == pytest.approx(expected.pvalue, rel=0.1)
    assert (test.low, test.high) == pytest.approx(expected.confidence_interval(), abs=2e-4)


def test_the_test_of_auc_agrees_with_resampling_patients():
    patients = cohort(80, slices=True)
    ours, theirs = patients.model(0.8, 0.8, seeds=1), patients.model(0.7, 0.7, seeds=1)

    def difference(counts):
        weights = counts[ours.groups]
        areas = [roc_auc_score(of.labels, of.probabilities[0, :, 1], sample_weight=weights) for of in (ours, theirs)]
        return areas[0] - areas[1]

    resampled = [difference(counts) for counts in patients.rng.multinomial(160, np.full(160, 1 / 160), 300)]
    test = compare([Contrast(ours, theirs)])[0].auc
    assert test.difference == pytest.approx(difference(np.ones(160)))
    assert test.high - test.low == pytest.approx(2 * 1.96 * np.std(resampled), rel=0.15)


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.9], np.ones(4)) == pytest.approx([0.04, 0.09, 0.09, 0.9])
    assert holm([0.02, 0.012, 0.5], np.array([2.0, 1, 1])) == pytest.approx([0.04, 0.04, 0.5])
