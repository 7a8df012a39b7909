import shutil

import numpy as np
import pandas as pd
import pytest
from augment import augmented, fundus
from PIL import Image
from scans import save, texture
from sklearn.metrics import accuracy_score

import quanvex as qx
from quanvex.data.loading import load_dataset
from quanvex.data.phantoms import draw_phantoms
from quanvex.data.signatures import recognised, signatures
from quanvex.data.thumbnails import thumbnail
from quanvex.inference.overlap import COPY, NEAR_COPY, TRAINING_PATIENT
from quanvex.inference.scoring import OTHER_CLASS


def test_copies_of_training_images_are_left_out_of_the_score(study, phantoms, tmp_path, command):
    table = pd.read_csv(draw_phantoms(tmp_path, patients=6, slices=2, size=32, seed=1))
    original = Image.open(phantoms.parent / "images/phantom002_1.png")
    original.transpose(Image.Transpose.TRANSPOSE).resize((96, 96)).save(
        tmp_path / table["image"][0], "JPEG", quality=95
    )
    save(tmp_path / "other.png", texture(0))
    table.loc[len(table)] = ["other.png", "unseen", "someone"]
    table.assign(label=table["label"].str.upper()).to_csv(tmp_path / "labels.csv", index=False)

    model = shutil.copytree(study.path / "model", tmp_path / "model")
    assert command("evaluate", model, tmp_path, "--out", tmp_path / "out").ok
    done = qx.evaluate(model, tmp_path, out=tmp_path / "out", quiet=True)
    assert done.predictions["status"].tolist() == [COPY, NEAR_COPY, *["ok"] * 10, OTHER_CLASS]
    predicted = qx.load(model).predict([tmp_path / image for image in table["image"][2:12]])["predicted"]
    assert done.results["metrics"]["accuracy"]["value"] == accuracy_score(table["label"][2:12], predicted)
    assert "phantom" not in done.page.read_text()


def test_the_run_recognises_augmented_copies_and_the_model_alone_says_that_it_cannot(quick, tmp_path):
    random = np.random.default_rng(0)
    for at in range(18):
        if at < 12:
            save(tmp_path / f"first/{'ab'[at % 2]}/{at}.png", texture(at, 96))
        save(tmp_path / f"second/{'ab'[at % 2]}/{at}.png", augmented(texture(at, 96), random))
    run = qx.train(tmp_path / "first", out=tmp_path / "run", **quick).path
    found = qx.evaluate(run, tmp_path / "second", out=tmp_path / "out", quiet=True)
    scored = found.predictions.query("status == 'ok'")["image"]
    assert sorted(int(name[2:-4]) for name in scored) == list(range(12, 18))
    assert "hashes" not in found.page.read_text()
    alone = qx.evaluate(
        shutil.copytree(run / "model", tmp_path / "model"), tmp_path / "second", out=tmp_path / "out", quiet=True
    )
    assert "miss copies that were cropped" in alone.page.read_text()
    assert "the model holds no IDs" in alone.page.read_text()


def test_other_images_of_training_patients_are_left_out_unless_the_ids_are_unrelated(study, tmp_path, command):
    table = pd.read_csv(draw_phantoms(tmp_path, patients=9, slices=2, size=32, seed=1))
    ids = ["phantom001", "PHANTOM-2", "phantom003_visit2", *(f"new{at}" for at in range(6))]
    table.assign(patient=np.repeat(ids, 2)).to_csv(tmp_path / "labels.csv", index=False)
    found = qx.evaluate(study.path, tmp_path, out=tmp_path / "out", quiet=True)
    assert found.predictions["status"].tolist() == [TRAINING_PATIENT] * 6 + ["ok"] * 12
    assert f"6 left out of the score: {TRAINING_PATIENT}" in found.page.read_text()
    table.to_csv(tmp_path / "labels.csv", index=False)
    assert "--unrelated-ids" in command("evaluate", study.path, tmp_path, "--out", tmp_path / "out").err
    assert "Scored 18" in command("evaluate", study.path, tmp_path, "--out", tmp_path / "out", "--unrelated-ids").out


