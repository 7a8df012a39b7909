"""Any PennyLane device, those of Amazon Braket among them."""

from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np

from quanvex.backends.base import Backend, Order, Readings, fingerprint
from quanvex.circuits import Circuit
from quanvex.circuits.pennylane_bridge import to_pennylane
from quanvex.errors import QuanvexError, extra

_LOCAL_NAMES = ("default.", "lightning.", "reference.", "null.", "qiskit.aer", "qiskit.basicsim", "braket.local.")
_PLAIN_TYPES = (Number, str, list, tuple, dict)
_BRAKET_SHOTS = 200_000  # in one task, unless the machine states another limit


class PennyLaneBackend(Backend):
    """Qubit k runs on the device's k-th wire."""

    def __init__(self, device: Any) -> None:
        self._device, self.name = device, f"PennyLane's {device.name}"
        self.qubits = len(device.wires) if device.wires else None
        self.is_local = device.name.startswith(_LOCAL_NAMES)
        # A transform, such as a noise model, is among the attributes of the device that it is applied to.
        settings = {name: value for name, value in vars(device).items() if isinstance(value, _PLAIN_TYPES)}
        self.identity = fingerprint(str(device.wires), settings)

    def run(self, job: Sequence[Order], shots: int) -> list[Readings]:
        qml, tapes = extra("pennylane", "pennylane"), []
        for part in job:
            wires, readings = list(self._device.wires or range(part.circuit.qubits)), []
            for factors in part.products:
                readings.append(
                    qml.expval(qml.prod(*(getattr(qml, letter)(wires[qubit]) for qubit, letter in factors)))
                )
            for row in part.x.tolist():
                gates = []
                for gate in to_pennylane(part.circuit, row, part.w.tolist(), wires):
                    gates.append(gate)
                    if len(gate.wires) > 1:
                        gates += [qml.adjoint(gate, lazy=False), gate] * (part.scale // 2)
                tapes.append(qml.tape.QuantumScript(gates, readings, shots=shots))
        results = iter(qml.execute(tapes, self._device, diff_method=None, cache=False))
        by_part = (np.array([np.ravel(next(results)) for _ in part.x], float) for part in job)
        return [Readings.counted(values, shots) for values in by_part]


class BraketBackend(PennyLaneBackend):
    """A device of Braket's plugin. All of its machines go by one name there, so each is known by its own."""

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self._machine, self._is_verbatim = device._device, device._verbatim
        self.name = f"Braket's {self._machine.name}"
        self._options = {"machine": getattr(self._machine, "arn", self._machine.name), "verbatim": self._is_verbatim}
        self._options["has_noise_model"] = device._noise_model is not None
        self.identity = fingerprint(str(device.wires), self._options, device._noise_model, device._run_kwargs)

    @property
    def options(self) -> dict[str, Any]:
        return self._options

    def most_circuits(self, shots: int) -> int:
        if self.is_local:
            return super().most_circuits(shots)
        limits = [getattr(action, "maximumTotalShots", None) for action in self._machine.properties.action.values()]
        return min(super().most_circuits(shots), min(filter(None, limits), default=_BRAKET_SHOTS) // shots)

    def require_folding(self, circuit: Circuit) -> None:
        if not (self.is_local or self._is_verbatim):
            raise QuanvexError("Braket's compiler may cancel the gates that zne repeats. Set verbatim, or use readout.")


def pennylane_backend(device: Any) -> PennyLaneBackend:
    is_braket = any(kind.__name__ == "BraketQubitDevice" for kind in type(device).__mro__)
    return BraketBackend(device) if is_braket else PennyLaneBackend(device)


def pennylane_named(name: str) -> PennyLaneBackend:
    qml = extra("pennylane", "pennylane")
    try:
        device = qml.device(name)
    except Exception as error:  # Each plugin has errors and arguments of its own.
        raise QuanvexError(
            f"PennyLane cannot make the device {name!r}: {str(error).rstrip('.')}. If it needs arguments, make it in "
            "a Python file that sets the variable `backend`, and give that file."
        ) from error
    return pennylane_backend(device)
