"""Tables of predictions from any framework: which image each row means, and what the model said of it."""

import functools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from quanvex.data.dataset import Dataset
from quanvex.data.entries import one_spelling, spelling_key, split_named, tidy
from quanvex.data.headings import find_table, plain
from quanvex.data.image_names import ImageFinder
from quanvex.data.labels import class_key
from quanvex.data.sheets import Sheet, TableSource, require_legible
from quanvex.errors import QuanvexError, listing, option

_SCORE = r"(?:y[ _]?)?(?:pred(?:icted)?[ _]?)?(?:prob(?:abilities|ability|as?|s)?|scores?|logits?|output|risk|p)"
_OF_A_CLASS = re.compile(
    rf"\.?(?:pred(?=[ _])|{_SCORE})[ _.:(\[-]*(?:class[ _]?)?(.+?)[)\]]?|(.+?)[ _.-]{_SCORE}", re.IGNORECASE
)
_HEADINGS = {  # for headings without case, spaces or punctuation
    "score": _SCORE,
    "predicted": r"y?pred(icted|iction|ictions|s)?(class|label)?|yhat|answer",
    "label": r"(y|class|label)?(true|truth|actual)(class|label)?|groundtruth|labels?|target",
    "seed": r"(random)?seed",
    "model": "model",
    "variant": "variant",
    "status": "status",
}
_ROUNDING = 0.011  # for each class, of probabilities that a spreadsheet shows with two decimals


@dataclass(frozen=True, eq=False)
class PredictionTable:
    """The rows of a table of predictions.

    Attributes:
        rows: The columns `line` (in the table), `row` (of the data set), `predicted` (a class number), and as text
            that is empty where the table has no such column `model`, `variant`, `seed` and `fold`.
        probabilities: An array (rows, classes), or None if the table gives only classes.
        notes: How it was read, in sentences that name no file.
    """

    rows: pd.DataFrame
    probabilities: np.ndarray | None
    notes: list[str]


def read_predictions(source: TableSource, dataset: Dataset, positive: int | None) -> PredictionTable:
    """Read a table, and refuse one that names an image which the data set lacks, or gives it another label."""
    table = find_table(_with_first_column_named(source), roles=["image", "fold", "split"])
    lines = dict(table.rows())
    if not lines:
        raise QuanvexError(f"{source} has a header and no rows.")
    width = len(table.header)
    if long := [number for number, cells in lines.items() if any(map(tidy, cells[width:]))]:
        raise QuanvexError(f"{source}, row {long[0]}: it has more cells than the header. Is a comma out of place?")
    cells = pd.DataFrame([row[:width] for row in lines.values()], index=list(lines), dtype=object)
    require_legible(source, filter(_OF_A_CLASS.fullmatch, table.header))
    require_legible(source, cells[list(table.columns.values())].to_numpy().ravel())
    reader = _Columns(source, table.header, cells, dataset.classes, taken=set(table.columns.values()))
    names = cells[table.columns["image"]].str.strip()
    rows = pd.DataFrame({"line": cells.index, "row": ImageFinder(dataset, str(source)).rows(names)}, index=cells.index)
    for role in ("model", "variant", "seed"):
        rows[role] = reader.texts(role) if role in reader.places else ""
    rows["seed"] = rows["seed"].map(spelling_key)
    rows["fold"] = one_spelling(cells[table.columns["fold"]].map(tidy)) if "fold" in table.columns else ""
    if "split" in table.columns and "fold" not in table.columns:
        rows["fold"] = cells[table.columns["split"]].map(split_named)
    reader.require_answers(names)
    reader.require_labels(dataset.labels[rows["row"]], names)
    probabilities = reader.probabilities(positive)
    rows["predicted"] = reader.predicted(probabilities)
    return PredictionTable(rows.reset_index(drop=True), probabilities, reader.notes)


def _with_first_column_named(source: TableSource) -> TableSource:
    """Head a first column "image" if it has no heading and no other is the image's, as pandas writes an index."""
    with suppress(QuanvexError):
        find_table(source, roles=["image"])
        return source

    def rows(sheet: Sheet) -> Iterator[list[str]]:
        for number, cells in enumerate(sheet.rows()):
            yield ["image", *cells[1:]] if number == 0 and len(cells) > 1 and not tidy(cells[0]) else cells

    return source._replace(sheets=[sheet._replace(rows=functools.partial(rows, sheet)) for sheet in source.sheets])


