"""Scores by subgroup and points on the ROC curve, against scikit-learn and on cohorts whose true values are known."""

import numpy as np
import pandas as pd
import pytest
from cohorts import Cohort
from scipy import special
from sklearn import metrics

from quanvex.stats.operating import _recalls_at_levels, screening
from quanvex.stats.resampling import score
from quanvex.stats.subgroups import masks_of, score_subgroups


def sites(*sizes):
    return pd.DataFrame({"site": pd.Categorical(np.repeat(list("abcdef")[: len(sizes)], sizes))})


@pytest.mark.parametrize("seed", range(3))
def test_each_subgroup_has_scikit_learns_scores(seed):
    random = np.random.default_rng(seed)
    model, table = (
        Cohort(random, 50, 70, slices=False).model(seeds=1),
        sites(30, 40, 50).sample(frac=1, random_state=seed),
    )
    for subgroup in score_subgroups(model, table):
        rows = (table["site"] == subgroup.name).to_numpy()
        labels, found = model.labels[rows], subgroup.scores
        assert found.auc.value == pytest.approx(metrics.roc_auc_score(labels, model.probabilities[0, rows, 1]))
        assert found.balanced_accuracy.value == pytest.approx(
            metrics.balanced_accuracy_score(labels, model.predicted[0, rows])
        )


@pytest.mark.parametrize(
    ("sizes", "shown"),
    [
        ((40, 30, 10), {"a": 40, "b": 30, "c": 10}),
        ((40, 37, 3), {"a": 40, "all others": 40}),
        ((40, 28, 6, 6), {"a": 40, "b": 28, "all others": 12}),
        ((78, 2), {}),
    ],
)
def test_a_small_subgroup_cannot_be_worked_out_from_what_is_shown(sizes, shown):
    model = Cohort(np.random.default_rng(0), 40, 40, slices=False).model()
    assert {subgroup.name: subgroup.samples for subgroup in score_subgroups(model, sites(*sizes))} == shown
    assert len(score_subgroups(model, sites(*sizes), safe=False)) == len(sizes)


def test_many_slices_of_a_few_patients_are_a_small_subgroup():
    model = Cohort(np.random.default_rng(0), 20, 20, slices=True).model()
    table = pd.DataFrame({"site": pd.Categorical(np.select([model.groups < 5, model.groups < 20], ["a", "b"], "c"))})
    assert [subgroup.name for subgroup in score_subgroups(model, table)] == ["c", "all others"]


@pytest.mark.parametrize("seed", range(4))
def test_points_lie_on_scikit_learns_roc_curve(seed):
    model, positive = Cohort(np.random.default_rng(seed), 33, 60, slices=seed > 1).model(seeds=1), seed % 2
    if seed == 3:
        model.probabilities[:] = model.probabilities.round(1)
    found = screening(model, score(model), ["a", "b"], "ab"[positive])
    truth, called = model.labels == positive, model.predicted[0] == positive
    false_alarms, hits, _ = metrics.roc_curve(truth, model.probabilities[0, :, positive], drop_intermediate=False)
    for point in found.points:
        assert point.sensitivity.value == pytest.approx(hits[1 - false_alarms >= point.level - 1e-9].max())
        assert point.specificity.value == pytest.approx(1 - false_alarms[hits >= point.level - 1e-9].min())
    assert (found.ppv.value, found.npv.value) == pytest.approx((truth[called].mean(), 1 - truth[~called].mean()))


@pytest.mark.parametrize("slices", [False, True])
def test_the_interval_of_a_sensitivity_at_a_specificity_covers_the_truth(slices):
    random, truth = np.random.default_rng(0), special.ndtr(2 * special.ndtri(0.8) - special.ndtri(0.9))
    found = [_recalls_at_levels(Cohort(random, 40, 80, slices=slices).model(seeds=1), 1)[1] for _ in range(100)]
    assert 0.89 <= np.mean([interval.low <= truth <= interval.high for interval in found]) <= 0.995


def test_a_subgroup_that_is_called_all_others_keeps_its_patients():
    values = pd.Series(["all others"] * 20 + ["A"] * 20 + ["b"] * 5 + ["c"] * 6, dtype="category")
    assert {name: mask.sum() for name, mask in masks_of(values, np.arange(51)).items()} == {"A": 20, "all others": 31}
