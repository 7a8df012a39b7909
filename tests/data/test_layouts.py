"""Trees of folders as archives unpack, and what each level is taken for."""

import shutil

import pytest
from scans import save_all, save_series, volume

import quanvex as qx
from quanvex.data.loading import load_dataset


def read(root, names):
    images = load_dataset(save_all(root, names)).images.set_index("image")
    return [" ".join(images.loc[name, ["split", "label", "patient"]]).split() for name in names]


@pytest.mark.parametrize("wrapper", ["", "archive/", "archive/Dataset 2/"])
@pytest.mark.parametrize(
    "expected",
    [
        {"benign/1.png": "benign", "malignant/1.png": "malignant"},
        {"0/1.png": "0", "1/1.png": "1"},
        {"control/1.png": "control", "test/1.png": "test"},
        {"control/train/1.png": "train control", "test/train/1.png": "train test", "test/test/1.png": "test test"},
        {"train/control/1.png": "train control", "train/test/1.png": "train test", "test/test/1.png": "test test"},
        {"9000/0/1.png": "0 9000", "9000/1/1.png": "1 9000", "9001/0/1.png": "0 9001", "9002/1/1.png": "1 9002"},
        {"P1/benign/1.png": "benign P1", "P2/malignant/1.png": "malignant P2", "P3/benign/1.png": "benign P3"},
        {
            "benign/SOB/adenosis/SOB_14-225/40X/1.png": "benign SOB_14-225",
            "benign/SOB/adenosis/SOB_14-225/100X/1.png": "benign SOB_14-225",
            "benign/SOB/adenosis/SOB_14-299/40X/1.png": "benign SOB_14-299",
            "malignant/SOB/grade_2/patient7/1.png": "malignant patient7",
            "malignant/SOB/grade_3/patient8/1.png": "malignant patient8",
        },
        # The folders within a patient's are no patients.
        {"a/smith/visit1/1.png": "a smith", "a/smith/visit22/1.png": "a smith", "b/jones/T1/1.png": "b jones"},
        {"a/smith/2020-01-05/1.png": "a smith", "a/smith/2021-03-01/1.png": "a smith", "b/jones/x/1.png": "b jones"},
        {"a/P1/1001/1.png": "a P1", "a/P1/1002/1.png": "a P1", "b/P2/1003/1.png": "b P2"},
        {"a/AB/1000/1.png": "a AB", "a/AB/1001/1.png": "a AB", "b/MRN1/case1/1.png": "b MRN1"},
        {"a/smith/00_slide01/1.png": "a smith", "a/smith/00_slide02/1.png": "a smith", "b/jones/1.png": "b jones"},
        {"pT1/HE/1.png": "pT1 HE", "pT2/IHC/1.png": "pT2 IHC", "pT3/HE/1.png": "pT3 HE"},
        {"AB01/benign/1.png": "benign AB01", "AB02/malignant/1.png": "malignant AB02", "C3/benign/1.png": "benign C3"},
        {"0/101/1.png": "0 101", "1/101/1.png": "1 101", "2/102/1.png": "2 102"},
    ],
)
def test_what_each_level_is(tmp_path, wrapper, expected):
    assert read(tmp_path, [wrapper + name for name in expected]) == [facts.split() for facts in expected.values()]


def test_one_class_with_its_patients_is_no_wrapper(tmp_path):
    assert read(tmp_path, ["ill/P1/1.png", "ill/P2/1.png"]) == [["ill", "P1"], ["ill", "P2"]]
    save_all(tmp_path / "named", ["ill/smith/1.png", "ill/jones/1.png"])
    assert set(load_dataset(tmp_path / "named", classes=["ill", "well"]).images["label"]) == {"ill"}


def test_an_unlabelled_test_folder_beside_classes_is_no_class(tmp_path):
    with pytest.raises(qx.QuanvexError, match="split folders"):
        read(tmp_path, ["benign/1.png", "malignant/1.png", "test/1.png"])


@pytest.mark.parametrize("names", [["yes/1.png", "no/1.png"], ["train/yes/1.png", "train/no/1.png", "test/no/1.png"]])
def test_an_archive_that_was_unpacked_inside_itself(tmp_path, names):
    save_all(tmp_path / "chest", names)
    shutil.copytree(save_all(tmp_path / "other", names), tmp_path / "chest/chest")
    dataset = load_dataset(tmp_path / "chest")
    assert sorted(dataset.images["image"]) == sorted(names)
    assert "also lie one folder further up" in dataset.hints[0]
    shutil.copy(tmp_path / "chest" / names[0], (tmp_path / "chest/chest" / names[0]).with_name("more.png"))
    with pytest.raises(qx.QuanvexError, match="repeats the folder above it"):
        load_dataset(tmp_path / "chest")


def test_folders_that_tables_beside_them_contradict_are_no_classes(tmp_path):
    save_all(tmp_path, [f"{plane}/{number}.png" for plane in ("axial", "coronal") for number in ("000", "001", "002")])
    (tmp_path / "acl.csv").write_text("000,0\n001,1\n002,0")
    with pytest.raises(qx.QuanvexError, match=r"acl\.csv has labels"):
        load_dataset(tmp_path)


def test_the_folders_of_a_disc_are_neither_classes_nor_patients(tmp_path):
    for number, label in enumerate("ab"):
        for patient in range(2):
            name = f"{label}{patient}"
            save_series(tmp_path / label / f"DICOM/PA{patient}/SE1", volume(2 * number + patient, 2), name)
        save_all(tmp_path / label, ["VIEWER/logo.png"])
        (tmp_path / label / "DICOMDIR").write_bytes(bytes(200))
    images = load_dataset(tmp_path).images
    assert images.groupby(["label", "patient"])["group"].first().to_dict() == {
        ("a", "a0"): 0,
        ("a", "a1"): 1,
        ("b", "b0"): 2,
        ("b", "b1"): 3,
    }
    for disc in (tmp_path / "a", tmp_path / "a/DICOMDIR"):
        found = qx.inspect(disc, out=tmp_path / ".out", quiet=True).images
        assert (len(found), set(found["label"])) == (4, {""})


def test_too_few_folders_get_no_advice_that_could_leak(tmp_path, quick):
    save_all(
        tmp_path / "data",
        [f"{label}/{label}{folder}/{name}.png" for label in "ab" for folder in "xy" for name in "123"],
    )
    with pytest.raises(qx.QuanvexError, match="counts as one patient") as refusal:
        qx.train(tmp_path / "data", out=tmp_path / "run", **quick)
    assert "none" not in str(refusal.value)


def test_inspect_says_why_a_file_cannot_be_read_and_fails_if_none_can(tmp_path, command):
    save_all(tmp_path / "data", ["a/1.png"])
    (tmp_path / "data/a/2.png").write_text("not found")
    done = command("inspect", tmp_path / "data", "--out", tmp_path / "out")
    assert done.ok
    assert "a/2.png: the file is not DICOM" in done.out
    (tmp_path / "data/a/1.png").unlink()
    done = command("inspect", tmp_path / "data", "--out", tmp_path / "out")
    assert not done.ok
    assert "No image can be read:\n  a/2.png: the file is not DICOM" in done.err
