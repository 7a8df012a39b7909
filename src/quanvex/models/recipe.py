"""What a recipe is: a class whose fields are its settings, and whose methods make a model and its controls."""

import inspect
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path, PurePath
from types import UnionType
from typing import Annotated, Any, ClassVar, Literal, Self, Union, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from quanvex.circuits import BaseCircuit, Noise, load_circuit
from quanvex.data.positive import find_positive
from quanvex.data.reading import Reading
from quanvex.data.splits import DEFAULT_FOLDS, PaperSplit
from quanvex.errors import QuanvexError, listing, option, unknown
from quanvex.models.compiled import Precision
from quanvex.models.controls import (
    Member,
    classical_control,
    front_end_control,
    linear_control,
    random_control,
    separable_control,
)
from quanvex.models.plan import Plan
from quanvex.models.rehearsal import rehearse
from quanvex.models.trust import origin_of_function, run_file, source_of_file, trusted_origin
from quanvex.training.blending import Blending
from quanvex.training.decisions import SENSITIVITY_CONFIDENCE, Decision
from quanvex.training.descent import Descent, Optimiser
from quanvex.training.perturbations import ATTACKS, Perturbation

DESCENT_SETTINGS = ("epochs", "batch_size", "learning_rate", "optimiser")
TRAINING_SETTINGS = (*DESCENT_SETTINGS, "circuit_learning_rate")

_KEYS_OF_SETTINGS_FILES = {"model", "controls", "seen", "window", "patient_pattern", "unit", "columns", "uncertain"}
_MOST_SAMPLES_FOR_FRONT_ENDS = 500  # With more, a front end for every fold and seed takes too long by default.
_CIRCUIT_RATE_FACTOR = 10  # Angles must cross radians, where other weights move by tenths.


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


_PATH_AS_TEXT = BeforeValidator(_path_as_text)

# These are types for settings that many recipes have, with their limits and their help.
Epochs = Annotated[int, Field(ge=1, le=100_000, description="Passes over the training images")]
BatchSize = Annotated[int, Field(ge=2, description="Samples per step")]
LearningRate = Annotated[float, Field(gt=0, allow_inf_nan=False, description="Learning rate at the start")]
OptimiserName = Annotated[
    Optimiser, Field(description="adam, sgd (momentum 0.9), plain-sgd, adaptive or adaptive-printed")
]
ImageSize = Annotated[int, Field(ge=2, le=1024, description="Side of the resized image")]
FineTune = Annotated[float, Field(ge=0, le=1, description="Share of the backbone, from its end, to train in each fold")]
WeightsFile = Annotated[
    str | None,
    _PATH_AS_TEXT,
    Field(description="A file with the backbone's weights; none downloads them"),
]

Choose = Callable[[str, Sequence[Any]], Any]  # Given a name and some values, it picks one of them for a trial.


@dataclass(frozen=True)
class Problem:
    """What a recipe may know of the data. It never sees an image or a label.

    Attributes:
        classes: The names of the classes.
        samples: The number of samples.
        modalities: The modalities of a case, if the recipe fuses and the data has several.
        paper_protocol: Whether the user asked for the paper's own protocol.
        reading: How the files become pixels. `Recipe.members` fits the plans to it.
        precision: The least precision that the study's machine is fast at. `Recipe.members` fits the plans to it too.
        positive: The place of the class to detect, if the user named it or the classes' names settle it.
        folds: The number of folds, which is 1 with a single test set.
        image_side: The median of the images' longer sides as they are stored, in pixels.
        instances: The number of slices, if the samples are volumes or patients. A plan takes one slice at a time.
    """

    classes: list[str]
    samples: int
    modalities: list[str] = field(default_factory=list)
    paper_protocol: bool = False
    reading: Reading = field(default_factory=Reading)
    precision: Precision = "float32"
    positive: int | None = None
    folds: int = DEFAULT_FOLDS
    image_side: int = 512
    instances: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "instances", self.instances or self.samples)
        if self.positive is None:
            object.__setattr__(self, "positive", find_positive(self.classes, None))


