"""The checklists of CLAIM 2024 and TRIPOD+AI, filled in as far as a run knows the answers."""

import functools
import tomllib
from importlib.resources import files

import pandas as pd

from quanvex.models.layers import describe_in_turn
from quanvex.nn import Backbone, Committee
from quanvex.notes import NoteKind
from quanvex.reporting import cells, methods, sentences
from quanvex.study.results import ExperimentResult
from quanvex.study.run import RunResult
from quanvex.training.instances import describe_pooling

BLANK = "________"


def checklists(run: RunResult, experiment: ExperimentResult) -> dict[str, pd.DataFrame]:
    """Return both checklists, by the stems of their files."""
    facts = _on_the_data(run, experiment) | _on_the_model(run, experiment) | _on_the_results(run, experiment)
    return {
        name: pd.DataFrame(
            {
                "Item": item,
                "Topic": topic,
                "From this run": " ".join(filter(None, (facts[fact] for fact in known.split()))),
                "For the authors": _to_fill_in(remaining),
            }
            for item, topic, known, remaining in rows
        )
        for name, rows in _items().items()
    }


@functools.cache
def _items() -> dict[str, list[list[str]]]:
    return tomllib.loads(files(__package__).joinpath("checklists.toml").read_text(encoding="utf-8"))


def _to_fill_in(remaining: str) -> str:
    if remaining == "all":
        return BLANK
    return f"Add {remaining}: {BLANK}" if remaining else ""


def _on_the_data(run: RunResult, experiment: ExperimentResult) -> dict[str, str]:
    branches, parts = experiment.model.plan.branches, sentences.parts_of_a_fold(run)
    sizes = next(iter(run.fold_sizes.values()))
    of_a_fold = ", ".join(f"{title.lower()} {sizes[part]:,}" for part, title in parts.items())
    which = "the first fold" if len(run.folds) > 1 else "each part"
    share = methods.on_the_share(experiment.model.plan)
    prepared = (branch.preprocessing.describe(run.reading.window_of(branch.modality)) for branch in branches)
    return {
        "classes": f"The classes were {', '.join(run.classes)}.",
        "predictors": "The model saw the images' pixels, and nothing else.",
        "preprocessing": f"Images were {'; or '.join(dict.fromkeys(prepared))}.",
        "audit": " ".join(map(str, run.audit)) or sentences.CLEAN_AUDIT,
        "missing": "No image was imputed.",
        "exclusions": methods.on_exclusions(run),
        "split": f"We used {run.split_method}. Samples in {which}: {of_a_fold}. {share}".strip(),
        "separation": methods.on_separation(run),
        "flow": f'We used {sentences.samples_used(run)}. See the figure "flow".',
        "characteristics": 'See the table "characteristics".',
    }


def _on_the_model(run: RunResult, experiment: ExperimentResult) -> dict[str, str]:
    plan = experiment.model.plan
    kind = "A hybrid quantum-classical classifier" if plan.is_quantum else "A classical neural network"
    pooling = "" if run.unit == "image" else f"{describe_pooling(run.unit)} "
    tuned = [branch.tuning.describe() for branch in plan.branches if branch.tuning]
    versions = ", ".join(f"{name} {number}" for name, number in run.versions.items())
    committees = [layer for layer in plan.layers if layer.is_a(Committee)]
    ensemble = ["Each held-out sample was scored by the one model of its fold and seed."]
    if committees:
        ensemble.append(f"Its front end was {describe_in_turn(committees[:1])}.")
    if len(run.folds) > 1:
        ensemble.append("The saved model is the mean of the first seed's fold models.")
    return {
        "kind": f"{kind} of images. {sentences.simulated([experiment])}",
        "goal": "A classifier was developed, and tested on data from the same source.",
        "question": "" if experiment.is_baseline else "The run tested whether the circuit helps, against a twin.",
        "model": f'{plan.describe_layers()}. {pooling}See the figure "model".',
        "software": f"The run last trained with {versions}.",
        "start": _on_the_start(experiment),
        "training": " ".join([*dict.fromkeys(tuned), f"The head was trained {plan.learner.describe()}."]),
        "selection": _on_the_selection(run),
        "ensemble": " ".join(ensemble),
        "imbalance": f"The head's loss weighted {'the classes' if plan.descent.balanced else 'all samples'} equally.",
        "answers": plan.describe_answers(run.classes),
        "saved": "The run's folder model holds the weights, and all else that predictions need.",
    }


def _on_the_start(experiment: ExperimentResult) -> str:
    plan, seeds = experiment.model.plan, ", ".join(map(str, experiment.seeds))
    if any(layer.is_module for layer in plan.layers):
        return f"The weights started as the authors' module sets them, under the seeds {seeds}."
    pretrained = [layer.arguments["name"] for layer in plan.layers if layer.is_a(Backbone)]
    if any(layer.is_a(Committee) and layer.arguments["members"] and layer.arguments["pixels"] for layer in plan.layers):
        pretrained.append("the front end's CNNs")
    text = f"Any new layers started as their classes set them, under the seeds {seeds}."
    if plan.shares_front_ends:
        text += " All seeds shared each fold's front end."
    if pretrained:
        return f"These started from pretrained weights: {', '.join(dict.fromkeys(pretrained))}. {text}"
    return text


def _on_the_selection(run: RunResult) -> str:
    if "val" not in sentences.parts_of_a_fold(run):
        return "Following the paper's protocol, the test images also served for validation."
    text = "Within a fold, every choice rested on its training and validation data."
    if len(run.experiments) > 1:
        text += f" The run scored {len(run.experiments)} models or settings on the same test data."
    return text


def _on_the_results(run: RunResult, experiment: ExperimentResult) -> dict[str, str]:
    scores, detectable = experiment.model.scores, ""
    if not experiment.is_baseline:
        points = 100 * experiment.comparisons[experiment.twin.name].detectable
        detectable = f" Against the twin, the minimum detectable effect was {points:.1f} points, at a power of 80%."
    leaks = [note.text for note in run.notes if note.kind == NoteKind.PAPER_PROTOCOL]
    by = ", ".join(dict.fromkeys(subgroup.by for subgroup in experiment.model.subgroups))
    per_seed = experiment.model.per_seed("balanced_accuracy")
    spread = f"Over {len(per_seed)} seeds, balanced accuracy ran from {per_seed.min():.1%} to {per_seed.max():.1%}."
    return {
        "detectable": f"{len(run.held_out):,} samples were tested.{detectable}",
        "metrics": "Balanced accuracy was the main measure. The others were accuracy, AUC, MCC and the Brier score, "
        "and for each class sensitivity, specificity, precision and F1.",
        "statistics": methods.statistics_of(run),
        "seeds": spread if len(per_seed) > 1 else "",
        "internal": " ".join(leaks)
        or f"Each of {len(run.held_out):,} samples was held out from the model that scored it.",
        "performance": f"Balanced accuracy was {cells.score(scores.balanced_accuracy)}, and AUC "
        f'{cells.score(scores.auc, "auc")}, with 95% intervals. See the table "scores".',
        "diagnostic": 'See the table "per-class" for sensitivity and specificity, with 95% intervals.',
        "subgroups": f'See the table "subgroups" for scores by {by}.' if by else "",
        "errors": 'See the figure "confusion".',
        "verdict": "" if experiment.is_baseline else f"Did the quantum part help? {experiment.verdict}",
        "limits": " ".join(sentences.cautions(run)),
    }
