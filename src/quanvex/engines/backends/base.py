"""What every backend does."""

import numpy as np

from quanvex.circuits import Circuit


class Backend:
    name: str

    def measure(self, circuit: Circuit, x: np.ndarray, w: np.ndarray, shots: int) -> np.ndarray:
        """(rows, outputs), from one run of `shots` for each row of `x`.

        Each output of the circuit is one Pauli product, and all can be read in the same basis.
        """
        raise NotImplementedError


def bases(circuit: Circuit) -> list[list[int]]:
    """The outputs of a circuit of single products, in groups that agree on each qubit's letter."""
    groups: list[tuple[dict[int, str], list[int]]] = []
    for output, observable in enumerate(circuit.observables):
        wanted = dict(observable.terms[0].factors)
        fitting = (
            own for own in groups if all(own[0].get(qubit, letter) == letter for qubit, letter in wanted.items())
        )
        if (group := next(fitting, None)) is None:
            groups.append(group := ({}, []))
        group[0].update(wanted)
        group[1].append(output)
    return [outputs for _, outputs in groups]
