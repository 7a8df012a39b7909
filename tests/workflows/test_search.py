import shutil
import tomllib

import numpy as np
import pandas as pd
import pytest
from augment import augmented
from scans import save, texture

import quanvex as qx
from quanvex.data.phantoms import draw_phantoms
from quanvex.study import tasks

OPTIONS = {"model": "adaptive-hqcnn", "settings": {"image_size": 8, "epochs": 1}, "portion": 0.4, "quiet": True}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return draw_phantoms(tmp_path_factory.mktemp("cohort"), patients=30, slices=2, size=32)


@pytest.fixture(scope="module")
def searched(data, tmp_path_factory):
    """A search of two generations, and the patients that it read."""
    seen, run = set(), tasks.HeadTask.run
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            tasks.HeadTask,
            "run",
            lambda task, workspace: seen.update(workspace.samples.table["patient"]) or run(task, workspace),
        )
        return qx.search(data, out=tmp_path_factory.mktemp("search") / "run", trials=8, **OPTIONS), seen


def test_every_control_gets_as_many_trials_and_keeps_its_best(searched):
    search, _ = searched
    assert search.trials.groupby("model").size().tolist() == [8] * 6
    best = search.trials.groupby("model")["balanced_accuracy"].max()
    assert search.best.set_index("model")["balanced_accuracy"].to_dict() == best.to_dict()
    config = tomllib.loads(search.config.read_text())
    assert {"circuits", "depth", "learning_rate"} < set(config)
    assert set(config["controls"]["cnn"]) == {"cnn_filters", "cnn_kernels", "learning_rate"}
    assert set(config["controls"]["separable"]) == set(config["controls"]["random"]) == {"learning_rate"}
    assert "phantom" not in search.config.read_text() + search.page.read_text()


@pytest.mark.parametrize("renamed", [False, True])
@pytest.mark.parametrize("protocol", ["honest", "paper"])
def test_no_score_is_reported_on_a_patient_that_the_search_saw(searched, data, tmp_path, renamed, protocol):
    search, seen = searched
    table = pd.read_csv(data)
    shutil.copytree(data.parent / "images", tmp_path / "images")
    table.assign(patient=table["patient"] + ("x" if renamed else "")).to_csv(tmp_path / "labels.csv", index=False)
    folds = 2 if protocol == "honest" else None
    study = qx.train(
        tmp_path,
        out=tmp_path / "run",
        config=search.config,
        folds=folds,
        protocol=protocol,
        seeds=[0],
        quiet=True,
        report=False,
    )
    tested = set(study.predictions["patient"].str.removesuffix("x"))
    assert len(seen) == 12
    assert not tested & seen
    assert protocol == "paper" or len(tested) == 18

    config = tomllib.loads(search.config.read_text())
    for control in ("classical", "cnn"):
        rate = study.experiments[0].member(control).plan.learner.learning_rate
        assert rate == config["controls"][control]["learning_rate"]


def test_another_visit_of_a_searched_patient_is_never_tested(searched, tmp_path):
    search, seen = searched
    table = pd.read_csv(draw_phantoms(tmp_path, patients=30, slices=1, size=32, seed=1))
    table.assign(patient=table["patient"] + "_visit2").to_csv(tmp_path / "labels.csv", index=False)
    study = qx.train(tmp_path, out=tmp_path / "run", config=search.config, folds=2, seeds=[0], quiet=True, report=False)
    assert set(study.predictions["patient"].str.removesuffix("_visit2")) == set(table["patient"]) - seen


def test_augmented_copies_of_searched_images_are_never_tested(tmp_path):
    random, sources = np.random.default_rng(0), [texture(seed, 96) for seed in range(30)]
    for at, source in enumerate(sources):
        save(tmp_path / f"first/{'ab'[at % 2]}/{at}.png", source)
        save(tmp_path / f"second/{'ab'[at % 2]}/{at}.png", augmented(source, random))
    options = OPTIONS | {"model": "hqcnn"}
    config = qx.search(tmp_path / "first", out=tmp_path / "search", trials=1, **options).config
    train = {"folds": 2, "seeds": [0], "quiet": True, "report": False}
    tested = [
        set(qx.train(tmp_path / name, out=tmp_path / f"run-{name}", config=config, **train).predictions["image"])
        for name in ("first", "second")
    ]
    assert len(tested[0]) == 18
    assert tested[0] == tested[1]
    alone = qx.train(
        tmp_path / "first", out=tmp_path / "run", config=shutil.copy(config, tmp_path), **train | {"report": True}
    )
    assert set(alone.predictions["image"]) == tested[0]
    assert "recognised by their hashes, which miss" in alone.report.read_text()


