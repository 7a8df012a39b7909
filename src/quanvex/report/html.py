"""Fill a template, with every picture inside the page and all text escaped."""

import base64
import io
from importlib.metadata import version
from typing import Any

import jinja2
import numpy as np
from PIL import Image

OPENING = "<!doctype html>\n<!-- Quanvex -->"

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("quanvex.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["count"] = "{:,}".format


def render(template: str, **values: Any) -> str:
    return OPENING + "\n" + _TEMPLATES.get_template(template).render(version=version("quanvex"), **values)


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def picture(pixels: np.ndarray, *, stretch: bool = False) -> str:
    """(H, W) or (H, W, 3) in [0, 1], or in any range if `stretch`, as a data address."""
    if stretch:
        pixels = (pixels - pixels.min()) / max(np.ptp(pixels), 1e-9)
    image = Image.fromarray(np.rint(pixels * 255).astype(np.uint8))
    image.thumbnail((256, 256))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=90)
    return data_uri(buffer.getvalue(), "jpeg")
