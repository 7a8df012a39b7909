"""`--by`, from tables and headers to the pages."""

import json

import numpy as np
import pandas as pd
import pytest
from scans import save_series, volume

import quanvex as qx
from quanvex.data.loading import load_dataset
from quanvex.data.phantoms import draw_phantoms
from quanvex.data.samples import Samples
from quanvex.data.subgroups import _as_subgroups, read_subgroups


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """60 patients of two classes at four sites, one of which has only two. `ward` gives the class away."""
    path = draw_phantoms(tmp_path_factory.mktemp("sites"), patients=90, slices=1, size=16)
    rows = pd.read_csv(path).query("label != 'ring'")
    rows["Hospital"] = np.repeat(["Northfield", "Southgate", "Eastwick", "Tinyvale"], [24, 20, 14, 2])
    rows["Patient Age"], rows["ward"] = [f"{20 + number:03}Y" for number in range(60)], rows["label"].str[0]
    rows.to_csv(path, index=False)
    return path


def test_subgroups_join_a_trained_run_and_small_ones_stay_private(table, quick, tmp_path, command):
    options = quick | {"out": tmp_path / "run", "report": True, "positive": "solid"}
    qx.train(table, **options)
    assert qx.train(table, by="site", dry_run=True, **options).tasks == 0
    run = qx.train(table, by="site, age,ward", **options)
    rows = run.predictions.query("model == 'hqcnn'").merge(pd.read_csv(table), on=["image", "label"])
    accuracies = (rows["label"] == rows["predicted"]).groupby(rows["Hospital"]).mean()
    found = {subgroup.name: subgroup for subgroup in run.experiments[0].model.subgroups}
    assert list(found)[:3] == ["Northfield", "Southgate", "all others"]
    assert found["Southgate"].scores.accuracy.value == pytest.approx(accuracies["Southgate"])
    assert sum(subgroup.samples for subgroup in found.values() if subgroup.by == "age") == 60
    assert [note.text[:14] for note in run.audit if note.kind == "predicting column"] == ["Shortcut: ward"]

    assert command("report", run.path).ok
    safe = [run.report, run.path / "results.json", *run.path.glob("model/*.json"), *run.path.glob("report/*/*.csv")]
    assert not any("Tinyvale" in path.read_text() or "Eastwick" in path.read_text() for path in safe)
    assert "Tinyvale" in (run.path / "cases.html").read_text()
    for words in (
        "Southgate",
        "ward alone predicts the label",
        "Sensitivity at that specificity",
        "Negative predictive",
    ):
        assert words in run.report.read_text()
    assert json.loads((run.path / "results.json").read_text())["models"][0]["screening"]["positive"] == "solid"
    assert qx.train(table, **options).by == ["site", "age", "ward"]

    done = command("evaluate", run.path, table, "--by", "site", "--by", "ward", "--out", tmp_path / "scores")
    assert "Southgate" in done.out
    assert "ward alone predicts" in done.out
    assert "Tinyvale" not in (tmp_path / "scores/evaluation.html").read_text()
    compared = qx.compare(table, run, by=["site"], folds=3, out=tmp_path / "compared", quiet=True)
    assert compared.result.subgroups["hqcnn"][1] == found["Southgate"]


def test_sites_as_folds_leave_one_out(table, quick, tmp_path):
    run = qx.train(table, columns={"fold": "Hospital"}, by="Hospital", out=tmp_path / "run", **quick | {"folds": None})
    assert {name: len(rows["test"]) for name, rows in run.folds.items()} == {
        "Eastwick": 14,
        "Northfield": 24,
        "Southgate": 20,
        "Tinyvale": 2,
    }
    assert "Tinyvale" not in (run.path / "results.json").read_text()


def test_an_unknown_column_is_refused_before_anything_trains(table, quick, tmp_path):
    with pytest.raises(qx.QuanvexError, match=r"by='sex': no column.*'Hospital'"):
        qx.train(table, by="sex", out=tmp_path / "run", **quick)
    assert not (tmp_path / "run").exists()


def test_subgroups_from_dicom_headers(tmp_path):
    first = {"PatientSex": "F", "PatientAge": "041Y", "InstitutionName": "North", "SliceThickness": 5}
    save_series(tmp_path / "a/P1", volume(1, 2), "P1", **first)
    save_series(
        tmp_path / "b/P2", volume(2, 2), "P2", PatientSex="M", PatientBirthDate="19500615", StudyDate="20200614"
    )
    samples = Samples.of(load_dataset(tmp_path))
    found = read_subgroups(samples.dataset, samples.table, ["sex", "age", "site", "slice thickness"])
    assert found.to_numpy().tolist() == [["female", "041Y", "North", "5.0"], ["male", "69", "unknown", "unknown"]]


@pytest.mark.parametrize("seed", range(6))
def test_each_number_lies_in_its_band(seed):
    random = np.random.default_rng(seed)
    numbers = (random.lognormal(size=80) * 10.0 ** (seed - 2)).round(4)
    bands = _as_subgroups("dose", [f"{number}".replace(".", ",") for number in numbers] + ["n/a"])
    assert bands[-1] == "unknown"
    assert 3 <= len(bands.categories) <= 5
    for number, band in zip(numbers, bands, strict=False):
        low, _, high = band.removesuffix(" and over").replace("to ", "").partition("under ")
        assert float(low or "-inf") <= number < float(high or "inf")


def test_numbered_sites_and_few_grades_are_no_bands():
    assert len(_as_subgroups("site_id", list(map(str, range(20)))).categories) == 20
    assert list(_as_subgroups("grade", ["2", "10", "1", "2.0"]).categories) == ["1", "2", "10"]
