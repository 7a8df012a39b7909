"""Compiled backbones, and the precision that the driver chooses for them."""

import json
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import torch

import quanvex as qx
from quanvex.models import compiled
from quanvex.models.layers import build
from quanvex.plans import Descent, Problem, backbone
from quanvex.training.devices import computing, faithful_arithmetic, fast_bfloat16
from quanvex.training.learner import FoldData

CPU = torch.device("cpu")
ONE = {"folds": 2, "seeds": [0], "quiet": True, "report": False}

# Importing OpenVINO here would start its telemetry.
pytestmark = pytest.mark.skipif(not find_spec("openvino"), reason="needs OpenVINO")


def stand_in(layers, precision="float32"):
    return compiled.with_stand_ins(layers, compiled.compiled_backbones(layers, precision, CPU))


@pytest.mark.parametrize(("name", "size"), [("test_resnet", 48), ("test_vit", 32), ("test_convnext", 64)])
@torch.no_grad()
def test_a_compiled_backbone_gives_pytorchs_features_in_any_batch_on_any_threads(name, size, monkeypatch):
    layers, images = build([backbone(name, size, two_depths=True)]).eval(), torch.rand(5, 3, size, size)
    expected = layers(images)
    stand_in(layers)(images[:1])
    monkeypatch.setattr(layers[0], "forward", None)  # From here on, only the cached graph can answer.
    torch.testing.assert_close(stand_in(layers)(images), expected, atol=1e-4, rtol=1e-4)
    for precision in ("float32", "bfloat16"):
        one_by_one = torch.cat([stand_in(layers, precision)(image) for image in images[:2].split(1)])
        torch.set_num_threads(2)
        assert torch.equal(stand_in(layers, precision)(images)[:2], one_by_one)
        torch.set_num_threads(1)


@torch.no_grad()
def test_other_weights_a_damaged_graph_and_a_network_that_cannot_be_converted(tmp_path, monkeypatch):
    monkeypatch.setenv("QUANVEX_CACHE", str(tmp_path))
    layers, images = build([backbone("test_resnet", 32)]).eval(), torch.rand(2, 3, 32, 32)

    def check():
        torch.testing.assert_close(stand_in(layers)(images), layers(images), atol=1e-4, rtol=1e-4)

    check()
    (graph,) = tmp_path.glob("quanvex-backbones/*")
    graph.write_bytes(graph.read_bytes()[:-4000] + bytes(4000))
    check()
    next(layers.parameters()).neg_()
    check()
    # Tracing takes what went through NumPy for a constant.
    layers[0].model.layer1.register_forward_hook(lambda _, inputs, maps: torch.from_numpy(np.sin(maps.numpy())))
    next(layers.parameters()).neg_().mul_(2)
    check()


