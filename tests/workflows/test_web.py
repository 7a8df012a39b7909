"""The exported page, in headless Chromium at a phone's size."""

import http.client
import json
import shutil
import threading
from contextlib import contextmanager

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import quanvex as qx
from quanvex.data.preprocessing import Preprocessing
from quanvex.progress import QUIET
from quanvex.web import MARK, runtime
from quanvex.web.server import server_for

pytestmark = pytest.mark.skipif(not (shutil.which("chromium") and shutil.which("npm")), reason="needs chromium and npm")

NAMES = {"clear": "<img src=x onerror=alert(1)>", "ring": 'a "ring" & more', "solid": "</script>"}
ORIENTATION = 0x0112


def photograph(scan, size=None):
    grey = Image.open(scan).convert("L")
    grey = np.asarray(grey.resize(size, Image.Resampling.BICUBIC) if size else grey)
    return Image.fromarray((grey[..., None] * np.array([1, 0.7, 0.5], np.float32)).astype(np.uint8))


@pytest.fixture(scope="module")
def site(phantoms, tiny_backbone, web_runtime, tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("web"), pd.read_csv(phantoms)
    for number, image in enumerate(table["image"]):
        photograph(phantoms.parent / image, [(96, 96), (300, 200), (600, 800)][number % 3]).save(
            folder / f"{number}.jpg"
        )
    split = np.where(table["patient"] >= "phantom015", "test", "train")
    table = table.assign(
        image=[folder / f"{row}.jpg" for row in table.index], label=table["label"].map(NAMES), split=split
    )
    run = qx.train(
        table, out=folder / "run", model="cv-qnn", settings=tiny_backbone, seeds=[0], quiet=True, report=False
    )
    return qx.export(run.path, web=folder / "site", runtime=web_runtime, quiet=True).path


@contextmanager
def serving(folder):
    with server_for(folder, 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@contextmanager
def visiting(browser):
    with browser.new_context(viewport={"width": 360, "height": 740}, has_touch=True) as context:
        page, trouble, page_requests = context.new_page(), [], []
        context.on("request", page_requests.append)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: trouble.append(what))
        yield page
        origin = page.evaluate("location.origin")
        assert not trouble
        assert all(request.url.startswith(f"{origin}/") and request.method == "GET" for request in page_requests)


@pytest.fixture
def page(site, browser):
    with serving(site) as server, visiting(browser) as page:
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        yield page


def answer_for(page, file=None):
    if file:
        page.set_input_files("#files", file)
    page.get_by_role("button", name="Analyse").click()
    expect(page.locator("#result")).to_be_visible(timeout=60_000)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    return [float(cell.get_attribute("data-value")) for cell in page.locator("#probabilities td").all()]


def in_python(site, image):
    (how,) = json.loads((site / "about.json").read_text())["preprocessing"]
    pixels = Preprocessing(size=how["size"], channels=3, resample=how["resample"])(image)[None].astype(np.float32)
    return onnxruntime.InferenceSession(site / "model.onnx").run(None, {"image": pixels})[0][0]


@pytest.mark.parametrize(
    ("size", "orientation", "stored"), [((3000, 4000), 6, "ROTATE_90"), ((301, 203), 7, "TRANSVERSE")]
)
def test_a_turned_photograph_gets_python_s_answer(page, site, phantoms, size, orientation, stored, tmp_path):
    exif, file = Image.Exif(), tmp_path / "photo.jpg"
    exif[ORIENTATION] = orientation
    photograph(next(phantoms.parent.rglob("*.png")), size).transpose(Image.Transpose[stored]).save(file, exif=exif)
    np.testing.assert_allclose(answer_for(page, file), in_python(site, qx.read_image(file)), atol=1e-4)
    (predicted,) = qx.load(site.parent / "run").predict(file)["predicted"]
    assert page.locator("#answer").text_content() == f"Answer: {predicted}"
    assert page.locator("#probabilities th").all_text_contents() == sorted(NAMES.values())
    expect(page.locator("#progress")).to_have_text("The heat map is ready.", timeout=60_000)


@pytest.mark.parametrize("resample", ["area", "bicubic"])
def test_the_page_resizes_any_crop_as_quanvex_does(page, resample, tmp_path):
    generator = np.random.default_rng(0)
    Image.fromarray(generator.integers(30, 220, (600, 90, 4), np.uint8)).save(tmp_path / "noise.png")
    image, script = (
        qx.read_image(tmp_path / "noise.png"),
        """async ([bytes, region, how]) => {
        const picture = await createImageBitmap(new Blob([Uint8Array.from(bytes)]));
        return Array.from((await import("./resize.js")).resized(picture, region, how));
    }""",
    )
    for size, channels in [(7, 1), (32, 3), (100, 3)]:
        left, top, width, height = generator.integers([0, 0, 3, 257], [40, 40, 50, 560]).tolist()
        region = {"left": left, "top": top, "width": width, "height": height}
        how = {"size": size, "channels": channels, "resample": resample}
        found = page.evaluate(script, [list((tmp_path / "noise.png").read_bytes()), region, how])
        expected = Preprocessing(**how, stretch=False)(image[top : top + height, left : left + width]) / 65535
        np.testing.assert_allclose(found, expected.ravel(), atol=0.6 / 255)  # A canvas rounds alpha's product.


def test_the_keyboard_alone_crops_and_analyses(page, site, tmp_path):
    scan, wide = Image.open(site.parent / "0.jpg"), Image.new("RGB", (192, 96), "white")
    wide.paste(scan, (96, 0))
    wide.save(tmp_path / "wide.png")
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Tab")
        page.keyboard.press("Tab")
        expect(page.get_by_role("button", name="Choose a picture")).to_be_focused()
        page.keyboard.press("Enter")
    chooser.value.set_files(tmp_path / "wide.png")
    expect(page.get_by_role("heading", name="Crop to the region")).to_be_focused()
    for key in ["Tab", *["ArrowLeft"] * 50, "Tab", "Tab", "End", "Tab", "Tab"]:
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Analyse")).to_be_focused()
    np.testing.assert_allclose(answer_for(page), in_python(site, np.asarray(scan, np.float32) / 255), atol=1e-4)
    expect(page.locator("#answer")).to_be_focused()


def test_what_is_no_picture_or_no_scan_gets_a_reason(page, tmp_path):
    (tmp_path / "notes.jpg").write_text("no picture")
    page.set_input_files("#files", tmp_path / "notes.jpg")
    expect(page.get_by_role("alert")).to_contain_text("notes.jpg is no picture that this browser can read")
    Image.new("RGB", (50, 50)).save(tmp_path / "black.png")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)).save(tmp_path / "noise.png")
    for name, reason in [("black.png", "is blank"), ("noise.png", "unlike those that the model learned from")]:
        assert answer_for(page, tmp_path / name) == []
        assert page.locator("#answer").text_content() == "No answer"
        assert reason in page.locator("#reason").text_content()


