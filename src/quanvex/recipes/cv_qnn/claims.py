"""The experiments of Sonawane et al.: its Tables 1 to 7."""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import quanvex as qx
from quanvex.papers import (
    APART,
    PAIR_TITLES,
    UNDER_ITS_PROTOCOL,
    UNTESTED,
    Claim,
    DataSummary,
    Judgement,
    Pair,
    Paper,
    Section,
    Setup,
    SetupKey,
    TrainedSetups,
    accuracy,
    beats,
    beside_twin,
    cells,
    figures,
    higher_over_seeds,
    in_one_run,
    reaches,
    wilcoxon,
)
from quanvex.recipes.cv_qnn.plateau import BATCH, Plateau, measure_plateau
from quanvex.recipes.cv_qnn.recipe import CvQnn

Row = dict[str, cells.Cell | str]


class Shape(NamedTuple):
    """The settings of the circuit that the paper varies."""

    modes: int
    cutoff: int | None
    layer: str = "simplified"
    depth: int = 1
    readout: str = "local"
    encoding: str = "displace-squeeze"

    def __str__(self) -> str:
        parts = [f"{self.modes} modes", f"cutoff {self.cutoff}" if self.cutoff else "exact"]
        if self.layer == "full":
            parts.append("full")
        if self.depth > 1:
            parts.append(f"{self.depth} layers")
        if self.readout == "global":
            parts.append("global")
        if self.encoding == "squeeze-displace":
            parts.append("squeezing first")
        return ", ".join(parts)

    @property
    def with_full_layer(self) -> "Shape":
        return self._replace(layer="full")


_BEST, _NARROW, _EXACT = Shape(4, 5), Shape(2, 10), Shape(4, None)
_GLOBAL, _DEEP = _NARROW._replace(readout="global"), _NARROW._replace(depth=2)
_SQUEEZED_FIRST = _BEST._replace(encoding="squeeze-displace")
_WIDTHS = [Shape(2, 5), _NARROW, _BEST]
_CUTOFFS = [Shape(2, cutoff) for cutoff in (2, 5, 7, 10)]

# These are the paper's validation AUCs in per cent: means over six seeds, and then single runs with seed 42.
_MEANS = {
    Shape(2, 5): 92.75,
    _NARROW: 93.51,
    _BEST: 97.67,
    Shape(2, 5, "full"): 94.42,
    _NARROW.with_full_layer: 94.81,
    _BEST.with_full_layer: 97.26,
}
_SINGLE_RUNS = {
    Shape(2, 2): 95.76,
    Shape(2, 5): 93.80,
    Shape(2, 7): 91.92,
    _NARROW: 93.24,
    _GLOBAL: 91.04,
    _DEEP: 93.64,
}
_BASELINES = {"linear": ("ANN-17", 96.79), "classical": ("ANN-55", 97.21)}
_EXTERNAL_IMAGES = 31
_CHANCE_MARGIN, _LITTLE_GAIN = 0.05, 0.01


