"""A reproduction's page, which is as safe to pass on as `report.html`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import pandas as pd
from matplotlib.figure import Figure

from quanvex.report import figures
from quanvex.report.html import render

T = TypeVar("T")

HELD, WITHIN, NOT_SHOWN, FAILED, UNTESTED = "Held", "Within our interval", "Not shown", "Did not hold", "Not tested"
UNDER_ITS_PROTOCOL, APART = "Paper's protocol", "Kept apart"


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


def reproduction_page(findings: Findings, **context: Any) -> str:
    pictures = {name: figures.inline(own) for section in findings.sections for name, own in section.figures.items()}
    return render("reproduction.html", findings=findings, pictures=pictures, **context)
