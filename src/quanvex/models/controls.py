"""The members of an experiment, and the controls that can be derived from any plan."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from torch import nn

from quanvex.analysis import separable
from quanvex.circuits import BaseCircuit
from quanvex.errors import QuanvexError
from quanvex.models.layers import Layer, dense, layer
from quanvex.models.plan import Branch, Plan
from quanvex.models.rehearsal import Rehearsed, joined_shape, output_shape, rehearse, rehearse_layers
from quanvex.training.descent import Descent
from quanvex.training.learner import ReusedHead
from quanvex.training.support_vectors import SupportVectors

Role = Literal["model", "twin", "ablation", "baseline"]

CLASSICAL = "the circuit replaced by a classical layer of like size"
SEPARABLE = "the circuit without its entangling gates, still reading every input"
RANDOM = "the circuit frozen at its random starting weights"

_FRONT_END = "front-end"
_INPUT_SIZES = {
    "Linear": "in_features",
    "Conv2d": "in_channels",
    "BatchNorm1d": "num_features",
    "BatchNorm2d": "num_features",
}


class Member(BaseModel):
    """One model that an experiment trains: the quantum model, or one of its controls.

    Attributes:
        name: A short name. The `model` column shows a control as `recipe:name`.
        role: "model" for the quantum model. A "twin" has a classical layer in place of the circuit. An "ablation"
            lacks one property of the circuit. A "baseline" is another kind of model for the same data.
        description: Words that say what it is, for the report and the methods text.
        plan: Its plan.

    Examples:
        >>> import quanvex as qx
        >>> problem = qx.plans.Problem(classes=["benign", "malignant"], samples=500)
        >>> [(member.name, member.role) for member in qx.recipes.Hqcnn().members(problem)]
        [('hqcnn', 'model'), ('classical', 'twin'), ('separable', 'ablation'), ('linear', 'baseline')]
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: Annotated[str, Field(min_length=1)]
    role: Role
    description: str
    plan: Plan


def classical_control(plan: Plan, twin: Plan | None = None) -> Member:
    """Make the twin `classical`, which asks whether the circuit helped.

    Args:
        plan: The quantum model's plan.
        twin: A plan that you made for the twin. By default each circuit becomes a linear map with tanh, with the same
            inputs. It has the circuit's outputs, or one for each wire if that is more and the next layer can take
            them. That map trains, even in place of a frozen circuit, wherever a gradient can reach it.
            A kernel machine gets an RBF kernel on the circuit's inputs.

    Returns:
        The control.

    Examples:
        >>> import quanvex as qx
        >>> plan = qx.recipes.Hqcnn().plan(qx.plans.Problem(["a", "b"], 500))
        >>> qx.plans.classical_control(plan).plan.circuits
        []
    """

    description = CLASSICAL
    if twin is None and isinstance(plan.learner, SupportVectors) and _any_circuit(plan.head):
        *body, machine = (described for described in plan.head if not described.has_circuit)
        twin = plan.changed(head=[*body, machine.changed(arguments=machine.arguments | {"kernel": "rbf"})])
        description = "an RBF kernel in place of the circuit's, with the same inputs and as many tries"
    if twin is None:
        uncached = plan.with_circuits_uncached()
        twin = _reading_every_wire(uncached).with_layers(Layer.as_classical)
        if uncached.caches_a_circuit:
            description += ", with random weights where the circuit does not train"
    return Member(name="classical", role="twin", description=description, plan=twin)


def separable_control(plan: Plan) -> list[Member]:
    """Make the ablation `separable`, which asks whether entanglement mattered.

    Args:
        plan: The quantum model's plan.

    Returns:
        A list with the control, which is empty if no circuit entangles or if one cannot read its inputs without that.

    Examples:
        >>> import quanvex as qx
        >>> plan = qx.recipes.Hqcnn().plan(qx.plans.Problem(["a", "b"], 500))
        >>> (control,) = qx.plans.separable_control(plan)
        >>> {len(gate.wires) for gate in control.plan.circuits[0].gates}
        {1}
    """
    entangling = {circuit.to_json(): circuit for circuit in plan.circuits if _entangles(circuit)}
    replacements = {text: separable(circuit) for text, circuit in entangling.items()}
    if not replacements or None in replacements.values() or plan.left_in:
        return []

    def unentangled(circuit: BaseCircuit) -> BaseCircuit:
        return replacements.get(circuit.to_json()) or circuit

    ablated = plan.with_layers(lambda described: described.with_circuits(unentangled))
    return [Member(name="separable", role="ablation", description=SEPARABLE, plan=ablated)]


def random_control(plan: Plan, frozen: Plan | None = None) -> list[Member]:
    """Make the ablation `random`, which asks whether training the circuit mattered.

    Args:
        plan: The quantum model's plan.
        frozen: A plan that you made for the control. By default the circuits keep their starting weights. If nothing
            else in the head would then train, a linear layer is added.

    Returns:
        A list with the control, which is empty if no circuit trains.

    Examples:
        >>> import quanvex as qx
        >>> plan = qx.recipes.Hqcnn(circuit="ry-cx", image_size=8).plan(qx.plans.Problem(["a", "b"], 500))
        >>> [control.name for control in qx.plans.random_control(plan)]
        ['random']
    """
    tuned = [described for branch in plan.branches if branch.tuning for described in branch.tuning.layers]
    head = plan.head if isinstance(plan.learner, Descent) else []
    trained = [described for described in [*tuned, *head] if described.trains_a_circuit]
    if not trained:
        return []

    def fixed(described: Layer) -> Layer:
        return described.changed(circuits_become="frozen") if described in trained else described

    frozen = frozen or plan.with_layers(fixed)
    rehearsed = _rehearsed_head(frozen)
    if not rehearsed.trains:
        frozen = frozen.changed(head=[*frozen.head, *dense(rehearsed.shape[1], rehearsed.shape[1])])
    return [Member(name="random", role="ablation", description=RANDOM, plan=frozen)]


