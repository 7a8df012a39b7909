"""From DATA to an audited data set: list the files, settle labels, patients and samples, and find the copies."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import pandas as pd

from quanvex.data.aliases import families, roboflow_sources
from quanvex.data.by_products import by_products, left_out_note
from quanvex.data.dataset import Dataset
from quanvex.data.entries import Listing, natural_order, one_spelling, tidy
from quanvex.data.groups import codes, copy_sets, groups, joined
from quanvex.data.intake import Exclusion
from quanvex.data.labelling import Labelling
from quanvex.data.labels import settle_labels
from quanvex.data.patients import NO_PATTERN, assign_patients, further_ties
from quanvex.data.positive import place_of_class
from quanvex.data.reading import Reading, Unit, checked_unit, choose_reading
from quanvex.data.sources import DataSource, HoldsDataset, read_source
from quanvex.data.survey import OK, list_images, read_thumbnails
from quanvex.data.tables import columns_of
from quanvex.data.volumes import (
    arranged,
    blank_slices,
    default_unit,
    holds_shapes,
    name_samples,
    name_volumes,
    with_thumbnails,
)
from quanvex.errors import QuanvexError, listing, option
from quanvex.images import check_window
from quanvex.images.intensity import Window
from quanvex.progress import QUIET, Reporter


@dataclass(frozen=True)
class DataOptions:
    """What the user says of how DATA is to be read. What they leave out is chosen from the data."""

    patient_pattern: str | None = None
    window: Window | None = None
    unit: Unit | None = None
    labelling: Labelling = field(default_factory=Labelling)

    @classmethod
    def of(
        cls,
        *,
        patient_pattern: str | None = None,
        window: Window | None = None,
        unit: str | None = None,
        columns: Mapping[str, Any] | None = None,
        positive: object = None,
        uncertain: str | None = None,
    ) -> Self:
        """Check the keywords of a call."""
        if window is not None:
            check_window(window)
            window = float(window[0]), float(window[1])
        return cls(patient_pattern, window, checked_unit(unit), Labelling.of(columns, positive, uncertain))

    def after(self, stored: Labelling) -> Self:
        """Fill in what the user has left out with how a run's table was read."""
        return replace(self, labelling=self.labelling.after(stored))


def load_dataset(
    data: DataSource,
    options: DataOptions | None = None,
    *,
    reading: Reading | None = None,
    classes: Sequence[str] = (),
    labelled: bool = True,
    reporter: Reporter = QUIET,
) -> Dataset:
    """Read and audit DATA. Unreadable images stay in it, with the reason as their `status`.

    `reading` and `classes` are those of a stored run. Unless `labelled`, images may lack a label.
    """
    options = options or DataOptions()
    if hasattr(type(data), "audited"):
        return _read_before(cast(HoldsDataset, data).audited(), options, reading, reporter)
    source = read_source(data, reporter, options.labelling, classes, labelled=labelled)
    is_format_1, pattern = bool(reading and reading.format_1), options.patient_pattern
    images = _labelled_scans(source, pattern, classes, reporter, labelled=labelled, is_format_1=is_format_1)
    ties = further_ties(images, pattern)
    images["patient"], images["stand_in"], notes = assign_patients(images, pattern, from_paths=not is_format_1)
    source.notes += notes
    images["group"] = joined([codes(tie) for tie in [images["patient"], *ties]])

    reading = reading or _with_unit(choose_reading(images, options.window), images, options)
    if reading.unit != "image":
        images["volume_name"] = name_volumes(images, by_folder=reading.by_folder)
    images = arranged(images, reading)
    images["sample"] = name_samples(images, reading.unit)
    if reading.unit != "image":
        _settle_samples(images, reading.unit, options.labelling.positive, source.notes)
    source.hints += reading.cautions(images)

    images["has_thumbnail"] = with_thumbnails(images, reading)
    thumbnails, images["status"], is_blank = read_thumbnails(images, reading, reporter)
    if reading.unit != "image" and (blank := blank_slices(images, is_blank)).any():
        source.notes.append(f"{blank.sum():,} blank images were left out.")
        source.exclusions.append(Exclusion(blank.sum(), "blank images"))
        images, thumbnails = images[~blank].reset_index(drop=True), thumbnails[~blank[images["has_thumbnail"]]]
    images["copy"] = copy_sets(images, thumbnails)
    images["group"] = groups(images)
    images["family"] = joined(
        [images["group"].to_numpy(), families(images["patient"]), codes(roboflow_sources(images))]
    )
    dataset = Dataset(
        images,
        thumbnails,
        reading,
        notes=tuple(source.notes),
        hints=(*source.omissions, *source.hints),
        root=source.root.absolute(),
        label_tables=source.tables,
        labelling=source.labelling,
        exclusions=tuple(source.exclusions),
    )
    return dataset if dataset.supplies_folds else dataset.by_family()


