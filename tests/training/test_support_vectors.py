import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC
from torch import nn

import quanvex as qx
from quanvex.plans import SupportVectors
from quanvex.training.learner import FoldData


def fitted(head, learner, x, labels, train):
    rows = np.arange(len(x))
    learner.fit(head, FoldData(x.__getitem__, labels, rows[:train], rows[train:], torch.device("cpu")))
    return head.eval()


@pytest.mark.parametrize("classes", [2, 3])
def test_the_machine_is_scikit_learn_s_and_survives_saving(classes):
    x = torch.randn(200, 3)
    labels = np.digitize(x.square().sum(1), [2.0, 4.0][: classes - 1])

    def head():
        return nn.Sequential(qx.nn.Bandwidth(), qx.nn.KernelMachine(classes, "rbf"))

    reloaded = head()
    reloaded.load_state_dict(fitted(head(), SupportVectors(scales=[0.5], costs=[3]), x, labels, 150).state_dict())
    reference = OneVsRestClassifier(SVC(C=3, gamma=0.25, class_weight="balanced")).fit(x[:150].numpy(), labels[:150])
    found = reloaded(x).detach()
    np.testing.assert_allclose(
        found[:, 1] if classes == 2 else found, reference.decision_function(x.numpy()), atol=5e-3
    )


def test_the_scale_is_chosen_so_that_a_quantum_kernel_works_and_a_rare_class_is_kept(monkeypatch):
    """One RY for each input has the kernel prod cos(d / 2)^2, which at the scale 1 wraps these inputs many times."""
    monkeypatch.setattr("quanvex.training.support_vectors.MOST_ROWS_TO_CHOOSE", 40)
    monkeypatch.setattr("quanvex.training.support_vectors.MOST_ROWS", 100)
    x, symbols = 20 * torch.randn(900, 2), qx.inputs(2)
    labels, circuit = (x[:, 0] > 30).long().numpy(), qx.Circuit(2).ry(symbols[0], 0).ry(symbols[1], 1)
    head = nn.Sequential(qx.nn.Bandwidth(), qx.nn.StateLayer(circuit), qx.nn.KernelMachine(2, "overlap"))
    fitted(head, SupportVectors(), x[:600], labels[:600], 400)
    assert head[0].scale <= 1 / 16
    assert len(head[2].support) <= 100
    assert roc_auc_score(labels[600:], head(x[600:])[:, 1].detach()) > 0.98
