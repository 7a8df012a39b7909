"""A recipe's settings as users type and read them: names, grids of values, and the name of each variant."""

import inspect
import itertools
import json
import re
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from enum import Enum
from pathlib import PurePath
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from quanvex.circuits import READY, BaseCircuit
from quanvex.errors import QuanvexError, unknown
from quanvex.files import digest
from quanvex.models.recipe import Recipe, names_a_file, setting_takes, setting_types

DEFAULT_VARIANT = "default"
MAX_VARIANTS = 200


def plain_spelling(key: str) -> str:
    """Spell a name as Quanvex does: in lower case, with underscores, and in British English."""
    return key.strip().lower().replace("-", "_").replace("optimizer", "optimiser").replace("polariz", "polaris")


def with_setting_names(recipe: type[Recipe], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values under the names that the recipe has for them, however they were spelled."""
    by_spelling = {plain_spelling(name): name for name in setting_names(recipe)}
    named = {}
    for key, value in values.items():
        name = key if key in recipe.model_fields else by_spelling.get(plain_spelling(key))
        if name is None:
            raise unknown(f"{recipe.name} setting", key, setting_names(recipe))
        named[name] = value
    return named


def setting_names(recipe: type[Recipe]) -> list[str]:
    """List the settings in the order in which the recipe's classes declare them, and last those of every recipe."""
    classes = [kind for kind in reversed(recipe.__mro__) if kind is not Recipe]
    declared = [name for kind in classes for name in inspect.get_annotations(kind) if name in recipe.model_fields]
    return list(dict.fromkeys([*declared, *recipe.model_fields]))


def grid(recipe: type[Recipe], values: Mapping[str, Any]) -> list[Recipe]:
    """Check the settings, and return the recipe at each point of the grid that those with several values make."""
    axes = {name: _axis(recipe, name, value) for name, value in with_setting_names(recipe, values).items()}
    points = list(itertools.islice(itertools.product(*axes.values()), MAX_VARIANTS + 1))
    if not 1 <= len(points) <= MAX_VARIANTS:
        raise QuanvexError(f"A grid has from 1 to {MAX_VARIANTS} combinations of settings.")
    variants = [recipe(**dict(zip(axes, point, strict=True))) for point in points]
    return list({variant_name(variant): variant for variant in variants}.values())


def with_settings(recipe: Recipe, values: Mapping[str, Any]) -> Recipe:
    """Return the recipe with other values for some settings, of which each takes one."""
    variants = grid(type(recipe), dict(recipe) | with_setting_names(type(recipe), values))
    if len(variants) > 1:
        raise QuanvexError(f"Here each setting takes one value, but got {dict(values)}.")
    return variants[0]


def _axis(recipe: type[Recipe], name: str, value: Any) -> list[Any]:
    """Return the values that one setting takes in a grid."""
    items = list(value) if isinstance(value, list | tuple | Set) else [value]
    if setting_takes(recipe, name, Sequence | Set) and not setting_takes(recipe, name, str):
        values = [value] if _is_one_sequence(recipe, name, value) else items
        values = [_typed_sequence(value) for value in values]
    else:  # Repeating --set gives a list of lists.
        values = [value for item in items for value in (item if isinstance(item, list) else [item])]
    return [_typed_value(recipe, name, value) for value in values]


def _typed_value(recipe: type[Recipe], name: str, value: Any) -> Any:
    """Read what a command line or TOML has no other way to write: a choice that is no text, None, a dictionary."""
    if not isinstance(value, str | list):
        return value
    for option in setting_types(recipe, name):
        if get_origin(option) is Literal:
            for choice in get_args(option):
                if value == _as_text(choice):
                    return choice
    if value in ("none", ["none"]) and setting_takes(recipe, name, NoneType):
        return None
    if isinstance(value, str) and setting_takes(recipe, name, Mapping):
        with suppress(ValueError):  # The recipe then refuses the text, and names the setting.
            return json.loads(value)
    return value


def _is_one_sequence(recipe: type[Recipe], name: str, value: Any) -> bool:
    """Say whether this is one value of a setting that is a tuple or a list, and not several such values."""
    if not isinstance(value, list | tuple) or not any(isinstance(item, list | tuple | NoneType) for item in value):
        return True
    annotation: Any = recipe.model_fields[name].annotation
    try:
        TypeAdapter(annotation).validate_python(value)
    except ValidationError:
        return False
    return True


def _typed_sequence(value: Any) -> Any:
    """Read text such as `(8 16)` or `[[3,3],[5,1]]`. One value alone is a sequence of one."""
    if value is None:
        return None
    items = list(value) if isinstance(value, list | tuple | Set) else [value]
    text = ",".join(map(str, items))
    if not all(isinstance(item, str) for item in items) or not re.fullmatch(r"[(\[].*[)\]]", text):
        return items
    open_lists: list[list[Any]] = [[]]
    for token in re.findall(r"[()\[\]]|[^\s,()\[\]]+", text):
        if token in "([":
            open_lists.append([])
        elif token in ")]" and len(open_lists) > 1:
            closed = open_lists.pop()
            open_lists[-1].append(closed)
        else:
            open_lists[-1].append(token)
    if len(open_lists) > 1 or len(open_lists[0]) > 1:
        raise QuanvexError(f"The brackets in {text} do not make one value. For a grid, give each value on its own.")
    return open_lists[0][0]


def shown_settings(recipe: Recipe) -> dict[str, str]:
    """Return each setting's value as a user would type it, with any path hidden."""
    return {name: _as_text(value) for name, value in _without_paths(recipe).items()}


def stored_settings(recipe: Recipe) -> dict[str, Any]:
    """Return the settings' values as JSON, with any path hidden."""

    def as_json(value: Any) -> Any:
        return value.to_dict() if isinstance(value, BaseCircuit) else repr(value)

    return to_jsonable_python(_without_paths(recipe), fallback=as_json, inf_nan_mode="strings")


def _without_paths(recipe: Recipe) -> dict[str, Any]:
    """Return the settings with a short hash for each path. Results are passed on, and a path tells of its machine."""

    def hidden(value: Any, *, is_file: bool = False) -> Any:
        if isinstance(value, PurePath) or (isinstance(value, str) and (is_file or PurePath(value).is_absolute())):
            return f"file-{digest(str(value))[:6]}"
        if isinstance(value, Set):
            return sorted(map(hidden, value), key=str)
        if isinstance(value, tuple | list):
            return [hidden(item) for item in value]
        if isinstance(value, dict):
            return {key: hidden(item) for key, item in value.items()}
        return value

    kind = type(recipe)
    return {name: hidden(getattr(recipe, name), is_file=names_a_file(kind, name)) for name in setting_names(kind)}


def variant_name(recipe: Recipe) -> str:
    """Name a variant by the settings that differ from the defaults."""
    defaults = shown_settings(type(recipe)())
    changed = [f"{name}={text}" for name, text in shown_settings(recipe).items() if text != defaults[name]]
    return ",".join(changed) or DEFAULT_VARIANT


def titled(model: str, variant: str) -> str:
    """Write a model's name with its variant, for people."""
    return model if variant == DEFAULT_VARIANT else f"{model} ({variant.replace(',', ', ')})"


def _as_text(value: Any) -> str:
    if isinstance(value, BaseCircuit):
        ready = (name for name, make in READY.items() if make() == value)
        return next(ready, f"custom-{digest(value.to_dict())[:6]}")
    if isinstance(value, tuple | list):
        return f"({' '.join(map(_as_text, value))})"
    if isinstance(value, dict):
        return json.dumps(value, separators=(",", ":"), default=_as_text)
    if isinstance(value, Enum):
        return _as_text(value.value)
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value)
