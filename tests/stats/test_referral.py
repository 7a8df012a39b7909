import numpy as np
import pytest

from quanvex.stats.predictions import Predictions
from quanvex.stats.referral import refer


def predictions_of(labels, chances, threshold=0.5):
    chances = np.atleast_2d(chances)
    probabilities = np.stack([1 - chances, chances], 2)
    return Predictions(np.array(labels), np.arange(len(labels)), probabilities, (chances > threshold).astype(int))


def test_the_least_probable_answers_are_referred_first():
    found = refer(predictions_of([0, 0, 1, 1, 0], [0.1, 0.4, 0.35, 0.8, 0.95], threshold=0.3), np.array([0, 0.2, 0.4]))
    np.testing.assert_allclose(found.accuracy, [[3 / 5, 2 / 4, 2 / 3]])
    np.testing.assert_allclose(found.least_probability, [[0.35, 0.4, 0.8]])
    np.testing.assert_allclose(found.lowest_recall, [[1 / 3, 1 / 3, 1 / 3]])


def test_a_calibrated_model_gains_as_the_closed_form_says():
    """The answer's probability is uniform on [1/2, 1], so referring a share s leaves an accuracy of 3/4 + s/4."""
    random, shares = np.random.default_rng(0), np.array([0, 0.2, 0.5])
    chances = random.random(40_000)
    found = refer(predictions_of((random.random(len(chances)) < chances).astype(int), chances), shares)
    assert found.accuracy[0] == pytest.approx(0.75 + shares / 4, abs=0.01)


def test_ties_do_not_follow_the_order_of_the_classes():
    found = refer(predictions_of([1] * 2000 + [0] * 2000, np.ones(4000)), np.array([0.5]))
    assert found.accuracy.item() == pytest.approx(0.5, abs=0.04)
