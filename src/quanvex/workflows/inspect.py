"""Look at DATA before training on it."""

import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from quanvex.data.audit import Audit
from quanvex.data.dataset import load_dataset, require_ct
from quanvex.data.reading import Window
from quanvex.files import as_csv
from quanvex.outputs import Outputs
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
    outputs = Outputs(Path(out).expanduser())
    outputs.require_replaceable("inspect.html", OPENING)
    outputs.require_replaceable("images.csv", ",".join(_COLUMNS) + "\n")
    reporter = Reporter(quiet=quiet)
    dataset = load_dataset(data, patient_pattern=patient_pattern, window=window, labelled=False, reporter=reporter)
    require_ct(dataset, window)
    audit = Audit(dataset)
    outputs.write("images.csv", as_csv(dataset.images[_COLUMNS]))
    page = outputs.write("inspect.html", inspection_page(audit))
    return Inspection(page, dataset.images[_COLUMNS], audit.counts(), audit.all_findings())
