"""The experiments of Ajlouni et al.: two models by three optimisers, convergence, and statistics per epoch."""

from functools import partial
from typing import ClassVar

import numpy as np
import pandas as pd

from quanvex.data.dataset import Dataset
from quanvex.papers.findings import (
    FAILED,
    HELD,
    NOT_SHOWN,
    PAIR_TITLES,
    UNTESTED,
    Claim,
    Findings,
    Judgement,
    Section,
    four_ways,
)
from quanvex.papers.judging import beats, fewer_epochs, reaches
from quanvex.papers.measured import Measured, spread
from quanvex.papers.paper import Done, Paper, Setup, results_of
from quanvex.report import diagnostics, figures, tables
from quanvex.stats.comparison import ALPHA

_ACCURACY = 0.9807
_OPTIMISERS = {"sgd": "SGD", "adam": "Adam", "adaptive": "adaptive SGD"}
_MODELS = {"": "HQCNN", "cnn": "CNN"}

Runs = dict[str, tuple[Measured, Measured]]


class Adaptive(Paper):
    RECIPE = "adaptive-hqcnn"
    CITATION = 'Ajlouni et al., "Medical image diagnosis based on adaptive Hybrid Quantum CNN"'
    DATA = "the 7,023 images of the Kaggle brain set, and 106,541 of REMBRANDT"
    VARIED = ("optimiser",)
    QUICK: ClassVar = {"image_size": 16, "epochs": 4}

    def setups(self, dataset: Dataset) -> list[Setup]:
        self._optimisers = {name: self.both(["classical", "cnn"], optimiser=name) for name in _OPTIMISERS}
        return [setup for pair in self._optimisers.values() for setup in pair]

    def findings(self, done: Done) -> Findings:
        runs = results_of(self._optimisers, done)
        adaptive = runs["adaptive"]
        # As in the paper, one accuracy is the finishing line for all six: that of the CNN with plain SGD.
        lines = [own.outcome("cnn").curves("val_accuracy").mean(0).max() - 0.01 for own in runs["sgd"]]
        epochs = {
            (control, name): [own.epochs_to(line, control) for own, line in zip(pair, lines, strict=True)]
            for control in _MODELS
            for name, pair in runs.items()
        }
        proposed = epochs["", "adaptive"]
        trained = adaptive[0].experiment.plan.training.epochs
        sooner = partial(fewer_epochs, trained=trained)
        headline = pd.DataFrame(
            {"Model": f"{model}, {_OPTIMISERS[name]}", "Paper": f"{_ACCURACY:.2%}" * (pair is adaptive and not control)}
            | four_ways(
                *(own.score(control) for own in pair), *("" if control else own.score("classical") for own in pair)
            )
            for control, model in _MODELS.items()
            for name, pair in runs.items()
        )
        claims = [
            Claim.of(
                f"HQCNN with adaptive SGD reaches {_ACCURACY:.2%}",
                lambda own: reaches(_ACCURACY, own.estimate()),
                adaptive,
            ),
            Claim.of("It is more accurate than the CNN", lambda own: beats(own, "cnn"), adaptive),
            Claim("It converges in fewer epochs than the CNN", *map(sooner, proposed, epochs["cnn", "adaptive"])),
            Claim("It converges sooner with adaptive SGD than with SGD", *map(sooner, proposed, epochs["", "sgd"])),
            Claim("So does the CNN", *map(sooner, epochs["cnn", "adaptive"], epochs["cnn", "sgd"])),
            Claim.of("After the first fifth of training, HQCNN leads the CNN at every epoch", _leads, adaptive),
            Claim.of("An epoch on a CPU takes less time than the CNN's", _epoch_time, adaptive),
            Claim.of(
                "Our question: the circuit beats a convolution of like size",
                lambda own: beats(own, "classical"),
                adaptive,
            ),
        ]
        text = (
            "The classical control replaces the circuits by one convolution of their size. The CNN's layout is ours: "
            "the paper's has 14.75 million weights."
        )
        return Findings(
            Section("Accuracy", text, {"accuracy": headline}),
            claims,
            [_convergence(runs, epochs, lines), _per_epoch(runs)],
        )


