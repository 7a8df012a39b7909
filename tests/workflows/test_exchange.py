"""Folds out and predictions in: `qx.dataset`, `split` and `compare`, and DATA that lies in memory."""

import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.special import logit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import quanvex as qx
from quanvex.data.phantoms import draw_phantoms

pytestmark = pytest.mark.usefixtures("without_exported_figures")


def folds_of(data, **options):
    folds = qx.dataset(data, quiet=True, **options).folds()
    return {fold.name: {part: getattr(fold, part).tolist() for part in ("train", "val", "test")} for fold in folds}


@pytest.fixture(scope="module")
def data(phantoms):
    return qx.dataset(phantoms, folds=3, quiet=True)


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    """Two classes, with a further column."""
    path = draw_phantoms(tmp_path_factory.mktemp("two"), patients=30, slices=2, size=32)
    table = pd.read_csv(path).query("label != 'solid'").replace({"clear": "normal", "ring": "tumour"})
    table.assign(age=range(40), site="007").to_csv(path, index=False)
    return qx.dataset(path, quiet=True)


def scores_for(data, skill, seed=0):
    """Make a table with the score of the second class."""
    noise = np.random.default_rng(seed).normal(size=len(data))
    scores = 1 / (1 + np.exp(-skill * (2 * data.labels - 1) - noise))
    return data.table[["image"]].assign(p_normal=1 - scores, p_tumour=scores)


def compared(data, mine, out, **options):
    return qx.compare(data, {"mine": mine, "theirs": scores_for(data, 0, seed=1)}, out=out, quiet=True, **options)


def test_the_folds_and_the_pixels_are_those_of_train(study, data, phantoms):
    assert folds_of(phantoms, folds=3) == study.folds
    assert data.table["group"].tolist() == study.samples["group"].tolist()
    fold, scored = data.folds()[1], study.experiments[0].model.predictions
    ((images, labels),) = torch.utils.data.DataLoader(data.torch(fold.test, size=16), batch_size=100, num_workers=1)
    network = qx.load(study.path).network
    with torch.no_grad():
        found = network.folds[1](*network.features(images))
    np.testing.assert_allclose(found, scored.probabilities[0, scored.folds == 1], atol=1e-5)
    assert labels.tolist() == scored.labels[scored.folds == 1].tolist()


def test_rows_in_any_form_and_a_data_set_that_a_spawned_worker_can_take(data):
    is_ring = data.table["label"] == "ring"
    expected = data.pixels(size=8, channels=3)[is_ring]
    for rows in (is_ring, np.flatnonzero(is_ring).tolist(), data.table[is_ring]):
        images = pickle.loads(pickle.dumps(data.torch(rows, size=8, channels=3)))
        np.testing.assert_array_equal(torch.stack([image for image, _ in images]), expected)
    with pytest.raises(qx.QuanvexError, match="54 rows"):
        data.torch([54])


def test_the_data_and_its_folds_are_each_a_cv_of_scikit_learn(data):
    features, expected = data.pixels(size=8).reshape(len(data), -1), np.empty(len(data), int)
    for fold in data.folds():
        model = LogisticRegression().fit(features[fold.train], data.labels[fold.train])
        expected[fold.test] = model.predict(features[fold.test])
    for cv in (data, data.folds()):
        assert cross_val_predict(LogisticRegression(), features, data.labels, cv=cv).tolist() == expected.tolist()


def test_the_table_keeps_other_columns_and_a_part_of_it_is_data_anywhere(two, tmp_path, monkeypatch):
    assert list(two.table) == ["image", "label", "patient", "group", "age", "site"]
    assert two.table["age"].tolist() == list(range(40))
    assert set(two.table["site"]) == {"007"}
    monkeypatch.chdir(tmp_path)
    assert len(qx.dataset(two.table[two.table["age"] < 30], quiet=True)) == 30


