"""PennyLane's `TorchLayer` and Qiskit's `TorchConnector`: how to find them, and what circuit each holds."""

import copy
import sys
from typing import Any

import numpy as np
from torch import nn

from quanvex.circuits import Circuit, from_pennylane, from_qiskit
from quanvex.errors import QuanvexError

_LAYER_CLASSES = {
    "PennyLane": ("pennylane.qnn.torch", "TorchLayer"),
    "Qiskit": ("qiskit_machine_learning.connectors.torch_connector", "TorchConnector"),
}
# Any other device may be noisy, or may be a machine whose owner charges for the trials of a conversion.
_EXACT_DEVICES = ("default.qubit", "default.mixed", "default.tensor", "reference.qubit", "lightning.")
_DEFAULT_PRECISION = 0.015625  # of an EstimatorQNN
_MOST_INTERPRETED_QUBITS = 10
_MOST_GUESSED_INPUTS = 32


def _foreign_class(library: str) -> Any:
    """Return a library's layer class, or None if the program has not imported it and so cannot hold such a layer."""
    module, name = _LAYER_CLASSES[library]
    return getattr(sys.modules.get(module), name, None)


def library_of(layer: nn.Module) -> str | None:
    """Return "PennyLane" or "Qiskit" for one of their torch layers, and None for any other module."""
    return next((library for library in _LAYER_CLASSES if isinstance(layer, _foreign_class(library) or ())), None)


def foreign_layers(module: nn.Module) -> dict[str, nn.Module]:
    """Return PennyLane's and Qiskit's layers at any depth of a module, by their paths in it."""
    return {path: layer for path, layer in module.named_modules() if library_of(layer)}


class ForeignLayer:
    """A view of another library's layer.

    Attributes:
        library: "PennyLane" or "Qiskit".
        wires: The number of qubits, or 0 if the layer does not say.
        passes_gradient: Whether the layers before it get a gradient through it.
        always_float32: Whether its outputs are in float32, and not in its inputs' precision.
    """

    library: str
    wires: int
    passes_gradient = True
    always_float32 = False

    def __init__(self, layer: Any) -> None:
        self.layer = layer

    @staticmethod
    def of(layer: nn.Module) -> "ForeignLayer":
        return _TorchLayer(layer) if library_of(layer) == "PennyLane" else _TorchConnector(layer)

    def require_convertible(self) -> None:
        """Refuse a layer that does more than an exact simulation of its circuit. Nothing runs on its device."""
        if type(self.layer).forward is not _foreign_class(self.library).forward:
            raise QuanvexError(f"Its class {type(self.layer).__name__} has a forward of its own.")

    def likely_widths(self) -> list[int]:
        """Return the numbers of inputs that the layer may take, the likeliest first."""
        raise NotImplementedError

    def circuit(self, inputs: int) -> Circuit:
        """Return the circuit for rows of so many inputs. Its weights are the layer's parameters, one after another."""
        raise NotImplementedError

    def exact_copy(self) -> nn.Module:
        """Return a copy with weights of its own, which computes exact values and gradients in its own library."""
        raise NotImplementedError

    def allow_batch_gradients(self) -> None:
        """Change the layer, if its library needs that to give gradients for a batch of inputs. Its values stay."""

    def remarks(self) -> list[str]:
        """Return what the user should know of how the layer was converted."""
        return []


class _TorchLayer(ForeignLayer):
    library = "PennyLane"

    def __init__(self, layer: Any) -> None:
        super().__init__(layer)
        self.wires = len(layer.qnode.device.wires or ())

    def require_convertible(self) -> None:
        super().require_convertible()
        qnode = self.layer.qnode
        if qnode.shots:
            raise QuanvexError(f"It has {qnode.shots.total_shots:,} shots, whose noise would be lost.")
        if not qnode.device.name.startswith(_EXACT_DEVICES):
            raise QuanvexError(f"Its device {qnode.device.name!r} is no exact simulator, so noise could be lost.")

    def likely_widths(self) -> list[int]:
        powers_of_two = [2**qubits for qubits in range(6, 13)]
        return [
            *([self.wires, 2**self.wires] if self.wires else []),
            *range(1, _MOST_GUESSED_INPUTS + 1),
            *powers_of_two,
        ]

    def circuit(self, inputs: int) -> Circuit:
        shapes = {name: tuple(weight.shape) for name, weight in self.layer.qnode_weights.items()}
        return from_pennylane(self.layer.qnode, inputs=inputs, weights=shapes)

    def exact_copy(self) -> nn.Module:
        other = copy.deepcopy(self.layer, {id(self.layer.qnode): self.layer.qnode}).cpu().double()
        _TorchLayer(other).allow_batch_gradients()
        return other

    def allow_batch_gradients(self) -> None:
        import pennylane as qml

        qnode = self.layer.qnode
        backpropagates = qnode.device.name.startswith("default.") and qnode.diff_method in ("best", "backprop")
        if qnode.shots or not backpropagates:  # The parameter-shift rule takes one row at a time.
            self.layer.qnode = qml.transforms.broadcast_expand(qnode)


