"""Look at DATA before training on it."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from quanvex.data.audit import Audit
from quanvex.data.loading import DataOptions, load_dataset, require_ct
from quanvex.data.sources import DataSource
from quanvex.data.subgroups import checked_by
from quanvex.errors import QuanvexError
from quanvex.files import as_csv
from quanvex.images.intensity import Window
from quanvex.outputs import Outputs
from quanvex.progress import Reporter
from quanvex.reporting.html import OPENING
from quanvex.reporting.inspection import inspection_page

_COLUMNS = ["image", "label", "patient", "group", "status"]
_MOST_REASONS = 20


@dataclass(frozen=True, eq=False)
class Inspection:
    """What `inspect` found. See there for an example.

    Attributes:
        page: The file `inspect.html`.
        images: The content of `images.csv`.
        counts: The images, patients and groups of each class.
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
    positive: str | None = None,
    unit: str | None = None,
    columns: Mapping[str, str] | None = None,
    uncertain: str | None = None,
    by: str | Iterable[str] | None = None,
    patient_pattern: str | None = None,
    window: Window | None = None,
    quiet: bool = False,
) -> Inspection:
    """Audit data as `train` would: look for copies, leaks, shortcuts and unreadable files.

    Args:
        data: Images in any form that `train` takes. They may lack labels.
        out: The folder for `inspect.html` and `images.csv`.
        positive: The finding to tell from the rest, if the table has several to an image.
        unit: What gets one prediction: "image", "volume" or "patient". By default it is the volume if labels are given
            for whole volumes or series, and else the image.
        columns: The heading of a label table's column for each role, such as {"label": "pathology"}.
        uncertain: Whether rows in which the finding is uncertain are "positive" or "negative", or "skip" for neither.
        by: Columns of the table, or elements of DICOM headers, that should not predict the label by themselves.
        patient_pattern: A regular expression whose first group takes the patient from each image's path.
        window: The CT window as (centre, width) in Hounsfield units, in place of one chosen from the data.
        quiet: Whether to print nothing.

    Returns:
        The findings, and each image's patient, group and status.

    Raises:
        QuanvexError: If no image can be read.

    Examples:
        >>> import quanvex as qx
        >>> set(qx.inspect("scans/", out="inspection", quiet=True).images["status"])
        {'ok'}
    """
    outputs = Outputs(Path(out).expanduser())
    outputs.require_replaceable("inspect.html", OPENING)
    outputs.require_replaceable("images.csv", ",".join(_COLUMNS) + "\n")
    reporter = Reporter(quiet=quiet)
    options = DataOptions.of(
        patient_pattern=patient_pattern,
        window=window,
        unit=unit,
        columns=columns,
        positive=positive,
        uncertain=uncertain,
    )
    dataset = load_dataset(data, options, labelled=False, reporter=reporter)
    require_ct(dataset, window)
    audit = Audit(dataset, checked_by(by))
    outputs.write("images.csv", as_csv(dataset.images[_COLUMNS]))
    page = outputs.write("inspect.html", inspection_page(audit))
    reasons = dataset.reasons(_MOST_REASONS, "images.csv")
    if not len(audit.readable):
        raise QuanvexError(f"No image can be read:\n{reasons}")
    findings = [*audit.findings(), f"Why images cannot be read:\n{reasons}"] if reasons else audit.findings()
    return Inspection(page, dataset.images[_COLUMNS], audit.counts(), findings)
