"""The photonic circuit."""

from typing import Self

from quanvex.circuits.angles import Angle
from quanvex.circuits.base import BaseCircuit

GATES = {"displace": (2, 1), "squeeze": (2, 1), "beamsplit": (2, 2), "rotate": (1, 1), "kerr": (1, 1)}


class PhotonicCircuit(BaseCircuit):
    """Gates on `modes` modes of light that start in the vacuum, in the conventions of Strawberry Fields.

    With a' the creation operator and hbar = 2, "N0" reads a'a, "X0" reads a + a', and "P0" reads i (a' - a).
    """

    WIRE, GATES, LETTERS = "mode", GATES, "NXP"

    def __init__(self, modes: int) -> None:
        super().__init__(modes)

    @property
    def modes(self) -> int:
        return self.wires

    def displace(self, r: Angle | float, phi: Angle | float, mode: int) -> Self:
        """exp(alpha a' - conj(alpha) a), with alpha = r exp(i phi)."""
        return self.add("displace", [r, phi], [mode])

    def squeeze(self, r: Angle | float, phi: Angle | float, mode: int) -> Self:
        """exp((conj(z) a^2 - z a'^2) / 2), with z = r exp(i phi)."""
        return self.add("squeeze", [r, phi], [mode])

    def beamsplit(self, theta: Angle | float, phi: Angle | float, first: int, second: int) -> Self:
        """exp(theta (exp(i phi) a1 a2' - exp(-i phi) a1' a2))."""
        return self.add("beamsplit", [theta, phi], [first, second])

    def rotate(self, phi: Angle | float, mode: int) -> Self:
        """exp(i phi n)."""
        return self.add("rotate", [phi], [mode])

    def kerr(self, kappa: Angle | float, mode: int) -> Self:
        """exp(i kappa n^2)."""
        return self.add("kerr", [kappa], [mode])
