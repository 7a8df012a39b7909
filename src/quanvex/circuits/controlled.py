"""Any gate under any controls, as gates with at most one."""

import math

from quanvex.circuits.angles import Angle
from quanvex.errors import QuanvexError

MAX_CONTROLS = 8  # Each doubles the number of gates.

Instruction = tuple[str, list[Angle], list[int]]  # the arguments of `Circuit.add`

_PHASES = {"z": math.pi, "s": math.pi / 2, "t": math.pi / 4}
# Each of these is another gate between two changes of basis: the angle of the first, which the second undoes.
_TURNED = {
    "x": ("ry", -math.pi / 2, "z"),
    "y": ("rx", math.pi / 2, "z"),
    "h": ("ry", -math.pi / 4, "z"),
    "rx": ("ry", -math.pi / 2, "rz"),
}


def controlled_gates(name: str, angles: list[Angle], wires: list[int], controls: list[int]) -> list[Instruction]:
    """Return gates that apply this one where every control is |1>."""
    if not controls:
        return [(name, angles, wires)]
    if len(controls) > MAX_CONTROLS:
        raise QuanvexError(f"A gate takes at most {MAX_CONTROLS} controls, but {name} got {len(controls)}.")
    if name.startswith("c"):
        return controlled_gates(name.removeprefix("c"), angles, wires[1:], [*controls, wires[0]])
    if len(controls) == 1 and name not in ("s", "t"):
        return [(f"c{name}", angles, [*controls, *wires])]
    if name == "swap":
        back: Instruction = ("cx", [], wires[::-1])
        return [back, *controlled_gates("cx", [], wires, controls), back]
    if name in _PHASES:
        return controlled_gates("p", [Angle.of(_PHASES[name])], wires, controls)
    if name in _TURNED:
        turn, radians, inner = _TURNED[name]
        turned = controlled_gates(inner, angles, wires, controls)
        return [(turn, [Angle.of(radians)], wires), *turned, (turn, [Angle.of(-radians)], wires)]
    if name == "u":
        theta, phi, lam = angles
        parts = [("p", lam), ("ry", theta), ("p", phi)]
        return [gate for part, angle in parts for gate in controlled_gates(part, [angle], wires, controls)]
    (angle,), (*others, last) = angles, controls
    if name == "p":  # It is RZ with a phase of half its angle, which falls on the controls.
        return controlled_gates("rz", angles, wires, controls) + controlled_gates("p", [angle / 2], [last], others)
    # The two halves of RY or RZ cancel unless the last control flips the target between them.
    flip: Instruction = ("cx", [], [last, *wires])
    first, second = (controlled_gates(name, [half], wires, others) for half in (angle / 2, -angle / 2))
    return [*first, flip, *second, flip]
