"""A circuit as text."""

from quanvex.circuits.base import AMPLITUDES, BaseCircuit, Gate
from quanvex.errors import listing

_MOST_OBSERVABLES = 32
_PAGE_WIDTH = 110  # in characters
_MARKS = {"cx": ["●", "X"], "cz": ["●", "●"], "swap": ["╳", "╳"], "cswap": ["●", "╳", "╳"]}  # noqa: RUF001
_PHOTONIC_LABELS = {"displace": "D", "squeeze": "S", "beamsplit": "BS", "rotate": "R", "kerr": "K"}


def draw(circuit: BaseCircuit) -> str:
    """Return a diagram in which time runs to the right, continued below where it would pass the width of a page.

    Line 2k of the diagram is wire k, and the odd lines are the gaps between wires.
    """
    margin = len(str(circuit.wires - 1)) + 2
    headings = [" " * margin] * (2 * circuit.wires - 1)
    for wire in range(circuit.wires):
        headings[2 * wire] = f"{wire}: ".rjust(margin)

    blocks = [list(headings)]
    for column in _columns(circuit):
        width = max(map(len, column.values())) + 2
        has_gates = blocks[-1] != headings
        if has_gates and len(blocks[-1][0]) + width > _PAGE_WIDTH:
            blocks.append(list(headings))
        for line in range(len(headings)):
            filler = " " if line % 2 else "─"
            blocks[-1][line] += column.get(line, "").center(width, filler)

    paragraphs = ["\n".join(line.rstrip() for line in block) for block in blocks]
    paragraphs.append(f"reads {listing(circuit.observables, _MOST_OBSERVABLES)}")
    return "\n\n".join(paragraphs)


def _columns(circuit: BaseCircuit) -> list[dict[int, str]]:
    """Place each gate as far left as it can go, and return each column's text by line."""
    columns: list[dict[int, str]] = []
    first_free = [0] * circuit.wires
    for gate in circuit.gates:
        top, bottom = min(gate.wires), max(gate.wires)
        position = max(first_free[top : bottom + 1])
        if position == len(columns):
            columns.append({})
        for line in range(2 * top, 2 * bottom):
            columns[position][line] = "│" if line % 2 else "┼"
        for wire, label in zip(gate.wires, _labels(gate), strict=True):
            columns[position][2 * wire] = label
        for wire in range(top, bottom + 1):
            first_free[wire] = position + 1
    return columns


def _labels(gate: Gate) -> list[str]:
    """Return what to write on each of the gate's wires."""
    if gate.name in _MARKS:
        return _MARKS[gate.name]
    if gate.name == AMPLITUDES:
        marks_below = ["Ψ" for _ in gate.wires[1:]]
        return [f"Ψ({gate.values_in_brief})", *marks_below]
    angles = f"({', '.join(map(str, gate.angles))})" if gate.angles else ""
    if gate.name in _PHOTONIC_LABELS:
        label = _PHOTONIC_LABELS[gate.name]
        return [label + angles, label] if len(gate.wires) == 2 else [label + angles]
    if gate.name.startswith("c"):
        return ["●", gate.name.removeprefix("c").upper() + angles]
    return [gate.name.upper() + angles]
