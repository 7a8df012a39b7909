"""Write the folds that `train` makes as a label table, for models that train elsewhere."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from quanvex.data.dataset import Dataset
from quanvex.data.sources import DataSource
from quanvex.data.splits import Splits
from quanvex.files import as_csv
from quanvex.images.intensity import Window
from quanvex.outputs import Outputs
from quanvex.progress import Reporter
from quanvex.study.request import PathText
from quanvex.workflows.dataset import dataset

_COLUMNS = ["image", "label", "patient", "group", "fold"]


def split(
    data: DataSource,
    *,
    out: PathText,
    folds: int | None = None,
    positive: str | None = None,
    unit: str | None = None,
    columns: Mapping[str, str] | None = None,
    uncertain: str | None = None,
    patient_pattern: str | None = None,
    window: Window | None = None,
    skip_unreadable: bool = False,
    quiet: bool = False,
) -> pd.DataFrame:
    """Write the folds of `train` as a label table with the columns image, label, patient, group and fold.

    In a cross-validation, `fold` names the fold that tests the image. With a single test set it is `train`, `val` or
    `test`, and images that would leak into the test set are left out. `train` on this table makes the same folds.

    A volume in one file has one row. The slices of any other share a `volume_id`.

    Args:
        data: As for `train`, and so are the arguments after `out`.
        out: The CSV file. Its paths are relative if the images lie below its folder, and else absolute.

    Returns:
        The table.

    Examples:
        >>> import quanvex as qx
        >>> sorted(qx.split("scans/", folds=3, out="folds.csv", quiet=True)["fold"].unique())
        ['1', '2', '3']
    """
    path, reporter = Path(out).expanduser(), Reporter(quiet=quiet)
    outputs = Outputs(path.parent)
    outputs.require_replaceable(path.name, ",".join(_COLUMNS))
    found = dataset(
        data,
        folds=folds,
        positive=positive,
        unit=unit,
        columns=columns,
        uncertain=uncertain,
        patient_pattern=patient_pattern,
        window=window,
        skip_unreadable=skip_unreadable,
        quiet=quiet,
    )
    splits = found.splits()
    table = found.table.assign(image=_paths(found.audited(), path.parent), fold=_fold_names(splits, len(found)))
    if table["patient"].any():  # A label table has a patient in every row or in none.
        table["patient"] = table["patient"].replace("", "unknown")
    further = [name for name in ("modality", "case") if name in table]
    if found.audited().reading.unit != "image":
        table, further = _by_volume(table, found.audited().images), [*further, "volume_id"]
    table = table[table["fold"] != ""][_COLUMNS + further]
    table.attrs["root"] = str(path.parent.absolute())
    for note in splits.notes:
        reporter.say(f"Note: {note}")
    if len(splits.folds) > 1 and table.groupby("group")["fold"].nunique().max() > 1:
        reporter.say("Note: to do as `train` does, train on no row whose group occurs in the fold that is tested.")
    outputs.write(path.name, as_csv(table))
    return table.reset_index(drop=True)


def _by_volume(table: pd.DataFrame, images: pd.DataFrame) -> pd.DataFrame:
    """Give a volume that lies in one file one row, and the slices of any other their volume's name."""
    is_whole = (images["depth"] > 1) & ~images["is_picked"]
    # An image's name ends with its place in the volume, which its path has kept.
    names = zip(table["image"], images["image"], images["volume_name"], strict=True)
    whole_names = pd.Series([path.removesuffix(image.removeprefix(volume)) for path, image, volume in names])
    table = table.assign(image=whole_names.where(is_whole, table["image"]))
    return table.assign(volume_id=images["volume_name"].where(~is_whole, "")).drop_duplicates("image")


def _fold_names(splits: Splits, count: int) -> np.ndarray:
    """Return each row's fold, or its part of a single fold. It is empty for a row that is not used."""
    names = np.full(count, "", object)
    for fold in splits.folds:
        names[fold.test] = fold.name
    if len(splits.folds) == 1:
        names[splits.folds[0].train], names[splits.folds[0].val] = "train", "val"
    return names


def _paths(audited: Dataset, folder: Path) -> list[str]:
    """Return for each image a name by which a table in this folder finds it."""
    folder, paths = folder.absolute(), []
    for path, image, file in audited.images[["path", "image", "file"]].itertuples(index=False):
        shown = path.relative_to(folder) if path.is_relative_to(folder) else path
        text = shown.as_posix() + image.removeprefix(file)  # with any `#index`
        paths.append(text if text[0].isalnum() or shown.is_absolute() else f"./{text}")  # It is then no formula.
    return paths
