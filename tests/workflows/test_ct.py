"""CT is read through one window, and keeps its Hounsfield values."""

import json

import nibabel
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scans import save_dicom, texture

import quanvex as qx
from quanvex.data.decoding import pixels
from quanvex.data.loading import DataOptions, load_dataset
from quanvex.data.preprocessing import LEVELS, Preprocessing
from quanvex.reporting.methods import methods

SETTINGS = {
    "model": "hqcnn",
    "settings": {"image_size": 8, "epochs": 8, "batch_size": 8},
    "folds": 3,
    "seeds": [0],
    "report": False,
}


def cohort(folder, level, elements):
    for at in range(36):
        save_dicom(folder / f"{'ab'[at % 2]}/{at}", level(at % 2) + 20 * texture(at, 32), f"P{at}", **elements(at % 2))
    return folder


def scores(study):
    return {model["model"]: model["metrics"]["accuracy"]["value"] for model in study.results["models"]}


def test_a_files_own_window_changes_no_pixel(tmp_path):
    for name, (centre, width) in {"a/1": (40, 400), "b/1": (-600, 1500)}.items():
        values = 1200 * texture(0) - 1000
        save_dicom(tmp_path / name, values, name, WindowCenter=centre, WindowWidth=width)
    dataset = load_dataset(tmp_path)
    assert dataset.reading.window == (-555, 1590)  # from -1350 to 240
    shown = pixels(dataset.images, dataset.reading, Preprocessing(size=64, stretch=False)) / LEVELS
    np.testing.assert_allclose(shown, [[(values + 1350) / 1589]] * 2, atol=1e-3)


@pytest.mark.parametrize("window", [None, (40, 400)])
@pytest.mark.parametrize("elements", [{}, {"WindowCenter": -600, "WindowWidth": 1200}])
def test_20_and_60_hounsfield_units_are_told_apart(tmp_path, window, elements):
    data = cohort(tmp_path / "data", lambda ill: 10 + 40 * ill, lambda _: elements)
    study = qx.train(data, out=tmp_path / "run", window=window, quiet=True, **SETTINGS)
    assert scores(study)["hqcnn:linear"] > 0.9
    # The model's window holds for new files, whatever theirs is.
    new = [
        save_dicom(tmp_path / f"{ill}", 10 + 40 * ill + 20 * texture(99), "X", WindowCenter=0, WindowWidth=5)
        for ill in (0, 1)
    ]
    assert qx.load(study.path, model="hqcnn:linear").predict(new)["predicted"].tolist() == ["a", "b"]


def test_the_onnx_graph_and_the_methods_keep_the_scale(tmp_path):
    data = cohort(tmp_path / "data", lambda ill: 10 + 40 * ill, lambda _: {})
    study = qx.train(data, out=tmp_path / "run", window=(40, 400), quiet=True, **SETTINGS)
    assert "one CT window (centre 40 HU, width 400 HU)" in methods(study, study.experiments[0])
    session = onnxruntime.InferenceSession(qx.export(study.path, onnx=tmp_path / "model.onnx").path)
    (how,) = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
    image = qx.read_image(data / "a/0", window=how["window"]).reshape(1, 1, 8, 4, 8, 4).mean((3, 5))
    expected = qx.load(study.path).predict(data / "a/0").filter(like="p_")
    assert how["stretch"] is False
    np.testing.assert_allclose(session.run(None, {"image": image})[0], expected, atol=1e-4)
    with pytest.raises(qx.QuanvexError, match="another CT window"):
        qx.train(data, out=study.path, window=(0, 100), quiet=True, **SETTINGS)
    assert qx.train(data, out=study.path, dry_run=True, quiet=True, **SETTINGS).tasks == 0


def test_a_window_without_ct_is_an_error(phantoms, tmp_path):
    save_dicom(tmp_path / "mr/a/1", 100 * texture(0), "P1", Modality="MR")
    for data in (phantoms, tmp_path / "mr"):
        for command in (qx.inspect, qx.train, qx.search):
            with pytest.raises(qx.QuanvexError, match="the data has none"):
                command(data, out=tmp_path / "out", window=(40, 400), quiet=True)


def test_nifti_is_ct_if_it_shows_air_or_the_user_says_so(tmp_path):
    body = np.stack([texture(seed) for seed in range(3)], 2)
    volumes = {"ct": np.where(body > 0.4, 300 * body, -1000), "mr": 3000 * body, "phase": 6000 * body - 3000}
    for name, volume in volumes.items():
        nibabel.save(nibabel.Nifti1Image(volume.astype(np.int16), np.eye(4)), tmp_path / f"{name}.nii")
    table = pd.DataFrame({"image": [f"{name}.nii" for name in volumes], "label": "a", "modality": list(volumes)})
    table.to_csv(tmp_path / "all.csv", index=False)
    table[1:2].to_csv(tmp_path / "cropped.csv", index=False)
    for given, expected in [(None, (-350, 1300)), ((40, 400), (40, 400))]:
        reading = load_dataset(tmp_path / "all.csv", DataOptions(window=given)).reading
        assert [reading.window_of(name) for name in volumes] == [expected, None, None]
    with pytest.raises(qx.QuanvexError, match="the data has none"):
        qx.inspect(tmp_path / "cropped.csv", out=tmp_path / "out", window=(40, 80), quiet=True)
    nibabel.save(nibabel.Nifti1Image(60 * body, np.eye(4)), tmp_path / "mr.nii")  # now a brain's CT, without its skull
    assert load_dataset(tmp_path / "cropped.csv", DataOptions(window=(40, 80))).reading.window == (40, 80)


def test_a_volume_of_mr_beside_ct_slices_is_not_windowed(tmp_path):
    save_dicom(tmp_path / "a/ct", 100 * texture(0), "P1", WindowCenter=40, WindowWidth=400)
    nibabel.save(nibabel.Nifti1Image(1000 + 2000 * texture(1)[..., None], np.eye(4)), tmp_path / "a/mr.nii")
    dataset = load_dataset(tmp_path)
    shown = pixels(dataset.images, dataset.reading, Preprocessing(size=64, stretch=False)) / LEVELS
    np.testing.assert_allclose(shown[:, 0], [(100 * texture(0) + 160) / 399, texture(1)[::-1, ::-1].T], atol=2e-3)
