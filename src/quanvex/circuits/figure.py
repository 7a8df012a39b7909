"""A circuit as a figure. Lengths are in points, and y grows downwards."""

import textwrap
from typing import Any, NamedTuple

from matplotlib.collections import LineCollection, PatchCollection
from matplotlib.patches import Circle, Patch, Rectangle

from quanvex.circuits.base import BaseCircuit, Gate
from quanvex.circuits.drawing import CONTROL, SWAPPED, columns_of, labels_of, readout_of
from quanvex.plotting import BLUE_TINT, GREY_TINT, ORANGE_TINT, StyledFigure, style

_WIDTH, _TALLEST = 450, 690  # This fits a page, and stays legible when it is shrunk to a column of text.
_MARGIN, _PITCH, _BOX, _GAP = 24, 25, 20, 5
_LETTER, _LONGEST_ANGLE = 3.9, 36  # These are the width of a letter of an angle, and the most letters.
_FILLS = {"x": ORANGE_TINT, "w": BLUE_TINT}
_KEY = {"reads inputs": ORANGE_TINT, "has weights": BLUE_TINT, "fixed": GREY_TINT}


class _Column(NamedTuple):
    gates: list[Gate]
    width: float


def circuit_figure(circuit: BaseCircuit) -> StyledFigure:
    """Draw a circuit on one page. A long one loses its angles, and then its end, which the figure says."""
    row_height = circuit.wires * _PITCH + 10
    most_rows = max(1, (_TALLEST - 50) // row_height)
    has_angles = len(_rows(circuit, has_angles=True)) <= most_rows
    rows = _rows(circuit, has_angles=has_angles)[:most_rows]
    lines = [f"It {readout_of(circuit)}."]
    if not has_angles:
        lines.append("The angles are left out.")
    if hidden := len(circuit.gates) - sum(len(column.gates) for row in rows for column in row):
        lines.append(f"Another {hidden:,} gates follow.")
    width = max(230, _MARGIN + 10 + max(sum(column.width for column in row) for row in rows))
    footer = textwrap.wrap(" ".join(lines), int(width / 4.6))
    bottom = len(rows) * row_height
    with style():
        canvas = _Canvas(width, bottom + 22 + 10 * len(footer))
        for number, row in enumerate(rows):
            canvas.draw_row(circuit, row, number * row_height + _PITCH / 2 + 2, has_angles=has_angles)
        canvas.draw_footer(bottom, footer)
        return canvas.finished()


def _rows(circuit: BaseCircuit, *, has_angles: bool) -> list[list[_Column]]:
    rows: list[list[_Column]] = [[]]
    free = _WIDTH - _MARGIN - 10.0
    for gates in columns_of(circuit):
        widths = [_box_width(*_texts(label, has_angles=has_angles)) for gate in gates for label in labels_of(gate)]
        column = _Column(gates, max(widths) + _GAP)
        if column.width > free:
            rows.append([])
            free = _WIDTH - _MARGIN - 10.0
        rows[-1].append(column)
        free -= column.width
    return rows


def _texts(label: str, *, has_angles: bool) -> tuple[str, str]:
    """Split a label such as `RY(pi*x0)` into the gate's name and its angles."""
    name, _, angles = label.partition("(")
    angles = angles.removesuffix(")").replace("pi", "π").replace("*", "·")
    if len(angles) > _LONGEST_ANGLE:
        angles = f"{angles[: _LONGEST_ANGLE - 1]}…"
    return name, angles if has_angles else ""


def _box_width(name: str, angles: str) -> float:
    if name in (CONTROL, SWAPPED):
        return 10
    return max(6 * len(name), _LETTER * len(angles)) + 6


def _fill(gate: Gate) -> str:
    kinds = {declaration.kind for angle in gate.angles for declaration in angle.declarations}
    return next((colour for kind, colour in _FILLS.items() if kind in kinds), GREY_TINT)


class _Canvas:
    """A figure that gathers its lines and shapes, since Matplotlib draws one collection far faster than many."""

    def __init__(self, width: float, height: float) -> None:
        self._figure, self._width = StyledFigure((width / 72, height / 72)), width
        self._axes = self._figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
        self._axes.set_axis_off()
        self._lines: list[list[tuple[float, float]]] = []
        self._marks: list[list[tuple[float, float]]] = []  # These lie above the shapes.
        self._shapes: list[Patch] = []

    def draw_row(self, circuit: BaseCircuit, row: list[_Column], top: float, *, has_angles: bool) -> None:
        for wire in range(circuit.wires):
            y = top + wire * _PITCH
            self._lines.append([(_MARGIN, y), (self._width - 4, y)])
            self._text(_MARGIN - 3, y, f"{circuit.WIRE[0]}{wire}", 7.5, ha="right")
        left = _MARGIN + 3.0
        for column in row:
            x = left + column.width / 2
            for gate in column.gates:
                self._draw_gate(gate, x, top, has_angles=has_angles)
            left += column.width

    def draw_footer(self, top: float, lines: list[str]) -> None:
        for place, (meaning, colour) in enumerate(_KEY.items()):
            self._shapes.append(Rectangle((6 + 76 * place, top), 8, 8, facecolor=colour))
            self._text(18 + 76 * place, top + 4, meaning, 7.5, ha="left")
        for place, line in enumerate(lines):
            self._text(6, top + 19 + 10 * place, line, 7.5, ha="left")

    def finished(self) -> StyledFigure:
        look: Any = {"edgecolor": "black", "linewidth": 0.7}
        fills = [shape.get_facecolor() for shape in self._shapes]
        self._axes.add_collection(LineCollection(self._lines, zorder=1, **look))
        self._axes.add_collection(PatchCollection(self._shapes, facecolor=fills, zorder=2, **look))
        self._axes.add_collection(LineCollection(self._marks, zorder=3, **look))
        return self._figure

    def _draw_gate(self, gate: Gate, x: float, top: float, *, has_angles: bool) -> None:
        heights = [top + wire * _PITCH for wire in gate.wires]
        if len(heights) > 1:
            self._lines.append([(x, min(heights)), (x, max(heights))])
        for y, label in zip(heights, labels_of(gate), strict=True):
            name, angles = _texts(label, has_angles=has_angles)
            if name == CONTROL:
                self._shapes.append(Circle((x, y), 2.5, facecolor="black"))
            elif name == SWAPPED:
                self._marks += [[(x - 4, y - 4), (x + 4, y + 4)], [(x - 4, y + 4), (x + 4, y - 4)]]
            elif gate.name == "cx":
                self._shapes.append(Circle((x, y), 5.5, facecolor="white"))
                self._marks += [[(x - 5.5, y), (x + 5.5, y)], [(x, y - 5.5), (x, y + 5.5)]]
            else:
                self._draw_box(x, y, name, angles, _fill(gate))

    def _draw_box(self, x: float, y: float, name: str, angles: str, fill: str) -> None:
        width = _box_width(name, angles)
        self._shapes.append(Rectangle((x - width / 2, y - _BOX / 2), width, _BOX, facecolor=fill))
        if angles:
            self._text(x, y - 4, name, 7.5)
            self._text(x, y + 5, angles, 6.5)
        else:
            self._text(x, y, name, 7.5)

    def _text(self, x: float, y: float, text: str, size: float, ha: str = "center") -> None:
        self._axes.text(x, y, text, fontsize=size, ha=ha, va="center_baseline", zorder=4)
