"""The default model as a whole, and learning curves."""

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from safetensors.torch import save_file

import quanvex as qx
from quanvex.data.phantoms import draw_phantoms
from quanvex.data.splits import with_share
from quanvex.inference.explain import SIDE
from quanvex.nn.swapping import swap_circuits
from quanvex.reporting.page import report_page
from quanvex.workflows.report import report

OPTIONS = {"folds": 2, "seeds": [0], "quiet": True, "report": False}


@pytest.fixture(scope="module")
def marked():
    """Noise, with a bright square at the top right of every second image."""
    images = np.random.default_rng(0).uniform(0, 0.4, (80, 64, 64))
    images[:, 0, 0] = 1
    images[1::2, 8:24, 40:56] += 0.55
    return qx.dataset(images, np.arange(80) % 2, quiet=True)


@pytest.fixture(scope="module")
def on_a_transformer(marked, tmp_path_factory):
    folder = tmp_path_factory.mktemp("transformer")
    torch.manual_seed(0)
    save_file(timm.create_model("test_vit", img_size=128).state_dict(), folder / "weights.safetensors")
    settings = {"backbone": "test_vit", "weights": folder / "weights.safetensors", "image_size": 128, "front_epochs": 8}
    return qx.train(marked, out=folder / "run", settings=settings, **OPTIONS)


def test_every_answer_passes_through_the_circuit(on_a_transformer, marked):
    class Constant(torch.nn.Module):
        def forward(self, angles):
            return torch.full((len(angles), 4), 0.3)

    (experiment,), network = on_a_transformer.experiments, qx.load(on_a_transformer.path).network
    assert experiment.model.balanced_accuracy > 0.95
    assert experiment.model.circuit_travel > 0.1
    assert all(control.balanced_accuracy > 0.9 for control in experiment.controls)
    with torch.no_grad():
        held = swap_circuits(network, lambda layer: Constant())(torch.from_numpy(marked.pixels(size=128, channels=3)))
    assert held.std(0).max() < 1e-6


def test_the_heat_map_of_a_transformer_lies_on_the_only_evidence(on_a_transformer, marked):
    images = torch.from_numpy(marked.pixels(np.arange(1, 9, 2), size=128, channels=3))
    (heat,) = qx.load(on_a_transformer.path).heat_maps([images], torch.ones(4, dtype=torch.long))
    row, column = divmod(heat.mean(0).argmax().item(), SIDE)
    assert row < SIDE / 2 < column


def test_cnns_join_on_small_real_images_and_the_saved_model_is_the_scored_one(real_data, tmp_path, monkeypatch):
    monkeypatch.setattr("quanvex.recipes.hybrid._CNN_SAMPLES", (10, 24_000))
    monkeypatch.setattr("quanvex.recipes.hybrid._MOST_EPOCHS", 8)
    with np.load(real_data / "pneumoniamnist.npz") as full:
        sizes = {"train": 60, "val": 16, "test": 24}
        np.savez(tmp_path / "part.npz", **{key: full[key][: sizes[key.partition("_")[0]]] for key in full})
    run = qx.train(tmp_path / "part.npz", out=tmp_path / "run", **OPTIONS | {"folds": None})
    model = run.experiments[0].model
    assert len(model.shares) == 3
    assert model.scores.auc.value > 0.75
    again = qx.load(run.path).predict([f"{tmp_path}/part.npz#{frame}" for frame in range(76, 100)])
    np.testing.assert_allclose(again.filter(like="p_"), model.predictions.probabilities[0], atol=1e-3)


def test_the_effort_chooses_only_what_the_user_left_open():
    assert qx.recipes.Hybrid(effort="quick").image_size == 112
    assert qx.recipes.Hybrid(effort="quick", image_size=224).image_size == 224
    assert qx.recipes.Hybrid(effort="thorough", backbone="resnet50").backbone == "resnet50"


@pytest.mark.parametrize("seed", range(5))
def test_shares_are_nested_whole_groups_with_every_class(seed):
    generator = np.random.default_rng(seed)
    patients = np.repeat(np.arange(90), generator.integers(1, 5, 90))
    labels = generator.choice(3, 90, p=[0.6, 0.25, 0.15])[patients]
    data = qx.dataset(generator.random((len(patients), 16, 16)), labels, patients, quiet=True)
    fold, earlier = data.folds()[0], set()
    for share in (0.01, 0.25, 0.5, 1):
        part = with_share(data.audited(), fold, share)
        used = {*part.train, *part.val}
        assert earlier < used
        assert part.test.tolist() == fold.test.tolist()
        assert used == set(np.flatnonzero(np.isin(patients, patients[list(used)])))
        assert set(labels[part.train]) == set(labels[part.val]) == {0, 1, 2}
        assert len(set(patients[part.train])) == pytest.approx(share * len(set(patients[fold.train])), abs=2.5)
        earlier = used


def test_a_learning_curve_through_the_command(tmp_path, command, without_exported_figures):
    data, out = draw_phantoms(tmp_path / "scans", patients=36, slices=2, size=16), tmp_path / "run"
    arguments = ["train", data, "--model", "hqcnn", "--set", "image_size=8", "--set", "epochs=1", "--out", out]
    arguments += ["--folds", 2, "--seeds", 0, "--no-report"]
    command(*arguments)
    whole = pd.read_csv(out / "predictions.csv")
    assert "The learning curve of hqcnn" in command(*arguments, "--train-share", "0.4,1").out
    run = qx.Run.open(out)
    (curve,) = run.learning_curves
    assert [point.model.learned_from for point in curve.points] == [18, 36]
    assert [point["train_share"] for point in run.results["learning_curves"][0]["points"]] == [0.4, 1]
    table = pd.read_csv(out / "predictions.csv")
    pd.testing.assert_frame_equal(table[: len(whole)], whole)
    assert table["image"][len(whole) :].tolist() == whole["image"].tolist()
    assert qx.load(out).saved.plan.train_share == 1
    assert "only 40% of each class" in report_page(run)
    report(out)
    assert pd.read_csv(out / "report/learning-curve-1.csv")["Samples"].tolist() == [18, 36]
    for wrong in ("0,5", "10", "half"):
        assert "above 0 and up to 1" in command(*arguments, "--train-share", wrong).err


def test_images_outside_a_share_reach_nothing_that_is_learned(phantoms, tiny_backbone, tmp_path):
    data = qx.dataset(phantoms, quiet=True)
    images = data.pixels(size=32)
    table = data.table.assign(split=np.where(data.table["patient"] >= "phantom012", "test", "train"))
    (fold,) = qx.dataset(table, quiet=True).folds()
    part, learned = with_share(data.audited(), fold, 0.3), []
    unused = np.setdiff1d(np.concatenate([fold.train, fold.val]), np.concatenate([part.train, part.val]))
    assert len(unused) > 6
    for name in ("before", "after"):
        listed = qx.dataset(images, data.labels, data.table["patient"], quiet=True).audited().images
        given = table.assign(image=listed["path"].astype(str) + "#" + listed["frame"].astype(str))
        run = qx.train(given, out=tmp_path / name, settings=tiny_backbone, train_share=0.3, **OPTIONS | {"folds": None})
        learned.append(qx.load(run.path).network.state_dict())
        images[unused] = np.random.default_rng(0).random(images[unused].shape)
    torch.testing.assert_close(*learned, atol=0, rtol=0)
