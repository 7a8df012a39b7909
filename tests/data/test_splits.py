from itertools import combinations

import numpy as np
import pytest
from scans import bare_dataset

import quanvex as qx
from quanvex.data.splits import PaperSplit, honest_splits, paper_splits


def cohort(seed, patients=60):
    """Uneven classes, uneven patients, and some patients with two labels."""
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(patients), rng.integers(1, 12, patients)))
    labels = np.where(rng.random(len(groups)) < 0.05, 0, np.array([0, 0, 0, 1, 1, 2])[groups % 6])
    return labels, groups


def assert_apart(fold, groups):
    for one, other in combinations([fold.train, fold.val, fold.test], 2):
        assert len(one)
        assert not set(groups[one]) & set(groups[other])


@pytest.mark.parametrize("seed", range(20))
def test_no_patient_crosses_any_split(seed):
    labels, groups = cohort(seed)
    folds = honest_splits(bare_dataset(labels, groups)).folds
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(labels)))
    for fold in folds:
        assert_apart(fold, groups)
        assert len(fold.train) + len(fold.val) + len(fold.test) == len(labels)
        np.testing.assert_allclose(np.bincount(labels[fold.test]) / np.bincount(labels), 0.2, atol=0.07)
        assert set(labels[fold.val]) == {0, 1, 2}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("column", ["split", "fold"])
def test_a_leaky_supplied_split_keeps_its_test_set_and_drops_the_rest(seed, column):
    labels, groups = cohort(seed, 120)
    names = np.array(["train", "train", "train", "val", "test"] if column == "split" else list("12345"))
    parts = groups % 5
    parts[:10] = 4
    splits = honest_splits(bare_dataset(labels, groups, **{column: names[parts]}))
    for fold in splits.folds:
        assert_apart(fold, groups)
        assert fold.test.tolist() == np.flatnonzero(names[parts] == fold.name).tolist()
        assert len(fold.train) + len(fold.val) == (~np.isin(groups, groups[fold.test])).sum()
    assert "dropped" in splits.notes[-1].text


def test_asking_for_folds_replaces_a_supplied_split():
    labels, groups = cohort(0)
    dataset = bare_dataset(labels, groups, split=np.where(groups % 5, "train", "test"))
    assert len(honest_splits(dataset).folds) == 1
    assert len(honest_splits(dataset, 4).folds) == 4


def test_the_paper_split_is_by_image_and_says_so():
    labels, groups = cohort(0)
    splits = paper_splits(bare_dataset(labels, groups), PaperSplit(test=0.3))
    (fold,) = splits.folds
    assert len(fold.test) / len(labels) == pytest.approx(0.3, abs=0.01)
    assert fold.val.tolist() == fold.test.tolist()
    assert splits.notes[0].text.startswith(f"Paper protocol: {np.isin(groups[fold.test], groups[fold.train]).sum()} of")


@pytest.mark.parametrize(
    ("labels", "groups", "folds", "message"),
    [
        ([0] * 9, range(9), None, "at least two classes"),
        ([0] * 6 + [1] * 6, [*range(6), 6, 6, 7, 7, 8, 8], None, "'1' has 3. Use folds=3"),
        ([0, 1] * 6, range(12), 1, "at least 2 folds"),
    ],
)
def test_too_little_data(labels, groups, folds, message):
    with pytest.raises(qx.QuanvexError, match=message):
        honest_splits(bare_dataset(labels, list(groups)), folds)
