"""Which images make a volume or a patient, and in which order."""

import numpy as np
import pandas as pd
import pytest
from scans import save_all, save_series, volume

import quanvex as qx
from quanvex.data.bags import Bags
from quanvex.data.decoding import decode, frames_of, pixels
from quanvex.data.loading import DataOptions, load_dataset
from quanvex.data.samples import Samples


def samples_of(data, **options):
    return Samples.of(load_dataset(data, DataOptions.of(**options)))


def sizes(samples):
    return dict(zip(samples.table["image"], samples.bags.sizes.tolist(), strict=True))


@pytest.fixture
def hospital(tmp_path):
    save_series(tmp_path / "ill/P1/t1", volume(1, 5), "P1")
    save_series(tmp_path / "ill/P1/t2", volume(2, 3), "P1", number=2)
    save_series(tmp_path / "well/P2", volume(3, 4), "P2")
    save_series(tmp_path / "well/P2", volume(4, 2), "P2", number=2)
    return tmp_path


def test_series_are_the_default_and_patients_a_choice(hospital):
    found = sizes(samples_of(hospital))
    assert found == {"ill/P1/t1": 5, "ill/P1/t2": 3, "well/P2/IM1_0": 4, "well/P2/IM2_0": 2}
    assert sizes(samples_of(hospital, unit="patient")) == {"P1": 8, "P2": 6}
    assert len(samples_of(hospital, unit="image")) == 14
    (hospital / "labels.csv").write_text("patient,diagnosis\nP1,ill\nP2,well")
    assert list(sizes(samples_of(hospital)).values()) == [5, 3, 4, 2]


def test_slices_are_in_the_order_of_their_positions_and_blank_ones_are_left_out(tmp_path):
    stack = volume(0, 12)
    stack[[0, 1, 11]] = 0
    save_series(tmp_path / "a/P1", stack, "P1")
    samples = samples_of(tmp_path)
    images = samples.images_of("")
    assert images["slice"].tolist() == list(range(3, 12))
    found = pixels(images, samples.reading, lambda image: image)
    assert [
        np.corrcoef(read.ravel(), made.ravel())[0, 1] > 0.99 for read, made in zip(found, stack[2:], strict=False)
    ] == [True] * 9
    assert "3 blank images were left out" in " ".join(samples.dataset.notes)


def test_labels_that_are_given_slice_by_slice_keep_the_image_as_the_unit(hospital):
    files = sorted(path.relative_to(hospital) for path in hospital.glob("ill/P1/t1/*"))
    pd.DataFrame({"image": files, "label": "ill"}).to_csv(hospital / "slices.csv", index=False)
    assert samples_of(hospital / "slices.csv").reading.unit == "image"
    (hospital / "slices.csv").unlink()
    (hospital / files[0]).rename(hospital / "well/moved")
    assert samples_of(hospital).reading.unit == "image"


def test_a_patient_of_two_classes_needs_a_stated_rule(tmp_path):
    save_all(tmp_path, ["clear/P1/1.png", "spot/P1/2.png", "clear/P2/1.png"])
    with pytest.raises(qx.QuanvexError, match="P1 lie in several classes"):
        samples_of(tmp_path, unit="patient", positive="spot")
    (tmp_path / "labels.csv").write_text("image,label,patient\nclear/P1/1,clear,P1\nspot/P1/2,spot,P1\nP2/1,clear,P2")
    with pytest.raises(qx.QuanvexError, match=r"1 have images of several classes: P1.*`positive`"):
        samples_of(tmp_path, unit="patient")
    assert samples_of(tmp_path, unit="patient", positive="spot").table["label"].value_counts().tolist() == [1, 1]


def test_a_patient_in_two_supplied_splits_is_tested(tmp_path):
    save_all(tmp_path, ["train/a/P1/1.png", "test/a/P1/2.png", "train/a/P2/1.png"])
    table = samples_of(tmp_path, unit="patient").table
    assert dict(zip(table["image"], table["split"], strict=True)) == {"P1": "test", "P2": "train"}


