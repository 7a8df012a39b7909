"""Runs that a release wrote must open, whole, in every later one. Never make these fixtures again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import quanvex as qx
from quanvex.data.splits import Fold
from quanvex.files import digest
from quanvex.models import migrate
from quanvex.plans import Problem, layer, output_shape
from quanvex.reporting.page import report_page
from quanvex.study.folder import RunFolder
from quanvex.study.schedule import as_stored
from quanvex.study.tasks import HeadTask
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
    written, table = pd.read_csv(stored / "run/predictions.csv"), qx.Run.open(stored / "run").predictions
    pd.testing.assert_frame_equal(table, written, check_dtype=False, atol=1e-6)
    assert "cv-qnn:bayesian" in report_page(qx.Run.open(stored / "run"))


def test_stored_members_and_notes_get_the_roles_and_kinds_that_new_ones_have(stored):
    for experiment in qx.Run.open(stored / "run").experiments:
        recipe = qx.recipes.RECIPES[experiment.recipe]
        small = {"backbone": "test_resnet"} if "backbone" in recipe.model_fields else {}
        members = recipe(**small, image_size=16).members(Problem(["a", "b"], 100))
        assert {(member.name, member.role) for member in experiment.members} <= {
            (member.name, member.role) for member in members
        }
        if experiment.recipe == "hybrid":  # It keeps the words of the design that it was trained with.
            assert "four attention heads" in experiment.methods
            continue
        assert {(member.name, member.role, member.description) for member in experiment.members} <= {
            (member.name, member.role, member.description) for member in members
        }
        assert experiment.methods == recipe.methods
    notes = ["Paper protocol: 3 of 9 test images", "Data: someone."]
    audit = ["Shortcut: the scanner alone", "2 sets of copies carry different labels.", "3 images are blank."]
    lifted = migrate.lift({"format": 2, "notes": notes, "audit": audit, "experiments": []})
    kinds = [note["kind"] for note in lifted["notes"] + lifted["audit"]]
    assert kinds == ["paper protocol", "data", "shortcut", "conflicting labels", "audit"]


def test_a_stored_run_says_what_stood_in_for_its_patients():
    note = "162 images have no patient ID, so each is kept with its DICOM study. Whether two of those belong to one"
    lifted = migrate.lift({"format": 2, "notes": [note], "audit": [], "experiments": []})
    assert lifted["stand_ins"] == ["DICOM study"]


def test_every_stored_task_keeps_its_name(stored):
    manifest, run = RunFolder(stored / "run").read(), qx.Run.open(stored / "run")
    folds = [Fold(name, *map(np.array, (rows["train"], rows["val"], rows["test"]))) for name, rows in run.folds.items()]
    for experiment in manifest.experiments:
        for member in experiment.members:
            for seed, keys in member.tasks.items():
                tasks = [
                    HeadTask(member.plan, 0, digest(manifest.data, fold.fingerprint), seed, True) for fold in folds
                ]
                assert [task.key for task in tasks] == keys
                assert {tuning.key for task in tasks for tuning in task.tunings.values()} <= {
                    *member.weight_files.values()
                }


def test_a_stored_hqcnn_keeps_its_batch_norm(stored):
    old = next(
        experiment for experiment in RunFolder(stored / "run").read().experiments if experiment.recipe == "hqcnn"
    )
    recipe = qx.recipes.Hqcnn(image_size=4, separable_convolutions=1, epochs=old.settings["epochs"])
    then, today = old.plans[""], recipe.plan(Problem(["a", "b"], 100))
    assert migrate.same_plan(then, today, format_1=True)
    assert {layer.build().eps for layer in then.head if "BatchNorm" in layer.kind} == {1e-5}


def test_a_stored_experiment_is_joined_although_its_recipe_has_gained_settings(stored):
    manifest = RunFolder(stored / "run").read()
    for old in manifest.experiments:
        assert as_stored(manifest, old.model_copy(update={"settings": old.settings | {"shots": "none"}})) == old


@pytest.fixture(params=["format-1-scans", "format-2-scans", "format-3-scans"])
def scans(request, tmp_path):
    """Two runs on CT slices with windows of their own and on reversed and sagittal volumes, with that data."""
    shutil.unpack_archive(STORED / f"{request.param}.tar.xz", tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize("run", ["plain", "windowed"])
def test_a_stored_run_keeps_its_reading_and_its_splits(scans, run, without_exported_figures):
    def require_same_answers():
        found = qx.load(scans / run).predict(scans / "data/labels.csv").drop(columns="disagreement", errors="ignore")
        pd.testing.assert_frame_equal(found, pd.read_csv(scans / f"{run}.csv"), check_dtype=False, atol=1e-4)

    require_same_answers()
    before, options = pd.read_csv(scans / run / "predictions.csv"), json.loads((scans / f"{run}.json").read_text())
    assert qx.train(scans / "data", out=scans / run, dry_run=True, **options).tasks == 0
    scored = qx.evaluate(scans / run, scans / "data", out=scans / "scores", quiet=True).predictions.query(
        "status == 'ok'"
    )
    assert scored["image"].tolist() == before["image"].unique().tolist()
    assert report(scans / run).is_file()

    after = qx.train(scans / "data", out=scans / run, **options | {"seeds": [1], "report": False}).predictions
    assert after.groupby("seed")["image"].agg(list).tolist() == [before["image"].tolist()] * 2
    np.testing.assert_allclose(after.query("seed == 0").filter(like="p_"), before.filter(like="p_"), atol=1e-6)
    require_same_answers()


def test_a_stored_run_resumes_again_and_again_under_other_paths(scans):
    table, options = pd.read_csv(scans / "data/labels.csv"), json.loads((scans / "plain.json").read_text())
    table.assign(image=f"{scans}/data/" + table["image"]).to_csv(scans / "moved.csv", index=False)
    qx.train(scans / "moved.csv", out=scans / "plain", report=False, **options)
    assert qx.train(scans / "moved.csv", out=scans / "plain", dry_run=True, **options).tasks == 0


def test_zeroed_files_of_format_1_are_noticed(stored):
    for path in (stored / "run").glob("*/*.safetensors"):
        content = path.read_bytes()
        path.write_bytes(content[: 8 + int.from_bytes(content[:8], "little")].ljust(len(content), b"\0"))
    for use in (report, lambda run: qx.load(run, model="hqcnn")):
        with pytest.raises(qx.QuanvexError, match="damaged"):
            use(stored / "run")


def test_a_convnext_from_a_timm_that_counted_the_stem_gets_its_stages_back():
    today = qx.recipes.Hybrid(backbone="test_convnext", image_size=64).plan(Problem(["a", "b"], 100))
    (branch,) = today.branches
    pool = layer("AttentionPool", *output_shape(branch.frozen, (3, 64, 64)), hidden=128, heads=4, kept=128)
    new = today.changed(branches=[branch.changed(tuning=branch.tuning.changed(layers=[pool]))])
    plan = new.model_copy(deep=True)
    del plan.branches[0].frozen[1].arguments["stages"]
    assert migrate.with_stages(plan) == plan
    plan.branches[0].tuning.layers[0].arguments["width"] = (
        32 + 48
    )  # of its second and third stage, of 24, 32, 48 and 64
    assert output_shape(migrate.with_stages(plan).branches[0].frozen, (3, 64, 64)) == (2 * 4**2, 80)
    assert migrate.same_plan(plan, new, format_1=True)
    assert not migrate.same_plan(plan, new, format_1=False)


def test_a_stored_recipe_of_ones_own_predicts_the_same_and_resumes(tmp_path):
    """It has a layer of its own, frozen random weights, shots, and every derived control."""
    shutil.unpack_archive(STORED / "format-3-own-recipe.tar.xz", tmp_path, filter="data")
    for label, rows in pd.read_csv(tmp_path / "expected.csv").groupby("model"):
        found = qx.load(tmp_path / "run", model=label, trust=True).predict(tmp_path / "scans/labels.csv")
        np.testing.assert_allclose(found.filter(like="p_"), rows.filter(like="p_"), atol=1e-4)
    (recipe,) = tmp_path.glob("run/code/*/mine.py")
    options = {"folds": 2, "seeds": [0], "dry_run": True, "quiet": True}
    assert qx.train(tmp_path / "scans", model=recipe, out=tmp_path / "run", **options).tasks == 0


@pytest.mark.parametrize("recipe", ["Tuned", "Machine"])
def test_a_run_of_format_4_predicts_the_same_and_resumes(recipe, tmp_path):
    """It has amplitudes, functions, a kernel machine, a front end for each seed, a sensitivity and a margin."""
    shutil.unpack_archive(STORED / "format-4.tar.xz", tmp_path, filter="data")
    expected = pd.read_csv(tmp_path / "expected.csv")
    for label, rows in expected[expected["model"].str.startswith(recipe.lower())].groupby("model"):
        found = qx.load(tmp_path / "run", model=label).predict(tmp_path / "scans/labels.csv")
        np.testing.assert_allclose(found.filter(like="p_"), rows.filter(like="p_"), atol=1e-4)
        assert found["predicted"].tolist() == rows["predicted"].tolist()
    run = qx.Run.open(tmp_path / "run")
    assert (run.positive, run.margin) == ("solid", 0.05)
    options = {"model": f"{tmp_path}/mine.py:{recipe}", "folds": 2, "seeds": [0, 1], "dry_run": True, "quiet": True}
    assert qx.train(tmp_path / "scans", out=tmp_path / "run", **options).tasks == 0


def test_a_run_of_format_5_predicts_the_same_and_resumes(tmp_path):
    """It has a committee at two shares of the patients, a named PennyLane module from a file, and a baseline."""
    shutil.unpack_archive(STORED / "format-5.tar.xz", tmp_path, filter="data")
    for (label, variant), rows in pd.read_csv(tmp_path / "expected.csv").groupby(["model", "variant"]):
        found = qx.load(tmp_path / "run", model=label, variant=variant, trust=True).predict(
            tmp_path / "scans/labels.csv"
        )
        np.testing.assert_allclose(found.filter(like="p_"), rows.filter(like="p_"), atol=1e-3)
    run = qx.Run.open(tmp_path / "run")
    assert len(run.learning_curves) == 1
    assert "plain (epochs=1)" in next(result for result in run.experiments if result.recipe == "My net").comparisons
    options = {"folds": 2, "seeds": [0], "dry_run": True, "quiet": True, "out": tmp_path / "run"}
    for model, name in [("mine.py", "My net"), ("committee.py", None)]:
        assert (
            qx.train(tmp_path / "scans", model=tmp_path / model, name=name, settings={"epochs": 1}, **options).tasks
            == 0
        )


@pytest.mark.parametrize("unit", ["volume", "patient"])
def test_a_run_of_format_6_predicts_the_same_and_resumes(unit, tmp_path):
    """It has volumes with a blank slice, named columns, one finding among several, and subgroups."""
    shutil.unpack_archive(STORED / "format-6.tar.xz", tmp_path, filter="data")
    found = qx.load(tmp_path / unit).predict(tmp_path / "scans/labels.csv").drop(columns="disagreement")
    pd.testing.assert_frame_equal(found, pd.read_csv(tmp_path / f"{unit}.csv"), check_dtype=False, atol=1e-4)
    assert qx.Run.open(tmp_path / unit).by == {"volume": ["site"], "patient": []}[unit]
    options = {"folds": 2, "seeds": [0], "settings": {"epochs": 30, "learning_rate": 0.05}, "dry_run": True}
    assert qx.train(tmp_path / "scans", model=tmp_path / "small.py", out=tmp_path / unit, **options).tasks == 0
    assert not qx.load(tmp_path / unit).saved.has_checks


def test_a_run_of_format_7_predicts_and_refuses_the_same(tmp_path):
    """It has a measured grid, training on attacks, a limit on squeezing, and checks for unfamiliar images."""
    shutil.unpack_archive(STORED / "format-7.tar.xz", tmp_path, filter="data")
    expected = pd.read_csv(tmp_path / "expected.csv")
    assert set(expected["status"]) == {"ok", "blank", "unlike the training images"}
    for variant, rows in expected.groupby("variant"):
        model = qx.load(tmp_path / "run", variant=variant)
        found = model.predict([tmp_path / image for image in rows["image"]], answer_all=True)
        assert list(found["status"]) == list(rows["status"])
        np.testing.assert_allclose(found.filter(like="p_"), rows.filter(like="p_"), atol=1e-4)
    assert "measured on Aer with the noise of fake_manila" in report_page(qx.Run.open(tmp_path / "run"))
