"""Labels whose right verdict is known: shuffled ones, and those that a circuit of the model's own shape gives."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from quanvex.data.cache import shards
from quanvex.data.dataset import Dataset
from quanvex.data.samples import Samples
from quanvex.data.thinning import thinned
from quanvex.errors import QuanvexError
from quanvex.models.controls import before_any_circuit
from quanvex.models.layers import build_pretrained
from quanvex.models.network import joined
from quanvex.models.plan import Branch, Plan
from quanvex.nn import KernelMachine
from quanvex.nn.conversion import Call, calls_of
from quanvex.nn.fitted import fit_in_turn
from quanvex.nn.swapping import quantum_layers
from quanvex.study.tasks import ROWS_TO_FIT_A_FRONT
from quanvex.study.workspace import Workspace
from quanvex.training.descent import Descent, infer
from quanvex.training.devices import computing, seeded
from quanvex.training.learner import Inputs

_OUTPUT_AXES = 32  # A rule on more of the outputs' principal axes would take too many samples to learn.
_INPUT_AXES = 128
_PROJECTED_AXES = 4
_LANDMARKS = 1000  # the support vectors of a kernel machine's teacher
_LEAST_AXIS = 0.05  # of the largest
_MIXING_POWER = 8  # It leaves a direction with nine tenths of the largest unexplained share about half the weight.
_MOST_ROWS = 4000  # to which the teacher's rule is fitted


def relabelled(samples: Samples, labels: np.ndarray) -> Dataset:
    """Return the samples' data set with these classes, as their places, in place of the true ones."""
    names = samples.dataset.images["label"].to_numpy().copy()
    names[samples.image_numbers] = np.array(samples.classes, object)[labels][samples.bags.owners, None]
    return replace(samples.dataset, images=samples.dataset.images.assign(label=names))


def shuffled_labels(samples: Samples, seed: int = 0) -> np.ndarray:
    """Deal the labels out again among the patients, so that no image says anything about its new one.

    A patient's samples of one class get one new class together. Any supplied fold or split keeps its own labels.
    """
    table = samples.table.assign(family=samples.families, label=samples.labels)
    units = table.groupby(["family", "label"], sort=False).ngroup().to_numpy()
    first_rows = table.iloc[np.unique(units, return_index=True)[1]].reset_index(drop=True)
    labels, generator = first_rows["label"].to_numpy().copy(), np.random.RandomState(seed)
    for rows in first_rows.groupby(["fold", "split"]).indices.values():
        labels[rows] = generator.permutation(labels[rows])
    return labels[units]


def planted_labels(workspace: Workspace, plan: Plan, teacher: int) -> np.ndarray:
    """Label each sample by the plan's own network, with seeded weights, as far as its last circuit.

    The rule is linear in the circuit's outputs, so the model can learn it. Of such rules it is the one that is least
    linear in what the circuit is fed, so a classical layer must work for it. Each class keeps its number of samples.
    """
    with computing(workspace.device, 1), seeded(workspace.device, "teacher", teacher), torch.no_grad():
        fed, outputs = _through_the_teacher(workspace, plan)
        bags = workspace.samples.bags
        scores = bags.mean(_least_linear_score(fed, outputs, bags.instances))
    return np.sort(workspace.samples.labels)[pd.Series(scores).rank(method="first").to_numpy(int) - 1]


def branches_of_teacher(plan: Plan) -> list[Branch]:
    """Return the branches whose features a teacher needs in the cache. The last gives what its circuit is fed."""
    if any(layer.has_circuit for layer in plan.head):
        return plan.branches
    return [*plan.branches, before_any_circuit(plan.branches[0]).changed(tuning=None)]


def _through_the_teacher(workspace: Workspace, plan: Plan) -> tuple[Inputs, Inputs]:
    """Return for any rows what the teacher's first circuit is fed, and what the trained layers after its last get."""
    device, batch_size, bags = workspace.device, plan.descent.batch_size, workspace.samples.bags
    train = bags.instances_of(workspace.splits.folds[0].train)

    def after(layers: nn.Module, inputs: Inputs) -> Inputs:
        return lambda rows: infer(layers, inputs, rows, device, batch_size)

    def front_end(place: int, branch: Branch) -> Inputs:
        cached = workspace.features(branch, place)
        if branch.tuning is None:
            return cached
        layers = build_pretrained(branch.tuning.layers).to(device)
        fit_in_turn(layers, cached(thinned(train, ROWS_TO_FIT_A_FRONT)).to(device))
        return after(layers, cached)(np.arange(bags.instances)).__getitem__

    fronts = [front_end(place, branch) for place, branch in enumerate(plan.branches)]

    def features(rows: np.ndarray) -> Tensor:
        return joined([front(rows) for front in fronts])

    fitted, some_rows = build_pretrained(plan.fitted), thinned(train, _MOST_ROWS)
    if plan.fitted:
        fit_in_turn(fitted, features(some_rows))
    head = build_pretrained(plan.head)
    if plan.head[-1].is_module:
        return _around_quantum_layers(head, features, some_rows, device, plan.descent)
    circuits = [place for place, layer in enumerate(plan.head) if layer.has_circuit]
    after_circuits = range(circuits[-1] + 1 if circuits else 0, len(head))
    end = next((place for place in after_circuits if list(head[place].parameters())), len(head))
    inputs = after(fitted, features)
    projections = [place for place in range(circuits[0] if circuits else 0) if isinstance(head[place], nn.Linear)]
    if projections:
        _read_leading_axes(head[projections[0]], after(head[: projections[0]], inputs)(some_rows))
    batches = np.array_split(some_rows, plan.descent.count_batches(len(some_rows)))
    torch.optim.swa_utils.update_bn(map(inputs, batches), head[:end].to(device), device)
    outputs: Inputs = after(head[:end], inputs)
    if isinstance(machine := head[-1], KernelMachine):  # Its rules are linear in the kernel, and not in the state.
        outputs = _kernel_values(machine, outputs, np.random.permutation(train)[:_LANDMARKS])
    if circuits:
        return after(head[: circuits[0]], inputs), outputs
    return workspace.features(branches_of_teacher(plan)[-1], len(fronts)), outputs


