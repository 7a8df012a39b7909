"""A circuit as text, and the layout that its figure shares."""

from quanvex.circuits.base import AMPLITUDES, BaseCircuit, Gate
from quanvex.errors import listing

CONTROL, SWAPPED = "●", "╳"  # noqa: RUF001

_MOST_OBSERVABLES = 32
_PAGE_WIDTH = 110  # in characters
_MARKS = {"cx": [CONTROL, "X"], "cz": [CONTROL] * 2, "swap": [SWAPPED] * 2, "cswap": [CONTROL, SWAPPED, SWAPPED]}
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
    for column in map(_text_by_line, columns_of(circuit)):
        width = max(map(len, column.values())) + 2
        has_gates = blocks[-1] != headings
        if has_gates and len(blocks[-1][0]) + width > _PAGE_WIDTH:
            blocks.append(list(headings))
        for line in range(len(headings)):
            filler = " " if line % 2 else "─"
            blocks[-1][line] += column.get(line, "").center(width, filler)

    paragraphs = ["\n".join(line.rstrip() for line in block) for block in blocks]
    paragraphs.append(readout_of(circuit))
    return "\n\n".join(paragraphs)


def readout_of(circuit: BaseCircuit) -> str:
    """Say what is read after the last gate, as in "reads Z0, Z1"."""
    return f"reads {listing(circuit.observables, _MOST_OBSERVABLES) or 'nothing'}"


def columns_of(circuit: BaseCircuit) -> list[list[Gate]]:
    """Place each gate as far left as it can go, and return the gates of each column."""
    columns: list[list[Gate]] = []
    first_free = [0] * circuit.wires
    for gate in circuit.gates:
        top, bottom = min(gate.wires), max(gate.wires)
        position = max(first_free[top : bottom + 1])
        if position == len(columns):
            columns.append([])
        columns[position].append(gate)
        for wire in range(top, bottom + 1):
            first_free[wire] = position + 1
    return columns


def _text_by_line(column: list[Gate]) -> dict[int, str]:
    texts = {}
    for gate in column:
        for line in range(2 * min(gate.wires), 2 * max(gate.wires)):
            texts[line] = "│" if line % 2 else "┼"
        for wire, label in zip(gate.wires, labels_of(gate), strict=True):
            texts[2 * wire] = label
    return texts


def labels_of(gate: Gate) -> list[str]:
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
        return [CONTROL, gate.name.removeprefix("c").upper() + angles]
    return [gate.name.upper() + angles]
