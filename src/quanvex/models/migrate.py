"""What runs and models of earlier formats need, and nothing else does. A file is lifted when it is read.

Format 2 added `reading`. Format 3 added the members' roles and descriptions, the notes' kinds, the experiments'
methods, typed layers and learners. Format 4 added calibration to the prevalence, front ends for each seed, the run's
positive class, and what stood in for patient IDs. Format 5 added users' modules, names, baselines of a run, learning
curves, and the committee of `hybrid`. Format 6 added the unit, the columns and the finding of a label table, and
subgroups. Format 7 added training on perturbations and on a backend's grid, the limit on squeezing, and the check for
unfamiliar images.
"""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from quanvex.data.groups import codes
from quanvex.data.samples import Samples
from quanvex.files import digest
from quanvex.models import controls
from quanvex.models.layers import Layer
from quanvex.models.plan import Plan
from quanvex.nn import AttentionPool, Backbone
from quanvex.nn.backbones import stage_widths, two_stages
from quanvex.notes import NoteKind

Json = dict[str, Any]

_METHODS = {
    "hybrid": "The front end pooled the backbone's patch features from two depths with four attention heads. A "
    "learned projection fed the circuit, and a linear layer read it.",
    "hqcnn": "The circuit was applied to each patch, and dense layers of 256 and 128 units followed.",
    "adaptive-hqcnn": "The circuit read the pixels, and dense layers of 128 and 64 units followed.",
    "fusion-vqc": "The pooled features were standardised and reduced by SVD to one score per circuit input. Dense "
    "layers of 100, 50 and 20 units followed the circuit.",
    "cv-qnn": "The front end ended in a squeeze-and-excitation block, and was reduced to one score per circuit input.",
}
_CONTROLS = {
    "classical": ("twin", controls.CLASSICAL),
    "separable": ("ablation", controls.SEPARABLE),
    "random": ("ablation", controls.RANDOM),
    "linear": ("baseline", "logistic regression on what the circuit is fed"),
    "cnn": ("baseline", "a classical convolutional network"),
    "bayesian": ("baseline", "the backbone as trained under a Bayesian head, with that head on all its features"),
}
# Each has the value that an experiment from before it behaves as.
_LATER_SETTINGS = {"circuit_learning_rate": "none", "sensitivity": "none", "front_ends": "auto"}
_LATER_SETTINGS |= {"train_share": "1.0", "effort": "default", "squeezing_limit": "none", "end_to_end": "false"}
_LATER_SETTINGS |= {"perturb": "none", "attack_size": "2.0"}
_OF_NORMS = ("eps", "momentum")
_WORDING_OF_NOTES = {
    "Paper protocol:": NoteKind.PAPER_PROTOCOL,
    "Shortcut:": NoteKind.SHORTCUT,
    "sets of copies carry different labels.": NoteKind.CONFLICTING_LABELS,
    "If each is one person, give it one ID.": NoteKind.SIMILAR_IDS,
}


def lift(content: Json) -> Json:
    """Turn the content of a `run.json` or `model.json` of any earlier format into that of format 7."""
    if content["format"] == 1:
        for record in content.get("models", [content]):
            record["reading"] = {"window": record.pop("window"), "format_1": True}
    if content["format"] in (1, 2):
        if "models" in content:
            _lift_models(content)
        else:
            _lift_run(content)
        content["format"] = 3
    if content["format"] == 3:
        if "experiments" in content:
            _lift_run_of_format_3(content)
        content["format"] = 4
    if content["format"] in (4, 5, 6):
        content["format"] = 7
    return content


def _lift_run_of_format_3(manifest: Json) -> None:
    found = (re.search(r"no patient ID, so each is kept with its (.+?)\.", note["text"]) for note in manifest["notes"])
    manifest["stand_ins"] = list(dict.fromkeys(match[1] for match in found if match))
    for experiment in manifest["experiments"]:
        experiment["format"] = 3
        settings, decision = experiment["settings"], experiment["members"][0]["plan"]["decision"]
        if experiment["recipe"] == "cv-qnn":
            experiment["setting_values"].pop("positive", None)
            if settings.pop("positive", "none") != "none" or (decision and decision["sensitivity"]):
                manifest["positive"] = manifest["classes"][decision["positive"]]


def _lift_models(index: Json) -> None:
    for model in index["models"]:
        model["label"] = model.pop("model")
        model["role"] = _lifted_member(model["label"])["role"]
        model["plan"], model["weight_files"] = _lifted_plan(model["plan"]), model.pop("weights")


def _lift_run(manifest: Json) -> None:
    manifest["notes"] = [_lifted_note(text, NoteKind.DATA) for text in manifest["notes"]]
    manifest["audit"] = [_lifted_note(text, NoteKind.AUDIT) for text in manifest["audit"]]
    for experiment in manifest["experiments"]:
        experiment["recipe"], experiment["setting_values"] = experiment.pop("model"), experiment["settings"]
        experiment["settings"] = experiment.pop("shown")
        if experiment["setting_values"].get("weights"):  # It was the file's path, and results are passed on.
            experiment["setting_values"]["weights"] = experiment["settings"]["weights"]
        experiment["methods"] = _METHODS[experiment["recipe"]]
        experiment["members"] = [
            _lifted_member(label)
            | {"plan": _lifted_plan(member["plan"]), "changed_settings": member["shown"]}
            | {"tasks": member["results"], "weight_files": member["weights"]}
            for label, member in experiment["members"].items()
        ]


def _lifted_note(text: str, usual: NoteKind) -> Json:
    kind = next((kind for wording, kind in _WORDING_OF_NOTES.items() if wording in text), usual)
    return {"kind": kind, "text": text}


