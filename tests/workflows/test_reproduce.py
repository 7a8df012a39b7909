import numpy as np
import pandas as pd
import pytest
import torch
from scans import save, texture
from scipy.special import expit
from sklearn.metrics import accuracy_score, recall_score

import quanvex as qx
from quanvex.analysis.truncation import loss_gradients
from quanvex.papers.footprint import PeakMemory

SMALL = ["--set", "image_size=16", "--set", "epochs=1", "--folds", "2"]


def stored(run, model, variant=""):
    table = pd.read_csv(run / "predictions.csv")
    return table[(table["model"] == model) & table["variant"].str.contains(variant)]


def accuracy(*arguments):
    rows = stored(*arguments)
    return 100 * accuracy_score(rows["label"], rows["predicted"])


def best_variant(run):
    return qx.Run.open(run).experiments[0].variant


@pytest.fixture(autouse=True)
def without_the_pages_of_each_run(monkeypatch, request):
    """They take most of a small reproduction's time. The test of hqcnn keeps them."""
    if "hqcnn_reports" not in request.node.name:
        monkeypatch.setattr("quanvex.workflows.reproduce.write_pages", None)
    monkeypatch.setattr("quanvex.reporting.page.MOST_SECTIONS", 1)
    monkeypatch.setattr("quanvex.reporting.cases.MOST_SECTIONS", 1)


def test_hqcnn_reports_what_its_runs_predicted_and_resumes(phantoms, tmp_path, command, without_exported_figures):
    arguments = ["reproduce", "hqcnn", phantoms, "--out", tmp_path / "out", "--seeds", "0", *SMALL]
    assert "Would take about" in command(*arguments, "--dry-run").out
    assert not (tmp_path / "out").exists()
    done = command(*arguments)
    assert "models to train: about" in done.err
    out = tmp_path / "out"
    claims = pd.read_csv(out / "report/claims.csv").set_index("Claim").loc["Accuracy is 91.47%"]
    assert "on our substitute" in claims["Paper's protocol"]
    assert claims["What differs from the paper"].startswith("the data; image_size is 16, in place of 128")
    assert "In this run, image_size is 16, in place of 128." in done.out
    assert "Did not" not in done.out + (out / "report.html").read_text()
    assert len(pd.read_csv(out / "report/accuracy.csv")) == 5
    tree = pd.read_csv(out / "report/accuracy.csv").set_index("Circuit").loc["tree"]
    for column, run, model in [
        ("Paper's protocol", "paper", "hqcnn"),
        ("Kept apart", "honest", "hqcnn"),
        ("Classical, kept apart", "honest", "hqcnn:classical"),
    ]:
        assert tree[f"{column}, %"] == pytest.approx(accuracy(out / run, model, "tree"), abs=1e-12)
    rows, per_class = stored(out / "honest", "hqcnn", "chain"), pd.read_csv(out / "report/per-class.csv")
    recalls = recall_score(rows["label"], rows["predicted"], average=None)
    np.testing.assert_allclose(per_class.query("Circuit == 'chain'")["Kept apart, %"], 100 * recalls, atol=1e-12)
    page = (out / "report.html").read_text()
    assert "91.47%" in page
    assert "image_size is 16, in place of 128" in page
    assert "phantom0" not in page
    assert (out / "honest/report.html").is_file()

    tasks = {path: path.stat().st_mtime_ns for path in out.glob("*/tasks/*.safetensors")}
    assert "Everything is trained already" in command(*arguments).err
    assert tasks == {path: path.stat().st_mtime_ns for path in out.glob("*/tasks/*.safetensors")}
    assert (out / "report.html").read_text() == page
    assert "holds other files" in command("reproduce", "adaptive-hqcnn", phantoms, "--out", out).err


def test_adaptive_at_the_quick_size_judges_nothing(phantoms, tmp_path):
    settings = {"epochs": 2, "circuits": 1}
    done = qx.reproduce("adaptive-hqcnn", phantoms, out=tmp_path, quick=True, settings=settings, folds=2, quiet=True)
    assert len(done.headline) == 12
    found = done.headline.set_index("Model").loc["CNN, Adam", "Kept apart, %"]
    assert found == pytest.approx(accuracy(tmp_path / "honest", "adaptive-hqcnn:cnn", "adam"))
    assert done.claims["Kept apart"].str.startswith("Not tested").all()
    assert len(pd.read_csv(tmp_path / "report/per-epoch.csv")) == 2 * 4 * 2
    weights = pd.read_csv(tmp_path / "report/convergence.csv").set_index("Model")["Weights"]
    assert weights["HQCNN, whole image, SGD"] == 9160 - 65  # The paper has one more class.
    plain = [result for result in qx.Run.open(tmp_path / "paper").experiments if "plain-sgd" in result.variant]
    assert not plain[0].model.curves("momentum").any()


