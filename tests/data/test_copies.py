import functools
import io
import os

import cv2
import numpy as np
import pytest
from augment import augmented, fundus
from PIL import Image, ImageDraw
from scans import texture
from threadpoolctl import threadpool_limits

import quanvex as qx
from quanvex.data.audit import Audit
from quanvex.data.copies import copies_of, find_copies
from quanvex.data.copies.neighbours import Cells
from quanvex.data.loading import load_dataset
from quanvex.data.phantoms import draw_phantoms
from quanvex.data.splits import honest_splits
from quanvex.data.thumbnails import thumbnail


@pytest.fixture
def one_thread(monkeypatch):
    """Halve the processor time of a large search. Tests run side by side, so more threads only wait for each other."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0}, raising=False)
    opencv_threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        yield
    cv2.setNumThreads(opencv_threads)


def thumbnails(images):
    return np.stack([thumbnail(image.astype(np.float32)) for image in images])


def copies(images, patients=None):
    patients = np.full(len(images), -1) if patients is None else np.array(patients)
    return find_copies(thumbnails(images), patients).tolist()


@functools.cache
def tissue(seed, size=128):
    """Noise at several scales, as in a scan. The tests share it, so it is read-only."""
    fine = np.tile(texture(seed + 1000, size // 2), (2, 2)) * texture(seed + 2000, size)
    image = (texture(seed, size) + fine) / 2
    image.flags.writeable = False
    return image


@pytest.fixture(scope="module")
def fundi():
    return [fundus(seed, 128) for seed in range(60)]


def saved_again(image, size, quality):
    buffer = io.BytesIO()
    Image.fromarray((image * 255).astype(np.uint8)).resize((size, size)).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer)) / 255


@pytest.mark.parametrize("patients", [None, range(14)])
def test_every_kind_of_copy_is_found(patients):
    image = texture(0, 128)
    turned = [np.rot90(view, k) for view in (image, image.T) for k in range(4)]
    changed = [saved_again(image, 128, 50), saved_again(image, 75, 90), saved_again(image.T, 300, 75), image / 2 + 0.2]
    assert copies([*turned, *changed, texture(1), texture(2)], patients) == [0] * 12 + [1, 2]


@pytest.mark.parametrize("seed", range(3))
def test_augmented_copies_join_their_source_and_no_other(seed):
    random, sources = np.random.default_rng(seed), [tissue(100 * seed + at) for at in range(20)]
    images = [*sources, *(augmented(source, random) for _ in range(3) for source in sources)]
    found = np.reshape(copies(images), (4, 20))
    assert len(set(found[0])) == 20
    assert (found[1:] == found[0]).mean() >= 0.95
    assert all(len(set(np.nonzero(found == number)[1])) == 1 for number in set(found.flat))


@pytest.mark.parametrize("angle", [30, 45, 100, 170, 250])
def test_any_turn_is_found(angle):
    turned = np.asarray(Image.fromarray(tissue(0).astype(np.float32)).rotate(angle, Image.Resampling.BICUBIC))
    assert copies([tissue(0), tissue(1), turned.clip(0, 1)]) == [0, 1, 0]


def test_an_oblong_image_is_found_whether_it_was_turned_before_or_after_stretching():
    random, wide = np.random.default_rng(0), tissue(0, 256)[:160]
    square = np.asarray(Image.fromarray(wide.astype(np.float32)).resize((200, 200))).clip(0, 1)
    for source in (wide, square):
        assert copies([wide, tissue(1), augmented(source, random)]) == [0, 1, 0]


@pytest.mark.parametrize("background", [0, 0.3, 1])
@pytest.mark.usefixtures("one_thread")
def test_eyes_through_one_aperture_stay_apart_and_their_copies_do_not(fundi, background):
    random = np.random.default_rng(0)
    eyes = [np.where(eye > 0, eye, background) for eye in fundi]
    assert np.median(np.corrcoef([eye.ravel() for eye in eyes])) > 0.9
    found = copies([*eyes, *(augmented(eye, random) for eye in eyes[:20])])
    assert found[:60] == list(range(60))
    assert np.mean(np.equal(found[60:], range(20))) >= 0.9


def test_a_grid_that_is_burnt_into_every_image_joins_none():
    grid = np.add.outer(np.arange(128) % 12 < 2, np.arange(128) % 10 < 2)
    images = [np.where(grid, 0.9, 0.3 + 0.3 * tissue(seed)) for seed in range(30)]
    assert copies([*images, images[3][:, ::-1]]) == [*range(30), 3]


def test_an_image_with_more_copies_than_candidates_keeps_them_all():
    random = np.random.default_rng(0)
    pair = [tissue(0), augmented(tissue(0), random)]
    images = [image + random.normal(0, 0.002, image.shape) for image in pair for _ in range(20)]
    assert copies([*images, *map(tissue, range(1, 20))]) == [0] * 40 + list(range(1, 20))


@pytest.mark.parametrize(("compared", "least"), [(8192, 1), (2048, 0.9)])
def test_cells_find_the_nearest_of_another_set_as_brute_force_does(compared, least):
    random = np.random.default_rng(0)
    vectors = np.tile(random.normal(size=(2001, 32)), (3, 1)) + random.normal(0, 0.4, (6003, 32))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    sets, asking = np.r_[np.arange(2001), np.arange(4002)], np.arange(0, 6003, 7)
    expected = np.where(sets[asking, None] == sets, -1, vectors[asking] @ vectors.T).argmax(1)
    found, _ = Cells(vectors, compared=compared, depth=2).nearest(asking, sets, 4)
    assert (found[:, 0] == expected).mean() >= least
    assert not (sets[found] == sets[asking, None]).any()


def test_line_drawings_are_copies_only_if_they_are_the_same():
    def drawing(seed):
        picture = Image.new("L", (256, 256), 255)
        heights = 128 + np.random.default_rng(seed).normal(0, 30, 16)
        ImageDraw.Draw(picture).line(list(zip(range(0, 256, 16), heights, strict=True)), fill=0, width=2)
        return np.asarray(picture) / 255

    assert copies([drawing(0), drawing(1), drawing(2), saved_again(drawing(0)[::-1], 256, 80)]) == [0, 1, 2, 0]


def test_new_images_are_judged_against_known_ones_by_the_same_rule():
    random, sources = np.random.default_rng(0), [tissue(seed) for seed in range(12)]
    new = [augmented(source, random) for source in sources]
    assert copies_of(thumbnails(sources[:6]), thumbnails(new)).tolist() == [True] * 6 + [False] * 6


def test_the_result_does_not_depend_on_the_threads(monkeypatch):
    random = np.random.default_rng(0)
    images = [augmented(tissue(seed % 40, 64), random) for seed in range(160)]
    together = copies(images)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0}, raising=False)
    assert copies(images) == together
    assert len(set(together)) < 80


def test_blank_and_nearly_blank_slices_join_no_patients():
    marked = np.zeros((64, 64))
    marked[2:5, 2:12] = 1
    images = [np.zeros((64, 64)), np.zeros((64, 64)), np.ones((64, 64)), marked, marked]
    assert copies(images, range(5)) == [0, 1, 2, 3, 4]
    assert copies(images) == [0, 1, 2, 3, 3]


def test_neighbouring_slices_stay_together_unless_they_are_two_patients():
    anatomy = texture(0, 128)
    slices = [anatomy + 0.12 * np.tile(texture(seed, 32), (4, 4)) for seed in (1, 2)]
    slices = [0.2 + 0.5 * (image + 0.14 * np.tile(texture(3, 32), (4, 4))) for image in slices]
    assert copies([*slices, tissue(4)]) == [0, 0, 1]
    assert copies([*slices, tissue(4)], [0, 1, 2]) == [0, 1, 2]


@pytest.mark.usefixtures("one_thread")
def test_many_similar_patients_are_not_chained(tmp_path):
    images = load_dataset(draw_phantoms(tmp_path, patients=300, slices=2)).images
    assert images["group"].nunique() == 300


@pytest.mark.usefixtures("one_thread")
def test_kaggle_test_images_have_copies_in_training(real_data):
    images = load_dataset(real_data / "brain-mri-kaggle").images
    test, train = (images["copy"][images["split"] == split] for split in ("test", "train"))
    assert test.isin(train).sum() >= 980


@pytest.mark.usefixtures("one_thread")
def test_brain_patients_are_not_chained(real_data):
    audit = Audit(load_dataset(real_data / "brain-mri"))
    assert (audit.images.groupby("group")["patient"].transform("nunique") > 1).mean() < 0.01
    assert 233 - sum(len(family) - 1 for family in audit.similar_ids) == 209


@pytest.mark.usefixtures("one_thread")
def test_pneumoniamnist_keeps_its_training_images(real_data):
    (fold,) = honest_splits(load_dataset(real_data / "pneumoniamnist.npz")).folds
    assert len(fold.test) == 624
    assert len(fold.train) >= 4708 - 20


@pytest.mark.usefixtures("one_thread")
def test_retinamnist_keeps_its_eyes_apart_and_breastmnist_loses_its_copies(real_data):
    retina, breast = (load_dataset(real_data / f"{name}mnist.npz") for name in ("retina", "breast"))
    (eyes,), (lesions,) = honest_splits(retina).folds, honest_splits(breast).folds
    assert np.bincount(retina.groups).max() <= 10
    assert len(eyes.train) + len(eyes.val) >= 1200 - 60
    assert 624 - 130 <= len(lesions.train) + len(lesions.val) <= 624 - 110


@pytest.mark.parametrize("name", ["brain-mri", "lung-ct"])
@pytest.mark.usefixtures("one_thread")
def test_augmented_real_slices_join_their_source(real_data, name):
    random, files = np.random.default_rng(0), sorted((real_data / name).rglob("*.jpg"))
    sources = [qx.read_image(file) for file in files[:: len(files) // 100]]
    found = np.reshape(copies([*sources, *(augmented(source, random) for source in sources)]), (2, -1))
    assert (found[0] == found[1]).mean() >= 0.9


@pytest.mark.usefixtures("one_thread")
def test_lung_ct_groups_and_shortcut(real_data):
    audit = Audit(load_dataset(real_data / "lung-ct"))
    sizes = audit.images["group"].value_counts()
    assert len(sizes) <= 300
    assert sizes.max() <= 60
    assert "Of the 61 images of unusual size or format, 60 are malignant" in audit.notes()[-1].text
