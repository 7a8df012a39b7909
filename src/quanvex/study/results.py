"""The results of one experiment, as frozen values: its members, and how they compare."""

import functools
from dataclasses import dataclass, field

from pydantic import JsonValue

from quanvex.errors import unknown
from quanvex.models.controls import is_front_end_alone
from quanvex.models.settings import titled
from quanvex.stats.comparison import Comparison
from quanvex.stats.seeds import TTest, Wilcoxon, t_test, wilcoxon
from quanvex.study.member import MemberResult
from quanvex.study.verdict import Verdict


@dataclass(frozen=True)
class SeedTests:
    """The papers' tests of the quantum model against one control, which measure seed noise alone."""

    t_test: TTest  # on balanced accuracy
    wilcoxon: Wilcoxon
    per_epoch: list[TTest]  # on validation accuracy


@dataclass(frozen=True, eq=False)
class ExperimentResult:
    """One recipe at one variant of its settings, with its controls, on the held-out samples.

    Attributes:
        recipe: The recipe's name, or the one that the user gave.
        built_in: The name of the built-in recipe, whatever the user called the experiment, or None for a user's own.
        variant: The settings that differ from the defaults.
        settings: Every setting, as a user would type it.
        methods: The recipe's sentences about its architecture.
        seeds: The seeds that it was trained with.
        members: The quantum model, and then its controls. A classical module is alone.
        baselines: The run's classical modules, if this is a quantum model.
        comparisons: The paired test of the quantum model against each control and baseline, by its name. They are
            corrected for all the comparisons of the run.
        verdict: Whether the circuit helped, and which member is best.

    Examples:
        >>> import quanvex as qx
        >>> (experiment,) = qx.Run.open("runs/first").experiments
        >>> list(experiment.comparisons)
        ['classical', 'separable', 'linear']
        >>> -1 <= experiment.comparisons["classical"].difference <= 1
        True
    """

    recipe: str
    built_in: str | None = field(repr=False)
    variant: str
    settings: dict[str, str] = field(repr=False)
    setting_values: dict[str, JsonValue] = field(repr=False)
    methods: str = field(repr=False)
    seeds: list[int]
    members: list[MemberResult] = field(repr=False)
    baselines: list[MemberResult] = field(repr=False)
    comparisons: dict[str, Comparison] = field(repr=False)
    verdict: Verdict = field(repr=False)

    @property
    def title(self) -> str:
        """Return the recipe's name, with the settings that differ from its defaults."""
        return titled(self.recipe, self.variant)

    @property
    def model(self) -> MemberResult:
        """Return the quantum model."""
        return self.members[0]

    @property
    def controls(self) -> list[MemberResult]:
        """Return the members other than the quantum model."""
        return self.members[1:]

    @property
    def rivals(self) -> list[MemberResult]:
        """Return all that the model is tested against: its controls, and the run's classical modules."""
        return [*self.controls, *self.baselines]

    @property
    def is_baseline(self) -> bool:
        """Say whether the experiment is a classical module, which has no controls."""
        return self.model.role == "baseline"

    @property
    def twin(self) -> MemberResult:
        """Return the control that has a classical layer in place of the circuit."""
        return next(control for control in self.controls if control.role == "twin")

    @property
    def front_end(self) -> MemberResult | None:
        """Return the control that is the front end alone, if there is one."""
        alone = [control for control in self.controls if is_front_end_alone(control.name, control.plan)]
        return alone[-1] if alone else None

    def member(self, name: str) -> MemberResult:
        """Return the control of this name."""
        by_name = {member.name: member for member in [self.model, *self.rivals]}
        if name not in by_name:
            raise unknown("control", name, by_name)
        return by_name[name]

    @functools.cached_property
    def seed_tests(self) -> dict[str, SeedTests]:
        """Return the papers' tests of the quantum model against each control, by the control's name."""
        ours, our_curves = self.model.per_seed("balanced_accuracy"), self.model.curves("val_accuracy")
        tests = {}
        for control in self.rivals:
            theirs = control.per_seed("balanced_accuracy")
            epochs = zip(our_curves.T, control.curves("val_accuracy").T, strict=False)
            per_epoch = [t_test(our_epoch, their_epoch) for our_epoch, their_epoch in epochs]
            tests[control.name] = SeedTests(t_test(ours, theirs), wilcoxon(ours, theirs), per_epoch)
        return tests
