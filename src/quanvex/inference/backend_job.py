"""Score a saved model with its circuits on a backend, beside the same model without noise."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from quanvex.backends import as_backend
from quanvex.backends.ledger import Ledger
from quanvex.backends.network import NetworkOnBackend
from quanvex.circuits import Noise
from quanvex.files import as_json, digest, write
from quanvex.inference.predictor import Predictor
from quanvex.inference.scoring import Scorer
from quanvex.models.network import Network
from quanvex.nn.swapping import swap_circuits
from quanvex.stats.predictions import Predictions
from quanvex.stats.resampling import Scores, score

DEFAULT_SHOTS = 4096
REDRAWS = 100


@dataclass(frozen=True)
class BackendResult:
    """A model's scores with its circuits on a backend, and what they cost."""

    name: str
    shots: int  # for each circuit
    circuits: int
    patches: int  # that a measured grid stood in for
    sends_samples: bool  # whether some circuit got each sample's own inputs
    metrics: Scores
    noiseless_metrics: Scores
    changed: int  # the answers that differ from those without noise
    redraws: int
    shot_deviation: dict[str, float]  # of accuracy and balanced accuracy, over the redrawn counts


def open_ledger(predictor: Predictor, backend: Any, shots: int | None, folder: Path) -> Ledger:
    """Check a request for a backend, and return the ledger of its jobs."""
    predictor.saved.require_circuits()
    noise = Noise(shots=DEFAULT_SHOTS if shots is None else shots)
    assert noise.shots is not None
    return Ledger(as_backend(backend), int(noise.shots), folder / "unfinished")


class BackendJob:
    """The measurements that scoring some samples on a backend takes. As text, it says how many they are."""

    def __init__(self, scorer: Scorer, ledger: Ledger) -> None:
        saved = scorer.predictor.saved
        self._network, self._ledger = scorer.predictor.network, ledger
        data = digest(scorer.samples.fingerprint, scorer.statuses, saved.weight_files)
        self._on_backend = NetworkOnBackend(self._network, saved.plan, ledger, data, scorer.batch_sizes())
        self._budget = self._on_backend.budget

    def __str__(self) -> str:
        budget, shots, name = self._budget, self._ledger.shots, self._ledger.backend.name
        text = f"{budget.waiting:,} circuits of {shots:,} shots on {name}: {budget.waiting * shots:,} shots in all"
        if budget.waiting < budget.circuits:
            text += f", with {budget.circuits - budget.waiting:,} more circuits kept from an unfinished attempt"
        if budget.patches:
            text += f". Their grid stands in for {budget.patches:,} patches"
        return f"{text}."

    def networks(self) -> list[Network]:
        """Return the network without noise, then on the backend, and then with the backend's counts drawn again."""
        noiseless = swap_circuits(self._network, lambda layer: layer.under(None))
        redrawn = (self._on_backend.network(redrawn=True) for _ in range(REDRAWS))
        return [noiseless, self._on_backend.network(), *redrawn]

    def result(self, predictions: list[Predictions]) -> BackendResult:
        """Sum up the predictions of the `networks`."""
        noiseless, measured, *redrawn = predictions
        redrawn_scores = [redraw.per_seed() for redraw in redrawn]
        deviations = {
            metric: float(np.std([scores[metric] for scores in redrawn_scores], ddof=1))
            for metric in ("accuracy", "balanced_accuracy")
        }
        return BackendResult(
            name=self._ledger.backend.name,
            shots=self._ledger.shots,
            circuits=self._budget.circuits,
            patches=self._budget.patches,
            sends_samples=self._budget.sends_samples,
            metrics=score(measured),
            noiseless_metrics=score(noiseless),
            changed=int((measured.predicted != noiseless.predicted).sum()),
            redraws=len(redrawn),
            shot_deviation=deviations,
        )

    def keep_measurements(self, path: Path) -> None:
        """Move the finished jobs from the ledger into one file."""
        ledger = self._ledger
        write(
            path, as_json({"backend": ledger.backend.name, "shots": ledger.shots, "jobs": list(ledger.jobs.values())})
        )
        ledger.close()
