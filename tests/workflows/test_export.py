import json
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scans import save, texture

import quanvex as qx
from quanvex.data.preprocessing import resize


def resized(file, how):
    image = qx.read_image(file)
    plane = resize(image, how["size"], how["resample"]).clip(image.min(), image.max())
    return np.broadcast_to(0.1 + 0.5 * plane, (how["channels"], *plane.shape))  # the graph stretches it again


def assert_agrees(run, path, sources, files, tolerance=1e-4):
    done = qx.export(run, onnx=path)
    assert done.size == path.stat().st_size
    assert b"/src/quanvex" not in path.read_bytes()
    session, model = onnxruntime.InferenceSession(path), qx.load(run)
    about = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    expected = model.predict(sources)
    feed = {
        how["input"]: np.stack([resized(file, how) for file in files[how["modality"]]])
        for how in about["preprocessing"]
    }
    for size in (1, 7):
        (found,) = session.run(["probabilities"], {name: batch[:size] for name, batch in feed.items()})
        np.testing.assert_allclose(
            found, expected[[f"p_{name}" for name in about["classes"]]][:size], atol=tolerance, rtol=0
        )
    if about["threshold"] is None:
        answers = np.array(about["classes"])[(found / about["prevalence"]).argmax(1)]
    else:
        (negative,) = set(about["classes"]) - {about["positive"]}
        reached = found[:, about["classes"].index(about["positive"])] >= about["threshold"]
        answers = np.where(reached, about["positive"], negative)
    assert answers.tolist() == expected["predicted"][:size].tolist()
    return about


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("hqcnn", {"depolarising": 0.01, "shots": 100}),
        ("adaptive-hqcnn", {"circuits": 2}),
        ("hybrid", {}),
        ("cv-qnn", {"dark_counts": 0.01}),
    ],
)
def test_onnx_runtime_agrees_with_predict(name, settings, phantoms, tiny_backbone, tmp_path):
    table = pd.read_csv(phantoms).assign(image=lambda rows: [phantoms.parent / image for image in rows["image"]])
    table["split"] = np.where(table["patient"] >= "phantom012", "test", "train")
    table[table["label"] != table["label"][0]].to_csv(tmp_path / "two.csv", index=False)
    settings = settings | ({"image_size": 16, "epochs": 2} if "hqcnn" in name else tiny_backbone)
    # Tracing takes seconds for each fold. The mean over folds is checked here for hqcnn, and below with backbones.
    options = {"folds": 2 if name == "hqcnn" else None, "seeds": [0], "quiet": True, "report": False}
    run = qx.train(tmp_path / "two.csv", out=tmp_path / "run", model=name, settings=settings, **options)
    files = table["image"][:21:3].tolist()
    assert assert_agrees(run.path, tmp_path / "model.onnx", files, {"": files})["threshold"] is not None


def test_a_fused_model_has_an_input_for_each_modality(tiny_backbone, tmp_path):
    rows = [(f"{case}{kind}.png", "ab"[case % 2], case, kind) for case in range(12) for kind in ("ct", "xray")]
    for seed, row in enumerate(rows):
        save(tmp_path / row[0], texture(seed))
    pd.DataFrame(rows, columns=["image", "label", "patient", "modality"]).to_csv(tmp_path / "labels.csv", index=False)
    run = qx.train(
        tmp_path,
        out=tmp_path / "run",
        model="fusion-vqc",
        settings=tiny_backbone,
        folds=2,
        seeds=[0],
        quiet=True,
        report=False,
    )
    files = {kind: [tmp_path / f"{case}{kind}.png" for case in range(7)] for kind in ("ct", "xray")}
    assert_agrees(run.path, tmp_path / "model.onnx", tmp_path / "labels.csv", files)


def test_only_an_earlier_export_is_replaced_and_only_by_a_right_one(study, tmp_path, command, monkeypatch):
    path, arguments = tmp_path / "model.onnx", ["export", study.path, "--model", "hqcnn:linear", "--onnx"]
    assert "not written by this command" in command(*arguments, study.path / "results.json").err
    assert "agrees with PyTorch" in command(*arguments, path).out
    first, run = path.read_bytes(), onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *arguments: [run(*arguments)[0] + 2e-4])
    assert "differ from PyTorch's by 2.0e-04" in command(*arguments, path).err
    assert path.read_bytes() == first


@pytest.mark.parametrize(("settings", "tolerance"), [({"cutoff": 3}, 1e-4), ({"readout": "homodyne"}, 0.01)])
def test_a_circuit_that_needs_the_fock_engine_exports(settings, tolerance, phantoms, tiny_backbone, tmp_path):
    table = pd.read_csv(phantoms).assign(image=lambda rows: [phantoms.parent / image for image in rows["image"]])
    table["split"] = np.where(table["patient"] >= "phantom012", "test", "train")
    settings = tiny_backbone | settings | {"modes": 2, "epochs": 1}
    two_classes = table[table["label"] != table["label"][0]]
    run = qx.train(
        two_classes, out=tmp_path / "run", model="cv-qnn", settings=settings, seeds=[0], quiet=True, report=False
    )
    files = two_classes["image"][:7].tolist()
    assert_agrees(run.path, tmp_path / "model.onnx", files, {"": files}, tolerance)


def test_a_compact_graph_has_a_quarter_of_one_fold_s_weights_and_the_same_answers(phantoms, quick, tmp_path):
    run = qx.train(phantoms, out=tmp_path / "run", **quick | {"settings": {"image_size": 32, "epochs": 30}, "folds": 2})
    whole, small = (
        qx.export(run.path, onnx=tmp_path / f"{compact}.onnx", compact=compact) for compact in (False, True)
    )
    folds = 1 if small.compaction.fold else 2
    weights = run.experiments[0].model.weight_counts.head
    assert whole.size > 2 * 4 * weights
    assert folds * weights < small.size < folds * weights + 150_000  # The rest is nodes, small arrays and the check.
    how, table = {"size": 32, "resample": "area", "channels": 1}, qx.load(run.path).predict(phantoms)
    images = np.stack([resized(phantoms.parent / name, how) for name in pd.read_csv(phantoms)["image"]])
    found, _ = onnxruntime.InferenceSession(small.path).run(None, {"image": images})
    answers = np.array(run.classes)[(found / qx.load(run.path).saved.prevalence).argmax(1)]
    assert (answers == table["predicted"]).mean() == small.compaction.agreement >= 0.98


def test_a_poor_compact_graph_is_refused_and_moved_images_give_way_to_thumbnails(
    phantoms, quick, tmp_path, monkeypatch
):
    shutil.copytree(phantoms.parent, tmp_path / "scans")
    run = qx.train(tmp_path / "scans", out=tmp_path / "run", **quick | {"folds": 2})
    shutil.rmtree(tmp_path / "scans")
    monkeypatch.setattr("quanvex.inference.compact._answers", lambda graph, images: np.random.rand(len(images[0]), 3))
    with pytest.raises(qx.QuanvexError, match=r"No compact form gives 98%.*thumbnails"):
        qx.export(run.path, model="hqcnn:linear", onnx=tmp_path / "model.onnx", compact=True)
    assert not (tmp_path / "model.onnx").exists()
