"""Which DICOM images are no scans: localisers, segmentations, dose maps and screen saves."""

import pandas as pd

from quanvex.data.patients import assign_patients
from quanvex.images import SECONDARY_CAPTURE


def by_products(images: pd.DataFrame, patient_pattern: str | None = None) -> pd.Series:
    """Say for each image what it is if it should be left out, and "" if it is a scan.

    A secondary capture may be a screen save or a scanned film, so it is left out only where its patient has a scan
    proper. A modality with nothing but by-products is a data set of those.
    """
    kinds = images["by_product"]
    if not kinds.any():
        return kinds
    ids = assign_patients(images, patient_pattern).ids
    patients = pd.Series(ids, index=images.index)
    is_dicom_scan = (kinds == "") & (images["format"] == "DICOM")
    patient_has_scan = is_dicom_scan.groupby([patients, images["modality"]]).transform("any")
    kinds = kinds.where((kinds != SECONDARY_CAPTURE) | patient_has_scan, "")
    modality_has_scan = (kinds == "").groupby(images["modality"]).transform("any")
    return kinds.where(modality_has_scan, "")


def left_out_note(kinds: pd.Series) -> str:
    """Count the by-products in a sentence that names no file."""
    counts = ", ".join(f"{kind} {count:,}" for kind, count in kinds[kinds != ""].value_counts().items())
    return f"{(kinds != '').sum():,} DICOM images are no scans and were left out ({counts})."
