"""How a DICOM image was made, and whether it is a scan at all."""

import re

from pydicom import Dataset, uid
from pydicom.multival import MultiValue

from quanvex.images.dicom_display import first_window, is_hounsfield
from quanvex.images.header import LOCALISER, SCREEN_SAVE, SECONDARY_CAPTURE, Acquisition

_BY_MODALITY = {"SEG": "segmentation", "RTDOSE": "dose map", "RTIMAGE": "radiotherapy image"}
_BY_CLASS = {"Segmentation": "segmentation", "RT Dose": "dose map", "RT Image": "radiotherapy image"}
# MR scanners seldom mark a localiser in its image type, so the series' name is searched as well.
_LOCALISER_TYPE = re.compile("LOCALIZER|SCOUT")
_LOCALISER_SERIES = re.compile(
    r"locali[sz]er|scout|topogram|surview|scanogram|\bloc\b|(?<!skeletal )survey", re.IGNORECASE
)
_SCREEN = re.compile(r"screen.?(save|shot)|dose.?(info|report|record)|patient.?protocol", re.IGNORECASE)


def describe(dataset: Dataset, sop_class: uid.UID) -> Acquisition:
    return Acquisition(
        modality=text(dataset, "Modality"),
        image_type=text(dataset, "ImageType"),
        scanner=" ".join(filter(None, [text(dataset, "Manufacturer"), text(dataset, "ManufacturerModelName")])),
        display_window=first_window(dataset) if dataset.get("SamplesPerPixel") == 1 else None,
        hounsfield=is_hounsfield(dataset),
        by_product=_by_product(dataset, sop_class),
    )


def text(dataset: Dataset, keyword: str) -> str:
    """Return an element as it is written, with a backslash between its values, or "" if it is absent."""
    value = dataset.get(keyword) or ""
    written = "\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value)
    return written.strip(" \t\r\n\0")


def _by_product(dataset: Dataset, sop_class: uid.UID) -> str:
    image_type, series = text(dataset, "ImageType").upper(), text(dataset, "SeriesDescription")
    if (modality := text(dataset, "Modality")) in _BY_MODALITY:
        return _BY_MODALITY[modality]
    for words, kind in _BY_CLASS.items():
        if words in sop_class.name:
            return kind
    if _LOCALISER_TYPE.search(image_type):
        return LOCALISER
    # A radiograph's series may be called a scout film, and CT marks its slices as axial: those are scans.
    by_name = modality == "MR" or (modality == "CT" and "AXIAL" not in image_type)
    if by_name and _LOCALISER_SERIES.search((series or text(dataset, "ProtocolName")).replace("_", " ")):
        return LOCALISER
    if _SCREEN.search(series):
        return SCREEN_SAVE
    if "Secondary Capture" in sop_class.name or _SCREEN.search(image_type):
        return SCREEN_SAVE if _SCREEN.search(image_type) else SECONDARY_CAPTURE
    return ""
