"""What a recipe is: typed settings, and a function from them to the plans of a model and its controls."""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    model_validator,
)

from quanvex.circuits import READY, BaseCircuit, Noise, load_circuit
from quanvex.data.dataset import Dataset
from quanvex.data.reading import Reading
from quanvex.data.splits import PaperSplit
from quanvex.errors import QuanvexError, unknown
from quanvex.files import digest
from quanvex.models.plan import Plan
from quanvex.training.settings import Optimiser

DEFAULT_VARIANT = "default"
MAX_VARIANTS = 200


def _as_circuit(value: Any) -> BaseCircuit:
    if isinstance(value, str | os.PathLike):
        return load_circuit(value)
    if not isinstance(value, BaseCircuit):
        raise QuanvexError(f"give a qx.Circuit, a ready circuit's name or a file, not a {type(value).__name__}")
    return value


CircuitSetting = Annotated[BaseCircuit, PlainValidator(_as_circuit), PlainSerializer(lambda circuit: circuit.to_dict())]
Epochs = Annotated[int, Field(ge=1, le=100_000, description="Passes over the training images")]
BatchSize = Annotated[int, Field(ge=2, description="Samples per step")]
LearningRate = Annotated[float, Field(gt=0, allow_inf_nan=False, description="Learning rate at the start")]
ImageSize = Annotated[int, Field(ge=2, le=1024, description="Side of the resized image")]
Weights = Annotated[
    str | None,
    BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value),
    Field(description="A file with the backbone's weights; none downloads them"),
]
FineTune = Annotated[float, Field(ge=0, le=1, description="Share of the backbone, from its end, to train in each fold")]
OptimiserSetting = Annotated[Optimiser, Field(description="adam, sgd (momentum 0.9), adaptive or adaptive-printed")]


Choose = Callable[[str, Sequence[Any]], Any]  # picks one of the values for a named gene


def setting_name(key: str) -> str:
    return key.strip().lower().replace("-", "_").replace("optimizer", "optimiser").replace("polariz", "polaris")


def training_space(choose: Choose, rates: Sequence[float]) -> dict[str, Any]:
    return {"learning_rate": choose("learning_rate", rates), "batch_size": choose("batch_size", [16, 32, 64, 128])}


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True)

    SHAPE_THE_CIRCUIT: ClassVar[tuple[str, ...]] = ()  # settings that mean nothing beside a circuit of the user's

    shots: int | None = Field(default=None, description="Train with so many shots for each reading; none is exact")
    depolarising: float = Field(default=0.0, description="Train with this error probability on each qubit of each gate")
    readout_error: float = Field(default=0.0, description="Train with this probability of misreading a qubit")
    photon_loss: float = Field(default=0.0, description="Train with this share of photons lost at the detectors")
    dark_counts: float = Field(default=0.0, description="Train with so many false photons at each detector, on average")

    @property
    def noise(self) -> Noise:
        return Noise(**{name: getattr(self, name) for name in Settings.model_fields})

    @model_validator(mode="after")
    def _refuse_impossible_noise(self) -> Self:
        _ = self.noise
        return self

    @model_validator(mode="after")
    def _refuse_idle_settings(self) -> Self:
        fields = type(self).model_fields
        idle = [name for name in self.SHAPE_THE_CIRCUIT if getattr(self, name) != fields[name].default]
        if idle and getattr(self, "circuit", None):
            raise ValueError(f"{idle[0]} shapes the recipe's own circuit, and would do nothing to yours")
        return self

    def shown(self) -> dict[str, str]:
        """Each value as a user would type it, with the recipe's own settings first."""
        values = sorted(self, key=lambda item: item[0] in Settings.model_fields)
        return {name: _file_tag(value) if name == "weights" and value else _shown(value) for name, value in values}

    @property
    def variant(self) -> str:
        """The settings that differ from the defaults."""
        defaults = type(self)().shown()
        changed = [f"{name}={text}" for name, text in self.shown().items() if text != defaults[name]]
        return ",".join(changed) or DEFAULT_VARIANT


def _file_tag(path: str) -> str:
    """Reports are passed on, and a path tells of the user's machine."""
    return f"file-{digest(path)[:6]}"


def _shown(value: Any) -> str:
    if isinstance(value, BaseCircuit):
        return next((name for name, make in READY.items() if make() == value), f"custom-{digest(value.to_dict())[:6]}")
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


@dataclass(frozen=True)
class Problem:
    """What a recipe may know of the data."""

    classes: list[str]
    samples: int
    modalities: list[str]
    paper: bool  # follow the paper's own choices
    reading: Reading = field(default_factory=Reading)

    @staticmethod
    def of(dataset: Dataset, *, paper: bool) -> "Problem":
        return Problem(dataset.classes, len(dataset), list(dataset.modalities), paper, dataset.reading)


@dataclass(frozen=True)
class Recipe:
    name: str
    summary: str
    settings: type[Settings]
    # The quantum model under "", and each control under its name.
    noiseless_plans: Callable[[Any, Problem], dict[str, Plan]]
    # The settings of one trial of a search, for the quantum model ("") or a control.
    space: Callable[[Choose, str], dict[str, Any]]
    paper: PaperSplit | None = None
    # What lies between the images and the circuit, and after it, as sentences for the methods paragraph.
    methods: str = ""
    fuses: bool = False  # takes a case's modalities together

    def plans(self, settings: Settings, problem: Problem) -> dict[str, Plan]:
        plans = self.noiseless_plans(settings, problem)
        return {name: plan.for_reading(problem.reading).under(settings.noise) for name, plan in plans.items()}

    def grid(self, values: Mapping[str, Any]) -> list[Settings]:
        """Check the settings. Those given as lists make a grid."""
        axes = {}
        for key, value in values.items():
            name = setting_name(key)
            if name not in self.settings.model_fields:
                raise unknown(f"{self.name} setting", key, self.settings.model_fields)
            axes[name] = list(value) if isinstance(value, list | tuple) else [value]
        points = list(itertools.islice(itertools.product(*axes.values()), MAX_VARIANTS + 1))
        if not 1 <= len(points) <= MAX_VARIANTS:
            raise QuanvexError(f"A grid has from 1 to {MAX_VARIANTS} combinations of settings.")
        made = [self._checked(dict(zip(axes, point, strict=True))) for point in points]
        return list({settings.variant: settings for settings in made}.values())

    def _checked(self, values: dict[str, Any]) -> Settings:
        # On a command line and in TOML, "none" is the only way to write None.
        optional = {name for name, setting in self.settings.model_fields.items() if setting.default is None}
        values = {k: None if k in optional and isinstance(v, str) and v == "none" else v for k, v in values.items()}
        try:
            return self.settings.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            what = f"{first['loc'][0]}={first['input']}" if first["loc"] else "these settings"
            reason = first["msg"].removeprefix("Value error, ").rstrip(".")
            raise QuanvexError(f"{self.name} cannot use {what}: {reason}.") from None
