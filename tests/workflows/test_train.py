import dataclasses
import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score

import quanvex as qx
from quanvex.data.cache import ImageCache
from quanvex.study.folder import RunFolder
from quanvex.training.descent import Descent

SCORES = ["p_clear", "p_ring", "p_solid"]


def stamps(run):
    return {path: path.stat().st_mtime_ns for path in run.glob("*/*.safetensors") if path.stem != "signatures"}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def run(study, tmp_path):
    return shutil.copytree(study.path, tmp_path / "run")


def test_what_a_run_leaves(study):
    table = pd.read_csv(study.path / "predictions.csv")
    assert list(table) == ["model", "variant", "seed", "fold", "image", "patient", "label", "predicted", *SCORES]
    assert list(table["model"].unique()) == ["hqcnn", "hqcnn:classical", "hqcnn:separable", "hqcnn:linear"]
    assert table.groupby(["model", "seed"])["image"].agg(["size", "nunique"]).to_numpy().tolist() == [[54, 54]] * 8
    assert (table[SCORES].idxmax(axis=1) == "p_" + table["predicted"]).all()
    np.testing.assert_allclose(table[SCORES].sum(axis=1), 1, atol=1e-5)
    for model in json.loads((study.path / "results.json").read_text())["models"]:
        seeds = table[table["model"] == model["model"]].groupby("seed")
        expected = np.mean([balanced_accuracy_score(rows["label"], rows["predicted"]) for _, rows in seeds])
        assert model["metrics"]["balanced_accuracy"]["value"] == pytest.approx(expected)


def test_what_is_passed_on_names_no_patient_and_the_folder_is_private(study):
    for path in [study.report, study.path / "results.json", *(study.path / "model").iterdir()]:
        assert b"phantom" not in path.read_bytes()
    assert "image/jpeg" not in study.report.read_text()
    assert "phantom0" in (study.path / "cases.html").read_text()
    assert {path.suffix for path in (study.path / "model").iterdir()} == {".json", ".safetensors"}
    assert all(path.stat().st_mode & 0o077 == 0 for path in [study.path, *study.path.rglob("*")])


def test_training_never_sees_a_test_patient(phantoms, quick, tmp_path, monkeypatch):
    patients, seen, fit = pd.read_csv(phantoms)["patient"].to_numpy(), [], Descent.fit

    def watched(learner, head, data):
        asked = set()
        spying = dataclasses.replace(data, inputs=lambda rows: asked.update(patients[rows]) or data.inputs(rows))
        history = fit(learner, head, spying)
        assert not set(patients[data.train]) & set(patients[data.val])
        seen.append(asked)
        return history

    monkeypatch.setattr(Descent, "fit", watched)
    table = qx.train(phantoms, out=tmp_path / "run", **quick).predictions
    tested = [set(rows["patient"]) for _, rows in table.groupby(["model", "fold"], sort=False)]
    assert len(seen) == 12
    assert [asked ^ test for asked, test in zip(seen, tested, strict=True)] == [set(patients)] * 12


def test_the_same_seed_gives_the_same_predictions_and_another_does_not(study, phantoms, quick, tmp_path):
    state = torch.get_rng_state()
    again = qx.train(phantoms, out=tmp_path / "run", **quick | {"seeds": [1]}).predictions
    first, second = (study.predictions[study.predictions["seed"] == seed][SCORES].to_numpy() for seed in (0, 1))
    assert np.array_equal(again[SCORES], second)
    assert not np.array_equal(first, second)
    assert torch.equal(torch.get_rng_state(), state)


def test_seeds_and_settings_join_a_run_and_nothing_is_redone(run, phantoms, quick):
    before = stamps(run)
    assert qx.train(phantoms, out=run, **quick, dry_run=True).tasks == 0
    qx.train(phantoms, out=run, **quick | {"seeds": [5]})
    # Of the other circuit's four models, its three controls are those of the first.
    assert qx.train(phantoms, out=run, circuit="tree", **quick, dry_run=True).tasks == 3
    table = qx.train(phantoms, out=run, circuit="tree", **quick).predictions
    assert before.items() <= stamps(run).items()
    seeds = table.groupby("variant", sort=False)["seed"].unique().map(list).to_dict()
    assert seeds == {"image_size=16,epochs=2": [0, 1, 5], "circuit=tree,image_size=16,epochs=2": [0]}
    with pytest.raises(qx.QuanvexError, match="several models"):
        qx.load(run)
    assert (
        qx.load(run, variant="circuit=tree,image_size=16,epochs=2").network.frozen[0][0].circuit == qx.circuits.tree()
    )


def test_other_data_splits_or_files_are_never_overwritten(run, phantoms, quick, tmp_path):
    other = shutil.copytree(phantoms.parent, tmp_path / "other")
    (other / "labels.csv").write_text(phantoms.read_text().replace("clear", "solid", 3))
    before = contents(tmp_path)
    for data, out, options, message in [
        (other, run, {}, "other images, labels or patients"),
        (phantoms, run, {"folds": 4}, "other splits"),
        (phantoms, run, {"folds": None, "protocol": "paper"}, "other splits"),
        (phantoms, other, {}, "holds other files"),
        (phantoms, other / "labels.csv", {}, "is a file"),
    ]:
        with pytest.raises(qx.QuanvexError, match=message):
            qx.train(data, out=out, **quick | options)
    assert contents(tmp_path) == before


