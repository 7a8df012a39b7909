"""Noise sweeps, training under noise, and circuits on local simulators."""

import json

import numpy as np
import pennylane as qml
import pytest
import qiskit
import torch
from mock_backends import Exact
from oracles import pennylane, random_circuit
from qiskit.primitives import StatevectorEstimator
from qiskit_aer.primitives import EstimatorV2
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

import quanvex as qx
from quanvex.backends import as_backend
from quanvex.backends.base import Order
from quanvex.backends.ledger import Ledger
from quanvex.engines.detection import one_output_per_product
from quanvex.reporting.methods import methods


def probabilities(done, prefix=""):
    return done.predictions.filter(regex=f"^{prefix}p_").to_numpy()


@pytest.fixture(scope="module")
def row_run(phantoms, tiny_backbone, tmp_path_factory):
    out = tmp_path_factory.mktemp("rows") / "run"
    return qx.train(
        phantoms, out=out, model="fusion-vqc", settings=tiny_backbone, folds=2, seeds=[0], quiet=True, report=False
    ).path


@pytest.mark.parametrize(
    "backend",
    [
        lambda: "pennylane:default.qubit",
        lambda: qml.device("default.mixed", wires=["a", "b", "c", "d", "e"]),
        lambda: "qiskit:aer",
        StatevectorEstimator,
        lambda: qx.QiskitBackend(EstimatorV2(), FakeManilaV2()),  # its wiring moves the qubits, and adds no noise
    ],
)
def test_backends_agree_with_the_exact_values(backend, tmp_path):
    circuit, detector = one_output_per_product(random_circuit(3, reuploads=2))
    x, w = torch.rand(3, 4).double(), torch.rand(3).double()
    ((found, _),) = Ledger(as_backend(backend()), 20_000, tmp_path).measure(
        [Order(circuit, w.numpy(), x.numpy(), "rows")]
    )
    np.testing.assert_allclose(
        detector(torch.tensor(found)), pennylane(random_circuit(3, reuploads=2), x, w), atol=0.04
    )


def test_a_quanvolution_takes_81_circuits_and_is_transpiled_unbound(study, phantoms, tmp_path, command, monkeypatch):
    transpiled, transpile = [], qiskit.transpile
    monkeypatch.setattr(qiskit, "transpile", lambda made, *a, **k: transpiled.append(made) or transpile(made, *a, **k))
    arguments = ["evaluate", study.path, phantoms, "--out", tmp_path / "out", "--backend", "qiskit:fake_manila"]
    planned = command(*arguments, "--shots", 200, "--dry-run").out
    assert "81 circuits of 200 shots" in planned
    assert f"16,200 shots in all. Their grid stands in for {54 * 8 * 8:,} patches" in planned
    assert "two-qubit gates after transpiling, on the physical qubits" in planned
    assert not (tmp_path / "out").exists()

    assert command(*arguments, "--shots", 200).ok
    assert {made.num_parameters for made in transpiled} == {4}
    (job,) = json.loads((tmp_path / "out/measurements.json").read_text())["jobs"]
    ones = (np.array(job["values"]) + 1) * 100
    np.testing.assert_allclose(ones, ones.round(), atol=1e-9)
    exact = pennylane(qx.circuits.ring(), torch.tensor(job["inputs"]) / np.pi, torch.zeros(0)).numpy()
    assert 0.5 < np.polyfit(exact[:, 0], np.ravel(job["values"]), 1)[0] < 0.97
    assert "The backend saw no image" in (tmp_path / "out/evaluation.html").read_text()


