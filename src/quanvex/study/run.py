"""A finished run, read back from its folder as frozen values. Nothing here needs the images or the recipe."""

import functools
import os
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from quanvex.data.intake import Intake
from quanvex.data.labelling import Labelling
from quanvex.data.positive import find_positive
from quanvex.data.reading import Reading
from quanvex.errors import QuanvexError
from quanvex.models.layers import Layer
from quanvex.models.saved import FORMAT, SavedModel
from quanvex.models.settings import titled
from quanvex.nn import Backbone
from quanvex.notes import Note
from quanvex.stats.predictions import Predictions
from quanvex.study.folder import RunFolder
from quanvex.study.learning_curve import LearningCurve, learning_curves
from quanvex.study.manifest import INSTANCE_LOGITS, Experiment, StoredMember
from quanvex.study.member import MemberResult, answers
from quanvex.study.results import ExperimentResult
from quanvex.study.stored_samples import Folds
from quanvex.study.verdict import compare_with_controls, judge
from quanvex.training.learner import Epoch


@dataclass(frozen=True, eq=False, repr=False)
class RunResult:
    """One data set and its splits, with the results of every experiment on them. `qx.Run` describes its fields."""

    path: Path
    experiments: list[ExperimentResult]
    classes: list[str]
    positive: str | None
    margin: float
    protocol: str
    split_method: str
    notes: list[Note]
    audit: list[Note]
    samples: pd.DataFrame
    folds: Folds
    stand_ins: list[str]  # what stood in for missing patient IDs, such as "folder"
    reading: Reading
    labelling: Labelling
    by: list[str]
    subgroup_table: pd.DataFrame  # each sample's subgroups, in a column for each of `by`
    intake: Intake | None  # Runs before format 7 have no record of it.
    images: int | None  # their number, if a sample may have several
    data_fingerprint: str
    splits_fingerprint: str
    versions: dict[str, str]
    seconds: float | None = None  # that the command which returned it took, up to its pages

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """Read the results in a folder that `train` has written. It runs no code of the run's author."""
        folder = RunFolder(Path(path).expanduser())
        manifest = folder.read()
        if not manifest.experiments:
            raise QuanvexError(f"No model has finished in {folder.path}. Run its training command again.")
        samples, folds = folder.samples.load()
        held_out = _held_out(samples, folds)
        subgroup_table = folder.samples.subgroups()
        subgroups = subgroup_table.reindex(held_out.index)
        members = [
            [_read_member(folder, experiment, member, held_out, subgroups) for member in experiment.members]
            for experiment in manifest.experiments
        ]
        baselines = [_baselines_for(of_experiment, manifest.experiments, members) for of_experiment in members]
        contenders = [
            [*own_members, *own_baselines] for own_members, own_baselines in zip(members, baselines, strict=True)
        ]
        comparisons = compare_with_controls(contenders, manifest.margin)
        experiments = [
            ExperimentResult(
                recipe=experiment.recipe,
                built_in=experiment.built_in,
                variant=experiment.variant,
                settings=experiment.settings,
                setting_values=experiment.setting_values,
                methods=experiment.methods,
                seeds=experiment.seeds,
                members=members[place],
                baselines=baselines[place],
                comparisons=comparisons[place],
                verdict=judge(contenders[place], comparisons[place], manifest.classes, manifest.margin),
            )
            for place, experiment in enumerate(manifest.experiments)
        ]
        positive = find_positive(manifest.classes, manifest.positive)
        return cls(
            path=folder.path,
            experiments=experiments,
            classes=manifest.classes,
            positive=None if positive is None else manifest.classes[positive],
            margin=manifest.margin,
            protocol=manifest.protocol,
            split_method=manifest.method,
            notes=manifest.notes,
            audit=manifest.audit,
            samples=samples,
            folds=folds,
            stand_ins=manifest.stand_ins,
            reading=manifest.reading,
            labelling=manifest.labelling,
            by=manifest.by,
            subgroup_table=subgroup_table,
            intake=manifest.intake,
            images=manifest.images,
            data_fingerprint=manifest.data,
            splits_fingerprint=manifest.splits,
            versions=manifest.versions,
        )

    @property
    def unit(self) -> str:
        """Say what gets one prediction: "image", "volume" or "patient"."""
        return self.reading.unit

    @property
    def report(self) -> Path:
        """Return where the report lies, or will once `quanvex report` has written it."""
        return self.path / "report.html"

    @functools.cached_property
    def held_out(self) -> pd.DataFrame:
        """Return the test samples with their `fold`, fold after fold. The index is their row in `samples`."""
        return _held_out(self.samples, self.folds)

    @property
    def patient_count(self) -> int:
        """Count the patient IDs, with any folders or the like that stand in for them."""
        return len(set(self.samples["patient"]) - {""})

    @property
    def patient_word(self) -> str:
        """Say what `patient_count` counts: "patient", or what stood in for one, such as "folder"."""
        return " or ".join(self.stand_ins) or "patient"

    @property
    def class_counts(self) -> dict[str, int]:
        """Count the samples of each class."""
        return dict(zip(self.classes, np.bincount(self.samples["label"]).tolist(), strict=True))

    @property
    def fold_sizes(self) -> dict[str, dict[str, int]]:
        """Count each fold's parts. Folds are numbered, since a supplied one may be named after a patient."""
        numbered = enumerate(self.folds.values(), start=1)
        return {str(number): {part: len(rows) for part, rows in fold.items()} for number, fold in numbered}

    @property
    def verdicts(self) -> dict[str, str]:
        """Say for each experiment, by its title, whether the circuit helped."""
        return {experiment.title: str(experiment.verdict) for experiment in self.experiments}

    @property
    def learning_curves(self) -> list[LearningCurve]:
        """Return a curve for each model that was trained on several shares of the training patients."""
        return learning_curves(self.experiments)

    @functools.cached_property
    def predictions(self) -> pd.DataFrame:
        """Return the content of `predictions.csv`: one row for each member, seed and held-out sample."""
        classes = np.array(self.classes, object)
        samples = self.held_out[["fold", "image", "patient"]].assign(label=classes[self.held_out["label"]])
        parts = []
        for experiment in self.experiments:
            for member in experiment.members:
                predictions = member.predictions
                for place, seed in enumerate(experiment.seeds):
                    columns = {"model": member.label, "variant": experiment.variant, "seed": seed, **samples}
                    columns["predicted"] = classes[predictions.predicted[place]]
                    for label, name in enumerate(classes):
                        columns[f"p_{name}"] = predictions.probabilities[place, :, label]
                    parts.append(pd.DataFrame(columns))
        return pd.concat(parts, ignore_index=True)

    @functools.cached_property
    def results(self) -> dict[str, Any]:
        """Return the content of `results.json`. Quanvex itself reads the typed `experiments`, and never this."""
        models, verdicts, comparisons, seed_tests = [], [], [], []
        for experiment in self.experiments:
            for member in experiment.members:
                is_main = member is experiment.model or member.role == "twin"
                screening = member.screening(self.classes, self.positive) if is_main else None
                models.append(_member_json(experiment, member) | {"screening": screening and asdict(screening)})
            if experiment.is_baseline:
                continue
            verdicts.append({"model": experiment.recipe, "variant": experiment.variant} | asdict(experiment.verdict))
            for control in experiment.rivals:
                names = {"model": experiment.recipe, "variant": experiment.variant, "control": control.name}
                comparisons.append(names | asdict(experiment.comparisons[control.name]))
                seed_tests.append(names | asdict(experiment.seed_tests[control.name]))
        return {
            "format": FORMAT,
            "versions": self.versions,
            "simulated": not any(experiment.model.plan.measured for experiment in self.experiments),
            "protocol": self.protocol,
            "notes": [note.text for note in self.notes],
            "data": {
                "fingerprint": self.data_fingerprint,
                "samples": len(self.samples),
                "unit": self.unit,
                "patients": 0 if self.stand_ins else self.patient_count,
                "stand_ins": self.stand_ins,
                "groups": self.samples["group"].nunique(),
                "classes": self.class_counts,
                "positive": self.positive,
                "window": self.reading.window,
                "audit": [note.text for note in self.audit],
            },
            "splits": {"fingerprint": self.splits_fingerprint, "method": self.split_method, "folds": self.fold_sizes},
            "margin": self.margin,
            "verdicts": verdicts,
            "models": models,
            "comparisons": comparisons,
            "seed_tests": seed_tests,
            "learning_curves": [curve.as_dict() for curve in self.learning_curves],
            "last_command_seconds": self.seconds,
        }

    def saved_model(self, experiment: ExperimentResult, member: MemberResult) -> SavedModel:
        """Return a member's entry in `model/model.json`."""
        return SavedModel(
            label=member.label,
            variant=experiment.variant,
            role=member.role,
            classes=self.classes,
            positive=self.positive,
            reading=self.reading,
            labelling=self.labelling,
            plan=member.plan.with_layers(_without_path),
            private=member.plan.is_private,
            folds=len(self.folds),
            prevalence=member.rule.prevalence,
            threshold=member.rule.threshold,
            weight_files=member.weight_files,
        )


