"""The imperfections of a device, as data."""

import math
from dataclasses import asdict, dataclass
from numbers import Integral, Real
from typing import Any

from quanvex.circuits.base import BaseCircuit
from quanvex.circuits.photonic import PhotonicCircuit
from quanvex.errors import QuanvexError

MAX_SHOTS = 10_000_000  # whole numbers up to this are exact in float32

QUBIT_NOISE = ("shots", "depolarising", "readout_error")
PHOTONIC_NOISE = ("shots", "photon_loss", "dark_counts", "squeezing_limit")

_UPPER_LIMITS = {"depolarising": 0.75, "readout_error": 0.5, "photon_loss": 1.0, "dark_counts": 100.0}
_MOST_DECIBELS = 100.0


@dataclass(frozen=True, kw_only=True)
class Noise:
    """A noise model, for the `noise` argument of a layer. The default is no noise.

    Shots are for any circuit. The next two kinds are for qubit circuits, and the last three for photonic ones.

    Args:
        shots: Each Pauli product, photon number or quadrature is the mean of this many outcomes, from 1 to 10
            million. None gives the exact value. Gradients are those of the exact value in either case.
        depolarising: After every gate, each of its qubits suffers X, Y or Z with a third of this probability each.
            It is from 0 to 0.75.
        readout_error: The probability that a measured qubit is read as its opposite, from 0 to 0.5.
        photon_loss: The share of photons that the detectors miss, from 0 to 1.
        dark_counts: The mean number of false photons that a detector adds, from 0 to 100.
        squeezing_limit: The most that one gate can squeeze, in dB from 0 to 100. A size r gives 20 r / ln(10) dB.

    Examples:
        >>> import torch
        >>> import quanvex as qx
        >>> print(qx.Noise(shots=1000, depolarising=0.01))
        shots 1,000, depolarising 0.01
        >>> circuit = qx.Circuit(1).ry(qx.inputs(1)[0], 0).expect("Z0")
        >>> qx.nn.QuantumLayer(circuit, noise=qx.Noise(readout_error=0.1))(torch.zeros(1, 1))
        tensor([[0.8000]])
    """

    shots: int | None = None
    depolarising: float = 0.0
    readout_error: float = 0.0
    photon_loss: float = 0.0
    dark_counts: float = 0.0
    squeezing_limit: float | None = None

    def __post_init__(self) -> None:
        shots: Any = self.shots
        if shots is not None and not (isinstance(shots, Integral) and 1 <= int(shots) <= MAX_SHOTS):
            raise QuanvexError(f"shots is a whole number from 1 to {MAX_SHOTS:,}, but got {shots!r}.")
        limits = dict(_UPPER_LIMITS)
        if self.squeezing_limit is not None:
            limits["squeezing_limit"] = _MOST_DECIBELS
        for name, largest in limits.items():
            value = getattr(self, name)
            if not (isinstance(value, Real) and math.isfinite(value) and 0 <= float(value) <= largest):
                raise QuanvexError(f"{name} is a number from 0 to {largest:g}, but got {value!r}.")

    @property
    def largest_squeezing(self) -> float:
        """Return the largest size r that a squeezing gate can have."""
        return math.inf if self.squeezing_limit is None else self.squeezing_limit * math.log(10) / 20

    def given(self) -> dict[str, Any]:
        """Return the level of each kind of noise that is present, by name."""
        return {name: value for name, value in asdict(self).items() if value != getattr(Noise, name)}

    def require_suits(self, circuit: BaseCircuit) -> None:
        """Raise a `QuanvexError` if there is qubit noise for a photonic circuit, or the reverse."""
        kinds = kinds_of_noise(circuit)
        for name in self.given():
            if name not in kinds:
                raise QuanvexError(f"A circuit of {circuit.WIRE}s has no {name}. Its noise is {', '.join(kinds)}.")

    def __str__(self) -> str:
        levels = [f"{name.replace('_', ' ')} {value:,}" for name, value in self.given().items()]
        if self.squeezing_limit is not None:
            levels[-1] += " dB"
        return ", ".join(levels) or "no noise"


def kinds_of_noise(circuit: BaseCircuit) -> tuple[str, ...]:
    """Return the names of the fields of `Noise` that apply to this circuit."""
    return PHOTONIC_NOISE if isinstance(circuit, PhotonicCircuit) else QUBIT_NOISE
