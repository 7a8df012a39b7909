"""The look of every figure, and a figure that shows itself in a notebook."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

# These are Okabe and Ito's colours, which readers with any kind of colour blindness can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
BLUE_TINT, ORANGE_TINT, GREY_TINT = "#DCEDF7", "#FBE7D7", "#F3F6FA"

_STYLE: Any = {
    "text.parse_math": False,  # Class names are the user's text.
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "quanvex",
    "pdf.fonttype": 42,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@contextmanager
def style() -> Iterator[None]:
    """Set the look of the figures that are drawn inside this context."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser sets the text, in its own fonts.
        yield


class StyledFigure(Figure):
    """A Matplotlib figure that keeps its look wherever it is saved. A notebook shows it without pyplot."""

    def savefig(self, *args: Any, **keywords: Any) -> None:
        with style():
            super().savefig(*args, **keywords)

    def _repr_svg_(self) -> str:
        return saved(self).decode()


def saved(figure: Figure, kind: str = "svg") -> bytes:
    """Return a figure as an "svg" or a "pdf" file. The same figure always gives the same bytes."""
    if engine := figure.get_layout_engine():  # While a figure has one, it is drawn twice for each format.
        with style():
            engine.execute(figure)
        figure.set_layout_engine(None)
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, metadata={"Creator": None, "Date" if kind == "svg" else "CreationDate": None})
    return buffer.getvalue()
