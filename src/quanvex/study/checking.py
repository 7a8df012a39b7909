"""What a study's runs on shuffled and on planted labels say of it."""

import functools
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from quanvex.errors import listing
from quanvex.models.saved import FORMAT
from quanvex.stats.comparison import Comparison, points
from quanvex.stats.resampling import Interval, interval
from quanvex.study.member import MemberResult
from quanvex.study.results import ExperimentResult
from quanvex.study.run import RunResult
from quanvex.study.verdict import obstacle_to_a_verdict

TEACHERS = 5
TEACHERS_TO_PASS = 3
CHANCE_LEVEL = 0.99

AT_CHANCE, ABOVE_CHANCE, BELOW_CHANCE = "at chance", "above chance", "below chance"

_LEAST_TRAVEL = 0.1  # in radians


@dataclass(frozen=True)
class Blank:
    """One member's balanced accuracy on shuffled labels, with its 99% interval."""

    label: str
    score: Interval
    chance: float

    @classmethod
    def of(cls, member: MemberResult) -> "Blank":
        score = interval(member.predictions.balanced_accuracy, level=CHANCE_LEVEL)
        return cls(member.label, score, member.predictions.chance)

    @property
    def outcome(self) -> str:
        if self.score.low is not None and self.score.low > self.chance:
            return ABOVE_CHANCE
        if self.score.high is not None and self.score.high < self.chance:
            return BELOW_CHANCE
        return AT_CHANCE


@dataclass(frozen=True)
class Answer:
    """The answer to one of a check's two questions."""

    passed: bool
    answer: str
    reasons: list[str]

    def __str__(self) -> str:
        return " ".join([self.answer, *self.reasons])


@dataclass(frozen=True, eq=False)
class CheckResult:
    """One experiment's run on shuffled labels, and its run on each teacher's labels."""

    shuffled: RunResult
    planted: list[RunResult]

    @property
    def title(self) -> str:
        return self.shuffled.experiments[0].title

    @property
    def experiments_on_planted(self) -> list[ExperimentResult]:
        """Return the experiment on each teacher's labels."""
        return [run.experiments[0] for run in self.planted]

    @functools.cached_property
    def blanks(self) -> list[Blank]:
        return [Blank.of(member) for member in self.shuffled.experiments[0].members]

    @property
    def helped(self) -> int:
        """Count the teachers on whose labels the verdict was "helped"."""
        return sum(1 for experiment in self.experiments_on_planted if experiment.verdict.circuit == "helped")

    @property
    def on_noise(self) -> Answer:
        """Say whether the study finds nothing where there is nothing."""
        above = [blank.label for blank in self.blanks if blank.outcome == ABOVE_CHANCE]
        below = [blank.label for blank in self.blanks if blank.outcome == BELOW_CHANCE]
        if above:
            cause = "Look for patients or copies on both sides of a split, or for a layer that sees the test labels."
            if self.shuffled.protocol == "paper":
                cause = "The paper's protocol puts one patient's images on both sides of its split."
            return Answer(False, "No.", [f"With shuffled labels, {listing(above)} scored above chance.", cause])
        reasons = ["With labels shuffled by patient, every member scored at chance."]
        if below:
            reasons = [
                f"With labels shuffled by patient, no member scored above chance. {listing(below)} scored below it, "
                "which a leak does not cause."
            ]
        return Answer(True, "Yes.", reasons)

    @property
    def on_an_effect(self) -> Answer:
        """Say whether the study finds an effect that was put there, and if not, why."""
        count = f'The verdict was "helped" on the labels of {self.helped} of {len(self.planted)} planted circuits.'
        if self.helped >= TEACHERS_TO_PASS:
            return Answer(True, "Yes.", [count])
        answer = "No: this model on this data could not have shown a quantum effect."
        return Answer(
            False,
            answer,
            [count, *_why_nothing_showed(self.experiments_on_planted, self.shuffled.classes, self.shuffled.margin)],
        )

    def as_dict(self) -> dict[str, Any]:
        """Return the content of `check.json`."""
        experiment = self.shuffled.experiments[0]
        teachers = [
            {"teacher": number, "circuit": standard.verdict.circuit}
            | {"balanced_accuracy": {member.name: member.balanced_accuracy for member in standard.members}}
            | {"against_twin": asdict(against_twin(standard))}
            for number, standard in enumerate(self.experiments_on_planted, start=1)
        ]
        members = [asdict(blank) | {"outcome": blank.outcome} for blank in self.blanks]
        return {
            "check": FORMAT,
            "model": experiment.recipe,
            "variant": experiment.variant,
            "simulated": True,
            "shuffled": asdict(self.on_noise) | {"level": CHANCE_LEVEL, "members": members},
            "planted": asdict(self.on_an_effect) | {"helped": self.helped, "teachers": teachers},
        }


def against_twin(experiment: ExperimentResult) -> Comparison:
    return experiment.comparisons[experiment.twin.name]


def _why_nothing_showed(standards: list[ExperimentResult], classes: list[str], margin: float) -> list[str]:
    """Give the causes that the runs' own figures point to."""
    for standard in standards:
        if obstacle := obstacle_to_a_verdict(standard.model, classes):
            return [obstacle]
    tests = [against_twin(standard) for standard in standards]
    models = [standard.model for standard in standards]
    score = np.mean([model.balanced_accuracy for model in models])
    lead = float(np.mean([test.difference for test in tests]))
    reasons = []
    alone = [standard.front_end.balanced_accuracy for standard in standards if standard.front_end]
    tunings = [record for model in models for front_end in model.tunings for record in front_end]
    learned = sum(model.beats_chance for model in models) >= TEACHERS_TO_PASS
    if learned and tunings and alone and np.mean(alone) >= score - margin:
        fit = np.mean([record.epochs[record.kept - 1].accuracy for record in tunings])
        reasons.append(
            f"Its front end learns the labels before any head starts: it fits {fit:.0%} of the training samples, and "
            f"alone scores {np.mean(alone):.1%} against the model's {score:.1%}. The circuit has nothing to add."
        )
    if not learned:
        reasons.append(
            f"The model did not learn the planted rules: it scored {score:.1%}. It needs more data or epochs."
        )
    elif lead < margin:
        reasons.append(
            f"Its twin learns such rules as well as it does: the circuit's mean lead was {points(lead)} points."
        )
    else:
        reach = 100 * np.mean([test.detectable for test in tests])
        reasons.append(
            f"The circuit's mean lead was {points(lead)} points, but these patients and seeds show only a lead of "
            f"about {reach:.1f} reliably."
        )
    travels = [model.circuit_travel for model in models if model.circuit_travel is not None]
    if travels and np.mean(travels) < _LEAST_TRAVEL:
        reasons.append(
            f"Training moved the circuit's weights by {np.mean(travels):.2f} rad. Try a higher circuit_learning_rate."
        )
    return reasons