def test_an_exact_backend_gives_the_simulators_answers(phantoms, quick, row_run, tmp_path):
    x, w = qx.inputs(4), qx.weights(1)
    circuit = qx.Circuit(2).ry(x[0] + x[3], 0).rx(2 * x[1] + w[0], 1).crx(x[2], 1, 0).expect("Z0 - 0.5 X1", "Y1 Z0")
    grid_run = qx.train(phantoms, out=tmp_path / "run", circuit=circuit, **quick).path
    whole = {"model": "adaptive-hqcnn", "settings": {"form": "whole", "epochs": 1}}  # fewer images than grid points
    whole_run = qx.train(phantoms, out=tmp_path / "whole", **quick | whole).path
    for run, circuits in [(grid_run, 3 * 2 * (3 * 3 * 5)), (row_run, 54), (whole_run, 54)]:
        done = qx.evaluate(
            run,
            phantoms,
            out=tmp_path / f"{circuits}-{run.name}",
            backend=(backend := Exact()),
            mitigate="none",
            quiet=True,
        )
        np.testing.assert_allclose(probabilities(done, "backend_"), probabilities(done), atol=1e-4)
        assert sum(backend.rows) == done.results["backend"]["circuits"] == circuits


def test_error_bars_match_the_spread_of_real_repeats(study, phantoms, tmp_path):
    def repeat(seed):
        device = qml.device("default.qubit", seed=seed)
        return qx.evaluate(
            study.path, phantoms, out=tmp_path / str(seed), backend=device, shots=8, mitigate="readout", quiet=True
        )

    repeats = [repeat(seed).results["backend"] for seed in range(8)]
    for results in zip(*([result, *result["mitigated"]] for result in repeats), strict=True):
        spread = np.std([result["metrics"]["accuracy"]["value"] for result in results], ddof=1)
        assert 0.4 < np.mean([result["shot_deviation"]["accuracy"] for result in results]) / spread < 2.5


def test_finished_jobs_outlive_a_failure(row_run, phantoms, tmp_path):
    options = {"out": tmp_path, "mitigate": "none", "quiet": True}
    with pytest.raises(qx.QuanvexError, match=r"the queue is closed.*run the same command"):
        qx.evaluate(row_run, phantoms, backend=(first := Exact(jobs=1)), **options)
    assert f"and {first.rows[0]} more circuits kept" in qx.evaluate(
        row_run, phantoms, backend=Exact(), dry_run=True, **options
    )
    done = qx.evaluate(row_run, phantoms, backend=(second := Exact()), **options)
    assert sum(first.rows + second.rows) == 54
    np.testing.assert_allclose(probabilities(done, "backend_"), probabilities(done), atol=1e-4)
    assert len(json.loads((tmp_path / "measurements.json").read_text())["jobs"]) == 2
    assert not (tmp_path / "unfinished").exists()
    with pytest.raises(qx.QuanvexError, match="never replaced"):
        qx.evaluate(row_run, phantoms, out=tmp_path)


def test_a_sweep_agrees_with_the_layer_under_that_noise(study, phantoms, tmp_path, command):
    sweep = {"depolarizing": [0.2, 0.02], "readout-error": 0.5, "shots": ["1", "1000000"]}
    done = qx.evaluate(study.path, phantoms, out=tmp_path, sweep=sweep, quiet=True)
    found = {(row["noise"], row["level"]): row["metrics"] for row in done.results["sweep"]}
    assert [level for kind, level in found if kind != "readout_error"] == [0, 0.02, 0.2, None, 1_000_000, 1]
    brier = {key: metrics["brier"]["value"] for key, metrics in found.items()}
    assert brier["depolarising", 0] == brier["shots", None] == done.results["metrics"]["brier"]["value"]
    assert brier["shots", 1_000_000] == pytest.approx(brier["shots", None], abs=2e-3)
    assert found["readout_error", 0.5]["balanced_accuracy"]["value"] == pytest.approx(1 / 3)  # every patch reads 0

    model, rows = qx.load(study.path), study.predictions.query("model == 'hqcnn' and seed == 0")
    layer, errors = qx.nn.Quanv2d(qx.circuits.ring(), 2, 2, noise=qx.Noise(depolarising=0.02)), []
    for row in rows.itertuples():
        pixels = model.saved.plan.branches[0].preprocessing(qx.read_image(phantoms.parent / row.image)) / 65535
        answer = model.network.folds[int(row.fold) - 1](layer(torch.tensor(pixels).float()[None]))[0].detach()
        errors.append((answer - torch.tensor([name == row.label for name in model.classes]).float()).square().sum())
    assert brier["depolarising", 0.02] == pytest.approx(np.mean(errors), abs=1e-5)
    assert "readout_error" in command("evaluate", study.path, phantoms, "--out", tmp_path, "--noise").out


