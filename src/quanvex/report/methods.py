"""A methods paragraph, from what the run really did."""

from quanvex.data.reading import Reading, Window
from quanvex.data.splits import PAPER_NOTE
from quanvex.models.plan import Branch
from quanvex.models.recipes import RECIPES
from quanvex.report.tables import Summary
from quanvex.report.verdict import described
from quanvex.stats.resampling import RESAMPLES
from quanvex.study.folder import Experiment
from quanvex.training.settings import Training

_OPTIMISERS = {
    "adam": "Adam",
    "sgd": "SGD with momentum 0.9",
    "adaptive": "SGD with loss-driven momentum",
    "adaptive-printed": "SGD with loss-driven momentum in its printed form",
}
_KEPT = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "auc": "AUC", "loss": "loss"}


def methods(experiment: Experiment, summary: Summary, reading: Reading) -> str:
    data, plan = summary["data"], experiment.plan
    circuit = plan.circuit
    classes = ", ".join(f"{name} {count:,}" for name, count in data["classes"].items())
    patients = f" from {data['patients']:,} patients" if data["patients"] else " without patient IDs"
    apart = (
        "Following the paper's protocol, patients and copies were not kept apart"
        if summary["protocol"] == "paper"
        else f"All {'images of a patient and all ' * bool(data['patients'])}detected copies of an image were kept on "
        "one side of every split, including the validation split"
    )
    controls = [f"{name} ({described(name, member)})" for name, member in experiment.controls.items()]
    seeds, cut = ", ".join(map(str, experiment.seeds)), ""
    if plan.decision:
        aim = (
            "the best balanced accuracy"
            if plan.decision.sensitivity is None
            else f"a sensitivity of {plan.decision.sensitivity:.0%}"
        )
        cut = f", where the threshold was also chosen, for {aim}"
    cutoff = next((own["cutoff"] for own in plan.head if own.get("cutoff")), None)
    sentences = [
        f"We used {data['samples']:,} samples{patients} ({classes}), with {summary['splits']['method']}. {apart}.",
        *(note for note in summary["notes"] if note.startswith(PAPER_NOTE)),
        *(_front(branch, reading.window_of(branch.modality)) for branch in plan.branches),
        RECIPES[experiment.model].methods,
        f"The {experiment.model} model's circuit had {circuit.wires} {circuit.WIRE}s, {len(circuit.gates)} gates, "
        f"{circuit.n_inputs} inputs and {circuit.n_weights} weights, and was simulated with {plan.noise}"
        f"{f' at a Fock cutoff of {cutoff}' if cutoff else ''}.",
        f"It was trained {_training(plan.training)}, once for each of the seeds {seeds}.",
        f"Probabilities were calibrated on validation data{cut}.",
        f"The controls, on the same folds and seeds, were: {'; '.join(controls)}.",
        f"Intervals (95%) come from {RESAMPLES:,} resamples of whole patients or groups of copies.",
        "Each control was compared on balanced accuracy, paired by sample, with a standard error over groups and "
        "seeds, and Holm's correction.",
        f"We used Quanvex {summary['versions']['quanvex']} with PyTorch {summary['versions']['torch']}.",
    ]
    return " ".join(sentences)


def _front(branch: Branch, window: Window) -> str:
    shape = branch.preprocessing
    text = (
        f"{f'The {branch.modality} images' if branch.modality else 'Images'} were resized to {shape.size}x{shape.size}"
    )
    if shape.channels == 1:
        text += " in grey"
    if shape.stretch or window is None:
        text += " and scaled to [0, 1]"
    else:
        text += f", with one CT window (centre {window[0]:g} HU, width {window[1]:g} HU) mapped to [0, 1]"
    for layer in branch.layers:
        if layer["layer"] == "Backbone":
            share = layer.get("trained_share")
            state = f"with the last {share:.0%} of its weight tensors fine-tuned" if share else "frozen"
            text += f", then passed through the pretrained {layer['name']} ({state})"
    if branch.tuning:
        augmented = ", on augmented images," * (branch.tuning.layers[0]["layer"] == "Augment")
        text += f". The front end's trainable layers were trained in each fold{augmented} "
        text += _training(branch.tuning.training)
    return f"{text}."


def _training(training: Training) -> str:
    rates = f"learning rate {training.learning_rate:g}"
    rates += f", {training.circuit_learning_rate:g} for the circuit" if training.circuit_learning_rate else ""
    kept = "the last epoch" if training.keep == "last" else f"the epoch with the best validation {_KEPT[training.keep]}"
    return (
        f"with {_OPTIMISERS[training.optimiser]} ({rates}, batches of {training.batch_size}"
        f"{', classes weighted equally' * training.balanced}) for {'up to ' * bool(training.patience)}"
        f"{training.epochs} epochs, keeping {kept}"
    )
