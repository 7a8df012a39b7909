"""A whole study on drawn scans, without a network."""

import os
import tempfile
from pathlib import Path

from quanvex.data.phantoms import draw_phantoms
from quanvex.reporting.run import Run
from quanvex.workflows.train import train

SYNTHETIC = "These scans are synthetic phantoms, drawn for the demo. The scores say nothing about real patients."


def demo(out: str | os.PathLike[str]) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        table = draw_phantoms(Path(scratch))
        settings = {"image_size": 32, "epochs": 10}
        return train(table, out=out, model="hqcnn", settings=settings, folds=3, notes=[SYNTHETIC])
