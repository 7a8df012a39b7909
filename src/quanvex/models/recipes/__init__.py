"""One file per recipe."""

from quanvex.errors import unknown
from quanvex.models.recipe import Recipe
from quanvex.models.recipes import hqcnn

DEFAULT_MODEL = "hqcnn"
RECIPES = {recipe.name: recipe for recipe in [hqcnn.RECIPE]}


def recipe_named(name: str) -> Recipe:
    if name not in RECIPES:
        raise unknown("model", name, RECIPES)
    return RECIPES[name]
