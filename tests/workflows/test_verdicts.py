"""The two questions, the controls that answer them, and the numbers beside them, through whole runs."""

import dataclasses
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from cohorts import Cohort
from scans import save
from sklearn.metrics import balanced_accuracy_score, recall_score

import quanvex as qx
from quanvex.plans import Branch, Plan, Preprocessing, Problem, Tuning, layer
from quanvex.reporting.methods import methods
from quanvex.reporting.page import report_page
from quanvex.study.verdict import compare_with_controls, judge

PROBLEM = Problem(["a", "b", "c"], 600)


def judged(study, **skills):
    """Judge a real experiment's members on simulated predictions with these skills."""
    cohort = Cohort(np.random.default_rng(0), 3000, 3000, slices=False)
    members = [
        dataclasses.replace(member, predictions=cohort.model(*[skills.get(member.name, 0.8)] * 2))
        for member in study.experiments[0].members
    ]
    (comparisons,) = compare_with_controls([members], 0.02)
    verdict = judge(members, comparisons, ["a", "b"], 0.02)
    return dataclasses.replace(study.experiments[0], members=members, comparisons=comparisons, verdict=verdict)


@pytest.mark.parametrize(
    ("skills", "circuit", "best", "best_answer"),
    [
        ({"classical": 0.72, "linear": 0.9}, "helped", "linear", "No, linear is better."),
        ({"hqcnn": 0.9}, "helped", "hqcnn", "Yes, of those trained beside it."),
        ({"classical": 0.9}, "hurt", "classical", "No, classical is better."),
        ({"separable": 0.9}, "equivalent", "separable", "No, separable is better."),
    ],
)
def test_the_twin_answers_for_the_circuit_and_all_controls_for_the_best(study, skills, circuit, best, best_answer):
    verdict = judged(study, **skills).verdict
    assert (verdict.circuit, verdict.best, verdict.best_answer) == (circuit, best, best_answer)


def test_a_row_of_the_table_speaks_of_its_own_model(study):
    run = dataclasses.replace(study, experiments=[judged(study, linear=0.9, classical=0.7)])
    table = run.brief_table.set_index("Model")
    assert table.loc["hqcnn:linear", "Against the quantum model"].startswith("better (+")
    assert table.loc["hqcnn:classical", "Against the quantum model"].startswith("worse (-")
    model, linear = run.table.iloc[0], run.table.set_index("Model").loc["hqcnn:linear"]
    lead = linear["Balanced accuracy, %"] - model["Balanced accuracy, %"]
    assert (linear["Against the quantum model"], linear["Difference, points"]) == ("better", pytest.approx(lead))
    assert 0 < linear["Difference, points, low"] < lead < linear["Difference, points, high"]


def test_the_correction_covers_the_whole_run_and_the_margin_is_kept(phantoms, quick, tmp_path, command):
    options = quick | {"settings": {"image_size": 8, "epochs": 1}, "seeds": [0, 1, 2], "folds": 2, "out": tmp_path}
    alone = qx.train(phantoms, **options)
    assert alone.results["verdicts"][0]["circuit"] == "inconclusive"
    wide = qx.train(phantoms, **options, margin=99)
    assert json.loads((tmp_path / "results.json").read_text())["verdicts"][0]["circuit"] == "equivalent"
    joined = qx.train(phantoms, **options, circuit="tree")
    assert joined.margin == wide.margin == 0.99
    before, after = (run.experiments[0].comparisons["classical"] for run in (alone, joined))
    assert after.p == before.p
    assert after.detectable > before.detectable
    assert "between 0 and 100" in command("train", phantoms, "--out", tmp_path, "--set", "margin=-2").err


@pytest.fixture(scope="module")
def moles(tmp_path_factory):
    """600 small images of which 5% are a little brighter in the middle, with a test set of 200."""
    folder, rng = tmp_path_factory.mktemp("moles"), np.random.default_rng(0)
    labels = np.where(np.arange(600) % 20 == 0, "melanoma", "nevus")
    for number, label in enumerate(labels):
        pixels = rng.uniform(0, 200, (12, 12))
        pixels[4:8, 4:8] += 45 * (label == "melanoma")
        save(folder / f"{number}.png", pixels / 255)
    splits = np.where(np.arange(600) < 400, "train", "test")
    table = pd.DataFrame({"image": [f"{number}.png" for number in range(600)], "label": labels, "split": splits})
    table.to_csv(folder / "labels.csv", index=False)
    return folder


class Small(qx.Recipe):
    circuit: qx.Circuit = qx.circuits.ry_cx_circuit(4, 1)
    epochs: int = 8

    def plan(self, problem):
        head = [layer("Flatten"), layer("BatchNorm1d", 9), layer("Linear", 9, 4), layer("Sigmoid")]
        head += [layer("QuantumLayer", self.circuit), layer("LazyLinear", len(problem.classes))]
        learner = self.descent(balanced=True, learning_rate=0.01)
        return Plan(branches=[Branch(preprocessing=Preprocessing(size=3))], head=head, learner=learner)


