"""A user's own `torch.nn.Module`, from a file or a notebook, trained beside controls that are derived from it."""

import functools
import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnxruntime
import own_models
import pandas as pd
import pennylane as qml
import pytest
import torch
from qiskit_machine_learning.connectors import TorchConnector
from torch import nn

import quanvex as qx
from quanvex.models.snapshots import take_snapshot
from quanvex.plans import Problem
from quanvex.reporting.page import report_page
from quanvex.workflows.report import report

CELL = """
import pennylane as qml
import torch
from torch import nn

QUBITS = 3

@qml.qnode(qml.device("default.qubit", wires=4))
def circuit(inputs, weights):
    qml.AngleEmbedding(inputs, wires=range(QUBITS), rotation="Y")
    qml.BasicEntanglerLayers(weights, wires=range(QUBITS))
    return [qml.expval(qml.Z(wire)) for wire in range(QUBITS)]

class Net(nn.Module):
    def __init__(self, classes, depth):
        super().__init__()
        self.convolution = nn.Conv2d(1, 2, 3, stride=2)
        self.before, self.after = nn.Linear(18, QUBITS), nn.Linear(QUBITS, classes)
        self.quantum = qml.qnn.TorchLayer(circuit, {"weights": (depth, QUBITS)})

    def forward(self, images):
        angles = self.before(torch.relu(self.convolution(images)).flatten(1))
        return self.after(self.quantum(angles))

def build(classes, depth=1):
    return Net(classes, depth)
"""
LOOPING = CELL.replace("self.quantum(angles)", "torch.stack([self.quantum(row) for row in angles])")
WITH_SHOTS = CELL.replace("@qml.qnode", "@qml.set_shots(50)\n@qml.qnode")
SMALL = {"folds": 2, "seeds": [0], "quiet": True, "report": False}
PROBLEM = Problem(["a", "b", "c"], 100)


def notebook(cell=CELL):
    """Run a cell as a notebook does: in a namespace that no file backs."""
    names = {"__name__": "__main__"}
    exec(compile(cell, "<cell>", "exec"), names)
    return names


def train(data, out, model, settings=None, **options):
    return qx.train(data, out=out, model=model, settings={"epochs": 1} | (settings or {}), **SMALL | options)


def members(build, problem=PROBLEM, **settings):
    return {member.name: member for member in qx.Recipe.from_function(build)(**settings).members(problem)}


@pytest.fixture(scope="module")
def trained(phantoms, tmp_path_factory):
    out = tmp_path_factory.mktemp("own") / "run"
    return train(phantoms, out, notebook()["build"], {"epochs": 3}, name="My <net>", seeds=[0, 1, 2], report=True)


def test_the_controls_are_derived_from_the_module(trained):
    (experiment,) = trained.experiments
    assert {member.label: member.role for member in experiment.members} == {
        "My <net>": "model",
        "My <net>:classical": "twin",
        "My <net>:separable": "ablation",
        "My <net>:random": "ablation",
        "My <net>:linear": "baseline",
    }
    assert experiment.verdict.circuit in ("helped", "hurt", "equivalent", "inconclusive")
    classical_weights = 2 * 10 + 19 * 3 + 4 * 3
    assert experiment.model.weight_counts.head == classical_weights + 3
    assert experiment.member("random").weight_counts.head == classical_weights
    assert experiment.twin.weight_counts.head == classical_weights + 4 * 3
    assert experiment.model.circuit_travel > 0
    assert {len(gate.wires) for gate in experiment.member("separable").plan.circuits[0].gates} == {1}
    assert len({probabilities.tobytes() for probabilities in experiment.model.predictions.probabilities}) == 3
    page = trained.report.read_text()
    assert "My &lt;net&gt;" in page
    assert "<net>" not in page