def test_training_under_noise(phantoms, quick, tmp_path):
    def train(out, **noise):
        return qx.train(phantoms, out=tmp_path / out, **quick | {"settings": quick["settings"] | noise})

    clean, noisy, again = train("a"), train("b", shots=4, depolarising=0.02), train("c", shots=4, depolarising=0.02)
    assert noisy.predictions.equals(again.predictions)
    for name, rows in noisy.predictions.groupby("model"):
        same = np.array_equal(rows.filter(like="p_"), clean.predictions.filter(like="p_").loc[rows.index])
        assert same == (name in ("hqcnn:classical", "hqcnn:linear"))
    assert "simulated with shots 4, depolarising 0.02" in methods(noisy, noisy.experiments[0])
    model = qx.load(noisy.path)
    assert model.network.folds[0].classifier.head[0].noise == qx.Noise(depolarising=0.02)
    assert model.predict(phantoms).equals(model.predict(phantoms))


def test_photonic_noise_in_training_and_sweeps(phantoms, tiny_backbone, tmp_path):
    settings = tiny_backbone | {"photon_loss": 0.2}
    run = qx.train(
        phantoms, out=tmp_path / "run", model="cv-qnn", settings=settings, folds=2, seeds=[0], quiet=True, report=False
    ).path
    done = qx.evaluate(run, phantoms, out=tmp_path / "out", sweep={"dark_counts": [0.5]}, quiet=True)
    without, dark = (row["metrics"]["brier"]["value"] for row in done.results["sweep"])
    assert done.results["metrics"]["brier"]["value"] == without != dark
    assert "with photon loss 0.2" in done.page.read_text()
    with pytest.raises(qx.QuanvexError, match="is photonic"):
        qx.evaluate(run, phantoms, out=tmp_path / "out", backend=Exact(), quiet=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--sweep", "photon_loss=0.1"], "Choose from: shots, depolarising, readout_error"),
        (["--sweep", "shots=0.5"], "whole numbers"),
        (["--sweep", "depolarising=1%"], "numbers such as 0.01"),
        (["--sweep", "depolarising=2"], "from 0 to 0.75"),
        (["--sweep", "shots"], "--sweep takes KEY=VALUE"),
        (["--shots", "10"], "--shots is for a --backend"),
        (["--backend", "qiskit:fake_manilla"], "Did you mean 'fake_manila'"),
        (["--backend", "pennylane:nothing"], "cannot make the device"),
        (["--mitigate", "zne"], "--mitigate is for a --backend"),
        (["--backend", "qiskit:aer", "--mitigate", "redout"], "Did you mean 'readout'"),
        (["--backend", "ibm"], "A backend is"),
        (["--backend", "qiskit:aer", "--shots", "0"], "whole number from 1"),
        (["--noise", "--model", "hqcnn:classical"], "is classical"),
    ],
)
def test_bad_requests(arguments, message, study, phantoms, tmp_path, command):
    assert message in command("evaluate", study.path, phantoms, "--out", tmp_path / "out", *arguments).err
    assert not (tmp_path / "out").exists()


def test_a_backend_from_a_file(tmp_path):
    (tmp_path / "mine.py").write_text("import pennylane as qml\nbackend = qml.device('default.mixed', wires=4)")
    assert as_backend(tmp_path / "mine.py").name == "PennyLane's default.mixed"
