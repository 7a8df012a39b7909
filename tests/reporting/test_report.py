import csv
import io
import json
import re
import shutil
import xml.etree.ElementTree as ET

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import quanvex as qx
from quanvex.reporting.figures import whole_counts
from quanvex.reporting.latex import latex

CLASSES = {"clear": "<script>alert(1)</script>", "ring": "=1+1", "solid": "$x^$"}
FOURTH = "_a_b%"


@pytest.fixture(scope="module")
def awkward(phantoms, quick, tmp_path_factory):
    """A run whose class and file names look like code, with a class that is never tested. The images are then gone."""
    folder = tmp_path_factory.mktemp("awkward")
    (folder / "data").mkdir()
    table = pd.read_csv(phantoms)
    names = [f"=<b>${at}^$.png" for at in range(len(table))]
    for old, new in zip(table["image"], names, strict=True):
        shutil.copy(phantoms.parent / old, folder / "data" / new)
    table = table.assign(image=names, label=table["label"].map(CLASSES), split=["train"] * 36 + ["test"] * 18)
    table.loc[:5, "label"] = FOURTH
    table.to_csv(folder / "data/labels.csv", index=False)
    qx.train(folder / "data", out=folder / "run", **quick | {"folds": None, "seeds": [0, 1], "report": True})
    qx.inspect(folder / "data", out=folder / "inspection", quiet=True)
    shutil.rmtree(folder / "data")
    first = (folder / "run/report.html").read_bytes()
    assert qx.report(folder / "run").read_bytes() == first
    return folder


def test_names_stay_text_in_every_export(awkward):
    exports = awkward / "run/report/1-hqcnn"
    assert {path.suffix for path in exports.iterdir()} == {".csv", ".tex", ".svg", ".pdf", ".txt", ".bib"}
    assert {"=1+1", "$x^$", FOURTH} <= set(ET.parse(exports / "confusion.svg").getroot().itertext())
    tex = (exports / "per-class.tex").read_text()
    assert all(text in tex for text in [r"\$x\textasciicircum{}\$ &", r"\_a\_b\% &", r"\textless{}\allowbreak{}script"])
    for path in [*exports.glob("*.csv"), awkward / "run/predictions.csv", awkward / "inspection/images.csv"]:
        assert not any(cell.startswith("=") for row in csv.reader(path.read_text().splitlines()) for cell in row)
    assert r"{[}1{]} \textbackslash{}b \tabularnewline" in latex(pd.DataFrame({"a": [r"[1] \b"]}))


def test_a_class_that_is_never_tested_is_undefined(awkward):
    table = pd.read_csv(awkward / "run/report/1-hqcnn/per-class.csv", index_col="Class")
    assert table.loc[FOURTH, ["Sensitivity, %", "F1, %"]].tolist() == ["undefined"] * 2


def test_without_a_class_in_the_test_set_there_is_no_verdict(awkward):
    (verdict,) = json.loads((awkward / "run/results.json").read_text())["verdicts"]
    assert (verdict["circuit"], verdict["answer"]) == ("inconclusive", "No verdict.")
    assert FOURTH in verdict["reason"]


