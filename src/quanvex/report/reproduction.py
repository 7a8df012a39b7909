"""A reproduction's page, which is as safe to pass on as `report.html`."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from quanvex.report import figures
from quanvex.report.html import render


def reproduction_page(drawn: Mapping[str, Figure], **context: Any) -> str:
    return render("reproduction.html", pictures={name: figures.inline(own) for name, own in drawn.items()}, **context)
