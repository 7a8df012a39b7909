import numpy as np
import pytest
import torch
from PIL import Image
from scans import save

import quanvex as qx
from quanvex.data.loading import load_dataset
from quanvex.data.preprocessing import LEVELS
from quanvex.data.samples import Samples
from quanvex.inference.explain import SIDE, heat_maps
from quanvex.reporting.cases import cases_page


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    """Noise, with a bright square at the top right of one class's images."""
    folder, rng = tmp_path_factory.mktemp("marked"), np.random.default_rng(0)
    for at in range(64):
        image = rng.uniform(0, 0.4, (64, 64))
        image[0, 0], image[8:24, 40:56] = 1, image[8:24, 40:56] + 0.55 * (at % 2)
        save(folder / ("clear", "marked")[at % 2] / f"{at}.png", image)
    return folder


@pytest.mark.parametrize("model", ["hqcnn", "adaptive-hqcnn", "hybrid", "fusion-vqc", "cv-qnn"])
def test_the_hottest_point_is_on_the_only_evidence(model, marked, tiny_backbone, tmp_path):
    deep = tiny_backbone | {"image_size": 128, "front_epochs": 10, "epochs": 10}
    settings = {"image_size": 32, "epochs": 10} if "hqcnn" in model else deep
    settings |= {"mirror": False, "fine_tune": 1} if model == "fusion-vqc" else {}
    study = qx.train(
        marked, out=tmp_path / "run", model=model, settings=settings, folds=2, seeds=[0], quiet=True, report=False
    )
    trained, files = qx.load(study.path), sorted((marked / "marked").iterdir())[:8]
    images = np.stack([trained.saved.plan.branches[0].preprocessing(qx.read_image(file)) for file in files]) / LEVELS
    (heat,) = heat_maps(trained.network, [torch.from_numpy(images).float()], torch.ones(8, dtype=torch.long))
    row, column = divmod(heat.mean(0).argmax().item(), SIDE)
    assert row < SIDE / 2 < column
    assert 'alt="heat map"' in cases_page(study, Samples.of(load_dataset(marked)))


def test_predict_writes_heat_maps_and_feature_maps(marked, tiny_backbone, tmp_path, command):
    qx.train(marked, out=tmp_path / "run", settings=tiny_backbone, folds=2, seeds=[0], quiet=True, report=False)
    line = ["predict", tmp_path / "run", marked / "clear/0.png", "--out", tmp_path / "p.csv", "--heatmaps"]
    assert command(*line, tmp_path / "maps", "--layer", "layer1").ok
    sizes = {path.name: Image.open(path).size for path in (tmp_path / "maps").iterdir()}
    assert sizes == {"00001-0.png.heat.png": (256, 256), "00001-0.png.features.png": (264, 264)}
    assert "Did you mean 'layer1'" in command(*line, tmp_path / "maps", "--layer", "layer_1").err
    assert "holds other files" in command(*line, tmp_path).err