class Sonawane(Paper):
    recipe = CvQnn
    citation = (
        'Sonawane et al., "Parameter-Efficient Continuous-Variable Photonic Quantum Neural Networks for Edge Quantum '
        'AI: Demonstration in Oral Cancer Detection"'
    )
    data = "841 photographs of the mouth that are not public, and 31 from another source"
    protocol = (
        "The paper validates on 100 of its own photographs, and tests on an external cohort of 31. Our validation set "
        "is the supplied one, or 15% of the images. Without a cohort, the supplied test set or another 15% stands in "
        "for the cohort."
    )
    reconstructed = ("the encoding and the readout's probability are ours",)
    proposed = _BEST
    seeds = (40, 41, 42, 43, 44, 45)
    varied = (*Shape._fields, "circuit")
    quick: ClassVar[dict[str, Any]] = {"backbone": "mobilenetv3", "image_size": 32, "front_epochs": 1, "epochs": 2}

    _plateau: Plateau | None = None

    def setups(self, data: DataSummary) -> dict[SetupKey, Setup]:
        classes = len(data.class_counts)
        if classes != 2:
            raise qx.QuanvexError(f"This paper's experiments are on two classes, but the data has {classes}.")
        setups: dict[SetupKey, Setup] = {}
        for shape in [_BEST, _EXACT, _SQUEEZED_FIRST, *_MEANS, *_SINGLE_RUNS]:
            setups |= self.both(shape, Setup(self.at(**shape._asdict()), controls=["classical", "linear"]))
        return setups

    def claims(self, data: DataSummary, trained: TrainedSetups) -> list[Claim]:
        pair, plateau = trained.pair, self._gradients(trained).judgement()
        at_chance = partial(_at_chance, chance=max(data.class_counts.values()) / sum(data.class_counts.values()))

        def ahead(text: str, winner: Shape, loser: Shape) -> Claim:
            return Claim.of(text, _has_higher_auc, pair(winner), pair(loser))

        return [
            ahead("Table 1: four modes beat two", _BEST, _NARROW),
            Claim.of("Table 2: at cutoff 5, two modes did not fit the training data", at_chance, pair(Shape(2, 5))),
            Claim.of("Table 3: the local readout beat the global one", _led_once, pair(_NARROW), pair(_GLOBAL)),
            Claim.of("Table 4: a second layer changed little", _little_gain, pair(_DEEP), pair(_NARROW)),
            ahead("Table 5: at two modes, the full layer is better", _NARROW.with_full_layer, _NARROW),
            ahead("Table 5: at four modes, the simplified layer is better", _BEST, _BEST.with_full_layer),
            Claim.of("Table 6: its 18 weights beat ANN-55 in validation AUC", _has_higher_auc_than_twin, pair(_BEST)),
            Claim("Table 6: it is right on all of an external cohort", *_on_external(trained)),
            Claim("Table 7: with 1,024 inputs, the gradients vanish", plateau, Judgement(UNTESTED, "not run")),
            ahead("Displacing before squeezing trains better", _BEST, _SQUEEZED_FIRST),
            Claim.question("does the circuit beat ANN-55 on the test images?", beats, pair(_BEST)),
        ]

    def sections(self, data: DataSummary, trained: TrainedSetups) -> list[Section]:
        orders = [_row(str(shape), _MEANS.get(shape), trained.pair(shape)) for shape in (_BEST, _SQUEEZED_FIRST)]
        on_orders = (
            "The paper displaces first, and gives no figure for the other order. Which component sets which angle is "
            "our choice, and was made on the test scores of PneumoniaMNIST with displacement first."
        )
        return [
            _headline(trained.pair(_BEST)),
            *_tables(trained),
            self._gradients(trained).section(),
            Section("The order of the encoding", on_orders, {"encoding": pd.DataFrame(orders)}),
        ]

    def _gradients(self, trained: TrainedSetups) -> Plateau:
        if self._plateau is None:
            self._plateau = measure_plateau(trained.features((_BEST, "paper"), BATCH), CvQnn(**self.settings).squeezing)
        return self._plateau


def _auc(member: qx.MemberResult) -> np.ndarray:
    """Return each seed's validation AUC, which is the score that the paper compares."""
    return member.at_kept_epoch("val_auc")


def _has_higher_auc(ours: qx.ExperimentResult, theirs: qx.ExperimentResult) -> Judgement:
    return higher_over_seeds(_auc(ours.model), _auc(theirs.model))


def _has_higher_auc_than_twin(experiment: qx.ExperimentResult) -> Judgement:
    return higher_over_seeds(_auc(experiment.model), _auc(experiment.twin))


def _at_chance(experiment: qx.ExperimentResult, chance: float) -> Judgement:
    accuracies = experiment.model.at_kept_epoch("accuracy")
    evidence = f"training accuracy {cells.over_seeds(accuracies, digits=1)}, where chance is {chance:.0%}"
    return in_one_run(chance + _CHANCE_MARGIN - accuracies, evidence)


def _led_once(ours: qx.ExperimentResult, theirs: qx.ExperimentResult) -> Judgement:
    leads = _auc(ours.model) - _auc(theirs.model)
    return in_one_run(leads, f"{100 * leads.mean():+.2f} points of AUC")


def _little_gain(deep: qx.ExperimentResult, shallow: qx.ExperimentResult) -> Judgement:
    gains = _auc(deep.model) - _auc(shallow.model)
    return in_one_run(_LITTLE_GAIN - np.abs(gains), f"{100 * gains.mean():+.2f} points of AUC, and little is under 1")


def _on_external(trained: TrainedSetups) -> tuple[Judgement, Judgement]:
    if not trained.external:
        untested = Judgement(UNTESTED, "no external cohort was given")
        return untested, untested
    paper, honest = (reaches(1, _EXTERNAL_IMAGES, trained.external[name].accuracy) for name in ("paper", "honest"))
    return paper, honest


def _headline(best: Pair) -> Section:
    validation = beside_twin(best, lambda member: cells.over_seeds(_auc(member)))
    test_auc = beside_twin(best, lambda member: cells.score(member.scores.auc, "auc"))
    rows = [
        {"Score": "Validation AUC", "Paper": cells.percent(_MEANS[_BEST] / 100, 2), **validation},
        {"Score": "Test AUC", "Paper": "", **test_auc},
        {"Score": "Test accuracy", "Paper": "", **beside_twin(best, accuracy)},
    ]
    text = (
        "Four modes, one simplified layer and cutoff 5. The classical control is the paper's ANN-55. The validation "
        "AUC also chose the epoch, so it is flattered; ± is the deviation over seeds. The paper's test accuracy of "
        "100% is on an external cohort."
    )
    return Section("AUC and accuracy", text, {"headline": pd.DataFrame(rows)})


