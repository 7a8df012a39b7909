"""Look at DATA before training on it."""

import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from quanvex.data.audit import Audit
from quanvex.data.dataset import load_dataset, require_ct
from quanvex.data.sources import DataSource
from quanvex.files import as_csv
from quanvex.images.intensity import Window
from quanvex.outputs import Outputs
from quanvex.progress import Reporter
from quanvex.report.html import OPENING
from quanvex.report.inspection import inspection_page

_COLUMNS = ["image", "label", "patient", "group", "status"]


@dataclass(frozen=True, eq=False)
class Inspection:
    """What `inspect` found. See there for an example.

    Attributes:
        page: The file `inspect.html`.
        images: The content of `images.csv`.
        counts: The images, patients and groups of each class, as text.
        findings: A sentence for each problem or remark. They may name files.
    """

    page: Path
    images: pd.DataFrame
    counts: pd.DataFrame
    findings: list[str]


def inspect(
    data: DataSource,
    *,
    out: str | os.PathLike[str],
    patient_pattern: str | None = None,
    window: Window | None = None,
    quiet: bool = False,
) -> Inspection:
    """Audit data as `train` would: look for copies, leaks, shortcuts and unreadable files.

    Args:
        data: Images in any form that `train` takes. They may lack labels.
        out: The folder for `inspect.html` and `images.csv`.
        patient_pattern: A regular expression whose first group takes the patient from each image's path.
        window: The CT window as (centre, width) in Hounsfield units, in place of one chosen from the data.
        quiet: Whether to print nothing.

    Returns:
        The findings, and each image's patient, group and status.

    Examples:
        >>> import quanvex as qx
        >>> set(qx.inspect("scans/", out="inspection", quiet=True).images["status"])
        {'ok'}
    """
    outputs = Outputs(Path(out).expanduser())
    outputs.require_replaceable("inspect.html", OPENING)
    outputs.require_replaceable("images.csv", ",".join(_COLUMNS) + "\n")
    reporter = Reporter(quiet=quiet)
    dataset = load_dataset(data, patient_pattern=patient_pattern, window=window, labelled=False, reporter=reporter)
    require_ct(dataset, window)
    audit = Audit(dataset)
    outputs.write("images.csv", as_csv(dataset.images[_COLUMNS]))
    page = outputs.write("inspect.html", inspection_page(audit))
    return Inspection(page, dataset.images[_COLUMNS], audit.counts(), audit.findings())
