"""The trials of a genetic search: one NSGA-II population for the model, and one for each control."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna

from quanvex.models.controls import Member
from quanvex.models.recipe import TRAINING_SETTINGS, Problem, Recipe
from quanvex.models.settings import with_setting_names, with_settings
from quanvex.progress import QUIET
from quanvex.stats.metrics import confusion, confusion_metrics, squared_errors
from quanvex.study.executors import Executor
from quanvex.study.member import rule_of
from quanvex.study.probes import Probes
from quanvex.study.schedule import needed_for
from quanvex.study.tasks import HeadTask
from quanvex.training.learner import ReusedHead

POPULATION = 6


@dataclass(frozen=True)
class Trial:
    """One member trained with one choice of settings. The scores are None if it diverged."""

    member: Member
    number: int  # counted from 1 for each member
    settings: dict[str, Any]
    balanced_accuracy: float | None
    brier: float | None


class Breeder:
    """The populations of some members of a recipe. They advance together, so that a generation fills every core."""

    def __init__(
        self, recipe: Recipe, members: Sequence[Member], fixed: set[str], problem: Problem, probes: Probes
    ) -> None:
        """Each trial changes some of the `recipe`'s settings, but none that is `fixed`."""
        self._recipe, self.members, self._fixed = recipe, members, fixed
        self._problem, self._workspace, self._probes = problem, probes.workspace, probes
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._populations = {}
        for member in self.members:
            sampler = optuna.samplers.NSGAIISampler(population_size=POPULATION, seed=0)
            self._populations[member.name] = optuna.create_study(direction="maximize", sampler=sampler)
        optuna.logging.set_verbosity(verbosity)

    def generation(self, size: int, executor: Executor) -> list[Trial]:
        """Train and score `size` more trials of each member. Those that an earlier command finished are reused."""
        asked = []
        for member in self.members:
            for candidate in [self._populations[member.name].ask() for _ in range(size)]:
                settings = self._settings(member, candidate)
                asked.append((member, candidate, settings, self._task(member, settings)))
        tasks = [task for *_, task in asked if task]
        executor.run(needed_for(self._workspace, tasks), self._probes, QUIET, skip_diverged=True)

        trials = []
        for member, candidate, settings, task in asked:
            balanced_accuracy, brier = self._scores(task)
            self._populations[member.name].tell(candidate, -1.0 if balanced_accuracy is None else balanced_accuracy)
            trials.append(Trial(member, candidate.number + 1, settings, balanced_accuracy, brier))
        return trials

    def _settings(self, member: Member, candidate: optuna.Trial) -> dict[str, Any]:
        if isinstance(member.plan.learner, ReusedHead):  # It does not train.
            return {}
        chosen = with_setting_names(
            type(self._recipe), self._recipe.search_space(candidate.suggest_categorical, member)
        )
        free = chosen.keys() - self._fixed
        if member.role == "ablation":  # It differs in one property of the circuit, so only its training is its own.
            free &= set(TRAINING_SETTINGS)
        return {name: value for name, value in chosen.items() if name in free}

    def _task(self, member: Member, settings: dict[str, Any]) -> HeadTask | None:
        """Return the task of a trial, or None if the recipe has no such control at these settings."""
        for adjusted in with_settings(self._recipe, settings).members(self._problem):
            if adjusted.name == member.name:
                return HeadTask(adjusted.plan, 0, self._workspace.fold_keys[0], seed=0, saved=False)
        return None

    def _scores(self, task: HeadTask | None) -> tuple[float | None, float | None]:
        workspace = self._workspace
        if task is None or not task.done(workspace):
            return None, None
        labels = workspace.samples.labels[workspace.splits.folds[0].test]
        arrays, record = workspace.folder.load_result(task.key)
        probabilities = arrays["probabilities"]
        matrix = confusion(labels, rule_of(task.plan, record)(probabilities), probabilities.shape[1])
        balanced_accuracy = float(confusion_metrics(matrix, np.unique(labels))["balanced_accuracy"])
        return balanced_accuracy, float(squared_errors(labels, probabilities).mean())