def _labelled_scans(
    source: Listing,
    pattern: str | None,
    classes: Sequence[str],
    reporter: Reporter,
    *,
    labelled: bool,
    is_format_1: bool,
) -> pd.DataFrame:
    """Return a row for each frame that is a scan, with its label."""
    entries = sorted(source.entries, key=lambda entry: (natural_order(entry.name), entry.frame or 0))
    images = list_images(entries, reporter, axial=is_format_1)
    if source.slice_column and ((images["volume"] != "") & ~images["is_picked"]).any():
        raise QuanvexError(
            f"The table has a column {source.slice_column!r}, but its rows name whole volumes. Write each slice as "
            "file#index in the image column, counted from 0. If each label is its whole volume's, remove that column."
        )
    if source.slice_column and images["volume_id"].any():
        numbers = columns_of(source.tables, [tidy(source.slice_column)]).iloc[:, 0].reindex(images["origin"])
        images["instance_number"] = pd.to_numeric(numbers.str.replace(",", "."), errors="coerce").fillna(0).to_numpy()
    for column in ("patient", "fold", "modality", "case", "volume_id"):
        images[column] = one_spelling(images[column])
    if not is_format_1:
        images["series"] = images["below_subtype"].where(images["below_subtype"] != "", images["series"])
    kinds = by_products(images, pattern)
    if kinds.any():
        source.notes.append(left_out_note(kinds))
        source.left_out("are no scans", set(images["file"][kinds != ""]))
        images = images[kinds == ""].reset_index(drop=True)
    images["label"], respelled = settle_labels(images, classes)
    source.hints += respelled
    if labelled:
        images = _only_labelled(images, source)
    return _without_repeats(images)


def _with_unit(reading: Reading, images: pd.DataFrame, options: DataOptions) -> Reading:
    """Give a new run its unit, and say what its samples are made of."""
    volumes = name_volumes(images, by_folder=False)
    unit = options.unit or default_unit(images, volumes)
    if unit == "image":
        return reading
    are_pictures = (images["volume_name"] == "") & (images["header_series"] == "") & (images["volume_id"] == "")
    if unit == "patient":
        by_folder = (images["stand_in"] == "folder").any()
    elif options.unit and options.patient_pattern != NO_PATTERN:
        by_folder = (are_pictures & (name_volumes(images, by_folder=True) != "")).any()
    else:
        by_folder = (are_pictures & (volumes != "")).any()
    if unit == "patient" and not images["patient"].any():
        raise QuanvexError(
            f"{option('unit', 'patient')} needs patient IDs. Give a table with them, or {option('patient_pattern')}."
        )
    if unit == "volume" and not (by_folder or volumes.any()):
        raise QuanvexError(
            f"{option('unit', 'volume')} needs volumes: files of several slices, DICOM series, a folder for each, or "
            f"a table that says whose slice each image is, through {option('columns', {'volume': 'HEADING'})}."
        )
    return reading.model_copy(update={"unit": unit, "by_folder": bool(by_folder), "shapes": holds_shapes(images)})


