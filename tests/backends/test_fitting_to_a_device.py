"""`--mitigate adapt`, and `train --backend`."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from mock_backends import Exact

import quanvex as qx
from quanvex.data.phantoms import draw_phantoms
from quanvex.reporting.methods import methods


def shrunk(values):
    return 0.6 * values - 0.2


def probabilities(table, prefix=""):
    return table.filter(regex=f"^{prefix}p_").to_numpy()


def looping(classes):
    class Looping(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.circuit, self.last = qx.nn.QuantumLayer(qx.circuits.ry_cx_circuit(4)), torch.nn.Linear(4, classes)

        def forward(self, images):
            return self.last(4 * torch.stack([self.circuit(image.flatten()) for image in images]))

    return Looping()


@pytest.mark.parametrize(
    "options",
    [
        {"model": "hqcnn", "settings": {"image_size": 16, "epochs": 4}},
        {"model": "hqcnn", "settings": {"image_size": 16, "epochs": 4, "swap_pooling": 1}},
        {"model": "adaptive-hqcnn", "settings": {"image_size": 8, "circuits": 2, "epochs": 8, "optimiser": "adam"}},
        {"model": looping, "settings": {"image_size": 2, "channels": 1, "epochs": 3}},
    ],
)
def test_adapting_undoes_an_affine_device(options, phantoms, quick, tmp_path):
    run = qx.train(phantoms, out=tmp_path / "run", **quick | options)
    build = looping if options["model"] is looping else None
    table = qx.evaluate(
        run.path, phantoms, out=tmp_path / "out", backend=Exact(distortion=shrunk), build=build, quiet=True
    ).predictions
    raw, adapted = (np.abs(probabilities(table, name) - probabilities(table)).mean() for name in ("backend_", "adapt_"))
    assert raw > 0.003
    assert adapted < raw / 8


def test_adapting_sends_each_fold_its_own_training_images_alone(phantoms, quick, tmp_path):
    whole = {"model": "adaptive-hqcnn", "settings": {"form": "whole", "grid": 2, "epochs": 1}}
    run, backend = qx.train(phantoms, out=tmp_path / "run", **quick | whole), Exact()
    done = qx.evaluate(run.path, phantoms, out=tmp_path / "out", backend=backend, quiet=True)
    pixels = np.array([image.flatten() for image, _ in qx.dataset(phantoms).torch(range(54), size=2, channels=1)])
    for sent, fold in zip(backend.inputs, run.folds.values(), strict=False):
        np.testing.assert_allclose(sent, pixels[sorted(fold["train"])], atol=1e-6)
    (adapted,) = done.result.backend.mitigated
    assert (done.result.backend.circuits, adapted.circuits) == (54, sum(backend.rows))
    assert list(pd.read_csv(tmp_path / "out/backend.csv")["Shots"][1:]) == [54 * 4096, sum(backend.rows) * 4096]


def test_on_other_data_a_run_adapts_from_its_thumbnails_and_a_model_folder_cannot(study, tmp_path):
    other = draw_phantoms(tmp_path / "other", patients=6, slices=2, size=32, seed=5)
    alone = shutil.copytree(study.path / "model", tmp_path / "copy")
    options = {"backend": Exact(distortion=shrunk), "unrelated_ids": True, "quiet": True}
    for run, method, tolerance in [(study.path, "adapt", 0.02), (alone, "readout", 1e-4)]:
        table = qx.evaluate(run, other, out=tmp_path / method, **options).predictions
        np.testing.assert_allclose(probabilities(table, f"{method}_"), probabilities(table), atol=tolerance)
    with pytest.raises(qx.QuanvexError, match="Give the whole run"):
        qx.evaluate(alone, other, out=tmp_path / "refused", mitigate="adapt", **options)


def test_training_on_a_backend_measures_once_and_keeps_the_device_s_values(phantoms, quick, tmp_path, command):
    backend, out = Exact(distortion=shrunk), tmp_path / "run"
    qx.train(phantoms, out=out, backend=backend, dry_run=True, **quick)
    assert not backend.rows
    assert not out.exists()
    qx.train(phantoms, out=out, backend=backend, **quick)
    sent = sum(backend.rows)
    run = qx.train(phantoms, out=out, backend=backend, **quick | {"seeds": [0, 1]})
    assert 81 < sent == sum(backend.rows) <= 2 * 81  # The model's grid, and that of its separable control.
    (experiment,) = run.experiments
    assert "measured on an exact mock at 81 input angles" in methods(run, experiment)
    assert not run.results["simulated"]

    images = torch.rand(2, 1, 16, 16)
    (found,) = qx.load(out).network.features(images)
    torch.testing.assert_close(found, shrunk(qx.nn.Quanv2d(qx.circuits.ring(), 2, 2)(images)), atol=1e-5, rtol=0)
    assert command("export", out, "--onnx", tmp_path / "model.onnx").ok
    on_it = qx.evaluate(out, phantoms, out=tmp_path / "again", backend=Exact(distortion=shrunk), quiet=True)
    np.testing.assert_allclose(
        probabilities(on_it.predictions, "backend_"), probabilities(on_it.predictions), atol=1e-4
    )

    assert (
        "has the noise of an exact mock" in command("evaluate", out, phantoms, "--noise", "--out", tmp_path / "no").err
    )

    both = qx.train(phantoms, out=out, **quick)
    assert len(both.experiments) == 2
    assert both.experiments[0].twin.plan == both.experiments[1].twin.plan


def test_the_command_trains_on_a_fake_device_and_reports_its_layout(phantoms, tmp_path, command):
    arguments = ["--model", "hqcnn", "--set", "image_size=8", "--set", "epochs=1", "--folds", 2, "--seeds", 0]
    on_device = ["--backend", "qiskit:fake_manila", "--shots", 50, "--mitigate", "readout"]
    done = command("train", phantoms, *arguments, *on_device, "--out", tmp_path)
    assert "Did the measured quantum part of hqcnn (image_size=8, epochs=1, backend=fake_manila-" in " ".join(
        done.out.split()
    )
    (measured,) = json.loads((tmp_path / "results.json").read_text())["models"][0]["measured"]
    assert (measured["mitigation"], len(set(measured["compiled"]["layout"]))) == (["readout mitigation"], 4)
    assert "two-qubit gates after transpiling" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "adaptive-hqcnn"}, "a quanvolution without weights"),
        ({"settings": {"image_size": 8, "depolarising": 0.01}}, "has its own noise"),
        ({"mitigate": "adapt"}, "one of none, readout and zne"),
    ],
)
def test_what_cannot_train_on_a_backend_is_refused(options, message, phantoms, quick, tmp_path):
    with pytest.raises(qx.QuanvexError, match=message):
        qx.train(phantoms, out=tmp_path / "run", backend=Exact(), **quick | options)
    assert not (tmp_path / "run").exists()
