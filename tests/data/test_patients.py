import numpy as np
import pandas as pd
import pytest
from scans import save_all

from quanvex.data.aliases import similar_ids
from quanvex.data.audit import Audit
from quanvex.data.loading import load_dataset
from quanvex.data.splits import honest_splits, search_portion

OTHERS = ["P08", "P70", "P107", "Q07", "8", "70", "site1_07", "site1_08", "p2_1", "p2_2", "1_23", "12_3", "S1_P07"]


@pytest.mark.parametrize(
    "ids",
    [
        ["P07_visit0", "P07_visit4"],
        ["P07_20230100", "P07_2023-02-11", "P07 15.01.2024"],
        ["P-07", "P07", "p 7", "P_007"],
        ["P07_230115", "P07_15Jan2023", "P07_15-01-23", "P07_2023-1-5", "P07_1/5/2023", "P07_2023-01-15T10-30-00"],
        ["P07_scan20230101", "P07_visit0001", "P07_1st_visit", "P07_before", "P07_M06", "P07_L_MLO", "P07_2023-01"],
        ["007", "7"],
        ["MR040240", "MR040240B", "MR040240_c"],
        ["P07_scan2_left", "P07-followup", "P07 (2)", "P07_T1", "P07post"],
        ["123-45-678", "12345678"],
        ["smith_visit1", "smith_visit2"],
        ["v/P07_scan1.nii.gz", "v/P07_scan2.nii.gz"],
    ],
)
def test_ids_that_may_be_one_person(ids):
    assert similar_ids([*ids, *OTHERS, ""]) == [sorted(ids)]


@pytest.mark.parametrize(
    "form", ["site1_2023{:04}", "ID_2023{:04}", "scan_{}", "brain_scan{}", "site1_study{}", "{:x}e"]
)
def test_a_naming_scheme_is_not_one_person(form):
    assert similar_ids(form.format(10 + number) for number in range(20)) == []


def test_lettered_patients_are_not_one_person():
    assert similar_ids(f"Patient {letter}" for letter in "ABCDEF") == []


@pytest.fixture
def visits(tmp_path):
    """Thirty people with three visits each, under an ID for each visit."""
    rows = [(f"{at}.png", "ab"[at // 3 % 2], f"P{at // 3:02}_visit{at % 3}") for at in range(90)]
    table = pd.DataFrame(rows, columns=["image", "label", "patient"])
    table.to_csv(save_all(tmp_path, table["image"]) / "labels.csv", index=False)
    return table, tmp_path / "labels.csv"


def assert_people_apart(*parts):
    people = [set(rows // 3) for rows in parts]
    assert sum(map(len, people)) == len(set.union(*people))


def test_folds_that_quanvex_makes_keep_a_persons_ids_together(visits):
    dataset = load_dataset(visits[1])
    assert (dataset.images["patient"].nunique(), dataset.images["group"].nunique()) == (90, 30)
    for fold in honest_splits(dataset).folds:
        assert_people_apart(fold.train, fold.val, fold.test)
    assert (
        len(search_portion(dataset, 0.5)[0].images["patient"].str[:3].value_counts().loc[lambda count: count < 3]) == 0
    )
    assert "30 sets of patient IDs" in Audit(dataset).notes()[0].text


def test_supplied_folds_stay_as_they_are_and_the_ids_are_reported(visits):
    table, path = visits
    table.assign(fold=np.arange(90) % 3).to_csv(path, index=False)
    dataset = load_dataset(path)
    for fold in honest_splits(dataset).folds:
        assert (len(fold.test), len(fold.train) + len(fold.val)) == (30, 60)
        assert_people_apart(fold.train, fold.val)
    assert "30 of them lie in more than one supplied split or fold" in Audit(dataset).notes()[0].text
    for fold in honest_splits(dataset, 3).folds:
        assert_people_apart(fold.train, fold.val, fold.test)


def test_roboflows_versions_of_one_file_share_a_group_however_they_were_changed(tmp_path):
    save_all(tmp_path, [f"{name}_jpg.rf.{at:032x}.jpg" for at, name in enumerate(["a/1", "a/1", "a/2", "b/1"])])
    assert load_dataset(tmp_path).groups.tolist() == [0, 0, 1, 2]
