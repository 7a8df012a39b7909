"""Functions as people write them give the values that PennyLane itself gives."""

import math

import numpy as np
import pennylane as qml
import pytest
import torch
from pennylane import numpy as pnp
from scipy.stats import unitary_group
from torch.nn import functional

import quanvex as qx

X, W = np.array([0.2, 0.8, -0.5, 0.35]), np.array([0.7, -1.1, 0.4])
UNITARY = unitary_group.rvs(2, random_state=0)
MATRIX = (lambda matrix: matrix + matrix.conj().T)(unitary_group.rvs(4, random_state=1))
SCALES = torch.tensor([1.0, -2.0, 0.5, 3.0], dtype=torch.float64)


def ours(circuit, x=X, w=W):
    layer = qx.nn.QuantumLayer(circuit, dtype=torch.float64)
    layer.weight.data = torch.tensor(w)
    return layer(torch.tensor(x)[None])[0].detach().numpy()


def check(function, x=X, w=W, *, wires=None, **options):
    """Compare with PennyLane's own run of the function on `x` and `w`, and return the circuit."""
    node = qml.QNode(function, qml.device("default.qubit", wires=wires), **options)
    results = node(x, w)
    results = results if isinstance(results, list | tuple) else [results]
    circuit = qx.from_pennylane(node, inputs=4, weights=3)
    np.testing.assert_allclose(ours(circuit), np.concatenate([np.ravel(result) for result in results]), atol=1e-10)
    return circuit


def scramble(x, w):
    for wire in range(4):
        qml.Rot(w[wire % 3], x[wire] + 1, 0.3 * wire, wire)


def readings():
    return [qml.expval(pauli(wire)) for wire in range(4) for pauli in (qml.X, qml.Y, qml.Z)]


def embedding(angles):
    def function(x, w):
        qml.AngleEmbedding(angles(x, w), range(4), rotation="Y")
        return readings()

    return function


def scaled_in_place(x, w):
    y = x * 1
    y *= 2
    y[1:][0] = w[0]
    total = y[0] / 2
    total += w[1]
    return y * total


ON_TENSORS = [
    lambda x, w: torch.atan(x) + torch.arctan(x**2) * torch.asin(x[0]) - torch.acos(x) / w[0],
    lambda x, w: torch.sin(x).cos().tanh() + torch.sqrt(x.abs()) + torch.pow(x, 3) + torch.square(x) + x.pow(2).sum(),
    lambda x, w: torch.stack([x[1], w[0] * x[0], torch.exp(x[2]), torch.tensor(0.5, dtype=x.dtype, device=x.device)]),
    lambda x, w: torch.cat([w[:2], x.view(2, 2).sum(dim=1)], dim=0) + torch.sum(x) + x.mean(),
    lambda x, w: (
        SCALES * x + x * SCALES - SCALES / x + (SCALES - x) + SCALES @ x + SCALES.abs() ** x + SCALES[1] * w[0]
    ),
    lambda x, w: x.reshape(2, 2).transpose(0, 1).flatten() * x.size(0) + x.unsqueeze(0).squeeze(0).double() / len(x),
    lambda x, w: torch.sigmoid(x) + x / torch.linalg.norm(x) + torch.flip(x, [0]) + torch.zeros_like(x) + 2**x,
    lambda x, w: x / torch.norm(x) + functional.normalize(x, dim=-1) + functional.pad(w, (1, 0)) * x.norm(p=2),
    lambda x, w: qml.math.arctan(x) + qml.math.stack([qml.math.sin(x[i]) for i in range(x.shape[-1])]),
    scaled_in_place,
]
ON_ARRAYS = [
    lambda x, w: np.arctan(x) * np.pi + np.sqrt(np.abs(x)) + np.sum(x**2) + np.arange(4) * w[0] + np.dot(x[:3], w),
    lambda x, w: np.concatenate([x.reshape(2, 2).T[0], [np.cos(w[0]), 0.5]]) + np.mean(x) / np.linalg.norm(x),
    lambda x, w: np.tanh(np.array([x[0], x[1], w[0], w[1]])) * x + x[0] * np.asarray(x),
    lambda x, w: [np.arcsin(x[0]), 0.3, x[1] / w[1], -w[2]],
    lambda x, w: pnp.arccos(x) + pnp.array([1.0, 2, 3, 4]) * x + pnp.sum(x) + pnp.stack([w[0], w[1], w[2], x[0]]),
    lambda x, w: pnp.sin(pnp.array(x)) * pnp.array(x)[1] + pnp.array(2.0) * w[0],
    lambda x, w: qml.math.concatenate([w, x[:1]]) * qml.math.sum(x) + qml.math.sqrt(qml.math.dot(x, x)),
    scaled_in_place,
]


