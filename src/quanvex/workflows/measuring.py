"""Score a saved model with its circuits on a backend, beside the same model without noise."""

from pathlib import Path
from typing import Any

import numpy as np

from quanvex.circuits import Noise
from quanvex.engines.backends import as_backend
from quanvex.engines.backends.ledger import Ledger
from quanvex.files import as_json, digest, write
from quanvex.models.on_backend import OnBackend
from quanvex.stats.resampling import Predictions, estimates
from quanvex.workflows.predict import Model
from quanvex.workflows.scoring import Scoring

DEFAULT_SHOTS = 4096
REDRAWS = 100


def open_ledger(model: Model, backend: Any, shots: int | None, folder: Path) -> Ledger:
    model.saved.require_circuit()
    shots = DEFAULT_SHOTS if shots is None else shots
    Noise(shots=shots)
    return Ledger(as_backend(backend), int(shots), folder / "unfinished")


class Measuring:
    def __init__(self, scoring: Scoring, ledger: Ledger) -> None:
        self._network, self._ledger = scoring.model.network, ledger
        data = digest(scoring.dataset.fingerprint, scoring.statuses, scoring.model.saved.weights)
        self._on_backend = OnBackend(self._network, scoring.model.saved.plan, ledger, data, scoring.batches())
        self._budget = self._on_backend.budget

    def __str__(self) -> str:
        circuits, waiting, shots = self._budget.circuits, self._budget.waiting, self._ledger.shots
        text = (
            f"{waiting:,} circuits of {shots:,} shots on {self._ledger.backend.name}: {waiting * shots:,} shots in all"
        )
        text += f", with {circuits - waiting:,} more circuits kept from an unfinished attempt" * (waiting < circuits)
        return text + (f". Their grid stands in for {self._budget.patches:,} patches." if self._budget.patches else ".")

    def networks(self) -> list[Any]:
        """Without noise, on the backend, and then with the backend's counts drawn again."""
        redrawn = (self._on_backend.network(redrawn=True) for _ in range(REDRAWS))
        return [self._network.with_circuits(lambda layer: layer.under(None)), self._on_backend.network(), *redrawn]

    def summary(self, predictions: list[Predictions]) -> dict[str, Any]:
        exact, measured, *redrawn = predictions
        scores = [own.per_seed() for own in redrawn]
        return {
            "name": self._ledger.backend.name,
            "shots": self._ledger.shots,
            "circuits": self._budget.circuits,
            "patches": self._budget.patches,
            "metrics": estimates(measured),
            "noiseless_metrics": estimates(exact),
            "changed": int((measured.predicted != exact.predicted).sum()),
            "redraws": len(redrawn),
            "shot_deviation": {
                name: float(np.std([own[name] for own in scores], ddof=1)) for name in ("accuracy", "balanced_accuracy")
            },
        }

    def keep(self, path: Path) -> None:
        ledger = self._ledger
        measured = {"backend": ledger.backend.name, "shots": ledger.shots, "jobs": list(ledger.jobs.values())}
        write(path, as_json(measured))
        ledger.close()
