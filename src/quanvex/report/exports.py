"""Tables as CSV and LaTeX, and figures as SVG and PDF, for a manuscript."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from quanvex.files import private_folder, write, write_csv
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


def export(folder: Path, tables: Mapping[str, pd.DataFrame], figures: Mapping[str, Figure]) -> None:
    private_folder(folder)
    for name, table in tables.items():
        write_csv(folder / f"{name}.csv", _numbers_apart(table))
        write(folder / f"{name}.tex", latex(table))
    for name, figure in figures.items():
        for kind in ("svg", "pdf"):
            write(folder / f"{name}.{kind}", saved(figure, kind))