def test_pictures_are_a_volume_by_a_tables_word_or_the_users(tmp_path):
    save_all(tmp_path, [f"a/P1/{series}/{number}.png" for series in ("t1", "t2") for number in (1, 2, 10)])
    assert samples_of(tmp_path).reading.unit == "image"
    chosen = samples_of(tmp_path, unit="volume")
    assert sizes(chosen) == {"a/P1/t1": 3, "a/P1/t2": 3}
    assert chosen.images_of("")["image"].str[8:].tolist() == ["1.png", "2.png", "10.png"] * 2
    (tmp_path / "labels.csv").write_text("image,label\na/P1/t1,a")
    assert sizes(samples_of(tmp_path)) == {"a/P1/t1": 3}
    (tmp_path / "labels.csv").write_text("image,label,exam\nt1/1,a,X\nt2/1,a,X\nt2/2,a,Y")
    assert list(sizes(samples_of(tmp_path, columns={"volume": "exam"})).values()) == [1, 1, 1]
    (tmp_path / "labels.csv").write_text(
        "image,label,patient,volume_id,slice\nt1/1,a,P,X,3\nt2/1,a,P,X,1\nt2/2,a,P,X,2"
    )
    assert samples_of(tmp_path).images_of("")["image"].tolist() == ["t2/1", "t2/2", "t1/1"]
    assert qx.dataset(qx.dataset(tmp_path).table).table["sample"].nunique() == 1


@pytest.mark.parametrize("unit", ["volume", "patient"])
def test_a_unit_that_the_data_lacks_is_refused(tmp_path, unit):
    with pytest.raises(qx.QuanvexError, match=f"unit='{unit}' needs"):
        samples_of(save_all(tmp_path, ["a/1.png", "b/2.png"]), unit=unit)


def test_a_3d_medmnist_set_and_an_array_are_volumes(tmp_path):
    stacks = (255 * np.stack([volume(seed, 6) for seed in range(3)])).astype(np.uint8)
    labels = np.array([[0], [1], [0]])
    np.savez(
        tmp_path / "a.npz",
        train_images=stacks[:2],
        train_labels=labels[:2],
        test_images=stacks[2:],
        test_labels=labels[2:],
    )
    samples = samples_of(tmp_path / "a.npz")
    assert samples.table[["image", "label", "split"]].to_numpy().tolist() == [
        ["a.npz#0", "0", "train"],
        ["a.npz#1", "1", "train"],
        ["a.npz#2", "0", "test"],
    ]
    found = pixels(samples.images_of(""), samples.reading, lambda image: image)
    np.testing.assert_allclose(found, stacks.reshape(18, 16, 16) / 255, atol=1e-6)
    (tmp_path / "picked.csv").write_text("image,label\na.npz#2,x")
    assert sizes(samples_of(tmp_path / "picked.csv")) == {"a.npz#2": 6}
    assert samples_of((stacks, labels)).bags.sizes.tolist() == [6, 6, 6]


def test_a_shape_is_seen_by_its_thickness_along_each_axis(tmp_path):
    shape = np.zeros((9, 10, 11), np.uint8)
    shape[2:7, 2:7, 1:6] = shape[4, 4, 6:10] = 255  # a cube, whose centre lies 3 deep, with a thin stalk
    (tmp_path / "a").mkdir()
    np.save(tmp_path / "a/box.npy", shape)
    samples = samples_of(tmp_path)
    above, front, side = decode(frames_of(samples.images_of(""), samples.reading), lambda image: image)
    assert (above.shape, front.shape, side.shape) == ((10, 11), (9, 11), (9, 10))
    np.testing.assert_allclose(above[4, [0, 1, 2, 3, 8, 10]], np.array([0, 1, 2, 3, 1, 0]) / 3)
    assert [(view > 0).sum() for view in (above, front, side)] == [29, 29, 25]


def test_a_large_set_keeps_few_thumbnails_and_still_finds_a_repeated_volume(tmp_path, monkeypatch):
    monkeypatch.setattr("quanvex.data.volumes.MOST_THUMBNAILS", 30)
    (tmp_path / "a").mkdir()
    for name, seed, scale in [("first", 0, 255), ("second", 1, 255), ("third", 0, 200)]:
        np.save(tmp_path / f"a/{name}.npy", (scale * volume(seed, 40, size=64)).astype(np.uint8))
    samples = samples_of(tmp_path)
    assert len(samples.dataset.thumbnails) == 30
    assert samples.groups.tolist() == [0, 1, 0]


@pytest.mark.parametrize("seed", range(5))
def test_bags_against_lists(seed):
    random = np.random.default_rng(seed)
    bags = Bags(random.integers(1, 9, 12))
    lists, chosen = np.split(np.arange(bags.instances), np.cumsum(bags.sizes)[:-1]), random.permutation(12)[:5]
    assert bags.instances_of(chosen).tolist() == [instance for sample in chosen for instance in lists[sample]]
    assert bags.mean(np.arange(bags.instances, dtype=float)).tolist() == [np.mean(own) for own in lists]
    assert [sample for piece in bags.pieces(10) for sample in range(12)[piece]] == list(range(12))
