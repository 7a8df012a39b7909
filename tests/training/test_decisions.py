import numpy as np
import pytest
import torch
from scipy import special, stats
from sklearn.metrics import balanced_accuracy_score, recall_score, roc_curve

from quanvex.data.positive import find_positive
from quanvex.nn import BayesianLinear, PhotonReadout
from quanvex.training.calibration import Calibration
from quanvex.training.decisions import Decision, Rule


def decided(decision, probabilities, labels):
    threshold = decision.threshold(probabilities, labels, np.arange(len(labels)))
    return Rule(positive=decision.positive, threshold=threshold)(probabilities)


@pytest.mark.parametrize("seed", range(6))
def test_thresholds_against_the_roc_curve(seed):
    rng, positive = np.random.default_rng(seed), seed % 2
    labels = (rng.random(200) < 0.3).astype(int)
    score = np.round(1 / (1 + np.exp(2 - 2 * labels + rng.normal(size=200))), 2)
    probabilities = np.stack([1 - score, score], 1)
    false, true, _ = roc_curve(labels == positive, probabilities[:, positive], drop_intermediate=False)

    best = Decision(positive=positive)
    predicted = decided(best, probabilities, labels)
    assert balanced_accuracy_score(labels, predicted) == pytest.approx(((1 - false + true) / 2).max())
    wanted = Decision(positive=positive, sensitivity=0.95)
    predicted = decided(wanted, probabilities, labels)
    assert recall_score(labels, predicted, pos_label=positive) >= 0.95
    assert recall_score(labels, predicted, pos_label=1 - positive) == pytest.approx(1 - false[true >= 0.95].min())


@pytest.mark.parametrize(("shifted", "offset"), [(False, 0.0), (True, 3.0)])
def test_calibration_recovers_the_true_probabilities(shifted, offset):
    logits = torch.randn(20_000, 2)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0].numpy()
    distorted = 4 * logits + torch.tensor([0, offset])
    calibration = Calibration(2)
    calibration.fit(distorted, labels, np.bincount(labels) / len(labels) if shifted else None)
    torch.testing.assert_close(calibration(distorted), logits.softmax(1), atol=0.02, rtol=0)


@pytest.mark.parametrize("positives", [1, 5, 50])
def test_the_mean_probability_is_the_prevalence_whatever_the_validation_set_holds(positives):
    """The logits are those of a model that was trained with equal class weights."""
    rng = np.random.default_rng(0)

    def drawn(negatives, positives):
        labels = np.repeat([0, 1], [negatives, positives])
        odds = 2 * rng.normal(2 * labels - 1.0)
        return torch.tensor(np.stack([0 * odds, odds], 1), dtype=torch.float32), labels

    calibration = Calibration(2)
    calibration.fit(*drawn(100, positives), np.array([0.95, 0.05]))
    assert calibration(drawn(19_000, 1000)[0])[:, 1].mean().item() == pytest.approx(0.05, abs=0.02)


def test_dividing_by_the_prevalence_gives_the_best_balanced_accuracy():
    rng = np.random.default_rng(0)
    labels = (rng.random(50_000) < 0.05).astype(int)
    posterior = special.expit(2 * rng.normal(2 * labels - 1.0) + special.logit(0.05))
    predicted = Rule(prevalence=[0.95, 0.05])(np.stack([1 - posterior, posterior], 1))
    assert balanced_accuracy_score(labels, predicted) == pytest.approx(stats.norm.cdf(1), abs=0.01)


@pytest.mark.parametrize("positives", [3, 10, 45, 300])
def test_a_wanted_sensitivity_holds_on_new_patients(positives):
    rng, decision, reached = np.random.default_rng(0), Decision(positive=1, sensitivity=0.95, confidence=0.9), []
    labels = np.repeat([0, 1], [100, positives])
    for _ in range(1000):
        scores = special.expit(rng.normal(3 * labels))
        threshold = decision.threshold(np.stack([1 - scores, scores], 1), labels, np.arange(len(labels)))
        reached.append(stats.norm.sf(special.logit(threshold), loc=3))
    assert np.mean(np.array(reached) >= 0.95) >= 0.86
    assert 0.96 < np.mean(reached) < 0.995


def test_a_threshold_leaves_the_other_classes_to_compete():
    probabilities = np.array([[0.5, 0.3, 0.2], [0.6, 0.35, 0.05], [0.8, 0.15, 0.05]])
    assert Rule([0.7, 0.2, 0.1], positive=2, threshold=0.1)(probabilities).tolist() == [2, 1, 0]


@pytest.mark.parametrize(
    ("classes", "positive"),
    [
        (["cancer", "normal"], "cancer"),
        (["malignant", "normal or benign"], "malignant"),
        (["Effusion", "No Finding"], "Effusion"),
        (["glioma", "notumor"], "glioma"),
        (["COVID", "non-COVID"], "COVID"),
        (["0", "1"], "1"),
        (["abnormal", "normal"], "abnormal"),
        (["HER2_negative", "HER2_positive"], "HER2_positive"),
        (["melanoma", "nevus"], None),
        (["clear_cell_carcinoma", "papillary"], None),
        (["non_small_cell", "small_cell"], None),
        (["luminal", "triple negative"], None),
        (["benign", "normal"], None),
        (["benign", "malignant", "normal"], None),
    ],
)
def test_names_settle_the_positive_class_or_do_not(classes, positive):
    for order in (classes, classes[::-1]):
        assert find_positive(order, None) == (None if positive is None else order.index(positive))
        assert find_positive(order, order[0].upper()) == 0


def test_photon_numbers_become_probabilities():
    photons = torch.tensor([[0.2], [3.0]])
    torch.testing.assert_close(PhotonReadout(0)(photons).softmax(1)[:, :1], 1 - (-photons).exp(), atol=1e-5, rtol=0)
    torch.testing.assert_close(PhotonReadout()(torch.tensor([[1.0, 3, 4]])).softmax(1), torch.tensor([[1, 3, 4]]) / 8)


def test_the_bayesian_head_against_sampling():
    head, x = BayesianLinear(6, 2), 3 * torch.randn(4, 6)
    posterior = torch.distributions.Normal(head.mean.weight, head.log_deviation.exp().reshape(2, 6))
    divergence = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0, 1)).sum()
    torch.testing.assert_close(head.penalty(), divergence)
    drawn = (x @ posterior.sample((20_000,)).mT + head.mean.bias).softmax(2)
    torch.testing.assert_close(head.eval()(x).softmax(1), drawn.mean(0), atol=0.03, rtol=0)
    torch.testing.assert_close(head.uncertainty(x), drawn.std(0)[:, 0], atol=0, rtol=0.3)
