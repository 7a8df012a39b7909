import math
import random

import pytest
from oracles import random_circuit

import quanvex as qx
from quanvex.circuits import READY
from quanvex.circuits.angles import parse_angle
from quanvex.circuits.drawing import draw


@pytest.mark.parametrize("seed", range(20))
def test_angle_arithmetic_matches_numbers(seed):
    rng = random.Random(seed)
    symbols, values = qx.inputs(2) + qx.weights(2), [rng.uniform(-2, 2) for _ in range(4)]
    names = [str(symbol) for symbol in symbols]

    def expression(depth):
        if not depth:
            return rng.choice([*names, "pi", "2.5", "(-1)"])
        return f"({expression(depth - 1)} {rng.choice('+-*')} {expression(depth - 1)})" + rng.choice(["", "/3"])

    text = expression(3)
    angle = parse_angle(text, dict(zip(names, symbols, strict=True)))
    numbers = dict(zip(names, values, strict=True)) | {"pi": math.pi}
    assert eval(angle.exact(), numbers) == pytest.approx(eval(text, numbers))
    assert parse_angle(angle.exact(), dict(zip(names, symbols, strict=True))) == angle


@pytest.mark.parametrize("circuit", [*(make() for make in READY.values()), *map(random_circuit, range(5))])
def test_a_saved_circuit_comes_back_exactly(circuit, tmp_path):
    circuit.save(tmp_path / "circuit.json")
    loaded = qx.load_circuit(tmp_path / "circuit.json")
    assert (loaded.gates, loaded.observables) == (circuit.gates, circuit.observables)
    assert (loaded.n_inputs, loaded.n_weights) == (circuit.n_inputs, circuit.n_weights)


def test_declared_symbols_count_even_if_unused():
    circuit = qx.Circuit(1).ry(qx.inputs(4)[0] + qx.weights(3)[1], 0)
    assert (circuit.n_inputs, circuit.n_weights) == (4, 3)


def test_random_circuits_follow_their_seed():
    make = qx.circuits.random_circuit
    assert make(seed=1) == make(seed=1) != make(seed=2)
    assert (make(seed=1).n_weights, make(5, 3, seed=1, trainable=True).n_weights) == (0, 15)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda c, x: c.ry(0, x[0]), "Angles come first"),
        (lambda c, x: c.h(2), "from 0 to 1"),
        (lambda c, x: c.cx(1, 1), "different qubits"),
        (lambda c, x: c.ry(math.sin(x[0]), 0), "use NumPy's"),
        (lambda c, x: c.ry(x[0] / 0, 0), "divided by 0"),
        (lambda c, x: c.ry(math.nan, 0), "finite"),
        (lambda c, x: c.ry("pi", 0), "got a str"),
        (lambda c, x: c.ry(qx.weights(1)[0], 0).ry(qx.weights(1)[0], 1), "two calls of qx.weights"),
        (lambda c, x: c.expect("Z2"), "from 0 to 1"),
        (lambda c, x: c.expect("Z0 X0"), "twice"),
        (lambda c, x: c.expect("Z0, Z1"), "its own argument"),
        (lambda c, x: c.expect("ZZ"), "Cannot read"),
        (lambda c, x: qx.nn.QuantumLayer(c), "no output"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(qx.QuanvexError, match=message):
        build(qx.Circuit(2), qx.inputs(2))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", "{", "not a circuit in JSON"),
        ("a.json", "[]", "needs a number"),
        ("a.json", '{"qubits": 1, "gates": [["foo", 0]], "expect": []}', "Unknown gate 'foo'"),
        ("a.json", '{"qubits": 1, "gates": [["ry", "x0", 0]], "expect": []}', "declared input"),
        ("a.json", '{"qubits": 1, "gates": [["ry", "open(1)", 0]], "expect": []}', "not a number"),
        ("a.json", '{"qubits": 1, "input": 1, "gates": [], "expect": []}', "Did you mean 'inputs'"),
        ("a.py", "x = 1\n1 / 0", "line 2: ZeroDivisionError"),
        ("a.py", "x = 1", "must set a variable `circuit`"),
    ],
)
def test_bad_circuit_files(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(qx.QuanvexError, match=message):
        qx.load_circuit(tmp_path / name)


def test_drawing():
    circuit = qx.Circuit(3).ry(math.pi * qx.inputs(1)[0], 0).h(1).cx(0, 2).expect("Z2")
    assert draw(circuit).splitlines() == [
        "0: ─RY(pi*x0)──●─",
        "               │",
        "1: ─────H──────┼─",
        "               │",
        "2: ────────────X─",
        "",
        "reads Z2",
    ]
