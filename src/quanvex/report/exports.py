"""Tables as CSV and LaTeX, and figures as SVG and PDF, for a manuscript."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from quanvex.files import as_csv
from quanvex.outputs import Outputs
from quanvex.report.figures import saved

_ESTIMATE = r"^([+-]?[\d.]+)(%?) \((?:(\S+) to (\S+)|no interval)\)$"
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after \\ or a rule, these would be read as options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def latex(table: pd.DataFrame) -> str:
    """A tabular for the booktabs package."""
    header, *rows = (
        " & ".join(str(cell).translate(_LATEX) for cell in row) + r" \\" for row in [table.columns, *table.to_numpy()]
    )
    opening = rf"\begin{{tabular}}{{{'l' * len(table.columns)}}}"
    return "\n".join([opening, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])


def _numbers_apart(table: pd.DataFrame) -> pd.DataFrame:
    """A column of `value (low to high)` becomes three that a spreadsheet can compute with."""
    columns = {}
    for name, cells in table.items():
        parts = cells.astype(str).str.extract(_ESTIMATE)
        if name in ("Class", "Model", "Against") or parts[0].isna().all():
            columns[name] = cells
        else:
            title = f"{name}, %" if parts[1].eq("%").any() else name
            columns |= {title: parts[0].fillna(cells), f"{name}, low": parts[2], f"{name}, high": parts[3]}
    return pd.DataFrame(columns)


def export(
    outputs: Outputs, tables: Mapping[str, pd.DataFrame], figures: Mapping[str, Figure], folder: str = ""
) -> None:
    """Write the tables and figures among the `outputs`, or into a `folder` there whose name ends with a slash."""
    for name, table in tables.items():
        outputs.write(f"{folder}{name}.csv", as_csv(_numbers_apart(table)))
        outputs.write(f"{folder}{name}.tex", latex(table))
    for name, figure in figures.items():
        for kind in ("svg", "pdf"):
            outputs.write(f"{folder}{name}.{kind}", saved(figure, kind))
