"""The sentences of a report that say how far to trust it, and what its members are."""

from collections.abc import Iterable

from quanvex.circuits import BaseCircuit
from quanvex.errors import listing
from quanvex.models.saved import PRIVATE
from quanvex.reporting import cells
from quanvex.study.member import MemberResult
from quanvex.study.results import ExperimentResult
from quanvex.study.run import RunResult

CLEAN_AUDIT = "The audit found no copies, blank images or shortcuts."


def described(member: MemberResult) -> str:
    """Say what a control is, with any settings in which it differs from the model."""
    if not member.changed_settings:
        return member.description
    settings = ", ".join(f"{name} {value}" for name, value in member.changed_settings.items())
    return f"{member.description}, but with its own {settings}"


def beside_the_score(experiment: ExperimentResult, run: RunResult) -> list[str]:
    """Return what belongs next to the model's score: that of its front end, of the saved model, and its sensitivity."""
    model, front_end, lines = experiment.model, experiment.front_end, []
    decision = model.plan.decision
    positive = run.classes[decision.positive] if decision and decision.sensitivity else run.positive
    if positive:
        label = run.classes.index(positive)
        sensitivity, specificity = model.scores.sensitivity[label], model.scores.specificity[label]
        lines.append(
            f"Sensitivity to {positive} is {cells.score(sensitivity)}, and specificity {cells.score(specificity)}."
        )
    if front_end:
        lines.append(f"The front end alone scores {cells.score(front_end.scores.balanced_accuracy)}.")
    if model.saved_scores and len(experiment.seeds) > 1:
        saved = cells.score(model.saved_scores.balanced_accuracy)
        lines.append(f"The saved model, which is that of seed {experiment.seeds[0]}, scores {saved}.")
    return lines


def limits(run: RunResult) -> list[str]:
    """Say what the intervals leave out, where validation had too little, and what is private.

    The terminal prints these too.
    """
    lines = []
    if any(len(experiment.seeds) == 1 for experiment in run.experiments):
        lines.append("With a single seed, the intervals leave out the luck of training.")
    for experiment in run.experiments:
        model, decision = experiment.model, experiment.model.plan.decision
        if model.plan.shares_front_ends and len(experiment.seeds) > 1:
            lines.append(
                f"The seeds of {experiment.recipe} share each fold's front end, so the intervals leave out the luck of "
                "training it. The setting front_ends=per-seed includes that, at more time."
            )
        if model.plan.shares_random_weights and len(experiment.seeds) > 1:
            lines.append(
                f"The frozen layers of {experiment.recipe} have one draw of random weights for all seeds, so the "
                "intervals leave out its luck."
            )
        if model.plan.train_share < 1:
            lines.append(
                "Each share of the training patients is one draw for all seeds, whose luck the intervals leave out."
            )
        if model.plan.left_in:
            lines.append(
                f"A quantum layer of {experiment.recipe} could not be converted. It ran in "
                f"{' and '.join(model.plan.left_in)} as its authors wrote it, with any shots or noise of its own."
            )
        if any(layer.is_module and layer.arguments["same_start"] for layer in model.plan.head):
            lines.append(
                f"Every seed of {experiment.recipe} starts from the same weights, so the intervals leave out their "
                "luck. If those weights were ever trained on these images, its scores mean nothing."
            )
        if model.plan.shifts_classes and (unvalidated := _unvalidated(run)):
            lines.append(
                f"A validation set has no sample of {listing(unvalidated)}, so training samples stood in for that "
                "class in the calibration. Its probabilities may be off."
            )
        found = model.fewest_validation_positives
        if decision and decision.sensitivity and found is not None and found < decision.positives_needed:
            lines.append(
                f"Too few positives to be sure of a sensitivity of {100 * decision.sensitivity:g}%: that takes "
                f"{decision.positives_needed} patients with {run.classes[decision.positive]} in each fold's validation "
                f"set, and one has {found}. The threshold was extrapolated below them, at a cost in specificity."
            )
    if any(member.plan.is_private for experiment in run.experiments for member in experiment.members):
        lines.append(f"The folder model/ is private. {PRIVATE}")
    return list(dict.fromkeys(lines))


def _unvalidated(run: RunResult) -> list[str]:
    """Return the classes that some fold's validation set lacks."""
    validated = set.intersection(*(set(run.samples["label"].iloc[fold["val"]]) for fold in run.folds.values()))
    return [name for label, name in enumerate(run.classes) if label not in validated]


