"""Pooling over slices, against SciPy and on made-up volumes whose telling slices are known."""

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from sklearn.metrics import roc_auc_score
from torch import nn

import quanvex as qx
from quanvex.data.bags import Bags
from quanvex.plans import Blending, Descent, SupportVectors
from quanvex.training.descent import infer, logits_of
from quanvex.training.instances import SliceSampler, pooled, pooled_as_one
from quanvex.training.learner import FoldData

CPU = torch.device("cpu")


@pytest.mark.parametrize("seed", range(4))
def test_pooling_is_the_log_mean_exp_of_centred_logits(seed):
    random = np.random.default_rng(seed)
    bags = Bags(random.integers(1, 30, 6))
    logits = random.normal(size=(bags.instances, 3)) * 10**seed
    parts = np.split(logits - logits.mean(1, keepdims=True), bags.starts[1:])
    expected = [logsumexp(2 * part, 0, b=1 / len(part)) / 2 for part in parts]
    np.testing.assert_allclose(pooled(torch.tensor(logits), bags), expected)
    np.testing.assert_allclose(pooled_as_one(torch.tensor(parts[0]))[0], expected[0])
    assert torch.autograd.gradcheck(
        lambda values: pooled(values, bags), torch.tensor(logits / 10**seed).requires_grad_()
    )


def test_a_draw_is_small_stands_for_the_whole_and_remembers_what_stood_out():
    bags, means = Bags(np.array([500, 20, 3])), []
    sampler, logits = SliceSampler(bags), torch.zeros(523, 2)
    logits[[77, 510], 1] = 9
    for _ in range(1500):
        draw = sampler.draw(np.arange(3))
        sampler.remember(draw, logits[draw.instances])
        means.append(float(draw.counts[:8].numpy() @ draw.instances[:8]) / 500)
    assert draw.bags.sizes.tolist() == [8, 8, 3]
    assert {77, 510} <= set(draw.instances)
    assert np.mean(means) == pytest.approx(249.5, abs=5)


def made_volumes():
    """Volumes of 20 to 200 slices. In every second one, three slices are shifted."""
    bags, labels = Bags(np.random.default_rng(0).choice([20, 40, 200], 160)), np.arange(160) % 2
    features = torch.randn(bags.instances, 4)
    for start in bags.starts[labels == 1]:
        features[start + 5 : start + 8, 0] += 6
    return bags, labels, features


@pytest.mark.parametrize("kind", ["descent", "blending", "support vectors"])
def test_each_learner_finds_three_slices_among_many(kind, monkeypatch):
    monkeypatch.setattr("quanvex.training.support_vectors.MOST_ROWS", 2500)
    (bags, labels, features), descent = made_volumes(), {"epochs": 8, "batch_size": 32, "learning_rate": 0.01}
    head, learner = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 2)), Descent(**descent)
    if kind == "blending":
        head, features = nn.Sequential(qx.nn.Committee(1, 4, 2, members=2), qx.nn.Leading(2)), features[:, None]
        learner = Blending(**descent | {"epochs": 2}, cnn_epochs=0)
    elif kind == "support vectors":
        head = nn.Sequential(qx.nn.Bandwidth(), qx.nn.KernelMachine(2, "rbf"))
        learner = SupportVectors(scales=[0.1, 0.25], costs=[1.0, 10.0])
    known, tested = np.where(np.arange(160) < 120, labels, -1), np.arange(120, 160)
    data = FoldData(
        features.__getitem__, known, np.arange(90), np.arange(90, 120), CPU, None, np.arange(160), bags.sizes
    )
    learner.fit(head, data)
    assert roc_auc_score(labels[tested], logits_of(head, data, tested, 64).diff()[:, 0]) > 0.9
    tops = [infer(head, data.inputs, bags.instances_of([row]), CPU, 64).diff().argmax() for row in tested[1::2]]
    assert np.isin(tops, [5, 6, 7]).mean() > 0.9
