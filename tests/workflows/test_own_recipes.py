"""Recipes from outside the package: their settings, plans and derived controls."""

import json
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pytest
import torch
from mock_backends import Exact
from safetensors.torch import load_file
from torch import nn

import quanvex as qx
from quanvex.cli.grids import parse_settings
from quanvex.models.layers import build, build_frozen
from quanvex.models.settings import grid, shown_settings, stored_settings, variant_name
from quanvex.nn.swapping import circuit_layers
from quanvex.plans import Branch, Descent, Layer, Plan, Preprocessing, Problem, Tuning, backbone, dense, layer
from quanvex.reporting.page import report_page

PROBLEM = Problem(["a", "b", "c"], 100)
OPTIONS = {"folds": 2, "seeds": [0], "quiet": True, "report": False}
CIRCUIT = qx.circuits.ry_cx_circuit(4, 1)
ONE_EPOCH = Descent(epochs=1, batch_size=16, learning_rate=0.01)
TO_CLASSES = [layer(nn.Flatten), layer(nn.LazyLinear, 3)]
TO_ANGLES = [layer(nn.Flatten), layer(nn.LazyLinear, 4), layer(nn.Sigmoid)]
ROWS, PATCHES = layer(qx.nn.QuantumLayer, CIRCUIT), layer(qx.nn.Quanv2d, CIRCUIT, 2, stride=2)


def recipe(head=TO_CLASSES, *, frozen=(), tuned=None, fitted=(), size=8, **more):
    """Make a recipe of these stages."""

    class Staged(qx.Recipe):
        epochs: int = 1

        def plan(self, problem):
            tuning = tuned and Tuning(layers=tuned, head=TO_CLASSES, learner=ONE_EPOCH)
            branch = Branch(preprocessing=Preprocessing(size=size), frozen=list(frozen), tuning=tuning)
            return Plan(branches=[branch], fitted=list(fitted), head=head, learner=self.descent(), **more)

    return Staged


STAGES = {
    "frozen random layers": recipe(frozen=[layer(nn.Conv2d, 1, 2, 3), layer(nn.ReLU, inplace=True), PATCHES]),
    "in place": recipe(
        [layer(nn.Hardtanh, 0.2, 0.6, inplace=True), *TO_ANGLES, ROWS, layer(nn.ELU, inplace=True), *TO_CLASSES]
    ),
    "tuning": recipe(tuned=[*TO_ANGLES, ROWS]),
    "fitted": recipe(fitted=[*TO_ANGLES, layer(qx.nn.MinMax, 4), ROWS]),
    "two in a row, on tokens": recipe([layer(nn.Flatten, 1, 2), layer(nn.GELU), ROWS, ROWS, *TO_CLASSES], size=4),
}


@pytest.mark.parametrize("stage", STAGES)
def test_a_circuit_in_any_stage_meets_the_contract(stage, phantoms):
    checks = ["plans", "reload", "heat maps", "repeat", "noise", "backend"]
    assert set(qx.testing.check_recipe(STAGES[stage], data=phantoms, checks=checks).values()) == {"passed"}


def test_the_contract_catches_a_recipe_whose_plans_vary(phantoms):
    class Fickle(recipe([*TO_ANGLES, ROWS, *TO_CLASSES])):
        def plan(self, problem):
            plan = super().plan(problem)
            return plan.changed(head=[layer(nn.Dropout, random.random()), *plan.head])

    with pytest.raises(AssertionError, match="fickle fails the check 'plans'"):
        qx.testing.check_recipe(Fickle, data=phantoms, checks=["plans"])


def test_tokens_are_measured_one_by_one_on_a_backend(phantoms, tmp_path):
    tokens = recipe([layer(nn.Flatten, 1, 2), ROWS, *TO_CLASSES], size=4)
    run = qx.train(phantoms, out=tmp_path / "run", model=tokens, **OPTIONS)
    done = qx.evaluate(
        run.path, phantoms, out=tmp_path / "out", backend=(backend := Exact()), mitigate="none", quiet=True
    )
    assert sum(backend.rows) == done.result.backend.circuits == 54 * 4
    np.testing.assert_allclose(*(done.predictions.filter(regex=f"^{part}p_") for part in ("backend_", "")), atol=1e-4)


