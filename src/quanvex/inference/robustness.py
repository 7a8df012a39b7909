"""How a model and each of its controls bear corrupted images and adversarial attacks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pandas as pd

from quanvex.errors import QuanvexError, unknown
from quanvex.inference.panel import Batch, Images, Panel
from quanvex.inference.predictor import Predictor
from quanvex.inference.scoring import Scorer
from quanvex.inference.sweeps import Sweep, checked_levels
from quanvex.models.settings import plain_spelling
from quanvex.nn import Backbone
from quanvex.progress import Reporter
from quanvex.stats.comparison import Comparison, Contrast, compare
from quanvex.stats.predictions import Predictions
from quanvex.stats.resampling import Interval, score
from quanvex.training.decisions import Rule
from quanvex.training.devices import seeded
from quanvex.training.perturbations import ATTACKS, KINDS, PGD_STEPS, corrupted, stepped

CLEAN = ("none", 0.0)

_IMAGES, _IMAGES_FOR_A_BACKBONE = 1000, 100
_LEAST_OF_A_CLASS = 2
_IMAGES_A_BATCH = 64

Condition = tuple[str, float]  # a kind of perturbation, and its level


@dataclass(frozen=True)
class RobustnessPoint:
    """The scores at one level of one kind of perturbation. The clean images have the kind "none"."""

    kind: str
    level: float
    balanced_accuracy: dict[str, Interval]  # by member
    against_twin: Comparison | None  # corrected for all points together


@dataclass(frozen=True)
class Robustness:
    """Each member's scores on the same perturbed samples."""

    samples: int
    model: str
    twin: str | None
    points: list[RobustnessPoint]
    without_gradients: list[str]  # the members that could be attacked only through the others


def checked_perturbations(robustness: Sweep) -> dict[str, list[float]]:
    """Return each kind's levels, from the mildest on."""
    if not isinstance(robustness, bool | Mapping):
        raise QuanvexError(f'robustness is True, or levels such as {{"blur": [1, 2]}}, but got {robustness!r}.')
    if isinstance(robustness, bool):
        return {name: list(kind.usual) for name, kind in KINDS.items() if robustness}
    chosen = {}
    for given, values in robustness.items():
        name = plain_spelling(given).lower()
        if name not in KINDS:
            raise unknown("perturbation", given, KINDS)
        kind = KINDS[name]
        chosen[name] = checked_levels(name, values, whole=name == "jpeg", falling=kind.usual[0] > kind.usual[-1])
        for level in chosen[name]:
            if not kind.least <= level <= kind.most:
                raise QuanvexError(f"{name} takes {kind.least:g} to {kind.most:g}, but got {level:g}. {kind.axis}.")
    return chosen


class RobustnessTest:
    """The perturbations that some samples are to suffer. As text, it says how much work that is."""

    def __init__(
        self, scorer: Scorer, members: Sequence[Predictor], levels: Mapping[str, list[float]], samples: int | None
    ) -> None:
        if samples is not None and not (isinstance(samples, Integral) and samples >= 1):
            raise QuanvexError(f"The samples to perturb are a whole number from 1 up, but got {samples!r}.")
        self._scorer, self._panel, self._levels = scorer, Panel(members), levels
        if samples is None:
            has_backbone = any(layer.is_a(Backbone) for member in members for layer in member.saved.plan.layers)
            images = _IMAGES_FOR_A_BACKBONE if has_backbone else _IMAGES
            samples = round(images / scorer.samples.bags.sizes.mean())
        self._rows = _balanced_draw(scorer.labels, np.flatnonzero(scorer.scored), samples)
        self._has_gradients = np.full(len(members), not levels.keys() & set(ATTACKS))

    def __str__(self) -> str:
        levels, members = sum(map(len, self._levels.values())), len(self._panel.members)
        return f"{len(self._rows):,} of them to perturb in {levels} ways, for {members} members."

    def run(self, reporter: Reporter) -> Robustness:
        scorer, members = self._scorer, [member.saved for member in self._panel.members]
        pieces = scorer.pieces_of(self._rows[scorer.scored[self._rows]], _IMAGES_A_BATCH)
        found = []
        with seeded(scorer.predictor.device, "robustness"):
            for rows, folds in reporter.track(pieces, "Perturbing", len(pieces)):
                batch = self._panel.read(scorer.samples, rows, scorer.labels)
                found.append(self._answers(batch, folds, [scorer.rule_for(saved, folds) for saved in members]))
        rows = np.concatenate([rows for rows, _ in pieces])
        fold_numbers = np.concatenate([np.full(len(rows), folds[0]) for rows, folds in pieces])
        groups, classes = pd.factorize(scorer.samples.groups[rows])[0], np.eye(len(members[0].classes))

        predictions = {}
        for condition in found[0]:
            answers = np.concatenate([of_piece[condition] for of_piece in found], 1)
            predictions[condition] = {
                saved.label: Predictions(
                    scorer.labels[rows], groups, classes[said][None], said[None], fold_numbers, has_scores=False
                )
                for saved, said in zip(members, answers, strict=True)
            }
        model = next((saved.label for saved in members if saved.role == "model"), members[0].label)
        twin = next((saved.label for saved in members if saved.role == "twin" and saved.label != model), None)
        tests: Sequence[Comparison | None] = [None] * len(predictions)
        if twin:
            tests = compare([Contrast(each[model], each[twin]) for each in predictions.values()], least_seeds=1)
        points = [
            RobustnessPoint(*condition, {label: score(said).balanced_accuracy for label, said in each.items()}, test)
            for (condition, each), test in zip(predictions.items(), tests, strict=True)
        ]
        blind = [saved.label for saved, has_any in zip(members, self._has_gradients, strict=True) if not has_any]
        return Robustness(len(rows), model, twin, points, blind)

    def _answers(self, clean: Batch, folds: Sequence[int], rules: Sequence[Rule]) -> dict[Condition, np.ndarray]:
        """Return the classes (members, samples) that are answered under each condition."""
        attacker = _Attacker(self._panel, clean, folds, rules)
        answers = {CLEAN: attacker.clean_answers}
        for kind, levels in self._levels.items():
            for level in levels:
                if kind == "fgsm":
                    answers[kind, level] = attacker.fgsm(level)
                elif kind == "pgd":
                    answers[kind, level] = attacker.pgd(level)
                else:
                    images = {form: corrupted(rows, kind, level) for form, rows in clean.images.items()}
                    answers[kind, level] = attacker.answers(clean.with_images(images))
        for place, signs in attacker.first_ascents.items():
            self._has_gradients[place] |= any(bool(rows.any()) for rows in signs.values())
        return answers


