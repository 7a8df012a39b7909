import nibabel
import numpy as np
import pytest
from scans import save, save_all, save_dicom, texture
from scipy.io import savemat

import quanvex as qx
from quanvex.data.loading import DataOptions, load_dataset
from quanvex.data.samples import Samples
from quanvex.images import nifti


def columns(data, *names, classes=(), **options):
    return load_dataset(data, DataOptions.of(**options), classes=classes).images[list(names)].to_numpy().tolist()


def save_mr(path, seed, patient, study):
    save_dicom(path, texture(seed, 32) * 3000, patient, StudyInstanceUID=study, Modality="MR")


@pytest.mark.parametrize("layout", ["{split}/{label}", "archive/{split}/{label}/images", "{label}/{split}"])
def test_split_folders_and_litter(tmp_path, layout):
    parts = [("Testing", "a"), ("Training", "a"), ("Training", "b"), ("val_set", "b")]
    names = [layout.format(split=split, label=label) + "/scan" for split, label in parts]
    save_all(tmp_path, [*names, "__MACOSX/a/x.png", ".ipynb_checkpoints/x.png", names[0].replace("scan", "._scan.png")])
    (tmp_path / names[0]).with_name("notes.txt").write_text("not an image")
    found = columns(tmp_path, "split", "label", "patient")
    assert found == [["test", "a", ""], ["train", "a", ""], ["train", "b", ""], ["val", "b", ""]]


def test_prefixed_split_folders_and_masks(tmp_path):
    scans = ["ISIC_test/a/1.png", "ISIC_train/a/1.png", "ISIC_train/test tube/1.png"]
    save_all(tmp_path, [*scans, "ISIC_train/a/1_mask.png", "ISIC_train/a/masks/1.png"])
    assert columns(tmp_path, "split", "label") == [["test", "a"], ["train", "a"], ["train", "test tube"]]
    assert "2 files that look like masks" in load_dataset(tmp_path).hints[0]


def test_a_table_of_patients_beside_the_folders_is_not_passed_over(tmp_path):
    save_all(tmp_path, ["a/1.png", "b/2.png"])
    qx.inspect(tmp_path, out=tmp_path, quiet=True)
    qx.inspect(tmp_path, out=tmp_path, quiet=True)
    (tmp_path / "images.csv").write_text("image,label,patient\na/1.png,a,P1")
    with pytest.raises(qx.QuanvexError, match="Give that table as DATA"):
        load_dataset(tmp_path)
    with pytest.raises(qx.QuanvexError, match="was edited"):
        qx.inspect(tmp_path / "images.csv", out=tmp_path, quiet=True)


@pytest.mark.parametrize("patient", ["ANON", "new-for-file-{}"])
def test_a_patients_folder_binds_whatever_an_anonymiser_wrote(tmp_path, patient):
    for seed, name in enumerate(["a/P1/visit1/1", "a/P1/visit2/1", "a/P2/visit1/1"]):
        save_mr(tmp_path / name, seed, patient.format(seed), f"1.{seed}")
    assert columns(tmp_path, "group") == [[0], [0], [1]]


def test_the_same_nearly_empty_file_is_a_copy_unless_everyone_has_it(tmp_path):
    spot = np.zeros((32, 32))
    spot[3:7, 3:9] = 1
    for count, expected in [(2, 1), (3, 3)]:
        for patient in range(count):
            save(tmp_path / f"a/P{patient}/1.png", spot)
        assert load_dataset(tmp_path).images["group"].nunique() == expected


def test_subfolders_of_a_class_stay_together(tmp_path):
    save_all(tmp_path, ["a/p1/1.png", "a/p1/2.png", "a/p2/1.png", "b/p1/1.png", "b/p3/t1/1.png"])
    assert columns(tmp_path, "group") == [[0], [0], [1], [0], [2]]
    assert columns(tmp_path, "group", patient_pattern="none") == [[0], [1], [2], [3], [4]]


