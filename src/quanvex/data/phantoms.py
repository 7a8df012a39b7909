"""Synthetic head scans, for the demo and the tests. They are drawings, and say nothing about real disease."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy.ndimage import gaussian_filter

from quanvex.files import as_csv, private_folder, write

CLASSES = ("clear", "ring", "solid")


def draw_phantoms(
    folder: Path, *, patients: int = 60, slices: int = 4, size: int = 64, seed: int = 0, contrast: float = 0.3
) -> Path:
    """Write the images and their `labels.csv`, whose path is returned.

    A patient's slices share an anatomy. A lesion is brighter than the brain by `contrast`, as a share of the range.
    """
    random = np.random.RandomState(seed)
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    rows = []
    private_folder(folder / "images")
    for patient in range(patients):
        label = CLASSES[patient % len(CLASSES)]
        width, height = random.uniform(0.7, 0.8), random.uniform(0.82, 0.92)
        centre, radius = random.normal([0.22, -0.1], 0.07), random.uniform(0.2, 0.28)
        texture = gaussian_filter(random.normal(size=(slices, size, size)), (0.7, size / 32, size / 32))
        for level in range(slices):
            offset = level / max(slices - 1, 1) - 0.5
            # `head` and `lesion` are distances from a centre, and reach 1 at the outline.
            head = np.hypot(x / width, y / height) * (1 + 0.2 * offset**2)
            brain = np.where(head < 0.86, 0.38 + 0.07 * texture[level] / texture.std(), 0)
            skull = np.where(np.abs(head - 0.95) < 0.05, 0.9, 0)
            ventricles = np.hypot((np.abs(x) - 0.1) / 0.07, (y - 0.15) / 0.25) < 1
            lesion = np.hypot(x - centre[0], y - centre[1]) / (radius * (1 - offset**2))
            scan = brain * np.where(ventricles, 0.3, 1)
            if label == "ring":
                scan[np.abs(lesion - 0.85) < 0.25] += contrast
            elif label == "solid":
                scan[lesion < 1] += contrast
            scan += skull
            scan = gaussian_filter(scan, 0.6) + random.normal(0, 0.03, scan.shape)
            name = f"images/phantom{patient:03}_{level}.png"
            Image.fromarray(np.rint(scan.clip(0, 1) * 255).astype(np.uint8)).save(folder / name, compress_level=1)
            rows.append({"image": name, "label": label, "patient": f"phantom{patient:03}"})
    write(folder / "labels.csv", as_csv(pd.DataFrame(rows)))
    return folder / "labels.csv"
