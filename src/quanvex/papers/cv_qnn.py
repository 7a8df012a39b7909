"""The experiments of Sonawane et al.: its Tables 1 to 7."""

from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from quanvex.analysis.truncation import Gradients, gradients_at
from quanvex.circuits import cv_qnn
from quanvex.data.dataset import Dataset
from quanvex.errors import QuanvexError
from quanvex.papers.findings import (
    APART,
    FAILED,
    HELD,
    PAIR_TITLES,
    UNDER_ITS_PROTOCOL,
    Claim,
    Findings,
    Judgement,
    Section,
    with_control,
)
from quanvex.papers.judging import beats, higher_over_seeds
from quanvex.papers.measured import Measured, spread
from quanvex.papers.paper import Done, Paper, Setup, results_of
from quanvex.report import figures
from quanvex.report.tables import p_text
from quanvex.stats.seeds import wilcoxon


class Shape(NamedTuple):
    modes: int
    cutoff: int | None
    layer: str = "simplified"
    depth: int = 1
    readout: str = "local"

    def __str__(self) -> str:
        parts = [f"{self.modes} modes", f"cutoff {self.cutoff}" if self.cutoff else "exact"]
        extras = ["full"] * (self.layer == "full") + ["2 layers"] * (self.depth == 2)
        return ", ".join(parts + extras + ["global"] * (self.readout == "global"))


_BEST, _NARROW, _EXACT = Shape(4, 5), Shape(2, 10), Shape(4, None)
_GLOBAL, _DEEP = _NARROW._replace(readout="global"), _NARROW._replace(depth=2)
_WIDTHS = [Shape(2, 5), _NARROW, _BEST]
_CUTOFFS = [Shape(2, cutoff) for cutoff in (2, 5, 7, 10)]
_FULL = {shape: shape._replace(layer="full") for shape in _WIDTHS}

# Validation AUC in per cent: means over six seeds, and then the paper's single runs with seed 42.
_PUBLISHED = dict(zip([*_WIDTHS, *_FULL.values()], [92.75, 93.51, 97.67, 94.42, 94.81, 97.26], strict=True))
_SINGLE = dict(zip([*_CUTOFFS, _GLOBAL, _DEEP], [95.76, 93.80, 91.92, 93.24, 91.04, 93.64], strict=True))
_BASELINES = {"linear": ("ANN-17", 96.79), "classical": ("ANN-55", 97.21)}
_GRADIENT_DRAWS = 20
_CHANCE_MARGIN = 0.05

Runs = dict[Shape, tuple[Measured, Measured]]


