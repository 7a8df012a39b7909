"""The further formats of Pillow and SimpleITK, NumPy's, and gzipped files, against the arrays they came from."""

import gzip
import locale

import nibabel
import numpy as np
import pytest
import SimpleITK
from PIL import Image

import quanvex as qx
from quanvex.images import content_digest, is_image, read_header

GREY = np.random.default_rng(0).integers(0, 256, (24, 32), np.uint8)
GREY[0, :2] = 0, 255
STACK = np.stack([GREY, GREY[::-1], GREY[:, ::-1], 255 - GREY, GREY // 2])


def grey(pixels):
    return pixels.mean(2) if pixels.ndim == 3 else pixels


@pytest.mark.parametrize("ending", ["pgm", "gif", "jp2", "j2k", "pcx", "tga", "sgi", "im", "dds", "dib", "avif"])
def test_a_picture_in_a_format_of_pillow(tmp_path, ending):
    Image.fromarray(GREY).save(tmp_path / f"a.{ending}", **({"quality": 100} if ending == "avif" else {}))
    np.testing.assert_allclose(grey(qx.read_image(tmp_path / f"a.{ending}")), GREY / 255, atol=0.005)


@pytest.mark.parametrize("ending", ["pgm", "jp2"])
def test_twelve_bits_in_a_deep_picture(tmp_path, ending):
    values = GREY.astype(np.uint16) * 16 + 7
    Image.fromarray(values).save(tmp_path / f"a.{ending}")
    np.testing.assert_allclose(qx.read_image(tmp_path / f"a.{ending}"), values / 4095, atol=1e-6)


def test_a_turned_avif_is_upright(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(GREY).save(tmp_path / "a.avif", quality=100, exif=exif)
    np.testing.assert_allclose(grey(qx.read_image(tmp_path / "a.avif")), np.rot90(GREY, -1) / 255, atol=0.005)


def test_the_frames_of_a_gif(tmp_path):
    first, *others = map(Image.fromarray, STACK)
    first.save(tmp_path / "a.gif", save_all=True, append_images=others)
    np.testing.assert_allclose(grey(qx.read_image(f"{tmp_path}/a.gif#3")), STACK[3] / 255, atol=1e-6)


@pytest.mark.parametrize(
    "text", ["P001.png,glioma\nP002.png,normal\n", "%!PS-Adobe-3.0 EPSF-3.0\n", "GRIB\0\0\0\1" * 4]
)
@pytest.mark.parametrize("name", ["labels.csv", "a.eps", "a.grib"])
def test_text_and_programs_are_no_pictures(tmp_path, text, name):
    (tmp_path / name).write_text(text)
    assert not is_image(tmp_path / name)


@pytest.mark.parametrize("ending", ["mha", "mhd", "nrrd", "nhdr", "gipl", "vtk", "mrc", "hdr", "hdr.gz", "mnc"])
def test_a_volume_in_a_format_of_simpleitk(tmp_path, ending):
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(STACK.astype(np.int16) * 4 - 1000), tmp_path / f"a.{ending}")
    (file,) = filter(is_image, tmp_path.iterdir())
    assert (file.name, read_header(file).frames) == (f"a.{ending}", 5)
    np.testing.assert_allclose(qx.read_image(f"{file}#1"), STACK[1] / 255, atol=1e-6)
    in_window = np.clip((STACK[2] * 4.0 - 1000 + 500) / 199, 0, 1)
    np.testing.assert_allclose(qx.read_image(f"{file}#2", window=(-400, 200)), in_window, atol=1e-6)


@pytest.mark.parametrize("orientation", ["LPS", "RAS", "PIL", "RSA", "ILP"])
def test_a_volume_looks_the_same_as_nifti_and_as_nrrd(tmp_path, orientation):
    volume = SimpleITK.GetImageFromArray(STACK)
    volume.SetSpacing((1, 1, 4))
    for ending in ("nii", "nrrd"):
        SimpleITK.WriteImage(SimpleITK.DICOMOrient(volume, orientation), tmp_path / f"a.{ending}")
    np.testing.assert_array_equal(qx.read_image(f"{tmp_path}/a.nrrd#1"), qx.read_image(f"{tmp_path}/a.nii#1"))
    np.testing.assert_allclose(qx.read_image(f"{tmp_path}/a.nrrd#2"), STACK[2] / 255, atol=1e-6)


def test_a_colour_plane_of_simpleitk(tmp_path):
    colours = np.moveaxis(STACK[:3], 0, 2)
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(colours, isVector=True), tmp_path / "a.mha")
    np.testing.assert_allclose(qx.read_image(tmp_path / "a.mha"), colours / 255, atol=1e-6)


def test_pairs_with_one_header_and_other_voxels_have_other_contents(tmp_path):
    for name, stack in {"a": STACK, "b": STACK[::-1]}.items():
        nibabel.save(nibabel.AnalyzeImage(stack.T, np.eye(4)), tmp_path / f"{name}.img")
    assert (tmp_path / "a.hdr").read_bytes() == (tmp_path / "b.hdr").read_bytes()
    assert content_digest(tmp_path / "a.hdr") != content_digest(tmp_path / "b.hdr")
    np.testing.assert_array_equal(qx.read_image(f"{tmp_path}/a.img#0"), qx.read_image(f"{tmp_path}/b.hdr#4"))


@pytest.mark.parametrize("ending", ["mhd", "hdr", "mha", "nrrd", "gipl", "vtk", "mrc"])
def test_voxels_that_are_cut_short_are_refused(tmp_path, ending):
    voxels = {"mhd": "a.raw", "hdr": "a.img"}.get(ending, f"a.{ending}")
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(STACK), tmp_path / f"a.{ending}")
    (tmp_path / voxels).write_bytes((tmp_path / voxels).read_bytes()[:-500])
    with pytest.raises(qx.QuanvexError, match=r"damaged|cut short"):
        qx.read_image(f"{tmp_path}/a.{ending}#0")


