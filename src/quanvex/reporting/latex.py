"""Text and tables for LaTeX. The tables need the booktabs package alone, and fit the line of an ordinary article.

Widths are estimated in ems of `\\footnotesize`, in which that line is about equally long at 10, 11 and 12 points.
"""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from quanvex.reporting.cells import shown

_LINE, _GAP, _MOST_LINES = 38.2, 0.9, 40  # The last is the most that one tabular may have, so that it fits a page.
_LONGEST_WORD, _PIECE = 16, 11  # A longer word may break after punctuation, and after so many letters.
_NARROW, _WIDE = set("fijlrtI.,:;!'()[] -"), set("mwMW%+=<>&#@")
_INTERVAL = re.compile(r"\([-+\d.%]+ to [-+\d.%]+\)")
_GREEK_NAMES = "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
_CAPITALS = "gamma delta theta lambda xi pi sigma phi psi omega"  # The others look like Latin letters.
_MATHEMATICS = {"→": r"\rightarrow", "±": r"\pm", "≤": r"\leq", "≥": r"\geq", "≈": r"\approx", "≠": r"\neq"}
_MATHEMATICS |= {"\N{MINUS SIGN}": "-", "\N{SUPERSCRIPT PLUS SIGN}": "^+", "\N{SUPERSCRIPT MINUS}": "^-"}
for _name in _GREEK_NAMES.split():
    _letter = unicodedata.lookup(f"GREEK SMALL LETTER {_name.replace('lambda', 'lamda')}")
    _MATHEMATICS[_letter] = f"\\{_name}"
    if _name in _CAPITALS.split():
        _MATHEMATICS[_letter.upper()] = f"\\{_name.capitalize()}"
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # After \\ or a rule, these would be read as options.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
    | {character: rf"\ensuremath{{{command}}}" for character, command in _MATHEMATICS.items()}
)


def escaped(text: str) -> str:
    """Return LaTeX that prints this text, whatever it holds. Lines may break within its long words."""
    words = [r"\allowbreak{}".join(piece.translate(_ESCAPES) for piece in _pieces(word)) for word in text.split(" ")]
    joined = re.sub(r"(?<![\w}-])-(?=\d)", "$-$", " ".join(words))
    joined = re.sub(r"-(?=-)", "-{}", joined)  # Two hyphens would print as a dash.
    return re.sub(r'(?<!\S)"([^"]*)"', r"``\1''", joined)


@dataclass(frozen=True)
class _Column:
    texts: Sequence[str]  # The first is the heading.

    @property
    def natural(self) -> float:
        """Return the width at which no cell but the heading takes a second line."""
        return max([self.least, *map(_width, self.texts[1:])])

    @property
    def least(self) -> float:
        """Return the width of the longest part that cannot be broken."""
        return max(_width(part) for text in self.texts for part in _unbreakable(text))


def latex(table: pd.DataFrame) -> str:
    """Write a table in small type. Cells wrap, and further columns or rows continue in a tabular below."""
    columns = [_Column([str(heading), *map(shown, entries)]) for heading, entries in table.items()]
    tabulars = [tabular for block in _blocks(columns) for tabular in _tabulars(block)]
    opening = r"{\footnotesize\setlength{\tabcolsep}{0.45em}%"
    return "\n".join([opening, "\\par\\medskip\n".join(tabulars) + r"\par}", ""])


def _blocks(columns: list[_Column]) -> Iterator[list[_Column]]:
    """Cut the columns into blocks that each fit a line. Every block begins with those that tell the rows apart."""
    names = columns[:1]
    if len(columns) > 2 and len(set(columns[0].texts)) < len(columns[0].texts):
        names = columns[:2]
    block = list(names)
    for column in columns[len(names) :]:
        if len(block) > len(names) and sum(part.least + _GAP for part in [*block, column]) - _GAP > _LINE:
            yield block
            block = list(names)
        block.append(column)
    if block:
        yield block


def _widths(block: list[_Column]) -> list[float]:
    """Give each column its least width, and share out the rest: first to the cells, and then to the headings."""
    widths = [column.least for column in block]
    of_cells = [column.natural for column in block]
    of_all = [max(column.natural, _width(column.texts[0])) for column in block]
    for wanted in (of_cells, of_all):
        room = max(0, _LINE - _GAP * (len(block) - 1) - sum(widths))
        lacking = [min(wish, 3 * _LINE) - width for wish, width in zip(wanted, widths, strict=True)]
        share = min(1, room / max(sum(lacking), 1e-9))
        widths = [width + share * lack for width, lack in zip(widths, lacking, strict=True)]
    return widths


def _tabulars(block: list[_Column]) -> Iterator[str]:
    widths = _widths(block)
    kinds = "".join(f"p{{{width:.1f}em}}" for width in widths)
    heading, *rows = zip(*(column.texts for column in block), strict=True)
    pages: list[list[tuple[str, ...]]] = [[]]
    lines = 0.0
    for row in rows:
        height = max(math.ceil(_width(text) / width * 1.15 - 0.15) for text, width in zip(row, widths, strict=True))
        if lines + height > _MOST_LINES and pages[-1]:
            pages.append([])
            lines = 0
        pages[-1].append(row)
        lines += max(height, 1) + 0.2
    wraps = [column.natural > width + 0.01 for column, width in zip(block, widths, strict=True)]
    between = "\n\\addlinespace[2pt]\n" if any(wraps) else "\n"
    for page in pages:
        body = [_row(heading, wraps), r"\midrule", between.join(_row(row, wraps) for row in page)]
        opening = rf"\noindent\begin{{tabular}}{{@{{}}{kinds}@{{}}}}"
        yield "\n".join([opening, r"\toprule", *body, r"\bottomrule", r"\end{tabular}"])


def _row(texts: Sequence[str], wraps: Sequence[bool]) -> str:
    """Write a row. In a column that `wraps`, every interval has a line of its own."""
    cells = []
    for text, is_wrapped in zip(texts, wraps, strict=True):
        cell = escaped(text)
        if _INTERVAL.search(text) and text.count(" ") == 3:
            cell = cell.replace(" to ", "~to~").replace(" (", r"\newline (" if is_wrapped else " (")
        cells.append(rf"\raggedright {cell}" if " " in cell or r"\allowbreak" in cell else cell)
    return " & ".join(cells) + r" \tabularnewline"


def _pieces(word: str) -> list[str]:
    if len(word) <= _LONGEST_WORD:
        return [word]
    return re.findall(rf"[^\W_]{{0,{_PIECE}}}.", word, re.DOTALL)


def _unbreakable(text: str) -> list[str]:
    words = _INTERVAL.sub("", text).split(" ")
    return [*_INTERVAL.findall(text), *(piece for word in words for piece in _pieces(word))]


def _width(text: str) -> float:
    width = 0.1
    for place, letter in enumerate(text):
        is_minus = letter == "-" and text[place + 1 : place + 2].isdigit()
        if letter in _WIDE or is_minus or not letter.isascii():
            width += 0.95
        elif letter in _NARROW:
            width += 0.38
        else:
            width += 0.8 if letter.isupper() else 0.56
    return width