def test_after_one_visit_it_answers_without_the_server_and_can_be_installed(site, browser):
    with visiting(browser) as page:
        with serving(site) as server:
            page.goto(f"http://127.0.0.1:{server.server_port}/")
            expect(page.locator("#offline")).to_contain_text("works without a network", timeout=60_000)
            faults = page.context.new_cdp_session(page).send("Page.getInstallabilityErrors")["installabilityErrors"]
            assert {fault["errorId"] for fault in faults} <= {"in-incognito"}
        page.context.set_offline(True)
        page.reload()
        assert sum(answer_for(page, site.parent / "0.jpg")) == pytest.approx(1)


def test_the_page_states_its_scores_and_limits_and_names_no_patient(site):
    text, run = (site / "index.html").read_text(), qx.Run.open(site.parent / "run")
    rows = run.predictions.query("model == 'cv-qnn'")
    for _, of_class in rows.groupby("label"):
        assert f"<td>{(of_class['predicted'] == of_class['label']).mean():.1%} (" in text
    assert "not a medical device" in text
    assert "54 images of 18 patients" in text
    for file in filter(lambda path: path.is_file(), site.rglob("*")):
        assert b"phantom0" not in file.read_bytes()
        assert bytes(site.parent) not in file.read_bytes()


def test_the_preview_listens_on_loopback_for_its_own_name_alone(site, command, tmp_path):
    with serving(site) as server:
        assert server.server_address[0] == "127.0.0.1"
        for host, status in [("localhost:1", 200), ("elsewhere.test", 403)]:
            connection = http.client.HTTPConnection(*server.server_address)
            connection.request("GET", "/about.json", headers={"Host": host})
            assert connection.getresponse().status == status
        assert "Choose another with --port" in command("preview", site, "--port", server.server_port).err
    assert "is no exported page" in command("preview", tmp_path).err


def test_the_runtime_comes_from_a_download_or_a_folder_and_only_with_its_checksums(site, tmp_path, monkeypatch):
    served = shutil.copytree(site / "runtime", tmp_path / "package/dist")
    expected = {file.name: file.read_bytes() for file in served.iterdir()}
    assert runtime.runtime_files(served.parent, QUIET) == expected
    (served / MARK).touch()
    (served / "index.html").touch()
    with serving(served) as server:
        monkeypatch.setattr(runtime, "ADDRESS", f"http://127.0.0.1:{server.server_port}")
        assert runtime.runtime_files(None, QUIET) == expected
        (served / "ort.wasm.min.mjs").write_text("alert(1)")
        monkeypatch.setenv("QUANVEX_CACHE", str(tmp_path / "cache"))
        for package, message in [
            (None, "Cannot download"),
            (served.parent, "is not that of"),
            (served, "is not the"),
        ]:
            with pytest.raises(qx.QuanvexError, match=message):
                runtime.runtime_files(package, QUIET)


def test_a_folder_of_the_user_s_and_a_private_model_are_refused(phantoms, tiny_backbone, study, web_runtime, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(qx.QuanvexError, match=r"index\.html"):
        qx.export(study.path, web=tmp_path, runtime=web_runtime)
    settings = {name: tiny_backbone[name] for name in ("backbone", "weights", "image_size")}
    run = qx.train(
        phantoms, out=tmp_path / "run", model="qsvm", settings=settings, folds=2, seeds=[0], quiet=True, report=False
    )
    with pytest.raises(qx.QuanvexError, match="single patients' features"):
        qx.export(run.path, web=tmp_path / "site", runtime=web_runtime)
