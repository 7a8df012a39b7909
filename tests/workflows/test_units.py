"""One prediction for each volume or patient, from training to every command that uses a run."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scans import save, save_all, save_series, texture, volume

import quanvex as qx

TELLING = [2, 3]


@pytest.fixture(scope="module")
def volumes(tmp_path_factory):
    """24 patients with a series of 5 to 30 slices. Those of the class `present` have two telling slices."""
    root = tmp_path_factory.mktemp("volumes")
    for number in range(24):
        stack = volume(number, [5, 9, 30][number % 3], TELLING if number % 2 else ())
        save_series(root / ["absent", "present"][number % 2] / f"P{number}", stack, f"P{number}")
    return root


@pytest.fixture(scope="module")
def run(volumes, quick, tmp_path_factory):
    options = quick | {"settings": {"image_size": 16, "epochs": 12}, "report": True}
    return qx.train(volumes, out=tmp_path_factory.mktemp("run") / "run", **options)


def test_each_volume_is_scored_once_and_its_telling_slices_are_shown(run):
    rows = run.predictions.query("model == 'hqcnn'")
    assert (run.unit, len(rows), rows["image"].nunique()) == ("volume", 24, 24)
    assert run.experiments[0].model.scores.auc.value > 0.9
    assert "Scores per volume" in run.report.read_text()
    assert "P11" not in run.report.read_text().replace("base64", " ").split()
    cases = (run.path / "cases.html").read_text()
    assert cases.count("slice 3 of") + cases.count("slice 4 of") >= 12


def test_evaluate_gives_the_scored_answers_and_the_top_slices(run, volumes, tmp_path):
    scored = qx.evaluate(run.path, volumes, sweep={"shots": [100]}, out=tmp_path, quiet=True).predictions.set_index(
        "image"
    )
    trained = run.predictions.query("model == 'hqcnn'").set_index("image")
    np.testing.assert_allclose(scored.loc[trained.index, "p_present"], trained["p_present"], atol=1e-4)
    tops = [qx.read_image(volumes / name)[4:8, 4:8].min() for name in scored.query("label == 'present'")["top_slice"]]
    assert np.mean(np.array(tops) > 0.99) > 0.9


def test_predict_gathers_slices_however_they_are_given(run, volumes, tmp_path):
    model, series = qx.load(run.path), volumes / "present/P1"
    whole = model.predict(volumes).set_index("image")
    assert (len(whole), whole.loc[series.as_posix(), "images"]) == (24, 9)
    shutil.copytree(series, tmp_path / "padded")
    save_series(tmp_path / "padded", np.zeros((12, 16, 16)), "P1")
    for place, file in enumerate(sorted(series.iterdir())):
        shutil.copy(file, tmp_path / f"padded/copied{place}")
    for given in (series, sorted(series.iterdir(), reverse=True), tmp_path / "padded"):
        (found,) = model.predict(given, heatmaps=tmp_path / "maps")["p_present"]
        assert found == pytest.approx(whole.loc[series.as_posix(), "p_present"], abs=1e-5)
    assert len(model.predict(series, unit="image")) == 9


def test_one_damaged_slice_leaves_its_volume_without_an_answer(run, volumes, tmp_path):
    damaged = next(shutil.copytree(volumes / "present/P1", tmp_path / "P1").iterdir())
    damaged.write_bytes(damaged.read_bytes()[:-100])
    table = qx.load(run.path).predict([tmp_path / "P1", volumes / "present/P3"])
    assert (table["status"] == "ok").tolist() == table["p_present"].notna().tolist() == [False, True]


def test_the_graph_takes_a_volume(run, volumes, tmp_path):
    qx.export(run.path, onnx=tmp_path / "model.onnx")
    slices = np.stack([qx.read_image(file) for file in (volumes / "present/P1").iterdir()])[:, None]
    (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["probabilities"], {"image": slices})
    np.testing.assert_allclose(
        exported, qx.load(run.path).predict(volumes / "present/P1").filter(like="p_").iloc[:, :2], atol=1e-4
    )


def test_a_run_keeps_its_unit(run, volumes, quick, tmp_path):
    options = quick | {"out": tmp_path / "run"}
    assert qx.train(volumes, unit="image", **options | {"settings": {"image_size": 8, "epochs": 1}}).unit == "image"
    assert qx.train(volumes, **options | {"settings": {"image_size": 8, "epochs": 1}}).unit == "image"
    with pytest.raises(qx.QuanvexError, match="holds a run by image"):
        qx.train(volumes, unit="volume", **options)


def test_split_dataset_and_compare_have_the_runs_folds(run, volumes, quick, tmp_path):
    data = qx.dataset(volumes, folds=3, quiet=True)
    for fold, rows in zip(data.folds(), run.folds.values(), strict=True):
        assert set(data.table["sample"].iloc[fold.test]) == set(run.samples["image"].iloc[rows["test"]])
    qx.split(volumes, folds=3, out=tmp_path / "folds.csv", quiet=True)
    again = qx.train(tmp_path / "folds.csv", out=tmp_path / "run", **quick | {"folds": None})
    assert (again.unit, again.folds) == ("volume", run.folds)
    guesses = pd.DataFrame({"image": [f"P{number}" for number in range(24)], "predicted": "present"})
    compared = qx.compare(data, {"ours": run, "guess": guesses}, by="Modality", out=tmp_path / "compared", quiet=True)
    ours, guess = (model.scores.accuracy.value for model in compared.result.field.models)
    assert (ours, guess) == (run.experiments[0].model.scores.accuracy.value, 0.5)
    with pytest.raises(qx.QuanvexError, match="unit='image'"):
        qx.compare(data, [run, data.table[["image"]].assign(predicted="present")], out=tmp_path / "other", quiet=True)


@pytest.mark.parametrize("model", list(qx.recipes.RECIPES))
def test_every_recipe_predicts_a_patient_as_it_scored_it(model, phantoms, tiny_backbone, tmp_path):
    settings = {name: value for name, value in tiny_backbone.items() if name in qx.recipes.RECIPES[model].model_fields}
    if model in ("hqcnn", "adaptive-hqcnn"):
        settings["image_size"] = 16
    options = {"folds": 2, "seeds": [0], "report": model == "hybrid", "quiet": True}
    run = qx.train(phantoms, model=model, settings=settings, unit="patient", out=tmp_path / "run", **options)
    scored = qx.evaluate(run.path, phantoms, out=tmp_path / "scores", quiet=True).predictions.set_index("image")
    trained = run.predictions[run.predictions["model"] == model].set_index("image")
    assert len(trained) == 18
    np.testing.assert_allclose(scored.loc[trained.index, "p_ring"], trained["p_ring"], atol=0.01)


def test_a_model_of_patients_does_not_take_a_folder_of_strangers_for_one(phantoms, quick, tmp_path):
    model = qx.load(qx.train(phantoms, unit="patient", out=tmp_path / "run", **quick).path)
    with pytest.raises(qx.QuanvexError, match="54 images have no patient ID"):
        model.predict(phantoms.parent / "images")
    by_pattern = model.predict(phantoms.parent / "images", patient_pattern=r"(phantom\d+)_")
    np.testing.assert_allclose(by_pattern["p_ring"], model.predict(phantoms)["p_ring"], atol=1e-6)


def test_patients_folders_are_found_at_any_depth(quick, tmp_path):
    save_all(tmp_path / "data", [f"{'ab'[number % 2]}/P{number}/{name}.png" for number in range(8) for name in "12"])
    model = qx.load(qx.train(tmp_path / "data", unit="patient", out=tmp_path / "run", **quick).path)
    save_all(
        tmp_path / "new", [f"March/Sick/{name}.png" for name in ("ann/1", "ann/2", "bob/visit1/1", "bob/visit2/1")]
    )
    answers = model.predict(tmp_path / "new")
    assert [(Path(name).name, count) for name, count in answers[["image", "images"]].to_numpy()] == [
        ("ann", 2),
        ("bob", 2),
    ]


def test_a_radiograph_is_fused_with_a_whole_series(volumes, tiny_backbone, tmp_path):
    rows = []
    for number, series in enumerate(sorted(volumes.glob("*/*"))):
        radiograph = save(tmp_path / f"{number}.png", texture(500 + number, 32))
        rows += [(path, series.parent.name, series.name, kind) for path, kind in [(series, "mr"), (radiograph, "xray")]]
    table = pd.DataFrame(rows, columns=["image", "label", "patient", "modality"])
    options = {"folds": 2, "seeds": [0], "quiet": True}
    run = qx.train(table, model="fusion-vqc", settings=tiny_backbone, out=tmp_path / "run", **options)
    answers = qx.load(run.path, model="fusion-vqc").predict(table)
    assert len(run.samples) == 24
    assert (sorted(answers["image"]), set(answers["images"])) == (sorted(run.samples["image"]), {5, 9, 30})


def test_check_and_search_take_volumes(volumes, tmp_path):
    options = {"model": "hqcnn", "settings": {"image_size": 8, "epochs": 1}, "quiet": True}
    checked = qx.check(volumes, out=tmp_path / "check", folds=2, seeds=[0], report=False, **options)
    assert {run.class_counts["present"] for run in [checked.result.shuffled, *checked.result.planted]} == {12}
    found = qx.search(volumes, out=tmp_path / "search", trials=1, portion=0.5, **options)
    planned = qx.train(volumes, config=found.config, out=tmp_path / "run", folds=3, dry_run=True, quiet=True)
    assert planned.folds["Test"].astype(int).sum() == 12
