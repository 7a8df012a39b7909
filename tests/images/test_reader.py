"""What holds for every format: recognition by content, frame names, and one kind of error."""

import gzip
import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from scipy.io import savemat

from quanvex.errors import QuanvexError
from quanvex.images import ImageError, is_image, read_frames, read_header, read_image, split_frame

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 48, 48), np.uint8)
PICTURES = ["PNG", "JPEG", "TIFF", "BMP", "WebP"]
DICOMS = ["MR_small", "MR_small_RLE", "MR_small_jp2klossless", "MR_small_jpeg_ls_lossless"]
KINDS = [*PICTURES, *DICOMS, "nii", "nii.gz", "mat", "mat73", "npz"]


def content_of(kind):
    buffer = io.BytesIO()
    if kind in DICOMS:
        return (Path(pydicom.__file__).parent / "data" / "test_files" / f"{kind}.dcm").read_bytes()
    if kind.startswith("nii"):
        content = nib.Nifti1Image(PIXELS.T, np.eye(4)).to_bytes()
        return gzip.compress(content) if kind == "nii.gz" else content
    if kind == "mat":
        savemat(buffer, {"cjdata": {"image": PIXELS[0]}})
    elif kind == "mat73":
        with h5py.File(buffer, "w") as file:
            file["cjdata/image"] = PIXELS[0]
    elif kind == "npz":
        np.savez_compressed(buffer, train_images=PIXELS, train_labels=np.arange(3))
    else:
        Image.fromarray(PIXELS[0]).save(buffer, kind)
    return buffer.getvalue()


def write(path, kind):
    path.write_bytes(content_of(kind))
    return path


def everything(path):
    return list(read_frames(path, range(read_header(path).frames)))


@pytest.mark.parametrize("kind", KINDS)
def test_contract(tmp_path, kind):
    path = write(tmp_path / "misnamed.csv", kind)
    assert is_image(path)
    header, frames = read_header(path), everything(path)
    for pixels in frames:
        assert pixels.dtype == np.float32
        assert pixels.shape[:2] == (header.height, header.width)
        assert pixels.flags.c_contiguous and pixels.flags.writeable
        assert 0 <= pixels.min() < pixels.max() <= 1
    last = header.frames - 1
    assert_array_equal(list(read_frames(path, [last, 0, 0])), [frames[last], frames[0], frames[0]])
    for missing in (-1, header.frames):
        with pytest.raises(ImageError, match="no frame"):
            list(read_frames(path, [missing]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
def test_a_truncated_file_is_an_image_that_cannot_be_read(tmp_path, kind):
    path, content = tmp_path / "patient-name", content_of(kind)
    for length in (140, 180, 200, 300, 400, 500, len(content) // 2, len(content) * 9 // 10):
        path.write_bytes(content[:length])
        # Gzip yields nothing to recognise until its first block's code table is complete.
        assert is_image(path) or (kind == "nii.gz" and length < 300), length
        with pytest.raises(ImageError) as caught:
            everything(path)
        assert "patient-name" not in str(caught.value)
        assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "content",
    [b"image,label\n", b"BMI,age\n" * 30, bytes(600), b"\0\0\0\1Bud1" + bytes(99), gzip.compress(b"notes" * 99)],
    ids=["table", "starts-with-BM", "zeros", "DS_Store", "gzip"],
)
def test_other_content_is_no_image(tmp_path, content):
    (tmp_path / "a.png").write_bytes(content)
    assert not is_image(tmp_path / "a.png")
    with pytest.raises(ImageError, match="is not DICOM"):
        read_header(tmp_path / "a.png")


@pytest.mark.parametrize(("name", "reason"), [("empty", "is empty"), ("missing", "does not exist"), (".", "a folder")])
def test_only_read_image_names_the_source(tmp_path, name, reason):
    (tmp_path / "empty").touch()
    path = tmp_path / name
    assert not is_image(path)
    with pytest.raises(ImageError, match=reason) as bare:
        read_header(path)
    with pytest.raises(ImageError) as named:
        read_image(path)
    assert str(named.value) == f"{path}: {bare.value}"


@pytest.mark.parametrize("name", ["a.nii", "a#", "#3", "a#-1", "a#1.png", "a#²"])
def test_names_without_an_index(name):
    assert split_frame(name) == (name, None)


def test_frame_names(tmp_path):
    assert split_frame("a#1#20") == ("a#1", 20)
    path = write(tmp_path / "volume", "npz")
    assert_array_equal(read_image(f"{path}#2"), PIXELS[2] / np.float32(255))
    with pytest.raises(ImageError, match=r"3 frames.*volume#0"):
        read_image(path)
    write(tmp_path / "volume#2", "PNG")
    assert_array_equal(read_image(f"{path}#2"), PIXELS[0] / np.float32(255))


@pytest.mark.parametrize("window", [(40, 0), (40, -1), (np.nan, 400)])
def test_a_bad_window_is_not_blamed_on_the_file(tmp_path, window):
    with pytest.raises(QuanvexError, match="positive width") as caught:
        read_image(write(tmp_path / "a", "PNG"), window=window)
    assert not isinstance(caught.value, ImageError)


def test_threads(tmp_path):
    paths = [write(tmp_path / kind, kind) for kind in KINDS] * 4
    with ThreadPoolExecutor(8) as pool:
        for path, frames in zip(paths, list(pool.map(everything, paths)), strict=True):
            assert_array_equal(frames, everything(path))


def test_a_png_needs_no_heavy_import(tmp_path):
    script = "import sys, quanvex.images as i; i.read_image(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, write(tmp_path / "a", "PNG")], text=True).split()
    assert not {"torch", "pydicom", "nibabel", "h5py", "scipy", "pillow_heif"} & set(modules)
