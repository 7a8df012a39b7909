"""Backends that charge, through mocks of their services."""

import io
import json
import signal
import threading

import numpy as np
import pennylane as qml
import pytest
from mock_backends import BraketQubitDevice, Exact, IbmService
from qiskit.primitives import StatevectorSampler
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error
from qiskit_ibm_runtime import EstimatorV2, SamplerV2, server_side
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

import quanvex as qx
from quanvex.backends import as_backend
from quanvex.backends.base import Order
from quanvex.backends.ledger import Ledger

ANGLES = np.array([[0.3], [1.1], [2.9]])


def order(rows=ANGLES):
    return Order(qx.Circuit(2).ry(qx.inputs(1)[0], 0).cx(0, 1).expect("Z1"), np.zeros(0), rows, "rows")


@pytest.fixture(scope="module")
def row_run(phantoms, quick, tmp_path_factory):
    whole = {"model": "adaptive-hqcnn", "settings": {"form": "whole", "grid": 2, "epochs": 1}}
    return qx.train(phantoms, out=tmp_path_factory.mktemp("rows") / "run", **quick | whole).path


def test_a_real_backend_object_runs_and_an_interrupted_command_pays_once(row_run, phantoms, tmp_path):
    service, options = IbmService(), {"out": tmp_path, "shots": 64, "mitigate": "readout,adapt", "quiet": True}
    announced = qx.evaluate(row_run, phantoms, backend=service.machine(), dry_run=True, **options)
    service.trouble = [KeyboardInterrupt(), ConnectionError("no network")]
    with pytest.raises(KeyboardInterrupt):
        qx.evaluate(row_run, phantoms, backend=service.machine(), yes=True, **options)
    assert service.events == ["submit", "wait"]  # One job holds every fold's circuits, and the calibration.
    assert f"{service.shots:,} shots in all" in announced
    with pytest.raises(qx.QuanvexError, match=r"no network.*run the same command.*job-0"):
        qx.evaluate(row_run, phantoms, backend=service.machine(), **options)

    done = qx.evaluate(row_run, phantoms, backend=service.machine(), **options)
    assert service.events.count("submit") == 1
    assert (done.result.backend.options, done.result.backend.own_mitigation) == ({"resilience_level": 0}, [])
    assert {job["job"] for job in json.loads((tmp_path / "measurements.json").read_text())["jobs"]} == {"job-0"}
    assert not (tmp_path / "unfinished").exists()


def test_jobs_are_all_sent_before_any_is_awaited_and_only_a_failed_one_again(tmp_path, monkeypatch):
    monkeypatch.setattr("quanvex.backends.on_ibm._MOST_SHOTS", 4000)
    service = IbmService()
    service.trouble = [service.failure()]
    with pytest.raises(qx.QuanvexError, match="job-0 ended without a result: The machine went down"):
        Ledger(as_backend(service.machine()), 2000, tmp_path).measure([order()])
    ((values, _),) = Ledger(as_backend(service.machine()), 2000, tmp_path).measure([order()])
    assert service.events == ["submit", "submit", "wait", "submit", "wait", "wait"]
    np.testing.assert_allclose(values, np.cos(ANGLES), atol=0.15)


def test_ctrl_c_while_a_job_is_being_sent_still_keeps_its_id(tmp_path, monkeypatch):
    service, send = IbmService(), IbmService._run

    def interrupted(*arguments, **options):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return send(*arguments, **options)

    monkeypatch.setattr(IbmService, "_run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Ledger(as_backend(service.machine()), 100, tmp_path).measure([order()])
    Ledger(as_backend(service.machine()), 100, tmp_path).measure([order()])
    assert service.events == ["submit", "wait"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"resilience_level": 0},
        {"resilience_level": 2},
        {"resilience_level": 2, "resilience": {"measure_mitigation": False, "zne": {"noise_factors": [1, 3]}}},
        {"twirling": {"num_randomizations": 7}, "resilience": {"measure_noise_learning": {"num_randomizations": 3}}},
    ],
)
def test_the_announced_shots_are_those_that_ibm_s_estimator_sends(options, tmp_path):
    service = IbmService()
    ledger = Ledger(as_backend(EstimatorV2(service.machine(), options)), 1000, tmp_path)
    announced = ledger.cost([order()]).shots
    ledger.send([order()])
    assert announced == service.shots


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("estimator", [EstimatorV2, server_side.EstimatorV2])
def test_level_2_is_named_and_counted(estimator, study, phantoms, tmp_path):
    backend = estimator(IbmService().machine(), {"resilience_level": 2})
    announced = qx.evaluate(study.path, phantoms, out=tmp_path, backend=backend, dry_run=True, quiet=True)
    assert "999,424 shots in all, with its own readout mitigation (TREX) and zero-noise extrapolation" in announced


