"""A trained model under more and more of each kind of noise."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from quanvex.circuits import Noise
from quanvex.circuits.noise import kinds_of_noise
from quanvex.errors import QuanvexError, unknown
from quanvex.models.network import Network
from quanvex.models.recipe import setting_name
from quanvex.workflows.predict import Model

Sweep = bool | Mapping[str, Iterable[float | str] | float]

MAX_LEVELS = 50

_LEVELS: dict[str, list[Any]] = {
    "shots": [4096, 1024, 256, 64, 16, 4, 1],
    "depolarising": [0.001, 0.003, 0.01, 0.03, 0.1],
    "readout_error": [0.01, 0.02, 0.05, 0.1, 0.2],
    "photon_loss": [0.05, 0.1, 0.2, 0.4, 0.6],
    "dark_counts": [0.001, 0.01, 0.03, 0.1, 0.3],
}


def swept(model: Model, sweep: Sweep) -> dict[tuple[str, Any], Network]:
    """The network at each kind and level, from none of that kind on. Other kinds stay as they were in training."""
    if not isinstance(sweep, bool | Mapping):
        raise QuanvexError(f'sweep is True, or levels such as {{"shots": [10, 100]}}, but got {sweep!r}.')
    if not sweep:
        return {}
    kinds = kinds_of_noise(model.saved.require_circuit())
    given = sweep if isinstance(sweep, Mapping) else {kind: _LEVELS[kind] for kind in kinds}
    networks = {}
    for name, values in given.items():
        if (kind := setting_name(name)) not in kinds:
            raise unknown("noise for this circuit", name, kinds)
        for level in [getattr(Noise(), kind), *_levels(kind, values)]:
            change: Any = {kind: level}
            networks[kind, level] = model.network.with_circuits(lambda own: own.under(replace(own.noise, **change)))  # noqa: B023
    return networks


def _levels(kind: str, values: Any) -> list[Any]:
    """From little noise to much."""
    listed = [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)
    try:
        levels: list[Any] = TypeAdapter(list[int] if kind == "shots" else list[float]).validate_python(listed)
    except ValidationError as error:
        wanted = "whole numbers" if kind == "shots" else "numbers such as 0.01"
        raise QuanvexError(f"{kind} takes {wanted}, but got {error.errors()[0]['input']!r}.") from None
    if not 1 <= len(levels) <= MAX_LEVELS:
        raise QuanvexError(f"A sweep takes 1 to {MAX_LEVELS} values of {kind}, but got {len(levels)}.")
    return sorted(set(levels), reverse=kind == "shots")
