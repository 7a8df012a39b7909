"""Score a saved model with its circuits on a backend, raw and mitigated, beside the same model without noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from quanvex.backends.ledger import Ledger
from quanvex.backends.mitigation import ADAPT, NONE, READOUT
from quanvex.backends.network import NetworkOnBackend, Pass, sends_samples
from quanvex.data.cache import shards
from quanvex.errors import QuanvexError
from quanvex.files import as_json, digest, write
from quanvex.inference.run_images import TrainingImages
from quanvex.inference.scoring import Scorer
from quanvex.models.network import Network
from quanvex.nn.swapping import swap_circuits
from quanvex.progress import QUIET
from quanvex.stats.predictions import Predictions
from quanvex.stats.resampling import Scores, score

REDRAWS = 40

# `adapt` learns from so many training images in each fold. On a grid they cost nothing, and else a circuit each.
_IMAGES_FOR_A_GRID, _IMAGES_TO_SEND = 128, 48


@dataclass(frozen=True)
class MethodResult:
    """A model's scores under one method of mitigation, and all that this method alone would cost."""

    method: str
    circuits: int
    total_shots: int
    metrics: Scores
    changed: int  # the answers that differ from those without noise
    shot_deviation: dict[str, float]  # of accuracy and balanced accuracy, over the redrawn readings


@dataclass(frozen=True)
class BackendResult(MethodResult):
    """A model's raw scores with its circuits on a backend, those under each mitigation, and how they were measured."""

    name: str
    options: dict[str, Any]
    own_mitigation: list[str]  # that the backend applied even to the raw values
    shots: int  # for each circuit
    compiled: list[dict[str, Any]]  # the fields of `Compiled`, for each different circuit
    patches: int  # that a measured grid stood in for
    sends_samples: bool  # whether some circuit got each sample's own inputs
    noiseless_metrics: Scores
    redraws: int
    mitigated: list[MethodResult]


class BackendJob:
    """The measurements that scoring some samples on a backend takes. As text, it says how many they are."""

    def __init__(self, scorer: Scorer, ledger: Ledger, methods: Sequence[str] | None) -> None:
        """Plan them. Without `methods`, the model is adapted if it has training images, and else its readout is."""
        predictor, saved = scorer.predictor, scorer.predictor.saved
        self._sends_samples = sends_samples(predictor.network, saved.plan)
        self._training = TrainingImages(scorer, _IMAGES_TO_SEND if self._sends_samples else _IMAGES_FOR_A_GRID)
        if methods is None:
            methods = [ADAPT] if self._training.counts else [READOUT]
        if ADAPT in methods and not self._training.counts:
            raise QuanvexError("adapt learns from training images, which a model folder lacks. Give the whole run.")
        self._scorer, self._ledger, self._methods = scorer, ledger, [NONE, *methods]
        self._counts = self._training.counts if ADAPT in methods else []
        passes = [Pass(count, [fold], is_training=True) for fold, count in enumerate(self._counts)]
        for rows, folds in scorer.pieces:
            passes += [
                Pass(shard.stop - shard.start, folds) for shard in shards(scorer.samples.bags.only(rows).instances)
            ]
        data = digest(scorer.samples.fingerprint, scorer.statuses, saved.weight_files)
        self._on_backend = NetworkOnBackend(predictor.network, saved.plan, ledger, methods, data, passes)
        self._compiled = list(dict.fromkeys(part.compiled for part in self._on_backend.measurements))

    def __str__(self) -> str:
        sentences = [self._ledger.describe(self._on_backend.planned(self._methods))]
        if self._on_backend.patches:
            sentences.append(f"Their grid stands in for {self._on_backend.patches:,} patches.")
        return " ".join([*sentences, *(f"A circuit has {compiled}." for compiled in self._compiled)])

    def require_consent(self, *, yes: bool) -> None:
        self._ledger.require_consent(self._on_backend.planned(self._methods), yes=yes)

    def networks(self) -> list[Network]:
        """Return the network without noise, and then for each method the measured one and its redraws."""
        if not self._ledger.backend.is_local:  # The jobs then wait in the queue together.
            self._ledger.send(self._on_backend.independent_orders(self._through_every_pass))
        noiseless = swap_circuits(self._scorer.predictor.network, lambda layer: layer.under(None))
        by_method = {
            method: [self._on_backend.network(method, redraw) for redraw in range(1 + REDRAWS)]
            for method in self._methods
        }
        if ADAPT in by_method:
            self._through_training_passes([self._on_backend.reference(), *by_method[ADAPT]])
        return [noiseless, *(network for networks in by_method.values() for network in networks)]

    def measured(self, predictions: Sequence[Predictions]) -> dict[str, Predictions]:
        """Pick each method's own predictions from those of the `networks`."""
        return dict(zip(self._methods, predictions[1 :: 1 + REDRAWS], strict=True))

    def result(self, predictions: Sequence[Predictions]) -> BackendResult:
        """Sum up the predictions of the `networks`."""
        backend, noiseless, results = self._ledger.backend, predictions[0], []
        for place, (method, measured) in enumerate(self.measured(predictions).items()):
            first = 2 + place * (1 + REDRAWS)
            redrawn = [redraw.per_seed() for redraw in predictions[first : first + REDRAWS]]
            deviations = {
                metric: float(np.std([scores[metric] for scores in redrawn], ddof=1))
                for metric in ("accuracy", "balanced_accuracy")
            }
            circuits, shots = self._ledger.cost(self._on_backend.planned([method]))
            changed = int((measured.predicted != noiseless.predicted).sum())
            results.append(MethodResult(method, circuits, shots, score(measured), changed, deviations))
        return BackendResult(
            **vars(results[0]),
            name=backend.name,
            options=backend.options,
            own_mitigation=backend.mitigation,
            shots=self._ledger.shots,
            compiled=[compiled.model_dump() for compiled in self._compiled],
            patches=self._on_backend.patches,
            sends_samples=self._sends_samples,
            noiseless_metrics=score(noiseless),
            redraws=REDRAWS,
            mitigated=results[1:],
        )

    def keep_measurements(self, path: Path) -> None:
        """Move the finished jobs from the ledger into one file."""
        ledger, backend = self._ledger, self._ledger.backend
        about = {"backend": backend.name, "options": backend.options, "shots": ledger.shots}
        write(
            path,
            as_json(
                about
                | {
                    "compiled": [compiled.model_dump() for compiled in self._compiled],
                    "jobs": list(ledger.records.values()),
                }
            ),
        )
        ledger.close()

    def _through_training_passes(self, networks: list[Network]) -> None:
        for fold in range(len(self._counts)):
            self._scorer.predictor.logits(networks, self._training.of_fold(fold), [fold])

    def _through_every_pass(self, networks: list[Network]) -> None:
        self._through_training_passes(networks)
        self._scorer.predict(networks, QUIET)
