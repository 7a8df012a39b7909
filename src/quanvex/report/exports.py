"""Tables as CSV and LaTeX, and figures as SVG and PDF, for a manuscript."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from quanvex.files import private_folder, write, write_csv
from quanvex.report.figures import saved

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


def export(folder: Path, tables: Mapping[str, pd.DataFrame], figures: Mapping[str, Figure]) -> None:
    private_folder(folder)
    for name, table in tables.items():
        write_csv(folder / f"{name}.csv", table)
        write(folder / f"{name}.tex", latex(table))
    for name, figure in figures.items():
        for kind in ("svg", "pdf"):
            write(folder / f"{name}.{kind}", saved(figure, kind))
