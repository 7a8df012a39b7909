"""What a training command is asked for: a recipe, and its settings from a file and from the call."""

import os
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import webencodings
from pydantic import BaseModel, ValidationError
from torch import nn

from quanvex.circuits import BaseCircuit
from quanvex.data.cases import as_modalities
from quanvex.data.dataset import Dataset
from quanvex.data.entries import tidy
from quanvex.data.in_memory import NAME
from quanvex.data.loading import DataOptions, load_dataset, require_ct
from quanvex.data.seen import SearchedPatients
from quanvex.data.sources import DataSource
from quanvex.data.splits import PROTOCOLS
from quanvex.errors import QuanvexError, option, unknown
from quanvex.files import digest
from quanvex.images.intensity import Window
from quanvex.models import snapshots
from quanvex.models.module_recipe import ModuleRecipe
from quanvex.models.recipe import Problem, Recipe, names_a_file, setting_takes
from quanvex.models.settings import (
    DEFAULT_VARIANT,
    grid,
    plain_spelling,
    shown_settings,
    stored_settings,
    variant_name,
    with_setting_names,
    with_settings,
)
from quanvex.models.trust import Source, source_of, trusted_code
from quanvex.models.user_code import UserCode
from quanvex.progress import Reporter
from quanvex.study.folder import RunFolder
from quanvex.study.manifest import Experiment, StoredMember

PathText = str | os.PathLike[str]
# A name, a file, a class, an instance with its settings, or a function that builds a module.
RecipeChoice = PathText | type[Recipe] | Recipe | Callable[..., nn.Module] | None
_LONGEST_NAME = 60

_CONTROLS_THAT_MAY_BE_ABSENT = ("separable", "random")  # Some circuits have none.


class _SettingsFile(BaseModel, extra="allow"):
    """The keys of a TOML file that are no settings. Those that are go into `model_extra`."""

    model: str | None = None
    controls: dict[str, dict[str, Any]] = {}
    seen: SearchedPatients | None = None
    patient_pattern: str | None = None
    window: Window | None = None
    unit: str | None = None
    columns: dict[str, str] = {}
    uncertain: str | None = None
    positive: str | int | bool | None = None
    margin: float | None = None


@dataclass(frozen=True)
class Request:
    """A recipe with checked settings, and how its data is to be read."""

    recipe: type[Recipe]
    variants: list[Recipe]  # the recipe at each point of the grid
    given: set[str] = field(default_factory=set)  # the settings that the user named
    control_settings: dict[str, dict[str, Any]] = field(default_factory=dict)  # in which a control differs
    searched: SearchedPatients | None = None
    data_options: DataOptions = field(default_factory=DataOptions)
    margin: float | None = None  # as a share
    code: UserCode | None = None  # the user's file with the recipe
    model_name: str = ""  # what a settings file must give as its `model` to get this recipe
    name: str | None = None  # that the user gives the experiments

    @property
    def positive(self) -> str | None:
        return self.data_options.labelling.positive

    def load(
        self, data: Sequence[DataSource], run: RunFolder, skip: bool, reporter: Reporter, *, as_a_paper: bool = False
    ) -> Dataset:
        """Read DATA, or several as one modality each. If `run` exists, they are read as it read them.

        The papers classify single images, so `as_a_paper` makes that the default unit.
        """
        stored, options = run.read() if run.is_run else None, self.data_options
        if stored and options.window not in (None, stored.reading.window):
            stored = None
        if stored and options.unit not in (None, stored.reading.unit):
            stored = None
        if stored:
            options = options.after(stored.labelling)
        elif as_a_paper and options.unit is None:
            options = replace(options, unit="image")
        names, datasets = [_name_of(source) for source in data], []
        for source, name in zip(data, names, strict=True):
            reading = stored.reading if stored else None
            if reading and len(data) > 1:
                reading = reading.of_modality(name)
            dataset = load_dataset(
                source, options, reading=reading, classes=stored.classes if stored else (), reporter=reporter
            )
            datasets.append(dataset.readable(skip=skip))
        dataset = datasets[0] if len(datasets) == 1 else as_modalities(datasets, names)
        require_ct(dataset, options.window)
        if self.code and self.code.snapshot:
            files = [Path(file).name for file in set(dataset.images["file"])]
            snapshots.require_no_names(
                self.code, {*dataset.images["patient"], *dataset.images["image"], *files} - {"", NAME}
            )
        return dataset

    def experiment(self, variant: Recipe, problem: Problem, only: Sequence[str] | None = None) -> Experiment:
        """Make the experiment of one variant, with all of the recipe's controls or `only` these."""
        members = {member.name: StoredMember(**dict(member)) for member in variant.members(problem)}
        if only is not None:
            members = {name: members[name] for name in [variant.name, *only]}
        controls = list(members)[1:]
        for control, values in self.control_settings.items():
            if control not in controls and control not in _CONTROLS_THAT_MAY_BE_ABSENT:
                raise unknown("control", control, controls)
            # Only the settings that the control names differ, so it follows the model through a grid.
            adjusted = with_settings(variant, values)
            for member in adjusted.members(problem):
                if member.name == control and control in controls:
                    changed = {name: shown_settings(adjusted)[name] for name in values}
                    members[control] = StoredMember(**dict(member), changed_settings=changed)
        name = variant_name(variant)
        differences = {
            control: member.changed_settings for control, member in members.items() if member.changed_settings
        }
        if differences:
            name += f",controls={digest(differences)[:4]}"
        experiment = Experiment(
            recipe=variant.name,
            variant=name,
            setting_values=stored_settings(variant),
            settings=shown_settings(variant),
            methods=variant.methods or "",
            members=list(members.values()),
            code_digest=self.code.digest if self.code else None,
        )
        if self.name is None:
            return experiment
        if self.name.casefold() in map(str.casefold, controls):
            raise QuanvexError(f"{self.name!r} is the name of one of the model's controls. Choose another.")
        return experiment.named(self.name, self._place_in_grid(variant))

    def remarks(self, problem: Problem) -> list[str]:
        """Return what the user should know of their module, such as why a layer was not converted."""
        modules = [variant for variant in self.variants if isinstance(variant, ModuleRecipe)]
        return list(dict.fromkeys(remark for variant in modules for remark in variant.examined(problem).remarks))

    def _place_in_grid(self, variant: Recipe) -> str:
        """Name a variant by the settings in which it differs from the others alone."""
        others = [shown_settings(other) for other in self.variants]
        varied = {
            name: text for name, text in shown_settings(variant).items() if any(other[name] != text for other in others)
        }
        return ",".join(f"{name}={text}" for name, text in varied.items()) or DEFAULT_VARIANT


