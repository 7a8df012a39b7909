"""What a recipe is written with: plans, layers, learners, controls and the types of common settings."""

from quanvex.data.preprocessing import Preprocessing
from quanvex.data.splits import PaperSplit
from quanvex.engines.fock import MAX_CUTOFF
from quanvex.errors import listing, unknown
from quanvex.models.controls import (
    Member,
    classical_control,
    front_end_control,
    linear_control,
    random_control,
    separable_control,
)
from quanvex.models.layers import Layer, backbone, dense, layer
from quanvex.models.plan import Branch, Plan, Tuning
from quanvex.models.recipe import (
    BatchSize,
    Choose,
    Epochs,
    FineTune,
    ImageSize,
    LearningRate,
    OptimiserName,
    Problem,
    WeightsFile,
)
from quanvex.models.rehearsal import output_shape, output_width
from quanvex.training.blending import Blending
from quanvex.training.decisions import Decision
from quanvex.training.descent import Descent
from quanvex.training.learner import ReusedHead
from quanvex.training.support_vectors import SupportVectors

__all__ = [
    "MAX_CUTOFF",
    "BatchSize",
    "Blending",
    "Branch",
    "Choose",
    "Decision",
    "Descent",
    "Epochs",
    "FineTune",
    "ImageSize",
    "Layer",
    "LearningRate",
    "Member",
    "OptimiserName",
    "PaperSplit",
    "Plan",
    "Preprocessing",
    "Problem",
    "ReusedHead",
    "SupportVectors",
    "Tuning",
    "WeightsFile",
    "backbone",
    "classical_control",
    "dense",
    "front_end_control",
    "layer",
    "linear_control",
    "listing",
    "output_shape",
    "output_width",
    "random_control",
    "separable_control",
    "unknown",
]
