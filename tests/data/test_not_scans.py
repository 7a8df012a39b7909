"""Masks and DICOM by-products are no samples, wherever images are listed."""

import nibabel
import numpy as np
import pytest
from pydicom import uid
from scans import save, save_all, save_dicom, texture

import quanvex as qx
from quanvex.data.audit import Audit
from quanvex.data.loading import DataOptions, load_dataset

CAPTURE = {"SOPClassUID": uid.SecondaryCaptureImageStorage}
BY_PRODUCTS = [
    {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
    {"Modality": "MR", "SeriesDescription": "3-Plane_Loc"},
    {"Modality": "MR", "ProtocolName": "MST_SURVEY"},
    {"Modality": "SEG", "SOPClassUID": uid.SegmentationStorage},
    {"SOPClassUID": uid.RTDoseStorage},
    {"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]},
    CAPTURE,
]


@pytest.fixture(scope="module")
def model(study):
    return qx.load(study.path)


def names(data, **options):
    return load_dataset(data, DataOptions.of(**options)).images["image"].tolist()


@pytest.mark.parametrize(
    "mask",
    [
        *["lung masks/1.png", "ManualMask/leftMask/1.png", "GT/1.png", "ground_truth/1.png", "labelsTr/1.png"],
        *["mask.png", "mask_1.png", "1_mask_2.png", "1-gt.jpg", "1_label.png", "1_manual1.png", "1_Segmentation.png"],
        *["1_msk.png", "1_lungseg.png", "gtruth/1.png"],
    ],
)
def test_masks_are_left_out_of_folders_tables_and_predictions(tmp_path, model, mask):
    save_all(tmp_path, ["a/P1/1.png", "b/P2/1.png"])
    save(tmp_path / "a/P1" / mask, texture(5) > 0.6)
    (tmp_path.parent / "series.csv").write_text(f"image,label\n{tmp_path.name}/a/P1,a\n{tmp_path.name}/b/P2,b")
    assert names(tmp_path) == ["a/P1/1.png", "b/P2/1.png"]
    assert names(tmp_path.parent / "series.csv") == [f"{tmp_path.name}/{name}" for name in names(tmp_path)]
    assert model.predict(tmp_path)["image"].tolist() == [f"{tmp_path}/{name}" for name in names(tmp_path)]
    named = model.predict([tmp_path / "a/P1/1.png", tmp_path / "a/P1" / mask])
    assert named["status"].tolist() == ["unlike the training images", "it is no scan but a mask"]


def test_a_tables_own_rows_are_masks_only_by_their_pixels(tmp_path):
    save_all(tmp_path, ["liver_seg4.png", "lesion_1.png"])
    save(tmp_path / "gt_1.jpg", np.digitize(texture(5, 256), [0.5, 0.7]) / 2)
    save(tmp_path / "tumor_2.png", 0.84 + 0.16 * texture(6))
    (tmp_path / "labels.csv").write_text("image,label\nliver_seg4.png,a\nlesion_1.png,b\ngt_1.jpg,b\ntumor_2.png,c")
    assert names(tmp_path) == ["lesion_1.png", "liver_seg4.png", "tumor_2.png"]


def test_scans_that_only_resemble_by_products_are_kept(tmp_path):
    axial = {"ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"], "SeriesDescription": "LOC HEAD W/O"}
    save_dicom(tmp_path / "a/P1.dcm", 100 * texture(0), "SITE", **axial)
    save_dicom(tmp_path / "b/P2.dcm", 100 * texture(1), "SITE", **CAPTURE)
    assert names(tmp_path, patient_pattern=r"P\d") == ["a/P1.dcm", "b/P2.dcm"]


def test_a_volume_of_labels_is_a_mask(tmp_path):
    volume = np.stack([texture(seed) for seed in range(3)], 2)
    for name, voxels in [("a/imagesTr/1", volume), ("a/labelsTr/1", np.rint(3 * volume)), ("b/imagesTr/2", volume.T)]:
        (tmp_path / name).parent.mkdir(parents=True)
        nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), tmp_path / f"{name}.nii.gz")
    assert set(load_dataset(tmp_path).images["file"]) == {"a/imagesTr/1.nii.gz", "b/imagesTr/2.nii.gz"}


def test_scans_with_such_words_in_their_names_and_sets_of_masks_are_kept(tmp_path):
    scans = ["lesion/label_1.png", "lesion/roi_2.png", "liver/liver_seg4.png", "normal/1.png", "with_mask/a.png"]
    assert names(save_all(tmp_path / "scans", scans)) == scans
    for kept in (["lesion/1.png", "normal/2.png"], ["a/1_mask.png", "b/2_mask.png"]):
        for seed, name in enumerate(kept):
            save(tmp_path / kept[0][0] / name, texture(seed) > 0.5)
        assert names(tmp_path / kept[0][0]) == kept


@pytest.mark.parametrize("elements", BY_PRODUCTS)
def test_dicom_that_is_no_scan_is_left_out(tmp_path, model, elements):
    for seed, name in enumerate(["a/P1/1", "b/P2/1"]):
        save_dicom(tmp_path / name, 100 * texture(seed), f"P{seed + 1}", ImageType=["DERIVED", "SECONDARY", "AXIAL"])
    extra = save_dicom(tmp_path / "a/P1/2", 100 * texture(7), "P1", **elements)
    dataset = load_dataset(tmp_path)
    assert dataset.images["image"].tolist() == ["a/P1/1", "b/P2/1"]
    assert dataset.notes[0].startswith("1 DICOM images are no scans")
    assert len(model.predict(tmp_path)) == 2
    assert model.predict([extra, tmp_path / "a/P1/1"])["predicted"].tolist()[0] == ""


@pytest.mark.parametrize("others", [CAPTURE, {}])
def test_a_patient_with_nothing_but_secondary_captures_keeps_them(tmp_path, others):
    save_dicom(tmp_path / "a/1", 100 * texture(0), "P1", **CAPTURE)
    save_dicom(tmp_path / "a/2", 100 * texture(1), "P1", Modality="SEG")
    save_dicom(tmp_path / "b/1", 100 * texture(2), "P2", **others)
    assert names(tmp_path) == ["a/1", "b/1"]


@pytest.mark.parametrize(
    ("cue", "elements"),
    [
        ("modality", lambda ill, _: {"Modality": ["CR", "DX"][ill]}),
        ("image type", lambda ill, _: {"ImageType": [["ORIGINAL", "DERIVED"][ill], "PRIMARY"]}),
        ("display window", lambda ill, at: {"WindowCenter": 40 + 500 * ill + at, "WindowWidth": 400 + at}),
        ("scanner", lambda ill, _: {"Manufacturer": "Acme", "ManufacturerModelName": "AB"[ill]}),
        (None, lambda _, at: {"Manufacturer": "AB"[at // 2 % 2]}),
    ],
)
def test_a_header_that_gives_the_class_away_is_a_shortcut(tmp_path, cue, elements):
    for at in range(40):
        save_dicom(tmp_path / f"{'ab'[at % 2]}/{at}", 100 * texture(at, 32), f"P{at}", **elements(at % 2, at))
    found = [shortcut.cue for shortcut in Audit(load_dataset(tmp_path)).shortcuts if shortcut.found]
    assert found == ([cue] if cue else [])