@pytest.mark.filterwarnings("ignore:.*fork")
@torch.no_grad()
def test_threads_copies_and_forks_get_their_own_features_without_a_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("QUANVEX_CACHE", str(tmp_path / "file" / "cache"))
    layers, batches = build([backbone("test_resnet", 32)]).eval(), torch.rand(40, 3, 3, 32, 32)
    fast, expected = stand_in(layers), torch.stack([layers(batch) for batch in batches])
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(torch.stack(list(pool.map(fast, batches))), expected, atol=1e-4, rtol=1e-4)
    assert torch.equal(pickle.loads(pickle.dumps(fast))(batches[0]), fast(batches[0]))
    if not (child := os.fork()):
        signal.alarm(30)
        os._exit(0 if torch.allclose(fast(batches[0]), expected[0], atol=1e-4) else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_openvino_sends_nothing(tmp_path):
    """The hook would stop any connection before it is made."""
    script = """
import sys
events = []
def refuse(event, arguments):
    if event.startswith(("socket.connect", "socket.getaddrinfo", "urllib.", "os.fork")):
        events.append(event)
        raise OSError(event)
sys.addaudithook(refuse)
import torch
from quanvex.models.compiled import compiled_backbones
from quanvex.models.layers import backbone, build
(fast,) = compiled_backbones(build([backbone("test_resnet", 32)]).eval(), "float32", torch.device("cpu")).values()
fast(torch.rand(1, 3, 32, 32))
print("openvino" in sys.modules, [name for name in sys.modules if name.startswith("openvino_telemetry")], events)
"""
    environment = {"HOME": str(tmp_path), "QUANVEX_CACHE": str(tmp_path / "cache"), "OMP_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-B", "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == "True [] []", done.stderr
    assert not (tmp_path / "intel").exists()


def test_only_a_measured_backbone_gets_bfloat16():
    def precisions(machine="bfloat16", **settings):
        members = qx.recipes.Hybrid(**settings).members(Problem(["a", "b"], 100, precision=machine))
        return {branch.precision for member in members for branch in member.plan.branches}

    assert precisions() == {"bfloat16"}
    assert precisions(machine="float32") == precisions(precision="float32") == {"float32"}
    assert precisions(backbone="test_resnet") == precisions(image_size=28) == {"float32"}


@pytest.mark.skipif(not fast_bfloat16(CPU), reason="needs a processor with bfloat16")
def test_a_run_keeps_its_precision_and_predicts_as_it_was_scored(phantoms, tiny_backbone, tmp_path, monkeypatch):
    monkeypatch.setattr("quanvex.models.plan.is_safe_in_bfloat16", bool)
    options = ONE | {"settings": tiny_backbone}
    run = qx.train(phantoms, out=tmp_path / "reduced", **options)
    saved = json.loads((run.path / "model/model.json").read_text())["models"][0]
    assert saved["plan"]["branches"][0]["precision"] == "bfloat16"
    scored = run.predictions.query("model == 'hybrid'")

    def gap():
        again = qx.evaluate(run.path, phantoms, out=tmp_path / "again", quiet=True).predictions.set_index("image")
        return np.abs(again.loc[scored["image"]].filter(regex="^p_").to_numpy() - scored.filter(regex="^p_")).max(
            axis=None
        )

    assert gap() < 1e-5

    # A machine without bfloat16 opens the model, and adds to the same experiment.
    monkeypatch.setattr(compiled, "fast_bfloat16", lambda device: False)
    assert 1e-5 < gap() < 0.6  # Calibration magnifies the small logits of a model that has hardly trained.
    extended = qx.train(phantoms, out=run.path, **options | {"seeds": [0, 1]})
    assert len(extended.experiments) == 1
    pd.testing.assert_frame_equal(extended.predictions.query("model == 'hybrid' and seed == 0"), scored)

    # A run that began in float32 stays so.
    full = qx.train(phantoms, out=tmp_path / "full", **options)
    monkeypatch.setattr(compiled, "fast_bfloat16", lambda device: True)
    experiments = qx.train(phantoms, out=full.path, **ONE, settings=tiny_backbone | {"epochs": [2, 3]}).experiments
    assert [experiment.model.plan.branches[0].precision for experiment in experiments] == ["float32"] * 2


def test_a_programs_own_settings_do_not_reach_a_task_and_are_given_back(request):
    request.addfinalizer(lambda: setattr(torch.backends.mkldnn.matmul, "fp32_precision", "none"))
    torch.backends.mkldnn.matmul.fp32_precision = "bf16"
    left, right = torch.randn(2, 256, 256)
    torch.set_num_threads(2)
    with computing(CPU, 1):
        assert torch.get_num_threads() == 1
        torch.testing.assert_close(left @ right, (left.double() @ right.double()).float(), atol=2e-4, rtol=0)
    assert (torch.get_num_threads(), torch.backends.mkldnn.matmul.fp32_precision) == (2, "bf16")


def test_mixed_precision_learns_as_float32_does_also_within_a_programs_autocast():
    inputs = torch.randn(256, 8)
    rows, labels = np.arange(256), (inputs[:, 0] > inputs[:, 1]).long().numpy()

    def last_loss(mixed):
        torch.manual_seed(0)
        learner = Descent(epochs=5, batch_size=32, learning_rate=0.05, mixed_precision=mixed)
        with torch.autocast("cpu"), computing(CPU, 1):
            history = learner.fit(torch.nn.Linear(8, 2), FoldData(inputs.__getitem__, labels, rows, rows, CPU))
        return history.epochs[-1].val_loss

    assert last_loss(True) == pytest.approx(last_loss(False), abs=0.01)
    assert last_loss(True) < 0.25


def test_cuda_is_asked_for_float32_and_deterministic_kernels(monkeypatch):
    monkeypatch.setattr("os.environ", {})

    def state():
        operations = torch.backends.cuda.matmul, torch.backends.cudnn.conv
        return [operation.fp32_precision for operation in operations], torch.are_deterministic_algorithms_enabled()

    before = state()
    with faithful_arithmetic(torch.device("cuda")):
        assert state() == (["ieee", "ieee"], True) != before
    assert state() == before