OF_MOLES = {"model": Small, "quiet": True, "report": False}


def test_probabilities_follow_the_prevalence_and_answers_do_not(moles, tmp_path):
    table = qx.train(moles, out=tmp_path, folds=3, seeds=[0], **OF_MOLES).predictions
    for _, rows in table.groupby("model"):
        assert rows["p_melanoma"].mean() == pytest.approx(0.05, abs=0.02)
    rows = table.query("model == 'small:linear'")
    assert recall_score(rows["label"], rows["predicted"], pos_label="melanoma") > 0.6
    new = qx.load(tmp_path, model="small:linear").predict(moles)
    assert ((new["p_melanoma"] >= 0.05) == (new["predicted"] == "melanoma")).mean() > 0.99


def test_a_class_that_validation_lacks_does_not_spoil_the_answers(moles, tmp_path):
    table = pd.read_csv(moles / "labels.csv")
    table.loc[(table.index < 100) & (table["label"] == "nevus"), "split"] = "val"
    table.assign(image=f"{moles}/" + table["image"]).to_csv(tmp_path / "labels.csv", index=False)
    run = qx.train(tmp_path / "labels.csv", out=tmp_path / "run", seeds=[0], **OF_MOLES)
    assert run.experiments[0].member("linear").scores.sensitivity[1].value > 0.8
    assert "A validation set has no sample of melanoma" in report_page(run)


def test_a_sensitivity_asks_for_its_class_and_says_when_it_has_too_few(moles, tmp_path):
    options = OF_MOLES | {"out": tmp_path, "settings": {"sensitivity": 0.95}, "seeds": [0, 1]}
    with pytest.raises(qx.QuanvexError, match=r"melanoma, nevus do not say which\. Name it with `positive`"):
        qx.train(moles, **options)
    with pytest.raises(qx.QuanvexError, match="Did you mean 'melanoma'"):
        qx.train(moles, positive="melanona", **options)
    run = qx.train(moles, positive="Melanoma", **options)
    assert run.positive == "melanoma"
    assert run.experiments[0].member("linear").scores.sensitivity[0].value >= 0.9
    assert "takes 45 patients with melanoma in each fold&#39;s validation set, and one has 3" in report_page(run)
    assert qx.train(moles, dry_run=True, **options).tasks == 0  # The run has kept its positive class.

    tested = pd.read_csv(moles / "labels.csv").query("split == 'test'")
    answers = qx.load(tmp_path).predict([moles / name for name in tested["image"]])["predicted"]
    saved = run.results["models"][0]["saved_metrics"]["balanced_accuracy"]["value"]
    assert saved == pytest.approx(balanced_accuracy_score(tested["label"], answers))


def test_a_patient_s_answer_comes_from_all_their_images(phantoms, quick, tmp_path):
    table = pd.read_csv(phantoms)
    table.loc[[0, 3, 6], "label"] = (
        table.loc[[9, 12, 15], "label"].map({"clear": "ring", "ring": "solid", "solid": "clear"}).to_numpy()
    )
    mixed = table.groupby("patient")["label"].nunique().loc[lambda counts: counts > 1].index
    table.assign(image=f"{phantoms.parent}/" + table["image"]).to_csv(tmp_path / "labels.csv", index=False)
    run = qx.train(tmp_path / "labels.csv", out=tmp_path / "run", **quick)
    model, rows = run.experiments[0].model, run.predictions.query("model == 'hqcnn' and patient not in @mixed")
    assert model.patients_with_several_labels == len(mixed) > 0
    means = rows.groupby(["patient", "label"]).mean(numeric_only=True).filter(like="p_")
    truths = np.stack([means.index.get_level_values("label") == name for name in run.classes], 1)
    assert model.patient_scores.brier.value == pytest.approx(np.square(means - truths).sum(axis=1).mean())


def test_folders_are_not_called_patients(phantoms, quick, tmp_path):
    for row in pd.read_csv(phantoms).itertuples():
        (tmp_path / "data" / row.label / row.patient).mkdir(parents=True, exist_ok=True)
        shutil.copy(phantoms.parent / row.image, tmp_path / "data" / row.label / row.patient)
    run = qx.train(tmp_path / "data", out=tmp_path / "run", **quick)
    text = methods(run, run.experiments[0])
    assert "from 18 folders" in text
    assert "All images of a folder" in text
    assert "18 patients" not in text + report_page(run)
    assert (run.results["data"]["patients"], run.results["data"]["stand_ins"]) == (0, ["folder"])


