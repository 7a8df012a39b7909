"""`evaluate --robustness`, and training on perturbed images."""

import json
import math

import numpy as np
import pytest
import torch
from scipy.stats import norm

import quanvex as qx

SIDE = 8
OPTIONS = {"folds": 2, "seeds": [0], "quiet": True, "report": False}


def linear(classes):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(SIDE**2, classes))


def images_with(count, seed):
    """Each class shifts 58 pixels a little, which an attack can undo, and 4 a lot, which is wrong for one in ten."""
    generator, labels = np.random.default_rng(seed), np.arange(count) % 2
    signs = 2 * labels[:, None] - 1
    pixels = 0.5 + 0.04 * generator.normal(size=(count, SIDE**2)) + 0.04 * signs * np.resize([1, -1], SIDE**2)
    pixels[:, 2:6] += 0.2 * signs * np.where(generator.random((count, 1)) < 0.1, -1, 1)
    pixels[:, :2] = [0, 1]  # so that scaling each image to [0, 1] changes nothing
    return pixels.clip(0, 1).reshape(count, SIDE, SIDE).astype(np.float32), np.array(["a", "b"])[labels]


def trained_linear(out, **settings):
    settings |= {"image_size": SIDE, "channels": 1, "epochs": 40, "learning_rate": 0.03}
    qx.train(images_with(400, 0), model=linear, settings=settings, out=out, **OPTIONS)
    return out


@pytest.fixture(scope="module")
def linear_run(tmp_path_factory):
    return trained_linear(tmp_path_factory.mktemp("linear") / "run")


def scores_of(evaluation):
    points = evaluation.result.robustness.points
    return {(point.kind, point.level): next(iter(point.balanced_accuracy.values())).value for point in points}


def test_a_linear_model_s_scores_are_those_of_its_margins(linear_run, tmp_path):
    levels = {"fgsm": [6, 9], "pgd": [9, 6], "noise": [0.1]}
    found = scores_of(
        qx.evaluate(linear_run, images_with(400, 0), robustness=levels, out=tmp_path, build=linear, quiet=True)
    )

    (pixels, names), run, model = images_with(400, 0), qx.Run.open(linear_run), qx.load(linear_run, build=linear)
    margins, to_bounds, lengths = np.zeros(400), {6: np.zeros(400), 9: np.zeros(400)}, np.zeros(400)
    for fold, rows in zip(model.network.folds, run.folds.values(), strict=True):
        rows, calibration = np.array(rows["test"]), fold.classifier.calibration
        weight, bias = (
            part[1].numpy(force=True) - part[0].numpy(force=True) for part in fold.classifier.head.parameters()
        )
        shift = float((calibration.shift[1] - calibration.shift[0]) / calibration.scale)
        signs, flat = np.where(names[rows] == "b", 1, -1), pixels[rows].reshape(len(rows), -1)
        margins[rows], lengths[rows] = signs * (flat @ weight + bias + shift), np.linalg.norm(weight)
        room = np.where(signs[:, None] * weight > 0, flat, 1 - flat)
        for size, lost in to_bounds.items():
            lost[rows] = np.minimum(room, size / 255) @ np.abs(weight)
    assert found["none", 0] == pytest.approx((margins > 0).mean())
    for size, lost in to_bounds.items():
        assert found["fgsm", size] == found["pgd", size] == pytest.approx((margins > lost).mean())
    assert found["pgd", 9] < found["pgd", 6] < found["none", 0]
    expected = norm.cdf(margins / (0.1 * lengths)).mean()
    assert found["noise", 0.1] == pytest.approx(expected, abs=3 * math.sqrt(expected * (1 - expected) / 400))


def test_training_on_attacks_gives_up_the_pixels_that_they_can_undo(linear_run, tmp_path):
    hardened = trained_linear(tmp_path / "run", perturb="pgd", attack_size=20)
    plain, robust = (
        scores_of(
            qx.evaluate(run, images_with(300, 1), robustness={"pgd": 20}, out=tmp_path / name, build=linear, quiet=True)
        )
        for name, run in [("plain", linear_run), ("robust", hardened)]
    )
    assert robust["pgd", 20] > max(0.8, plain["pgd", 20] + 0.2)
    assert "5 steps of PGD, by up to 20/255" in qx.load(hardened, build=linear).saved.plan.descent.describe()


