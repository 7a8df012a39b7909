"""Fill a template, with every picture inside the page and all text escaped."""

import base64
import itertools
from collections import defaultdict
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import jinja2
import numpy as np

from quanvex.inference.pictures import encoded
from quanvex.reporting import captions, cells

OPENING = "<!doctype html>\n<!-- Quanvex -->"

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("quanvex.reporting"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **values: Any) -> str:
    """Return a whole page. Its tables and its figures are numbered from 1, in the order in which they appear."""
    counters: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
    page = render_part(template, version=version("quanvex"), next_number=lambda word: next(counters[word]), **values)
    return f"{OPENING}\n{page}"


def render_part(template: str, **values: Any) -> str:
    """Return HTML that goes into another page, such as a notebook."""
    return _TEMPLATES.get_template(template).render(**values)


def data_uri(content: bytes, kind: str) -> str:
    """Return an address that holds the picture itself."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _picture(pixels: np.ndarray) -> str:
    return data_uri(encoded(pixels, "JPEG"), "jpeg")


_TEMPLATES.filters.update(count=cells.number, percent=cells.percent, score=cells.score, shown=cells.shown)
_TEMPLATES.filters.update(
    picture=_picture, table_caption=captions.table_caption, figure_caption=captions.figure_caption
)