def _kept_norm(member: qx.MemberResult) -> cells.Cell:
    return cells.percent(member.kept_norm.mean if member.kept_norm else 1)


def _row(title: str, published: float | None, pair: Pair, member: str = CvQnn.name) -> Row:
    by_image, by_patient = pair.paper.member(member), pair.honest.member(member)
    predictions = by_image.predictions
    most_probable_is_right = predictions.probabilities.argmax(2) == predictions.labels
    return {
        "Model": title,
        "Weights": cells.number(by_image.weight_counts.head),
        "Paper's AUC": "" if published is None else cells.percent(published / 100, 2),
        UNDER_ITS_PROTOCOL: cells.over_seeds(_auc(by_image)),
        APART: cells.over_seeds(_auc(by_patient)),
        "Kept norm": _kept_norm(by_image) if by_image.plan.is_quantum else "",
        "Training accuracy": cells.over_seeds(by_image.at_kept_epoch("accuracy"), digits=1),
        "Test accuracy at 0.5": cells.over_seeds(most_probable_is_right.mean(1), digits=1),
        "At the threshold": cells.over_seeds(by_image.per_seed("accuracy"), digits=1),
    }


def _tables(trained: TrainedSetups) -> list[Section]:
    def rows(shapes: list[Shape], published: dict[Shape, float]) -> list[Row]:
        return [_row(str(shape), published.get(shape), trained.pair(shape)) for shape in shapes]

    def section(number: int, title: str, text: str, table: list[Row], **drawn: Figure) -> Section:
        return Section(f"Table {number}: {title}", text, {f"table-{number}": pd.DataFrame(table)}, drawn)

    against_baselines = [_row(title, auc, trained.pair(_BEST), control) for control, (title, auc) in _BASELINES.items()]
    against_baselines += rows([_BEST.with_full_layer, _BEST], _MEANS)
    how_to_read = (
        "In these tables, AUC is on validation data. The kept norm and the accuracies are under the paper's protocol; "
        "0.5 cuts the calibrated probability. The exact row has no cutoff, and is not in the paper."
    )
    one_seed = "The paper ran this with one seed."
    on_layers = "A positive effect size favours the simplified layer."
    on_baselines = "Each model is on the same PCA scores."
    return [
        section(1, "modes", how_to_read, rows([*_WIDTHS, _EXACT], _MEANS)),
        section(2, "cutoff", one_seed, rows(_CUTOFFS, _SINGLE_RUNS)),
        section(3, "local against global readout", one_seed, rows([_NARROW, _GLOBAL], _SINGLE_RUNS)),
        section(4, "depth", one_seed, rows([_NARROW, _DEEP], _SINGLE_RUNS)),
        section(5, "simplified against full", on_layers, _layer_rows(trained)),
        section(6, "classical baselines", on_baselines, against_baselines, weights=_auc_against_weights(trained)),
    ]


def _layer_rows(trained: TrainedSetups) -> list[Row]:
    rows: list[Row] = []
    for shape in _WIDTHS:
        pairs = trained.pair(shape), trained.pair(shape.with_full_layer)
        for title, simplified, full in zip(PAIR_TITLES, *pairs, strict=True):
            test = wilcoxon(_auc(simplified.model), _auc(full.model))
            norms = {
                f", {name}, %": 100 * (experiment.model.kept_norm.mean if experiment.model.kept_norm else 1)
                for name, experiment in [("simplified", simplified), ("full", full)]
            }
            rows.append(
                {
                    "Model": str(shape),
                    "Split": title,
                    "Paper's AUCs": f"{_MEANS[shape]:.2f}%, {_MEANS[shape.with_full_layer]:.2f}%",
                    "Simplified": cells.over_seeds(_auc(simplified.model)),
                    "Full": cells.over_seeds(_auc(full.model)),
                    "Kept norms": cells.Cell(f"{_kept_norm(simplified.model)}, {_kept_norm(full.model)}", norms),
                    "Wilcoxon p": cells.p_value(test.p),
                    "Rank-biserial": cells.number(test.rank_biserial, "+.2f"),
                }
            )
    return rows


def _auc_against_weights(trained: TrainedSetups) -> Figure:
    figure, axes = figures.canvas(3.6, xlabel="Trained weights", ylabel="Validation AUC, and its deviation over seeds")
    shapes = [_NARROW, _NARROW.with_full_layer, _BEST, _BEST.with_full_layer]
    members = {str(shape): trained[shape, "paper"].model for shape in shapes}
    members |= {title: trained[_BEST, "paper"].member(control) for control, (title, _) in _BASELINES.items()}
    for place, (label, member) in enumerate(members.items()):
        aucs, colour = _auc(member), figures.line(place)["color"]
        deviation = aucs.std(ddof=1) if len(aucs) > 1 else 0
        axes.errorbar(member.weight_counts.head, aucs.mean(), deviation, fmt="os^Dv<"[place], color=colour, label=label)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figures.legend_above(figure, 2)
    return figure
