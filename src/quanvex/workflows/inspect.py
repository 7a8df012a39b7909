"""Look at DATA before training on it."""

import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from quanvex.data.audit import Audit
from quanvex.data.dataset import load_dataset
from quanvex.data.decoding import Window
from quanvex.files import private_folder, require_replaceable, require_unedited, seal, write, write_csv
from quanvex.progress import Reporter
from quanvex.report.html import OPENING
from quanvex.report.inspection import inspection_page

_COLUMNS = ["image", "label", "patient", "group", "status"]


@dataclass(frozen=True, eq=False)
class Inspection:
    page: Path
    images: pd.DataFrame  # as in images.csv
    counts: pd.DataFrame
    findings: list[str]


def inspect(
    data: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    patient_pattern: str | None = None,
    window: Window = None,
    quiet: bool = False,
) -> Inspection:
    """Audit DATA as `train` would, and write `inspect.html` and `images.csv` into the folder `out`."""
    folder = Path(out).expanduser()
    page, table = folder / "inspect.html", folder / "images.csv"
    require_replaceable(page, OPENING)
    require_unedited(table)
    reporter = Reporter(quiet=quiet)
    dataset = load_dataset(data, patient_pattern=patient_pattern, window=window, labelled=False, reporter=reporter)
    audit = Audit(dataset)
    private_folder(folder)
    write_csv(table, dataset.images[_COLUMNS])
    seal(table)
    write(page, inspection_page(audit))
    return Inspection(
        page, dataset.images[_COLUMNS], audit.counts(), [*audit.findings(), *dataset.notes, *dataset.hints]
    )