def test_a_tuned_circuit_trains_under_noise_and_a_new_control_is_reported_in_its_own_words(phantoms, tmp_path):
    class Noisy(STAGES["tuning"]):
        def controls(self, problem, plan):
            pixels = plan.changed(branches=[Branch(preprocessing=Preprocessing(size=4))], head=TO_CLASSES)
            mine = qx.Member(name="coarse", role="baseline", description="regression on <16> pixels", plan=pixels)
            return [*super().controls(problem, plan), mine]

    clean, noisy = (
        qx.train(phantoms, out=tmp_path / f"{level}", model=Noisy(depolarising=level), **OPTIONS) for level in (0, 0.3)
    )
    for without, under in zip(clean.experiments[0].members, noisy.experiments[0].members, strict=True):
        same = np.array_equal(without.predictions.probabilities, under.predictions.probabilities)
        assert same == (without.name in ("classical", "linear", "coarse"))
    assert noisy.experiments[0].model.weight_counts.circuit == 4
    page = report_page(qx.Run.open(noisy.path))
    assert "The baseline coarse was regression on &lt;16&gt; pixels" in page
    assert "simulated with depolarising 0.3" in page
    assert "images alone" not in page


def test_the_twin_of_a_frozen_circuit_trains_and_the_layers_around_it_do_not():
    frozen = [layer(nn.Conv2d, 1, 1, 3, padding=1), PATCHES, layer(nn.Conv2d, 4, 2, 1)]
    model, twin, *others = recipe(frozen=frozen)().members(PROBLEM)
    assert [member.name for member in others] == ["separable", "linear"]
    assert twin.plan.branches[0].frozen == frozen[:1]
    convolution, kept, *_ = build(twin.plan.head)
    assert [parameter.numel() for parameter in convolution.parameters() if parameter.requires_grad] == [16, 4]
    assert not any(parameter.requires_grad for parameter in kept.parameters())
    cached = build_frozen(model.plan.branches[0].frozen)
    torch.testing.assert_close(list(kept.parameters()), list(cached[2].parameters()))


def test_shots_leave_a_frozen_circuit_its_weights():
    plan = recipe(frozen=[PATCHES])(shots=10).members(PROBLEM)[0].plan
    (moved,) = circuit_layers(build(plan.head))
    assert (plan.branches[0].frozen, moved.noise.shots, moved.weight.requires_grad) == ([], 10, False)
    assert torch.equal(moved.weight, build_frozen([PATCHES])[0].weight)


def test_the_random_control_keeps_its_starting_angles_and_the_model_does_not(phantoms, tmp_path):
    staged = recipe([*TO_ANGLES, ROWS, *TO_CLASSES])
    run = qx.train(phantoms, out=tmp_path, model=staged, settings={"learning_rate": [0.01, 0.1]}, **OPTIONS)

    def angles(label):
        networks = (qx.load(run.path, model=label, variant=result.variant).network for result in run.experiments)
        return [circuit_layers(network)[0].weight for network in networks]

    assert torch.equal(*angles("staged:random"))
    assert not torch.equal(*angles("staged"))


@pytest.mark.parametrize("seed", range(8))
def test_a_twin_has_the_shapes_of_its_quanvolution(seed):
    draw = random.Random(seed)
    kernel, channels = draw.choice([((2, 2), 1), ((1, 2), 2), ((4, 1), 1)])
    geometry = {"stride": draw.randint(1, 3), "padding": draw.randint(0, 2), "dilation": draw.randint(1, 2)}
    quantum = layer(qx.nn.Quanv2d, CIRCUIT, kernel, **geometry)
    images = torch.rand(2, channels * draw.randint(1, 3), 9, 11)
    twin = quantum.changed(circuits_become="classical").build().eval()
    assert twin(images).shape == quantum.build()(images).shape
    torch.testing.assert_close(twin(images)[:, :4], twin(images[:, :channels]))


