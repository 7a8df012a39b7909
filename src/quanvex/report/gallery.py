"""`cases.html`, for the researcher alone: images with their names and predictions."""

from typing import Any

import numpy as np
import torch

from quanvex.data.dataset import Dataset
from quanvex.data.decoding import pixels
from quanvex.data.preprocessing import LEVELS
from quanvex.models.explain import heat_maps, quantum_maps
from quanvex.models.saved import SavedModel
from quanvex.report.html import render
from quanvex.report.page import MOST_SECTIONS
from quanvex.report.pictures import overlay, picture, stretched
from quanvex.report.tables import titled
from quanvex.study.results import Outcome, Results

_SHOWN = 12
_CHANNELS = 2


def cases_page(results: Results, dataset: Dataset, models: list[SavedModel]) -> str:
    quantum = [(own, saved) for own, saved in zip(results.outcomes, models, strict=True) if not own.control]
    sections = [_section(outcome, saved, results, dataset) for outcome, saved in quantum[:MOST_SECTIONS]]
    return render("cases.html", sections=sections, notes=results.manifest.notes)


def _section(outcome: Outcome, saved: SavedModel, results: Results, dataset: Dataset) -> dict[str, Any]:
    network = saved.network(results.folder.models)
    predictions, held_out = outcome.predictions, results.held_out
    predicted = predictions.predicted[0]
    confidence = predictions.probabilities[0, np.arange(len(predicted)), predicted]

    def card(row: int) -> dict[str, Any]:
        sample = held_out.iloc[row]
        index, fold = held_out.index[row], list(results.folds).index(sample["fold"])
        views = [
            pixels(dataset.view(branch.modality).iloc[[index]], dataset.reading, branch.preprocessing) / LEVELS
            for branch in saved.plan.branches
        ]
        tensors = [torch.from_numpy(view).float() for view in views]
        heats = heat_maps(network, tensors, torch.tensor([predicted[row]]), [fold])
        shown = []
        for branch, (view,), (heat,) in zip(saved.plan.branches, views, heats, strict=True):
            shown.append((branch.modality or "input", picture(view.transpose(1, 2, 0).squeeze())))
            shown.append(("heat map", picture(overlay(view, heat.numpy()))))
        if (maps := quantum_maps(network, tensors, fold)) is not None:
            shown += [("after the circuit", picture(stretched(own))) for own in maps[0, :_CHANNELS].numpy()]
        return {
            "image": sample["image"],
            "patient": sample["patient"],
            "label": saved.classes[sample["label"]],
            "predicted": saved.classes[predicted[row]],
            "confidence": f"{confidence[row]:.1%}",
            "pictures": shown,
        }

    shuffled = np.random.default_rng(0).permutation(len(predicted))
    turn = held_out.iloc[shuffled].groupby("label").cumcount().to_numpy()  # so that the classes take turns
    wrong = np.flatnonzero(predicted != predictions.labels)
    return {
        "title": titled(saved.model, saved.variant),
        "seed": outcome.experiment.seeds[0],
        "samples": [card(row) for row in shuffled[np.argsort(turn, kind="stable")][:_SHOWN]],
        "mistakes": [card(row) for row in wrong[np.argsort(-confidence[wrong], kind="stable")][:_SHOWN]],
    }
