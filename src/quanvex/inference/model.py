"""A saved model on new images."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from quanvex.data.bags import Bags
from quanvex.data.cache import SHARD
from quanvex.data.cases import lacking, name_case, pair
from quanvex.data.loading import DataOptions
from quanvex.data.reading import Unit
from quanvex.data.samples import gathered, in_step
from quanvex.data.survey import OK
from quanvex.errors import QuanvexError, listing, option
from quanvex.inference.inputs import Images, Source, list_scans
from quanvex.inference.maps import MapWriter
from quanvex.inference.predictor import Predictor
from quanvex.models.familiarity import FAMILIAR, REFUSALS
from quanvex.models.saved import SavedModel, choose_model, open_models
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
    saved = _admitted(choose_model(models, model, variant), folder, trust, build)
    return Model(saved, folder, check_device(device))


def with_its_controls(model: Predictor, *, trust: bool, build: Callable[..., Any] | None) -> list[Predictor]:
    """Open the members of the model's experiment, but for any that need a modality which this one does not take."""
    chosen, members = model.saved, []
    for saved in open_models(model.folder)[1]:
        is_related = saved.variant == chosen.variant and saved.label.split(":")[0] == chosen.label.split(":")[0]
        if is_related and saved.label == chosen.label:
            members.append(model)
        elif is_related and {branch.modality for branch in saved.plan.branches} <= set(model.modalities):
            has_module = any(layer.is_module for layer in saved.plan.layers)
            admitted = _admitted(saved, model.folder, trust, build if has_module else None)
            members.append(Predictor(admitted, model.folder, model.device, beside=model))
    return members


def _admitted(saved: SavedModel, folder: Path, trust: bool, build: Callable[..., Any] | None) -> SavedModel:
    if build is not None:
        return saved.built_by(build)
    saved.admit_code(folder, trusted=trust)
    return saved


class _Unlabelled(NamedTuple):
    """Samples to predict on, laid out as `Samples` are."""

    names: list[str]
    statuses: list[str]
    image_numbers: np.ndarray  # (instances, branches)
    bags: Bags


