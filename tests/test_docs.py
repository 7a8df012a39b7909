"""The examples in the README and the manual, run as a reader would."""

import io
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import typer.main

import quanvex as qx
from quanvex.cli import app
from quanvex.data.phantoms import draw_phantoms

ROOT = Path(__file__).parent.parent
TUTORIAL = ROOT / "docs/tutorial-pennylane.md"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def files(page):
    return dict(re.findall(r'```python title="(.*?)"\n(.*?)```', page.read_text(), re.DOTALL))


def test_the_manuals_recipe_trains_reloads_exports_and_reports(phantoms, tmp_path, monkeypatch, command):
    page = ROOT / "docs/recipes.md"
    monkeypatch.chdir(tmp_path)
    shutil.copytree(phantoms.parent, "scans")
    Path("mine.py").write_text(files(page)["mine.py"])
    assert len(files(page)["mine.py"].splitlines()) <= 40
    for line in blocks(page, "sh")[0].splitlines():
        done = command(*shlex.split(line)[1:])
        assert done.ok, done.err
        if line.startswith("quanvex train"):  # From here on, only the run's copy is left.
            Path("mine.py").unlink()
            monkeypatch.setattr("quanvex.models.trust._trusted_programs", {})
    roles = {member.name: member.role for member in qx.Run.open("runs/mine").experiments[0].members}
    assert roles == {
        "mine": "model",
        "classical": "twin",
        "separable": "ablation",
        "random": "ablation",
        "linear": "baseline",
    }
    predictions = pd.read_csv("predictions.csv")[:7]
    images = np.stack([qx.read_image(file) for file in predictions["image"]])[:, None]
    (exported,) = onnxruntime.InferenceSession("mine.onnx").run(["probabilities"], {"image": images})
    np.testing.assert_allclose(exported, predictions.filter(like="p_"), atol=1e-4)
    assert len(list(Path("maps").glob("*.png"))) == 54
    assert "LazyConv2d" not in Path("runs/mine/report/1-mine/methods.txt").read_text()


def skeleton(line):
    """Keep a line's words, less the figures and the outcomes that another processor's rounding may change."""
    if "balanced accuracy differs" in line:
        return "a verdict"
    return re.sub(r"[-+.\de]*\d%?|inconclusive|equivalent|better|worse|malignant|normal or benign", "", line).split()


def test_the_dicom_tutorial_prints_what_it_shows(tmp_path, monkeypatch, command):
    page, printed = ROOT / "docs/tutorial-dicom.md", []
    monkeypatch.chdir(tmp_path)
    exec(files(page)["make_export.py"], {})
    for block in blocks(page, "sh"):
        done = command(*shlex.split(block)[1:])
        assert done.ok, done.err
        printed += map(skeleton, (done.out + done.err).splitlines())
    for line in "".join(blocks(page, "text")).splitlines():
        assert skeleton(line) in printed
    assert qx.Run.open("runs/patients").experiments[0].model.scores.auc.value > 0.9
    shown = pd.read_csv(io.StringIO(blocks(page, "csv")[0]))
    columns = ["image", "status", "predicted", "images"]
    pd.testing.assert_frame_equal(pd.read_csv("answers.csv")[columns], shown[columns])


def test_the_tutorial_prints_what_it_shows(real_data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("quanvex.data.sources.fetch", lambda name, reporter: real_data / f"{name}.npz")
    names = {"__name__": "__main__"}
    for block in blocks(TUTORIAL, "python"):
        exec(block, names)
    printed = [skeleton(line) for text in capsys.readouterr() for line in text.splitlines()]
    for line in "".join(blocks(TUTORIAL, "text")).splitlines():
        assert skeleton(line) in printed
    assert names["run"].experiments[0].model.beats_chance


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") and page != TUTORIAL], ids=lambda page: page.name
)
def test_python_examples(page, tmp_path, monkeypatch, request):
    if page.name == "README.md":  # Its example downloads a backbone, as only the tests on real data may.
        request.getfixturevalue("real_data")
    monkeypatch.chdir(tmp_path)
    draw_phantoms(tmp_path / "scans", patients=15, slices=1, size=32)
    for name, text in files(page).items():
        (tmp_path / name).write_text(text)
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    assert names["qx"] is qx
    if page.name == "export.md":
        expected = qx.load("runs/first").predict(names["picture_file"]).filter(like="p_").iloc[0].tolist()
        assert names["probabilities"].tolist() == pytest.approx(expected, abs=1e-4)


def test_every_command_line_parses():
    commands = typer.main.get_command(app).commands
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    parsed = [shlex.split(line) for line in lines if line.startswith("quanvex ")]
    assert len(parsed) > 10
    for _, name, *arguments in parsed:
        assert commands[name].make_context(name, arguments).params


def test_the_circuit_file_loads(tmp_path):
    (tmp_path / "circuit.json").write_text(blocks(ROOT / "docs/formats.md", "json")[0])
    assert qx.analyse(tmp_path / "circuit.json").unread_inputs == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
