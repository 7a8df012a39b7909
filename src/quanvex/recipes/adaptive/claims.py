"""The experiments of Ajlouni et al.: its models by their optimisers, convergence, and statistics per epoch."""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

import quanvex as qx
from quanvex.papers import (
    ALPHA,
    FAILED,
    HELD,
    NOT_SHOWN,
    PAIR_TITLES,
    UNTESTED,
    Claim,
    DataSummary,
    Judgement,
    Paper,
    Section,
    Setup,
    SetupKey,
    TrainedSetups,
    accuracy,
    beats,
    beside_twin,
    cells,
    diagnostics,
    fewer_epochs,
    figures,
    four_ways,
    reaches,
    tables,
)
from quanvex.recipes.adaptive.recipe import AdaptiveHqcnn

_ACCURACY, _TESTED = 0.9807, 1307
_CNN_WEIGHTS = 14_750_000
_LEAST_CNN_WEIGHTS = _CNN_WEIGHTS // 2  # A smaller CNN cannot stand in for the paper's.
_OPTIMISERS = {"plain-sgd": "SGD", "sgd": "SGD with momentum", "adam": "Adam", "adaptive": "adaptive SGD"}
_WHOLE = {"form": "whole", "grid": 2, "circuit": None, "depth": 1, "quantum_pooling": False}
_HQCNN, _CNN = AdaptiveHqcnn.name, "cnn"  # the members that the paper compares
_PROTOCOLS = dict(zip(["paper", "honest"], PAIR_TITLES, strict=True))


class _Model(NamedTuple):
    """One of the models that the paper trains with each optimiser."""

    title: str
    form: str
    member: str

    def result(self, trained: TrainedSetups, optimiser: str, protocol: str) -> qx.MemberResult:
        return trained[(self.form, optimiser), protocol].member(self.member)


_PATCH_MODEL, _WHOLE_MODEL = _Model("HQCNN", "patch", _HQCNN), _Model("HQCNN, whole image", "whole", _HQCNN)
_CNN_MODEL = _Model("CNN", "patch", _CNN)
_MODELS = (_PATCH_MODEL, _WHOLE_MODEL, _CNN_MODEL)


class Ajlouni(Paper):
    recipe = AdaptiveHqcnn
    citation = 'Ajlouni et al., "Medical image diagnosis based on adaptive Hybrid Quantum CNN"'
    data = "the 7,023 images of the Kaggle brain set, and 106,541 of REMBRANDT"
    protocol = "The paper splits its images 80/20. Under its protocol we take a supplied split, or else do the same."
    reconstructed = ("the kernel's gates are ours",)
    proposed = ("patch", "adaptive")
    varied = ("optimiser",)
    quick: ClassVar[dict[str, Any]] = {"image_size": 16, "epochs": 4}

    def setups(self, data: DataSummary) -> dict[SetupKey, Setup]:
        setups: dict[SetupKey, Setup] = {}
        for optimiser in _OPTIMISERS:
            setups |= self.both(("patch", optimiser), Setup(self.at(optimiser=optimiser), ["classical", _CNN]))
            setups |= self.both(("whole", optimiser), Setup(self.at(optimiser=optimiser, **_WHOLE), ["classical"]))
        return setups

    def claims(self, data: DataSummary, trained: TrainedSetups) -> list[Claim]:
        adaptive, whole = trained.pair(self.proposed), trained.pair(("whole", "adaptive"))
        race, of_cnn = _Race(trained), ["the CNN's layout is ours"]
        against_cnn = [
            Claim.of("HQCNN is more accurate than the CNN", lambda experiment: beats(experiment, _CNN), adaptive),
            race.claim("It converges in fewer epochs than the CNN", _PATCH_MODEL, _CNN_MODEL, "adaptive"),
            Claim.of("After the first fifth of training, HQCNN leads the CNN at every epoch", _leads, adaptive),
        ]
        weights = adaptive.paper.member(_CNN).weight_counts.head
        if weights < _LEAST_CNN_WEIGHTS:
            of_cnn = [f"our CNN has {weights:,} weights, and the paper's 14.75 million"]
            against_cnn = [claim.as_published([], is_testable=False) for claim in against_cnn]
        with_cnn = [
            race.claim("The CNN converges sooner with adaptive SGD than with SGD", _CNN_MODEL, _CNN_MODEL, "plain-sgd"),
            *against_cnn,
            Claim.of("An epoch on a CPU takes less time than the CNN's", _epoch_time, adaptive),
        ]
        return [
            Claim.of(f"HQCNN with adaptive SGD reaches {_ACCURACY:.2%}", _reaches_accuracy, adaptive),
            Claim.of(
                "So does its whole-image form, which has 9,160 weights for four classes", _reaches_accuracy, whole
            ),
            race.claim(
                "HQCNN converges sooner with adaptive SGD than with SGD", _PATCH_MODEL, _PATCH_MODEL, "plain-sgd"
            ),
            *(replace(claim, differences=of_cnn) for claim in with_cnn),
            Claim.question("does the circuit beat a convolution of like size?", beats, adaptive),
        ]

    def sections(self, data: DataSummary, trained: TrainedSetups) -> list[Section]:
        return [_accuracies(trained), _Race(trained).section(), _per_epoch(trained)]


