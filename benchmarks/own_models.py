"""How much faster does a user's quantum layer train once it is accelerated?

`python benchmarks/own_models.py`

The models are those of `tests/own_models.py`. Each step is forward and backward on a batch of 32.
"""

import sys
from pathlib import Path

import torch
from timing import race

import quanvex as qx
from quanvex.nn.foreign import foreign_layers

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import own_models

MODELS = {
    "dressed circuit behind a CNN": (lambda: own_models.Dressed(2), 28),
    "amplitude-encoded QCNN": (own_models.qcnn, 16),
    "EstimatorQNN behind a CNN": (own_models.Estimating, 28),
}


def step(module, inputs):
    def forward_and_backward():
        module.zero_grad()
        outputs = module(inputs)
        outputs.square().sum().backward()
        return [outputs.detach(), *(parameter.grad for parameter in module.parameters())]

    return forward_and_backward


def main():
    torch.manual_seed(0)
    for name, (build, side) in MODELS.items():
        original, images = build().eval(), torch.rand(32, 1, side, side)
        fast = qx.accelerate(original, quiet=True)
        ((path, layer),) = foreign_layers(original).items()
        ours = fast.get_submodule(path)
        features = torch.rand(32, ours.circuit.n_inputs, requires_grad=True)
        race(f"{name}: the layer", {"Quanvex": step(ours, features), "original": step(layer, features)})
        race(f"{name}: the model", {"Quanvex": step(fast, images), "original": step(original, images)})
        print(f"\nIts outputs differ by {(fast(images) - original(images)).abs().max():.0e} at most.")


if __name__ == "__main__":
    main()