def _baselines_for(
    own: list[MemberResult], experiments: list[Experiment], members: list[list[MemberResult]]
) -> list[MemberResult]:
    """Return the run's classical modules for a quantum model with these members, under names that none of them has."""
    if own[0].role == "baseline":
        return []
    baselines = []
    for experiment, (first, *_) in zip(experiments, members, strict=True):
        if first.role == "baseline" and first.plan.train_share == own[0].plan.train_share:
            name = titled(experiment.recipe, experiment.variant)
            if any(member.name == name for member in own):
                name += " (your module)"
            baselines.append(replace(first, name=name, label=name))
    return baselines


def _without_path(layer: Layer) -> Layer:
    """Drop the file that a backbone's weights came from. `model/` has them, and is passed on."""
    if not layer.is_a(Backbone):
        return layer
    return layer.changed(arguments={name: value for name, value in layer.arguments.items() if name != "weights"})


def _held_out(samples: pd.DataFrame, folds: Folds) -> pd.DataFrame:
    return pd.concat(samples.iloc[rows["test"]].assign(fold=name) for name, rows in folds.items())


def _read_member(
    folder: RunFolder, experiment: Experiment, member: StoredMember, held_out: pd.DataFrame, subgroups: pd.DataFrame
) -> MemberResult:
    stored = [[folder.load_result(key) for key in keys] for keys in member.tasks.values()]
    heads = [[record for _, record in folds] for folds in stored]
    instance_logits = [arrays.pop(INSTANCE_LOGITS) for arrays, _ in stored[0] if INSTANCE_LOGITS in arrays]
    watched = {}
    for name in set.intersection(*(set(arrays) for folds in stored for arrays, _ in folds)):
        watched[name] = np.stack([np.concatenate([arrays[name] for arrays, _ in folds]) for folds in stored])
    probabilities = watched.pop("probabilities")

    labels = held_out["label"].to_numpy()
    groups, folds = pd.factorize(held_out["group"])[0], pd.factorize(held_out["fold"])[0]
    front_ends = dict.fromkeys(tuple(record.tunings) for of_seed in heads for record in of_seed)
    return MemberResult(
        name=member.name,
        label=experiment.label_of(member),
        role=member.role,
        description=member.description,
        changed_settings=member.changed_settings,
        plan=member.plan,
        predictions=Predictions(
            labels, groups, probabilities, answers(member.plan, heads, probabilities, folds), folds
        ),
        weight_files=member.weight_files,
        patients=held_out["patient"].to_numpy(),
        watched=watched,
        instance_logits=np.concatenate(instance_logits) if instance_logits else None,
        subgroup_table=subgroups,
        heads=heads,
        tunings=[[folder.load_result(key)[1] for key in keys] for keys in front_ends],
    )


