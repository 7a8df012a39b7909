"""`inspect.html`, for the researcher alone: what the data holds, and what is wrong with it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from quanvex.data.audit import Audit
from quanvex.data.decoding import pixels
from quanvex.data.preprocessing import LEVELS, Preprocessing
from quanvex.reporting.html import render

_SHEET = 96
_SETS = 8
_PER_SET = 6
_COPIES = {
    "label": "Copies with different labels",
    "part": "Copies across splits or folds",
    "patient": "Copies across patients",
    "sample": "All copies and near-identical slices",
}


@dataclass(frozen=True, eq=False)
class _Card:
    """One image as the page shows it."""

    image: str
    label: str
    patient: str
    part: str  # its supplied split or fold
    pixels: np.ndarray


def inspection_page(audit: Audit) -> str:
    images, reading = audit.images, audit.dataset.reading
    preprocessing = Preprocessing(size=128, channels=3, stretch=not reading.keeps_scale(""))

    def cards(rows: pd.DataFrame) -> list[_Card]:
        views = pixels(rows, reading, preprocessing) / LEVELS if len(rows) else []
        return [
            _Card(row.image, row.label, row.patient, row.part, view.transpose(1, 2, 0))
            for row, view in zip(rows.itertuples(), views, strict=True)
        ]

    def examples(column: str) -> tuple[int, list[list[_Card]]]:
        """Count the sets of copies that differ in this column, and show the first few."""
        copies = audit.copies_across(column)
        sets = [images[images["copy"] == copy] for copy in copies[:_SETS]]
        return len(copies), [cards(rows.iloc[_in_turn(rows, [column])[:_PER_SET]]) for rows in sets]

    # Every class, format and file gets its turn before any gets a second.
    shuffled = images.sample(frac=1, random_state=0)
    shuffled = shuffled.iloc[_in_turn(shuffled, ["file", "volume_name"])]
    sheet = (
        shuffled.iloc[_in_turn(shuffled, ["label", "format"])[:_SHEET]].sort_index().sort_values("label", kind="stable")
    )
    formats = images.value_counts(["format", "width", "height"]).head(12)
    return render(
        "inspect.html",
        audit=audit,
        findings=audit.findings(),
        stretched=preprocessing.stretch,
        counts=audit.counts(),
        formats=pd.DataFrame(
            {"Format": kind, "Size": f"{width} x {height}", "Images": f"{count:,}"}
            for (kind, width, height), count in formats.items()
        ),
        patients=_largest_patients(images),
        sheet=cards(sheet),
        copies={title: examples(column) for column, title in _COPIES.items()},
        unreadable=audit.unreadable[["image", "status"]].set_axis(["Image", "Reason"], axis=1),
    )


def _in_turn(rows: pd.DataFrame, kinds: list[str]) -> np.ndarray:
    """Order the rows so that each combination of these columns has its turn before any has a second."""
    return np.argsort(rows.groupby(kinds).cumcount().to_numpy(), kind="stable")


def _largest_patients(images: pd.DataFrame) -> pd.DataFrame:
    known = images[images["patient"] != ""]
    return pd.DataFrame(
        {
            "Patient": patient,
            "Images": f"{count:,}",
            "Classes": ", ".join(known["label"][known["patient"] == patient].unique()),
        }
        for patient, count in known["patient"].value_counts().head(10).items()
    )
