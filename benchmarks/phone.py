"""A run's page for phones against `predict`: `python benchmarks/phone.py RUN MEDMNIST.npz OUT [RUNTIME]`.

The run must be of two classes. OUT gets the page, and a screenshot of each of its screens at a phone's size.
"""

import json
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from sklearn.metrics import roc_auc_score

import quanvex as qx
from quanvex.data.preprocessing import Preprocessing
from quanvex.web.server import server_for

ORIENTATION = 0x0112


def graph_of(site):
    """Return a function from an image in [0, 1] to the probabilities of the page's graph."""
    (how,) = json.loads((site / "about.json").read_text())["preprocessing"]
    prepare = Preprocessing(size=how["size"], channels=how["channels"], resample=how["resample"])
    session = onnxruntime.InferenceSession(site / "model.onnx")
    return lambda image: session.run(["probabilities"], {"image": prepare(image)[None].astype(np.float32)})[0][0]


def compare_with_predict(run, graph, images, labels):
    model = qx.load(run)
    table = model.predict(images, answer_all=True)
    full, compact = table.filter(regex="^p_").to_numpy(), np.array([graph(image / 255) for image in images])
    agreement = np.mean(np.array(model.classes)[model.saved.rule(compact)] == table["predicted"])
    aucs = [roc_auc_score(labels, probabilities[:, 1]) for probabilities in (full, compact)]
    print(f"{agreement:.1%} of {len(images)} answers agree. AUC: {aucs[0]:.4f} in full, {aucs[1]:.4f} compact.")


def visit(site, graph, photographs, out):
    with server_for(site, 0) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 360, "height": 740}, has_touch=True)
        page.goto(f"http://127.0.0.1:{server.server_port}/", wait_until="networkidle")
        page.screenshot(path=out / "start.png", full_page=True)
        for file in photographs:
            page.set_input_files("#files", file)
            expect(page.get_by_role("button", name="Analyse")).to_be_visible(timeout=60_000)
            page.screenshot(path=out / f"crop-{file.stem}.png")
            page.get_by_role("button", name="Analyse").click()
            expect(page.locator("#result")).to_be_visible(timeout=120_000)
            found = [float(cell.get_attribute("data-value")) for cell in page.locator("#probabilities td").all()]
            if found:
                expect(page.locator("#progress")).to_have_text("The heat map is ready.", timeout=300_000)
                difference = np.abs(found - graph(qx.read_image(file))).max()
                times = page.evaluate("({...document.querySelector('#result').dataset})")
                print(f"{file.name}: probabilities differ by {difference:.1e}. Milliseconds: {times}")
            else:
                print(f"{file.name}: {page.locator('#reason').text_content()}")
            page.screenshot(path=out / f"answer-{file.stem}.png", full_page=True)


if __name__ == "__main__":
    run, data, out = map(Path, sys.argv[1:4])
    done = qx.export(run, web=out / "site", compact=True, runtime=next(iter(sys.argv[4:]), None))
    print(f"The graph has {(done.path / 'model.onnx').stat().st_size / 1e6:.1f} MB, and {done.compaction}.")
    graph, arrays = graph_of(done.path), np.load(data)
    compare_with_predict(run, graph, arrays["test_images"], arrays["test_labels"].ravel())
    exif, photographs = Image.Exif(), []
    exif[ORIENTATION] = 6
    for number, image in enumerate(arrays["test_images"][:3]):  # Each becomes a turned photograph of 12 megapixels.
        large = Image.fromarray(image).resize((3000, 4000), Image.Resampling.BICUBIC).convert("RGB")
        photographs.append(out / f"photograph{number}.jpg")
        large.transpose(Image.Transpose.ROTATE_90).save(photographs[-1], exif=exif, quality=95)
    Image.new("RGB", (640, 480)).save(out / "black.jpg")
    visit(done.path, graph, [*photographs, out / "black.jpg"], out)