def test_a_second_command_on_one_folder_is_refused(run, phantoms, quick):
    with RunFolder(run).locked(), pytest.raises(qx.QuanvexError, match="Another command"):
        qx.train(phantoms, out=run, **quick)


def test_a_full_disk_harms_nothing(run, study, phantoms, quick, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = contents(run)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(qx.QuanvexError, match="No space left"):
        qx.train(phantoms, out=run, **quick | {"seeds": [7]})
    assert contents(run) == before
    pd.testing.assert_frame_equal(qx.Run.open(run).predictions, study.predictions)


def test_the_paper_protocol_is_labelled(phantoms, quick, tmp_path):
    study = qx.train(phantoms, out=tmp_path / "run", **quick | {"folds": None, "protocol": "paper", "report": True})
    assert study.results["splits"]["folds"] == {"1": {"train": 39, "val": 15, "test": 15}}
    assert study.results["protocol"] == "paper"
    assert all("Paper protocol" in (study.path / page).read_text() for page in ("report.html", "cases.html"))


def test_divergence_is_an_error_and_not_a_score(phantoms, quick, tmp_path):
    settings = {"image_size": 16, "epochs": 2, "batch_size": 4, "learning_rate": 1e30, "optimiser": "sgd"}
    with pytest.raises(qx.QuanvexError, match=r"Could not train hqcnn(:\w+)?\. Training diverged"):
        qx.train(phantoms, out=tmp_path / "run", **quick | {"settings": settings})


def test_results_come_before_pages_and_no_page_outlives_its_results(run, phantoms, quick, monkeypatch, command):
    pages = [run / "report.html", run / "cases.html"]
    qx.train(phantoms, out=run, **quick)
    assert all(page.exists() for page in pages)  # Nothing was added, so they still hold.
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("quanvex.workflows.report.report_page", lambda run: 1 / 0)
        qx.train(phantoms, out=run, **quick | {"seeds": [4], "report": True})
    assert json.loads((run / "results.json").read_text())["models"][0]["seeds"] == [0, 1, 4]
    assert not any(page.exists() for page in pages)
    small = ["--model", "hqcnn", "--set", "image_size=16", "--set", "epochs=2", "--folds", "3", "--seeds", "0"]
    assert f"Results: {run / 'results.json'}" in command("train", phantoms, "--out", run, *small, "--no-report").out
    assert not any(page.exists() for page in pages)


def test_the_table_of_predictions_loses_no_digit(study):
    written = pd.read_csv(study.path / "predictions.csv")
    assert np.array_equal(written[SCORES].astype(np.float32), study.predictions[SCORES])


def test_adding_or_removing_an_image_computes_that_image_alone(phantoms, quick, tmp_path, monkeypatch):
    monkeypatch.setenv("QUANVEX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("quanvex.data.cache.SHARD", 8)
    stored, add = [], ImageCache.add
    monkeypatch.setattr(ImageCache, "add", lambda cache, keys, rows: stored.append(len(keys)) or add(cache, keys, rows))
    table = pd.read_csv(phantoms).assign(image=lambda rows: f"{phantoms.parent}/" + rows["image"])

    def images_stored(name, rows):
        stored.clear()
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
        predictions = qx.train(tmp_path / f"{name}.csv", out=tmp_path / name, **quick).predictions
        return sum(stored), predictions[SCORES]

    kinds = 5  # thumbnails, pixels, and the features of the model, its twin and the separable control
    assert images_stored("first", table[1:])[0] == 53 * kinds
    added, grown = images_stored("added", table)
    assert added == kinds
    assert images_stored("removed", table.drop(index=[3, 20]))[0] == 0
    monkeypatch.setenv("QUANVEX_CACHE", str(tmp_path / "empty cache"))
    assert images_stored("afresh", table)[1].equals(grown)


def test_a_call_with_nothing_to_train_keeps_the_pages_unless_an_output_is_missing(study, phantoms, quick, tmp_path):
    run, options = shutil.copytree(study.path, tmp_path / "run"), quick | {"report": True}
    outputs = [run / name for name in ("report.html", "cases.html", "results.json", "predictions.csv")]
    before = [path.stat().st_ino for path in outputs]
    assert qx.train(phantoms, out=run, **options).predictions.equals(study.predictions)
    assert [path.stat().st_ino for path in outputs] == before
    outputs[-1].unlink()
    qx.train(phantoms, out=run, **options)
    assert outputs[-1].read_bytes() == (study.path / "predictions.csv").read_bytes()


def test_new_patient_ids_reach_the_outputs(study, phantoms, quick, tmp_path):
    run, table = shutil.copytree(study.path, tmp_path / "run"), shutil.copytree(phantoms.parent, tmp_path / "data")
    labels = pd.read_csv(table / phantoms.name)
    labels.assign(patient=labels["patient"].str.replace("phantom", "pseudonym")).to_csv(
        table / phantoms.name, index=False
    )
    qx.train(table / phantoms.name, out=run, **quick | {"report": True})
    assert pd.read_csv(run / "predictions.csv")["patient"].str.startswith("pseudonym").all()
    assert "pseudonym" in (run / "cases.html").read_text()