class Recipe(BaseModel):
    """A hybrid model and its controls. Derive a class, give it settings as fields with defaults, and write `plan`.

    The fields are those of a pydantic model, so their types and limits are checked. A field of type `qx.Circuit` also
    takes a ready circuit's name or a file. Every recipe has the settings for noise, `sensitivity`, `front_ends`,
    `train_share`, `perturb`, and `epochs`, `batch_size`, `learning_rate`, `circuit_learning_rate` and `optimiser`.
    It may declare any of them again with another default.

    Attributes:
        name: The name in tables and in `--model`. By default the class `MyNet` is called `my-net`.
        methods: Sentences about the architecture for the methods text, which also lists the layers.
        paper_split: The split that `--protocol paper` follows, if the recipe comes from a paper.
        fuses: Whether a sample is a case with one image in each modality. The plan then has a branch for each.
        circuit_settings: The settings that shape the recipe's own circuit, and so are refused beside the user's.

    Examples:
        >>> import quanvex as qx
        >>> from quanvex.plans import Branch, Plan, Preprocessing, layer
        >>> class Tiny(qx.Recipe):
        ...     circuit: qx.Circuit = qx.circuits.ry_cx_circuit(4, 1)
        ...
        ...     def plan(self, problem):
        ...         head = [layer("Flatten"), layer("QuantumLayer", self.circuit)]
        ...         head.append(layer("LazyLinear", len(problem.classes)))
        ...         branch = Branch(preprocessing=Preprocessing(size=2))
        ...         return Plan(branches=[branch], head=head, learner=self.descent())
        >>> options = {"folds": 2, "seeds": [0], "report": False, "quiet": True}
        >>> run = qx.train("scans/", model=Tiny(epochs=1), out="runs/tiny", **options)
        >>> [member.label for member in run.experiments[0].members]
        ['tiny', 'tiny:classical', 'tiny:separable', 'tiny:random', 'tiny:linear']
    """

    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True, arbitrary_types_allowed=True)

    name: ClassVar[str] = "recipe"
    methods: ClassVar[str | None] = None
    paper_split: ClassVar[PaperSplit | None] = None
    fuses: ClassVar[bool] = False
    circuit_settings: ClassVar[tuple[str, ...]] = ()

    epochs: Epochs = 20
    batch_size: BatchSize = 32
    learning_rate: LearningRate = 0.003
    optimiser: OptimiserName = "adam"
    circuit_learning_rate: LearningRate | None = Field(
        None, description="For a circuit's weights; none suits the model"
    )

    sensitivity: float | None = Field(None, gt=0, le=1, description="Set the threshold of the positive class for this")
    front_ends: Literal["auto", "per-seed", "shared"] = Field(
        "auto", description="Whether each seed trains its own front end; auto does where that is cheap"
    )

    train_share: float = Field(1.0, gt=0, le=1, description="Share of the training patients to learn from")
    perturb: Literal["corruptions", "fgsm", "pgd"] | None = Field(
        None, description="Train with half of the images under corruptions, fgsm or pgd"
    )
    attack_size: float = Field(2.0, gt=0, le=255, description="Largest change of a pixel by fgsm or pgd, in 255ths")
    shots: int | None = Field(default=None, description="Train with so many shots for each reading; none is exact")
    depolarising: float = Field(default=0.0, description="Train with this error probability on each qubit of each gate")
    readout_error: float = Field(default=0.0, description="Train with this probability of misreading a qubit")
    photon_loss: float = Field(default=0.0, description="Train with this share of photons lost at the detectors")
    dark_counts: float = Field(default=0.0, description="Train with so many false photons at each detector, on average")
    squeezing_limit: float | None = Field(default=None, description="Train with at most so many dB from each squeezer")

    def plan(self, problem: Problem) -> Plan:
        """Return the quantum model's plan. This is the one method that a recipe must have."""
        raise QuanvexError(f"The recipe {self.name} needs a method plan(self, problem) that returns a Plan.")

    def controls(self, problem: Problem, plan: Plan) -> list[Member]:
        """Return the controls of the quantum model `plan`, of which one is its twin.

        By default they are `classical`, `separable`, `random`, `linear` and `front-end`, as far as each applies.
        """
        classes = len(problem.classes)
        controls = [classical_control(plan), *separable_control(plan), *random_control(plan)]
        linear = linear_control(plan, classes)
        # Behind a frozen front end, `linear` is that front end alone.
        return [*controls, linear, *(alone for alone in front_end_control(plan, classes) if alone.plan != linear.plan)]

    def search_space(self, choose: Choose, member: Member) -> dict[str, Any]:
        """Return the settings of one trial of a search for this member, each picked by `choose(name, values)`.

        By default the learning rate and the batch size are searched.
        """
        rate = type(self).model_fields["learning_rate"].default
        rates = [float(f"{rate * factor:.1g}") for factor in (0.1, 0.33, 1, 3.3)]
        return {"learning_rate": choose("learning_rate", rates), "batch_size": choose("batch_size", [16, 32, 64, 128])}

    def descent(self, **options: Any) -> Descent:
        """Return gradient descent with this recipe's settings for it, and with further `options` of `Descent`.

        Under Adam, a circuit's weights learn ten times as fast as the others unless a rate is given for them.
        """
        arguments = {name: getattr(self, name) for name in DESCENT_SETTINGS} | options
        if self.circuit_learning_rate:
            arguments["circuit_learning_rate"] = self.circuit_learning_rate
        elif arguments["optimiser"] == "adam":
            arguments.setdefault("circuit_learning_rate", _CIRCUIT_RATE_FACTOR * arguments["learning_rate"])
        return Descent(**arguments)

    def members(self, problem: Problem) -> list[Member]:
        """Return the quantum model and then its controls as they will train: checked, and under the settings' noise."""
        plan = _checked(self.plan(problem), problem, f"The plan of {self.name}")
        if not plan.is_quantum:
            if not self.trains_without_a_circuit():
                raise QuanvexError(
                    f"The plan of {self.name} has no circuit. Add a qx.nn.QuantumLayer or qx.nn.Quanv2d."
                )
            if _noise_of(self).given():
                raise QuanvexError(f"{self.name} has no circuit, so noise would do nothing to it. Leave that out.")
            fitted = _fitted(plan, self, problem)
            return [Member(name=self.name, role="baseline", description="a classical module", plan=fitted)]
        _refuse_ignored_settings(self, plan)
        members = [Member(name=self.name, role="model", description="the quantum model", plan=plan)]
        for control in _checked_controls(self.name, self.controls(problem, plan)):
            checked = _checked(control.plan, problem, f"The control {control.name} of {self.name}")
            members.append(control.model_copy(update={"plan": checked}))
        return [member.model_copy(update={"plan": _fitted(member.plan, self, problem)}) for member in members]

    @classmethod
    def trains_without_a_circuit(cls) -> bool:
        """Say whether a plan without a circuit trains as a baseline of the run, and is no mistake."""
        return False

    @staticmethod
    def from_function(build: Callable[..., Any]) -> "type[Recipe]":
        """Return the recipe of a function, or a class, that builds a `torch.nn.Module`, as `qx.train` takes one."""
        from quanvex.models.module_recipe import recipe_of  # That module derives from this class.

        origin, function = origin_of_function(build)
        name = getattr(build, "__name__", "")
        if name in ("build", "<lambda>", ""):
            name = "custom" if origin.module == "snapshot" else origin.module.rpartition(".")[2]
        return recipe_of(origin, function, name=name, model_option="a function, which only Python can give")

    @staticmethod
    def from_file(source: str | os.PathLike[str]) -> "type[Recipe]":
        """Run a Python file and return its recipe, or that of its function `build`. `mine.py:Name` names either."""
        file, class_name = os.fspath(source), None
        if match := re.fullmatch(r"(.+\.py):(\w+)", file, re.IGNORECASE):
            file, class_name = match.groups()
        module = run_file(Path(file).expanduser())
        defined = {
            name: value
            for name, value in vars(module).items()
            if isinstance(value, type) and issubclass(value, Recipe) and value.__module__ == module.__name__
        }
        function = class_name or "build"
        if callable(getattr(module, function, None)) and function not in defined and (class_name or not defined):
            from quanvex.models.module_recipe import recipe_of

            of_file = source_of_file(module)
            name, option = of_file.file.stem if function == "build" else function, f"{of_file.file}:{function}"
            return recipe_of(trusted_origin(of_file), function, name=name, model_option=option)
        if not defined:
            raise QuanvexError(
                f"{file} must define a function {function}(classes) that returns a torch.nn.Module, or a class that is "
                "derived from qx.Recipe."
            )
        if class_name is None and len(defined) > 1:
            choices = listing(f"{file}:{name}" for name in defined)
            raise QuanvexError(f"{file} defines several recipes. Choose one: {choices}.")
        if class_name is not None and class_name not in defined:
            raise unknown("recipe", class_name, defined)
        return defined[class_name or next(iter(defined))]

    def __init__(self, /, **settings: Any) -> None:
        for name in settings:
            if name not in type(self).model_fields:
                raise unknown(f"{self.name} setting", name, type(self).model_fields)
        try:
            super().__init__(**settings)
        except ValidationError as error:
            first = error.errors()[0]
            what = f"{first['loc'][0]}={first['input']}" if first["loc"] else "these settings"
            reason = first["msg"].removeprefix("Value error, ").rstrip(".")
            raise QuanvexError(f"{self.name} cannot use {what}: {reason}.") from None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" not in vars(cls):
            cls.name = re.sub(r"(?<=[a-z\d])(?=[A-Z])", "-", cls.__name__).lower()
        if not (isinstance(cls.name, str) and re.fullmatch(r"\w[\w.+-]*", cls.name)):
            raise QuanvexError(f"A recipe's name has letters, digits and hyphens, but got {cls.name!r}.")
        if "plan" in vars(cls):
            _forget_what_described_another_plan(cls)
        for setting in inspect.get_annotations(cls):
            is_attribute = setting in Recipe.__class_vars__
            if setting in _KEYS_OF_SETTINGS_FILES or (hasattr(Recipe, setting) and not is_attribute):
                raise QuanvexError(f"{cls.__name__} cannot have a setting called {setting!r}. Choose another name.")

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        for setting, definition in cls.model_fields.items():
            if setting in Recipe.__class_vars__:
                raise QuanvexError(f"{setting} is no setting. In {cls.__name__}, write it without a type.")
            if definition.is_required():
                raise QuanvexError(f"The setting {setting} of {cls.__name__} needs a default.")

    @field_validator("*", mode="before")
    @classmethod
    def _load_circuits(cls, value: Any, info: ValidationInfo) -> Any:
        assert info.field_name is not None
        if value is None or not setting_takes(cls, info.field_name, BaseCircuit):
            return value
        if isinstance(value, str | os.PathLike):
            return load_circuit(value)
        if not isinstance(value, BaseCircuit):
            raise QuanvexError(f"give a qx.Circuit, a ready circuit's name or a file, not a {type(value).__name__}")
        return value

    @model_validator(mode="after")
    def _refuse_impossible_settings(self) -> Self:
        _noise_of(self)
        if self.perturb not in ATTACKS and self.attack_size != type(self).model_fields["attack_size"].default:
            raise ValueError("attack_size is for perturb=fgsm or perturb=pgd")
        if getattr(self, "circuit", None):
            for name in self.circuit_settings:
                if getattr(self, name) != type(self).model_fields[name].default:
                    raise ValueError(f"{name} shapes the recipe's own circuit, and would do nothing to yours")
        return self


