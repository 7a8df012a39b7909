"""The sources of the methods that an experiment used, as BibTeX."""

import functools
import re
from collections.abc import Iterable, Iterator
from importlib.resources import files

from quanvex.circuits import PhotonicCircuit
from quanvex.models.plan import Plan
from quanvex.nn import Backbone, Committee, KernelMachine, QuantumLayer, Quanv2d, QuanvBank
from quanvex.study.results import ExperimentResult
from quanvex.study.run import RunResult
from quanvex.training.descent import Descent

_RECIPES = {"hqcnn": "khan", "adaptive-hqcnn": "ajlouni", "fusion-vqc": "martis", "cv-qnn": "sonawane"}
_RECIPES |= {"dressed": "mari", "qcnn": "hur", "qsvm": "havlicek"}
# For each pattern of timm's names, the paper that describes those networks.
_BACKBONES = {r".*dinov2": "oquab", r"resnet\d": "he", r"vgg\d": "simonyan", "inception_v3": "szegedy"}
_BACKBONES |= {
    "(legacy_)?xception": "chollet",
    "repvgg": "ding",
    "mobilenetv1": "howard2017",
    "mobilenetv3": "howard2019",
}

Citation = tuple[str, str]  # This is a key of `references.bib`, and what the work is cited for.


def citations(run: RunResult, experiment: ExperimentResult) -> dict[str, str]:
    """Return what each work is cited for, by its key."""
    cited = []
    if experiment.built_in in _RECIPES:
        cited.append((_RECIPES[experiment.built_in], "the model's design"))
    for member in [experiment.model, *experiment.rivals]:
        cited += [*_of_layers(member.plan), *_of_training(member.plan)]
    if run.unit != "image":
        cited.append(("pinheiro", "pooling the slices' logits"))
    cited += _of_statistics(run, experiment)
    cited += [("paszke", "PyTorch"), ("tejani", "the checklist CLAIM 2024"), ("collins", "the checklist TRIPOD+AI")]
    purposes: dict[str, str] = {}
    for key, purpose in cited:
        purposes.setdefault(key, purpose)
    return purposes


def bibtex(purposes: dict[str, str]) -> str:
    """Return these works' entries, each under a comment on what it is cited for."""
    return "\n".join(f"% For {purpose}.\n{_entries()[key]}\n" for key, purpose in purposes.items())


@functools.cache
def _entries() -> dict[str, str]:
    text = files(__package__).joinpath("references.bib").read_text(encoding="utf-8")
    return {entry.split("{")[1].split(",")[0]: entry for entry in text.strip().split("\n\n")}


def _of_layers(plan: Plan) -> Iterator[Citation]:
    for layer in plan.layers:
        if layer.is_a(Backbone):
            name = layer.arguments["name"]
            yield from ((key, "the backbone") for pattern, key in _BACKBONES.items() if re.match(pattern, name))
            yield "wightman", "timm, which built the backbone"
        if layer.is_a(Committee) and layer.arguments["members"] and layer.arguments["pixels"]:
            yield "he", "the front end's CNNs"
        if layer.origin is None and layer.kind == "SqueezeExcite":
            yield "hu", "the squeeze-and-excitation block"
        if layer.is_a(Quanv2d) or layer.is_a(QuanvBank):
            yield "henderson", "quanvolution"
        if layer.is_a(KernelMachine):
            yield "cortes", "support vector machines"
    if any(isinstance(circuit, PhotonicCircuit) for circuit in plan.circuits):
        yield "killoran", "photonic neural networks"
    if plan.is_private and any(layer.is_a(QuantumLayer) for layer in plan.head):
        yield "huang", "the projected quantum kernel"


def _of_training(plan: Plan) -> Iterator[Citation]:
    learners: Iterable[object] = [plan.learner, *(branch.tuning.learner for branch in plan.branches if branch.tuning)]
    for learner in learners:
        if not isinstance(learner, Descent):
            continue
        if learner.optimiser == "adam":
            yield ("loshchilov", "AdamW") if learner.weight_decay else ("kingma", "Adam")
        if learner.optimiser.startswith("adaptive"):
            yield "ajlouni", "the adaptive optimiser"
        if learner.perturbation and learner.perturbation.kind == "fgsm":
            yield "goodfellow", "training under FGSM"
        if learner.perturbation and learner.perturbation.kind == "pgd":
            yield "madry", "training under PGD"
    yield ("platt", "calibration") if plan.shifts_classes else ("guo", "temperature scaling")
    if plan.decision and plan.decision.sensitivity:
        yield "tong", "the threshold for a wanted sensitivity"


def _of_statistics(run: RunResult, experiment: ExperimentResult) -> Iterator[Citation]:
    yield "rubin", "the Bayesian bootstrap"
    yield "lancaster", "the mid-p correction"
    yield "delong", "the variance of the AUC"
    yield "obuchowski", "the variance of the AUC on clustered data"
    if len(run.folds) > 1:
        yield "bengio", "the dependence between folds"
    if experiment.rivals:
        yield "banerjee", "the interval of a difference"
        yield "holm", "the correction for several comparisons"
        yield "schuirmann", "the test of equivalence"
