"""DATA as `train` reads it, for models that train elsewhere: its table, its folds and its pixels."""

import functools
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from quanvex.data.audit import Audit
from quanvex.data.cache import CachedRows, cache_folder, pixel_cache
from quanvex.data.dataset import Dataset, LabelledRows
from quanvex.data.decoding import pixels
from quanvex.data.loading import DataOptions, load_dataset, require_ct
from quanvex.data.preprocessing import Preprocessing
from quanvex.data.samples import Samples
from quanvex.data.sources import DataSource
from quanvex.data.splits import Fold, Splits, honest_splits
from quanvex.data.survey import image_keys, unchanged
from quanvex.data.tables import columns_of
from quanvex.errors import QuanvexError
from quanvex.images.intensity import Window
from quanvex.models.network import as_tensor
from quanvex.progress import Reporter

_LARGEST_SIZE = 4096


def dataset(
    data: DataSource | np.ndarray | torch.Tensor,
    labels: Any = None,
    patients: Any = None,
    *,
    folds: int | None = None,
    positive: str | None = None,
    unit: str | None = None,
    columns: Mapping[str, str] | None = None,
    uncertain: str | None = None,
    patient_pattern: str | None = None,
    window: Window | None = None,
    skip_unreadable: bool = False,
    quiet: bool = False,
) -> "Data":
    """Read and audit data as `train` does, to train any model on the same folds and pixels.

    Args:
        data: Class folders, a label table, a MedMNIST file or a public set's name. Or a DataFrame with the columns of
            a label table. Or an array of images as (N, H, W), (N, H, W, C) or (N, C, H, W), or of volumes as
            (N, D, H, W), alone or in a tuple with the next two.
        labels: The class of each image of an array.
        patients: The patient of each image of an array.
        folds: The number of folds of a cross-validation, in place of any that the data supplies.
        positive: The finding to tell from the rest, if the table has several to an image.
        unit: What gets one prediction: "image", "volume" or "patient". By default it is the volume if labels are given
            for whole volumes or series, and else the image.
        columns: The heading of a label table's column for each role, such as {"label": "pathology"}.
        uncertain: Whether rows in which the finding is uncertain are "positive" or "negative", or "skip" for neither.
        patient_pattern: A regular expression whose first group takes the patient from each image's path.
        window: The CT window as (centre, width) in Hounsfield units, in place of one chosen from the data.
        skip_unreadable: Whether to leave out unreadable images.
        quiet: Whether to print nothing.

    Returns:
        The data, which `train`, `compare` and the other functions also take as DATA.

    Examples:
        >>> import quanvex as qx
        >>> data = qx.dataset("scans/", quiet=True)
        >>> fold = data.folds()[0]
        >>> image, label = data.torch(fold.train, size=16, channels=1)[0]
        >>> image.shape, label in range(len(data.classes))
        (torch.Size([1, 16, 16]), True)
    """
    if isinstance(data, np.ndarray | torch.Tensor) or labels is not None or patients is not None:
        if labels is None:
            raise QuanvexError("An array of images needs its labels, as in qx.dataset(images, labels, patients).")
        data = data, labels, patients
    reporter = Reporter(quiet=quiet)
    options = DataOptions.of(
        patient_pattern=patient_pattern,
        window=window,
        unit=unit,
        columns=columns,
        positive=positive,
        uncertain=uncertain,
    )
    loaded = load_dataset(data, options, reporter=reporter)
    require_ct(loaded, window)
    found = Data(loaded.readable(skip=skip_unreadable), fold_count(data, folds), reporter)
    if not quiet and not isinstance(data, Data):
        for note in found.notes:
            reporter.say(f"Note: {note}")
    return found


def fold_count(data: object, folds: int | None) -> int | None:
    """Return the number of folds that a call asks for, or else that which its `Data` was made with."""
    return data.fold_count if folds is None and isinstance(data, Data) else folds


