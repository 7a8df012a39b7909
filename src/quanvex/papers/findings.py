"""What a reproduction found: tables, figures, and a verdict on each claim."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import pandas as pd
from matplotlib.figure import Figure

from quanvex.report import cells
from quanvex.report.cells import Cell
from quanvex.study.member import MemberResult
from quanvex.study.results import ExperimentResult

HELD, WITHIN, NOT_SHOWN, FAILED, UNTESTED = "Held", "Within our interval", "Not shown", "Did not hold", "Not tested"
UNDER_ITS_PROTOCOL, APART = "Paper's protocol", "Kept apart"
PAIR_TITLES = (UNDER_ITS_PROTOCOL, APART)


class Pair(NamedTuple):
    """One experiment under the paper's split by image, and under a patient-level split."""

    paper: ExperimentResult
    honest: ExperimentResult


@dataclass(frozen=True)
class Judgement:
    """Whether a claim held under one protocol, such as `HELD`, and the figures behind that."""

    verdict: str
    evidence: str


@dataclass(frozen=True)
class Claim:
    """A statement of the paper, judged under its own protocol and under a patient-level split."""

    text: str
    paper: Judgement
    honest: Judgement

    @classmethod
    def of(cls, text: str, judge: Callable[..., Judgement], *pairs: Pair) -> Self:
        """Judge under each protocol in turn. `judge` gets that protocol's experiment from each of the pairs."""
        return cls(text, judge(*(pair.paper for pair in pairs)), judge(*(pair.honest for pair in pairs)))


@dataclass(frozen=True)
class Section:
    """One part of a reproduction's page. Its tables and figures are named by the stems of their exported files."""

    title: str
    text: str
    tables: Mapping[str, pd.DataFrame]
    figures: Mapping[str, Figure] = field(default_factory=dict)


@dataclass(frozen=True)
class Findings:
    """All that a reproduction shows. An `obstacle` says why the run cannot test the claims. Then none is judged."""

    headline: Section
    claims: list[Claim]
    sections: list[Section]
    obstacle: str = ""

    def verdict_of(self, judgement: Judgement) -> str:
        return UNTESTED if self.obstacle else judgement.verdict

    def claims_table(self) -> pd.DataFrame:
        def text(judgement: Judgement) -> str:
            return f"{self.verdict_of(judgement)}: {judgement.evidence}"

        return pd.DataFrame(
            {"Claim": claim.text, UNDER_ITS_PROTOCOL: text(claim.paper), APART: text(claim.honest)}
            for claim in self.claims
        )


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