def test_a_pattern_takes_patients_from_names(tmp_path):
    save_all(tmp_path, ["a/007_1.png", "a/007_2.png", "b/7_1.png"])
    assert columns(tmp_path, "patient", patient_pattern=r"/(\d+)_") == [["007"], ["007"], ["7"]]
    assert "patient independence is unknown" in load_dataset(tmp_path).notes[0]
    with pytest.raises(qx.QuanvexError, match=r"finds no ID in b/7_1\.png"):
        load_dataset(tmp_path, DataOptions(patient_pattern=r"(\d\d\d)_"))


@pytest.mark.parametrize("ids", [["", "", ""], ["ANON", "ANON", "ANON"], ["12345", "12345", "12345"]])
def test_a_constant_dicom_id_falls_back_on_the_study(tmp_path, ids):
    for seed, (name, study) in enumerate([("a/1", "1.1"), ("a/2", "1.1"), ("b/1", "1.2")]):
        save_mr(tmp_path / name, seed, ids[seed], study)
    assert columns(tmp_path, "group") == [[0], [0], [1]]
    assert "DICOM study" in load_dataset(tmp_path).notes[0]


def test_a_table_row_may_name_a_series_a_volume_or_a_slice(tmp_path):
    save_mr(tmp_path / "series/1", 0, "P1", "1.1")
    save_mr(tmp_path / "series/2", 1, "P1", "1.1")
    save_mr(tmp_path / "other", 2, "P2", "1.2")
    for name, seeds in [("v.nii.gz", (3, 4)), ("w.nii", (5, 6, 7))]:
        nibabel.save(nibabel.Nifti1Image(np.stack([texture(s) for s in seeds], 2), np.eye(4)), tmp_path / name)
    (tmp_path / "labels.csv").write_text("image,label\nseries,a\nother,b\nv.nii.gz,a\nw.nii#0,b\nw.nii#2,a")
    assert columns(tmp_path, "image", "label", "patient", "group") == [
        ["other", "b", "P2", 0],
        ["series/1", "a", "P1", 1],
        ["series/2", "a", "P1", 1],
        ["v.nii.gz#0", "a", "v.nii.gz", 2],
        ["v.nii.gz#1", "a", "v.nii.gz", 2],
        ["w.nii#0", "b", "w.nii", 3],
        ["w.nii#2", "a", "w.nii", 3],
    ]
    (tmp_path / "v.json").write_text("{}")
    (tmp_path / "labels.csv").write_text("image,slice,label\nv,1,a")
    with pytest.raises(qx.QuanvexError, match="Write each slice as file#index"):
        load_dataset(tmp_path)


def test_figshare_files_bring_label_patient_and_fold(tmp_path):
    (tmp_path / "part1").mkdir()
    for number, (label, patient) in enumerate([(1, "100"), (3, "MR7")], start=1):
        record = {"label": float(label), "PID": patient, "image": (texture(number) * 900).astype(np.int16)}
        savemat(tmp_path / f"part1/{number}.mat", {"cjdata": record})
    savemat(tmp_path / "cvind.mat", {"cvind": np.array([[5.0, 2.0]])})
    assert columns(tmp_path, "label", "patient", "fold") == [["meningioma", "100", "5"], ["pituitary", "MR7", "2"]]


def test_medmnist_brings_its_split_and_is_not_one_patient(tmp_path):
    arrays = {}
    for seed, split in enumerate(["train", "val", "test"]):
        arrays[f"{split}_images"] = (texture(seed, 28)[None] * 255).astype(np.uint8)
        arrays[f"{split}_labels"] = np.array([[seed % 2]])
    np.savez(tmp_path / "breastmnist.npz", **arrays)
    found = columns(tmp_path / "breastmnist.npz", "label", "split", "group")
    assert found == [["malignant", "train", 0], ["normal or benign", "val", 1], ["malignant", "test", 2]]


@pytest.mark.parametrize(
    ("name", "named"),
    [
        *(
            (name, True)
            for name in ["breastmnist_224", "breastmnist (1)", "BreastMNIST_64 copy", "Copy of breastmnist"]
        ),
        ("breastmnist_swapped", False),
    ],
)
def test_medmnist_keeps_its_class_names_at_any_size_and_as_a_copy(tmp_path, name, named):
    images = np.stack([texture(seed, 28) * 255 for seed in range(2)]).astype(np.uint8)
    np.savez(tmp_path / f"{name}.npz", train_images=images, train_labels=np.array([[1], [0]]))
    expected = [["normal or benign"], ["malignant"]] if named else [["1"], ["0"]]
    assert columns(tmp_path / f"{name}.npz", "label") == expected
    assert columns(tmp_path / f"{name}.npz", "label", classes=["0", "1"]) == [["1"], ["0"]]


