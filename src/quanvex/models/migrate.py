"""What runs and models of format 1 need, and nothing else does."""

from typing import Any

import pandas as pd

from quanvex.data.dataset import Dataset
from quanvex.data.groups import codes
from quanvex.files import digest
from quanvex.models.backbones import stage_widths, two_stages
from quanvex.models.plan import Plan

_BACKBONE_DETAILS = {"Backbone": ("stages", "size"), "AttentionPool": ("tokens", "width")}  # arguments, by layer


def lift(content: dict[str, Any]) -> dict[str, Any]:
    """Turn the content of a `run.json` or `model.json` of format 1 into that of format 2."""
    for record in content.get("models", [content]):
        record["reading"] = {"window": record.pop("window"), "format_1": True}
    return content | {"format": 2}


def fingerprint(dataset: Dataset, stored: pd.DataFrame | None) -> str:
    """Return format 1's name for the data, which holds its file names: those `stored` in the run, as data may move."""
    images = dataset.images
    if stored is not None and codes(stored["patient"]).tolist() == codes(images["patient"]).tolist():
        images = images.assign(image=stored["image"], patient=stored["patient"])
    views = [dataset.images, *dataset.modalities.values()]
    contents = [digest(1, view["content"].tolist(), view["frame"].tolist(), dataset.reading.window) for view in views]
    return digest(contents, images[["image", "label", "patient", "modality", "case"]].to_numpy().tolist())


def without_backbone_details(plan: Plan) -> dict[str, Any]:
    """Describe a plan so that the same settings give the same in both formats, and find their stored experiment.

    Format 2 names a backbone's stages and rounds its size up to whole patches, which may change the pooling's input.
    """
    plan = plan.model_copy(deep=True)
    for branch in plan.branches:
        for described in branch.layers:
            for key in _BACKBONE_DETAILS.get(described["layer"], ()):
                described.pop(key, None)
    return plan.model_dump(mode="json")


def with_stages(plan: Plan) -> Plan:
    """Name the stages of a backbone whose plan does not, if the timm that trained it counted its stem as one.

    That shows in the width of the pooling, which then fits the stages before those that are meant.
    """
    plan = plan.model_copy(deep=True)
    for branch in plan.branches:
        layers = {described["layer"]: described for described in branch.layers}
        if (backbone := layers.get("Backbone", {})).get("two_depths") and "stages" not in backbone:
            widths, width = stage_widths(backbone["name"], backbone["size"]), layers["AttentionPool"]["width"]
            meant = two_stages(len(widths))
            earlier = [max(stage - 1, -len(widths)) for stage in meant]
            if sum(widths[stage] for stage in meant) != width == sum(widths[stage] for stage in earlier):
                backbone["stages"] = earlier
    return plan