def test_ibm_s_default_mitigation_is_not_shown_as_the_device_s_own(study, phantoms, tmp_path):
    estimator = EstimatorV2(FakeManilaV2())
    done = qx.evaluate(study.path, phantoms, out=tmp_path, backend=estimator, shots=512, mitigate="none", quiet=True)
    assert list(done.backend["Circuits"]) == ["simulated without noise", "with the backend's mitigation"]
    assert "resilience_level=1" in done.page.read_text()
    (job,) = json.loads((tmp_path / "measurements.json").read_text())["jobs"]
    of_shots_alone = np.sqrt((1 - np.square(job["values"])).clip(0) / 512)
    assert np.std(job["errors"] / of_shots_alone) > 0.05  # IBM's come from the spread between its twirls.


@pytest.mark.parametrize("sampler", [StatevectorSampler, lambda: SamplerV2(FakeManilaV2())])
def test_a_sampler_is_refused_before_the_data_is_read(sampler, study, tmp_path):
    with pytest.raises(qx.QuanvexError, match=r"give an Estimator.*Sampler"):
        qx.evaluate(study.path, "nowhere", out=tmp_path, backend=sampler())


@pytest.mark.parametrize(
    ("answer", "error"), [(None, "16,200 shots in all.*yes=True"), ("", "Nothing was sent"), ("y", "")]
)
def test_nothing_is_sent_unasked(answer, error, study, phantoms, tmp_path, monkeypatch, capsys):
    keyboard, backend = io.StringIO(f"{answer}\n"), Exact()
    keyboard.isatty, backend.is_local = lambda: answer is not None, False
    monkeypatch.setattr("sys.stdin", keyboard)
    if error:
        with pytest.raises(qx.QuanvexError, match=error):
            qx.evaluate(study.path, phantoms, out=tmp_path, backend=backend, shots=200, quiet=True)
        assert not backend.rows
    else:
        qx.evaluate(study.path, phantoms, out=tmp_path, backend=backend, shots=200, quiet=True)
        assert "16,200 shots in all" in capsys.readouterr().out
        assert backend.rows == [81]


def test_braket_s_tasks_stay_within_its_shots_and_each_machine_has_its_own_results(tmp_path):
    rows = np.linspace(0, 3, 81)[:, None]
    devices = [BraketQubitDevice("SV1"), BraketQubitDevice("Garnet"), BraketQubitDevice("SV1", {"bit flip": 0.1})]
    for device in devices:
        Ledger(as_backend(device), 4096, tmp_path).measure([order(rows)])
        assert device.tasks == [48 * 4096, 33 * 4096]
    Ledger(as_backend(again := BraketQubitDevice("Garnet")), 4096, tmp_path).measure([order(rows)])
    assert not again.tasks
    assert not as_backend(again).is_local
    with pytest.raises(qx.QuanvexError, match="cannot hold one circuit"):
        Ledger(as_backend(again), 300_000, tmp_path)
    with pytest.raises(qx.QuanvexError, match="may cancel the gates"):
        as_backend(again).require_folding(order().circuit)


def test_simulators_of_one_name_are_told_apart_by_their_noise():
    def aer(probability):
        noise = NoiseModel()
        noise.add_all_qubit_quantum_error(depolarizing_error(probability, 2), "cx")
        return AerSimulator(noise_model=noise)

    def mixed(probability):
        return qml.device("default.mixed", wires=2, readout_prob=probability)

    def inserted(probability):
        return qml.noise.insert(qml.device("default.mixed", wires=2), qml.BitFlip, probability)

    for make in (aer, mixed, inserted):
        first, same, other = (as_backend(make(probability)).identity for probability in (0.1, 0.1, 0.2))
        assert first != other
        assert first == same


@pytest.mark.parametrize("backend", ["qiskit:fake_manila", qml.device("default.qubit", wires=5)])
def test_a_dry_run_refuses_8_qubits_on_a_device_of_5(backend, phantoms, quick, tmp_path):
    run = qx.train(phantoms, out=tmp_path / "run", **quick | {"model": "qcnn", "settings": {"epochs": 1}})
    with pytest.raises(qx.QuanvexError, match=r"8 qubits, but .* has 5"):
        qx.evaluate(run.path, phantoms, out=tmp_path / "out", backend=backend, dry_run=True, quiet=True)
