"""A qubit engine between the steps that some circuits need before it and after it."""

import torch
from torch import Tensor

from quanvex.circuits import Circuit
from quanvex.engines.density import Density
from quanvex.engines.detection import one_output_per_product
from quanvex.engines.plain_statevector import signed_permutation
from quanvex.engines.preparing import Preparation
from quanvex.engines.program import compile_circuit
from quanvex.engines.statevector import StateVector


def repeats_products(circuit: Circuit) -> bool:
    """Say whether the outputs share so many Pauli products, as probabilities do, that each should be read just once."""
    products = [term.factors for observable in circuit.observables for term in observable.terms]
    return len(products) > 8 + 2 * len(set(products))


class Prepared:
    """The engine for a circuit with amplitudes, functions of its inputs, or outputs that share their products."""

    def __init__(self, circuit: Circuit, depolarising: float) -> None:
        self._detector = None
        if repeats_products(circuit):
            circuit, self._detector = one_output_per_product(circuit)
        self._preparation = Preparation(circuit, as_gates=depolarising > 0)
        circuit = self._preparation.circuit
        self._engine = Density(circuit, depolarising) if depolarising else StateVector(compile_circuit(circuit))
        self.name = self._engine.name

    def __call__(self, x: Tensor, w: Tensor) -> Tensor:
        """Return the (batch, n_outputs) values at inputs (batch, n_inputs) and weights (n_weights,)."""
        inputs = self._preparation.inputs(x, w)
        if isinstance(self._engine, Density):
            values = self._engine(inputs, w)
        else:
            values = self._engine(inputs, w, self._preparation.start(x, w))
        return self._detector(values) if self._detector else values


class States:
    """The engine that gives a circuit's final states, in a basis of its own, which keeps their overlaps."""

    name = "state vector"

    def __init__(self, circuit: Circuit) -> None:
        self._preparation = Preparation(circuit, as_gates=False)
        self._engine = StateVector(compile_circuit(self._preparation.circuit, whole_state=True))

    @property
    def width(self) -> int:
        """The number of real numbers that make one state."""
        program = self._engine.program
        return 1 << program.bits if program.imaginary else 2 << program.bits

    def __call__(self, x: Tensor, w: Tensor) -> Tensor:
        """Return (batch, width): the real parts of each state's amplitudes, and then the imaginary parts."""
        vectors = self._engine.states(self._preparation.inputs(x, w), w, self._preparation.start(x, w))
        if self._engine.program.imaginary is None:
            return torch.cat([vectors, torch.zeros_like(vectors)], 1)
        # Multiplying by i pairs the entries. The first of each pair is taken as an amplitude's real part.
        flip, sign = self._engine.program.imaginary
        both = torch.stack([vectors, signed_permutation(vectors, flip, sign)], 1)
        return both.unflatten(2, (-1, 2, 1 << flip.bit_length() - 1))[:, :, :, 0].flatten(1)