def cautions(run: RunResult) -> list[str]:
    """Return what a reader must know before taking the scores at their word."""
    lines = [*limits(run), *(note.text for note in run.notes)]
    lines += [finding.text for finding in run.audit if finding.outlives_the_splits]
    if run.protocol != "paper":
        kept = f"{run.patient_word} and no copy of an image" if run.patient_count else "copy of an image"
        lines.append(f"No {kept} that could be identified lies on both sides of a split, validation included.")
    for experiment in run.experiments:
        for member in experiment.members:
            if member.diverged:
                fault = f"diverged midway {member.diverged} times and kept an earlier epoch"
                lines.append(f"{member.label} {fault}, so it may be weak.")
    if len(run.experiments) > 1:
        lines.append(
            "Several models or settings were scored on these test images. The verdicts are corrected for their number, "
            "but the highest score is flattered."
        )
    return [*lines, f"{simulated(run.experiments)} This is research software, not a medical device."]


def patient_plural(run: RunResult) -> str:
    """Name the run's patients, or whatever stood in for them, as in "folders"."""
    plurals = [f"{word[:-1]}ies" if word.endswith("y") else f"{word}s" for word in run.stand_ins or ["patient"]]
    return " or ".join(plurals)


def patients(run: RunResult) -> str:
    """Count the run's patients, or whatever stood in for them, as in "54 folders"."""
    return f"{run.patient_count:,} {patient_plural(run)}"


def samples_used(run: RunResult) -> str:
    """Count the run's samples, as in "54 samples from 18 patients"."""
    samples = "samples" if run.images is None else f"{run.unit}s with {run.images:,} images"
    if run.unit == run.patient_word:
        return f"{len(run.samples):,} {samples}"
    source = f"from {patients(run)}" if run.patient_count else "without patient IDs"
    return f"{len(run.samples):,} {samples} {source}"


def parts_of_a_fold(run: RunResult) -> dict[str, str]:
    """Return the title of each part of a fold. Under a paper's protocol, the test set may validate too."""
    if all(fold["val"] == fold["test"] for fold in run.folds.values()):
        return {"train": "Training", "test": "Validation and test"}
    return {"train": "Training", "val": "Validation", "test": "Test"}


def sizes_of(circuit: BaseCircuit) -> str:
    """Count a circuit's wires, gates, inputs and weights."""
    return (
        f"{circuit.wires} {circuit.WIRE}s, {len(circuit.gates)} gates, {circuit.n_inputs} inputs and "
        f"{circuit.n_weights} weights"
    )


def simulated(experiments: Iterable[ExperimentResult]) -> str:
    plans = [experiment.model.plan for experiment in experiments]
    if not any(plan.is_quantum for plan in plans):
        return "No model here has a circuit."
    if any(plan.left_in for plan in plans):
        return "Quanvex simulated the circuits that it could convert."
    if backends := dict.fromkeys(grid.backend for plan in plans for grid in plan.measured):
        return (
            f"Variants with a backend were measured on {' and '.join(backends)}, on a grid. Any others were simulated."
        )
    if any(plan.noise.given() for plan in plans):
        return "All circuits were simulated, with the noise that their settings name."
    return "All circuits were simulated, without noise."


def remarks(experiment: ExperimentResult, classes: list[str]) -> list[str]:
    """Give the decision rules, kept norms and uncertainties of the members that have them."""
    lines = []
    for member in experiment.members:
        facts, norm, uncertainty = [], member.kept_norm, member.uncertainty
        if member.plan.decision or member is experiment.model:
            facts.append(member.rule.describe(classes))
        if member is experiment.model and (shares := member.shares) and len(shares) > 1:
            experts = zip(("the regression", "the poolings", "the CNNs"), shares, strict=False)
            facts.append(
                f"blends its experts by {listing(f'{share:.0%} for {name}' for name, share in experts)} on average"
            )
        if norm:
            facts.append(f"keeps {norm.mean:.1%} of the state's norm within its cutoff (at least {norm.least:.1%})")
        if uncertainty:
            right, wrong = cells.number(uncertainty.right, ".3f"), cells.number(uncertainty.wrong, ".3f")
            facts.append(f"has a posterior deviation of {right} when right and {wrong} when wrong")
        if facts:
            lines.append(f"{member.label} {', and '.join(facts)}.")
    return lines
