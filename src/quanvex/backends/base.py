"""What every backend does, and what is asked of one."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import to_jsonable_python

from quanvex.circuits import Circuit
from quanvex.errors import QuanvexError
from quanvex.files import digest
from quanvex.models.measured import Compiled


@dataclass(frozen=True, eq=False)
class Order:
    """A circuit to measure at some rows of inputs. Each of its outputs is one Pauli product.

    Attributes:
        circuit: The circuit.
        w: Its weights.
        x: Its inputs, as (rows, n_inputs).
        name: What tells these rows from others. Their last digits may differ when work is resumed.
        scale: Each gate on several qubits runs so many times, forwards and backwards in turn. It is odd.
        beside: A circuit on whose physical qubits, as they are when it is read, this one must run.
        outputs: In a part of an order, the outputs that it reads. One basis serves them all.
    """

    circuit: Circuit
    w: np.ndarray
    x: np.ndarray
    name: Any
    scale: int = 1
    beside: Circuit | None = None
    outputs: list[int] = field(default_factory=list)

    @property
    def key(self) -> str:
        beside = self.beside.to_dict() if self.beside else None
        return digest(self.circuit.to_dict(), self.w.tolist(), self.name, len(self.x), self.scale, beside, self.outputs)

    @property
    def products(self) -> list[tuple[tuple[int, str], ...]]:
        """Return the factors, as (qubit, letter), of each product that this part reads."""
        return [self.circuit.observables[output].terms[0].factors for output in self.outputs]

    def parts(self, most_rows: int) -> list[tuple[slice, "Order"]]:
        """Cut the order into parts of one basis and up to so many rows. Each comes with the place of its rows."""
        places = [slice(start, start + most_rows) for start in range(0, len(self.x), most_rows)]
        return [
            (rows, replace(self, x=self.x[rows], name=[self.name, rows.start], outputs=outputs))
            for outputs in bases(self.circuit)
            for rows in places
        ]


class Readings(NamedTuple):
    """Measured values as (rows, outputs), with their standard errors."""

    values: np.ndarray
    errors: np.ndarray

    @classmethod
    def counted(cls, values: np.ndarray, shots: int) -> "Readings":
        """Return the readings of values that are each the mean of so many outcomes of +1 or -1."""
        return cls(values, np.sqrt((1 - np.square(values)).clip(min=0) / shots))


class LostJobError(Exception):
    """A job has ended without a result, and will never have one."""


class Backend:
    """Something that measures circuits with finite shots: a quantum device, or a simulator of one.

    A job is a list of parts of orders. A backend with a queue has `submit` and `fetch`, and any other has `run`.

    Attributes:
        name: What pages call it.
        identity: A hash of whatever else decides its results. Measurements serve only the backend that made them.
        is_local: Whether it is known to run on this machine, at no charge.
        has_queue: Whether a job has an ID, by which a later command can fetch it.
        qubits: The number that it has, if that is limited.
    """

    name: str
    identity = ""
    is_local = False
    has_queue = False
    qubits: int | None = None

    @property
    def options(self) -> dict[str, Any]:
        """Return the settings that pages show."""
        return {}

    @property
    def mitigation(self) -> list[str]:
        """Name the error mitigation that it does of its own accord."""
        return []

    def most_circuits(self, shots: int) -> int:
        """Return how many circuits of so many shots one job may hold."""
        return 100

    def shots_sent(self, circuits: int, shots: int) -> int:
        """Return the shots that one job of so many circuits really takes."""
        return circuits * shots

    def compiled(self, circuit: Circuit) -> Compiled:
        """Return how the circuit lies on the machine, and refuse one that does not fit."""
        self._require_room(circuit)
        reached = [0] * circuit.qubits
        for gate in circuit.gates:
            depth = 1 + max(reached[qubit] for qubit in gate.wires)
            for qubit in gate.wires:
                reached[qubit] = depth
        joining = sum(len(gate.wires) > 1 for gate in circuit.gates)
        return Compiled(qubits=circuit.qubits, layout=None, depth=max(reached), two_qubit_gates=joining)

    def require_folding(self, circuit: Circuit) -> None:
        """Refuse if the circuit's gates cannot be repeated, so that their noise grows."""

    def run(self, job: Sequence[Order], shots: int) -> list[Readings]:
        """Measure each row of each part with so many shots."""
        raise NotImplementedError

    def submit(self, job: Sequence[Order], shots: int) -> str:
        """Put a job into the queue, and return its ID."""
        raise NotImplementedError

    def fetch(self, job_id: str, shots: int) -> list[Readings]:
        """Wait for a job, and return what `run` would. Raise a `LostJobError` if it failed or was cancelled."""
        raise NotImplementedError

    def _require_room(self, circuit: Circuit) -> None:
        if self.qubits is not None and circuit.qubits > self.qubits:
            raise QuanvexError(f"The circuit has {circuit.qubits} qubits, but {self.name} has {self.qubits}.")


def fingerprint(*settings: Any) -> str:
    """Hash a library's settings, noise models among them, so that the same ones agree in another process."""

    def described(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        return value.to_dict() if hasattr(value, "to_dict") else repr(value)

    def without_ids(value: Any) -> Any:
        if isinstance(value, dict):  # Aer gives each error of a noise model a random one.
            return {key: without_ids(item) for key, item in value.items() if key != "id"}
        return [without_ids(item) for item in value] if isinstance(value, list) else value

    return digest(without_ids(to_jsonable_python(settings, fallback=described, inf_nan_mode="strings")))


def bases(circuit: Circuit) -> list[list[int]]:
    """Sort the outputs of a circuit of single products into groups that one measurement basis can read."""
    groups: list[tuple[dict[int, str], list[int]]] = []  # Each has a Pauli letter for some qubits, and its outputs.
    for output, observable in enumerate(circuit.observables):
        wanted = dict(observable.terms[0].factors)
        for letters, outputs in groups:
            if all(letters.get(qubit, letter) == letter for qubit, letter in wanted.items()):
                letters.update(wanted)
                outputs.append(output)
                break
        else:
            groups.append((wanted, [output]))
    return [outputs for _, outputs in groups]
