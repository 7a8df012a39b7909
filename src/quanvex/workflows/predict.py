"""A saved model on new images."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from quanvex.data.cache import shards
from quanvex.data.cases import lacking, pair
from quanvex.data.decoding import decode_in_parallel, frames_of
from quanvex.data.patients import assign_patients
from quanvex.data.survey import OK
from quanvex.errors import QuanvexError, listing
from quanvex.files import as_csv
from quanvex.models.saved import SavedModel, choose_model, open_models
from quanvex.outputs import Outputs
from quanvex.progress import QUIET, Reporter
from quanvex.study.workspace import as_tensor
from quanvex.training.devices import check_device
from quanvex.training.thresholds import decide
from quanvex.workflows.inputs import Source, list_scans
from quanvex.workflows.maps import MapWriter

_BATCH = 8


def load(run: Source, *, model: str | None = None, variant: str | None = None, device: str = "cpu") -> "Model":
    """Open a run, or a copy of its `model` folder. `model` may name a control, such as `hqcnn:classical`."""
    folder, models = open_models(Path(run).expanduser())
    return Model(choose_model(models, model, variant), folder, check_device(device))


def write_predictions(
    run: Source, sources: Iterable[Source], out: Path, heatmaps: Source | None, layer: str | None, **choice: Any
) -> pd.DataFrame:
    """`load` and `predict`, into a CSV file. Only an earlier such file is replaced, and not if it was edited."""
    outputs = Outputs(out.parent)
    outputs.require_replaceable(out.name, "image,status,predicted,")
    table = load(run, **choice).predict(sources, heatmaps=heatmaps, layer=layer, reporter=Reporter())
    outputs.write(out.name, as_csv(table))
    return table


class Model:
    """The mean of a run's fold models. `network` is that as one `nn.Module`, from preprocessed images on."""

    def __init__(self, saved: SavedModel, folder: Path, device: torch.device) -> None:
        self.saved, self.folder, self.classes, self._device = saved, folder, saved.classes, device
        self.network = saved.network(folder).to(device)
        self.modalities = [branch.modality for branch in saved.plan.branches]

    def __repr__(self) -> str:
        return f"Model({self.saved.model!r}, variant={self.saved.variant!r}, classes={self.classes})"

    def predict(
        self,
        sources: Source | Iterable[Source],
        *,
        heatmaps: Source | None = None,
        layer: str | None = None,
        reporter: Reporter = QUIET,
    ) -> pd.DataFrame:
        """One row per image, or per case for a fused model: `image, status, predicted, p_<class>...`.

        Sources are files, slices (`file#index`), folders and tables. `status` is "ok", or says why there is no answer.
        Masks and DICOM images that are no scans are left out of a folder or a table, and get no answer if named.
        `heatmaps` is a folder for a heat map of each answer, and for the feature maps of the backbone's `layer`.
        """
        if layer is not None and heatmaps is None:
            raise QuanvexError("Feature maps go beside the heat maps. Give a folder with --heatmaps.")
        maps = None if heatmaps is None else MapWriter(Path(heatmaps).expanduser(), self.network, layer)
        given = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
        images = list_scans(given, self.modalities, self.saved.reading, reporter)
        if len(self.modalities) == 1:
            return self._answer([images], images["image"].tolist(), images["status"].tolist(), reporter, maps)

        if not all(images["modality"]):
            raise QuanvexError(
                f"This model fuses {listing(self.modalities)}. Give a table with the columns image, modality, "
                "and patient or case."
            )
        cases = pair(images.assign(patient=assign_patients(images, None)[0]), self.modalities)
        rows = [[case.get(modality, min(case.values())) for case in cases.values()] for modality in self.modalities]
        names = [" + ".join(images["image"].iloc[[c[m] for m in self.modalities if m in c]]) for c in cases.values()]
        statuses = [
            f"case {name} has no {absent} image" if (absent := lacking(case, self.modalities)) else OK
            for name, case in cases.items()
        ]
        return self._answer([images.iloc[own] for own in rows], names, statuses, reporter, maps)

    @torch.no_grad()
    def _answer(
        self,
        views: list[pd.DataFrame],
        names: list[str],
        statuses: list[str],
        reporter: Reporter,
        maps: MapWriter | None,
    ) -> pd.DataFrame:
        """The table of `predict`, given each sample's image for each branch."""
        probabilities = np.full((len(names), len(self.classes)), np.nan, np.float32)
        waiting, chosen = np.flatnonzero(np.array(statuses) == OK), np.zeros(len(names), np.int64)
        parts = shards(len(waiting))
        for part in reporter.track(parts, "Predicting", len(parts)):
            for rows, tensors in self.batches(views, waiting[part], statuses):
                probabilities[rows] = self.network(*tensors).cpu().numpy()
                chosen[rows] = decide(probabilities[rows], self.saved.plan.decision, self.saved.threshold)
                if maps:
                    maps(rows, names, tensors, chosen[rows])
        predicted = [self.classes[k] if status == OK else "" for k, status in zip(chosen, statuses, strict=True)]
        scores = {f"p_{name}": probabilities[:, k] for k, name in enumerate(self.classes)}
        return pd.DataFrame({"image": names, "status": statuses, "predicted": predicted} | scores)

    def batches(
        self, views: list[pd.DataFrame], rows: np.ndarray, statuses: list[str]
    ) -> Iterator[tuple[list[int], list[torch.Tensor]]]:
        """A few rows at a time, with a batch for each branch. A row that fails gets the reason as its status."""
        decoded = []
        for view, branch in zip(views, self.saved.plan.branches, strict=True):
            images = view.iloc[rows].assign(modality=branch.modality) if branch.modality else view.iloc[rows]
            decoded.append(decode_in_parallel(frames_of(images, self.saved.reading), branch.preprocessing))
        ready = []
        for row, *arrays in zip(rows, *decoded, strict=True):
            if errors := [array for array in arrays if isinstance(array, str)]:
                statuses[row] = errors[0]
            else:
                ready.append((row, *arrays))
        for start in range(0, len(ready), _BATCH):
            own, *batches = zip(*ready[start : start + _BATCH], strict=True)
            yield list(own), [as_tensor(np.stack(batch)).to(self._device) for batch in batches]
