"""Any Qiskit Estimator."""

import math
from collections.abc import Sequence
from dataclasses import asdict, is_dataclass
from typing import Any, NamedTuple

import numpy as np

from quanvex.backends import on_ibm
from quanvex.backends.base import Backend, Order, Readings, fingerprint
from quanvex.circuits import Circuit
from quanvex.circuits.qiskit_bridge import to_qiskit
from quanvex.errors import QuanvexError, extra, unknown
from quanvex.models.measured import Compiled

_LOCAL_MODULES = (
    "qiskit_aer",
    "qiskit.providers.basic_provider",
    "qiskit.providers.fake_provider",
    "qiskit.primitives.statevector_estimator",
    "qiskit_ibm_runtime.fake_provider",
)
_LAYOUT_TRIES = 4


class _Native(NamedTuple):
    """A transpiled circuit, with its parameters unbound."""

    circuit: Any
    parameters: list[Any]  # the inputs, and then the weights
    layout: list[int]  # each qubit's physical one at the end


class QiskitBackend(Backend):
    """A Qiskit Estimator to run a model's circuits on, for `qx.evaluate` and `qx.train`.

    Args:
        estimator: An Estimator (V2), or a backend. One of IBM's machines gets IBM's Estimator without its mitigation,
            and any other backend Qiskit's `BackendEstimatorV2`.
        target: The backend that circuits are transpiled for. By default it is the Estimator's own, if it has one.

    Examples:
        >>> import quanvex as qx
        >>> from qiskit.primitives import StatevectorEstimator
        >>> qx.QiskitBackend(StatevectorEstimator()).name
        "Qiskit's StatevectorEstimator"
    """

    def __init__(self, estimator: Any, target: Any = None) -> None:
        primitives = extra("qiskit.primitives", "qiskit")
        if on_ibm.is_machine(estimator):
            estimator = on_ibm.plain_estimator(estimator)
        elif isinstance(estimator, extra("qiskit.providers", "qiskit").BackendV2):
            estimator = primitives.BackendEstimatorV2(backend=estimator)
        if not isinstance(estimator, primitives.BaseEstimatorV2):
            raise QuanvexError(
                f"Circuits are read as expectation values, so give an Estimator (V2) or a backend, and no "
                f"{type(estimator).__name__}."
            )
        # It is a method on IBM's Estimator, a property on Qiskit's, and private on Aer's. An ideal one has none.
        machine = getattr(estimator, "backend", None) or getattr(estimator, "_backend", None)
        if callable(machine):
            machine = machine()
        self._estimator, self._machine, self._target = estimator, machine, target or machine
        self._ibm = on_ibm.Options(estimator.options) if on_ibm.is_estimator(estimator) else None
        self.name = "IBM's Estimator" if self._ibm else f"Qiskit's {type(estimator).__name__}"
        if self._target:
            self.name += f" on {self._target.name}"
            self.qubits = self._target.num_qubits
        self.is_local = any(kind.__module__.startswith(_LOCAL_MODULES) for kind in type(machine or estimator).__mro__)
        self.has_queue = bool(self._ibm) and on_ibm.is_machine(machine)
        self.identity = fingerprint(self._settings())
        self._natives: dict[str, _Native] = {}

    @property
    def options(self) -> dict[str, Any]:
        return self._ibm.shown if self._ibm else {}

    @property
    def mitigation(self) -> list[str]:
        return self._ibm.mitigation if self._ibm else []

    def most_circuits(self, shots: int) -> int:
        return self._ibm.most_circuits(shots) if self._ibm and self.has_queue else super().most_circuits(shots)

    def shots_sent(self, circuits: int, shots: int) -> int:
        return self._ibm.shots_sent(circuits, shots) if self._ibm else super().shots_sent(circuits, shots)

    def compiled(self, circuit: Circuit) -> Compiled:
        if not self._target:
            return super().compiled(circuit)
        native = self._native(circuit)
        joining = sum(len(instruction.qubits) > 1 for instruction in native.circuit.data)
        return Compiled(
            qubits=circuit.qubits, layout=tuple(native.layout), depth=native.circuit.depth(), two_qubit_gates=joining
        )

    def require_folding(self, circuit: Circuit) -> None:
        if not self._target:
            return
        for instruction in self._native(circuit).circuit.data:
            gate = instruction.operation
            if gate.num_qubits > 1 and gate.inverse().name not in self._target.operation_names:
                raise QuanvexError(f"{self.name} has no inverse of its gate {gate.name}, which zne needs. Use readout.")

    def run(self, job: Sequence[Order], shots: int) -> list[Readings]:
        return _readings(self._start(job, shots).result(), shots)

    def submit(self, job: Sequence[Order], shots: int) -> str:
        return self._start(job, shots).job_id()

    def fetch(self, job_id: str, shots: int) -> list[Readings]:
        return _readings(on_ibm.result_of(self._machine, job_id), shots)

    def _settings(self) -> list[Any]:
        """Return what decides the results besides the name. A real machine's drifting calibration is no part of it."""
        of_estimator: Any
        if self._ibm:
            of_estimator = self._ibm.deciding
        else:
            options = getattr(self._estimator, "options", None)
            of_estimator = asdict(options) if is_dataclass(options) and not isinstance(options, type) else options
        return [of_estimator, dict(self._machine.options) if self._machine and self.is_local else None]

    def _start(self, job: Sequence[Order], shots: int) -> Any:
        operator, pubs = extra("qiskit.quantum_info", "qiskit").SparsePauliOp, []
        for part in job:
            native, products = self._native(part.circuit, part.beside), []
            for factors in part.products:
                letters, qubits = (
                    "".join(letter for _, letter in factors),
                    [native.layout[qubit] for qubit, _ in factors],
                )
                products.append([operator.from_sparse_list([(letters, qubits, 1)], native.circuit.num_qubits)])
            values = np.hstack([part.x, np.broadcast_to(part.w, (len(part.x), len(part.w)))])
            bound = values[:, [native.parameters.index(parameter) for parameter in native.circuit.parameters]]
            pubs.append((_folded(native.circuit, part.scale), products, bound))
        return self._estimator.run(pubs, precision=(1 + 1e-12) / shots**0.5)  # It takes 1 / precision^2, rounded up.

    def _native(self, circuit: Circuit, beside: Circuit | None = None) -> _Native:
        """Transpile a circuit once for all rows, weights and bases."""
        key = circuit.to_json() + (beside.to_json() if beside else "")
        if key not in self._natives:
            self._require_room(circuit)
            made, parameters = to_qiskit(circuit)
            if self._target:
                read = sorted({qubit for observable in circuit.observables for qubit in observable.wires})
                made = _transpiled(made, read, self._target, self._native(beside).layout if beside else None)
            layout = made.layout.final_index_layout() if made.layout else list(range(circuit.qubits))
            self._natives[key] = _Native(made, parameters, layout)
        return self._natives[key]


