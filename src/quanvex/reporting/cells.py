"""The cells of tables. Each has rounded text for pages and LaTeX, and its numbers in full for CSV files."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pandas as pd

from quanvex.stats.comparison import Comparison, PairedTest, points
from quanvex.stats.resampling import Interval
from quanvex.stats.seeds import TTest

UNDEFINED = "undefined"

_NOT_IN_PER_CENT = {"mcc", "auc", "brier"}


@dataclass(frozen=True)
class Cell:
    """A number, or a number with its spread. In a CSV file, each of `numbers` gets a column of its own."""

    text: str
    numbers: Mapping[str, float | str | None]  # by what its column adds to the heading

    def __str__(self) -> str:
        return self.text


def score(interval: Interval, metric: str = "accuracy") -> Cell:
    """Show a score with its interval: in per cent, unless it is an MCC, an AUC or a Brier score."""
    in_per_cent = metric not in _NOT_IN_PER_CENT
    scale, unit = (100, ", %") if in_per_cent else (1, "")
    value, low, high = (_times(scale, end) for end in (interval.value, interval.low, interval.high))
    numbers = {unit: UNDEFINED if value is None else value, ", low": low, ", high": high}
    return Cell(interval.text(percent=in_per_cent), numbers)


def difference(value: float, low: float | None, high: float | None) -> Cell:
    """Show a difference between two shares, with any interval, in percentage points."""
    text = points(value)
    if low is not None and high is not None:
        text += f" ({points(low)} to {points(high)})"
    return Cell(text, {"": 100 * value, ", low": _times(100, low), ", high": _times(100, high)})


def lead(test: PairedTest | TTest) -> Cell:
    """Show the difference that a test found, with its interval."""
    return difference(test.difference, test.low, test.high)


def corrected_p(test: Comparison) -> Cell:
    """Show a comparison's p-value after Holm's correction, if it was judged."""
    return p_value(test.p_holm if test.judged else None)


def number(value: float | None, style: str = ",") -> Cell:
    """Show a number in a `style` of Python's `format`."""
    if value is None:
        return Cell(UNDEFINED, {"": UNDEFINED})
    return Cell(format(value, style), {"": value})


def percent(share: float, digits: int = 1) -> Cell:
    """Show a share from 0 to 1 in per cent."""
    return Cell(f"{share:.{digits}%}", {", %": 100 * share})


def share_of(count: int, total: int) -> Cell:
    """Show a count, and in brackets its share of a total."""
    return Cell(f"{count:,} ({count / total:.0%})", {"": count, ", %": 100 * count / total})


def p_value(p: float | None) -> Cell:
    """Show a p-value with three decimals."""
    if p is not None and p < 0.001:
        return Cell("< 0.001", {"": p})
    return number(p, ".3f")


def over_seeds(values: np.ndarray, *, in_per_cent: bool = True, digits: int = 2) -> Cell:
    """Show the mean of one value for each seed, and their standard deviation if there are several."""
    scale, unit, heading = (100, "%", ", %") if in_per_cent else (1, "", "")
    if not np.isfinite(values).all():
        return Cell(UNDEFINED, {heading: UNDEFINED})
    mean = scale * float(values.mean())
    if len(values) == 1:
        return Cell(f"{mean:.{digits}f}{unit}", {heading: mean})
    deviation = scale * float(values.std(ddof=1))
    return Cell(f"{mean:.{digits}f} ± {deviation:.{digits}f}{unit}", {heading: mean, ", deviation": deviation})


def shown(entry: object) -> str:
    """Return any entry of a table as people read it."""
    return f"{entry:,}" if isinstance(entry, Integral) else str(entry)


def as_frame(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table for Python, with the columns of its CSV file. Where a number is undefined, it is NaN."""
    columns = {}
    for heading, entries in table.items():
        has_numbers = any(isinstance(entry, Cell) for entry in entries)
        for name, values in as_numbers(entries.to_frame(heading)).items():
            columns[name] = pd.to_numeric(values, errors="coerce") if has_numbers else values.infer_objects()
    return pd.DataFrame(columns)


def as_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table that a spreadsheet can compute with. Plain text among cells stays in their first column."""
    columns = {}
    for heading, entries in table.items():
        endings = dict.fromkeys(ending for entry in entries if isinstance(entry, Cell) for ending in entry.numbers)
        first = next(iter(endings), "")
        rows = [entry.numbers if isinstance(entry, Cell) else {first: entry} for entry in entries]
        for ending in endings or [first]:
            columns[f"{heading}{ending}"] = pd.Series([row.get(ending) for row in rows], dtype=object)
    return pd.DataFrame(columns)


def _times(scale: float, value: float | None) -> float | None:
    return None if value is None else scale * value