@pytest.mark.parametrize("seed", range(20))
def test_rounded_confusion_matrices_add_up_to_the_classes(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(0, 40, 4)
    mean = np.mean([[rng.multinomial(size, [0.25] * 4) for size in sizes] for _ in range(3)], axis=0)
    assert whole_counts(mean).sum(1).tolist() == sizes.tolist()
    assert np.abs(whole_counts(mean) - mean).max() < 1


def test_the_methods_tell_the_real_settings(awkward):
    text = (awkward / "run/report/1-hqcnn/methods.txt").read_text()
    for fact in [
        "54 samples from 18 patients",
        "the supplied split",
        "16x16",
        "4 qubits",
        "for 2 epochs",
        "seeds 0, 1",
    ]:
        assert fact in text


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_pages_in_a_browser_on_a_phone(awkward, study):
    pages = [awkward / "run/report.html", awkward / "run/cases.html", awkward / "inspection/inspect.html"]
    pages += [study.report, qx.report(awkward / "run", study.path, out=awkward / "both")]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for path in pages:
            page, trouble = browser.new_page(viewport={"width": 390, "height": 800}), []
            for event in ("console", "pageerror", "dialog"):
                page.on(event, lambda what, trouble=trouble: trouble.append(what))
            page.on(
                "request",
                lambda request, trouble=trouble: request.url[:5] in ("file:", "data:") or trouble.append(request),
            )
            page.goto(path.as_uri())
            assert not trouble
            assert page.evaluate("document.documentElement.scrollWidth") <= 390
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            assert page.locator("script").count() == 0
            for link in page.locator("nav a").all():
                assert page.locator(link.get_attribute("href")).count() == 1
            assert path.stat().st_size < 10_000_000
            assert path not in pages[:3] or all(name in page.inner_text("body") for name in CLASSES.values())
        browser.close()


def test_runs_are_paired_only_where_their_folds_match(awkward, study, phantoms, quick, tmp_path, command):
    other = qx.train(phantoms, out=tmp_path / "tree", circuit="tree", **quick)
    assert command("report", study.path, other.path, awkward / "run", "--out", tmp_path / "out").ok
    assert len(pd.read_csv(tmp_path / "out/runs.csv")) == 3
    (row,) = pd.read_csv(tmp_path / "out/paired.csv").to_dict("records")
    scores = [run.results["models"][0]["metrics"]["balanced_accuracy"]["value"] for run in (study, other)]
    assert row["Difference, points"] == pytest.approx(100 * (scores[0] - scores[1]), abs=1e-12)
    assert "holds other files" in command("report", study.path, "--out", tmp_path).err


def test_exported_tables_hold_the_results_in_full(awkward):
    results = json.loads((awkward / "run/results.json").read_text())
    scores, tests = (pd.read_csv(awkward / f"run/report/1-hqcnn/{name}.csv") for name in ("scores", "comparisons"))
    metrics = [model["metrics"] for model in results["models"]]
    assert scores["Brier"].tolist() == pytest.approx([of_model["brier"]["value"] for of_model in metrics], rel=1e-14)
    assert scores["Accuracy, low"].tolist() == pytest.approx(
        [100 * of_model["accuracy"]["low"] for of_model in metrics], rel=1e-14
    )
    assert set(tests["p (Holm)"]) == {"undefined"}  # A class is never tested.
    assert tests["Could have shown, points"].tolist() == pytest.approx(
        [100 * test["detectable"] for test in results["comparisons"]], rel=1e-14
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_cases_are_filtered_and_zoomed_and_wide_tables_show_a_cue(study):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.goto((study.path / "cases.html").as_uri())
        captions = page.locator(".case:visible figcaption")
        every = captions.all_inner_texts()
        page.get_by_label("True class").select_option(label="ring")
        assert captions.all_inner_texts() == [text for text in every if text.startswith("ring")] != []
        page.get_by_label("Mistakes only").check()
        assert captions.all_inner_texts() == [text for text in every if re.match("ring, predicted [^r]", text)]
        page.reload()
        picture = page.locator(".case:visible img").first
        small = picture.bounding_box()["width"]
        picture.click()
        assert 2 * small < picture.bounding_box()["width"] < 390

        page.goto(study.report.as_uri())
        wide = page.locator("figure", has_text="Scores on the held-out").locator(".scroll")

        def tint_at_the_right_edge():
            pixels = np.asarray(Image.open(io.BytesIO(wide.screenshot())).convert("RGB"), int)[:, -4]
            return np.median(pixels[:, 2] - pixels[:, 0])

        assert tint_at_the_right_edge() > 20
        wide.evaluate("element => element.scrollLeft = element.scrollWidth")
        assert tint_at_the_right_edge() == 0
        browser.close()


def test_captions_are_numbered_in_order(study):
    for word in ("Table", "Figure"):
        numbers = list(map(int, re.findall(rf"<b>{word} (\d+)\.</b>", study.report.read_text())))
        assert numbers == list(range(1, max(10, len(numbers)) + 1))