def _accuracies(trained: TrainedSetups) -> Section:
    rows = []
    for model in _MODELS:
        for optimiser, title in _OPTIMISERS.items():
            pair = trained.pair((model.form, optimiser))
            if model.member == _HQCNN:
                ours = beside_twin(pair, accuracy)
            else:
                ours = four_ways(accuracy(pair.paper.member(_CNN)), accuracy(pair.honest.member(_CNN)))
            published = cells.percent(_ACCURACY, 2) if (model.member, optimiser) == (_HQCNN, "adaptive") else ""
            rows.append({"Model": f"{model.title}, {title}", "Paper": published, **ours})
    text = (
        "The paper describes a quantum layer on patches and one on the whole image. Of our readings, the second has "
        "its 9,160 weights when the image is shrunk to 2x2. Its SGD has no momentum. The classical control replaces "
        "the circuits by one convolution of their size. We saw none of the paper's tables, which hold its layouts, so "
        "the CNN is ours: the paper's has 14.75 million weights."
    )
    return Section("Accuracy", text, {"accuracy": pd.DataFrame(rows)})


def _reaches_accuracy(experiment: qx.ExperimentResult) -> Judgement:
    return reaches(_ACCURACY, _TESTED, experiment.model.scores.accuracy, experiment.model.per_seed("accuracy"))


