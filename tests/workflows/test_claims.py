"""The direction of every claim, and the rules that judge them, on made-up results."""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import quanvex as qx
from quanvex.papers import Claim, DataSummary, Gradients, Judgement, TrainedSetups
from quanvex.papers.findings import FAILED, HELD, NOT_SEEN, NOT_SHOWN, SEEN, UNTESTED, WITHIN
from quanvex.papers.judging import fewer_epochs, higher_over_seeds, in_one_run, reaches
from quanvex.papers.paper import ModalitySummary
from quanvex.recipes.cv_qnn.claims import Shape
from quanvex.recipes.cv_qnn.plateau import Plateau, through_every_gate
from quanvex.recipes.papers import PAPERS
from quanvex.stats.comparison import Contrast, compare
from quanvex.stats.predictions import Predictions
from quanvex.stats.resampling import score
from quanvex.stats.seeds import t_test

SEEDS, LABELS = 6, np.arange(600) % 3
CHENG = {"glioma": 1426, "meningioma": 708, "pituitary tumor": 930}


def summary(counts=CHENG, suffix=".mat"):
    return DataSummary(counts, {"": ModalitySummary(sum(counts.values()), 708, 512)}, False, frozenset([suffix]))


def member(accuracy, *, pace=3, weights=15_000_000):
    """Make a model that is right so often, and whose validation accuracy rises to that over about `pace` epochs."""
    random = np.random.default_rng(round(1000 * accuracy))
    predicted = np.where(random.random((SEEDS, len(LABELS))) < accuracy, LABELS, (LABELS + 1) % 3)
    predictions = Predictions(LABELS, np.arange(len(LABELS)), np.eye(3)[predicted], predicted)
    curves = accuracy * (1 - np.exp(-np.arange(1, 101) / (pace + np.arange(SEEDS)[:, None] / 4)))
    return SimpleNamespace(
        predictions=predictions,
        scores=score(predictions),
        per_seed=lambda metric: predictions.per_seed()[metric],
        at_kept_epoch=lambda measure: accuracy + random.normal(0, 1e-3, SEEDS),
        curves=lambda measure: curves,
        weight_counts=SimpleNamespace(head=weights),
        seconds=SimpleNamespace(per_epoch=1),
        name="classical",
        plan=SimpleNamespace(branches=[SimpleNamespace(modality=name) for name in ("ct", "xray")]),
    )


def experiment(model, control):
    """Make an experiment in which every control is this one."""
    (comparison,) = compare([Contrast(model.predictions, control.predictions)])
    per_epoch = [t_test(*epoch) for epoch in zip(model.curves("").T, control.curves("").T, strict=True)]
    return SimpleNamespace(
        model=model,
        twin=control,
        member=lambda name: model if name == "adaptive-hqcnn" else control,
        comparisons=defaultdict(lambda: comparison),
        seed_tests=defaultdict(lambda: SimpleNamespace(per_epoch=per_epoch)),
    )


def verdicts(paper, data, made_up, external=None):
    trained = TrainedSetups({key: made_up(key[0]) for key in paper.setups(data)})
    trained.external = dict.fromkeys(["paper", "honest"], external) if external else {}
    judged = {}
    for claim in paper.claims(data, trained):
        both = {claim.paper.verdict, claim.honest.verdict}
        (judged[claim.text],) = both - {UNTESTED} or both
    return judged


@pytest.fixture(params=[HELD, FAILED])
def expected(request):
    return request.param


@pytest.fixture
def favoured(expected):
    """What the paper favours, and what it does not. They change places where its claims are to fail."""
    return [member(0.995), member(0.55, pace=15)][:: 1 if expected == HELD else -1]


def test_the_claims_of_khan(expected, favoured):
    ring, others = experiment(*favoured), experiment(*favoured[::-1])
    found = verdicts(PAPERS["hqcnn"]({}, quick=False), summary(), lambda name: ring if name == "ring" else others)
    assert list(found.values()) == [expected] * 5


def test_the_claims_of_ajlouni(expected):
    if expected == HELD:
        adaptive = experiment(member(0.995), member(0.8, pace=10))
        plain = experiment(member(0.9, pace=15), member(0.7, pace=25))
    else:
        adaptive = experiment(member(0.55, pace=15), member(0.8, pace=10))
        plain = experiment(member(0.9), member(0.7))
    paper = PAPERS["adaptive-hqcnn"]({}, quick=False)
    found = verdicts(paper, summary(), lambda name: adaptive if name[1] == "adaptive" else plain)
    assert found.pop("An epoch on a CPU takes less time than the CNN's") == UNTESTED
    assert list(found.values()) == [expected] * 8


def test_ajlouni_is_not_judged_against_a_small_cnn():
    behind = experiment(member(0.55, pace=15), member(0.99, weights=141_000))
    found = verdicts(PAPERS["adaptive-hqcnn"]({}, quick=False), summary(), lambda name: behind)
    assert [verdict for text, verdict in found.items() if "than the CNN" in text or "leads" in text] == [UNTESTED] * 4


def test_the_claims_of_martis(expected, favoured):
    ours, others = experiment(*favoured), experiment(*favoured[::-1])

    def made_up(name):
        return ours if name[1] in ("repvgg", 1024, "fusion-vqc") else others

    assert list(verdicts(PAPERS["fusion-vqc"]({}, quick=False), summary(), made_up).values()) == [expected] * 6


