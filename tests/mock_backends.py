"""Backends that answer on this machine, for the tests of jobs and of mitigation."""

from types import SimpleNamespace

import numpy as np
import pennylane as qml
import torch
from oracles import pennylane
from qiskit_ibm_runtime import IBMBackend
from qiskit_ibm_runtime.exceptions import RuntimeJobFailureError
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_ibm_runtime.fake_provider.local_service import QiskitRuntimeLocalService
from qiskit_ibm_runtime.quantum_program.params_converters import QUANTUM_PROGRAM_PARAMS_CONVERTERS

from quanvex.backends import Backend
from quanvex.backends.base import Readings


class Exact(Backend):
    """Answers without shots, with any `distortion` of the values, and fails after `jobs` jobs."""

    name, is_local = "an exact mock", True

    def __init__(self, jobs=10**6, distortion=lambda values: values):
        self.jobs, self.distortion, self.rows, self.inputs = jobs, distortion, [], []

    def run(self, job, shots):
        if len(self.rows) == self.jobs:
            raise ConnectionError("the queue is closed")
        self.rows.append(sum(len(part.x) for part in job))
        self.inputs += [part.x for part in job]
        values = [pennylane(part.circuit, torch.tensor(part.x), torch.tensor(part.w)).numpy() for part in job]
        return [
            Readings.counted(self.distortion(found[:, part.outputs]), shots)
            for found, part in zip(values, job, strict=True)
        ]


class IbmService:
    """IBM's service as its client sees it. It decodes each request, and runs it on a fake Manila.

    Attributes:
        events: "submit" and "wait", in their order.
        shots: The shots of all the programs that it was sent.
        trouble: What the next waits for a result raise.
    """

    is_local = False

    def __init__(self):
        self.events, self.shots, self.trouble, self._jobs, self._fake = [], 0, [], {}, FakeManilaV2()

    def machine(self):
        """Return a new object of the class that IBM's service hands out."""
        client = SimpleNamespace(backend_properties=lambda *_, **__: self._fake.properties().to_dict())
        return IBMBackend(self._fake.configuration(), self, client)

    def _run(self, program_id, inputs, **_):
        converter = QUANTUM_PROGRAM_PARAMS_CONVERTERS[inputs["schema_version"]]
        program, options = converter.decoder(converter.model.model_validate(inputs))
        for item in program.items:
            item.samplex.finalize()
        self.events.append("submit")
        self.shots += program.shots * sum(item.size() for item in program.items)
        job_id = f"job-{len(self._jobs)}"
        self._jobs[job_id] = lambda: QiskitRuntimeLocalService()._run_executor(self._fake, options.simulator, program)
        return self.job(job_id)

    def job(self, job_id):
        def result():
            self.events.append("wait")
            if self.trouble:
                raise self.trouble.pop(0)
            return self._jobs[job_id]().result()

        return SimpleNamespace(job_id=lambda: job_id, result=result)

    @staticmethod
    def failure():
        return RuntimeJobFailureError("The machine went down.")


class BraketQubitDevice(qml.devices.DefaultQubit):
    """A device with the names and the private attributes of those in Braket's plugin, and a limit on a task's shots."""

    def __init__(self, machine, noise_model=None):
        super().__init__(wires=4)
        action = SimpleNamespace(maximumTotalShots=200_000)
        properties = SimpleNamespace(action={"program set": action, "program": SimpleNamespace()})
        self._device = SimpleNamespace(name=machine, arn=f"arn:{machine}", properties=properties)
        self._noise_model, self._verbatim, self._run_kwargs, self.tasks = noise_model, False, {}, []

    @property
    def name(self):
        return "braket.aws.qubit"

    def execute(self, circuits, execution_config=None):
        self.tasks.append(int(np.sum([circuit.shots.total_shots for circuit in circuits])))
        return super().execute(circuits, execution_config)
