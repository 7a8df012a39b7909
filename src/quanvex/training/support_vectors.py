"""The learner of kernel machines."""

import itertools
import time
import warnings
from typing import Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from quanvex.errors import listing
from quanvex.nn.machines import Bandwidth, KernelMachine, kernel_matrix
from quanvex.stats.metrics import point_metrics
from quanvex.training.descent import infer, logits_of
from quanvex.training.instances import pooled, shares_of
from quanvex.training.learner import Epoch, FoldData, History, Learner

MOST_ROWS = 8000  # Their kernel matrix takes 0.5 GB.
MOST_ROWS_TO_CHOOSE = 1000

_LEAST_VAL = 100  # samples to choose on, however many instances they have
_REWEIGHINGS, _LEAST_WEIGHT = 2, 1e-3
_BATCH_SIZE = 256
_CACHE_MEGABYTES = 32  # The solver's cache would only copy the matrix.
_STEPS_A_ROW = 30  # The solver can crawl on labels that no kernel explains.


class SupportVectors(Learner):
    """Fit a head that ends in a `qx.nn.KernelMachine`: one support vector machine for each class against the rest.

    Classes weigh equally. Every scale of a `qx.nn.Bandwidth` in the head is tried with every cost, on up to 1,000
    training samples, and the pair with the best validation AUC is fitted to up to 8,000. No other layer trains.
    Slices take their sample's label. They are weighed twice more by how much they speak for it, and fitted again.
    The solver stops after 30 steps for each sample, even if it has not converged.

    Attributes:
        scales: The scales to try.
        costs: The values of C to try.

    Examples:
        >>> from quanvex.plans import SupportVectors
        >>> len(SupportVectors().scales), SupportVectors().costs
        (8, [0.1, 1.0, 10.0, 100.0])
    """

    kind: Literal["support vectors"] = "support vectors"
    scales: list[PositiveFloat] = Field(default=[2.0**power for power in range(-7, 1)], min_length=1)
    costs: list[PositiveFloat] = Field(default=[0.1, 1.0, 10.0, 100.0], min_length=1)

    def describe(self) -> str:
        scales, costs = (listing((f"{value:.3g}" for value in values), 20) for values in (self.scales, self.costs))
        return (
            f"as one support vector machine for each class against the rest (classes weighted equally, at most "
            f"{MOST_ROWS:,} samples), with the scale ({scales}) and C ({costs}) that had the best validation AUC when "
            f"fitted to at most {MOST_ROWS_TO_CHOOSE:,} samples"
        )

    def fit(self, head: nn.Module, data: FoldData) -> History:
        assert isinstance(head, nn.Sequential)
        start, body, machine = time.perf_counter(), head.to(data.device)[:-1].requires_grad_(False), head[-1]
        assert isinstance(machine, KernelMachine)
        bandwidths = [layer for layer in body if isinstance(layer, Bandwidth)]

        def features(rows: np.ndarray, scale: float) -> Tensor:
            for bandwidth in bandwidths:
                bandwidth.scale.fill_(scale)
            return infer(body, data.inputs, rows, data.device, _BATCH_SIZE)

        bags, labels, classes = data.bags, data.labels[data.bags.owners], len(machine.bias)
        some_train = _drawn(bags.instances_of(data.train), labels, MOST_ROWS_TO_CHOOSE)
        most_val = max(_LEAST_VAL, MOST_ROWS_TO_CHOOSE * len(bags.sizes) // bags.instances)
        some_val = _drawn(data.val, data.labels, most_val)
        merits = {}
        for scale in self.scales if bandwidths else [1.0]:
            support = features(some_train, scale)
            gram, to_val = (
                _gram(machine, support),
                machine.kernel(features(bags.instances_of(some_val), scale), support),
            )
            for cost in self.costs:
                coefficients, bias = _solve(gram, labels[some_train], classes, cost)
                logits = pooled(to_val.double() @ coefficients + bias, bags.only(some_val))
                merits[scale, cost] = _merit(logits, data.labels[some_val])
        scale, cost = max(merits, key=merits.__getitem__)

        train = _drawn(bags.instances_of(data.train), labels, MOST_ROWS)
        support = features(train, scale)
        gram = _gram(machine, support)
        coefficients, bias = _solve(gram, labels[train], classes, cost)
        for _ in range(0 if bags.are_single else _REWEIGHINGS):
            weights = _speaking_for(gram @ coefficients.numpy() + bias.numpy(), labels[train], bags.owners[train])
            coefficients, bias = _solve(gram, labels[train], classes, cost, weights)
        used = coefficients.any(1)
        machine.hold(support[used], coefficients[used], bias)
        return History([_as_epoch(head, data, np.unique(bags.owners[some_train]), start)], kept=1, diverged=False)


def _speaking_for(logits: np.ndarray, labels: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Weigh each instance by its share in its sample's logit for the true class. A sample's weights average 1."""
    weights = np.ones(len(labels))
    for instances in np.split(np.arange(len(labels)), 1 + np.flatnonzero(np.diff(owners))):
        weights[instances] = len(instances) * shares_of(logits[instances], labels[instances[0]])
    return weights.clip(_LEAST_WEIGHT)


def _drawn(rows: np.ndarray, labels: np.ndarray, most: int) -> np.ndarray:
    """Draw `most` of the rows, or all. The classes take turns, so that a rare one keeps its samples."""
    if len(rows) <= most:
        return rows
    shuffled = rows[torch.randperm(len(rows)).numpy()]
    by_class = [shuffled[labels[shuffled] == label] for label in np.unique(labels[rows])]
    in_turns = [row for turn in itertools.zip_longest(*by_class) for row in turn if row is not None]
    return np.sort(in_turns[:most])


def _gram(machine: KernelMachine, features: Tensor) -> np.ndarray:
    matrix = torch.empty(len(features), len(features), dtype=torch.float64)  # The solver would copy any other type.
    return kernel_matrix(machine.kernel, features, features, matrix).numpy()


def _solve(
    gram: np.ndarray, labels: np.ndarray, classes: int, cost: float, weights: np.ndarray | None = None
) -> tuple[Tensor, Tensor]:
    """Return the (rows, classes) coefficients and the (classes,) bias. Two classes need one machine."""
    from sklearn.exceptions import ConvergenceWarning  # Its import takes a second, and `predict` does without it.
    from sklearn.svm import SVC

    coefficients, bias = np.zeros((len(labels), classes)), np.zeros(classes)
    solver = SVC(C=cost, kernel="precomputed", class_weight="balanced")
    solver.set_params(max_iter=_STEPS_A_ROW * len(labels), cache_size=_CACHE_MEGABYTES)
    for label in [1] if classes == 2 else range(classes):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            solver.fit(gram, labels == label, sample_weight=weights)
        coefficients[solver.support_, label], bias[label] = solver.dual_coef_[0], solver.intercept_[0]
    return torch.from_numpy(coefficients), torch.from_numpy(bias)


def _merit(logits: Tensor, labels: np.ndarray) -> tuple[float, float]:
    """Rank a try by its AUC, and then by its loss. A validation set of one class has only that."""
    area = point_metrics(labels, logits.softmax(1).numpy())["auc"]
    return area or 0.0, -cross_entropy(logits, torch.as_tensor(labels)).item()


def _as_epoch(head: nn.Module, data: FoldData, train: np.ndarray, start: float) -> Epoch:
    """Measure the fitted head as if it had trained for one epoch."""
    losses, scores = [], []
    for rows in (train, data.val):
        logits = logits_of(head, data, rows, _BATCH_SIZE).double()
        losses.append(cross_entropy(logits, torch.as_tensor(data.labels[rows])).item())
        scores.append(point_metrics(data.labels[rows], logits.softmax(1).numpy()))
    return Epoch(
        learning_rate=0.0,
        momentum=0.0,
        loss=losses[0],
        accuracy=scores[0]["accuracy"] or 0.0,
        val_loss=losses[1],
        val_accuracy=scores[1]["accuracy"] or 0.0,
        val_balanced_accuracy=scores[1]["balanced_accuracy"],
        val_auc=scores[1]["auc"],
        seconds=time.perf_counter() - start,
    )