def _forget_what_described_another_plan(recipe: type[Recipe]) -> None:
    """Give a class with a new `plan` the derived controls and methods, where its parent wrote them for its own."""
    for name in ("controls", "methods"):
        author = next(kind for kind in recipe.__mro__ if name in vars(kind))
        if author is not recipe and "plan" in vars(author):
            setattr(recipe, name, getattr(Recipe, name))


def is_reserved(recipe: type[Recipe], name: str) -> bool:
    """Say whether a class derived from this recipe could not have a new setting of this name."""
    taken = {*_KEYS_OF_SETTINGS_FILES, *recipe.model_fields, *recipe.__class_vars__, "positive", "margin"}
    return name in taken or name.startswith(("_", "model_")) or hasattr(recipe, name)


def setting_types(recipe: type[Recipe], setting: str) -> tuple[Any, ...]:
    """Return a setting's type, or each type of its union."""
    annotation = recipe.model_fields[setting].annotation
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def setting_takes(recipe: type[Recipe], setting: str, kinds: type | UnionType) -> bool:
    """Say whether a setting's type, or one type of its union, is derived from `kinds`."""
    classes = [get_origin(option) or option for option in setting_types(recipe, setting)]
    return any(isinstance(found, type) and issubclass(found, kinds) for found in classes)