def test_fusion_pairs_by_label_only_under_the_papers_protocol(phantoms, tiny_backbone, tmp_path):
    for seed, label in enumerate(pd.read_csv(phantoms)["label"][::2]):
        save(tmp_path / f"films/{label.upper()}/{seed}.png", texture(seed))
    settings = tiny_backbone | {"image_size": [16, 32], "epochs": 1}
    out, options = tmp_path / "out", {"settings": settings, "seeds": [0], "folds": 2, "quiet": True}
    done = qx.reproduce("fusion-vqc", phantoms, tmp_path / "films", out=out, **options)
    assert "cannot test the paper's claims" in done.obstacle
    assert "27 images of films are too few (9 in the smallest class) and too small" in done.obstacle
    assert stored(out / "paper", "fusion-vqc")["image"].str.contains(" + ", regex=False).all()
    assert len(stored(out / "honest-films", "fusion-vqc")) == 27
    others = pd.read_csv(out / "report/other-models.csv").set_index("Model")["Accuracy, %"]
    assert len(others) == 5
    assert others["hqcnn"] == pytest.approx(accuracy(out / f"honest-{phantoms.parent.name}", "hqcnn"))
    sizes = pd.read_csv(out / "report/sizes.csv")
    assert sizes["Size"].tolist() == [16, 32]
    assert sizes["Memory, bytes"].is_unique
    films = done.headline.set_index("Images").loc["films"]
    plain = accuracy(out / "honest-films", "fusion-vqc:front-end")
    assert films["Plain backbone, kept apart, %"] == pytest.approx(plain)
    assert films["Kept apart, %"] == pytest.approx(accuracy(out / "honest-films", "fusion-vqc"))

    (tmp_path / "films").joinpath(label.upper()).rename(tmp_path / "films/other")
    with pytest.raises(qx.QuanvexError, match="must have the same classes"):
        qx.reproduce("fusion-vqc", phantoms, tmp_path / "films", out=out, **options)


def test_cv_qnn_has_seven_tables(phantoms, tiny_backbone, tmp_path, monkeypatch):
    monkeypatch.setattr("quanvex.recipes.cv_qnn.plateau._DRAWS", 1)
    table = pd.read_csv(phantoms).assign(image=lambda rows: f"{phantoms.parent}/" + rows["image"])
    table[table["label"] != table["label"][0]].to_csv(tmp_path / "two.csv", index=False)
    options = {
        "out": tmp_path / "out",
        "settings": tiny_backbone | {"epochs": 1},
        "seeds": [0],
        "folds": 2,
        "quiet": True,
    }
    with pytest.raises(qx.QuanvexError, match="on two classes"):
        qx.reproduce("cv-qnn", phantoms, **options)
    with pytest.raises(qx.QuanvexError, match="no external cohort"):
        qx.reproduce("cv-qnn", tmp_path / "two.csv", external=tmp_path / "two.csv", **options)
    for seed, label in enumerate(list(pd.read_csv(tmp_path / "two.csv")["label"].unique()) * 4):
        save(tmp_path / f"abroad/{label}/{seed}.png", texture(seed))
    done = qx.reproduce("cv-qnn", tmp_path / "two.csv", external=tmp_path / "abroad", **options)
    answers = qx.load(tmp_path / "out/paper", variant=best_variant(tmp_path / "out/paper")).predict(
        tmp_path / "abroad", answer_all=True
    )
    right = np.mean([label in image for image, label in zip(answers["image"], answers["predicted"], strict=True)])
    assert done.external["Accuracy, %"][0] == pytest.approx(100 * right)
    assert f"{right:.1%}" in done.claims.set_index("Claim").filter(like="external", axis=0)["Paper's protocol"].item()
    assert len(pd.read_csv(tmp_path / "out/report/encoding.csv")) == 2
    tables = {number: pd.read_csv(tmp_path / f"out/report/table-{number}.csv") for number in range(1, 8)}
    assert tables[6]["Weights"].tolist() == [17, 55, 32, 18]
    assert tables[4]["Weights"].tolist() == [8, 16]
    norms = tables[2]["Kept norm, %"]
    assert norms.is_monotonic_increasing
    assert norms[0] < 90 < norms[3]
    wide, unscaled, narrow = tables[7]["Kept norm"]
    assert unscaled < wide < 0.1 < narrow


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["hybrid"], "Unknown paper 'hybrid'"),
        (["hqcnn", "--set", "circuit=tree"], "set circuit themselves"),
        (["hqcnn", "--set", "epochs=1,2"], "one value for epochs"),
        (["hqcnn", "--set", "epoch=1"], "Did you mean 'epochs'"),
        (["hqcnn", "--external", "nowhere/"], "nowhere"),
        (["hqcnn", "more/"], "takes one DATA"),
    ],
)
def test_bad_requests(arguments, message, phantoms, tmp_path, command):
    assert message in command("reproduce", *arguments, phantoms, "--out", tmp_path / "out").err
    assert not (tmp_path / "out").exists()


def test_peak_memory_counts_each_storage_while_it_lives():
    with PeakMemory() as memory:
        first = torch.zeros(1000)
        second = first[:10].sum() + first.view(10, 100)  # 4 + 4,000 more bytes
        del first, second
        torch.zeros(1500)
    assert memory.peak == 8004


def test_gradients_under_a_cutoff_match_the_closed_form():
    (w,) = qx.weights(1)
    circuit = qx.PhotonicCircuit(1).displace(qx.inputs(1)[0] + 1e-9 * w, 0, 0).expect("N0")
    found = loss_gradients(circuit, 3, torch.ones(2, 1), torch.zeros(2), 2)
    # With n = r^2, the kept state has the norm exp(-n) (1 + n + n^2 / 2), and reads exp(-n) (n + n^2).
    assert found.kept_norm == pytest.approx(2.5 / np.e)
    assert found.mean_size == pytest.approx(2e-9 / np.e * expit(2 / np.e))
