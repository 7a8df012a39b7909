"""Two diagrams of boxes and arrows: a model's stages, and the flow of images. Lengths are in points, from the top."""

import itertools
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.patches import Rectangle

from quanvex.models.layers import Layer, describe_in_turn
from quanvex.models.plan import Branch
from quanvex.plotting import BLUE_TINT, GREY_TINT, ORANGE_TINT, StyledFigure
from quanvex.reporting import sentences
from quanvex.reporting.figures import short
from quanvex.study.results import ExperimentResult
from quanvex.study.run import RunResult

_WIDTH, _GAP, _PADDING, _LINE = 317, 13, 4, 9.5
_FONT, _LETTER, _BOLD_LETTER = 7.5, 4.35, 4.9  # The last two are generous mean widths.
_MOST_LINES, _MOST_CLASSES = 12, 6


@dataclass(frozen=True)
class _Box:
    title: str
    lines: Sequence[str] = ()
    fill: str = GREY_TINT

    def wrapped(self, width: float) -> tuple[list[str], list[str]]:
        """Return the lines of the title and of the text, for a box of this width."""
        room = width - 2 * _PADDING
        text = [part for line in self.lines for part in textwrap.wrap(line, max(4, int(room / _LETTER)))]
        if len(text) > _MOST_LINES:
            text = [*text[: _MOST_LINES - 1], "…"]
        return textwrap.wrap(self.title, max(4, int(room / _BOLD_LETTER))), text


@dataclass(frozen=True)
class _Row:
    """Boxes side by side. An `aside` row lies to the right of the arrow between its neighbours, and branches off it."""

    boxes: Sequence[_Box]
    aside: bool = False

    @property
    def spans(self) -> list[tuple[float, float]]:
        """Return the left edge and the width of each box."""
        if self.aside:
            return [(_WIDTH * 0.3, _WIDTH * 0.7 - 1)]
        width = (_WIDTH - 2 - 6 * (len(self.boxes) - 1)) / len(self.boxes)
        return [(1 + place * (width + 6), width) for place in range(len(self.boxes))]

    @property
    def height(self) -> float:
        wrapped = [box.wrapped(width) for box, (_, width) in zip(self.boxes, self.spans, strict=True)]
        return 2 * _PADDING + _LINE * max(len(title) + len(text) for title, text in wrapped)


def model_diagram(experiment: ExperimentResult, run: RunResult) -> StyledFigure:
    """Draw the way from an image to a class. Stages with a circuit are blue."""
    plan = experiment.model.plan
    columns = [_branch_boxes(branch) for branch in plan.branches]
    if len({len(column) for column in columns}) > 1:  # Branches of different lengths are each told in one box.
        columns = [[_joined(column)] for column in columns]
    rows = [_Row(boxes) for boxes in zip(*columns, strict=True)]
    later = [*_stage("Fitted without labels", plan.fitted), *_stage("Head", plan.head)]
    if run.unit != "image":
        later.append(_Box("Pooling", [f"The logits of all images of a {run.unit} become one set."]))
    later.append(_Box("Calibrated probabilities", [f"of {len(run.classes)} classes"], "white"))
    return _drawn([*rows, *(_Row([box]) for box in later)])


def _branch_boxes(branch: Branch) -> list[_Box]:
    size, channels = branch.preprocessing.size, branch.preprocessing.channels
    title = f"Image: {short(branch.modality)}" if branch.modality else "Image"
    boxes = [_Box(title, [f"{size} x {size} pixels, {'grey' if channels == 1 else 'colour'}"], "white")]
    boxes += _stage("Frozen", branch.frozen)
    if branch.tuning:
        boxes += _stage("Front end, trained first", branch.tuning.layers)
    return boxes


def _joined(boxes: Sequence[_Box]) -> _Box:
    fill = BLUE_TINT if any(box.fill == BLUE_TINT for box in boxes) else GREY_TINT
    return _Box(boxes[0].title, [line for box in boxes for line in box.lines], fill)


def _stage(title: str, layers: Sequence[Layer]) -> list[_Box]:
    """Make a box of each run of classical layers, and of each run of layers with a circuit."""
    boxes = []
    for has_circuit, grouped in itertools.groupby(layers, lambda layer: layer.has_circuit):
        run = list(grouped)
        text = describe_in_turn(run)
        if has_circuit:
            sizes = dict.fromkeys(sentences.sizes_of(circuit) for layer in run for circuit in layer.circuits)
            boxes.append(_Box(f"{title}, quantum", [text, *sizes], BLUE_TINT))
        elif text:
            boxes.append(_Box(title, [text]))
    return boxes