def names_a_file(recipe: type[Recipe], setting: str) -> bool:
    """Say whether a setting is a `pathlib.Path` or a `WeightsFile`."""
    return setting_takes(recipe, setting, PurePath) or _PATH_AS_TEXT in recipe.model_fields[setting].metadata


def _fitted(plan: Plan, recipe: Recipe, problem: Problem) -> Plan:
    """Fit a member's plan to the data, and to the settings that every recipe has."""
    plan = plan.for_reading(problem.reading).under(_noise_of(recipe)).at_precision(problem.precision)
    plan = plan.without_circuit_rates(keep_used=True)  # Variants of that rate then share their controls' tasks.
    if problem.paper_protocol and any(
        branch.tuning and isinstance(branch.tuning.learner, Blending) for branch in plan.branches
    ):
        raise QuanvexError("Blending learns from the validation images, which a paper's protocol may also test on.")
    if recipe.perturb:
        size = recipe.attack_size if recipe.perturb in ATTACKS else 0
        plan = plan.trained_on(Perturbation(kind=recipe.perturb, size=size))
    per_seed = recipe.front_ends == "per-seed"
    if recipe.front_ends == "auto" and not problem.paper_protocol:
        per_seed = problem.folds == 1 or problem.instances <= _MOST_SAMPLES_FOR_FRONT_ENDS
    decision = _decision(plan, recipe, problem)
    calibration = "temperature" if problem.paper_protocol and not decision else "prevalence"
    return plan.with_front_ends(per_seed=per_seed).changed(
        decision=decision, calibration=calibration, train_share=recipe.train_share
    )


