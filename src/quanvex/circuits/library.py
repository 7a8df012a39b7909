"""Ready circuits, and blocks to build your own from."""

import math
import random
from collections.abc import Sequence
from itertools import pairwise

from quanvex.circuits.angles import Angle, inputs, weights
from quanvex.circuits.photonic import PhotonicCircuit
from quanvex.circuits.qubit import Circuit
from quanvex.errors import QuanvexError

_RING = [(0, 1), (1, 2), (2, 3), (3, 0)]


def ring() -> Circuit:
    """The circuit in the prose of Khan et al.: CRZ and CRX around a ring of four qubits, then CZ. Reads Z0."""
    return _khan(_RING)


def chain() -> Circuit:
    """Eq. 11 of Khan et al. as printed: `ring` without its closing rotations. It equals cos(pi x0)."""
    return _khan(_RING[:3])


def tree() -> Circuit:
    """The circuit in the repository of Khan et al.: controlled rotations that funnel into qubit 0. Reads Z0."""
    circuit = _encoded("rx", 4)
    a = math.pi / 2
    circuit.crz(a, 1, 0).crz(a, 3, 2).crx(a, 1, 0).crx(a, 3, 2).crz(a, 2, 0).crx(a, 2, 0)
    return circuit.expect("Z0")


def swap_test() -> Circuit:
    """Pooling of a 2x2 window: the squared overlap, from 0 to 1, of its two rows, each encoded by RY(pi x)."""
    circuit = Circuit(5)
    for qubit, x in enumerate(inputs(4), start=1):
        circuit.ry(math.pi * x, qubit)
    return circuit.h(0).cswap(0, 1, 3).cswap(0, 2, 4).h(0).expect("Z0")


def ry_cx_circuit(qubits: int = 4, layers: int = 2) -> Circuit:
    """RY(pi x) on each qubit, then trainable RY and CX layers on a ring. Reads Z on each qubit."""
    return _read_all(ry_cx_layers(_encoded("ry", qubits), weights(qubits * layers), closed=True))


def zz_circuit(qubits: int = 5, layers: int = 3) -> Circuit:
    """A ZZ feature map, then trainable RY and CX layers on a chain. Reads Z on each qubit."""
    return _read_all(ry_cx_layers(zz_feature_map(Circuit(qubits), inputs(qubits)), weights(qubits * layers)))


def random_circuit(qubits: int = 4, layers: int = 2, *, seed: int = 0, trainable: bool = False) -> Circuit:
    """RY(pi x) on each qubit, then layers of rotations about random axes and CX along a random chain.

    The angles are fixed random numbers, or weights if `trainable`. Reads Z on each qubit.
    """
    draw = random.Random(seed).random  # the one method whose sequence Python keeps across versions
    circuit = _encoded("ry", qubits)
    symbols = iter(weights(qubits * layers))
    for _ in range(layers):
        for qubit in range(qubits):
            axis, fixed = "xyz"[int(3 * draw())], math.tau * draw()
            circuit.add(f"r{axis}", [next(symbols) if trainable else fixed], [qubit])
        for control, target in pairwise(sorted(range(qubits), key=lambda _: draw())):
            circuit.cx(control, target)
    return _read_all(circuit)


def window_circuit(side: int = 2, layers: int = 1, *, pooling: bool = False) -> Circuit:
    """The circuit of Ajlouni et al. on `side` x `side` pixels, one qubit each, encoded by RY(pi x).

    One kernel acts on each 2x2 window in turn: per layer, CX around the window and RY with four shared weights. It
    reads Z on every qubit; with `pooling`, CX from three qubits of each window onto the fourth, and Z on that.
    """
    circuit, w = _encoded("ry", side * side), weights(4 * layers)
    corners = [row * side + column for row in range(side - 1) for column in range(side - 1)]
    windows = [(corner, corner + 1, corner + side, corner + side + 1) for corner in corners]
    for window in windows:
        for layer in range(layers):
            for control, target in _RING:
                circuit.cx(window[control], window[target])
            for place, qubit in enumerate(window):
                circuit.ry(w[4 * layer + place], qubit)
    if not pooling:
        return _read_all(circuit)
    for *others, target in reversed(windows):  # backwards, so that no window takes in another's pooled qubit
        for control in others:
            circuit.cx(control, target)
    return circuit.expect(*(f"Z{window[3]}" for window in windows))


