"""Write a run's model as an ONNX file, or as a page that runs it in a browser."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from quanvex.errors import QuanvexError, option
from quanvex.files import claim_folder, require_claimable
from quanvex.inference.compact import LEAST_AGREEMENT, Compaction, compacted
from quanvex.inference.export import PRODUCER, Graph, metadata, to_file, to_graph
from quanvex.inference.model import load
from quanvex.inference.predictor import Predictor
from quanvex.models.compiled import Precision
from quanvex.outputs import Outputs
from quanvex.progress import Reporter
from quanvex.study.request import PathText
from quanvex.study.run import RunResult
from quanvex.web import MARK
from quanvex.web.runtime import runtime_files
from quanvex.web.site import require_suits_a_page, site_files, with_service_worker


@dataclass(frozen=True)
class Export:
    """What `export` wrote. See there for an example.

    Attributes:
        path: The ONNX file, or the page's folder.
        size: Its bytes.
        difference: The largest difference in a probability between ONNX Runtime and PyTorch, in the export's check.
            That comes before any weights are rounded to 8 bits.
        precision: The least precision in which `predict` runs this model. The graph always computes in float32.
        private: Whether the graph holds single patients' features, as a kernel machine's does.
        compaction: How the graph was made smaller and how well it agreed, or None if it is the whole model.
    """

    path: Path
    size: int
    difference: float
    precision: Precision = "float32"
    private: bool = False
    compaction: Compaction | None = None


def export(
    run: PathText,
    *,
    onnx: PathText | None = None,
    web: PathText | None = None,
    compact: bool = False,
    answer_all: bool = False,
    runtime: PathText | None = None,
    model: str | None = None,
    variant: str | None = None,
    trust: bool = False,
    build: Callable[..., Any] | None = None,
    quiet: bool = False,
) -> Export:
    """Write one ONNX graph from resized images to probabilities, if it agrees with PyTorch, or a page that runs it.

    Args:
        run: A run folder. For a graph that is not compact, a copy of its `model` folder will do.
        onnx: The file to write.
        web: In place of that, the folder for a static page. Its graph is compact if that agrees, and else whole.
        compact: Whether to write the smallest form that gives at least 98% of the answers of `predict` on the run's
            images, with one fold's model and 8-bit weights if it can. If no form does, nothing is written.
        answer_all: Whether the graph gives probabilities even for an image that is blank or unlike the training images.
        runtime: The npm package of ONNX Runtime Web for the page, as a folder or an archive, in place of a download.
        model: One of the run's models or controls. By default it is the quantum model.
        variant: One of the run's variants, if it has several.
        trust: Whether to run the Python code of layers that the model's author wrote. The graph holds none of it.
        build: The function that the model was trained from, to use in place of the stored one.
        quiet: Whether to print nothing.

    Returns:
        The file or the folder, its size, and how well it agreed.

    Examples:
        >>> import quanvex as qx
        >>> qx.export("runs/first", model="hqcnn:linear", onnx="linear.onnx").difference < 1e-4
        True
    """
    if (onnx is None) == (web is None):
        raise QuanvexError(f"Give one of {option('onnx', 'FILE')} and {option('web', 'DIR')}.")
    if web is None and runtime is not None:
        raise QuanvexError(f"{option('runtime')} is for {option('web')}.")
    if web is not None and answer_all:
        raise QuanvexError(
            f"{option('answer_all')} is for {option('onnx')}. The page never answers for a picture that it does not "
            "know."
        )
    path, reporter = Path(onnx or web or "").expanduser(), Reporter(quiet=quiet)
    if web is None:
        Outputs(path.parent).require_replaceable(path.name, PRODUCER, offset=4)  # The producer follows ONNX's version.
    else:
        require_claimable(path, MARK)
        Outputs(path).require_unedited("**/*")
    trained = load(run, model=model, variant=variant, trust=trust, build=build)
    if web is None:
        graph, compaction = _compact_graph(trained, is_required=True) if compact else (to_graph(trained), None)
        size = Outputs(path.parent).write(path.name, to_file(graph, trained, answer_all=answer_all)).stat().st_size
    else:
        require_suits_a_page(trained.saved)
        if not trained.run_folder.is_run:
            raise QuanvexError("The page states the model's measured scores, so give the whole run folder.")
        of_runtime = runtime_files(None if runtime is None else Path(runtime).expanduser(), reporter)
        graph, compaction = _compact_graph(trained, is_required=compact)
        size = _write_site(path, trained, graph, compaction, of_runtime)
    is_reduced = any(branch.precision == "bfloat16" for branch in trained.saved.plan.branches)
    precision: Precision = "bfloat16" if is_reduced else "float32"
    return Export(path, size, graph.difference, precision, trained.saved.private, compaction)


def _compact_graph(trained: Predictor, *, is_required: bool) -> tuple[Graph, Compaction | None]:
    graph, compaction = compacted(trained)
    if compaction.agreement >= LEAST_AGREEMENT:
        return graph, compaction
    if is_required:
        raise QuanvexError(
            f"No compact form gives {LEAST_AGREEMENT:.0%} of the model's answers. The best is {compaction}. "
            f"Nothing was written. Leave {option('compact')} out."
        )
    return to_graph(trained), None


def _write_site(
    folder: Path, trained: Predictor, graph: Graph, compaction: Compaction | None, of_runtime: dict[str, bytes]
) -> int:
    # The page does the refusing, since its heat map needs the probabilities of pictures that are partly covered.
    content, about = to_file(graph, trained, answer_all=True), metadata(trained.saved, graph.inputs)
    site = site_files(RunResult.open(trained.run_folder.path), trained.saved, content, about, compaction)
    site = with_service_worker(site | {f"runtime/{name}": file for name, file in of_runtime.items()})
    outputs = Outputs(claim_folder(folder, MARK))
    for name, file in site.items():
        outputs.write(name, file)
    return sum(map(len, site.values()))
