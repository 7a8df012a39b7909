"""The figshare brain tumour layout, as MATLAB 7.3 and as the older format."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.io import savemat

from quanvex.images import Header, ImageError, is_image, read_header, read_image

IMAGE = np.arange(12, dtype=np.int16).reshape(3, 4) * 300


def save_hdf5(path, variables):
    def put(group, fields):
        for name, value in fields.items():
            if isinstance(value, dict):
                put(group.create_group(name), value)
            else:
                group[name] = np.atleast_2d(np.uint16(list(map(ord, value))) if isinstance(value, str) else value).T

    with h5py.File(path, "w", userblock_size=512) as file:
        put(file, variables)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file, Platform: PCWIN64")


@pytest.fixture(params=["7.3", "7", "6"])
def write(request, tmp_path):
    def write(**variables):
        path = tmp_path / "slice"
        if request.param == "7.3":
            save_hdf5(path, variables)
        else:
            savemat(path, variables, appendmat=False, do_compression=request.param == "7")
        return path

    return write


@pytest.mark.parametrize(
    ("number", "label", "patient"), [(1, "meningioma", "007"), (2, "glioma", "MR040240B"), (3, "pituitary", "7")]
)
def test_slice_label_and_patient(write, number, label, patient):
    path = write(cjdata={"label": float(number), "PID": patient, "image": IMAGE + 20, "tumorMask": IMAGE * 0})
    assert is_image(path)
    assert read_header(path) == Header("MAT", 4, 3, 1, patient=patient, labels=(label,))
    assert_allclose(read_image(path), IMAGE / 3300, atol=1e-7)


def test_optional_fields(write):
    assert read_header(write(cjdata={"image": IMAGE})) == Header("MAT", 4, 3, 1)
    assert read_header(write(cjdata={"image": IMAGE, "PID": 100360.0})).patient == "100360"


def test_the_table_of_folds_is_no_image(write):
    path = write(cvind=np.ones((1, 30)))
    assert not is_image(path)
    with pytest.raises(ImageError, match=r"no cjdata\.image"):
        read_image(path)


@pytest.mark.parametrize(
    ("fields", "reason"), [({"image": IMAGE, "label": 4.0}, "label is 4"), ({"image": np.ones((2, 3, 4))}, "not a 2D")]
)
def test_refusals(write, fields, reason):
    with pytest.raises(ImageError, match=reason):
        read_header(write(cjdata=fields))
