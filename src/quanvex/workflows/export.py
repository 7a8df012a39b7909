"""Write a run's model as an ONNX file."""

import os
from dataclasses import dataclass
from pathlib import Path

from quanvex.models.export import PRODUCER, to_onnx
from quanvex.outputs import Outputs
from quanvex.workflows.predict import load


@dataclass(frozen=True)
class Export:
    path: Path
    size: int  # bytes
    difference: float  # the largest in any probability, between ONNX Runtime and PyTorch, in the export's own check


def export(
    run: str | os.PathLike[str], *, onnx: str | os.PathLike[str], model: str | None = None, variant: str | None = None
) -> Export:
    """One graph from resized images to the calibrated probabilities of `predict`. It is written only if it agrees."""
    path = Path(onnx).expanduser()
    Outputs(path.parent).require_replaceable(path.name, PRODUCER, offset=4)  # the second field, after ONNX's version
    trained = load(run, model=model, variant=variant)
    content, difference = to_onnx(trained.saved, trained.network)
    Outputs(path.parent).write(path.name, content)
    return Export(path, len(content), difference)
