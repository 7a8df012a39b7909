"""A model as data. A plan names its tasks and is saved with the weights, so a saved model needs no recipe."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from quanvex.circuits import BaseCircuit, Noise
from quanvex.data.preprocessing import Preprocessing
from quanvex.data.reading import Reading
from quanvex.errors import QuanvexError
from quanvex.images.intensity import Window
from quanvex.models.compiled import Precision, is_safe_in_bfloat16
from quanvex.models.layers import Layer, describe_in_turn
from quanvex.models.measured import MeasuredGrid
from quanvex.models.trust import Origin
from quanvex.nn import KernelMachine
from quanvex.training.blending import Blending
from quanvex.training.decisions import Decision
from quanvex.training.descent import Descent
from quanvex.training.learner import ReusedHead
from quanvex.training.perturbations import Perturbation
from quanvex.training.support_vectors import SupportVectors

_BESIDE_A_KERNEL_MACHINE = Descent(epochs=30, batch_size=32, learning_rate=0.002, schedule="cosine", balanced=True)


def _refuse_modules(value: Any) -> Any:
    kind = value if isinstance(value, type) else type(value)
    if issubclass(kind, torch.nn.Module):
        raise ValueError(f"a plan holds descriptions of layers: write layer({kind.__name__}, ...)")
    if isinstance(value, list):
        raise ValueError("this is a list within the list of layers: unpack it with *")
    return value


Layers = list[Annotated[Layer, BeforeValidator(_refuse_modules)]]


class _Value(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    def changed(self, **fields: Any) -> Self:
        """Return a copy with other values in these fields."""
        return type(self)(**dict(self) | fields)


class Tuning(_Value):
    """Layers of a branch that learn from a fold's labels before any head does, for the controls that share them too.

    Attributes:
        layers: The layers that stay in the model.
        head: The layers from their output to logits, under which they train.
        learner: How they train.
        per_seed: Whether each seed trains its own. Quanvex sets this from the setting `front_ends`.
    """

    layers: Layers
    head: Layers
    learner: Descent | Blending
    per_seed: bool = False

    def describe(self) -> str:
        """Return a sentence for the methods text."""
        how_often = "for each fold and seed" if self.per_seed else "once for each fold, for all seeds together"
        text = f"The front end's trained part was: {describe_in_turn(self.layers)}. It was trained {how_often}"
        if not isinstance(self.learner, Blending):
            text += f", under a head of its own ({describe_in_turn(self.head)})"
        return f"{text}, {self.learner.describe()}."


class Branch(_Value):
    """The part of a plan from one image of a sample to features.

    Attributes:
        preprocessing: How the image is resized. The layers get (N, channels, size, size) in [0, 1].
        modality: Which image of a case this branch takes, in a recipe that fuses.
        frozen: Layers that never train. They run once for each image, and their output is cached.
        storage: The type of that output in the cache. "int8" is for rounded `Tokens` before an `AttentionPool` or
            a `Committee`.
        mixed_precision: Whether a frozen backbone may run in bfloat16, if it is one that was measured to bear that.
        precision: The precision that it does run in. Quanvex sets this, whatever the recipe says.
        tuning: Layers after the frozen ones, which train before the head.
    """

    preprocessing: Preprocessing
    modality: str = ""
    frozen: Layers = []
    storage: Literal["float32", "int8"] = "float32"
    mixed_precision: bool = False
    precision: Precision = "float32"
    tuning: Tuning | None = None

    @property
    def layers(self) -> list[Layer]:
        """Return the frozen layers, and then the tuned ones."""
        return [*self.frozen, *self.tuning.layers] if self.tuning else self.frozen

    @property
    def origins(self) -> set[Origin]:
        """Return where the layers come from that are neither PyTorch's nor ours."""
        tuning_head = self.tuning.head if self.tuning else []
        return {layer.origin for layer in [*self.layers, *tuning_head] if layer.origin}

    def describe(self, window: Window | None) -> str:
        """Return sentences for the methods text. `window` is the one that CT was read through."""
        images = f"The {self.modality} images" if self.modality else "Images"
        text = f"{images} were {self.preprocessing.describe(window)}."
        if self.frozen:
            precision = ", with the backbone in bfloat16" if self.precision == "bfloat16" else ""
            text += f" They passed through layers that did not train{precision}: {describe_in_turn(self.frozen)}."
        return f"{text} {self.tuning.describe()}" if self.tuning else text