def _decision(plan: Plan, recipe: Recipe, problem: Problem) -> Decision | None:
    decision = plan.decision
    if recipe.sensitivity is not None:
        if problem.positive is None:
            raise QuanvexError(
                f"A sensitivity is that of one class, and the names {listing(problem.classes)} do not say which. "
                f"Name it with {option('positive')}."
            )
        decision = Decision(positive=problem.positive, sensitivity=recipe.sensitivity)
    if decision and decision.sensitivity is not None and decision.confidence is None:
        return decision.model_copy(update={"confidence": SENSITIVITY_CONFIDENCE})
    return decision


def _noise_of(recipe: Recipe) -> Noise:
    return Noise(**{kind.name: getattr(recipe, kind.name) for kind in fields(Noise)})


def _checked(plan: Any, problem: Problem, what: str) -> Plan:
    if not isinstance(plan, Plan):
        raise QuanvexError(f"{what} must be a quanvex.plans.Plan, but is a {type(plan).__name__}.")
    modalities = [branch.modality for branch in plan.branches]
    if problem.modalities and not set(modalities) <= set(problem.modalities):
        raise QuanvexError(f"{what} needs one of {listing(problem.modalities)} as the modality of each branch.")
    if not problem.modalities and any(modalities):
        raise QuanvexError(f"{what} names a modality, which needs `fuses = True` and data with several modalities.")
    try:
        return rehearse(plan, len(problem.classes))
    except QuanvexError as error:
        raise QuanvexError(f"{what} cannot run. {error}") from error


def _checked_controls(recipe: str, controls: Any) -> list[Member]:
    if not isinstance(controls, list | tuple) or not all(isinstance(control, Member) for control in controls):
        raise QuanvexError(f"The controls of {recipe} must be a list of qx.Member.")
    names = [recipe, *(control.name for control in controls)]
    if len({name.casefold() for name in names}) < len(names):
        raise QuanvexError(f"A recipe and its controls need different names, but have {listing(names)}.")
    if any(control.role == "model" for control in controls):
        raise QuanvexError(f"A control of {recipe} has the role model. Give it twin, ablation or baseline.")
    twins = [control for control in controls if control.role == "twin"]
    if not twins or any(twin.plan.is_quantum for twin in twins):
        raise QuanvexError(f"{recipe} needs a control with the role twin, and a twin has no circuit.")
    return list(controls)


def _refuse_ignored_settings(recipe: Recipe, plan: Plan) -> None:
    """Refuse a setting that every recipe inherits, if the user changed it and the plan took no notice."""
    declared = {name for kind in type(recipe).__mro__ if kind is not Recipe for name in inspect.get_annotations(kind)}
    for name in TRAINING_SETTINGS:
        value = getattr(recipe, name)
        if name not in declared and value != Recipe.model_fields[name].default and value != getattr(plan.descent, name):
            raise QuanvexError(f"The plan of {recipe.name} ignores the setting {name}. Use learner=self.descent().")