@pytest.mark.parametrize(
    ("array", "index", "expected"),
    [
        (GREY, "", GREY / 255),
        (GREY[None, :, :, None] / 510, "", GREY / 510),
        (STACK, "#4", STACK[4] / 255),
        (np.asfortranarray(STACK.astype(">i2") - 100), "#4", STACK[4] / 255),
        (np.moveaxis(STACK[:, :, :24], 0, 2), "#1", STACK[1, :, :24] / 255),
        (np.moveaxis(STACK[:3], 0, 2), "", np.moveaxis(STACK[:3], 0, 2) / 255),
        (STACK > 100, "#2", STACK[2] > 100),
    ],
)
def test_an_array(tmp_path, array, index, expected):
    np.save(tmp_path / "a.npy", array)
    np.testing.assert_allclose(qx.read_image(f"{tmp_path}/a.npy{index}"), expected, atol=1e-6)


def test_a_column_of_labels_is_no_image_and_a_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "labels.npy", np.arange(9)[:, None])
    assert not is_image(tmp_path / "labels.npy")
    np.save(tmp_path / "objects.npy", np.array([[{}, {}], [{}, {}]]))
    with pytest.raises(qx.QuanvexError, match="objects"):
        qx.read_image(tmp_path / "objects.npy")


@pytest.mark.parametrize("name", ["a.png", "a.pgm", "a.npy", "a.mha", "a.dcm"])
def test_a_gzipped_file_gives_the_same_pixels(tmp_path, name):
    plain = tmp_path / name
    if name == "a.npy":
        np.save(plain, GREY)
    elif name in ("a.mha", "a.dcm"):
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(GREY), plain)
    else:
        Image.fromarray(GREY).save(plain)
    packed = tmp_path / f"{name}.gz"
    packed.write_bytes(gzip.compress(plain.read_bytes()))
    assert is_image(packed)
    np.testing.assert_allclose(qx.read_image(packed), GREY / 255, atol=1e-6)
    packed.write_bytes(packed.read_bytes()[:-20])
    with pytest.raises(qx.QuanvexError, match="gzip file is damaged"):
        qx.read_image(packed)


def test_a_gzipped_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("quanvex.images.reader._MOST_UNPACKED_BYTES", 1000)
    (tmp_path / "a.png.gz").write_bytes(gzip.compress(b"\x89PNG" + bytes(5000)))
    with pytest.raises(qx.QuanvexError, match="past the limit of 1 kB"):
        qx.read_image(tmp_path / "a.png.gz")


def test_reading_leaves_the_locale_as_it_was(tmp_path):
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(np.arange(64, dtype=np.int16).reshape(8, 8)), tmp_path / "a.vtk")
    before = locale.setlocale(locale.LC_ALL)
    assert qx.read_image(tmp_path / "a.vtk").shape == (8, 8)
    assert locale.setlocale(locale.LC_ALL) == before
