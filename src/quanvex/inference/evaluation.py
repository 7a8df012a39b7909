"""The result of scoring a saved model on a labelled set."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from quanvex.backends.mitigation import NONE
from quanvex.circuits import Noise
from quanvex.data.shortcuts import predicting_columns
from quanvex.inference.backend_job import BackendJob, BackendResult
from quanvex.inference.robustness import Robustness, RobustnessTest
from quanvex.inference.scoring import Scorer, describe_left_out
from quanvex.inference.sweeps import NoiseLevel
from quanvex.models.network import Network
from quanvex.models.saved import FORMAT
from quanvex.progress import Reporter
from quanvex.stats.metrics import confusion
from quanvex.stats.operating import Screening, screening
from quanvex.stats.predictions import Predictions
from quanvex.stats.resampling import Scores, score
from quanvex.stats.subgroups import Subgroup, score_subgroups
from quanvex.training.devices import seeded


@dataclass(frozen=True)
class SweepPoint:
    """A model's scores at one level of one kind of noise. Endless shots, and no limit, have the level None."""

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
    measured_on: str | None  # the backend whose grid it was trained and is scored on
    scored: int
    unfamiliar: float | None  # the share of those that `predict` would refuse, if the model has that check
    left_out: dict[str, int]
    notes: list[str]
    metrics: Scores
    confusion: list[list[int]]
    sweep: list[SweepPoint]
    backend: BackendResult | None
    unit: str
    positive: str | None
    by: list[str]
    subgroups: list[Subgroup]  # with small ones joined
    screening: Screening | None
    robustness: Robustness | None

    def as_dict(self) -> dict[str, Any]:
        return {"evaluation": FORMAT} | asdict(self) | {"noise": self.noise.given()}


def run_evaluation(
    scorer: Scorer,
    noisy: Mapping[NoiseLevel, Network],
    job: BackendJob | None,
    robustness: RobustnessTest | None,
    subgroups: pd.DataFrame,
    reporter: Reporter,
) -> tuple[EvaluationResult, pd.DataFrame]:
    """Score the model as it is, under each noise, on any backend and perturbed. Return that and its predictions."""
    predictor, saved = scorer.predictor, scorer.predictor.saved
    with seeded(predictor.device, "evaluate"):
        on_backend = job.networks() if job else []
        plain, *others = scorer.predict([predictor.network, *noisy.values(), *on_backend], reporter)
    under_noise, measured = others[: len(noisy)], others[len(noisy) :]
    sweep = zip(noisy, under_noise, strict=True)
    samples, scores = scorer.samples, score(plain)
    scored_subgroups = subgroups.reindex(np.flatnonzero(scorer.scored))
    refused, on_refusals = scorer.are_unfamiliar[scorer.scored], []
    if saved.has_checks:
        on_refusals.append(
            f"{refused.sum():,} of the scored samples ({refused.mean():.1%}) are blank or unlike the training images, "
            "and would get no answer from predict."
        )
    result = EvaluationResult(
        model=saved.label,
        variant=saved.variant,
        classes=saved.classes,
        fingerprint=scorer.samples.fingerprint,
        held_out=scorer.held_out,
        noise=replace(saved.plan.noise, shots=None),
        measured_on=saved.plan.measured[0].backend if saved.plan.measured else None,
        scored=len(plain.labels),
        unfamiliar=float(refused.mean()) if saved.has_checks else None,
        left_out=scorer.left_out,
        notes=[
            *on_refusals,
            *describe_left_out(scorer.left_out),
            *scorer.notes,
            *predicting_columns(samples, subgroups),
        ],
        metrics=scores,
        confusion=confusion(plain.labels, plain.predicted, len(saved.classes)).tolist(),
        sweep=[SweepPoint(kind, level, score(predictions)) for (kind, level), predictions in sweep],
        backend=job.result(measured) if job else None,
        unit=samples.reading.unit,
        positive=saved.positive,
        by=list(subgroups),
        subgroups=score_subgroups(plain, scored_subgroups),
        screening=screening(plain, scores, saved.classes, saved.positive),
        robustness=robustness.run(reporter) if robustness else None,
    )
    table = scorer.samples.table[["image", "patient", "label"]].assign(status=scorer.statuses)
    table = _with_predictions(table, scorer, plain, prefix="")
    if samples.reading.unit != "image":
        tops = samples.images_of(predictor.modalities[0], scorer.top_instances)["image"]
        table = table.assign(images=samples.bags.sizes, top_slice=tops.where(scorer.scored, ""))
    if saved.has_checks:
        table = table.assign(unfamiliar=scorer.are_unfamiliar)
    if job:
        for method, predictions in job.measured(measured).items():
            table = _with_predictions(table, scorer, predictions, prefix="backend_" if method == NONE else f"{method}_")
    return result, table


def _with_predictions(table: pd.DataFrame, scorer: Scorer, predictions: Predictions, *, prefix: str) -> pd.DataFrame:
    classes, rows = np.array(scorer.predictor.saved.classes, object), np.flatnonzero(scorer.scored)
    predicted = pd.Series(classes[predictions.predicted[0]], rows).reindex(table.index, fill_value="")
    probabilities = pd.DataFrame(predictions.probabilities[0], rows, [f"{prefix}p_{name}" for name in classes])
    return table.assign(**{f"{prefix}predicted": predicted}).join(probabilities)
