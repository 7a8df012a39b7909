"""What `report` writes for a manuscript: LaTeX that compiles, diagrams, checklists and references."""

import dataclasses
import re
import shutil
import string
import subprocess
import xml.etree.ElementTree as ET

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import quanvex as qx
from quanvex.plotting import saved
from quanvex.reporting.characteristics import characteristics
from quanvex.reporting.checklists import BLANK, checklists
from quanvex.reporting.diagrams import model_diagram
from quanvex.reporting.latex import latex
from quanvex.reporting.references import bibtex, citations

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")


def texts_of(figure):
    return [text.strip() for text in ET.fromstring(saved(figure)).itertext() if text.strip()]


def compile_in(folder, name):
    subprocess.run(["pdflatex", "-interaction=batchmode", name], cwd=folder, capture_output=True)
    return (folder / f"{name}.log").read_text(errors="replace")


@pytest.fixture(scope="module")
def run(phantoms, quick, tmp_path_factory):
    """Of 54 images, two cannot be read. Patient 12 has one image in the test set, and two in training."""
    folder = shutil.copytree(phantoms.parent, tmp_path_factory.mktemp("manuscript") / "scans")
    table = pd.read_csv(phantoms)
    table["split"] = ["train"] * 38 + ["test"] * 16
    table["site"] = np.where(table.index < 33, "Hôpital_β & 100%", "Rare clinic")
    table["label"] = table["label"].replace({"ring": "ring~enhancing#1"})
    table.to_csv(folder / "labels.csv", index=False)
    for image in table["image"][:2]:
        (folder / image).write_text("no picture")
    options = quick | {"folds": None, "seeds": [0, 1, 2], "name": "Mine", "by": "site", "skip_unreadable": True}
    run = qx.train(folder, out=folder.parent / "run", **options)
    qx.report(run)
    return run


@needs_latex
def test_the_supplement_compiles_with_every_table_figure_and_reference(run, tmp_path):
    folder = shutil.copytree(run.path / "report/1-Mine", tmp_path / "copy")
    compile_in(folder, "supplement")
    assert (
        b"Warning" not in subprocess.run(["bibtex", "supplement"], cwd=folder, capture_output=True, check=True).stdout
    )
    compile_in(folder, "supplement")
    log = compile_in(folder, "supplement")
    assert re.findall(r"^!.*|Overfull.*|LaTeX Warning.*", log, re.MULTILINE) == []
    source = (folder / "supplement.tex").read_text()
    assert all(f"{{./{table.stem}}}" in source for table in folder.glob("*.csv"))
    assert all(f"{{{figure.stem}.pdf}}" in source for figure in folder.glob("*.svg"))


@needs_latex
@pytest.mark.parametrize("points", [10, 11, 12])
def test_any_table_fits_the_page_with_booktabs_alone(points, tmp_path):
    generator = np.random.default_rng(points)
    letters = list(string.ascii_letters + string.digits + string.punctuation + "éüαβλΔΩ≈⁺±→")

    def text():
        if generator.random() < 0.3:
            return "{:+.1f} ({:+.1f} to {:+.1f})".format(*generator.normal(0, 50, 3))
        lengths = generator.integers(1, generator.choice([6, 14, 40]), generator.integers(1, 5))
        return " ".join("".join(generator.choice(letters, length)) for length in lengths)

    tables = []
    for rows, columns in [(3, 1), (150, 3), *generator.integers([1, 2], [6, 16], (25, 2))]:
        table = pd.DataFrame([[text() for _ in range(columns)] for _ in range(rows)])
        tables.append(latex(table.set_axis([text() for _ in range(columns)], axis=1)))
    opening = rf"\documentclass[{points}pt]{{article}}\usepackage{{booktabs}}\begin{{document}}"
    (tmp_path / "tables.tex").write_text("\n".join([opening, *tables, r"\end{document}"]))
    assert re.findall(r"^!.*|Overfull.*", compile_in(tmp_path, "tables"), re.MULTILINE) == []


def test_the_flow_accounts_for_every_image(run):
    texts = texts_of(run.plot("flow"))
    assert {"54 images and other files found", "images that cannot be read: 2", "2 dropped"} <= set(texts)
    sizes = [int(texts[texts.index(part) + 1]) for part in ("Training", "Validation", "Test")]
    assert (sum(sizes), sizes[-1]) == (50, 16)


def test_the_characteristics_count_each_part_and_name_no_small_subgroup(run):
    table = pd.read_csv(run.path / "report/1-Mine/characteristics.csv", index_col="Characteristic")
    assert table.loc[["Samples", "Patients"], "Test"].tolist() == [16, 6]
    assert table.loc["Class: clear", ["Test", "Test, %"]].tolist() == [4, 25]
    assert (table[["Training", "Validation", "Test"]].sum(axis=1) == table["All"]).all()
    assert not any("Rare clinic" in path.read_text() for path in (run.path / "report/1-Mine").glob("*.tex"))


@pytest.mark.parametrize(("in_the_last_fold", "is_shown"), [(10, True), (0, True), (1, False)])
def test_no_cell_of_the_characteristics_counts_under_ten_patients_of_a_subgroup(study, in_the_last_fold, is_shown):
    samples = pd.DataFrame({"patient": list(map(str, range(90))), "group": range(90), "label": np.arange(90) % 3})
    folds = {str(start): {"train": [], "val": [], "test": list(range(start, start + 30))} for start in (0, 30, 60)}
    is_positive = np.arange(90) % 30 < np.repeat([15, 15, in_the_last_fold], 30)
    subgroups = pd.DataFrame({"hiv": pd.Categorical(np.where(is_positive, "yes", "no"))})
    table = characteristics(dataclasses.replace(study, samples=samples, folds=folds, subgroup_table=subgroups))
    row = table.set_index("Characteristic").map(str).loc["hiv: yes"]
    assert row["All"].startswith(f"{30 + in_the_last_fold} (")
    assert row["Test fold 1"] == ("15 (50%)" if is_shown else "")