def test_a_dataframe_and_a_data_object_resume_the_run_of_their_table(study, data, phantoms, quick, monkeypatch):
    monkeypatch.chdir(phantoms.parent)
    for given in (pd.read_csv(phantoms), pd.read_csv(phantoms).set_index("image")):
        assert qx.train(given, out=study.path, dry_run=True, **quick).tasks == 0
    assert qx.train(data, out=study.path, dry_run=True, **quick | {"folds": None}).tasks == 0
    with pytest.raises(qx.QuanvexError, match="The DataFrame has no column that is plainly the label"):
        qx.dataset(pd.read_csv(phantoms)[["image"]])


def arrays_of(data, phantoms):
    images = np.stack([np.asarray(Image.open(phantoms.parent / name)) for name in data.table["image"]])
    return images, data.table["label"], data.table["patient"]


def test_arrays_train_and_predict_as_their_files_do(study, data, phantoms, quick, tmp_path):
    images, labels, patients = arrays_of(data, phantoms)
    run = qx.train((images, labels, patients), out=tmp_path / "run", **quick)
    expected = study.experiments[0].model.predictions.probabilities[0]
    np.testing.assert_allclose(run.experiments[0].model.predictions.probabilities[0], expected, atol=1e-5)
    model = qx.load(run.path)
    from_files = model.predict([phantoms.parent / name for name in data.table["image"][:2]]).filter(like="p_")
    np.testing.assert_allclose(model.predict(images[:2]).filter(like="p_"), from_files, atol=1e-6)
    shutil.rmtree(qx.dataset(images, labels, quiet=True).table.attrs["root"])
    assert qx.train((images, labels, patients), out=run.path, dry_run=True, **quick).tasks == 0
    by_number = pd.DataFrame({"image": range(54), "predicted": data.labels})
    found = qx.compare((images, labels, patients), [by_number, run], out=tmp_path / "compared", quiet=True)
    assert found.table["Accuracy, %"][0] == 100


@pytest.mark.parametrize(
    "change",
    [
        lambda images: torch.from_numpy(images)[:, None] / 255,
        lambda images: (images[..., None].repeat(3, 3) - 100.0) / 7,
        lambda images: list(images.astype(np.uint16) * 200),
    ],
)
def test_arrays_of_any_layout_and_range_give_the_same_pixels(change, data, phantoms):
    images, _, patients = arrays_of(data, phantoms)
    found = qx.dataset(change(images), data.labels.astype(float)[:, None], patients, quiet=True)
    assert found.classes == ["0", "1", "2"]
    np.testing.assert_allclose(found.pixels(size=16), data.pixels(size=16), atol=1e-4)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((np.zeros((4, 64)), [0, 1, 0, 1]), r"shape \(N, H, W\)"),
        ((np.zeros((4, 8, 8)), [0, 1]), r"labels need the shape \(4,\)"),
        ((np.zeros((4, 8, 8)), [0, 1, np.nan, 1]), "labels in the rows 2 are empty"),
        ((np.full((2, 8, 8), np.nan), [0, 1]), "rows 0, 1 hold NaN"),
        (([np.zeros((8, 8)), np.zeros((9, 9))], [0, 1]), "same shape"),
        (np.zeros((4, 8, 8)), "needs its labels"),
        (7, "DATA is a path"),
    ],
)
def test_arrays_that_are_no_data(given, message):
    with pytest.raises(qx.QuanvexError, match=message):
        qx.dataset(given)


def test_split_writes_a_label_table_with_the_folds_of_train(study, phantoms, tmp_path, command):
    assert command("split", phantoms, "--folds", 3, "--out", tmp_path / "folds.csv").ok
    table = pd.read_csv(tmp_path / "folds.csv", dtype=str)
    assert list(table) == ["image", "label", "patient", "group", "fold"]
    assert {name: rows.tolist() for name, rows in table.groupby("fold").indices.items()} == {
        name: fold["test"] for name, fold in study.folds.items()
    }
    assert folds_of(tmp_path / "folds.csv") == study.folds
    shutil.copy(phantoms, tmp_path / "labels.csv")
    assert "was not written by this command" in command("split", phantoms, "--out", tmp_path / "labels.csv").err


