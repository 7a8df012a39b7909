"""The qubit circuit."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from quanvex.circuits.angles import Angle
from quanvex.circuits.base import AMPLITUDES, BaseCircuit
from quanvex.circuits.controlled import Instruction, controlled_gates
from quanvex.circuits.observables import MAX_PROBABILITY_QUBITS, Probability, pauli_sum_of_matrix
from quanvex.errors import QuanvexError

MAX_AMPLITUDE_QUBITS = 16

# Each gate's number of angles and of wires.
GATES = {
    **dict.fromkeys(["h", "x", "y", "z", "s", "t"], (0, 1)),
    **dict.fromkeys(["rx", "ry", "rz", "p"], (1, 1)),
    "u": (3, 1),
    **dict.fromkeys(["cx", "cy", "cz", "ch", "swap"], (0, 2)),
    **dict.fromkeys(["crx", "cry", "crz", "cp"], (1, 2)),
    "cu": (3, 2),
    "cswap": (0, 3),
}


class Circuit(BaseCircuit):
    """A circuit of qubits that start in |0>: its gates, and the observables to read after them.

    Gates take angles first, then qubits, controls before targets. Each gate's method returns the circuit, so calls
    can be chained. An angle is in radians, and is a number or an expression of `qx.inputs` and `qx.weights`. To run
    the circuit, give it to `qx.nn.QuantumLayer` or `qx.nn.Quanv2d`.

    Args:
        qubits: The number of qubits, from 1 to 1,024.

    Examples:
        >>> import math
        >>> import quanvex as qx
        >>> x, w = qx.inputs(2), qx.weights(1)
        >>> circuit = qx.Circuit(2).ry(math.pi * x[0], 0).ry(math.pi * x[1], 1)
        >>> circuit.cx(0, 1).rx(w[0], 1).expect("Z1", "0.5 X0 Z1")
        Circuit(qubits=2, gates=4, inputs=2, weights=1, outputs=2)
    """

    WIRE = "qubit"
    GATES = GATES
    LETTERS = "XYZ"
    TAKES_FUNCTIONS = True

    def __init__(self, qubits: int) -> None:
        super().__init__(qubits)

    @property
    def qubits(self) -> int:
        """The number of qubits."""
        return self.wires

    def amplitudes(self, values: Iterable[Angle | float], qubits: Iterable[int]) -> Self:
        """Load real values as the state of some qubits, which no gate may have touched yet.

        Args:
            values: Up to 2^n angles for n qubits, usually inputs. They are padded with zeros and divided by their norm.
                If all are zero, the state is |0...0>, and their gradient is zero.
            qubits: Up to 16 qubits. The first is the highest bit of a value's place, as in PennyLane.

        Returns:
            This circuit.

        Examples:
            >>> import torch
            >>> import quanvex as qx
            >>> circuit = qx.Circuit(2).amplitudes(qx.inputs(3), range(2)).probs(0, 1)
            >>> qx.nn.QuantumLayer(circuit)(torch.tensor([[0.0, 3.0, 4.0]])).round(decimals=4).abs()
            tensor([[0.0000, 0.3600, 0.6400, 0.0000]])
        """
        if not isinstance(values, Iterable) or not isinstance(qubits, Iterable):
            raise QuanvexError("amplitudes takes a list of values and a list of qubits, as in amplitudes(x, range(4)).")
        return self.add(AMPLITUDES, list(values), list(qubits))

    def probs(self, *qubits: int) -> Self:
        """Add 2^n outputs: the probability of each outcome of reading n qubits, of which the first is the highest bit.

        Without any, it reads every qubit. At most 10 are read together.
        """
        read = _listed(qubits) or tuple(range(self.qubits))
        if len(read) > MAX_PROBABILITY_QUBITS:
            raise QuanvexError(f"Probabilities are of at most {MAX_PROBABILITY_QUBITS} qubits, but got {len(read)}.")
        return self._read([Probability(read, bits) for bits in itertools.product((0, 1), repeat=len(read))])

    def hermitian(self, matrix: Any, *qubits: int) -> Self:
        """Add one output: the expectation value of a Hermitian matrix, such as a projector, on up to five qubits.

        The first qubit is the highest bit of the matrix's index. The circuit keeps it as a sum of Pauli products.
        """
        return self._read([pauli_sum_of_matrix(matrix, _listed(qubits))])

    def controlled(
        self, name: str, angles: Sequence[Angle | float], wires: Sequence[int], *, on: Mapping[int, int]
    ) -> Self:
        """Append any gate, as `add` takes it, so that it acts only where the qubits in `on` have their bits.

        This is also what measuring those qubits does, if the results only switch the gate.

        Examples:
            >>> import quanvex as qx
            >>> print(*qx.Circuit(2).controlled("ry", [0.5], [1], on={0: 0}).gates)
            x(0) cry(0.5, 0, 1) x(0)
        """
        Circuit(self.qubits).add(name, angles, wires)
        if not isinstance(on, Mapping):
            raise QuanvexError(f"`on` gives each control's bit, as in on={{0: 1}}, but got {on!r}.")
        if name == AMPLITUDES or set(on) & set(wires) or not set(on.values()) <= {0, 1}:
            raise QuanvexError(f"{name} on {list(wires)} cannot be controlled by {on}: give other qubits, with 0 or 1.")
        flips: list[Instruction] = [("x", [], [qubit]) for qubit, bit in on.items() if not bit]
        gates = [*flips, *controlled_gates(name, [Angle.of(angle) for angle in angles], list(wires), list(on)), *flips]
        grown = self.rebuilt(self.gates)  # Nothing changes unless every gate is accepted.
        for gate in gates:
            grown.add(*gate)
        vars(self).update(vars(grown))
        return self

    def _check_sizes(self, name: str, angles: int, wires: Sequence[int]) -> None:
        if name != AMPLITUDES:
            super()._check_sizes(name, angles, wires)
            return
        loaded = sum(len(gate.wires) for gate in self.gates if gate.name == AMPLITUDES)
        if not wires or loaded + len(wires) > MAX_AMPLITUDE_QUBITS:
            raise QuanvexError(f"Amplitudes are loaded on 1 to {MAX_AMPLITUDE_QUBITS} qubits in all.")
        if not 1 <= angles <= 2 ** len(wires):
            raise QuanvexError(f"{len(wires)} qubit(s) take 1 to {2 ** len(wires):,} amplitudes, but got {angles:,}.")
        if used := [gate for gate in self.gates if set(gate.wires).intersection(wires)]:
            raise QuanvexError(f"Amplitudes are the first thing on their qubits, but {used[0]} comes before them.")

    def h(self, qubit: int) -> Self:
        """Append a Hadamard gate."""
        return self.add("h", [], [qubit])

    def x(self, qubit: int) -> Self:
        """Append a Pauli X (NOT) gate."""
        return self.add("x", [], [qubit])

    def y(self, qubit: int) -> Self:
        """Append a Pauli Y gate."""
        return self.add("y", [], [qubit])

    def z(self, qubit: int) -> Self:
        """Append a Pauli Z gate."""
        return self.add("z", [], [qubit])

    def s(self, qubit: int) -> Self:
        """Append the S gate, diag(1, i)."""
        return self.add("s", [], [qubit])

    def t(self, qubit: int) -> Self:
        """Append the T gate, diag(1, exp(i pi / 4))."""
        return self.add("t", [], [qubit])

    def rx(self, angle: Angle | float, qubit: int) -> Self:
        """Append the rotation RX(angle) = exp(-i angle X / 2)."""
        return self.add("rx", [angle], [qubit])

    def ry(self, angle: Angle | float, qubit: int) -> Self:
        """Append the rotation RY(angle) = exp(-i angle Y / 2)."""
        return self.add("ry", [angle], [qubit])

    def rz(self, angle: Angle | float, qubit: int) -> Self:
        """Append the rotation RZ(angle) = exp(-i angle Z / 2)."""
        return self.add("rz", [angle], [qubit])

    def p(self, angle: Angle | float, qubit: int) -> Self:
        """Append the phase gate diag(1, exp(i angle))."""
        return self.add("p", [angle], [qubit])

    def u(self, theta: Angle | float, phi: Angle | float, lam: Angle | float, qubit: int) -> Self:
        """Append the general one-qubit gate U3: RZ(lam), then RY(theta), then RZ(phi), up to a global phase."""
        return self.add("u", [theta, phi, lam], [qubit])

    def cx(self, control: int, target: int) -> Self:
        """Append a controlled X (CNOT) gate."""
        return self.add("cx", [], [control, target])

    def cy(self, control: int, target: int) -> Self:
        """Append a controlled Y gate."""
        return self.add("cy", [], [control, target])

    def ch(self, control: int, target: int) -> Self:
        """Append a controlled Hadamard gate."""
        return self.add("ch", [], [control, target])

    def cz(self, control: int, target: int) -> Self:
        """Append a controlled Z gate."""
        return self.add("cz", [], [control, target])

    def swap(self, first: int, second: int) -> Self:
        """Append a SWAP gate, which exchanges the states of two qubits."""
        return self.add("swap", [], [first, second])

    def crx(self, angle: Angle | float, control: int, target: int) -> Self:
        """Append RX(angle) on `target`, applied where `control` is |1>."""
        return self.add("crx", [angle], [control, target])

    def cry(self, angle: Angle | float, control: int, target: int) -> Self:
        """Append RY(angle) on `target`, applied where `control` is |1>."""
        return self.add("cry", [angle], [control, target])

    def crz(self, angle: Angle | float, control: int, target: int) -> Self:
        """Append RZ(angle) on `target`, applied where `control` is |1>."""
        return self.add("crz", [angle], [control, target])

    def cp(self, angle: Angle | float, control: int, target: int) -> Self:
        """Append the controlled phase gate diag(1, 1, 1, exp(i angle))."""
        return self.add("cp", [angle], [control, target])

    def cu(self, theta: Angle | float, phi: Angle | float, lam: Angle | float, control: int, target: int) -> Self:
        """Append U3 on `target`, applied where `control` is |1>, with the phase at which its first entry is real."""
        return self.add("cu", [theta, phi, lam], [control, target])

    def cswap(self, control: int, first: int, second: int) -> Self:
        """Append a controlled SWAP (Fredkin) gate."""
        return self.add("cswap", [], [control, first, second])


def _listed(qubits: tuple[Any, ...]) -> tuple[int, ...]:
    """Return qubits that were given one by one, or as one list."""
    return tuple(qubits[0]) if len(qubits) == 1 and isinstance(qubits[0], Iterable) else qubits