class _Columns:
    """The columns of a table that hold answers. Its cells are text, and its index holds the rows' numbers."""

    def __init__(
        self, source: TableSource, header: list[str], cells: pd.DataFrame, classes: list[str], taken: set[int]
    ) -> None:
        self._source, self._header, self._cells, self._classes = source, header, cells, classes
        self.notes: list[str] = []
        self.places: dict[str, int] = {}
        free = {place: tidy(heading) for place, heading in enumerate(header) if place not in taken and tidy(heading)}
        self._of_classes = self._score_columns(free)
        for place, heading in free.items():
            role = next((role for role, pattern in _HEADINGS.items() if re.fullmatch(pattern, plain(heading))), None)
            if role and place not in self._of_classes.values():
                if role in self.places and role != "label":
                    both = f"{header[self.places[role]]!r} and {heading!r}"
                    raise QuanvexError(f"{source}: the columns {both} could each be the {role}. Keep one.")
                self.places.setdefault(role, place)
        if "predicted" in self.places and not self._of_classes and "score" not in self.places:
            texts = self.texts("predicted")
            if (
                self._class_numbers(texts) is None
                and texts.str.fullmatch(r"[-+]?\d*[.,]\d+(e[-+]?\d+)?", case=False).any()
            ):
                self.places["score"] = self.places.pop("predicted")
        if not (self._of_classes or self.places.keys() & {"score", "predicted"}):
            raise QuanvexError(
                f"{source} needs a column for each class ({listing(f'p_{name}' for name in classes)}), or one headed "
                f"'predicted', but has {listing(map(repr, header))}."
            )

    def texts(self, role: str) -> pd.Series:
        require_legible(self._source, self._cells[self.places[role]])
        return self._cells[self.places[role]].map(tidy).str.removeprefix("'")

    def require_answers(self, names: pd.Series) -> None:
        """Refuse the rows of `predict`'s table that have no answer."""
        if "status" in self.places and "ok" in set(self.texts("status")):
            failed = names[self.texts("status") != "ok"]
            if len(failed):
                raise QuanvexError(f"{self._source} has no prediction for {listing(failed, 5)}: see their status.")

    def require_labels(self, labels: np.ndarray, names: pd.Series) -> None:
        """Refuse true labels that are not the data's, which shows shifted rows or classes in another order."""
        if "label" not in self.places:
            return
        given = max(self._readings(self.texts("label")), key=lambda numbers: int((numbers >= 0).sum()))
        if (given >= 0).any() and (wrong := np.flatnonzero(given != labels)).size:
            first = wrong[0]
            raise QuanvexError(
                f"{self._source} gives {len(wrong):,} row(s) another label than the data does, first "
                f"{names.iloc[first]}: {self.texts('label').iloc[first]!r} and not {self._classes[labels[first]]!r}. "
                f"{self._order()}"
            )

    def probabilities(self, positive: int | None) -> np.ndarray | None:
        """Return the probabilities (rows, classes), from probabilities, percentages or logits."""
        count = len(self._classes)
        if len(self._of_classes) == count:
            return self._of_every_class(np.stack([self._numbers(self._of_classes[label]) for label in range(count)], 1))
        if count == 2 and self._of_classes:
            return self._of_one_class(*next(iter(self._of_classes.items())))
        if self._of_classes:
            lacking = listing(f"p_{name}" for label, name in enumerate(self._classes) if label not in self._of_classes)
            raise QuanvexError(f"{self._source} has scores for some classes, but lacks the column(s) {lacking}.")
        if "score" not in self.places or (count > 2 and "predicted" in self.places):
            return None
        heading = self._header[self.places["score"]]
        if count > 2:
            raise QuanvexError(f"{self._source} has one score, {heading!r}, but {count} classes need a column each.")
        if positive is None:
            raise QuanvexError(
                f"In {self._source}, {heading!r} could be the score of {' or of '.join(self._classes)}. Head it "
                f"'p_{self._classes[1]}' or 'p_{self._classes[0]}', or name that class with {option('positive')}."
            )
        probabilities, name = self._of_one_class(positive, self.places["score"]), self._classes[positive]
        if "predicted" in self.places and not _separates(probabilities[:, positive], self.predicted(None) == positive):
            raise QuanvexError(
                f"In {self._source}, {heading!r} does not rise with the predicted class, so it may be a confidence and "
                f"not the score of {name}. If it is that score, head it 'p_{name}'."
            )
        self.notes.append(f"its one score was read as that of {name}")
        return probabilities

    def predicted(self, probabilities: np.ndarray | None) -> np.ndarray:
        """Return each row's class: the table's own answer, or else the most probable."""
        if "predicted" not in self.places:
            assert probabilities is not None
            return probabilities.argmax(1)
        texts = self.texts("predicted")
        numbers = self._class_numbers(texts)
        if numbers is None:
            strange = texts[~texts.map(class_key).isin(list(map(class_key, self._classes)))]
            raise QuanvexError(
                f"{self._source}, row {strange.index[0]}: the predicted class is {strange.iloc[0]!r}. {self._order()}"
            )
        return numbers

    def _score_columns(self, headings: dict[int, str]) -> dict[int, int]:
        """Return for each class the column of its score, as far as the table has one."""
        named: dict[str, int] = {}
        keys = set(map(class_key, self._classes)) | set(map(str, range(len(self._classes))))
        for place, heading in headings.items():
            match = _OF_A_CLASS.fullmatch(heading)
            spellings = [heading.removeprefix("p_"), *filter(None, match.groups() if match else ())]
            key = next((key for key in map(class_key, spellings) if key in keys), None)
            if key in named:
                both = f"{self._header[named[key]]!r} and {heading!r}"
                raise QuanvexError(
                    f"{self._source}: the columns {both} could each be the score of one class. Keep one."
                )
            if key is not None:
                named[key] = place
            elif match and match[1] and match[1].isdecimal():
                raise QuanvexError(f"{self._source}: the column {heading!r} is the score of no class. {self._order()}")
        numbers = self._class_numbers(pd.Series(list(named), dtype=object))
        if numbers is None:
            raise QuanvexError(
                f"{self._source} heads some scores by a class's name and some by a number. {self._order()}"
            )
        return dict(zip(numbers.tolist(), named.values(), strict=True))

    def _class_numbers(self, texts: pd.Series) -> np.ndarray | None:
        """Read classes by their names, or if those do not fit by their numbers. Return None if neither does."""
        return next((numbers for numbers in self._readings(texts) if (numbers >= 0).all()), None)

    def _readings(self, texts: pd.Series) -> list[np.ndarray]:
        """Return the classes that texts are as names, and as numbers, with -1 for a text that is none."""
        keys = texts.map({text: class_key(text) for text in texts.unique()})
        names, numbers = list(map(class_key, self._classes)), list(map(str, range(len(self._classes))))
        as_numbers = keys.replace({"false": "0", "true": "1"}) if len(names) == 2 else keys
        return [pd.Index(names).get_indexer(keys), pd.Index(numbers).get_indexer(as_numbers)]

    def _order(self) -> str:
        numbered = listing(f"{place}: {name}" for place, name in enumerate(self._classes))
        return f"The classes, with their numbers, are {numbered}."

    def _numbers(self, place: int) -> np.ndarray:
        texts = self._cells[place].astype(str).str.strip().str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-")
        in_per_cent = texts.str.endswith("%")
        numbers = pd.to_numeric(texts.str.rstrip("% \N{NO-BREAK SPACE}"), errors="coerce").to_numpy(float)
        if len(spoilt := np.flatnonzero(~np.isfinite(numbers))):
            raise QuanvexError(
                f"{self._source}, row {listing(texts.index[spoilt], 5)}: {self._header[place]!r} holds "
                f"{self._cells[place].iloc[spoilt[0]]!r}, which is no number."
            )
        return np.where(in_per_cent, numbers / 100, numbers)

    def _of_every_class(self, scores: np.ndarray) -> np.ndarray:
        totals, slack = scores.sum(1, keepdims=True), _ROUNDING * scores.shape[1]
        if scores.min() >= 0 and np.allclose(totals, 1, rtol=0, atol=1e-5):
            return scores
        if scores.min() >= 0 and (np.allclose(totals, 100, rtol=slack) or (scores.max() <= 1 and totals.min() > 0)):
            return scores / totals
        self.notes.append("its scores are no probabilities, and were read as logits")
        return special.softmax(scores, axis=1)

    def _of_one_class(self, label: int, place: int) -> np.ndarray:
        scores = self._numbers(place)
        if scores.min() < 0 or "logit" in plain(self._header[place]):
            self.notes.append("its score is no probability, and was read as a logit")
            scores = special.expit(scores)
        elif scores.max() > 1:
            raise QuanvexError(
                f"In {self._source}, {self._header[place]!r} runs from {scores.min():g} to {scores.max():g}. Give "
                "probabilities from 0 to 1, percentages with their sign, or logits under the heading 'logit'."
            )
        return np.stack([scores, 1 - scores] if label == 0 else [1 - scores, scores], 1)


def _separates(scores: np.ndarray, called: np.ndarray) -> bool:
    """Say whether the rows that were called mostly have the higher scores. Each fold may have its own threshold."""
    if called.all() or not called.any():
        return True
    return bool(np.quantile(scores[called], 0.1) >= np.quantile(scores[~called], 0.75))
