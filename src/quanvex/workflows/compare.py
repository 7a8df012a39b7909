"""Test models that trained anywhere against each other, from their predictions."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from quanvex.data.audit import Audit
from quanvex.data.positive import find_positive
from quanvex.data.samples import Samples
from quanvex.data.sources import DataSource
from quanvex.data.subgroups import checked_by, read_subgroups
from quanvex.errors import QuanvexError
from quanvex.files import as_json, claim_folder, require_claimable
from quanvex.images.intensity import Window
from quanvex.notes import Note, NoteKind
from quanvex.outputs import Outputs
from quanvex.reporting import figures
from quanvex.reporting.compared import ComparisonResult, comparison_sheet
from quanvex.reporting.exports import export
from quanvex.reporting.summary import SummaryRow, in_brief, in_full
from quanvex.stats.comparison import MARGIN, Comparison
from quanvex.study.contenders import Contender, line_up, read_contenders
from quanvex.study.request import PathText, checked_margin, checked_name
from quanvex.study.run import RunResult
from quanvex.workflows.dataset import dataset

Predicted: TypeAlias = PathText | pd.DataFrame | RunResult
_AGAINST = "Against the first"
_MARK = ".quanvex-compare"
_EXPORTS = "report/"


@dataclass(frozen=True, eq=False, repr=False)
class Compared:
    """What `compare` found. See there for an example.

    Attributes:
        report: The file `report.html`.
        result: The scores and the tests as typed values, with `verdict` and `cautions`.
    """

    report: Path
    result: ComparisonResult = field(repr=False)

    @property
    def comparisons(self) -> dict[str, Comparison]:
        """Return the paired test of the first model against each other, by the other's name."""
        return self.result.comparisons

    @property
    def results(self) -> dict[str, Any]:
        """Return the content of `results.json`."""
        return self.result.as_dict()

    @property
    def table(self) -> pd.DataFrame:
        """Return each model's scores with their intervals, and its test against the first, as numbers."""
        return in_full(self._rows, _AGAINST)

    @property
    def brief_table(self) -> pd.DataFrame:
        """Return the table that the command line prints, as text."""
        return in_brief(self._rows, _AGAINST)

    @property
    def _rows(self) -> list[SummaryRow]:
        models = self.result.field.models
        return [SummaryRow({"Model": model.name}, model.scores, self.comparisons.get(model.name)) for model in models]

    def __repr__(self) -> str:
        leaks = [f"The split of {name} leaks. {leak}" for name, leak in self.result.field.leaks.items()]
        return "\n".join([self.brief_table.to_string(index=False), *leaks, f"Report: {self.report}"])


