"""Tables as CSV and LaTeX, figures as SVG and PDF, and an article that holds them all, for a manuscript."""

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.figure import Figure

from quanvex.files import as_csv
from quanvex.outputs import Outputs
from quanvex.plotting import saved
from quanvex.reporting.captions import figure_caption, table_caption
from quanvex.reporting.cells import as_numbers
from quanvex.reporting.latex import escaped, latex

_TEXT_WIDTH, _TALLEST = 4.7, 6.2  # in inches, in an ordinary article and with room for a caption
_PREAMBLE = r"""% Compile with: pdflatex supplement; bibtex supplement; pdflatex supplement; pdflatex supplement
\documentclass{article}
\usepackage{booktabs,graphicx}
\raggedbottom
\makeatletter
% Tables and figures do not float here, so a long table can go on over several pages.
\newcommand{\captionas}[2]{{\def\@captype{#1}\small\caption{#2}}}
\makeatother
\begin{document}
\sloppy"""


def export(
    outputs: Outputs, tables: Mapping[str, pd.DataFrame], figures: Mapping[str, Figure], folder: str = ""
) -> None:
    """Write the tables and figures among the `outputs`, or into a `folder` there whose name ends with a slash."""
    for name, table in tables.items():
        outputs.write(f"{folder}{name}.csv", as_csv(as_numbers(table)))
        outputs.write(f"{folder}{name}.tex", latex(table))
    for name, figure in figures.items():
        for kind in ("svg", "pdf"):
            outputs.write(f"{folder}{name}.{kind}", saved(figure, kind))


def supplement(title: str, methods: str, tables: Sequence[str], figures: Mapping[str, Figure]) -> str:
    """Return an article with the methods, these figures and tables under their captions, and the references."""
    lines = [
        _PREAMBLE,
        rf"\section*{{\raggedright Methods: {escaped(title)}}}",
        "\n\n".join(map(escaped, methods.split("\n\n"))),
        r"\section*{Figures}",
    ]
    for stem, figure in figures.items():
        width, height = figure.get_size_inches()
        scale = min(1, _TEXT_WIDTH / width, _TALLEST / height)
        lines += [
            r"\noindent\begin{minipage}{\linewidth}\centering",
            rf"\includegraphics[scale={scale:.2f}]{{{stem}.pdf}}",
            rf"\captionas{{figure}}{{{_caption(figure_caption(stem), stem)}\label{{figure:{stem}}}}}",
            r"\end{minipage}\par\bigskip",
        ]
    lines.append(r"\section*{Tables}")
    for stem in tables:
        caption = rf"\captionas{{table}}{{{_caption(table_caption(stem), stem)}\label{{table:{stem}}}}}"
        lines += [
            rf"\noindent\parbox{{\linewidth}}{{{caption}}}\par\nopagebreak\smallskip",
            rf"\input{{./{stem}}}\bigskip",
        ]
    return "\n".join([*lines, r"\nocite{*}\bibliographystyle{plain}\bibliography{references}", r"\end{document}", ""])


def _caption(text: str, stem: str) -> str:
    """Add the stem to a caption, since the checklists refer to it."""
    return rf"{escaped(text)} \textit{{({stem})}}"