def _member_json(experiment: ExperimentResult, member: MemberResult) -> dict[str, Any]:
    decision, first_epochs = member.plan.decision, member.heads[0][0].epochs
    content = {
        "model": member.label,
        "variant": experiment.variant,
        "role": member.role,
        "description": member.description,
        "architecture": member.plan.describe_layers(),
        "settings": experiment.setting_values,
        "own_settings": member.changed_settings,
        "seeds": experiment.seeds,
        "weights": asdict(member.weight_counts),
        "seconds": asdict(member.seconds),
        "epochs_to_converge": member.epochs_to_converge,
        "circuit_travel": member.circuit_travel,
        "diverged": member.diverged,
        "metrics": asdict(member.scores),
        "patient_metrics": asdict(member.patient_scores) if member.patient_scores else None,
        "subgroups": list(map(asdict, member.subgroups)),
        "saved_metrics": asdict(member.saved_scores) if member.saved_scores else None,
        "prevalence": member.rule.prevalence,
        "threshold": member.rule.threshold,
        "positive": decision.positive if decision else None,
        "per_seed": {metric: member.per_seed(metric).tolist() for metric in ("accuracy", "balanced_accuracy")},
        # This is of the first seed and fold.
        "history": {
            measure.name: [getattr(epoch, measure.name) for epoch in first_epochs] for measure in fields(Epoch)
        },
        "confusion": member.confusion.tolist(),
    }
    if member.plan.measured:
        content["measured"] = [grid.model_dump(exclude={"outputs"}) for grid in member.plan.measured]
    if member.shares:
        content["shares"] = member.shares
    if member.kept_norm:
        content["kept_norm"] = asdict(member.kept_norm)
    if member.uncertainty:
        content["uncertainty"] = asdict(member.uncertainty)
    return content