def test_the_command_scores_every_member_and_tests_against_the_twin(study, phantoms, command, tmp_path):
    done = command("evaluate", study.path, phantoms, "--robustness", "--out", tmp_path)
    assert done.ok, done.err
    result = json.loads((tmp_path / "evaluation.json").read_text())
    points = result["robustness"]["points"]
    assert {point["kind"] for point in points} == {"none", "blur", "noise", "contrast", "jpeg", "fgsm", "pgd"}
    for member in study.experiments[0].members:
        first_seed = member.per_seed("balanced_accuracy")[0]
        assert points[0]["balanced_accuracy"][member.label]["value"] == pytest.approx(first_seed)
    by_condition = {(point["kind"], point["level"]): point["balanced_accuracy"] for point in points}
    for point in points:
        scores = point["balanced_accuracy"]
        lead = scores["hqcnn"]["value"] - scores["hqcnn:classical"]["value"]
        assert point["against_twin"]["difference"] == pytest.approx(lead)
        if point["kind"] == "fgsm":
            assert all(by_condition["pgd", point["level"]][name]["value"] <= scores[name]["value"] for name in scores)
    assert (tmp_path / "evaluation.html").read_text().count("against the level of a perturbation") == 6


def test_a_member_that_hides_its_gradient_meets_the_attacks_on_the_others(phantoms, quick, tmp_path, monkeypatch):
    run = qx.train(phantoms, out=tmp_path / "run", **quick | {"settings": {"image_size": 16, "epochs": 15}})
    forward = qx.nn.Quanv2d.forward
    monkeypatch.setattr(qx.nn.Quanv2d, "forward", lambda layer, images: forward(layer, images.detach()))
    done = qx.evaluate(run.path, phantoms, robustness={"fgsm": 60, "pgd": 60}, out=tmp_path / "out", quiet=True)
    scores = scores_of(done)
    assert scores["fgsm", 60] == scores["none", 0] > scores["pgd", 60]
    assert "hqcnn" in done.result.robustness.without_gradients
    assert "hqcnn gives no gradient" in done.page.read_text()


@pytest.mark.parametrize("model", ["hqcnn", "cv-qnn"])
def test_every_member_trains_on_the_perturbations(model, phantoms, tiny_backbone, tmp_path):
    settings = {"image_size": 16, "epochs": 2} if model == "hqcnn" else tiny_backbone
    run = qx.train(
        phantoms, model=model, settings=settings | {"perturb": [None, "corruptions", "fgsm"]}, out=tmp_path, **OPTIONS
    )
    for clean, *perturbed in zip(*(experiment.members for experiment in run.experiments), strict=True):
        for member in perturbed:
            assert np.abs(member.predictions.probabilities - clean.predictions.probabilities).max() > 1e-5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--perturb", "blurr=1"], "blur"),
        (["--perturb", "jpeg=0"], "jpeg takes 1 to 100"),
        (["--perturb", "pgd=8/255"], "pgd takes numbers"),
        (["--perturb", "noise=nan"], "noise takes 0 to 1"),
        (["--robustness-samples", "5"], "is for --robustness"),
        (["--robustness", "--robustness-samples", "0"], "from 1 up"),
    ],
)
def test_bad_levels_are_refused_before_anything_is_written(study, phantoms, command, tmp_path, options, message):
    done = command("evaluate", study.path, phantoms, *options, "--out", tmp_path / "out")
    assert not done.ok
    assert message in done.err
    assert not (tmp_path / "out").exists()


def test_models_that_are_fitted_to_cached_features_refuse_the_setting(phantoms, tiny_backbone, tmp_path):
    with pytest.raises(qx.QuanvexError, match="set fine_tune"):
        qx.train(phantoms, settings=tiny_backbone | {"perturb": "fgsm"}, out=tmp_path, **OPTIONS)
    with pytest.raises(qx.QuanvexError, match="attack_size is for"):
        qx.recipes.Hqcnn(attack_size=4)
