"""PyTorch layers: those that run a circuit, and the classical ones that plans use beside those of `torch.nn`."""

from quanvex.nn.backbones import Backbone
from quanvex.nn.bayesian import BayesianLinear
from quanvex.nn.committee import Committee, Leading
from quanvex.nn.dense import QuantumLayer
from quanvex.nn.fitted import Components, MinMax, Standardise
from quanvex.nn.machines import Bandwidth, KernelMachine, StateLayer
from quanvex.nn.parts import (
    Affine,
    ChannelsLast,
    HeLinear,
    LogShares,
    OneLogit,
    PhotonReadout,
    PoolingConv2d,
    QuanvBank,
)
from quanvex.nn.quanv import Quanv2d
from quanvex.nn.vision import AttentionPool, Augment, MeanPool, SqueezeExcite, Tokens, WithMirror

__all__ = [
    "Affine",
    "AttentionPool",
    "Augment",
    "Backbone",
    "Bandwidth",
    "BayesianLinear",
    "ChannelsLast",
    "Committee",
    "Components",
    "HeLinear",
    "KernelMachine",
    "Leading",
    "LogShares",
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
    "StateLayer",
    "Tokens",
    "WithMirror",
]