def flow_diagram(run: RunResult) -> StyledFigure:
    """Draw how many images were found, left out and used, and where the splits put them."""
    rows = []
    if run.intake and run.intake.left_out:
        reasons = [str(exclusion) for exclusion in run.intake.left_out]
        left_out = _Box(f"{run.intake.found - run.intake.used:,} left out", reasons, ORANGE_TINT)
        rows += [_Row([_Box(f"{run.intake.found:,} images and other files found")]), _Row([left_out], aside=True)]
    elif run.intake:
        rows.append(_Row([_Box(f"{run.intake.found:,} images found", ["None was left out on reading."])]))
    counts = [f"{short(name)}: {count:,}" for name, count in run.class_counts.items()]
    if len(counts) > _MOST_CLASSES:
        counts = [f"{len(counts)} classes"]
    groups = f"{run.samples['group'].nunique():,} groups of patients and copies"
    rows.append(_Row([_Box(sentences.samples_used(run), ["; ".join(counts), groups, f"Split: {run.split_method}"])]))

    folds = list(run.folds.values())
    dropped = [len(run.samples) - len({*fold["train"], *fold["val"], *fold["test"]}) for fold in folds]
    in_a_fold = " in a fold" if len(folds) > 1 else ""
    if any(dropped):
        reason = "Their patient, or a copy of them, lies in the test or the validation set."
        rows.append(_Row([_Box(f"{_span(dropped)} dropped{in_a_fold}", [reason], ORANGE_TINT)], aside=True))
    parts = [
        _Box(title, [f"{_span([len(fold[part]) for fold in folds])}{in_a_fold}"], BLUE_TINT)
        for part, title in sentences.parts_of_a_fold(run).items()
    ]
    return _drawn([*rows, _Row(parts)])


def _span(counts: Sequence[int]) -> str:
    if min(counts) == max(counts):
        return f"{counts[0]:,}"
    return f"{min(counts):,} to {max(counts):,}"


def _drawn(rows: Sequence[_Row]) -> StyledFigure:
    tops = list(itertools.accumulate((row.height + _GAP for row in rows), initial=1.0))
    height = tops[-1] - _GAP + 1
    figure = StyledFigure((_WIDTH / 72, height / 72))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, _WIDTH), ylim=(height, 0))
    axes.set_axis_off()

    def arrow(start: tuple[float, float], end: tuple[float, float]) -> None:
        look = {"arrowstyle": "-|>", "color": "black", "linewidth": 0.7, "shrinkA": 0, "shrinkB": 0}
        axes.annotate("", end, start, arrowprops=look, fontsize=_FONT)

    for row, top in zip(rows, tops, strict=False):
        for box, (left, width) in zip(row.boxes, row.spans, strict=True):
            axes.add_patch(Rectangle((left, top), width, row.height, facecolor=box.fill, edgecolor="0.3", lw=0.7))
            title, text = box.wrapped(width)
            for place, line in enumerate([*title, *text]):
                weight, y = "bold" if place < len(title) else "normal", top + _PADDING + _LINE * (place + 0.78)
                axes.text(left + width / 2, y, line, ha="center", fontsize=_FONT, weight=weight)

    on_the_way = [place for place, row in enumerate(rows) if not row.aside]
    for upper, lower in itertools.pairwise(on_the_way):
        start, end = tops[upper] + rows[upper].height, tops[lower]
        wider = max(rows[upper], rows[lower], key=lambda row: len(row.boxes))
        centres = [left + width / 2 for left, width in wider.spans]
        if lower > upper + 1:  # A row lies aside, so one stem passes it on the left, and forks below it.
            stem, aside = _WIDTH / 6, rows[upper + 1]
            middle = tops[upper + 1] + aside.height / 2
            arrow((stem, middle), (aside.spans[0][0], middle))
            if len(centres) == 1:
                centres = [stem]
            else:
                fork = end - _GAP * 0.65
                axes.plot([stem, stem, centres[0], centres[-1]], [start, fork, fork, fork], color="black", lw=0.7)
                start = fork
        for centre in centres:
            arrow((centre, start), (centre, end))
    return figure