def test_the_trained_weights_give_the_scored_answers_in_the_users_own_pennylane_module(trained, phantoms):
    names, data = notebook(), qx.dataset(phantoms, folds=2, quiet=True)
    classifier = qx.load(trained.path, trust=True).network.folds[0].classifier
    original = names["build"](3).eval()
    original.load_state_dict(classifier.head[0].module.state_dict())
    with torch.no_grad():
        found = classifier.calibration(original(torch.from_numpy(data.pixels(data.folds()[0].test, size=8))))
    scored = trained.experiments[0].model.predictions
    np.testing.assert_allclose(found, scored.probabilities[0, scored.folds == 0], atol=1e-5)


def test_a_notebooks_run_opens_in_another_process_only_with_trust_or_its_function(trained, phantoms, tmp_path):
    image = phantoms.parent / "images/phantom000_0.png"
    with pytest.raises(qx.QuanvexError, match="trust"):
        qx.load(trained.path)
    expected = qx.load(trained.path, build=notebook()["build"]).predict(image)
    command = ["predict", trained.path / "model", image, "--trust", "--out", tmp_path / "answers.csv"]
    subprocess.run([sys.executable, "-c", "from quanvex.cli import main; main()", *command], check=True)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "answers.csv"), expected, check_dtype=False, atol=1e-6)


def test_a_snapshot_of_another_python_says_what_to_do(trained, monkeypatch):
    monkeypatch.setattr("quanvex.models.trust._trusted_programs", {})
    monkeypatch.setattr("quanvex.models.snapshots._PYTHON", "4.0")
    with pytest.raises(qx.QuanvexError, match=r"saved under Python 3.*build="):
        qx.load(trained.path, trust=True)


def test_heat_maps_noise_a_backend_and_the_exports(trained, phantoms, tmp_path, without_exported_figures):
    model, image = qx.load(trained.path, trust=True), phantoms.parent / "images/phantom000_0.png"
    answer = model.predict(image, heatmaps=tmp_path / "maps", layer="convolution")
    assert len(list((tmp_path / "maps").glob("*.png"))) == 2
    options = {"sweep": {"depolarising": [0.75]}, "backend": "pennylane:default.qubit", "shots": 100_000}
    result = qx.evaluate(trained.path, phantoms, out=tmp_path / "noise", trust=True, quiet=True, **options).result
    assert result.sweep[1].metrics.auc.value == pytest.approx(0.5, abs=0.15)  # Nothing of the image is left.
    assert result.backend.metrics.brier.value == pytest.approx(result.metrics.brier.value, abs=0.02)
    qx.export(trained.path, onnx=tmp_path / "mine.onnx", trust=True)
    resized = qx.read_image(image).reshape(8, 4, 8, 4).mean((1, 3))[None, None]
    (exported,) = onnxruntime.InferenceSession(tmp_path / "mine.onnx").run(["probabilities"], {"image": resized})
    np.testing.assert_allclose(exported, answer.filter(like="p_"), atol=1e-4)
    report(trained.path, out=tmp_path / "tables")
    assert "Conv2d, Linear, Linear, 3-qubit circuit" in (tmp_path / "tables/1-My-net-/methods.txt").read_text()


def test_a_new_kernel_resumes_and_any_edit_trains_again(trained, phantoms, tmp_path):
    run = shutil.copytree(trained.path, tmp_path / "run")

    def waiting(build):
        return train(phantoms, run, build, {"epochs": 3}, name="My <net>", dry_run=True).tasks

    names = notebook("\n\n" + CELL)
    names["build"](3)(torch.rand(2, 1, 8, 8))
    assert waiting(names["build"]) == 0
    for edit in [("relu", "tanh"), ('"Y"', '"X"'), ("stride=2", "stride=2, bias=False")]:
        assert waiting(notebook(CELL.replace(*edit))["build"]) == 2 * 4  # The linear baseline is kept.
    names["QUBITS"] = 2
    assert waiting(names["build"]) == 2 * 4
    assert names["build"](3).before.out_features == 2  # The user's class still reads the user's variables.


