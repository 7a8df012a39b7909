import math

import pytest
import torch

import quanvex as qx
from quanvex.reporting.sheets import make_sheet


def momenta(losses, **options):
    optimiser, found = qx.AdaptiveSGD([torch.zeros(1, requires_grad=True)], **options), []
    for loss in losses:
        optimiser.observe(loss)
        found.append(optimiser.param_groups[0]["momentum"])
    return found


def test_momentum_on_a_known_sequence():
    assert momenta([2, 1, 0.5]) == pytest.approx([0.883812, 0.857317, 0.735817], abs=1e-6)
    assert momenta([2, 1, 0.5], printed=True) == pytest.approx([0.916792, 0.947156, 0.99], abs=1e-6)


@pytest.mark.parametrize(("printed", "end"), [(False, 0.45), (True, 0.99)])
def test_momentum_stays_below_one_as_the_loss_vanishes(printed, end):
    found = momenta([*(10.0**-power for power in range(-3, 30)), 0, 0], printed=printed)
    assert max(found) < 1
    assert found[-1] == pytest.approx(end)


def test_steps_match_a_plain_rewrite_and_survive_a_checkpoint():
    weight = torch.tensor([3.0], requires_grad=True)
    optimiser = qx.AdaptiveSGD([weight], lr=0.1, decay=0.5)
    value, velocity, rate, momentum, last = 3.0, 0.0, 0.1, 0.9, None
    for _ in range(5):
        optimiser.zero_grad()
        loss = weight.square().sum()
        loss.backward()
        optimiser.step()
        optimiser.observe(loss)
        state, optimiser = optimiser.state_dict(), qx.AdaptiveSGD([weight])
        optimiser.load_state_dict(state)

        now, velocity = value**2, momentum * velocity + 2 * value
        value, rate = value - rate * velocity, rate / 2
        momentum, last = 0.9 / (1 + math.exp(-now - (last or now))), now
        assert weight.item() == pytest.approx(value, rel=1e-5)


def test_any_recipe_takes_it_and_records_each_epoch(phantoms, quick, tmp_path):
    settings = {"image_size": 16, "epochs": 3, "optimiser": "adaptive"}
    study = qx.train(phantoms, out=tmp_path / "run", **quick | {"settings": settings})
    history = study.results["models"][0]["history"]
    assert history["momentum"] == pytest.approx([0.9, *momenta(history["val_loss"][:2])])
    assert history["learning_rate"] == pytest.approx([0.001, 0.00099, 0.00098], rel=2e-3)
    for member in study.experiments[0].members:
        assert all(0.45 < epoch.momentum <= 0.9 for epoch in member.heads[0][-1].epochs)
    assert "momentum" in make_sheet(study, study.experiments[0]).figures


def test_the_random_control_keeps_its_starting_weights(phantoms, tmp_path):
    options = {"model": "adaptive-hqcnn", "folds": 2, "seeds": [0], "quiet": True, "report": False}
    qx.train(phantoms, out=tmp_path / "run", settings={"image_size": 8, "circuits": 1, "epochs": [1, 3]}, **options)

    def weights(model, epochs):
        loaded = qx.load(tmp_path / "run", model=model, variant=f"circuits=1,image_size=8,epochs={epochs}")
        return loaded.network.folds[0].classifier.head[0].copies[0].weight

    assert torch.equal(weights("adaptive-hqcnn:random", 1), weights("adaptive-hqcnn:random", 3))
    assert 0 < (weights("adaptive-hqcnn", 1) - weights("adaptive-hqcnn:random", 1)).abs().max() < 0.1