class _TorchConnector(ForeignLayer):
    library = "Qiskit"
    always_float32 = True

    def __init__(self, layer: Any) -> None:
        super().__init__(layer)
        self._network = layer.neural_network
        self._kind = type(self._network).__name__
        self.wires = getattr(self._network, "num_virtual_qubits", 0)
        self.passes_gradient = bool(self._network.input_gradients)

    def require_convertible(self) -> None:
        from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN

        super().require_convertible()
        if type(self._network) is EstimatorQNN:
            self._require_exact_estimator()
        elif type(self._network) is SamplerQNN:
            self._require_exact_sampler()
        else:
            raise QuanvexError(f"Its network is a {self._kind}, and neither an EstimatorQNN nor a SamplerQNN.")
        if self.layer.sparse:
            raise QuanvexError("It gives sparse tensors.")

    def _require_exact_estimator(self) -> None:
        from qiskit.primitives import StatevectorEstimator

        estimator = self._network.estimator
        if isinstance(estimator, StatevectorEstimator):
            precision = estimator.default_precision
        elif type(estimator).__module__.startswith("qiskit_aer.") and hasattr(estimator.options, "backend_options"):
            if "noise_model" in estimator.options.backend_options | estimator.options.run_options:
                raise QuanvexError("Its estimator has a noise model, which would be lost.")
            precision = estimator.options.default_precision
        else:
            raise QuanvexError(f"Its {type(estimator).__name__} is no exact simulator, so noise could be lost.")
        if self._network.default_precision != _DEFAULT_PRECISION:
            precision = self._network.default_precision or precision
        if precision:
            raise QuanvexError(f"It has a precision of {precision:g}, whose shot noise would be lost.")

    def _require_exact_sampler(self) -> None:
        sampler = self._network.sampler
        if type(sampler).__name__ != "QMLSampler" or sampler.options.default_shots:
            raise QuanvexError(f"Its {type(sampler).__name__} draws shots, whose noise would be lost.")
        if self._network.num_virtual_qubits > _MOST_INTERPRETED_QUBITS:
            raise QuanvexError(f"It samples more than {_MOST_INTERPRETED_QUBITS} qubits.")

    def likely_widths(self) -> list[int]:
        return [self._network.num_inputs]

    def circuit(self, inputs: int) -> Circuit:
        from qiskit.circuit import ParameterVector

        network = self._network
        # `from_qiskit` takes the weights in the order of their names, and the network in the order that it was given.
        x, w = ParameterVector("_inputs", network.num_inputs), ParameterVector("_weights", network.num_weights)
        renamed = dict(zip([*network.input_params, *network.weight_params], [*x, *w], strict=True))
        source = network.circuit.assign_parameters(renamed)
        if self._kind == "EstimatorQNN":
            return from_qiskit(source, inputs=x, observables=list(network.observables))
        outcomes = np.arange(2**self.wires)
        outputs = np.array(
            [
                np.ravel_multi_index(np.atleast_1d(network.interpret(int(outcome))), network.output_shape)
                for outcome in outcomes
            ]
        )
        count = int(np.prod(network.output_shape))
        if count == len(outcomes) and (outputs == outcomes).all():
            return from_qiskit(
                source, inputs=x, probs=range(self.wires)[::-1]
            )  # Qiskit's last qubit is the highest bit.
        projectors = [np.diag((outputs == output).astype(float)) for output in range(count)]
        return from_qiskit(source, inputs=x, observables=projectors)

    def exact_copy(self) -> nn.Module:
        from qiskit.primitives import StatevectorEstimator

        network = self._network
        if self._kind == "EstimatorQNN":
            network = type(network)(
                circuit=network.circuit,
                observables=network.observables,
                input_params=network.input_params,
                weight_params=network.weight_params,
                input_gradients=network.input_gradients,
                estimator=StatevectorEstimator(),
                default_precision=0.0,
            )
        else:
            network = copy.copy(network)
        return _foreign_class(self.library)(network, self.layer.weight.tolist())

    def remarks(self) -> list[str]:
        if self._kind == "EstimatorQNN" and self._network.default_precision:
            return ["Its EstimatorQNN's default precision counts as exact, so the two were compared at precision 0."]
        return []
