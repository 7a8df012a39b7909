"""A saved model on new images."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from quanvex.data.cache import shards
from quanvex.data.cases import lacking, pair
from quanvex.data.patients import assign_patients
from quanvex.data.survey import OK
from quanvex.errors import QuanvexError, listing
from quanvex.inference.inputs import Images, Source, list_scans
from quanvex.inference.maps import MapWriter
from quanvex.inference.predictor import Predictor
from quanvex.models.saved import choose_model, open_models
from quanvex.progress import QUIET, Reporter
from quanvex.training.devices import check_device


def load(
    run: Source,
    *,
    model: str | None = None,
    variant: str | None = None,
    device: str = "cpu",
    trust: bool = False,
    build: Callable[..., Any] | None = None,
) -> "Model":
    """Open a trained model.

    Args:
        run: A run folder, or a copy of its `model` folder.
        model: One of the run's models or controls, such as `hqcnn:classical`. By default it is the quantum model.
        variant: One of the run's variants, if it has several.
        device: Where PyTorch computes, such as "cpu" or "cuda".
        trust: Whether to run the Python code of layers that the model's author wrote. Without it, a model that has
            such layers is refused.
        build: The function that the model was trained from, to use in place of the stored one. It needs no `trust`.

    Returns:
        The model, whose method `predict` takes files and folders.

    Examples:
        >>> import quanvex as qx
        >>> qx.load("runs/first", model="hqcnn:linear").classes
        ['clear', 'ring', 'solid']
    """
    folder, models = open_models(Path(run).expanduser())
    saved = choose_model(models, model, variant)
    if build is None:
        saved.admit_code(folder, trusted=trust)
    else:
        saved = saved.built_by(build)
    return Model(saved, folder, check_device(device))


class Model(Predictor):
    """The mean of a run's fold models. `qx.load` returns one.

    Attributes:
        classes: The names of the classes.
        network: The model as one `torch.nn.Module` in float32, from preprocessed images in [0, 1] to probabilities.

    Examples:
        >>> import quanvex as qx
        >>> list(qx.load("runs/first").predict("scans/images/phantom000_0.png"))
        ['image', 'status', 'predicted', 'p_clear', 'p_ring', 'p_solid']
    """

    @property
    def classes(self) -> list[str]:
        return self.saved.classes

    def __repr__(self) -> str:
        return f"Model({self.saved.label!r}, variant={self.saved.variant!r}, classes={self.classes})"

    def predict(
        self,
        sources: Images | Iterable[Source],
        *,
        heatmaps: Source | None = None,
        layer: str | None = None,
        reporter: Reporter = QUIET,
    ) -> pd.DataFrame:
        """Predict the class of each image, or of each case for a model that fuses modalities.

        Args:
            sources: Files, slices (`file#index`), folders and tables. Masks and DICOM images that are no scans are
                left out of a folder or a table, and get no answer if they are named. Or a DataFrame, or an array of
                images, as for `qx.dataset`.
            heatmaps: A folder for a heat map of each answer.
            layer: A layer of the backbone, whose feature maps go beside the heat maps.
            reporter: Where progress is shown. By default it is not.

        Returns:
            The columns `image`, `status`, `predicted` and `p_<class>`. `status` is "ok", or says what went wrong.
        """
        if layer is not None and heatmaps is None:
            raise QuanvexError("Feature maps go beside the heat maps. Give a folder with --heatmaps.")
        maps = None if heatmaps is None else MapWriter(Path(heatmaps).expanduser(), self, layer)
        given: list[Any] = [sources]
        is_numbers = isinstance(sources, Tensor) or (isinstance(sources, np.ndarray) and sources.dtype.kind in "biuf")
        if isinstance(sources, Iterable) and not (is_numbers or isinstance(sources, str | pd.DataFrame)):
            given = list(sources)
        modalities = list(dict.fromkeys(self.modalities))  # Several branches may take the same image.
        scans = list_scans(given, modalities, self.saved.reading, reporter)
        if len(modalities) == 1:
            images, names, statuses = (
                [scans for _ in self.modalities],
                scans["image"].tolist(),
                scans["status"].tolist(),
            )
        else:
            images, names, statuses = self._as_cases(scans, modalities)

        probabilities = np.full((len(names), len(self.classes)), np.nan, np.float32)
        predicted = np.full(len(names), "", object)
        waiting = np.flatnonzero(np.array(statuses) == OK)
        pieces = shards(len(waiting))
        for piece in reporter.track(pieces, "Predicting", len(pieces)):
            decoded = self.decode(images, waiting[piece])
            for row, reason in decoded.failures.items():
                statuses[row] = reason
            for rows, batch in self.batches(decoded):
                probabilities[rows] = self.probabilities(batch)
                labels = self.saved.rule(probabilities[rows])
                predicted[rows] = [self.classes[label] for label in labels]
                if maps:
                    maps.write(rows, names, batch, labels)
        columns = {f"p_{name}": probabilities[:, label] for label, name in enumerate(self.classes)}
        return pd.DataFrame({"image": names, "status": statuses, "predicted": predicted.tolist()} | columns)

    def _as_cases(self, scans: pd.DataFrame, modalities: list[str]) -> tuple[list[pd.DataFrame], list[str], list[str]]:
        """Pair the scans, and return each branch's images, the cases' names and their statuses."""
        if not all(scans["modality"]):
            raise QuanvexError(
                f"This model fuses {listing(modalities)}. Give a table with the columns image, modality, "
                "and patient or case."
            )
        cases = pair(scans.assign(patient=assign_patients(scans, None).ids), modalities)
        names, statuses = [], []
        for name, case in cases.items():
            present = [case[modality] for modality in modalities if modality in case]
            names.append(" + ".join(scans["image"].iloc[present]))
            absent = lacking(case, modalities)
            statuses.append(f"case {name} has no {absent} image" if absent else OK)
        # A case that lacks an image is never decoded, so any row can stand in for that image.
        images = [scans.iloc[[case.get(modality, 0) for case in cases.values()]] for modality in self.modalities]
        return images, names, statuses