def test_the_checklists_do_not_hide_a_leak_or_a_share_and_a_users_model_is_credited_to_nobody(
    phantoms, quick, tmp_path
):
    options = quick | {"folds": None, "protocol": "paper", "train_share": 0.5}
    leaking = qx.train(phantoms, out=tmp_path / "paper", **options)
    answers = checklists(leaking, leaking.experiments[0])["claim-2024"].set_index("Item")["From this run"]
    assert "have their patient or a copy in training" in answers["32"]
    assert "only 50%" in answers["19"]
    (tmp_path / "qcnn.py").write_text(
        "from torch import nn\ndef build(classes):\n    return nn.Sequential(nn.Flatten(), nn.Linear(256, classes))"
    )
    own = qx.train(phantoms, out=tmp_path / "own", **quick | {"model": tmp_path / "qcnn.py"})
    assert (own.experiments[0].recipe, "hur" in citations(own, own.experiments[0])) == ("qcnn", False)
    assert qx.report(own).exists()


def test_the_checklists_have_the_published_items_and_leave_the_authors_theirs(run):
    claim, tripod = (
        pd.read_csv(run.path / f"report/1-Mine/{name}.csv", dtype=str, keep_default_na=False).set_index("Item")
        for name in ("claim-2024", "tripod-ai")
    )
    assert list(claim.index) == list(map(str, range(1, 45)))
    parts = {3: 3, 5: 2, 6: 3, 8: 3, 9: 3, 12: 7, 18: 6, 20: 3, 23: 2, 27: 3}
    published = [f"{item}{part}" for item in range(1, 28) for part in "abcdefg"[: parts.get(item, 0)] or [""]]
    assert list(tripod.index) == published
    assert "patient" in claim.loc["20", "From this run"]
    assert f"{run.experiments[0].model.balanced_accuracy:.1%}" in claim.loc["37", "From this run"]
    assert claim.loc["44"].tolist()[1:] == tripod.loc["17"].tolist()[1:] == ["", BLANK]
    for table in (claim, tripod):
        assert (table["From this run"] + table["For the authors"] != "").all()
        for stem in re.findall(r'(?:table|figure) "(.*?)"', " ".join(table["From this run"])):
            assert list((run.path / "report/1-Mine").glob(f"{stem}.*"))


def test_the_references_are_those_of_the_methods_that_ran(run, study):
    keys = set(re.findall(r"@\w+\{(\w+),", (run.path / "report/1-Mine/references.bib").read_text()))
    assert {"khan", "henderson", "holm", "kingma"} <= keys  # The recipe is known under the user's name too.
    assert not {"bengio", "oquab", "killoran"} & keys
    assert "bengio" in citations(study, study.experiments[0])


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        (qx.recipes.Hybrid(), {"oquab", "wightman"}),
        (qx.recipes.CvQnn(), {"howard2017", "hu", "killoran"}),
        (qx.recipes.Qsvm(kernel="projected"), {"he", "cortes", "huang"}),
        (qx.recipes.AdaptiveHqcnn(perturb="pgd"), {"ajlouni", "madry"}),
    ],
    ids=["hybrid", "cv-qnn", "qsvm", "adaptive"],
)
def test_each_kind_of_model_is_drawn_and_cited(study, recipe, expected):
    plan = recipe.members(qx.plans.Problem(study.classes, 100))[0].plan
    model = dataclasses.replace(study.experiments[0].model, plan=plan)
    experiment = dataclasses.replace(study.experiments[0], members=[model], built_in=recipe.name)
    assert expected <= set(re.findall(r"@\w+\{(\w+),", bibtex(citations(study, experiment))))
    drawn = " ".join(texts_of(model_diagram(experiment, study)))
    assert f"{plan.circuits[0].wires} {plan.circuits[0].WIRE}s" in drawn


def test_the_main_figure_and_the_roc_legends_show_the_results(run):
    rows = run.predictions.query("model == 'Mine'")
    for name in run.classes:
        aucs = [roc_auc_score(seed["label"] == name, seed[f"p_{name}"]) for _, seed in rows.groupby("seed")]
        assert f"{name}, AUC {np.mean(aucs):.3f}" in texts_of(run.plot("roc-per-class"))
    twin = run.results["comparisons"][0]
    (axes,) = run.plot().axes
    intervals = [list(line.get_xdata()) for line in axes.lines]
    assert pytest.approx([100 * twin["low"], 100 * twin["high"]]) in intervals
    with pytest.raises(qx.QuanvexError, match="Did you mean 'roc'"):
        run.plot("rok")


@pytest.mark.parametrize("name", qx.circuits.READY)
def test_a_drawing_shows_every_gate_within_its_frame(name):
    circuit = qx.load_circuit(name)
    figure = circuit.draw()
    marks = {"cx", "cz", "swap", "cswap"}
    boxes = [text for text in figure.axes[0].texts if re.fullmatch("[A-Z]+", text.get_text())]
    wires = {"beamsplit": 2}
    assert len(boxes) == sum(wires.get(gate.name, 1) for gate in circuit.gates if gate.name not in marks)
    figure.draw_without_rendering()
    assert all(figure.bbox.contains(*text.get_window_extent().max) for text in figure.axes[0].texts)


def test_a_long_circuit_says_what_is_not_drawn():
    circuit = qx.circuits.ry_cx_circuit(8, 60)
    assert re.search(r"Another [\d,]+ gates follow", " ".join(texts_of(circuit.draw())))
    assert circuit.draw().get_size_inches()[1] < 10
