"""Small images and data sets for tests."""

import numpy as np
import pandas as pd
from PIL import Image
from scipy.ndimage import gaussian_filter

from quanvex.data.dataset import Dataset


def texture(seed, size=64):
    """Smooth noise from 0 to 1. No two seeds resemble each other."""
    field = gaussian_filter(np.random.default_rng(seed).normal(size=(size, size)), size / 20)
    return (field - field.min()) / np.ptp(field)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.rint(pixels * 255).astype(np.uint8)).save(path, **options)
    return path


def save_all(root, names):
    for seed, name in enumerate(names):
        save(root / name, texture(seed, 32), format="PNG")
    return root


def bare_dataset(labels, groups, **columns):
    """A data set without files."""
    images = pd.DataFrame({"label": map(str, labels), "group": groups, "image": map(str, range(len(labels)))})
    images = images.assign(**{"fold": "", "split": "", "series": ""} | columns)
    return Dataset(images, np.zeros((len(labels), 32, 32)), None, (), ())