def test_split_leaves_out_what_would_leak_into_a_supplied_test_set(two, tmp_path):
    supplied = two.table.drop(columns="group").assign(split=np.where(two.table["age"] < 9, "test", "train"))
    table = qx.split(supplied, out=tmp_path / "folds.csv", quiet=True)
    assert len(table) == 39  # The fifth patient has one test image.
    assert table.groupby("patient")["fold"].nunique().max() == 1
    assert table["fold"].value_counts()["test"] == 9
    (fold,) = qx.dataset(tmp_path / "folds.csv", quiet=True).folds()
    assert set(table["fold"][fold.val]) == {"val"}
    found = compared(qx.dataset(supplied, quiet=True), scores_for(two, 2), tmp_path / "compared")
    assert found.results["data"]["samples"] == 9
    assert "31 of its images lie outside the test set" in found.report.read_text()


@pytest.fixture(scope="module")
def judged(phantoms, quick, tmp_path_factory):
    return qx.train(phantoms, out=tmp_path_factory.mktemp("judged") / "run", **quick | {"seeds": [0, 1, 2]})


@pytest.mark.parametrize("form", ["file", "shuffled", "run", "a file each"])
def test_a_runs_own_predictions_give_its_intervals_and_p_values(form, judged, phantoms, tmp_path):
    table = pd.read_csv(judged.path / "predictions.csv")
    given = {
        "file": judged.path / "predictions.csv",
        "shuffled": pd.concat([table[:1], table[1:].sample(frac=1, random_state=0)]),
        "run": judged,
        "a file each": dict(list(table.groupby("model", sort=False))),
    }[form]
    found = qx.compare(phantoms, given, out=tmp_path, quiet=True).results
    metrics_by_model = {model["model"]: model["metrics"] for model in found["models"]}
    for model in judged.results["models"]:
        expected = pd.json_normalize(model["metrics"]).drop(columns=["sensitivity", "specificity", "precision", "f1"])
        pd.testing.assert_frame_equal(pd.json_normalize(metrics_by_model[model["model"]])[list(expected)], expected)
        assert metrics_by_model[model["model"]]["f1"] == model["metrics"]["f1"]
    tests = {test["control"].removeprefix("hqcnn:"): test for test in found["comparisons"]}
    for expected in judged.results["comparisons"]:
        for key in ("difference", "low", "high", "p", "p_holm", "verdict", "auc"):
            assert tests[expected["control"]][key] == pytest.approx(expected[key])
    assert found["verdicts"][0]["circuit"] == judged.results["verdicts"][0]["circuit"]


def test_scores_agree_with_scikit_learn_and_the_page_is_safe_to_pass_on(two, tmp_path):
    table = scores_for(two, 3)
    found = qx.compare(two, {"<b>mine": table, "theirs": scores_for(two, -1, seed=1)}, out=tmp_path, quiet=True)
    scores, called = found.result.field.models[0].scores, table["p_tumour"] > 0.5
    assert scores.auc.value == pytest.approx(metrics.roc_auc_score(two.labels, table["p_tumour"]))
    assert scores.balanced_accuracy.value == pytest.approx(metrics.balanced_accuracy_score(two.labels, called))
    assert scores.brier.value == pytest.approx(metrics.brier_score_loss(two.labels, table["p_tumour"]))
    assert found.comparisons["theirs"].verdict == "better"
    text = found.report.read_text() + (tmp_path / "results.json").read_text()
    assert "cannot vouch for its split" in text
    assert "phantom0" not in text
    assert "<b>mine" not in found.report.read_text()
    assert (tmp_path / "report/comparisons.tex").is_file()


