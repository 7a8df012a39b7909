import io

import numpy as np
import pytest
from PIL import Image
from scans import texture
from scipy.sparse.csgraph import connected_components

from quanvex.data.audit import Audit
from quanvex.data.copies import CORRELATION, find_copies
from quanvex.data.dataset import load_dataset
from quanvex.data.phantoms import draw_phantoms
from quanvex.data.splits import honest_splits
from quanvex.data.survey import thumbnail


def copies(images, patients=None):
    patients = np.full(len(images), -1) if patients is None else np.array(patients)
    return find_copies(np.stack([thumbnail(image.astype(np.float32)) for image in images]), patients).tolist()


def saved_again(image, size, quality):
    buffer = io.BytesIO()
    Image.fromarray((image * 255).astype(np.uint8)).resize((size, size)).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer)) / 255


@pytest.mark.parametrize("patients", [None, range(14)])
def test_every_kind_of_copy_is_found(patients):
    image = texture(0, 128)
    turned = [np.rot90(view, k) for view in (image, image.T) for k in range(4)]
    changed = [saved_again(image, 128, 50), saved_again(image, 75, 90), saved_again(image.T, 300, 75), image / 2 + 0.2]
    assert copies([*turned, *changed, texture(1), texture(2)], patients) == [0] * 12 + [12, 13]


@pytest.mark.parametrize("seed", range(3))
def test_the_search_misses_no_pair_that_brute_force_finds(seed):
    rng = np.random.default_rng(seed)
    bases = [texture(seed * 10 + k, 32) for k in range(10)]
    noisy = [bases[k % 10] + rng.normal(0, rng.uniform(0.01, 0.04), (32, 32)) for k in range(120)]
    images = np.stack([np.rot90(x.T if rng.random() < 0.5 else x, rng.integers(4)) for x in noisy]).astype(np.float16)
    views = [np.rot90(view, k, (1, 2)).reshape(120, -1) for view in (images, images.mT) for k in range(4)]
    best = np.max([np.corrcoef(views[0], view)[:120, 120:] for view in views], axis=0)
    expected = connected_components(best >= CORRELATION, directed=False)[1]
    assert 10 < len(set(expected)) < 110
    assert np.unique(copies(images), return_inverse=True)[1].tolist() == expected.tolist()


def test_blank_and_nearly_blank_slices_join_no_patients():
    marked = np.zeros((64, 64))
    marked[2:5, 2:12] = 1
    images = [np.zeros((64, 64)), np.zeros((64, 64)), np.ones((64, 64)), marked, marked]
    assert copies(images, range(5)) == [0, 1, 2, 3, 4]
    assert copies(images) == [0, 1, 2, 3, 3]


def test_patients_who_only_look_alike_stay_apart():
    y, x = np.mgrid[-1:1:32j, -1:1:32j]
    rng = np.random.default_rng(0)
    heads = [np.exp(-3 * (x**2 + y**2)) + rng.normal(0, 0.025, (32, 32)) for _ in range(2)]
    assert copies(heads) == [0, 0]
    assert copies(heads, [0, 1]) == [0, 1]


def test_many_similar_patients_are_not_chained(tmp_path):
    images = load_dataset(draw_phantoms(tmp_path, patients=300, slices=2)).images
    assert images["group"].nunique() == 300


def test_kaggle_test_images_have_copies_in_training(real_data):
    images = load_dataset(real_data / "brain-mri-kaggle").images
    test, train = (images["copy"][images["split"] == split] for split in ("test", "train"))
    assert test.isin(train).sum() >= 980


def test_brain_patients_are_not_chained(real_data):
    audit = Audit(load_dataset(real_data / "brain-mri"))
    assert (audit.images.groupby("group")["patient"].transform("nunique") > 1).mean() < 0.01
    assert 233 - sum(len(family) - 1 for family in audit.similar_ids) == 209


def test_pneumoniamnist_keeps_its_training_images(real_data):
    (fold,) = honest_splits(load_dataset(real_data / "pneumoniamnist.npz")).folds
    assert len(fold.test) == 624
    assert len(fold.train) >= 4708 - 20


def test_lung_ct_groups_and_shortcut(real_data):
    audit = Audit(load_dataset(real_data / "lung-ct"))
    sizes = audit.images["group"].value_counts()
    assert len(sizes) <= 300
    assert sizes.max() <= 60
    assert "Of the 61 images of unusual size or format, 60 are malignant" in audit.findings()[-1]
