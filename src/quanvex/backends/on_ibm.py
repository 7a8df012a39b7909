"""What is particular to IBM's service: its Estimator mitigates by default, and its jobs wait in a queue."""

import math
from collections.abc import Sequence
from dataclasses import asdict, is_dataclass
from typing import Any

import pandas as pd
from pydantic_core import to_jsonable_python

from quanvex.backends.base import LostJobError
from quanvex.errors import QuanvexError, extra

_MOST_SHOTS = 10_000_000  # in one job
_NOISE_FACTORS = (1, 3, 5)
_LEAST_SHOTS_A_TWIRL, _USUAL_TWIRLS = 64, 32
_WITHOUT_EFFECT = ("environment", "max_execution_time", "default_shots", "default_precision")


def _derives_from(value: Any, name: str) -> bool:
    kinds = type(value).__mro__
    return any(kind.__module__.startswith("qiskit_ibm_runtime.") and kind.__name__.startswith(name) for kind in kinds)


def is_machine(value: Any) -> bool:
    return _derives_from(value, "IBMBackend")


def is_estimator(value: Any) -> bool:
    return _derives_from(value, "Estimator")


def plain_estimator(machine: Any) -> Any:
    """Return an Estimator whose values are the machine's own."""
    return extra("qiskit_ibm_runtime", "qiskit").EstimatorV2(machine, {"resilience_level": 0})


def result_of(machine: Any, job_id: str) -> Any:
    """Wait for a job of this machine's account."""
    errors = extra("qiskit_ibm_runtime.exceptions", "qiskit")
    try:
        return machine.service.job(job_id).result()
    except (errors.RuntimeJobFailureError, errors.RuntimeJobMaxTimeoutError, errors.RuntimeInvalidStateError) as error:
        raise LostJobError(error.message) from error


class Options:
    """An Estimator's options, with IBM's defaults for those that are left open.

    Attributes:
        deciding: The options that were given and that can change a result.
        shown: The resilience level and those, but for noise models, by their dotted names.
        mitigation: The methods that they turn on.
    """

    def __init__(self, options: Any) -> None:
        if is_dataclass(options) and not isinstance(options, type):  # These are of the Estimator on the server's side.
            given = _without_unset(asdict(options))
        else:
            given = options.model_dump(exclude_defaults=True)
        self.deciding = {name: value for name, value in given.items() if name not in _WITHOUT_EFFECT}
        self._given: dict[str, Any] = {"resilience_level": 1} | pd.json_normalize([self.deciding]).astype(object).iloc[
            0
        ].to_dict()
        plain = {name: value for name, value in self._given.items() if "noise_model" not in name}
        self.shown = to_jsonable_python(plain, fallback=str)

        level = self._given["resilience_level"]
        self._corrects_readout = self._given.get("resilience.measure_mitigation", level >= 1)
        self._twirls = self._corrects_readout or self._given.get("twirling.enable_gates", level >= 2)
        self._twirls = self._twirls or self._given.get("twirling.enable_measure", level >= 1)
        self._repeats, self.mitigation = 1, ["readout mitigation (TREX)"] if self._corrects_readout else []
        if self._given.get("resilience.zne_mitigation", level >= 2):
            factors = self._given.get("resilience.zne.noise_factors")
            self._repeats = len(factors if isinstance(factors, Sequence) and factors != "auto" else _NOISE_FACTORS)
            self.mitigation.append("zero-noise extrapolation")
        if self._given.get("resilience.pec_mitigation"):
            raise QuanvexError("The shots of probabilistic error cancellation are not known beforehand. Turn it off.")

    def shots_sent(self, circuits: int, shots: int) -> int:
        """Count the shots of a job, with those of the noise factors and of the job's own readout calibration."""
        twirls, shots_a_twirl = self._twirled(shots) if self._twirls else (1, shots)
        calibrations = self._number("resilience.measure_noise_learning.num_randomizations") or twirls
        if not self._corrects_readout:
            calibrations = 0
        return (circuits * self._repeats * twirls + calibrations) * shots_a_twirl

    def most_circuits(self, shots: int) -> int:
        overhead = self.shots_sent(0, shots)
        return (_MOST_SHOTS - overhead) // (self.shots_sent(1, shots) - overhead)

    def _twirled(self, shots: int) -> tuple[int, int]:
        """Return the number of random twirls, and the shots of each. Their product is rounded up from `shots`."""
        twirls, each = self._number("twirling.num_randomizations"), self._number("twirling.shots_per_randomization")
        if not each:
            each = math.ceil(shots / twirls) if twirls else max(_LEAST_SHOTS_A_TWIRL, math.ceil(shots / _USUAL_TWIRLS))
        return twirls or math.ceil(shots / each), each

    def _number(self, name: str) -> int | None:
        value = self._given.get(name, "auto")
        return None if value == "auto" else int(value)


def _without_unset(options: dict[str, Any]) -> dict[str, Any]:
    given = {name: _without_unset(value) if isinstance(value, dict) else value for name, value in options.items()}
    return {name: value for name, value in given.items() if type(value).__name__ != "UnsetType" and value != {}}
