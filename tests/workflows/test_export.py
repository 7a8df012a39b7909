import json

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


def assert_agrees(run, path, sources, files):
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
            found, expected[[f"p_{name}" for name in about["classes"]]][:size], atol=1e-4, rtol=0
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


def test_a_cutoff_is_refused(phantoms, tiny_backbone, tmp_path):
    settings = tiny_backbone | {"cutoff": 2, "epochs": 1}
    run = qx.train(
        phantoms, out=tmp_path / "run", model="cv-qnn", settings=settings, folds=2, seeds=[0], quiet=True, report=False
    )
    with pytest.raises(qx.QuanvexError, match="needs the Fock engine"):
        qx.export(run.path, onnx=tmp_path / "model.onnx")