def as_excel_saves_it(table, path):
    table.to_csv(path / "mine.csv", sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n", index=False)
    return path / "mine.csv"


def as_workbook(table, path):
    table.to_excel(path / "mine.xlsx", index=False, startrow=2)
    return path / "mine.xlsx"


def with_names(change):
    return lambda table, path: table.assign(image=table["image"].map(change))


def with_columns(**columns):
    return lambda table, path: table[["image"]].assign(
        **{name: make(table["p_tumour"]) for name, make in columns.items()}
    )


@pytest.mark.parametrize(
    "change",
    [
        as_excel_saves_it,
        as_workbook,
        lambda table, path: table[::-1].rename(columns={"image": "File Name", "p_tumour": "Prob (Tumour)"}),
        lambda table, path: table.rename(columns={"p_normal": "prob_0", "p_tumour": "prob_1"}),
        lambda table, path: table.rename(columns={"p_normal": "normal", "p_tumour": "tumour"}),
        with_names(lambda name: "D:\\lab\\" + name.replace("/", "\\").upper()),
        with_names(lambda name: name.removeprefix("images/").removesuffix(".png")),
        with_names(lambda name: "/content/" + name.removeprefix("images/")),
        lambda table, path: table.rename(
            columns={"image": "Filenames", "p_normal": ".pred_normal", "p_tumour": ".pred_tumour"}
        ),
        lambda table, path: (
            table.set_index("image").rename_axis(None).assign(y_pred=lambda rows: rows["p_tumour"] > 0.5)
        ),
        with_columns(score=lambda p: p),
        with_columns(y_pred=lambda p: p),
        with_columns(p_normal=lambda p: 1 - p),
        with_columns(logit=logit),
        with_columns(probability=lambda p: (100 * p).astype(str) + " %"),
        with_columns(p_normal=lambda p: 100 - 100 * p, p_tumour=lambda p: 100 * p),
        with_columns(logit_0=lambda p: 5 + 0 * p, logit_1=lambda p: 5 + logit(p)),
    ],
)
def test_a_table_as_users_save_it_gives_the_same_scores(change, two, tmp_path, monkeypatch):
    monkeypatch.setattr("quanvex.workflows.compare.comparison_sheet", lambda result: ("", {}, {}))
    table = scores_for(two, 1)
    predictions = compared(two, change(table, tmp_path), tmp_path / "out").result.field.models[0].predictions
    np.testing.assert_allclose(predictions.probabilities[0], table.filter(like="p_"), atol=1e-9)


@pytest.mark.parametrize("answers", [["Normal", "TUMOUR "], [0, 1], [0.0, 1.0]])
def test_classes_alone_have_no_auc(answers, two, tmp_path):
    called = (scores_for(two, 1)["p_tumour"] > 0.5).astype(int)
    found = compared(two, two.table[["image", "label"]].assign(prediction=np.array(answers)[called]), tmp_path)
    scores = found.result.field.models[0].scores
    assert scores.accuracy.value == pytest.approx(metrics.accuracy_score(two.labels, called))
    assert (scores.auc.value, scores.brier.value, found.comparisons["theirs"].auc) == (None, None, None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop(index=3), "lacks 1 of the 40 test images: images/phantom001_1.png"),
        (lambda table: pd.concat([table, table[3:4]]), "repeats images/phantom001_1.png, the first in the rows 5, 42"),
        (lambda table: table.replace("images/phantom001_1.png", "x.png"), "1 image.* the data lacks: 'x.png'"),
        (lambda table: pd.concat([table.assign(seed=0), table[1:].assign(seed=7)]), "seed 7, lacks 1 of"),
        (lambda table: table.assign(p_tumour=table["p_tumour"].where(table.index != 3)), "row 5: 'p_tumour' holds ''"),
        (lambda table: table.assign(label="tumour"), "20 row.* another label"),
        (lambda table: table[["image"]].assign(predicted="cyst"), "predicted class is 'cyst'"),
        (lambda table: table[["image"]].assign(label="normal"), "needs a column for each class"),
        (lambda table: table[["image"]].assign(score=100 * table["p_tumour"]), "runs from"),
        (
            lambda table: table.rename(columns={"p_normal": "prob.1", "p_tumour": "prob.2"}),
            "'prob.2' is the score of no",
        ),
        (lambda table: table.assign(label=["?", *["tumour"] * 39]), "another label"),
        (lambda table: table.assign(prob_tumour=1), "could each be the score"),
        (
            lambda table: table[["image"]].assign(
                score=table.filter(like="p_").max(axis=1), predicted=(table["p_tumour"] > 0.5).astype(int)
            ),
            "may be a confidence",
        ),
    ],
)
def test_a_table_that_cannot_be_scored_is_refused_with_its_cause(change, message, two, tmp_path):
    with pytest.raises(qx.QuanvexError, match=message):
        compared(two, change(scores_for(two, 1)), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_one_score_needs_to_say_whose_it_is(two, tmp_path):
    unclear = qx.dataset(two.table.replace({"normal": "left", "tumour": "right"}), quiet=True)
    tables = [scores_for(two, skill)[["image", "p_tumour"]].rename(columns={"p_tumour": "score"}) for skill in (9, 0)]
    with pytest.raises(qx.QuanvexError, match="could be the score of left or of right"):
        qx.compare(unclear, tables, out=tmp_path, quiet=True)
    assert qx.compare(unclear, tables, out=tmp_path, positive="right", quiet=True).table["AUC"][0] == 1


def test_folds_are_checked_for_patients_and_copies(two, phantoms, tmp_path):
    by_patient, by_image = two.table["group"] % 4, two.table.index % 2
    clean = compared(two, scores_for(two, 1).assign(fold=by_patient), tmp_path / "clean")
    assert not clean.result.field.leaks
    leaky = compared(two, scores_for(two, 1).assign(fold=by_image), tmp_path / "leaky")
    assert "40 of 40 test images share a group with images outside their fold: 40 their patient" in repr(leaky)
    assert "The split of mine leaks." in leaky.report.read_text()
    assert (leaky.comparisons["theirs"].judged, leaky.result.verdict.best_answer) == (False, "No verdict.")

    folder = shutil.copytree(two.table.attrs["root"], tmp_path / "copied")
    Image.open(folder / two.table["image"][0]).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(
        folder / two.table["image"][4]
    )
    copied = qx.dataset(folder, quiet=True)
    found = compared(copied, scores_for(copied, 1).assign(fold=by_patient), tmp_path / "copies")
    assert "0 their patient, and 2 a copy" in found.results["models"][0]["leak"]


def test_no_model_is_scored_on_its_training_rows_and_a_run_is_checked_against_the_datas_patients(two, quick, tmp_path):
    half = scores_for(two, 1).assign(split=np.where(two.table.index < 20, "train", "test"))
    with pytest.raises(qx.QuanvexError, match="marks 20 of the test images as its training"):
        qx.compare(
            two, [scores_for(two, 1).assign(fold=two.table["group"] % 2), half], out=tmp_path / "out", quiet=True
        )
    run = qx.train(two.table[["image", "label"]], out=tmp_path / "run", **quick)
    assert "among its training images" in compared(two, run, tmp_path / "out").result.field.leaks["mine"]


def test_the_command_mixes_tables_and_runs_and_keeps_edits(judged, data, phantoms, tmp_path, command):
    table = qx.split(phantoms, folds=3, out=tmp_path / "folds.csv", quiet=True)
    table.assign(predicted=table["label"]).to_csv(tmp_path / "oracle.csv", index=False)
    arguments = ["compare", phantoms, tmp_path / "oracle.csv", judged.path, "--out", tmp_path / "out"]
    assert "Is oracle the best model? Yes" in command(*arguments).out
    (test,) = json.loads((tmp_path / "out/results.json").read_text())["comparisons"]
    assert test["control"] == "run"
    assert test["difference"] == pytest.approx(1 - judged.experiments[0].model.balanced_accuracy)
    assert "Is a the best" in command(*arguments, "--name", "a", "--name", "b").out
    (tmp_path / "out/report/scores.csv").write_text("edited")
    assert "was edited" in command(*arguments).err
    assert "holds other files" in command(*arguments[:-1], judged.path).err
    assert "needs two models" in command("compare", phantoms, tmp_path / "oracle.csv", "--out", tmp_path / "one").err
