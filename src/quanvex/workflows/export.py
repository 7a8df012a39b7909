"""Write a run's model as an ONNX file."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from quanvex.inference.export import PRODUCER, to_onnx
from quanvex.inference.model import load
from quanvex.models.compiled import Precision
from quanvex.outputs import Outputs


@dataclass(frozen=True)
class Export:
    """What `export` wrote. See there for an example.

    Attributes:
        path: The ONNX file.
        size: Its bytes.
        difference: The largest difference in a probability between ONNX Runtime and PyTorch, in the export's check.
        precision: The least precision in which `predict` runs this model. The graph is always in float32.
        private: Whether the graph holds single patients' features, as a kernel machine's does.
    """

    path: Path
    size: int
    difference: float
    precision: Precision = "float32"
    private: bool = False


def export(
    run: str | os.PathLike[str],
    *,
    onnx: str | os.PathLike[str],
    model: str | None = None,
    variant: str | None = None,
    trust: bool = False,
    build: Callable[..., Any] | None = None,
) -> Export:
    """Write one ONNX graph from resized images to probabilities, if it agrees with PyTorch in float32.

    Args:
        run: A run folder, or a copy of its `model` folder.
        onnx: The file to write.
        model: One of the run's models or controls. By default it is the quantum model.
        variant: One of the run's variants, if it has several.
        trust: Whether to run the Python code of layers that the model's author wrote. The graph holds none of it.
        build: The function that the model was trained from, to use in place of the stored one.

    Returns:
        The file, its size, and how well it agreed.

    Examples:
        >>> import quanvex as qx
        >>> qx.export("runs/first", model="hqcnn:linear", onnx="linear.onnx").difference < 1e-4
        True
    """
    path = Path(onnx).expanduser()
    outputs = Outputs(path.parent)
    outputs.require_replaceable(path.name, PRODUCER, offset=4)  # The producer is the field after ONNX's version.
    trained = load(run, model=model, variant=variant, trust=trust, build=build)
    content, difference = to_onnx(trained)
    outputs.write(path.name, content)
    is_reduced = any(branch.precision == "bfloat16" for branch in trained.saved.plan.branches)
    return Export(path, len(content), difference, "bfloat16" if is_reduced else "float32", trained.saved.private)