def _leads(experiment: qx.ExperimentResult) -> Judgement:
    tests = experiment.seed_tests[_CNN].per_epoch
    tests = tests[len(tests) // 5 :]
    if all(test.p is None for test in tests):
        return Judgement(NOT_SHOWN, "a t-test needs several seeds")
    ahead, behind = (
        [test.p for test in tests if test.p is not None and test.p < ALPHA and sign * test.difference > 0]
        for sign in (1, -1)
    )
    if len(ahead) == len(tests):
        verdict = HELD
    elif min(behind, default=1) < ALPHA / len(tests):  # Among many epochs, some are behind by chance.
        verdict = FAILED
    else:
        verdict = NOT_SHOWN
    return Judgement(
        verdict, f"of {len(tests)} epochs, significantly ahead in {len(ahead)} and behind in {len(behind)}"
    )


def _epoch_time(experiment: qx.ExperimentResult) -> Judgement:
    ours, cnn = experiment.model.seconds.per_epoch, experiment.member(_CNN)
    theirs = f"{cnn.seconds.per_epoch:.2f} s for a CNN of only {cnn.weight_counts.head:,} weights"
    return Judgement(UNTESTED, f"{ours:.2f} s, against {theirs}")


class _Race:
    """Models race to a validation accuracy that one of them can reach: a point below its best with the paper's SGD."""

    def __init__(self, trained: TrainedSetups) -> None:
        self._trained = trained
        self._epochs_trained = self._curves(_PATCH_MODEL, "adaptive", "paper").shape[1]

    def _curves(self, model: _Model, optimiser: str, protocol: str) -> np.ndarray:
        return model.result(self._trained, optimiser, protocol).curves("val_accuracy")

    def _goal(self, model: _Model, protocol: str) -> float:
        return float(self._curves(model, "plain-sgd", protocol).mean(0).max() - 0.01)

    def _epochs(self, model: _Model, optimiser: str, protocol: str, goal: float) -> np.ndarray:
        """Return for each seed the first epoch that reaches the goal, or one past the last if none does."""
        reached = self._curves(model, optimiser, protocol) >= goal
        return np.where(reached.any(1), reached.argmax(1), self._epochs_trained) + 1.0

    def claim(self, text: str, winner: _Model, loser: _Model, of_loser: str) -> Claim:
        """Judge that one model with adaptive SGD reaches the other's goal before that does with its optimiser."""
        judgements = []
        for protocol in _PROTOCOLS:
            goal = self._goal(loser, protocol)
            ours, theirs = (
                self._epochs(winner, "adaptive", protocol, goal),
                self._epochs(loser, of_loser, protocol, goal),
            )
            judgements.append(fewer_epochs(ours, theirs, self._epochs_trained))
        return Claim(text, judgements[0], judgements[1])

    def section(self) -> Section:
        rows, drawn = [], {}
        for number, model in enumerate(_MODELS, start=1):
            for optimiser, title in _OPTIMISERS.items():
                result = model.result(self._trained, optimiser, "paper")
                row: dict[str, cells.Cell | str] = {"Model": f"{model.title}, {title}"}
                row["Weights"] = cells.number(result.weight_counts.head)
                for protocol, heading in _PROTOCOLS.items():
                    goal = self._goal(model, protocol)
                    epochs = self._epochs(model, optimiser, protocol, goal)
                    never = epochs.min() > self._epochs_trained
                    row[f"Goal, {heading.lower()}"] = cells.percent(goal)
                    row[heading] = "never" if never else cells.over_seeds(epochs, in_per_cent=False, digits=1)
                rows.append(row | {"Seconds per epoch": cells.number(result.seconds.per_epoch, ".2f")})
            curves = {title: self._curves(model, optimiser, "paper") for optimiser, title in _OPTIMISERS.items()}
            axis = f"Validation accuracy of {model.title}"
            drawn[f"convergence-{number}"] = figures.bands(curves, axis, percent=True)
        text = (
            "Epochs to reach the goal, which is one point below the best validation accuracy of the same model with "
            "SGD. A seed that never does counts one more than it trained; ± is the deviation over seeds. The paper "
            "gives 63 for HQCNN with adaptive SGD, 70 with SGD, and 100 for the CNN. The seconds and the figures are "
            "under its protocol, on the device that trained the run."
        )
        return Section("Convergence", text, {"convergence": pd.DataFrame(rows)}, drawn)


def _per_epoch(trained: TrainedSetups) -> Section:
    parts, drawn = [], {}
    for number, (protocol, heading) in enumerate(_PROTOCOLS.items(), start=1):
        experiments = {title: trained[("patch", optimiser), protocol] for optimiser, title in _OPTIMISERS.items()}
        tests = {title: experiment.seed_tests[_CNN] for title, experiment in experiments.items()}
        parts.append(tables.seed_tests_per_epoch(tests).rename(columns={"Against": "Optimiser"}).assign(Split=heading))
        if len(trained[Ajlouni.proposed, protocol].seeds) > 1:
            drawn[f"effect-sizes-{number}"] = diagnostics.effect_sizes(tests, f"Cohen's d, {heading.lower()}")
    text = (
        "HQCNN's validation accuracy less our CNN's, with the same optimiser. These tests measure seed noise alone, "
        "and are not corrected for the number of epochs."
    )
    return Section("Statistics per epoch", text, {"per-epoch": pd.concat(parts)}, drawn)