def test_seeds_reach_the_front_end_or_the_report_says_that_they_do_not(
    phantoms, quick, tiny_backbone, tmp_path, monkeypatch
):
    # On so few samples the regression, which has no luck, would answer alone.
    monkeypatch.setattr("quanvex.training.blending.trust_in", lambda *counts: 1.0)
    options = quick | {"jobs": 1, "model": "hybrid", "seeds": [1, 0], "folds": 2, "out": tmp_path}
    run = qx.train(phantoms, **options | {"settings": tiny_backbone | {"front_ends": ["auto", "shared"]}})
    own, shared = (experiment.front_end.predictions.probabilities for experiment in run.experiments)
    assert np.abs(own[0] - own[1]).max() > 1e-3
    np.testing.assert_array_equal(shared[0], shared[1])
    np.testing.assert_array_equal(own[1], shared[1])
    first_screen = report_page(run).partition("<h2")[0]
    assert first_screen.count("leave out the luck of training it") == 1
    assert "The front end alone scores" in first_screen

    shutil.rmtree(tmp_path / "tasks")  # The saved front ends of seed 1 must lie in `model/`.
    assert set(qx.load(tmp_path, variant=run.experiments[0].variant).predict(phantoms)["status"]) == {"ok"}
    text = methods(run, run.experiments[0])
    for fact in ["AdamW", "cosine", "label smoothing 0.1", "mirrored view", "for each fold and seed", "Linear(9, 4)"]:
        assert fact in text
    assert f"({run.experiments[0].twin.weight_counts.head:,} trained weights)" in text


@pytest.mark.parametrize(
    ("recipe", "controls"),
    [
        (qx.recipes.Hybrid, {"random", "front-end"}),
        (qx.recipes.FusionVqc, {"random", "front-end"}),
        (qx.recipes.CvQnn, {"random", "bayesian"}),
    ],
)
def test_recipes_with_a_front_end_have_it_alone_and_a_frozen_circuit(recipe, controls):
    members = {member.name: member for member in recipe(backbone="test_resnet", image_size=32).members(PROBLEM)}
    assert controls <= members.keys()
    frozen = [described.build() for described in members["random"].plan.head]
    assert not any(part.weight.requires_grad for part in frozen if isinstance(part, qx.nn.QuantumLayer))
    assert any(weight.requires_grad for part in frozen for weight in part.parameters())


def test_frozen_front_ends_get_logistic_regression_on_all_their_features():
    problem = dataclasses.replace(PROBLEM, modalities=["ct", "xray"])
    (alone,) = (
        member
        for member in qx.recipes.FusionVqc(backbone="test_resnet", image_size=32, fine_tune=0).members(problem)
        if member.name == "front-end"
    )
    width = qx.plans.output_width(alone.plan.branches[0].layers, (3, 32, 32))
    assert (alone.plan.fitted, alone.plan.head[-1].build().in_features) == ([], 2 * width)


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        (qx.recipes.Hybrid, {"backbone": "test_resnet", "image_size": 32}),
        (qx.recipes.FusionVqc, {"backbone": "test_resnet", "image_size": 32}),
        (qx.recipes.CvQnn, {"backbone": "test_resnet", "image_size": 32}),
        (qx.recipes.AdaptiveHqcnn, {"image_size": 8}),
        (Small, {}),
    ],
)
def test_a_narrow_readout_leaves_the_twin_as_it_was(recipe, settings):
    def twin_shapes(circuit):
        (twin,) = (member for member in recipe(circuit=circuit, **settings).members(PROBLEM) if member.role == "twin")
        return [weight.shape for described in twin.plan.head for weight in described.build().parameters()]

    wide = qx.circuits.ry_cx_circuit(4, 1)
    assert twin_shapes(wide.rebuilt(wide.gates, wide.observables[:1])) == twin_shapes(wide)


def test_a_narrow_circuit_in_a_front_end_gets_a_wide_twin_and_lazy_layers_are_described_in_order():
    class Tuned(qx.Recipe):
        def plan(self, problem):
            wide = qx.circuits.ry_cx_circuit(4, 1)
            layers = [layer("Flatten"), layer("QuantumLayer", wide.rebuilt(wide.gates, wide.observables[:1]))]
            tuning = Tuning(layers=layers, head=[layer("LazyLinear", 3)], learner=self.descent())
            branch = Branch(preprocessing=Preprocessing(size=2), tuning=tuning)
            return Plan(branches=[branch], head=[layer("LazyLinear", 3)], learner=self.descent())

    model, twin, *_ = Tuned().members(PROBLEM)
    assert (model.plan.describe_head(), twin.plan.describe_head()) == ("Linear(1, 3)", "Linear(4, 3)")
    assert ["for the circuit" in of.plan.branches[0].tuning.describe() for of in (model, twin)] == [True, False]
    assert "for the circuit" not in model.plan.learner.describe()


def test_the_twin_of_a_trained_quanvolution_starts_as_average_pooling():
    images = torch.rand(2, 3, 8, 8)
    pooled = qx.nn.PoolingConv2d(3, 6, 2, stride=2, groups=3)(images)[:, ::2]
    torch.testing.assert_close(pooled, torch.nn.functional.avg_pool2d(images, 2))


def test_a_trained_circuit_moves_and_a_frozen_one_does_not(moles, tmp_path):
    (experiment,) = qx.train(moles, out=tmp_path, seeds=[0], **OF_MOLES).experiments
    assert experiment.model.circuit_travel > 0.2
    assert experiment.member("random").circuit_travel is None
