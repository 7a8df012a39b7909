"""What a training command is asked for: a recipe, and its settings from a file and from the call."""

import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import webencodings
from pydantic import TypeAdapter, ValidationError

from quanvex.circuits import BaseCircuit
from quanvex.data.cases import as_modalities
from quanvex.data.dataset import Dataset, load_dataset, require_ct
from quanvex.data.reading import Window
from quanvex.data.seen import Seen
from quanvex.errors import QuanvexError, unknown
from quanvex.files import digest
from quanvex.models.plan import member_name
from quanvex.models.recipe import Problem, Recipe, Settings, setting_name
from quanvex.models.recipes import DEFAULT_MODEL, recipe_named
from quanvex.progress import Reporter
from quanvex.study.folder import Experiment, Member, RunFolder

_PATTERN_AND_WINDOW = TypeAdapter(tuple[str | None, Window])


@dataclass(frozen=True)
class Request:
    recipe: Recipe
    given: dict[str, Any]  # the quantum model's settings; lists make a grid
    grid: list[Settings]  # those, checked, with any circuit file loaded
    controls: dict[str, dict[str, Any]]  # the settings in which a control differs
    seen: Seen | None
    patient_pattern: str | None
    window: Window

    def load(self, data: Sequence[str | os.PathLike[str]], run: RunFolder, skip: bool, reporter: Reporter) -> Dataset:
        """Read DATA, or several as one modality each. If `run` exists, they are read as it read them."""
        stored = run.read() if run.is_run else None
        if stored and self.window and tuple(self.window) != stored.reading.window:
            stored = None
        names, datasets = [_name_of(source) for source in data], []
        for source, name in zip(data, names, strict=True):
            reading = stored.reading if stored else None
            if reading and len(data) > 1:
                reading = reading.of_modality(name)
            dataset = load_dataset(
                source,
                patient_pattern=self.patient_pattern,
                window=self.window,
                reading=reading,
                classes=stored.classes if stored else (),
                reporter=reporter,
            )
            datasets.append(dataset.readable(skip=skip))
        dataset = datasets[0] if len(datasets) == 1 else as_modalities(datasets, names)
        require_ct(dataset, self.window)
        return dataset

    def experiment(self, settings: Settings, problem: Problem, only: Sequence[str] | None = None) -> Experiment:
        """With all of the recipe's controls, or `only` these."""
        name, plans = self.recipe.name, self.recipe.plans(settings, problem)
        members = {control: Member(plan=plans[control]) for control in (plans if only is None else ["", *only])}
        for control, values in self.controls.items():
            # Only the settings that the control names differ, so it follows the model through a grid.
            (own,) = self.recipe.grid(dict(settings) | values)
            if control not in members and control != "separable":  # which some circuits lack
                raise unknown("control", control, filter(None, members))
            if control in members and (plan := self.recipe.plans(own, problem).get(control)):
                members[control] = Member(plan=plan, shown={key: own.shown()[key] for key in values})
        own_settings = {control: member.shown for control, member in members.items() if member.shown}
        return Experiment(
            model=name,
            variant=settings.variant + f",controls={digest(own_settings)[:4]}" * bool(own_settings),
            settings=settings.model_dump(mode="json"),
            shown=settings.shown(),
            members={member_name(name, control): member for control, member in members.items()},
        )


def read_request(
    model: str | None,
    circuit: BaseCircuit | str | os.PathLike[str] | None,
    settings: Mapping[str, Any] | None,
    config: str | os.PathLike[str] | None,
    patient_pattern: str | None,
    window: Window,
) -> Request:
    """What the call says overrides the file, for the controls too. Every setting is checked here."""
    typed = {setting_name(key): value for key, value in (settings or {}).items()}
    if circuit is not None:
        if "circuit" in typed:
            raise QuanvexError("The circuit is given twice, on its own and among the settings. Give it once.")
        typed["circuit"] = circuit
    filed = _read_config(Path(config).expanduser()) if config else {}
    named, controls, seen = (filed.pop(key, None) for key in ("model", "controls", "seen"))
    recipe = recipe_named(str(next(name for name in (model, named, DEFAULT_MODEL) if name is not None)))
    if not isinstance(controls or {}, dict) or not all(isinstance(own, dict) for own in (controls or {}).values()):
        raise QuanvexError(f"In {config}, each control's settings go under a heading such as [controls.classical].")
    try:
        seen = None if seen is None else Seen.model_validate(seen)
        filed_pattern, filed_window = _PATTERN_AND_WINDOW.validate_python(
            (filed.pop("patient_pattern", None), filed.pop("window", None))
        )
    except ValidationError as error:
        raise QuanvexError(
            f"In {config}, seen, window or patient_pattern is damaged: {error.errors()[0]['msg']}."
        ) from None
    own_settings = {
        control: {setting_name(key): value for key, value in values.items() if setting_name(key) not in typed}
        for control, values in (controls or {}).items()
    }
    grid = recipe.grid(filed | typed)
    for values in own_settings.values():
        if len(recipe.grid(dict(grid[0]) | values)) > 1:
            raise QuanvexError(f"In {config}, a control's own setting takes one value.")
    return Request(
        recipe, filed | typed, grid, own_settings, seen, patient_pattern or filed_pattern, window or filed_window
    )


def checked_seeds(seeds: Any) -> list[int]:
    given = list(seeds) if isinstance(seeds, Iterable) else []
    if not given or not all(isinstance(seed, Integral) and int(seed) >= 0 for seed in given):
        raise QuanvexError(f"Seeds are a list of whole numbers from 0 up, such as [0, 1, 2], but got {seeds!r}.")
    return list(dict.fromkeys(map(int, given)))


def _read_config(path: Path) -> dict[str, Any]:
    try:
        filed = tomllib.loads(webencodings.decode(path.read_bytes(), "utf-8", errors="strict")[0])
    except OSError as error:
        raise QuanvexError(f"{path}: {error.strerror}.") from None
    except ValueError as error:
        raise QuanvexError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    settings = {setting_name(key): value for key, value in filed.items()}
    tables = settings.get("controls")
    for table in [settings, *(tables.values() if isinstance(tables, dict) else [])]:
        for key in table if isinstance(table, dict) else []:
            if setting_name(key) in ("circuit", "weights"):
                table[key] = _beside(path.parent, table[key])
    if isinstance(seen := settings.get("seen"), dict) and isinstance(seen.get("thumbnails"), str):
        seen["thumbnails"] = path.parent / seen["thumbnails"]
    return settings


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


def _name_of(data: str | os.PathLike[str]) -> str:
    path = Path(data).expanduser().resolve()
    if path.stem.lower() == "labels":
        return path.parent.name
    return path.name if path.is_dir() else path.stem