def test_the_claims_of_sonawane(expected):
    best, narrow = Shape(4, 5), Shape(2, 10)
    shapes = [best, narrow.with_full_layer, narrow, narrow._replace(depth=2), Shape(2, 5)]
    aucs = dict(
        zip(shapes, [0.995, 0.9, 0.85, 0.852, 0.5] if expected == HELD else [0.5, 0.55, 0.6, 0.9, 0.9], strict=True)
    )
    usual, paper = member(0.7), PAPERS["cv-qnn"]({}, quick=False)
    wide = Gradients(1e-60 if expected == HELD else 1e-5, 0, 0, 1e-30, 0.1)
    paper._plateau = Plateau(wide, wide, Gradients(1e-5, 0, 0, 0.9, 1e-5))
    made_up = {shape: experiment(member(auc), usual) for shape, auc in aucs.items()}
    others, external = experiment(usual, usual), member(1 if expected == HELD else 0.5).scores
    found = verdicts(paper, summary({"a": 50, "b": 50}), lambda shape: made_up.get(shape, others), external)
    assert list(found.values()) == [expected] * 11


def test_gradients_that_fall_only_so_far_decide_nothing():
    wide = Gradients(1e-9, 0, 0, 1e-3, 1e-4)
    assert Plateau(wide, wide, Gradients(1e-4, 0, 0, 1, 1e-4)).judgement().verdict == NOT_SHOWN


def test_the_wide_encoding_takes_every_input_through_every_kind_of_gate():
    circuit = through_every_gate(0.1)
    assert (circuit.n_inputs, circuit.n_weights) == (1024, 64)
    assert {gate.name for gate in circuit.gates[:19]} == {"squeeze", "beamsplit", "rotate", "displace", "kerr"}


@pytest.mark.parametrize(
    ("settings", "data", "differences"),
    [
        ({}, summary(), []),
        ({}, summary(suffix=".jpg"), ["the data"]),
        ({}, summary(CHENG | {"glioma": 60}), ["the data"]),
        ({"image_size": 8}, summary(), ["image_size is 8, in place of 128"]),
    ],
)
def test_a_claim_fails_only_on_the_papers_own_data_model_size_and_split(settings, data, differences):
    found = PAPERS["hqcnn"](settings, quick=False).differences(data)
    assert found == differences
    claim = Claim("", Judgement(FAILED, ""), Judgement(FAILED, "")).as_published(found, is_testable=True)
    assert (claim.paper.verdict, claim.honest.verdict) == (NOT_SEEN if differences else FAILED, NOT_SEEN)


def test_what_a_substitute_and_a_question_of_ours_are_told():
    claim = Claim("", Judgement(WITHIN, ""), Judgement(NOT_SHOWN, "")).as_published(["the data"], is_testable=True)
    assert (claim.paper.verdict, claim.honest.verdict) == (SEEN, NOT_SHOWN)
    ours = Claim("", Judgement(HELD, ""), Judgement(FAILED, ""), is_ours=True).as_published(["x"], is_testable=True)
    assert (ours.paper.verdict, ours.honest.verdict, ours.differences) == ("Yes", "No", [])
    assert all(PAPERS[name]({}, quick=False).reconstructed for name in PAPERS if name != "hqcnn")


@pytest.mark.parametrize(("truth", "theirs", "ours"), [(0.9147, 919, 919), (0.98, 1307, 7023), (0.9, 31, 600)])
def test_a_true_figure_seldom_fails(truth, theirs, ours):
    random, failed, failed_if_exact = np.random.default_rng(0), [], []
    for published, right in zip(random.binomial(theirs, truth, 400), random.binomial(ours, truth, 400), strict=True):
        interval = qx.Interval(right / ours, *stats.binomtest(right, ours).proportion_ci(method="wilson"))
        failed.append(reaches(published / theirs, theirs, interval).verdict == FAILED)
        failed_if_exact.append(interval.high < published / theirs)
    assert np.mean(failed) < 0.045 < np.mean(failed_if_exact)


def test_a_figure_from_one_run_may_stray_as_our_seeds_do():
    estimate = qx.Interval(0.90, 0.88, 0.92)
    assert [reaches(figure, 1000, estimate).verdict for figure in (0.85, 0.925, 0.95)] == [HELD, WITHIN, FAILED]
    assert reaches(0.95, 1000, estimate, np.array([0.87, 0.9, 0.93])).verdict == WITHIN


@pytest.mark.parametrize(
    ("margins", "verdict"),
    [
        ([1, 1, 1, 1, -9, -9], HELD),
        ([1, -9, -9, -9, -9, -9], WITHIN),
        ([-0.1, -1, -2, -3, -4, -5], NOT_SHOWN),
        ([-8, -9, -9, -9, -9, -10], FAILED),
        ([-9], NOT_SHOWN),
    ],
)
def test_a_single_seeds_result_is_not_judged_by_a_mean(margins, verdict):
    assert in_one_run(np.array(margins, float), "").verdict == verdict


def test_the_rules_over_seeds():
    low = np.linspace(0.8, 0.9, 6)
    high = low + np.linspace(0.001, 0.002, 6)
    pairs = [(high, low), (low, high), (high[:5], low[:5])]
    assert [higher_over_seeds(*pair).verdict for pair in pairs] == [HELD, FAILED, UNTESTED]
    few, many = np.array([5.0, 6, 7]), np.array([20.0, 21, 25])
    pairs = [(few, many), (many, few), (few, few + 1)]
    assert [fewer_epochs(*pair, 30).verdict for pair in pairs] == [HELD, FAILED, NOT_SHOWN]


@pytest.mark.parametrize(("samples", "momentum"), [(3064, 0.01), (300, 0.1)])
def test_hqcnn_has_the_batch_norm_of_keras_where_it_has_time_to_settle(samples, momentum):
    plan = qx.recipes.Hqcnn(separable_convolutions=1).plan(qx.plans.Problem(["a", "b"], samples))
    norms = [layer.build() for layer in plan.head if "BatchNorm" in layer.kind]
    assert [(norm.eps, norm.momentum) for norm in norms] == [(1e-3, momentum)] * 4
