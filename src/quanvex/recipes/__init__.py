"""The recipes that come with Quanvex. They are written with the public API alone, as a user's would be."""

import os
import re

import quanvex as qx
from quanvex.plans import unknown
from quanvex.recipes.adaptive.recipe import AdaptiveHqcnn
from quanvex.recipes.cv_qnn.recipe import CvQnn
from quanvex.recipes.dressed import Dressed
from quanvex.recipes.fusion.recipe import FusionVqc
from quanvex.recipes.hqcnn.recipe import Hqcnn
from quanvex.recipes.hybrid import Hybrid
from quanvex.recipes.qcnn import Qcnn
from quanvex.recipes.qsvm import Qsvm

__all__ = [
    "RECIPES",
    "AdaptiveHqcnn",
    "CvQnn",
    "Dressed",
    "FusionVqc",
    "Hqcnn",
    "Hybrid",
    "Qcnn",
    "Qsvm",
    "find_recipe",
]

_BUILT_IN: list[type[qx.Recipe]] = [Hybrid, Hqcnn, AdaptiveHqcnn, FusionVqc, CvQnn, Dressed, Qcnn, Qsvm]
RECIPES = {recipe.name: recipe for recipe in _BUILT_IN}


def find_recipe(model: str | os.PathLike[str] | None) -> type[qx.Recipe]:
    """Return the recipe that `--model` stands for.

    Args:
        model: The name of one of ours, or a Python file, which is run. None gives the default.

    Returns:
        The recipe's class.

    Examples:
        >>> from quanvex.recipes import find_recipe
        >>> find_recipe("cv-qnn").__name__
        'CvQnn'
    """
    if model is None:
        return Hybrid
    name = os.fspath(model)
    if re.search(r"\.py(:\w+)?$", name, re.IGNORECASE):
        return qx.Recipe.from_file(name)
    if name not in RECIPES:
        raise unknown("model", name, [*RECIPES, "a .py file with your own"])
    return RECIPES[name]