class _Attacker:
    """The attacks on one batch. A sample that a member gets wrong without any attack stays wrong."""

    def __init__(self, panel: Panel, clean: Batch, folds: Sequence[int], rules: Sequence[Rule]) -> None:
        self._panel, self._clean, self._folds, self._rules = panel, clean, folds, rules
        self.clean_answers = self.answers(clean)
        self.first_ascents: dict[int, Images] = {}  # by the member's place
        self._worst = self.clean_answers.copy()

    def answers(self, batch: Batch, places: Sequence[int] | None = None) -> np.ndarray:
        """Return the classes (members, samples) that all members answer, or those in these places."""
        places = range(len(self._rules)) if places is None else places
        probabilities = self._panel.probabilities(batch, self._folds, places)
        return np.stack([self._rules[place](rows) for place, rows in zip(places, probabilities, strict=True)])

    def fgsm(self, size: float) -> np.ndarray:
        """Return each member's answers after one step along its own gradient."""
        answers = self.clean_answers.copy()
        for place, of_member in enumerate(answers):
            right = np.flatnonzero(of_member == self._clean.labels)
            if len(right):
                attacked = self._step(self._clean, self._first_ascent(place), size, steps=1).only(right)
                (of_member[right],) = self.answers(attacked, [place])
        return answers

    def pgd(self, size: float) -> np.ndarray:
        """Return the worst answers to the attacks on all members, of this size and of the smaller ones before it.

        Each member also meets the others' attacks. A circuit can hide its gradients, and would else seem robust.
        """
        for place in range(len(self._rules)):
            standing = np.flatnonzero(self._worst[place] == self._clean.labels)
            if len(standing):
                attacked = self._until_misled(place, standing, size)
                before = self._worst[:, standing]
                self._worst[:, standing] = np.where(before == attacked.labels, self.answers(attacked), before)
        return self._worst.copy()

    def _until_misled(self, place: int, samples: np.ndarray, size: float) -> Batch:
        """Attack these samples, each until the member is wrong. FGSM's single step is tried first."""
        clean, instances = self._clean.only(samples), self._clean.bags.instances_of(samples)
        signs: Images = {form: rows[instances] for form, rows in self._first_ascent(place).items()}
        attacked = self._step(clean, signs, size, steps=1)
        standing = np.flatnonzero(self.answers(attacked, [place])[0] == clean.labels)
        moving = self._step(clean, signs, size, PGD_STEPS).only(standing)
        for _ in range(PGD_STEPS - 1):
            if not len(standing):
                break
            signs = self._panel.ascent(place, moving, self._folds)
            moving = self._step(clean.only(standing), signs, size, PGD_STEPS, moving)
            for form in signs:
                attacked.images[form][clean.bags.instances_of(standing)] = moving.images[form]
            still = np.flatnonzero(self.answers(moving, [place])[0] == moving.labels)
            standing, moving = standing[still], moving.only(still)
        return attacked

    def _first_ascent(self, place: int) -> Images:
        if place not in self.first_ascents:
            self.first_ascents[place] = self._panel.ascent(place, self._clean, self._folds)
        return self.first_ascents[place]

    @staticmethod
    def _step(clean: Batch, signs: Images, size: float, steps: int, start: Batch | None = None) -> Batch:
        images = (start or clean).images
        return clean.with_images(
            {form: stepped(clean.images[form], images[form], signs[form], size, steps) for form in signs}
        )


def _balanced_draw(labels: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """Draw so many of the rows, as evenly from the classes as they allow, since the score weighs those equally."""
    shuffled = np.random.default_rng(0).permutation(rows)
    ranks = pd.Series(labels[shuffled]).groupby(labels[shuffled]).cumcount().to_numpy()
    count = max(count, int((ranks < _LEAST_OF_A_CLASS).sum()))
    return np.sort(shuffled[np.argsort(ranks, kind="stable")[:count]])
