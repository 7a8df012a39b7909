"""Build modules from blueprints. Only the layers listed here can be named, so a model file cannot run code."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from quanvex.circuits import Noise, circuit_from_dict
from quanvex.errors import QuanvexError
from quanvex.models import fitted, readouts, vision
from quanvex.models.backbones import Backbone
from quanvex.models.bayesian import BayesianLinear
from quanvex.models.parts import Affine, ChannelsLast, HeLinear, QuanvBank
from quanvex.models.plan import Blueprint
from quanvex.nn import QuantumLayer, Quanv2d

_KINDS: list[type[nn.Module]] = [
    *(nn.AvgPool2d, nn.BatchNorm1d, nn.BatchNorm2d, nn.Conv2d, nn.Dropout, nn.Flatten, nn.LeakyReLU, nn.Linear),
    *(nn.MaxPool2d, nn.ReLU, nn.Sigmoid, nn.Tanh),
    *(Affine, Backbone, BayesianLinear, ChannelsLast, HeLinear, readouts.OneLogit, readouts.PhotonReadout),
    *(QuantumLayer, Quanv2d, QuanvBank),
    *(fitted.Components, fitted.MinMax, fitted.Standardise),
    *(vision.AttentionPool, vision.Augment, vision.MeanPool, vision.SqueezeExcite, vision.Tokens, vision.WithMirror),
]

LAYERS: dict[str, Callable[..., nn.Module]] = {kind.__name__: kind for kind in _KINDS}


def build(blueprint: Blueprint) -> nn.Sequential:
    """With random weights."""
    return nn.Sequential(*map(_build_layer, blueprint))


def pretrained(blueprint: Blueprint) -> nn.Sequential:
    """With the published weights of each layer that has some."""
    module = build(blueprint)
    for layer in module:
        if hasattr(layer, "load_pretrained"):
            layer.load_pretrained()  # type: ignore[operator]
    return module


def _build_layer(described: dict[str, Any]) -> nn.Module:
    arguments = dict(described)
    name = arguments.pop("layer")
    if name not in LAYERS:
        raise QuanvexError(f"This model has a layer {name!r}, which needs a newer Quanvex.")
    if "circuit" in arguments:
        arguments |= {"circuit": circuit_from_dict(arguments["circuit"]), "noise": Noise(**arguments.get("noise", {}))}
    return LAYERS[name](**arguments)


@torch.no_grad()
def output_shape(blueprint: Blueprint, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Of one sample."""
    with torch.random.fork_rng(devices=[]):
        return tuple(build(blueprint).eval()(torch.zeros(1, *shape)).shape[1:])


def output_width(blueprint: Blueprint, shape: tuple[int, ...]) -> int:
    return math.prod(output_shape(blueprint, shape))
