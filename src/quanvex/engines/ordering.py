"""Put a circuit's rotations in the order that keeps the state small for longest.

A rotation costs as much as the state is long, and the state doubles whenever a rotation flips it in a new direction.
Rotations that commute can change places. So all that fit the present state go first, and it doubles only when none is
left. In a shallow circuit of neighbouring gates, few rotations then meet the state at its full size.

Operators are given by their masks (flip, sign), which `program.py` defines. Sets of them are bit masks of positions.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

Masks = tuple[int, int]


def blockers(operators: Sequence[Masks]) -> list[int]:
    """Return, for each operator, the set of the earlier ones that it does not commute with."""
    flipped_by: dict[int, int] = defaultdict(int)  # for each index bit, the operators so far whose mask has it
    signed_by: dict[int, int] = defaultdict(int)
    sets = []
    for position, (flip, sign) in enumerate(operators):
        # Two operators anticommute if the flips of each meet the signs of the other an odd number of times in all.
        odd = 0
        for bit in set_bits(flip):
            odd ^= signed_by[bit]
            flipped_by[bit] |= 1 << position
        for bit in set_bits(sign):
            odd ^= flipped_by[bit]
            signed_by[bit] |= 1 << position
        sets.append(odd & ~(1 << position))
    return sets


def small_states_first(rotations: Sequence[Masks], spanned: int = 0) -> list[int]:
    """Return the positions of the rotations, in an order that gives the same state and doubles it late.

    The state has the bits of the mask `spanned` from the start.
    """
    blocked_by = blockers(rotations)
    # What is left of each waiting rotation's flip outside the span of the flips so far.
    directions = {position: flip & ~spanned for position, (flip, _) in enumerate(rotations)}
    waiting = (1 << len(rotations)) - 1
    order = []
    while directions:
        # Of the directions that the state can take next, choose the one that most rotations wait for.
        demand = Counter(directions.values())
        ready = [direction for position, direction in directions.items() if not blocked_by[position] & waiting]
        chosen = max(ready, key=demand.__getitem__) if all(ready) else 0
        for position, direction in list(directions.items()):
            directions[position] = min(direction, direction ^ chosen)  # clears the highest bit of `chosen`
            if not directions[position] and not blocked_by[position] & waiting:
                order.append(position)
                waiting ^= 1 << position
                del directions[position]
    return order


def set_bits(mask: int) -> Iterator[int]:
    """Yield the numbers of the bits that are set in `mask`, from the lowest."""
    return (bit for bit in range(mask.bit_length()) if mask >> bit & 1)
