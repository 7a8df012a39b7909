"""Table 7 of Sonawane et al.: the loss's gradient with 1,024 features as inputs, and with 16 components."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd
import torch

import quanvex as qx
from quanvex.circuits import cv_qnn
from quanvex.papers import FAILED, HELD, NOT_SHOWN, Features, Gradients, Judgement, Section, cells, loss_gradients

BATCH = 64

_MODES, _CUTOFF, _INPUTS, _DRAWS = 4, 5, 1024, 10
_WIDE_VARIANCE, _NARROW_VARIANCE = 2.98e-63, 1.81e-5
_PLATEAU = 1e-6  # Gradients have vanished if their variance falls by this factor, and so their size by 1,000.
_NO_FALL = 0.1  # Above this factor they have plainly not.


class Plateau(NamedTuple):
    """The gradients under each encoding. The first wide one scales its squeezing as the model does."""

    wide: Gradients
    wide_unscaled: Gradients
    narrow: Gradients

    def judgement(self) -> Judgement:
        """Judge what the paper measured, and say what lies behind it in our reconstruction."""
        wide, narrow = self.wide_unscaled, self.narrow  # The paper names no scale for its squeezing.
        evidence = (
            f"a variance of {wide.variance:.1e} against {narrow.variance:.1e}. In our reconstruction the kept norm is "
            f"{wide.kept_norm:.0e}, and renormalised the variance is {wide.renormalised_variance:.1e}"
        )
        if wide.variance < _PLATEAU * narrow.variance:
            return Judgement(HELD, evidence)
        return Judgement(NOT_SHOWN if wide.variance < _NO_FALL * narrow.variance else FAILED, evidence)

    def section(self) -> Section:
        rows = [
            _row("1,024 inputs, two full layers", _WIDE_VARIANCE, self.wide),
            _row("the same, squeezing unscaled", _WIDE_VARIANCE, self.wide_unscaled),
            _row("16 inputs, one simplified layer", _NARROW_VARIANCE, self.narrow),
        ]
        text = (
            f"Gradients of the loss at cutoff {_CUTOFF}, in float64, on up to {BATCH} training images and over "
            f"{_DRAWS} draws of the weights. The 1,024 inputs are the front end's features, repeated if it has fewer, "
            "and pass through every kind of gate. Ours: the order of those gates, and the cross-entropy with the "
            "photon number as its logit. A gradient that returns once the state is renormalised was lost with the "
            "norm at the cutoff. That is a finding about our reconstruction: its size depends on the encoding, so a "
            "match with the paper's figure would not show that its own circuit lost norm."
        )
        return Section("Table 7: gradient variance", text, {"table-7": pd.DataFrame(rows)})


def measure_plateau(features: Features, squeezing: float) -> Plateau:
    repeated = features.front[:, torch.arange(_INPUTS) % features.front.shape[1]]
    lowest, highest = repeated.aminmax(dim=0)
    scaled = ((repeated - lowest) / (highest - lowest)).nan_to_num()
    wide, unscaled = (
        loss_gradients(through_every_gate(factor), _CUTOFF, scaled, features.labels, _DRAWS)
        for factor in (squeezing, 1)
    )
    narrow = loss_gradients(cv_qnn(squeezing=squeezing), _CUTOFF, features.fitted, features.labels, _DRAWS)
    return Plateau(wide, unscaled, narrow)


def through_every_gate(squeezing: float) -> qx.PhotonicCircuit:
    """Encode 1,024 inputs by rounds of all five kinds of gate, before two full layers."""
    modes = [[mode] for mode in range(_MODES)]
    one_round: list[tuple[str, Sequence[float], list[int]]] = [
        *(("squeeze", [squeezing, 1], wires) for wires in modes),
        *(("beamsplit", [1, 1], [mode, mode + 1]) for mode in range(_MODES - 1)),
        *(("rotate", [1], wires) for wires in modes),
        *(("displace", [1, 1], wires) for wires in modes),
        *(("kerr", [1], wires) for wires in modes),
    ]
    circuit, unused = qx.PhotonicCircuit(_MODES), list(qx.inputs(_INPUTS))
    while unused:
        for name, factors, wires in one_round:
            if unused:
                circuit.add(name, [factor * unused.pop(0) for factor in factors], wires)
    for gate in cv_qnn(_MODES, 2, full=True, blocks=1).gates[2:]:  # Its first two gates are its own encoding.
        circuit.add(gate.name, gate.angles, gate.wires)
    return circuit.expect("N0")


def _row(title: str, published: float, gradients: Gradients) -> dict[str, cells.Cell | str]:
    numbers = {
        "Paper's variance": published,
        "Variance": gradients.variance,
        "Mean size": gradients.mean_size,
        "Mean length": gradients.mean_length,
        "Kept norm": gradients.kept_norm,
        "Variance, renormalised": gradients.renormalised_variance,
    }
    return {"Circuit": title, **{heading: cells.number(number, ".3g") for heading, number in numbers.items()}}
