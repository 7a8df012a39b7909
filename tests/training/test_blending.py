"""The committee and its learner, against scikit-learn and on data whose best expert is known."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler
from torch import nn

import quanvex as qx
from quanvex.plans import Blending, Descent, Problem, backbone, dense
from quanvex.training.blending import best_shares
from quanvex.training.learner import FoldData

ROWS, TOKENS, WIDTH = 400, 16, 6


def fitted(tokens, labels, members=2, groups=None, epochs=12):
    """Train a committee on the first 300 rows, of which 50 validate."""
    committee = qx.nn.Committee(TOKENS, WIDTH, int(labels.max()) + 1, members)
    committee.fit(tokens[:300])
    known = np.where(np.arange(ROWS) < 300, labels, -1)
    groups = np.arange(ROWS) if groups is None else groups
    data = FoldData(tokens.__getitem__, known, np.arange(50, 300), np.arange(50), torch.device("cpu"), groups=groups)
    learner = Blending(epochs=epochs, batch_size=32, learning_rate=0.004, keep="last", balanced=True, cnn_epochs=0)
    return committee.eval(), learner.fit(nn.Sequential(committee), data).held_out


def auc_of(committee, tokens, labels):
    with torch.no_grad():
        return roc_auc_score(labels[300:], committee.eval()(tokens[300:])[:, 1])


def test_a_local_sign_goes_to_the_poolings_and_a_faint_global_one_to_the_regression():
    labels, noise = np.arange(ROWS) % 2, torch.randn(ROWS, TOKENS, WIDTH)
    local = noise.clone()
    local[labels == 1, 3, 0] += 5  # The mean token cannot see this, since another token takes it back.
    local[labels == 1, 9, 0] -= 5
    committee, _ = fitted(local, labels)
    assert committee.shares[1] > 0.5
    assert auc_of(committee, local, labels) > 0.97
    faint = noise + 0.15 * torch.from_numpy(labels)[:, None, None]
    committee, _ = fitted(faint, labels, epochs=40)
    assert committee.shares[0] > 0.5


def test_held_out_outputs_know_nothing_of_their_own_labels_nor_their_groups():
    generator, groups = np.random.default_rng(0), np.arange(ROWS) // 5
    labels = generator.integers(2, size=ROWS // 5)[groups]
    tokens = torch.randn(ROWS // 5, TOKENS, WIDTH)[groups] + 0.01 * torch.randn(ROWS, TOKENS, WIDTH)
    committee, held_out = fitted(tokens, labels, members=4, groups=groups, epochs=30)
    with torch.no_grad():
        learned = committee.poolings[0].eval()(tokens[50:300]).diff()[:, 0]
    assert roc_auc_score(labels[50:300], learned) > 0.95
    assert set(range(50)) < set(held_out.rows)
    of_poolings = held_out.outputs[:, 1] + held_out.outputs[:, 5]
    assert roc_auc_score(labels[held_out.rows], of_poolings) < 0.75


@pytest.mark.parametrize("classes", [2, 3])
def test_the_regression_alone_is_scikit_learns_at_one_of_its_penalties(classes):
    labels = np.arange(ROWS) % classes
    tokens = torch.randn(ROWS, TOKENS, WIDTH) + 0.2 * torch.eye(WIDTH)[labels][:, None]
    committee, _ = fitted(tokens, labels, members=0)
    means = tokens.mean(1).numpy()
    features = StandardScaler().fit(means[:300]).transform(means)
    with torch.no_grad():
        found = committee.regression(tokens[300:]).softmax(1).numpy()
    gaps = []
    for cost in (3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1):
        model = LogisticRegression(C=cost, class_weight="balanced").fit(features[:300], labels[:300])
        gaps.append(np.abs(model.predict_proba(features[300:]) - found).max())
    assert min(gaps) < 0.005


@pytest.mark.parametrize("seed", range(4))
def test_the_shares_are_near_those_with_the_best_auc(seed):
    generator = np.random.default_rng(seed)
    labels, skills = generator.integers(2, size=3000), generator.uniform(0, 1.5, 2)
    scores = skills * labels[:, None] + generator.normal(size=(3000, 2))
    shares = best_shares(np.stack([0 * scores, scores], 2), labels, np.arange(3000))
    best = max(roc_auc_score(labels, scores @ [share, 1 - share]) for share in np.linspace(0, 1, 41))
    assert shares.sum() == pytest.approx(1)
    assert roc_auc_score(labels, scores @ shares) > best - 0.002


@pytest.mark.parametrize(("rare", "common", "share"), [(3, 3, 1.0), (4, 400, 1.0), (50, 50, 0.2)])
def test_few_rows_of_a_class_leave_the_blend_to_the_regression(rare, common, share):
    labels = np.repeat([1, 0], [rare, common])
    scores = np.stack([-labels, labels], 1) + np.random.default_rng(0).normal(0, [0.01, 0.001], (len(labels), 2))
    shares = best_shares(np.stack([0 * scores, scores], 2), labels, np.arange(len(labels)))
    assert share <= shares[0] <= share + 0.2


def test_with_a_rare_class_no_time_goes_into_the_other_experts():
    labels = (np.arange(ROWS) % 50 == 7).astype(int)
    committee, _ = fitted(torch.randn(ROWS, TOKENS, WIDTH), labels)
    assert committee.shares.tolist() == [1, 0]
    assert not committee.poolings[0].pool.position.any()


def test_an_anchor_keeps_a_head_at_its_inputs_against_a_few_wrong_labels():
    inputs, rows = torch.randn(8, 2), np.arange(8)
    data = FoldData(inputs.__getitem__, inputs.argmin(1).numpy(), rows, rows, torch.device("cpu"))
    agreements = []
    for anchor in (0, 1000):
        head = dense(2, 2)[0].build()
        Descent(epochs=80, batch_size=8, learning_rate=0.05, keep="last", anchor=anchor).fit(head, data)
        agreements.append((head(inputs).argmax(1) == inputs.argmax(1)).float().mean())
    assert agreements[0] < 0.2 < 0.8 < agreements[1]


def test_the_cnns_get_the_image_that_the_backbone_got():
    images = torch.rand(2, 3, 64, 64)
    maps = backbone("test_resnet", 64, two_depths=True, pixels=64).build().eval()(images)
    tokens = qx.nn.Tokens(views=1, grid=16, rounded=True)(maps)
    (cnn,) = qx.nn.Committee(*tokens.shape[1:], classes=2, members=1, pixels=64).eval().cnns
    seen = []
    cnn.stages.register_forward_pre_hook(lambda layer, inputs: seen.append(inputs[0]))
    cnn(tokens)
    torch.testing.assert_close(seen, [images, images.flip(3)], atol=0.5 / 250, rtol=0)


@pytest.mark.parametrize(
    ("settings", "problem", "experts"),
    [
        ({}, {"samples": 780, "image_side": 28, "folds": 1}, (2, 2)),
        ({}, {"samples": 780, "image_side": 512}, (2, 0)),
        ({}, {"samples": 100_000, "image_side": 28, "folds": 1}, (2, 0)),
        ({"effort": "quick"}, {"samples": 780, "image_side": 28}, (1, 0)),
    ],
)
def test_the_rule_for_the_experts(settings, problem, experts):
    plan = qx.recipes.Hybrid(**settings).plan(Problem(["a", "b"], **problem))
    committee = plan.branches[0].tuning.layers[0].build()
    assert (len(committee.poolings), len(committee.cnns)) == experts
