"""Images that a model must not answer for."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file
from scipy.spatial.distance import mahalanobis

import quanvex as qx
from quanvex.data.phantoms import draw_phantoms
from quanvex.models.familiarity import WIDTH, Strangeness, _Distance, status_of_sample

SCREENSHOT = Path(__file__).parents[2] / "docs/pictures/report.png"


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    return draw_phantoms(tmp_path_factory.mktemp("many"), patients=90, slices=2, size=32)


@pytest.fixture(scope="module")
def run(scans, quick, tmp_path_factory):
    return qx.train(scans, out=tmp_path_factory.mktemp("checked") / "run", **quick | {"folds": 2}).path


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A new patient's scan, a blank image, sensor noise and a screenshot."""
    folder = tmp_path_factory.mktemp("mixed")
    new = draw_phantoms(folder / "new", patients=3, slices=1, size=32, seed=9).parent
    Image.new("L", (40, 30), 200).save(folder / "blank.png")
    Image.fromarray(np.random.default_rng(0).integers(0, 4, (32, 32), np.uint8)).save(folder / "dark.png")
    return [next(new.rglob("*.png")), folder / "blank.png", folder / "dark.png", SCREENSHOT]


def test_predict_gives_a_status_and_no_class_and_still_succeeds(run, mixed, command, tmp_path):
    done = command("predict", run, *mixed, "--out", tmp_path / "out.csv", "--heatmaps", tmp_path / "maps")
    table = pd.read_csv(tmp_path / "out.csv")
    assert done.ok
    assert "3 of 4 are blank or unlike the training images" in done.out
    assert list(table["status"]) == ["ok", "blank", "unlike the training images", "unlike the training images"]
    assert list(table.filter(regex="^p").notna().sum(axis=1)) == [4, 0, 0, 0]
    assert len(list((tmp_path / "maps").glob("*.png"))) == 1

    assert command("predict", run, *mixed, "--out", tmp_path / "all.csv", "--answer-all").ok
    every = pd.read_csv(tmp_path / "all.csv")
    assert list(every["status"]) == list(table["status"])
    assert every.filter(regex="^p").notna().all(axis=None)


@pytest.mark.parametrize("answer_all", [False, True])
def test_the_graph_gives_the_same_statuses(run, mixed, answer_all, tmp_path):
    qx.export(run, model="hqcnn:linear", onnx=tmp_path / "model.onnx", answer_all=answer_all)
    session, model = onnxruntime.InferenceSession(tmp_path / "model.onnx"), qx.load(run, model="hqcnn:linear")
    images = np.stack([model.saved.plan.branches[0].preprocessing(qx.read_image(file)) for file in mixed])
    probabilities, statuses = session.run(["probabilities", "status"], {"image": images.astype(np.float32)})
    names, expected = (
        json.loads(session.get_modelmeta().custom_metadata_map["statuses"]),
        model.predict(mixed, answer_all=answer_all),
    )
    assert [names[status] for status in statuses] == list(expected["status"])
    np.testing.assert_allclose(probabilities, expected.filter(regex="^p_"), atol=1e-4)


def test_evaluate_scores_every_image_and_gives_the_share(run, mixed, tmp_path):
    labels = draw_phantoms(tmp_path / "other", patients=99, slices=1, size=32, seed=3)
    shutil.copy(mixed[2], labels.parent / pd.read_csv(labels)["image"][0])
    done = qx.evaluate(run, labels, out=tmp_path / "out", unrelated_ids=True, quiet=True)
    flagged = done.predictions["unfamiliar"]
    assert (done.result.scored, done.result.unfamiliar) == (99, flagged.mean())
    assert flagged[0]
    assert flagged.sum() <= 2


def test_a_fold_s_check_does_not_depend_on_its_test_images(scans, quick, tmp_path):
    table, checks = pd.read_csv(scans), []
    generator = np.random.default_rng(0)
    table["split"] = np.where(table["patient"] >= "phantom060", "test", "train")
    for name in ("first", "second"):
        folder = shutil.copytree(scans.parent, tmp_path / name)
        table.to_csv(folder / "labels.csv", index=False)
        for image in table["image"][table["split"] == "test"]:
            Image.fromarray(generator.integers(0, 256, (32, 32), np.uint8)).save(folder / image)
        model = qx.load(qx.train(folder, out=tmp_path / f"{name}-run", **quick | {"folds": None}).path)
        checks.append(load_file(model.folder / f"{model.saved.weight_files['checks.0.folds.0']}.safetensors"))
    for name, values in checks[0].items():
        np.testing.assert_array_equal(values, checks[1][name])


def test_a_distance_is_mahalanobis_s_under_the_probabilistic_pca_covariance():
    from sklearn.decomposition import PCA

    generator = np.random.default_rng(0)
    values = 50 * (
        generator.normal(size=(3000, 3)) @ generator.normal(size=(3, 12)) + generator.normal(size=(3000, 12))
    )
    distance, scaled = _Distance(slice(12), 3), values / values.std(0)
    distance.fit(torch.tensor(values), 3)
    precision = PCA(3).fit(scaled).get_precision()
    expected = [mahalanobis(row, scaled.mean(0), precision) for row in scaled[:5]]
    assert distance(torch.tensor(values[:5]).float()).tolist() == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("patients", [10, 40, 400])
def test_under_one_in_a_hundred_of_new_patients_pass_the_limit(patients):
    def images_of(count, each):
        of_patients = torch.distributions.StudentT(8).sample((count, WIDTH)).repeat_interleave(each, 0)
        return of_patients + 0.3 * torch.randn(count * each, WIDTH)

    shares = []
    for _ in range(5):
        strangeness = Strangeness()
        strangeness.fit(images_of(patients, 4), np.arange(patients).repeat(4))
        shares.append((strangeness(images_of(1000, 1)) > 1).float().mean())
        assert (strangeness(3 * images_of(100, 1)) > 1).float().mean() > 0.95
    assert np.mean(shares) < 0.01


def test_a_few_patients_leave_nothing_of_themselves_in_the_check():
    strangeness = Strangeness()
    strangeness.fit(torch.rand(70, WIDTH), np.arange(7).repeat(10))
    assert all(torch.equal(*pair) for pair in zip(strangeness.buffers(), Strangeness().buffers(), strict=True))
    assert not strangeness(torch.rand(3, WIDTH)).any()


@pytest.mark.parametrize(("images", "status"), [([0, 0, 1, 2], 0), ([0, 1, 1], 1), ([2, 2], 2), ([0, 2, 2], 1)])
def test_a_volume_goes_by_most_of_its_slices(images, status):
    assert status_of_sample(torch.tensor(images)).tolist() == [status]
