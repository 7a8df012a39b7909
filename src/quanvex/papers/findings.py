"""What a reproduction found: tables, figures, and a verdict on each claim."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import pandas as pd
from matplotlib.figure import Figure

from quanvex.reporting import cells
from quanvex.reporting.cells import Cell
from quanvex.study.member import MemberResult
from quanvex.study.results import ExperimentResult

HELD, WITHIN, FAILED = "Held", "Within sampling error", "Did not hold"
NOT_SHOWN, UNTESTED = "Not shown", "Not tested"
SEEN, NOT_SEEN = "Seen on our substitute", "Not seen on our substitute"
UNDER_ITS_PROTOCOL, APART = "Paper's protocol", "Kept apart"
PAIR_TITLES = (UNDER_ITS_PROTOCOL, APART)
DIFFERENCES = "What differs from the paper"

_ON_A_SUBSTITUTE = {HELD: SEEN, WITHIN: SEEN, FAILED: NOT_SEEN}
_TO_OUR_QUESTION = {HELD: "Yes", FAILED: "No"}


class Pair(NamedTuple):
    """One experiment under the paper's split by image, and under a patient-level split."""

    paper: ExperimentResult
    honest: ExperimentResult


@dataclass(frozen=True)
class Judgement:
    """Whether a claim held under one protocol, such as `HELD`, and the figures behind that."""

    verdict: str
    evidence: str

    def __str__(self) -> str:
        return f"{self.verdict}: {self.evidence}"

    def reworded(self, words: Mapping[str, str]) -> Self:
        """Return the judgement with the word that these give for its verdict, if they give one."""
        return replace(self, verdict=words.get(self.verdict, self.verdict))


@dataclass(frozen=True)
class Claim:
    """A statement of the paper, judged under its own protocol and under a patient-level split.

    Attributes:
        text: The statement.
        paper: The judgement under the paper's protocol.
        honest: The judgement with patients kept apart.
        differences: Phrases on how the test of this claim differs from the paper's.
        is_ours: Whether it is a question of ours, which the paper does not claim to answer.
    """

    text: str
    paper: Judgement
    honest: Judgement
    differences: Sequence[str] = ()
    is_ours: bool = False

    @classmethod
    def of(cls, text: str, judge: Callable[..., Judgement], *pairs: Pair, differences: Sequence[str] = ()) -> Self:
        """Judge under each protocol in turn. `judge` gets that protocol's experiment from each of the pairs."""
        return cls(text, judge(*(pair.paper for pair in pairs)), judge(*(pair.honest for pair in pairs)), differences)

    @classmethod
    def question(cls, text: str, judge: Callable[..., Judgement], *pairs: Pair) -> Self:
        """Do what `of` does, for a question of ours."""
        return replace(cls.of(f"Our question: {text}", judge, *pairs), is_ours=True)

    def as_published(self, differences: Sequence[str], *, is_testable: bool) -> Self:
        """Word the verdicts for a run that differs so from the paper. A claim fails only where nothing does.

        No paper made its claims for a patient-level split, so that is always a substitute.
        """
        differences = [] if self.is_ours else [*differences, *self.differences]
        if not is_testable:
            paper, honest = (replace(judgement, verdict=UNTESTED) for judgement in (self.paper, self.honest))
        elif self.is_ours:
            paper, honest = self.paper.reworded(_TO_OUR_QUESTION), self.honest.reworded(_TO_OUR_QUESTION)
        elif differences:
            paper, honest = self.paper.reworded(_ON_A_SUBSTITUTE), self.honest.reworded(_ON_A_SUBSTITUTE)
        else:
            paper, honest = self.paper, self.honest.reworded(_ON_A_SUBSTITUTE)
            differences = ["the split, when kept apart"]
        return replace(self, paper=paper, honest=honest, differences=differences)


def claims_table(claims: Sequence[Claim]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Claim": claim.text,
            UNDER_ITS_PROTOCOL: str(claim.paper),
            APART: str(claim.honest),
            DIFFERENCES: "; ".join(claim.differences),
        }
        for claim in claims
    )


@dataclass(frozen=True)
class Section:
    """One part of a reproduction's page. Its tables and figures are named by the stems of their exported files."""

    title: str
    text: str
    tables: Mapping[str, pd.DataFrame]
    figures: Mapping[str, Figure] = field(default_factory=dict)


def accuracy(member: MemberResult) -> Cell:
    """Show a member's accuracy with its interval."""
    return cells.score(member.scores.accuracy)


def four_ways(
    paper: Cell | str = "", honest: Cell | str = "", twin_paper: Cell | str = "", twin_honest: Cell | str = ""
) -> dict[str, Cell | str]:
    """Return the columns that stand beside a published figure: the model and its twin, under each protocol."""
    return {
        UNDER_ITS_PROTOCOL: paper,
        APART: honest,
        f"Classical, {UNDER_ITS_PROTOCOL.lower()}": twin_paper,
        f"Classical, {APART.lower()}": twin_honest,
    }


def beside_twin(pair: Pair, show: Callable[[MemberResult], Cell]) -> dict[str, Cell | str]:
    """Return the columns of `four_ways`, each with what `show` makes of that member."""
    return four_ways(show(pair.paper.model), show(pair.honest.model), show(pair.paper.twin), show(pair.honest.twin))