class Data(LabelledRows):
    """Labelled images with their groups, as `qx.dataset` returns them. It also is a `cv` for scikit-learn.

    Attributes:
        table: A row for each image: `image`, `label`, `patient`, `group`, and the label table's other columns. If
            the unit is the volume or the patient, `sample` names the one that each image belongs to.
        classes: The names of the classes. A class's number is its place here.
        labels: Each row's class number.
        groups: Each row's group. A group holds a patient's images and all their copies.
        fold_count: The number of folds that was asked for, or None for the data's own or the usual five.

    Examples:
        >>> import quanvex as qx
        >>> from sklearn.linear_model import LogisticRegression
        >>> from sklearn.model_selection import cross_val_score
        >>> data = qx.dataset("scans/", folds=3, quiet=True)
        >>> features = data.pixels(size=8).reshape(len(data), -1)
        >>> len(cross_val_score(LogisticRegression(), features, data.labels, cv=data))
        3
    """

    def __init__(self, audited: Dataset, fold_count: int | None, reporter: Reporter) -> None:
        self._audited, self.fold_count, self._reporter = audited, fold_count, reporter
        self._grouped = audited if fold_count is None else audited.by_family()

    def audited(self) -> Dataset:
        """Return the data set as Quanvex's own functions take it."""
        return self._audited

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        images, label_tables = self._grouped.images, self._audited.label_tables
        table = images[["image", "label", "patient"]].assign(group=self._grouped.groups)
        table = table.assign(
            **{name: images[name] for name in ("fold", "split", "modality", "case") if images[name].any()}
        )
        if self._audited.reading.unit != "image":
            table["sample"], table["volume_id"] = images["sample"], images["volume_name"]
        if label_tables:
            others = columns_of(label_tables).reindex(images["origin"]).reset_index(drop=True)
            table = table.join(others.drop(columns=table.columns, errors="ignore").apply(_numbers_if_plain))
        table.attrs["root"] = str(self._audited.root)  # So a part of this table can be DATA again, in any folder.
        return table

    @functools.cached_property
    def notes(self) -> list[str]:
        """What the audit found, and what was left out. These sentences may name files."""
        return Audit(self._grouped).findings()

    def splits(self, count: int | None = None) -> Splits:
        """Return the folds, with words for how they were made."""
        count = fold_count(self, count)
        samples = Samples.of(self._audited if count is None else self._audited.by_family())
        splits = honest_splits(samples, count)

        def images_of(rows: np.ndarray) -> np.ndarray:
            return np.sort(samples.image_numbers[samples.bags.instances_of(rows), 0])

        folds = (Fold(fold.name, *map(images_of, (fold.train, fold.val, fold.test))) for fold in splits.folds)
        return replace(splits, folds=tuple(folds))

    def folds(self, count: int | None = None) -> list[Fold]:
        """Return the folds that `train` makes, given this number or none.

        Each has a `name`, and as `train`, `val` and `test` the row numbers of the table.
        """
        return list(self.splits(count).folds)

    def split(self, X: Any = None, y: Any = None, groups: Any = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each fold's training and test rows, as scikit-learn's splitters do. `X` has the table's rows."""
        if X is not None and np.shape(X)[0] != len(self):
            raise QuanvexError(f"These folds are of the table's {len(self):,} rows, but X has {np.shape(X)[0]:,}.")
        for fold in self.folds():
            yield fold.train, fold.test

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Count the folds, as scikit-learn's splitters do."""
        return len(self.folds())

    def torch(self, rows: Any = None, *, size: int = 64, channels: int = 1) -> "Images":
        """Return a torch `Dataset` of (image, class number), with the pixels that `train` gives your own module.

        Args:
            rows: Row numbers such as `fold.train`, a mask, or a part of the table. By default they are all.
            size: The side of the resized images.
            channels: 1 for grey, or 3 for colour.

        Returns:
            The data set, whose images are (channels, size, size) in [0, 1]. `DataLoader`'s workers can take it.
        """
        chosen = self._row_numbers(rows)
        return Images(self._cached(chosen, size, channels), self._grouped.labels[chosen])

    def pixels(self, rows: Any = None, *, size: int = 64, channels: int = 1) -> np.ndarray:
        """Return what `torch` does as one array of (N, channels, size, size), for any other framework."""
        chosen = self._row_numbers(rows)
        return as_tensor(self._cached(chosen, size, channels)[np.arange(len(chosen))]).numpy()

    def __repr__(self) -> str:
        return f"Data({len(self):,} images in {self.groups.max() + 1:,} groups, classes={self.classes})"

    def _row_numbers(self, rows: Any) -> np.ndarray:
        every_row = np.arange(len(self._grouped))
        if isinstance(rows, pd.DataFrame) and "image" in rows:
            rows = pd.Series(every_row, self._grouped.images["image"]).reindex(rows["image"]).to_numpy()
        with suppress(IndexError):
            chosen = every_row if rows is None else every_row[rows if isinstance(rows, slice) else np.asarray(rows)]
            if chosen.ndim == 1 and len(chosen):
                return chosen
        raise QuanvexError(f"Give some of the table's {len(every_row):,} rows, such as fold.train, or a mask of them.")

    def _cached(self, rows: np.ndarray, size: int, channels: int) -> CachedRows:
        """Resize those of these images that the cache lacks, and return where all of them lie in it."""
        if channels not in (1, 3) or size not in range(1, _LARGEST_SIZE + 1):
            raise QuanvexError(
                f"size is from 1 to {_LARGEST_SIZE:,} and channels 1 or 3, but got {size!r} and {channels!r}."
            )
        images, reading = self._grouped.images.iloc[rows], self._grouped.reading
        preprocessing = Preprocessing(
            size=size, channels=1 if channels == 1 else 3, stretch=not reading.keeps_scale("")
        )
        keys, cache = image_keys(images, reading), pixel_cache(cache_folder("pixels").absolute(), preprocessing)
        missing = cache.missing(keys)
        for shard in self._reporter.track(missing, "Decoding images", len(missing)):
            with unchanged(images.iloc[shard]):
                resized = pixels(images.iloc[shard], reading, preprocessing)
            cache.add([keys[row] for row in shard], resized)
        return cache.look_up(keys).hold_if_small()


class Images(torch.utils.data.Dataset[tuple[torch.Tensor, int]]):
    """Resized images with their class numbers, which are also in `targets`."""

    def __init__(self, cached: CachedRows, targets: np.ndarray) -> None:
        self._cached, self.targets = cached, targets

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, place: int) -> tuple[torch.Tensor, int]:
        target = int(self.targets[place])
        return as_tensor(self._cached[np.array([place])])[0], target


def _numbers_if_plain(column: pd.Series) -> pd.Series:
    """Turn a column of text into numbers if it holds nothing else. Leading zeros mark IDs, which stay text."""
    texts = column.fillna("").astype(str).str.strip()
    if texts.str.match(r"0\d|\d{16}").any():
        return texts
    try:
        return pd.to_numeric(texts.where(texts != ""))
    except ValueError:
        return texts
