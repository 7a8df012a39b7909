"""Quanvex's layers against the general simulators, and against another checkout of Quanvex.

python benchmarks/layers.py [W1] [W2] [W3] [W3-large] [W4] [W5] [W6] [W7] [noise] [--against SRC]
"""

import argparse
import functools
import math

import deepquantum as dq
import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import tensorcircuit as tc
import torch
from checkout import LayerCall, OtherCheckout, torch_step
from qiskit.circuit.library import zz_feature_map
from qiskit.quantum_info import Statevector
from timing import ROUNDS, race

import quanvex as qx

RING = [(0, 1), (1, 2), (2, 3), (3, 0)]
CONV = "`Conv2d` + tanh"
PATCHES_2X2 = {"kernel_size": 2, "stride": 2}
# Z of each of four qubits on each basis state.
Z_SIGNS = np.array([[1 - 2 * (state >> (3 - q) & 1) for q in range(4)] for state in range(16)], np.float32)


def to_patches(images):
    """Return the 2x2 patches of (N, 1, H, W) images, as (4, patches)."""
    n, _, h, w = images.shape
    split = images.reshape(n, h // 2, 2, w // 2, 2)
    order = (2, 4, 0, 1, 3)
    return (split.permute(order) if torch.is_tensor(split) else split.transpose(order)).reshape(4, -1)


def product_states(xp, images):
    """Return the real product state RY(pi x) of each patch, as (16, patches). RX differs by a diagonal phase."""
    half = to_patches(images) * (math.pi / 2)
    qubits = xp.stack([xp.cos(half), xp.sin(half)], 1)
    if xp is jnp:  # or XLA computes each sine again for every amplitude
        qubits = jax.lax.optimization_barrier(qubits)
    left, right = ((qubits[q][:, None] * qubits[q + 1][None]).reshape(4, -1) for q in (0, 2))
    return (left[:, None] * right[None]).reshape(16, -1)


def ours(call, against, name="Quanvex"):
    """Return Quanvex's contestants for a `LayerCall`: this checkout, and the one in the folder `against`, if any."""
    contestants = {name: call.build()}
    if against:
        contestants[f"{name}, other checkout"] = OtherCheckout(against, call)
    return contestants


def random_angles(count):
    return (math.tau * torch.rand(count)).requires_grad_()


def jax_step(function, w, x):
    step = jax.jit(jax.value_and_grad(lambda w, x: jnp.square(function(w, x)).sum()))
    w, x = jnp.asarray(w.detach().numpy()), jnp.asarray(x.numpy())
    return lambda: jax.block_until_ready(step(w, x))


def node(function, qubits, interface):
    device = qml.device("default.qubit", wires=qubits)
    return qml.QNode(function, device, interface=interface, diff_method="backprop")


def w1(against):
    """Time the forward pass of a fixed 2x2 quanvolution."""
    images = torch.rand(16, 1, 128, 128)
    conv = torch.nn.Conv2d(1, 1, 2, 2)

    def body():
        for pair in RING:
            qml.CRZ(math.pi / 2, pair)
            qml.CRX(math.pi / 2, pair)
        for pair in RING:
            qml.CZ(pair)

    def circuit(pixels):
        for q in range(4):
            qml.RX(math.pi * pixels[q], q)
        body()
        return qml.expval(qml.Z(0))

    # The strongest folding: encoding phases, gates and observable in one real 16x16 matrix.
    phases = functools.reduce(np.kron, [np.array([1, -1j])] * 4)
    unitary = qml.matrix(body, wire_order=range(4))() * phases
    matrix = (unitary.conj().T @ (Z_SIGNS[:, :1] * unitary)).real.astype(np.float32)

    def folded(xp, matrix, images):
        states = product_states(xp, images)
        return (states * (matrix @ states)).sum(0)

    torch_node, jax_node = node(circuit, 4, "torch"), node(circuit, 4, "jax")
    jax_images = jnp.asarray(images.numpy())
    jax_folded = jax.jit(lambda images: folded(jnp, matrix, images))
    jax_pennylane = jax.jit(lambda images: jax_node(to_patches(images)))
    with torch.no_grad():
        race(
            "W1",
            {
                **ours(LayerCall("Quanv2d", ("ring",), images, options=PATCHES_2X2), against),
                CONV: lambda: [conv(images).tanh()],
                "Folded, torch": lambda: [folded(torch, torch.from_numpy(matrix), images)],
                "Folded, JAX jit": lambda: [jax_folded(jax_images).block_until_ready()],
                "PennyLane, JAX jit": lambda: [jax_pennylane(jax_images).block_until_ready()],
                "PennyLane, torch": lambda: [torch_node(to_patches(images))],
            },
            unchecked=[CONV],
        )


def noise(against):
    """Time W1 under noise. The tests check these values against PennyLane's `default.mixed`."""
    images, gates = torch.rand(16, 1, 128, 128), {"depolarising": 0.01, "readout_error": 0.02}
    kinds = {"No noise": {}, "Gate and readout noise": gates, "And 1,024 shots": gates | {"shots": 1024}}
    contestants = {}
    for name, levels in kinds.items():
        contestants |= ours(LayerCall("Quanv2d", ("ring",), images, options=PATCHES_2X2, noise=levels), against, name)
    with torch.no_grad():
        race("W1 under noise", contestants, unchecked=contestants)


def w2(against):
    """Time the forward and backward pass of a trained 2x2 quanvolution."""
    images = torch.rand(32, 1, 64, 64)
    w, conv = random_angles(8), torch.nn.Conv2d(1, 4, 2, 2)

    def entangle():
        for pair in RING:
            qml.CNOT(pair)

    def circuit(pixels, w):
        for q in range(4):
            qml.RY(math.pi * pixels[q], q)
        for row in w.reshape(2, 4):
            for q in range(4):
                qml.RY(row[q], q)
            entangle()
        return [qml.expval(qml.Z(q)) for q in range(4)]

    ring = qml.matrix(entangle, wire_order=range(4))().real.astype(np.float32)

    def folded(xp, w, images):
        cos, sin = xp.cos(w / 2), xp.sin(w / 2)
        ry = xp.stack([cos, -sin, sin, cos], 1).reshape(2, 4, 2, 2)
        first, second = (xp.asarray(ring) @ functools.reduce(xp.kron, list(gates)) for gates in ry)
        return xp.asarray(Z_SIGNS.T) @ xp.square((second @ first) @ product_states(xp, images))

    torch_node = node(circuit, 4, "torch")
    race(
        "W2",
        {
            **ours(LayerCall("Quanv2d", ("ry_cx_circuit", 4, 2), images, w, PATCHES_2X2), against),
            CONV: torch_step(lambda: conv(images).tanh(), *conv.parameters()),
            "Folded, torch": torch_step(lambda: folded(torch, w, images), w),
            "Folded, JAX jit": jax_step(functools.partial(folded, jnp), w, images),
            "PennyLane, torch": torch_step(lambda: torch.stack(torch_node(to_patches(images), w)), w),
        },
        unchecked=[CONV],
    )


def w3_at(qubits, against, batch=64, rounds=ROUNDS):
    tc.set_backend("jax")
    x, w = torch.rand(batch, qubits) + math.pi - 1, random_angles(3 * qubits)

    def build(x, w, h, p, ry, cx):
        for q in range(qubits):
            h(q)
            p(2 * x[q], q)
        for q in range(qubits - 1):
            cx(q, q + 1)
            p(2 * (math.pi - x[q]) * (math.pi - x[q + 1]), q + 1)
            cx(q, q + 1)
        for start in range(0, 3 * qubits, qubits):
            for q in range(qubits):
                ry(w[start + q], q)
            for q in range(qubits - 1):
                cx(q, q + 1)

    def pennylane(x, w):
        build(x, w, qml.Hadamard, qml.PhaseShift, qml.RY, lambda *pair: qml.CNOT(pair))
        return [qml.expval(qml.Z(q)) for q in range(qubits)]

    signs = (1 - 2 * (np.arange(2**qubits)[:, None] >> np.arange(qubits)[::-1] & 1)).astype(np.float32)

    def tensorcircuit(w, x):
        c = tc.Circuit(qubits)
        build(x, w, c.h, lambda a, q: c.phase(q, theta=a), lambda a, q: c.ry(q, theta=a), c.cx)
        state = c.state()  # one contraction for all the observables
        return (jnp.square(state.real) + jnp.square(state.imag)) @ signs

    # With `device_vjp`, one adjoint pass serves all the observables.
    lightning = qml.device("lightning.qubit", wires=qubits, c_dtype=np.complex64)
    adjoint_node = qml.QNode(pennylane, lightning, interface="torch", diff_method="adjoint", device_vjp=True)
    contestants = {
        **ours(LayerCall("QuantumLayer", ("zz_circuit", qubits, 3), x, w), against),
        "TensorCircuit-NG, JAX jit": jax_step(jax.vmap(tensorcircuit, (None, 0)), w, x),
        "PennyLane Lightning, adjoint": torch_step(lambda: torch.stack(adjoint_node(x.T, w)), w),
    }
    if qubits <= 14:  # it keeps states for each gate in double precision, which would take many gigabytes beyond this
        torch_node = node(pennylane, qubits, "torch")
        contestants["PennyLane, torch"] = torch_step(lambda: torch.stack(torch_node(x.T, w)), w)
    race(f"W3, {qubits} qubits, batch {batch}, {rounds} rounds", contestants, rounds=rounds)


def w3(against):
    """Time the forward and backward pass of a ZZ circuit on rows of features, at three widths."""
    for qubits in (5, 10, 14):
        w3_at(qubits, against)


def w3_large(against):
    """Time W3 at 18 and 20 qubits, in batches for which TensorCircuit-NG's backpropagation fits in memory."""
    for qubits, batch in [(18, 8), (20, 2)]:
        w3_at(qubits, against, batch, rounds=3)


def w4(against):
    """Time the forward and backward pass of the four-mode photonic network, at two cutoffs."""
    x, circuit = torch.rand(64, 16), qx.circuits.cv_qnn()
    exact = qx.nn.QuantumLayer(circuit)
    w = exact.weight
    for cutoff in (5, 10):
        peer = dq.QumodeCircuit(4, "vac", cutoff=cutoff, backend="fock", basis=False)
        for mode in range(4):
            peer.d(mode, encode=True)
            peer.s(mode, encode=True)
        layer = dq.QumodeCircuit(4, "vac", cutoff=cutoff, backend="fock", basis=False)
        for mode in (2, 1, 0):
            layer.bs([mode, mode + 1], encode=True)
        for gate in (layer.ps, layer.d, layer.k):
            for mode in range(4):
                gate(mode, encode=True)
        data = (x.reshape(64, 4, 4) * torch.tensor([1, 1, 0.1, 1])[:, None]).mT.flatten(1)

        def deepquantum(peer=peer, layer=layer, data=data, cutoff=cutoff):
            # The trained layer is a circuit of its own, so that its matrices are made once and not per sample.
            angles = torch.cat([w[:10], torch.stack([w[10:14], torch.zeros(4)], 1).flatten(), w[14:]])
            layer.encode(angles)
            state = layer.operators(peer(data))
            return state.abs().square().sum((2, 3, 4)) @ torch.arange(float(cutoff))

        name = "Quanvex, exact"
        contestants = {
            **ours(LayerCall("QuantumLayer", ("cv_qnn",), x, w, {"cutoff": cutoff}), against, "Quanvex, Fock"),
            name: torch_step(lambda: exact(x), w),
            "DeepQuantum": torch_step(deepquantum, w),
        }
        race(f"W4, cutoff {cutoff}", contestants, unchecked=[name])


def w5(against):
    """Time the forward and backward pass of `qcnn`'s circuit on 256 amplitudes."""
    tc.set_backend("jax")
    x, layer = (
        torch.rand(64, 256),
        qx.nn.QuantumLayer(*qx.recipes.Qcnn().plan(qx.plans.Problem(["a", "b"], 1)).circuits),
    )
    w, rounds = layer.weight, [("07 01 23 45 67 12 34 56", "10 32 54 76"), ("06 02 46 24", "20 64"), ("04", "04")]

    def pairs(text):
        return [(int(pair[0]), int(pair[1])) for pair in text.split()]

    def convolve(v, wires):
        a, b = wires
        for first in (0, 9):
            qml.U3(*v[first : first + 3], a)
            qml.U3(*v[first + 3 : first + 6], b)
            if not first:
                qml.CNOT([a, b]), qml.RY(v[6], a), qml.RZ(v[7], b), qml.CNOT([b, a]), qml.RY(v[8], a), qml.CNOT([a, b])

    def pool(v, wires):
        qml.CRZ(v[15], wires), qml.X(wires[0]), qml.CRX(v[16], wires)

    def blocks(w):
        for number, (convolved, pooled) in enumerate(rounds):
            v = w[17 * number : 17 * number + 17]
            yield convolve, v, pairs(convolved)
            yield pool, v, pairs(pooled)

    def pennylane(x, w):
        qml.AmplitudeEmbedding(x, range(8), normalize=True)
        for block, v, places in blocks(w):
            for wires in places:
                block(v, wires)
        return qml.probs(4)

    def tensorcircuit(w, x):
        # The gates of a block are shared, so each block is one 4x4 matrix, which is made once for all samples.
        c = tc.Circuit(8, inputs=(x / jnp.linalg.norm(x)).astype(jnp.complex64))
        for block, v, places in blocks(w):
            matrix = qml.matrix(block, wire_order=[0, 1])(v, [0, 1])
            for wires in places:
                c.any(*wires, unitary=matrix)
        state = c.state().reshape(16, 2, 8)
        return (jnp.square(state.real) + jnp.square(state.imag)).sum((0, 2))

    torch_node = node(pennylane, 8, "torch")
    contestants = {
        "Quanvex": torch_step(lambda: layer(x), w),
        "TensorCircuit-NG, JAX jit": jax_step(jax.vmap(tensorcircuit, (None, 0)), w, x),
        "PennyLane, torch": torch_step(lambda: torch_node(x, w), w),
    }
    race("W5", contestants)


def w6(against):
    """Time a 2,000 x 2,000 fidelity kernel between two sets, under two ZZ feature maps on eight qubits."""
    a, b = (torch.rand(2, 2000, 8) + math.pi - 1).numpy()
    symbols, circuit = qx.inputs(8), qx.Circuit(8)
    for _ in range(2):
        qx.circuits.zz_feature_map(circuit, symbols)

    def pennylane(x):
        for _ in range(2):
            for q in range(8):
                qml.Hadamard(q)
                qml.PhaseShift(2 * x[q], q)
            for q in range(7):
                qml.IsingZZ(2 * (math.pi - x[q]) * (math.pi - x[q + 1]), [q, q + 1])
        return qml.state()

    def overlaps(states, others):
        product = torch.as_tensor(states).to(torch.complex64).conj() @ torch.as_tensor(others).to(torch.complex64).T
        return [product.real.square() + product.imag.square()]

    def qiskit_states(rows, feature_map=zz_feature_map(8, reps=2, entanglement="linear")):  # noqa: B008
        return np.array([Statevector(feature_map.assign_parameters(row.tolist())).data for row in rows])

    torch_node, jax_node = node(pennylane, 8, "torch"), jax.jit(node(pennylane, 8, "jax"))
    ready = [torch_node(torch.from_numpy(rows.T)).to(torch.complex64) for rows in (a, b)]
    contestants = {
        "Quanvex": lambda: [qx.kernel(circuit, a, b)],
        "The bare matrix product": lambda: [ready[0].conj() @ ready[1].T],
        "PennyLane, JAX jit": lambda: overlaps(*(np.array(jax_node(rows.T)) for rows in (a, b))),
        "PennyLane, torch": lambda: overlaps(*(torch_node(torch.from_numpy(rows.T)) for rows in (a, b))),
    }
    race("W6", contestants, unchecked=["The bare matrix product"])
    # Qiskit simulates each row on its own, as its FidelityStatevectorKernel does, so one round is enough.
    with_qiskit = {"Quanvex": contestants["Quanvex"], "Qiskit": lambda: overlaps(qiskit_states(a), qiskit_states(b))}
    race("W6 against Qiskit", with_qiskit, rounds=1)


def w7(against):
    """Time the forward and backward pass of a trained 3x3 quanvolution on nine qubits."""
    images, conv = torch.rand(32, 1, 63, 63), torch.nn.Conv2d(1, 9, 3, 3)
    call = LayerCall("Quanv2d", ("ry_cx_circuit", 9, 2), images, random_angles(18), {"kernel_size": 3, "stride": 3})
    contestants = {**ours(call, against), CONV: torch_step(lambda: conv(images).tanh(), *conv.parameters())}
    race("W7", contestants, unchecked=[CONV])


if __name__ == "__main__":
    workloads = {
        "W1": w1,
        "W2": w2,
        "W3": w3,
        "W3-large": w3_large,
        "W4": w4,
        "W5": w5,
        "W6": w6,
        "W7": w7,
        "noise": noise,
    }
    parser = argparse.ArgumentParser(description="Time Quanvex's layers against the general simulators.")
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(workloads)}; all by default")
    parser.add_argument("--against", metavar="SRC", help="the folder src of another checkout, to time in the same run")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(workloads):
        parser.error(f"There is no workload {min(unknown)}. Choose from {', '.join(workloads)}.")
    torch.manual_seed(0)
    for name in arguments.names or workloads:
        workloads[name](arguments.against)