@pytest.mark.parametrize("angles", ON_TENSORS)
def test_functions_of_tensors(angles):
    check(embedding(angles), torch.tensor(X), torch.tensor(W))


@pytest.mark.parametrize("angles", ON_ARRAYS)
def test_functions_of_arrays(angles):
    check(embedding(angles))


@pytest.mark.parametrize(
    "column",
    [
        lambda x, i: x[:, i],
        lambda x, i: x[..., i],
        lambda x, i: x.T[i],
        lambda x, i: torch.atan(x)[:, x.shape[1] - 1 - i],
        lambda x, i: x.reshape(len(x), -1)[:, i],
        lambda x, i: x.view(-1, 2, 2)[:, i % 2, i // 2],
    ],
)
def test_columns_of_a_batch(column):
    def function(inputs, weights):
        for wire in range(4):
            qml.RY(column(inputs, wire) * weights[0], wire)
        qml.AngleEmbedding(inputs, range(4))
        return readings()

    check(function, torch.tensor(X)[None], torch.tensor(W))


def test_named_weights_give_a_torch_layers_values_and_gradients():
    @qml.qnode(qml.device("default.qubit", wires=2))
    def node(last, inputs, layers, shift):
        qml.AmplitudeEmbedding(inputs, [0, 1], pad_with=0.3)
        qml.StronglyEntanglingLayers(layers, [0, 1])
        qml.CRY(torch.atan(inputs[:, 1]) * last[1] + shift, [1, 0])
        qml.RX(last[0], 1)
        return qml.probs()

    torch.manual_seed(0)
    shapes = {"layers": (2, 2, 3), "shift": 1, "last": 2}
    theirs = qml.qnn.TorchLayer(node, shapes).double()
    layer = qx.nn.QuantumLayer(qx.from_pennylane(node, inputs=3, weights=shapes), dtype=torch.float64)
    arrays = [theirs.qnode_weights[name] for name in shapes]
    layer.weight.data = torch.cat([array.detach().flatten() for array in arrays])
    x = torch.rand(5, 3, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(layer(x), theirs(x))
    found = torch.autograd.grad((layer(x) * SCALES).sum(), [x, layer.weight])
    expected = torch.autograd.grad((theirs(x) * SCALES).sum(), [x, *arrays])
    torch.testing.assert_close(torch.cat([g.flatten() for g in found]), torch.cat([g.flatten() for g in expected]))


@pytest.mark.parametrize(
    "load",
    [
        lambda x: qml.AmplitudeEmbedding(x, [2, 0], normalize=True),
        lambda x: qml.AmplitudeEmbedding(x, [1, 3, 0], pad_with=0.0),
        lambda x: qml.AmplitudeEmbedding([x[1], np.sin(x[0]), 0.5], [0, 1], pad_with=0.2),
        lambda x: qml.AmplitudeEmbedding(x / np.linalg.norm(x), [0, 1]),
        lambda x: qml.StatePrep(x, [3, 1], normalize=True),
        lambda x: qml.StatePrep(np.array([0.6, 0, -0.8, 0]), [3, 1]),
        lambda x: qml.StatePrep(UNITARY[0], [2]),
        lambda x: qml.BasisState(np.array([1, 0]), [2, 1]),
    ],
)
def test_states(load):
    check(lambda x, w: (load(x), scramble(x, w), readings())[-1])


def test_amplitudes_are_normalised_unasked_and_pennylane_is_left_as_it_was():
    circuit = qx.from_pennylane(lambda x: (qml.AmplitudeEmbedding(x, [0, 1]), qml.probs())[1], inputs=4)
    np.testing.assert_allclose(ours(circuit, w=np.zeros(0)), X**2 / (X @ X), atol=1e-12)
    assert qml.StatePrep._preprocess.__module__.startswith("pennylane")


@pytest.mark.parametrize(
    "gate",
    [
        lambda x, w: qml.ctrl(qml.RX, [3, 0], control_values=[0, 1])(x[0], 1),
        lambda x, w: qml.ctrl(qml.X(1), 0, control_values=0),
        lambda x, w: qml.ctrl(qml.U3, 2)(*w, wires=0),
        lambda x, w: (qml.Toffoli([2, 0, 1]), qml.CCZ([0, 1, 3]), qml.CY([3, 2]), qml.CH([0, 3])),
        lambda x, w: qml.MultiControlledX([3, 0, 1, 2], control_values=[1, 0, 1]),
        lambda x, w: (qml.CRot(*w, wires=[1, 0]), qml.ControlledPhaseShift(x[0], [2, 3])),
        lambda x, w: qml.ControlledQubitUnitary(UNITARY, wires=[0, 3, 1], control_values=[1, 0]),
        lambda x, w: qml.ctrl(qml.QubitUnitary(unitary_group.rvs(4, random_state=2), [0, 2]), 1),
        lambda x, w: (qml.ctrl(qml.GlobalPhase(x[0]), [0, 1], control_values=[1, 0]), qml.ctrl(qml.SX(0), 2)),
        lambda x, w: qml.ctrl(qml.ctrl(qml.IsingXY, 0), 3, control_values=0)(w[0], [1, 2]),
        lambda x, w: qml.adjoint(lambda: (qml.U3(*w, 0), qml.T(0), qml.CRot(*w, [0, 1]), qml.ctrl(qml.SX(2), 1)))(),
        lambda x, w: qml.ctrl(qml.adjoint(qml.BasicEntanglerLayers), 3)(w.reshape(1, 3), range(3)),
        lambda x, w: (qml.IQPEmbedding(x, range(4)), qml.PauliRot(w[0], "XY", [0, 2]), qml.pow(qml.RX(w[1], 0), 2)),
        lambda x, w: (qml.QAOAEmbedding(x[:2], w.reshape(1, 3), [0, 1]), qml.RandomLayers(w[None], range(4))),
        lambda x, w: (qml.ApproxTimeEvolution(0.5 * qml.X(0) @ qml.Z(1), w[0], 2), qml.ArbitraryUnitary(w, [2])),
        lambda x, w: (qml.SingleExcitation(x[0], [0, 1]), qml.U2(w[0], w[1], 3), qml.MultiRZ(x[1], [0, 2, 3])),
    ],
)
def test_controlled_gates_inverses_and_templates(gate):
    check(lambda x, w: (scramble(x, w), gate(x, w), readings())[-1])


@pytest.mark.parametrize(
    "read",
    [
        lambda: (qml.probs([2, 0]), qml.expval(qml.Z(1)), qml.probs()),
        lambda: qml.expval(qml.Hermitian(MATRIX, [3, 1])),
        lambda: (qml.expval(qml.Projector([1, 0], [2, 0])), qml.expval(qml.Projector(UNITARY[0], [1]))),
        lambda: (qml.expval(qml.I(0)), qml.expval(2 * qml.I(1) - qml.Z(0)), qml.expval(qml.Hadamard(2))),
        lambda: qml.expval(0.5 * qml.Hermitian(MATRIX, [0, 1]) @ qml.X(2) + qml.Projector([1], [3]) @ qml.Z(0)),
        lambda: qml.expval(qml.Hamiltonian([0.3, -2], [qml.Hermitian(MATRIX, [2, 1]), qml.Y(0)])),
    ],
)
@pytest.mark.parametrize("wires", [None, [4, 1, 0, 3, 2]])
def test_outputs(read, wires):
    check(lambda x, w: (qml.H(2), scramble(x, w), qml.CNOT([0, 1]), qml.CNOT([3, 2]), read())[-1], wires=wires)


def pooling(w):
    qml.cond(qml.measure(0), qml.RY, qml.RX)(w[0], 1)
    qml.cond(qml.measure(2) == 0, qml.U3)(*w, wires=3)
    return qml.expval(qml.X(1)), qml.expval(qml.Z(0) @ qml.Y(3)), qml.probs([2, 1])


def logic(w):
    first, second = qml.measure(0), qml.measure(1)
    qml.cond(first & ~second, qml.RY)(w[0], 2)
    qml.cond(first | second, qml.CRX)(w[1], [2, 3])
    qml.cond(first + second == 1, qml.Hadamard)(3)
    return qml.expval(qml.X(2)), qml.expval(qml.Y(3)), qml.probs([0, 3])


def reuse(w):
    first = qml.measure(0, reset=True)
    qml.RY(w[0], 0)
    qml.CNOT([0, 1])
    second = qml.measure(1)
    qml.cond(first ^ second, qml.RX)(w[1], 1)
    qml.measure(2)
    return readings()


@pytest.mark.parametrize(("body", "qubits"), [(pooling, 4), (logic, 4), (reuse, 7)])
def test_measurements_midway_agree_with_following_every_branch(body, qubits):
    def function(x, w):
        scramble(x, w)
        qml.CNOT([0, 3])
        qml.CNOT([2, 1])
        return body(w)

    assert check(function, mcm_method="tree-traversal").qubits == qubits


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: qml.measure(0, postselect=1), "Postselection"),
        (lambda x: qml.RX(torch.relu(x[0]), 0), "PyTorch's 'relu' is not supported"),
        (lambda x: qml.RX(np.floor(x[0]), 0), "'floor' is not supported"),
        (lambda x: qml.RX(np.max(x), 0), "'max' is not supported"),
        (lambda x: qml.RX(x.std(), 0), "'std' is not supported"),
        (lambda x: qml.RX(x.to(torch.int64)[0], 0), "conversion to torch.int64"),
        (lambda x: qml.RX(math.sin(x[0]), 0), "Turning x0 into a number"),
        (lambda x: qml.RX(torch.ones((), requires_grad=True) * x[0], 0), "requires gradients"),
        (lambda x: qml.RX(torch.tensor([x[0]]), 0), "Join symbols with torch.stack"),
        (lambda x: qml.RX(x[7], 0), r"cannot be traced.*qml.RX\(x\[7\], 0\)"),
        (lambda x: qml.RX(qml.measure(1) * 0.5, 0), "angle of the gate 'RX'"),
        (lambda x: qml.StatePrep(1j * x, [0, 1]), "complex number"),
        (lambda x: qml.AmplitudeEmbedding(x, range(3)), "8 values, or fewer with pad_with"),
        (lambda x: qml.adjoint(qml.AmplitudeEmbedding)(x, [0, 1]), "amplitude embedding that is inverted"),
        (lambda x: (qml.H(0), qml.AmplitudeEmbedding(x, [0, 1])), "first thing on their qubits"),
    ],
)
def test_what_cannot_be_taken_is_named(body, message):
    with pytest.raises(qx.QuanvexError, match=message):
        qx.from_pennylane(lambda x: (body(x), qml.expval(qml.Z(0)))[1], inputs=4)


@pytest.mark.parametrize(
    ("function", "weights", "message"),
    [
        (lambda x: qml.expval(qml.measure(0)), 0, "Statistics of a qml.measure"),
        (lambda x: qml.probs(op=qml.X(0)), 0, "measurement probs"),
        (lambda x, w: qml.expval(qml.s_prod(w[0], qml.Z(0))), 1, "depends on inputs or weights"),
        (lambda x, w: qml.expval(qml.Z(0)), {"theta": 2}, "weights names theta, but the function takes x, w"),
        (lambda x, w: qml.expval(qml.Z(0)), {"w": 2.5}, "dictionary of shapes"),
    ],
)
def test_outputs_and_weights_that_cannot_be_taken_are_named(function, weights, message):
    with pytest.raises(qx.QuanvexError, match=message):
        qx.from_pennylane(function, inputs=4, weights=weights)
