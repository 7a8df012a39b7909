"""A trained model under more and more of each kind of noise."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from quanvex.circuits import Noise
from quanvex.circuits.noise import kinds_of_noise
from quanvex.errors import QuanvexError, unknown
from quanvex.inference.predictor import Predictor
from quanvex.models.network import Network
from quanvex.models.settings import plain_spelling
from quanvex.nn.base import CircuitLayer
from quanvex.nn.swapping import swap_circuits

Sweep = bool | Mapping[str, Iterable[float | str] | float]
NoiseLevel = tuple[str, float | None]  # a kind of noise, and how much of it

MAX_LEVELS = 50

_LEVELS: dict[str, list[Any]] = {
    "shots": [4096, 1024, 256, 64, 16, 4, 1],
    "depolarising": [0.001, 0.003, 0.01, 0.03, 0.1],
    "readout_error": [0.01, 0.02, 0.05, 0.1, 0.2],
    "photon_loss": [0.05, 0.1, 0.2, 0.4, 0.6],
    "dark_counts": [0.001, 0.01, 0.03, 0.1, 0.3],
    "squeezing_limit": [6, 3, 1, 0.3, 0],
}


def noisy_networks(predictor: Predictor, sweep: Sweep) -> dict[NoiseLevel, Network]:
    """Return the network at each kind and level, from none of that kind on. Other kinds stay as in training."""
    if not isinstance(sweep, bool | Mapping):
        raise QuanvexError(f'sweep is True, or levels such as {{"shots": [10, 100]}}, but got {sweep!r}.')
    if not sweep:
        return {}
    if measured := predictor.saved.plan.measured:
        raise QuanvexError(f"This model has the noise of {measured[0].backend}. Sweep one that was trained without it.")
    circuits = predictor.saved.require_circuits()
    kinds = list(dict.fromkeys(kind for circuit in circuits for kind in kinds_of_noise(circuit)))
    given = sweep if isinstance(sweep, Mapping) else {kind: _LEVELS[kind] for kind in kinds}
    networks = {}
    for name, values in given.items():
        kind = plain_spelling(name)
        if kind not in kinds:
            raise unknown("noise for this circuit", name, kinds)
        ideal = getattr(Noise(), kind)
        for level in [ideal, *checked_levels(kind, values, whole=kind == "shots", falling=ideal is None)]:
            networks[kind, level] = _under(predictor.network, kind, level)
    return networks


def _under(network: Network, kind: str, level: Any) -> Network:
    def noisy(layer: CircuitLayer) -> CircuitLayer:
        if kind not in kinds_of_noise(layer.circuit):
            return layer
        return layer.under(replace(layer.noise, **{kind: level}))

    return swap_circuits(network, noisy)


def checked_levels(kind: str, values: Any, *, whole: bool, falling: bool) -> list[Any]:
    """Check the levels of a kind of noise or perturbation, and sort them."""
    items = [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)
    listed = [level for item in items for level in (item if isinstance(item, list) else [item])]
    try:
        levels: list[Any] = TypeAdapter(list[int] if whole else list[float]).validate_python(listed)
    except ValidationError as error:
        wanted = "whole numbers" if whole else "numbers such as 0.01"
        raise QuanvexError(f"{kind} takes {wanted}, but got {error.errors()[0]['input']!r}.") from None
    if not 1 <= len(levels) <= MAX_LEVELS:
        raise QuanvexError(f"A sweep takes 1 to {MAX_LEVELS} values of {kind}, but got {len(levels)}.")
    return sorted(set(levels), reverse=falling)
