"""NIfTI volumes, stored in every axis order, against the slices that a DICOM viewer would show."""

import gzip
import itertools
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_allclose

from quanvex.images import Header, ImageError, read_frames, read_header, read_image

# As shown: slices run to the head, rows to the back, columns to the patient's left.
SHOWN = np.random.default_rng(0).permutation(60).astype(np.int16).reshape(3, 4, 5)
# Those three directions, as columns, in NIfTI's right-anterior-superior space.
DIRECTIONS = np.array([[0, 0, -1], [0, -1, 0], [1, 0, 0]]) * [3, 1, 1]  # with thick slices


@pytest.fixture
def write(tmp_path):
    def write(volume, directions=DIRECTIONS, version=nib.Nifti1Image, zipped=False, order="<", **fields):
        header = version.header_class(endianness=order)
        header.set_data_shape(volume.shape)
        header.set_data_dtype(volume.dtype)
        header.set_sform(nib.affines.from_matvec(directions), 1)
        header.set_data_offset(header.single_vox_offset)
        for name, value in fields.items():
            header[name] = value
        content = header.binaryblock + bytes(4) + volume.astype(header.get_data_dtype()).tobytes("F")
        (tmp_path / "volume").write_bytes(gzip.compress(content, 1) if zipped else content)
        return tmp_path / "volume"

    return write


def everything(path, **options):
    return list(read_frames(path, range(read_header(path).frames), **options))


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
def test_every_storage_order_shows_the_same_slices_under_the_files_own_numbers(write, axes):
    for signs in itertools.product((1, -1), repeat=3):
        stored = SHOWN.transpose(axes)[:: signs[0], :: signs[1], :: signs[2]]
        path = write(stored, DIRECTIONS[:, axes] * signs + 0.05)
        assert read_header(path) == Header("NIfTI", 5, 4, 3)
        assert_allclose(everything(path), SHOWN[:: signs[axes.index(0)]] / 59, atol=1e-7)
        for number, shown in enumerate(everything(path)):
            assert set(np.rint(shown * 59).flat) == set(stored.take(number, axes.index(0)).flat)
        assert_allclose(list(read_frames(path, range(3), axial=True)), SHOWN / 59, atol=1e-7)


@pytest.mark.parametrize(
    ("shape", "spacings", "declared", "frames"),
    [
        ((32, 30, 6), (1, 1, 5), None, 6),
        ((6, 32, 30), (5, 1, 1), None, 6),
        ((32, 20, 30), (1, 1, 1), 1, 20),
        ((6, 32, 32), (1, 1, 1), None, 6),
        ((6, 32, 30), (1, 1, 1), None, 30),
        ((32, 30, 28), (1, 1, 0.5), None, 28),
    ],
)
def test_the_plane_is_that_of_acquisition(tmp_path, shape, spacings, declared, frames):
    image = nib.Nifti1Image(np.zeros(shape, np.int16), np.diag([*spacings, 1]))
    image.header.set_dim_info(slice=declared)
    nib.save(image, tmp_path / "a.nii")
    assert read_header(tmp_path / "a.nii").frames == frames


def test_sagittal_and_coronal_slices_have_the_head_at_the_top(tmp_path):
    volume = np.zeros((5, 4, 3), np.float32)
    volume[-1, -1, -1] = 1  # right, front, top
    for spacings, expected in [((4, 1, 1), [[4, 0, 0]]), ((1, 4, 1), [[3, 0, 0]])]:
        nib.save(nib.Nifti1Image(volume, np.diag([*spacings, 1])), tmp_path / "a.nii")
        assert np.argwhere(everything(tmp_path / "a.nii")).tolist() == expected
    assert read_image(f"{tmp_path}/a.nii#0").shape == (3, 5)


def test_right_front_top_corner_as_nibabel_saves_it(tmp_path):
    volume = np.zeros((5, 4, 3), np.float32)
    volume[-1, -1, -1] = 1
    nib.save(nib.Nifti1Image(volume, np.eye(4)), tmp_path / "a.nii.gz")
    assert np.argwhere(everything(tmp_path / "a.nii.gz")).tolist() == [[2, 0, 0]]


@pytest.mark.parametrize("version", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("order", "<>")
def test_one_slice_has_the_volumes_scale(write, version, zipped, order):
    path = write(SHOWN[..., None], version=version, zipped=zipped, order=order)
    assert_allclose(read_image(f"{path}#1"), SHOWN[1] / 59, atol=1e-7)


def test_slope_and_window(write):
    path = write(SHOWN, scl_slope=-10, scl_inter=100)
    assert_allclose(everything(path), 1 - SHOWN / 59, atol=1e-7)
    expected = np.clip((100 - 10 * SHOWN + 200.5) / 399 + 0.5, 0, 1)
    assert_allclose(everything(path, window=(-200, 400)), expected, atol=1e-7)


def test_values_that_are_not_finite(write):
    volume = np.float64([[[np.nan, -1e308, 0], [1e308, np.inf, -np.inf]]])
    assert read_image(write(volume)).tolist() == [[0, 0, 0.5], [1, 1, 0]]
    assert not read_image(write(volume * np.nan)).any()


def test_lone_planes_are_one_picture(write):
    plane = np.arange(20).reshape(4, 5) / 19
    assert_allclose(read_image(write(plane[::-1, None, :])), plane, atol=1e-7)
    assert_allclose(read_image(write(plane[::-1, :, None])), plane, atol=1e-7)
    assert_allclose(read_image(write(plane.T, np.diag([-1, -1, 0]))), plane, atol=1e-7)


def test_colour(write):
    bands = np.stack([SHOWN, SHOWN * 2, SHOWN * 3], axis=-1).astype(np.uint8)
    path = write(bands.view([("R", "u1"), ("G", "u1"), ("B", "u1")])[..., 0])
    assert_allclose(everything(path), bands / 255, atol=1e-7)


@pytest.mark.parametrize(
    ("volume", "options", "reason"),
    [
        (np.zeros((3, 4, 5, 2)), {}, "4D, with 2 volumes"),
        (SHOWN.astype(np.complex64), {}, "complex"),
        (SHOWN, {"magic": b"ni1"}, "pair"),
        (SHOWN, {"directions": np.zeros((3, 3))}, "no orientation"),
        (SHOWN, {"dim": [3, 2000, 2000, 2000, 1, 1, 1, 1]}, "past the limit"),
    ],
)
def test_refusals(write, volume, options, reason):
    with pytest.raises(ImageError, match=reason):
        read_header(write(volume, **options))


def test_gzip_checksum(write):
    path = write(np.zeros((40, 40, 40)), zipped=True)
    path.write_bytes(path.read_bytes()[:-8] + b"oops" + path.read_bytes()[-4:])
    with pytest.raises(ImageError, match="CRC"):
        everything(path)


def test_memory_is_about_one_volume(write):
    volume = np.zeros((200, 200, 200), np.int16)
    path = write(volume, zipped=True, scl_slope=2, scl_inter=0)
    read_header(path)
    tracemalloc.start()
    assert sum(1 for _ in read_frames(path, range(0, 200, 10))) == 20
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.4 * volume.nbytes
