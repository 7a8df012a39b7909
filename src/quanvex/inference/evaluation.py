"""The result of scoring a saved model on a labelled set."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from quanvex.circuits import Noise
from quanvex.inference.backend_job import BackendJob, BackendResult
from quanvex.inference.scoring import Scorer, describe_left_out
from quanvex.inference.sweeps import NoiseLevel
from quanvex.models.network import Network
from quanvex.models.saved import FORMAT
from quanvex.progress import Reporter
from quanvex.stats.metrics import confusion
from quanvex.stats.predictions import Predictions
from quanvex.stats.resampling import Scores, score
from quanvex.training.devices import seeded


@dataclass(frozen=True)
class SweepPoint:
    """A model's scores at one level of one kind of noise. Endless shots have the level None."""

    noise: str
    level: float | None
    metrics: Scores


@dataclass(frozen=True)
class EvaluationResult:
    """What `evaluation.json` holds."""

    model: str
    variant: str
    classes: list[str]
    fingerprint: str
    held_out: bool  # whether these are the run's own samples, each scored by the fold that held it out
    noise: Noise  # that the model was trained and is scored under, without shots
    scored: int
    left_out: dict[str, int]
    notes: list[str]
    metrics: Scores
    confusion: list[list[int]]
    sweep: list[SweepPoint]
    backend: BackendResult | None

    def as_dict(self) -> dict[str, Any]:
        return {"evaluation": FORMAT} | asdict(self) | {"noise": self.noise.given()}


def run_evaluation(
    scorer: Scorer, noisy: Mapping[NoiseLevel, Network], job: BackendJob | None, reporter: Reporter
) -> tuple[EvaluationResult, pd.DataFrame]:
    """Score the model as it is, under each noise and on any backend. Return that, and the table of predictions."""
    predictor, saved = scorer.predictor, scorer.predictor.saved
    with seeded(predictor.device, "evaluate"):
        on_backend = job.networks() if job else []
        plain, *others = scorer.predict([predictor.network, *noisy.values(), *on_backend], reporter)
    under_noise, measured = others[: len(noisy)], others[len(noisy) :]
    sweep = zip(noisy, under_noise, strict=True)
    result = EvaluationResult(
        model=saved.label,
        variant=saved.variant,
        classes=saved.classes,
        fingerprint=scorer.samples.fingerprint,
        held_out=scorer.held_out,
        noise=replace(saved.plan.noise, shots=None),
        scored=len(plain.labels),
        left_out=scorer.left_out,
        notes=[*describe_left_out(scorer.left_out), *scorer.notes],
        metrics=score(plain),
        confusion=confusion(plain.labels, plain.predicted, len(saved.classes)).tolist(),
        sweep=[SweepPoint(kind, level, score(predictions)) for (kind, level), predictions in sweep],
        backend=job.result(measured) if job else None,
    )
    table = scorer.samples.table[["image", "patient", "label"]].assign(status=scorer.statuses)
    table = _with_predictions(table, scorer, plain, prefix="")
    if job:
        table = _with_predictions(table, scorer, measured[1], prefix="backend_")
    return result, table


def _with_predictions(table: pd.DataFrame, scorer: Scorer, predictions: Predictions, *, prefix: str) -> pd.DataFrame:
    classes, rows = np.array(scorer.predictor.saved.classes, object), np.flatnonzero(scorer.scored)
    predicted = pd.Series(classes[predictions.predicted[0]], rows).reindex(table.index, fill_value="")
    probabilities = pd.DataFrame(predictions.probabilities[0], rows, [f"{prefix}p_{name}" for name in classes])
    return table.assign(**{f"{prefix}predicted": predicted}).join(probabilities)