def test_a_search_resumes_without_training_anything_again(searched, data, tmp_path, monkeypatch):
    qx.search(data, out=tmp_path / "run", trials=3, **OPTIONS)
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "run/tasks").iterdir()}
    longer = qx.search(data, out=tmp_path / "run", trials=8, **OPTIONS)
    pd.testing.assert_frame_equal(longer.trials, searched[0].trials)
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in before.items())
    longer.config.write_text(longer.config.read_text().replace("[controls.cnn]", "[controls.cmn]"))
    with pytest.raises(qx.QuanvexError, match="was edited"):
        qx.search(data, out=tmp_path / "run", trials=8, **OPTIONS)
    with pytest.raises(qx.QuanvexError, match="Did you mean 'cnn'"):
        qx.train(data, out=tmp_path / "next", config=longer.config, quiet=True)
    longer.config.unlink()
    with pytest.raises(qx.QuanvexError, match="another kind of run"):
        qx.train(data, out=tmp_path / "run", model="hqcnn", quiet=True)


def test_a_search_survives_trials_that_diverge(data, tmp_path, monkeypatch, command):
    def space(recipe, choose, member):
        return {"learning_rate": choose("rate", [0.001, 1e38]), "optimiser": "sgd", "batch_size": 2}

    monkeypatch.setattr(qx.recipes.Hqcnn, "search_space", space)
    small = ["--set", "image_size=8", "--set", "epochs=1", "--portion", "0.4", "--trials", "6", "--circuit", "tree"]
    assert command("search", data, "--out", tmp_path / "run", "--model", "hqcnn", *small).ok
    assert set(pd.read_csv(tmp_path / "run/trials.csv").query("model == 'hqcnn'")["status"]) == {"ok", "diverged"}
    assert tomllib.loads((tmp_path / "run/settings.toml").read_text())["learning_rate"] == 0.001
    assert command(
        "train", data, "--out", tmp_path / "next", "--config", tmp_path / "run/settings.toml", "--dry-run"
    ).ok


@pytest.mark.parametrize("model", ["hybrid", "fusion-vqc", "cv-qnn"])
def test_the_other_recipes_have_spaces(model, data, tiny_backbone, tmp_path):
    search = qx.search(data, out=tmp_path / "run", trials=2, **OPTIONS | {"model": model, "settings": tiny_backbone})
    assert (search.trials["status"] == "ok").all()
    trains = ~search.trials["model"].isin([f"{model}:front-end", f"{model}:bayesian", "hybrid:linear"])
    assert search.trials["settings"].str.contains("learning_rate=").tolist() == trains.tolist()


def test_a_trial_has_the_architecture_and_the_threshold_that_train_would_use(data, tmp_path, monkeypatch):
    table, told = pd.read_csv(data).query("label != 'solid'"), set()
    table.assign(image=f"{data.parent}/" + table["image"]).to_csv(tmp_path / "two.csv", index=False)
    plan = qx.recipes.Hqcnn.plan
    monkeypatch.setattr(
        qx.recipes.Hqcnn, "plan", lambda self, problem: told.add(problem.samples) or plan(self, problem)
    )
    monkeypatch.setattr(qx.plans.Decision, "threshold", lambda *_: 0.0)  # Every sample is then called positive.
    settings = {"image_size": 8, "epochs": 30, "sensitivity": 0.9}
    found = qx.search(
        tmp_path / "two.csv", out=tmp_path / "run", trials=2, **OPTIONS | {"model": "hqcnn", "settings": settings}
    )
    assert told == {len(table)}
    assert set(found.trials["balanced_accuracy"]) == {0.5}