def _around_quantum_layers(
    head: nn.Module, inputs: Inputs, some_rows: np.ndarray, device: torch.device, descent: Descent
) -> tuple[Inputs, Inputs]:
    """Return for any rows what the first quantum layer within a user's module is fed, and what its last one gives."""

    def calls_on(rows: np.ndarray, layers: list[nn.Module]) -> dict[nn.Module, list[Call]]:
        with calls_of(layers) as calls:
            infer(head, inputs, rows, device, descent.batch_size)
        return calls

    def rows_of(values: Iterable[Tensor], count: int) -> Tensor:
        return torch.cat([value.flatten() for value in values]).reshape(count, -1).float().cpu()

    def settle_batch_norms() -> None:
        batches = np.array_split(some_rows, descent.count_batches(len(some_rows)))
        torch.optim.swa_utils.update_bn(map(inputs, batches), head.to(device), device)

    quantum, linear = quantum_layers(head), [layer for layer in head.modules() if isinstance(layer, nn.Linear)]
    in_turn = list(calls_on(some_rows[:2], [*quantum, *linear]))
    first, last = ([layer for layer in in_turn if layer in quantum][place] for place in (0, -1))
    settle_batch_norms()
    for projection in in_turn[: in_turn.index(first)][-1:]:
        assert isinstance(projection, nn.Linear)
        fed = rows_of((call.inputs for call in calls_on(some_rows, [projection])[projection]), len(some_rows))
        _read_leading_axes(projection, fed.reshape(-1, projection.in_features))
        settle_batch_norms()
    return (
        lambda rows: rows_of((call.inputs for call in calls_on(rows, [first])[first]), len(rows)),
        lambda rows: rows_of((call.outputs for call in calls_on(rows, [last])[last]), len(rows)),
    )


def _read_leading_axes(projection: nn.Module, inputs: Tensor) -> None:
    """Give a linear layer random weights within its inputs' leading principal axes, and outputs of unit variance.

    Random weights on all of hundreds of features would make a rule that no small data set can teach.
    """
    assert isinstance(projection, nn.Linear)
    rows = inputs.flatten(0, -2)
    axes = torch.pca_lowrank(rows, min(_PROJECTED_AXES, *rows.shape), niter=4)[2]
    weight = torch.randn(projection.out_features, axes.shape[1]) @ axes.T
    weight /= (rows @ weight.T).std(0).clamp(min=1e-6)[:, None]
    projection.weight.copy_(weight)
    if projection.bias is not None:
        projection.bias.copy_(-weight @ rows.mean(0))


def _kernel_values(machine: KernelMachine, features: Inputs, landmarks: np.ndarray) -> Inputs:
    support = features(landmarks)
    return lambda rows: machine.kernel(features(rows), support)


def _least_linear_score(fed: Inputs, outputs: Inputs, samples: int) -> np.ndarray:
    """Return for each sample a linear function of its outputs, of which a linear one of its inputs explains little.

    Let U and V be the orthonormal principal scores of the outputs and of the inputs, and R = U - V V' U. Each
    eigenvector of R' R is a direction of the outputs, and its eigenvalue the share that the inputs leave unexplained.
    """
    every_row = np.arange(samples)
    rows = np.random.permutation(every_row)[:_MOST_ROWS]
    some_outputs, some_inputs = outputs(rows).flatten(1), fed(rows).flatten(1)
    output_scores, sizes, axes = torch.pca_lowrank(some_outputs, min(_OUTPUT_AXES, *some_outputs.shape), niter=4)
    if not sizes[0] > 0:
        raise QuanvexError("The circuit gives every image the same outputs, so no labels can be planted with it.")
    large = sizes > _LEAST_AXIS * sizes[0]
    output_scores, to_scores = output_scores[:, large], axes[:, large] / sizes[large]
    input_scores = torch.pca_lowrank(some_inputs, min(_INPUT_AXES, len(rows) // 8 + 1, some_inputs.shape[1]))[0]
    residuals = output_scores - input_scores @ (input_scores.T @ output_scores)
    unexplained, directions = torch.linalg.eigh(residuals.T @ residuals)
    # Teachers with one fixed circuit must still differ, so each mixes the least linear directions with its own signs.
    mixture = torch.randn(len(unexplained)).sign() * (unexplained / unexplained[-1].clamp(min=1e-12)) ** _MIXING_POWER
    direction = to_scores @ directions @ mixture
    if direction[-1] < 0:  # A head without a readout of its own gives the last class to a high last output.
        direction = -direction
    return torch.cat([outputs(every_row[shard]).flatten(1) @ direction for shard in shards(samples)]).numpy()