def linear_control(plan: Plan, classes: int, description: str | None = None) -> Member:
    """Make the baseline `linear`: logistic regression on what the plan's branches give before any circuit.

    Args:
        plan: The quantum model's plan.
        classes: The number of classes.
        description: Other words for the report.

    Returns:
        The control. Its features are standardised by a batch norm.

    Examples:
        >>> import quanvex as qx
        >>> plan = qx.recipes.Hqcnn().plan(qx.plans.Problem(["a", "b"], 500))
        >>> qx.plans.linear_control(plan, 2).description
        'logistic regression on the pixels'
    """
    branches = [before_any_circuit(branch) for branch in plan.branches]
    width = math.prod(joined_shape(branches))
    # The floor on the variance keeps a pixel that is always black in training from shouting when it is not.
    standardise = layer(nn.BatchNorm1d, width, eps=1e-3, affine=False)
    # Adam moves each weight by the rate, and neighbouring pixels pull together: a network's rate would overshoot.
    rate = plan.descent.learning_rate * min(1, 1024 / width)
    learner: Descent = plan.descent.model_copy(update={"learning_rate": rate, "weight_decay": 0.0})
    head = [layer(nn.Flatten), standardise, *dense(width, classes)]
    if description is None:
        features = "the front end's features" if any(branch.layers for branch in branches) else "the pixels"
        description = f"logistic regression on {features}"
    regression = Plan(branches=branches, head=head, learner=learner, decision=plan.decision)
    return Member(name="linear", role="baseline", description=description, plan=regression)


def front_end_control(plan: Plan, classes: int) -> list[Member]:
    """Make the baseline `front-end`, which shows what the front end scores alone.

    Args:
        plan: The quantum model's plan.
        classes: The number of classes.

    Returns:
        A list with the control, which is empty if the plan has no classical front end. One tuned branch answers
        through the head that it was trained under. Any other front end gets logistic regression on all its features.

    Examples:
        >>> import quanvex as qx
        >>> plan = qx.recipes.FusionVqc(backbone="test_resnet", image_size=32).plan(qx.plans.Problem(["a", "b"], 500))
        >>> [control.description for control in qx.plans.front_end_control(plan, 2)]
        ['the front end alone, with the head that it was trained under']
    """
    branches = [before_any_circuit(branch) for branch in plan.branches]
    if not any(branch.layers for branch in branches):
        return []
    if len(branches) == 1 and branches[0].tuning:
        alone = Plan(branches=branches, head=branches[0].tuning.head, learner=ReusedHead(), decision=plan.decision)
        description = "the front end alone, with the head that it was trained under"
        return [Member(name=_FRONT_END, role="baseline", description=description, plan=alone)]
    regression = linear_control(plan, classes, "the front end alone, with logistic regression on all its features")
    return [regression.model_copy(update={"name": _FRONT_END})]


def is_front_end_alone(name: str, plan: Plan) -> bool:
    """Say whether the control of this name and plan shows what the front end scores alone."""
    if name == "linear":
        return any(branch.layers for branch in plan.branches) and not plan.fitted
    return name == _FRONT_END or isinstance(plan.learner, ReusedHead)


def _rehearsed_head(plan: Plan) -> Rehearsed:
    return rehearse_layers(plan.head, (1, *output_shape(plan.fitted, joined_shape(plan.branches))))


def _reading_every_wire(plan: Plan) -> Plan:
    """Give each circuit as many outputs as wires, so that a narrow readout does not narrow its twin."""

    def widened(circuit: BaseCircuit) -> BaseCircuit:
        missing_outputs = circuit.wires - circuit.n_outputs
        if missing_outputs <= 0 or not circuit.observables:
            return circuit
        fillers = [circuit.observables[0]] * missing_outputs  # The twin takes only their number from the circuit.
        return circuit.rebuilt(circuit.gates, [*circuit.observables, *fillers])

    def taking_any_width(described: Layer) -> Layer:
        if described.origin:
            return described
        if described.kind not in _INPUT_SIZES or described.frozen_seed is not None:
            return described.with_circuits(widened)
        arguments = {name: value for name, value in described.arguments.items() if name != _INPUT_SIZES[described.kind]}
        return described.changed(kind=f"Lazy{described.kind}", arguments=arguments)

    if any(circuit.n_outputs < circuit.wires for circuit in plan.circuits):
        with suppress(QuanvexError):  # Some layer takes the circuit's own width and no other.
            return rehearse(plan.with_layers(taking_any_width), _rehearsed_head(plan).shape[1])
    return plan


def before_any_circuit(branch: Branch) -> Branch:
    """Return the part of a branch that is classical from its start."""
    first = next((place for place, described in enumerate(branch.frozen) if described.has_circuit), None)
    if first is not None:
        return branch.changed(frozen=branch.frozen[:first], storage="float32", tuning=None)
    if branch.tuning and _any_circuit([*branch.tuning.layers, *branch.tuning.head]):
        return branch.changed(storage="float32", tuning=None)
    return branch


def _any_circuit(layers: Sequence[Layer]) -> bool:
    return any(described.has_circuit for described in layers)


def _entangles(circuit: BaseCircuit) -> bool:
    return any(gate.entangles for gate in circuit.gates)