class Plan(_Value):
    """A model as data: branches, then fitted layers, then a head, and last a calibration that Quanvex adds.

    Attributes:
        branches: One for each image of a sample. The features of several are flattened and joined.
        fitted: Scalers and reducers, such as `qx.nn.Standardise`. Each is fitted to a fold's training rows through
            its method `fit`, without labels.
        head: The layers that end in one logit for each class. They train for each fold and seed.
        learner: How the head trains.
        decision: How a threshold is chosen, if there is to be one.
        calibration: Quanvex sets this. With "prevalence", the probabilities are calibrated to the data's, and the
            answer is the class whose probability is the largest multiple of it. With "temperature", as under a
            paper's protocol, the answer is the network's own.
        train_share: The share of each fold's training and validation groups that it learns from. Quanvex sets this.

    Examples:
        >>> import quanvex as qx
        >>> from quanvex.plans import Branch, Descent, Plan, Preprocessing, dense, layer
        >>> plan = Plan(
        ...     branches=[Branch(preprocessing=Preprocessing(size=2))],
        ...     head=[layer("Flatten"), layer("QuantumLayer", qx.circuits.ry_cx_circuit(4)), *dense(4, 2)],
        ...     learner=Descent(epochs=10, batch_size=32, learning_rate=0.01),
        ... )
        >>> plan.circuits
        [Circuit(qubits=4, gates=20, inputs=4, weights=8, outputs=4)]
    """

    branches: list[Branch] = Field(min_length=1)
    fitted: Layers = []
    head: Layers
    learner: Descent | ReusedHead | SupportVectors = Field(discriminator="kind")
    decision: Decision | None = None
    calibration: Literal["temperature", "prevalence"] = "temperature"
    train_share: float = 1.0

    @property
    def layers(self) -> list[Layer]:
        """Return the layers that a prediction passes through, of every stage."""
        return [*(layer for branch in self.branches for layer in branch.layers), *self.fitted, *self.head]

    @property
    def circuits(self) -> list[BaseCircuit]:
        """Return the circuits that a prediction passes through."""
        return [circuit for layer in self.layers for circuit in layer.circuits]

    @property
    def is_quantum(self) -> bool:
        """Say whether any layer runs a circuit."""
        return any(layer.has_circuit for layer in self.layers)

    @property
    def left_in(self) -> list[str]:
        """Return the libraries in which quantum layers run that could not be converted."""
        return sorted({library for layer in self.layers for library in layer.left_in})

    def require_converted(self, what: str) -> None:
        """Refuse `what`, such as noise, if it could not reach every quantum layer."""
        if self.left_in:
            raise QuanvexError(
                f"A quantum layer of this model runs in {' and '.join(self.left_in)}, where Quanvex cannot give it "
                f"{what}. qx.accelerate says why it could not be converted."
            )

    @property
    def is_private(self) -> bool:
        """Say whether the trained model holds single samples' features, as a kernel machine's support vectors are."""
        return any(layer.is_a(KernelMachine) for layer in self.layers)

    @property
    def noise(self) -> Noise:
        """Return the noise that the circuits were trained under."""
        levels: dict[str, Any] = {}
        for layer in self.layers:
            levels |= layer.noise
        return Noise(**levels)

    @property
    def measured(self) -> list[MeasuredGrid]:
        """Return the grids that a backend measured for it."""
        return [layer.measured for layer in self.layers if layer.measured]

    @property
    def origins(self) -> set[Origin]:
        """Return where the layers come from that are neither PyTorch's nor ours."""
        of_branches = {origin for branch in self.branches for origin in branch.origins}
        return of_branches | {layer.origin for layer in [*self.fitted, *self.head] if layer.origin}

    @property
    def descent(self) -> Descent:
        """Return the gradient descent that gave the head its weights, or for a kernel machine that of its baseline."""
        if isinstance(self.learner, SupportVectors):
            return _BESIDE_A_KERNEL_MACHINE
        if isinstance(self.learner, Descent):
            return self.learner
        assert self.branches[0].tuning is not None
        return self.branches[0].tuning.learner

    @property
    def shares_front_ends(self) -> bool:
        """Say whether some layers train once for all seeds."""
        return any(branch.tuning and not branch.tuning.per_seed for branch in self.branches)

    @property
    def shares_random_weights(self) -> bool:
        """Say whether some layers that never train have random weights, which are one draw for all seeds."""
        frozen = [layer for branch in self.branches for layer in branch.frozen]
        drawn = any(layer.trains_a_circuit or layer.kind.startswith(("Linear", "Conv")) for layer in frozen)
        return drawn or any(layer.frozen_seed is not None for layer in self.layers)

    @property
    def shifts_classes(self) -> bool:
        """Say whether the calibration has a shift for each class, as it always has under a threshold."""
        return self.calibration == "prevalence" or self.decision is not None

    def describe_layers(self) -> str:
        """List the layers that a prediction passes through."""
        fronts = [describe_in_turn(branch.layers) for branch in self.branches if branch.layers]
        if len(fronts) > 1:
            fronts = [" joined with ".join(f"[{front}]" for front in fronts)]
        return " → ".join([*fronts, self.describe_head()])

    def describe_head(self) -> str:
        """List the layers after the branches."""
        return describe_in_turn([*self.fitted, *self.head])

    def describe_answers(self, classes: list[str]) -> str:
        """Return sentences for the methods text, on how logits become probabilities and a class."""
        if self.decision:
            return f"Probabilities were calibrated on validation data. {self.decision.describe(classes)}"
        if self.calibration == "temperature":
            return "Probabilities were scaled by one temperature, fitted on validation data, which changes no answer."
        return (
            "Probabilities were calibrated on validation data, by one temperature and a shift for each class, to the "
            "prevalence in the fold's training and validation data. The answer was the class whose probability was "
            "the largest multiple of its prevalence."
        )

    def with_front_ends(self, *, per_seed: bool) -> Self:
        """Return the plan with tuned layers that each seed trains, or that all share."""
        branches = []
        for branch in self.branches:
            branches.append(
                branch.changed(tuning=branch.tuning.changed(per_seed=per_seed)) if branch.tuning else branch
            )
        return self.changed(branches=branches)

    def without_circuit_rates(self, *, keep_used: bool = False) -> Self:
        """Return the plan without its learners' rates for circuits, or only without those that no circuit uses."""

        def plain(learner: Descent, layers: list[Layer]) -> Descent:
            if keep_used and any(layer.trains_a_circuit for layer in layers):
                return learner
            return learner.model_copy(update={"circuit_learning_rate": None})

        branches = []
        for branch in self.branches:
            tuning = branch.tuning
            if tuning:
                tuning = tuning.changed(learner=plain(tuning.learner, tuning.layers + tuning.head))
            branches.append(branch.changed(tuning=tuning))
        learner = plain(self.learner, self.head) if isinstance(self.learner, Descent) else self.learner
        return self.changed(branches=branches, learner=learner)

    def with_layers(self, change: Callable[[Layer], Layer]) -> Self:
        """Return a copy in which each layer of every stage is changed."""

        def changed(layers: list[Layer]) -> list[Layer]:
            return [change(layer) for layer in layers]

        branches = []
        for branch in self.branches:
            tuning = branch.tuning
            if tuning:
                tuning = tuning.changed(layers=changed(tuning.layers), head=changed(tuning.head))
            branches.append(branch.changed(frozen=changed(branch.frozen), tuning=tuning))
        return self.changed(branches=branches, fitted=changed(self.fitted), head=changed(self.head))

    def for_reading(self, reading: Reading) -> Self:
        """Return the plan for images that are read so: those with a fixed scale are not stretched."""
        if not any(reading.keeps_scale(branch.modality) for branch in self.branches):
            return self
        branches = []
        for branch in self.branches:
            if reading.keeps_scale(branch.modality):
                branch = branch.changed(preprocessing=branch.preprocessing.model_copy(update={"stretch": False}))
            branches.append(branch)
        learner = self.learner
        if isinstance(learner, Descent):
            learner = learner.model_copy(update={"norms_from_data": True})
        return self.changed(branches=branches, learner=learner)

    def at_precision(self, precision: Precision) -> Self:
        """Return the plan with this precision for each backbone that may take it, and float32 for the others."""
        branches = []
        for branch in self.branches:
            may_take_it = branch.mixed_precision and is_safe_in_bfloat16(branch.frozen)
            branches.append(branch.changed(precision=precision if may_take_it else "float32"))
        return self.changed(branches=branches)

    def trained_on(self, perturbation: Perturbation) -> Self:
        """Return the plan whose first layers that train see perturbed images. Any after them see clean features."""

        def perturbed(learner: Descent | ReusedHead | SupportVectors) -> Descent:
            if type(learner) is not Descent:
                raise QuanvexError(
                    "perturb needs a network that trains by gradient descent from the images on, and this model is "
                    "fitted to cached features. With hybrid, set fine_tune as well."
                )
            return learner.model_copy(update={"perturbation": perturbation})

        if not any(branch.tuning for branch in self.branches):
            return self.changed(learner=perturbed(self.learner))
        branches = []
        for branch in self.branches:
            tuning = branch.tuning and branch.tuning.changed(learner=perturbed(branch.tuning.learner))
            branches.append(branch.changed(tuning=tuning))
        return self.changed(branches=branches)

    def under(self, noise: Noise) -> Self:
        """Return the plan with this noise on every circuit, besides any that a layer has of its own."""

        def noisy(layer: Layer) -> Layer:
            if not layer.has_circuit:
                return layer
            for circuit in layer.circuits:
                noise.require_suits(circuit)
            return layer.changed(noise=layer.noise | noise.given())

        if noise.given():
            self.require_converted("noise")
        plan = self.with_layers(noisy) if noise.given() else self
        if not plan.noise.shots:
            return plan
        # Cached features would hold one draw of the shots for ever, which a network could learn by heart.
        plan = plan.with_circuits_uncached()
        if plan.caches_a_circuit:
            raise QuanvexError("Shots are drawn anew at each step, so this plan's circuit must move to its head.")
        return plan

    @property
    def caches_a_circuit(self) -> bool:
        """Say whether a circuit lies in a stage that no gradient reaches."""
        untrained = [*(layer for branch in self.branches for layer in branch.frozen), *self.fitted]
        return any(layer.has_circuit for layer in untrained)

    def with_circuits_uncached(self) -> Self:
        """Move each branch's frozen layers, from the first circuit on, into the stage that trains after them.

        They keep their weights. They stay where they are if fitted layers or the joining of branches come next.
        """
        branches, head = [], self.head
        for branch in self.branches:
            first = next((place for place, layer in enumerate(branch.frozen) if layer.has_circuit), None)
            if first is not None:
                moved = [_kept_frozen(layer, place) for place, layer in enumerate(branch.frozen[first:], first)]
                shortened = branch.changed(frozen=branch.frozen[:first], storage="float32")
                if branch.tuning:
                    branch = shortened.changed(tuning=branch.tuning.changed(layers=moved + branch.tuning.layers))
                elif len(self.branches) == 1 and not self.fitted:
                    branch, head = shortened, moved + head
            branches.append(branch)
        return self.changed(branches=branches, head=head)


def _kept_frozen(layer: Layer, place: int) -> Layer:
    """Give a layer that leaves this place among the frozen ones the weights that it had there, if it has any."""
    with torch.random.fork_rng(devices=[]):
        has_weights = bool(layer.build().state_dict())
    return layer.changed(frozen_seed=place) if has_weights and layer.frozen_seed is None else layer
