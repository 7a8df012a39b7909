"""Quanvex in a notebook, and the words of its errors in Python."""

import ast
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import quanvex as qx


def test_a_notebook_without_ipywidgets_shows_progress_the_run_and_figures(phantoms, tmp_path):
    cells = [
        "import sys; sys.modules['ipywidgets'] = None; import quanvex as qx",
        f"run = qx.train({str(phantoms)!r}, out='run', model='hqcnn', name='<b>$x$', seeds=[0], folds=2, jobs=1,"
        " report=False, settings={'image_size': 8, 'epochs': 1})",
        "run",
        "run.plot()",
        "qx.circuits.ring().draw()",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    _, training, (view,), (plot,), (drawing,) = (cell.outputs for cell in notebook.cells)
    assert "ipywidgets" not in str(training)
    assert any("8/8" in output.data["text/plain"] for output in training if "data" in output)
    assert "Did the quantum part of &lt;b&gt;$x$" in view.data["text/html"]
    assert "Lead in balanced accuracy" in plot.data["image/svg+xml"]
    assert "RX" in drawing.data["image/svg+xml"]


def test_tables_hold_numbers(study, phantoms, tmp_path):
    stored = [model["metrics"]["auc"] for model in study.results["models"]]
    assert study.table["AUC, low"].tolist() == [auc["low"] for auc in stored]
    assert set(study.table.select_dtypes(exclude="number")) == {"Model", "Role", "Against the quantum model"}
    evaluation = qx.evaluate(study.path, phantoms, out=tmp_path / "scores", sweep={"shots": [10]}, quiet=True)
    assert evaluation.table["Accuracy, %"].item() == pytest.approx(100 * evaluation.result.metrics.accuracy.value)
    assert evaluation.sweep["Level"].tolist()[1:] == [10]
    assert qx.inspect(phantoms, out=tmp_path / "look", quiet=True).counts["Images"].tolist() == [18, 18, 18, 54]


def test_an_error_names_a_flag_or_a_keyword_as_the_user_typed(phantoms, tmp_path, command):
    assert "Use --folds 6," in command("train", phantoms, "--folds", 9, "--out", tmp_path / "run").err
    with pytest.raises(qx.QuanvexError, match="Use folds=6,"):
        qx.train(phantoms, folds=9, out=tmp_path / "run")


def test_no_message_below_the_command_line_spells_out_a_flag():
    package, spelled = Path(qx.__file__).parent, set()
    for path in set(package.rglob("*.py")) - set(package.glob("cli/*")):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = [node.value for node in nodes if isinstance(node, ast.Expr)]
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                spelled.update(re.findall(r"(?<!\w)--[a-z][a-z-]+", node.value))
    # These belong to Dask, to `preview`, which has no function, and to a comment in the file of a search.
    assert spelled == {"--memory-limit", "--web", "--port", "--config"}