@pytest.mark.parametrize("inside", ["", "images/", "series1/"])
def test_a_classes_only_subfolder_is_a_patient_unless_it_is_a_wrapper(tmp_path, inside):
    save_all(tmp_path, ["a/P1/1.png", "a/P2/1.png", f"b/P3/{inside}1.png", f"b/P3/{inside}2.png", "c/C images/1.png"])
    assert columns(tmp_path, "patient") == [["P1"], ["P2"], ["P3"], ["P3"], [""]]


@pytest.mark.parametrize("folder", ["1/1", "grade_1/case_1"])
def test_a_patients_number_may_be_that_of_the_class(tmp_path, folder):
    save_all(tmp_path, [f"{folder}/1.png", f"{folder}/2.png", "other/case_5/1.png", "other/case_6/1.png"])
    assert columns(tmp_path, "group") == [[0], [0], [1], [2]]


def test_folders_are_no_classes_if_a_table_or_their_names_say_so(tmp_path):
    save_all(tmp_path / "parts", ["images_part_1/1.png", "images_part_2/2.png"])
    with pytest.raises(qx.QuanvexError, match="parts of an archive"):
        load_dataset(tmp_path / "parts")
    save_all(tmp_path / "sites", ["north/1.png", "north/2.png", "south/3.png"])
    (tmp_path / "sites/metadata.csv").write_text("image_id,dx\n1,nv\n2,mel\n3,nv")
    with pytest.raises(qx.QuanvexError, match=r"metadata\.csv has labels"):
        load_dataset(tmp_path / "sites")
    (tmp_path / "sites/metadata.csv").write_text("image_id,dx\n1,0\n2,0\n3,1")
    assert columns(tmp_path / "sites", "label") == [["north"], ["north"], ["south"]]


def test_a_volume_that_is_cut_short_is_not_read_again_for_each_slice(tmp_path, monkeypatch):
    volume = np.random.default_rng(0).integers(0, 999, (64, 64, 200), np.int16)
    nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), save_all(tmp_path, ["a/1.png"]) / "a/cut.nii.gz")
    (tmp_path / "a/cut.nii.gz").write_bytes((tmp_path / "a/cut.nii.gz").read_bytes()[:-3000])
    reads, voxels = [], nifti._voxels
    monkeypatch.setattr(nifti, "_voxels", lambda *arguments: reads.append(1) or voxels(*arguments))
    with pytest.raises(qx.QuanvexError, match=r"200 of 201 images cannot be read:\n  a/cut.nii.gz: [^\n]*\nRepair"):
        load_dataset(tmp_path).readable(skip=False)
    assert len(reads) <= 4


def test_every_unreadable_file_is_listed_and_can_be_left_out(tmp_path):
    save_all(tmp_path, ["a/1.png", "b/1.png"])
    whole = save(tmp_path / "a/cut.jpg", texture(9, 128)).read_bytes()
    (tmp_path / "a/cut.jpg").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "b/empty.png").touch()
    dataset = load_dataset(tmp_path)
    with pytest.raises(qx.QuanvexError, match=r"(?s)2 of 4.*a/cut\.jpg.*b/empty\.png: the file is empty.*skip_unre"):
        dataset.readable(skip=False)
    assert dataset.readable(skip=True).images["image"].tolist() == ["a/1.png", "b/1.png"]


def test_the_fingerprint_follows_content_and_not_place(tmp_path):
    one, other = (save_all(tmp_path / name, ["a/1.png", "b/1.png"]) for name in ("one", "other"))
    assert Samples.of(load_dataset(one)).fingerprint == Samples.of(load_dataset(other)).fingerprint
    before = load_dataset(other).thumbnails
    save(other / "b/1.png", texture(5, 32))
    assert Samples.of(load_dataset(one)).fingerprint != Samples.of(load_dataset(other)).fingerprint
    assert not np.array_equal(load_dataset(other).thumbnails[1], before[1])