def _leads(measured: Measured) -> Judgement:
    tests = measured.per_epoch_tests("cnn")
    tests = tests[len(tests) // 5 :]
    if all(test["p"] is None for test in tests):
        return Judgement(NOT_SHOWN, "a t-test needs several seeds")
    signs = [test["difference"] > 0 for test in tests if test["p"] is not None and test["p"] < ALPHA]
    ahead, behind = sum(signs), len(signs) - sum(signs)
    verdict = HELD if ahead == len(tests) else FAILED if behind else NOT_SHOWN
    return Judgement(verdict, f"of {len(tests)} epochs, significantly ahead in {ahead} and behind in {behind}")


def _epoch_time(measured: Measured) -> Judgement:
    ours, theirs = (measured.row(control)["seconds"]["per_epoch"] for control in _MODELS)
    weights = measured.row("cnn")["weights"]["head"]
    return Judgement(UNTESTED, f"{ours:.2f} s, against {theirs:.2f} s for a CNN of only {weights:,} weights")


def _convergence(runs: Runs, epochs: dict[tuple[str, str], list[np.ndarray]], lines: list[float]) -> Section:
    def count(own: np.ndarray) -> str:
        return "never" if own.min() > runs["sgd"][0].experiment.plan.training.epochs else spread(own, 1, "", 1)

    table = pd.DataFrame(
        {"Model": f"{model}, {_OPTIMISERS[name]}", "Weights": f"{pair[0].row(control)['weights']['head']:,}"}
        | {title: count(own) for title, own in zip(PAIR_TITLES, epochs[control, name], strict=True)}
        | {"Seconds per epoch": f"{pair[0].row(control)['seconds']['per_epoch']:.2f}"}
        for control, model in _MODELS.items()
        for name, pair in runs.items()
    )
    drawn = {}
    for at, title in enumerate(PAIR_TITLES):
        curves = {
            f"{model}, {_OPTIMISERS[name]}": pair[at].outcome(control).curves("val_accuracy")
            for control, model in _MODELS.items()
            for name, pair in runs.items()
        }
        drawn[f"convergence-{at + 1}"] = figures.bands(curves, f"Validation accuracy, {title.lower()}", percent=True)
    text = (
        f"Epochs to reach a validation accuracy of {lines[0]:.1%} under the paper's protocol and {lines[1]:.1%} kept "
        "apart, which is one point below the best of the CNN with SGD. A seed that never does counts one more than it "
        "trained; ± is the deviation over seeds. The paper gives 63 for HQCNN with adaptive SGD, 70 with SGD, and 100 "
        "for the CNN. Seconds are under its protocol, on the device that trained the run."
    )
    return Section("Convergence", text, {"convergence": table}, drawn)


def _per_epoch(runs: Runs) -> Section:
    made, drawn = [], {}
    for at, title in enumerate(PAIR_TITLES):
        tests = [
            {"control": _OPTIMISERS[name], "per_epoch": pair[at].per_epoch_tests("cnn")} for name, pair in runs.items()
        ]
        made.append(tables.seed_tests_per_epoch(tests).rename(columns={"Against": "Optimiser"}).assign(Split=title))
        if len(runs["adaptive"][at].experiment.seeds) > 1:
            drawn[f"effect-sizes-{at + 1}"] = diagnostics.effect_sizes(tests, f"Cohen's d, {title.lower()}")
    text = (
        "HQCNN's validation accuracy less the CNN's, with the same optimiser. These tests measure seed noise alone, "
        "and are not corrected for the number of epochs."
    )
    return Section("Statistics per epoch", text, {"per-epoch": pd.concat(made)}, drawn)