def _lifted_member(label: str) -> Json:
    """Tell what a member is from its label, such as `hqcnn:linear`. Only the five recipes of those releases occur."""
    model, _, control = label.partition(":")
    if not control:
        return {"name": model, "role": "model", "description": "the quantum model"}
    if control.startswith("only-"):
        role, description = "baseline", f"the quantum model on {control.removeprefix('only-')} images alone"
    elif label == "hybrid:linear":
        role = "baseline"
        description = "logistic regression on all the features, before they are projected for the circuit"
    else:
        role, description = _CONTROLS[control]
    return {"name": control, "role": role, "description": description}


def _lifted_plan(plan: Json) -> Json:
    def layers(flat_layers: list[Json]) -> list[Json]:
        lifted = []
        for flat in flat_layers:
            arguments = {key: value for key, value in flat.items() if key not in ("layer", "noise")}
            lifted.append({"kind": flat["layer"], "arguments": arguments, "noise": flat.get("noise", {})})
        return lifted

    branches = []
    for branch in plan["branches"]:
        tuning = branch["tuning"]
        if tuning:
            tuning = {"layers": layers(tuning["layers"]), "head": layers(tuning["head"]), "learner": tuning["training"]}
        branches.append(branch | {"frozen": layers(branch["frozen"]), "tuning": tuning})
    learner = {"kind": "reused head"} if plan["reuses_head"] else {"kind": "descent", **plan["training"]}
    stages = {"branches": branches, "fitted": layers(plan["fitted"]), "head": layers(plan["head"])}
    return stages | {"learner": learner, "decision": plan["decision"]}


def same_settings(stored: Mapping[str, str], asked: Mapping[str, str]) -> bool:
    """Say whether a stored experiment has the settings asked for. Its recipe may have gained others since."""
    added = {name: value for name, value in _LATER_SETTINGS.items() if name in asked}
    return {**added, **stored}.items() <= asked.items()


def same_plan(stored: Plan, asked: Plan, *, format_1: bool) -> bool:
    """Say whether a stored plan is the one asked for, as far as its format could tell them apart.

    Format 6 gives `hqcnn` the batch norm of Keras.
    Format 4 chooses the calibration, the threshold's margin, the circuit's rate and the front ends' seeds otherwise.
    Format 2 names a backbone's stages and rounds its size up to whole patches, which may change the pooling's input.
    """

    def without_details(layer: Layer) -> Layer:
        details: tuple[str, ...] = ()
        if layer.is_a(Backbone):
            details = ("stages", "size")
        elif layer.is_a(AttentionPool):
            details = ("tokens", "width")
        return layer.changed(arguments={key: value for key, value in layer.arguments.items() if key not in details})

    def without_constants(layer: Layer) -> Layer:
        if not layer.kind.startswith("BatchNorm"):
            return layer
        return layer.changed(arguments={key: value for key, value in layer.arguments.items() if key not in _OF_NORMS})

    def as_then(plan: Plan) -> Plan:
        decision = plan.decision and plan.decision.model_copy(update={"confidence": None})
        plan = plan.changed(calibration="temperature", decision=decision)
        plan = plan.without_circuit_rates().with_front_ends(per_seed=False).with_layers(without_constants)
        return plan.with_layers(without_details) if format_1 else plan

    return as_then(stored) == as_then(asked)


def same_hybrid(stored: Mapping[str, str], asked: Mapping[str, str], stored_plan: Plan, asked_plan: Plan) -> bool:
    """Say whether a `hybrid` from before format 5 is the one asked for, of which only the design has changed since."""

    def fixed_by_the_user(plan: Plan) -> list[Any]:
        files = [layer.arguments.get("weights", {}).get("sha256") for layer in plan.layers if layer.is_a(Backbone)]
        return [files, plan.decision and plan.decision.positive]

    settings = dict(stored)
    if (settings["learning_rate"], asked["learning_rate"]) == ("0.003", "0.1"):  # These are the two defaults.
        del settings["learning_rate"]
    return same_settings(settings, asked) and fixed_by_the_user(stored_plan) == fixed_by_the_user(asked_plan)


def fingerprint(samples: Samples, stored: pd.DataFrame | None) -> str:
    """Return format 1's name for the data, which holds its file names: those `stored` in the run, as data may move."""
    table = samples.table
    if stored is not None and codes(stored["patient"]).tolist() == codes(table["patient"]).tolist():
        table = table.assign(image=stored["image"], patient=stored["patient"])
    contents = [
        digest(1, images["content"].tolist(), images["frame"].tolist(), samples.reading.window)
        for images in [samples.table, *map(samples.images_of, samples.modalities)]
    ]
    return digest(contents, table[["image", "label", "patient", "modality", "case"]].to_numpy().tolist())


def with_stages(plan: Plan) -> Plan:
    """Name the stages of a backbone whose plan of format 1 does not, if the timm that trained it counted its stem.

    That shows in the width of the pooling, which then fits the stages before those that are meant.
    """
    pooling = next((layer for layer in plan.layers if layer.is_a(AttentionPool)), None)

    def staged(layer: Layer) -> Layer:
        arguments = layer.arguments
        if pooling is None or not layer.is_a(Backbone) or not arguments.get("two_depths") or "stages" in arguments:
            return layer
        widths = stage_widths(arguments["name"], arguments["size"])
        if not widths:
            return layer
        meant = two_stages(len(widths))
        earlier = [max(stage - 1, -len(widths)) for stage in meant]
        meant_width, earlier_width = (sum(widths[stage] for stage in stages) for stages in (meant, earlier))
        width = pooling.arguments["width"]
        if width != meant_width and width == earlier_width:
            return layer.changed(arguments=arguments | {"stages": earlier})
        return layer

    return plan.with_layers(staged)
