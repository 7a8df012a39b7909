"""The examples in the README and the manual, run as a reader would."""

import re
import shlex
from pathlib import Path

import pytest
import typer.main

import quanvex as qx
from quanvex.cli import app
from quanvex.data.phantoms import draw_phantoms

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    draw_phantoms(tmp_path / "scans", patients=15, slices=1, size=32)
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
