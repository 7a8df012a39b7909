"""One file per recipe."""

from quanvex.errors import unknown
from quanvex.models.recipe import Recipe
from quanvex.models.recipes import adaptive, cv_qnn, fusion, hqcnn, hybrid

DEFAULT_MODEL = hybrid.RECIPE.name
RECIPES = {
    recipe.name: recipe for recipe in [hybrid.RECIPE, hqcnn.RECIPE, adaptive.RECIPE, fusion.RECIPE, cv_qnn.RECIPE]
}


def recipe_named(name: str) -> Recipe:
    if name not in RECIPES:
        raise unknown("model", name, RECIPES)
    return RECIPES[name]
