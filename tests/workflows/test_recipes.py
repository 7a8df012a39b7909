"""One contract for every recipe: it trains with its controls, and the saved model is the one that was scored."""

import numpy as np
import pandas as pd
import pytest
import torch

import quanvex as qx
from quanvex.data.preprocessing import LEVELS
from quanvex.inference.explain import heat_maps

CONTROLS = ["classical", "separable", "linear"]
ADAPTIVE = [*CONTROLS, "cnn", "random"]
TRAINED = ["classical", "separable", "random", "linear"]
TUNED = [*TRAINED, "front-end"]
SMALL = {"image_size": 16, "epochs": 2}
X, W = qx.inputs(4), qx.weights(4)
WITH_FUNCTIONS = qx.Circuit(2).ry(np.arctan(X[0] + X[1]), 0).ry(np.sin(X[2] * X[3]), 1).cu(*W[:3], 0, 1).probs(1)
WITH_AMPLITUDES = qx.Circuit(2).amplitudes(X, [0, 1]).ry(W[0], 0).cry(W[1], 0, 1).ch(1, 0).probs()

CASES = {
    "hqcnn": ("hqcnn", SMALL | {"circuit": "chain"}, CONTROLS),
    "hqcnn, both settings": ("hqcnn", SMALL | {"swap_pooling": 1, "separable_convolutions": 1}, CONTROLS),
    "hqcnn, own circuit twice": (
        "hqcnn",
        SMALL | {"swap_pooling": 2, "circuit": qx.circuits.zz_circuit(4, 1)},
        TRAINED,
    ),
    "hqcnn, own 3x3 circuit": ("hqcnn", SMALL | {"circuit": qx.circuits.ry_cx_circuit(9, 1), "epochs": 1}, TRAINED),
    "adaptive-hqcnn": ("adaptive-hqcnn", SMALL | {"circuits": 2}, ADAPTIVE),
    "adaptive-hqcnn, pooled": ("adaptive-hqcnn", SMALL | {"quantum_pooling": True, "optimiser": "adam"}, ADAPTIVE),
    "adaptive-hqcnn, whole": ("adaptive-hqcnn", SMALL | {"form": "whole", "cnn_filters": 4}, ADAPTIVE),
    "adaptive-hqcnn, whole, pooled": ("adaptive-hqcnn", SMALL | {"form": "whole", "quantum_pooling": True}, ADAPTIVE),
    "hybrid": ("hybrid", {}, TUNED),
    "hybrid, fine-tuned, own circuit": (
        "hybrid",
        {"fine_tune": 0.5, "circuit": qx.circuits.zz_circuit(3, 1)},
        TUNED,
    ),
    "hybrid, photonic": ("hybrid", {"circuit": qx.circuits.cv_qnn(2, blocks=2, read=["N0", "N1"])}, TUNED),
    "fusion-vqc": ("fusion-vqc", {}, TUNED),
    "fusion-vqc, frozen, own circuit": ("fusion-vqc", {"fine_tune": 0, "circuit": "ry-cx"}, TUNED),
    "cv-qnn": ("cv-qnn", {"encoding": "squeeze-displace", "layer": "full"}, [*TRAINED, "bayesian"]),
    "cv-qnn, cut off": ("cv-qnn", {"modes": 2, "depth": 2, "cutoff": 3}, [*TRAINED, "bayesian"]),
    "cv-qnn, qubits": ("cv-qnn", {"circuit": "ry-cx"}, [*TRAINED, "bayesian"]),
    "dressed": ("dressed", {}, TRAINED),
    "dressed, own circuit": ("dressed", {"circuit": WITH_FUNCTIONS}, TRAINED),
    "qcnn": ("qcnn", {"epochs": 1, "circuit": WITH_AMPLITUDES}, TRAINED),
    "qsvm": ("qsvm", {"qubits": 3}, CONTROLS),
    "qsvm, projected": ("qsvm", {"kernel": "projected", "circuit": WITH_FUNCTIONS}, CONTROLS),
}
WITHOUT = {"cv-qnn": {"backend"}, "qsvm": {"backend", "noise"}}