class CvQnn(Paper):
    RECIPE = "cv-qnn"
    CITATION = (
        'Sonawane et al., "Parameter-Efficient Continuous-Variable Photonic Quantum Neural Networks for Edge Quantum '
        'AI: Demonstration in Oral Cancer Detection"'
    )
    DATA = "photographs of the mouth, with and without cancer"
    SEEDS = (40, 41, 42, 43, 44, 45)
    VARIED = (*Shape._fields, "circuit")
    QUICK: ClassVar = {"backbone": "mobilenetv3", "image_size": 32, "front_epochs": 1, "epochs": 2}

    def setups(self, dataset: Dataset) -> list[Setup]:
        if len(dataset.classes) != 2:
            raise QuanvexError(f"This paper's experiments are on two classes, but the data has {len(dataset.classes)}.")
        shapes = dict.fromkeys([_BEST, _EXACT, *_PUBLISHED, *_SINGLE])
        self._shapes = {shape: self.both(["classical", "linear"], **shape._asdict()) for shape in shapes}
        return [setup for pair in self._shapes.values() for setup in pair]

    def findings(self, done: Done) -> Findings:
        runs = results_of(self._shapes, done)
        best, squeezing = runs[_BEST], runs[_BEST][0].experiment.settings["squeezing"]
        wide = gradients_at(cv_qnn(4, 2, full=True, squeezing=squeezing, blocks=256), 5, _GRADIENT_DRAWS)
        narrow = gradients_at(cv_qnn(squeezing=squeezing), 5, _GRADIENT_DRAWS)

        def ahead(text: str, ours: Shape, theirs: Shape, control: str = "") -> Claim:
            pairs = zip(runs[ours], runs[theirs], strict=True)
            return Claim(text, *(higher_over_seeds(a.kept("val_auc"), b.kept("val_auc", control)) for a, b in pairs))

        claims = [
            ahead("Table 1: four modes beat two", _BEST, _NARROW),
            Claim.of("Table 2: at cutoff 5, two modes cannot fit the training data", _at_chance, runs[Shape(2, 5)]),
            ahead("Table 3: the local readout beats the global one", _NARROW, _GLOBAL),
            Claim("Table 4: a second layer changes little", *map(_little_gain, runs[_DEEP], runs[_NARROW])),
            ahead("Table 5: at two modes, the full layer is better", _FULL[_NARROW], _NARROW),
            ahead("Table 5: at four modes, the simplified layer is better", _BEST, _FULL[_BEST]),
            ahead("Table 6: its 18 weights beat ANN-55 in validation AUC", _BEST, _BEST, "classical"),
            Claim.of(
                "Our question: the circuit beats ANN-55 on the test images", lambda own: beats(own, "classical"), best
            ),
            Claim("Table 7: 1,024 inputs give a barren plateau", *[_plateau(wide, narrow)] * 2),
        ]
        headline = pd.DataFrame(
            [
                {"Score": "Validation AUC", "Paper": f"{_PUBLISHED[_BEST]:.2f}%"}
                | with_control(best, lambda own, control: spread(own.kept("val_auc", control))),
                *(
                    {"Score": title, "Paper": figure} | with_control(best, partial(Measured.score, metric=metric))
                    for title, metric, figure in [("Test AUC", "auc", ""), ("Test accuracy", "accuracy", "100%")]
                ),
            ]
        )
        text = (
            "Four modes, one simplified layer and cutoff 5. The classical control is the paper's ANN-55. The "
            "validation AUC also chose the epoch, so it is flattered; ± is the deviation over seeds."
        )
        return Findings(
            Section("AUC and accuracy", text, {"headline": headline}), claims, _sections(runs, wide, narrow)
        )


def _at_chance(measured: Measured) -> Judgement:
    accuracy, labels = measured.kept("accuracy"), measured.results.samples["label"]
    chance = labels.value_counts(normalize=True).max()
    verdict = HELD if accuracy.mean() < chance + _CHANCE_MARGIN else FAILED
    return Judgement(verdict, f"training accuracy {spread(accuracy, digits=1)}, where chance is {chance:.0%}")


def _little_gain(deep: Measured, shallow: Measured) -> Judgement:
    gain = deep.kept("val_auc").mean() - shallow.kept("val_auc").mean()
    return Judgement(HELD if abs(gain) < 0.01 else FAILED, f"{100 * gain:+.2f} points of AUC; little is under 1")


def _plateau(wide: Gradients, narrow: Gradients) -> Judgement:
    verdict = HELD if wide.renormalised_variance < 1e-3 * narrow.renormalised_variance else FAILED
    evidence = (
        f"the kept norm is {wide.kept_norm:.0e}; renormalised, the variance is {wide.renormalised_variance:.1e} "
        f"against {narrow.renormalised_variance:.1e}"
    )
    return Judgement(verdict, evidence)


def _row(title: str, figure: float | None, pair: tuple[Measured, Measured], control: str = "") -> dict[str, str]:
    paper, row = pair[0], pair[0].row(control)
    predictions = paper.outcome(control).predictions
    halfway = (predictions.probabilities.argmax(2) == predictions.labels).mean(1)
    return {
        "Model": title,
        "Weights": str(row["weights"]["head"]),
        "Paper's AUC": "" if figure is None else f"{figure:.2f}%",
        UNDER_ITS_PROTOCOL: spread(paper.kept("val_auc", control)),
        APART: spread(pair[1].kept("val_auc", control)),
        "Kept norm": "" if control else f"{row.get('kept_norm', {'mean': 1})['mean']:.1%}",
        "Training accuracy": spread(paper.kept("accuracy", control), digits=1),
        "Test accuracy at 0.5": spread(halfway, digits=1),
        "At the threshold": spread(np.array(row["per_seed"]["accuracy"]), digits=1),
    }


