"""Ready circuits, and blocks to build your own from."""

import math
import random
from collections.abc import Iterator, Sequence
from itertools import pairwise

from quanvex.circuits.angles import Angle, inputs, weights
from quanvex.circuits.photonic import PhotonicCircuit
from quanvex.circuits.qubit import Circuit
from quanvex.errors import QuanvexError

_RING = [(0, 1), (1, 2), (2, 3), (3, 0)]


def ring() -> Circuit:
    """Build the fixed quanvolution circuit that Khan et al. describe in their text.

    It applies RX(pi x) to each of four qubits, CRZ(pi/2) and CRX(pi/2) to each pair around the ring, and then CZ to
    each pair. The paper is "Brain Tumor Diagnosis Using Hybrid Quantum Convolutional Neural Networks".

    Returns:
        A circuit with 4 inputs, no weights and the one output Z0.

    Examples:
        >>> import quanvex as qx
        >>> qx.circuits.ring()
        Circuit(qubits=4, gates=16, inputs=4, weights=0, outputs=1)
    """
    return _khan_circuit(_RING)


def chain() -> Circuit:
    """Build Eq. 11 of Khan et al. as printed, which is `ring` without the rotations from qubit 3 to qubit 0.

    Returns:
        A circuit with 4 inputs, no weights and the one output Z0. That equals cos(pi x0), so three inputs go unread.

    Examples:
        >>> import quanvex as qx
        >>> qx.circuits.chain()
        Circuit(qubits=4, gates=14, inputs=4, weights=0, outputs=1)
    """
    return _khan_circuit(_RING[:3])


def tree() -> Circuit:
    """Build the fixed quanvolution circuit in the code repository of Khan et al.

    It applies RX(pi x) to each of four qubits, and then CRZ(pi/2) and CRX(pi/2) along a tree whose root is qubit 0.

    Returns:
        A circuit with 4 inputs, no weights and the one output Z0.

    Examples:
        >>> import quanvex as qx
        >>> qx.circuits.tree()
        Circuit(qubits=4, gates=10, inputs=4, weights=0, outputs=1)
    """
    circuit = _angle_encoding("rx", 4)
    angle = math.pi / 2
    circuit.crz(angle, 1, 0).crz(angle, 3, 2)
    circuit.crx(angle, 1, 0).crx(angle, 3, 2)
    circuit.crz(angle, 2, 0).crx(angle, 2, 0)
    return circuit.expect("Z0")


def swap_test() -> Circuit:
    """Build a swap test that pools a 2x2 patch into the squared overlap of its two rows, each encoded by RY(pi x).

    Returns:
        A circuit with 4 inputs, no weights and one output, cos^2(pi (x0 - x2) / 2) cos^2(pi (x1 - x3) / 2).

    Examples:
        >>> import quanvex as qx
        >>> qx.circuits.swap_test()
        Circuit(qubits=5, gates=8, inputs=4, weights=0, outputs=1)
    """
    circuit = Circuit(5)
    for qubit, x in enumerate(inputs(4), start=1):
        circuit.ry(math.pi * x, qubit)
    return circuit.h(0).cswap(0, 1, 3).cswap(0, 2, 4).h(0).expect("Z0")


def ry_cx_circuit(qubits: int = 4, layers: int = 2) -> Circuit:
    """Build a variational circuit: RY(pi x) on each qubit, then trainable layers of RY and a ring of CX.

    Args:
        qubits: The number of qubits, which is also that of inputs and of outputs.
        layers: The number of trainable layers.

    Returns:
        A circuit with `qubits * layers` weights that reads Z on each qubit.

    Examples:
        >>> import quanvex as qx
        >>> qx.circuits.ry_cx_circuit(qubits=3, layers=2)
        Circuit(qubits=3, gates=15, inputs=3, weights=6, outputs=3)
    """
    circuit = _angle_encoding("ry", qubits)
    ry_cx_layers(circuit, weights(qubits * layers), closed=True)
    return _expect_every_z(circuit)


def zz_circuit(qubits: int = 5, layers: int = 3) -> Circuit:
    """Build a variational circuit: a ZZ feature map, then trainable layers of RY and a chain of CX.

    Args:
        qubits: The number of qubits, which is also that of inputs and of outputs.
        layers: The number of trainable layers.

    Returns:
        A circuit with `qubits * layers` weights that reads Z on each qubit.

    Examples:
        >>> import quanvex as qx
        >>> qx.circuits.zz_circuit(qubits=2, layers=1)
        Circuit(qubits=2, gates=10, inputs=2, weights=2, outputs=2)
    """
    circuit = zz_feature_map(Circuit(qubits), inputs(qubits))
    ry_cx_layers(circuit, weights(qubits * layers))
    return _expect_every_z(circuit)


