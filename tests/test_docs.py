"""The examples in the README and the manual, run as a reader would. CONTRIBUTING.md says how."""

import io
import os
import re
import shlex
import shutil
import signal
import socketserver
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import write_reference

import quanvex as qx
from quanvex.data.phantoms import draw_phantoms
from quanvex.training.descent import Descent
from quanvex.web import runtime

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)


def name_of(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/").removesuffix(".md")


def blocks(page, *languages):
    return [text for language, _, text in BLOCK.findall(page.read_text()) if language in languages]


def skeleton(line):
    """Keep a line's words, less the figures and the outcomes that another processor's rounding may change."""
    if "balanced accuracy differs" in line:
        return "a verdict"
    changeable = r"[-+.\de]*\d%?|inconclusive|equivalent|better|worse|malignant|normal or benign"
    return re.sub(changeable, "", line).split()


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """The files that the guides speak of."""
    folder = tmp_path_factory.mktemp("manual")
    table = pd.read_csv(draw_phantoms(folder / "scans", patients=18, slices=1, size=32))
    table.assign(site=np.where(table.index < 9, "North", "South"), sex="F").to_csv(
        folder / "scans/labels.csv", index=False
    )
    table.set_axis(["File", "Grade", "Study no"], axis=1).to_csv(folder / "scans/grades.csv", index=False)
    findings = table["label"].map({"clear": "No Finding", "ring": "Effusion|Mass", "solid": "Effusion"})
    table.assign(label=findings).to_csv(folder / "scans/findings.csv", index=False)
    shutil.copytree(folder / "scans/images", folder / "new-scans")
    elsewhere = draw_phantoms(folder / "other-hospital", patients=6, slices=1, size=32, seed=1)
    pd.read_csv(elsewhere).assign(patient=list("ABCDEF")).to_csv(elsewhere, index=False)
    options = {"settings": {"image_size": 32, "epochs": 2}, "seeds": [0], "report": False, "quiet": True}
    qx.train(folder / "scans", model="hqcnn", out=folder / "runs/first", **options)
    return folder


@pytest.fixture
def follow(tmp_path, monkeypatch, command, capsys, request):
    """Return a function that runs a page's examples in order, checks what it shows, and returns its variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(socketserver.BaseServer, "serve_forever", lambda server: signal.raise_signal(signal.SIGINT))

    def run_line(line):
        program, *arguments = words = shlex.split(line)
        if program == "quanvex":
            done = command(*arguments)
            assert done.ok, f"{line}\n{done.err}"
            return done.out + done.err
        if words[:2] == ["pip", "install"]:  # The environment of the tests was made in this way.
            extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
            assert set(re.findall(r"\w+", arguments[1])) <= set(extras)
        elif words[:2] == ["python3", "run.py"]:  # CI starts the tests through that file.
            assert arguments[1] in ("demo", "test", "docs")
        elif words[-1] == "&":
            process = subprocess.Popen(words[:-1], start_new_session=True, stderr=subprocess.DEVNULL)
            background.callback(os.killpg, process.pid, signal.SIGKILL)
        else:
            subprocess.run(["bash", "-c", line], check=True, stdin=subprocess.DEVNULL, capture_output=True)
        return ""

    def run_page(page):
        names, printed = {"__name__": "__main__"}, ""
        for language, file, text in BLOCK.findall(page.read_text()):
            if file:
                Path(file).write_text(text)
            if language == "bash":
                subprocess.run(["bash", "-n", file], check=True)
            elif language == "sh":
                printed += "".join(map(run_line, text.splitlines()))
            elif language == "python" and not file:
                exec(text, names)
                printed += "".join(capsys.readouterr())
        skeletons = list(map(skeleton, printed.splitlines()))
        for line in "".join(blocks(page, "text")).splitlines():
            assert skeleton(line) in skeletons
        return names

    with ExitStack() as background:
        yield run_page


def shown_table(page):
    return pd.read_csv(io.StringIO(blocks(page, "csv")[0]))


def test_the_first_study_and_its_reviewers(follow, real_data):
    shutil.copy(real_data / "breastmnist.npz", ".")
    page = ROOT / "docs/tutorials/first-study.md"
    follow(page)
    assert list(pd.read_csv("predictions.csv")) == list(shown_table(page))
    follow(ROOT / "docs/tutorials/reviewers.md")
    assert qx.Run.open("runs/breast").experiments[0].seeds == list(range(6))
    assert Path("runs/breast/report/1-dressed/tripod-ai.tex").exists()


def test_the_dicom_tutorial(follow):
    page = ROOT / "docs/tutorials/dicom.md"
    follow(page)
    assert qx.Run.open("runs/patients").experiments[0].model.scores.auc.value > 0.9
    columns = ["image", "status", "predicted", "images"]
    pd.testing.assert_frame_equal(pd.read_csv("answers.csv")[columns], shown_table(page)[columns])


def test_the_pennylane_tutorial(follow, real_data, monkeypatch):
    monkeypatch.setattr("quanvex.data.sources.fetch", lambda name, reporter: real_data / f"{name}.npz")
    assert follow(ROOT / "docs/tutorials/pennylane.md")["run"].experiments[0].model.beats_chance


GUIDES = [page for page in PAGES if blocks(page, "sh", "python") and page.parent.name != "tutorials"]
PROGRAMS = {"guides/manuscript": "pdflatex", "guides/export": "npm"}


@pytest.mark.parametrize("page", GUIDES, ids=name_of)
def test_examples(page, follow, inputs, monkeypatch, request):
    name = name_of(page)
    if name in PROGRAMS and not shutil.which(PROGRAMS[name]):
        pytest.skip(f"needs {PROGRAMS[name]}")
    if name == "README":  # Its example downloads a backbone, as only the tests on real data may.
        request.getfixturevalue("real_data")
    if name == "guides/export":
        files = runtime.runtime_files(request.getfixturevalue("web_runtime"), None)
        monkeypatch.setattr(runtime, "_downloaded", lambda name, reporter: files[name])
    shutil.copytree(inputs, ".", dirs_exist_ok=True)
    fit = Descent.fit
    monkeypatch.setattr(Descent, "fit", lambda learner, *data: fit(learner.model_copy(update={"epochs": 1}), *data))
    names = follow(page)

    if name == "guides/export":
        expected = qx.load("runs/first").predict(names["picture_file"]).filter(like="p_").iloc[0].tolist()
        assert names["probabilities"].tolist() == pytest.approx(expected, abs=1e-4)
    if name == "guides/own-recipe":
        assert_the_recipe_works_from_the_run_alone(monkeypatch)


def assert_the_recipe_works_from_the_run_alone(monkeypatch):
    assert len(Path("mine.py").read_text().splitlines()) <= 40
    roles = {member.name: member.role for member in qx.Run.open("runs/mine").experiments[0].members}
    assert roles == {
        "mine": "model",
        "classical": "twin",
        "separable": "ablation",
        "random": "ablation",
        "linear": "baseline",
    }
    Path("mine.py").unlink()
    monkeypatch.setattr("quanvex.models.trust._trusted_programs", {})
    predictions = qx.load("runs/mine", trust=True).predict("scans/images", answer_all=True).query("status == 'ok'")[:7]
    images = np.stack([qx.read_image(file) for file in predictions["image"]])[:, None]
    (exported,) = onnxruntime.InferenceSession("mine.onnx").run(["probabilities"], {"image": images})
    np.testing.assert_allclose(exported, predictions.filter(like="p_"), atol=1e-4)
    assert len(list(Path("maps").glob("*.png"))) == 18
    assert "LazyConv2d" not in Path("runs/mine/report/1-mine/methods.txt").read_text()


def test_the_circuit_file_loads(tmp_path):
    (tmp_path / "circuit.json").write_text(blocks(ROOT / "docs/reference/formats.md", "json")[0])
    assert qx.analyse(tmp_path / "circuit.json").unread_inputs == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", BLOCK.sub("", path.read_text()), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_is_that_of_the_docstrings():
    for name, text in write_reference.pages().items():
        assert (write_reference.FOLDER / name).read_text() == text, "Run scripts/write_reference.py."


def test_the_manual_builds_as_a_site(tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    settings = Path(shutil.copy(ROOT / "mkdocs.yml", tmp_path)).read_text()
    subprocess.run([sys.executable, "-m", "zensical", "build", "--strict"], cwd=tmp_path, check=True)
    for page in (page.relative_to(tmp_path / "docs") for page in tmp_path.glob("docs/**/*.md")):
        assert f"- {page.as_posix()}\n" in settings
        assert (tmp_path / "build/manual" / page.with_suffix(".html")).exists()


def test_the_citation_names_this_release():
    assert f"\nversion: {qx.__version__}\n" in (ROOT / "CITATION.cff").read_text()
