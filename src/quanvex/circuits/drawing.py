"""A circuit as text."""

from quanvex.circuits.base import BaseCircuit, Gate

_WIDTH = 110
_MARKS = {"cx": ["●", "X"], "cz": ["●", "●"], "swap": ["╳", "╳"], "cswap": ["●", "╳", "╳"]}  # noqa: RUF001
_OPTICAL = {"displace": "D", "squeeze": "S", "beamsplit": "BS", "rotate": "R", "kerr": "K"}


def draw(circuit: BaseCircuit) -> str:
    """The wires, with time running to the right and going on below where it passes the width of a page."""
    columns: list[dict[int, str]] = []
    free = [0] * circuit.wires
    for gate in circuit.gates:
        span = range(min(gate.wires), max(gate.wires) + 1)
        place = max(free[wire] for wire in span)
        if place == len(columns):
            columns.append({})
        # Even lines are wires, and odd ones the gaps between them.
        columns[place] |= {line: "│" if line % 2 else "┼" for line in range(2 * span[0], 2 * span[-1])}
        columns[place] |= {2 * wire: label for wire, label in zip(gate.wires, _labels(gate), strict=True)}
        for wire in span:
            free[wire] = place + 1

    margin = len(str(circuit.wires - 1)) + 2
    names = [("" if line % 2 else f"{line // 2}: ").rjust(margin) for line in range(2 * circuit.wires - 1)]
    blocks = [names]
    for column in columns:
        size = max(map(len, column.values())) + 2
        if blocks[-1] != names and len(blocks[-1][0]) + size > _WIDTH:
            blocks.append(names)
        blocks[-1] = [text + column.get(at, "").center(size, "─ "[at % 2]) for at, text in enumerate(blocks[-1])]
    readout = "reads " + ", ".join(map(str, circuit.observables))
    return "\n\n".join([*("\n".join(map(str.rstrip, block)) for block in blocks), readout])


def _labels(gate: Gate) -> list[str]:
    if gate.name in _MARKS:
        return _MARKS[gate.name]
    angles = f"({', '.join(map(str, gate.angles))})" if gate.angles else ""
    if gate.name in _OPTICAL:
        return [_OPTICAL[gate.name] + angles, "BS"][: len(gate.wires)]
    if gate.name.startswith("cr"):
        return ["●", gate.name[1:].upper() + angles]
    return [gate.name.upper() + angles]
