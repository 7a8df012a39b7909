"""The model of Sonawane et al.: a MobileNet's features, reduced by PCA, through a photonic circuit."""

from typing import Any, Literal

from pydantic import Field, TypeAdapter, model_validator
from torch import nn

import quanvex as qx
from quanvex.circuits import BaseCircuit, cv_qnn
from quanvex.plans import (
    MAX_CUTOFF,
    BatchSize,
    Branch,
    Choose,
    Decision,
    Epochs,
    FineTune,
    ImageSize,
    Layer,
    LearningRate,
    Member,
    OptimiserName,
    PaperSplit,
    Plan,
    Problem,
    ReusedHead,
    Tuning,
    WeightsFile,
    backbone,
    classical_control,
    dense,
    layer,
    output_shape,
    output_width,
    random_control,
    separable_control,
)
from quanvex.recipes.shared import FED_TO_THE_CIRCUIT, front_descent, normalised, photograph, rate_and_batch_size

# Each epoch from end to end costs as much as one of the front end's, and wants its rate and batch size.
_END_TO_END_SETTINGS = {"epochs": 5, "batch_size": 32, "learning_rate": 0.002}


class CvQnn(qx.Recipe):
    """MobileNet features through a photonic network (Sonawane et al.).

    Examples:
        >>> import quanvex as qx
        >>> qx.recipes.CvQnn(modes=2, cutoff=10).layer
        'simplified'
    """

    methods = "The front end ended in a squeeze-and-excitation block, and was reduced to one score per circuit input."
    paper_split = PaperSplit(test=0.15, val=0.15, prefers_supplied=True)
    circuit_settings = ("modes", "layer", "depth", "encoding", "squeezing", "readout")

    circuit: BaseCircuit | None = Field(None, description="Your own, on inputs in [0, 1]; none builds the paper's")
    modes: int = Field(4, ge=1, le=16, description="Modes; raised to one per class for more than two classes")
    layer: Literal["simplified", "full"] = Field("simplified", description="simplified, or full with squeezing")
    depth: int = Field(1, ge=1, le=8, description="Layers")
    encoding: Literal["displace-squeeze", "squeeze-displace"] = Field(
        "displace-squeeze", description="Order of the gates"
    )
    squeezing: float = Field(0.1, ge=0, le=2, description="Factor on the inputs that set the squeezing")
    readout: Literal["local", "global", "homodyne"] = Field(
        "local", description="Photon number of mode 0, global for its mean over modes, or homodyne for each mode's X"
    )
    cutoff: int | None = Field(None, ge=2, le=MAX_CUTOFF, description="Fock cutoff; none is exact or converged")
    backbone: str = Field("mobilenetv1", description="Any timm model")
    weights: WeightsFile = None
    image_size: ImageSize = 224
    fine_tune: FineTune = 1.0
    end_to_end: bool = Field(False, description="Train the backbone together with the circuit, without the PCA")
    front_epochs: Epochs = Field(3, description="Passes that train the backbone under the Bayesian head")
    epochs: Epochs = 51
    batch_size: BatchSize = 64
    learning_rate: LearningRate = Field(0.01, description="For classical weights")
    circuit_learning_rate: LearningRate = Field(0.1, description="For the circuit's weights")
    optimiser: OptimiserName = "adam"

    @model_validator(mode="before")
    @classmethod
    def _suit_end_to_end(cls, settings: dict[str, Any]) -> dict[str, Any]:
        if TypeAdapter(bool).validate_python(settings.get("end_to_end", False)):
            return _END_TO_END_SETTINGS | settings
        return settings

    def plan(self, problem: Problem) -> Plan:
        classes, decision = len(problem.classes), self._decision(problem)
        circuit = self.circuit or self._circuit(classes)
        if self.cutoff and not isinstance(circuit, qx.PhotonicCircuit):
            raise qx.QuanvexError("A cutoff is for photonic circuits. Leave it out for qubits.")
        if _counts_photons(circuit) and circuit.n_outputs == (1 if decision else classes):
            readout = [layer(qx.nn.PhotonReadout, positive=decision.positive if decision else 1)]
        else:  # Any other readout is no probability.
            readout = _to_logits(circuit.n_outputs, classes, decision)
        middle = [layer(qx.nn.QuantumLayer, circuit, cutoff=self.cutoff), *readout]
        if self.end_to_end:
            return self._from_end_to_end([layer(nn.Sigmoid), *middle], circuit.n_inputs, decision)
        branch = self._branch(classes)
        width = output_width(branch.layers, branch.preprocessing.shape)
        return Plan(
            branches=[branch],
            fitted=[layer(qx.nn.Components, width, count=circuit.n_inputs), layer(qx.nn.MinMax, circuit.n_inputs)],
            head=middle,
            learner=self.descent(clip=1.0, balanced=True, keep="auc"),
            decision=decision,
        )

    def controls(self, problem: Problem, plan: Plan) -> list[Member]:
        classes, inputs, branch = len(problem.classes), plan.circuits[0].n_inputs, self._branch(len(problem.classes))
        assert branch.tuning is not None

        def in_place_of_the_circuit(layers: list[Layer]) -> Plan:
            if self.end_to_end:
                return self._from_end_to_end(layers, inputs, plan.decision)
            return plan.changed(fitted=[plan.fitted[0], layer(qx.nn.Standardise, inputs)], head=layers)

        hidden = max(3, classes)
        # These two are the paper's ANN-55 and ANN-17, which it names by their weights.
        ann_55 = [*dense(inputs, hidden), layer(nn.Tanh), *_to_logits(hidden, classes, plan.decision)]
        ann_17 = _to_logits(inputs, classes, plan.decision)
        return [
            classical_control(plan, in_place_of_the_circuit(ann_55)),
            *separable_control(plan),
            *random_control(plan),
            Member(
                name="linear", role="baseline", description=FED_TO_THE_CIRCUIT, plan=in_place_of_the_circuit(ann_17)
            ),
            Member(
                name="bayesian",
                role="baseline",
                description="the backbone as trained under a Bayesian head, with that head on all its features",
                plan=plan.changed(branches=[branch], fitted=[], head=branch.tuning.head, learner=ReusedHead()),
            ),
        ]

    def search_space(self, choose: Choose, member: Member) -> dict[str, Any]:
        if not member.plan.is_quantum or member.name == "random":
            return rate_and_batch_size(choose, [0.001, 0.003, 0.01, 0.03])
        return {
            "circuit_learning_rate": choose("circuit_learning_rate", [0.01, 0.03, 0.1, 0.3]),
            "layer": choose("layer", ["simplified", "full"]),
            "encoding": choose("encoding", ["displace-squeeze", "squeeze-displace"]),
            "squeezing": choose("squeezing", [0.05, 0.1, 0.3]),
        }

    def _decision(self, problem: Problem) -> Decision | None:
        if len(problem.classes) > 2:
            if self.readout == "global":
                raise qx.QuanvexError(f"The global readout is for two classes, but there are {len(problem.classes)}.")
            return None
        # The best threshold for balanced accuracy protects neither class, so it needs no name for the positive one.
        return Decision(positive=1 if problem.positive is None else problem.positive)

    def _circuit(self, classes: int) -> qx.PhotonicCircuit:
        modes = self.modes
        if classes > 2:
            modes = max(modes, classes)
        if self.readout == "homodyne":
            read = [f"X{mode}" for mode in range(modes)]
        elif classes > 2:
            read = [f"N{mode}" for mode in range(classes)]
        elif self.readout == "local":
            read = ["N0"]
        else:
            read = [" + ".join(f"{1 / modes} N{mode}" for mode in range(modes))]
        return cv_qnn(
            modes,
            self.depth,
            full=self.layer == "full",
            squeeze_first=self.encoding == "squeeze-displace",
            squeezing=self.squeezing,
            blocks=max(4, classes),  # Photons only move down the chain, so each mode that is read needs inputs.
            read=read,
        )

    def _from_end_to_end(self, last_layers: list[Layer], inputs: int, decision: Decision | None) -> Plan:
        """Put the front end and a learned projection before these layers, and train them all together."""
        branch = self._branch(2)
        width = output_width(branch.layers, branch.preprocessing.shape)
        head = [*branch.layers, *normalised(width), *dense(width, inputs), *last_layers]
        learner = self.descent(clip=1.0, balanced=True, keep="auc", schedule="cosine")
        return Plan(branches=[branch.changed(tuning=None)], head=head, learner=learner, decision=decision)

    def _branch(self, classes: int) -> Branch:
        preprocessing = photograph(self.image_size)
        network = backbone(
            self.backbone, self.image_size, weights=self.weights, trained_share=self.fine_tune, rate_scale=0.2
        )
        width = output_shape([network], preprocessing.shape)[0]
        layers = [layer(qx.nn.Augment, shear=0.1), network, layer(qx.nn.SqueezeExcite, width), layer(qx.nn.MeanPool)]
        head = [*normalised(width), layer(qx.nn.BayesianLinear, width, classes)]
        tuning = Tuning(layers=layers, head=head, learner=front_descent(self.front_epochs, 32))
        return Branch(preprocessing=preprocessing, tuning=tuning)


def _counts_photons(circuit: BaseCircuit) -> bool:
    """Say whether every output is a sum of photon numbers with positive factors."""
    terms = [term for observable in circuit.observables for term in observable.terms]
    return all(term.factors[0][1] == "N" and term.coefficient > 0 for term in terms)


def _to_logits(inputs: int, classes: int, decision: Decision | None) -> list[Layer]:
    """Return a linear readout. For two classes it has one output, as in the paper."""
    if decision is None:
        return dense(inputs, classes)
    return [*dense(inputs, 1), layer(qx.nn.OneLogit, positive=decision.positive)]