def cv_qnn(
    modes: int = 4,
    layers: int = 1,
    *,
    full: bool = False,
    squeeze_first: bool = False,
    squeezing: float = 0.1,
    blocks: int = 4,
    read: Sequence[str] = ("N0",),
) -> PhotonicCircuit:
    """The network of Sonawane et al., on 4 * `blocks` inputs. The blocks go to the modes in turn.

    The quarters of the inputs are the displacements' sizes, their phases, the squeezings' sizes (times `squeezing`) and
    their phases. A simplified layer is an interferometer, displacement and Kerr gates, with 5 modes - 2 weights. A
    `full` one begins with a further interferometer and squeezing, and has 9 modes - 4.
    """
    circuit, x = PhotonicCircuit(modes), inputs(4 * blocks)
    for block in range(blocks):
        size, phase, squeeze_size, squeeze_phase = x[block::blocks]
        gates = [("displace", [size, phase]), ("squeeze", [squeezing * squeeze_size, squeeze_phase])]
        for name, angles in gates[:: -1 if squeeze_first else 1]:
            circuit.add(name, angles, [block % modes])
    w = iter(weights(layers * (9 * modes - 4 if full else 5 * modes - 2)))
    for _ in range(layers):
        for active in ["squeeze", "displace"] if full else ["displace"]:
            for mode in reversed(range(modes - 1)):  # downwards, so that mode 0 sees every input
                circuit.beamsplit(next(w), next(w), mode, mode + 1)
            for mode in range(modes):
                circuit.rotate(next(w), mode)
            for mode in range(modes):
                circuit.add(active, [next(w), 0], [mode])
        for mode in range(modes):
            circuit.kerr(next(w), mode)
    return circuit.expect(*read)


def zz_feature_map(circuit: Circuit, x: Sequence[Angle]) -> Circuit:
    """Append H and P(2 x_i) on each qubit, then CX, P(2 (pi - x_i)(pi - x_j)), CX along the chain."""
    for qubit, value in enumerate(x):
        circuit.h(qubit).p(2 * value, qubit)
    for i, j in pairwise(range(len(x))):
        circuit.cx(i, j).p(2 * (math.pi - x[i]) * (math.pi - x[j]), j).cx(i, j)
    return circuit


def ry_cx_layers(circuit: Circuit, w: Sequence[Angle], *, closed: bool = False) -> Circuit:
    """Append layers of RY on each qubit and CX along the chain (a ring if `closed`), one weight per RY."""
    n = circuit.qubits
    if len(w) % n:
        raise QuanvexError(f"Layers on {n} qubits need a multiple of {n} weights, but got {len(w)}.")
    pairs = [(q, (q + 1) % n) for q in range(n if closed and n > 2 else n - 1)]
    for start in range(0, len(w), n):
        for qubit in range(n):
            circuit.ry(w[start + qubit], qubit)
        for control, target in pairs:
            circuit.cx(control, target)
    return circuit


def _encoded(gate: str, qubits: int) -> Circuit:
    circuit = Circuit(qubits)
    for qubit, x in enumerate(inputs(qubits)):
        circuit.add(gate, [math.pi * x], [qubit])
    return circuit


def _read_all(circuit: Circuit) -> Circuit:
    return circuit.expect(*(f"Z{qubit}" for qubit in range(circuit.qubits)))


def _khan(pairs: list[tuple[int, int]]) -> Circuit:
    circuit = _encoded("rx", 4)
    for pair in pairs:
        circuit.crz(math.pi / 2, *pair).crx(math.pi / 2, *pair)
    for pair in _RING:
        circuit.cz(*pair)
    return circuit.expect("Z0")
