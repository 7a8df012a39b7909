"""The files of the site. They hold no image, file name or patient ID."""

import hashlib
import io
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from PIL import Image, ImageDraw

from quanvex.errors import QuanvexError, option
from quanvex.files import as_json, digest
from quanvex.inference.compact import Compaction
from quanvex.models.saved import SavedModel
from quanvex.models.settings import titled
from quanvex.reporting import sentences, tables
from quanvex.reporting.html import render
from quanvex.stats.resampling import score
from quanvex.study.run import RunResult
from quanvex.web import INDEX

_STATIC = ("app.js", "resize.js", "worker.js", "style.css")
_ICON_SIDES = (192, 512)
_ACCENT = "#0072b2"


def require_suits_a_page(saved: SavedModel) -> None:
    """Refuse a model that one photograph cannot feed, or that must not be published."""
    if saved.private:
        raise QuanvexError(
            "A kernel machine holds single patients' features, which a page would hand to every visitor."
        )
    if len({branch.modality for branch in saved.plan.branches}) > 1:
        raise QuanvexError(
            f"The page takes one picture, and this model fuses several. Choose one with {option('model')}."
        )
    if saved.reading.unit != "image":
        raise QuanvexError(f"The page takes one picture, and this model answers for a whole {saved.reading.unit}.")


def site_files(
    run: RunResult, saved: SavedModel, graph: bytes, about: Mapping[str, Any], compaction: Compaction | None
) -> dict[str, bytes]:
    """Return the content of each file but the runtime's and the service worker's. `about` is the graph's metadata."""
    (member,) = [
        member
        for experiment in run.experiments
        for member in experiment.members
        if (experiment.variant, member.label) == (saved.variant, saved.label)
    ]
    page = render(
        "site.html",
        run=run,
        title=titled(saved.label, saved.variant),
        patients=sentences.patients(run) if run.patient_count else None,
        per_class=tables.per_class(score(member.predictions.of_first_seed()), run.classes),
        tested=len(member.predictions.labels),
        cautions=sentences.cautions(run),
        compaction=compaction,
        has_checks=saved.has_checks,
    )
    icons = [{"src": f"icon-{side}.png", "sizes": f"{side}x{side}", "type": "image/png"} for side in _ICON_SIDES]
    manifest = {"name": f"Quanvex: {saved.label}", "short_name": "Quanvex", "start_url": ".", "display": "standalone"}
    return {
        INDEX: page.encode(),
        "model.onnx": graph,
        "about.json": as_json(about).encode(),
        "manifest.webmanifest": as_json(manifest | {"theme_color": _ACCENT, "icons": icons}).encode(),
        **{f"icon-{side}.png": _icon(side) for side in _ICON_SIDES},
        **{name: _static(name) for name in _STATIC},
    }


def with_service_worker(site: Mapping[str, bytes]) -> dict[str, bytes]:
    """Add the script that keeps the files for use offline. It changes whenever one of them does."""
    version = digest({name: hashlib.sha256(content).hexdigest() for name, content in site.items()})
    heading = f"const SITE = {as_json({'version': version, 'files': list(site)}).strip()};\n"
    return {**site, "offline.js": heading.encode() + _static("offline.js")}


def _static(name: str) -> bytes:
    return (files("quanvex.web") / "static" / name).read_bytes()


def _icon(side: int) -> bytes:
    """Draw a white Q."""
    icon, file, unit = Image.new("RGB", (side, side), _ACCENT), io.BytesIO(), side // 16
    pen = ImageDraw.Draw(icon)
    pen.ellipse([4 * unit, 4 * unit, 12 * unit, 12 * unit], outline="white", width=unit)
    pen.line([9 * unit, 9 * unit, 12 * unit, 12 * unit], fill="white", width=unit)
    icon.save(file, "PNG")
    return file.getvalue()