def test_weights_from_a_file_are_part_of_the_model(tmp_path):
    def build(classes):
        module = nn.Sequential(nn.Flatten(), nn.Linear(4, 2), nn.Linear(2, classes))
        module[1].load_state_dict(torch.load(tmp_path / "start.pt"))
        return module

    plans = []
    for _ in range(2):
        torch.save(nn.Linear(4, 2).state_dict(), tmp_path / "start.pt")
        plans += [members(build, image_size=2)["custom"].plan for _ in range(2)]
    assert plans[0] == plans[1] != plans[2]


def test_options_from_a_file_and_a_module_that_is_imported_late_are_part_of_the_model(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    helper = (
        "from torch import nn\ndef make(share): return nn.Sequential(nn.Flatten(), nn.Dropout(share), nn.Linear(4, 3))"
    )
    cell = "def build():\n    from late_helper import make\n    return make(float(open('share.txt').read()))"
    modules = []
    for text, share in [(helper, 0.1), (helper, 0.2), (helper.replace("(share), n", "(share / 2), n"), 0.4)]:
        Path("late_helper.py").write_text(text)
        Path("share.txt").write_text(str(share))
        modules.append(members(notebook(cell)["build"])["custom"].plan.head[0])
    assert len({layer.model_dump_json() for layer in modules}) == 3
    Path("late_helper.py").unlink()
    assert [layer.build().module[1].p for layer in modules[1:]] == [0.4, 0.2]


def test_a_circuit_that_reads_a_random_buffer_stays_in_pennylane():
    class Fixed(nn.Module):
        def __init__(self, classes=3):
            super().__init__()
            self.register_buffer("angles", torch.rand(1, 4))
            self.quantum = qml.qnn.TorchLayer(qml.QNode(self.circuit, qml.device("default.qubit")), {})
            self.after = nn.Linear(4, classes)

        def circuit(self, inputs):
            qml.AngleEmbedding(inputs, wires=range(4))
            qml.BasicEntanglerLayers(self.angles, wires=range(4))
            return [qml.expval(qml.Z(wire)) for wire in range(4)]

        def forward(self, images):
            return self.after(self.quantum(images.flatten(1)))

    assert members(Fixed)["fixed"].plan.left_in == ["PennyLane"]
    with pytest.warns(UserWarning, match="reads a buffer"):
        qx.accelerate(Fixed())


def test_a_last_qiskit_layer_without_input_gradients_and_a_default_precision_that_stays_within(tmp_path):
    def build():
        torch.set_default_dtype(torch.float64)
        quantum = TorchConnector(own_models.estimator_network(input_gradients=False))
        return nn.Sequential(nn.Flatten(), nn.Linear(4, 2), quantum)

    images = np.random.default_rng(0).random((12, 2, 2))
    run = train((images, [0, 1] * 6), tmp_path, build)
    assert run.experiments[0].model.circuit_travel > 0
    assert torch.get_default_dtype() == torch.float32


def test_a_file_through_the_command_with_a_grid_and_an_edit(phantoms, tmp_path, command):
    file, run = tmp_path / "mine.py", tmp_path / "run"
    file.write_text(CELL)
    arguments = ["train", phantoms, "--model", file, "--out", run, "--folds", 2, "--seeds", 0, "--no-report"]
    done = command(*arguments, "--set", "epochs=1", "--set", "depth=1,2")
    assert "'quantum' now runs in Quanvex" in done.err
    assert "images of 8x8 with 1 channel" in done.err
    experiments = qx.Run.open(run).experiments
    assert [(result.title, result.model.weight_counts.circuit) for result in experiments] == [
        ("mine (epochs=1)", 3),
        ("mine (depth=2, epochs=1)", 6),
    ]
    assert "trained already" in command(*arguments, "--set", "epochs=1").err
    file.write_text(CELL.replace("relu", "tanh"))
    assert "variant epochs=1~" in command(*arguments, "--set", "epochs=1").err
    assert "depth" in command("models", file).out


def test_a_layer_with_shots_stays_and_still_gets_its_twin(phantoms, tmp_path):
    build = notebook(WITH_SHOTS)["build"]
    run = train(phantoms, tmp_path / "run", build)
    (experiment,) = run.experiments
    assert [member.name for member in experiment.controls] == ["classical", "random", "linear"]
    assert experiment.model.weight_counts.circuit == 3
    assert experiment.model.circuit_travel > 0
    assert experiment.member("random").circuit_travel is None
    twin = qx.load(run.path, model="custom:classical", trust=True).network
    assert not any(isinstance(layer, qml.qnn.TorchLayer) for layer in twin.modules())
    page = report_page(run)
    assert "It ran in PennyLane as its authors wrote it" in page
    assert "without noise" not in page
    with pytest.raises(qx.QuanvexError, match="cannot give it noise"):
        members(build, depolarising=0.1)
    with pytest.raises(qx.QuanvexError, match="cannot give it noise or a backend"):
        qx.evaluate(run.path, phantoms, out=tmp_path / "noise", sweep=True, trust=True)


def test_a_module_that_loops_over_its_batch(phantoms, tmp_path):
    run = train(phantoms, tmp_path / "run", notebook(LOOPING)["build"])
    options = {"backend": "pennylane:default.qubit", "shots": 100_000, "trust": True, "quiet": True}
    result = qx.evaluate(run.path, phantoms, out=tmp_path / "backend", **options).result
    assert result.backend.metrics.brier.value == pytest.approx(result.metrics.brier.value, abs=0.02)
    assert qx.export(run.path, onnx=tmp_path / "mine.onnx", trust=True).difference < 1e-4


def test_a_classical_module_joins_the_run_as_a_baseline_of_its_quantum_model(trained, phantoms, tmp_path):
    def strong(classes):
        return nn.Sequential(
            nn.Conv2d(1, 16, 5, padding=2), nn.BatchNorm2d(16), nn.ReLU(), nn.AdaptiveMaxPool2d(1), nn.Flatten(),
            nn.LazyLinear(classes),
        )  # fmt: skip

    path, settings = shutil.copytree(trained.path, tmp_path / "run"), {"image_size": 16, "epochs": 2}
    run = train(phantoms, path, strong, settings, name="linear", seeds=[0, 1, 2])
    quantum, baseline = run.experiments
    assert [(member.label, member.role) for member in baseline.members] == [("linear", "baseline")]
    gap = quantum.model.balanced_accuracy - baseline.model.balanced_accuracy
    assert quantum.comparisons["linear (your module)"].difference == pytest.approx(gap)
    assert quantum.comparisons["classical"].p == trained.experiments[0].comparisons["classical"].p
    assert [verdict["model"] for verdict in json.loads((path / "results.json").read_text())["verdicts"]] == ["My <net>"]
    assert "The baseline linear (your module) was a module of Conv2d" in report_page(run)
    assert qx.load(path, trust=True).saved.label == "My <net>"

    alone = train(phantoms, tmp_path / "alone", strong, settings, report=True)
    assert alone.experiments[0].verdict.circuit is None
    assert "It has no circuit." in alone.report.read_text()
    assert qx.load(alone.path, trust=True).saved.label == "strong"
    with pytest.raises(qx.QuanvexError, match="no circuit"):
        qx.check(phantoms, model=strong, out=tmp_path / "check", **SMALL)


def test_check_and_search(phantoms, tmp_path):
    build, settings = notebook()["build"], {"epochs": 1}
    found = qx.check(phantoms, model=build, settings=settings, out=tmp_path / "check", **SMALL)
    planted = {tuple(run.samples["label"]) for run in found.result.planted}
    assert len(planted) == 5
    assert {tuple(np.bincount(labels)) for labels in planted} == {(18, 18, 18)}
    options = {"trials": 1, "portion": 0.6, "quiet": True}
    searched = qx.search(phantoms, model=build, settings=settings, out=tmp_path / "search", **options)
    assert qx.train(phantoms, model=build, config=searched.config, out=tmp_path / "run", **SMALL).experiments


class Ending(nn.Module):
    def __init__(self, outputs, end):
        super().__init__()
        self.linear, self.end = nn.Linear(4, outputs), end

    def forward(self, images):
        return self.end(self.linear(images.flatten(1)))


@pytest.mark.parametrize(
    ("outputs", "end", "probability"),
    [
        (2, lambda x: x, lambda x: x.softmax(1)[:, 1]),
        (2, lambda x: x.softmax(1), lambda x: x[:, 1]),
        (2, lambda x: x.log_softmax(1), lambda x: x[:, 1].exp()),
        (1, lambda x: x.squeeze(), lambda x: x.sigmoid()),
        (1, lambda x: x.sigmoid(), lambda x: x[:, 0]),
        (1, lambda x: torch.cat([0.5 + x / 4, 0.5 - x / 4], 1), lambda x: x.softmax(1)[:, 1]),
    ],
)
def test_each_kind_of_output_means_what_its_author_meant(outputs, end, probability):
    (member,) = members(functools.partial(Ending, outputs, end), Problem(["a", "b"], 9), image_size=2).values()
    layer, images = member.plan.head[0].build(), torch.rand(5, 1, 2, 2)
    torch.testing.assert_close(layer(images).softmax(1)[:, 1], probability(layer.module(images)))
    assert layer.eval()(images[:1]).shape == (1, 2)


def test_the_twin_of_probabilities_gives_probabilities():
    twin = members(own_models.qcnn, Problem(["a", "b"], 9))["classical"].plan.head[0].build()
    outputs = twin.module(torch.rand(4, 1, 16, 16))
    assert outputs.min() > 0
    torch.testing.assert_close(outputs.sum(1), torch.ones(4))


def test_our_own_layers_within_a_module():
    def build(classes):
        noise, circuit = qx.Noise(readout_error=0.1), qx.circuits.ry_cx_circuit(4, 1)
        layers = [qx.nn.Quanv2d(circuit, 2, 2, noise=noise), nn.Flatten(), qx.nn.QuantumLayer(circuit, noise=noise)]
        return nn.Sequential(*layers, nn.Linear(4, classes)).double()

    found = members(build)
    assert found["custom"].plan.noise == qx.Noise(readout_error=0.1)
    separable = found["separable"].plan.head[0].build().module
    assert {len(gate.wires) for place in (0, 2) for gate in separable[place].circuit.gates} == {1}
    assert found["classical"].plan.head[0].build()(torch.rand(2, 1, 2, 2)).shape == (2, 3)


def test_no_fold_starts_from_what_another_learned_and_a_seed_in_build_spares_the_rest():
    shared = nn.Linear(4, 3)

    def build():
        torch.manual_seed(1)
        return nn.Sequential(nn.Flatten(), shared)

    (member,) = members(build).values()
    first, second, draws = *(member.plan.head[0].build() for _ in range(2)), []
    assert not set(first.parameters()) & set(second.parameters())
    for seed in range(2):
        torch.manual_seed(seed)
        member.plan.head[0].build()
        draws.append(torch.rand(()))
    assert draws[0] != draws[1]


def test_a_function_of_an_imported_file_is_stored_as_text_unless_it_was_changed(monkeypatch):
    def origin():
        return members(own_models.qcnn, Problem(["a", "b"], 9))["qcnn"].plan.head[0].origin.module

    assert origin() == "own_models"
    monkeypatch.setattr(own_models.convolutional_circuit, "diff_method", "backprop")
    assert origin() == "snapshot"


class Direct(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.angles, self.after = nn.Parameter(torch.zeros(1, 4, 3)), nn.Linear(4, classes)

    def forward(self, images):
        return self.after(torch.stack(own_models.dressed_circuit(images.flatten(1), self.angles), 1).float())


def reading(value):
    return lambda classes: nn.Sequential(nn.Flatten(), nn.Linear(4, classes if value is not None else 0))


def returning(value):
    return lambda classes: value


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (own_models.Dressed, {"image_size": 64}, r"fails on .*\(5, 1, 64, 64\).*image_size=28 and channels=1"),
        (own_models.Dressed, {"channels": 3}, r"fails on .*\(5, 3, 64, 64\).*image_size=28 and channels=1"),
        (lambda: own_models.Dressed(7), {}, r"must return the shape \(5, 3\).*returns \(5, 7\)"),
        (own_models.qcnn, {"image_size": 16}, r"must return the shape \(5, 3\).*returns \(5, 2\)"),
        (lambda: Ending(3, lambda x: (x, x)), {}, "returns a tuple"),
        (lambda: nn.Linear(1234, 3), {}, "other usual sizes too"),
        (lambda: 1 / 0, {}, "cannot be built.*ZeroDivisionError"),
        (returning(3), {}, "must return a torch.nn.Module, but returns a int"),
        (lambda width, depth: None, {}, "needs width, depth"),
        (nn.Linear(4, 3), {}, "function that makes one"),
        (returning(Ending(3, torch.abs)), {}, "one and the same module"),
        (lambda n_qubits: None, {}, "needs n_qubits"),
        (returning([own_models.qcnn()]), {}, "reads value, a quantum module whose weights may have seen"),
        (reading({"held out": ["phantom003"]}), {}, "holds phantom003, of this data"),
        (reading({"images/phantom000_0.png": 1}), {}, "holds images/phantom000_0.png, of this data"),
        (
            notebook(CELL.replace("(angles))", "(angles + 0 * self.quantum.weights[0]))"))["build"],
            {},
            "read nothing else",
        ),
        (Direct, {}, "through pennylane outside any layer.*TorchLayer"),
        (reading(np.zeros((100, 28, 28))), {}, "reads value, which looks like data"),
        (reading(threading.Lock()), {}, "cannot be saved"),
        (lambda: Ending(3, nn.functional.dropout), {}, "two answers"),
        (lambda: Ending(3, torch.abs), {"shots": 10}, "no circuit, so noise"),
    ],
)
def test_what_cannot_train_is_one_message_before_anything_is_written(model, settings, message, phantoms, tmp_path):
    with pytest.raises(qx.QuanvexError, match=message):
        train(phantoms, tmp_path / "run", model, settings)
    assert not (tmp_path / "run").exists()


