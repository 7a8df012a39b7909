"""The content of `results.json`: metrics and comparisons, computed from the stored predictions."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from quanvex.models.saved import FORMAT
from quanvex.stats.comparison import compare
from quanvex.stats.metrics import confusion
from quanvex.stats.resampling import Predictions, estimates
from quanvex.stats.seeds import epochs_to_converge, t_test, wilcoxon
from quanvex.study.results import Outcome, Results
from quanvex.training.thresholds import decide


def summarise(results: Results) -> dict[str, Any]:
    manifest, samples = results.manifest, results.samples
    comparisons, seed_tests = [], []
    for experiment in manifest.experiments:
        model, *controls = (outcome for outcome in results.outcomes if outcome.experiment is experiment)
        found = compare(model.predictions, [control.predictions for control in controls])
        names = {"model": model.model, "variant": experiment.variant}
        comparisons += [names | {"control": c.control} | asdict(f) for c, f in zip(controls, found, strict=True)]
        seed_tests += [names | _seed_tests(model, control) for control in controls]
    return {
        "format": FORMAT,
        "versions": manifest.versions,
        "simulated": True,
        "protocol": manifest.protocol,
        "notes": manifest.notes,
        "data": {
            "fingerprint": manifest.data,
            "samples": len(samples),
            "patients": samples["patient"][samples["patient"] != ""].nunique(),
            "groups": samples["group"].nunique(),
            "classes": dict(zip(manifest.classes, np.bincount(samples["label"]).tolist(), strict=True)),
            "window": manifest.reading.window,
            "audit": manifest.audit,
        },
        "splits": {
            "fingerprint": manifest.splits,
            "method": manifest.method,
            # Numbered, since a supplied fold may be named after a patient or a hospital.
            "folds": {
                str(at): {part: len(rows) for part, rows in fold.items()}
                for at, fold in enumerate(results.folds.values(), start=1)
            },
        },
        "models": [_model(outcome, results.held_out) for outcome in results.outcomes],
        "comparisons": comparisons,
        "seed_tests": seed_tests,
    }


def _seed_tests(model: Outcome, control: Outcome) -> dict[str, Any]:
    scores = [own.predictions.per_seed()["balanced_accuracy"] for own in (model, control)]
    epochs = zip(model.curves("val_accuracy").T, control.curves("val_accuracy").T, strict=False)
    return {
        "control": control.control,
        "t_test": asdict(t_test(*scores)),
        "wilcoxon": asdict(wilcoxon(*scores)),
        "per_epoch": [asdict(t_test(*pair)) for pair in epochs],
    }


def _model(outcome: Outcome, held_out: pd.DataFrame) -> dict[str, Any]:
    predictions, experiment = outcome.predictions, outcome.experiment
    tasks = [facts for folds in outcome.facts for facts in folds]
    per_seed = predictions.per_seed()
    matrix = confusion(predictions.labels, predictions.predicted, predictions.probabilities.shape[2])
    known = (held_out["patient"] != "").all()
    return {
        "model": outcome.model,
        "variant": experiment.variant,
        "settings": experiment.settings,
        "own_settings": outcome.member.shown,
        "seeds": experiment.seeds,
        "weights": {
            "front": sum(front["weights"] for front in outcome.fronts[0]),
            "head": tasks[0]["weights"],
            "circuit": tasks[0]["circuit_weights"],
        },
        "seconds": {
            "front": sum(front["seconds"] for fronts in outcome.fronts for front in fronts),
            "head": sum(facts["seconds"] for facts in tasks),
            "per_epoch": float(np.mean([epoch["seconds"] for facts in tasks for epoch in facts["epochs"]])),
        },
        "epochs_to_converge": float(
            np.mean([epochs_to_converge([e["val_accuracy"] for e in t["epochs"]]) for t in tasks])
        ),
        "diverged": sum(facts["diverged"] for facts in [*tasks, *(f for fronts in outcome.fronts for f in fronts)]),
        "metrics": estimates(predictions),
        "patient_metrics": estimates(_by_patient(outcome, held_out["patient"])) if known else None,
        "threshold": outcome.threshold,
        "positive": outcome.member.plan.decision.positive if outcome.member.plan.decision else None,
        **_extras(outcome),
        "per_seed": {name: per_seed[name].tolist() for name in ("accuracy", "balanced_accuracy")},
        "history": {
            measure: [epoch[measure] for epoch in tasks[0]["epochs"]] for measure in tasks[0]["epochs"][0]
        },  # of the first seed and fold
        "confusion": (matrix / len(experiment.seeds)).tolist(),
    }


def _extras(outcome: Outcome) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if (norms := outcome.extras.get("kept_norm")) is not None:
        found["kept_norm"] = {"mean": float(norms.mean()), "least": float(norms.min())}
    if (spread := outcome.extras.get("uncertainty")) is not None:
        wrong = outcome.predictions.predicted != outcome.predictions.labels
        means = {
            name: float(spread[rows].mean()) if rows.any() else None
            for name, rows in [("right", ~wrong), ("wrong", wrong)]
        }
        found["uncertainty"] = means
    return found


def _by_patient(outcome: Outcome, patients: pd.Series) -> Predictions:
    """One sample for each patient and label, with the mean of its images' probabilities."""
    predictions = outcome.predictions
    keys = pd.factorize(patients)[0] * predictions.probabilities.shape[2] + predictions.labels
    _, first, units = np.unique(keys, return_index=True, return_inverse=True)

    def means(values: np.ndarray) -> np.ndarray:
        return np.apply_along_axis(lambda own: np.bincount(units, own) / np.bincount(units), 1, values)

    probabilities = means(predictions.probabilities)
    thresholds = None if outcome.thresholds is None else means(outcome.thresholds)
    predicted = decide(probabilities, outcome.member.plan.decision, thresholds)
    return Predictions(predictions.labels[first], pd.factorize(predictions.groups[first])[0], probabilities, predicted)
