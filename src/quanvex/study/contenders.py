"""Models that trained anywhere, from tables and runs, as predictions for the same samples of one data set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from quanvex.data.dataset import Dataset
from quanvex.data.entries import natural_order
from quanvex.data.image_names import ImageFinder
from quanvex.data.prediction_tables import PredictionTable, read_predictions
from quanvex.data.samples import Samples
from quanvex.data.sheets import TableSource
from quanvex.data.splits import DEFAULT_FOLDS, has_one_test_set
from quanvex.errors import QuanvexError, listing, option
from quanvex.models.controls import Role
from quanvex.models.settings import titled
from quanvex.stats.predictions import Predictions
from quanvex.study.folder import RunFolder
from quanvex.study.member import ScoredModel
from quanvex.study.run import RunResult

_ROLES: dict[str, Role] = {"classical": "twin", "separable": "ablation", "random": "ablation"}


@dataclass(frozen=True, eq=False)
class Contender:
    """One model's rows of a table, or of a run.

    Attributes:
        name: What the report calls it.
        model: What the column `model` calls it, with its variant after that. It is empty if there is no such column.
        source: What messages call its table.
        table: Its predictions.
        run: The run that it comes from, if any. Its folds are then known to be what the model was trained on.
    """

    name: str
    model: tuple[str, str]
    source: str
    table: PredictionTable
    run: RunResult | None = None


@dataclass(frozen=True, eq=False)
class Field:
    """The models of a comparison on the samples that they share.

    Attributes:
        models: The first is tested against each other.
        rows: The rows of the data set that were scored, in the order of the predictions.
        groups: Every row's group.
        leaks: For each model whose split leaks, what was found.
        notes: What else a reader should know. These sentences and the leaks name no file and no patient.
    """

    models: list[ScoredModel]
    rows: np.ndarray
    groups: np.ndarray
    leaks: dict[str, str]
    notes: list[str]


def read_contenders(
    sources: Mapping[str, Path | pd.DataFrame], samples: Samples, positive: int | None
) -> list[Contender]:
    """Read each table or run under its name. A run's controls take part only if nothing else is compared with it."""
    contenders, dataset = list[Contender](), samples.as_dataset()
    for name, given in sources.items():
        run = None
        if isinstance(given, Path) and given.is_dir():
            run = RunResult.open(given)
            source = TableSource.of(_predictions_of(run, samples), str(given))
        elif isinstance(given, Path) and not given.is_file():
            raise QuanvexError(f"{given} does not exist. Give a table of predictions, or a run.")
        else:
            source = TableSource.of(given, f"The table {name!r}")
        by_model = _by_model(read_predictions(source, dataset, positive))
        if len(sources) > 1:
            by_model = {key: table for key, table in by_model.items() if _model_of_control(key) not in by_model}
        for key, table in by_model.items():
            shown = titled(*key) if len({variant for _, variant in by_model}) > 1 else key[0]
            if len(sources) > 1:
                shown = name if len(by_model) == 1 or shown == name else f"{name}: {shown}"
            contenders.append(Contender(shown or name, key, str(source), table, run))
    if len(contenders) < 2:
        raise QuanvexError("A comparison needs two models. Give a further table or run.")
    names = [contender.name for contender in contenders]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise QuanvexError(f"Several models would be called {listing(repeated)}. Give them different names.")
    return contenders


def line_up(contenders: Sequence[Contender], samples: Samples, folds: int | None) -> Field:
    """Put the models' predictions in one order, and check their splits. `folds` is the number that the user gave."""
    dataset = samples.as_dataset()
    rows = _rows_to_score(contenders, dataset, folds)
    aligned = [_Aligned(contender, rows, samples) for contender in contenders]
    first_with_folds = next((model.folds for model in aligned if model.folds is not None), None)
    groups = _groups(contenders, samples, rows, first_with_folds, by_family=folds is not None)
    order = np.arange(len(rows)) if first_with_folds is None else np.argsort(first_with_folds, kind="stable")
    labels, clusters = dataset.labels[rows[order]], pd.factorize(groups[rows[order]])[0]
    assumed = (folds or DEFAULT_FOLDS) if len(rows) == len(dataset) else 1
    models, leaks, notes = [], {}, []
    for contender, model in zip(contenders, aligned, strict=True):
        predictions = Predictions(
            labels,
            clusters,
            model.probabilities[:, order],
            model.predicted[:, order],
            None if model.folds is None else model.folds[order],
            has_scores=contender.table.probabilities is not None,
            assumed_folds=assumed if model.folds is None else 1,
        )
        models.append(ScoredModel(contender.name, contender.name, _role(contender, contenders[0]), predictions))
        leak, note = model.check_split(groups)
        if leak:
            leaks[contender.name] = leak
        notes += [
            f"{contender.name}: {text}." for text in [*filter(None, [note]), *contender.table.notes, *model.notes]
        ]
    partitions = {tuple(pd.factorize(model.folds)[0]) for model in aligned if model.folds is not None}
    if len(partitions) > 1:
        notes.append("The models were trained on different folds, so a difference may be owed to those.")
    return Field(models, rows[order], groups, leaks, notes)


