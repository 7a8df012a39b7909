"""How a data set's files become pixels and samples: its CT window and its unit, chosen once and kept with the run."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from quanvex.errors import unknown
from quanvex.images import PLAIN_VOLUMES, ImageError, read_values
from quanvex.images.intensity import Window

Unit = Literal["image", "volume", "patient"]  # what gets one prediction

_AIR, _DENSE_BONE = -1024.0, 1500.0
_SOFT_TISSUE = (0.0, 80.0)
_RARE = 0.05  # the share of the files whose display window may reach past the chosen one, at either end
_SAMPLED_FILES, _SAMPLED_VOLUMES = 64, 6


class Reading(BaseModel):
    """A window applies to CT DICOM and to `PLAIN_VOLUMES`. Without one, each file is read as a viewer shows it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    window: Window | None = None
    windows: dict[str, Window | None] = {}  # for modalities, in lower case, that have another
    ct_volumes: bool = True  # False where the CT is DICOM, and the NIfTI volumes beside it hold something else.
    # Runs of format 1 slice every NIfTI volume axially, and stretch CT images as they do all others.
    format_1: bool = False
    unit: Unit = "image"
    by_folder: bool = False  # whether folders of pictures are volumes, or patients
    shapes: bool = False  # whether the volumes have two values, and are seen in three views in place of their slices

    def window_of(self, modality: str) -> Window | None:
        return self.windows.get(modality.casefold(), self.window)

    def windows_of(self, images: pd.DataFrame) -> list[Window | None]:
        """Return the window for each row of `list_images`."""
        rows = zip(images["modality"], images["format"], strict=True)
        return [
            self.window_of(modality) if self.ct_volumes or kind not in PLAIN_VOLUMES else None
            for modality, kind in rows
        ]

    def of_modality(self, modality: str) -> "Reading":
        """Return the reading of a data set that holds this modality alone."""
        return self.model_copy(update={"window": self.window_of(modality), "windows": {}})

    def as_unit(self, unit: Unit | None) -> "Reading":
        """Return the reading for another unit than the model was trained with, if the user asks for one."""
        if unit in (None, self.unit):
            return self
        return self.model_copy(update={"unit": unit, "by_folder": unit == "volume"})

    def keeps_scale(self, modality: str) -> bool:
        """Say whether a grey level stands for the same CT number in every image, so that none may be stretched."""
        return self.window_of(modality) is not None and not self.format_1

    def with_windows(self, windows: dict[str, Window | None]) -> "Reading":
        """Give each modality its window. Images of no stated modality get the first."""
        first = next(filter(None, windows.values()), None)
        others = {modality.casefold(): window for modality, window in windows.items() if window != first}
        return self.model_copy(update={"window": first, "windows": others})

    def cautions(self, images: pd.DataFrame) -> list[str]:
        """Return a sentence if these images are read otherwise than the manual says."""
        if self.format_1 and ((images["format"] == "NIfTI") & (images["volume"] != "")).any():
            return ["This run is of format 1, so NIfTI slices are axial, and file#index counts them from the feet up."]
        return []

    def describe(self) -> list[str]:
        """Return a sentence for each window, and for a unit of several images."""
        windows = dict.fromkeys(filter(None, [self.window, *self.windows.values()]))
        lines = [
            f"CT is read through one window: centre {centre:g} HU, width {width:g} HU." for centre, width in windows
        ]
        if self.unit != "image":
            lines.append(f"Each {self.unit} is one sample, and gets one prediction from all of its images.")
        if self.shapes:
            lines.append(
                "The volumes have two values, so each is seen as three maximum intensity projections of its distance "
                "transform."
            )
        return lines


def checked_unit(unit: str | None) -> Unit | None:
    """Return the unit that a call names, however it is spelled."""
    if unit is None:
        return None
    for known in get_args(Unit):
        if str(unit).strip().casefold() in (known, f"{known}s"):
            return known
    raise unknown("unit", str(unit), get_args(Unit))


def choose_reading(images: pd.DataFrame, given: Window | None) -> Reading:
    """Give each modality that holds CT the `given` window, or one from its images outside any supplied test set."""
    windows: dict[str, Window | None] = {}
    volumes_of, ct_volumes = {}, True
    for modality, rows in images[images["format"] != ""].groupby("modality"):
        seen = rows[rows["split"] != "test"] if (rows["split"] != "test").any() else rows
        files = seen.drop_duplicates("path")
        dicom, volumes = files[files["hounsfield"]], files["path"][files["format"].isin(PLAIN_VOLUMES)]
        volume_ranges = _ct_ranges(volumes)
        if dicom.empty and not volume_ranges:
            windows[str(modality)] = None
        else:
            windows[str(modality)] = given or _window_for(dicom, volume_ranges)
            ct_volumes &= bool(given or volume_ranges or volumes.empty)
        volumes_of[str(modality)] = volumes
    if given and not any(windows.values()):
        # NIfTI does not say what it holds, and a cropped or masked CT shows no air. The user's word then settles it.
        windows |= {modality: given for modality, volumes in volumes_of.items() if _may_be_ct(volumes, given)}
    return Reading(ct_volumes=ct_volumes).with_windows(windows)


def _window_for(dicom: pd.DataFrame, volume_ranges: list[tuple[float, float]]) -> Window | None:
    """Span the display windows of the DICOM files if most have one, and else the values of those and of the volumes."""
    proposed = np.array([window for window in dicom["display_window"] if window])
    if 2 * len(proposed) > len(dicom):
        centres, widths = proposed.T
        low = min(np.quantile(centres - widths / 2, _RARE, method="lower"), _SOFT_TISSUE[0])
        high = max(np.quantile(centres + widths / 2, 1 - _RARE, method="higher"), _SOFT_TISSUE[1])
    else:
        ranges = [(values.min(), values.max()) for values in _sampled(dicom["path"], _SAMPLED_FILES)] + volume_ranges
        if not ranges:
            return None
        low, high = np.min(ranges), np.max(ranges)
        if low < _AIR + 200:  # The values are calibrated: padding lies below air, and metal above bone.
            low, high = max(low, _AIR), min(high, _DENSE_BONE)
    low, high = np.floor(low), np.ceil(high)
    return float(low + high) / 2, max(float(high - low), 2.0)


def _ct_ranges(volumes: pd.Series) -> list[tuple[float, float]]:
    """Return the least and greatest values of some NIfTI volumes if half of them show air, and else nothing."""
    ranges, with_air = [], 0
    for values in _sampled(volumes, _SAMPLED_VOLUMES):
        ranges.append((values.min(), values.max()))
        # A phase or difference image has values near -1000 too, but as many near +1000.
        air, opposite = (np.mean(np.abs(values - level) < 150) for level in (-950, 950))
        if air > max(0.02, 2 * opposite):
            with_air += 1
    return ranges if 2 * with_air >= len(ranges) else []


def _may_be_ct(volumes: pd.Series, window: tuple[float, float]) -> bool:
    """Say no for volumes, such as most MR, that have no negative value and much that is white in the window."""
    top = window[0] + window[1] / 2
    return any(
        values.min() < 0 or np.count_nonzero(values > top) <= np.count_nonzero(values) / 4
        for values in _sampled(volumes, _SAMPLED_VOLUMES)
    )


def _sampled(paths: "pd.Series[Path]", count: int) -> Iterator[np.ndarray]:
    """Yield the values of up to `count` files, drawn with a fixed seed. A damaged file is reported later."""
    for path in paths.sample(min(count, len(paths)), random_state=0):
        with suppress(ImageError):
            if (values := read_values(path)).size:
                yield values