def random_circuit(qubits: int = 4, layers: int = 2, *, seed: int = 0, trainable: bool = False) -> Circuit:
    """Build a random circuit: RY(pi x) on each qubit, then layers of random rotations and CX along a random chain.

    Args:
        qubits: The number of qubits, which is also that of inputs and of outputs.
        layers: The number of random layers. In each, every qubit is rotated about X, Y or Z.
        seed: The seed that fixes the axes, the angles and the chains.
        trainable: Whether the angles are weights, in place of fixed random numbers.

    Returns:
        A circuit that reads Z on each qubit. It has `qubits * layers` weights if `trainable`, and otherwise none.

    Examples:
        >>> import quanvex as qx
        >>> qx.circuits.random_circuit(seed=1) == qx.circuits.random_circuit(seed=1)
        True
        >>> qx.circuits.random_circuit(3, 2, trainable=True).n_weights
        6
    """
    draw = random.Random(seed).random  # the one method whose sequence Python keeps across versions
    circuit = _angle_encoding("ry", qubits)
    unused_weights = iter(weights(qubits * layers))
    for _ in range(layers):
        for qubit in range(qubits):
            gate = ("rx", "ry", "rz")[int(3 * draw())]
            fixed_angle = math.tau * draw()  # drawn in either case, so that a seed gives the same gates in both
            circuit.add(gate, [next(unused_weights) if trainable else fixed_angle], [qubit])
        shuffled = sorted(range(qubits), key=lambda _: draw())
        for control, target in pairwise(shuffled):
            circuit.cx(control, target)
    return _expect_every_z(circuit)


def window_circuit(side: int = 2, layers: int = 1, *, pooling: bool = False) -> Circuit:
    """Build the circuit of Ajlouni et al., which slides one trainable kernel over the 2x2 windows of a patch.

    Each pixel is encoded on its own qubit by RY(pi x), row by row. On each window in turn, every layer applies CX
    around the window and then RY with four weights, which all windows share. The paper is "Medical image diagnosis
    based on adaptive Hybrid Quantum CNN".

    Args:
        side: The height and width of the patch, in pixels.
        layers: The number of layers of the kernel.
        pooling: Whether to end with CX from three qubits of each window onto its last, and to read only that qubit.

    Returns:
        A circuit with `side**2` inputs and `4 * layers` weights. It reads Z on every qubit, or with `pooling` on
        `(side - 1)**2` of them.

    Examples:
        >>> import quanvex as qx
        >>> qx.circuits.window_circuit(3, pooling=True)
        Circuit(qubits=9, gates=53, inputs=9, weights=4, outputs=4)
    """
    circuit = _angle_encoding("ry", side * side)
    w = weights(4 * layers)
    corners = [row * side + column for row in range(side - 1) for column in range(side - 1)]
    windows = [(corner, corner + 1, corner + side, corner + side + 1) for corner in corners]
    for window in windows:
        for layer in range(layers):
            for control, target in _RING:
                circuit.cx(window[control], window[target])
            for place, qubit in enumerate(window):
                circuit.ry(w[4 * layer + place], qubit)
    if not pooling:
        return _expect_every_z(circuit)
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
    """Build the continuous-variable photonic neural network of Sonawane et al.

    Each encoding block displaces and squeezes one mode, and the blocks go to the modes in turn. The four quarters of
    the inputs are the displacements' sizes, their phases, the squeezings' sizes and their phases. A simplified layer
    is an interferometer, displacements and Kerr gates, and has 5 * modes - 2 weights.

    Args:
        modes: The number of modes.
        layers: The number of trainable layers.
        full: Whether each layer begins with a further interferometer and squeezing, for 9 * modes - 4 weights.
        squeeze_first: Whether a block squeezes before it displaces.
        squeezing: The factor from an input to the size of its squeezing.
        blocks: The number of encoding blocks, of four inputs each.
        read: The observables, one for each output.

    Returns:
        A photonic circuit with `4 * blocks` inputs.

    Examples:
        >>> import quanvex as qx
        >>> qx.circuits.cv_qnn(modes=2, blocks=2, read=["N0", "N1"])
        PhotonicCircuit(modes=2, gates=11, inputs=8, weights=8, outputs=2)
    """
    circuit = PhotonicCircuit(modes)
    x = inputs(4 * blocks)
    for block in range(blocks):
        size, phase, squeeze_size, squeeze_phase = x[block::blocks]
        gates = [("displace", [size, phase]), ("squeeze", [squeezing * squeeze_size, squeeze_phase])]
        if squeeze_first:
            gates.reverse()
        for name, angles in gates:
            circuit.add(name, angles, [block % modes])

    weights_per_layer = 9 * modes - 4 if full else 5 * modes - 2
    unused_weights = iter(weights(layers * weights_per_layer))
    for _ in range(layers):
        if full:
            _append_interferometer(circuit, unused_weights)
            for mode in range(modes):
                circuit.squeeze(next(unused_weights), 0, mode)
        _append_interferometer(circuit, unused_weights)
        for mode in range(modes):
            circuit.displace(next(unused_weights), 0, mode)
        for mode in range(modes):
            circuit.kerr(next(unused_weights), mode)
    return circuit.expect(*read)


