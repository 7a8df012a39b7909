"""The recipe of a function that builds a `torch.nn.Module`. Its settings and its controls are derived from that."""

import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any, ClassVar

from pydantic import Field, create_model

from quanvex.data.preprocessing import Preprocessing
from quanvex.errors import QuanvexError, listing
from quanvex.models.controls import Member, classical_control, linear_control, random_control, separable_control
from quanvex.models.examination import Examined, examine
from quanvex.models.input_shape import Shape
from quanvex.models.layers import Layer, layer
from quanvex.models.plan import Branch, Plan
from quanvex.models.recipe import ImageSize, LearningRate, Problem, Recipe, is_reserved
from quanvex.models.trust import Origin, find_class
from quanvex.nn import Augment

_CLASSES = re.compile(r"(n|nb|num|number_of)?_?(classes|labels)|class_count", re.IGNORECASE)
_MAY_BE_CLASSES = re.compile(r"[_nkc]|count|.*(class|out|categor|label|target).*", re.IGNORECASE)
_OF_THE_IMAGES = ("image_size", "channels")
_NUMBER = Annotated[int | float, Field(union_mode="left_to_right")]
_ANYTHING = Annotated[int | float | bool | str | None, Field(union_mode="left_to_right")]


class ModuleRecipe(Recipe):
    """Your own module, trained end to end beside controls that are derived from it."""

    methods = "The authors' own PyTorch module was trained end to end."
    code_origin: ClassVar[Origin]
    function_name: ClassVar[str]
    model_option: ClassVar[str]  # what a settings file must give as its `model` to get this recipe
    class_parameter: ClassVar[str | None]  # the function's parameter that takes the number of classes
    passed_settings: ClassVar[tuple[str, ...]]  # the settings that are parameters of the function
    examinations: ClassVar[dict[str, Examined]]

    image_size: ImageSize | None = Field(None, description="Side of the resized image; none finds one that it takes")
    channels: Annotated[int, Field(ge=1, le=3)] | None = Field(None, description="1 for grey or 3; none finds it")
    learning_rate: LearningRate = 0.002
    weight_decay: float = Field(0.0, ge=0, le=100, description="On matrices, and not on a circuit's weights")
    augment: bool = Field(False, description="Turn and zoom the training images at random")

    def plan(self, problem: Problem) -> Plan:
        examined = self.examined(problem)
        channels, size, _ = examined.shape
        preprocessing = Preprocessing(size=size, channels=1 if channels == 1 else 3)
        head = [layer(Augment), examined.layer] if self.augment else [examined.layer]
        learner = self.descent(balanced=True, weight_decay=self.weight_decay)
        return Plan(branches=[Branch(preprocessing=preprocessing)], head=head, learner=learner)

    def controls(self, problem: Problem, plan: Plan) -> list[Member]:
        twin = plan.with_layers(Layer.as_classical)
        linear = linear_control(plan, len(problem.classes))
        return [classical_control(plan, twin), *separable_control(plan), *random_control(plan), linear]

    def examined(self, problem: Problem) -> Examined:
        """Return the module as a layer, for these settings. Those of training alone do not examine it again."""
        if self.channels == 2:
            raise QuanvexError("channels is 1 for grey or 3 for colour, but got 2.")

        def keywords_for(shape: Shape) -> dict[str, Any]:
            values = dict(self) | {"channels": shape[0], "image_size": shape[1]}
            keywords = {name: values[name] for name in self.passed_settings}
            return keywords | ({self.class_parameter: len(problem.classes)} if self.class_parameter else {})

        key = repr([len(problem.classes), *(getattr(self, name) for name in (*_OF_THE_IMAGES, *self.passed_settings))])
        if key not in self.examinations:
            self.examinations[key] = examine(
                self.code_origin,
                self.function_name,
                keywords_for,
                len(problem.classes),
                size=self.image_size,
                channels=self.channels,
            )
        return self.examinations[key]

    @classmethod
    def trains_without_a_circuit(cls) -> bool:
        return True


def recipe_of(origin: Origin, function_name: str, *, name: str, model_option: str) -> type[ModuleRecipe]:
    """Make the recipe of a trusted function. Each parameter with a plain default becomes a setting."""
    function = find_class(origin, function_name)
    parameters = _parameters(function)
    required = [key for key, parameter in parameters.items() if parameter.default is parameter.empty]
    required = [key for key in required if key not in _OF_THE_IMAGES]
    class_parameter = next((key for key in parameters if _CLASSES.fullmatch(key)), None)
    if class_parameter is None and len(required) == 1 and _MAY_BE_CLASSES.fullmatch(required[0]):
        class_parameter = required[0]
    if lacking := [key for key in required if key != class_parameter]:
        raise QuanvexError(
            f"The model's function gets the number of classes as `classes`, but it needs {listing(lacking)}. Give "
            "each such parameter a default, which makes it a setting."
        )
    fields: dict[str, Any] = {}
    passed = []
    for key, parameter in parameters.items():
        default = None if parameter.default is parameter.empty else parameter.default
        if key in (*_OF_THE_IMAGES, "batch_size"):
            definition = ModuleRecipe.model_fields[key]
            fields[key] = (
                definition.rebuild_annotation(),
                Field(default or definition.default, description=definition.description),
            )
        elif key != class_parameter and not is_reserved(ModuleRecipe, key) and (kind := _type_of(default)):
            fields[key] = (kind, Field(default, description="A parameter of your function"))
        else:
            continue
        passed.append(key)
    recipe = create_model("Module", __base__=ModuleRecipe, __module__=__name__, __doc__=ModuleRecipe.__doc__, **fields)
    recipe.name = (
        re.sub(r"[^\w.+-]+", "-", re.sub(r"(?<=[a-z\d])(?=[A-Z])", "-", name)).strip(".+-").lower() or "custom"
    )
    recipe.code_origin, recipe.function_name, recipe.model_option = origin, function_name, model_option
    recipe.class_parameter, recipe.passed_settings, recipe.examinations = class_parameter, tuple(passed), {}
    return recipe


def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(function).parameters
    if any(parameter.kind is parameter.POSITIONAL_ONLY for parameter in parameters.values()):
        raise QuanvexError("The model's function gets its arguments by name, so none may be positional only.")
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return {key: parameter for key, parameter in parameters.items() if parameter.kind in named}


def _type_of(default: Any) -> Any:
    """Return the type of a setting with this default, or None if it is nothing that a user could type."""
    if default is None:
        return _ANYTHING
    if type(default) in (bool, float, str):
        return type(default)
    if type(default) is int:  # A default of 0 may stand for a share, as that of a dropout does.
        return int if default else _NUMBER
    if isinstance(default, tuple) and all(type(item) in (int, float) for item in default):
        return tuple[_NUMBER, ...]
    return None
