import json

import numpy as np
import pandas as pd
import pytest
from scans import bare_dataset, save, texture
from scipy import stats

import quanvex as qx
from quanvex.data.phantoms import draw_phantoms
from quanvex.data.samples import Samples
from quanvex.plans import Branch, Plan, Preprocessing, layer
from quanvex.stats.resampling import interval
from quanvex.study.planting import shuffled_labels


class Parity(qx.Recipe):
    """A circuit on four pixels, whose products no layer of its twin's size can follow."""

    epochs: int = 6
    learning_rate: float = 0.03

    def plan(self, problem):
        x, circuit = qx.inputs(4), qx.Circuit(4)
        for qubit in range(4):
            circuit.ry(9 * x[qubit], qubit)
        circuit.cx(0, 1).cx(1, 2).cx(2, 3).expect("Z1", "Z2", "Z3")
        head = [layer("Flatten"), layer("QuantumLayer", circuit), layer("Linear", 3, len(problem.classes))]
        return Plan(branches=[Branch(preprocessing=Preprocessing(size=2))], head=head, learner=self.descent())


@pytest.fixture(scope="module")
def textures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("textures")
    for number in range(300):
        save(folder / f"{'ab'[number % 3 == 0]}/{number}.png", texture(number, 24))
    return folder


def test_a_study_that_can_say_yes(textures, tmp_path, monkeypatch):
    options = {"out": tmp_path, "model": Parity, "folds": 2, "quiet": True}
    assert qx.check(textures, dry_run=True, **options).seconds > 0
    assert not any(tmp_path.iterdir())
    found = qx.check(textures, **options)
    assert found.passed
    assert found.results == json.loads((tmp_path / "check.json").read_text())
    assert found.planted["Verdict"].tolist().count("helped") == found.results["planted"]["helped"] >= 3
    assert all(run.class_counts == {"a": 200, "b": 100} for run in [found.result.shuffled, *found.result.planted])
    assert ".png" not in found.page.read_text() + (tmp_path / "check.json").read_text()

    monkeypatch.setattr("quanvex.study.tasks.HeadTask.run", None)
    assert qx.check(textures, **options).results == found.results
    with pytest.raises(qx.QuanvexError, match="a check of another model"):
        qx.check(textures, settings={"epochs": 1}, **options)
    with pytest.raises(qx.QuanvexError, match="give each setting one value"):
        qx.check(textures, settings={"epochs": [1, 2]}, **options)
    with pytest.raises(qx.QuanvexError, match="holds other files"):
        qx.check(textures, **options | {"out": textures})


def test_a_split_by_image_fails_on_shuffled_labels(tmp_path, command):
    """Each patient's slices are one texture with a little noise, so a model can recognise the patient."""
    rng, rows = np.random.default_rng(0), []
    for patient in range(40):
        for number in range(6):
            pixels = np.clip(texture(patient, 24) + rng.normal(0, 0.02, (24, 24)), 0, 1)
            rows.append((save(tmp_path / f"{patient}-{number}.png", pixels), "ab"[patient % 2], f"P{patient}"))
    pd.DataFrame(rows, columns=["image", "label", "patient"]).to_csv(tmp_path / "labels.csv", index=False)
    small = ["--model", "hqcnn", "--set", "image_size=8", "--set", "epochs=8", "--seeds", "0"]
    leaky = command("check", tmp_path / "labels.csv", "--out", tmp_path / "paper", "--protocol", "paper", *small)
    assert "say no to noise? No. With shuffled labels, hqcnn" in leaky.out
    assert "could not have shown a quantum effect" in leaky.out
    assert "It takes 3 seeds" in (tmp_path / "paper/check.html").read_text()
    honest = command(
        "check", tmp_path / "labels.csv", "--out", tmp_path / "honest", "--folds", "2", "--no-report", *small
    )
    assert "say no to noise? Yes." in honest.out


@pytest.mark.parametrize("seed", range(5))
def test_shuffling_moves_whole_patients_within_their_split(seed):
    patients = np.arange(600) // 3
    labels, splits = (patients % 5 == 0).astype(int), np.where(patients < 150, "train", "test")
    shuffled = shuffled_labels(Samples.of(bare_dataset(labels, patients, split=splits)), seed)
    assert (shuffled.reshape(-1, 3) == shuffled[::3, None]).all()
    assert [shuffled[splits == split].sum() for split in ("train", "test")] == [90, 30]
    assert stats.fisher_exact(pd.crosstab(labels[::3], shuffled[::3])).pvalue > 0.001


@pytest.fixture(scope="module")
def shuffled_phantoms(tmp_path_factory):
    table = draw_phantoms(tmp_path_factory.mktemp("shuffled"), patients=60, slices=2, size=32)
    rows = pd.read_csv(table)
    rows.assign(label=np.random.default_rng(0).permutation(rows["label"][::2]).repeat(2)).to_csv(table, index=False)
    return table


def is_at_chance(member):
    found = interval(member.predictions.balanced_accuracy, level=0.99)
    return found.low <= 1 / 3 <= found.high


@pytest.mark.parametrize("model", ["hybrid", "fusion-vqc", "cv-qnn"])
def test_a_front_end_is_planted_in_and_learns_nothing_from_shuffled_labels(model, phantoms, tiny_backbone, tmp_path):
    options = {"model": model, "settings": tiny_backbone, "folds": 2, "seeds": [0], "report": False, "quiet": True}
    found = qx.check(phantoms, out=tmp_path, **options)
    assert set(found.shuffled["Outcome"]) == {"at chance"}
    labels = [tuple(run.samples["label"]) for run in found.result.planted]
    assert len(set(labels)) == 5
    assert all(experiment.front_end for experiment in found.result.experiments_on_planted)


@pytest.mark.parametrize("model", ["hqcnn", "adaptive-hqcnn"])
def test_a_search_learns_nothing_from_shuffled_labels(model, shuffled_phantoms, tmp_path):
    options = {"settings": {"image_size": 8, "epochs": 4}, "quiet": True}
    config = qx.search(shuffled_phantoms, out=tmp_path / "search", model=model, trials=3, portion=0.4, **options).config
    run = qx.train(shuffled_phantoms, out=tmp_path / "run", config=config, folds=2, seeds=[0], report=False, quiet=True)
    assert all(map(is_at_chance, run.experiments[0].members))
