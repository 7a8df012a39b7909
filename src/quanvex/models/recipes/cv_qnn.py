"""Sonawane et al., "Parameter-Efficient Continuous-Variable Photonic Quantum Neural Networks ..."."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from quanvex.analysis import separable
from quanvex.circuits import BaseCircuit, PhotonicCircuit, cv_qnn
from quanvex.data.splits import PaperSplit
from quanvex.engines.fock import MAX_CUTOFF
from quanvex.errors import QuanvexError, unknown
from quanvex.models.backbones import backbone
from quanvex.models.fronts import front_training, normalised, photograph
from quanvex.models.layers import output_shape
from quanvex.models.plan import Blueprint, Branch, Plan, Tuning, dense, layer
from quanvex.models.recipe import (
    BatchSize,
    Choose,
    CircuitSetting,
    Epochs,
    FineTune,
    ImageSize,
    LearningRate,
    OptimiserSetting,
    Problem,
    Recipe,
    Settings,
    Weights,
    training_space,
)
from quanvex.training.settings import Training
from quanvex.training.thresholds import Decision, positive_class


class CvQnnSettings(Settings):
    SHAPE_THE_CIRCUIT = ("modes", "layer", "depth", "encoding", "squeezing", "readout")

    circuit: CircuitSetting | None = Field(None, description="Your own, on inputs in [0, 1]; none builds the paper's")
    modes: int = Field(4, ge=1, le=16, description="Modes; raised to one per class for more than two classes")
    layer: Literal["simplified", "full"] = Field("simplified", description="simplified, or full with squeezing")
    depth: int = Field(1, ge=1, le=8, description="Layers")
    encoding: Literal["displace-squeeze", "squeeze-displace"] = Field(
        "displace-squeeze", description="Order of the gates"
    )
    squeezing: float = Field(0.1, ge=0, le=2, description="Factor on the inputs that set the squeezing")
    readout: Literal["local", "global"] = Field("local", description="Photon number of mode 0, or its mean over modes")
    cutoff: int | None = Field(None, ge=2, le=MAX_CUTOFF, description="Fock cutoff; none is exact or converged")
    positive: Annotated[str, BeforeValidator(str)] | None = Field(
        None, description="The class to detect; none takes the one not named like normal, else the last"
    )
    sensitivity: float | None = Field(None, gt=0, le=1, description="Set the threshold for this on validation data")
    backbone: str = Field("mobilenetv1", description="Any timm model")
    weights: Weights = None
    image_size: ImageSize = 224
    fine_tune: FineTune = 1.0
    front_epochs: Epochs = Field(3, description="Passes that train the backbone under the Bayesian head")
    epochs: Epochs = 51
    batch_size: BatchSize = 64
    learning_rate: LearningRate = Field(0.01, description="For classical weights")
    circuit_learning_rate: LearningRate = Field(0.1, description="For the circuit's weights")
    optimiser: OptimiserSetting = "adam"


def plans(settings: CvQnnSettings, problem: Problem) -> dict[str, Plan]:
    classes, decision = len(problem.classes), _decision(settings, problem.classes)
    circuit = settings.circuit or _circuit(settings, classes)
    inputs, outputs = circuit.n_inputs, classes if decision is None else 1
    branch, width = _branch(settings, classes)
    assert branch.tuning is not None
    shared = settings.model_dump(
        include={"epochs", "batch_size", "learning_rate", "circuit_learning_rate", "optimiser"}
    )
    training = Training(**shared, clip=1.0, balanced=True, keep="auc")
    logits = [layer("OneLogit", positive=decision.positive)] if decision else []

    def plan(scaler: str, head: Blueprint) -> Plan:
        fitted = [layer("Components", width=width, count=inputs), layer(scaler, width=inputs)]
        return Plan(branches=[branch], fitted=fitted, head=head, training=training, decision=decision)

    def quantum(own: BaseCircuit) -> Plan:
        terms = [term for observable in own.observables for term in observable.terms]
        photons = all(term.factors[0][1] == "N" and term.coefficient > 0 for term in terms)
        counts = [layer("PhotonReadout", positive=decision.positive if decision else 1)]
        # Any other readout is no probability, and gets a linear layer.
        readout = counts if photons and own.n_outputs == outputs else dense(own.n_outputs, outputs) + logits
        return plan("MinMax", [layer("QuantumLayer", circuit=own.to_dict(), cutoff=settings.cutoff), *readout])

    if settings.cutoff and not isinstance(circuit, PhotonicCircuit):
        raise QuanvexError("A cutoff is for photonic circuits. Leave it out for qubits.")
    hidden = max(3, outputs)
    made = {
        "": quantum(circuit),
        "classical": plan(
            "Standardise", [*dense(inputs, hidden), layer("Tanh"), *dense(hidden, outputs), *logits]
        ),  # ANN-55
    }
    if unentangled := separable(circuit):
        made["separable"] = quantum(unentangled)
    head, own_training = branch.tuning.head, branch.tuning.training
    return made | {
        "linear": plan("Standardise", dense(inputs, outputs) + logits),  # ANN-17
        "bayesian": Plan(branches=[branch], head=head, training=own_training, decision=decision, reuses_head=True),
    }


def _decision(settings: CvQnnSettings, classes: list[str]) -> Decision | None:
    if len(classes) > 2:
        if settings.positive is not None or settings.sensitivity is not None or settings.readout == "global":
            raise QuanvexError(f"positive, sensitivity and readout are for two classes, but there are {len(classes)}.")
        return None
    if settings.positive is None:
        positive = positive_class(classes)
    elif settings.positive.casefold() in (names := [name.casefold() for name in classes]):
        positive = names.index(settings.positive.casefold())
    else:
        raise unknown("class", settings.positive, classes)
    return Decision(positive=positive, sensitivity=settings.sensitivity)


def _circuit(settings: CvQnnSettings, classes: int) -> PhotonicCircuit:
    modes = max(settings.modes, classes) if classes > 2 else settings.modes
    mean = " + ".join(f"{1 / modes} N{mode}" for mode in range(modes))
    return cv_qnn(
        modes,
        settings.depth,
        full=settings.layer == "full",
        squeeze_first=settings.encoding == "squeeze-displace",
        squeezing=settings.squeezing,
        blocks=max(4, classes),  # light only moves down the chain, so a mode without inputs would never see the image
        read=[f"N{mode}" for mode in range(classes)]
        if classes > 2
        else ["N0" if settings.readout == "local" else mean],
    )


def _branch(settings: CvQnnSettings, classes: int) -> tuple[Branch, int]:
    """The branch, and the number of features that it gives."""
    preprocessing = photograph(settings.image_size)
    network = backbone(
        settings.backbone, settings.weights, settings.image_size, trained_share=settings.fine_tune, rate_scale=0.2
    )
    width = output_shape([network], preprocessing.shape)[0]
    layers = [layer("Augment", shear=0.1), network, layer("SqueezeExcite", channels=width), layer("MeanPool")]
    head = [*normalised(width), layer("BayesianLinear", in_features=width, out_features=classes)]
    tuning = Tuning(layers=layers, head=head, training=front_training(settings.front_epochs, 32))
    return Branch(preprocessing=preprocessing, tuning=tuning), width


def space(choose: Choose, control: str) -> dict[str, Any]:
    if control not in ("", "separable"):
        return training_space(choose, [0.001, 0.003, 0.01, 0.03])
    return {
        "circuit_learning_rate": choose("circuit_learning_rate", [0.01, 0.03, 0.1, 0.3]),
        "layer": choose("layer", ["simplified", "full"]),
        "encoding": choose("encoding", ["displace-squeeze", "squeeze-displace"]),
        "squeezing": choose("squeezing", [0.05, 0.1, 0.3]),
    }


RECIPE = Recipe(
    "cv-qnn",
    "MobileNet features through a photonic network (Sonawane et al.)",
    CvQnnSettings,
    plans,
    space,
    PaperSplit(test=0.15, val=0.15, prefers_supplied=True),
    methods="The front end ended in a squeeze-and-excitation block and was trained under a Bayesian head. PCA "
    "reduced its features to one score per circuit input.",
)
