"""Small images and data sets for tests."""

import numpy as np
import pandas as pd
import pydicom
from PIL import Image
from scipy.ndimage import gaussian_filter

from quanvex.data.dataset import Dataset
from quanvex.data.reading import Reading
from quanvex.data.thumbnails import THUMBNAIL


def texture(seed, size=64):
    """Smooth noise from 0 to 1. No two seeds resemble each other."""
    field = gaussian_filter(np.random.default_rng(seed).normal(size=(size, size)), size / 20)
    return (field - field.min()) / np.ptp(field)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.rint(pixels * 255).astype(np.uint8)).save(path, **options)
    return path


def save_all(root, names):
    for seed, name in enumerate(names):
        save(root / name, texture(seed, 32), format="PNG")
    return root


def save_dicom(path, values, patient, **elements):
    """A CT slice of these Hounsfield values, unless `elements` say otherwise."""
    data = pydicom.Dataset()
    data.SOPClassUID, data.Modality, data.PatientID = pydicom.uid.CTImageStorage, "CT", patient
    data.StudyInstanceUID = pydicom.uid.generate_uid(entropy_srcs=[patient])
    data.RescaleSlope, data.RescaleIntercept = 1, -1024
    data.set_pixel_data(np.rint(values + 1024).astype(np.uint16), "MONOCHROME2", 16)
    data.update(elements)
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return path


def save_series(folder, slices, patient, number=1, **elements):
    """An MR series of these slices in [0, 1], whose file names and instance numbers say nothing of their order."""
    series = pydicom.uid.generate_uid(entropy_srcs=[patient, str(number)])
    for place, name in enumerate(np.random.default_rng(number).permutation(len(slices))):
        geometry = {"ImagePositionPatient": [0, 0, 2.5 * place - 20], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
        header = {"Modality": "MR", "SeriesInstanceUID": series, "InstanceNumber": name, **geometry, **elements}
        save_dicom(folder / f"IM{number}_{name}", 1000 * slices[place], patient, **header)


def volume(seed, slices, telling=(), size=16):
    """Slices of faint texture, of which the `telling` ones have a bright square."""
    stack = np.stack([0.4 * texture(1000 * seed + place, size) for place in range(slices)])
    stack[list(telling), size // 4 : size // 2, size // 4 : size // 2] = 1
    return stack


def bare_dataset(labels, groups, **columns):
    """A data set without files."""
    images = pd.DataFrame({"label": map(str, labels), "group": groups, "image": map(str, range(len(labels)))})
    images = images.assign(
        **{
            "fold": "",
            "split": "",
            "series": "",
            "patient": "",
            "stand_in": "",
            "has_thumbnail": True,
            "family": groups,
        }
        | columns
    )
    return Dataset(images, np.zeros(len(labels), THUMBNAIL), Reading(), (), ())
