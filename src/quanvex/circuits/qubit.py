"""The qubit circuit."""

from typing import Self

from quanvex.circuits.angles import Angle
from quanvex.circuits.base import BaseCircuit

# Each gate's number of angles and of wires.
GATES = {
    **dict.fromkeys(["h", "x", "y", "z", "s", "t"], (0, 1)),
    **dict.fromkeys(["rx", "ry", "rz", "p"], (1, 1)),
    "u": (3, 1),
    **dict.fromkeys(["cx", "cz", "swap"], (0, 2)),
    **dict.fromkeys(["crx", "cry", "crz"], (1, 2)),
    "cswap": (0, 3),
}


class Circuit(BaseCircuit):
    """Gates on `qubits` qubits that start in |0>, and the observables to read.

    Gates take angles first, then wires, controls before targets. A rotation is RX(a) = exp(-i a X / 2), and so on.
    """

    WIRE, GATES, LETTERS = "qubit", GATES, "XYZ"

    def __init__(self, qubits: int) -> None:
        super().__init__(qubits)

    @property
    def qubits(self) -> int:
        return self.wires

    def h(self, qubit: int) -> Self:
        return self.add("h", [], [qubit])

    def x(self, qubit: int) -> Self:
        return self.add("x", [], [qubit])

    def y(self, qubit: int) -> Self:
        return self.add("y", [], [qubit])

    def z(self, qubit: int) -> Self:
        return self.add("z", [], [qubit])

    def s(self, qubit: int) -> Self:
        return self.add("s", [], [qubit])

    def t(self, qubit: int) -> Self:
        return self.add("t", [], [qubit])

    def rx(self, angle: Angle | float, qubit: int) -> Self:
        return self.add("rx", [angle], [qubit])

    def ry(self, angle: Angle | float, qubit: int) -> Self:
        return self.add("ry", [angle], [qubit])

    def rz(self, angle: Angle | float, qubit: int) -> Self:
        return self.add("rz", [angle], [qubit])

    def p(self, angle: Angle | float, qubit: int) -> Self:
        """The phase gate diag(1, exp(i angle))."""
        return self.add("p", [angle], [qubit])

    def u(self, theta: Angle | float, phi: Angle | float, lam: Angle | float, qubit: int) -> Self:
        """RZ(lam), then RY(theta), then RZ(phi), up to a global phase."""
        return self.add("u", [theta, phi, lam], [qubit])

    def cx(self, control: int, target: int) -> Self:
        return self.add("cx", [], [control, target])

    def cz(self, control: int, target: int) -> Self:
        return self.add("cz", [], [control, target])

    def swap(self, first: int, second: int) -> Self:
        return self.add("swap", [], [first, second])

    def crx(self, angle: Angle | float, control: int, target: int) -> Self:
        return self.add("crx", [angle], [control, target])

    def cry(self, angle: Angle | float, control: int, target: int) -> Self:
        return self.add("cry", [angle], [control, target])

    def crz(self, angle: Angle | float, control: int, target: int) -> Self:
        return self.add("crz", [angle], [control, target])

    def cswap(self, control: int, first: int, second: int) -> Self:
        return self.add("cswap", [], [control, first, second])