def test_a_backbone_in_the_head_starts_from_its_published_weights(phantoms, tiny_backbone, tmp_path):
    network = backbone("test_resnet", 16, weights=tiny_backbone["weights"])
    colour = layer(nn.Conv2d, 1, 3, 1)
    run = qx.train(phantoms, out=tmp_path, model=recipe([colour, network, *TO_ANGLES, ROWS, *TO_CLASSES]), **OPTIONS)
    trained = qx.load(run.path).network.folds[0].classifier.head[1].model
    assert torch.equal(trained.layer1[0].conv1.weight, load_file(tiny_backbone["weights"])["layer1.0.conv1.weight"])


def test_a_layer_keeps_its_tuples_and_lists_through_json():
    described = layer(nn.Upsample, scale_factor=(2.0, np.float32(3)))
    again = Layer.model_validate(json.loads(described.model_dump_json()))
    assert again.build()(torch.zeros(1, 1, 2, 2)).shape == (1, 1, 4, 6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: recipe([*TO_ANGLES, ROWS]), r"must give the shape \(1, 3\).*gives \(1, 4\)"),
        (lambda: recipe([layer(nn.Flatten), *dense(60, 4), ROWS]), r"Linear fails on the shape \(1, 64\)"),
        (lambda: recipe([*TO_ANGLES, ROWS, *TO_CLASSES, layer(nn.Softmax, 1)]), "A head gives logits"),
        (lambda: recipe(), "has no circuit"),
        (lambda: recipe([layer(nn.Flatten), layer(nn.LSTM, input_size=64, hidden_size=3)]), "returns a tuple"),
        (lambda: recipe([*TO_ANGLES, layer(qx.nn.MinMax, 4), ROWS, *TO_CLASSES]), "never fitted"),
        (lambda: recipe([layer(nn.Flatten), layer(nn.AdaptiveAvgPool1d, 3)], frozen=[PATCHES]), "no weights to train"),
        (lambda: recipe([layer("Gelu")]), "has a layer 'Gelu'"),
        (lambda: recipe([layer(nn.Linear(3, 4))]), "class and its arguments apart"),
        (lambda: recipe([layer(nn.Linear, 3)]), "missing a required argument"),
        (lambda: recipe([layer(nn.Linear, 3, 4, dtype=torch.float32)]), "got a dtype"),
        (lambda: recipe([layer(type("Local", (nn.Module,), {"__module__": "a notebook"}))]), "top level of a .py"),
    ],
)
def test_a_wrong_plan_is_one_message_before_training(make, message):
    with pytest.raises(qx.QuanvexError, match=message):
        make()().members(PROBLEM)


def test_a_setting_that_the_plan_ignores_is_refused():
    class Deaf(qx.Recipe):
        def plan(self, problem):
            return STAGES["tuning"]().plan(problem)

    assert Deaf().members(PROBLEM)
    with pytest.raises(qx.QuanvexError, match="ignores the setting batch_size"):
        Deaf(batch_size=8).members(PROBLEM)


class Tuples(qx.Recipe):
    widths: tuple[int, ...] = (8, 16)
    kernels: tuple[tuple[int, int], ...] | None = None
    optimizer_kind: Literal["a", "b"] = "a"
    nQubits: int = 4
    order: Literal[1, 2] = 1
    norm: Literal["none", "batch"] | None = None
    options: dict[str, int] | None = None


@pytest.mark.parametrize(
    ("settings", "widths"),
    [
        ({"widths": (4, 2)}, [(4, 2)]),
        ({"widths": [4, 2]}, [(4, 2)]),
        ({"widths": 4}, [(4,)]),
        ({"widths": [(4, 2), (3,)]}, [(4, 2), (3,)]),
        (parse_settings(["widths=4,2"]), [(4, 2)]),
        (parse_settings(["widths=4,2", "widths=3"]), [(4, 2), (3,)]),
        (parse_settings(["widths=(32,768)", "widths=[1, 2]"]), [(32, 768), (1, 2)]),
        (parse_settings([f"widths={shown_settings(Tuples())['widths']}"]), [(8, 16)]),
        (parse_settings(["epochs=1,2", "epochs=3", "widths=5"]), [(5,)] * 3),
    ],
)
def test_a_tuple_is_one_value_and_several_are_a_grid(settings, widths):
    assert [variant.widths for variant in grid(Tuples, settings)] == widths