def compare(
    data: DataSource,
    models: Mapping[str, Predicted] | Sequence[Predicted] | Predicted,
    *,
    out: PathText,
    folds: int | None = None,
    positive: str | None = None,
    margin: float | None = None,
    unit: str | None = None,
    columns: Mapping[str, str] | None = None,
    uncertain: str | None = None,
    by: str | Iterable[str] | None = None,
    patient_pattern: str | None = None,
    window: Window | None = None,
    skip_unreadable: bool = False,
    quiet: bool = False,
) -> Compared:
    """Test the first model against each other on the same held-out images, and write a report.

    A table has the column `image`, and `p_<class>` for each class, or one score for two classes, or `predicted`. It
    may have `seed`, `fold` and `model`. Folds are checked for shared patients and copies. If the unit is the volume or
    the patient, `image` names those.

    Args:
        data: As for `train`, and so are the arguments after `out`.
        models: Tables of predictions, as files or DataFrames, and runs. In a dictionary, the keys are their names.
            A single run, or a table with the column `model`, is compared within itself.
        out: The folder for `report.html`, `results.json`, and under `report/` the tables and figures.

    Returns:
        The scores and the tests.

    Examples:
        >>> import quanvex as qx
        >>> data = qx.dataset("scans/", quiet=True)
        >>> guesses = data.table[["image"]].assign(predicted="ring")
        >>> compared = qx.compare(data, {"first": "runs/first", "guess": guesses}, out="comparison")
        >>> print(compared.table["Accuracy, %"][1].round(1))
        33.3
    """
    folder, sources, share = Path(out).expanduser(), _by_name(models), checked_margin(margin)
    require_claimable(folder, _MARK)
    outputs = Outputs(folder)
    outputs.require_unedited("**/*")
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
    samples, named = Samples.of(found.audited()), checked_by(by)
    audited = samples.as_dataset()
    detected = find_positive(audited.classes, None if positive is None else str(positive))
    contenders = read_contenders(sources, samples, detected)
    result = ComparisonResult(
        line_up(contenders, samples, found.fold_count),
        audited.classes,
        None if detected is None else audited.classes[detected],
        share or _margin_of(contenders),
        [
            *(Note(NoteKind.DATA, text) for text in audited.notes),
            *(note for note in Audit(samples.dataset, named).notes() if note.outlives_the_splits),
        ],
        audited.reading.unit,
        read_subgroups(samples.dataset, samples.table, named),
    )
    claim_folder(folder, _MARK)
    for earlier in sorted(folder.glob(f"{_EXPORTS}*.*")):  # They may show models that are no longer compared.
        outputs.remove_if_ours(earlier.relative_to(folder).as_posix())
    outputs.write("results.json", as_json(result.as_dict()))
    with figures.style():
        page, tables, drawn = comparison_sheet(result)
        export(outputs, tables, drawn, _EXPORTS)
    return Compared(outputs.write("report.html", page), result)


def _by_name(models: Mapping[str, Predicted] | Sequence[Predicted] | Predicted) -> dict[str, Path | pd.DataFrame]:
    """Return each table or run under its name. Without one, that is the part of its path that tells it apart."""
    if isinstance(models, Mapping):
        names, given = [checked_name(name) for name in models], list(map(_as_source, models.values()))
    else:
        given = list(map(_as_source, models if isinstance(models, list | tuple) else [models]))
        names = _names_from_paths(given)
    if len(set(names)) < len(names) or not names:
        raise QuanvexError("Give one or more tables or runs, each under a name of its own.")
    return dict(zip(names, given, strict=True))


def _names_from_paths(sources: list[Path | pd.DataFrame]) -> list[str]:
    """Name each source by the part of its path that tells it apart, and number those whose names are still alike."""
    paths = [_path_parts(source, number) for number, source in enumerate(sources, start=1)]
    telling_parts = []
    for path in paths:
        other_paths = [other for other in paths if other is not path]
        telling_parts.append(_telling_part(path, other_paths))
    names = []
    for number, part in enumerate(telling_parts, start=1):
        if telling_parts.count(part) == 1:
            names.append(part)
        else:
            names.append(f"{part} {number}")
    return names


def _path_parts(source: Path | pd.DataFrame, number: int) -> tuple[str, ...]:
    if isinstance(source, pd.DataFrame):
        return (f"table {number}",)
    path = source.resolve()
    return path.with_suffix("").parts if path.is_file() else path.parts


def _telling_part(own: tuple[str, ...], others: list[tuple[str, ...]]) -> str:
    """Return the last part of a path that the others lack there, as `a` for `a/predictions` beside `b/predictions`."""
    for back in range(1, len(own) + 1):
        if all(other[-back:] != own[-back:] for other in others):
            return own[-back]
    return own[-1]


def _as_source(given: object) -> Path | pd.DataFrame:
    if isinstance(given, RunResult):
        return given.path
    if isinstance(given, str | os.PathLike):
        return Path(given).expanduser()
    if isinstance(given, pd.DataFrame):
        return given
    raise QuanvexError(f"Predictions are a table's path, a DataFrame or a run, but got a {type(given).__name__}.")


def _margin_of(contenders: Sequence[Contender]) -> float:
    return next((contender.run.margin for contender in contenders if contender.run), MARGIN)