def _settle_samples(images: pd.DataFrame, unit: Unit, positive: str | None, notes: list[str]) -> None:
    """Give all the images of a sample one label, and one supplied split or fold."""
    samples = images["sample"]

    def differing(column: str) -> pd.Series:
        return images[column].where(images[column] != "").groupby(samples).transform("nunique") > 1

    if (mixed := differing("label")).any():
        classes, count = sorted(set(images["label"]) - {""}), samples[mixed].nunique()
        of_folders = images[mixed & (images["stand_in"] == "folder") & (images["origin"] == "")]
        paths = zip(of_folders["file"], of_folders["label"], of_folders["series"], strict=True)
        if any(file.find(f"{label}/") < file.find(f"{folder}/") for file, label, folder in paths):
            raise QuanvexError(
                f"The folders {listing(samples[mixed].unique(), 5)} lie in several classes. If each is one person, "
                "give a label table with a column patient. If they are different people, give them different names."
            )
        if positive is None or len(classes) != 2:
            advice = f"Give each {unit} one label, or use {option('unit', 'image')}"
            if len(classes) == 2:
                advice += f", or name the class that any one image gives the whole with {option('positive')}"
            raise QuanvexError(
                f"A {unit} gets one prediction, but {count:,} have images of several classes: "
                f"{listing(samples[mixed].unique(), 5)}. {advice}."
            )
        images.loc[mixed, "label"] = name = classes[place_of_class(classes, positive)]
        notes.append(f"{count:,} {unit}s with images of both classes count as {name}.")
    parted = differing("split") | differing("fold")
    if parted.any():
        rank = images["split"].map({"test": 0, "val": 1}).fillna(2)
        chosen = rank.groupby(samples).transform("idxmin")
        images[["split", "fold"]] = images.loc[chosen, ["split", "fold"]].to_numpy()
        notes.append(
            f"{samples[parted].nunique():,} {unit}s lie in more than one supplied split or fold. Each goes as a whole "
            "to the test set, or else to the validation set or its first fold."
        )


def _read_before(dataset: Dataset, options: DataOptions, reading: Reading | None, reporter: Reporter) -> Dataset:
    """Return a data set that `qx.dataset` has read, with its pixels as a stored run reads them."""
    labelling, unit = options.labelling, options.unit or (reading or dataset.reading).unit
    is_relabelled = labelling.columns or labelling.uncertain not in (None, dataset.labelling.uncertain)
    if options.patient_pattern or options.window or is_relabelled:
        raise QuanvexError(
            "This data has been read already. Give the patient pattern and the window to qx.dataset, and likewise "
            "columns and uncertain."
        )
    if unit != dataset.reading.unit:
        raise QuanvexError(f"This data has been read by {dataset.reading.unit}. Give unit={unit!r} to qx.dataset.")
    if reading is None or reading == dataset.reading:
        return dataset
    if reading.format_1 or reading.shapes != dataset.reading.shapes:
        raise QuanvexError("This run is of format 1 or of shapes, and read images otherwise. Give it the data's path.")
    thumbnails, statuses, _ = read_thumbnails(dataset.images, reading, reporter)
    return replace(dataset, images=dataset.images.assign(status=statuses), thumbnails=thumbnails, reading=reading)


def require_ct(dataset: Dataset, window: Window | None) -> None:
    """Refuse a window that applies to nothing, since the user expects it to matter."""
    if window is not None and dataset.reading.window is None:
        raise QuanvexError(
            "A window is for CT in Hounsfield units, as DICOM or as volumes, and the data has none. Leave it out."
        )


def _only_labelled(images: pd.DataFrame, source: Listing) -> pd.DataFrame:
    loose = (images["label"] == "") & (images["status"] == OK)
    if loose.any() and (loose.all() or (images["split"][loose] != "").any()):
        raise QuanvexError(
            f"In {source.root}, {listing(images['image'][loose], 3)} cannot be given a class. Put images into one "
            "subfolder per class, or give a table with the columns image and label (in a folder, call it labels.csv)."
        )
    if loose.any():
        source.hints.append(f"Left out, since they lie outside the class folders: {listing(images['image'][loose])}.")
        source.exclusions.append(Exclusion(loose.sum(), "images outside the class folders"))
    return images[~loose].reset_index(drop=True)


def _without_repeats(images: pd.DataFrame) -> pd.DataFrame:
    """Count an image that a table lists twice once, if its rows agree."""
    keys = pd.Series(zip(map(os.path.abspath, images["path"]), images["frame"], strict=True))
    repeated = keys.duplicated(keep=False)
    conflicts = []
    for _, rows in images[repeated].groupby(keys[repeated], sort=False):
        for column in ("label", "patient", "fold", "split", "modality", "case"):
            if rows[column].nunique() > 1:
                claims = (f"{value!r} in {origin}" for value, origin in zip(rows[column], rows["origin"], strict=True))
                conflicts.append(f"\n  {rows['image'].iloc[0]} has the {column} {' but '.join(claims)}")
    if conflicts:
        raise QuanvexError(f"Rows of the table contradict each other:{listing(conflicts, 20)}")
    return images[~keys.duplicated()].reset_index(drop=True)