def read_request(
    find_recipe: Callable[[PathText | None], type[Recipe]],
    model: RecipeChoice,
    *,
    circuit: BaseCircuit | PathText | None = None,
    settings: Mapping[str, Any] | None = None,
    config: PathText | None = None,
    patient_pattern: str | None = None,
    window: Window | None = None,
    unit: str | None = None,
    columns: Mapping[str, str] | None = None,
    uncertain: str | None = None,
    positive: str | int | None = None,
    margin: float | None = None,
    name: str | None = None,
) -> Request:
    """Check every setting. What the call says overrides the file `config`, for the controls too."""
    config = Path(config).expanduser() if config else None
    file = _read_settings_file(config) if config else _SettingsFile()
    called: dict[str, Any] = {}
    if isinstance(model, Recipe):
        called = {name: getattr(model, name) for name in model.model_fields_set}
        recipe = type(model)
    elif isinstance(model, type) and issubclass(model, Recipe):
        recipe = model
    elif model is None or isinstance(model, str | os.PathLike):
        recipe = find_recipe(file.model if model is None else model)
    elif isinstance(model, nn.Module):
        raise QuanvexError(
            "Each fold and seed needs a new module, and this one's weights may have seen the test images. Give a "
            f"function that makes one, such as model=lambda classes: {type(model).__name__}(...)."
        )
    elif callable(model):
        recipe = Recipe.from_function(model)
    else:
        raise QuanvexError(
            "A model is a recipe's name, a .py file, a qx.Recipe or a function that returns a torch.nn.Module, but got "
            f"a {type(model).__name__}."
        )
    if taken := {"positive", "margin"} & recipe.model_fields.keys():
        raise QuanvexError(f"{min(taken)} is an option of every run. Rename that setting of {recipe.__name__}.")
    settings, of_run = take_run_options(settings or {}, positive=positive, margin=margin)
    of_run = file.model_dump(include={"positive", "margin"}) | of_run
    typed = with_setting_names(recipe, settings)
    if circuit is not None and "circuit" in typed:
        raise QuanvexError("The circuit is given twice, on its own and among the settings. Give it once.")
    called |= typed
    if circuit is not None:
        called["circuit"] = circuit

    def from_file(values: Mapping[str, Any]) -> dict[str, Any]:
        named = {name: value for name, value in with_setting_names(recipe, values).items() if name not in called}
        for name in named:
            if config and (names_a_file(recipe, name) or setting_takes(recipe, name, BaseCircuit)):
                named[name] = _beside(config.parent, named[name])
        return named

    given = from_file(file.model_extra or {}) | called
    variants = grid(recipe, given)
    control_settings = {control: from_file(values) for control, values in file.controls.items()}
    for values in control_settings.values():
        if len(grid(recipe, dict(variants[0]) | values)) > 1:
            raise QuanvexError(f"In {config}, a control's own setting takes one value.")
    if issubclass(recipe, ModuleRecipe):
        code, model_name = trusted_code(recipe.code_origin), recipe.model_option
    else:
        source = source_of(recipe)
        code, model_name = source.code if source else None, _model_name(recipe, source)
    data_options = DataOptions.of(
        patient_pattern=patient_pattern or file.patient_pattern,
        window=window or file.window,
        unit=unit or file.unit,
        columns=file.columns if columns is None else columns,
        positive=of_run["positive"],
        uncertain=uncertain or file.uncertain,
    )
    return Request(
        recipe,
        variants,
        set(given),
        control_settings,
        file.seen,
        data_options,
        margin=checked_margin(of_run["margin"]),
        code=code,
        model_name=model_name,
        name=None if name is None else checked_name(name),
    )