@pytest.mark.parametrize("case", CASES)
def test_contract(case, phantoms, tiny_backbone, tmp_path):
    name, settings, controls = CASES[case]
    fields = qx.recipes.RECIPES[name].model_fields
    if "backbone" in fields:
        settings = {key: value for key, value in tiny_backbone.items() if key in fields} | settings
    # The plain cases get the whole contract. Their exports are checked in test_export.py.
    checks = [check for check in qx.testing.CHECKS if check != "export"] if case == name else ["plans", "noise"]
    if name in ("dressed", "qcnn", "qsvm"):
        checks = [*checks, "export"] if case == name else [*checks, "backend", "export"]
    outcomes = qx.testing.check_recipe(name, settings=settings, data=phantoms, out=tmp_path, checks=checks)
    assert {check for check in checks if outcomes[check] != "passed"} == WITHOUT.get(case, set())
    study = qx.Run.open(tmp_path / "run")
    assert list(study.predictions["model"].unique()) == [name, *(f"{name}:{control}" for control in controls)]

    files = [phantoms.parent / image for image in pd.read_csv(phantoms)["image"]]
    for member, rows in study.predictions.groupby("model"):
        model = qx.load(study.path, model=member)
        prepare = model.saved.plan.branches[0].preprocessing
        images = torch.from_numpy(np.stack([prepare(qx.read_image(file)) for file in files]) / LEVELS).float()
        with torch.no_grad():
            features = model.network.frozen[0](images)
            by_fold = np.stack([fold(features) for fold in model.network.folds])
        places = [files.index(phantoms.parent / image) for image in rows["image"]]
        stored = rows.filter(like="p_").to_numpy()
        np.testing.assert_allclose(by_fold[rows["fold"].astype(int) - 1, places], stored, atol=2e-3)
        np.testing.assert_allclose(model.predict(files[:3]).filter(like="p_"), by_fold.mean(0)[:3], atol=2e-3)
        (heat,) = heat_maps(model.network, [images[:2]], torch.tensor([0, 1]))
        assert heat.shape == (2, 64, 64)
        assert 0 <= heat.min() <= heat.max() <= 1
        # A tensor left behind on the CPU would raise here, as it would on a GPU.
        assert model.network.to("meta")(images.to("meta")).shape == (len(files), 3)


def test_qcnn_has_the_papers_weights_and_an_outcome_for_each_class():
    circuits = [
        qx.recipes.Qcnn().plan(qx.plans.Problem(list(map(str, range(count))), 99)).circuits[0]
        for count in (2, 3, 5, 17)
    ]
    assert [(circuit.n_weights, circuit.n_outputs) for circuit in circuits] == [(51, 2), (49, 4), (32, 8), (15, 32)]
    assert [circuit.observables[0].qubits for circuit in circuits[:3]] == [(4,), (0, 4), (0, 2, 4)]
    assert qx.analyse(circuits[0], samples=2).unread_inputs == []


def test_a_kernel_machine_is_marked_private_and_a_fidelity_kernel_refuses_noise(
    phantoms, tiny_backbone, tmp_path, command
):
    small = [f"--set={name}={tiny_backbone[name]}" for name in ("backbone", "weights", "image_size", "epochs")]
    train = ["train", phantoms, "--model", "qsvm", "--set", "qubits=2", *small, "--folds", "2", "--seeds", "0"]
    assert "model/ is private" in command(*train, "--out", tmp_path / "run").out
    assert "model/ is private" in (tmp_path / "run/report.html").read_text()
    assert "single patients' features" in (tmp_path / "run/model/PRIVATE.txt").read_text()
    assert [qx.load(tmp_path / "run", model=name).saved.private for name in ("qsvm:classical", "qsvm:linear")] == [
        True,
        False,
    ]
    assert "fidelity kernel is exact" in command(*train, "--set", "shots=10", "--out", tmp_path / "noisy").err
    evaluate = ["evaluate", tmp_path / "run", phantoms, "--out", tmp_path / "scores"]
    assert "fidelity kernel is exact" in command(*evaluate, "--noise").err
    assert "Use the projected kernel" in command(*evaluate, "--backend", "pennylane:default.qubit").err