class _Aligned:
    """One model's predictions as arrays over its seeds and the scored rows."""

    def __init__(self, contender: Contender, rows: np.ndarray, samples: Samples) -> None:
        dataset = samples.as_dataset()
        self._contender, self._rows, self._samples, self._dataset = contender, rows, samples, dataset
        table, self.notes = contender.table, []
        seeds = sorted(set(table.rows["seed"]), key=natural_order)
        places = np.stack([self._places(seed) for seed in seeds])
        self.predicted = table.rows["predicted"].to_numpy()[places]
        self.probabilities = np.eye(len(dataset.classes))[self.predicted]
        if table.probabilities is not None:
            self.probabilities = table.probabilities[places]
        self._fold_names = table.rows["fold"].to_numpy()[places]
        if (learned := np.isin(self._fold_names, ["train", "val"]).any(0) & ("test" in set(table.rows["fold"]))).any():
            raise QuanvexError(
                f"{contender.source} marks {learned.sum():,} of the test images as its training or validation images: "
                f"{listing(dataset.images['image'].iloc[rows[learned]], 5)}. Compare models on one test set."
            )
        self.folds: np.ndarray | None = None
        if self._fold_names.all() and (self._fold_names == self._fold_names[0]).all():
            self.folds = pd.Index(sorted(set(self._fold_names[0]), key=natural_order)).get_indexer(self._fold_names[0])
        if unscored := table.rows["row"].nunique() - len(rows):
            self.notes.append(f"{unscored:,} of its images lie outside the test set, and were not scored")

    def _places(self, seed: str) -> np.ndarray:
        """Return the place in the table of this seed's prediction for each scored row."""
        table, names = self._contender.table.rows, self._dataset.images["image"]
        of_seed = table[table["seed"] == seed]
        where = self._contender.source
        if details := [
            f"the {what} {text}" for what, text in [("model", self._contender.model[0]), ("seed", seed)] if text
        ]:
            where += f", for {' and '.join(details)},"
        repeated = of_seed[of_seed["row"].duplicated(keep=False)]
        if len(repeated):
            lines = repeated["line"][repeated["row"] == repeated["row"].iloc[0]]
            raise QuanvexError(
                f"{where} repeats {listing(names.iloc[repeated['row'].unique()], 5)}, the first in the rows "
                f"{listing(lines)}. Give each image one row, or tell them apart by a column 'seed' or 'model'."
            )
        places = pd.Index(of_seed["row"]).get_indexer(self._rows)
        if len(missing := self._rows[places < 0]):
            raise QuanvexError(
                f"{where} lacks {len(missing):,} of the {len(self._rows):,} test images: "
                f"{listing(names.iloc[missing], 5)}. To test on a part of the data, mark that in a column 'split' of "
                "its label table."
            )
        return of_seed.index.to_numpy()[places]

    def check_split(self, groups: np.ndarray) -> tuple[str | None, str | None]:
        """Return what leaks in the model's split, if anything does, and else what can be said of it."""
        run = self._contender.run
        if run is not None:
            if run.protocol == "paper":
                return "It was trained under a paper's split by image, which keeps no patients or copies apart.", None
            if leaking := self._leaking_in_run(run):
                found = f"{leaking:,} of {len(self._rows):,} test images have their patient or a copy"
                return f"{found} among its training images, which its own data did not show.", None
            return None, "Quanvex trained it, with patients and copies on one side of every split"
        if not self._fold_names.all():
            return None, "its table has no folds, so Quanvex cannot vouch for its split"
        patients, copies, either = max(
            (self._leaking(folds, groups) for folds in self._fold_names), key=lambda counts: counts[2]
        )
        if not either:
            return (
                None,
                "no patient or copy lies in two of its table's folds. That it trained on those is its author's word",
            )
        found = (
            f"{either:,} of {len(self._rows):,} test images share a group with images outside their fold: "
            f"{patients:,} their patient, and {copies:,} a copy."
        )
        if len(set(self._fold_names[0])) == 1 and "train" not in set(self._contender.table.rows["fold"]):
            return (
                None,
                f"{found} Quanvex's own folds leave those out of training, but its table cannot show that it did",
            )
        return f"{found} Unless those were left out of training, its scores are too high.", None

    def _leaking_in_run(self, run: RunResult) -> int:
        """Count a run's test images that this data set groups with an image that their fold learned from."""
        rows = _rows_of_samples(run, self._samples)
        groups = self._dataset.groups[rows]
        return sum(
            int(np.isin(groups[fold["test"]], groups[fold["train"] + fold["val"]]).sum()) for fold in run.folds.values()
        )

    def _leaking(self, folds: np.ndarray, groups: np.ndarray) -> list[int]:
        """Count the scored rows whose patient, whose copy, and whose group also lies outside their fold."""
        images, table = self._dataset.images, self._contender.table.rows
        fold_of = np.full(len(images), "", object)
        fold_of[self._rows] = folds
        is_used = np.ones(len(images), bool)
        if "train" in set(table["fold"]):  # The table says which images the model learned from.
            is_used = np.isin(np.arange(len(images)), table["row"])
        counts = []
        for key in (images["patient"].where(images["patient"] != ""), images["copy"], pd.Series(groups)):
            spread = pd.Series(fold_of)[is_used].groupby(key[is_used]).transform("nunique").reindex(self._rows)
            counts.append(int((spread > 1).sum()))
        return counts


