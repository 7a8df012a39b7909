"""What a reproduction found: tables, figures, and a verdict on each claim."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Self, TypeVar

import pandas as pd
from matplotlib.figure import Figure

T = TypeVar("T")

HELD, WITHIN, NOT_SHOWN, FAILED, UNTESTED = "Held", "Within our interval", "Not shown", "Did not hold", "Not tested"
UNDER_ITS_PROTOCOL, APART = "Paper's protocol", "Kept apart"
PAIR_TITLES = (UNDER_ITS_PROTOCOL, APART)


@dataclass(frozen=True)
class Judgement:
    verdict: str
    evidence: str


@dataclass(frozen=True)
class Claim:
    text: str
    paper: Judgement  # under the paper's protocol
    honest: Judgement  # with patients and copies kept apart

    @classmethod
    def of(cls, text: str, judge: Callable[[T], Judgement], pair: tuple[T, T]) -> Self:
        return cls(text, *map(judge, pair))


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    tables: Mapping[str, pd.DataFrame]  # by the stem of the exported file
    figures: Mapping[str, Figure] = field(default_factory=dict)


@dataclass(frozen=True)
class Findings:
    headline: Section
    claims: list[Claim]
    sections: list[Section]
    obstacle: str = ""  # why this run cannot test the claims, if it cannot

    def claims_table(self) -> pd.DataFrame:
        def text(judgement: Judgement) -> str:
            return f"{UNTESTED if self.obstacle else judgement.verdict}: {judgement.evidence}"

        return pd.DataFrame(
            {"Claim": claim.text, UNDER_ITS_PROTOCOL: text(claim.paper), APART: text(claim.honest)}
            for claim in self.claims
        )


def four_ways(paper: str, honest: str, classical_paper: str, classical_honest: str) -> dict[str, str]:
    """The columns that stand beside a published figure."""
    classical = {
        f"Classical, {UNDER_ITS_PROTOCOL.lower()}": classical_paper,
        f"Classical, {APART.lower()}": classical_honest,
    }
    return {UNDER_ITS_PROTOCOL: paper, APART: honest} | classical


def with_control(pair: tuple[T, T], text: Callable[[T, str], str]) -> dict[str, str]:
    """`four_ways`, from the text for a result and a control, which is empty for the quantum model."""
    return four_ways(*(text(own, control) for control in ("", "classical") for own in pair))