def test_settings_keep_the_names_and_shapes_that_their_author_gave_them():
    (variant,) = grid(Tuples, {"kernels": [[3, 3], [5, 1]], "optimizer-kind": "b", "nqubits": "5"})
    assert variant_name(variant) == "kernels=((3 3) (5 1)),optimizer_kind=b,nQubits=5"
    assert grid(Tuples, {"kernels": ["none"]})[0].kernels is None


def test_what_is_shown_of_a_setting_can_be_typed():
    mine = Tuples(kernels=((3, 3), (5, 1)), order=2, norm="none", options={"a": 1, "b": 2}, widths=())
    assert grid(Tuples, parse_settings([f"{name}={text}" for name, text in shown_settings(mine).items()])) == [mine]


def test_each_fold_of_the_network_gets_the_image_as_it_is_although_a_layer_works_in_place(phantoms, tmp_path):
    staged = recipe([layer(nn.Hardswish, inplace=True), PATCHES, *TO_CLASSES])
    network = qx.load(qx.train(phantoms, out=tmp_path, model=staged, **OPTIONS).path).network.requires_grad_(False)
    images = torch.rand(3, 1, 8, 8)
    expected = (network.folds[0](images.clone()) + network.folds[1](images.clone())) / 2
    torch.testing.assert_close(network(images), expected)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"__annotations__": {"width": int}}, "needs a default"),
        ({"__annotations__": {"window": int}, "window": 3}, "cannot have a setting called 'window'"),
        ({"name": "../up"}, "letters, digits and hyphens"),
    ],
)
def test_a_wrong_class_is_refused_when_it_is_defined(body, message):
    with pytest.raises(qx.QuanvexError, match=message):
        type(qx.Recipe)("Wrong", (qx.Recipe,), body | {"__module__": __name__})


def test_a_recipe_of_ones_own_fuses_cases(phantoms, tmp_path):
    class Both(qx.Recipe):
        fuses = True
        epochs: int = 1

        def plan(self, problem):
            branches = [Branch(preprocessing=Preprocessing(size=4), modality=name) for name in problem.modalities]
            return Plan(branches=branches, head=[*TO_ANGLES, ROWS, *TO_CLASSES], learner=self.descent())

    table = pd.read_csv(phantoms).assign(image=lambda rows: f"{phantoms.parent}/" + rows["image"])
    table.assign(modality=["ct", "mr", "xray"] * 18).to_csv(tmp_path / "cases.csv", index=False)
    qx.testing.check_recipe(Both, data=tmp_path / "cases.csv", out=tmp_path, checks=["reload", "heat maps", "backend"])
    assert len(qx.Run.open(tmp_path / "run").samples) == 18


def test_two_branches_may_take_the_same_image(phantoms):
    class TwoScales(qx.Recipe):
        def plan(self, problem):
            branches = [Branch(preprocessing=Preprocessing(size=size)) for size in (2, 4)]
            return Plan(branches=branches, head=[*TO_ANGLES, ROWS, *TO_CLASSES], learner=self.descent())

    outcomes = qx.testing.check_recipe(TwoScales(epochs=1), data=phantoms, checks=["reload", "heat maps", "backend"])
    assert set(outcomes.values()) == {"passed"}


def test_no_path_among_the_settings_is_passed_on():
    class Files(qx.Recipe):
        tables: Sequence[Path] = ()
        atlas: str = ""
        start: qx.plans.WeightsFile = None
        bands: frozenset[int] = frozenset()

    (variant,) = grid(Files, {"tables": ["ward/a", "ward/b"], "atlas": "/ward/c", "start": "ward/d", "bands": [3, 1]})
    assert (len(variant.tables), shown_settings(variant)["bands"]) == (2, "(1 3)")
    assert "ward" not in json.dumps([shown_settings(variant), stored_settings(variant)])


def test_a_new_plan_does_not_inherit_the_twin_or_the_words_of_its_parents():
    class Changed(qx.recipes.Hqcnn):
        def plan(self, problem):
            return recipe([*TO_ANGLES, ROWS, *TO_CLASSES])().plan(problem)

    model, twin, *_ = Changed().members(PROBLEM)
    assert [layer.kind for layer in twin.plan.layers] == [layer.kind for layer in model.plan.layers]
    assert Changed.methods is None
