"""Runs that a release wrote must open, whole, in every later one. Never make these fixtures again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import quanvex as qx
from quanvex.models import migrate
from quanvex.models.layers import output_shape
from quanvex.models.recipe import Problem
from quanvex.models.recipes import RECIPES
from quanvex.study.results import Results
from quanvex.study.schedule import joining
from quanvex.workflows.report import report

STORED = Path(__file__).parent.parent / "stored"


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(STORED / "format-1.tar.xz", tmp_path, filter="data")
    return tmp_path


def test_every_stored_model_predicts_as_it_did(stored):
    expected = pd.read_csv(stored / "expected.csv")
    assert expected["model"].str.partition(":")[0].nunique() == 5
    for name, rows in expected.groupby("model"):
        found = qx.load(stored / "run", model=name).predict([stored / image for image in rows["image"]])
        # On another processor, a few of hybrid's tokens may round the other way.
        np.testing.assert_allclose(
            found.filter(like="p_"), rows.filter(like="p_"), atol=0.02 if "hybrid" in name else 1e-3
        )


def test_the_stored_results_still_give_their_table_and_report(stored):
    written, table = pd.read_csv(stored / "run/predictions.csv"), Results(stored / "run").table()
    pd.testing.assert_frame_equal(table, written, check_dtype=False, atol=1e-6)
    assert "cv-qnn:bayesian" in report(stored / "run").read_text()


def test_layers_that_were_pickled_whole_still_run():
    model, images, expected = torch.load(STORED / "layers-0.1.0.pt", weights_only=False)
    torch.testing.assert_close(model(images), expected)


def test_a_stored_experiment_is_joined_although_its_recipe_has_gained_settings(stored):
    manifest = Results(stored / "run").manifest
    for old in manifest.experiments:
        assert joining(manifest, old.model_copy(update={"shown": old.shown | {"shots": "none"}})) is old


@pytest.fixture(params=["format-1-scans", "format-2-scans"])
def scans(request, tmp_path):
    """Two runs on CT slices with windows of their own and on reversed and sagittal volumes, with that data."""
    shutil.unpack_archive(STORED / f"{request.param}.tar.xz", tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize("run", ["plain", "windowed"])
def test_a_stored_run_keeps_its_reading_and_its_splits(scans, run):
    def require_same_answers():
        found = qx.load(scans / run).predict(scans / "data/labels.csv")
        pd.testing.assert_frame_equal(found, pd.read_csv(scans / f"{run}.csv"), check_dtype=False, atol=1e-4)

    require_same_answers()
    before, options = pd.read_csv(scans / run / "predictions.csv"), json.loads((scans / f"{run}.json").read_text())
    assert qx.train(scans / "data", out=scans / run, dry_run=True, **options).tasks == 0
    scored = qx.evaluate(scans / run, scans / "data", out=scans / "scores", quiet=True).predictions.query(
        "status == 'ok'"
    )
    assert scored["image"].tolist() == before["image"].unique().tolist()
    assert report(scans / run).is_file()

    after = qx.train(scans / "data", out=scans / run, **options | {"seeds": [1]}).predictions
    assert after.groupby("seed")["image"].agg(list).tolist() == [before["image"].tolist()] * 2
    np.testing.assert_allclose(after.query("seed == 0").filter(like="p_"), before.filter(like="p_"), atol=1e-6)
    require_same_answers()


def test_a_stored_run_resumes_again_and_again_under_other_paths(scans):
    table, options = pd.read_csv(scans / "data/labels.csv"), json.loads((scans / "plain.json").read_text())
    table.assign(image=f"{scans}/data/" + table["image"]).to_csv(scans / "moved.csv", index=False)
    qx.train(scans / "moved.csv", out=scans / "plain", **options)
    assert qx.train(scans / "moved.csv", out=scans / "plain", dry_run=True, **options).tasks == 0


def test_zeroed_files_of_format_1_are_noticed(stored):
    for path in (stored / "run").glob("*/*.safetensors"):
        content = path.read_bytes()
        path.write_bytes(content[: 8 + int.from_bytes(content[:8], "little")].ljust(len(content), b"\0"))
    for use in (report, lambda run: qx.load(run, model="hqcnn")):
        with pytest.raises(qx.QuanvexError, match="damaged"):
            use(stored / "run")


def test_a_convnext_from_a_timm_that_counted_the_stem_gets_its_stages_back():
    (settings,) = RECIPES["hybrid"].grid({"backbone": "test_convnext", "image_size": 64})
    new = RECIPES["hybrid"].plans(settings, Problem(["a", "b"], 100, [], paper=False))[""]
    plan = new.model_copy(deep=True)
    del plan.branches[0].frozen[1]["stages"]
    assert migrate.with_stages(plan) == plan
    plan.branches[0].tuning.layers[0]["width"] = 32 + 48  # of its second and third stage, of 24, 32, 48 and 64
    assert output_shape(migrate.with_stages(plan).branches[0].frozen, (3, 64, 64)) == (2 * 4**2, 80)
    assert migrate.without_backbone_details(plan) == migrate.without_backbone_details(new)