def checked_name(name: object) -> str:
    """Return the name that a user gives a model, tidied."""
    text = tidy(str(name))
    if not 1 <= len(text) <= _LONGEST_NAME or not text.isprintable():
        raise QuanvexError(f"A name has 1 to {_LONGEST_NAME} printable characters, but got {name!r}.")
    return text


def take_run_options(settings: Mapping[str, Any], **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the recipe's settings, and those of the `options` that are given, on their own or among the settings."""
    of_recipe, of_run = {}, {name: value for name, value in options.items() if value is not None}
    for key, value in settings.items():
        name = plain_spelling(key)
        if name not in options:
            of_recipe[key] = value
            continue
        values = value if isinstance(value, list | tuple) else [value]
        if name in of_run or len(values) != 1 or isinstance(values[0], list):
            raise QuanvexError(f"{name} belongs to the whole run, so it takes one value. Give it once.")
        if values[0] is not None:
            of_run[name] = values[0]
    return of_recipe, of_run


def checked_margin(points: Any) -> float | None:
    """Return as a share a margin that is given in points."""
    if points is None:
        return None
    with suppress(TypeError, ValueError):
        if 0 < float(points) < 100:
            return float(points) / 100
    raise QuanvexError(f"The margin is in points of balanced accuracy, between 0 and 100, but got {points!r}.")


def _model_name(recipe: type[Recipe], source: Source | None) -> str:
    if recipe.__module__.startswith("quanvex.recipes."):
        return recipe.name
    if source is None or recipe.__module__ == "__main__" or recipe.__qualname__ != recipe.__name__:
        return f"the class {recipe.__name__}, which only Python can give"
    return f"{source.file}:{recipe.__name__}"


def check_protocol(protocol: str, recipe: type[Recipe], folds: int | None) -> None:
    if protocol not in PROTOCOLS:
        raise unknown("protocol", protocol, PROTOCOLS)
    if protocol == "paper" and recipe.paper_split is None:
        raise QuanvexError(
            f"{recipe.name} comes from no paper, so it has no paper protocol. Choose a {option('model')} that does."
        )
    if protocol == "paper" and folds is not None:
        raise QuanvexError("The paper protocol has its own split. Leave out either it or the number of folds.")


def checked_seeds(seeds: Any) -> list[int]:
    given = list(seeds) if isinstance(seeds, Iterable) else []
    if not given or not all(isinstance(seed, Integral) and int(seed) >= 0 for seed in given):
        raise QuanvexError(f"Seeds are a list of whole numbers from 0 up, such as [0, 1, 2], but got {seeds!r}.")
    return list(dict.fromkeys(map(int, given)))


def _read_settings_file(path: Path) -> _SettingsFile:
    try:
        content = tomllib.loads(webencodings.decode(path.read_bytes(), "utf-8", errors="strict")[0])
    except OSError as error:
        raise QuanvexError(f"{path}: {error.strerror}.") from None
    except ValueError as error:
        raise QuanvexError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    for key in list(content):
        if plain_spelling(key) in _SettingsFile.model_fields:
            content[plain_spelling(key)] = content.pop(key)
    try:
        file = _SettingsFile.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"][0] == "controls":
            advice = "each control's settings go under a heading such as [controls.classical]"
            raise QuanvexError(f"In {path}, {advice}.") from None
        raise QuanvexError(f"In {path}, {first['loc'][0]} is damaged: {first['msg']}.") from None
    if file.seen and file.seen.thumbnails:
        file.seen = file.seen.model_copy(update={"thumbnails": path.parent / file.seen.thumbnails})
    if file.model and ".py" in file.model.lower():
        file.model = str(path.parent / Path(file.model).expanduser())
    return file


def _beside(folder: Path, value: Any) -> Any:
    """Look for each file that a setting names in the folder of the settings: alone, in a list, or for a modality."""
    if isinstance(value, list):
        return [_beside(folder, item) for item in value]
    if not isinstance(value, str):
        return value
    if (folder / value).is_file():
        return folder / value
    parts = [part.partition(":") for part in value.split("+")]
    if all((folder / file.strip()).is_file() for _, _, file in parts):
        return "+".join(f"{modality}:{folder / file.strip()}" for modality, _, file in parts)
    return value


def _name_of(data: DataSource) -> str:
    if not isinstance(data, str | os.PathLike):
        return ""
    path = Path(data).expanduser().resolve()
    if path.stem.lower() == "labels":
        return path.parent.name
    return path.name if path.is_dir() else path.stem