def _append_interferometer(circuit: PhotonicCircuit, unused_weights: Iterator[Angle]) -> None:
    """Append a chain of beam splitters and a rotation on each mode, which take 3 * modes - 2 weights."""
    for mode in reversed(range(circuit.modes - 1)):  # downwards, so that mode 0 sees every input
        circuit.beamsplit(next(unused_weights), next(unused_weights), mode, mode + 1)
    for mode in range(circuit.modes):
        circuit.rotate(next(unused_weights), mode)


def zz_feature_map(circuit: Circuit, x: Sequence[Angle]) -> Circuit:
    """Append a ZZ feature map, which encodes the values and the products of neighbouring ones as phases.

    Qubit i gets H and P(2 x_i). Then each pair of neighbours i, j gets CX, P(2 (pi - x_i)(pi - x_j)) and CX.

    Args:
        circuit: The circuit to change in place.
        x: One angle for each qubit from 0 on, usually from `qx.inputs`.

    Returns:
        The same circuit.

    Examples:
        >>> import quanvex as qx
        >>> circuit = qx.circuits.zz_feature_map(qx.Circuit(2), qx.inputs(2))
        >>> [gate.name for gate in circuit.gates]
        ['h', 'p', 'h', 'p', 'cx', 'p', 'cx']
    """
    for qubit, value in enumerate(x):
        circuit.h(qubit).p(2 * value, qubit)
    for i, j in pairwise(range(len(x))):
        circuit.cx(i, j).p(2 * (math.pi - x[i]) * (math.pi - x[j]), j).cx(i, j)
    return circuit


def ry_cx_layers(circuit: Circuit, w: Sequence[Angle], *, closed: bool = False) -> Circuit:
    """Append layers of RY on each qubit and CX from each qubit to the next.

    Args:
        circuit: The circuit to change in place.
        w: One angle for each RY, layer by layer, usually from `qx.weights`. Their number sets that of the layers.
        closed: Whether CX from the last qubit to the first closes the chain into a ring. Two qubits get no such gate.

    Returns:
        The same circuit.

    Examples:
        >>> import quanvex as qx
        >>> circuit = qx.circuits.ry_cx_layers(qx.Circuit(2), qx.weights(2))
        >>> print(*circuit.gates)
        ry(w0, 0) ry(w1, 1) cx(0, 1)
    """
    qubits = circuit.qubits
    if len(w) % qubits:
        raise QuanvexError(f"Layers on {qubits} qubits need a multiple of {qubits} weights, but got {len(w)}.")
    pairs = list(pairwise(range(qubits)))
    if closed and qubits > 2:
        pairs.append((qubits - 1, 0))
    for start in range(0, len(w), qubits):
        for qubit in range(qubits):
            circuit.ry(w[start + qubit], qubit)
        for control, target in pairs:
            circuit.cx(control, target)
    return circuit


def _angle_encoding(gate: str, qubits: int) -> Circuit:
    """Start a circuit that rotates qubit k by pi times input k, with the rotation called `gate`."""
    circuit = Circuit(qubits)
    for qubit, x in enumerate(inputs(qubits)):
        circuit.add(gate, [math.pi * x], [qubit])
    return circuit


def _expect_every_z(circuit: Circuit) -> Circuit:
    return circuit.expect(*(f"Z{qubit}" for qubit in range(circuit.qubits)))


def _khan_circuit(pairs: list[tuple[int, int]]) -> Circuit:
    """Build the circuit of Khan et al. with controlled rotations on these (control, target) pairs."""
    circuit = _angle_encoding("rx", 4)
    for pair in pairs:
        circuit.crz(math.pi / 2, *pair).crx(math.pi / 2, *pair)
    for pair in _RING:
        circuit.cz(*pair)
    return circuit.expect("Z0")


def bloch_readout(circuit: Circuit) -> Circuit:
    """Return a copy of a circuit that reads X, Y and Z on each qubit, as the projected kernel does.

    Args:
        circuit: A qubit circuit, whose own observables are dropped.

    Returns:
        A circuit with three outputs for each qubit.

    Examples:
        >>> import quanvex as qx
        >>> print(*qx.circuits.bloch_readout(qx.Circuit(1).h(0)).observables)
        X0 Y0 Z0
    """
    if not isinstance(circuit, Circuit):
        raise QuanvexError(f"A projected kernel needs a qx.Circuit of qubits, but got a {type(circuit).__name__}.")
    observables = (f"{letter}{qubit}" for qubit in range(circuit.qubits) for letter in "XYZ")
    return circuit.rebuilt(circuit.gates, []).expect(*observables)
