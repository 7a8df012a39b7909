"""The answers to two questions: did the circuit help, and is this the best model?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from quanvex.errors import listing
from quanvex.stats.comparison import (
    BETTER,
    EQUIVALENT,
    INCONCLUSIVE,
    LEAST_SEEDS,
    WORSE,
    Comparison,
    Contrast,
    compare,
    hardest,
    points,
)
from quanvex.study.member import ScoredModel

Outcome = Literal["helped", "hurt", "equivalent", "inconclusive"]

NO_VERDICT = "No verdict."


@dataclass(frozen=True)
class Verdict:
    """What an experiment says of its quantum model. As text, it is the answer about the circuit and its reason.

    Attributes:
        circuit: "helped", "hurt", "equivalent" or "inconclusive", from the comparison with the twin. It is None for a
            model without one, such as a classical baseline.
        answer: That, as a short answer to "did the circuit help?".
        reason: The figures behind it.
        best: The name of the member with the highest balanced accuracy.
        best_answer: A short answer to "is this the best model?", from the comparisons with all controls.
        best_reason: The figures behind that.

    Examples:
        >>> import quanvex as qx
        >>> verdict = qx.Run.open("runs/first").experiments[0].verdict
        >>> verdict.circuit in ("helped", "hurt", "equivalent", "inconclusive")
        True
    """

    circuit: Outcome | None
    answer: str
    reason: str
    best: str
    best_answer: str
    best_reason: str

    def __str__(self) -> str:
        return f"{self.answer} {self.reason}"


def compare_with_controls(
    experiments: Sequence[Sequence[ScoredModel]], margin: float, least_seeds: int = LEAST_SEEDS
) -> list[dict[str, Comparison]]:
    """Test each experiment's first member against its others, with one correction for the whole run.

    The experiments share the error rate equally. Within one, its twins get half, and its other controls the rest.
    """
    contrasts = []
    for model, *controls in experiments:
        twins = sum(1 for control in controls if control.role == "twin")
        others = len(controls) - twins
        of_twins = 0.5 if twins and others else min(twins, 1)
        for control in controls:
            weight = of_twins / twins if control.role == "twin" else (1 - of_twins) / others
            contrasts.append(Contrast(model.predictions, control.predictions, weight))
    tests = iter(compare(contrasts, margin, least_seeds) if contrasts else [])
    return [{control.name: next(tests) for control in controls} for _, *controls in experiments]


def judge(
    members: Sequence[ScoredModel], comparisons: Mapping[str, Comparison], classes: Sequence[str], margin: float
) -> Verdict:
    """Judge the first member by its comparisons with the others."""
    model, *controls = members
    # A tie does not go to a circuit.
    best = max(members, key=lambda member: (round(member.balanced_accuracy, 12), not member.is_quantum))
    twins = [control for control in controls if control.role == "twin"]
    if not controls:
        reason = "It is a classical baseline, and each quantum model of its run is tested against it."
        return Verdict(None, "It has no circuit.", reason, best.name, NO_VERDICT, "")
    if not twins:
        reason = "That takes a twin: the same model with a classical layer in place of the circuit."
        on_the_best = _on_the_best(members, best, comparisons)
        if not all(comparison.judged for comparison in comparisons.values()):
            on_the_best = NO_VERDICT, f"{obstacle_to_a_verdict(model, classes)} {_highest(best)}"
        return Verdict(None, NO_VERDICT, reason, best.name, *on_the_best)
    twin = _hardest(twins, comparisons)
    if obstacle := obstacle_to_a_verdict(model, classes):
        reason = obstacle if model.predictions.absent_classes else f"{obstacle} {_gap(twin, comparisons)}"
        return Verdict("inconclusive", NO_VERDICT, reason, best.name, NO_VERDICT, _highest(best))
    return Verdict(
        *_on_the_circuit(model, twin, comparisons, margin), best.name, *_on_the_best(members, best, comparisons)
    )


def obstacle_to_a_verdict(model: ScoredModel, classes: Sequence[str]) -> str | None:
    """Say why no comparison of this model is judged, if none is."""
    predictions = model.predictions
    if predictions.absent_classes:
        absent = listing(classes[label] for label in predictions.absent_classes)
        return f"The test set has no sample of {absent}, so a model that neglects a class could seem the better one."
    if predictions.seeds < LEAST_SEEDS:
        return f"It takes {LEAST_SEEDS} seeds to tell a difference from the luck of training, not {predictions.seeds}."
    return None


def _on_the_circuit(
    model: ScoredModel, twin: ScoredModel, comparisons: Mapping[str, Comparison], margin: float
) -> tuple[Outcome, str, str]:
    test, reason = comparisons[twin.name], _gap(twin, comparisons)
    if test.verdict == BETTER:
        return "helped", "Yes, it helped.", f"{reason} That is not a quantum advantage: it ran on a classical computer."
    if test.verdict == WORSE:
        return "hurt", "No, it hurt.", reason
    if not (model.beats_chance or twin.beats_chance):
        reason += " Neither does detectably better than chance."
    if test.verdict == EQUIVALENT:
        return (
            "equivalent",
            "No, the two are equivalent.",
            f"{reason} That is within {100 * margin:g} points either way.",
        )
    reach = f"This data could have shown a difference of about {100 * test.detectable:.1f} points."
    if test.needs_seeds:
        reach += " The seeds differ, so more of them would settle more."
    return "inconclusive", "Inconclusive.", f"{reason} {reach}"


def _on_the_best(
    members: Sequence[ScoredModel], best: ScoredModel, comparisons: Mapping[str, Comparison]
) -> tuple[str, str]:
    model, *controls = members
    rival = _hardest(controls, comparisons)
    if comparisons[rival.name].verdict == WORSE:
        return f"No, {rival.name} is better.", _gap(rival, comparisons)
    rival = _hardest([control for control in controls if control.role != "ablation"] or controls, comparisons)
    if best is model and comparisons[rival.name].verdict == BETTER:
        return "Yes, of those trained beside it.", _gap(rival, comparisons)
    return "No control is detectably better.", f"{_highest(best)} {_gap(rival if best is model else best, comparisons)}"


def _hardest(controls: Sequence[ScoredModel], comparisons: Mapping[str, Comparison]) -> ScoredModel:
    closest = hardest(comparisons[control.name] for control in controls)
    return next(control for control in controls if comparisons[control.name] is closest)


def _highest(best: ScoredModel) -> str:
    return f"The highest score is {best.balanced_accuracy:.1%}, of {best.name}."


def _gap(control: ScoredModel, comparisons: Mapping[str, Comparison]) -> str:
    test = comparisons[control.name]
    against = f"its twin, {control.name}" if control.role == "twin" else control.name
    gap = (
        f"Against {against}, the model's balanced accuracy differs by {points(test.difference)} points "
        f"(95% interval {points(test.low)} to {points(test.high)})."
    )
    if test.judged and test.verdict == INCONCLUSIVE and (test.low > 0 or test.high < 0):
        return f"{gap} That does not survive the correction for the run's other comparisons."
    return gap
