import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from scans import save

import quanvex as qx

SCORES = ["p_clear", "p_ring", "p_solid"]


def test_files_folders_and_tables_give_the_same_answers_in_the_order_given(study, phantoms, tmp_path):
    model = qx.load(shutil.copytree(study.path / "model", tmp_path / "moved"))
    files = sorted((phantoms.parent / "images").iterdir())
    table = model.predict(files[::-1])
    assert list(table) == ["image", "status", "predicted", *SCORES, "disagreement"]
    assert table["image"].tolist() == [str(file) for file in files[::-1]]
    for source in (phantoms, phantoms.parent):
        np.testing.assert_allclose(model.predict(source)[SCORES], table[SCORES][::-1], atol=1e-5)


def test_the_disagreement_is_the_spread_of_the_fold_models(study, phantoms):
    model, file = qx.load(study.path), phantoms.parent / "images/phantom001_1.png"
    table = model.predict([file, file.with_name("gone.png")])
    pixels = torch.tensor(model.saved.plan.branches[0].preprocessing(qx.read_image(file))[None] / 65535).float()
    by_fold = torch.cat([fold(*model.network.features(pixels)) for fold in model.network.folds])
    expected = by_fold[:, model.classes.index(table["predicted"][0])].std().item()
    assert expected > 1e-3
    np.testing.assert_allclose(table["disagreement"], [expected, np.nan], atol=1e-4)


def test_an_image_reads_the_same_in_another_format(study, phantoms, tmp_path):
    original = phantoms.parent / "images/phantom001_1.png"
    colour = save(tmp_path / "no-extension", np.dstack([qx.read_image(original)] * 3), format="BMP")
    scores = qx.load(study.path).predict([original, colour])[SCORES]
    np.testing.assert_allclose(scores.iloc[0], scores.iloc[1], atol=1e-4)


def test_unreadable_images_are_marked_and_the_rest_are_done(study, phantoms, tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    good = shutil.copy(phantoms.parent / "images/phantom001_1.png", "=1+1.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / good).read_bytes()[:200])
    done = command("predict", study.path, "cut.png", good, "gone.png", "--out", "new/p.csv")
    table = pd.read_csv("new/p.csv")
    assert not done.ok
    assert "2 of 3 rows" in done.err
    assert table["image"].tolist() == ["cut.png", "'=1+1.png", "gone.png"]
    assert (table["status"] == "ok").tolist() == table["predicted"].notna().tolist() == [False, True, False]


def test_predict_replaces_only_its_own_output(study, phantoms, tmp_path, command):
    mine = shutil.copy(phantoms, tmp_path)
    assert "not written by this command" in command("predict", study.path, phantoms, "--out", mine).err
    assert (tmp_path / "labels.csv").read_bytes() == phantoms.read_bytes()
    for _ in range(2):
        assert command("predict", study.path, phantoms, "--model", "hqcnn:linear", "--out", tmp_path / "p.csv").ok


def test_damaged_and_newer_models_are_named(study, tmp_path):
    folder = shutil.copytree(study.path / "model", tmp_path / "model")
    for file in folder.glob("*.safetensors"):
        file.write_bytes(file.read_bytes()[:-4])
    with pytest.raises(qx.QuanvexError, match="damaged"):
        qx.load(folder)
    (folder / "model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(qx.QuanvexError, match="Upgrade"):
        qx.load(folder)