def test_the_training_set_is_no_external_set(study, phantoms, tmp_path):
    model = shutil.copytree(study.path / "model", tmp_path / "model")
    pd.read_csv(phantoms)[1:].assign(image=lambda rows: f"{phantoms.parent}/" + rows["image"]).to_csv(
        tmp_path / "part.csv"
    )
    for run, data in [(model, phantoms), (study.path, tmp_path / "part.csv")]:
        with pytest.raises(qx.QuanvexError, match="Nothing is left to score"):
            qx.evaluate(run, data, out=tmp_path / "out", quiet=True)


def test_a_runs_own_images_are_scored_by_the_fold_that_held_them_out(study, phantoms, tmp_path):
    found = qx.evaluate(study.path, phantoms, out=tmp_path, quiet=True).predictions.set_index("image")
    stored = study.predictions.query("model == 'hqcnn' and seed == 0").set_index("image").loc[found.index]
    np.testing.assert_allclose(found.filter(like="p_"), stored.filter(like="p_"), atol=1e-5)
    assert found["predicted"].tolist() == stored["predicted"].tolist()


def test_a_blank_training_image_is_no_external_set(quick, tmp_path):
    table = pd.read_csv(draw_phantoms(tmp_path, patients=12, slices=1, size=32))
    save(tmp_path / table["image"][0], np.zeros((32, 32)))
    run = qx.train(tmp_path, out=tmp_path / "run", **quick).path
    results = qx.evaluate(run, tmp_path, out=tmp_path / "out", quiet=True).results
    assert (results["held_out"], results["scored"]) == (True, 12)


def test_hashes_tell_eyes_apart_that_share_an_outline():
    eyes = [fundus(seed, 128).astype(np.float32) for seed in range(60)]
    known = signatures(np.stack([thumbnail(eye) for eye in eyes[:30]]))
    found = recognised(np.stack([thumbnail(eye[:, ::-1]) for eye in eyes]), known)
    assert found.tolist() == [True] * 30 + [False] * 30


def test_hashes_find_the_real_copies_and_no_strangers(real_data, monkeypatch):
    # Only the thumbnails are needed, and not the slow search for copies within each set.
    monkeypatch.setattr("quanvex.data.groups.find_copies", lambda thumbnails, _: np.arange(len(thumbnails)))
    brain, kaggle = (load_dataset(real_data / name) for name in ("brain-mri", "brain-mri-kaggle"))
    assert recognised(brain.thumbnails, signatures(kaggle.thumbnails)).mean() > 0.99
    seen = recognised(kaggle.thumbnails, signatures(brain.thumbnails))
    assert not seen[(kaggle.images["label"] == "notumor").to_numpy()].any()
    half = np.array(brain.images["patient"].str[:8].map(lambda name: sum(name.encode()) % 2 == 0), bool)
    assert recognised(brain.thumbnails[half], signatures(brain.thumbnails[~half])).mean() < 0.01


def test_a_model_that_was_copied_into_another_run_is_not_taken_for_that_runs(study, phantoms, tmp_path):
    run = shutil.copytree(study.path, tmp_path / "run")
    with pytest.raises(qx.QuanvexError, match="Nothing is left to score"):
        qx.evaluate(shutil.copytree(run / "model", run / "theirs"), phantoms, out=tmp_path / "out", quiet=True)


def test_on_a_supplied_split_an_image_that_was_dropped_from_training_is_not_scored(phantoms, quick, tmp_path):
    table = pd.read_csv(phantoms).assign(image=lambda rows: f"{phantoms.parent}/" + rows["image"])
    table.assign(split=["train"] * 37 + ["test"] * 17).to_csv(tmp_path / "leaky.csv", index=False)
    run = qx.train(tmp_path / "leaky.csv", out=tmp_path / "run", **quick | {"folds": None})
    result = qx.evaluate(run.path, tmp_path / "leaky.csv", out=tmp_path / "out", quiet=True).result
    assert (result.held_out, result.scored) == (True, 17)
    assert result.metrics.accuracy == run.experiments[0].model.scores.accuracy