def _transpiled(circuit: Any, read: list[int], target: Any, layout: list[int] | None) -> Any:
    """Transpile with the measurements, so that the choice of qubits minds their readout, and then take those away."""
    qiskit, measured = extra("qiskit", "qiskit"), circuit.copy()
    measured.add_register(qiskit.ClassicalRegister(len(read)))
    measured.barrier()  # Or gates before them would be dropped that matter in another basis.
    measured.measure(read, range(len(read)))
    tries = [
        qiskit.transpile(measured, target, initial_layout=layout, optimization_level=2, seed_transpiler=seed)
        for seed in range(1 if layout else _LAYOUT_TRIES)
    ]
    return max(tries, key=lambda native: _fidelity(native, target.target)).remove_final_measurements(inplace=False)


def _fidelity(native: Any, target: Any) -> float:
    """Return the probability that no gate and no measurement fails, by the backend's calibration."""
    errors = []
    for instruction in native.data:
        qubits = tuple(native.find_bit(qubit).index for qubit in instruction.qubits)
        properties = target.get(instruction.name, {}).get(qubits)
        errors.append((properties and properties.error) or 0)
    return math.prod(1 - error for error in errors)


def _folded(native: Any, scale: int) -> Any:
    """Follow each gate on several qubits by its inverse and itself, until it has run `scale` times.

    This comes after the transpiler, which would cancel them.
    """
    if scale == 1:
        return native
    folded = native.copy_empty_like()
    for instruction in native.data:
        folded.append(instruction)
        if len(instruction.qubits) > 1:
            for gate in [instruction.operation.inverse(), instruction.operation] * (scale // 2):
                folded.append(gate, instruction.qubits)
    return folded


def _readings(results: Any, shots: int) -> list[Readings]:
    """Take each result's values with the Estimator's standard errors, or with those of the shots if it gives none."""
    readings = []
    for result in results:
        values, errors = np.asarray(result.data.evs, float).T, np.asarray(result.data.stds, float).T
        counted = Readings.counted(values, shots)
        readings.append(Readings(values, np.where(np.isfinite(errors) & (errors > 0), errors, counted.errors)))
    return readings


def qiskit_named(name: str) -> QiskitBackend:
    """Return Aer's ideal simulator, or Aer with the noise and the wiring of one of IBM's fake backends."""
    simulator = extra("qiskit_aer", "qiskit").AerSimulator
    if name.lower() == "aer":
        return QiskitBackend(simulator())
    provider = extra("qiskit_ibm_runtime.fake_provider", "qiskit")
    names = {getattr(fake, "backend_name", None): fake for fake in vars(provider).values()}
    fakes = {fake_name: fake for fake_name, fake in names.items() if isinstance(fake_name, str)}
    if name.lower() not in fakes:
        raise unknown("Qiskit backend", name, ["aer", *sorted(fakes)])
    backend = QiskitBackend(simulator.from_backend(fakes[name.lower()]()))
    backend.name = f"Aer with the noise of {name.lower()}"
    return backend
