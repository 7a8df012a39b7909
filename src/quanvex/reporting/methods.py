"""A methods section, from what the run really did."""

from quanvex.models.plan import Plan
from quanvex.nn import QuantumLayer
from quanvex.notes import NoteKind
from quanvex.reporting import sentences
from quanvex.stats.comparison import LEAST_SEEDS
from quanvex.stats.resampling import RESAMPLES
from quanvex.study.member import MemberResult
from quanvex.study.results import ExperimentResult
from quanvex.study.run import RunResult
from quanvex.training.instances import describe_pooling


def methods(run: RunResult, experiment: ExperimentResult) -> str:
    """Write paragraphs on the data, the model, the controls and the statistics, with blank lines between them."""
    model, plan, seeds = experiment.model, experiment.model.plan, ", ".join(map(str, experiment.seeds))
    on_data = [
        _data(run),
        *(note.text for note in run.notes if note.kind != NoteKind.USER),
        *(finding.text for finding in run.audit if finding.kind == NoteKind.SIMILAR_IDS),
        on_the_share(plan),
    ]
    on_model = [
        experiment.methods,
        *(branch.describe(run.reading.window_of(branch.modality)) for branch in plan.branches),
        f"The head, with {model.weight_counts.head:,} trained weights, was: {plan.describe_head()}.",
        *_circuits(experiment.recipe, plan),
        f"The head was trained {plan.learner.describe()}, once for each of the seeds {seeds}.",
        describe_pooling(run.unit) if run.unit != "image" else "",
        plan.describe_answers(run.classes),
    ]
    on_controls = [
        "The controls had the same folds and seeds." if experiment.controls else "",
        *(_control(control, plan) for control in experiment.controls),
        *(_baseline(baseline) for baseline in experiment.baselines),
    ]
    on_analysis = [
        statistics_of(run),
        f"We used Quanvex {run.versions['quanvex']} with PyTorch {run.versions['torch']}.",
    ]
    paragraphs = (" ".join(filter(None, parts)) for parts in (on_data, on_model, on_controls, on_analysis))
    return "\n\n".join(filter(None, paragraphs))


def _data(run: RunResult) -> str:
    classes = ", ".join(f"{name} {count:,}" for name, count in run.class_counts.items())
    used = f"We used {sentences.samples_used(run)} ({classes}), with {run.split_method}."
    return f"{used} {on_separation(run)}"


def on_separation(run: RunResult) -> str:
    """Say what the two sides of a split never share."""
    if run.protocol == "paper":
        return "Following the paper's protocol, patients and copies were not kept apart."
    kept = "All detected copies"
    if run.patient_count:
        kept = f"All images of a {run.patient_word} and all detected copies"
    return f"{kept} of an image were kept on one side of every split, including the validation split."


def on_exclusions(run: RunResult) -> str:
    """Say what was left out on reading the data, if the run has a record of that."""
    if run.intake is None:
        return ""
    reasons = "; ".join(map(str, run.intake.left_out))
    return f"Some were left out on reading ({reasons})." if reasons else "No image was left out on reading."


def on_the_share(plan: Plan) -> str:
    """Say what share of the training data a model learned from, unless that was all."""
    if plan.train_share == 1:
        return ""
    return (
        f"In each fold, only {100 * plan.train_share:g}% of each class's training and validation groups were used, "
        "and at least one. The test samples were unchanged."
    )


def _control(control: MemberResult, of_model: Plan) -> str:
    plan, weights = control.plan, control.weight_counts
    text = f"The {control.role} {control.name} was {sentences.described(control)}."
    if plan.branches == of_model.branches:
        text += f" Its head was: {plan.describe_head()} ({weights.head:,} trained weights)"
    else:
        text += f" Its layers were: {plan.describe_layers()} ({weights.front + weights.head:,} trained weights)"
    if plan.without_circuit_rates().learner != of_model.without_circuit_rates().learner:
        text += f", trained {plan.learner.describe()}"
    return f"{text}."


def _baseline(baseline: MemberResult) -> str:
    plan, (branch,) = baseline.plan, baseline.plan.branches
    return (
        f"The baseline {baseline.name} was {plan.describe_head()} ({baseline.weight_counts.head:,} trained weights), "
        f"on the same folds and on images of {branch.preprocessing.size} pixels, trained {plan.learner.describe()}."
    )


def statistics_of(run: RunResult) -> str:
    """Describe a run's intervals and tests."""
    tests = sum(len(experiment.rivals) for experiment in run.experiments)
    return on_statistics(tests, run.margin, widened=len(run.folds) > 1, twins=True)


def on_statistics(tests: int, margin: float, *, widened: bool, twins: bool) -> str:
    """Describe the intervals, and so many paired tests. With `twins`, they lead to a verdict on a circuit."""
    text = (
        f"Scores are means over seeds, and AUC compares samples within a fold. Intervals (95%) come from {RESAMPLES:,} "
        "Bayesian bootstrap resamples of whole groups with a mid-p correction, and from the variance between seeds."
    )
    if widened:
        text += " They were widened for the dependence between folds."
    if not tests:
        return text
    weighting = ", with half the weight on the twins" if twins else ""
    text += (
        " Each control was compared on balanced accuracy and on AUC, paired by sample, with variances over groups and "
        f"seeds. Each metric's {tests} comparisons in the run were corrected by Holm's method{weighting}. Equivalence "
        f"was tested by two one-sided tests at 2.5%, with a margin of {100 * margin:g} points."
    )
    return f"{text} No verdict was given with fewer than {LEAST_SEEDS} seeds." if twins else text


def _circuits(model: str, plan: Plan) -> list[str]:
    """Write one sentence for each different circuit."""
    written: dict[str, str] = {}
    for layer in plan.layers:
        cutoff = layer.arguments.get("cutoff") if layer.is_a(QuantumLayer) else None
        how = str(layer.measured or f"simulated with {plan.noise}")
        if cutoff:
            how += f" at a Fock cutoff of {cutoff}"
        for circuit in layer.circuits:
            subject = "A further circuit" if written else f"The {model} model's circuit"
            written.setdefault(circuit.to_json(), f"{subject} had {sentences.sizes_of(circuit)}, and was {how}.")
    left = [f"A quantum layer ran in {library} as its authors wrote it." for library in plan.left_in]
    return [*written.values(), *left]