def test_a_snapshot_holds_no_inputs_that_its_qnode_has_seen():
    names = notebook()
    names["circuit"](np.array([0.123456789, 0, 0]), np.zeros((1, 3)))
    assert np.float64(0.123456789).tobytes() not in take_snapshot(names["build"]).snapshot


def test_a_name_replaces_that_of_the_recipe_and_its_circuit(phantoms, quick, tmp_path):
    circuit, out = qx.circuits.ry_cx_circuit(4, 3), tmp_path / "run"

    def titles(**options):
        return [result.title for result in qx.train(phantoms, out=out, circuit=circuit, **quick | options).experiments]

    assert "circuit=custom-" in titles()[0]
    assert qx.train(phantoms, out=out, circuit=circuit, name="deep ring", dry_run=True, **quick).tasks == 0
    assert titles(name="deep ring") == titles() == ["deep ring"]
    assert titles(name="deep ring", settings={"image_size": 16, "epochs": 1}) == ["deep ring", "deep ring (epochs=1)"]
    grid = {"image_size": 8, "epochs": [1, 2]}
    assert titles(name="=grid", settings=grid)[2:] == ["=grid (epochs=1)", "=grid (epochs=2)"]
    assert "\n'=grid:linear,epochs=2," in Path(out / "predictions.csv").read_text()
    assert qx.load(out, model="deep ring:classical", variant="default").saved.role == "twin"
    for name, message in [("Linear", "one of the model's controls"), (" ", "1 to 60")]:
        with pytest.raises(qx.QuanvexError, match=message):
            titles(name=name)
