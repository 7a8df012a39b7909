"""The answers on the report's first screen, in words."""

from quanvex.data.audit import CONFLICTING_LABELS, SIMILAR_IDS
from quanvex.data.shortcuts import SHORTCUT
from quanvex.models.recipes.fusion import ALONE
from quanvex.report.tables import Summary, points
from quanvex.stats.comparison import BETTER, WORSE
from quanvex.study.folder import Experiment, Member

_URGENT = (SHORTCUT, SIMILAR_IDS, CONFLICTING_LABELS)  # findings that the splits do not mend

CONTROLS = {
    "classical": "the circuit replaced by a classical layer of like size",
    "separable": "the circuit without its entangling gates, still reading every input",
    "linear": "logistic regression on what the circuit is fed",
    "cnn": "a classical convolutional network",
    "random": "the same circuit, frozen at its random starting weights",
    "bayesian": "the Bayesian head that the backbone was trained under, on all its features",
}


def described(control: str, member: Member) -> str:
    text = CONTROLS.get(control) or f"the quantum model on {control.removeprefix(ALONE)} images alone"
    if control == "linear" and member.plan.fitted and "Components" not in [own["layer"] for own in member.plan.fitted]:
        text = "logistic regression on all the features, before they are projected for the circuit"
    return "; ".join([text, *(f"{key} {value}" for key, value in member.shown.items())])


def rows_of(experiment: Experiment, rows: list[Summary]) -> list[Summary]:
    """The experiment's part of the summary's models or comparisons."""
    name = experiment.model, experiment.variant
    return [row for row in rows if (row["model"].partition(":")[0], row["variant"]) == name]


def hardest(comparisons: list[Summary]) -> Summary:
    """The one that is least in the model's favour."""
    return min(comparisons, key=lambda row: (row["verdict"] != WORSE, row["verdict"] == BETTER, row["difference"]))


def verdict(experiment: Experiment, summary: Summary) -> tuple[str, str]:
    """Did the quantum part help? A short answer, and the reason. It is yes only if every classical control lost."""
    rows = [
        row
        for row in rows_of(experiment, summary["comparisons"])
        if not experiment.controls[row["control"]].plan.circuits
    ]
    closest = hardest(rows)
    gap = (
        f"Against the {closest['control']} control, its balanced accuracy differs by {points(closest['difference'])} "
        f"points (95% interval {points(closest['low'])} to {points(closest['high'])})."
    )
    if closest["verdict"] == WORSE:
        return "No, it did worse.", gap
    if closest["verdict"] == BETTER:
        return (
            "On this data, it beat every classical control.",
            f"{gap} That is not a quantum advantage: it ran on a classical computer.",
        )
    reach = f"This data could have shown a difference of about {100 * closest['detectable']:.1f} points."
    if closest["low"] * closest["high"] > 0:
        gap += " With several controls compared, that is within chance."
    return "No detectable difference.", f"{gap} {reach}"


def cautions(experiments: list[Experiment], summary: Summary) -> list[str]:
    found = [*summary["notes"], *(line for line in summary["data"]["audit"] if any(words in line for words in _URGENT))]
    if summary["protocol"] != "paper":
        kept = "patient and no copy of an image" if summary["data"]["patients"] else "copy of an image"
        found.append(f"No {kept} that could be identified lies on both sides of a split, validation included.")
    if any(len(experiment.seeds) == 1 for experiment in experiments):
        found.append("With a single seed, the intervals leave out the luck of training.")
    for model in (own for own in summary["models"] if own["diverged"]):
        found.append(
            f"{model['model']} diverged midway {model['diverged']} times and kept an earlier epoch, so it may be weak."
        )
    if len(experiments) > 1:
        found.append("Several models or settings were scored on these test images: the best of them is flattered.")
    return [*found, f"{simulated(experiments)} This is research software, not a medical device."]


def simulated(experiments: list[Experiment]) -> str:
    noisy = any(own.plan.noise.given() for own in experiments)
    return f"All circuits were simulated, {'with the noise that their settings name' if noisy else 'without noise'}."
