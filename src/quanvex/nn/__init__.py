"""PyTorch layers: the two that run a circuit, and the classical ones that plans use beside those of `torch.nn`."""

from quanvex.nn.backbones import Backbone
from quanvex.nn.bayesian import BayesianLinear
from quanvex.nn.dense import QuantumLayer
from quanvex.nn.fitted import Components, MinMax, Standardise
from quanvex.nn.parts import Affine, ChannelsLast, HeLinear, OneLogit, PhotonReadout, PoolingConv2d, QuanvBank
from quanvex.nn.quanv import Quanv2d
from quanvex.nn.vision import AttentionPool, Augment, MeanPool, SqueezeExcite, Tokens, WithMirror

__all__ = [
    "Affine",
    "AttentionPool",
    "Augment",
    "Backbone",
    "BayesianLinear",
    "ChannelsLast",
    "Components",
    "HeLinear",
    "MeanPool",
    "MinMax",
    "OneLogit",
    "PhotonReadout",
    "PoolingConv2d",
    "QuantumLayer",
    "Quanv2d",
    "QuanvBank",
    "SqueezeExcite",
    "Standardise",
    "Tokens",
    "WithMirror",
]
