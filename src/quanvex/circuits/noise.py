"""The imperfections of a device, as data."""

import math
from dataclasses import asdict, dataclass
from numbers import Integral, Real
from typing import Any

from quanvex.circuits.base import BaseCircuit
from quanvex.circuits.photonic import PhotonicCircuit
from quanvex.errors import QuanvexError

MAX_SHOTS = 10_000_000  # whole numbers up to this are exact in float32

FOR_QUBITS = ("shots", "depolarising", "readout_error")
FOR_LIGHT = ("photon_loss", "dark_counts")

_LARGEST = {"depolarising": 0.75, "readout_error": 0.5, "photon_loss": 1.0, "dark_counts": 100.0}


@dataclass(frozen=True, kw_only=True)
class Noise:
    """For qubits:

    - `shots`: each Pauli product is the mean of so many outcomes of +1 or -1. None gives the exact value.
    - `depolarising`: after every gate, each of its qubits suffers X, Y or Z with a third of this probability each.
    - `readout_error`: the probability that a measured qubit is read as its opposite.

    For light, at the detectors:

    - `photon_loss`: the share of photons that is not detected.
    - `dark_counts`: the mean number of false photons that a detector adds.
    """

    shots: int | None = None
    depolarising: float = 0.0
    readout_error: float = 0.0
    photon_loss: float = 0.0
    dark_counts: float = 0.0

    def __post_init__(self) -> None:
        shots: Any = self.shots
        if shots is not None and not (isinstance(shots, Integral) and 1 <= int(shots) <= MAX_SHOTS):
            raise QuanvexError(f"shots is a whole number from 1 to {MAX_SHOTS:,}, but got {shots!r}.")
        for name, largest in _LARGEST.items():
            value = getattr(self, name)
            if not (isinstance(value, Real) and math.isfinite(value) and 0 <= float(value) <= largest):
                raise QuanvexError(f"{name} is a number from 0 to {largest:g}, but got {value!r}.")

    def given(self) -> dict[str, Any]:
        """The kinds of noise that are present."""
        return {name: value for name, value in asdict(self).items() if value}

    def require_suits(self, circuit: BaseCircuit) -> None:
        own = kinds_of_noise(circuit)
        if strange := [name for name in self.given() if name not in own]:
            raise QuanvexError(f"A circuit of {circuit.WIRE}s has no {strange[0]}. Its noise is {', '.join(own)}.")

    def __str__(self) -> str:
        return ", ".join(f"{name.replace('_', ' ')} {value:,}" for name, value in self.given().items()) or "no noise"


def kinds_of_noise(circuit: BaseCircuit) -> tuple[str, ...]:
    return FOR_LIGHT if isinstance(circuit, PhotonicCircuit) else FOR_QUBITS
