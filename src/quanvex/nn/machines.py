"""The layers of a kernel machine: a bandwidth, a circuit's states, and the support vectors."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn

from quanvex.circuits import BaseCircuit, Circuit
from quanvex.engines.prepared import States
from quanvex.errors import QuanvexError, unknown
from quanvex.nn.base import CircuitLayer
from quanvex.nn.products import linear

_BLOCK_ENTRIES = 1 << 20  # of a kernel matrix, so that what is made of a product is still in the cache


class StateLayer(CircuitLayer):
    """A layer that gives a qubit circuit's state for each row of (batch, n_inputs), and ignores its observables.

    The output has the real parts of the amplitudes and then the imaginary parts, in a basis that only keeps overlaps.
    """

    def __init__(self, circuit: Circuit) -> None:
        super().__init__(circuit, None, None)
        self._set_noise(None)

    def _require_usable(self, circuit: BaseCircuit) -> None:
        if not isinstance(circuit, Circuit):
            raise QuanvexError(f"A fidelity kernel needs a qx.Circuit of qubits, but got a {type(circuit).__name__}.")

    def _choose_engine(self, circuit: BaseCircuit) -> States:
        assert isinstance(circuit, Circuit)
        if self.noise.given():
            raise QuanvexError(f"A fidelity kernel is exact, and takes no {self.noise}. The projected kernel does.")
        return States(circuit)

    @property
    def width(self) -> int:
        """The number of outputs."""
        return int(self._engine.width)

    @staticmethod
    def describe(arguments: Mapping[str, Any]) -> str:
        return f"the state of the {arguments['circuit']}"

    def _run(self, x: Tensor, w: Tensor) -> Tensor:
        if x.ndim != 2 or x.shape[1] != self.circuit.n_inputs:
            raise QuanvexError(f"The circuit takes rows of {self.circuit.n_inputs} inputs, but got {tuple(x.shape)}.")
        return self._engine(x, w)


class Bandwidth(nn.Module):
    """Multiply the features by one number, which the learner `SupportVectors` chooses."""

    scale: Tensor

    def __init__(self, start: float = 1.0) -> None:
        super().__init__()
        self.register_buffer("scale", torch.tensor(float(start)))

    @staticmethod
    def describe(arguments: Mapping[str, Any]) -> str:
        return "a scale that was chosen on validation data"

    def forward(self, features: Tensor) -> Tensor:
        return features * self.scale


class KernelMachine(nn.Module):
    """Give each class the logit sum_i coefficient_i kernel(features, support_i) + bias.

    The support vectors are single training samples' features, so a model with this layer is private.

    Args:
        classes: The number of classes.
        kernel: "overlap" for |<a|b>|^2 of the states of a `StateLayer`, or "rbf" for exp(-|a - b|^2).
    """

    support: Tensor

    def __init__(self, classes: int, kernel: Literal["overlap", "rbf"]) -> None:
        super().__init__()
        if kernel not in KERNELS:
            raise unknown("kernel", kernel, KERNELS)
        self.kernel = KERNELS[kernel]
        self.register_buffer("support", torch.zeros(0, 0))
        self.coefficients, self.bias = nn.Parameter(torch.zeros(0, classes)), nn.Parameter(torch.zeros(classes))
        self.register_load_state_dict_pre_hook(_take_stored_sizes)

    def hold(self, support: Tensor, coefficients: Tensor, bias: Tensor) -> None:
        """Take (vectors, width) support vectors, their (vectors, classes) coefficients and the (classes,) bias."""
        self.support = support.to(self.bias).detach().clone()
        self.coefficients = nn.Parameter(coefficients.to(self.bias).detach().clone())
        self.bias = nn.Parameter(bias.to(self.bias).detach().clone())

    @staticmethod
    def describe(arguments: Mapping[str, Any]) -> str:
        kernel = "the squared overlaps" if arguments["kernel"] == "overlap" else "an RBF kernel"
        return f"a support vector machine on {kernel}"

    def forward(self, features: Tensor) -> Tensor:
        if not self.support.shape[0]:  # It is not trained yet.
            return 0 * features.sum(1, keepdim=True) + self.bias
        return self.kernel(features, self.support) @ self.coefficients + self.bias


def _take_stored_sizes(machine: KernelMachine, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    names = [f"{prefix}{name}" for name in ("support", "coefficients", "bias")]
    if all(name in state for name in names):
        machine.hold(*(state[name] for name in names))


def squared_overlaps(states: Tensor, others: Tensor) -> Tensor:
    """Return |<a|b>|^2 for each row a of `states` and b of `others`, which are as a `StateLayer` gives them."""
    (real, imaginary), (other_real, other_imaginary) = states.chunk(2, 1), others.chunk(2, 1)
    # Three real products make the complex one, where the plain way takes four.
    of_reals, of_imaginaries = linear(real, other_real), linear(imaginary, other_imaginary)
    of_sums = linear(real + imaginary, other_real - other_imaginary)
    return (of_reals + of_imaginaries).square() + (of_sums - of_reals + of_imaginaries).square()


def rbf(features: Tensor, others: Tensor) -> Tensor:
    """Return exp(-|a - b|^2) for each row a of `features` and b of `others`."""
    centre = others.mean(0)  # Far from the origin, the three terms would cancel.
    features, others = features - centre, others - centre
    distances = features.square().sum(1, keepdim=True) - 2 * features @ others.T + others.square().sum(1)
    return (-distances.clamp(min=0)).exp()


KERNELS = {"overlap": squared_overlaps, "rbf": rbf}


def kernel_matrix(kernel: Any, features: Tensor, others: Tensor, out: Tensor) -> Tensor:
    """Fill `out` with a kernel's matrix block by block. If `others` is `features`, half of it is mirrored."""
    rows = max(64, _BLOCK_ENTRIES // max(len(others), 1))
    for first in range(0, len(features), rows):
        block = slice(first, first + rows)
        if others is features:
            values = kernel(features[block], features[first:])
            out[block, first:], out[first:, block] = values, values.T
        else:
            out[block] = kernel(features[block], others)
    return out