def _by_model(table: PredictionTable) -> dict[tuple[str, str], PredictionTable]:
    """Cut a table into one for each model and variant, in the order in which it has them."""
    tables = {}
    for (model, variant), rows in table.rows.groupby(["model", "variant"], sort=False):
        probabilities = None if table.probabilities is None else table.probabilities[rows.index]
        tables[str(model), str(variant)] = replace(table, rows=rows.reset_index(drop=True), probabilities=probabilities)
    return tables


def _model_of_control(key: tuple[str, str]) -> tuple[str, str] | None:
    """Return the model that a label such as `hqcnn:classical` names a control of."""
    model, colon, _ = key[0].rpartition(":")
    return (model, key[1]) if colon else None


def _role(contender: Contender, first: Contender) -> Role:
    """Tell a model's role from its label. A control of the first model has the role that it has in its run."""
    if contender is first:
        return "model"
    if _model_of_control(contender.model) == first.model:
        return _ROLES.get(contender.model[0].rpartition(":")[2], "baseline")
    return "baseline"


def _is_run_on(run: RunResult, samples: Samples) -> bool:
    return RunFolder(run.path).holds(samples)


def _rows_of_samples(run: RunResult, samples: Samples) -> np.ndarray:
    """Return the data's row for each of a run's samples. Its very data may have been renamed since."""
    if _is_run_on(run, samples):
        return np.arange(len(samples))
    if run.unit != samples.reading.unit:
        raise QuanvexError(
            f"{run.path} is a run by {run.unit}. Give {option('unit', run.unit)}, and compare others of that unit."
        )
    if run.classes != samples.classes:
        raise QuanvexError(f"{run.path} is a run on other classes: {listing(run.classes)}.")
    return np.array(ImageFinder(samples.as_dataset(), str(run.path)).rows(run.samples["image"]))


def _predictions_of(run: RunResult, samples: Samples) -> pd.DataFrame:
    """Return the run's predictions under the names that its samples have in the data."""
    table, names = run.predictions, samples.table["image"].to_numpy()[_rows_of_samples(run, samples)]
    return table.assign(image=np.tile(names[run.held_out.index], len(table) // len(run.held_out)))


def _rows_to_score(contenders: Sequence[Contender], dataset: Dataset, fold_count: int | None) -> np.ndarray:
    """Return the rows that every model must have: those that a run or a cross-validation tested, or the data's own."""
    for contender in contenders:
        if contender.run is not None:
            return np.unique(contender.table.rows["row"])
    table = contenders[0].table.rows
    folds = set(table["fold"])
    if "train" in folds and "test" in folds:
        return np.unique(table["row"][table["fold"] == "test"])
    is_cross_validated = fold_count is not None or len(folds - {"", "train", "val", "test"}) > 1
    if is_cross_validated or not has_one_test_set(dataset):
        return np.arange(len(dataset))
    return np.flatnonzero(dataset.images["split"] == dataset.held_out_split)


def _groups(
    contenders: Sequence[Contender], samples: Samples, rows: np.ndarray, folds: np.ndarray | None, *, by_family: bool
) -> np.ndarray:
    """Return the groups that a run on these folds has. They join similar IDs unless the folds came with the data."""
    for run in (contender.run for contender in contenders):
        if run is not None and _is_run_on(run, samples):
            return run.samples["group"].to_numpy()
    if folds is not None and folds.any():
        supplied = samples.table["fold"].to_numpy()[rows]
        by_family = not np.array_equal(pd.factorize(supplied)[0], pd.factorize(folds)[0])
    return samples.families if by_family else samples.groups
