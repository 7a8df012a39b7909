"""How often the check for unfamiliar images refuses held-out images, and images that it should.

Usage: python benchmarks/unfamiliar.py DATA_FOLDER

The check depends on a recipe only through its preprocessing, so no model is trained here.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import quanvex as qx
from quanvex.data.decoding import pixels
from quanvex.data.loading import DataOptions, load_dataset
from quanvex.data.preprocessing import Preprocessing
from quanvex.data.samples import Samples
from quanvex.data.splits import honest_splits
from quanvex.data.thinning import thinned
from quanvex.models.familiarity import Description, Strangeness
from quanvex.models.network import as_tensor
from quanvex.progress import QUIET
from quanvex.recipes.shared import photograph

MODALITIES = {
    "brain-mri": "MRI",
    "lung-ct": "CT",
    "chest-xray": "radiograph",
    "pneumoniamnist.npz": "radiograph",
    "breastmnist.npz": "ultrasound",
    "retinamnist.npz": "fundus",
}
RECIPES = {
    "hybrid, cv-qnn, dressed, qsvm, fusion-vqc": photograph(224),
    "hqcnn": Preprocessing(size=128),
    "adaptive-hqcnn": Preprocessing(size=64),
    "qcnn": Preprocessing(size=16),
}
DESCRIPTIONS = [Description(preprocessing.size) for preprocessing in RECIPES.values()]
MOST_IMAGES = 3000


def described(image: np.ndarray) -> np.ndarray:
    """Return an image's description under each recipe, as (recipes, numbers)."""
    pairs = zip(RECIPES.values(), DESCRIPTIONS, strict=True)
    return np.concatenate([describe(as_tensor(resize(image)[None])).numpy() for resize, describe in pairs])


def screenshots_and_dark_frames(generator: np.random.Generator) -> dict[str, torch.Tensor]:
    """Describe crops of the README's screenshot, and even frames with a sensor's noise."""
    screenshot, crops, frames = qx.read_image(Path(__file__).parents[1] / "docs/pictures/report.png"), [], []
    for _ in range(100):
        height, width = (generator.uniform(0.3, 1, 2) * screenshot.shape[:2]).astype(int)
        top, left = generator.integers(np.subtract(screenshot.shape[:2], (height, width)) + 1)
        crops.append(described(screenshot[top : top + height, left : left + width]))
        grain = generator.normal(generator.uniform(), 0.01, (300, 300, 3))
        frames.append(described(grain.clip(0, 1).astype(np.float32)))
    return {"screenshots": torch.tensor(np.stack(crops)), "noisy blanks": torch.tensor(np.stack(frames))}


def main(folder: Path) -> None:
    torch.set_num_threads(1)
    sets = {name: Samples.of(load_dataset(folder / name, DataOptions(), reporter=QUIET)) for name in MODALITIES}
    images = {name: torch.tensor(pixels(found.images_of(""), found.reading, described)) for name, found in sets.items()}
    made_up, rows = screenshots_and_dark_frames(np.random.default_rng(0)), []
    for name, samples in sets.items():
        others = {other: images[other] for other in sets if MODALITIES[other] != MODALITIES[name]} | made_up
        for fold in honest_splits(samples, None).folds:
            learned = thinned(np.concatenate([fold.train, fold.val]), MOST_IMAGES)
            for place, recipes in enumerate(RECIPES):
                strangeness = Strangeness()
                strangeness.fit(images[name][learned, place], samples.families[learned])
                for shown, descriptions in ({"held out": images[name][fold.test]} | others).items():
                    refused = 100 * float((strangeness(descriptions[:, place]) > 1).float().mean())
                    rows.append({"recipes": recipes, "trained on": name, "shown": shown, "refused": refused})
    table = pd.DataFrame(rows).pivot_table("refused", ["recipes", "trained on"], "shown", sort=False)
    print(f"Per cent refused, as the mean over folds:\n{table.round(1).to_string(na_rep='')}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