class Model(Predictor):
    """The mean of a run's fold models. `qx.load` returns one.

    Attributes:
        classes: The names of the classes.
        network: The model as one `torch.nn.Module` in float32, from preprocessed images in [0, 1] to probabilities.
            It answers for each image alone, whatever the unit.

    Examples:
        >>> import quanvex as qx
        >>> list(qx.load("runs/first").predict("scans/images/phantom000_0.png"))
        ['image', 'status', 'predicted', 'p_clear', 'p_ring', 'p_solid', 'disagreement']
    """

    @property
    def classes(self) -> list[str]:
        """Return the names of the classes, in the order of the probabilities."""
        return self.saved.classes

    def __repr__(self) -> str:
        return f"Model({self.saved.label!r}, variant={self.saved.variant!r}, classes={self.classes})"

    def predict(
        self,
        sources: Images | Iterable[Source],
        *,
        heatmaps: Source | None = None,
        layer: str | None = None,
        unit: str | None = None,
        columns: Mapping[str, str] | None = None,
        patient_pattern: str | None = None,
        answer_all: bool = False,
        reporter: Reporter = QUIET,
    ) -> pd.DataFrame:
        """Predict the class of each image, volume or patient, or of each case for a model that fuses modalities.

        Args:
            sources: Files, slices (`file#index`), folders and tables. Masks and DICOM images that are no scans are
                left out of a folder or a table, and get no answer if they are named. Or a DataFrame, or an array of
                images, as for `qx.dataset`.
            heatmaps: A folder for a heat map of each answer.
            layer: A layer of the backbone, whose feature maps go beside the heat maps.
            unit: What gets one prediction. By default it is what did in training.
            columns: The heading of a table's column for each role. By default they are the run's.
            patient_pattern: A regular expression whose first group takes the patient from each image's path.
            answer_all: Whether to give a class even for an image that is blank or unlike the training images.
            reporter: Where progress is shown. By default it is not.

        Returns:
            The columns `image`, `status`, `predicted` and `p_<class>`. `status` is "ok", "blank",
            "unlike the training images", or says why the image could not be read.
            A volume or a patient also has the number of its `images`, and the `top_slice` that tells most.
            With several fold models, `disagreement` is their standard deviation in the answer's probability.
        """
        if layer is not None and heatmaps is None:
            raise QuanvexError(f"Feature maps go beside the heat maps. Give a folder with {option('heatmaps')}.")
        maps = None if heatmaps is None else MapWriter(Path(heatmaps).expanduser(), self, layer)
        given: list[Any] = [sources]
        is_numbers = isinstance(sources, Tensor) or (isinstance(sources, np.ndarray) and sources.dtype.kind in "biuf")
        if isinstance(sources, Iterable) and not (is_numbers or isinstance(sources, str | pd.DataFrame)):
            given = list(sources)
        options = DataOptions.of(patient_pattern=patient_pattern, unit=unit, columns=columns)
        scans, chosen_unit = list_scans(given, self.saved, options, reporter), options.unit or self.saved.reading.unit
        is_fused = len(set(self.modalities)) > 1  # Several branches may take the same image.
        samples = self._as_cases(scans, chosen_unit) if is_fused else self._as_samples(scans, chosen_unit)
        names, statuses, image_numbers, bags = samples
        images = [scans.iloc[rows] for rows in image_numbers.T]

        probabilities = np.full((len(names), len(self.classes)), np.nan, np.float32)
        predicted, tops = np.full((2, len(names)), "", object)
        disagreement = np.full(len(names), np.nan, np.float32)
        waiting = np.flatnonzero(np.array(statuses) == OK)
        pieces = bags.only(waiting).pieces(SHARD)
        for rows in reporter.track([waiting[piece] for piece in pieces], "Predicting", len(pieces)):
            instances = bags.instances_of(rows)
            answers = self.answer([self.network], images, instances, bags.only(rows), range(self.saved.folds))
            refusals = {place: REFUSALS[status] for place, status in enumerate(answers.statuses.tolist()) if status}
            for place, reason in (refusals | answers.failures).items():
                statuses[rows[place]] = reason
            labels = self.saved.rule(answers.probabilities[0])
            telling = instances[self.top_instances(answers, labels)]
            answered = ~np.isin(np.arange(len(rows)), list(answers.failures))
            if not answer_all:
                answered &= answers.statuses == FAMILIAR
            if self.saved.folds > 1:
                disagreement[rows[answered]] = answers.disagreement(labels)[answered]
            rows, labels, telling = rows[answered], labels[answered], telling[answered]
            probabilities[rows], predicted[rows] = answers.probabilities[0, answered], np.array(self.classes)[labels]
            tops[rows] = images[0]["image"].iloc[telling]
            if maps:
                places = {instance: place for place, instance in enumerate(telling.tolist())}
                for shown, batch in self.batches(self.decode(images, telling)):
                    chosen = [places[instance] for instance in shown]
                    maps.write(rows[chosen].tolist(), names, batch, labels[chosen])
        table = pd.DataFrame({"image": names, "status": statuses, "predicted": list(map(str, predicted))})
        table = table.assign(**{f"p_{name}": probabilities[:, label] for label, name in enumerate(self.classes)})
        if chosen_unit != "image":
            table = table.assign(images=bags.sizes, top_slice=tops.tolist())
        return table.assign(disagreement=disagreement) if self.saved.folds > 1 else table

    def _as_samples(self, scans: pd.DataFrame, unit: Unit) -> _Unlabelled:
        """Gather the scans by sample. One unreadable image leaves its sample without an answer."""
        rows, bags = gathered(scans["sample"]) if unit != "image" else (np.arange(len(scans)), Bags.of_one(len(scans)))
        statuses = scans["status"].to_numpy()[rows]
        worst = pd.Series(statuses != OK).groupby(bags.owners).idxmax()
        names = scans["sample"].iloc[rows[bags.starts]].tolist()
        return _Unlabelled(names, statuses[worst].tolist(), np.stack([rows for _ in self.modalities], 1), bags)

    def _as_cases(self, scans: pd.DataFrame, unit: Unit) -> _Unlabelled:
        """Pair the scans across the modalities."""
        modalities = list(dict.fromkeys(self.modalities))
        if not all(scans["modality"]):
            raise QuanvexError(
                f"This model fuses {listing(modalities)}. Give a table with the columns image, modality, "
                "and patient or case."
            )
        names, statuses, instances = [], [], []
        for name, case in pair(scans, modalities, unit).items():
            names.append(name_case(scans, [case[modality] for modality in modalities if modality in case]))
            absent = lacking(case, modalities)
            statuses.append(f"case {name} has no {absent} image" if absent else OK)
            # A case that lacks an image is never decoded, so any row can stand in for that image.
            instances.append(in_step([case.get(modality, [0]) for modality in self.modalities]))
        return _Unlabelled(names, statuses, np.concatenate(instances), Bags(np.array(list(map(len, instances)))))
