"""The model of Martis et al.: a backbone for each modality, whose features are joined and reduced for a circuit."""

import math
import re
from typing import Any

from pydantic import Field
from torch import nn

import quanvex as qx
from quanvex.circuits import BaseCircuit, zz_circuit
from quanvex.plans import (
    BatchSize,
    Branch,
    Choose,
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
    Tuning,
    WeightsFile,
    backbone,
    classical_control,
    dense,
    front_end_control,
    layer,
    listing,
    output_width,
    random_control,
    separable_control,
)
from quanvex.recipes.shared import (
    FED_TO_THE_CIRCUIT,
    front_descent,
    normalised,
    photograph,
    pooled_features,
    rate_and_batch_size,
)


def alone(modality: str) -> str:
    """Name the control that sees one modality alone."""
    return f"only-{modality}"


class FusionVqc(qx.Recipe):
    """A backbone per modality, SVD, a variational circuit and a dense head (Martis et al.).

    Examples:
        >>> import quanvex as qx
        >>> qx.recipes.FusionVqc(backbone="ct:vgg16+xray:resnet50").circuit.n_inputs
        5
    """

    methods = (
        "The pooled features were standardised and reduced by SVD to one score per circuit input. Dense layers of "
        "100, 50 and 20 units followed the circuit."
    )
    paper_split = PaperSplit(test=0.2)
    fuses = True

    circuit: BaseCircuit = Field(zz_circuit(), description="Takes one SVD score per input, in [pi - 1, pi]")
    backbone: str = Field(
        "resnet50",
        description="vgg16, vgg19, inceptionv3, xception, resnet50, repvgg or any timm model; or ct:vgg16+xray:repvgg",
    )
    weights: WeightsFile = None
    image_size: ImageSize = 224
    fine_tune: FineTune = 0.25
    front_epochs: Epochs = Field(4, description="Passes that fine-tune each backbone")
    mirror: bool = Field(True, description="Mirror images while fine-tuning; turn off if left and right matter")
    epochs: Epochs = Field(550, description="Most passes that train the circuit; 20 without gain end it")
    batch_size: BatchSize = 64
    learning_rate: LearningRate = 0.005
    optimiser: OptimiserName = "adam"

    def plan(self, problem: Problem) -> Plan:
        modalities = problem.modalities or [""]
        names, files = _by_modality(self.backbone, modalities), _by_modality(self.weights, modalities)
        missing = [modality for modality in modalities if modality not in names]
        if missing:
            raise qx.QuanvexError(f"The backbone setting names none for {listing(missing)}.")
        branches = [self._branch(problem, modality, names[modality], files.get(modality)) for modality in modalities]
        return self._quantum_plan(problem, branches)

    def controls(self, problem: Problem, plan: Plan) -> list[Member]:
        inputs, classes = self.circuit.n_inputs, len(problem.classes)
        outputs = max(self.circuit.n_outputs, inputs)  # A user's circuit with few outputs must not narrow its twin.
        # The circuit's inputs lie near pi, which would handicap a classical layer.
        standardised = plan.changed(fitted=[*self._reducer(plan.branches), layer(qx.nn.Standardise, inputs)])
        twin = standardised.changed(head=[*dense(inputs, outputs), layer(nn.Tanh), *_dense_layers(outputs, classes)])
        linear = standardised.changed(head=dense(inputs, classes))
        controls = [
            classical_control(plan, twin),
            *separable_control(plan),
            *random_control(plan),
            Member(name="linear", role="baseline", description=FED_TO_THE_CIRCUIT, plan=linear),
            *front_end_control(plan, classes),
        ]
        for modality, branch in zip(problem.modalities, plan.branches, strict=False):
            description = f"the quantum model on {modality} images alone"
            single = self._quantum_plan(problem, [branch])
            controls.append(Member(name=alone(modality), role="baseline", description=description, plan=single))
        return controls

    def search_space(self, choose: Choose, member: Member) -> dict[str, Any]:
        return rate_and_batch_size(choose, [0.001, 0.002, 0.005, 0.01, 0.02])

    def _quantum_plan(self, problem: Problem, branches: list[Branch]) -> Plan:
        to_angles = layer(qx.nn.MinMax, self.circuit.n_inputs, low=math.pi - 1, high=math.pi)
        return Plan(
            branches=branches,
            fitted=[*self._reducer(branches), to_angles],
            head=[
                layer(qx.nn.QuantumLayer, self.circuit),
                *_dense_layers(self.circuit.n_outputs, len(problem.classes)),
            ],
            learner=self.descent(balanced=not problem.paper_protocol, patience=20),
        )

    def _reducer(self, branches: list[Branch]) -> list[Layer]:
        width = sum(output_width(branch.layers, branch.preprocessing.shape) for branch in branches)
        return [layer(qx.nn.Standardise, width), layer(qx.nn.Components, width, count=self.circuit.n_inputs)]

    def _branch(self, problem: Problem, modality: str, name: str, weights: str | None) -> Branch:
        if not self.fine_tune:
            return pooled_features(name, self.image_size, weights, modality)
        preprocessing = photograph(self.image_size)
        network = backbone(name, self.image_size, weights=weights, trained_share=self.fine_tune, rate_scale=0.2)
        layers = [layer(qx.nn.Augment, mirror=self.mirror), network, layer(qx.nn.MeanPool)]
        width = output_width(layers, preprocessing.shape)
        head = [*normalised(width), *dense(width, len(problem.classes))]
        tuning = Tuning(layers=layers, head=head, learner=front_descent(self.front_epochs, 16))
        return Branch(preprocessing=preprocessing, modality=modality, tuning=tuning)


def _dense_layers(inputs: int, classes: int) -> list[Layer]:
    return dense(inputs, 100, 50, 20, classes)


def _by_modality(text: str | None, modalities: list[str]) -> dict[str, str]:
    """Read a setting that is one value for all modalities, or is written as `ct:value+xray:value`."""
    if text is None:
        return {}
    known = {modality.casefold(): modality for modality in modalities if modality}
    values = {}
    for part in text.split("+"):
        match = re.fullmatch(r"\s*(?P<modality>.+?)\s*:\s*(?P<value>.+?)\s*", part)
        if match is None or match["modality"].casefold() not in known:
            return dict.fromkeys(modalities, text)
        values[known[match["modality"].casefold()]] = match["value"]
    return values