def _sections(runs: Runs, wide: Gradients, narrow: Gradients) -> list[Section]:
    def rows(shapes: list[Shape], published: dict[Shape, float]) -> list[dict[str, str]]:
        return [_row(str(shape), published.get(shape), runs[shape]) for shape in shapes]

    def section(number: int, title: str, text: str, table: list[dict[str, str]], **drawn: Figure) -> Section:
        return Section(f"Table {number}: {title}", text, {f"table-{number}": pd.DataFrame(table)}, drawn)

    baselines = [_row(name, figure, runs[_BEST], control) for control, (name, figure) in _BASELINES.items()]
    reading = (
        "In these tables, AUC is on validation data. The kept norm and the accuracies are under the paper's protocol; "
        "0.5 cuts the calibrated probability. The exact row has no cutoff, and is not in the paper."
    )
    single = "The paper ran this with one seed."
    gradients = (
        f"Gradients of the readout at cutoff 5, in float64, over {_GRADIENT_DRAWS} draws of random weights and of "
        "inputs in [0, 1], so they do not depend on the data. The paper differentiates its loss. A gradient that "
        "returns once the state is renormalised was lost with the norm, and is no barren plateau."
    )
    return [
        section(1, "modes", reading, rows([*_WIDTHS, _EXACT], _PUBLISHED)),
        section(2, "cutoff", single, rows(_CUTOFFS, _SINGLE)),
        section(3, "local against global readout", single, rows([_NARROW, _GLOBAL], _SINGLE)),
        section(4, "depth", single, rows([_NARROW, _DEEP], _SINGLE)),
        section(5, "simplified against full", "A positive effect size favours the simplified layer.", _layers(runs)),
        section(
            6,
            "classical baselines",
            "Each model is on the same PCA scores.",
            baselines + rows([_FULL[_BEST], _BEST], _PUBLISHED),
            weights=_auc_against_weights(runs),
        ),
        section(
            7,
            "gradient variance",
            gradients,
            [
                _gradient_row("1,024 inputs, two full layers", 2.98e-63, wide),
                _gradient_row("16 inputs, one simplified layer", 1.81e-5, narrow),
            ],
        ),
    ]


def _layers(runs: Runs) -> list[dict[str, str]]:
    table = []
    for shape, full in _FULL.items():
        for title, simple_run, full_run in zip(PAIR_TITLES, runs[shape], runs[full], strict=True):
            ours, theirs = simple_run.kept("val_auc"), full_run.kept("val_auc")
            test = wilcoxon(ours, theirs)
            table.append(
                {
                    "Model": str(shape),
                    "Split": title,
                    "Paper's AUCs": f"{_PUBLISHED[shape]:.2f}%, {_PUBLISHED[full]:.2f}%",
                    "Simplified": spread(ours),
                    "Full": spread(theirs),
                    "Kept norms": ", ".join(f"{own.row()['kept_norm']['mean']:.1%}" for own in (simple_run, full_run)),
                    "Wilcoxon p": p_text(test.p),
                    "Rank-biserial": "undefined" if test.rank_biserial is None else f"{test.rank_biserial:+.2f}",
                }
            )
    return table


def _gradient_row(title: str, published: float, found: Gradients) -> dict[str, str]:
    numbers = {
        "Paper's variance": published,
        "Variance": found.variance,
        "Mean size": found.mean_size,
        "Mean length": found.mean_length,
        "Kept norm": found.kept_norm,
        "Variance, renormalised": found.renormalised_variance,
    }
    return {"Circuit": title} | {name: f"{number:.3g}" for name, number in numbers.items()}


def _auc_against_weights(runs: Runs) -> Figure:
    figure, axes = figures.canvas(3.6, xlabel="Trained weights", ylabel="Validation AUC, and its deviation over seeds")
    shown = [(str(shape), runs[shape][0], "") for shape in (_NARROW, _FULL[_NARROW], _BEST, _FULL[_BEST])]
    shown += [(name, runs[_BEST][0], control) for control, (name, _) in _BASELINES.items()]
    for place, (label, measured, control) in enumerate(shown):
        values, weights = measured.kept("val_auc", control), measured.row(control)["weights"]["head"]
        deviation = values.std(ddof=1) if len(values) > 1 else 0
        axes.errorbar(
            weights, values.mean(), deviation, fmt="os^Dv<"[place], color=figures.line(place)["color"], label=label
        )
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figures.legend_above(figure, 2)
    return figure
