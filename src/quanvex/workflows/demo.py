"""A whole study on drawn scans with a planted leak, without a network."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from quanvex.data.phantoms import draw_phantoms
from quanvex.reporting.run import Run
from quanvex.workflows.train import train

PATIENTS = 210
SYNTHETIC = "These scans are synthetic phantoms, drawn for the demo. The scores say nothing about real patients."

_MODEL: dict[str, Any] = {"model": "hqcnn", "settings": {"image_size": 16, "epochs": 10}, "quiet": True, "jobs": 1}


@dataclass(frozen=True)
class Demo:
    """One model on the same scans, under a split by image and under Quanvex's own split.

    Attributes:
        leaking: The run whose split ignores the copies. Its folder is gone.
        honest: The run that keeps each scan and its copy on one side.
        found: The number of planted copies that were put into the group of their original.
    """

    leaking: Run
    honest: Run
    found: int


def demo(out: Path) -> Demo:
    """Store each drawn scan twice under unrelated names, and train on them with and without that leak."""
    with tempfile.TemporaryDirectory() as scratch:
        scans = Path(scratch, "scans")
        pairs = _plant_copies(draw_phantoms(Path(scratch), patients=PATIENTS, slices=1, contrast=0.6), scans)
        honest = train(scans, out=out, folds=3, notes=[SYNTHETIC], **_MODEL)
        leaking = train(scans, out=Path(scratch, "run"), protocol="paper", seeds=[0], report=False, **_MODEL)
    groups = honest.samples.set_index("image")["group"]
    return Demo(leaking, honest, sum(groups[original] == groups[copy] for original, copy in pairs))


def _plant_copies(table: Path, folder: Path) -> list[tuple[str, str]]:
    """Write class folders without patient IDs, in which each scan has a JPEG copy. Return the names of the pairs."""
    pairs = []
    for number, row in enumerate(pd.read_csv(table).itertuples()):
        original, copy = f"{row.label}/scan{number}.png", f"{row.label}/export{2 * PATIENTS - number}.jpg"
        (folder / row.label).mkdir(parents=True, exist_ok=True)
        with Image.open(table.parent / row.image) as scan:
            scan.save(folder / original)
            scan.save(folder / copy, quality=80)
        pairs.append((original, copy))
    return pairs
