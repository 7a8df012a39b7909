"""MedMNIST archives: numbering, labels, refusals, and the cost of reading a large one in batches."""

import errno
import shutil
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from quanvex.images import Header, ImageError, is_image, read_frames, read_header, read_image


def write(path, images, save=np.savez_compressed, **overrides):
    labels = np.arange(len(images), dtype=np.uint8)[:, None] % 3
    arrays = {}
    for split, part in (("test", slice(-2, None)), ("train", slice(-3)), ("val", slice(-3, -2))):
        arrays |= {f"{split}_images": images[part], f"{split}_labels": labels[part]}
    save(path / "set.npz", **arrays | overrides)
    return path / "set.npz"


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    images = noise(3000, 64, 64)
    return write(tmp_path_factory.mktemp("large"), images), images


@pytest.fixture
def inflated(monkeypatch):
    """The size of each piece that zipfile hands out."""
    sizes, read = [], zipfile.ZipExtFile.read

    def counted(member, size=-1):
        data = read(member, size)
        sizes.append(len(data))
        return data

    monkeypatch.setattr(zipfile.ZipExtFile, "read", counted)
    return sizes


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("bands", [(), (3,)])
def test_frames_run_through_train_val_test(tmp_path, save, bands):
    images = noise(6, 5, 7, *bands)
    path = write(tmp_path, images, save)
    splits = ("train",) * 3 + ("val", "test", "test")
    assert read_header(path) == Header("MedMNIST", 7, 5, 6, labels=tuple("012012"), splits=splits)
    frames = [5, 0, 3, 2, 2, 1, 4]
    assert_allclose(list(read_frames(path, frames)), images[frames] / 255, atol=1e-7)


@pytest.mark.parametrize(
    ("images", "overrides", "reason"),
    [
        (noise(6, 8, 8, 8, 2), {}, "not uint8"),
        (noise(6, 8, 8), {"train_labels": np.zeros((3, 14), np.uint8)}, "14 labels"),
        (noise(6, 8, 8), {"train_labels": np.zeros((2, 1), np.uint8)}, "not 3 integers"),
        (noise(6, 8, 8), {"train_labels": np.array([None] * 3)}, "object"),
        (noise(6, 8, 8), {"train_images": np.array([None] * 3)}, "object"),
        (noise(6, 8, 8), {"train_images": np.asfortranarray(noise(3, 8, 8))}, "Fortran"),
        (noise(6, 8, 8), {"train_images": noise(3, 9, 9)}, "different shapes"),
        (noise(6, 8, 8) / 255, {}, "not uint8"),
    ],
)
def test_refusals(tmp_path, images, overrides, reason):
    with pytest.raises(ImageError, match=reason):
        read_header(write(tmp_path, images, **overrides))


def test_other_archives_are_no_images(tmp_path):
    np.savez(tmp_path / "weights.npz", weights=np.ones(3))
    assert not is_image(tmp_path / "weights.npz")


def test_a_replaced_file_is_read_afresh(tmp_path):
    for images in (noise(300, 64, 64), ~noise(300, 64, 64)):
        assert_allclose(read_image(f"{write(tmp_path, images)}#290"), images[290] / 255, atol=1e-7)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damage_fails_the_checksum(tmp_path, save, inflated):
    images = noise(40, 64, 64)
    path = write(tmp_path, images, save)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    path.write_bytes(content)
    with pytest.raises(ImageError, match="checksum"):
        list(read_frames(path, range(40)))
    for frame in range(37):  # No frame of the damaged array is trusted, and it is not unpacked again for each.
        with pytest.raises(ImageError, match="checksum"):
            list(read_frames(path, [frame]))
    assert sum(inflated) < 2 * images.nbytes


def test_too_little_room_to_unpack_says_what_to_do(tmp_path, monkeypatch):
    path = write(tmp_path, noise(6, 8, 8))
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=10))
        with pytest.raises(ImageError, match=r"needs 320 bytes.*TMPDIR"):
            read_image(f"{path}#0")
    assert read_image(f"{path}#0").shape == (8, 8)

    def over_quota(source, target):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(shutil, "copyfileobj", over_quota)
    with pytest.raises(ImageError, match=r"quota exceeded.*TMPDIR"):
        read_image(f"{path}#5")


def test_threads_read_any_frames(large):
    path, images = large
    batches = np.random.default_rng(1).integers(0, len(images), (8, 12))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda batch: list(read_frames(path, batch)), batches))
    assert_allclose(found, images[batches] / 255, atol=1e-7)


def test_batches_neither_load_the_array_nor_start_over(large, tmp_path, inflated):
    path, images = large
    path = shutil.copy(path, tmp_path / "not-read-before.npz")
    tracemalloc.start()
    for start in range(0, len(images), 250):
        assert sum(1 for _ in read_frames(path, range(start, start + 250))) == 250
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < images.nbytes / 4
    assert images.nbytes <= sum(inflated) < 1.1 * images.nbytes  # starting over would take 6.5 times


def test_official_file(real_data):
    path = real_data / "pneumoniamnist.npz"
    with np.load(path) as arrays:
        images, labels = (
            np.concatenate([arrays[f"{split}_{part}"] for split in ("train", "val", "test")])
            for part in ("images", "labels")
        )
    assert read_header(path).labels == tuple(map(str, labels.ravel()))
    assert_array_equal(np.rint(np.array(list(read_frames(path, range(5856)))) * 255), images)
