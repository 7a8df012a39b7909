"""Class-weighted logistic regression along a path of penalties, on samples of one instance or of many."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch

from quanvex.data.bags import Bags
from quanvex.training.instances import losses_of

Line = tuple[np.ndarray, np.ndarray]  # the weights (classes, features) and the biases (classes,)

_MOST_STEPS = 30  # of L-BFGS, from the solution at the penalty before
_EVIDENCE_OF_A_BAG = 10  # A sample of many instances counts as so many single ones against the penalty.


def regression_path(
    features: np.ndarray, labels: np.ndarray, bags: Bags, classes: int, costs: Sequence[float]
) -> list[Line]:
    """Return the solution at each cost, which is scikit-learn's C. `features` are the instances'."""
    if len(np.unique(labels)) < 2:
        return [_zeros(classes, features) for _ in costs]
    if bags.are_single:
        return _of_single_instances(features, labels, classes, costs)
    return _of_bags(features, labels, bags, classes, costs)


def _zeros(classes: int, features: np.ndarray) -> Line:
    return np.zeros((classes, features.shape[1]), np.float32), np.zeros(classes, np.float32)


def _of_single_instances(features: np.ndarray, labels: np.ndarray, classes: int, costs: Sequence[float]) -> list[Line]:
    """Let scikit-learn solve it. An absent class gets zeros."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    present, path = np.unique(labels), []
    model = LogisticRegression(class_weight="balanced", warm_start=True, tol=3e-4)
    for cost in costs:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.set_params(C=cost).fit(features, labels)
        weight, bias = _zeros(classes, features)
        rows = present[-len(model.coef_) :]  # Of two classes, scikit-learn has the second's weights alone.
        weight[rows], bias[rows] = model.coef_, model.intercept_
        path.append((weight, bias))
    return path


@torch.enable_grad()
def _of_bags(features: np.ndarray, labels: np.ndarray, bags: Bags, classes: int, costs: Sequence[float]) -> list[Line]:
    """Minimise the samples' loss. Under the first, strong penalty the slices all vote, and later a few may decide."""
    inputs, targets = torch.from_numpy(features), torch.from_numpy(labels)
    weight, bias = (torch.from_numpy(zeros).requires_grad_() for zeros in _zeros(classes, features))
    balance = torch.from_numpy(1 / len(np.unique(labels)) / np.bincount(labels)[labels]).float()
    path = []
    for cost in costs:
        optimiser = torch.optim.LBFGS(
            [weight, bias], max_iter=_MOST_STEPS, history_size=10, line_search_fn="strong_wolfe"
        )

        def loss(cost: float = cost) -> torch.Tensor:
            weight.grad = bias.grad = None
            penalty = weight.square().sum() / (2 * _EVIDENCE_OF_A_BAG * cost * len(labels))
            total = losses_of((weight @ inputs.T).T + bias, targets, bags) @ balance + penalty
            total.backward()
            return total.detach()

        optimiser.step(loss)
        path.append((weight.detach().numpy().copy(), bias.detach().numpy().copy()))
    return path
